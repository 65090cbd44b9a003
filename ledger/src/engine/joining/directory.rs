//! What a data directory says of itself, read without changing it.

use std::io::ErrorKind::NotFound;

use crate::disk::{Change, Disk};
use crate::engine::files::{change, list, read_prefix};
use crate::engine::leftovers::Listing;
use crate::engine::tail::TailScan;
use crate::format::bucket::Marker;
use crate::format::manifest::{self, Edit, SegmentKind, SegmentRecord};
use crate::format::{BLOCK, FileName, Header, frame};
use crate::{Damage, Error};

const MARKER_BYTES_MAX: u64 = 8192;

pub(super) struct Facts {
    pub identity: u64,
    pub segment_bytes: u64,
    pub epoch: u64,
    /// Above the ids of its ledgers and segments.
    pub next_id: u64,
    pub manifest_sequence: u64,
    pub next_frame: u64,
    /// The same without the last frames, if those only vouch for others.
    pub batch_frames: u64,
    pub open: Vec<SegmentRecord>,
}

#[derive(Default)]
pub(super) struct Local {
    pub marker: Option<Marker>,
    /// Absent without a readable manifest.
    pub facts: Option<Facts>,
    /// What would stop its recovery.
    pub damage: Option<Damage>,
}

/// One that is damaged still shows that there is a bucket.
pub(in crate::engine) async fn read_marker(disk: &dyn Disk) -> Result<Option<Result<Marker, Damage>>, Error> {
    match read_prefix(disk, FileName::Marker, MARKER_BYTES_MAX).await.and_then(|bytes| Marker::decode(&bytes)) {
        Err(error) if error.is_io(NotFound) => Ok(None),
        Err(Error::Damaged(damage)) => Ok(Some(Err(damage))),
        marker => Ok(Some(Ok(marker?))),
    }
}

pub(super) async fn write_marker(disk: &dyn Disk, marker: &Marker) -> Result<(), Error> {
    let (new, file) = (FileName::NewMarker.to_string(), FileName::Marker);
    for step in
        [Change::Put(new.clone(), marker.encode()), Change::Rename(new, file.to_string()), Change::SyncDirectory]
    {
        change(disk, step, file).await?;
    }
    Ok(())
}

impl Local {
    pub fn is_empty(&self) -> bool {
        self.facts.is_none() && self.damage.is_none()
    }

    pub async fn look(disk: &dyn Disk) -> Result<Local, Error> {
        let (listing, marker) = (list(disk).await?, read_marker(disk).await?.and_then(Result::ok));
        let mut local = Local { marker, ..Local::default() };
        match &local.marker {
            Some(marker) if marker.is_being_filled => {}
            None if !listing.keys().any(|file| file.segment().is_some() || *file == FileName::Manifest) => {}
            _ => match local.read(disk, &listing).await {
                Err(Error::Damaged(damage)) => local.damage = Some(damage),
                read => read?,
            },
        }
        Ok(local)
    }

    async fn read(&mut self, disk: &dyn Disk, listing: &Listing) -> Result<(), Error> {
        let length = listing.get(&FileName::Manifest).ok_or_else(|| Damage::missing(FileName::Manifest))?.length;
        let contents = manifest::decode_file(&read_prefix(disk, FileName::Manifest, length).await?)?;
        if let Some(loss) = contents.loss {
            return Err(loss.into());
        }
        let (header, edits) = (contents.header, contents.edits.len() as u64);
        let Edit { counters, segments: mut open, .. } = Edit::fold(contents.edits);
        open.retain(|segment| segment.kind == SegmentKind::Open);
        let (mut tail, mut batch_frames) = (TailScan::new(counters.first_open_frame), counters.first_open_frame);
        let mut next_id = counters.next_ledger.max(counters.next_segment);
        for segment in &open {
            let file = segment.file();
            if listing.get(&file).is_none_or(|found| found.length < header.segment_bytes) {
                self.damage = Some(Damage::new(file, 0, "the file is missing or cut short"));
                continue;
            }
            let bytes = read_prefix(disk, file, header.segment_bytes).await?;
            let has_header = Header::decode(file, &bytes).is_ok_and(|header| header.salt == segment.salt);
            if !has_header && frame::decode(&bytes, segment.salt, BLOCK).is_none() {
                self.damage = Some(Damage::new(file, 0, "the file header is not that of this segment"));
            }
            tail.scan(file, segment.salt, &bytes, false, |frame| {
                next_id = frame.entries.runs.iter().map(|run| run.first.ledger + 1).fold(next_id, u64::max);
                if !frame.entries.runs.is_empty() || !frame.releases.is_empty() {
                    batch_frames = frame.stamp.sequence + 1;
                }
            });
        }
        self.damage = self.damage.take().or(tail.damage);
        self.facts = Some(Facts {
            identity: header.identity,
            segment_bytes: header.segment_bytes,
            epoch: counters.epoch,
            manifest_sequence: header.manifest_sequence + edits - 1,
            next_frame: tail.next_frame,
            next_id,
            batch_frames,
            open,
        });
        Ok(())
    }
}
