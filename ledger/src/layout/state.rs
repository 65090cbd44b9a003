//! The segments, each ledger's extents, and which of them the manifest has yet to be told of.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use roaring::RoaringBitmap;
use tokio::time::Instant;

use super::extent::{Extent, Rows};
use super::segment::Segment;
use crate::format::frame::{Frame, Spot};
use crate::format::manifest::{Edit, ExtentRecord, SegmentKind};
use crate::listing::{Run, TaggedRows};
use crate::types::SegmentId;
use crate::{EntryId, LedgerId, Owner, Position, Size};

#[derive(Clone, Debug)]
struct Ledger {
    owner: Owner,
    /// In order. They never overlap, and each has a live entry.
    extents: VecDeque<Extent>,
}

impl Ledger {
    /// Where the extent is that holds `entry`, or else the next one.
    fn index_from(&self, entry: EntryId) -> usize {
        self.extents.partition_point(|extent| extent.last < entry)
    }

    fn index_of(&self, first: EntryId) -> Option<usize> {
        self.extents.binary_search_by_key(&first, |extent| extent.first.entry).ok()
    }
}

#[derive(Default, Clone, Debug)]
pub(crate) struct Changes {
    pub extents: BTreeSet<Position>,
    pub segments: BTreeSet<SegmentId>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    ledgers: BTreeMap<LedgerId, Ledger>,
    segments: BTreeMap<SegmentId, Segment>,
    /// The first position of every extent that each segment has held.
    held: BTreeMap<SegmentId, Vec<Position>>,
    unmeasured: BTreeSet<Position>,
    unrecorded: Changes,
}

impl Layout {
    /// Replays the manifest. `None` if an extent names a segment that it does not list.
    pub fn from_edits(edits: Vec<Edit>) -> Option<Layout> {
        let (mut layout, snapshot) = (Layout::default(), Edit::fold(edits));
        layout.segments.extend(snapshot.segments.into_iter().map(|record| (record.id, Segment::new(record, 0))));
        for record in snapshot.extents {
            layout.segments.get(&record.segment).filter(|segment| !segment.is_open())?;
            layout.insert_extent(record.owner, Extent::from_record(record));
        }
        layout.unrecorded = Changes::default();
        for ledger in layout.ledgers.values_mut() {
            ledger.extents.shrink_to_fit();
        }
        for segment in layout.segments.values_mut() {
            segment.settled = !segment.is_open();
        }
        Some(layout)
    }

    // Looking.

    pub fn owner(&self, ledger: LedgerId) -> Option<Owner> {
        self.ledgers.get(&ledger).map(|ledger| ledger.owner)
    }

    pub fn extent(&self, first: Position) -> Option<&Extent> {
        self.extent_from(first).filter(|extent| extent.first == first)
    }

    /// The extent that holds `position`, or else the next one of the same ledger.
    pub fn extent_from(&self, position: Position) -> Option<&Extent> {
        let ledger = self.ledgers.get(&position.ledger)?;
        ledger.extents.get(ledger.index_from(position.entry))
    }

    /// That extent and all later ones, of any ledger.
    pub fn extents_from(&self, position: Position) -> impl Iterator<Item = (Owner, &Extent)> {
        self.ledgers.range(position.ledger..).flat_map(move |(&id, ledger)| {
            let start = if id == position.ledger { ledger.index_from(position.entry) } else { 0 };
            ledger.extents.range(start..).map(|extent| (ledger.owner, extent))
        })
    }

    pub fn segment(&self, id: SegmentId) -> Option<&Segment> {
        self.segments.get(&id)
    }

    pub fn segments_from(&self, id: SegmentId) -> impl Iterator<Item = &Segment> {
        self.segments.range(id..).map(|(_, segment)| segment)
    }

    /// Some of these extents may have moved or died since.
    pub fn once_held_by(&self, id: SegmentId) -> Vec<Position> {
        self.held.get(&id).cloned().unwrap_or_default()
    }

    /// The first extent from `position` on with released entries that it still counts.
    pub fn next_unmeasured(&self, position: Position) -> Option<Position> {
        self.unmeasured.range(position..).next().copied()
    }

    // Commits.

    /// Makes a durable frame of the open segment `id` visible.
    pub fn apply(&mut self, id: SegmentId, frame: &Frame) {
        let mut added = Size::default();
        for run in &frame.entries.runs {
            added += self.add_run(id, run, &frame.entries.rows);
        }
        self.segment_mut(id).live += added;
        for (ledger, entries) in &frame.releases {
            self.release(*ledger, entries);
        }
    }

    /// Returns what the segment has yet to count.
    fn add_run(&mut self, id: SegmentId, run: &Run, rows: &TaggedRows<Spot>) -> Size {
        let last = self.ledgers.get_mut(&run.first.ledger).and_then(|ledger| ledger.extents.back_mut());
        if let Some(extent) = last.filter(|extent| extent.segment == id && extent.last + 1 == run.first.entry) {
            return extent.extend(run, rows);
        }
        let mut extent = Extent::open(run.first, id);
        extent.extend(run, rows);
        self.insert_extent(run.owner, extent);
        Size::default()
    }

    fn release(&mut self, ledger: LedgerId, entries: &RoaringBitmap) {
        let mut next = entries.min();
        while let Some(extent) = next.and_then(|entry| self.extent_from(Position { ledger, entry })) {
            let (first, last) = (extent.first, extent.last);
            let part = (!entries.contains_range(first.entry..=last)).then(|| extent.live_among(entries));
            match part.filter(|live| live.len() < extent.live_count()) {
                None => drop(self.remove_extent(first)),
                Some(live) if live.is_empty() => {}
                Some(live) => {
                    self.change_extent(first, |extent| extent.release(&live));
                }
            }
            next = entries.range(last + 1..).next();
        }
    }

