//! The unit of atomicity: appends and releases that become durable together.

use bytes::Bytes;
use roaring::RoaringBitmap;

use crate::format::{self, frame};
use crate::{LedgerId, Owner, Position, Tags};

#[derive(Debug)]
pub(crate) struct Append {
    pub position: Position,
    pub owner: Owner,
    pub tags: Tags,
    pub checksum: u32,
    pub payload: Bytes,
}

impl Append {
    pub fn new(position: Position, owner: Owner, tags: Tags, payload: Bytes) -> Append {
        // Summed by the caller's thread, which has the bytes in its cache.
        let checksum = format::entry_checksum(position, &payload);
        Append { position, owner, tags, checksum, payload }
    }
}

/// Appends and releases, on any ledgers, of which a crash leaves all or none.
///
/// Fill it through [`Log::append`](crate::Log::append). Batches that hold entries of the same
/// ledger must be submitted in the order in which they were filled.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) appends: Vec<Append>,
    pub(crate) releases: Vec<(LedgerId, RoaringBitmap)>,
    bytes: usize,
}

impl Batch {
    /// Gives up these entries. Ones that are gone already are ignored. Name none that a later batch
    /// appends: if the two batches share a write, that entry is given up too.
    pub fn release(&mut self, ledger: LedgerId, mut entries: RoaringBitmap) {
        if !entries.is_empty() {
            entries.optimize();
            self.bytes += frame::RELEASE_OVERHEAD + entries.serialized_size();
            self.releases.push((ledger, entries));
        }
    }

    /// Adds everything in `other`, so that the two become durable as one.
    pub fn merge(&mut self, mut other: Batch) {
        if self.is_empty() {
            *self = other;
        } else {
            self.appends.append(&mut other.appends);
            self.releases.append(&mut other.releases);
            self.bytes += other.bytes;
        }
    }

    /// The most that the batch will take on disk.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// The most that an entry with this much payload adds to [`Batch::bytes`].
    pub fn entry_bytes(payload: usize) -> usize {
        payload + frame::ENTRY_OVERHEAD
    }

    pub(crate) fn push(&mut self, append: Append) {
        self.bytes += Batch::entry_bytes(append.payload.len());
        self.appends.push(append);
    }
}
