//! Which entries are live and which segment holds them: the store's state in memory.
//!
//! An *extent* is the part of one ledger that lies in one segment. A ledger's extents never
//! overlap, and an extent with nothing live is forgotten, so memory follows live data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::format::FileName;
use crate::format::frame::Listed;
use crate::format::index::OpenTable;
use crate::format::manifest::{Counters, Edit, ExtentRecord, SegmentKind, SegmentRecord};
use crate::types::SegmentId;
use crate::{EntryId, Owner, Position, Size, Tag};

/// What an entry is taken to need on disk beside its payload: a checksum and an index row.
const ENTRY_COST: u64 = 24;

pub(crate) fn cost(size: Size) -> u64 {
    size.bytes + size.entries * ENTRY_COST
}

#[derive(Clone, Debug)]
pub(crate) enum Rows {
    Open(Arc<OpenTable>),
    /// At this offset of the segment's index.
    Sealed(u32),
}

#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub first: Position,
    pub last: EntryId,
    pub owner: Owner,
    pub segment: SegmentId,
    pub live: Size,
    pub dead: RoaringBitmap,
    pub tags_used: u16,
    pub rows: Rows,
}

impl Extent {
    pub fn live_entries(&self) -> RoaringBitmap {
        let mut live = RoaringBitmap::new();
        live.insert_range(self.first.entry..=self.last);
        live - &self.dead
    }

    pub fn is_live(&self, entry: EntryId) -> bool {
        (self.first.entry..=self.last).contains(&entry) && !self.dead.contains(entry)
    }

    pub fn live_among(&self, entries: &RoaringBitmap) -> RoaringBitmap {
        self.live_entries() & entries
    }

    fn record(&mut self) -> Option<ExtentRecord> {
        let Rows::Sealed(table_offset) = self.rows else { return None };
        self.dead.optimize();
        let Extent { first, last, owner, segment, live, tags_used, .. } = *self;
        Some(ExtentRecord { first, last, owner, segment, table_offset, tags_used, live, dead: self.dead.clone() })
    }
}

impl From<ExtentRecord> for Extent {
    fn from(record: ExtentRecord) -> Extent {
        let ExtentRecord { first, last, owner, segment, table_offset, tags_used, live, dead } = record;
        Extent { first, last, owner, segment, live, dead, tags_used, rows: Rows::Sealed(table_offset) }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub record: SegmentRecord,
    pub live: Size,
    /// The first position of every extent that it has held.
    extents: Vec<Position>,
    pub data_bytes: u64,
    pub index_bytes: u64,
    /// The manifest durably knows it as sealed and no move out of it is unrecorded, so recovery
    /// will not look at its dead bytes.
    pub settled: bool,
}

impl Segment {
    pub fn new(record: SegmentRecord, data_bytes: u64) -> Segment {
        Segment { record, live: Size::default(), extents: Vec::new(), data_bytes, index_bytes: 0, settled: false }
    }

    pub fn file(&self) -> FileName {
        match self.record.kind {
            SegmentKind::Cold => FileName::Cold(self.record.id),
            _ => FileName::Log(self.record.id),
        }
    }

    pub fn disk_bytes(&self) -> u64 {
        self.data_bytes + self.index_bytes
    }

    pub fn is_dead(&self) -> bool {
        self.record.kind != SegmentKind::Open && self.live.entries == 0
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub extents: BTreeMap<Position, Extent>,
    pub segments: BTreeMap<SegmentId, Segment>,
    changed_extents: BTreeSet<Position>,
    changed_segments: BTreeSet<SegmentId>,
}

impl Layout {
    /// Replays the manifest. `None` if an extent names a segment that it does not list.
    pub fn from_edits(edits: Vec<Edit>) -> Option<Layout> {
        let (mut layout, mut extents) = (Layout::default(), BTreeMap::new());
        for edit in edits {
            edit.removed_segments.iter().for_each(|id| drop(layout.segments.remove(id)));
            edit.removed_extents.iter().for_each(|first| drop(extents.remove(first)));
            layout.segments.extend(edit.segments.into_iter().map(|record| (record.id, Segment::new(record, 0))));
            extents.extend(edit.extents.into_iter().map(|record| (record.first, record)));
        }
        for record in extents.into_values() {
            layout.segments.get(&record.segment)?;
            layout.insert_extent(record.into());
        }
        layout.changed_extents.clear();
        Some(layout)
    }

    /// The extent that holds `position`, or else the next one of the same ledger.
    pub fn extent_from(&self, position: Position) -> Option<&Extent> {
        let of_ledger = |(_, extent): &(&Position, &Extent)| {
            extent.first.ledger == position.ledger && extent.last >= position.entry
        };
        let holder = self.extents.range(..=position).next_back().filter(of_ledger);
        holder.or_else(|| self.extents.range(position..).next().filter(of_ledger)).map(|(_, extent)| extent)
    }

    pub fn extents_in(&self, id: SegmentId) -> impl Iterator<Item = &Extent> {
        let firsts = self.segments.get(&id).into_iter().flat_map(|segment| &segment.extents);
        firsts.filter_map(|first| self.extents.get(first)).filter(move |extent| extent.segment == id)
    }

