//! The loop that rewrites sealed segments: to get dead bytes back, to heal their indexes, and to regroup them.
//!
//! It does one thing at a time, so nothing else ever moves an extent under it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep, sleep_until};

use super::files::Files;
use super::handover::Handover;
use super::headers::Headers;
use super::index_copy;
use super::mover::{Moved, Mover};
use super::pace::Debtor;
use super::punch::Puncher;
use super::regroup::{self, Regrouping};
use super::space::Space;
use super::waste::{Candidate, QUIET, Waste};
use crate::Error;
use crate::format::FileName;
use crate::format::manifest::SegmentKind;
use crate::layout::{Extent, Segment};
use crate::shared::Shared;
use crate::types::SegmentId;
use crate::visit::Reach;

const TICK: Duration = Duration::from_millis(100);
const RETRY_DAMAGED_AFTER: Duration = Duration::from_secs(60);
const MOVE_SEGMENTS_MAX: usize = 32;

#[derive(PartialEq)]
enum Round {
    Worked,
    /// There will be work once some segments have had their time.
    Waiting,
    Idle,
}

pub(super) struct Reclaimer {
    shared: Arc<Shared>,
    files: Rc<Files>,
    headers: Rc<Headers>,
    handover: Arc<Handover>,
    space: Rc<Space>,
    waste: Waste,
    regrouping: Regrouping,
    puncher: Puncher,
    mover: Mover,
    /// Segments that work has failed on, and when to try again.
    stuck: BTreeMap<SegmentId, Instant>,
}

impl Reclaimer {
    pub fn new(
        shared: &Arc<Shared>,
        files: &Rc<Files>,
        headers: &Rc<Headers>,
        space: &Rc<Space>,
        handover: &Arc<Handover>,
    ) -> Reclaimer {
        Reclaimer {
            shared: shared.clone(),
            files: files.clone(),
            headers: headers.clone(),
            handover: handover.clone(),
            space: space.clone(),
            waste: Waste::default(),
            regrouping: Regrouping::default(),
            puncher: Puncher::new(shared.clone(), files.clone(), headers.clone()),
            mover: Mover {
                shared: shared.clone(),
                files: files.clone(),
                headers: headers.clone(),
                space: space.clone(),
            },
            stuck: BTreeMap::new(),
        }
    }

    pub async fn run(mut self) -> Result<(), Error> {
        loop {
            if self.shared.layout.read().next_unmeasured(Default::default()).is_some() {
                let shared = self.shared.clone();
                self.files.compute(move || shared.measure_releases(Reach::Bucket)).await?;
            }
            let (segments, now): (Vec<Segment>, _) = (self.shared.layout.segments().collect(), Instant::now());
            if segments.iter().any(Segment::is_dead) {
                self.handover.upkeep_due.notify_one();
            }
            self.stuck.retain(|_, retry| *retry > now);
            let round = if self.shared.is_backing_up() { Round::Waiting } else { self.round(&segments, now).await? };
            if round != Round::Worked {
                sleep(TICK).await;
            }
            if round == Round::Idle {
                let next = self.stuck.values().copied().chain(Regrouping::next_look(&segments, now)).min();
                tokio::select! {
                    biased;
                    () = self.handover.reclaim_due.notified() => {}
                    Some(()) = OptionFuture::from(next.map(sleep_until)) => {}
                }
            }
        }
    }

    /// Does the most urgent thing that there is to do.
    async fn round(&mut self, all: &[Segment], now: Instant) -> Result<Round, Error> {
        let (segment_bytes, is_full) = (self.shared.options.segment_bytes, self.shared.full.load(Relaxed));
        // A dead segment is about to become a spare, which it cannot with holes in it.
        let takes_dead = self.space.is_exhausted();
        let remote = self.shared.remote.clone();
        if remote.as_ref().is_some_and(|remote| remote.backlog.is_short_of_space()) {
            // Moves need space, and uploads are what brings it back.
            return Ok(Round::Waiting);
        }
        let is_workable = |it: &&Segment| it.settled && (takes_dead || !it.is_dead()) && self.is_free_to_move(it);
        let segments: Vec<&Segment> = all.iter().filter(is_workable).collect();
        if !is_full {
            if let Some(segment) = segments.iter().find(|segment| self.lacks_sound_index(segment)) {
                // Moving its entries gives them one.
                self.move_extents(self.shared.layout.extents_in(segment.id())).await?;
                return Ok(Round::Worked);
            }
            if remote.is_none()
                && let Some(segment) = segments.iter().find(|segment| index_copy::is_owed(segment, segment_bytes))
            {
                if !index_copy::write(&self.shared, &self.files, &self.headers, **segment).await? {
                    self.stuck.insert(segment.id(), now + RETRY_DAMAGED_AFTER);
                }
                return Ok(Round::Worked);
            }
        }
        let candidate = |it: &&Segment| Candidate::of(it, self.stored_bytes(it), self.regrouping.leaving_cost(it.id()));
        let candidates = segments.iter().map(candidate).collect();
        let choice = self.waste.choose(candidates, segment_bytes, is_full, now);
        self.files.pace.set_debt(Debtor::Waste, choice.excess_bytes);
        if self.get_back(choice.ripe).await? {
            return Ok(Round::Worked);
        }
        Ok(match self.regroup(all, now).await? {
            Round::Idle if choice.excess_bytes > 0 => Round::Waiting,
            round => round,
        })
    }

