//! What a subscription has not acknowledged: its cursor, and a running total of what lies behind that.

use cursor::{AckSet, Cursor, PositionSet};
use ledger::Size;

use crate::topic::context::Row;
use crate::topic::holder::HoldChanges;
use crate::topic::view::View;

#[derive(Default)]
pub struct Backlog {
    cursor: Cursor,
    /// Its weight is in messages, less those that are acknowledged within batches.
    size: Size,
    changes: HoldChanges,
}

impl Backlog {
    pub fn set_cursor(&mut self, view: &View, cursor: Cursor) {
        self.size = view.open_size(&cursor, &cursor.unacknowledged(view.stored()));
        self.cursor = cursor;
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn entries(&self, view: &View) -> PositionSet {
        self.cursor.unacknowledged(view.stored())
    }

    /// Those of `entries` that are in it.
    pub fn among(&self, view: &View, entries: &PositionSet) -> PositionSet {
        &self.cursor.unacknowledged(entries) & view.stored()
    }

    /// The messages of an entry that are in it.
    pub fn open_in(&self, row: &Row) -> AckSet {
        self.cursor.batches().get(&row.position).cloned().unwrap_or_else(|| AckSet::full(row.messages()))
    }

    /// The part that is not due yet.
    pub fn waiting_size(&self, view: &View) -> Size {
        let (acknowledged, mut size) =
            (view.waiting().clone() - &self.cursor.unacknowledged(view.waiting()), view.schedule.waiting_size());
        view.index.reduce_size(&mut size, view.index.size_of(&acknowledged));
        size
    }

    pub fn add(&mut self, size: Size) {
        self.size += size;
    }

    /// `entries` must be in it, and amount to `size`.
    pub fn remove(&mut self, view: &View, entries: &PositionSet, size: Size) {
        self.cursor.acknowledge(entries, view.stored());
        view.index.reduce_size(&mut self.size, size);
        self.changes.let_go |= entries;
    }

    /// For a batch of which something remains. Returns how many messages left the backlog.
    pub fn remove_in_batch(&mut self, view: &View, row: &Row, remaining: &AckSet) -> u64 {
        let count = self.cursor.acknowledge_in_batch(row.position, row.messages(), remaining, view.stored()).into();
        view.index.reduce(&mut self.size.weight, count);
        count
    }

    pub fn forget_released(&mut self, view: &View) {
        self.cursor.forget_released(view.stored());
    }

    pub fn changes(&mut self) -> &mut HoldChanges {
        &mut self.changes
    }

    /// The cursor's own bytes: all of it, or what has changed.
    pub fn take_encoded(&mut self, is_whole: bool) -> Vec<u8> {
        if is_whole { self.cursor.take_snapshot() } else { self.cursor.take_delta().unwrap_or_default() }
    }
}
