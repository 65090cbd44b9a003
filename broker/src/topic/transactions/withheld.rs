//! Durable entries that are not part of the topic yet, because they are in an open transaction or behind one.

use cursor::{Position, PositionSet};
use ledger::Size;

use crate::topic::context::Index;
use crate::topic::entries::Arrived;

/// Each is looked up, so a turn lets no more than this many through.
const ENTRIES_PER_STEP: u64 = 4096;

#[derive(Default)]
pub struct Withheld {
    entries: PositionSet,
    size: Size,
    /// Those that were aborted on their way to the disk.
    aborted: PositionSet,
}

impl Withheld {
    pub fn recover(index: &dyn Index, entries: PositionSet) -> Withheld {
        Withheld { size: index.size_of(&entries), entries, ..Withheld::default() }
    }

    pub fn entries(&self) -> &PositionSet {
        &self.entries
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Those that wait for no transaction any more, only for their turn.
    pub fn below(&self, horizon: Position) -> PositionSet {
        horizon.previous().map(|last| self.entries.between(Position::MIN, last)).unwrap_or_default()
    }

    pub fn add(&mut self, index: &dyn Index, arrived: &Arrived) {
        let kept = arrived.all.clone() - &self.aborted;
        self.size += if kept.len() == arrived.size.entries { arrived.size } else { index.size_of(&kept) };
        self.entries |= &kept;
        self.aborted -= &arrived.all;
    }

    /// Drops entries that are here, or have yet to arrive. Call this before they are released.
    pub fn abort(&mut self, index: &dyn Index, sent: &PositionSet) {
        self.aborted |= &(sent.clone() - &self.entries);
        index.reduce_size(&mut self.size, index.size_of(&(sent & &self.entries)));
        self.entries -= sent;
    }

    /// The next of those below `horizon`, as if they had just become durable.
    pub fn take_next(&mut self, index: &dyn Index, horizon: Position) -> Option<Arrived> {
        self.entries.first().filter(|&first| first < horizon)?;
        let (slice, mut arrived) = (self.below(horizon).lowest(ENTRIES_PER_STEP), Arrived::default());
        for row in index.scan(slice.iter()) {
            arrived.add(row.position, row.length as u64, &row.tags);
        }
        arrived.finish();
        self.entries -= &slice;
        index.reduce_size(&mut self.size, arrived.size);
        Some(arrived)
    }

    pub fn check_invariants(&self, index: &dyn Index, end_of_topic: Position) {
        index.check_total(self.size, index.size_of(&self.entries));
        assert!(self.entries.first().is_none_or(|first| first >= end_of_topic), "an entry has passed a withheld one");
    }
}
