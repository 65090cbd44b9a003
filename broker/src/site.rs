//! How clients reach this broker, and who is let in: what both of its servers need to know.

use crate::auth::Authenticator;

#[derive(Default)]
pub struct Site {
    /// The host that clients are sent to. Without one, they keep to the address that they have.
    pub host: Option<String>,
    pub port: u16,
    pub http_port: u16,
    /// The same two with TLS, if it is on.
    pub tls_ports: Option<(u16, u16)>,
    pub is_loopback: bool,
    pub authenticator: Authenticator,
}

/// What is known of a connection before its first byte.
#[derive(Clone, Debug, Default)]
pub struct Visitor {
    pub address: String,
    /// The address that it reached.
    pub local_address: String,
    /// The common name of its verified client certificate.
    pub certified: Option<String>,
}
