//! Files that the manifest no longer lists, and whether the disk is full.
//!
//! Freeing space takes writes, so space is held back twice: the store calls itself full while a
//! few segments still fit, and a reserve file covers the case that someone else takes those.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::ErrorKind::{NotFound, Unsupported};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::files::Files;
use super::pace::Debtor;
use crate::Error;
use crate::disk::FileInfo;
use crate::format::manifest::SegmentKind;
use crate::format::{BLOCK, FileName, Header};
use crate::layout::Segment;
use crate::remote::Remote;
use crate::shared::Shared;
use crate::traffic::Load;

/// With these, a light load never has to make a new file and fill it with zeros.
const SPARES_MIN: usize = 2;
const SPARES_MAX: usize = 24;
const SPARE_PERIOD: Duration = Duration::from_millis(1500);
/// The store is full below this many segments of room, and stays so until one more fits.
pub(super) const FULL_BELOW_SEGMENTS: u64 = 4;

/// With a bucket, writers are slowed below this many.
const SHORT_BELOW_SEGMENTS: u64 = 2;

/// Counts a file's space for as long as it lives.
pub(super) struct Leaving<'a>(&'a Cell<u64>, u64);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0.update(|bytes| bytes - self.1);
    }
}

/// Dead segments' files, fully allocated and ready for reuse.
#[derive(Default)]
struct Spares {
    files: Vec<FileName>,
    /// The lowest count in this period. That many went unused.
    fewest: usize,
    period_began: Option<Instant>,
    /// How many went unused in the last period, and can be freed.
    unused: usize,
}

impl Spares {
    fn take(&mut self) -> Option<FileName> {
        let spare = self.files.pop();
        self.fewest = self.fewest.min(self.files.len());
        self.unused = self.unused.min(self.files.len());
        spare
    }

    fn count_unused(&mut self) {
        if self.period_began.is_none_or(|began| began.elapsed() >= SPARE_PERIOD) {
            (self.unused, self.fewest) = (self.fewest, self.files.len());
            self.period_began = Some(Instant::now());
        }
    }

    fn surplus(&self) -> usize {
        self.unused.saturating_sub(SPARES_MIN).max(self.files.len().saturating_sub(SPARES_MAX))
    }

    fn take_surplus(&mut self) -> Option<FileName> {
        if self.surplus() == 0 {
            return None;
        }
        (self.fewest, self.unused) = (self.fewest.saturating_sub(1), self.unused.saturating_sub(1));
        self.files.pop()
    }
}

pub(super) struct Space {
    shared: Arc<Shared>,
    files: Rc<Files>,
    spares: RefCell<Spares>,
    /// Files to unlink, with the space that they take.
    trash: RefCell<VecDeque<(FileName, u64)>>,
    /// The space of the files that are being unlinked or evicted.
    leaving_bytes: Cell<u64>,
    manifest_bytes: Cell<u64>,
    /// What a directory that began above its local size may take. It only falls.
    allowance: Cell<u64>,
    has_reserve: Cell<bool>,
    is_exhausted: Cell<bool>,
    freeing_due: Notify,
}

impl Space {
    pub fn new(shared: Arc<Shared>, files: Rc<Files>) -> Space {
        let (spares, trash, leaving_bytes, manifest_bytes, has_reserve, is_exhausted, freeing_due) = Default::default();
        let allowance = Cell::new(u64::MAX);
        Space {
            shared,
            files,
            spares,
            trash,
            leaving_bytes,
            manifest_bytes,
            allowance,
            has_reserve,
            is_exhausted,
            freeing_due,
        }
    }

