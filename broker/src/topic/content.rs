//! What a topic holds, and the setting that it holds it in: all that its subscriptions may look at.

use std::sync::Arc;
use std::task::Waker;

use cursor::{Cursor, Position, PositionSet};
use ledger::{Row, Size, Store};

use super::compaction::Compaction;
use super::schedule::Schedule;
use super::{Services, TopicPolicy};
use crate::clock::Now;
use crate::storage::{Entries, RowExt, tags};

pub(super) struct Content {
    pub services: Arc<Services>,
    pub topic_id: u64,
    pub partition: Option<u32>,
    pub waker: Waker,
    pub now: Now,
    pub policy: TopicPolicy,
    /// The entries that are durable and not released.
    pub stored: PositionSet,
    pub size: Size,
    pub end: Position,
    pub last_stored_ms: u64,
    /// The stored entries that continue a chunked message,
    pub later_chunks: PositionSet,
    /// that have a TTL of their own,
    pub with_own_ttl: PositionSet,
    /// and that are for one subscription only.
    pub addressed: PositionSet,
    pub schedule: Schedule,
    pub compaction: Compaction,
}

impl Entries for Content {
    fn store(&self) -> &Store {
        &self.services.store
    }
}

/// A set of entries split by age.
#[derive(Default)]
pub(super) struct Aged {
    pub old: PositionSet,
    /// When the oldest of the others was born.
    pub next_birth: Option<u64>,
}

impl Content {
    pub fn new(services: &Arc<Services>, topic_id: u64, partition: Option<u32>, waker: Waker) -> Content {
        Content {
            services: services.clone(),
            topic_id,
            partition,
            waker,
            now: services.clock.now(),
            policy: TopicPolicy::default(),
            stored: PositionSet::default(),
            size: Size::default(),
            end: Position::MIN,
            last_stored_ms: 0,
            later_chunks: PositionSet::default(),
            with_own_ttl: PositionSet::default(),
            addressed: PositionSet::default(),
            schedule: Schedule::new(&services.store, topic_id),
            compaction: Compaction::new(&services.store, topic_id),
        }
    }

    /// Only the indexes of extents that have the rarer tags are touched.
    pub async fn recover(
        &mut self,
        stored: PositionSet,
        reschedules: PositionSet,
        compaction: PositionSet,
    ) -> Result<(), ledger::Error> {
        let store = &self.services.store;
        self.size = store.size_of(&stored);
        self.end = stored.last().map_or(Position::MIN, Position::next);
        self.last_stored_ms = stored.last().and_then(|last| store.row_at(last)).map_or(0, |row| row.tags[tags::STORED]);
        let chunks = store.tagged(&stored, tags::CHUNK, tags::ANY);
        self.later_chunks = chunks.clone() - &store.tagged(&chunks, tags::MESSAGES, tags::ANY);
        self.with_own_ttl = store.tagged(&stored, tags::EXPIRES, tags::ANY);
        self.addressed = store.tagged(&stored, tags::AUDIENCE, tags::ANY);
        self.schedule.recover(&stored, reschedules, self.now.wall).await?;
        self.compaction.recover(store, compaction).await?;
        self.stored = stored;
        Ok(())
    }

    pub fn remove(&mut self, entries: &PositionSet) {
        self.size -= self.size_of(&(entries & &self.stored));
        for set in [&mut self.stored, &mut self.later_chunks, &mut self.with_own_ttl, &mut self.addressed] {
            *set -= entries;
        }
        self.schedule.forget(entries);
        self.compaction.forget_released(&self.stored);
    }

    /// The size of entries that `cursor` has not acknowledged, less the messages in them that it has.
    pub fn open_size(&self, cursor: &Cursor, entries: &PositionSet) -> Size {
        let mut size = self.size_of(entries);
        if let (Some(first), Some(last)) = (entries.first(), entries.last()) {
            let batches = cursor
                .batches()
                .range(first..=last)
                .map(|(&position, _)| position)
                .filter(|&position| entries.contains(position));
            for row in self.scan(batches) {
                size.weight = size
                    .weight
                    .saturating_sub(row.messages().saturating_sub(cursor.batches()[&row.at()].remaining()).into());
            }
        }
        size
    }

    /// When an entry's age starts: when it was stored, or when it is due if that is later.
    pub fn birth(&self, row: &Row) -> u64 {
        row.tags[tags::STORED].max(self.schedule.times.due(row))
    }

    /// Splits `set` at the age `ms`. What is not due yet has no age, and is in neither part.
    pub fn older_than(&self, set: &PositionSet, ms: u64) -> Aged {
        let cutoff = self.now.wall.saturating_sub(ms);
        let delayed = set & self.schedule.delayed();
        let mut plain = set.clone() - &delayed;
        if plain.first().and_then(|first| self.row_at(first)).is_some_and(|row| row.tags[tags::STORED] == 0) {
            plain = self.tagged(&plain, tags::STORED, tags::ANY);
        }
        // An entry whose index is lost has no time. Calling it young can only keep too much.
        let stored_ms =
            |rank: u64| Some(self.row_at(plain.nth(rank)?)?.tags[tags::STORED]).filter(|&stored| stored > 0);
        let is_old = |rank: u64| stored_ms(rank).is_some_and(|stored| stored <= cutoff);
        let (mut low, mut high) = (0, if is_old(0) { plain.len() } else { 0 });
        while low < high {
            let middle = low + (high - low) / 2;
            if is_old(middle) { low = middle + 1 } else { high = middle }
        }
        let last_old = low.checked_sub(1).and_then(|rank| plain.nth(rank));
        let mut aged = Aged {
            old: last_old.map(|last| plain.between(Position::MIN, last)).unwrap_or_default(),
            next_birth: stored_ms(low),
        };

        let due = delayed - self.schedule.waiting();
        if !due.is_empty() {
            let times = &self.schedule.times;
            aged.old |= &times.due_within(&due, 0..=cutoff);
            let next_due = times.page(&due, (cutoff, Position::MAX), 1).pop().map(|(due, _)| due);
            aged.next_birth = aged.next_birth.into_iter().chain(next_due).min();
        }
        aged
    }

    /// The chunks of the message that `row` is a chunk of.
    pub fn chunks_of(&self, row: &Row) -> PositionSet {
        self.tagged(&self.stored, tags::CHUNK, tags::same_message(row.tags[tags::CHUNK]))
    }

    /// `set`, with every chunk of each chunked message that it has a chunk of.
    pub fn whole_messages(&self, set: &PositionSet) -> PositionSet {
        let mut whole = set.clone();
        if !self.later_chunks.is_empty() {
            let mut found = PositionSet::default();
            for row in self.scan(self.tagged(set, tags::CHUNK, tags::ANY).iter()) {
                if !found.contains(row.at()) {
                    found |= &self.chunks_of(&row);
                }
            }
            whole |= &found;
        }
        whole
    }

    /// How many entries of `set` stand for themselves: a chunked message counts once.
    pub fn units(&self, set: &PositionSet) -> u64 {
        set.len() - (set & &self.later_chunks).len()
    }

    /// Those of `set` that were put here for a subscription other than `audience`.
    pub fn for_others(&self, set: &PositionSet, audience: u64) -> PositionSet {
        let addressed = set & &self.addressed;
        let own = self.tagged(&addressed, tags::AUDIENCE, audience..=audience);
        addressed - &own
    }
}
