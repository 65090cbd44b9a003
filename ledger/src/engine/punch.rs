//! Punching the long dead stretches out of a log segment, which needs no copy and no free space.

use std::io::ErrorKind::{NotFound, Unsupported};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::files::Files;
use super::headers::Headers;
use super::index_copy;
use super::waste::Candidate;
use crate::Error;
use crate::format::manifest::SegmentKind;
use crate::format::{BLOCK, FileName};
use crate::layout::Segment;
use crate::shared::Shared;
use crate::types::SegmentId;

/// A hole is at least one part in this many of its segment.
const HOLES_MAX: u64 = 64;

/// The block-aligned stretches of a segment that hold nothing live and are worth a hole.
fn dead_stretches(shared: &Shared, id: SegmentId) -> Vec<Range<u64>> {
    let (length, block) = (shared.options.segment_bytes, BLOCK as u64);
    let mut spans = Vec::new();
    for extent in shared.layout.extents_in(id) {
        // Without its index, any byte of the segment may be live.
        spans.extend(shared.live_rows(&extent).iter().map(|row| row.source.place.map_or(0..length, |it| it.span())));
    }
    spans.sort_unstable_by_key(|span| span.start);
    let mut start = block;
    let gaps = spans.into_iter().chain(std::iter::once(length..length)).map(|span| {
        let gap = start..span.start - span.start % block;
        start = start.max(span.end.next_multiple_of(block));
        gap
    });
    gaps.filter(|gap| gap.end >= gap.start + (length / HOLES_MAX).max(block)).collect()
}

pub(super) struct Puncher {
    shared: Arc<Shared>,
    files: Rc<Files>,
    headers: Rc<Headers>,
    is_possible: bool,
}

impl Puncher {
    pub fn new(shared: Arc<Shared>, files: Rc<Files>, headers: Rc<Headers>) -> Puncher {
        // A hole frees nothing in a bucket.
        Puncher { is_possible: files.disk.frees_holes() && shared.remote.is_none(), shared, files, headers }
    }

    fn punchable(&self, id: SegmentId) -> Option<Segment> {
        let is_punchable = |segment: &Segment| segment.settled && segment.record.kind == SegmentKind::Sealed;
        self.shared.layout.segment(id).filter(is_punchable).filter(|_| !self.shared.is_backing_up())
    }

    /// Punches a segment if that leaves it tolerable, or if the disk is full and it helps at all.
    pub async fn punch(&mut self, candidate: Candidate) -> Result<bool, Error> {
        let (id, length, is_full) = (candidate.id, self.shared.options.segment_bytes, self.shared.full.load(Relaxed));
        // So little is cheaper to move, and then the file can be reused.
        let is_nearly_dead = candidate.live_cost < length / HOLES_MAX;
        if !self.is_possible || self.punchable(id).is_none() || is_nearly_dead && !is_full {
            return Ok(false);
        }
        let shared = self.shared.clone();
        let holes = self.files.compute(move || dead_stretches(&shared, id)).await?;
        let left = length - holes.iter().map(|hole| hole.end - hole.start).sum::<u64>();
        let Some(segment) = self.punchable(id) else { return Ok(false) };
        if segment.index_copy_bytes == 0 && !segment.is_dead() && self.shared.is_damaged(FileName::Index(id)) {
            // Its frames are the last place that has its rows.
            return Ok(false);
        }
        let suffices = !candidate.with_disk_bytes(left + segment.index_bytes).is_wasteful();
        if left + length / HOLES_MAX > segment.data_bytes || !(suffices || is_full) {
            return Ok(false);
        }
        // Booked first: should the segment die meanwhile, it must not be reused.
        self.set_data_bytes(id, left);
        if segment.index_copy_bytes == 0 && !segment.is_dead() {
            // The holes may take the frames' tables of contents, from which a lost index is rebuilt.
            index_copy::write(&self.shared, &self.files, &self.headers, segment).await?;
        }
        for hole in holes {
            match self.files.punch(segment.file(), hole).await {
                Ok(()) => {}
                Err(error) if error.is_io(NotFound) => return Ok(true),
                Err(error) if error.is_disk_full() || error.is_io(Unsupported) => {
                    self.is_possible = error.is_disk_full();
                    self.set_data_bytes(id, segment.data_bytes.min(length - 1));
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        self.shared.meters.reclaimed_bytes.fetch_add(segment.data_bytes - left, Relaxed);
        Ok(true)
    }

    fn set_data_bytes(&self, id: SegmentId, bytes: u64) {
        self.shared.layout.write().resize_segment(id, |segment| segment.data_bytes = bytes);
    }
}
