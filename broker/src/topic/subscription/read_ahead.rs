//! Payloads read from the disk ahead of their delivery, within a bound for each subscription and
//! one for the broker.

use std::collections::BTreeMap;

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::Row;

use crate::budget::Share;
use crate::clock::Deadline;
use crate::storage::{Entries, RowExt};
use crate::topic::Purpose;
use crate::topic::content::Content;
use crate::topic::due::{DueQueue, Key};

const READ_BYTES: u64 = 2 << 20;
const READ_ENTRIES: usize = 8192;
/// Payloads that nobody has taken for this long are dropped.
const UNUSED_MS: u64 = 5000;
/// Delayed entries are read this long before they are due, this often, and this many at a time.
pub(super) const DUE_LEAD_MS: u64 = 400;
const DUE_INTERVAL_MS: u64 = 50;
const DUE_ENTRIES: usize = 256;

pub(super) struct ReadAhead {
    payloads: BTreeMap<Position, Bytes>,
    bytes: Share,
    /// The sizes of the reads under way: one for redeliveries, and one for all else.
    reading: Option<Share>,
    reading_again: Option<Share>,
    last_use: u64,
    /// The last backlog entry that was read, while deliveries keep coming from the disk.
    streamed_through: Option<Position>,
    due_through: Key,
}

impl ReadAhead {
    pub fn new(content: &Content) -> ReadAhead {
        let bytes = content.services.read_ahead.share();
        ReadAhead {
            payloads: BTreeMap::new(),
            bytes,
            reading: None,
            reading_again: None,
            last_use: 0,
            streamed_through: None,
            due_through: Key::default(),
        }
    }

    pub fn take(&mut self, content: &Content, position: Position) -> Option<Bytes> {
        let payload = self.payloads.remove(&position)?;
        self.bytes.set(self.bytes.bytes() - payload.len() as u64);
        self.last_use = content.now.steady;
        Some(payload)
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        let dropped = self.payloads.extract_if(first..=last, |&position, _| entries.contains(position));
        self.bytes.set(self.bytes.bytes() - dropped.map(|(_, payload)| payload.len() as u64).sum::<u64>());
    }

    pub fn finish(&mut self, content: &Content, purpose: Purpose, payloads: Vec<(Position, Bytes)>) {
        *if purpose == Purpose::Redelivery { &mut self.reading_again } else { &mut self.reading } = None;
        self.last_use = content.now.steady;
        for (position, payload) in payloads {
            let (added, replaced) = (payload.len() as u64, self.payloads.insert(position, payload));
            self.bytes.set(self.bytes.bytes() + added - replaced.map_or(0, |payload| payload.len() as u64));
        }
    }

    /// Starts a read of redeliveries beside the other. `None` if there is no room to hold them.
    pub fn begin_again(&mut self, content: &Content, returned: &PositionSet) -> Option<Vec<Row>> {
        if self.reading_again.is_some() {
            return Some(Vec::new());
        }
        let has_room = self.bytes.bytes() < 3 * READ_BYTES && self.bytes.left() > 2 * READ_BYTES;
        let rows = has_room.then(|| content.page(returned.iter(), DUE_ENTRIES, READ_BYTES / 4))?;
        let is_cold = content.store().cached(&rows).iter().any(Option::is_none);
        self.reading_again = Some(is_cold.then(|| share_for(content, &rows))?);
        Some(rows)
    }

    fn clear(&mut self) {
        self.payloads.clear();
        self.bytes.set(0);
        (self.streamed_through, self.due_through) = Default::default();
    }

    pub fn drop_unused(&mut self, content: &Content, deadline: &mut Deadline) {
        if self.payloads.is_empty() {
        } else if self.last_use + UNUSED_MS <= content.now.steady {
            self.clear();
        } else {
            deadline.at_steady(content.now, self.last_use + UNUSED_MS);
        }
    }

    /// The rows to read from `positions`. With the broker's budget spent, only the first.
    fn begin(&mut self, content: &Content, positions: impl Iterator<Item = Position>, count: usize) -> Vec<Row> {
        let unread = positions.filter(|position| !self.payloads.contains_key(position));
        let rows = content.page(unread, count, READ_BYTES.min(self.bytes.left() / 4));
        self.reading = (!rows.is_empty()).then(|| share_for(content, &rows));
        rows
    }

    /// What to read because a delivery lacks the payload of `missed`, which `upcoming` follow.
    pub fn after_miss(
        &mut self,
        content: &Content,
        missed: Position,
        upcoming: impl Iterator<Item = Position>,
        is_due: bool,
    ) -> Vec<Row> {
        if self.reading.is_some() {
            return Vec::new();
        }
        if self.bytes.bytes() > READ_BYTES {
            self.clear();
        }
        let positions = [missed].into_iter().chain(upcoming.filter(|&position| position != missed));
        let rows = self.begin(content, positions, if is_due { 8 * DUE_ENTRIES } else { READ_ENTRIES });
        self.streamed_through = rows.last().map(RowExt::at).filter(|_| !is_due);
        rows
    }

    fn has_room(&self) -> bool {
        self.reading.is_none() && self.bytes.bytes() < READ_BYTES && self.bytes.left() > 2 * READ_BYTES
    }

    /// The next stretch of a backlog that is being read from the disk, up to where the cache starts.
    pub fn continue_stream(&mut self, content: &Content, ready: &PositionSet) -> Vec<Row> {
        let Some(after) = self.streamed_through.filter(|_| self.has_room()) else { return Vec::new() };
        let next = content.rows_at(ready.iter_from(after.next()).take(1));
        let is_cold = content.store().cached(&next).first().is_some_and(Option::is_none);
        let rows = if is_cold { self.begin(content, ready.iter_from(after.next()), READ_ENTRIES) } else { Vec::new() };
        self.streamed_through = rows.last().map(RowExt::at);
        rows
    }

    /// The delayed entries that are about to fall due.
    pub fn before_due(&mut self, content: &Content, due: &DueQueue, deadline: &mut Deadline) -> Vec<Row> {
        let wall = content.now.wall;
        if self.due_through.0 > wall + DUE_LEAD_MS {
            self.due_through = Key::default();
        }
        let Some(first) = due.soonest_after(self.due_through).next().filter(|_| self.has_room()) else {
            return Vec::new();
        };
        let start = first.0.saturating_sub(DUE_LEAD_MS - DUE_INTERVAL_MS);
        if start > wall {
            deadline.at_wall(start);
            return Vec::new();
        }
        let keys: Vec<Key> = due
            .soonest_after(self.due_through)
            .take_while(|key| key.0 <= wall + DUE_LEAD_MS)
            .take(DUE_ENTRIES)
            .collect();
        let rows = self.begin(content, keys.iter().map(|key| key.1), DUE_ENTRIES);
        let last = rows.last().and_then(|last| keys.iter().find(|key| key.1 == last.at()));
        self.due_through = last.or(keys.last()).copied().unwrap_or(first);
        rows
    }
}

fn share_for(content: &Content, rows: &[Row]) -> Share {
    let mut share = content.services.read_ahead.share();
    share.set(rows.iter().map(|row| row.length() as u64).sum());
    share
}
