//! Keeps empty segments ready ahead of the log and seals the ones that it has filled.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Engine, FilledSegment, OpenSegment, PIECE_BYTES};
use crate::Error;
use crate::disk::Change;
use crate::format::index::IndexBuilder;
use crate::format::manifest::{SegmentKind, SegmentRecord};
use crate::format::{BLOCK, FileName, Header};
use crate::layout::{Rows, Segment};

const READY_SEGMENTS: usize = 2;
/// Traffic is light while a segment lasts longer than this.
const LIGHT_TRAFFIC: Duration = Duration::from_secs(2);
const WRITE_AHEAD_DELAY_MAX: Duration = Duration::from_millis(30);
/// How often free space and spares are looked at when nothing else happens.
const TICK: Duration = Duration::from_millis(500);

impl Engine {
    pub(super) async fn upkeep(&self) -> Result<(), Error> {
        let (mut last_filled, mut light) = (Instant::now(), true);
        loop {
            let sealed = self.seal_filled().await?;
            if sealed {
                light = last_filled.elapsed() > LIGHT_TRAFFIC;
                last_filled = Instant::now();
            }
            let wanted = self.ready.borrow().len() < READY_SEGMENTS;
            let prepared = if wanted { self.prepare(light).await? } else { None };
            if sealed || prepared.is_some() {
                // The manifest must not name a file whose name a power cut could still lose.
                self.change(Change::SyncDirectory).await?;
            }
            self.record_layout().await?;
            if let Some(segment) = prepared {
                self.ready.borrow_mut().push_back(segment);
                self.segment_ready.notify_one();
            }
            self.watch_space().await?;
            self.shared.recent_reads.lock().drop_old();
            if prepared.is_none() && self.filled.borrow().is_empty() {
                _ = timeout(TICK, self.upkeep_due.notified()).await;
            }
        }
    }

    /// Writes the index of each filled segment. The caller syncs the directory and records them.
    pub(super) async fn seal_filled(&self) -> Result<bool, Error> {
        let filled = self.filled.take();
        for &FilledSegment { id, next_frame } in &filled {
            let (salt, tables) = {
                let layout = self.shared.layout.read();
                let tables = layout.extents_in(id).filter_map(|extent| match &extent.rows {
                    Rows::Open(table) => Some((extent.first, table.clone())),
                    Rows::Sealed(_) => None,
                });
                (layout.segments[&id].record.salt, tables.collect::<Vec<_>>())
            };
            let (mut offsets, mut index) = (Vec::new(), Vec::new());
            if !tables.is_empty() {
                let mut builder = IndexBuilder::new(&Header { salt, ..self.header(id) }, self.sorted_tags());
                let build = move || {
                    (tables.iter().map(|(first, table)| (*first, builder.add(&**table))).collect(), builder.finish())
                };
                (offsets, index) = self.compute(build).await?;
                self.insist(async || self.change(Change::Put(FileName::Index(id).to_string(), index.clone())).await)
                    .await?;
            }
            self.shared.layout.write().seal(id, offsets, index.len().next_multiple_of(BLOCK) as u64);
            self.first_open_frame.set(next_frame);
        }
        Ok(!filled.is_empty())
    }

    /// A small write to a block that was never written also commits the file system's journal,
    /// which doubles its latency. Stops early rather than keep the log waiting.
    async fn write_zeros(&self, file: FileName) -> Result<(), Error> {
        let (start, length) = (Instant::now(), self.segment_bytes());
        let zeros = vec![0; PIECE_BYTES];
        for offset in (0..length).step_by(PIECE_BYTES) {
            if self.ready.borrow().is_empty() && start.elapsed() > WRITE_AHEAD_DELAY_MAX {
                break;
            }
            self.write(file, offset, &zeros[..PIECE_BYTES.min((length - offset) as usize)]).await?;
        }
        Ok(())
    }

    /// Turns a spare or a new file into an open segment; `None` if the disk has no room for one.
    async fn prepare(&self, write_ahead: bool) -> Result<Option<OpenSegment>, Error> {
        let header = self.new_segment_header();
        let (file, length) = (FileName::Log(header.segment), self.segment_bytes());
        let make = async {
            match self.take_spare() {
                Some(spare) => self.change(Change::Rename(spare.to_string(), file.to_string())).await?,
                None if self.free_bytes().await? < length => return Ok(false),
                None => {
                    self.change(Change::Create(file.to_string(), length)).await?;
                    if write_ahead {
                        self.write_zeros(file).await?;
                    }
                }
            }
            self.write(file, 0, &header.encode(file)).await.map(|()| true)
        };
        match make.await {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(error) if error.is_disk_full() => {
                return self.change(Change::Remove(file.to_string())).await.map(|()| None);
            }
            Err(error) => return Err(error),
        }
        let record = SegmentRecord { id: header.segment, kind: SegmentKind::Open, salt: header.salt, original_cost: 0 };
        self.shared.layout.write().insert_segment(Segment::new(record, length));
        Ok(Some(OpenSegment { id: header.segment, salt: header.salt }))
    }
}
