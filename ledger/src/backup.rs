//! A consistent copy of a running store as one stream, and a new store made from such a stream.
//!
//! The stream is a header block, the live entries in frames under their own positions, and a frame
//! without entries that marks the end.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytes::Bytes;

use crate::format::frame::{self, Stamp};
use crate::format::{BLOCK, ENTRY_CHECKSUM_BYTES, FileName, Header};
use crate::shared::Shared;
use crate::{Batch, Damage, Error, Options, Position, ReadError, Store};

const PIECE_BYTES: usize = 1 << 20;
const PIECE_ENTRIES: usize = 4096;
/// A restored store gives out no id that the original may have given out after the backup.
const EPOCH_GAP: u64 = 1 << 10;
const LEDGER_GAP: u64 = 1 << 24;

/// The store as it was at one instant. Until this is dropped, the store frees no space.
pub struct Backup {
    store: Store,
    frozen: Arc<Shared>,
    header: Header,
    /// The next entry to copy; `None` once the end has been marked.
    next: Option<Position>,
    frames: u64,
}

impl Drop for Backup {
    fn drop(&mut self) {
        self.store.shared().backups.fetch_sub(1, SeqCst);
    }
}

impl Store {
    /// Begins a backup of everything that is durable now.
    pub fn backup(&self) -> Backup {
        let shared = self.shared();
        shared.backups.fetch_add(1, SeqCst);
        let frozen = Arc::new(shared.freeze());
        // A backup has no segment and no manifest, so those two fields carry its counters.
        let (segment, manifest_sequence) = (shared.next_ledger.load(Relaxed), shared.epoch);
        let header = Header {
            identity: 0,
            segment,
            salt: fastrand::u64(..),
            segment_bytes: shared.options.segment_bytes,
            manifest_sequence,
        };
        Backup { store: self.clone(), frozen, header, next: Some(Position::default()), frames: 0 }
    }
}

impl Backup {
    /// The next part of the stream, or `None` after the last. Every entry has passed its checksum.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, ReadError> {
        let Some(from) = self.next else { return Ok(None) };
        let (owners, positions): (Vec<_>, Vec<_>) = {
            let layout = self.frozen.layout.read();
            let entries = layout.extents_from(from).flat_map(|(owner, extent)| {
                let start = if extent.first.ledger == from.ledger { from.entry } else { 0 };
                extent.live_entries().into_range(start..).map(move |entry| (owner, Position { entry, ..extent.first }))
            });
            entries.take(PIECE_ENTRIES).unzip()
        };
        let (mut rows, mut bytes) = (self.frozen.rows(positions), 0);
        let limit = PIECE_BYTES.min(self.store.batch_bytes_max());
        let fitting =
            rows.iter().take_while(|row| (bytes += Batch::entry_bytes(row.length()), bytes <= limit).1).count();
        rows.truncate(fitting.max(1));
        let mut batch = Batch::default();
        for ((row, owner), payload) in rows.iter().zip(owners).zip(self.frozen.read(&rows).await) {
            batch.push(row.position, owner, &row.tags, payload?);
        }
        self.next = rows.last().map(|last| Position { entry: last.position.entry + 1, ..last.position });
        let (_, frame) =
            frame::encode(&mut [batch], Stamp { sequence: self.frames, durable_below: 0 }, self.header.salt, 0);
        let mut piece = if self.frames == 0 { self.header.encode(FileName::Backup) } else { Vec::new() };
        piece.resize(piece.len().next_multiple_of(BLOCK), 0);
        piece.extend_from_slice(&frame);
        self.frames += 1;
        Ok(Some(piece.into()))
    }
}

/// Reads a backup's stream, and checks all of it on the way.
pub struct BackupReader<R> {
    source: R,
    header: Header,
    frames: u64,
    offset: u64,
}

fn read_exactly(source: &mut impl Read, length: usize, offset: u64, bytes: &mut Vec<u8>) -> Result<(), Error> {
    match source.take(length as u64).read_to_end(bytes) {
        Ok(read) if read == length => Ok(()),
        Ok(_) => Err(Damage::new(FileName::Backup, offset, "it is cut short").into()),
        Err(cause) => Err(Error::io("read the backup", cause)),
    }
}

impl<R: Read> BackupReader<R> {
    /// Reads the header.
    pub fn new(mut source: R) -> Result<BackupReader<R>, Error> {
        let mut block = Vec::new();
        read_exactly(&mut source, BLOCK, 0, &mut block)?;
        Ok(BackupReader { source, header: Header::decode(FileName::Backup, &block)?, frames: 0, offset: BLOCK as u64 })
    }

    fn next_batch(&mut self) -> Result<Option<Batch>, Error> {
        let (mut bytes, salt, offset) = (Vec::new(), self.header.salt, self.offset);
        let damaged = || Error::from(Damage::new(FileName::Backup, offset, "a frame fails its checksum"));
        read_exactly(&mut self.source, BLOCK, offset, &mut bytes)?;
        let length = frame::stated_length(&bytes)
            .filter(|&length| length as u64 <= self.header.segment_bytes)
            .ok_or_else(damaged)?;
        read_exactly(&mut self.source, length - BLOCK, offset, &mut bytes)?;
        let frame = frame::decode(&bytes, salt, 0)
            .filter(|frame| frame.stamp.sequence == self.frames && frame.entries_are_intact(&bytes, salt));
        let (bytes, mut batch) = (Bytes::from(bytes), Batch::default());
        for (position, owner, spot, tags) in frame.ok_or_else(damaged)?.entries.iter() {
            batch.push(position, owner, &tags.unpack(), bytes.slice(spot.stored()).slice(ENTRY_CHECKSUM_BYTES..));
        }
        (self.frames, self.offset) = (self.frames + 1, offset + length as u64);
        Ok((!batch.is_empty()).then_some(batch))
    }

    /// Reads to the end, and returns how many entries the backup holds.
    pub fn verify(mut self) -> Result<u64, Error> {
        std::iter::from_fn(|| self.next_batch().transpose())
            .map(|batch| batch.map(|batch| batch.appends.rows.len() as u64))
            .sum()
    }

    /// Makes a store in the empty directory `path`. After an error that directory is incomplete.
    pub async fn restore(mut self, path: &Path, mut options: Options) -> Result<(), Error> {
        options.segment_bytes = self.header.segment_bytes;
        options.first_ids =
            (self.header.manifest_sequence.min(1 << 26) + EPOCH_GAP, self.header.segment.min(1 << 61) + LEDGER_GAP);
        let (first_epoch, store) = (options.first_ids.0, Store::open(path, options).await?);
        // Closed after an error too, or its thread would go on making files.
        let copied = if store.epoch() == first_epoch + 1 {
            self.copy_into(&store).await
        } else {
            Err(Error::Options("a backup is restored into an empty directory"))
        };
        copied.and(store.close().await)
    }

    async fn copy_into(&mut self, store: &Store) -> Result<(), Error> {
        while let Some(batch) = self.next_batch()? {
            if store.is_full() {
                return Err(Error::io("restore the backup", std::io::ErrorKind::StorageFull.into()));
            }
            store.room().await?;
            store.submit(batch, None)?;
        }
        Ok(())
    }
}
