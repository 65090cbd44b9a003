//! Aligned memory for direct I/O, pooled so that the write path neither allocates nor faults.

use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapMut};
use parking_lot::Mutex;

use crate::format::BLOCK;

/// The most memory that unused buffers keep.
const POOL_BYTES: usize = 12 << 20;
const HUGE_PAGE: usize = 2 << 20;

/// Somewhat more than its capacity, so that an aligned start lies within it.
enum Memory {
    Heap(Vec<u8>),
    /// In small pages, a large write has more pieces than a device takes in one request.
    HugePages(MmapMut),
}

impl Memory {
    fn new(capacity: usize) -> Memory {
        let mapped = (capacity >= HUGE_PAGE).then(|| MmapMut::map_anon(capacity + HUGE_PAGE).ok()).flatten();
        mapped
            .filter(|mapped| mapped.advise(Advice::HugePage).is_ok())
            .map_or_else(|| Memory::Heap(vec![0; capacity + BLOCK]), Memory::HugePages)
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Memory::Heap(bytes) => bytes,
            Memory::HugePages(bytes) => bytes,
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Memory::Heap(bytes) => bytes,
            Memory::HugePages(bytes) => bytes,
        }
    }

    fn aligned_start(&self) -> usize {
        let address = self.bytes().as_ptr().addr();
        address.next_multiple_of(if matches!(self, Memory::Heap(_)) { BLOCK } else { HUGE_PAGE }) - address
    }
}

struct Pool {
    /// Indexed by the base-2 logarithm of the capacity.
    free: [Vec<Memory>; HUGE_PAGE.ilog2() as usize + 1],
    bytes: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { free: [const { Vec::new() }; _], bytes: 0 });

/// Bytes that start on a 4 KiB boundary and stay where they are when the `Buffer` moves.
pub struct Buffer {
    memory: Memory,
    capacity: usize,
    start: usize,
    length: usize,
}

impl Buffer {
    /// A buffer of `length` bytes, with whatever an earlier use left in them.
    pub(crate) fn new(length: usize) -> Buffer {
        let (capacity, pooled) = if length > HUGE_PAGE {
            (length.next_multiple_of(HUGE_PAGE), None)
        } else {
            let (capacity, mut pool) = (length.next_power_of_two().max(BLOCK), POOL.lock());
            (capacity, pool.free[capacity.ilog2() as usize].pop().inspect(|_| pool.bytes -= capacity))
        };
        let memory = pooled.unwrap_or_else(|| Memory::new(capacity));
        Buffer { start: memory.aligned_start(), memory, capacity, length }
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
        self.capacity + BLOCK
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
        let mut pool = POOL.lock();
        if self.capacity <= HUGE_PAGE && pool.bytes + self.capacity <= POOL_BYTES {
            pool.bytes += self.capacity;
            pool.free[self.capacity.ilog2() as usize]
                .push(std::mem::replace(&mut self.memory, Memory::Heap(Vec::new())));
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.memory.bytes()[self.start..self.start + self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory.bytes_mut()[self.start..self.start + self.length]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
