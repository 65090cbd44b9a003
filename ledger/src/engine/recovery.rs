//! Opening a store: read the manifest, replay the open segments, seal them, and take over.
//!
//! Nothing is appended to a recovered file, and nothing that the manifest lists is deleted before
//! the new one is durable, so a crash during recovery leads to the same recovery again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{Notify, mpsc};

use super::leftovers::Files;
use super::manifest_file::ManifestFile;
use super::tail::TailScan;
use super::{Engine, FilledSegment, read_prefix};
use crate::disk::{Change, Disk};
use crate::format::manifest::{self, Contents, Counters, Edit, SegmentKind};
use crate::format::{FileName, Header};
use crate::layout::Layout;
use crate::shared::{ReadJob, Shared};
use crate::{Access, Damage, Error, Options};

/// After a salvage, ids jump this far: those of the lost records must not be given out again.
pub(super) const SALVAGE_ID_GAP: u64 = 1 << 24;

impl Engine {
    pub async fn recover(disk: Rc<dyn Disk>, mut options: Options) -> Result<(Engine, mpsc::Receiver<ReadJob>), Error> {
        options.check()?;
        let writable = options.access != Access::Read;
        let mut random = options.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        let listing = disk.list().await.map_err(|cause| Error::io("list its files", cause))?;
        let files: Files = listing.into_iter().filter_map(|file| Some((FileName::parse(&file.name)?, file))).collect();

        let contents = match files.get(&FileName::Manifest) {
            Some(file) => manifest::decode_file(&read_prefix(&*disk, FileName::Manifest, file.length).await?)?,
            None if files.keys().any(|file| file.segment().is_some()) => {
                return Err(Damage::new(FileName::Manifest, 0, "the file is missing").into());
            }
            None if !writable => return Err(Error::NoStore),
            None => {
                let header =
                    Header { identity: random.u64(..), segment_bytes: options.segment_bytes, ..Header::default() };
                let (epoch, next_ledger) = options.first_ids;
                let counters = Counters { epoch, next_ledger, next_segment: 1, ..Counters::default() };
                Contents { header, edits: vec![Edit { counters, ..Edit::default() }], damage: None }
            }
        };
        let Contents { header, edits, damage } = contents;
        let counters = edits.last().map(|edit| edit.counters).unwrap_or_default();
        let sequence = header.manifest_sequence + edits.len() as u64 - 1;
        let layout = Layout::from_edits(edits)
            .ok_or_else(|| Damage::new(FileName::Manifest, 0, "an extent lies in no segment"))?;
        options.segment_bytes = header.segment_bytes;

        let epoch = counters.epoch + u64::from(writable);
        let (shared, read_jobs) = Shared::new(disk.mapper(), disk.describe(), options, layout, epoch);
        shared.next_ledger.store(counters.next_ledger, Relaxed);
        let past_files = files.keys().filter_map(|file| file.segment()).max().map_or(0, |id| id + 1);
        let engine = Engine {
            shared: Arc::new(shared),
            disk,
            identity: header.identity,
            // Mixed with the epoch, so that a fixed seed still never repeats a salt.
            random: RefCell::new(fastrand::Rng::with_seed(random.u64(..) ^ epoch)),
            next_segment: Cell::new(counters.next_segment.max(past_files)),
            first_open_frame: Cell::new(counters.first_open_frame),
            manifest: Cell::new(ManifestFile { sequence, ..ManifestFile::default() }),
            ready: RefCell::default(),
            segment_ready: Notify::new(),
            filled: RefCell::default(),
            space: RefCell::default(),
            upkeep_due: Notify::new(),
            reclaim_due: Notify::new(),
            is_writing: Cell::default(),
            last_commit: Cell::default(),
        };
        damage.map_or(Ok(()), |damage| engine.meet(damage))?;
        engine.account_for(&files).await?;
        engine.replay_open_segments(&files).await?;
        for segment in engine.shared.layout.read().segments.values() {
            let is_needed = segment.record.kind != SegmentKind::Open && !segment.is_dead();
            let missing = [segment.file(), FileName::Index(segment.record.id)]
                .into_iter()
                .filter(|file| is_needed && !files.contains_key(file));
            missing.for_each(|file| engine.shared.report(&Damage::new(file, 0, "the file is missing")));
        }
        if writable {
            engine.take_over().await?;
        }
        Ok((engine, read_jobs))
    }

    /// Meets damage that leaves the store unsure of what it holds.
    pub(super) fn meet(&self, damage: Damage) -> Result<(), Error> {
        match self.shared.options.access {
            Access::Write => return Err(damage.into()),
            Access::Salvage => drop(self.shared.next_ledger.fetch_add(SALVAGE_ID_GAP, Relaxed)),
            Access::Read => self.shared.needs_salvage.store(true, Relaxed),
        }
        self.shared.report(&damage);
        Ok(())
    }

    async fn replay_open_segments(&self, files: &Files) -> Result<(), Error> {
        let is_open = |segment: &&crate::layout::Segment| segment.record.kind == SegmentKind::Open;
        let open: Vec<_> =
            self.shared.layout.read().segments.values().filter(is_open).map(|segment| segment.record.clone()).collect();
        let access = self.shared.options.access;
        let mut tail = TailScan::new(self.first_open_frame.get());
        for segment in open {
            let file = FileName::Log(segment.id);
            let mut bytes = bytes::Bytes::new();
            if files.contains_key(&file) {
                if access != Access::Read {
                    // A killed process's last writes may be readable and not yet durable.
                    self.change(Change::Sync(file.to_string())).await?;
                }
                bytes = read_prefix(&*self.disk, file, self.segment_bytes()).await?;
            }
            match Header::decode(file, &bytes) {
                Err(error @ Error::Version { .. }) => return Err(error),
                _ if !files.contains_key(&file) => self.meet(Damage::new(file, 0, "the file is missing"))?,
                _ if (bytes.len() as u64) < self.segment_bytes() => {
                    self.meet(Damage::new(file, bytes.len() as u64, "the file is cut short"))?
                }
                Ok(header) if header.salt == segment.salt => {}
                _ => self.meet(Damage::new(file, 0, "the file header is not that of this segment"))?,
            }
            tail.scan(file, segment.salt, &bytes, access == Access::Salvage, |frame| {
                let past_ledgers = frame.entries.last().map_or(0, |entry| entry.position.ledger + 1);
                self.shared.next_ledger.fetch_max(past_ledgers, Relaxed);
                self.apply(segment.id, &frame);
            });
            self.filled.borrow_mut().push_back(FilledSegment { id: segment.id, next_frame: tail.next_frame });
        }
        match tail.damage {
            Some(damage) => self.meet(damage)?,
            None if tail.dropped_frames > 0 && access != Access::Read => {
                tracing::info!("cut {} unconfirmed writes from the end of the log", tail.dropped_frames);
            }
            None => {}
        }
        Ok(())
    }

    async fn take_over(&self) -> Result<(), Error> {
        self.seal_filled().await?;
        self.change(Change::SyncDirectory).await?;
        self.record_layout().await?;
        self.watch_space().await?;
        self.space.borrow_mut().started = true;
        Ok(())
    }
}
