//! Small clients of the broker, for the command line and the benchmarks.

mod http;
mod pulsar;

pub use http::{AdminClient, Reply, encode};
pub use pulsar::{Connection, Event};

/// Adds the likeliest cause to a failure to reach the broker.
fn unreachable(url: &str, error: &std::io::Error) -> anyhow::Error {
    let hint = if error.kind() == std::io::ErrorKind::ConnectionRefused { "; is the broker running?" } else { "" };
    anyhow::anyhow!("cannot reach {url}: {error}{hint}")
}
