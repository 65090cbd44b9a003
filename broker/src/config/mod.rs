//! The broker's configuration: defaults, then a file, then flags.

mod file;
mod keys;

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use ledger::Rollover;

use crate::policy::Policies;
use crate::topic::Settings;

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub bind: IpAddr,
    pub port: u16,
    pub http_port: u16,
    pub advertised_address: Option<String>,
    pub advertised_port: Option<u16>,
    /// For connections and topics; one for each core if unset.
    pub threads: Option<usize>,
    pub io_uring: bool,
    pub security: Security,
    pub settings: Settings,
    pub policies: Policies,
}

/// Authentication is on if there is a token key or a CA for client certificates.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Security {
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub tls_client_ca: Option<PathBuf>,
    pub tls_port: u16,
    pub https_port: u16,
    pub token_secret_key: Option<PathBuf>,
    pub superuser_roles: Vec<String>,
}

/// A key's path, which Pulsar's tools write as a `file://` URL. They also take the key itself, which
/// the refusal therefore does not repeat.
pub fn key_file(text: &str) -> Result<PathBuf, &'static str> {
    if text.starts_with("data:") {
        return Err("give the path of a file that holds the key");
    }
    Ok(text.strip_prefix("file://").unwrap_or(text).into())
}

impl Default for Config {
    fn default() -> Config {
        Config {
            data_dir: "data".into(),
            bind: Ipv4Addr::LOCALHOST.into(),
            port: 6650,
            http_port: 8080,
            advertised_address: None,
            advertised_port: None,
            threads: None,
            io_uring: true,
            security: Security {
                tls_port: 6651,
                https_port: 8443,
                superuser_roles: vec!["admin".into()],
                ..Security::default()
            },
            settings: Settings { rollover: Rollover::default(), grace_ms: 60_000, message_bytes_max: 5 << 20 },
            policies: Policies::default(),
        }
    }
}

pub fn address(text: &str) -> Result<IpAddr, String> {
    if text.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.parse().map_err(|_| format!("{text:?} is not an IP address"))
}

impl Config {
    pub fn describe(&self) -> serde_json::Value {
        let Settings { rollover, grace_ms, message_bytes_max } = self.settings;
        serde_json::json!({
            "dataDir": self.data_dir.to_string_lossy(), "bind": self.bind, "port": self.port, "httpPort": self.http_port,
            "advertisedAddress": self.advertised_address, "advertisedPort": self.advertised_port, "threads": self.threads,
            "security": serde_json::to_value(&self.security).ok(),
            "ioUring": self.io_uring, "reclaimGraceMs": grace_ms, "maxMessageBytes": message_bytes_max,
            "ledger": { "maxEntries": rollover.entries, "maxBytes": rollover.bytes, "maxAgeMs": rollover.age_ms },
            "policies": self.policies.clone().or(&Policies::built_in()),
        })
    }
}
