//! Opening a store: read the manifest, replay the open segments, seal them, and take over.
//!
//! Nothing that the manifest lists is deleted before the new epoch is durable, so a crash during recovery
//! leads to the same recovery again.
//!
//! On a full disk a start allocates nothing: the log and the manifest go on in the files that they have.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::files::{self, Files, read_prefix};
use super::handover::{FilledSegment, Handover, OpenSegment};
use super::headers::Headers;
use super::joining::{Joining, read_marker};
use super::leftovers::{Listing, account_for, meet_loss};
use super::manifest::Manifest;
use super::pace::Pace;
use super::space::{FULL_BELOW_SEGMENTS, Space};
use super::tail::TailScan;
use super::upkeep::Upkeep;
use crate::disk::Disk;
use crate::format::manifest::{self, Contents, Counters, Edit, SegmentKind, SegmentRecord};
use crate::format::{BLOCK, FileName, Header, frame};
use crate::layout::{Layout, Segment};
use crate::shared::{ReadJob, Shared};
use crate::{Access, Bucket, Damage, Error, Options};

pub(super) struct Recovered {
    pub shared: Arc<Shared>,
    pub files: Rc<Files>,
    pub headers: Rc<Headers>,
    pub space: Rc<Space>,
    pub handover: Arc<Handover>,
    pub upkeep: Upkeep,
    pub read_jobs: mpsc::Receiver<ReadJob>,
    pub next_frame: u64,
}

pub(super) async fn recover(
    disk: Rc<dyn Disk>,
    mut options: Options,
    bucket: Option<Bucket>,
) -> Result<Recovered, Error> {
    options.check()?;
    let (access, mut random) = (options.access, options.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed));
    let is_partial = bucket.is_none() && check_marker(&*disk, access).await?;
    let mut joining = match bucket {
        Some(bucket) => Some(Joining::prepare(&*disk, &options, bucket, &mut random).await?),
        None => None,
    };
    let (first_id, filled_to) = joining.as_ref().map_or((0, None), |it| (it.first_id(), it.filled_to));
    let listing = files::list(&*disk).await?;

    let Contents { version, header, edits, end, owed, loss, mended } =
        read_manifest(&*disk, &listing, &options, random.u64(..)).await?;
    let counters = edits.last().map(|edit| edit.counters).unwrap_or_default();
    let manifest_sequence = header.manifest_sequence + edits.len() as u64 - 1;
    let layout =
        Layout::from_edits(edits).ok_or_else(|| Damage::new(FileName::Manifest, 0, "an extent lies in no segment"))?;
    options.segment_bytes = header.segment_bytes;
    let epoch = joining.as_ref().and_then(|it| it.epoch).unwrap_or(counters.epoch + u64::from(access != Access::Read));
    let remote = joining.as_mut().map(|joining| Arc::new(joining.remote(header.segment_bytes)));
    let (mut shared, read_jobs) = Shared::new(disk.mapper(), disk.describe(), options, layout, epoch, remote);
    shared.is_partial = is_partial;
    shared.must_catch_up = joining.as_ref().is_some_and(|it| it.must_catch_up);
    if access == Access::Read {
        shared.format_version = version;
    }
    shared.next_ledger.store(counters.next_ledger.max(first_id), Relaxed);

    let (shared, handover) = (Arc::new(shared), Arc::<Handover>::default());
    let files = Rc::new(Files::new(disk, Pace::new(shared.clone()), shared.clone()));
    let space = Rc::new(Space::new(shared.clone(), files.clone()));
    let past_files = listing.keys().filter_map(|file| file.segment()).max().map_or(0, |id| id + 1);
    let current = Header { segment: counters.next_segment.max(past_files).max(first_id), manifest_sequence, ..header };
    // Mixed with the epoch, so that a fixed seed still never repeats a salt.
    let headers = Rc::new(Headers::new(current, random.u64(..) ^ epoch));

    loss.map_or(Ok(()), |damage| meet_loss(&shared, damage))?;
    for damage in mended.iter().chain(joining.iter().flat_map(|joining| &joining.damage)) {
        shared.report(damage);
    }
    account_for(&listing, &shared, &files, &headers, &space).await?;
    let (tail, open) = replay_open_segments(&shared, &files, &listing, counters.first_open_frame, filled_to).await?;
    handover.note_applying(tail.next_frame);
    report_missing_files(&shared, &listing);

    let manifest_bytes = listing.get(&FileName::Manifest).map_or(0, |file| file.allocated);
    let mut manifest = Manifest::new(&shared, &files, &headers, &space, manifest_bytes);
    if let Some(end) = end.filter(|_| access == Access::Write) {
        manifest.adopt(header.salt, end, &owed).await?;
    }
    let is_full = shared.meters.free_bytes.load(Relaxed) < FULL_BELOW_SEGMENTS * header.segment_bytes;
    // An epoch's first checkpoint has no place for frames in open segments.
    if is_full && access == Access::Write && joining.is_none() {
        resume_log(&files, &handover, &tail, open).await?;
    } else {
        open.into_iter().for_each(|(_, filled)| handover.add_filled(filled));
    }
    let mut upkeep = Upkeep {
        shared: shared.clone(),
        files: files.clone(),
        headers: headers.clone(),
        space: space.clone(),
        handover: handover.clone(),
        manifest,
        first_open_frame: counters.first_open_frame,
    };
    if access != Access::Read {
        upkeep.take_over().await?;
    }
    if let Some(joining) = joining {
        joining.begin(&*files.disk).await?;
    }
    Ok(Recovered { shared, files, headers, space, handover, upkeep, read_jobs, next_frame: tail.next_frame })
}

