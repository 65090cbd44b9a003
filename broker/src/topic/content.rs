//! What a topic holds, and the setting that it holds it in: all that its subscriptions may look at.

use std::sync::Arc;
use std::task::Waker;

use cursor::{Cursor, Position, PositionSet};
use ledger::{Row, Size, Store};

use super::compaction::Compaction;
use super::schedule::Schedule;
use super::store_times::StoreTimes;
use super::{Services, TopicPolicy, TopicRecord};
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
    pub store_times: StoreTimes,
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
    pub fn new(services: &Arc<Services>, record: &TopicRecord, partition: Option<u32>, waker: Waker) -> Content {
        let topic_id = record.id;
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
            store_times: StoreTimes::new(&record.clock_steps),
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
        if let Some(last) = stored.last().and_then(|last| store.row_at(last)) {
            self.store_times.add(last.at(), last.tags[tags::STORED]);
        }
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
        self.store_times.forget_before(self.stored.first().unwrap_or(self.end));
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
        let mut aged = Aged::default();
        for run in self.store_times.runs(set.clone() - &delayed) {
            let part = self.stored_by(run, cutoff);
            aged.old |= &part.old;
            aged.next_birth = aged.next_birth.into_iter().chain(part.next_birth).min();
        }

        let due = delayed - self.schedule.waiting();
        if !due.is_empty() {
            let times = &self.schedule.times;
            aged.old |= &times.due_within(&due, 0..=cutoff);
            let next_due = times.page(&due, (cutoff, Position::MAX), 1).pop().map(|(due, _)| due);
            aged.next_birth = aged.next_birth.into_iter().chain(next_due).min();
        }
        aged
    }

    /// When the oldest of `set` was born.
    pub fn first_birth(&self, set: &PositionSet) -> Option<u64> {
        self.older_than(set, u64::MAX).next_birth
    }

    /// Splits entries whose store times never decrease at the time `cutoff`.
    fn stored_by(&self, mut run: PositionSet, cutoff: u64) -> Aged {
        if run.first().and_then(|first| self.row_at(first)).is_some_and(|row| row.tags[tags::STORED] == 0) {
            run = self.tagged(&run, tags::STORED, tags::ANY);
        }
        // An entry whose index is lost has no time. Calling it young can only keep too much.
        let stored_ms = |rank: u64| Some(self.row_at(run.nth(rank)?)?.tags[tags::STORED]).filter(|&stored| stored > 0);
        let is_old = |rank: u64| stored_ms(rank).is_some_and(|stored| stored <= cutoff);
        let (mut low, mut high) = (0, if is_old(0) { run.len() } else { 0 });
        while low < high {
            let middle = low + (high - low) / 2;
            if is_old(middle) { low = middle + 1 } else { high = middle }
        }
        let last_old = low.checked_sub(1).and_then(|rank| run.nth(rank));
        Aged {
            old: last_old.map(|last| run.between(Position::MIN, last)).unwrap_or_default(),
            next_birth: stored_ms(low),
        }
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
