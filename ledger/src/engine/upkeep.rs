//! Keeps empty segments ready ahead of the log, seals the ones that it has filled, and has the manifest say so.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::files::Files;
use super::handover::{FilledSegment, Handover, OpenSegment, Recorded};
use super::headers::Headers;
use super::manifest::Manifest;
use super::space::Space;
use crate::disk::Buffer;
use crate::format::index::IndexBuilder;
use crate::format::manifest::{Edit, SegmentKind, SegmentRecord};
use crate::format::{BLOCK, FileName, Header};
use crate::layout::{Rows, Segment};
use crate::remote::Remote;
use crate::shared::Shared;
use crate::{Durability, Error};

const READY_SEGMENTS: usize = 2;
/// Traffic is light while a segment lasts longer than this.
const LIGHT_TRAFFIC: Duration = Duration::from_secs(2);
const WRITE_AHEAD_DELAY_MAX: Duration = Duration::from_millis(30);
const ZEROS_BYTES: usize = 1 << 20;
/// How often free space and spares are looked at when nothing else happens.
const TICK: Duration = Duration::from_millis(500);
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// What to do when the manifest cannot be written and there is no space left to give up.
#[derive(PartialEq)]
enum WhenFull {
    Fail,
    Wait,
}

pub(super) struct Upkeep {
    pub shared: Arc<Shared>,
    pub files: Rc<Files>,
    pub headers: Rc<Headers>,
    pub space: Rc<Space>,
    pub handover: Arc<Handover>,
    pub manifest: Manifest,
    /// The first frame that no sealed segment holds.
    pub first_open_frame: u64,
}

impl Upkeep {
    /// Seals what a start has replayed, and makes the new epoch durable.
    pub async fn take_over(&mut self) -> Result<(), Error> {
        self.seal_filled().await?;
        self.files.sync_directory().await?;
        let dead = self.remove_dead_segments(None);
        self.record(dead, WhenFull::Fail).await?;
        if let Some(remote) = &self.shared.remote {
            self.pass_on_everything(remote);
        }
        self.space.watch(self.manifest.disk_bytes()).await
    }

    /// An epoch's first checkpoint has all that its start has found, so it depends on no earlier one.
    fn pass_on_everything(&self, remote: &Remote) {
        let layout = &self.shared.layout;
        let ids = remote.holdings.read().ids();
        ids.into_iter()
            .filter(|&id| layout.segment(id).is_none())
            .for_each(|id| drop(remote.holdings.write().remove(id)));
        let mut snapshot = self.for_the_bucket(&layout.snapshot(self.manifest.counters(self.first_open_frame)));
        for (record, owed_bytes) in &mut snapshot.sealed {
            if remote.holdings.read().objects(record.id).is_none() {
                *owed_bytes = layout.segment(record.id).map_or(0, |segment| segment.data_bytes);
                remote.backlog.add(0, *owed_bytes);
            }
        }
        self.handover.add_recorded(Recorded { is_worth_a_checkpoint: true, ..snapshot });
    }

    fn for_the_bucket(&self, edit: &Edit) -> Recorded {
        let sealed = edit.segments.iter().filter(|segment| segment.kind != SegmentKind::Open);
        let sealed: Vec<_> = sealed.map(|&segment| (segment, 0)).collect();
        Recorded {
            encoded: edit.encode(),
            manifest_sequence: self.headers.manifest_sequence(),
            first_open_frame: edit.counters.first_open_frame,
            frames: self.handover.applied_frames(),
            is_worth_a_checkpoint: !sealed.is_empty() || !edit.removed_segments.is_empty(),
            removed: edit.removed_segments.clone(),
            sealed,
        }
    }

    pub async fn run(mut self) -> Result<(), Error> {
        let (mut last_filled, mut is_light) = (Instant::now(), true);
        let (mut last_trim, mut pool_mark) = (Instant::now(), u64::MAX);
        loop {
            let has_sealed = self.seal_filled().await?;
            if has_sealed {
                is_light = last_filled.elapsed() > LIGHT_TRAFFIC;
                last_filled = Instant::now();
            }
            let is_wanted = self.handover.ready_count() < READY_SEGMENTS;
            let prepared = if is_wanted { self.prepare(is_light).await? } else { None };
            if has_sealed || prepared.is_some() {
                // The manifest must not name a file whose name a power cut could still lose.
                self.files.sync_directory().await?;
            }
            let dead = self.remove_dead_segments(self.shared.remote.as_deref());
            let has_freed = !dead.is_empty();
            if self.shared.layout.read().needs_record() {
                let edit = self.record(dead, WhenFull::Wait).await?;
                if self.shared.remote.is_some() {
                    self.handover.add_recorded(self.for_the_bucket(&edit));
                }
            }
            if let Some(segment) = prepared {
                self.handover.add_ready(segment);
            }
            self.look_around().await?;
            if last_trim.elapsed() >= TRIM_INTERVAL {
                (last_trim, pool_mark) = (Instant::now(), Buffer::trim_pool(pool_mark));
            }
            if prepared.is_none() && !(is_wanted && has_freed) {
                _ = timeout(TICK, self.handover.upkeep_due.notified()).await;
            }
        }
    }

    async fn look_around(&self) -> Result<(), Error> {
        self.space.watch(self.manifest.disk_bytes()).await?;
        if self.handover.ready_count() > 0 {
            self.space.keep_reserve(|| self.headers.of(0)).await?;
        }
        if self.shared.full.load(Relaxed) || !self.shared.damage.lock().is_empty() {
            self.handover.reclaim_due.notify_one();
        }
        self.shared.recent_reads.lock().drop_old();
        if let Some(remote) = &self.shared.remote {
            remote.downloads.drop_unused();
            self.handover.eviction_due.notify_one();
        }
        Ok(())
    }

