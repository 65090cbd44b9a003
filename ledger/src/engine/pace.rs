//! Sharing the device between commits and all other work.
//!
//! A commit waits behind whatever the device was given before it. So while the log is being written,
//! other work goes in steps no larger than what commits wait behind anyway: their own queue.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Engine;
use crate::Error;
use crate::disk::{Buffer, Change};
use crate::format::{BLOCK, FileName};

/// The log counts as being written for this long after a commit.
const RECENT: Duration = Duration::from_millis(10);
/// The smallest step is this part of a segment: 256 KiB by default.
const STEPS_PER_SEGMENT_MAX: u64 = 128;
const STEP_BYTES_MIN: usize = 16 << 10;
const STEP_BYTES_MAX: usize = 8 << 20;
const WRITE_BYTES_MAX: usize = 2 << 20;

impl Engine {
    fn smallest_step(&self) -> usize {
        ((self.segment_bytes() / STEPS_PER_SEGMENT_MAX) as usize).clamp(STEP_BYTES_MIN, STEP_BYTES_MAX)
    }

    /// How many bytes other work may give the device now.
    pub(super) fn step_bytes(&self) -> usize {
        let queued = self.shared.pending_bytes.load(Relaxed);
        if queued == 0 && self.last_commit.get().is_none_or(|last| last.elapsed() > RECENT) {
            return STEP_BYTES_MAX;
        }
        queued.clamp(self.smallest_step(), STEP_BYTES_MAX).next_multiple_of(BLOCK)
    }

    /// Lets a small commit that is under way finish, so that it meets one step at most.
    pub(super) async fn give_way(&self) {
        if self.is_writing.get() && self.shared.pending_bytes.load(Relaxed) < self.smallest_step() {
            self.shared.progress.notified().await;
        }
    }

    /// Writes durably, a step at a time.
    pub(super) async fn write(&self, file: FileName, mut offset: u64, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            self.give_way().await;
            let (piece, rest) = bytes.split_at(bytes.len().min(self.step_bytes()).min(WRITE_BYTES_MAX));
            let written = self.disk.write(&file.to_string(), offset, Buffer::padded(piece)).await;
            written.map_err(|cause| Error::io(format!("write {file}"), cause))?;
            self.shared.meters.written_bytes.fetch_add(piece.len().next_multiple_of(BLOCK) as u64, Relaxed);
            (offset, bytes) = (offset + piece.len() as u64, rest);
        }
        Ok(())
    }

    /// Frees bytes of a file a step at a time: a drive that is told of them stalls in proportion.
    pub(super) async fn punch(&self, file: FileName, mut hole: Range<u64>) -> Result<(), Error> {
        while !hole.is_empty() {
            self.give_way().await;
            let end = hole.end.min(hole.start + self.step_bytes() as u64);
            self.change(Change::Punch(file.to_string(), hole.start..end)).await?;
            hole.start = end;
        }
        Ok(())
    }
}
