//! Uploading what the manifest's edits refer to: indexes, and the segments that did not go up as frames.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::Mirror;
use crate::Error;

use crate::engine::handover::Recorded;
use crate::format::bucket::ObjectName;
use crate::format::checkpoint::{Piece, SegmentObjects};
use crate::format::manifest::{SegmentKind, SegmentRecord};
use crate::format::{BLOCK, FileName, Header, frame, index};

use crate::remote::Stage;
use crate::shared::Shared;

/// Each may hold a whole segment in memory.
const SEGMENTS_AT_ONCE: usize = 2;

enum Step {
    Segment {
        record: SegmentRecord,
        frames: u64,
        owed_bytes: u64,
    },
    /// Follows the edit's segments.
    Edit(Recorded),
}

#[derive(Default)]
struct Contents {
    index: Option<Bytes>,
    index_copy: Option<Bytes>,
    data: Option<Bytes>,
}

/// A reused file has an earlier segment's bytes behind its own.
fn used_length(shared: &Shared, segment: SegmentRecord, bytes: &[u8]) -> usize {
    if segment.kind == SegmentKind::Cold {
        return bytes.len();
    }
    let frame_end = |offset| Some(offset + frame::decode(bytes, segment.salt, offset)?.length);
    let frames_end = (BLOCK..bytes.len()).step_by(BLOCK).rev().find_map(frame_end).unwrap_or(BLOCK);
    // A hole or a bad block can take a frame's start and leave its entries.
    let last_rows = shared.rows(shared.layout.extents_in(segment.id).iter().map(|extent| extent.last_live()));
    let ends = last_rows.iter().map(|row| row.source.place.map_or(bytes.len(), |place| place.span().end as usize));
    ends.fold(frames_end, usize::max).next_multiple_of(BLOCK).min(bytes.len())
}

/// `header` is that of the index's copy, which only a segment that goes up `whole` gets.
fn gather(shared: &Shared, segment: SegmentRecord, header: &Header, whole: bool) -> Result<Contents, Error> {
    let has_index = shared.layout.segment(segment.id).is_some_and(|it| it.index_bytes + it.index_copy_bytes > 0);
    let loaded = has_index.then(|| shared.indexes.get(segment)).transpose()?;
    let index = loaded.and_then(|loaded| loaded.index_bytes());
    let mut contents = Contents::default();
    if whole {
        contents.index_copy = index.as_ref().map(|index| index::encode_copy(header, index).into());
        contents.data = match shared.indexes.local_file(segment.file()) {
            // Its entries are lost here, and so they are in the bucket.
            Err(Error::Damaged(_)) => None,
            bytes => Some(bytes?).map(|bytes| bytes.slice(..used_length(shared, segment, &bytes))),
        };
    }
    Ok(Contents { index: index.map(Bytes::from), ..contents })
}

pub(super) struct Uploader<'a>(pub &'a Mirror);

impl Uploader<'_> {
    /// Passes each edit on once the bucket has all that a checkpoint of it needs.
    pub async fn run(self, uploaded: mpsc::UnboundedSender<Recorded>) -> Result<(), Error> {
        let steps_of = |mut edit: Recorded| {
            let (frames, segments) = (edit.frames, std::mem::take(&mut edit.sealed));
            let segments =
                segments.into_iter().map(move |(record, owed_bytes)| Step::Segment { record, frames, owed_bytes });
            stream::iter(segments.chain([Step::Edit(edit)]))
        };
        let edits = stream::repeat(()).then(|()| self.0.handover.next_recorded());
        let mut steps = std::pin::pin!(edits.flat_map(steps_of).map(|step| self.take(step)).buffered(SEGMENTS_AT_ONCE));
        while let Some(done) = steps.next().await {
            done?.into_iter().for_each(|edit| drop(uploaded.send(edit)));
        }
        Ok(())
    }

    async fn take(&self, step: Step) -> Result<Option<Recorded>, Error> {
        let (Step::Segment { frames, .. } | Step::Edit(Recorded { frames, .. })) = step;
        self.0.remote.outbox.want_below(frames);
        self.0.progress.until(|progress| progress.frames() >= frames).await;
        match step {
            Step::Segment { record, .. } if self.0.remote.is_uploaded(record.id) => Ok(None),
            Step::Segment { record, owed_bytes, .. } => self.upload(record, owed_bytes).await.map(|()| None),
            Step::Edit(edit) => Ok(Some(edit)),
        }
    }

    async fn put(&self, file: FileName, contents: Option<Bytes>) -> Result<Option<Piece>, Error> {
        let Some(contents) = contents else { return Ok(None) };
        let (object, length) = (ObjectName::File { epoch: self.0.shared.epoch, file }, contents.len() as u64);
        self.0.client.put(object, contents).await.map(|()| Some(Piece { object, offset: 0, length }))
    }

    async fn upload(&self, segment: SegmentRecord, owed_bytes: u64) -> Result<(), Error> {
        let Mirror { shared, remote, files, headers, handover, .. } = self.0;
        let (id, shipped) = (segment.id, remote.holdings.read().pieces(segment.file()).to_vec());
        let (shared, header, whole) =
            (shared.clone(), Header { salt: segment.salt, ..headers.of(id) }, shipped.is_empty());
        let contents = files.compute(move || gather(&shared, segment, &header, whole)).await??;
        let (index, index_copy) = tokio::try_join!(
            self.put(FileName::Index(id), contents.index),
            self.put(FileName::IndexCopy(id), contents.index_copy)
        )?;
        // Last, so that a later start can take it as a sign that the others are there.
        let data = self.put(segment.file(), contents.data).await?.map_or(shipped, |whole| vec![whole]);
        let stage = if owed_bytes > 0 { Stage::Anchored } else { Stage::Uploaded };
        remote.holdings.write().insert(id, stage, SegmentObjects { data, index, index_copy });
        remote.backlog.note_uploaded(0, owed_bytes);
        self.0.shared.progress.notify_waiters();
        handover.reclaim_due.notify_one();
        handover.eviction_due.notify_one();
        Ok(())
    }
}
