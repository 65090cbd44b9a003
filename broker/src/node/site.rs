//! How clients reach this broker, and who is let in: what both of its servers need to know.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::sync::atomic::AtomicU64;

use crate::model::listener::{Addresses, Listener};
use crate::node::auth::Authenticator;

#[derive(Default)]
pub struct Site {
    /// The host that clients are sent to. Without one, they keep to the address that they have.
    pub host: Option<String>,
    pub port: Option<u16>,
    pub http_port: Option<u16>,
    pub tls_port: Option<u16>,
    pub https_port: Option<u16>,
    /// Further addresses, which a client asks for by name.
    pub listeners: BTreeMap<String, Listener>,
    pub is_loopback: bool,
    pub authenticator: Authenticator,
    /// Of Pulsar clients, since the start.
    pub connections_opened: AtomicU64,
    pub connections_closed: AtomicU64,
}

impl Site {
    /// Where it is reached, for someone who knows it as `host`.
    pub fn addresses(&self, host: &str) -> Addresses {
        let host = self.host.as_deref().unwrap_or(host);
        let host = if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]") } else { host.into() };
        let url = |scheme: &str, port: Option<u16>| port.map(|port| format!("{scheme}://{host}:{port}"));
        Addresses {
            name: format!("{host}:{}", self.http_port.or(self.https_port).unwrap_or_default()),
            service: Listener { url: url("pulsar", self.port), tls_url: url("pulsar+ssl", self.tls_port) },
            http: Listener { url: url("http", self.http_port), tls_url: url("https", self.https_port) },
            listeners: self.listeners.clone(),
        }
    }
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
