//! Why a request to the broker has failed.

#[derive(Debug, thiserror::Error)]
#[error("the broker closed the connection")]
pub struct Closed;

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Refused {
    /// Pulsar's `ServerError`.
    pub code: i32,
    pub reason: String,
}

/// Adds the likeliest cause to a failure to reach the broker.
pub fn unreachable(url: &str, error: &std::io::Error) -> anyhow::Error {
    let hint = if error.kind() == std::io::ErrorKind::ConnectionRefused {
        "; is the broker running?".into()
    } else {
        crate::config::tls::remedy(error)
    };
    anyhow::anyhow!("cannot reach {url}: {error}{hint}")
}
