//! One producer.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use crate::model::client::Client;
use crate::model::ids::LinkId;
use crate::model::message::{Publish, REPLICATOR_PREFIX};
use crate::model::records::Properties;
use crate::model::time::Wall;
use crate::topic::meter::Meter;

/// What a held send costs beside its bytes.
const HELD_OVERHEAD_BYTES: u64 = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AccessMode {
    #[default]
    Shared,
    Exclusive,
    WaitForExclusive,
    ExclusiveWithFencing,
}

/// What a producer says of itself.
#[derive(Default)]
pub struct ProducerRequest {
    pub link: LinkId,
    pub client: Arc<Client>,
    /// The client's number for it.
    pub number: u64,
    pub request_id: u64,
    pub name: Arc<str>,
    pub mode: AccessMode,
    pub metadata: Properties,
    /// How often the client has reconnected it.
    pub epoch: u64,
    /// The topic's epoch in which it was the exclusive producer.
    pub topic_epoch: Option<u64>,
    pub schema_version: Bytes,
    /// Whose dead letters it publishes, if this is a subscription's default dead-letter topic.
    pub letter_owner: Option<u64>,
}

pub struct Producer {
    pub info: ProducerRequest,
    pub since: Wall,
    pub meter: Meter,
    /// Sends that wait for the backlog to shrink, or for the publish rate.
    pub held: VecDeque<Publish>,
    pub held_bytes: u64,
    /// The first send that found no room behind those. All later ones are dropped too, until it is closed.
    pub first_dropped: Option<u64>,
}

impl Producer {
    pub fn new(info: ProducerRequest, since: Wall) -> Producer {
        Producer { info, since, meter: Meter::default(), held: VecDeque::new(), held_bytes: 0, first_dropped: None }
    }

    pub fn is_exclusive(&self) -> bool {
        self.info.mode != AccessMode::Shared
    }

    pub fn is_replicator(&self) -> bool {
        self.info.name.starts_with(REPLICATOR_PREFIX)
    }
}

pub fn cost_of_holding(send: &Publish) -> u64 {
    HELD_OVERHEAD_BYTES + send.entry.as_ref().map_or(0, |entry| entry.bytes.len() as u64)
}
