//! The broker's configuration: defaults, then a file, then flags.

mod bucket;
mod file;
mod keys;
mod security;
pub mod tls;
mod unsupported;
mod values;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use anyhow::ensure;

use crate::model::named::Named;
use crate::model::policy::Policies;
use crate::model::settings::Settings;
use crate::node::site::Listener;
pub use bucket::{BucketSettings, local_size, upload_interval};
pub use security::{HTTPS_PORT, Security, TLS_PORT};
use unsupported::Ignored;
pub use values::{Port, address, list, memory_limit, port};

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub bind: IpAddr,
    pub port: Port,
    pub http_port: Port,
    pub advertised_address: Option<String>,
    pub advertised_port: Option<u16>,
    pub advertised_listeners: BTreeMap<String, Listener>,
    /// For connections and topics; one for each core if unset.
    pub threads: Option<usize>,
    pub io_uring: bool,
    pub bucket: BucketSettings,
    pub security: Security,
    pub settings: Settings,
    pub policies: Policies,
    ignored: Ignored,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            data_dir: "data".into(),
            bind: Ipv4Addr::LOCALHOST.into(),
            port: Port::Number(6650),
            http_port: Port::Number(8080),
            advertised_address: None,
            advertised_port: None,
            advertised_listeners: BTreeMap::new(),
            threads: None,
            io_uring: true,
            bucket: BucketSettings::default(),
            security: Security::default(),
            settings: Settings::default(),
            policies: Policies::default(),
            ignored: Ignored::default(),
        }
    }
}

impl Config {
    /// Checks what the file and the flags say together.
    pub fn check(&self) -> anyhow::Result<()> {
        let security = &self.security;
        ensure!(
            self.port != Port::Off || security.tls_port != Port::Off && security.tls_cert.is_some(),
            "no port is left for clients: the plain one is off, so TLS needs a certificate, its key and a port"
        );
        self.bucket.check()?;
        security.check()
    }

    pub fn describe(&self) -> serde_json::Value {
        let Settings { rollover, grace_ms, message_bytes_max, memory_bytes, allows_legacy_json_schemas, restrictions } =
            self.settings;
        serde_json::json!({
            "dataDir": self.data_dir.to_string_lossy(),
            "bind": self.bind,
            "port": self.port,
            "httpPort": self.http_port,
            "advertisedAddress": self.advertised_address,
            "advertisedPort": self.advertised_port,
            "advertisedListeners": self.advertised_listeners,
            "threads": self.threads,
            "security": serde_json::to_value(&self.security).ok(),
            "ioUring": self.io_uring,
            "objectStore": self.bucket.checked_url(),
            "durability": self.bucket.durability.name(),
            "uploadIntervalMs": self.bucket.upload_interval_ms,
            "localSizeBytes": self.bucket.local_bytes,
            "reclaimGraceMs": grace_ms,
            "maxMessageBytes": message_bytes_max,
            "memoryLimitBytes": memory_bytes,
            "legacyJsonSchemas": allows_legacy_json_schemas,
            "ledger": { "maxEntries": rollover.entries, "maxBytes": rollover.bytes, "maxAgeMs": rollover.age_ms },
            "restrictions": restrictions,
            "policies": self.policies.clone().or(&Policies::built_in()),
            "ignoredSettings": self.ignored.keys(),
        })
    }
}
