//! A cold segment: survivors in order of position, in blocks that are compressed where it pays.

use super::{BLOCK, ENTRY_CHECKSUM_BYTES, FileName, Header, entry_checksum, stored_checksum};
use crate::types::Place;
use crate::{Position, Size};

/// A block is closed at this size: large enough to compress well, small enough to read for one entry.
const BLOCK_BYTES: usize = 64 << 10;
/// An entry above this size is stored as it is, which bounds what a read must unpack.
const PACKED_ENTRY_BYTES_MAX: usize = 1 << 20;
const UNPACKED_BYTES_MAX: usize = BLOCK_BYTES + ENTRY_CHECKSUM_BYTES + PACKED_ENTRY_BYTES_MAX;
const ZSTD_LEVEL: i32 = 1;

/// After each block that does not compress, one more is left untried, up to this many.
const UNTRIED_BLOCKS_MAX: u32 = 8;

pub struct ColdBuilder {
    file: Vec<u8>,
    salt: u64,
    /// Where the open block starts in `file`.
    block_start: usize,
    places: Vec<Place>,
    /// How many of `places` lie in closed blocks.
    placed: usize,
    compressor: zstd::bulk::Compressor<'static>,
    /// How many blocks in a row have failed to compress, and how many are still to be left untried.
    failures: u32,
    untried: u32,
}

impl ColdBuilder {
    /// It has room for that many entries with that much payload.
    pub fn new(header: &Header, size: Size) -> ColdBuilder {
        let mut file = header.encode(FileName::Cold(header.segment));
        file.reserve(size.bytes as usize + size.entries as usize * ENTRY_CHECKSUM_BYTES + BLOCK);
        ColdBuilder {
            block_start: file.len(),
            file,
            salt: header.salt,
            places: Vec::with_capacity(size.entries as usize),
            placed: 0,
            compressor: zstd::bulk::Compressor::new(ZSTD_LEVEL).expect("the level is valid"),
            failures: 0,
            untried: 0,
        }
    }

    pub fn push(&mut self, position: Position, payload: &[u8]) {
        self.places.push(Place { offset: self.file.len() as u32, length: payload.len() as u32, ..Place::default() });
        self.file.extend(stored_checksum(entry_checksum(position, payload), self.salt));
        self.file.extend(payload);
        if self.file.len() - self.block_start >= BLOCK_BYTES {
            self.close_block();
        }
    }

    /// The open block as a zstd frame, if that pays.
    fn pack(&mut self) -> Option<Vec<u8>> {
        let block = &self.file[self.block_start..];
        if self.untried > 0 || block.len() > UNPACKED_BYTES_MAX {
            self.untried = self.untried.saturating_sub(1);
            return None;
        }
        let packed = self.compressor.compress(block).ok().filter(|it| it.len() < block.len() - block.len() / 8);
        self.untried = if packed.is_some() { 0 } else { self.failures.min(UNTRIED_BLOCKS_MAX) };
        self.failures = if packed.is_some() { 0 } else { self.failures + 1 };
        packed
    }

    fn close_block(&mut self) {
        if let Some(packed) = self.pack() {
            let offset = self.block_start as u32;
            for place in &mut self.places[self.placed..] {
                *place = Place { offset, packed: packed.len() as u32, inner: place.offset - offset, ..*place };
            }
            self.file.truncate(self.block_start);
            self.file.extend(packed);
        }
        (self.placed, self.block_start) = (self.places.len(), self.file.len());
    }

    /// The file, and the place of each entry in the order pushed.
    pub fn finish(mut self) -> (Vec<u8>, Vec<Place>) {
        self.close_block();
        self.file.resize(self.file.len().next_multiple_of(BLOCK), 0);
        (self.file, self.places)
    }
}

pub fn unpack(block: &[u8]) -> Option<Vec<u8>> {
    let length = zstd::zstd_safe::get_frame_content_size(block).ok()??;
    zstd::bulk::decompress(block, (length as usize).min(UNPACKED_BYTES_MAX)).ok()
}
