//! State that is stored as a snapshot and the deltas since, and when a new snapshot is due.

use bytes::Bytes;

use super::effect::{Effect, Effects, JournalId, JournalWrite};

/// What a delta is taken to cost however short it is: a read at the next start.
const DELTA_COST_MIN: usize = 512;
/// State this small is always written whole, so that old segments hold none of it.
const SMALL_BYTES: usize = 1024;
/// Deltas that cost less than this are not worth a snapshot of state that changes all the time.
const SHORT_TAIL_BYTES: usize = 64 << 10;

/// After a start, the first record is a snapshot.
#[derive(Default)]
pub struct JournalCost {
    snapshot_bytes: usize,
    delta_cost: usize,
}

impl JournalCost {
    /// Whether the deltas have come to cost as much as a snapshot.
    pub fn wants_snapshot(&self) -> bool {
        self.delta_cost + SMALL_BYTES >= self.snapshot_bytes
    }

    /// The same for state that is short-lived, and so seldom keeps an old segment alive.
    pub fn has_grown_long(&self) -> bool {
        self.delta_cost >= self.snapshot_bytes.max(SHORT_TAIL_BYTES)
    }

    pub fn add_delta(&mut self, bytes: usize) {
        self.delta_cost += bytes.max(DELTA_COST_MIN);
    }

    pub fn add_snapshot(&mut self, bytes: usize) {
        *self = JournalCost { snapshot_bytes: bytes, delta_cost: 0 };
    }
}

/// What a start found of a journal that has entries.
#[derive(Default)]
pub struct Journaled {
    /// The last whole snapshot and the deltas after it, up to any damage.
    pub records: Vec<Bytes>,
    pub is_damaged: bool,
}

pub struct Journal {
    id: JournalId,
    cost: JournalCost,
    has_entries: bool,
}

impl Journal {
    pub fn new(id: JournalId) -> Journal {
        Journal { id, cost: JournalCost::default(), has_entries: false }
    }

    pub fn note_recovered(&mut self) {
        self.has_entries = true;
    }

    pub fn wants_snapshot(&self) -> bool {
        self.cost.wants_snapshot()
    }

    pub fn has_grown_long(&self) -> bool {
        self.cost.has_grown_long()
    }

    pub fn write(&mut self, write: JournalWrite, effects: &mut Effects) {
        match &write {
            JournalWrite::Delta(delta) | JournalWrite::AtomicDelta(delta) => self.cost.add_delta(delta.len()),
            JournalWrite::Snapshot(state) | JournalWrite::AtomicSnapshot(state) => self.cost.add_snapshot(state.len()),
            JournalWrite::Clear | JournalWrite::Delete if self.has_entries => self.cost = JournalCost::default(),
            JournalWrite::Clear | JournalWrite::Delete => return,
        }
        self.has_entries = !matches!(write, JournalWrite::Clear | JournalWrite::Delete);
        effects.push(Effect::Journal(self.id, write));
    }
}
