//! The words that every other module shares.

use std::fmt;
use std::ops::{AddAssign, Index, IndexMut, SubAssign};

/// Names a ledger. Ids rise, and one that was ever confirmed is never used again.
pub type LedgerId = u64;

/// Counts the entries of one ledger from 0.
pub type EntryId = u32;

/// Names an entry for good, wherever its bytes move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The ledger that holds the entry.
    pub ledger: LedgerId,
    /// The entry within it.
    pub entry: EntryId,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.ledger, self.entry)
    }
}

/// Three numbers, of the caller's choice, that say whose ledger this is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner(pub [u64; 3]);

/// Names one of the numbers that an entry carries beside its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(u8);

impl Tag {
    /// How many tags an entry can carry. The format has room for 16.
    pub const COUNT: usize = 12;

    /// The tag that the store sums as [`Size::weight`].
    pub const WEIGHT: Tag = Tag(0);

    /// # Panics
    /// If `number` is not below [`Tag::COUNT`].
    pub const fn new(number: u8) -> Tag {
        assert!((number as usize) < Tag::COUNT);
        Tag(number)
    }

    pub(crate) const fn bit(self) -> u16 {
        1 << self.0
    }

    pub(crate) const fn number(self) -> usize {
        self.0 as usize
    }

    /// The tags whose bits are set in `mask`, in ascending order.
    pub(crate) fn each_in(mask: u16) -> impl Iterator<Item = Tag> {
        let mut left = mask & ((1 << Tag::COUNT) - 1);
        std::iter::from_fn(move || {
            let tag = (left != 0).then(|| Tag(left.trailing_zeros() as u8));
            left &= left.wrapping_sub(1);
            tag
        })
    }
}

/// An entry's tags. They can be queried without reading payloads; 0 means absent and is free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tags([u64; Tag::COUNT]);

impl Tags {
    /// A bit for each tag that differs from `other`'s.
    pub(crate) fn differences(&self, other: &Tags) -> u16 {
        (0..Tag::COUNT).fold(0, |mask, i| mask | u16::from(self.0[i] != other.0[i]) << i)
    }

    pub(crate) fn present(&self) -> u16 {
        self.differences(&Tags::default())
    }
}

impl Index<Tag> for Tags {
    type Output = u64;
    fn index(&self, tag: Tag) -> &u64 {
        &self.0[tag.number()]
    }
}

impl IndexMut<Tag> for Tags {
    fn index_mut(&mut self, tag: Tag) -> &mut u64 {
        &mut self.0[tag.number()]
    }
}

/// How much a set of entries amounts to. Arithmetic on it saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// The number of entries.
    pub entries: u64,
    /// Their payload bytes.
    pub bytes: u64,
    /// The sum of their [`Tag::WEIGHT`].
    pub weight: u64,
}

impl Size {
    /// The size of one entry.
    pub fn of_entry(bytes: u64, weight: u64) -> Size {
        Size { entries: 1, bytes, weight }
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Size) {
        self.entries = self.entries.saturating_add(other.entries);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.weight = self.weight.saturating_add(other.weight);
    }
}

impl SubAssign for Size {
    fn sub_assign(&mut self, other: Size) {
        self.entries = self.entries.saturating_sub(other.entries);
        self.bytes = self.bytes.saturating_sub(other.bytes);
        self.weight = self.weight.saturating_sub(other.weight);
    }
}

/// What a store with a bucket waits for before it calls a batch durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// The local disk. Losing that costs what was not uploaded yet.
    #[default]
    Disk,
    /// The bucket. Losing the disk costs nothing.
    Bucket,
}

pub(crate) type SegmentId = u64;

/// Where an entry's checksum and payload lie in their segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// Of the entry, or of the compressed block that holds it.
    pub offset: u32,
    /// Of the payload.
    pub length: u32,
    /// The compressed block's length; 0 if the entry is stored as it is.
    pub packed: u32,
    /// The entry's offset in the unpacked block.
    pub inner: u32,
}

impl Place {
    /// The bytes of the file that a read of this entry needs.
    pub fn span(&self) -> std::ops::Range<u64> {
        let stored = match self.packed {
            0 => u64::from(self.length) + crate::format::ENTRY_CHECKSUM_BYTES as u64,
            packed => u64::from(packed),
        };
        u64::from(self.offset)..u64::from(self.offset) + stored
    }
}
