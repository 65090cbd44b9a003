//! How much commits need of the device, which decides how much all other work may take.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The log is quiet once nobody has waited for a commit for this long.
const QUIET_AFTER: Duration = Duration::from_millis(100);
/// Traffic is heavy while commits wait behind this much of their own anyway.
pub(crate) const HEAVY_QUEUE_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Load {
    Quiet,
    /// Small commits, each of which would notice any other work.
    Light,
    /// With about this much in their queue.
    Heavy(usize),
}

#[derive(Default)]
struct Recent {
    last_commit: Option<Instant>,
    queue_bytes: usize,
    is_writing: bool,
}

#[derive(Default)]
pub(crate) struct Traffic(Mutex<Recent>);

impl Traffic {
    /// For a frame that someone waits for, with all that is on its way to the disk.
    pub fn note_commit(&self, now: Instant, queue_bytes: usize) {
        let recent = &mut *self.0.lock();
        recent.queue_bytes = (3 * recent.queue_bytes + queue_bytes) / 4;
        (recent.last_commit, recent.is_writing) = (Some(now), true);
    }

    pub fn note_nothing_in_flight(&self) {
        self.0.lock().is_writing = false;
    }

    pub fn is_writing(&self) -> bool {
        self.0.lock().is_writing
    }

    pub fn load(&self) -> Load {
        let recent = self.0.lock();
        match recent.last_commit {
            Some(last) if last.elapsed() < QUIET_AFTER && recent.queue_bytes >= HEAVY_QUEUE_BYTES => {
                Load::Heavy(recent.queue_bytes)
            }
            Some(last) if last.elapsed() < QUIET_AFTER => Load::Light,
            _ => Load::Quiet,
        }
    }
}
