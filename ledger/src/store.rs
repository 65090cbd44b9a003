//! The handle through which any thread opens, writes to and closes a store.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::task::Waker;

use crate::disk::FakeDisk;
use crate::engine::Engine;
use crate::format::bucket::ID_BITS;
use crate::format::{BLOCK, frame};
use crate::shared::{Closer, Shared, Submitted};
use crate::threads::{self, Finisher};
use crate::traffic::Load;
use crate::visit::Reach;
use crate::{Access, Batch, Bucket, BucketStats, Damage, Error, LedgerId, Options, Size};

/// A submitted batch's place in line. Batches become durable in the order of their tickets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    /// A ticket that never becomes durable.
    pub const NEVER: Ticket = Ticket(u64::MAX);
}

/// A store's space and work. Totals count from when it was opened.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The entries that are not released.
    pub live: Size,
    /// The space that the store's files take.
    pub disk_bytes: u64,
    /// The space left on the file system.
    pub free_bytes: u64,
    /// Everything written, by commits and by upkeep.
    pub written_bytes: u64,
    /// Group commits.
    pub frames: u64,
    /// Space freed for reuse or given back.
    pub reclaimed_bytes: u64,
    /// Payload bytes moved to cold segments.
    pub moved_bytes: u64,
    /// Files in which damage was met, also those that are gone since.
    pub damaged_files: u64,
}

/// See [`Store::gather`].
pub struct Gathering<'a>(&'a Shared);

impl Drop for Gathering<'_> {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        queue.is_gathering = false;
        let has_batches = !queue.batches.is_empty();
        drop(queue);
        if has_batches {
            self.0.queue_changed.notify_one();
        }
    }
}

/// An open data directory. Clones are cheap and share it.
#[derive(Clone)]
pub struct Store(Arc<Closer>);

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").field("epoch", &self.epoch()).finish_non_exhaustive()
    }
}

impl Store {
    /// Opens or creates the store in `path`, recovers it, and starts its threads.
    pub async fn open(path: impl AsRef<Path>, options: Options) -> Result<Store, Error> {
        Ok(Store(Arc::new(threads::start(path.as_ref(), options, None).await?)))
    }

    /// Opens or creates the store in `bucket`, with `path` as its write-ahead buffer and cache. Any earlier writer of
    /// that bucket stops with [`Error::Fenced`].
    ///
    /// An empty directory is filled from the bucket, and one that has a store of its own is uploaded. From then on it
    /// opens for writing only with its bucket. With [`Access::Read`] the bucket is not changed, and `path` has to be
    /// an empty directory that the caller removes afterwards.
    pub async fn open_with_bucket(path: impl AsRef<Path>, options: Options, bucket: Bucket) -> Result<Store, Error> {
        let store = Store(Arc::new(threads::start(path.as_ref(), options, Some(bucket)).await?));
        store.caught_up().await.map(|()| store)
    }

    /// For tests, and not promised. Waits until the bucket has the unconfirmed batches that the start has found.
    #[doc(hidden)]
    pub async fn caught_up(&self) -> Result<(), Error> {
        let shared = self.shared();
        shared.wait_until(|| !shared.must_catch_up || shared.remote.iter().all(|it| it.has_caught_up())).await
    }

    /// For tests, and not promised. It works while the returned future is polled, and is open once it has
    /// [`Store::caught_up`].
    #[doc(hidden)]
    pub async fn open_on(
        disk: FakeDisk,
        options: Options,
        bucket: Option<Bucket>,
    ) -> Result<(Store, impl Future<Output = ()>), Error> {
        let (engine, committer) = Engine::recover(Rc::new(disk.clone()), options, bucket).await?;
        let (store, mut finisher) =
            (Store(Arc::new(Closer(engine.shared.clone()))), Finisher::new(engine.shared.clone()));
        Ok((store, async move { finisher.note(engine.run(committer.run(disk)).await) }))
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.0
    }

    pub(crate) fn new_ledger(&self) -> LedgerId {
        self.shared().next_ledger.fetch_add(1, Relaxed)
    }

    /// The id that the next new ledger gets. No ledger has had it, or a higher one.
    pub fn next_ledger_id(&self) -> LedgerId {
        self.shared().next_ledger.load(Relaxed)
    }

    /// Whether the batch is durable, and whatever is submitted now goes to a later segment.
    pub fn has_left_segment_of(&self, ticket: Ticket) -> bool {
        self.shared().written_in_left_segments.load(Relaxed) >= ticket.0 && self.is_durable(ticket)
    }

    /// The most that one batch may take, by [`Batch::bytes`].
    pub fn batch_bytes_max(&self) -> usize {
        self.shared().options.segment_bytes as usize - BLOCK - frame::OVERHEAD
    }

    /// Queues a batch without waiting, and wakes `waker` once it is durable. After an error
    /// nothing of it will be written. Callers keep the queue bounded through [`Store::room`].
    pub fn submit(&self, batch: Batch, waker: Option<Waker>) -> Result<Ticket, Error> {
        let (shared, limit) = (self.shared(), self.batch_bytes_max());
        if batch.bytes() > limit {
            return Err(Error::TooLarge { limit });
        }
        let mut queue = shared.queue.lock();
        if queue.closed || shared.options.access == Access::Read {
            return Err(Error::Closed);
        }
        shared.pending_bytes.fetch_add(batch.bytes(), Relaxed);
        queue.batches.push_back(Submitted { batch, waker });
        queue.submitted += 1;
        let (ticket, is_first) = (Ticket(queue.submitted), queue.batches.len() == 1 && !queue.is_gathering);
        drop(queue);
        if is_first || shared.pending_bytes.load(Relaxed) >= crate::engine::WORTH_A_WRITE_BYTES {
            shared.queue_changed.notify_one();
        }
        Ok(ticket)
    }