/// Returns whether the directory has only a part of its store. Without the bucket it can then only be read.
async fn check_marker(disk: &dyn Disk, access: Access) -> Result<bool, Error> {
    match read_marker(disk).await? {
        Some(marker) if access != Access::Read => Err(Error::NeedsBucket { url: marker?.url }),
        marker => Ok(marker.is_some()),
    }
}

/// For an empty directory, the manifest of a new store with this `identity`.
async fn read_manifest(
    disk: &dyn Disk,
    listing: &Listing,
    options: &Options,
    identity: u64,
) -> Result<Contents, Error> {
    match listing.get(&FileName::Manifest) {
        Some(file) => manifest::decode_file(&read_prefix(disk, FileName::Manifest, file.length).await?),
        None if listing.keys().any(|file| file.segment().is_some()) => Err(Damage::missing(FileName::Manifest).into()),
        None if options.access == Access::Read => Err(Error::NoStore),
        None => {
            let header = Header { identity, segment_bytes: options.segment_bytes, ..Header::default() };
            let (epoch, next_ledger) = options.first_ids;
            let counters = Counters { epoch, next_ledger, next_segment: 1, ..Counters::default() };
            Ok(Contents { header, edits: vec![Edit { counters, ..Edit::default() }], ..Contents::default() })
        }
    }
}

