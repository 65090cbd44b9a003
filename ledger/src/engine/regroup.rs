//! Deciding which old extents to put together.
//!
//! With many ledgers, each has a sliver of every segment. That costs memory for each sliver, and a short
//! read for each. So once they have outlived most entries, neighbouring slivers of a ledger are moved into
//! one extent. A move makes every extent in it at least four times as large, so no byte moves often. Only the
//! last few segments of a burst are put together for less.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::Position;
use crate::format::manifest::SegmentKind;
use crate::layout::{Extent, LockedLayout, Segment, cost};
use crate::types::SegmentId;

/// A segment is old once it has been sealed for this long.
const AGE: Duration = Duration::from_secs(10);
/// An extent is a sliver below one part in this many of a segment: 256 KiB by default.
const SLIVERS_PER_SEGMENT: u64 = 128;
const RUN_EXTENTS_MIN: usize = 8;
const RUN_EXTENTS_MAX: usize = 32;
/// Fewer slivers than this are not worth a file.
const SLIVERS_MIN: u64 = 512;

/// Neighbouring slivers of one ledger.
pub(super) struct Run {
    extents: Vec<Position>,
    cost: u64,
    oldest_segment: SegmentId,
}

/// What a plan may draw on.
pub(super) struct Scope {
    pub segments: BTreeSet<SegmentId>,
    /// The fewest slivers that are worth putting together.
    run_extents_min: usize,
}

/// The runs to move next, in order of position.
///
/// Their old bytes are freed only when all have moved, so together they take at most a fifth of what is
/// live, or as much as the shortest runs need, and at most a quarter of the free space.
pub(super) fn plan(layout: &LockedLayout, scope: &Scope, segment_bytes: u64, free_bytes: u64) -> Vec<Run> {
    let live_bytes: u64 = layout.segments().map(|segment| segment.live.bytes).sum();
    let run_extents = ((live_bytes / 5 / segment_bytes) as usize).clamp(RUN_EXTENTS_MIN, RUN_EXTENTS_MAX);
    let cost_max = (run_extents as u64 + 1) * segment_bytes;
    if cost_max > free_bytes / 4 {
        return Vec::new();
    }
    let (mut runs, mut slivers) = (Vec::new(), Vec::<Extent>::new());
    for (_, extent) in layout.extents() {
        let is_sliver =
            scope.segments.contains(&extent.segment) && cost(extent.counted()) < segment_bytes / SLIVERS_PER_SEGMENT;
        if !is_sliver || slivers.last().is_some_and(|last| last.first.ledger != extent.first.ledger) {
            runs.extend(first_run(&slivers, scope.run_extents_min, run_extents));
            slivers.clear();
        }
        if is_sliver {
            slivers.push(extent);
        }
    }
    runs.extend(first_run(&slivers, scope.run_extents_min, run_extents));

    // Runs that begin in the same segment empty the same segments.
    runs.sort_by_key(|run| run.oldest_segment);
    let mut total = 0;
    runs.retain(|run| {
        total += run.cost;
        total <= cost_max
    });
    runs.sort_by_key(|run| run.extents[0]);
    if runs.iter().map(|run| run.extents.len() as u64).sum::<u64>() < SLIVERS_MIN { Vec::new() } else { runs }
}

fn first_run(slivers: &[Extent], extents_min: usize, extents_max: usize) -> Option<Run> {
    (0..(slivers.len() + 1).saturating_sub(extents_min)).find_map(|start| {
        let extents = &slivers[start..slivers.len().min(start + extents_max)];
        let costs = || extents.iter().map(|extent| cost(extent.counted()));
        let cost = costs().sum();
        // As much as half of the shortest run would grow, were all of one size.
        (costs().max()? * extents_min as u64 / 2 <= cost).then(|| Run {
            extents: extents.iter().map(|extent| extent.first).collect(),
            oldest_segment: extents.iter().map(|extent| extent.segment).min().unwrap_or_default(),
            cost,
        })
    })
}

#[derive(Default)]
pub(super) struct Regrouping {
    runs: VecDeque<Run>,
    /// What the runs so far have taken out of each segment. It is not waste, since the rest is about to follow.
    leaving: BTreeMap<SegmentId, u64>,
    /// The old segments that the last plan has seen.
    looked_at: BTreeSet<SegmentId>,
    /// Whether plans have been carried out since there was last no young segment.
    is_in_burst: bool,
}

impl Regrouping {
    pub fn leaving_cost(&self, id: SegmentId) -> u64 {
        self.leaving.get(&id).copied().filter(|_| self.is_under_way()).unwrap_or(0)
    }

    pub fn has_just_finished(&self) -> bool {
        self.runs.is_empty() && !self.leaving.is_empty()
    }

    pub fn is_under_way(&self) -> bool {
        !self.runs.is_empty()
    }

    /// When the next of the segments becomes old.
    pub fn next_look(segments: &[Segment], now: Instant) -> Option<Instant> {
        segments.iter().filter(|it| !it.is_open()).map(|it| it.written + AGE).filter(|&time| time > now).min()
    }

    /// `None` unless enough segments have become old to make a new plan worth its walk through all extents.
    pub fn scope_of_next_plan(&mut self, segments: &[Segment], now: Instant) -> Option<Scope> {
        let old = || segments.iter().filter(|segment| !segment.is_open() && segment.written + AGE <= now);
        let all: u64 = old().map(|segment| segment.extents).sum();
        let new: u64 = old().filter(|it| !self.looked_at.contains(&it.id())).map(|segment| segment.extents).sum();
        let is_young = |it: &Segment| it.record.kind == SegmentKind::Sealed && it.written + AGE > now;
        let run_extents_min = if all >= SLIVERS_MIN && new > all / 32 {
            RUN_EXTENTS_MIN
        } else if !segments.iter().any(is_young) && std::mem::take(&mut self.is_in_burst) {
            2
        } else {
            return None;
        };
        self.looked_at = old().map(Segment::id).collect();
        let is_in_scope = |it: &&Segment| run_extents_min == RUN_EXTENTS_MIN || it.record.kind != SegmentKind::Cold;
        Some(Scope { segments: old().filter(is_in_scope).map(Segment::id).collect(), run_extents_min })
    }

    pub fn begin(&mut self, runs: Vec<Run>) {
        self.is_in_burst |= runs.iter().any(|run| run.extents.len() >= RUN_EXTENTS_MIN);
        self.runs = runs.into();
    }

    /// After a plan, there may be more in the same segments.
    pub fn look_again(&mut self) {
        self.leaving.clear();
        self.looked_at.clear();
    }

    /// The extents of the next runs, up to about `cost_max`.
    pub fn take_next(&mut self, layout: &LockedLayout, cost_max: u64) -> Vec<Extent> {
        let (mut extents, mut total) = (Vec::new(), 0);
        while let Some(run) = self.runs.pop_front_if(|run| total == 0 || total + run.cost <= cost_max) {
            total += run.cost;
            extents.extend(run.extents.into_iter().filter_map(|first| layout.extent(first)).map(|(_, extent)| extent));
        }
        for extent in &extents {
            *self.leaving.entry(extent.segment).or_default() += cost(extent.counted());
        }

        extents
    }

    /// Drops the plan, and makes no other for these segments.
    pub fn give_up(&mut self, segments: &[Segment]) {
        *self = Regrouping { looked_at: segments.iter().map(Segment::id).collect(), ..Regrouping::default() };
    }
}
