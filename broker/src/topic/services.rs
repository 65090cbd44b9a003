//! What all topics of a broker share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ledger::{Rollover, Store};
use tokio::sync::mpsc;

use super::{Chore, TopicHandle};
use crate::budget::Budget;
use crate::clock::Clock;
use crate::histogram::Histogram;
use crate::policy::Restrictions;
use crate::storage::catalogue::Catalogue;

const GRACE_BYTES: u64 = 256 << 20;
const HELD_SEND_BYTES: u64 = 256 << 20;
const READ_AHEAD_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub rollover: Rollover,
    /// How long released messages stay readable.
    pub grace_ms: u64,
    pub message_bytes_max: usize,
    /// Whether a JSON schema may be written in JSON Schema instead of Avro.
    pub allows_legacy_json_schemas: bool,
    pub restrictions: Restrictions,
}

/// Unbounded, but a subscription has at most one chore of each kind under way.
pub type Chores = mpsc::UnboundedReceiver<(Arc<TopicHandle>, Chore)>;

pub struct Services {
    pub store: Store,
    pub clock: Arc<Clock>,
    pub catalogue: Catalogue,
    pub settings: Settings,
    pub grace: Arc<Budget>,
    /// From a topic's submitting a batch to its acting on that batch being durable.
    pub commit_latency: Histogram,
    /// From a delayed message's time to its delivery.
    pub lateness: Histogram,
    pub(super) held_sends: Arc<Budget>,
    pub(super) read_ahead: Arc<Budget>,
    pub(super) chores: mpsc::UnboundedSender<(Arc<TopicHandle>, Chore)>,
    next_id: AtomicU64,
}

impl Services {
    pub fn new(store: Store, clock: Arc<Clock>, catalogue: Catalogue, settings: Settings) -> (Arc<Services>, Chores) {
        let (chores, receiver) = mpsc::unbounded_channel();
        let services = Services {
            next_id: AtomicU64::new(store.epoch() << 36),
            grace: Budget::new(GRACE_BYTES),
            commit_latency: Histogram::default(),
            lateness: Histogram::default(),
            held_sends: Budget::new(HELD_SEND_BYTES),
            read_ahead: Budget::new(READ_AHEAD_BYTES),
            store,
            clock,
            catalogue,
            settings,
            chores,
        };
        (Arc::new(services), receiver)
    }

    /// A number that this data directory never gives out again.
    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }
}