    pub fn segment_mut(&mut self, id: SegmentId) -> &mut Segment {
        self.segments.get_mut(&id).expect("a segment is listed while it has extents or is open")
    }

    pub fn insert_segment(&mut self, segment: Segment) {
        self.changed_segments.insert(segment.record.id);
        self.segments.insert(segment.record.id, segment);
    }

    pub fn insert_extent(&mut self, extent: Extent) {
        let segment = self.segment_mut(extent.segment);
        segment.live += extent.live;
        segment.extents.push(extent.first);
        if matches!(extent.rows, Rows::Sealed(_)) {
            self.changed_extents.insert(extent.first);
        }
        self.extents.insert(extent.first, extent);
    }

    pub fn remove_extent(&mut self, first: Position) -> Option<Extent> {
        let extent = self.extents.remove(&first)?;
        self.segment_mut(extent.segment).live -= extent.live;
        if matches!(extent.rows, Rows::Sealed(_)) {
            self.changed_extents.insert(first);
        }
        Some(extent)
    }

    /// Adds the entries of a durable frame of the open segment `id`.
    pub fn add_entries(&mut self, id: SegmentId, entries: &[Listed]) {
        for run in entries.chunk_by(|a, b| b.position == Position { entry: a.position.entry + 1, ..a.position }) {
            let Listed { position: first, owner, .. } = run[0];
            let previous = self.extents.range_mut(..first).next_back().map(|(_, extent)| extent);
            let continued = previous
                .filter(|extent| extent.segment == id && first == Position { entry: extent.last + 1, ..extent.first });
            let extent = match continued {
                Some(extent) => extent,
                None => {
                    let (live, dead, rows) = (Size::default(), RoaringBitmap::new(), Rows::Open(Arc::default()));
                    self.insert_extent(Extent {
                        first,
                        last: first.entry,
                        owner,
                        segment: id,
                        live,
                        dead,
                        tags_used: 0,
                        rows,
                    });
                    self.extents.get_mut(&first).expect("just inserted")
                }
            };
            let Rows::Open(table) = &mut extent.rows else { continue };
            let (table, mut added) = (Arc::make_mut(table), Size::default());
            for entry in run {
                table.push(entry.position.entry, entry.place(), &entry.tags);
                added += Size::of_entry(entry.length.into(), entry.tags[Tag::WEIGHT]);
                extent.last = entry.position.entry;
            }
            extent.tags_used = crate::format::index::Table::tags_used(table);
            extent.live += added;
            self.segment_mut(id).live += added;
        }
    }

    /// Marks live `entries` of one extent, which amount to `size`, as dead.
    pub fn release(&mut self, first: Position, entries: &RoaringBitmap, size: Size) {
        let Some(extent) = self.extents.get_mut(&first) else { return };
        if entries.len() >= extent.live.entries {
            self.remove_extent(first);
            return;
        }
        extent.dead |= entries;
        extent.live -= size;
        if matches!(extent.rows, Rows::Sealed(_)) {
            self.changed_extents.insert(first);
        }
        let id = extent.segment;
        self.segment_mut(id).live -= size;
    }

    /// Switches a filled segment to its index, which has a table at each of these offsets.
    pub fn seal(&mut self, id: SegmentId, tables: Vec<(Position, u32)>, index_bytes: u64) {
        for (first, offset) in tables {
            if let Some(extent) = self.extents.get_mut(&first) {
                extent.rows = Rows::Sealed(offset);
                self.changed_extents.insert(first);
            }
        }
        let segment = self.segment_mut(id);
        (segment.record.kind, segment.index_bytes) = (SegmentKind::Sealed, index_bytes);
        self.changed_segments.insert(id);
    }

    /// Takes out the sealed segments that hold nothing live.
    pub fn remove_dead_segments(&mut self) -> Vec<Segment> {
        let dead: Vec<_> =
            self.segments.extract_if(.., |_, segment| segment.is_dead()).map(|(_, segment)| segment).collect();
        self.changed_segments.extend(dead.iter().map(|segment| segment.record.id));
        dead
    }

    /// Releases alone can wait: the log holds them until its segment is sealed.
    pub fn needs_record(&self) -> bool {
        !self.changed_segments.is_empty()
    }

    /// What changed since the last call.
    pub fn take_edit(&mut self, counters: Counters) -> Edit {
        let mut edit = Edit { counters, ..Edit::default() };
        for id in std::mem::take(&mut self.changed_segments) {
            match self.segments.get(&id) {
                Some(segment) => edit.segments.push(segment.record.clone()),
                None => edit.removed_segments.push(id),
            }
        }
        for first in std::mem::take(&mut self.changed_extents) {
            match self.extents.get_mut(&first) {
                Some(extent) => edit.extents.extend(extent.record()),
                None => edit.removed_extents.push(first),
            }
        }
        edit
    }

    /// Everything, as one edit that replaces all earlier ones.
    pub fn take_snapshot(&mut self, counters: Counters) -> Edit {
        self.changed_segments.clear();
        self.changed_extents.clear();
        let segments = self.segments.values().map(|segment| segment.record.clone()).collect();
        Edit {
            counters,
            segments,
            extents: self.extents.values_mut().filter_map(Extent::record).collect(),
            ..Edit::default()
        }
    }
}
