//! The entries that are durable and not released.

use cursor::{Cursor, Position, PositionSet};
use ledger::Size;

use super::arrived::Arrived;
use super::chunks::Chunks;
use super::store_times::Runs;
use crate::model::tags;
use crate::topic::context::Index;

#[derive(Default)]
pub struct Entries {
    all: PositionSet,
    size: Size,
    end: Position,
    chunks: Chunks,
    /// Those that are for one subscription only.
    addressed: PositionSet,
    runs: Runs,
}

impl Entries {
    /// Only the indexes of extents that have the rarer tags are touched.
    pub fn recover(index: &dyn Index, all: PositionSet, clock_steps: &[(u64, u32)]) -> Entries {
        let mut chunks = Chunks::default();
        for row in index.scan(index.tagged(&all, tags::CHUNK, tags::ANY).iter()) {
            chunks.add(row.position, &row.tags);
        }
        Entries {
            size: index.size_of(&all),
            end: all.last().map_or(Position::MIN, Position::next),
            addressed: index.tagged(&all, tags::AUDIENCE, tags::ANY),
            runs: Runs::new(clock_steps),
            chunks,
            all,
        }
    }

    pub fn all(&self) -> &PositionSet {
        &self.all
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// The position after the last entry that was ever seen here.
    pub fn end(&self) -> Position {
        self.end
    }

    pub fn chunks(&self) -> &Chunks {
        &self.chunks
    }

    pub fn addressed(&self) -> &PositionSet {
        &self.addressed
    }

    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    pub fn begin_run(&mut self, start: Position) {
        self.runs.begin(start);
    }

    /// Returns whether they began a new ledger, which is the time to compress sets of positions.
    pub fn add(&mut self, arrived: &Arrived) -> bool {
        let (Some(first), Some(last)) = (arrived.all.first(), arrived.all.last()) else { return false };
        assert!(first >= self.end, "the entry {first} arrived behind {}", self.end);
        let is_new_ledger = self.end.ledger != last.ledger;
        self.all |= &arrived.all;
        self.size += arrived.size;
        self.end = last.next();
        self.addressed |= &arrived.addressed;
        for (position, tags) in &arrived.chunks {
            self.chunks.add(*position, tags);
        }
        if is_new_ledger {
            self.all.optimize();
        }
        is_new_ledger
    }

    pub fn remove(&mut self, index: &dyn Index, entries: &PositionSet) {
        index.reduce_size(&mut self.size, index.size_of(&(entries & &self.all)));
        self.all -= entries;
        self.addressed -= entries;
        self.chunks.remove(entries);
        self.runs.forget_before(self.all.first().unwrap_or(self.end));
    }

    /// Those of `set` that were put here for a subscription other than `audience`.
    pub fn for_others(&self, index: &dyn Index, set: &PositionSet, audience: u64) -> PositionSet {
        let addressed = set & &self.addressed;
        let own = index.tagged(&addressed, tags::AUDIENCE, audience..=audience);
        addressed - &own
    }

    pub fn check_invariants(&self, index: &dyn Index) {
        index.check_total(self.size, index.size_of(&self.all));
        index.check_total(self.chunks.all(), &index.tagged(&self.all, tags::CHUNK, tags::ANY));
        index.check_total(&self.addressed, &index.tagged(&self.all, tags::AUDIENCE, tags::ANY));
        assert!(self.all.last() < Some(self.end));
    }
}

/// The size of entries that `cursor` has not acknowledged, less the messages in them that it has.
pub fn open_size(index: &dyn Index, cursor: &Cursor, entries: &PositionSet) -> Size {
    let mut size = index.size_of(entries);
    let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return size };
    let batches = cursor.batches().range(first..=last).map(|(&position, _)| position);
    for row in index.scan(batches.filter(|&position| entries.contains(position))) {
        let mut acknowledged = row.messages().into();
        index.reduce(&mut acknowledged, cursor.batches()[&row.position].remaining().into());
        index.reduce(&mut size.weight, acknowledged);
    }
    size
}