/// Returns where the log ends, and each open segment with how far the log had come at its end.
///
/// Segments that were `filled_to` some frame from the bucket have no torn end, so every frame in them counts.
async fn replay_open_segments(
    shared: &Shared,
    files: &Files,
    listing: &Listing,
    first_open_frame: u64,
    filled_to: Option<u64>,
) -> Result<(TailScan, Vec<(SegmentRecord, FilledSegment)>), Error> {
    let (mut tail, mut open, access) = (TailScan::new(first_open_frame), Vec::new(), shared.options.access);
    for Segment { record, .. } in shared.layout.segments().filter(Segment::is_open) {
        let bytes = read_open_segment(shared, files, listing, record).await?;
        tail.scan(
            FileName::Log(record.id),
            record.salt,
            &bytes,
            access == Access::Salvage || filled_to.is_some(),
            |frame| {
                let past_ledgers = frame.entries.runs.last().map_or(0, |run| run.first.ledger + 1);
                shared.next_ledger.fetch_max(past_ledgers, Relaxed);
                shared.layout.write().apply(record.id, &frame);
            },
        );
        open.push((record, FilledSegment { id: record.id, next_frame: tail.next_frame }));
    }
    if let Some(end) = filled_to {
        if tail.next_frame < end {
            let (file, offset) = tail.expected_at.unwrap_or((FileName::Manifest, 0));
            shared.report(&Damage::new(
                file,
                offset as u64,
                format!("the bucket's frame {} is unreadable", tail.next_frame),
            ));
            shared.has_lost_writes.store(true, Relaxed);
        }
        tail.next_frame = end;
        open.last_mut().into_iter().for_each(|(_, last)| last.next_frame = end);
        return Ok((tail, open));
    }
    match tail.damage.take() {
        Some(damage) => meet_loss(shared, damage)?,
        None if !tail.dropped_frames.is_empty() && access != Access::Read => {
            tracing::info!("cut {} unconfirmed writes from the end of the log", tail.dropped_frames.len());
        }
        None => {}
    }
    Ok((tail, open))
}

async fn read_open_segment(
    shared: &Shared,
    files: &Files,
    listing: &Listing,
    segment: SegmentRecord,
) -> Result<Bytes, Error> {
    let (file, length) = (FileName::Log(segment.id), shared.options.segment_bytes);
    if !listing.contains_key(&file) {
        return meet_loss(shared, Damage::missing(file)).map(|()| Bytes::new());
    }
    if shared.options.access != Access::Read {
        // A killed process's last writes may be readable and not yet durable.
        files.sync(file).await?;
    }
    let bytes = read_prefix(&*files.disk, file, length).await?;
    match Header::decode(file, &bytes) {
        Err(error @ Error::Version { .. }) => return Err(error),
        _ if (bytes.len() as u64) < length => {
            meet_loss(shared, Damage::new(file, bytes.len() as u64, "the file is cut short"))?
        }
        Ok(header) if header.salt == segment.salt => {}
        // Its first frame shows as well as a header that this is the right file.
        Err(Error::Damaged(damage)) if frame::decode(&bytes, segment.salt, BLOCK).is_some() => shared.report(&damage),
        _ => meet_loss(shared, Damage::new(file, 0, "the file header is not that of this segment"))?,
    }
    Ok(bytes)
}

fn report_missing_files(shared: &Shared, listing: &Listing) {
    let is_in_bucket = |file| shared.remote.as_ref().is_some_and(|remote| remote.holdings.read().end(file) > 0);
    for segment in shared.layout.segments().filter(|segment| !segment.is_open() && !segment.is_dead()) {
        let index = (segment.record.kind != SegmentKind::Unindexed).then_some(FileName::Index(segment.id()));
        for file in
            index.into_iter().chain([segment.file()]).filter(|file| !listing.contains_key(file) && !is_in_bucket(*file))
        {
            shared.report(&Damage::missing(file));
        }
    }
}

/// Has the log go on where it ends, in the segments that are open.
async fn resume_log(
    files: &Files,
    handover: &Handover,
    tail: &TailScan,
    open: Vec<(SegmentRecord, FilledSegment)>,
) -> Result<(), Error> {
    // Or a later start could take one of them for the successor of a new frame.
    for &(file, offset) in &tail.dropped_frames {
        files.write(file, offset as u64, &[0; BLOCK]).await?;
    }
    let Some((last_file, end)) = tail.expected_at else { return Ok(()) };
    for (SegmentRecord { id, salt, .. }, filled) in open {
        match FileName::Log(id).cmp(&last_file) {
            std::cmp::Ordering::Less => handover.add_filled(filled),
            std::cmp::Ordering::Equal => handover.add_ready(OpenSegment { id, salt, offset: end as u64 }),
            std::cmp::Ordering::Greater => handover.add_ready(OpenSegment { id, salt, offset: BLOCK as u64 }),
        }
    }
    Ok(())
}
