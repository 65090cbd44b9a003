//! The settings that are the same for every topic of a broker.

use ledger::Rollover;

use super::policy::Restrictions;

/// As a standalone Pulsar names its own.
const CLUSTER_NAME: &str = "standalone";

#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster_name: String,
    pub rollover: Rollover,
    /// How long released messages stay readable.
    pub grace_ms: u64,
    pub message_bytes_max: usize,
    /// For all message buffers together.
    pub memory_bytes: u64,
    /// Whether a JSON schema may be written in JSON Schema instead of Avro.
    pub allows_legacy_json_schemas: bool,
    pub restrictions: Restrictions,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            cluster_name: CLUSTER_NAME.into(),
            rollover: Rollover::default(),
            grace_ms: 60_000,
            message_bytes_max: 5 << 20,
            memory_bytes: 512 << 20,
            allows_legacy_json_schemas: false,
            restrictions: Restrictions::default(),
        }
    }
}
