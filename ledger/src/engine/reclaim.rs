//! Getting dead bytes back from segments that still hold something live.
//!
//! Most entries die young, and a wholly dead segment costs nothing to reuse. So a segment is left
//! alone while releases keep arriving, and while all waste together is within a budget. Then large
//! dead stretches are punched out, and scattered survivors are moved.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep, sleep_until};

use super::Engine;
use crate::format::manifest::SegmentKind;
use crate::format::{BLOCK, FileName};
use crate::layout::{Segment, cost};
use crate::types::SegmentId;
use crate::{Error, Position, Row};

const TICK: Duration = Duration::from_millis(100);
/// A segment is worked on once it has had no release for this long,
const QUIET: Duration = Duration::from_secs(1);
/// or has been wasteful for this long.
const PATIENCE: Duration = Duration::from_secs(4);
const RETRY_DAMAGED_AFTER: Duration = Duration::from_secs(60);
/// Waste of one part in this many of the needed bytes is tolerated.
const TOLERANCE: u64 = 6;
/// Small cold segments are merged when there are this many.
const SMALL_SEGMENTS_MAX: usize = 16;
const MOVE_SEGMENTS_MAX: usize = 32;

/// A segment with more waste than is tolerated.
struct Watched {
    live_entries: u64,
    last_release: Instant,
    wasteful_since: Instant,
}

#[derive(Default)]
struct Reclaimer {
    watched: BTreeMap<SegmentId, Watched>,
    /// Segments that could not be moved, and when to try again.
    stuck: BTreeMap<SegmentId, Instant>,
    cannot_punch: bool,
}

#[derive(Clone, Copy)]
struct Candidate {
    id: SegmentId,
    disk_bytes: u64,
    needed_bytes: u64,
    live_cost: u64,
}

impl Candidate {
    fn of(segment: &Segment) -> Candidate {
        let (live_cost, disk_bytes) = (cost(segment.live), segment.disk_bytes());
        let needed_bytes = match segment.record.kind {
            SegmentKind::Cold => {
                (disk_bytes as f64 * live_cost as f64 / segment.record.original_cost.max(1) as f64) as u64
            }
            _ => live_cost,
        };
        Candidate { id: segment.record.id, disk_bytes, needed_bytes, live_cost }
    }

    fn waste(&self) -> u64 {
        self.disk_bytes.saturating_sub(self.needed_bytes)
    }

    fn is_wasteful(&self) -> bool {
        self.waste() > self.needed_bytes / TOLERANCE
    }
}

impl Engine {
    pub(super) async fn reclaim(&self) -> Result<(), Error> {
        let mut reclaimer = Reclaimer::default();
        loop {
            if self.shared.layout.read().segments.values().any(Segment::is_dead) {
                self.upkeep_due.notify_one();
            }
            while self.unlink_one().await? {}
            let (ripe, is_over_budget) = reclaimer.choose(self);
            if !ripe.is_empty() && !self.shared.is_backing_up() && reclaimer.work(self, ripe).await? {
                continue;
            }
            sleep(TICK).await;
            if !is_over_budget {
                let retry = OptionFuture::from(reclaimer.stuck.values().min().map(|&retry| sleep_until(retry)));
                tokio::select! {
                    biased;
                    () = self.reclaim_due.notified() => {}
                    Some(()) = retry => {}
                }
            }
        }
    }

    /// A segment's live rows in the order of the file. There can be too many for the thread that commits.
    pub(super) async fn live_rows(&self, id: SegmentId) -> Result<Vec<Row>, Error> {
        let shared = self.shared.clone();
        let find = move || {
            let extents: Vec<_> =
                shared.layout.read().extents_in(id).map(|extent| (extent.first, extent.live_entries())).collect();
            let positions = extents
                .into_iter()
                .flat_map(|(first, live)| live.into_iter().map(move |entry| Position { entry, ..first }));
            let mut rows = shared.rows(positions);
            rows.sort_unstable_by_key(|row| row.source.place.map(|place| place.offset));
            rows
        };
        self.compute(find).await
    }
}

/// The block-aligned stretches of a segment that hold none of its `live` rows and are worth a hole.
fn dead_stretches(live: &[Row], length: u64) -> Vec<Range<u64>> {
    // Without its index, any byte of the segment may be live.
    let spans = live.iter().map(|row| row.source.place.map_or(0..length, |place| place.span()));
    let (block, mut start) = (BLOCK as u64, BLOCK as u64);
    let gaps = spans.chain(std::iter::once(length..length)).map(|span| {
        let gap = start..span.start - span.start % block;
        start = start.max(span.end.next_multiple_of(block));
        gap
    });
    gaps.filter(|gap| gap.end >= gap.start + (length / 64).max(block)).collect()
}

