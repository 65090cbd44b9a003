//! Deciding which segments to get dead bytes back from.
//!
//! Most entries die young, and a wholly dead segment costs nothing to reuse. So a segment is left
//! alone while releases keep arriving, and while all waste together is within a budget.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::format::manifest::SegmentKind;
use crate::layout::{Segment, cost};
use crate::types::SegmentId;

/// A segment is worked on once it has had no release for this long,
pub(super) const QUIET: Duration = Duration::from_secs(1);
/// or has been wasteful for this long.
const PATIENCE: Duration = Duration::from_secs(4);
/// Waste of one part in this many of the live payload is tolerated.
const TOLERANCE: u64 = 6;
const BUDGET_SEGMENTS: u64 = 2;
/// Small cold segments are merged when there are this many.
const SMALL_SEGMENTS_MAX: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub id: SegmentId,
    pub disk_bytes: u64,
    pub live_cost: u64,
    live_entries: u64,
    needed_bytes: u64,
    tolerated_bytes: u64,
    is_cold: bool,
}

impl Candidate {
    /// `leaving_cost` is that of entries whose bytes are not to count as waste yet.
    pub fn of(segment: &Segment, disk_bytes: u64, leaving_cost: u64) -> Candidate {
        let (live_cost, disk_bytes) = (cost(segment.live), disk_bytes.max(1));
        let is_cold = segment.record.kind == SegmentKind::Cold;
        // Compression has changed what a cold segment's entries take.
        let scale = if is_cold { disk_bytes as f64 / segment.record.original_cost.max(1) as f64 } else { 1.0 };
        let scaled = |bytes: u64| ((bytes + leaving_cost) as f64 * scale).ceil() as u64;
        Candidate {
            id: segment.id(),
            live_entries: segment.live.entries,
            needed_bytes: scaled(live_cost),
            tolerated_bytes: scaled(segment.live.bytes) / TOLERANCE + u64::from(is_cold),
            disk_bytes,
            live_cost,
            is_cold,
        }
    }

    pub fn with_disk_bytes(self, disk_bytes: u64) -> Candidate {
        Candidate { disk_bytes, ..self }
    }

    fn waste(&self) -> u64 {
        self.disk_bytes.saturating_sub(self.needed_bytes)
    }

    pub fn is_wasteful(&self) -> bool {
        self.waste() > self.tolerated_bytes
    }
}

/// A segment with more waste than is tolerated.
struct Watched {
    live_entries: u64,
    last_release: Instant,
    wasteful_since: Instant,
}

pub(super) struct Choice {
    /// The segments to work on now, most wasteful first.
    pub ripe: Vec<Candidate>,
    /// All waste, or 0 while it is within the budget.
    pub excess_bytes: u64,
}

#[derive(Default)]
pub(super) struct Waste {
    watched: BTreeMap<SegmentId, Watched>,
}

impl Waste {
    pub fn choose(&mut self, candidates: Vec<Candidate>, segment_bytes: u64, is_full: bool, now: Instant) -> Choice {
        let mut watched = BTreeMap::new();
        let (mut ripe, mut small, mut waste) = (Vec::new(), Vec::new(), 0);
        for candidate in candidates {
            if !candidate.is_wasteful() {
                if candidate.is_cold && candidate.live_cost < segment_bytes / 64 {
                    small.push(candidate);
                }
                continue;
            }
            waste += candidate.waste();
            let live_entries = candidate.live_entries;
            let mut seen = self.watched.remove(&candidate.id).unwrap_or(Watched {
                live_entries,
                last_release: now,
                wasteful_since: now,
            });
            if seen.live_entries != live_entries {
                (seen.live_entries, seen.last_release) = (live_entries, now);
            }
            if is_full || now - seen.last_release >= QUIET || now - seen.wasteful_since >= PATIENCE {
                ripe.push(candidate);
            }
            watched.insert(candidate.id, seen);
        }
        self.watched = watched;
        if waste <= if is_full { 0 } else { BUDGET_SEGMENTS * segment_bytes } {
            let ripe = if small.len() >= SMALL_SEGMENTS_MAX && !is_full { small } else { Vec::new() };
            return Choice { ripe, excess_bytes: 0 };
        }
        ripe.sort_by_key(|candidate| candidate.needed_bytes * 1024 / candidate.disk_bytes);
        Choice { ripe, excess_bytes: waste }
    }
}
