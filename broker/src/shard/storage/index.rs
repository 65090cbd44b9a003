//! The store's index queries, over sets of positions that span ledgers.

use std::ops::RangeInclusive;

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{Size, Store, Tag};

use crate::topic::{Index, Row};

/// One round of deliveries never sends more.
const DELIVERED_BYTES_MAX: usize = 2 << 20;

pub fn in_store(position: Position) -> ledger::Position {
    ledger::Position { ledger: position.ledger, entry: position.entry }
}

pub fn position_of(row: &ledger::Row) -> Position {
    Position::new(row.position.ledger, row.position.entry)
}

pub fn rows_at(store: &Store, positions: impl IntoIterator<Item = Position>) -> Vec<ledger::Row> {
    store.rows(positions.into_iter().map(in_store))
}

pub fn size_of(store: &Store, set: &PositionSet) -> Size {
    let mut size = Size::default();
    for (ledger, entries) in set.ledgers() {
        size += store.measure(ledger, entries);
    }
    size
}

fn topics_row(row: &ledger::Row) -> Row {
    Row { position: position_of(row), tags: row.tags, length: row.length() }
}

pub struct StoreIndex(pub Store);

impl Index for StoreIndex {
    fn rows(&self, positions: &[Position]) -> Vec<Row> {
        rows_at(&self.0, positions.iter().copied()).iter().map(topics_row).collect()
    }

    fn rows_to_deliver(&self, positions: &[Position]) -> Vec<(Row, Option<Bytes>)> {
        let (rows, mut count, mut bytes) = (rows_at(&self.0, positions.iter().copied()), 0, 0);
        while count < rows.len() && bytes < DELIVERED_BYTES_MAX {
            bytes += rows[count].length();
            count += 1;
        }
        rows.iter().map(topics_row).zip(self.0.cached(&rows[..count])).collect()
    }

    fn is_cached(&self, position: Position) -> bool {
        self.0.cached(&rows_at(&self.0, [position])).iter().any(Option::is_some)
    }

    fn size_of(&self, set: &PositionSet) -> Size {
        size_of(&self.0, set)
    }

    fn tagged(&self, set: &PositionSet, tag: Tag, values: RangeInclusive<u64>) -> PositionSet {
        let mut found = PositionSet::default();
        for (ledger, entries) in set.ledgers() {
            found.insert_ledger(ledger, self.0.select(ledger, entries, tag, values.clone()));
        }
        found
    }

    fn in_order_of(&self, set: &PositionSet, tag: Tag, after: (u64, Position), limit: usize) -> Vec<(u64, Position)> {
        let page = self.0.ascending(set.ledgers(), tag, (after.0, in_store(after.1)), limit);
        page.into_iter().map(|(value, position)| (value, Position::new(position.ledger, position.entry))).collect()
    }

    fn is_loaded(&self, position: Position) -> bool {
        self.0.is_index_loaded(in_store(position))
    }

    fn has_met_damage(&self) -> bool {
        self.0.has_met_damage()
    }
}
