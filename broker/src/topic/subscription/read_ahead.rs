//! Payloads that are read from the disk ahead of their delivery.

use std::collections::BTreeMap;

use bytes::Bytes;
use cursor::{Position, PositionSet};

use crate::model::ids::SubscriptionId;
use crate::model::time::{Deadline, Steady};
use crate::topic::context::Row;
use crate::topic::effect::{Effect, Effects, ReadPurpose};
use crate::topic::policy::delay::{DueKey, DueQueue};
use crate::topic::view::View;

const READ_BYTES: u64 = 2 << 20;
const READ_ENTRIES: usize = 8192;
/// Payloads that nobody has taken for this long are dropped; sooner if memory is short.
const UNUSED_MS: u64 = 5000;
const UNUSED_WHEN_SHORT_MS: u64 = 500;
/// Delayed entries are read this long before they are due, this often, and this many at a time.
pub const DUE_LEAD_MS: u64 = 400;
const DUE_INTERVAL_MS: u64 = 50;
const DUE_ENTRIES: usize = 256;
/// After a miss, this many due entries are read.
pub const MISSED_DUE_ENTRIES: usize = 8 * DUE_ENTRIES;

fn is_memory_short(view: &View) -> bool {
    view.host.room_for_reads() <= 2 * READ_BYTES
}

#[derive(Default)]
pub struct ReadAhead {
    subscription: SubscriptionId,
    payloads: BTreeMap<Position, Bytes>,
    bytes: u64,
    /// One read of redeliveries can be under way, and one of anything else.
    is_reading: bool,
    is_reading_again: bool,
    last_use: Steady,
    /// The last backlog entry that was read, while deliveries keep coming from the disk.
    streamed_through: Option<Position>,
    due_through: DueKey,
}

impl ReadAhead {
    pub fn new(subscription: SubscriptionId) -> ReadAhead {
        ReadAhead { subscription, ..ReadAhead::default() }
    }

    pub fn take(&mut self, view: &View, position: Position) -> Option<Bytes> {
        let payload = self.payloads.remove(&position)?;
        self.bytes -= payload.len() as u64;
        self.last_use = view.now.steady;
        Some(payload)
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        for (_, payload) in self.payloads.extract_if(first..=last, |&position, _| entries.contains(position)) {
            self.bytes -= payload.len() as u64;
        }
    }

    pub fn finish(&mut self, view: &View, purpose: ReadPurpose, payloads: Vec<(Position, Bytes)>) {
        match purpose {
            ReadPurpose::Redelivery => self.is_reading_again = false,
            ReadPurpose::Backlog | ReadPurpose::Due => self.is_reading = false,
        }
        self.last_use = view.now.steady;
        for (position, payload) in payloads {
            self.bytes += payload.len() as u64;
            self.bytes -= self.payloads.insert(position, payload).map_or(0, |replaced| replaced.len() as u64);
        }
    }

    fn clear(&mut self) {
        self.payloads.clear();
        self.bytes = 0;
        self.streamed_through = None;
        self.due_through = DueKey::default();
    }

    pub fn drop_unused(&mut self, view: &View, deadline: &mut Deadline) {
        if self.payloads.is_empty() {
            return;
        }
        let unused_ms = view.now.steady.since(self.last_use);
        if unused_ms >= if is_memory_short(view) { UNUSED_WHEN_SHORT_MS } else { UNUSED_MS } {
            self.clear();
        } else {
            deadline.at_steady(view.now, view.now.steady + UNUSED_WHEN_SHORT_MS);
        }
    }

    fn ask(&self, rows: &[Row], purpose: ReadPurpose, effects: &mut Effects) {
        let positions = rows.iter().map(|row| row.position).collect();
        effects.push(Effect::Read { subscription: self.subscription, positions, purpose });
    }

    /// Reads redeliveries beside the other read. Returns `false` if that is not needed, or there is no room for it.
    pub fn read_returned(&mut self, view: &View, returned: &PositionSet, effects: &mut Effects) -> bool {
        if self.is_reading_again {
            return true;
        }
        if self.bytes >= 3 * READ_BYTES || is_memory_short(view) {
            return false;
        }
        let rows = view.index.page(returned.iter(), DUE_ENTRIES, READ_BYTES / 4);
        self.is_reading_again = rows.iter().any(|row| !view.index.is_cached(row.position));
        if self.is_reading_again {
            self.ask(&rows, ReadPurpose::Redelivery, effects);
        }
        self.is_reading_again
    }

    /// Reads the first of `positions`, and returns the last of those. With memory short it is just one.
    fn read(
        &mut self,
        view: &View,
        positions: impl Iterator<Item = Position>,
        purpose: ReadPurpose,
        effects: &mut Effects,
    ) -> Option<Position> {
        let unread = positions.filter(|position| !self.payloads.contains_key(position));
        let rows = view.index.page(unread, READ_ENTRIES, READ_BYTES.min(view.host.room_for_reads() / 4));
        let last = rows.last()?.position;
        self.is_reading = true;
        self.ask(&rows, purpose, effects);
        Some(last)
    }

    /// A delivery lacks the payload of `missed`, which `upcoming` follow.
    pub fn read_missed(
        &mut self,
        view: &View,
        missed: Position,
        upcoming: impl Iterator<Item = Position>,
        purpose: ReadPurpose,
        effects: &mut Effects,
    ) {
        if self.is_reading {
            return;
        }
        if self.bytes > READ_BYTES {
            self.clear();
        }
        let positions = [missed].into_iter().chain(upcoming.filter(|&position| position != missed));
        self.streamed_through =
            self.read(view, positions, purpose, effects).filter(|_| purpose == ReadPurpose::Backlog);
    }

    fn has_room(&self, view: &View) -> bool {
        !self.is_reading && self.bytes < READ_BYTES && !is_memory_short(view)
    }

    /// Reads the next stretch of a backlog that is coming from the disk, up to where the cache starts.
    pub fn continue_stream(&mut self, view: &View, ready: &PositionSet, effects: &mut Effects) {
        let Some(after) = self.streamed_through.filter(|_| self.has_room(view)) else { return };
        self.streamed_through = match ready.iter_from(after.next()).next() {
            // Delivery has the index loaded once it gets there.
            Some(next) if view.index.is_loaded(next) && !view.index.is_cached(next) => {
                self.read(view, ready.iter_from(next), ReadPurpose::Backlog, effects)
            }
            _ => None,
        };
    }

    /// Reads the delayed entries that are about to fall due.
    pub fn read_before_due(&mut self, view: &View, due: &DueQueue, effects: &mut Effects, deadline: &mut Deadline) {
        let horizon = view.now.wall + DUE_LEAD_MS;
        if self.due_through.0 > horizon {
            self.due_through = DueKey::default();
        }
        let Some(first) = due.soonest_after(self.due_through).next().filter(|_| self.has_room(view)) else { return };
        let start = first.0.minus(DUE_LEAD_MS - DUE_INTERVAL_MS);
        if start > view.now.wall {
            return deadline.at_wall(start);
        }
        let keys: Vec<DueKey> =
            due.soonest_after(self.due_through).take_while(|key| key.0 <= horizon).take(DUE_ENTRIES).collect();
        let last = self.read(view, keys.iter().map(|key| key.1), ReadPurpose::Due, effects);
        self.due_through = keys.iter().find(|key| Some(key.1) == last).or(keys.last()).copied().unwrap_or(first);
    }
}
