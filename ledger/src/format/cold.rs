//! A cold segment: survivors in order of position, in blocks that are compressed where it pays.

use super::{BLOCK, ENTRY_CHECKSUM_BYTES, FileName, Header, entry_checksum, stored_checksum};
use crate::Position;
use crate::types::Place;

/// A block is closed at this size: large enough to compress well, small enough to read for one entry.
const BLOCK_BYTES: usize = 64 << 10;
/// An entry above this size is stored as it is, which bounds what a read must unpack.
const PACKED_ENTRY_BYTES_MAX: usize = 1 << 20;
const UNPACKED_BYTES_MAX: usize = BLOCK_BYTES + ENTRY_CHECKSUM_BYTES + PACKED_ENTRY_BYTES_MAX;
const ZSTD_LEVEL: i32 = 1;

pub struct ColdBuilder {
    file: Vec<u8>,
    salt: u64,
    block: Vec<u8>,
    places: Vec<Place>,
    /// How many of `places` lie in closed blocks.
    placed: usize,
}

impl ColdBuilder {
    pub fn new(header: &Header) -> ColdBuilder {
        let file = header.encode(FileName::Cold(header.segment));
        ColdBuilder { file, salt: header.salt, block: Vec::new(), places: Vec::new(), placed: 0 }
    }

    pub fn push(&mut self, position: Position, payload: &[u8]) {
        self.places.push(Place { length: payload.len() as u32, inner: self.block.len() as u32, ..Place::default() });
        self.block.extend(stored_checksum(entry_checksum(position, payload), self.salt));
        self.block.extend(payload);
        if self.block.len() >= BLOCK_BYTES {
            self.close_block();
        }
    }

    fn close_block(&mut self) {
        let offset = self.file.len() as u32;
        let packed =
            (self.block.len() <= UNPACKED_BYTES_MAX).then(|| zstd::bulk::compress(&self.block, ZSTD_LEVEL).ok());
        let packed = packed.flatten().filter(|packed| packed.len() < self.block.len() - self.block.len() / 8);
        for place in &mut self.places[self.placed..] {
            match &packed {
                Some(packed) => (place.offset, place.packed) = (offset, packed.len() as u32),
                None => (place.offset, place.inner) = (offset + place.inner, 0),
            }
        }
        self.file.extend(packed.as_ref().unwrap_or(&self.block));
        self.placed = self.places.len();
        self.block.clear();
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
