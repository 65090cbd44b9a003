//! Sharing the device between commits and all other work.
//!
//! A commit waits behind whatever the device was given before it. So while the log is being written,
//! other work goes in steps no larger than what commits wait behind anyway: their own queue.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::handover::Handover;
use crate::format::BLOCK;
use crate::shared::Shared;

/// The log counts as being written for this long after a commit.
const RECENT: Duration = Duration::from_millis(10);
/// The smallest step is this part of a segment: 256 KiB by default.
const STEPS_PER_SEGMENT_MAX: u64 = 128;
const STEP_BYTES_MIN: usize = 16 << 10;
const STEP_BYTES_MAX: usize = 8 << 20;

pub(super) struct Pace {
    shared: Arc<Shared>,
    handover: Arc<Handover>,
}

impl Pace {
    pub fn new(shared: Arc<Shared>, handover: Arc<Handover>) -> Pace {
        Pace { shared, handover }
    }

    fn smallest_step(&self) -> usize {
        ((self.shared.options.segment_bytes / STEPS_PER_SEGMENT_MAX) as usize).clamp(STEP_BYTES_MIN, STEP_BYTES_MAX)
    }

    pub fn is_quiet(&self) -> bool {
        self.shared.pending_bytes.load(Relaxed) == 0
            && self.handover.last_commit.lock().is_none_or(|last| last.elapsed() > RECENT)
    }

    /// How many bytes other work may give the device now.
    pub fn step_bytes(&self) -> usize {
        if self.is_quiet() {
            return STEP_BYTES_MAX;
        }
        self.shared.pending_bytes.load(Relaxed).clamp(self.smallest_step(), STEP_BYTES_MAX).next_multiple_of(BLOCK)
    }

    /// Lets a small commit that is under way finish, so that it meets one step at most.
    pub async fn give_way(&self) {
        let progress = self.shared.progress.notified();
        if self.handover.is_writing.load(SeqCst) && self.shared.pending_bytes.load(Relaxed) < self.smallest_step() {
            progress.await;
        }
    }
}
