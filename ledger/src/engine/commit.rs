//! Group commit. An idle log writes a batch at once; a busy one gathers what arrives meanwhile.
//!
//! Writes complete in any order, and only the unbroken prefix is confirmed.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{MaybeDone, maybe_done};
use tokio::time::{Instant, sleep_until};

use super::handover::{FilledSegment, Handover, OpenSegment};
use crate::disk::{Buffer, Disk, Pending};
use crate::format::bucket::FrameRun;
use crate::format::frame::{self, Frame, Stamp};
use crate::format::{BLOCK, FileName};
use crate::remote::Parcel;
use crate::shared::{Shared, Submitted};
use crate::types::SegmentId;
use crate::{Durability, Error};

/// One huge page.
const FRAME_BYTES: usize = 2 << 20;
const IN_FLIGHT_MAX: usize = 4;
const _: () = assert!(IN_FLIGHT_MAX as u64 <= frame::WINDOW);
/// Beyond this many writes in flight, another must be worth its padding and its flush.
const IN_FLIGHT_OF_ANY_SIZE: usize = 2;
pub(crate) const WORTH_A_WRITE_BYTES: usize = 256 << 10;
/// After this much quiet an empty frame vouches for the last ones, so that rot in them is not
/// taken for a torn write.
const MARKER_AFTER: Duration = Duration::from_millis(500);
/// A writer that waits for each commit is back within this time. Sleeping meanwhile would take longer than that.
const BACK_SOON: Duration = Duration::from_micros(100);
const DROP_CACHE_AFTER: Duration = Duration::from_secs(10);

/// It can be sent to the thread that is to run it.
pub(crate) struct Committer {
    shared: Arc<Shared>,
    handover: Arc<Handover>,
    next_frame: u64,
}

impl Committer {
    pub(super) fn new(shared: Arc<Shared>, handover: Arc<Handover>, next_frame: u64) -> Committer {
        Committer { shared, handover, next_frame }
    }

    /// Returns once the store is closed and everything submitted is durable.
    pub async fn run(self, disk: impl Disk) -> Result<(), Error> {
        let (shared, handover) = (&*self.shared, &*self.handover);
        let mut log = LogEnd {
            shared,
            handover,
            disk: &disk,
            current: None,
            next_frame: self.next_frame,
            written_batches: 0,
            in_flight: VecDeque::new(),
            left: VecDeque::new(),
            needs_marker: false,
            last_write: Instant::now(),
            idle_since: None,
            was_back_soon: false,
        };
        // One timer, looked at when it fires: resetting it for each frame would cost more.
        let mut quiet = pin!(sleep_until(Instant::now()));
        let mut timer_is_set = false;
        loop {
            log.linger();
            while log.start_frame() {}
            let closing = log.in_flight.is_empty() && {
                let queue = shared.queue.lock();
                queue.closed && queue.batches.is_empty()
            };
            if closing && !log.start_marker() {
                return Ok(());
            }
            if log.needs_marker && (!timer_is_set || quiet.deadline() > log.last_write + MARKER_AFTER) {
                quiet.as_mut().reset(log.last_write + MARKER_AFTER);
                timer_is_set = true;
            }
            let has_writes = !log.in_flight.is_empty();
            tokio::select! {
                biased;
                () = log.oldest_write(), if has_writes => log.confirm()?,
                () = shared.queue_changed.notified() => {}
                () = handover.segment_ready.notified(), if log.current.is_none() => {}
                () = &mut quiet, if timer_is_set && !has_writes => match log.rest() {
                    Some(next) => quiet.as_mut().reset(next),
                    None => timer_is_set = false,
                }
            }
        }
    }
}

struct InFlight {
    write: MaybeDone<Pending<Buffer>>,
    frame: Frame,
    segment: SegmentId,
    salt: u64,
    offset: u64,
    batches: u64,
    batch_bytes: usize,
    wakers: Vec<Waker>,
}

