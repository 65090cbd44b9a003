//! The names of transactions and of their coordinators, and how one ends.

use serde::{Deserialize, Serialize};

use super::ids::ShardId;
use super::name::TopicName;
use super::refusal::{Refusal, Result};

/// Clients find the coordinators by looking up the partitions of this topic, which does not exist.
const COORDINATORS: &str = "transaction_coordinator_assign";

/// Pulsar calls the two numbers the most and the least significant bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransactionId {
    pub coordinator: u64,
    /// It is never 0, and never given out twice.
    pub number: u64,
}

impl TransactionId {
    /// `None` for a command that is in no transaction.
    pub fn from_wire(coordinator: Option<u64>, number: Option<u64>) -> Option<TransactionId> {
        let id = TransactionId { coordinator: coordinator.unwrap_or(0), number: number.unwrap_or(0) };
        Some(id).filter(|&id| id != TransactionId::default())
    }

    pub fn not_found(self) -> Refusal {
        Refusal::no_transaction(format!("transaction {self} is not found: it has ended, or has timed out"))
    }
}

impl std::fmt::Display for TransactionId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "({},{})", self.coordinator, self.number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Commit,
    Abort,
}

/// Whether it stands for the coordinators, or for one of them.
pub fn names_coordinators(name: &TopicName) -> bool {
    name.local.starts_with(COORDINATORS)
        && name.parent().local == COORDINATORS
        && name.namespace.to_string() == "pulsar/system"
}

/// Each of the `shards` is a coordinator.
pub fn shard_of_coordinator(coordinator: u64, shards: u16) -> Result<ShardId> {
    let shard = u8::try_from(coordinator).ok().filter(|&shard| u16::from(shard) < shards);
    shard.map(ShardId).ok_or_else(|| Refusal::no_transaction(format!("there is no coordinator {coordinator}")))
}
