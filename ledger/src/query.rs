//! Questions about live entries that indexes answer without reading a payload.

use std::ops::{Range, RangeInclusive};

use roaring::RoaringBitmap;

use crate::format::FileName;
use crate::format::index::{Table, partition_point};
use crate::indexes::Loaded;
use crate::layout::{Extent, Rows};
use crate::shared::Shared;
use crate::types::Place;
use crate::{Damage, EntryId, LedgerId, Owner, Position, Size, Store, Tag, Tags};

/// Mapping an index fails while descriptors or memory have run out. After this the store stops.
const MAP_ATTEMPTS: u32 = 50;
const MAP_PAUSE: std::time::Duration = std::time::Duration::from_millis(20);

/// Below this many entries, finding the others would cost more than it saves.
const MEASURED_DIRECTLY: u64 = 8;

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

/// One extent during a query. `table` is absent if it was not asked for or is unreadable.
pub(crate) struct Visit<'a> {
    pub extent: &'a Extent,
    pub table: Option<&'a dyn Table>,
    file: FileName,
    salt: u64,
}

impl Visit<'_> {
    fn row(&self, entry: EntryId) -> Row {
        let found = self.table.and_then(|table| Some((table, table.row_of(entry)?)));
        Row {
            position: Position { ledger: self.extent.first.ledger, entry },
            tags: found.map(|(table, row)| table.tags(row)).unwrap_or_default(),
            source: Source { file: self.file, salt: self.salt, place: found.map(|(table, row)| table.place(row)) },
        }
    }

    /// The size of some of the extent's live entries; an estimate if the index is damaged.
    pub fn measure(&self, entries: &RoaringBitmap) -> Size {
        let (live, count) = (self.extent.live, entries.len());
        let Some(table) = self.table.filter(|_| count < live.entries) else {
            let share = |total: u64| (u128::from(total) * u128::from(count) / u128::from(live.entries.max(1))) as u64;
            return Size { entries: count, bytes: share(live.bytes), weight: share(live.weight) };
        };
        let sum = |entries: &RoaringBitmap| {
            let mut size = Size::default();
            for row in entries.iter().filter_map(|entry| table.row_of(entry)) {
                size += Size::of_entry(table.place(row).length.into(), table.tag(row, Tag::WEIGHT));
            }
            size
        };
        // Whichever are fewer: these, or the others.
        if count <= live.entries / 2 + MEASURED_DIRECTLY {
            return sum(entries);
        }
        let mut size = live;
        size -= sum(&(self.extent.live_entries() - entries));
        size
    }
}

impl Shared {
    /// Visits the extent that holds `from`, or the next one of its ledger.
    ///
    /// A sealed index is touched outside the layout's lock, because it may have to be paged in.
    pub fn visit<T>(
        &self,
        from: Position,
        needs_table: impl Fn(&Extent) -> bool,
        visitor: impl FnOnce(Visit) -> T,
    ) -> Option<T> {
        let mut failures = 0;
        loop {
            let layout = self.layout.read();
            let extent = layout.extent_from(from)?;
            let segment = &layout.segments[&extent.segment];
            let (file, salt) = (segment.file(), segment.record.salt);
            let offset = match &extent.rows {
                Rows::Open(table) => return Some(visitor(Visit { extent, table: Some(&**table), file, salt })),
                Rows::Sealed(_) if !needs_table(extent) => {
                    return Some(visitor(Visit { extent, table: None, file, salt }));
                }
                Rows::Sealed(offset) => *offset,
            };
            let extent = &extent.clone();
            drop(layout);
            let index = self.indexes.get(extent.segment, salt);
            if let Ok(Loaded::Mapped(index)) = &index
                && let Some(table) = index.table(offset)
            {
                return Some(visitor(Visit { extent, table: Some(&table), file, salt }));
            }
            if self.layout.read().extent_from(from).is_none_or(|now| now.segment != extent.segment) {
                continue; // It moved or died meanwhile, and its index went with it.
            }
            let mut table = None;
            match &index {
                Ok(Loaded::Mapped(_)) => {
                    self.report(&Damage::new(FileName::Index(extent.segment), offset.into(), "a table is unreadable"))
                }
                Ok(Loaded::Damaged(rebuilt, damage)) => {
                    self.report(damage);
                    table = rebuilt.get(&from.ledger).map(|table| table as &dyn Table);
                }
                Err(_) if failures < MAP_ATTEMPTS && self.outcome.get().is_none() => {
                    failures += 1;
                    std::thread::sleep(MAP_PAUSE);
                    continue;
                }
                // An answer without this table would be wrong, and nobody could tell.
                Err(error) => self.finish(Err(error.clone())),
            }
            return Some(visitor(Visit { extent, table, file, salt }));
        }
    }

