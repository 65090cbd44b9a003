//! A frame: one group commit. A header, a table of contents, the entries, and zeros to the block's end.
//!
//! The header's checksum covers all but the entries, which have their own.

use roaring::RoaringBitmap;

use super::codec::{Reader, put_bitmap, put_delta, put_varint, put_varints};
use super::{BLOCK, ENTRY_CHECKSUM_BYTES, entry_is_intact, salted_checksum, stored_checksum};
use crate::disk::Buffer;
use crate::types::Place;
use crate::{Batch, LedgerId, Owner, Position, Tag, Tags};

const MAGIC: &[u8; 4] = b"EBFR";
const HEADER_BYTES: usize = 32;

/// The most that a frame takes beyond [`Batch::bytes`], before padding.
pub const OVERHEAD: usize = HEADER_BYTES + 10;
/// The most that an entry takes beyond its payload: a run header, its row and its checksum.
pub const ENTRY_OVERHEAD: usize = 50 + 8 + 10 * Tag::COUNT + ENTRY_CHECKSUM_BYTES;
pub const RELEASE_OVERHEAD: usize = 15;
/// No frame is submitted this far ahead of the durable mark.
pub const WINDOW: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub sequence: u64,
    /// Every frame below this sequence was durable when this one was submitted.
    pub durable_below: u64,
}

/// An entry as a frame lists it.
#[derive(Debug)]
pub struct Listed {
    pub position: Position,
    pub owner: Owner,
    pub tags: Tags,
    /// Of its checksum, from the start of the segment.
    pub offset: u32,
    pub length: u32,
}

#[derive(Debug)]
pub struct Frame {
    pub stamp: Stamp,
    pub length: usize,
    pub entries: Vec<Listed>,
    pub releases: Vec<(LedgerId, RoaringBitmap)>,
}

/// Lays `batches` out as the frame at `offset` of a segment, with one run for each ledger.
pub fn encode(batches: Vec<Batch>, stamp: Stamp, salt: u64, offset: u64) -> (Frame, Buffer) {
    let mut appends: Vec<_> = batches.iter().flat_map(|batch| &batch.appends).collect();
    appends.sort_by_cached_key(|append| append.position);
    let runs =
        || appends.chunk_by(|a, b| a.position.ledger == b.position.ledger && a.position.entry + 1 == b.position.entry);

    let mut contents = Vec::with_capacity(64 + appends.len() * 8);
    let (mut previous, mut entry_bytes) = (&Tags::default(), 0);
    put_varint(&mut contents, runs().count() as u64);
    for run in runs() {
        put_varints(&mut contents, &[run[0].position.ledger, run[0].position.entry.into()]);
        put_varints(&mut contents, &run[0].owner.0);
        put_varint(&mut contents, run.len() as u64);
        for append in run {
            let changed = append.tags.differences(previous);
            put_varints(&mut contents, &[append.payload.len() as u64, changed.into()]);
            Tag::each_in(changed).for_each(|tag| put_delta(&mut contents, previous[tag], append.tags[tag]));
            previous = &append.tags;
            entry_bytes += ENTRY_CHECKSUM_BYTES + append.payload.len();
        }
    }
    put_varint(&mut contents, batches.iter().map(|batch| batch.releases.len() as u64).sum());
    for (ledger, entries) in batches.iter().flat_map(|batch| &batch.releases) {
        put_varint(&mut contents, *ledger);
        put_bitmap(&mut contents, entries);
    }

    let contents_end = HEADER_BYTES + contents.len();
    let length = (contents_end + entry_bytes).next_multiple_of(BLOCK);
    let mut buffer = Buffer::new(length);
    let bytes = &mut *buffer;
    bytes[..4].copy_from_slice(MAGIC);
    bytes[8..16].copy_from_slice(&stamp.sequence.to_le_bytes());
    bytes[16..24].copy_from_slice(&stamp.durable_below.to_le_bytes());
    bytes[24..28].copy_from_slice(&(contents.len() as u32).to_le_bytes());
    bytes[28..32].copy_from_slice(&(entry_bytes as u32).to_le_bytes());
    bytes[HEADER_BYTES..contents_end].copy_from_slice(&contents);

    let mut at = contents_end;
    let mut entries = Vec::with_capacity(appends.len());
    for append in &appends {
        let (position, owner, tags, length) = (append.position, append.owner, append.tags, append.payload.len());
        entries.push(Listed { position, owner, tags, offset: offset as u32 + at as u32, length: length as u32 });
        bytes[at..at + ENTRY_CHECKSUM_BYTES].copy_from_slice(&stored_checksum(append.checksum, salt));
        at += ENTRY_CHECKSUM_BYTES;
        bytes[at..at + length].copy_from_slice(&append.payload);
        at += length;
    }
    bytes[at..].fill(0);
    let checksum = salted_checksum(salt, offset, &[&bytes[8..contents_end], &bytes[at..]]);
    bytes[4..8].copy_from_slice(&checksum.to_le_bytes());

    let releases = batches.into_iter().flat_map(|batch| batch.releases).collect();
    (Frame { stamp, length, entries, releases }, buffer)
}

