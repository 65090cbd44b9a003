//! Matching the directory against the manifest at a start.
//!
//! A file that the manifest does not list is a leftover, unless it shows that records are gone.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::files::{Files, read_prefix};
use super::headers::Headers;
use super::space::Space;
use crate::disk::FileInfo;
use crate::format::manifest::{SegmentKind, SegmentRecord};
use crate::format::{BLOCK, FileName, Header};
use crate::layout::Segment;
use crate::shared::Shared;
use crate::{Access, Damage, Error};

/// After a salvage, ids jump this far: those of the lost records must not be given out again.
const SALVAGE_ID_GAP: u64 = 1 << 24;

pub(super) type Listing = BTreeMap<FileName, FileInfo>;

/// Meets damage that leaves the store unsure of what it holds.
pub(super) fn meet_loss(shared: &Shared, damage: Damage) -> Result<(), Error> {
    match shared.options.access {
        Access::Write => return Err(damage.into()),
        Access::Salvage => _ = shared.next_ledger.fetch_add(SALVAGE_ID_GAP, Relaxed),
        Access::Read => shared.needs_salvage.store(true, Relaxed),
    }
    shared.report(&damage);
    Ok(())
}

/// Gives each segment the size of its files, and `space` all other files.
pub(super) async fn account_for(
    listing: &Listing,
    shared: &Shared,
    files: &Files,
    headers: &Headers,
    space: &Space,
) -> Result<(), Error> {
    let is_listed = |file: FileName| file.segment().is_some_and(|id| shared.layout.segment(id).is_some());
    let unlisted: Vec<_> = listing.iter().filter(|&(&file, _)| !is_listed(file)).collect();
    shared.meters.unlisted_bytes.store(unlisted.iter().map(|(_, info)| info.allocated).sum(), Relaxed);
    shared.meters.free_bytes.store(files.free_bytes().await?, Relaxed);
    let mut leftovers = Vec::new();
    for (&file, info) in unlisted {
        if file == FileName::Reserve || file.segment().is_some() && is_leftover(file, shared, files, headers).await? {
            leftovers.push((file, info));
        }
    }
    // A segment that was taken back gets a new index under the name of its old one.
    for (file, info) in leftovers.into_iter().filter(|&(file, _)| !is_listed(file)) {
        space.adopt(file, info);
    }
    if listing.contains_key(&FileName::NewIndexCopy) && shared.options.access != Access::Read {
        files.remove(FileName::NewIndexCopy).await?;
    }
    if shared.options.access == Access::Salvage {
        // Or a leftover that outlives this run would look newer than the manifest again.
        headers.set_manifest_sequence(headers.manifest_sequence() + SALVAGE_ID_GAP);
    }
    let allocated =
        |file| listing.get(&file).map_or(0, |it| it.allocated.min(it.length.next_multiple_of(BLOCK as u64)));
    for id in shared.layout.segments().map(|segment| segment.id()) {
        shared.layout.write().resize_segment(id, |segment| {
            segment.data_bytes = allocated(segment.file());
            segment.index_bytes = allocated(FileName::Index(id));
            segment.index_copy_bytes = allocated(FileName::IndexCopy(id));
        });
    }
    Ok(())
}

/// A salvage takes back the log segments that lost records listed, and sets other such files aside.
async fn is_leftover(file: FileName, shared: &Shared, files: &Files, headers: &Headers) -> Result<bool, Error> {
    let bytes = read_prefix(&*files.disk, file, BLOCK as u64).await.unwrap_or_default();
    let header = match Header::decode(file, &bytes) {
        Ok(header) => header,
        Err(error @ Error::Version { .. }) => return Err(error),
        Err(_) => return Ok(true),
    };
    let (is_foreign, known) = (header.identity != headers.identity(), headers.manifest_sequence());
    if is_foreign {
        meet_loss(shared, Damage::new(file, 0, "the file belongs to another data directory"))?;
    } else if header.manifest_sequence > known {
        let what = format!("records are missing: {file} was written after them");
        meet_loss(shared, Damage::new(FileName::Manifest, 0, what))?;
    }
    if shared.options.access != Access::Salvage || !(is_foreign || header.manifest_sequence >= known) {
        return Ok(true);
    }
    match file {
        FileName::Log(id) if !is_foreign && header.segment == id => {
            let record = SegmentRecord { id, kind: SegmentKind::Open, salt: header.salt, original_cost: 0 };
            shared.layout.write().insert_segment(Segment::new(record, 0));
        }
        _ => files.rename(file, format!("{file}.set-aside")).await?,
    }
    Ok(false)
}
