//! What the handles on any thread share with the engine, which alone changes the layout.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::cache::{RecentReads, TailCache};
use crate::disk::{Buffer, Mapper};
use crate::format::FileName;
use crate::indexes::Indexes;
use crate::layout::{Layout, LockedLayout};
use crate::remote::Remote;
use crate::traffic::Traffic;
use crate::{Batch, Damage, Error, Options};

const READS_QUEUED_MAX: usize = 256;
const DAMAGE_KEPT_MAX: usize = 1000;

pub(crate) struct Submitted {
    pub batch: Batch,
    pub waker: Option<Waker>,
}

#[derive(Default)]
pub(crate) struct Queue {
    pub batches: VecDeque<Submitted>,
    /// How many batches have ever been submitted: the last ticket.
    pub submitted: u64,
    pub closed: bool,
    /// A caller has said that it is about to submit more.
    pub is_gathering: bool,
}

pub(crate) struct ReadJob {
    pub file: FileName,
    pub offset: u64,
    pub length: usize,
    pub reply: oneshot::Sender<std::io::Result<Buffer>>,
}

#[derive(Default)]
pub(crate) struct Meters {
    pub written_bytes: AtomicU64,
    pub frames: AtomicU64,
    pub reclaimed_bytes: AtomicU64,
    pub moved_bytes: AtomicU64,
    pub damaged_files: AtomicU64,
    pub free_bytes: AtomicU64,
    /// Spare segments, files about to be unlinked, the reserve and the manifest.
    pub unlisted_bytes: AtomicU64,
}

/// Closes the store when it is dropped.
pub(crate) struct Closer(pub Arc<Shared>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close();
    }
}

pub(crate) struct Shared {
    pub options: Options,
    pub io_path: String,
    pub epoch: u64,
    /// That of the manifest.
    pub format_version: u32,
    pub layout: LockedLayout,
    pub remote: Option<Arc<Remote>>,
    /// It is read without its bucket, so a missing file is no damage.
    pub is_partial: bool,
    /// It has frames that nobody may see before the bucket has them.
    pub must_catch_up: bool,
    /// The start has found frames missing from the bucket's log.
    pub has_lost_writes: AtomicBool,
    /// While any backup is under way, no bytes are freed.
    pub backups: AtomicUsize,
    pub indexes: Indexes,
    pub cache: RwLock<TailCache>,
    pub recent_reads: Mutex<RecentReads>,
    pub queue: Mutex<Queue>,
    pub queue_changed: Notify,
    /// How many batches are durable.
    pub durable: AtomicU64,
    /// How many lie in segments that take no more.
    pub written_in_left_segments: AtomicU64,
    pub pending_bytes: AtomicUsize,
    pub traffic: Traffic,
    pub full: AtomicBool,
    /// Signalled when any of `durable`, `pending_bytes` and `outcome` changes.
    pub progress: Notify,
    pub reads: mpsc::Sender<ReadJob>,
    pub next_ledger: AtomicU64,
    pub meters: Meters,
    /// The first damage seen in each file.
    pub damage: Mutex<BTreeMap<String, Damage>>,
    /// Recovery met damage that stops a start with plain write access.
    pub needs_salvage: AtomicBool,
    /// Set when the engine has stopped.
    pub outcome: OnceLock<Result<(), Error>>,
    /// Apart from `progress`, so that those who wait only for this are not woken at every commit.
    pub ended: Notify,
}

impl Shared {
    pub fn new(
        mapper: Mapper,
        io_path: String,
        options: Options,
        layout: Layout,
        epoch: u64,
        remote: Option<Arc<Remote>>,
    ) -> (Shared, mpsc::Receiver<ReadJob>) {
        let (reads, read_jobs) = mpsc::channel(READS_QUEUED_MAX);
        let shared = Shared {
            options,
            io_path,
            epoch,
            format_version: crate::format::VERSION,
            layout: LockedLayout::new(layout),
            indexes: Indexes::new(mapper, remote.clone()),
            remote,
            is_partial: false,
            must_catch_up: false,
            has_lost_writes: AtomicBool::new(false),
            backups: AtomicUsize::new(0),
            cache: RwLock::default(),
            recent_reads: Mutex::default(),
            queue: Mutex::default(),
            queue_changed: Notify::new(),
            durable: AtomicU64::new(0),
            written_in_left_segments: AtomicU64::new(0),
            pending_bytes: AtomicUsize::new(0),
            traffic: Traffic::default(),
            full: AtomicBool::new(false),
            progress: Notify::new(),
            reads,
            next_ledger: AtomicU64::new(0),
            meters: Meters::default(),
            damage: Mutex::default(),
            needs_salvage: AtomicBool::new(false),
            outcome: OnceLock::new(),
            ended: Notify::new(),
        };
        (shared, read_jobs)
    }

    /// A copy that reads through the same engine, and that later frames do not change.
    pub fn freeze(&self) -> Shared {
        let layout = self.layout.read().clone();
        let options = Options { cache_bytes: 0, ..self.options.clone() };
        let (frozen, _) = Shared::new(
            self.indexes.mapper.clone(),
            self.io_path.clone(),
            options,
            layout,
            self.epoch,
            self.remote.clone(),
        );
        Shared { reads: self.reads.clone(), ..frozen }
    }

    pub fn is_only_in_bucket(&self, file: FileName) -> bool {
        self.remote.is_some() && file.segment().and_then(|id| self.layout.segment(id)).is_some_and(|it| !it.is_local())
    }

    pub fn is_backing_up(&self) -> bool {
        self.backups.load(std::sync::atomic::Ordering::SeqCst) > 0
    }

    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.queue_changed.notify_one();
    }

    pub fn finish(&self, outcome: Result<(), Error>) {
        self.close();
        self.outcome.get_or_init(|| outcome);
        self.progress.notify_waiters();
        self.ended.notify_waiters();
    }

    /// Waits until `is_reached`, or fails with the reason why the engine stopped first.
    pub async fn wait_until(&self, is_reached: impl Fn() -> bool) -> Result<(), Error> {
        loop {
            let progress = self.progress.notified();
            let outcome = self.outcome.get();
            if is_reached() {
                return Ok(());
            }
            if let Some(outcome) = outcome {
                return outcome.clone().and(Err(Error::Closed));
            }
            progress.await;
        }
    }

    pub fn is_damaged(&self, file: FileName) -> bool {
        let known = self.damage.lock();
        !known.is_empty() && known.contains_key(&file.to_string())
    }

    /// For a file that is gone, or has been replaced. Returns whether it was damaged.
    pub fn forget_damage(&self, file: impl ToString) -> bool {
        let mut known = self.damage.lock();
        !known.is_empty() && known.remove(&file.to_string()).is_some()
    }

    pub fn report(&self, damage: &Damage) {
        if self.is_partial && damage.is_missing_file() {
            return;
        }
        let mut known = self.damage.lock();
        if known.len() < DAMAGE_KEPT_MAX && !known.contains_key(&damage.file) {
            tracing::error!("damage in {damage}");
            self.meters.damaged_files.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            known.insert(damage.file.clone(), damage.clone());
        }
    }
}
