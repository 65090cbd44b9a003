//! What a topic asks its driver to do. Effects are performed in order.

use std::sync::Arc;

use bytes::Bytes;
use cursor::{AckSet, Position, PositionSet};
use ledger::Tags;

use crate::model::ids::{LinkId, SubscriptionId};
use crate::model::message::SendId;
use crate::model::records::{SubscriptionRecord, TopicRecord};
use crate::model::refusal::Refusal;
use crate::model::transaction::TransactionId;

pub type Effects = Vec<Effect>;

#[derive(Debug)]
pub enum Effect {
    /// Stores an entry. Once it is durable, the receipt is sent and the topic is told.
    Append {
        bytes: Bytes,
        tags: Tags,
        receipt: Option<(LinkId, SendId)>,
        /// If it is in one, the topic is told its position at once.
        transaction: Option<TransactionId>,
    },
    /// The topic is told when everything so far is durable, which ends the transaction with this first entry.
    AwaitEnd(Position),
    /// The next entry begins a new ledger.
    RollLedger,
    Release(PositionSet),
    Journal(JournalId, JournalWrite),
    SaveTopic(Box<TopicRecord>),
    SaveSubscription(String, Box<SubscriptionRecord>),
    DeleteSubscription(String),
    /// Removes the topic's record, those of these subscriptions, and all of its journals.
    DeleteTopic {
        subscriptions: Vec<String>,
    },

    /// Sent once everything before it is durable.
    Reply(LinkId, Reply),
    /// Sent at once.
    Signal(LinkId, Signal),
    Deliver(Delivery),
    /// The topic has let go of a producer or a consumer. This names a producer's first send that got no answer.
    Detach {
        link: LinkId,
        first_dropped: Option<u64>,
    },

    /// The topic wants to be told when the consumer's connection has room again,
    AwaitRoom(LinkId),
    /// when these payloads have been read,
    Read {
        subscription: SubscriptionId,
        positions: Vec<Position>,
        purpose: ReadPurpose,
    },
    /// and when this entry's index is in memory.
    LoadIndex {
        subscription: SubscriptionId,
        position: Position,
    },
    Compact,
    Errand(Errand),
}

/// Work that needs more than this topic. A subscription, or the topic, has at most one of each kind under way.
#[derive(Debug)]
pub enum Errand {
    MoveOutgoing { subscription: String },
    ReplayDeadLetters { subscription: String },
    AskAboutTransactions(Vec<TransactionId>),
    DeleteIfInactive,
}

/// The state of a topic that is stored beside its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JournalId {
    Cursor(SubscriptionId),
    DeadLetters,
    Deduplication,
    Reschedules,
    Compaction,
    /// How far it has come with what other shards send. Its driver keeps this one.
    TransferMarks,
    Transactions,
    /// Which of its entries have come from another broker. Its driver keeps this one too.
    Imports,
}

/// An atomic write becomes durable as one with the appends before it. Any other may begin a new batch.
#[derive(Debug)]
pub enum JournalWrite {
    Delta(Vec<u8>),
    AtomicDelta(Vec<u8>),
    Snapshot(Vec<u8>),
    AtomicSnapshot(Vec<u8>),
    /// Like deleting it, for one that is soon written again.
    Clear,
    Delete,
}

#[derive(Debug)]
pub enum Reply {
    /// One that is not ready has to wait, and is answered again later.
    Producer {
        request_id: u64,
        name: Arc<str>,
        last_sequence_id: i64,
        schema_version: Bytes,
        topic_epoch: Option<u64>,
        is_ready: bool,
    },
    ProducerRefused {
        request_id: u64,
        refusal: Refusal,
    },
    /// For a send that was not stored: a duplicate, a marker, or a message of a non-persistent topic.
    Receipt(SendId, Option<Position>),
    SendRefused(SendId, Refusal),
    /// These two make the client come back.
    ProducerClosed,
    ConsumerClosed,
}

#[derive(Debug, PartialEq)]
pub enum Signal {
    /// The topic wants to be told of the answer.
    Ping,
    EndOfTopic,
    IsActive(bool),
}

#[derive(Debug)]
pub struct Delivery {
    pub consumer: LinkId,
    pub position: Position,
    pub payload: Bytes,
    pub redelivery_count: Option<u32>,
    /// The messages of a batch that are to be delivered, unless all are.
    pub open: Option<AckSet>,
    pub epoch: Option<u64>,
    /// How long after its time a delayed message is sent.
    pub lateness_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadPurpose {
    Backlog,
    Due,
    Redelivery,
}