/// The end of the log, where frames are added.
struct LogEnd<'a> {
    shared: &'a Shared,
    handover: &'a Handover,
    disk: &'a dyn Disk,
    /// The segment being filled, and the name of its file.
    current: Option<(OpenSegment, String)>,
    next_frame: u64,
    /// How many are on the disk.
    written_batches: u64,
    in_flight: VecDeque<InFlight>,
    /// Segments left behind whose last frames may still be in flight.
    left: VecDeque<FilledSegment>,
    needs_marker: bool,
    last_write: Instant,
    /// Since when nothing has been in flight, and whether the last such pause was short.
    idle_since: Option<Instant>,
    was_back_soon: bool,
}

impl LogEnd<'_> {
    /// Drives every write, and ends when the oldest is done.
    fn oldest_write(&mut self) -> impl Future<Output = ()> {
        std::future::poll_fn(|context| {
            for later in self.in_flight.iter_mut().skip(1) {
                _ = later.write.poll_unpin(context);
            }
            self.in_flight.front_mut().map_or(Poll::Pending, |oldest| oldest.write.poll_unpin(context))
        })
    }

    /// Stays awake for a writer that is likely to be back at once.
    fn linger(&mut self) {
        if !self.was_back_soon || !self.in_flight.is_empty() {
            return;
        }
        // By the system's clock, since a simulated one would stand still.
        let began = std::time::Instant::now();
        while self.shared.pending_bytes.load(Relaxed) == 0 && began.elapsed() < BACK_SOON {
            std::thread::yield_now();
        }
        self.was_back_soon = false;
    }

    /// Does what quiet calls for, and says when to look again.
    fn rest(&mut self) -> Option<Instant> {
        let quiet_for = self.last_write.elapsed();
        if quiet_for < MARKER_AFTER {
            return Some(self.last_write + MARKER_AFTER);
        }
        if self.start_marker() || quiet_for < DROP_CACHE_AFTER {
            return Some(self.last_write + DROP_CACHE_AFTER);
        }
        *self.shared.cache.write() = Default::default();

        None
    }

    /// The bytes of batches that fit the current segment, moving on if `needed` would not.
    fn room(&mut self, needed: usize) -> Option<usize> {
        loop {
            if let Some((segment, _)) = &self.current {
                let room = ((self.shared.options.segment_bytes - segment.offset) as usize).checked_sub(frame::OVERHEAD);
                if room.is_some_and(|room| room >= needed) && !self.handover.is_to_be_left(segment.id) {
                    return room;
                }
                self.left.push_back(FilledSegment { id: segment.id, next_frame: self.next_frame });
                self.current = None;
                self.hand_over_filled();
            }
            let segment = self.handover.take_ready()?;
            self.current = Some((segment, FileName::Log(segment.id).to_string()));
        }
    }

    fn start_frame(&mut self) -> bool {
        if self.in_flight.len() >= IN_FLIGHT_MAX {
            return false;
        }
        let shared = self.shared;
        let in_flight_bytes: usize = self.in_flight.iter().map(|write| write.batch_bytes).sum();
        let mut queue = shared.queue.lock();
        // The more the device has to do already, the longer a frame can go on filling for free.
        let worth_a_write = (in_flight_bytes / 2).clamp(WORTH_A_WRITE_BYTES, FRAME_BYTES);
        if (self.in_flight.len() >= IN_FLIGHT_OF_ANY_SIZE || queue.is_gathering)
            && shared.pending_bytes.load(Relaxed) - in_flight_bytes < worth_a_write
        {
            return false;
        }
        let Some(first) = queue.batches.front().map(|first| first.batch.bytes()) else { return false };
        let Some(room) = self.room(first) else { return false };
        let limit = room.min((FRAME_BYTES - frame::OVERHEAD).max(first));
        let mut bytes = 0;
        let fitting = queue.batches.iter().take_while(|next| {
            bytes += next.batch.bytes();
            bytes <= limit
        });
        let count = fitting.count();
        let submitted = queue.batches.drain(..count).collect();
        drop(queue);
        self.write(submitted);
        self.needs_marker = true;
        true
    }

    fn start_marker(&mut self) -> bool {
        let starts = std::mem::take(&mut self.needs_marker) && self.room(0).is_some();
        if starts {
            self.write(Vec::new());
        }
        starts
    }

    fn write(&mut self, submitted: Vec<Submitted>) {
        let stamp = Stamp { sequence: self.next_frame, durable_below: self.durable_below() };
        let (segment, file) = self.current.as_mut().expect("room was made");
        let (count, batch_bytes) = (submitted.len() as u64, submitted.iter().map(|next| next.batch.bytes()).sum());
        let mut wakers = Vec::new();
        let mut batches: Vec<_> = submitted
            .into_iter()
            .map(|Submitted { batch, waker }| {
                wakers.extend(waker);
                batch
            })
            .collect();
        let (frame, buffer) = frame::encode(&mut batches, stamp, segment.salt, segment.offset);
        let (write, offset) = (maybe_done(self.disk.write(file, segment.offset, buffer)), segment.offset);
        segment.offset += frame.length as u64;
        self.in_flight.push_back(InFlight {
            write,
            frame,
            segment: segment.id,
            salt: segment.salt,
            offset,
            batches: count,
            batch_bytes,
            wakers,
        });
        self.next_frame += 1;
        self.last_write = Instant::now();
        self.was_back_soon = self
            .idle_since
            .take()
            .is_some_and(|since| (Duration::from_nanos(1)..BACK_SOON).contains(&(self.last_write - since)));
        if batches.iter().any(|batch| !batch.is_unhurried) {
            self.shared.traffic.note_commit(self.last_write, self.shared.pending_bytes.load(Relaxed));
        }
    }

    fn durable_below(&self) -> u64 {
        self.next_frame - self.in_flight.len() as u64
    }

    fn confirm(&mut self) -> Result<(), Error> {
        let shared = self.shared;
        while let Some(written) =
            self.in_flight.front_mut().and_then(|oldest| Pin::new(&mut oldest.write).take_output())
        {
            let mut done = self.in_flight.pop_front().expect("just looked at");
            let buffer = written.map_err(|cause| Error::io(format!("write {}", FileName::Log(done.segment)), cause))?;
            shared.cache.write().push(done.segment, done.offset, buffer, shared.options.cache_bytes);
            self.handover.note_applying(done.frame.stamp.sequence + 1);
            shared.layout.write().apply(done.segment, &done.frame);
            shared.meters.written_bytes.fetch_add(done.frame.length as u64, Relaxed);
            shared.meters.frames.fetch_add(1, Relaxed);
            shared.pending_bytes.fetch_sub(done.batch_bytes, Relaxed);
            if done.offset == BLOCK as u64 {
                shared.written_in_left_segments.store(self.written_batches, Relaxed);
            }
            self.written_batches += done.batches;
            self.pass_on(&mut done);
            if !done.frame.releases.is_empty() {
                self.handover.reclaim_due.notify_one();
            }
        }
        if self.in_flight.is_empty() {
            shared.traffic.note_nothing_in_flight();
            self.idle_since = Some(Instant::now());
        }
        shared.progress.notify_waiters();
        self.hand_over_filled();
        Ok(())
    }

    /// Has a frame that is on the disk uploaded, and confirms its batches unless they have to wait for that.
    fn pass_on(&self, done: &mut InFlight) {
        let (shared, batches) = (self.shared, self.written_batches);
        let mut is_durable = true;
        if let Some(remote) = &shared.remote {
            is_durable = remote.bucket.durability == Durability::Disk;
            let (length, first_frame) = (done.frame.length as u64, done.frame.stamp.sequence);
            let InFlight { segment, salt, offset, .. } = *done;
            let run = FrameRun { segment, salt, offset, length, first_frame, next_frame: first_frame + 1 };
            let batch_frame_bytes = if done.batches > 0 { length } else { 0 };
            let wakers = if is_durable { Vec::new() } else { std::mem::take(&mut done.wakers) };
            remote.backlog.add(batch_frame_bytes, 0);
            remote.outbox.add(Parcel { run, batch_frame_bytes, batches, wakers }, shared.options.object_bytes());
        }
        if is_durable {
            shared.durable.store(batches, Release);
            done.wakers.drain(..).for_each(Waker::wake);
        }
    }

    fn hand_over_filled(&mut self) {
        let durable_below = self.durable_below();
        while let Some(filled) = self.left.pop_front_if(|segment| segment.next_frame <= durable_below) {
            self.handover.add_filled(filled);
        }
    }
}
