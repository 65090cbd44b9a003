//! Telling the bucket of the manifest's edits, and deleting the objects that those drop.
//!
//! A checkpoint is the one before it with the edits whose frames have been uploaded since. So it never knows of
//! a release that the bucket's log lacks, however far the uploads are behind. It counts once the log names it,
//! which a fenced writer's log cannot. Only then is anything deleted: first the checkpoint before, and then the
//! objects that only that one needed.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::Mirror;
use crate::Error;
use crate::engine::handover::Recorded;
use crate::format::VERSION;
use crate::format::bucket::ObjectName;
use crate::format::checkpoint::Checkpoint;
use crate::format::manifest::{Edit, SegmentKind};
use crate::types::SegmentId;

/// The pause after a checkpoint grows with its size, so that they take a bounded share of the uploads.
const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(10);
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;

struct Built {
    contents: Bytes,
    snapshot: Vec<u8>,
    sealed: Vec<SegmentId>,
}

pub(super) struct Checkpointer<'a> {
    mirror: &'a Mirror,
    number: u64,
    /// That of the last checkpoint, encoded, which takes far less memory.
    snapshot: Option<Vec<u8>>,
}

impl Checkpointer<'_> {
    pub fn new(mirror: &Mirror) -> Checkpointer<'_> {
        Checkpointer { mirror, number: 0, snapshot: None }
    }

    pub async fn run(mut self, mut uploaded: mpsc::UnboundedReceiver<Recorded>) -> Result<(), Error> {
        let mut edits = Vec::new();
        while uploaded.recv_many(&mut edits, usize::MAX).await > 0 {
            if edits.iter().any(|edit| edit.is_worth_a_checkpoint) {
                let bytes = self.write(std::mem::take(&mut edits)).await?;
                sleep((PAUSE_MIN + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND)).min(PAUSE_MAX)).await;
            }
        }
        Ok(())
    }

    async fn build(&mut self, edits: Vec<Recorded>, first_object: u64) -> Result<Built, Error> {
        let (remote, previous) = (self.mirror.remote.clone(), self.snapshot.take());
        let (identity, segment_bytes) = (self.mirror.headers.identity(), self.mirror.shared.options.segment_bytes);
        let build = move || {
            let manifest_sequence = edits.last().map_or(0, |edit| edit.manifest_sequence);
            let encoded = previous.into_iter().chain(edits.into_iter().map(|edit| edit.encoded));
            let snapshot = Edit::fold(encoded.map(|edit| Edit::decode(&edit, VERSION).expect("it was encoded here")));
            let sealed = snapshot.segments.iter().filter(|segment| segment.kind != SegmentKind::Open);
            let sealed: Vec<_> = sealed.map(|segment| segment.id).collect();
            let objects_of = |&id| (id, remote.holdings.read().objects(id).expect("it has been uploaded").clone());
            let objects = sealed.iter().map(objects_of).collect();
            let checkpoint = Checkpoint { identity, segment_bytes, manifest_sequence, first_object, snapshot, objects };
            Built { contents: checkpoint.encode().into(), snapshot: checkpoint.snapshot.encode(), sealed }
        };
        self.mirror.files.compute(build).await
    }

    /// Returns its size.
    async fn write(&mut self, edits: Vec<Recorded>) -> Result<usize, Error> {
        let Mirror { shared, remote, client, progress, handover, .. } = self.mirror;
        let dropped: Vec<_> = edits.iter().flat_map(|edit| &edit.removed).copied().collect();
        let first_object = progress.first_object_from(edits.last().map_or(0, |edit| edit.first_open_frame));
        let Built { contents, snapshot, sealed } = self.build(edits, first_object).await?;
        self.snapshot = Some(snapshot);
        self.number += 1;

        let [name, copy] = ObjectName::checkpoint_copies(shared.epoch, self.number);
        tokio::try_join!(client.put(name, contents.clone()), client.put(copy, contents.clone()))?;
        progress.note_checkpoint(self.number);
        remote.outbox.changed.notify_one();
        progress.until(|progress| progress.counted_checkpoint() == self.number).await;

        sealed.into_iter().for_each(|id| remote.holdings.write().anchor(id));
        handover.eviction_due.notify_one();
        if self.number > 1 {
            client.delete(&ObjectName::checkpoint_copies(shared.epoch, self.number - 1)).await?;
        }
        let frameless = progress.collect_below(first_object).into_iter();
        let mut garbage: Vec<_> = frameless.map(|number| ObjectName::Log { epoch: shared.epoch, number }).collect();
        for objects in dropped.into_iter().filter_map(|id| remote.holdings.write().remove(id)) {
            garbage.extend(objects.pieces().map(|piece| piece.object));
        }
        garbage.iter().for_each(|&object| _ = shared.forget_damage(object));
        client.delete(&garbage).await.map(|()| contents.len())
    }
}
