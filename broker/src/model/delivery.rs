//! Who is attached to a topic, and what keeps its messages from flowing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::transaction::TransactionId;

/// Why some of a subscription's messages do not leave its backlog. They are shown in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Blocker {
    NoConsumer,
    /// Every later message waits for this transaction to end.
    SentInTransaction(TransactionId),
    AcknowledgedInTransaction(TransactionId),
    DeadLetterTopic {
        reason: String,
    },
    SubscriptionLimit {
        unacknowledged: u64,
    },
    Consumer(ConsumerBlocker),
    DispatchRate,
    /// Key_Shared keeps each key's messages in order, and chunks stay with one consumer.
    Ordering,
    BackOff,
    Damage,
    NotDue,
    Unacknowledged,
}

/// Why one consumer is sent nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ConsumerBlocker {
    Limit { unacknowledged: u64 },
    NoPermits,
    NotReading,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ConsumerDelivery {
    pub name: String,
    pub address: String,
    pub unacknowledged: u64,
    pub permits: u64,
    pub rate: f64,
    /// A Failover consumer that is not the active one.
    pub is_standby: bool,
    pub blocker: Option<ConsumerBlocker>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SubscriptionDelivery {
    pub kind: Option<String>,
    pub is_durable: bool,
    pub backlog: u64,
    pub unacknowledged: u64,
    pub rate: f64,
    /// Since the broker started.
    pub replayed: u64,
    pub consumers: Vec<ConsumerDelivery>,
    /// Each with the number of messages that it concerns.
    pub blockers: Vec<(Blocker, u64)>,
}

#[derive(Serialize, Deserialize)]
pub struct ProducerDelivery {
    pub name: String,
    pub address: String,
    pub rate: f64,
    pub held_sends: u64,
}

/// Why a topic stores no new message at the moment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProducerBlocker {
    Terminated,
    Refused { reason: String },
    Held { reason: String },
    PublishRate,
}

/// Of one plain topic, or of one partition.
#[derive(Serialize, Deserialize)]
pub struct TopicDelivery {
    pub producers: Vec<ProducerDelivery>,
    pub producer_blocker: Option<ProducerBlocker>,
    pub subscriptions: BTreeMap<String, SubscriptionDelivery>,
}