    /// For a caller that is about to submit several batches: until the result is dropped, a small one
    /// does not start a write by itself. Keep it only for as long as submitting takes.
    pub fn gather(&self) -> Gathering<'_> {
        let mut queue = self.shared().queue.lock();
        // What waits already has had its share of waiting, or callers that overlap could put it off for ever.
        queue.is_gathering |= queue.batches.is_empty();
        Gathering(self.shared())
    }

    /// Whether that batch, and so every earlier one, is on stable storage and readable.
    pub fn is_durable(&self, ticket: Ticket) -> bool {
        self.shared().durable.load(Acquire) >= ticket.0
    }

    /// Waits for [`Store::is_durable`]. After an error the batch may or may not exist.
    pub async fn durable(&self, ticket: Ticket) -> Result<(), Error> {
        self.shared().wait_until(|| self.is_durable(ticket)).await
    }

    /// The ticket of the last batch that anyone submitted.
    pub fn last_ticket(&self) -> Ticket {
        Ticket(self.shared().queue.lock().submitted)
    }

    /// Waits for room, submits the batch and waits until it is durable.
    pub async fn commit(&self, batch: Batch) -> Result<(), Error> {
        self.room().await?;
        self.durable(self.submit(batch, None)?).await
    }

    /// Waits while more than [`Options::pending_bytes`] are on their way to the disk. With a bucket it also waits
    /// while too much waits for an upload, or while uploads have yet to make local space.
    pub async fn room(&self) -> Result<(), Error> {
        let shared = self.shared();
        let has_room = || {
            let is_full = self.is_full();
            let is_behind = shared.remote.as_ref().is_some_and(|remote| !remote.backlog.has_room(is_full));
            !is_behind && shared.pending_bytes.load(Relaxed) <= shared.options.pending_bytes
        };
        if has_room() { Ok(()) } else { shared.wait_until(has_room).await }
    }

    /// Whether small commits are being waited for, which any long piece of work on a shared thread would delay.
    pub fn is_lightly_loaded(&self) -> bool {
        self.shared().traffic.load() == Load::Light
    }

    /// Whether only the reserve is left. Submit nothing then but what helps to free space.
    /// With a bucket: whether the local space is spent, and no upload has succeeded for 10 s.
    pub fn is_full(&self) -> bool {
        self.shared().full.load(Relaxed)
    }

    /// Makes everything submitted durable, stops the store and unlocks its directory.
    pub async fn close(&self) -> Result<(), Error> {
        self.shared().close();
        self.stopped().await
    }

    /// Waits until the store has been closed, or has stopped itself after a failed write.
    pub async fn stopped(&self) -> Result<(), Error> {
        loop {
            let ended = self.shared().ended.notified();
            match self.shared().outcome.get() {
                Some(Err(Error::Closed)) => return Ok(()),
                Some(outcome) => return outcome.clone(),
                None => ended.await,
            }
        }
    }

    /// Rises whenever the store is opened for writing.
    pub fn epoch(&self) -> u64 {
        self.shared().epoch
    }

    /// How reads and writes reach the disk, in a few words.
    pub fn io_path(&self) -> &str {
        &self.shared().io_path
    }

    /// The first damage met in each file that the store still has.
    pub fn damage(&self) -> Vec<Damage> {
        self.shared().damage.lock().values().cloned().collect()
    }

    /// Whether damage has been met since it was opened. Sizes may then be estimates.
    pub fn has_met_damage(&self) -> bool {
        self.shared().meters.damaged_files.load(Relaxed) > 0
    }

    /// For a store opened to be read: whether only [`Access::Salvage`] could open it for writing.
    pub fn needs_salvage(&self) -> bool {
        self.shared().needs_salvage.load(Relaxed)
    }

    /// Whether this start has found writes missing from the end of the bucket's log, and gone on without them.
    pub fn has_lost_writes(&self) -> bool {
        self.shared().has_lost_writes.load(Relaxed)
    }

    /// The bucket that it was opened with.
    pub fn bucket(&self) -> Option<&Bucket> {
        self.shared().remote.as_ref().map(|remote| &remote.bucket)
    }

    /// Asks the bucket, and fails with [`Error::Fenced`] if a later writer has begun to open it.
    pub async fn check_not_overtaken(&self) -> Result<(), Error> {
        match &self.shared().remote {
            Some(remote) => remote.check_not_overtaken().await,
            None => Ok(()),
        }
    }

    /// For a shard of a cluster: whether only another shard can have given out this id.
    pub fn is_another_shards(&self, ledger: LedgerId) -> bool {
        self.bucket().and_then(|bucket| bucket.membership).is_some_and(|it| it.is_another_shards(ledger >> ID_BITS))
    }

    /// Space and requests there so far.
    pub fn bucket_stats(&self) -> Option<BucketStats> {
        self.shared().remote.as_ref().map(|remote| remote.stats())
    }

    /// Space and work so far.
    pub fn stats(&self) -> Stats {
        let meters = &self.shared().meters;
        let mut stats = Stats {
            live: Size::default(),
            disk_bytes: meters.unlisted_bytes.load(Relaxed),
            free_bytes: meters.free_bytes.load(Relaxed),
            written_bytes: meters.written_bytes.load(Relaxed),
            frames: meters.frames.load(Relaxed),
            reclaimed_bytes: meters.reclaimed_bytes.load(Relaxed),
            moved_bytes: meters.moved_bytes.load(Relaxed),
            damaged_files: meters.damaged_files.load(Relaxed),
        };
        self.shared().measure_releases(Reach::Local);
        for segment in self.shared().layout.segments() {
            stats.live += segment.live;
            stats.disk_bytes += segment.disk_bytes();
        }
        stats
    }
}
