//! Messages on their way to topics of other shards.
//!
//! Each target has an outbox: a chain of ledgers whose positions number its messages. One enters in the same batch in
//! which it leaves its topic, and is released once the target has it durably.

use std::collections::BTreeMap;

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{Log, Owner, Rollover, Store, Tag, Tags, Ticket};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::inventory::{Inventory, LedgerKind};
use super::writer::Writer;
use crate::model::ids::{ShardId, TopicAddress, TopicId};

const KIND: Tag = Tag::new(1);
const SUBJECT: Tag = Tag::new(2);

/// Why a message goes to another topic.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Purpose {
    DeadLetter {
        owner: u64,
    },
    /// `subscription` is the hash of its name.
    Replay {
        subscription: u64,
        to_all: bool,
    },
}

impl Purpose {
    fn tags(self) -> Tags {
        let mut tags = Tags::default();
        (tags[KIND], tags[SUBJECT]) = match self {
            Purpose::DeadLetter { owner } => (1, owner),
            Purpose::Replay { subscription, to_all: false } => (2, subscription),
            Purpose::Replay { subscription, to_all: true } => (3, subscription),
        };
        tags
    }

    /// `None` for one that a later release has written.
    pub fn of(tags: &Tags) -> Option<Purpose> {
        match tags[KIND] {
            1 => Some(Purpose::DeadLetter { owner: tags[SUBJECT] }),
            kind @ (2 | 3) => Some(Purpose::Replay { subscription: tags[SUBJECT], to_all: kind == 3 }),
            _ => None,
        }
    }
}

struct Queue {
    log: Log,
    entries: PositionSet,
}

impl Queue {
    fn new(store: &Store, target: TopicAddress, entries: PositionSet) -> Queue {
        let owner = Owner([LedgerKind::Outbox as u64, target.id.0, target.shard.0.into()]);
        Queue { log: Log::new(store, owner, Rollover { age_ms: u64::MAX, ..Rollover::default() }), entries }
    }
}

pub struct Outboxes {
    store: Store,
    /// None is empty.
    queues: Mutex<BTreeMap<TopicAddress, Queue>>,
    changed: Notify,
}

impl Outboxes {
    pub fn recover(store: &Store, inventory: &mut Inventory) -> Outboxes {
        let mut queues = BTreeMap::new();
        for (Owner([_, id, shard]), entries) in inventory.claim_all(LedgerKind::Outbox) {
            let target = TopicAddress { shard: ShardId(shard as u8), id: TopicId(id) };
            queues.insert(target, Queue::new(store, target, entries));
        }
        Outboxes { store: store.clone(), queues: Mutex::new(queues), changed: Notify::new() }
    }

    /// Stages entries for `target`, and has `submit` submit them with whatever must be atomic with them.
    pub fn add(&self, target: TopicAddress, purpose: Purpose, entries: Vec<Bytes>, submit: impl FnOnce(&mut Writer)) {
        // Locked until they are submitted, since a ledger's entries have to be submitted in order.
        let (mut queues, mut writer) = (self.queues.lock(), Writer::new(&self.store, None));
        for entry in entries {
            let queue = queues.entry(target).or_insert_with(|| Queue::new(&self.store, target, PositionSet::default()));
            queue.entries.insert(writer.append(&mut queue.log, purpose.tags(), entry, 0));
        }
        submit(&mut writer);
        self.changed.notify_waiters();
    }

    pub fn entry_count(&self) -> u64 {
        self.queues.lock().values().map(|queue| queue.entries.len()).sum()
    }

    /// The topics that something waits for, in order.
    pub fn targets(&self) -> Vec<TopicAddress> {
        self.queues.lock().keys().copied().collect()
    }

    /// The first entries for `target`, and the ticket with which they are durable.
    pub fn oldest(&self, target: TopicAddress, count: u64) -> (PositionSet, Ticket) {
        let entries = self.queues.lock().get(&target).map(|queue| queue.entries.lowest(count)).unwrap_or_default();
        (entries, self.store.last_ticket())
    }

    /// Ends the wait of entries that the target has. Those that are `lost` to damage stay stored for a repair.
    pub fn remove(&self, target: TopicAddress, delivered: &PositionSet, lost: &PositionSet) {
        let mut queues = self.queues.lock();
        if let Some(queue) = queues.get_mut(&target) {
            queue.entries -= delivered;
            queue.entries -= lost;
            if queue.entries.is_empty() {
                queues.remove(&target);
            }
        }
        let mut writer = Writer::new(&self.store, None);
        writer.release(delivered);
        writer.submit_unhurried();
        self.changed.notify_waiters();
    }

    /// Returns the first result that `look` has, now or after a change.
    pub async fn until<T>(&self, look: impl Fn(&Outboxes) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = look(self) {
                return result;
            }
            changed.await;
        }
    }

    /// Waits until `target` has all that waits for it now, or until the store stops.
    pub async fn until_delivered(&self, target: TopicAddress) -> Result<(), ledger::Error> {
        let last = self.queues.lock().get(&target).and_then(|queue| queue.entries.last());
        let is_waiting =
            |position: Position| self.queues.lock().get(&target).is_some_and(|it| it.entries.contains(position));
        tokio::select! {
            biased;
            () = self.until(|_| (!last.is_some_and(is_waiting)).then_some(())) => Ok(()),
            stopped = self.store.stopped() => stopped.and(Err(ledger::Error::Closed)),
        }
    }
}
