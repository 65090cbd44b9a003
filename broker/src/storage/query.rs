//! The store's index queries, over sets of positions that span ledgers.

use std::ops::RangeInclusive;

use cursor::{Position, PositionSet};
use ledger::{Row, Size, Store, Tag};

use super::tags;

const ROWS_PER_LOOKUP: usize = 1024;

pub trait RowExt {
    fn at(&self) -> Position;
    /// How many messages a consumer finds in the entry; a chunk counts as one.
    fn messages(&self) -> u32;
}

impl RowExt for Row {
    fn at(&self) -> Position {
        Position::new(self.position.ledger, self.position.entry)
    }

    fn messages(&self) -> u32 {
        self.tags[tags::MESSAGES].max(1) as u32
    }
}

fn in_store(position: Position) -> ledger::Position {
    ledger::Position { ledger: position.ledger, entry: position.entry }
}

pub trait Entries {
    fn store(&self) -> &Store;

    fn rows_at(&self, positions: impl IntoIterator<Item = Position>) -> Vec<Row> {
        self.store().rows(positions.into_iter().map(in_store))
    }

    fn row_at(&self, position: Position) -> Option<Row> {
        self.rows_at([position]).pop()
    }

    /// The rows of any number of positions, looked up a few at a time.
    fn scan(&self, mut positions: impl Iterator<Item = Position>) -> impl Iterator<Item = Row> {
        let mut size = 8;
        let page = move || {
            size = ROWS_PER_LOOKUP.min(size * 2);
            let page: Vec<Position> = positions.by_ref().take(size).collect();
            (!page.is_empty()).then(|| self.rows_at(page))
        };
        std::iter::from_fn(page).flatten()
    }

    /// The first rows of `positions`: at most `count`, and no more after `bytes` are reached.
    fn page(&self, positions: impl Iterator<Item = Position>, count: usize, bytes: u64) -> Vec<Row> {
        let mut taken = 0;
        let fits = |row: &Row| {
            let had_room = taken < bytes.max(1);
            taken += row.length() as u64;
            had_room
        };
        self.scan(positions.take(count)).take_while(fits).collect()
    }

    fn size_of(&self, set: &PositionSet) -> Size {
        let mut size = Size::default();
        set.ledgers().for_each(|(ledger, entries)| size += self.store().measure(ledger, entries));
        size
    }

    fn tagged(&self, set: &PositionSet, tag: Tag, values: RangeInclusive<u64>) -> PositionSet {
        let mut found = PositionSet::default();
        set.ledgers().for_each(|(ledger, entries)| {
            found.insert_ledger(ledger, self.store().select(ledger, entries, tag, values.clone()))
        });
        found
    }

    /// The next `limit` of `set` in order of a tag's value, after the key `after`.
    fn in_order_of(&self, set: &PositionSet, tag: Tag, after: (u64, Position), limit: usize) -> Vec<(u64, Position)> {
        let page = self.store().ascending(set.ledgers(), tag, (after.0, in_store(after.1)), limit);
        page.into_iter().map(|(value, position)| (value, Position::new(position.ledger, position.entry))).collect()
    }

    /// The shortest start of `set` that `amount` counts as `wanted` or more.
    fn oldest(&self, set: &PositionSet, mut wanted: u64, amount: impl Fn(Size) -> u64) -> PositionSet {
        let mut last = None;
        for (ledger, entries) in set.ledgers() {
            let whole = amount(self.store().measure(ledger, entries));
            if whole < wanted {
                (wanted, last) = (wanted - whole, Some(Position::new(ledger, u32::MAX)));
                continue;
            }
            let mut rows = self.scan(entries.iter().map(|entry| Position::new(ledger, entry)));
            while wanted > 0
                && let Some(row) = rows.next()
            {
                wanted = wanted.saturating_sub(amount(Size::of_entry(row.length() as u64, row.tags[tags::MESSAGES])));
                last = Some(row.at());
            }
            break;
        }
        last.map(|last| set.between(Position::MIN, last)).unwrap_or_default()
    }
}

impl Entries for Store {
    fn store(&self) -> &Store {
        self
    }
}
