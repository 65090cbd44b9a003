//! Writing the manifest: appending a change, or replacing the file with a snapshot.

use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use crate::Error;
use crate::disk::Change;
use crate::format::manifest::{self, Counters, SegmentKind};
use crate::format::{FileName, Header};

#[derive(Clone, Copy, Default)]
pub(super) struct ManifestFile {
    /// Counts the edits that are durable, across files.
    pub sequence: u64,
    pub salt: u64,
    pub length: u64,
    /// The file is replaced at this length. 0 at a start: a recovered file is never added to.
    pub length_max: u64,
}

impl Engine {
    /// Durably records the layout as it is now, without its dead segments, and then lets those go.
    pub(super) async fn record_layout(&self) -> Result<(), Error> {
        let replace = self.manifest.get().length >= self.manifest.get().length_max;
        let counters = Counters {
            epoch: self.shared.epoch,
            next_ledger: self.shared.next_ledger.load(Relaxed),
            next_segment: self.next_segment.get(),
            first_open_frame: self.first_open_frame.get(),
        };
        let (dead, edit) = {
            let mut layout = self.shared.layout.write();
            let dead = if self.shared.is_backing_up() { Vec::new() } else { layout.remove_dead_segments() };
            if !layout.needs_record() && self.manifest.get().length_max > 0 {
                return Ok(());
            }
            (dead, if replace { layout.take_snapshot(counters) } else { layout.take_edit(counters) })
        };
        let body = edit.encode();
        let write =
            async || if replace { self.replace_manifest(&body).await } else { self.append_to_manifest(&body).await };
        self.insist(write).await?;

        let mut layout = self.shared.layout.write();
        for record in edit.segments.iter().filter(|record| record.kind != SegmentKind::Open) {
            // One that a move emptied meanwhile is needed until the next record.
            let segment = layout.segment_mut(record.id);
            segment.settled |= !segment.is_dead();
        }
        drop(layout);
        dead.into_iter().for_each(|segment| self.let_go(segment));
        self.reclaim_due.notify_one();
        Ok(())
    }

    async fn append_to_manifest(&self, body: &[u8]) -> Result<(), Error> {
        let mut file = self.manifest.get();
        // The empty record must land after the first, never with it: it proves the first complete.
        for body in [body, &[]] {
            let record = manifest::encode_record(file.salt, file.length, body);
            self.write(FileName::Manifest, file.length, &record).await?;
            file.length += record.len() as u64;
        }
        self.manifest.set(ManifestFile { sequence: file.sequence + 1, ..file });
        Ok(())
    }

    async fn replace_manifest(&self, snapshot: &[u8]) -> Result<(), Error> {
        let header = Header { manifest_sequence: self.manifest.get().sequence + 1, ..self.header(0) };
        let contents = manifest::encode_file(&header, snapshot);
        let length = contents.len() as u64;
        self.change(Change::Put(FileName::NewManifest.to_string(), contents)).await?;
        self.change(Change::Rename(FileName::NewManifest.to_string(), FileName::Manifest.to_string())).await?;
        self.change(Change::SyncDirectory).await?;
        let length_max = 3 * length + self.segment_bytes() / 8;
        self.manifest.set(ManifestFile { sequence: header.manifest_sequence, salt: header.salt, length, length_max });
        Ok(())
    }
}
