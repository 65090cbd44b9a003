//! A topic's surroundings in plain collections, for the unit tests of its parts.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{Size, Tag, Tags};

use super::context::{Context, Host, Index, Row};
use super::effect::{Effect, JournalWrite};
use super::entries::Arrived;
use super::journal::Journaled;
use super::view::{Content, View};
use crate::model::ids::{LinkId, SubscriptionId};
use crate::model::message::{Chunk, Description};
use crate::model::tags;
use crate::model::time::{Now, Steady, Wall};

pub const START: Wall = Wall(1_000_000_000);
/// The length of every entry.
pub const BYTES: u64 = 100;

pub fn now(elapsed_ms: u64) -> Now {
    Now { wall: START + elapsed_ms, steady: Steady(elapsed_ms) }
}

pub fn at(entry: u32) -> Position {
    Position::new(1, entry)
}

pub fn set(entries: impl IntoIterator<Item = u32>) -> PositionSet {
    entries.into_iter().map(at).collect()
}

pub fn plain() -> Description {
    Description::default()
}

pub fn delayed(ms: u64) -> Description {
    Description { deliver_at: START + ms, ..plain() }
}

pub fn batch(size: u32) -> Description {
    Description { batch_size: Some(size), ..plain() }
}

pub fn chunk(message: u64, index: u32, is_last: bool) -> Description {
    Description { chunk: Some(Chunk { message: message << 32, index, is_last }), ..plain() }
}

/// What a start would find after these writes to a journal.
pub fn journaled(effects: Vec<Effect>) -> Journaled {
    let mut records = Vec::new();
    for effect in effects {
        match effect {
            Effect::Journal(_, JournalWrite::Delta(delta) | JournalWrite::AtomicDelta(delta)) => {
                records.push(delta.into())
            }
            Effect::Journal(_, JournalWrite::Snapshot(state) | JournalWrite::AtomicSnapshot(state)) => {
                records = vec![state.into()]
            }
            _ => {}
        }
    }
    Journaled { records, is_damaged: false }
}

#[derive(Default)]
pub struct FakeIndex {
    tags: BTreeMap<Position, Tags>,
    /// How many rows have been looked up, as a measure of work.
    pub rows_read: Cell<usize>,
}

impl FakeIndex {
    pub fn tag_all(&mut self, tag: Tag, value: u64) {
        self.tags.values_mut().for_each(|tags| tags[tag] = value);
    }

    pub fn end(&self) -> Position {
        at(self.tags.len() as u32)
    }

    pub fn append(&mut self, tags: Tags, arrived: &mut Arrived) {
        arrived.add(self.end(), BYTES, &tags);
        self.tags.insert(self.end(), tags);
    }

    fn values(&self, set: &PositionSet, tag: Tag) -> impl Iterator<Item = (u64, Position)> {
        set.iter().map(move |position| (self.tags[&position][tag], position)).filter(|&(value, _)| value != 0)
    }
}

impl Index for FakeIndex {
    fn rows(&self, positions: &[Position]) -> Vec<Row> {
        self.rows_read.update(|count| count + positions.len());
        positions.iter().map(|&position| Row { position, tags: self.tags[&position], length: BYTES as usize }).collect()
    }

    fn rows_to_deliver(&self, positions: &[Position]) -> Vec<(Row, Option<Bytes>)> {
        self.rows(positions).into_iter().map(|row| (row, Some(Bytes::from_static(&[0; BYTES as usize])))).collect()
    }

    fn is_cached(&self, _: Position) -> bool {
        true
    }

    fn size_of(&self, set: &PositionSet) -> Size {
        let weight = self.values(set, tags::MESSAGES).map(|(messages, _)| messages).sum();
        Size { entries: set.len(), bytes: set.len() * BYTES, weight }
    }

    fn tagged(&self, set: &PositionSet, tag: Tag, values: RangeInclusive<u64>) -> PositionSet {
        self.values(set, tag).filter(|(value, _)| values.contains(value)).map(|(_, position)| position).collect()
    }

    fn in_order_of(&self, set: &PositionSet, tag: Tag, after: (u64, Position), limit: usize) -> Vec<(u64, Position)> {
        let mut keys: Vec<_> = self.values(set, tag).filter(|&key| key > after).collect();
        keys.sort();
        keys.truncate(limit);
        keys
    }

    fn is_loaded(&self, _: Position) -> bool {
        true
    }

    fn has_met_damage(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub struct FakeHost {
    pub is_disk_full: bool,
    /// Consumers whose connections take nothing.
    pub stalled: Vec<LinkId>,
    last_id: Cell<u64>,
}

impl Host for FakeHost {
    fn new_subscription_id(&self) -> SubscriptionId {
        self.last_id.update(|id| id + 1);
        SubscriptionId(self.last_id.get())
    }

    fn has_bucket(&self) -> bool {
        false
    }

    fn is_disk_full(&self) -> bool {
        self.is_disk_full
    }

    fn room(&self, consumer: LinkId) -> usize {
        if self.stalled.contains(&consumer) { 0 } else { 1 << 20 }
    }

    fn room_for_reads(&self) -> u64 {
        u64::MAX
    }

    fn room_for_held_sends(&self) -> u64 {
        u64::MAX
    }
}

pub struct Fixture {
    pub index: FakeIndex,
    pub host: FakeHost,
    pub content: Content,
    elapsed_ms: u64,
}

impl Fixture {
    pub fn with(entries: impl IntoIterator<Item = Description>) -> Fixture {
        let (settings, policy, stored, schedule, compaction, transactions, withheld) = Default::default();
        let content = Content {
            name: "t".parse().unwrap(),
            settings,
            policy,
            entries: stored,
            schedule,
            compaction,
            transactions,
            withheld,
        };
        let mut fixture = Fixture { index: FakeIndex::default(), host: FakeHost::default(), content, elapsed_ms: 0 };
        fixture.publish(entries);
        fixture
    }

    pub fn publish(&mut self, entries: impl IntoIterator<Item = Description>) -> Arrived {
        let (mut arrived, wall) = (Arrived::default(), now(self.elapsed_ms).wall);
        for entry in entries {
            self.index.append(tags::describe(&entry, wall, wall), &mut arrived);
        }
        arrived.finish();
        self.content.entries.add(&arrived);
        self.content.schedule.add(&arrived, false);
        arrived
    }

    pub fn wait(&mut self, ms: u64) {
        self.elapsed_ms += ms;
        while self.content.schedule.advance(&self.index, now(self.elapsed_ms).wall) {}
    }

    pub fn context(&self) -> Context<'_> {
        Context { now: now(self.elapsed_ms), log_end: self.index.end(), index: &self.index, host: &self.host }
    }

    pub fn view(&self) -> View<'_> {
        self.content.view(&self.context())
    }
}
