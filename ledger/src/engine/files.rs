//! The disk as all but commits use it: at their pace, metered, and with errors that name the file.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;

use super::leftovers::Listing;
use super::pace::Pace;
use crate::Error;
use crate::disk::{Buffer, Change, Disk, is_unreadable};
use crate::format::{BLOCK, FileName};
use crate::shared::Shared;

/// Freeing this many bytes takes a device about as long as writing one.
const FREED_PER_WRITTEN: u64 = 2;
const WRITE_BYTES_MAX: usize = 2 << 20;
/// A start reads in pieces of this size, so many at a time.
const PIECE_BYTES: usize = 1 << 20;
const PIECES_IN_FLIGHT: usize = 4;

pub(super) struct Files {
    pub disk: Rc<dyn Disk>,
    pub pace: Pace,
    shared: Arc<Shared>,
}

impl Files {
    pub fn new(disk: Rc<dyn Disk>, pace: Pace, shared: Arc<Shared>) -> Files {
        Files { disk, pace, shared }
    }

    async fn change(&self, change: Change, action: impl FnOnce() -> String) -> Result<(), Error> {
        let _step = self.pace.step().await;
        self.disk.change(change).await.map_err(|cause| Error::io(action(), cause))
    }

    pub async fn create(&self, file: FileName, length: u64) -> Result<(), Error> {
        self.change(Change::Create(file.to_string(), length), || format!("create {file}")).await
    }

    /// Makes a file with these durable contents, and returns the space that it takes.
    pub async fn put(&self, file: FileName, contents: Vec<u8>) -> Result<u64, Error> {
        let bytes = contents.len().next_multiple_of(BLOCK) as u64;
        self.change(Change::Put(file.to_string(), contents), || format!("write {file}")).await?;
        self.shared.meters.written_bytes.fetch_add(bytes, Relaxed);
        Ok(bytes)
    }

    /// The same for a file that a start or a reader takes to be whole if it has its name. `None` if the disk is full.
    pub async fn put_whole(&self, file: FileName, contents: Vec<u8>) -> Result<Option<u64>, Error> {
        let write = async {
            let bytes = self.put(FileName::NewIndexCopy, contents).await?;
            self.rename(FileName::NewIndexCopy, file).await.map(|()| bytes)
        };
        match write.await {
            Err(error) if error.is_disk_full() => self.remove(FileName::NewIndexCopy).await.map(|()| None),
            written => written.map(Some),
        }
    }

    pub async fn rename(&self, from: FileName, to: impl ToString) -> Result<(), Error> {
        let change = Change::Rename(from.to_string(), to.to_string());
        self.change(change, || format!("rename {from} to {}", to.to_string())).await
    }

    pub async fn remove(&self, file: FileName) -> Result<(), Error> {
        self.change(Change::Remove(file.to_string()), || format!("remove {file}")).await
    }

    pub async fn sync(&self, file: FileName) -> Result<(), Error> {
        self.change(Change::Sync(file.to_string()), || format!("sync {file}")).await
    }

    pub async fn sync_directory(&self) -> Result<(), Error> {
        self.change(Change::SyncDirectory, || "sync the directory".into()).await
    }

    pub async fn count_freed(&self) -> Result<(), Error> {
        self.change(Change::CountFreed, || "sync the file system".into()).await
    }

    pub async fn free_bytes(&self) -> Result<u64, Error> {
        self.disk.free_bytes().await.map_err(|cause| Error::io("measure free space", cause))
    }

