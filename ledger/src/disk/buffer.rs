//! Aligned memory for direct I/O, pooled so that the write path neither allocates nor faults.

use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapMut};
use parking_lot::Mutex;

use crate::format::BLOCK;

/// The most memory that unused buffers keep.
const POOL_BYTES: usize = 16 << 20;
const HUGE_PAGE: usize = 2 << 20;
const CLASSES: usize = HUGE_PAGE.ilog2() as usize + 1;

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
    free: [Vec<Memory>; CLASSES],
    /// When a buffer of each capacity was last asked for, counted in requests.
    last_wanted: [u64; CLASSES],
    requests: u64,
    bytes: usize,
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { free: [const { Vec::new() }; _], last_wanted: [0; _], requests: 0, bytes: 0 });

impl Pool {
    fn take(&mut self, capacity: usize) -> Option<Memory> {
        let class = capacity.ilog2() as usize;
        self.requests += 1;
        self.last_wanted[class] = self.requests;
        self.free[class].pop().inspect(|_| self.bytes -= capacity)
    }

    /// Returns what has no room: that of the capacities that have been out of use for longest.
    fn put(&mut self, memory: Memory, capacity: usize) -> Vec<Memory> {
        self.free[capacity.ilog2() as usize].push(memory);
        self.bytes += capacity;
        let mut surplus = Vec::new();
        while self.bytes > POOL_BYTES
            && let Some(class) =
                (0..CLASSES).filter(|&it| !self.free[it].is_empty()).min_by_key(|&it| self.last_wanted[it])
        {
            surplus.extend(self.free[class].pop());
            self.bytes -= 1 << class;
        }
        surplus
    }
}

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
            let capacity = length.next_power_of_two().max(BLOCK);
            (capacity, POOL.lock().take(capacity))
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

    /// Gives back the buffers of each capacity that nobody has asked for since `mark`. Returns the next mark.
    pub(crate) fn trim_pool(mark: u64) -> u64 {
        // Freed outside the lock.
        let mut surplus = Vec::new();
        let mut pool = POOL.lock();
        for class in 0..CLASSES {
            if pool.last_wanted[class] <= mark {
                pool.bytes -= pool.free[class].len() << class;
                surplus.append(&mut pool.free[class]);
            }
        }
        pool.requests
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.capacity <= HUGE_PAGE {
            // Freed outside the lock.
            let _surplus =
                POOL.lock().put(std::mem::replace(&mut self.memory, Memory::Heap(Vec::new())), self.capacity);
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
