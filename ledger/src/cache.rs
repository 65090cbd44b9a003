//! The newest durable frames, kept in the very buffers that were written, for readers at the tail.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::disk::Buffer;
use crate::format::ENTRY_CHECKSUM_BYTES;
use crate::types::{Place, SegmentId};

struct CachedFrame {
    start: (SegmentId, u64),
    bytes: Bytes,
    memory_bytes: usize,
}

#[derive(Default)]
pub(crate) struct TailCache {
    /// In the order written, which is that of `start`.
    frames: VecDeque<CachedFrame>,
    memory_bytes: usize,
}

impl TailCache {
    pub fn push(&mut self, segment: SegmentId, offset: u64, frame: Buffer, limit: usize) {
        let memory_bytes = frame.memory_bytes();
        self.memory_bytes += memory_bytes;
        self.frames.push_back(CachedFrame { start: (segment, offset), bytes: Bytes::from_owner(frame), memory_bytes });
        while self.memory_bytes > limit
            && let Some(oldest) = self.frames.pop_front()
        {
            self.memory_bytes -= oldest.memory_bytes;
        }
    }

    pub fn payload(&self, segment: SegmentId, place: Place) -> Option<Bytes> {
        let offset = u64::from(place.offset);
        let after = self.frames.partition_point(|frame| frame.start <= (segment, offset));
        let frame = self.frames.get(after.checked_sub(1)?).filter(|frame| frame.start.0 == segment)?;
        let start = (offset - frame.start.1) as usize + ENTRY_CHECKSUM_BYTES;
        let end = start + place.length as usize;
        (end <= frame.bytes.len()).then(|| frame.bytes.slice(start..end))
    }
}
