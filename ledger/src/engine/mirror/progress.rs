//! How far this epoch has come in the bucket.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use tokio::sync::Notify;

use crate::format::bucket::LogHeader;
use crate::types::SegmentId;

struct SegmentStart {
    segment: SegmentId,
    frame: u64,
    object: u64,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The unbroken prefix of the log ends before this object, and before this frame.
    objects: Cell<u64>,
    frames: Cell<u64>,
    /// The newest checkpoint that is in the bucket, and the newest that the prefix names.
    uploaded_checkpoint: Cell<u64>,
    counted_checkpoint: Cell<u64>,
    /// No opener reads the log below this object.
    collected_below: Cell<u64>,
    /// Of the segments that no checkpoint has as sealed.
    starts: RefCell<VecDeque<SegmentStart>>,
    /// The objects that only name a checkpoint.
    frameless: RefCell<VecDeque<u64>>,
    is_closing: Cell<bool>,
    changed: Notify,
}

impl Progress {
    pub fn new(next_frame: u64) -> Progress {
        Progress { objects: Cell::new(1), frames: Cell::new(next_frame), ..Progress::default() }
    }

    pub fn objects(&self) -> u64 {
        self.objects.get()
    }

    pub fn frames(&self) -> u64 {
        self.frames.get()
    }

    pub fn uploaded_checkpoint(&self) -> u64 {
        self.uploaded_checkpoint.get()
    }

    pub fn counted_checkpoint(&self) -> u64 {
        self.counted_checkpoint.get()
    }

    pub fn collected_below(&self) -> u64 {
        self.collected_below.get()
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.get()
    }

    pub fn close(&self) {
        self.is_closing.set(true);
    }

    pub async fn until(&self, is_reached: impl Fn(&Progress) -> bool) {
        while !is_reached(self) {
            self.changed.notified().await;
        }
    }

    /// For the next object of the prefix.
    pub fn confirm(&self, header: &LogHeader) {
        let (object, run, mut starts) =
            (self.objects.replace(self.objects() + 1), header.run, self.starts.borrow_mut());
        if run.length == 0 {
            self.frameless.borrow_mut().push_back(object);
        } else {
            self.frames.set(run.next_frame);
            if starts.back().is_none_or(|last| last.segment != run.segment) {
                starts.push_back(SegmentStart { segment: run.segment, frame: run.first_frame, object });
            }
        }
        self.counted_checkpoint.set(header.checkpoint);
        self.changed.notify_waiters();
    }

    pub fn note_checkpoint(&self, number: u64) {
        self.uploaded_checkpoint.set(number);
    }

    /// Where an opener starts to read, once all frames below this one lie in sealed segments.
    pub fn first_object_from(&self, frame: u64) -> u64 {
        let mut starts = self.starts.borrow_mut();
        while starts.pop_front_if(|start| start.frame < frame).is_some() {}
        starts.front().map_or(self.objects(), |start| start.object)
    }

    /// Returns the objects below that one that hold no segment's frames.
    pub fn collect_below(&self, object: u64) -> Vec<u64> {
        self.collected_below.set(object);
        self.changed.notify_waiters();
        std::iter::from_fn(|| self.frameless.borrow_mut().pop_front_if(|number| *number < object)).collect()
    }
}