    /// Writes durably, a step at a time.
    pub async fn write(&self, file: FileName, mut offset: u64, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let step = self.pace.step().await;
            let (piece, rest) = bytes.split_at(bytes.len().min(step.bytes).min(WRITE_BYTES_MAX));
            let written = self.disk.write(&file.to_string(), offset, Buffer::padded(piece)).await;
            written.map_err(|cause| Error::io(format!("write {file}"), cause))?;
            self.shared.meters.written_bytes.fetch_add(piece.len().next_multiple_of(BLOCK) as u64, Relaxed);
            (offset, bytes) = (offset + piece.len() as u64, rest);
        }
        Ok(())
    }

    /// Frees bytes of a file a step at a time: a drive that is told of them stalls in proportion.
    pub async fn punch(&self, file: FileName, mut hole: Range<u64>) -> Result<(), Error> {
        while !hole.is_empty() {
            let step = self.pace.step().await;
            let end = hole.end.min(hole.start + FREED_PER_WRITTEN * step.bytes as u64);
            let punched = self.disk.change(Change::Punch(file.to_string(), hole.start..end)).await;
            punched.map_err(|cause| Error::io(format!("punch a hole in {file}"), cause))?;
            hole.start = end;
        }
        Ok(())
    }

    /// Runs `job` on a thread where it delays no I/O.
    pub async fn compute<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        let (done, result) = oneshot::channel();
        let job = Box::new(move || drop(done.send(job())));
        self.disk.compute(job).await.map_err(|cause| Error::io("compute", cause))?;
        result.await.map_err(|_| Error::Closed)
    }
}

/// The store's own files.
pub(super) async fn list(disk: &dyn Disk) -> Result<Listing, Error> {
    let files = disk.list().await.map_err(|cause| Error::io("list its files", cause))?;
    Ok(files.into_iter().filter_map(|file| Some((FileName::parse(&file.name)?, file))).collect())
}

/// For a start, which has no commits to keep pace with.
pub(super) async fn change(disk: &dyn Disk, change: Change, file: FileName) -> Result<(), Error> {
    disk.change(change).await.map_err(|cause| Error::io(format!("write {file}"), cause))
}

/// Whole blocks of a file, in parts, with zeros for those that the disk cannot read.
pub(super) async fn read_range(disk: &dyn Disk, file: FileName, bytes: Range<u64>) -> Result<Vec<Bytes>, Error> {
    let (name, end) = (file.to_string(), bytes.end);
    let read = |offset: u64| read_piece(disk, &name, offset, PIECE_BYTES.min((end - offset) as usize));
    let parts = stream::iter(bytes.step_by(PIECE_BYTES)).map(read).buffered(PIECES_IN_FLIGHT).map_ok(Bytes::from_owner);
    parts.try_collect().await.map_err(|cause| Error::io(format!("read {file}"), cause))
}

/// The first `length` bytes of a file, or fewer if it is shorter, with zeros for the blocks that the disk
/// cannot read. They get memory of their own, which an allocator would keep long after a start.
pub(super) async fn read_prefix(disk: &dyn Disk, file: FileName, length: u64) -> Result<Bytes, Error> {
    let (name, length) = (file.to_string(), (length as usize).next_multiple_of(BLOCK));
    let failed = |cause| Error::io(format!("read {file}"), cause);
    let read = |offset: usize| read_piece(disk, &name, offset as u64, PIECE_BYTES.min(length - offset));
    let mut pieces = stream::iter((0..length).step_by(PIECE_BYTES)).map(read).buffered(PIECES_IN_FLIGHT);
    let (mut bytes, mut filled) = (memmap2::MmapMut::map_anon(length).map_err(failed)?, 0);
    _ = bytes.advise(memmap2::Advice::HugePage);
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(failed)?;
        bytes[filled..filled + piece.len()].copy_from_slice(&piece);
        filled += piece.len();
    }
    Ok(Bytes::from_owner(bytes).slice(..filled))
}

async fn read_piece(disk: &dyn Disk, name: &str, offset: u64, length: usize) -> io::Result<Buffer> {
    match disk.read(name, offset, Buffer::new(length)).await {
        Err(error) if is_unreadable(&error) => {}
        read => return read,
    }
    let mut piece = Vec::with_capacity(length);
    for offset in (offset..offset + length as u64).step_by(BLOCK) {
        match disk.read(name, offset, Buffer::new(BLOCK)).await {
            Err(error) if is_unreadable(&error) => {
                tracing::error!("the disk cannot read {name} at offset {offset}: {error}");
                piece.extend([0; BLOCK]);
            }
            block => piece.extend_from_slice(&block?),
        }
    }
    Ok(Buffer::padded(&piece))
}
