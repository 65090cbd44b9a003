//! What policies need to know of a message, taken from its metadata once, as it comes in.

use std::sync::Arc;

use bytes::Bytes;

use super::refusal::Refusal;
use super::time::Wall;
use super::transaction::TransactionId;

/// How Pulsar's geo-replication names its producers.
pub const REPLICATOR_PREFIX: &str = "pulsar.repl";

/// One part of a message that was too large for one entry.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    /// A hash that all chunks of the message share.
    pub message: u64,
    pub index: u32,
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Description {
    /// `None` unless the entry is a batch.
    pub batch_size: Option<u32>,
    pub publish_time: Wall,
    /// Its Key_Shared slot, if it has a key.
    pub slot: Option<u16>,
    /// 0 if it is not delayed.
    pub deliver_at: Wall,
    /// A hash of the key of a delayed message, or 0.
    pub key_hash: u64,
    pub own_ttl_ms: Option<u64>,
    pub chunk: Option<Chunk>,
    /// How often it has been replayed from a dead-letter topic.
    pub replays: u32,
    /// Pulsar's brokers speak to each other in markers, which are not messages for anyone here.
    pub is_marker: bool,
    pub is_encrypted: bool,
    pub transaction: Option<TransactionId>,
}

impl Description {
    pub fn messages(&self) -> u32 {
        self.batch_size.unwrap_or(1)
    }

    pub fn is_later_chunk(&self) -> bool {
        self.chunk.is_some_and(|chunk| chunk.index > 0)
    }

    /// Whether a consumer has a whole message once it has this entry.
    pub fn ends_a_message(&self) -> bool {
        self.chunk.is_none_or(|chunk| chunk.is_last)
    }
}

/// An entry that is ready to be stored.
#[derive(Clone, Debug, Default)]
pub struct NewEntry {
    pub bytes: Bytes,
    pub description: Description,
}

/// The sequence ids that deduplication judges a send by.
#[derive(Clone, Debug, Default)]
pub struct Sequence {
    /// A replicator carries the messages of many producers, each under that producer's name and ids.
    pub origin: Option<Arc<str>>,
    pub lowest: i64,
    pub highest: i64,
}

/// The ids by which a client finds the send that a receipt or a refusal is about.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SendId {
    pub sequence_id: u64,
    pub highest_sequence_id: Option<u64>,
}

pub struct Publish {
    pub id: SendId,
    pub sequence: Sequence,
    /// A refusal takes its turn too, since answers leave in the order of the sends.
    pub entry: Result<NewEntry, Refusal>,
}
