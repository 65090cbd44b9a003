//! What a client shows, and whom it trusts.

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
