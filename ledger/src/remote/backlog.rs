//! How far the uploads are behind, and when writers have to wait for them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Uploads that get nowhere for this long have stalled.
pub(crate) const STALL: Duration = Duration::from_secs(10);
/// While space is short, one part in this many of what is uploaded goes to catching up.
const CATCHING_UP: u64 = 8;

/// While local space is short, the backlog may not grow.
struct Shortage {
    since: Instant,
    bytes_max: u64,
}

struct State {
    frame_bytes: u64,
    /// Of the files that a start has found on the disk alone.
    file_bytes: u64,
    last_progress: Instant,
    shortage: Option<Shortage>,
}

pub(crate) struct Backlog {
    state: Mutex<State>,
    frame_bytes_max: u64,
    /// This much may always be under way.
    bytes_min: u64,
}

impl Backlog {
    pub fn new(frame_bytes_max: u64, bytes_min: u64) -> Backlog {
        let state = State { frame_bytes: 0, file_bytes: 0, last_progress: Instant::now(), shortage: None };
        Backlog { state: Mutex::new(state), frame_bytes_max, bytes_min }
    }

    pub fn bytes(&self) -> u64 {
        let state = self.state.lock();
        state.frame_bytes + state.file_bytes
    }

    pub fn add(&self, frame_bytes: u64, file_bytes: u64) {
        let mut state = self.state.lock();
        state.frame_bytes += frame_bytes;
        state.file_bytes += file_bytes;
    }

    pub fn note_uploaded(&self, frame_bytes: u64, file_bytes: u64) {
        let mut state = self.state.lock();
        state.frame_bytes -= frame_bytes;
        state.file_bytes -= file_bytes;
        state.last_progress = Instant::now();
        if let Some(Shortage { bytes_max, .. }) = &mut state.shortage {
            *bytes_max = bytes_max.saturating_sub((frame_bytes + file_bytes) / CATCHING_UP);
        }
    }

    pub fn last_progress(&self) -> Instant {
        self.state.lock().last_progress
    }

    /// Returns whether space has been short for a while, with no upload to help.
    pub fn note_space(&self, is_short: bool) -> bool {
        let state = &mut *self.state.lock();
        if !is_short {
            state.shortage = None;
            return false;
        }
        let bytes_max = state.frame_bytes + state.file_bytes;
        let shortage = state.shortage.get_or_insert(Shortage { since: Instant::now(), bytes_max });
        shortage.since.max(state.last_progress).elapsed() >= STALL
    }

    pub fn is_short_of_space(&self) -> bool {
        self.state.lock().shortage.is_some()
    }

    /// Once the store `is_full`, writers are not held for lack of space, so that they can be refused.
    pub fn has_room(&self, is_full: bool) -> bool {
        let state = self.state.lock();
        let is_spent = |it: &Shortage| state.frame_bytes + state.file_bytes >= it.bytes_max.max(self.bytes_min);
        state.frame_bytes <= self.frame_bytes_max && (is_full || !state.shortage.as_ref().is_some_and(is_spent))
    }
}
