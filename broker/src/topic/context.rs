//! What a topic may look at while it handles an event. It keeps none of it.

use std::ops::RangeInclusive;

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{Size, Tag, Tags};

use crate::model::ids::{LinkId, SubscriptionId};
use crate::model::tags;
use crate::model::time::Now;

const ROWS_PER_LOOKUP: usize = 1024;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Now,
    /// After every entry that has been appended so far, durable or not.
    pub log_end: Position,
    pub index: &'a dyn Index,
    pub host: &'a dyn Host,
}

/// What the topic shares with others.
pub trait Host {
    fn new_subscription_id(&self) -> SubscriptionId;
    fn is_disk_full(&self) -> bool;
    /// Whether uploads are what makes space on the disk.
    fn has_bucket(&self) -> bool;
    /// How many more bytes the consumer's connection takes now.
    fn room(&self, consumer: LinkId) -> usize;
    /// How many bytes of memory are free for payloads that are read from the disk.
    fn room_for_reads(&self) -> u64;
    /// The most that this topic's held sends may take.
    fn room_for_held_sends(&self) -> u64;
}

/// A stored entry without its payload.
#[derive(Clone, Debug)]
pub struct Row {
    pub position: Position,
    /// All 0 if its index is damaged.
    pub tags: Tags,
    pub length: usize,
}

impl Row {
    /// How many messages a consumer finds in the entry; a chunk counts as one.
    pub fn messages(&self) -> u32 {
        self.tags[tags::MESSAGES].max(1) as u32
    }

    pub fn size(&self) -> Size {
        Size::of_entry(self.length as u64, self.tags[tags::MESSAGES])
    }
}

/// Questions about stored entries that need no payload. Entries that are not stored are passed over.
pub trait Index {
    fn rows(&self, positions: &[Position]) -> Vec<Row>;
    /// The first of those rows, each with its payload if that is in memory.
    fn rows_to_deliver(&self, positions: &[Position]) -> Vec<(Row, Option<Bytes>)>;
    fn is_cached(&self, position: Position) -> bool;
    fn size_of(&self, set: &PositionSet) -> Size;
    /// Those of `set` that have the tag, with one of these values.
    fn tagged(&self, set: &PositionSet, tag: Tag, values: RangeInclusive<u64>) -> PositionSet;
    /// The next `limit` of `set` in order of a tag's value, after the key `after`.
    fn in_order_of(&self, set: &PositionSet, tag: Tag, after: (u64, Position), limit: usize) -> Vec<(u64, Position)>;
    /// Whether a question about this entry can be answered without waiting for the disk.
    fn is_loaded(&self, position: Position) -> bool;
    /// Whether sizes may be estimates.
    fn has_met_damage(&self) -> bool;
}

impl dyn Index + '_ {
    pub fn row_at(&self, position: Position) -> Option<Row> {
        self.rows(&[position]).pop()
    }

    /// The rows of any number of positions, looked up a few at a time.
    pub fn scan(&self, mut positions: impl Iterator<Item = Position>) -> impl Iterator<Item = Row> {
        let mut size = 8;
        let next_page = move || {
            size = ROWS_PER_LOOKUP.min(size * 2);
            let page: Vec<Position> = positions.by_ref().take(size).collect();
            (!page.is_empty()).then(|| self.rows(&page))
        };
        std::iter::from_fn(next_page).flatten()
    }

    /// The first rows of `positions`: at most `count`, and no more after `bytes` are reached.
    pub fn page(&self, positions: impl Iterator<Item = Position>, count: usize, bytes: u64) -> Vec<Row> {
        let (mut rows, mut taken) = (Vec::new(), 0);
        for row in self.scan(positions.take(count)) {
            taken += row.length as u64;
            rows.push(row);
            if taken >= bytes {
                break;
            }
        }
        rows
    }

    /// The shortest start of `set` that has `bytes` or more.
    pub fn oldest(&self, set: &PositionSet, bytes: u64) -> PositionSet {
        let (mut oldest, mut taken) = (PositionSet::default(), 0);
        for (ledger, _) in set.ledgers() {
            if taken >= bytes {
                break;
            }
            let part = set.between(Position::new(ledger, 0), Position::new(ledger, u32::MAX));
            let whole = self.size_of(&part).bytes;
            if taken + whole <= bytes {
                taken += whole;
                oldest |= &part;
                continue;
            }
            for row in self.scan(part.iter()) {
                oldest.insert(row.position);
                taken += row.length as u64;
                if taken >= bytes {
                    break;
                }
            }
            break;
        }
        oldest
    }

    /// Takes `part` off a running total. Only an estimate can exceed it.
    #[track_caller]
    pub fn reduce(&self, total: &mut u64, part: u64) {
        assert!(part <= *total || self.has_met_damage(), "{part} cannot be taken from a total of {total}");
        *total -= part.min(*total);
    }

    #[track_caller]
    pub fn reduce_size(&self, total: &mut Size, part: Size) {
        self.reduce(&mut total.entries, part.entries);
        self.reduce(&mut total.bytes, part.bytes);
        self.reduce(&mut total.weight, part.weight);
    }

    /// Checks a running total against what it stands for.
    #[track_caller]
    pub fn check_total<T: PartialEq + std::fmt::Debug>(&self, total: T, measured: T) {
        assert!(total == measured || self.has_met_damage(), "a running total is {total:?}, and not {measured:?}");
    }
}
