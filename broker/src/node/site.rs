//! How clients reach this broker, and who is let in: what both of its servers need to know.

use std::collections::BTreeMap;

use crate::model::refusal::{Refusal, Result};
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
}

/// Where a lookup sends a client.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub url: Option<String>,
    pub tls_url: Option<String>,
}

impl Site {
    /// The listener with this name, or without a name the broker's own ports at `host`.
    pub fn listener(&self, name: Option<&str>, host: &str) -> Result<Listener> {
        match name.filter(|name| !name.is_empty()) {
            Some(name) => (self.listeners.get(name).cloned())
                .ok_or_else(|| Refusal::invalid(format!("the broker has no listener named {name:?}"))),
            None => Ok(Listener {
                url: self.port.map(|port| format!("pulsar://{host}:{port}")),
                tls_url: self.tls_port.map(|port| format!("pulsar+ssl://{host}:{port}")),
            }),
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
