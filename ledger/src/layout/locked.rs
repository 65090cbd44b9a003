//! The lock around the layout. Every commit needs it, so whatever walks the layout does so in slices.

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::extent::Extent;
use super::segment::Segment;
use super::state::{Changes, Layout};
use crate::format::manifest::{Counters, Edit};
use crate::types::SegmentId;
use crate::{Owner, Position};

const SLICE: usize = 256;

pub(crate) struct LockedLayout(RwLock<Layout>);

impl LockedLayout {
    pub fn new(layout: Layout) -> LockedLayout {
        LockedLayout(RwLock::new(layout))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Layout> {
        self.0.read()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Layout> {
        self.0.write()
    }

    pub fn segment(&self, id: SegmentId) -> Option<Segment> {
        self.read().segment(id).copied()
    }

    /// Every segment, in order of id.
    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        let mut from = 0;
        let next_slice = move || {
            let slice: Vec<_> = self.read().segments_from(from).take(SLICE).copied().collect();
            from = slice.last()?.id() + 1;
            Some(slice)
        };
        std::iter::from_fn(next_slice).flatten()
    }

    /// Every extent, in order. One that is merged meanwhile can overlap those before it.
    pub fn extents(&self) -> impl Iterator<Item = (Owner, Extent)> {
        let mut from = Position::default();
        let next_slice = move || {
            let slice: Vec<_> =
                self.read().extents_from(from).take(SLICE).map(|(owner, extent)| (owner, extent.clone())).collect();
            let (_, last) = slice.last()?;
            from = Position { entry: last.last + 1, ..last.first };
            Some(slice)
        };
        std::iter::from_fn(next_slice).flatten()
    }

    pub fn extent(&self, first: Position) -> Option<(Owner, Extent)> {
        let layout = self.read();
        Some((layout.owner(first.ledger)?, layout.extent(first)?.clone()))
    }

    pub fn extents_in(&self, id: SegmentId) -> Vec<Extent> {
        let firsts = self.read().once_held_by(id);
        let extents = firsts.into_iter().filter_map(|first| self.extent(first));
        extents.map(|(_, extent)| extent).filter(|extent| extent.segment == id).collect()
    }

    /// Commits go on while this and [`LockedLayout::snapshot`] look, which does no harm: a start applies
    /// their releases again. Nothing may seal or move meanwhile.
    pub fn edit(&self, changes: Changes, counters: Counters) -> Edit {
        let mut edit = Edit { counters, ..Edit::default() };
        for id in changes.segments {
            match self.segment(id) {
                Some(segment) => edit.segments.push(segment.record),
                None => edit.removed_segments.push(id),
            }
        }
        for first in changes.extents {
            match self.extent(first) {
                Some((owner, extent)) => edit.extents.extend(extent.to_record(owner)),
                None => edit.removed_extents.push(first),
            }
        }
        edit
    }

    /// Everything, as one edit that replaces all earlier ones.
    pub fn snapshot(&self, counters: Counters) -> Edit {
        Edit {
            counters,
            segments: self.segments().map(|segment| segment.record).collect(),
            extents: self.extents().filter_map(|(owner, extent)| extent.to_record(owner)).collect(),
            ..Edit::default()
        }
    }
}