impl Reclaimer {
    /// The segments to work on now, most wasteful first, and whether waste exceeds the budget.
    fn choose(&mut self, engine: &Engine) -> (Vec<Candidate>, bool) {
        let (layout, now) = (engine.shared.layout.read(), Instant::now());
        let full = engine.shared.full.load(Relaxed);
        self.stuck.retain(|_, retry| *retry > now);
        let mut watched = BTreeMap::new();
        let (mut ripe, mut small, mut waste) = (Vec::new(), Vec::new(), 0);
        for segment in layout.segments.values().filter(|segment| segment.settled && (full || !segment.is_dead())) {
            let candidate = Candidate::of(segment);
            if self.stuck.contains_key(&candidate.id) {
                continue;
            }
            // Moving its entries gives them a sound index again.
            if engine.shared.is_damaged(FileName::Index(candidate.id)) && !segment.is_dead() && !full {
                return (vec![candidate], true);
            }
            if !candidate.is_wasteful() {
                if segment.record.kind == SegmentKind::Cold && candidate.live_cost < engine.segment_bytes() / 64 {
                    small.push(candidate);
                }
                continue;
            }
            waste += candidate.waste();
            let live_entries = segment.live.entries;
            let mut seen = self.watched.remove(&candidate.id).unwrap_or(Watched {
                live_entries,
                last_release: now,
                wasteful_since: now,
            });
            if seen.live_entries != live_entries {
                (seen.live_entries, seen.last_release) = (live_entries, now);
            }
            if full || now - seen.last_release >= QUIET || now - seen.wasteful_since >= PATIENCE {
                ripe.push(candidate);
            }
            watched.insert(candidate.id, seen);
        }
        self.watched = watched;
        if waste <= if full { 0 } else { 2 * engine.segment_bytes() } {
            return (if small.len() >= SMALL_SEGMENTS_MAX && !full { small } else { Vec::new() }, false);
        }
        ripe.sort_by_key(|candidate| candidate.needed_bytes * 1024 / candidate.disk_bytes);
        (ripe, true)
    }

    /// Punches what it can of the first candidates and moves the rest. Returns whether it did any.
    async fn work(&mut self, engine: &Engine, ripe: Vec<Candidate>) -> Result<bool, Error> {
        let (mut to_move, mut move_cost, mut punched) = (Vec::new(), 0, false);
        for candidate in ripe.into_iter().take(MOVE_SEGMENTS_MAX) {
            if self.punch(engine, candidate).await? {
                punched = true;
            } else if candidate.live_cost > 0 {
                if !to_move.is_empty() && move_cost + candidate.live_cost > engine.segment_bytes() / 2 {
                    break;
                }
                to_move.push(candidate.id);
                move_cost += candidate.live_cost;
            }
            tokio::task::yield_now().await;
        }
        if to_move.is_empty() {
            return Ok(punched);
        }
        let left = engine.move_survivors(&to_move).await?;
        let pause = if engine.shared.full.load(Relaxed) { QUIET } else { RETRY_DAMAGED_AFTER };
        self.stuck.extend(left.iter().map(|&id| (id, Instant::now() + pause)));
        Ok(punched || left.len() < to_move.len())
    }

    /// Punches a log segment if that leaves it tolerable, or if the disk is full and it helps at all.
    async fn punch(&mut self, engine: &Engine, candidate: Candidate) -> Result<bool, Error> {
        let (id, length, full) = (candidate.id, engine.segment_bytes(), engine.shared.full.load(Relaxed));
        let sizes = |segment: &Segment| (segment.file(), segment.data_bytes, segment.index_bytes);
        let is_punchable = |segment: &&Segment| segment.settled && segment.record.kind == SegmentKind::Sealed;
        let look = || engine.shared.layout.read().segments.get(&id).filter(is_punchable).map(sizes);
        if self.cannot_punch || look().is_none() {
            return Ok(false);
        }
        let holes = dead_stretches(&engine.live_rows(id).await?, length);
        let Some((file, data_bytes, index_bytes)) = look().filter(|_| !engine.shared.is_backing_up()) else {
            return Ok(false);
        };
        let left = length - holes.iter().map(|hole| hole.end - hole.start).sum::<u64>();
        let suffices = !Candidate { disk_bytes: left + index_bytes, ..candidate }.is_wasteful()
            && candidate.live_cost >= length / 64;
        if left + length / 64 > data_bytes || !(suffices || full) {
            return Ok(false);
        }
        // Booked first: should the segment die meanwhile, it must not be reused.
        engine.shared.layout.write().segment_mut(id).data_bytes = left;
        for hole in holes {
            match engine.punch(file, hole).await {
                Ok(()) => {}
                Err(error) if error.is_io(std::io::ErrorKind::NotFound) => return Ok(true),
                Err(error) if error.is_disk_full() || error.is_io(std::io::ErrorKind::Unsupported) => {
                    self.cannot_punch = !error.is_disk_full();
                    engine
                        .shared
                        .layout
                        .write()
                        .segments
                        .entry(id)
                        .and_modify(|segment| segment.data_bytes = data_bytes.min(length - 1));
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        engine.shared.meters.reclaimed_bytes.fetch_add(data_bytes - left, Relaxed);
        Ok(true)
    }
}
