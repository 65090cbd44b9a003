//! Aligned memory for direct I/O, pooled so that the write path neither allocates nor faults.

use std::ops::{Deref, DerefMut};

use parking_lot::Mutex;

use crate::format::BLOCK;

/// The most memory that unused buffers keep.
const POOL_BYTES: usize = 12 << 20;
const POOLED_CAPACITY_MAX: usize = 2 << 20;

struct Pool {
    /// Indexed by the base-2 logarithm of the capacity.
    free: [Vec<Vec<u8>>; POOLED_CAPACITY_MAX.ilog2() as usize + 1],
    bytes: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { free: [const { Vec::new() }; _], bytes: 0 });

/// Bytes that start on a 4 KiB boundary and stay where they are when the `Buffer` moves.
pub struct Buffer {
    memory: Vec<u8>,
    start: usize,
    length: usize,
}

impl Buffer {
    /// A buffer of `length` bytes, with whatever an earlier use left in them.
    pub(crate) fn new(length: usize) -> Buffer {
        let memory = if length > POOLED_CAPACITY_MAX {
            vec![0; length + BLOCK]
        } else {
            let capacity = length.next_power_of_two().max(BLOCK);
            let mut pool = POOL.lock();
            let pooled = pool.free[capacity.ilog2() as usize].pop();
            pool.bytes -= pooled.as_ref().map_or(0, Vec::len);
            drop(pool);
            pooled.unwrap_or_else(|| vec![0; capacity + BLOCK])
        };
        let start = memory.as_ptr().addr().next_multiple_of(BLOCK) - memory.as_ptr().addr();
        Buffer { memory, start, length }
    }

    /// `contents`, and zeros up to the next block boundary.
    pub(crate) fn padded(contents: &[u8]) -> Buffer {
        let mut buffer = Buffer::new(contents.len().next_multiple_of(BLOCK));
        let (head, tail) = buffer.split_at_mut(contents.len());
        head.copy_from_slice(contents);
        tail.fill(0);
        buffer
    }

    /// Shortens the buffer, after a read that met the end of the file.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.memory.len()
    }

    /// Gives unused buffers back to the allocator.
    pub(crate) fn empty_pool() {
        let mut pool = POOL.lock();
        pool.free.iter_mut().for_each(Vec::clear);
        pool.bytes = 0;
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let capacity = self.memory.len() - BLOCK;
        let mut pool = POOL.lock();
        if capacity <= POOLED_CAPACITY_MAX && pool.bytes + self.memory.len() <= POOL_BYTES {
            pool.bytes += self.memory.len();
            pool.free[capacity.ilog2() as usize].push(std::mem::take(&mut self.memory));
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.memory[self.start..self.start + self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..self.start + self.length]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