/// A frame, for offset 0 and salt 0, with any bytes as its table of contents.
pub fn around(contents: &[u8], entry_bytes: usize) -> Vec<u8> {
    let lengths = [contents.len() as u32, entry_bytes as u32].map(u32::to_le_bytes);
    let mut frame = [&MAGIC[..], &[0; 20], lengths.as_flattened(), contents].concat();
    let contents_end = frame.len();
    frame.resize((contents_end + entry_bytes).next_multiple_of(BLOCK), 0);
    let checksum = salted_checksum(0, 0, &[&frame[8..contents_end], &frame[contents_end + entry_bytes..]]);
    frame[4..8].copy_from_slice(&checksum.to_le_bytes());
    frame
}

/// How long the frame that starts with these bytes claims to be.
pub fn stated_length(start: &[u8]) -> Option<usize> {
    let mut lengths = Reader::new(start.get(HEADER_BYTES - 8..)?);
    Some((HEADER_BYTES + lengths.u32()? as usize + lengths.u32()? as usize).next_multiple_of(BLOCK))
}

/// The frame at `offset` of a segment's bytes, if its header and table of contents are intact.
pub fn decode(segment: &[u8], salt: u64, offset: usize) -> Option<Frame> {
    let bytes = segment.get(offset..)?;
    let mut header = Reader::new(bytes.strip_prefix(MAGIC)?);
    let checksum = header.u32()?;
    let stamp = Stamp { sequence: header.u64()?, durable_below: header.u64()? };
    let contents_end = HEADER_BYTES + header.u32()? as usize;
    let entries_end = contents_end + header.u32()? as usize;
    let length = entries_end.next_multiple_of(BLOCK);
    if checksum != salted_checksum(salt, offset as u64, &[bytes.get(8..contents_end)?, bytes.get(entries_end..length)?])
    {
        return None;
    }

    let mut contents = Reader::new(&bytes[HEADER_BYTES..contents_end]);
    let (mut entries, mut tags, mut at) = (Vec::new(), Tags::default(), contents_end);
    for _ in 0..contents.varint::<u32>()? {
        let (ledger, first, owner) = (contents.counter()?, contents.varint::<u32>()?, contents.owner()?);
        for entry in first..first.checked_add(contents.varint()?)? {
            let length: u32 = contents.varint()?;
            let changed: u16 = contents.varint().filter(|changed| changed >> Tag::COUNT == 0)?;
            for tag in Tag::each_in(changed) {
                tags[tag] = contents.delta(tags[tag])?;
            }
            let offset = (offset + at).try_into().ok()?;
            entries.push(Listed { position: Position { ledger, entry }, owner, tags, offset, length });
            at += ENTRY_CHECKSUM_BYTES + length as usize;
        }
    }
    let releases = contents.list(|contents| Some((contents.varint()?, contents.bitmap()?)))?;
    (at == entries_end).then_some(Frame { stamp, length, entries, releases })
}

/// The entries that the readable frames of a segment list, wherever in it those lie.
pub fn all_entries(segment: &[u8], salt: u64) -> impl Iterator<Item = Listed> {
    (BLOCK..segment.len())
        .step_by(BLOCK)
        .filter_map(move |offset| decode(segment, salt, offset))
        .flat_map(|frame| frame.entries)
}

impl Listed {
    pub fn place(&self) -> Place {
        Place { offset: self.offset, length: self.length, ..Place::default() }
    }
}

impl Frame {
    /// Whether every entry of a decoded frame passes its own checksum.
    pub fn entries_are_intact(&self, segment: &[u8], salt: u64) -> bool {
        self.entries.iter().all(|entry| {
            let start = entry.offset as usize;
            entry_is_intact(entry.position, salt, &segment[start..start + ENTRY_CHECKSUM_BYTES + entry.length as usize])
        })
    }
}
