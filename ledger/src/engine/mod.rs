//! The one thread that touches the disk. Four loops share it:
//!
//! - `commit` turns queued batches into durable frames;
//! - `upkeep` prepares and seals segments and alone writes the manifest;
//! - `reclaim` punches holes and moves survivors;
//! - `serve_reads` runs readers' I/O.
//!
//! An I/O error in the first three stops them all: nothing more is confirmed.

mod commit;
mod leftovers;
mod manifest_file;
mod mover;
mod pace;
mod reads;
mod reclaim;
mod recovery;
mod space;
mod tail;
mod upkeep;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::disk::{Buffer, Change, Disk};
use crate::format::frame::Frame;
use crate::format::{BLOCK, FileName, Header};
use crate::shared::{ReadJob, Shared};
use crate::types::SegmentId;
use crate::{Access, Error};
pub(crate) use commit::WORTH_A_WRITE_BYTES;

/// Recovery reads go in pieces of this size, so many at a time.
const PIECE_BYTES: usize = 1 << 20;
const PIECES_IN_FLIGHT: usize = 4;

/// A segment that the manifest lists as open.
#[derive(Clone, Copy)]
struct OpenSegment {
    id: SegmentId,
    salt: u64,
}

/// An open segment whose frames are all durable and which takes no more.
#[derive(Clone, Copy)]
struct FilledSegment {
    id: SegmentId,
    next_frame: u64,
}

pub(crate) struct Engine {
    pub shared: Arc<Shared>,
    disk: Rc<dyn Disk>,
    identity: u64,
    random: RefCell<fastrand::Rng>,
    next_segment: Cell<SegmentId>,
    first_open_frame: Cell<u64>,
    manifest: Cell<manifest_file::ManifestFile>,
    ready: RefCell<VecDeque<OpenSegment>>,
    segment_ready: Notify,
    filled: RefCell<VecDeque<FilledSegment>>,
    space: RefCell<space::Space>,
    upkeep_due: Notify,
    reclaim_due: Notify,
    /// Whether a frame is in flight, and when one was last confirmed.
    is_writing: Cell<bool>,
    last_commit: Cell<Option<tokio::time::Instant>>,
}

impl Engine {
    pub async fn run(self, read_jobs: mpsc::Receiver<ReadJob>) -> Result<(), Error> {
        let writable = self.shared.options.access != Access::Read;
        let closed = async {
            while !self.shared.queue.lock().closed {
                self.shared.queue_changed.notified().await;
            }
        };
        tokio::select! {
            biased;
            outcome = self.commit(), if writable => outcome,
            () = self.serve_reads(read_jobs) => Ok(()),
            outcome = self.upkeep(), if writable => outcome,
            outcome = self.reclaim(), if writable => outcome,
            () = closed, if !writable => Ok(()),
        }
    }

    fn segment_bytes(&self) -> u64 {
        self.shared.options.segment_bytes
    }

    /// The header for a new use of a file, with a fresh salt.
    fn header(&self, segment: SegmentId) -> Header {
        Header {
            identity: self.identity,
            segment,
            salt: self.random.borrow_mut().u64(..),
            segment_bytes: self.segment_bytes(),
            manifest_sequence: self.manifest.get().sequence,
        }
    }

    fn new_segment_header(&self) -> Header {
        self.header(self.next_segment.replace(self.next_segment.get() + 1))
    }

    fn sorted_tags(&self) -> u16 {
        self.shared.options.sorted_tags.iter().fold(0, |mask, tag| mask | tag.bit())
    }

    /// Makes a durable frame of the open segment `id` visible.
    fn apply(&self, id: SegmentId, frame: &Frame) {
        let _applying = self.shared.applying.lock();
        self.shared.layout.write().add_entries(id, &frame.entries);
        for (ledger, entries) in &frame.releases {
            let parts = self.shared.split(*ledger, entries);
            let mut layout = self.shared.layout.write();
            parts.iter().for_each(|(first, entries, size)| layout.release(*first, entries, *size));
        }
    }

    async fn change(&self, change: Change) -> Result<(), Error> {
        let action = match &change {
            Change::Create(name, _) => format!("create {name}"),
            Change::Put(name, contents) => {
                self.shared.meters.written_bytes.fetch_add(contents.len() as u64, Relaxed);
                format!("write {name}")
            }
            Change::Rename(from, to) => format!("rename {from} to {to}"),
            Change::Remove(name) => format!("remove {name}"),
            Change::Punch(name, _) => format!("punch a hole in {name}"),
            Change::Sync(name) => format!("sync {name}"),
            Change::SyncDirectory => "sync the directory".into(),
        };
        self.disk.change(change).await.map_err(|cause| Error::io(action, cause))
    }

    async fn compute<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        let (done, result) = oneshot::channel();
        self.disk
            .compute(Box::new(move || drop(done.send(job()))))
            .await
            .map_err(|cause| Error::io("compute", cause))?;
        result.await.map_err(|_| Error::Closed)
    }
}

/// The first `length` bytes of a file, or fewer if it is shorter. They get memory of their own,
/// which an allocator would keep long after a start.
async fn read_prefix(disk: &dyn Disk, file: FileName, length: u64) -> Result<Bytes, Error> {
    let (name, length) = (file.to_string(), (length as usize).next_multiple_of(BLOCK));
    let failed = |cause| Error::io(format!("read {file}"), cause);
    let read = |offset: usize| disk.read(&name, offset as u64, Buffer::new(PIECE_BYTES.min(length - offset)));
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
