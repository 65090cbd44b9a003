//! The one limit on the memory of all message buffers, and how it is shared out.
//!
//! Each use has a part of its own, so that none can starve another: consumers that stop reading do
//! not stop producers, and nothing stops an acknowledgement.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::budget::{Budget, Share};
use crate::wire::outbox::{OutputMemory, WINDOW_BYTES_MAX};

pub const MEMORY_BYTES_MIN: u64 = 32 << 20;
pub const MEMORY_BYTES_MAX: u64 = 1 << 40;
/// However short memory is, a connection may have this much unsent.
const WINDOW_BYTES_MIN: usize = 16 << 10;

/// For each of the store's two caches, and for its writes under way.
pub fn store_part_bytes(limit: u64) -> usize {
    (limit / 16) as usize
}

/// Memory that is given back when this is dropped.
pub type Reservation = OwnedSemaphorePermit;

/// Memory that is waited for, in order of arrival.
struct Pool {
    free: Arc<Semaphore>,
    size: u64,
}

impl Pool {
    fn new(size: u64) -> Pool {
        Pool { free: Arc::new(Semaphore::new(size as usize)), size }
    }

    fn left(&self) -> u64 {
        self.free.available_permits() as u64
    }

    /// More than the pool has takes all of it.
    fn reserve(&self, bytes: u64) -> impl Future<Output = Reservation> + use<> {
        let reserving = self.free.clone().acquire_many_owned(bytes.min(self.size).try_into().unwrap_or(u32::MAX));
        async { reserving.await.expect("a pool is never closed") }
    }
}

pub struct Memory {
    /// Large frames, from their first byte until the store has them.
    frames: Pool,
    /// The buffers into which connections read everything else.
    read_buffers: Arc<Budget>,
    /// What has been read from the disk, until it has been written to a socket or is dropped.
    payloads: Pool,
    output: Arc<Budget>,
    /// Sends that wait for a backlog to shrink.
    held_sends: Arc<Budget>,
}

impl Memory {
    /// The store has the other three sixteenths.
    pub fn new(limit: u64) -> Arc<Memory> {
        Arc::new(Memory {
            frames: Pool::new(limit / 4),
            read_buffers: Budget::new(limit / 16),
            payloads: Pool::new(limit / 4),
            output: Budget::new(limit / 8),
            held_sends: Budget::new(limit / 8),
        })
    }

    pub fn reserve_frame(&self, bytes: usize) -> impl Future<Output = Reservation> + use<> {
        self.frames.reserve(bytes as u64)
    }

    pub fn read_buffer(&self) -> Share {
        self.read_buffers.share()
    }

    pub async fn reserve_payloads(&self, bytes: u64) -> Reservation {
        self.payloads.reserve(bytes).await
    }

    pub fn room_for_payloads(&self) -> u64 {
        self.payloads.left()
    }

    pub fn held_sends(&self) -> Share {
        self.held_sends.share()
    }

    /// Without the store's part. A large entry that was read for a socket counts twice.
    pub fn used_bytes(&self) -> u64 {
        let reserved = [&self.frames, &self.payloads].map(|pool| pool.size - pool.left());
        let counted = [&self.read_buffers, &self.output, &self.held_sends].map(|budget| budget.used());
        reserved.iter().chain(&counted).sum()
    }
}

impl OutputMemory for Memory {
    fn change_charge(&self, from: usize, to: usize) {
        self.output.change(from as u64, to as u64);
    }

    fn window(&self) -> usize {
        (self.output.left() as usize / 16).clamp(WINDOW_BYTES_MIN, WINDOW_BYTES_MAX)
    }

    fn is_short(&self) -> bool {
        self.output.left() < self.output.limit / 2 || self.payloads.left() < self.payloads.size / 4
    }
}
