//! What passes between the committer's thread and the rest of the engine.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::format::manifest::SegmentRecord;
use crate::types::SegmentId;

/// A segment that the manifest lists as open.
#[derive(Clone, Copy)]
pub(super) struct OpenSegment {
    pub id: SegmentId,
    pub salt: u64,
    /// Of its next frame.
    pub offset: u64,
}

/// An open segment whose frames are all durable and which takes no more.
#[derive(Clone, Copy)]
pub(super) struct FilledSegment {
    pub id: SegmentId,
    pub next_frame: u64,
}

/// An edit that the manifest has, and the bucket is to get.
pub(super) struct Recorded {
    pub encoded: Vec<u8>,
    pub manifest_sequence: u64,
    pub first_open_frame: u64,
    /// It knows of no frame from this one on.
    pub frames: u64,
    /// Its segments that are not open, each with what it adds to the backlog of uploads.
    pub sealed: Vec<(SegmentRecord, u64)>,
    pub removed: Vec<SegmentId>,
    /// It does more than list empty segments.
    pub is_worth_a_checkpoint: bool,
}

#[derive(Default)]
pub(super) struct Handover {
    recorded: Mutex<VecDeque<Recorded>>,
    was_recorded: Notify,
    /// The layout has had no frame from this one on.
    applied_frames: AtomicU64,
    to_leave: AtomicU64,
    pub eviction_due: Notify,
    ready: Mutex<VecDeque<OpenSegment>>,
    filled: Mutex<Vec<FilledSegment>>,
    pub segment_ready: Notify,
    pub upkeep_due: Notify,
    pub reclaim_due: Notify,
}

impl Handover {
    pub fn add_recorded(&self, edit: Recorded) {
        self.recorded.lock().push_back(edit);
        self.was_recorded.notify_one();
    }

    pub async fn next_recorded(&self) -> Recorded {
        loop {
            if let Some(edit) = self.recorded.lock().pop_front() {
                return edit;
            }
            self.was_recorded.notified().await;
        }
    }

    /// Before the layout gets them. Its lock orders this with whoever then looks at it.
    pub fn note_applying(&self, next_frame: u64) {
        self.applied_frames.store(next_frame, Relaxed);
    }

    pub fn applied_frames(&self) -> u64 {
        self.applied_frames.load(Relaxed)
    }

    /// Has the log's next frame go to another segment.
    pub fn ask_to_leave(&self, id: SegmentId) {
        self.to_leave.store(id, Relaxed);
    }

    pub fn is_to_be_left(&self, id: SegmentId) -> bool {
        self.to_leave.load(Relaxed) == id
    }

    pub fn add_ready(&self, segment: OpenSegment) {
        self.ready.lock().push_back(segment);
        self.segment_ready.notify_one();
    }

    pub fn ready_count(&self) -> usize {
        self.ready.lock().len()
    }

    pub fn take_ready(&self) -> Option<OpenSegment> {
        let segment = self.ready.lock().pop_front()?;
        self.upkeep_due.notify_one();
        Some(segment)
    }

    pub fn add_filled(&self, segment: FilledSegment) {
        self.filled.lock().push(segment);
        self.upkeep_due.notify_one();
    }

    pub fn take_filled(&self) -> Vec<FilledSegment> {
        std::mem::take(&mut self.filled.lock())
    }
}
