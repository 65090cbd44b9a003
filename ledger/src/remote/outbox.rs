//! The frames that are on the disk and wait to be uploaded. It holds where they are, not their bytes.

use std::collections::VecDeque;
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::format::bucket::FrameRun;

/// What becomes one log object.
#[derive(Default)]
pub(crate) struct Parcel {
    pub run: FrameRun,
    /// Its length without the frames that only vouch for others.
    pub batch_frame_bytes: u64,
    /// How many batches there have been up to its end.
    pub batches: u64,
    /// Those who wait for the upload.
    pub wakers: Vec<Waker>,
}

#[derive(Default)]
struct Waiting {
    parcels: VecDeque<Parcel>,
    /// Frames from this one on can wait for others, however long that takes.
    wanted_below: u64,
}

impl Waiting {
    fn urgency(&self) -> Urgency {
        match self.parcels.front() {
            Some(_) if self.parcels.len() > 1 => Urgency::Full,
            Some(only) if only.run.first_frame < self.wanted_below => Urgency::Wanted,
            _ => Urgency::None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    None,
    /// The first parcel is to go soon, and grows until then.
    Wanted,
    Full,
}

#[derive(Default)]
pub(crate) struct Outbox {
    waiting: Mutex<Waiting>,
    /// Signalled when there may be something to upload.
    pub changed: Notify,
}

impl Outbox {
    fn change(&self, change: impl FnOnce(&mut Waiting)) {
        let mut waiting = self.waiting.lock();
        let before = waiting.urgency();
        change(&mut waiting);
        let has_changed = waiting.urgency() != before;
        drop(waiting);
        if has_changed {
            self.changed.notify_one();
        }
    }

    /// Adds the log's next frame.
    pub fn add(&self, mut frame: Parcel, parcel_bytes_max: u64) {
        self.change(|waiting| {
            if frame.batch_frame_bytes > 0 {
                waiting.wanted_below = frame.run.next_frame;
            }
            let has_room = |last: &&mut Parcel| {
                last.run.segment == frame.run.segment && last.run.length + frame.run.length <= parcel_bytes_max
            };
            let Some(last) = waiting.parcels.back_mut().filter(has_room) else {
                return waiting.parcels.push_back(frame);
            };
            last.run.length += frame.run.length;
            last.batch_frame_bytes += frame.batch_frame_bytes;
            (last.run.next_frame, last.batches) = (frame.run.next_frame, frame.batches);
            last.wakers.append(&mut frame.wakers);
        });
    }

    pub fn want_below(&self, frame: u64) {
        self.change(|waiting| waiting.wanted_below = waiting.wanted_below.max(frame));
    }

    pub fn urgency(&self) -> Urgency {
        self.waiting.lock().urgency()
    }

    pub fn take(&self) -> Option<Parcel> {
        self.waiting.lock().parcels.pop_front()
    }
}
