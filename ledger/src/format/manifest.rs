//! The manifest: a snapshot of the store's segments and extents, then records of what changed.
//!
//! The header and each record are there twice, so no one bad block costs anything. Nothing relies on a
//! record until its second copy is written, so a bad one at the end can be dropped without loss.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;

use super::codec::{Reader, put_bitmap, put_varint, put_varints};
use super::{BLOCK, FileName, Header, VERSION, salted_checksum};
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
    /// Sealed when the disk had no room for its index, so its frames have to serve as one.
    Unindexed = 3,
}

#[derive(Clone, Copy, Debug)]
pub struct SegmentRecord {
    pub id: SegmentId,
    pub kind: SegmentKind,
    pub salt: u64,
    /// What a cold segment's entries cost before compression.
    pub original_cost: u64,
}

impl SegmentRecord {
    pub fn file(&self) -> FileName {
        match self.kind {
            SegmentKind::Cold => FileName::Cold(self.id),
            _ => FileName::Log(self.id),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ExtentRecord {
    pub first: Position,
    pub last: EntryId,
    pub owner: Owner,
    pub segment: SegmentId,
    pub table_offset: u32,
    pub tags_used: u16,
    /// Of the live and the unmeasured entries.
    pub counted: Size,
    pub dead: RoaringBitmap,
    /// Those of `dead` that are still counted.
    pub unmeasured: RoaringBitmap,
}

/// Removals apply first. A segment or an extent replaces the one with its id.
#[derive(Clone, Debug, Default)]
pub struct Edit {
    pub counters: Counters,
    pub removed_segments: Vec<SegmentId>,
    pub removed_extents: Vec<Position>,
    pub segments: Vec<SegmentRecord>,
    pub extents: Vec<ExtentRecord>,
}

impl Edit {
    /// The snapshot that these lead to, the first being one.
    pub fn fold(edits: impl IntoIterator<Item = Edit>) -> Edit {
        let (mut counters, mut segments, mut extents) = (Counters::default(), BTreeMap::new(), BTreeMap::new());
        for edit in edits {
            for id in edit.removed_segments {
                segments.remove(&id);
            }
            for first in edit.removed_extents {
                extents.remove(&first);
            }
            segments.extend(edit.segments.into_iter().map(|record| (record.id, record)));
            extents.extend(edit.extents.into_iter().map(|record| (record.first, record)));
            counters = edit.counters;
        }
        let (segments, extents) = (segments.into_values().collect(), extents.into_values().collect());
        Edit { counters, segments, extents, ..Edit::default() }
    }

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
            put_varints(out, &[extent.counted.entries, extent.counted.bytes, extent.counted.weight]);
            put_bitmap(out, &extent.dead);
            put_bitmap(out, &extent.unmeasured);
        }
        bytes
    }

    pub fn decode(bytes: &[u8], version: u32) -> Option<Edit> {
        let r = &mut Reader::new(bytes);
        let position = |r: &mut Reader| Some(Position { ledger: r.counter()?, entry: r.varint()? });
        let segment = |r: &mut Reader| {
            let kinds = [SegmentKind::Open, SegmentKind::Sealed, SegmentKind::Cold, SegmentKind::Unindexed];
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
                counted: Size {
                    entries: r.varint::<u32>()?.into(),
                    bytes: r.varint::<u32>()?.into(),
                    weight: r.varint()?,
                },
                dead: r.bitmap()?,
                unmeasured: if version == 1 { RoaringBitmap::new() } else { r.bitmap()? },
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

/// One copy of the edit with this `sequence`, for `offset` of the file, padded to whole blocks.
pub fn encode_record(salt: u64, offset: u64, sequence: u64, edit: &[u8]) -> Vec<u8> {
    let (length, sequence) = ((size_of_val(&sequence) + edit.len()) as u64, sequence.to_le_bytes());
    let checksum = salted_checksum(salt, offset, &[&length.to_le_bytes(), &sequence, edit]).to_le_bytes();
    let mut record = [MAGIC, &checksum[..], &length.to_le_bytes(), &sequence, edit].concat();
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

/// The start of a new file. The header's sequence is that of its snapshot.
pub fn encode_file(header: &Header, snapshot: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    for _copy in 0..2 {
        file.extend(header.encode(FileName::Manifest));
        file.resize(file.len().next_multiple_of(BLOCK), 0);
        file.extend(encode_record(header.salt, file.len() as u64, header.manifest_sequence, snapshot));
    }
    file
}

#[derive(Default)]
pub struct Contents {
    pub version: u32,
    pub header: Header,
    /// The snapshot, then every change up to the end or the first that is lost.
    pub edits: Vec<Edit>,
    /// Where the next record goes, if this release may add one.
    pub end: Option<u64>,
    /// The second copy of the last record, if that is missing. It goes at `end`, before any other.
    pub owed: Vec<u8>,
    /// Damage that has cost edits.
    pub loss: Option<Damage>,
    /// Damage that a second copy has made up for.
    pub mended: Option<Damage>,
}

fn lost_record(offset: usize) -> Damage {
    Damage::new(FileName::Manifest, offset as u64, "a confirmed record is unreadable")
}

fn find_header(file: &[u8]) -> Result<(u32, Header), Error> {
    let at = |offset: usize| Header::decode_with_version(FileName::Manifest, &file[offset..]);
    let is_header = |found: &Result<_, Error>| !matches!(found, Err(Error::Damaged(_)));
    (0..file.len()).step_by(BLOCK).map(at).find(is_header).unwrap_or_else(|| at(0))
}

pub fn decode_file(file: &[u8]) -> Result<Contents, Error> {
    let (version, header) = find_header(file)?;
    if !crate::options::is_segment_size(header.segment_bytes) || header.manifest_sequence >= 1 << 62 {
        return Err(lost_record(0).into());
    }
    let contents = if version == 1 { decode_version_1(file, header) } else { decode_copies(file, header) };
    if contents.edits.is_empty() { Err(lost_record(BLOCK).into()) } else { Ok(Contents { version, ..contents }) }
}

fn decode_copies(file: &[u8], header: Header) -> Contents {
    let mut contents = Contents { header, ..Contents::default() };
    // `end` is where the last readable thing ends.
    let (mut offset, mut end, mut lone) = (0, 0, None);
    while offset < file.len() {
        let next = if let Some((body, next)) = decode_record(file, header.salt, offset) {
            let expected = header.manifest_sequence + contents.edits.len() as u64;
            match body.split_first_chunk().map(|(sequence, edit)| (u64::from_le_bytes(*sequence), edit)) {
                Some((sequence, _)) if sequence < expected => lone = None,
                found => {
                    lone = found.filter(|it| it.0 == expected);
                    let Some(edit) = lone.and_then(|it| Edit::decode(it.1, VERSION)) else {
                        return Contents { loss: Some(lost_record(end)), ..contents };
                    };
                    contents.edits.push(edit);
                }
            }
            next
        } else if Header::decode(FileName::Manifest, &file[offset..]).is_ok_and(|found| found == header) {
            offset + BLOCK
        } else {
            offset += BLOCK;
            continue;
        };
        if offset > end {
            let what = "a block is unreadable, and its second copy was used";
            contents.mended.get_or_insert_with(|| Damage::new(FileName::Manifest, end as u64, what));
        }
        (offset, end) = (next, next);
    }
    let owed = lone.map_or(Vec::new(), |(sequence, edit)| encode_record(header.salt, end as u64, sequence, edit));
    Contents { end: Some(end as u64), owed, ..contents }
}

/// Each edit is there once, and an empty record after it says that it was complete.
fn decode_version_1(file: &[u8], header: Header) -> Contents {
    let (mut edits, mut offset) = (Vec::new(), BLOCK);
    while let Some((body, next)) = decode_record(file, header.salt, offset) {
        if !body.is_empty() {
            let Some(edit) = Edit::decode(body, 1) else { break };
            edits.push(edit);
        }
        offset = next;
    }
    let confirmed = (offset..file.len()).step_by(BLOCK).any(|later| decode_record(file, header.salt, later).is_some());
    Contents { header, edits, loss: confirmed.then(|| lost_record(offset)), ..Contents::default() }
}