    pub fn count_while_leaving(&self, bytes: u64) -> Leaving<'_> {
        self.leaving_bytes.update(|leaving| leaving + bytes);
        Leaving(&self.leaving_bytes, bytes)
    }

    /// The space of the segments' files.
    pub fn listed_bytes(&self) -> u64 {
        self.shared.layout.segments().map(|segment| segment.disk_bytes()).sum()
    }

    fn spare_bytes(&self) -> u64 {
        self.spares.borrow().files.len() as u64 * self.segment_bytes()
    }

    fn trash_bytes(&self) -> u64 {
        self.trash.borrow().iter().map(|(_, bytes)| bytes).sum::<u64>() + self.leaving_bytes.get()
    }

    fn fixed_bytes(&self) -> u64 {
        self.manifest_bytes.get() + if self.has_reserve.get() { self.reserve_bytes() } else { 0 }
    }

    fn used_bytes(&self) -> u64 {
        self.listed_bytes() + self.spare_bytes() + self.trash_bytes() + self.fixed_bytes()
    }

    fn local_bytes(&self) -> Option<u64> {
        self.shared.remote.as_ref()?.bucket.local_bytes
    }

    /// The most that the segments' files could take.
    pub async fn capacity(&self) -> Result<u64, Error> {
        let on_the_volume = self.files.free_bytes().await?.saturating_add(self.used_bytes());
        Ok(on_the_volume.min(self.local_bytes().unwrap_or(u64::MAX)).saturating_sub(self.fixed_bytes()))
    }

    /// A directory that is larger than its local size goes on serving while it shrinks.
    pub async fn free_for_the_log(&self) -> Result<u64, Error> {
        let free = self.files.free_bytes().await?;
        let Some(limit) = self.local_bytes() else { return Ok(free) };
        let used = self.used_bytes();
        let needed = if used > limit { used + FULL_BELOW_SEGMENTS * self.segment_bytes() } else { limit };
        self.allowance.update(|allowance| allowance.min(needed));
        Ok(free.min(self.allowance.get().saturating_sub(used)))
    }

    fn segment_bytes(&self) -> u64 {
        self.shared.options.segment_bytes
    }

    fn reserve_bytes(&self) -> u64 {
        self.segment_bytes() / 2
    }

    pub fn take_spare(&self) -> Option<FileName> {
        self.spares.borrow_mut().take()
    }

    pub fn discard(&self, file: FileName, bytes: u64) {
        self.trash.borrow_mut().push_back((file, bytes));
        self.freeing_due.notify_one();
    }

    /// Takes over a file that a start has found and the manifest does not list.
    pub fn adopt(&self, file: FileName, info: &FileInfo) {
        match file {
            FileName::Reserve => self.has_reserve.set(info.allocated > 0),
            FileName::Log(_) if info.length == self.segment_bytes() && info.allocated >= info.length => {
                self.spares.borrow_mut().files.push(file);
            }
            _ => self.discard(file, info.allocated),
        }
    }

    /// Takes over the files of a segment whose removal is durable.
    pub fn let_go(&self, segment: Segment) {
        let (shared, id) = (&self.shared, segment.id());
        shared.indexes.forget(id);
        shared.meters.reclaimed_bytes.fetch_add(segment.disk_bytes(), Relaxed);
        self.take_data_file(&segment, segment.file());
        for (file, bytes) in
            [(FileName::Index(id), segment.index_bytes), (FileName::IndexCopy(id), segment.index_copy_bytes)]
        {
            if shared.forget_damage(file) || bytes > 0 {
                self.discard(file, bytes);
            }
        }
    }

    /// Takes over the file that has held a segment's entries, under the name that it has now.
    pub fn take_data_file(&self, segment: &Segment, file: FileName) {
        // A punched file is not reused: writing into its holes could need space.
        let is_whole = segment.record.kind != SegmentKind::Cold && segment.data_bytes >= self.segment_bytes();
        if !self.shared.forget_damage(segment.file()) && is_whole {
            self.spares.borrow_mut().files.push(file);
        } else {
            self.discard(file, segment.data_bytes);
        }
    }

    /// Frees the spares without waiting to see whether the log needs them. Returns whether all is freed already.
    pub fn tidy_up(&self) -> bool {
        let spares = &mut *self.spares.borrow_mut();
        spares.unused = spares.files.len();
        self.freeing_due.notify_one();
        spares.surplus() == 0 && self.trash.borrow().is_empty()
    }

    fn next_to_free(&self) -> Option<(FileName, u64)> {
        let surplus = || Some((self.spares.borrow_mut().take_surplus()?, self.segment_bytes()));
        self.trash.borrow_mut().pop_front().or_else(surplus)
    }

    pub async fn keep_freeing(&self) -> Result<(), Error> {
        loop {
            let mut freed_bytes = 0;
            while let Some((file, bytes)) = self.next_to_free() {
                let _counted = self.count_while_leaving(bytes);
                self.empty(file, bytes).await?;
                self.files.remove(file).await?;
                freed_bytes += bytes;
            }
            if freed_bytes >= self.segment_bytes()
                && (self.files.pace.load() == Load::Quiet || self.shared.full.load(Relaxed))
            {
                self.files.count_freed().await?;
            }
            self.freeing_due.notified().await;
        }
    }

    /// Spreads out the work of unlinking a large file.
    async fn empty(&self, file: FileName, bytes: u64) -> Result<(), Error> {
        let length = match file {
            _ if bytes == 0 || self.shared.full.load(Relaxed) || !self.files.disk.frees_holes() => return Ok(()),
            FileName::Log(_) => self.segment_bytes(),
            FileName::Cold(_) => bytes,
            _ => return Ok(()),
        };
        match self.files.punch(file, BLOCK as u64..length).await {
            Err(error) if error.is_disk_full() || error.is_io(NotFound) || error.is_io(Unsupported) => Ok(()),
            emptied => emptied,
        }
    }

    /// For a move that finds no space: unlinks something, unless only spares are left. The log can go on in
    /// those, and another program could take their space.
    pub async fn give_up_some(&self) -> Result<bool, Error> {
        let trashed = self.trash.borrow_mut().pop_front().map(|(file, _)| file);
        let reserve = || self.has_reserve.take().then_some(FileName::Reserve);
        let Some(file) = trashed.or_else(reserve) else { return Ok(false) };
        self.files.remove(file).await.map(|()| true)
    }

    /// For the manifest, without which nothing goes on: unlinks something, unless there is nothing left.
    pub async fn give_up_anything(&self) -> Result<bool, Error> {
        if self.give_up_some().await? {
            return Ok(true);
        }
        let spare = self.take_spare();
        self.is_exhausted.set(spare.is_none());
        let Some(spare) = spare else { return Ok(false) };
        self.files.remove(spare).await.map(|()| true)
    }

    /// Whether the manifest waits for space that only a hole in a segment can give.
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted.get()
    }

    /// Decides whether the store is full, and which spares it can do without.
    pub async fn watch(&self, manifest_bytes: u64) -> Result<(), Error> {
        let (free, segment_bytes, meters) = (self.files.free_bytes().await?, self.segment_bytes(), &self.shared.meters);
        // The manifest has been written, or its writer would not be here.
        self.is_exhausted.set(false);
        self.manifest_bytes.set(manifest_bytes);
        self.spares.borrow_mut().count_unused();
        let (surplus, spare_bytes, trash_bytes) =
            (self.spares.borrow().surplus(), self.spare_bytes(), self.trash_bytes());
        if surplus > 0 {
            self.freeing_due.notify_one();
        }
        self.files.pace.set_debt(Debtor::Trash, trash_bytes + surplus as u64 * segment_bytes);
        meters.unlisted_bytes.store(spare_bytes + trash_bytes + self.fixed_bytes(), Relaxed);
        meters.free_bytes.store(free, Relaxed);
        if let Some(remote) = &self.shared.remote {
            return self.watch_uploads(remote).await;
        }

        let (room, was_full) = (free.saturating_add(spare_bytes), self.shared.full.load(Relaxed));
        let is_full = room < (FULL_BELOW_SEGMENTS + u64::from(was_full)) * segment_bytes;
        self.shared.full.store(is_full, Relaxed);
        match (was_full, is_full) {
            (false, true) => tracing::warn!(
                "the disk is nearly full: {} MiB are free, and {} MiB are needed",
                room >> 20,
                ((FULL_BELOW_SEGMENTS + 1) * segment_bytes) >> 20
            ),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
        Ok(())
    }

    /// With a bucket, space comes back with every upload. So the store is full only while those have stalled.
    async fn watch_uploads(&self, remote: &Remote) -> Result<(), Error> {
        let room = self.capacity().await?.saturating_sub(self.listed_bytes());
        let is_full = remote.backlog.note_space(room < SHORT_BELOW_SEGMENTS * self.segment_bytes());
        match (self.shared.full.swap(is_full, Relaxed), is_full) {
            (false, true) => tracing::warn!("the local space is spent, and uploads to the bucket make no progress"),
            (true, false) => tracing::info!("uploads to the bucket go on"),
            _ => {}
        }
        self.shared.progress.notify_waiters();
        Ok(())
    }

    pub async fn keep_reserve(&self, header: impl FnOnce() -> Header) -> Result<(), Error> {
        if self.has_reserve.get() || self.shared.meters.free_bytes.load(Relaxed) < 4 * self.reserve_bytes() {
            return Ok(());
        }
        let create = async {
            self.files.create(FileName::Reserve, self.reserve_bytes()).await?;
            self.files.write(FileName::Reserve, 0, &header().encode(FileName::Reserve)).await
        };
        match create.await {
            Err(error) if !error.is_disk_full() => return Err(error),
            created => self.has_reserve.set(created.is_ok()),
        }
        Ok(())
    }
}
