//! A frame: one group commit. A header, a table of contents, the entries, and zeros to the block's end.
//!
//! The header's checksum covers all but the entries, which have their own.

use std::ops::Range;

use bytes::BufMut;
use roaring::RoaringBitmap;

use super::codec::{Reader, put_bitmap, put_delta, put_varint, put_varints};
use super::{BLOCK, ENTRY_CHECKSUM_BYTES, entry_is_intact, salted_checksum, stored_checksum};
use crate::disk::Buffer;
use crate::listing::{Listing, PackedTags, TaggedRows};
use crate::types::Place;
use crate::{Batch, LedgerId, Position, Tag, Tags};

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

/// Where an entry lies in a log segment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spot {
    /// Of its checksum.
    pub offset: u32,
    /// Of its payload.
    pub length: u32,
}

impl Spot {
    pub fn place(self) -> Place {
        Place { offset: self.offset, length: self.length, ..Place::default() }
    }

    /// Its checksum and its payload.
    pub fn stored(self) -> Range<usize> {
        self.offset as usize..self.offset as usize + ENTRY_CHECKSUM_BYTES + self.length as usize
    }
}

#[derive(Debug)]
pub struct Frame {
    pub stamp: Stamp,
    pub length: usize,
    pub entries: Listing<Spot>,
    pub releases: Vec<(LedgerId, RoaringBitmap)>,
}

/// Lays `batches` out as the frame at `offset` of a segment, with one run for each ledger. It takes their releases.
pub fn encode(batches: &mut [Batch], stamp: Stamp, salt: u64, offset: u64) -> (Frame, Buffer) {
    let releases: Vec<_> = batches.iter_mut().flat_map(|batch| batch.releases.drain(..)).collect();
    let mut runs = Vec::with_capacity(batches.iter().map(|batch| batch.appends.runs.len()).sum());
    for batch in &*batches {
        runs.extend(batch.appends.runs.iter().map(|run| (run.first.ledger, run, batch)));
    }
    // It is stable, and a ledger's entries were submitted in order.
    runs.sort_by_key(|&(ledger, ..)| ledger);

    let (mut entries, mut entry_bytes) = (Listing::<Spot>::default(), 0);
    let count = |of: fn(&TaggedRows<_>) -> usize| batches.iter().map(|batch| of(&batch.appends.rows)).sum();
    entries.rows.reserve(count(TaggedRows::len), count(TaggedRows::value_count));
    entries.runs.reserve(runs.len());
    for &(_, run, batch) in &runs {
        entries.announce(run.first, run.owner, run.rows.len() as u32);
        for index in run.indexes() {
            let length = batch.appends.rows.row(index).length;
            entries.rows.push_packed(Spot { offset: entry_bytes, length }, batch.appends.rows.tags(index));
            entry_bytes += ENTRY_CHECKSUM_BYTES as u32 + length;
        }
    }
    let contents = encode_contents(&entries, &releases);
    let contents_end = HEADER_BYTES + contents.len();
    for spot in entries.rows.rows_mut() {
        spot.offset += offset as u32 + contents_end as u32;
    }

    let entries_end = contents_end + entry_bytes as usize;
    let mut buffer = Buffer::new(entries_end.next_multiple_of(BLOCK));
    let bytes = &mut *buffer;
    bytes[..4].copy_from_slice(MAGIC);
    bytes[8..16].copy_from_slice(&stamp.sequence.to_le_bytes());
    bytes[16..24].copy_from_slice(&stamp.durable_below.to_le_bytes());
    bytes[24..28].copy_from_slice(&(contents.len() as u32).to_le_bytes());
    bytes[28..32].copy_from_slice(&entry_bytes.to_le_bytes());
    bytes[HEADER_BYTES..contents_end].copy_from_slice(&contents);
    bytes[entries_end..].fill(0);
    let checksum = salted_checksum(salt, offset, &[&bytes[8..contents_end], &bytes[entries_end..]]);
    bytes[4..8].copy_from_slice(&checksum.to_le_bytes());

    // In a loop of its own: these stores miss the cache, and any other work among them would wait for each.
    let mut rest = &mut bytes[contents_end..entries_end];
    for &(_, run, batch) in &runs {
        for append in run.indexes().map(|index| batch.appends.rows.row(index)) {
            rest.put_slice(&stored_checksum(append.checksum, salt));
            rest.put_slice(batch.payload(append));
        }
    }
    (Frame { stamp, length: buffer.len(), entries, releases }, buffer)
}

fn encode_contents(entries: &Listing<Spot>, releases: &[(LedgerId, RoaringBitmap)]) -> Vec<u8> {
    let mut contents = Vec::with_capacity(64 + 12 * entries.runs.len() + 8 * entries.rows.len());
    let mut previous = PackedTags::default();
    put_varint(&mut contents, entries.runs.len() as u64);
    for run in &entries.runs {
        let [a, b, c] = run.owner.0;
        put_varints(&mut contents, &[run.first.ledger, run.first.entry.into(), a, b, c, run.rows.len() as u64]);
        for index in run.indexes() {
            let tags = entries.rows.tags(index);
            let changed = tags.differences(&previous);
            put_varint(&mut contents, entries.rows.row(index).length.into());
            put_varint(&mut contents, changed.into());
            for tag in Tag::each_in(changed) {
                put_delta(&mut contents, previous.get(tag), tags.get(tag));
            }
            previous = tags;
        }
    }
    put_varint(&mut contents, releases.len() as u64);
    for (ledger, entries) in releases {
        put_varint(&mut contents, *ledger);
        put_bitmap(&mut contents, entries);
    }
    contents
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
    let (mut entries, mut tags, mut at) = (Listing::default(), Tags::default(), contents_end);
    for _ in 0..contents.varint::<u32>()? {
        let (ledger, first, owner) = (contents.counter()?, contents.varint::<u32>()?, contents.owner()?);
        for entry in first..first.checked_add(contents.varint()?)? {
            let length: u32 = contents.varint()?;
            let changed: u16 = contents.varint().filter(|changed| changed >> Tag::COUNT == 0)?;
            for tag in Tag::each_in(changed) {
                tags[tag] = contents.delta(tags[tag])?;
            }
            let offset = (offset + at).try_into().ok()?;
            entries.announce(Position { ledger, entry }, owner, 1);
            entries.rows.push(Spot { offset, length }, &tags);
            at += ENTRY_CHECKSUM_BYTES + length as usize;
        }
    }
    let releases = contents.list(|contents| Some((contents.varint()?, contents.bitmap()?)))?;
    (at == entries_end).then_some(Frame { stamp, length, entries, releases })
}

/// The readable frames of a segment, wherever in it they lie.
pub fn all_frames(segment: &[u8], salt: u64) -> impl Iterator<Item = Frame> {
    (BLOCK..segment.len()).step_by(BLOCK).filter_map(move |offset| decode(segment, salt, offset))
}

impl Frame {
    /// Whether every entry of a decoded frame passes its own checksum.
    pub fn entries_are_intact(&self, segment: &[u8], salt: u64) -> bool {
        self.entries.iter().all(|(position, _, spot, _)| entry_is_intact(position, salt, &segment[spot.stored()]))
    }
}
