//! Questions about live entries that indexes answer without reading a payload.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use roaring::RoaringBitmap;

use crate::format::FileName;
use crate::format::index::partition_point;
use crate::layout::{Extent, Rows};
use crate::shared::Shared;
use crate::types::Place;
use crate::visit::{Reach, Visit};
use crate::{EntryId, LedgerId, Owner, Position, Size, Store, Tag, Tags};

/// A ledger that has live entries.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LedgerInfo {
    /// Its id.
    pub id: LedgerId,
    /// Whose it is.
    pub owner: Owner,
    /// The entries that are durable and not released.
    pub live: RoaringBitmap,
    /// What they amount to.
    pub size: Size,
}

/// Where an entry lay when it was looked up. It may have moved since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub file: FileName,
    pub salt: u64,
    /// Unknown if the segment's index is unreadable.
    pub place: Option<Place>,
}

/// A live entry without its payload.
#[derive(Clone, Debug)]
pub struct Row {
    /// Its name.
    pub position: Position,
    /// Its tags: all 0 if its index is damaged, in which case reading it says so.
    pub tags: Tags,
    pub(crate) source: Source,
}

impl Row {
    /// The length of its payload.
    pub fn length(&self) -> usize {
        self.source.place.map_or(0, |place| place.length as usize)
    }
}

impl Visit<'_> {
    fn row(&self, position: Position) -> Row {
        let found = self.table.and_then(|table| Some((table, table.row_of(position.entry)?)));
        Row {
            position,
            tags: found.map(|(table, row)| table.tags(row)).unwrap_or_default(),
            source: Source { file: self.file, salt: self.salt, place: found.map(|(table, row)| table.place(row)) },
        }
    }

    /// Those of `live` whose `tag` is within `values`.
    fn select(&self, live: RoaringBitmap, tag: Tag, values: &RangeInclusive<u64>) -> RoaringBitmap {
        let Some(table) = self.table.filter(|_| self.extent.tags_used & tag.bit() != 0) else {
            return RoaringBitmap::new();
        };
        let matches = |row: usize| values.contains(&table.tag(row, tag));
        let row_at = |rank: usize| table.ranked(tag, rank).unwrap_or(0);
        let ranks = table.ranked(tag, 0).map(|_| {
            let start = partition_point(table.len(), |rank| table.tag(row_at(rank), tag) < *values.start());
            start..partition_point(table.len(), |rank| table.tag(row_at(rank), tag) <= *values.end())
        });
        let entries_at = |ranks: Range<usize>| ranks.map(|rank| table.entry(row_at(rank)));
        // Walks the fewest rows: those that match, those that do not, or the candidates.
        match ranks {
            Some(ranks) if ranks.len().min(table.len() - ranks.len()) as u64 <= live.len() => {
                if ranks.len() <= table.len() / 2 {
                    live & sorted(entries_at(ranks))
                } else {
                    live - sorted(entries_at(0..ranks.start).chain(entries_at(ranks.end..table.len())))
                }
            }
            _ => live.iter().filter(|&entry| table.row_of(entry).is_some_and(matches)).collect(),
        }
    }
}

impl Shared {
    pub fn live_rows(&self, extent: &Extent) -> Vec<Row> {
        self.rows(extent.live_entries().iter().map(|entry| Position { entry, ..extent.first }))
    }

    pub fn rows(&self, positions: impl IntoIterator<Item = Position>) -> Vec<Row> {
        let positions: Vec<_> = positions.into_iter().collect();
        let (mut rows, mut rest) = (Vec::new(), &positions[..]);
        while let Some(&from) = rest.first() {
            let look_up = |visit: Visit| {
                let count = rest.iter().take_while(|&&position| visit.extent.spans(position)).count();
                let mut rows = Vec::with_capacity(count);
                let live = rest[..count].iter().filter(|position| visit.extent.is_live(position.entry));
                rows.extend(live.map(|&position| visit.row(position)));
                (count, rows)
            };
            let (count, mut found) = self.visit(from, |extent| extent.spans(from), look_up).unwrap_or_default();
            if rows.is_empty() {
                rows = found;
            } else {
                rows.append(&mut found);
            }
            rest = &rest[count.max(1)..];
        }
        rows
    }
}

fn sorted(entries: impl Iterator<Item = EntryId>) -> RoaringBitmap {
    let mut entries: Vec<EntryId> = entries.collect();
    entries.sort_unstable();
    entries.into_iter().collect()
}

