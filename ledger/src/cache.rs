//! What is kept in memory: the newest frames, in the very buffers that were written, and the latest long reads.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use tokio::time::{Duration, Instant};

use crate::disk::Buffer;
use crate::format::{ENTRY_CHECKSUM_BYTES, FileName};
use crate::types::{Place, SegmentId};

struct CachedFrame {
    start: (SegmentId, u64),
    bytes: Bytes,
    memory_bytes: usize,
}

impl CachedFrame {
    fn holds(&self, segment: SegmentId, offset: u64) -> bool {
        self.start.0 == segment && (self.start.1..self.start.1 + self.bytes.len() as u64).contains(&offset)
    }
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

    /// The frames that make up these bytes, if all of them are here.
    pub fn frames(&self, segment: SegmentId, bytes: &Range<u64>) -> Option<Vec<Bytes>> {
        let place_of = |offset| self.frames.partition_point(|frame| frame.start < (segment, offset));
        let frames: Vec<_> =
            self.frames.range(place_of(bytes.start)..place_of(bytes.end)).map(|it| it.bytes.clone()).collect();
        (frames.iter().map(|frame| frame.len() as u64).sum::<u64>() == bytes.end - bytes.start).then_some(frames)
    }

    /// Looks up payloads, fastest if each lies near the one before.
    pub fn reader(&self) -> impl FnMut(SegmentId, Place) -> Option<Bytes> {
        let mut index = self.frames.len().saturating_sub(1);
        move |segment, place| {
            let offset = u64::from(place.offset);
            if !self.frames.get(index)?.holds(segment, offset) {
                index = self.frames.partition_point(|frame| frame.start <= (segment, offset)).saturating_sub(1);
            }
            let frame = Some(&self.frames[index]).filter(|frame| frame.holds(segment, offset))?;
            let start = (offset - frame.start.1) as usize + ENTRY_CHECKSUM_BYTES;
            let end = start + place.length as usize;
            (end <= frame.bytes.len()).then(|| frame.bytes.slice(start..end))
        }
    }
}

const KEPT_READ_BYTES_MIN: usize = 256 << 10;
const KEPT_READ_TIME: Duration = Duration::from_secs(1);

struct Read {
    file: FileName,
    start: u64,
    bytes: Bytes,
    at: Instant,
}

/// Serves a reader that asks again for what it has just had, and readers that follow one another.
#[derive(Default)]
pub(crate) struct RecentReads {
    reads: VecDeque<Read>,
    bytes: usize,
}

impl RecentReads {
    /// `bytes` must have been durable when they were read: the end of an open segment changes.
    pub fn push(&mut self, file: FileName, start: u64, bytes: Bytes, limit: usize) {
        if bytes.len() >= KEPT_READ_BYTES_MIN {
            // Buffers come in powers of two.
            self.bytes += bytes.len().next_power_of_two();
            self.reads.push_back(Read { file, start, bytes, at: Instant::now() });
            while self.bytes > limit && self.drop_oldest_if(|_| true) {}
        }
    }

    fn drop_oldest_if(&mut self, is_unwanted: impl FnOnce(&mut Read) -> bool) -> bool {
        self.reads
            .pop_front_if(is_unwanted)
            .map(|oldest| self.bytes -= oldest.bytes.len().next_power_of_two())
            .is_some()
    }

    pub fn drop_old(&mut self) {
        while self.drop_oldest_if(|oldest| oldest.at.elapsed() > KEPT_READ_TIME) {}
    }

    pub fn get(&self, file: FileName, wanted: &Range<u64>) -> Option<Bytes> {
        self.reads.iter().filter(|read| read.file == file && read.start <= wanted.start).find_map(|read| {
            let part = read.bytes.get((wanted.start - read.start) as usize..(wanted.end - read.start) as usize)?;
            // A small part must not keep the whole buffer alive.
            Some(if part.len() < read.bytes.len() / 2 {
                Bytes::copy_from_slice(part)
            } else {
                read.bytes.slice_ref(part)
            })
        })
    }
}
