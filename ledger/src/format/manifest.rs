//! The manifest: a snapshot of the store's segments and extents, then records of what changed.
//!
//! Nothing relies on a record until an empty one follows it. So a bad record with a good one after
//! it is damage, and a bad one at the end can be dropped without loss.

use roaring::RoaringBitmap;

use super::codec::{Reader, put_bitmap, put_varint, put_varints};
use super::{BLOCK, FileName, Header, salted_checksum};
use crate::types::SegmentId;
use crate::{Damage, EntryId, Error, LedgerId, Owner, Position, Size};

const MAGIC: &[u8; 4] = b"EBMR";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Rises with every start.
    pub epoch: u64,
    pub next_ledger: LedgerId,
    pub next_segment: SegmentId,
    /// The sequence of the first frame that no sealed segment holds.
    pub first_open_frame: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    /// Takes frames, and is scanned at a start.
    Open = 0,
    Sealed = 1,
    Cold = 2,
}

#[derive(Clone, Debug)]
pub struct SegmentRecord {
    pub id: SegmentId,
    pub kind: SegmentKind,
    pub salt: u64,
    /// What a cold segment's entries cost before compression.
    pub original_cost: u64,
}

#[derive(Clone, Debug)]
pub struct ExtentRecord {
    pub first: Position,
    pub last: EntryId,
    pub owner: Owner,
    pub segment: SegmentId,
    pub table_offset: u32,
    pub tags_used: u16,
    pub live: Size,
    pub dead: RoaringBitmap,
}

/// Removals apply first. A segment or an extent replaces the one with its id.
#[derive(Debug, Default)]
pub struct Edit {
    pub counters: Counters,
    pub removed_segments: Vec<SegmentId>,
    pub removed_extents: Vec<Position>,
    pub segments: Vec<SegmentRecord>,
    pub extents: Vec<ExtentRecord>,
}

impl Edit {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let out = &mut bytes;
        let Counters { epoch, next_ledger, next_segment, first_open_frame } = self.counters;
        put_varints(out, &[epoch, next_ledger, next_segment, first_open_frame, self.removed_segments.len() as u64]);
        put_varints(out, &self.removed_segments);
        put_varint(out, self.removed_extents.len() as u64);
        for first in &self.removed_extents {
            put_varints(out, &[first.ledger, first.entry.into()]);
        }
        put_varint(out, self.segments.len() as u64);
        for segment in &self.segments {
            put_varints(out, &[segment.id, segment.kind as u64, segment.salt, segment.original_cost]);
        }
        put_varint(out, self.extents.len() as u64);
        for extent in &self.extents {
            put_varints(out, &[extent.first.ledger, extent.first.entry.into(), extent.last.into()]);
            put_varints(out, &extent.owner.0);
            put_varints(out, &[extent.segment, extent.table_offset.into(), extent.tags_used.into()]);
            put_varints(out, &[extent.live.entries, extent.live.bytes, extent.live.weight]);
            put_bitmap(out, &extent.dead);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Edit> {
        let r = &mut Reader::new(bytes);
        let position = |r: &mut Reader| Some(Position { ledger: r.counter()?, entry: r.varint()? });
        let segment = |r: &mut Reader| {
            let kinds = [SegmentKind::Open, SegmentKind::Sealed, SegmentKind::Cold];
            Some(SegmentRecord {
                id: r.counter()?,
                kind: *kinds.get(r.varint::<usize>()?)?,
                salt: r.varint()?,
                original_cost: r.counter()?,
            })
        };
        let extent = |r: &mut Reader| {
            let first = position(r)?;
            Some(ExtentRecord {
                first,
                last: r.varint().filter(|last| (first.entry..EntryId::MAX).contains(last))?,
                owner: r.owner()?,
                segment: r.counter()?,
                table_offset: r.varint()?,
                tags_used: r.varint()?,
                live: Size {
                    entries: r.varint::<u32>()?.into(),
                    bytes: r.varint::<u32>()?.into(),
                    weight: r.varint()?,
                },
                dead: r.bitmap()?,
            })
        };
        Some(Edit {
            counters: Counters {
                epoch: r.counter()?,
                next_ledger: r.counter()?,
                next_segment: r.counter()?,
                first_open_frame: r.counter()?,
            },
            removed_segments: r.list(Reader::counter)?,
            removed_extents: r.list(position)?,
            segments: r.list(segment)?,
            extents: r.list(extent)?,
        })
    }
}

/// The record with this `body` at `offset` of the file, padded to whole blocks.
pub fn encode_record(salt: u64, offset: u64, body: &[u8]) -> Vec<u8> {
    let length = (body.len() as u64).to_le_bytes();
    let checksum = salted_checksum(salt, offset, &[&length, body]).to_le_bytes();
    let mut record = [MAGIC, &checksum[..], &length, body].concat();
    record.resize(record.len().next_multiple_of(BLOCK), 0);
    record
}

/// The body of the record at `offset`, and where the next one starts.
fn decode_record(file: &[u8], salt: u64, offset: usize) -> Option<(&[u8], usize)> {
    let mut reader = Reader::new(file.get(offset..)?.strip_prefix(MAGIC)?);
    let (checksum, length) = (reader.u32()?, reader.u64()?);
    let body = reader.bytes(length.try_into().ok()?)?;
    let intact = checksum == salted_checksum(salt, offset as u64, &[&length.to_le_bytes(), body]);
    intact.then_some((body, (offset + 16 + body.len()).next_multiple_of(BLOCK)))
}

/// A whole new file. The header's sequence is that of its snapshot.
pub fn encode_file(header: &Header, snapshot: &[u8]) -> Vec<u8> {
    let mut file = header.encode(FileName::Manifest);
    file.resize(BLOCK, 0);
    file.extend(encode_record(header.salt, BLOCK as u64, snapshot));
    file
}

pub struct Contents {
    pub header: Header,
    /// The snapshot, then every change up to the end or the first damage.
    pub edits: Vec<Edit>,
    pub damage: Option<Damage>,
}

pub fn decode_file(file: &[u8]) -> Result<Contents, Error> {
    let header = Header::decode(FileName::Manifest, file)?;
    let (mut edits, mut offset) = (Vec::new(), BLOCK);
    while let Some((body, next)) = decode_record(file, header.salt, offset) {
        if !body.is_empty() {
            let Some(edit) = Edit::decode(body) else { break };
            edits.push(edit);
        }
        offset = next;
    }
    let damage = Damage::new(FileName::Manifest, offset as u64, "a confirmed record is unreadable");
    if edits.is_empty() || !crate::options::is_segment_size(header.segment_bytes) || header.manifest_sequence >= 1 << 62
    {
        return Err(damage.into());
    }
    let confirmed = (offset..file.len()).step_by(BLOCK).any(|later| decode_record(file, header.salt, later).is_some());
    Ok(Contents { header, edits, damage: confirmed.then_some(damage) })
}
