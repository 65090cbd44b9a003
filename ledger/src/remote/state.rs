//! What every thread of a store shares about its bucket.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::RwLock;

use super::backlog::Backlog;
use super::bucket::{Bucket, BucketStats};
use super::client::Client;
use super::downloads::Downloads;
use super::holdings::{Holdings, Stage};
use super::outbox::Outbox;
use crate::format::FileName;
use crate::format::bucket::ObjectName;
use crate::types::SegmentId;
use crate::{Damage, Durability, Error};

pub(crate) struct Remote {
    pub bucket: Bucket,
    pub client: Client,
    /// `None` for a store that only reads.
    epoch: Option<u64>,
    pub holdings: RwLock<Holdings>,
    pub outbox: Outbox,
    pub backlog: Backlog,
    pub downloads: Downloads,
    /// The first checkpoint of this epoch counts, so the bucket has all that the start found.
    has_caught_up: AtomicBool,
}

impl Remote {
    pub fn new(bucket: Bucket, client: Client, epoch: Option<u64>, holdings: Holdings, segment_bytes: u64) -> Remote {
        let buffer_bytes = bucket.buffer_bytes as u64;
        let unconfirmed_max = if bucket.durability == Durability::Bucket { buffer_bytes } else { u64::MAX };
        Remote {
            holdings: RwLock::new(holdings),
            outbox: Outbox::default(),
            backlog: Backlog::new(unconfirmed_max, segment_bytes / 2),
            downloads: Downloads::new(client.clone(), buffer_bytes),
            has_caught_up: AtomicBool::new(epoch.is_none()),
            bucket,
            client,
            epoch,
        }
    }

    pub fn has_caught_up(&self) -> bool {
        self.has_caught_up.load(Relaxed)
    }

    pub fn note_caught_up(&self) {
        self.has_caught_up.store(true, Relaxed);
    }

    pub fn is_uploaded(&self, id: SegmentId) -> bool {
        self.holdings.read().stage(id) >= Stage::Uploaded
    }

    pub fn stats(&self) -> BucketStats {
        // Files are of no use to a successor until a checkpoint names them.
        let unuploaded_bytes = self.backlog.bytes().max((!self.has_caught_up()).into());
        BucketStats { bytes: self.holdings.read().bytes(), unuploaded_bytes, ..self.client.requests() }
    }

    /// The claim that a successor makes. `None` for a store that only reads.
    fn next_claim(&self) -> Option<ObjectName> {
        self.epoch.map(|epoch| ObjectName::Claim { epoch: self.bucket.epoch_after(epoch) })
    }

    /// A successor deletes what it has no use for, and that must not pass for damage.
    pub async fn check_not_overtaken(&self) -> Result<(), Error> {
        let Some(claim) = self.next_claim() else { return Ok(()) };
        let (client, (reply, answer)) = (self.client.clone(), tokio::sync::oneshot::channel());
        self.client.spawn(Box::pin(async move { drop(reply.send(client.get(claim, None).await)) }));
        answer.await.map_err(|_| Error::Closed)??.map_or(Ok(()), |_| Err(Error::Fenced))
    }

    /// A whole file, with zeros where objects are missing. `None` if it was never uploaded.
    pub fn download_blocking(&self, file: FileName) -> Result<Option<Bytes>, Error> {
        let (pieces, mut bytes) = (self.holdings.read().pieces(file).to_vec(), Vec::new());
        for piece in &pieces {
            let mut outcome = Ok(None);
            (self.bucket.around_blocking)(&mut || outcome = self.client.get_blocking(piece.object));
            match (outcome?, piece.object) {
                (Some(whole), ObjectName::File { .. }) => return Ok(Some(whole)),
                (Some(found), object) => {
                    bytes.resize(piece.offset as usize, 0);
                    bytes.extend(found.get(object.data_offset() as usize..).unwrap_or_default());
                }
                (None, object) => {
                    self.check_not_overtaken_blocking()?;
                    if pieces.len() == 1 {
                        return Err(Damage::new(file, 0, format!("its object {object} is missing")).into());
                    }
                }
            }
        }
        Ok((!pieces.is_empty()).then(|| bytes.into()))
    }

    fn check_not_overtaken_blocking(&self) -> Result<(), Error> {
        let Some(claim) = self.next_claim() else { return Ok(()) };
        self.client.get_blocking(claim)?.map_or(Ok(()), |_| Err(Error::Fenced))
    }
}