impl Store {
    /// Every ledger with live entries, in order of id.
    pub fn ledgers(&self) -> Vec<LedgerInfo> {
        self.shared().measure_releases(Reach::Local);
        let mut ledgers: Vec<LedgerInfo> = Vec::new();
        let mut has_changed = BTreeSet::new();
        for (owner, extent) in self.shared().layout.extents() {
            let id = extent.first.ledger;
            if ledgers.last().is_none_or(|ledger| ledger.id != id) {
                ledgers.push(LedgerInfo { id, owner, live: RoaringBitmap::new(), size: Size::default() });
            }
            let at = ledgers.len() - 1;
            if extent.unmeasured().is_some() || ledgers[at].live.max() >= Some(extent.first.entry) {
                has_changed.insert(at);
            }
            ledgers[at].live |= extent.live_entries();
            ledgers[at].size += extent.counted();
        }
        // Those that a release or a move has overtaken.
        for at in has_changed {
            ledgers[at].size = self.measure(ledgers[at].id, &ledgers[at].live);
        }
        ledgers
    }

    /// The first live entry of a ledger that the bucket lacks. Without a bucket it lacks them all.
    pub fn first_unuploaded(&self, ledger: LedgerId) -> Option<Position> {
        let (shared, mut from) = (self.shared(), Position { ledger, entry: 0 });
        let remote = shared.remote.as_ref().filter(|remote| remote.has_caught_up());
        loop {
            let extent = shared.layout.read().extent_from(from)?.clone();
            let Some(remote) = remote else { return Some(Position { entry: extent.live_entries().min()?, ..from }) };
            if !remote.is_uploaded(extent.segment) {
                // What is moved was in the bucket before.
                let end = remote.holdings.read().end(FileName::Log(extent.segment));
                let is_beyond = |row: &Row| {
                    matches!(row.source.file, FileName::Log(_)) && row.source.place.is_none_or(|it| it.span().end > end)
                };
                if let Some(row) = shared.live_rows(&extent).into_iter().find(is_beyond) {
                    return Some(row.position);
                }
            }
            from.entry = extent.last + 1;
        }
    }

    /// Whose a ledger is, while it has live entries.
    pub fn ledger_owner(&self, ledger: LedgerId) -> Option<Owner> {
        self.shared().layout.read().owner(ledger)
    }

    /// Whether a query about this entry finds its index in memory. If not, the first such query has to
    /// read and check the index, which a thread that must not wait can leave to [`Store::load_index`].
    pub fn is_index_loaded(&self, position: Position) -> bool {
        let layout = self.shared().layout.read();
        let sealed = layout.extent_from(position).filter(|extent| matches!(extent.rows, Rows::Sealed(_)));
        sealed.is_none_or(|extent| self.shared().indexes.is_loaded(extent.segment))
    }

    /// Brings an entry's index into memory, and blocks meanwhile.
    pub fn load_index(&self, position: Position) {
        self.shared().visit(position, |_| true, |_| ());
    }

    /// The rows of the live ones among `positions`, in the order given. Ascending order is
    /// fastest.
    pub fn rows(&self, positions: impl IntoIterator<Item = Position>) -> Vec<Row> {
        self.shared().rows(positions)
    }

    /// What the live ones among `entries` amount to. Whole extents cost nothing to measure.
    pub fn measure(&self, ledger: LedgerId, entries: &RoaringBitmap) -> Size {
        let mut total = Size::default();
        let is_partial = |extent: &Extent| (1..extent.counted().entries).contains(&extent.live_among(entries).len());
        for size in self.shared().visit_each(ledger, entries, is_partial, |visit, live| visit.measure(&live)) {
            total += size;
        }
        total
    }

    /// The live ones among `entries` whose `tag` is present and within `values`.
    pub fn select(
        &self,
        ledger: LedgerId,
        entries: &RoaringBitmap,
        tag: Tag,
        values: RangeInclusive<u64>,
    ) -> RoaringBitmap {
        let values = *values.start().max(&1)..=*values.end();
        let mut selected = RoaringBitmap::new();
        let has_tag = |extent: &Extent| extent.tags_used & tag.bit() != 0;
        for found in self.shared().visit_each(ledger, entries, has_tag, |visit, live| visit.select(live, tag, &values))
        {
            selected |= found;
        }
        selected.optimize();
        selected
    }
}
