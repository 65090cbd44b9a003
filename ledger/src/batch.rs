//! The unit of atomicity: appends and releases that become durable together.

use bytes::Bytes;
use roaring::RoaringBitmap;

use crate::format::{self, frame};
use crate::listing::Listing;
use crate::{LedgerId, Owner, Position, Tags};

/// A payload up to this size is copied at once. That costs less than sharing it with the store's thread.
const COPIED_BYTES_MAX: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Append {
    pub checksum: u32,
    pub length: u32,
    /// An offset in `copied`, or an index in `shared`.
    at: u32,
}

/// Appends and releases, on any ledgers, of which a crash leaves all or none.
///
/// Fill it through [`Log::append`](crate::Log::append). Batches that hold entries of the same
/// ledger must be submitted in the order in which they were filled.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) appends: Listing<Append>,
    copied: Vec<u8>,
    shared: Vec<Bytes>,
    pub(crate) releases: Vec<(LedgerId, RoaringBitmap)>,
    bytes: usize,
    pub(crate) is_unhurried: bool,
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
            for (position, owner, append, tags) in other.appends.iter() {
                let payload = match append.length as usize {
                    ..=COPIED_BYTES_MAX => Bytes::copy_from_slice(other.payload(append)),
                    _ => other.shared[append.at as usize].clone(),
                };
                self.add(position, owner, &tags.unpack(), append.checksum, payload);
            }
            self.releases.append(&mut other.releases);
            self.bytes += other.bytes;
            self.is_unhurried &= other.is_unhurried;
        }
    }

    /// Says that nobody waits for this batch, so reads and upkeep need not slow down for its sake.
    pub fn set_unhurried(&mut self) {
        self.is_unhurried = true;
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

    pub(crate) fn push(&mut self, position: Position, owner: Owner, tags: &Tags, payload: Bytes) {
        self.bytes += Batch::entry_bytes(payload.len());
        // Summed by the caller's thread, which has the bytes in its cache.
        self.add(position, owner, tags, format::entry_checksum(position, &payload), payload);
    }

    #[inline]
    fn add(&mut self, position: Position, owner: Owner, tags: &Tags, checksum: u32, payload: Bytes) {
        let length = payload.len();
        let at = if length <= COPIED_BYTES_MAX {
            self.copied.extend_from_slice(&payload);
            self.copied.len() - length
        } else {
            self.shared.push(payload);
            self.shared.len() - 1
        };
        self.appends.announce(position, owner, 1);
        self.appends.rows.push(Append { checksum, length: length as u32, at: at as u32 }, tags);
    }

    #[inline]
    pub(crate) fn payload(&self, append: &Append) -> &[u8] {
        match append.length as usize {
            length @ ..=COPIED_BYTES_MAX => &self.copied[append.at as usize..][..length],
            _ => &self.shared[append.at as usize],
        }
    }
}