    /// Visits each extent that may hold some of `entries`.
    pub fn visit_each(
        &self,
        ledger: LedgerId,
        entries: &RoaringBitmap,
        needs_table: impl Fn(&Extent) -> bool,
        mut visitor: impl FnMut(Visit),
    ) {
        let mut next = entries.min();
        while let Some(entry) = next {
            let last = self.visit(Position { ledger, entry }, &needs_table, |visit| {
                let last = visit.extent.last;
                visitor(visit);
                last
            });
            next = last.and_then(|last| entries.range(last + 1..).next());
        }
    }

    /// The live ones among `entries`, extent by extent: its first position, them, and their size.
    pub fn split(&self, ledger: LedgerId, entries: &RoaringBitmap) -> Vec<(Position, RoaringBitmap, Size)> {
        let mut parts = Vec::new();
        let is_partial = |extent: &Extent| (1..extent.live.entries).contains(&extent.live_among(entries).len());
        self.visit_each(ledger, entries, is_partial, |visit| {
            let live = visit.extent.live_among(entries);
            if !live.is_empty() {
                let size = visit.measure(&live);
                parts.push((visit.extent.first, live, size));
            }
        });
        parts
    }

    pub fn rows(&self, positions: impl IntoIterator<Item = Position>) -> Vec<Row> {
        let mut positions = positions.into_iter().peekable();
        let mut rows = Vec::with_capacity(positions.size_hint().0);
        while let Some(&from) = positions.peek() {
            let holds = |extent: &Extent, position: &Position| {
                (extent.first..=Position { entry: extent.last, ..extent.first }).contains(position)
            };
            let found = self.visit(
                from,
                |extent| holds(extent, &from),
                |visit| {
                    while let Some(position) = positions.next_if(|position| holds(visit.extent, position)) {
                        if !visit.extent.dead.contains(position.entry) {
                            rows.push(visit.row(position.entry));
                        }
                    }
                    holds(visit.extent, &from)
                },
            );
            if found != Some(true) {
                positions.next();
            }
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
        let mut ledgers: Vec<LedgerInfo> = Vec::new();
        for extent in self.shared().layout.read().extents.values() {
            match ledgers.last_mut().filter(|ledger| ledger.id == extent.first.ledger) {
                Some(ledger) => {
                    ledger.live |= extent.live_entries();
                    ledger.size += extent.live;
                }
                None => ledgers.push(LedgerInfo {
                    id: extent.first.ledger,
                    owner: extent.owner,
                    live: extent.live_entries(),
                    size: extent.live,
                }),
            }
        }
        ledgers
    }

    /// Whose a ledger is, while it has live entries.
    pub fn ledger_owner(&self, ledger: LedgerId) -> Option<Owner> {
        self.shared().visit(Position { ledger, entry: 0 }, |_| false, |visit| visit.extent.owner)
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
    /// fastest. The iterator must not itself call the store.
    pub fn rows(&self, positions: impl IntoIterator<Item = Position>) -> Vec<Row> {
        self.shared().rows(positions)
    }

    /// What the live ones among `entries` amount to. Whole extents cost nothing to measure.
    pub fn measure(&self, ledger: LedgerId, entries: &RoaringBitmap) -> Size {
        let mut total = Size::default();
        self.shared().split(ledger, entries).into_iter().for_each(|(_, _, size)| total += size);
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
        self.shared().visit_each(ledger, entries, has_tag, |visit| {
            let Some(table) = visit.table.filter(|_| has_tag(visit.extent)) else { return };
            let matches = |row: usize| values.contains(&table.tag(row, tag));
            let row_at = |rank: usize| table.ranked(tag, rank).unwrap_or(0);
            let ranks = table.ranked(tag, 0).map(|_| {
                let start = partition_point(table.len(), |rank| table.tag(row_at(rank), tag) < *values.start());
                start..partition_point(table.len(), |rank| table.tag(row_at(rank), tag) <= *values.end())
            });
            if ranks.as_ref().is_some_and(|ranks| ranks.is_empty()) {
                return;
            }
            let live = visit.extent.live_among(entries);
            let entries_at = |ranks: Range<usize>| ranks.map(|rank| table.entry(row_at(rank)));
            // Walks the fewest rows: those that match, those that do not, or the candidates.
            selected |= match ranks {
                Some(ranks) if ranks.len().min(table.len() - ranks.len()) as u64 <= live.len() => {
                    if ranks.len() <= table.len() / 2 {
                        live & sorted(entries_at(ranks))
                    } else {
                        live - sorted(entries_at(0..ranks.start).chain(entries_at(ranks.end..table.len())))
                    }
                }
                _ => live.iter().filter(|&entry| table.row_of(entry).is_some_and(matches)).collect(),
            };
        });
        selected.optimize();
        selected
    }
}
