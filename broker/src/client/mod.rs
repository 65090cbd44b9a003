//! Small clients of the broker, for the command line and the benchmarks.

mod http;
mod pulsar;

pub use http::{AdminClient, Reply, encode};
pub use pulsar::{Connection, Event};

/// What a client shows, and whom it trusts.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct Credentials {
    /// A token, if the broker asks for one
    #[arg(long, global = true, env = "EBBLINE_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The CA certificate that a pulsar+ssl:// or https:// broker is checked against
    #[arg(long, global = true, env = "EBBLINE_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<std::path::PathBuf>,
}

/// Adds the likeliest cause to a failure to reach the broker.
fn unreachable(url: &str, error: &std::io::Error) -> anyhow::Error {
    let hint = if error.kind() == std::io::ErrorKind::ConnectionRefused {
        "; is the broker running?".into()
    } else {
        crate::config::tls::remedy(error)
    };
    anyhow::anyhow!("cannot reach {url}: {error}{hint}")
}
