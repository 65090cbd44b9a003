//! What passes between the committer's thread and the rest of the engine.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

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

#[derive(Default)]
pub(super) struct Handover {
    ready: Mutex<VecDeque<OpenSegment>>,
    filled: Mutex<Vec<FilledSegment>>,
    pub segment_ready: Notify,
    pub upkeep_due: Notify,
    pub reclaim_due: Notify,
}

impl Handover {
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
