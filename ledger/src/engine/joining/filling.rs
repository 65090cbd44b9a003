//! Making a directory from the bucket: a manifest from the checkpoint, and open segments from the log since.
//!
//! An ordinary recovery does the rest. Sealed segments stay in the bucket.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};

use super::directory::Local;
use crate::disk::{Buffer, Change, Disk};
use crate::engine::files::{change, list};
use crate::format::bucket::{FrameRun, LOG_HEADER_BYTES, ObjectName};
use crate::format::checkpoint::Piece;
use crate::format::manifest::{self, Counters, Edit, SegmentKind, SegmentRecord};
use crate::format::{BLOCK, FileName, Header};
use crate::remote::{Client, Found, Holdings, Recoverable, UPLOADS_IN_FLIGHT_MAX};
use crate::{Damage, Error};

const WRITE_BYTES_MAX: usize = 2 << 20;

async fn write(disk: &dyn Disk, file: FileName, offset: u64, bytes: &[u8]) -> Result<(), Error> {
    for (offset, part) in (offset..).step_by(WRITE_BYTES_MAX).zip(bytes.chunks(WRITE_BYTES_MAX)) {
        let written = disk.write(&file.to_string(), offset, Buffer::padded(part)).await;
        written.map_err(|cause| Error::io(format!("write {file}"), cause))?;
    }
    Ok(())
}

/// Writes the frames to their segments' files, and returns the objects that are missing.
async fn download(
    disk: &dyn Disk,
    client: &Client,
    state: &Recoverable,
    runs: &[(ObjectName, FrameRun)],
) -> Result<Vec<Damage>, Error> {
    let copy = async |&(object, run): &(ObjectName, FrameRun)| {
        let frames = match state.frames.get(&object) {
            Some(frames) => Some(frames.clone()),
            None => client.get(object, Some(LOG_HEADER_BYTES..LOG_HEADER_BYTES + run.length)).await?,
        };
        let Some(frames) = frames else { return Ok(Some(Damage::missing_object(object))) };
        write(disk, FileName::Log(run.segment), run.offset, &frames).await.map(|()| None)
    };
    let (mut copies, mut missing) = (stream::iter(runs).map(copy).buffered(UPLOADS_IN_FLIGHT_MAX as usize), Vec::new());
    while let Some(outcome) = copies.next().await {
        missing.extend(outcome?);
    }
    Ok(missing)
}

/// The runs that fit a segment that the checkpoint does not have as sealed.
fn open_runs(state: &Recoverable) -> Vec<(ObjectName, FrameRun)> {
    let (checkpoint, mut end) = (&state.checkpoint, (0, 0));
    let mut runs = state.tail.clone();
    runs.retain(|(_, run)| {
        let fits = run.offset >= BLOCK as u64 && run.offset + run.length <= checkpoint.segment_bytes;
        let follows = fits && (run.segment, run.offset) >= end && !checkpoint.objects.contains_key(&run.segment);
        end = if follows { (run.segment, run.offset + run.length) } else { end };
        follows
    });
    runs
}

/// Writes the bucket's frames over those of open segments that have damage. Returns whether there were any.
pub(super) async fn mend(disk: &dyn Disk, client: &Client, local: &Local, found: &Found) -> Result<bool, Error> {
    let (Some(facts), Some(damage), Some(state)) = (&local.facts, &local.damage, &found.state) else {
        return Ok(false);
    };
    let listing = list(disk).await?;
    let is_here = |run: &FrameRun| {
        facts
            .open
            .iter()
            .any(|open| (open.id, open.salt) == (run.segment, run.salt) && listing.contains_key(&open.file()))
    };
    let runs: Vec<_> = open_runs(state).into_iter().filter(|(_, run)| is_here(run)).collect();
    if runs.is_empty() || facts.epoch != state.epoch {
        return Ok(false);
    }
    tracing::warn!("damage in {damage}; the bucket's copy is written over it");
    download(disk, client, state, &runs).await.map(|_| true)
}

/// Returns the objects of the tail that are lost.
pub(super) async fn fill(
    disk: &dyn Disk,
    client: &Client,
    found: &Found,
    identity: u64,
    segment_bytes: u64,
    holdings: &mut Holdings,
) -> Result<Vec<Damage>, Error> {
    for file in list(disk).await?.into_keys().filter(|file| !matches!(file, FileName::Lock | FileName::Marker)) {
        change(disk, Change::Remove(file.to_string()), file).await?;
    }
    let mut header = Header { identity, segment_bytes, ..Header::default() };
    let mut snapshot =
        Edit { counters: Counters { next_ledger: 1, next_segment: 1, ..Counters::default() }, ..Edit::default() };
    let mut lost = Vec::new();
    if let Some(state) = &found.state {
        let (checkpoint, runs) = (&state.checkpoint, open_runs(state));
        (header.segment_bytes, header.manifest_sequence) = (checkpoint.segment_bytes, checkpoint.manifest_sequence);
        snapshot = checkpoint.snapshot.clone();
        snapshot.counters.epoch = found.last.map_or(0, |(epoch, _)| epoch);
        snapshot.segments.retain(|segment| segment.kind != SegmentKind::Open);
        for (id, salt) in runs.iter().map(|(_, run)| (run.segment, run.salt)).collect::<BTreeMap<_, _>>() {
            let file = FileName::Log(id);
            change(disk, Change::Create(file.to_string(), header.segment_bytes), file).await?;
            write(disk, file, 0, &Header { segment: id, salt, ..header }.encode(file)).await?;
            snapshot.segments.push(SegmentRecord { id, kind: SegmentKind::Open, salt, original_cost: 0 });
        }
        for &(object, run) in &runs {
            holdings.add_data(run.segment, Piece { object, offset: run.offset, length: run.length });
        }
        lost = [state.lost.clone(), download(disk, client, state, &runs).await?].concat();
    }
    let contents = manifest::encode_file(&header, &snapshot.encode());
    change(disk, Change::Put(FileName::Manifest.to_string(), contents), FileName::Manifest).await?;
    change(disk, Change::SyncDirectory, FileName::Manifest).await.map(|()| lost)
}
