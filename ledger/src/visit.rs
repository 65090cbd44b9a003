//! Looking at one extent together with its rows, wherever those are.

use roaring::RoaringBitmap;

use crate::disk::guarded;
use crate::format::FileName;
use crate::format::index::Table;
use crate::indexes::Tables;
use crate::layout::{Extent, Rows, Segment};
use crate::shared::Shared;
use crate::{Access, Damage, Error, LedgerId, Position, Size};

/// Mapping an index fails while descriptors or memory have run out. After this the store stops.
const MAP_ATTEMPTS: u32 = 50;
const MAP_PAUSE: std::time::Duration = std::time::Duration::from_millis(20);

const DOWNLOAD_PAUSE: std::time::Duration = std::time::Duration::from_millis(200);

/// Below this many entries, finding the others would cost more than it saves.
const MEASURED_DIRECTLY: u64 = 8;

/// Where an index may be fetched from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Local,
    /// It waits for a bucket that is away.
    Bucket,
}

/// `table` is absent if it was not asked for or is unreadable.
pub(crate) struct Visit<'a> {
    pub extent: &'a Extent,
    pub table: Option<&'a dyn Table>,
    pub file: FileName,
    pub salt: u64,
}

impl Visit<'_> {
    /// The size of some of the entries that the extent counts; an estimate if the index is damaged.
    pub fn measure(&self, entries: &RoaringBitmap) -> Size {
        let (counted, count) = (self.extent.counted(), entries.len());
        let Some(table) = self.table.filter(|_| count < counted.entries) else {
            let share =
                |total: u64| (u128::from(total) * u128::from(count) / u128::from(counted.entries.max(1))) as u64;
            return Size { entries: count, bytes: share(counted.bytes), weight: share(counted.weight) };
        };
        // Whichever are fewer: these, or the others.
        if count <= counted.entries / 2 + MEASURED_DIRECTLY {
            return Size { entries: count, ..table.measure(entries) };
        }
        let (mut size, mut others) = (counted, self.extent.live_entries());
        if let Some(unmeasured) = self.extent.unmeasured() {
            others |= unmeasured;
        }
        size -= table.measure(&(others - entries));
        Size { entries: count, ..size }
    }
}

impl Shared {
    fn find_extent(&self, from: Position) -> Option<(Extent, Segment)> {
        let layout = self.layout.read();
        let extent = layout.extent_from(from)?;
        Some((extent.clone(), *layout.segment(extent.segment).expect("an extent's segment is listed")))
    }

    fn waits_for_bucket(&self) -> bool {
        self.options.access != Access::Read && !self.queue.lock().closed
    }

    fn has_index_at_hand(&self, from: Position) -> bool {
        let is_here = |it: &Segment| it.is_open() || it.index_bytes > 0 || self.indexes.is_loaded(it.id());
        self.remote.is_none() || self.find_extent(from).is_none_or(|(_, segment)| is_here(&segment))
    }

    /// Visits the extent that holds `from`, or the next one of its ledger, outside the layout's lock.
    /// If the index turns out to have been damaged meanwhile, that result is dropped and `visitor` runs again.
    pub fn visit<T>(
        &self,
        from: Position,
        needs_table: impl Fn(&Extent) -> bool,
        visitor: impl Fn(Visit) -> T,
    ) -> Option<T> {
        let mut failures = 0;
        loop {
            let (extent, segment) = &self.find_extent(from)?;
            let visit = |table: Option<&dyn Table>| {
                visitor(Visit { extent, table, file: segment.file(), salt: segment.record.salt })
            };
            let offset = match &extent.rows {
                Rows::Open(table) => return Some(visit(Some(&**table))),
                Rows::Sealed(_) if !needs_table(extent) => return Some(visit(None)),
                Rows::Sealed(offset) => *offset,
            };
            let loaded = self.indexes.get(segment.record);
            let is_sound = loaded.as_ref().is_ok_and(|it| it.damage.is_none() && matches!(it.tables, Tables::Index(_)));
            if !is_sound && self.find_extent(from).is_none_or(|(now, _)| now.segment != extent.segment) {
                // It moved or died meanwhile, and its index went with it.
                self.indexes.forget(extent.segment);
                continue;
            }
            let loaded = match loaded {
                Ok(loaded) => loaded,
                Err(Error::Bucket(_)) if self.waits_for_bucket() => {
                    let pause = &mut || std::thread::sleep(DOWNLOAD_PAUSE);
                    self.remote.iter().for_each(|remote| (remote.bucket.around_blocking)(pause));
                    continue;
                }
                Err(ref error)
                    if failures < MAP_ATTEMPTS && self.outcome.get().is_none() && !matches!(error, Error::Fenced) =>
                {
                    failures += 1;
                    std::thread::sleep(MAP_PAUSE);
                    continue;
                }
                Err(error) => {
                    // An answer without this table would be wrong, and nobody could tell.
                    self.finish(Err(error));
                    return Some(visit(None));
                }
            };
            if let Some(damage) = &loaded.damage {
                self.report(damage);
            }
            let index = match &loaded.tables {
                Tables::Index(index) => index,
                Tables::FromFrames(tables) => return Some(visit(tables.get(&from.ledger).map(|it| it as &dyn Table))),
            };
            let visit_index = || {
                let table = index.table(offset);
                let result = visit(table.as_ref().map(|it| it as &dyn Table));
                index.is_whole().then_some((table.is_some(), result))
            };
            let Some((has_table, result)) = guarded(index.bytes(), visit_index) else {
                self.indexes.forget(extent.segment);
                continue;
            };
            if !has_table {
                self.report(&Damage::new(FileName::Index(extent.segment), offset.into(), "a table is unreadable"));
            }
            return Some(result);
        }
    }

    /// Visits each extent that may hold some of `entries`, with those of them that are live in it.
    pub fn visit_each<T>(
        &self,
        ledger: LedgerId,
        entries: &RoaringBitmap,
        needs_table: impl Fn(&Extent) -> bool,
        visitor: impl Fn(Visit, RoaringBitmap) -> T,
    ) -> impl Iterator<Item = T> {
        let mut next = entries.min();
        std::iter::from_fn(move || {
            let from = Position { ledger, entry: next? };
            let visit = |visit: Visit| {
                let mut live = visit.extent.live_among(entries);
                // It may have been merged with one that has had its visit.
                live.remove_range(..from.entry);
                (visit.extent.last, visitor(visit, live))
            };
            let needs_table = |extent: &Extent| {
                needs_table(extent) || entries.range(extent.first.entry..).next().is_some_and(|it| it < from.entry)
            };
            let (last, result) = self.visit(from, needs_table, visit)?;
            next = entries.range(last + 1..).next();
            Some(result)
        })
    }

    /// Makes the sizes in the layout exact, as of the releases so far, for the indexes within `reach`.
    pub fn measure_releases(&self, reach: Reach) {
        let mut from = Position::default();
        loop {
            let Some(first) = self.layout.read().next_unmeasured(from) else { return };
            let measure = |visit: Visit| Some((visit.measure(visit.extent.unmeasured()?), visit.extent.clone()));
            let is_in_reach = reach == Reach::Bucket || self.has_index_at_hand(first);
            let measured = is_in_reach
                .then(|| self.visit(first, |extent| extent.unmeasured().is_some(), measure))
                .flatten()
                .flatten();
            // If it was moved or measured meanwhile, it is looked at again.
            if measured.is_none_or(|(size, extent)| self.layout.write().note_measured(&extent, size)) {
                from = Position { entry: first.entry + 1, ..first };
            }
        }
    }
}
