//! What a store can be told when it is opened.

use crate::format::BLOCK;
use crate::{Error, Tag};

/// What an opened store may do to its directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Takes the directory's lock, recovers and accepts writes.
    #[default]
    Write,
    /// Changes nothing and takes no lock. Lists what would stop a start in
    /// [`Store::damage`](crate::Store::damage). It knows the entries that there were when it was
    /// opened, so those that a running writer has freed since read as damaged.
    Read,
    /// As `Write`, but gives up, for good, whatever lies behind damage that would stop the start.
    Salvage,
}

/// Settings of a [`Store`](crate::Store).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What the store may do to its directory.
    pub access: Access,
    /// The size of a new store's segments; an existing store keeps its own. The reserve for a
    /// full disk and the dead bytes left at rest are multiples of it.
    pub segment_bytes: u64,
    /// The most that recently written frames may take in memory, and the most that recent reads may.
    pub cache_bytes: usize,
    /// The most that may be on its way to the disk before [`Store::room`](crate::Store::room) waits.
    pub pending_bytes: usize,
    /// Tags that sealed indexes also keep in sorted order, for fast searches by value.
    pub sorted_tags: Vec<Tag>,
    /// Whether to try io_uring before falling back to threads.
    pub io_uring: bool,
    /// Fixes the store's random choices, for a repeatable simulation.
    pub seed: Option<u64>,
    /// The epoch and the first ledger id of a new store.
    pub(crate) first_ids: (u64, u64),
}

impl Default for Options {
    fn default() -> Options {
        Options {
            access: Access::Write,
            segment_bytes: 32 << 20,
            cache_bytes: 32 << 20,
            pending_bytes: 16 << 20,
            sorted_tags: Vec::new(),
            io_uring: true,
            seed: None,
            first_ids: (0, 1),
        }
    }
}

impl Options {
    pub(crate) fn sorted_tag_bits(&self) -> u16 {
        self.sorted_tags.iter().fold(0, |mask, tag| mask | tag.bit())
    }

    /// The most frame bytes that go into one log object, unless one frame is larger.
    pub(crate) fn object_bytes(&self) -> u64 {
        (self.segment_bytes / 8).min(4 << 20)
    }

    /// With this many log objects, a segment is left before it is full.
    pub(crate) fn objects_per_segment(&self) -> usize {
        (self.segment_bytes >> 17).clamp(12, 256) as usize
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if !is_segment_size(self.segment_bytes) {
            return Err(Error::Options("a segment is a multiple of 4 KiB, from 32 KiB to 1 GiB"));
        }
        Ok(())
    }
}

pub(crate) fn is_segment_size(bytes: u64) -> bool {
    (32 << 10..=1 << 30).contains(&bytes) && bytes.is_multiple_of(BLOCK as u64)
}
