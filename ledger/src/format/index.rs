//! A sealed segment's index: one table for each extent, stored by column and read in place.
//!
//! A column holds each value's distance from the column's minimum, in as few bytes as the largest
//! needs, so one that never changes takes none. A sorted tag has one more column: the row numbers
//! in the order of its values.

use std::sync::Arc;

use bytes::Bytes;
use roaring::RoaringBitmap;

use super::codec::{Reader, put_varints};
use super::{FileName, HEADER_BYTES, Header};
use crate::listing::{PackedTags, TaggedRows};
use crate::types::Place;
use crate::{Damage, EntryId, Error, Size, Tag, Tags};

/// Zeros after the last table, so that any value can be fetched with one 8-byte load.
const SLACK: usize = 8;
const ZSTD_LEVEL: i32 = 1;
/// An open table grows in parts of this many rows.
const PART_ROWS: usize = 256;

/// The rows of one extent, in ascending order of entry id.
pub trait Table {
    fn len(&self) -> usize;
    fn entry(&self, row: usize) -> EntryId;
    fn place(&self, row: usize) -> Place;
    fn tag(&self, row: usize, tag: Tag) -> u64;
    /// A bit for each tag that some row has.
    fn tags_used(&self) -> u16;

    /// The row with the `rank`th smallest value of `tag`, if the table knows without a scan.
    fn ranked(&self, _tag: Tag, _rank: usize) -> Option<usize> {
        None
    }

    fn tags(&self, row: usize) -> Tags {
        let mut tags = Tags::default();
        Tag::each_in(self.tags_used()).for_each(|tag| tags[tag] = self.tag(row, tag));
        tags
    }

    /// The size of the rows of these entries.
    fn measure(&self, entries: &RoaringBitmap) -> Size {
        let mut size = Size::default();
        for row in entries.iter().filter_map(|entry| self.row_of(entry)) {
            size += Size::of_entry(self.place(row).length.into(), self.tag(row, Tag::WEIGHT));
        }
        size
    }

    fn row_of(&self, entry: EntryId) -> Option<usize> {
        let is_it = |&row: &usize| row < self.len() && self.entry(row) == entry;
        let if_contiguous = entry.checked_sub(self.entry(0))? as usize;
        Some(if_contiguous)
            .filter(is_it)
            .or_else(|| Some(partition_point(self.len(), |row| self.entry(row) < entry)).filter(is_it))
    }
}

