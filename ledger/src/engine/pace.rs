//! Sharing the device between commits and all other work.
//!
//! A commit waits behind whatever the device was given before it. So other work goes in steps. Under heavy
//! traffic a step is as large as what commits wait behind anyway: their own queue. Under light traffic steps
//! are small and go one at a time, each straight after a commit, when the next one is furthest off.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout};

use crate::format::BLOCK;
use crate::shared::Shared;
use crate::traffic::{HEAVY_QUEUE_BYTES, Load};

const STEP_BYTES_MIN: usize = 256 << 10;
const STEP_BYTES_MAX: usize = 8 << 20;
/// Steps grow so that the space that is owed comes back in about this many.
const STEPS_FOR_DEBT: u64 = 4096;
/// After a step the device is left alone for so many times as long as that took, but no longer than this.
const REST_FACTOR: u32 = 3;
const REST_MAX: Duration = Duration::from_millis(3);
/// A step goes by itself if no commit comes for this long.
const COMMIT_WAIT: Duration = Duration::from_millis(1);

/// Who has space to give back.
#[derive(Clone, Copy)]
pub(super) enum Debtor {
    Waste,
    Trash,
}

pub(super) struct Pace {
    shared: Arc<Shared>,
    /// When the next step may be taken under light traffic.
    next_step: Mutex<Instant>,
    /// For each debtor, the most that it has owed since it last owed nothing.
    debts: [Cell<u64>; 2],
}

/// Drop it when the step is done.
pub(super) struct Step<'a> {
    pub bytes: usize,
    turn: Option<(MutexGuard<'a, Instant>, Instant)>,
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        if let Some((next_step, began)) = &mut self.turn {
            let now = Instant::now();
            **next_step = now + ((now - *began) * REST_FACTOR).min(REST_MAX);
        }
    }
}

impl Pace {
    pub fn new(shared: Arc<Shared>) -> Pace {
        Pace { shared, next_step: Mutex::new(Instant::now()), debts: Default::default() }
    }

    pub fn load(&self) -> Load {
        let queue_bytes = self.shared.pending_bytes.load(Relaxed);
        match self.shared.traffic.load() {
            // The log may be waiting for a segment, and then there is no commit to tell of its queue.
            Load::Light if queue_bytes >= HEAVY_QUEUE_BYTES => Load::Heavy(queue_bytes),
            load => load,
        }
    }

    pub fn set_debt(&self, debtor: Debtor, bytes: u64) {
        self.debts[debtor as usize].update(|most| if bytes == 0 { 0 } else { most.max(bytes) });
    }

    /// How many bytes readers may have the device work on now.
    pub fn read_bytes(&self) -> usize {
        match self.load() {
            Load::Quiet => STEP_BYTES_MAX,
            Load::Light => STEP_BYTES_MIN,
            Load::Heavy(queue_bytes) => queue_bytes.min(STEP_BYTES_MAX),
        }
    }

    /// Lets a small commit that is under way finish, so that it meets one read at most.
    pub async fn give_way(&self) {
        let progress = self.shared.progress.notified();
        if self.load() == Load::Light && self.shared.traffic.is_writing() {
            progress.await;
        }
    }

    /// Waits for the turn of work that nobody is waiting for.
    pub async fn step(&self) -> Step<'_> {
        let debt = self.debts.iter().map(Cell::get).max().unwrap_or(0);
        let bytes = self.read_bytes().max((debt / STEPS_FOR_DEBT) as usize).min(STEP_BYTES_MAX).next_multiple_of(BLOCK);
        if self.load() != Load::Light || self.shared.full.load(Relaxed) {
            return Step { bytes, turn: None };
        }
        let next_step = self.next_step.lock().await;
        loop {
            _ = timeout(COMMIT_WAIT, self.shared.progress.notified()).await;
            if Instant::now() >= *next_step {
                return Step { bytes, turn: Some((next_step, Instant::now())) };
            }
        }
    }
}
