//! The broker's configuration: defaults, then a file, then the environment, then flags.

mod bucket;
mod cluster;
mod environment;
mod file;
mod keys;
mod openid;
mod security;
pub mod tls;
pub mod tls_client;
mod unsupported;
mod values;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use anyhow::ensure;
use ledger::Durability;

use crate::model::listener::Listener;
use crate::model::named::Named;
use crate::model::policy::Policies;
use crate::model::settings::Settings;

pub use bucket::{BucketSettings, LOCAL_BYTES_MIN, local_size, upload_interval};
pub use cluster::{ClusterSettings, cluster_name, shard_count};
pub use security::Security;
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
    pub cluster: ClusterSettings,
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
            cluster: ClusterSettings::default(),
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
        self.cluster.check()?;
        if self.cluster.is_on() {
            self.check_as_a_node()?;
        }
        self.bucket.check()?;
        security.check()
    }

    fn check_as_a_node(&self) -> anyhow::Result<()> {
        ensure!(self.bucket.url.is_some(), "--etcd needs --object-store: a cluster keeps its messages in a bucket");
        ensure!(
            self.bucket.durability != Some(Durability::Disk),
            "a cluster cannot have --durability disk: a node's disk may be lost, so receipts wait for the bucket"
        );
        ensure!(
            self.http_port != Port::Off || self.security.https_port != Port::Off && self.security.tls_cert.is_some(),
            "a node needs an HTTP or HTTPS port, at which other nodes reach it"
        );
        let host = self.advertised_host().unwrap_or_default();
        ensure!(
            !host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_unspecified()),
            "other nodes and clients cannot use the address {host}; give this machine's with --advertised-address"
        );
        ensure!(
            self.advertised_address.is_some() || !self.bind.is_loopback() || self.cluster.is_on_this_machine(),
            "etcd is on another machine, and other machines cannot use the address {host}; give this machine's with --bind"
        );
        Ok(())
    }

    /// The host that lookups name. A node of a cluster always has one.
    pub fn advertised_host(&self) -> Option<String> {
        self.advertised_address.clone().or_else(|| self.cluster.is_on().then(|| self.bind.to_string()))
    }

    pub fn describe(&self) -> serde_json::Value {
        let Settings {
            rollover,
            grace_ms,
            message_bytes_max,
            memory_bytes,
            allows_legacy_json_schemas,
            restrictions,
            cluster_name,
        } = &self.settings;
        let usual_durability = if self.cluster.is_on() { Durability::Bucket } else { Durability::Disk };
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
            "durability": self.bucket.durability.unwrap_or(usual_durability).name(),
            "uploadIntervalMs": self.bucket.upload_interval_ms,
            "localSizeBytes": self.bucket.local_bytes,
            "clusterName": cluster_name,
            "cluster": self.cluster.is_on().then_some(&self.cluster),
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