/// The first of `0..length` for which `is_before` is false.
pub fn partition_point(length: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, length);
    while low < high {
        let middle = low + (high - low) / 2;
        if is_before(middle) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

pub struct IndexBuilder {
    bytes: Vec<u8>,
    sorted_tags: u16,
}

impl IndexBuilder {
    pub fn new(header: &Header, sorted_tags: u16) -> IndexBuilder {
        IndexBuilder { bytes: header.encode(FileName::Index(header.segment)), sorted_tags }
    }

    /// Adds a table that has rows, and returns its offset in the file.
    pub fn add(&mut self, table: &OpenTable) -> u32 {
        let offset = self.bytes.len() as u32;
        let (rows, used) = (table.len(), table.tags_used());
        put_varints(&mut self.bytes, &[rows as u64, used.into(), (used & self.sorted_tags).into()]);

        self.put_column(&column(rows, |row| u64::from(table.entry(row)) - row as u64));
        self.put_column(&column(rows, |row| table.place(row).offset.into()));
        self.put_column(&column(rows, |row| table.place(row).length.into()));
        self.put_column(&column(rows, |row| table.place(row).packed.into()));
        self.put_column(&column(rows, |row| table.place(row).inner.into()));
        for tag in Tag::each_in(used) {
            let values = column(rows, |row| table.tag(row, tag));
            self.put_column(&values);
            if self.sorted_tags & tag.bit() != 0 {
                let mut order = column(rows, |row| row as u64);
                order.sort_by_key(|&row| values[row as usize]);
                self.put_column(&order);
            }
        }
        offset
    }

    fn put_column(&mut self, values: &[u64]) {
        let (min, max) = values.iter().fold((u64::MAX, 0), |(min, max), &value| (min.min(value), max.max(value)));
        let width = width(max - min);
        put_varints(&mut self.bytes, &[min, max - min]);
        for value in values.iter().take_while(|_| width > 0) {
            self.bytes.extend((value - min).to_le_bytes());
            self.bytes.truncate(self.bytes.len() - (8 - width));
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.extend([0; SLACK]);
        self.bytes.extend(crc32fast::hash(&self.bytes).to_le_bytes());
        self.bytes
    }
}

fn column(rows: usize, value: impl Fn(usize) -> u64) -> Vec<u64> {
    (0..rows).map(value).collect()
}

fn width(spread: u64) -> usize {
    (u64::BITS - spread.leading_zeros()).div_ceil(8) as usize
}

/// The file that holds a second copy of `index`.
pub fn encode_copy(header: &Header, index: &[u8]) -> Vec<u8> {
    let mut file = header.encode(FileName::IndexCopy(header.segment));
    file.extend(zstd::bulk::compress(index, ZSTD_LEVEL).expect("any bytes can be compressed"));
    file
}

/// The index in such a file.
pub fn decode_copy(file: FileName, salt: u64, bytes: &[u8]) -> Result<Index, Error> {
    let header = Header::decode(file, bytes)?;
    let unpack = || {
        let (mut decoder, mut index) =
            (zstd::Decoder::with_buffer(&bytes[HEADER_BYTES..]).ok()?.single_frame(), Vec::new());
        // No index comes near this, and a table's offset has 32 bits.
        let bytes_max = header.segment_bytes.saturating_mul(64).min(u32::MAX.into());
        std::io::copy(&mut std::io::Read::take(&mut decoder, bytes_max), &mut index).ok()?;
        Index::verify(FileName::Index(header.segment), salt, index.into()).ok()
    };
    unpack().ok_or_else(|| Damage::new(file, HEADER_BYTES as u64, "the copy fails its checksum").into())
}

/// An index file whose checksum has been verified.
#[derive(Clone)]
pub struct Index {
    bytes: Bytes,
    ends: Ends,
}

/// The first and the last bytes of a file.
type Ends = (Option<[u8; 4]>, Option<[u8; 4]>);

fn ends(bytes: &[u8]) -> Ends {
    // Or the compiler could reuse what it read before.
    let bytes = std::hint::black_box(bytes);
    (bytes.first_chunk().copied(), bytes.last_chunk().copied())
}

impl Index {
    pub fn verify(file: FileName, salt: u64, bytes: Bytes) -> Result<Index, Error> {
        let header = Header::decode(file, &bytes)?;
        match bytes.split_last_chunk() {
            Some((checked, checksum))
                if header.salt == salt && crc32fast::hash(checked) == u32::from_le_bytes(*checksum) =>
            {
                Ok(Index { ends: ends(&bytes), bytes })
            }
            _ => Err(Damage::new(file, HEADER_BYTES as u64, "the index fails its checksum").into()),
        }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// A mapped file loses its end when it is cut short, and all of its bytes when one cannot be read.
    pub fn is_whole(&self) -> bool {
        ends(&self.bytes) == self.ends
    }

    pub fn table(&self, offset: u32) -> Option<SealedTable<'_>> {
        let mut reader = Reader::new(self.bytes.get(offset as usize..)?);
        let rows = reader.varint::<u32>().filter(|&rows| rows > 0)? as usize;
        let (used, sorted): (u16, u16) = (reader.varint()?, reader.varint()?);
        let mut column = || {
            let (min, width) = (reader.varint()?, width(reader.varint()?));
            let values = reader.peek(rows * width + SLACK)?;
            reader.bytes(rows * width)?;
            Some(Column { min, width, values })
        };
        let mut table = SealedTable {
            rows,
            used,
            entry_less_row: column()?,
            place: [column()?, column()?, column()?, column()?],
            tags: [None; Tag::COUNT],
            orders: [None; Tag::COUNT],
        };
        for tag in Tag::each_in(used) {
            table.tags[tag.number()] = Some(column()?);
            if sorted & tag.bit() != 0 {
                table.orders[tag.number()] = Some(column()?);
            }
        }
        Some(table)
    }
}

#[derive(Clone, Copy)]
struct Column<'a> {
    min: u64,
    width: usize,
    values: &'a [u8],
}

impl Column<'_> {
    fn get(&self, row: usize) -> u64 {
        let word = self.values[row * self.width..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
        self.min.wrapping_add(word & ((1u128 << (8 * self.width)) - 1) as u64)
    }
}

pub struct SealedTable<'a> {
    rows: usize,
    used: u16,
    /// Constant, and so free, when the entries are contiguous.
    entry_less_row: Column<'a>,
    place: [Column<'a>; 4],
    tags: [Option<Column<'a>>; Tag::COUNT],
    orders: [Option<Column<'a>>; Tag::COUNT],
}

impl Table for SealedTable<'_> {
    fn len(&self) -> usize {
        self.rows
    }

    fn entry(&self, row: usize) -> EntryId {
        self.entry_less_row.get(row).wrapping_add(row as u64) as EntryId
    }

    fn place(&self, row: usize) -> Place {
        let get = |column: usize| self.place[column].get(row) as u32;
        Place { offset: get(0), length: get(1), packed: get(2), inner: get(3) }
    }

    fn tag(&self, row: usize, tag: Tag) -> u64 {
        self.tags[tag.number()].map_or(0, |column| column.get(row))
    }

    fn tags_used(&self) -> u16 {
        self.used
    }

    fn ranked(&self, tag: Tag, rank: usize) -> Option<usize> {
        self.orders[tag.number()].map(|order| (order.get(rank) as usize).min(self.rows - 1))
    }
}

/// A table that is still growing, in memory. A clone shares all but its last few rows.
#[derive(Clone, Debug, Default)]
pub struct OpenTable {
    full: Vec<Arc<Part>>,
    last: Part,
    used: u16,
}

type Part = TaggedRows<(EntryId, Place)>;

impl OpenTable {
    pub fn push(&mut self, entry: EntryId, place: Place, tags: &Tags) {
        self.make_room(tags.present());
        self.last.push((entry, place), tags);
    }

    #[inline]
    pub fn push_packed(&mut self, entry: EntryId, place: Place, tags: PackedTags) {
        self.make_room(tags.present);
        self.last.push_packed((entry, place), tags);
    }

    #[inline]
    fn make_room(&mut self, present: u16) {
        self.used |= present;
        if self.last.len() == PART_ROWS {
            let mut next = Part::default();
            next.reserve(PART_ROWS, self.last.value_count());
            self.full.push(Arc::new(std::mem::replace(&mut self.last, next)));
        }
    }

    #[inline]
    fn find(&self, row: usize) -> (&Part, usize) {
        (self.full.get(row / PART_ROWS).map_or(&self.last, |part| part), row % PART_ROWS)
    }

    fn packed_tags(&self, row: usize) -> PackedTags<'_> {
        let (part, index) = self.find(row);
        part.tags(index)
    }
}

impl Table for OpenTable {
    fn len(&self) -> usize {
        self.full.len() * PART_ROWS + self.last.len()
    }

    fn entry(&self, row: usize) -> EntryId {
        let (part, index) = self.find(row);
        part.row(index).0
    }

    fn place(&self, row: usize) -> Place {
        let (part, index) = self.find(row);
        part.row(index).1
    }

    fn tag(&self, row: usize, tag: Tag) -> u64 {
        self.packed_tags(row).get(tag)
    }

    fn tags(&self, row: usize) -> Tags {
        self.packed_tags(row).unpack()
    }

    fn tags_used(&self) -> u16 {
        self.used
    }
}
