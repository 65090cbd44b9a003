//! The addresses under which clients reach a broker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::refusal::{Refusal, Result};

/// Where a lookup sends a client.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub url: Option<String>,
    pub tls_url: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Addresses {
    /// Its host and its HTTP port, as in Pulsar's id of a broker.
    pub name: String,
    pub service: Listener,
    pub http: Listener,
    /// Further addresses, which a client asks for by name.
    pub listeners: BTreeMap<String, Listener>,
}

impl Listener {
    pub fn any_url(&self) -> Option<&str> {
        self.url.as_deref().or(self.tls_url.as_deref())
    }
}

impl Addresses {
    /// The listener with this name, or without a name the broker's own ports.
    pub fn listener(&self, name: Option<&str>) -> Result<&Listener> {
        match name.filter(|name| !name.is_empty()) {
            Some(name) => (self.listeners.get(name))
                .ok_or_else(|| Refusal::invalid(format!("the broker has no listener named {name:?}"))),
            None => Ok(&self.service),
        }
    }
}