    // Extents.

    fn insert_extent(&mut self, owner: Owner, extent: Extent) {
        let (first, segment) = (extent.first, self.segment_mut(extent.segment));
        segment.live += extent.counted();
        segment.extents += 1;
        self.held.entry(extent.segment).or_default().push(first);
        if extent.unmeasured().is_some() {
            self.unmeasured.insert(first);
        }
        if let Rows::Sealed(_) = extent.rows {
            self.unrecorded.extents.insert(first);
        }
        let new_ledger = || Ledger { owner, extents: VecDeque::with_capacity(1) };
        let ledger = self.ledgers.entry(first.ledger).or_insert_with(new_ledger);
        ledger.extents.insert(ledger.index_from(first.entry), extent);
    }

    fn remove_extent(&mut self, first: Position) -> Option<Extent> {
        let ledger = self.ledgers.get_mut(&first.ledger)?;
        let extent = ledger.extents.remove(ledger.index_of(first.entry)?)?;
        if ledger.extents.is_empty() {
            self.ledgers.remove(&first.ledger);
        } else if ledger.extents.len() < ledger.extents.capacity() / 4 {
            ledger.extents.shrink_to(2 * ledger.extents.len());
        }
        let segment = self.segment_mut(extent.segment);
        segment.live -= extent.counted();
        segment.extents -= 1;
        self.unmeasured.remove(&first);
        if let Rows::Sealed(_) = extent.rows {
            self.unrecorded.extents.insert(first);
        }
        Some(extent)
    }

    fn change_extent<T>(&mut self, first: Position, change: impl FnOnce(&mut Extent) -> T) -> Option<T> {
        let ledger = self.ledgers.get_mut(&first.ledger)?;
        let index = ledger.index_of(first.entry)?;
        let extent = &mut ledger.extents[index];
        let result = change(extent);
        if extent.unmeasured().is_some() {
            self.unmeasured.insert(first);
        } else {
            self.unmeasured.remove(&first);
        }
        if let Rows::Sealed(_) = extent.rows {
            self.unrecorded.extents.insert(first);
        }
        Some(result)
    }

    /// Takes off an extent the `size` of what was unmeasured when it was `seen`, unless it has changed since.
    pub fn note_measured(&mut self, seen: &Extent, size: Size) -> bool {
        let Some(entries) = seen.unmeasured() else { return true };
        let note = |extent: &mut Extent| extent.segment == seen.segment && extent.note_measured(entries, size);
        let is_noted = self.change_extent(seen.first, note) == Some(true);
        if is_noted {
            self.segment_mut(seen.segment).live -= size;
        }
        is_noted
    }

    /// Has an extent of a sealed segment use its table in the index.
    pub fn seal_extent(&mut self, first: Position, table_offset: u32) -> Option<Rows> {
        self.change_extent(first, |extent| std::mem::replace(&mut extent.rows, Rows::Sealed(table_offset)))
    }

    /// Replaces the extents within `moved`, which has every entry that was live in them, by that one.
    /// What has been released since stays released.
    pub fn replace_with(&mut self, moved: ExtentRecord) {
        let span: RangeInclusive<Position> = moved.first..=Position { entry: moved.last, ..moved.first };
        let (owner, mut extent) = (moved.owner, Extent::from_record(moved));
        let mut released = extent.live_entries();
        while let Some(first) = self.extent_from(*span.start()).map(|old| old.first).filter(|it| span.contains(it)) {
            let old = self.remove_extent(first).expect("it was just found");
            released -= old.live_entries();
            self.segment_mut(old.segment).settled = false;
            self.unrecorded.segments.insert(old.segment);
        }
        if released.len() < extent.live_count() {
            if !released.is_empty() {
                extent.release(&released);
            }
            self.insert_extent(owner, extent);
        }
    }

    // Segments.

    fn segment_mut(&mut self, id: SegmentId) -> &mut Segment {
        self.segments.get_mut(&id).expect("a segment is listed while it has extents or is open")
    }

    pub fn insert_segment(&mut self, segment: Segment) {
        self.unrecorded.segments.insert(segment.id());
        self.segments.insert(segment.id(), segment);
    }

    /// For the sizes of its files, which the manifest does not have.
    pub fn resize_segment(&mut self, id: SegmentId, resize: impl FnOnce(&mut Segment)) {
        self.segments.get_mut(&id).map(resize);
    }

    pub fn seal_segment(&mut self, id: SegmentId, kind: SegmentKind, index_bytes: u64) {
        let segment = self.segment_mut(id);
        (segment.record.kind, segment.index_bytes, segment.written) = (kind, index_bytes, Instant::now());
        self.unrecorded.segments.insert(id);
    }

    /// # Panics
    /// Unless it is dead.
    pub fn remove_segment(&mut self, id: SegmentId) -> Segment {
        self.held.remove(&id);
        self.unrecorded.segments.insert(id);
        self.segments.remove(&id).filter(Segment::is_dead).expect("only a dead segment is removed")
    }

    // The manifest.

    /// Releases alone can wait: the log holds them until its segment is sealed.
    pub fn needs_record(&self) -> bool {
        !self.unrecorded.segments.is_empty()
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.unrecorded)
    }

    /// The manifest now has the segment as it was when the changes were taken.
    pub fn note_recorded(&mut self, id: SegmentId) {
        if let Some(segment) = self.segments.get_mut(&id) {
            segment.settled = !segment.is_open() && !self.unrecorded.segments.contains(&id);
        }
    }
}