    /// Their files are needed until the next record is durable, and until `remote` has them: its log may not have
    /// come to their releases yet.
    fn remove_dead_segments(&self, remote: Option<&Remote>) -> Vec<Segment> {
        let remove = |segment: Segment| {
            let mut layout = self.shared.layout.write();
            // Under the lock: a backup counts itself before it copies the layout.
            (!self.shared.is_backing_up()).then(|| layout.remove_segment(segment.id()))
        };
        let can_go = |it: &Segment| it.is_dead() && remote.is_none_or(|remote| remote.is_uploaded(it.id()));
        self.shared.layout.segments().filter(can_go).filter_map(remove).collect()
    }

    /// Durably records the layout as it is now, and then lets the `dead` segments go.
    async fn record(&mut self, dead: Vec<Segment>, when_full: WhenFull) -> Result<Edit, Error> {
        let changes = self.shared.layout.write().take_changes();
        let edit = self.shared.layout.edit(changes, self.manifest.counters(self.first_open_frame));
        let encoded = edit.encode();
        while let Err(error) = self.manifest.write(&encoded, self.first_open_frame).await {
            if !error.is_disk_full() {
                return Err(error);
            }
            self.shared.full.store(true, Relaxed);
            if !self.space.give_up_anything().await? {
                if when_full == WhenFull::Fail {
                    return Err(error);
                }
                self.handover.reclaim_due.notify_one();
                sleep(RETRY_PAUSE).await;
            }
        }
        for record in &edit.segments {
            self.shared.layout.write().note_recorded(record.id);
        }
        for segment in dead {
            self.space.let_go(segment);
        }
        self.handover.reclaim_due.notify_one();
        Ok(edit)
    }

    /// Writes the index of each filled segment. The caller syncs the directory and records them.
    async fn seal_filled(&mut self) -> Result<bool, Error> {
        let filled = self.handover.take_filled();
        for &FilledSegment { id, next_frame } in &filled {
            let (shared, segment) = (self.shared.clone(), self.shared.layout.segment(id).expect("it is open"));
            let mut builder = IndexBuilder::new(
                &Header { salt: segment.record.salt, ..self.headers.of(id) },
                shared.options.sorted_tag_bits(),
            );
            let build = move || {
                let mut offsets = Vec::new();
                for extent in shared.layout.extents_in(id) {
                    if let Rows::Open(table) = &extent.rows {
                        offsets.push((extent.first, builder.add(table)));
                    }
                }
                (offsets, builder.finish())
            };
            let (offsets, index) =
                if segment.extents > 0 { self.files.compute(build).await? } else { Default::default() };
            let written = if offsets.is_empty() { Ok(0) } else { self.files.put(FileName::Index(id), index).await };
            let (kind, index_bytes) = match written {
                Err(error) if error.is_disk_full() => {
                    self.files.remove(FileName::Index(id)).await?;
                    (SegmentKind::Unindexed, 0)
                }
                written => (SegmentKind::Sealed, written?),
            };
            self.shared.layout.write().seal_segment(id, kind, index_bytes);
            for (first, offset) in offsets {
                // Dropped outside the lock.
                let _open_rows = self.shared.layout.write().seal_extent(first, offset);
            }
            self.first_open_frame = next_frame;
        }
        Ok(!filled.is_empty())
    }

    /// A small write to a block that was never written also commits the file system's journal,
    /// which doubles its latency. Stops early rather than keep the log waiting.
    async fn write_zeros(&self, file: FileName) -> Result<(), Error> {
        let (start, length) = (Instant::now(), self.shared.options.segment_bytes);
        let zeros = vec![0; ZEROS_BYTES];
        for offset in (0..length).step_by(ZEROS_BYTES) {
            if self.handover.ready_count() == 0 && start.elapsed() > WRITE_AHEAD_DELAY_MAX {
                break;
            }
            self.files.write(file, offset, &zeros[..ZEROS_BYTES.min((length - offset) as usize)]).await?;
        }
        Ok(())
    }

    /// Turns a spare or a new file into an open segment; `None` if the disk has no room for one.
    async fn prepare(&self, write_ahead: bool) -> Result<Option<OpenSegment>, Error> {
        let (spare, length) = (self.space.take_spare(), self.shared.options.segment_bytes);
        if spare.is_none() && self.space.free_for_the_log().await? < length {
            return Ok(None);
        }
        let header = self.headers.of_new_segment();
        let file = FileName::Log(header.segment);
        let make = async {
            match spare {
                Some(spare) => self.files.rename(spare, file).await?,
                None => {
                    self.files.create(file, length).await?;
                    // Beside an upload, the time that it saves does not show.
                    if write_ahead
                        && self.shared.remote.as_ref().is_none_or(|it| it.bucket.durability == Durability::Disk)
                    {
                        self.write_zeros(file).await?;
                    }
                }
            }
            self.files.write(file, 0, &header.encode(file)).await
        };
        match make.await {
            Err(error) if error.is_disk_full() => return self.files.remove(file).await.map(|()| None),
            made => made?,
        }
        let record = SegmentRecord { id: header.segment, kind: SegmentKind::Open, salt: header.salt, original_cost: 0 };
        self.shared.layout.write().insert_segment(Segment::new(record, length));
        Ok(Some(OpenSegment { id: header.segment, salt: header.salt, offset: BLOCK as u64 }))
    }
}