    fn is_free_to_move(&self, segment: &Segment) -> bool {
        let id = segment.id();
        !self.stuck.contains_key(&id) && self.shared.remote.as_ref().is_none_or(|remote| remote.is_uploaded(id))
    }

    /// What a segment takes here or in the bucket. One of many small objects is dear to read, and counts as full.
    fn stored_bytes(&self, segment: &Segment) -> u64 {
        let (options, holdings) = (&self.shared.options, self.shared.remote.as_ref().map(|it| it.holdings.read()));
        let in_bucket = holdings.as_ref().and_then(|holdings| holdings.objects(segment.id())).map_or(0, |objects| {
            let is_splintered = objects.data.len() >= options.objects_per_segment();
            objects.bytes().max(if is_splintered { options.segment_bytes } else { 0 })
        });
        segment.disk_bytes().max(in_bucket)
    }

    /// Regrouping reads each segment many times over, which only a local file can afford.
    fn can_regroup(&self, id: SegmentId) -> bool {
        self.shared.layout.segment(id).is_some_and(|it| it.is_local() && self.is_free_to_move(&it))
    }

    fn lacks_sound_index(&self, segment: &Segment) -> bool {
        segment.record.kind == SegmentKind::Unindexed || self.shared.is_damaged(FileName::Index(segment.id()))
    }

    fn move_cost_max(&self) -> u64 {
        self.shared.options.segment_bytes / 2
    }

    /// Punches what it can of the first candidates and moves the rest. Returns whether it did any.
    async fn get_back(&mut self, ripe: Vec<Candidate>) -> Result<bool, Error> {
        let (mut to_move, mut move_cost, mut has_punched) = (Vec::new(), 0, false);
        for candidate in ripe.into_iter().take(MOVE_SEGMENTS_MAX) {
            if self.puncher.punch(candidate).await? {
                has_punched = true;
            } else if candidate.live_cost > 0 {
                if !to_move.is_empty() && move_cost + candidate.live_cost > self.move_cost_max() {
                    break;
                }
                to_move.extend(self.shared.layout.extents_in(candidate.id));
                move_cost += candidate.live_cost;
            }
        }
        if to_move.is_empty() {
            return Ok(has_punched);
        }
        self.move_extents(to_move).await.map(|_| true)
    }

    async fn regroup(&mut self, segments: &[Segment], now: Instant) -> Result<Round, Error> {
        if self.shared.full.load(Relaxed) {
            self.regrouping = Regrouping::default();
            return Ok(Round::Idle);
        }
        if self.regrouping.has_just_finished() {
            // What one plan has emptied goes before the next takes more.
            if segments.iter().any(Segment::is_dead) || !self.space.tidy_up() {
                return Ok(Round::Waiting);
            }
            self.regrouping.look_again();
        }
        if !self.regrouping.is_under_way() {
            let Some(mut scope) = self.regrouping.scope_of_next_plan(segments, now) else { return Ok(Round::Idle) };
            scope.segments.retain(|&id| self.can_regroup(id));
            let shared = self.shared.clone();
            let free_bytes = match shared.remote {
                Some(_) => self.space.capacity().await?,
                None => shared.meters.free_bytes.load(Relaxed),
            };
            let plan = move || regroup::plan(&shared.layout, &scope, shared.options.segment_bytes, free_bytes);
            self.regrouping.begin(self.files.compute(plan).await?);
            return Ok(Round::Worked);
        }
        let extents = self.regrouping.take_next(&self.shared.layout, self.move_cost_max());
        let is_evicted = |it: &Extent| self.shared.layout.segment(it.segment).is_some_and(|it| !it.is_local());
        if extents.iter().any(is_evicted) || !self.move_extents(extents).await? {
            self.regrouping.give_up(segments);
        }
        Ok(Round::Worked)
    }

    /// Returns whether the disk had room.
    async fn move_extents(&mut self, extents: Vec<Extent>) -> Result<bool, Error> {
        let (left, pause, had_room) = match self.mover.move_extents(extents.clone()).await? {
            Moved::Done { staying } => (staying, RETRY_DAMAGED_AFTER, true),
            Moved::DiskIsFull => (extents, QUIET, false),
        };
        self.stuck.extend(left.iter().map(|extent| (extent.segment, Instant::now() + pause)));
        self.handover.upkeep_due.notify_one();
        Ok(had_room)
    }
}
