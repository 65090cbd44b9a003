//! An *extent*: the part of one ledger that lies in one segment.
//!
//! A release takes effect at once, but its size is only in the index, which a commit must not wait for.
//! So released entries stay counted in their extent's size until someone has measured them.

use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::format::frame::Spot;
use crate::format::index::{OpenTable, Table};
use crate::format::manifest::ExtentRecord;
use crate::listing::{Run, TaggedRows};
use crate::types::SegmentId;
use crate::{EntryId, Owner, Position, Size, Tag};

#[derive(Clone, Debug)]
pub(crate) enum Rows {
    Open(Arc<OpenTable>),
    /// At this offset of the segment's index.
    Sealed(u32),
}

#[derive(Clone, Debug, Default)]
struct Released {
    all: RoaringBitmap,
    unmeasured: RoaringBitmap,
}

/// A clone is cheap, and later changes do not affect it.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub first: Position,
    pub last: EntryId,
    pub segment: SegmentId,
    pub tags_used: u16,
    pub rows: Rows,
    /// Of the live and the unmeasured entries.
    counted: Size,
    released: Option<Arc<Released>>,
}

impl Extent {
    /// It has to be given its first entries before anyone sees it.
    pub fn open(first: Position, segment: SegmentId) -> Extent {
        let rows = Rows::Open(Arc::default());
        Extent { first, last: first.entry, segment, tags_used: 0, rows, counted: Size::default(), released: None }
    }

    pub fn from_record(record: ExtentRecord) -> Extent {
        let ExtentRecord { first, last, segment, table_offset, tags_used, counted, mut dead, unmeasured, .. } = record;
        dead.optimize();
        let released = (!dead.is_empty()).then(|| Arc::new(Released { all: dead, unmeasured }));
        Extent { first, last, segment, tags_used, rows: Rows::Sealed(table_offset), counted, released }
    }

    /// `None` while its segment is open, since a start then finds it in the frames.
    pub fn to_record(&self, owner: Owner) -> Option<ExtentRecord> {
        let Rows::Sealed(table_offset) = self.rows else { return None };
        let Released { all: mut dead, mut unmeasured } = self.released.as_deref().cloned().unwrap_or_default();
        dead.optimize();
        unmeasured.optimize();
        let Extent { first, last, segment, tags_used, counted, .. } = *self;
        Some(ExtentRecord { first, last, owner, segment, table_offset, tags_used, counted, dead, unmeasured })
    }

    pub fn last_position(&self) -> Position {
        Position { entry: self.last, ..self.first }
    }

    pub fn last_live(&self) -> Position {
        Position { entry: self.live_entries().max().unwrap_or(self.last), ..self.first }
    }

    pub fn spans(&self, position: Position) -> bool {
        (self.first..=self.last_position()).contains(&position)
    }

    pub fn counted(&self) -> Size {
        self.counted
    }

    pub fn unmeasured(&self) -> Option<&RoaringBitmap> {
        self.released.as_ref().map(|released| &released.unmeasured).filter(|entries| !entries.is_empty())
    }

    pub fn live_count(&self) -> u64 {
        self.counted.entries.saturating_sub(self.unmeasured().map_or(0, RoaringBitmap::len))
    }

    pub fn live_entries(&self) -> RoaringBitmap {
        let mut live = RoaringBitmap::new();
        live.insert_range(self.first.entry..=self.last);
        if let Some(released) = &self.released {
            live -= &released.all;
        }
        live
    }

    pub fn is_live(&self, entry: EntryId) -> bool {
        (self.first.entry..=self.last).contains(&entry)
            && self.released.as_ref().is_none_or(|released| !released.all.contains(entry))
    }

    pub fn live_among(&self, entries: &RoaringBitmap) -> RoaringBitmap {
        self.live_entries() & entries
    }

    /// Adds the entries that follow its last in an open segment, and returns their size.
    pub(super) fn extend(&mut self, run: &Run, rows: &TaggedRows<Spot>) -> Size {
        let Rows::Open(table) = &mut self.rows else { panic!("an entry was added to a sealed segment") };
        let (table, mut added) = (Arc::make_mut(table), Size::default());
        for (entry, index) in (run.first.entry..).zip(run.indexes()) {
            let (spot, tags) = (rows.row(index), rows.tags(index));
            table.push_packed(entry, spot.place(), tags);
            added += Size::of_entry(spot.length.into(), tags.get(Tag::WEIGHT));
            self.last = entry;
        }
        self.tags_used = table.tags_used();
        self.counted += added;
        added
    }

    /// `entries` must be live.
    pub(super) fn release(&mut self, entries: &RoaringBitmap) {
        let released = Arc::make_mut(self.released.get_or_insert_default());
        released.all |= entries;
        released.unmeasured |= entries;
    }

    /// Stops counting released `entries`. Returns `false` if someone else has measured any of them meanwhile.
    pub(super) fn note_measured(&mut self, entries: &RoaringBitmap, size: Size) -> bool {
        let Some(released) = self.released.as_mut().filter(|it| entries.is_subset(&it.unmeasured)) else {
            return false;
        };
        Arc::make_mut(released).unmeasured -= entries;
        self.counted -= size;
        true
    }
}
