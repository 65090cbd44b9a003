//! Matching the directory against the manifest at a start.
//!
//! A file that the manifest does not list is a leftover, unless it shows that records are gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use super::manifest_file::ManifestFile;
use super::recovery::SALVAGE_ID_GAP;
use super::{Engine, read_prefix};
use crate::disk::{Change, FileInfo};
use crate::format::manifest::{SegmentKind, SegmentRecord};
use crate::format::{BLOCK, FileName, Header};
use crate::layout::Segment;
use crate::{Access, Damage, Error};

pub(super) type Files = BTreeMap<FileName, FileInfo>;

impl Engine {
    pub(super) async fn account_for(&self, files: &Files) -> Result<(), Error> {
        let listed: BTreeSet<_> = self.shared.layout.read().segments.keys().copied().collect();
        let is_listed = |file: FileName| file.segment().is_some_and(|id| listed.contains(&id));
        let (mut unlisted, mut leftovers) = (0, Vec::new());
        for (&file, info) in files.iter().filter(|&(&file, _)| !is_listed(file)) {
            match file {
                FileName::Lock | FileName::Manifest | FileName::NewManifest => {}
                FileName::Reserve => self.space.borrow_mut().has_reserve = info.allocated > 0,
                _ => leftovers.extend(self.is_leftover(file).await?.then_some((file, info))),
            }
            unlisted += info.allocated;
        }
        // A segment that was taken back gets a new index under the name of its old one.
        leftovers
            .retain(|(file, _)| file.segment().is_none_or(|id| !self.shared.layout.read().segments.contains_key(&id)));
        for (file, info) in leftovers {
            let mut space = self.space.borrow_mut();
            if matches!(file, FileName::Log(_)) && info.length == self.segment_bytes() && info.allocated >= info.length
            {
                space.spares.push(file);
            } else {
                space.trash.push_back((file, info.allocated));
            }
        }
        if self.shared.options.access == Access::Salvage {
            // Or a leftover that outlives this run would look newer than the manifest again.
            let manifest = self.manifest.get();
            self.manifest.set(ManifestFile { sequence: manifest.sequence + SALVAGE_ID_GAP, ..manifest });
        }
        let allocated =
            |file| files.get(&file).map_or(0, |file| file.allocated.min(file.length.next_multiple_of(BLOCK as u64)));
        for segment in self.shared.layout.write().segments.values_mut() {
            let index = FileName::Index(segment.record.id);
            (segment.data_bytes, segment.index_bytes) = (allocated(segment.file()), allocated(index));
        }
        self.shared.meters.unlisted_bytes.store(unlisted, Relaxed);
        self.shared.meters.free_bytes.store(self.free_bytes().await?, Relaxed);
        Ok(())
    }

    /// A salvage takes back the log segments that lost records listed, and sets other such files aside.
    async fn is_leftover(&self, file: FileName) -> Result<bool, Error> {
        let bytes = read_prefix(&*self.disk, file, BLOCK as u64).await.unwrap_or_default();
        let header = match Header::decode(file, &bytes) {
            Ok(header) => header,
            Err(error @ Error::Version { .. }) => return Err(error),
            Err(_) => return Ok(true),
        };
        let (is_foreign, known) = (header.identity != self.identity, self.manifest.get().sequence);
        if is_foreign {
            self.meet(Damage::new(file, 0, "the file belongs to another data directory"))?;
        } else if header.manifest_sequence > known {
            self.meet(Damage::new(
                FileName::Manifest,
                0,
                format!("records are missing: {file} was written after them"),
            ))?;
        }
        if self.shared.options.access != Access::Salvage || !(is_foreign || header.manifest_sequence >= known) {
            return Ok(true);
        }
        match file {
            FileName::Log(id) if !is_foreign && header.segment == id => {
                let record = SegmentRecord { id, kind: SegmentKind::Open, salt: header.salt, original_cost: 0 };
                self.shared.layout.write().insert_segment(Segment::new(record, 0));
            }
            _ => self.change(Change::Rename(file.to_string(), format!("{file}.set-aside"))).await?,
        }
        Ok(false)
    }
}
