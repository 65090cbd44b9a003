//! Unpacking a payload, never to more than a stated size.

use std::io::Read;

/// The most that a batch may unpack to.
pub const UNPACKED_BYTES_MAX: usize = 16 << 20;

/// `None` for an unknown codec, for damage, and for a payload that is not `length` bytes unpacked.
pub fn unpack(codec: i32, packed: &[u8], length: usize) -> Option<Vec<u8>> {
    if length > UNPACKED_BYTES_MAX {
        return None;
    }
    let mut unpacked = vec![0; length];
    let written = match codec {
        1 => lz4_flex::block::decompress_into(packed, &mut unpacked).ok()?,
        2 => flate2::read::ZlibDecoder::new(packed).read_exact(&mut unpacked).ok().map(|()| length)?,
        3 => zstd::bulk::decompress_to_buffer(packed, &mut unpacked).ok()?,
        4 => snap::raw::Decoder::new().decompress(packed, &mut unpacked).ok()?,
        _ => return None,
    };
    (written == length).then_some(unpacked)
}
