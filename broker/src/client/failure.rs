//! Saying why the broker cannot be reached.

/// Adds the likeliest cause to a failure to reach the broker.
pub fn unreachable(url: &str, error: &std::io::Error) -> anyhow::Error {
    let hint = if error.kind() == std::io::ErrorKind::ConnectionRefused {
        "; is the broker running?".into()
    } else {
        crate::config::tls::remedy(error)
    };
    anyhow::anyhow!("cannot reach {url}: {error}{hint}")
}
