//! Files that the manifest no longer lists, and what to do as the disk fills.
//!
//! Freeing space takes writes, so space is held back twice: the store calls itself full while a
//! few segments still fit, and a reserve file covers the case that someone else takes those.

use std::collections::VecDeque;
use std::io::ErrorKind::{NotFound, Unsupported};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::Engine;
use crate::Error;
use crate::disk::Change;
use crate::format::manifest::SegmentKind;
use crate::format::{BLOCK, FileName};
use crate::layout::Segment;

/// Under load, at most this many dead segments wait to be reused.
const SPARES_MAX: usize = 24;
const SPARE_PERIOD: Duration = Duration::from_millis(1500);
/// The store is full below this many segments of room, and stays so until one more fits.
const FULL_BELOW_SEGMENTS: u64 = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Space {
    /// Fully allocated segment files, ready for reuse.
    pub spares: Vec<FileName>,
    /// The fewest that there have been since that time: so many were not needed.
    fewest_spares: usize,
    spares_counted_since: Option<Instant>,
    /// Files to unlink, with the space that they take.
    pub trash: VecDeque<(FileName, u64)>,
    pub has_reserve: bool,
    /// Whether recovery is over, so that a write can wait for space instead of failing the start.
    pub started: bool,
}

impl Space {
    fn take_spare(&mut self) -> Option<FileName> {
        let spare = self.spares.pop();
        self.fewest_spares = self.fewest_spares.min(self.spares.len());
        spare
    }
}

impl Engine {
    fn reserve_bytes(&self) -> u64 {
        self.segment_bytes() / 2
    }

    pub(super) fn take_spare(&self) -> Option<FileName> {
        self.space.borrow_mut().take_spare()
    }

    /// Takes over the files of a segment whose removal is durable.
    pub(super) fn let_go(&self, segment: Segment) {
        let mut space = self.space.borrow_mut();
        self.shared.indexes.forget(segment.record.id);
        self.shared.meters.reclaimed_bytes.fetch_add(segment.disk_bytes(), Relaxed);
        // A punched file is not reused: writing into its holes could need space.
        let whole = segment.record.kind == SegmentKind::Sealed && segment.data_bytes >= self.segment_bytes();
        let damaged = self.shared.damage.lock().remove(&segment.file().to_string()).is_some();
        self.shared.damage.lock().remove(&FileName::Index(segment.record.id).to_string());
        if whole && !damaged && space.spares.len() < SPARES_MAX {
            space.spares.push(segment.file());
        } else {
            space.trash.push_back((segment.file(), segment.data_bytes));
        }
        if segment.index_bytes > 0 {
            space.trash.push_back((FileName::Index(segment.record.id), segment.index_bytes));
        }
    }

    /// Unlinks one file of the trash; `false` if it is empty.
    pub(super) async fn unlink_one(&self) -> Result<bool, Error> {
        let Some((file, bytes)) = self.space.borrow_mut().trash.pop_front() else { return Ok(false) };
        if matches!(file, FileName::Log(_) | FileName::Cold(_)) && bytes > 0 && !self.shared.full.load(Relaxed) {
            let length = if matches!(file, FileName::Log(_)) { self.segment_bytes() } else { bytes };
            match self.punch(file, BLOCK as u64..length).await {
                // Emptying it first only spreads the work.
                Err(error) if error.is_disk_full() || error.is_io(NotFound) || error.is_io(Unsupported) => {}
                emptied => emptied?,
            }
        }
        self.change(Change::Remove(file.to_string())).await.map(|()| true)
    }

    pub(super) async fn free_bytes(&self) -> Result<u64, Error> {
        self.disk.free_bytes().await.map_err(|cause| Error::io("measure free space", cause))
    }

    /// Decides whether the store is full, and gives up the spares that a whole period did without.
    pub(super) async fn watch_space(&self) -> Result<(), Error> {
        let (free, segment_bytes) = (self.free_bytes().await?, self.segment_bytes());
        let was_full = self.shared.full.load(Relaxed);
        let (room, mut unlisted, has_reserve) = {
            let space = &mut *self.space.borrow_mut();
            if space.spares_counted_since.is_none_or(|since| since.elapsed() >= SPARE_PERIOD) {
                space.trash.extend(space.spares.drain(..space.fewest_spares).map(|spare| (spare, segment_bytes)));
                (space.spares_counted_since, space.fewest_spares) = (Some(Instant::now()), space.spares.len());
            }
            if !space.trash.is_empty() {
                self.reclaim_due.notify_one();
            }
            let spare_bytes = space.spares.len() as u64 * segment_bytes;
            (
                free.saturating_add(spare_bytes),
                spare_bytes + space.trash.iter().map(|(_, bytes)| bytes).sum::<u64>(),
                space.has_reserve,
            )
        };
        let full = room < (FULL_BELOW_SEGMENTS + u64::from(was_full)) * segment_bytes;
        match (was_full, full) {
            (false, true) => tracing::warn!(
                "the disk is nearly full: {} MiB are free, and {} MiB are needed",
                room >> 20,
                ((FULL_BELOW_SEGMENTS + 1) * segment_bytes) >> 20
            ),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
        if full || !self.shared.damage.lock().is_empty() {
            self.reclaim_due.notify_one();
        }
        unlisted += self.manifest.get().length + if has_reserve { self.reserve_bytes() } else { 0 };
        self.shared.full.store(full, Relaxed);
        self.shared.meters.free_bytes.store(free, Relaxed);
        self.shared.meters.unlisted_bytes.store(unlisted, Relaxed);
        if !has_reserve && free >= 2 * self.reserve_bytes() && !self.ready.borrow().is_empty() {
            self.create_reserve().await?;
        }
        Ok(())
    }

    async fn create_reserve(&self) -> Result<(), Error> {
        let create = async {
            self.change(Change::Create(FileName::Reserve.to_string(), self.reserve_bytes())).await?;
            self.write(FileName::Reserve, 0, &self.header(0).encode(FileName::Reserve)).await
        };
        match create.await {
            Err(error) if !error.is_disk_full() => return Err(error),
            created => self.space.borrow_mut().has_reserve = created.is_ok(),
        }
        Ok(())
    }

    /// Repeats a write that the store cannot do without, giving up held space until it fits.
    pub(super) async fn insist(&self, write: impl AsyncFn() -> Result<(), Error>) -> Result<(), Error> {
        loop {
            let error = match write().await {
                Err(error) if error.is_disk_full() => error,
                result => return result,
            };
            self.shared.full.store(true, Relaxed);
            let started = {
                let space = &mut *self.space.borrow_mut();
                if space.trash.is_empty() {
                    let spare = space.take_spare();
                    let reserve = || std::mem::take(&mut space.has_reserve).then_some(FileName::Reserve);
                    space.trash.extend(spare.or_else(reserve).map(|file| (file, 0)));
                }
                space.started
            };
            if !self.unlink_one().await? {
                if !started {
                    return Err(error);
                }
                self.reclaim_due.notify_one();
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}
