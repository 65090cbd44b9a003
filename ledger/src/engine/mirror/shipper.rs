//! Uploading the log. An idle one uploads a frame at once, and a busy one gathers.
//!
//! Uploads complete in any order, and only the unbroken prefix is confirmed. An object that someone else has
//! created is a seal, and nothing is confirmed after that.

use std::sync::atomic::Ordering::Release;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesOrdered;
use tokio::time::{Instant, sleep, sleep_until};

use super::Mirror;
use crate::engine::files::read_range;
use crate::format::FileName;
use crate::format::bucket::{FrameRun, LOG_HEADER_BYTES, LogHeader, LogKind, ObjectName};
use crate::format::checkpoint::Piece;
use crate::remote::{Parcel, UPLOADS_IN_FLIGHT_MAX, Urgency};
use crate::types::SegmentId;
use crate::{Durability, Error};

/// How often a writer that has nothing to upload looks whether it has been fenced.
const SEAL_WATCH: Duration = Duration::from_secs(5);

struct Upload {
    number: u64,
    header: LogHeader,
    parcel: Parcel,
}

pub(super) struct Shipper<'a> {
    mirror: &'a Mirror,
    next_number: u64,
    bytes_in_flight: u64,
    /// The newest checkpoint that an object has named.
    named: u64,
    /// When the next object that is not full may go.
    next_partial: Instant,
    /// The segment of the last object, and how many objects that has.
    segment: (SegmentId, usize),
}

async fn frames(mirror: &Mirror, run: FrameRun) -> Result<Vec<Bytes>, Error> {
    let bytes = run.offset..run.offset + run.length;
    let cached = mirror.shared.cache.read().frames(run.segment, &bytes);
    match cached {
        Some(frames) => Ok(frames),
        None => read_range(&*mirror.files.disk, FileName::Log(run.segment), bytes).await,
    }
}

async fn create(mirror: &Mirror, number: u64, header: LogHeader) -> Result<bool, Error> {
    let epoch = mirror.shared.epoch;
    let mut parts = vec![header.encode(epoch, number).into()];
    parts.extend(frames(mirror, header.run).await?);
    mirror.client.create(ObjectName::Log { epoch, number }, parts).await
}

async fn send(mirror: &Mirror, upload: Upload) -> Result<Upload, Error> {
    if create(mirror, upload.number, upload.header).await? { Ok(upload) } else { Err(Error::Fenced) }
}

impl Shipper<'_> {
    pub fn new(mirror: &Mirror) -> Shipper<'_> {
        Shipper { mirror, next_number: 1, bytes_in_flight: 0, named: 0, next_partial: Instant::now(), segment: (0, 0) }
    }

    pub async fn run(mut self) -> Result<(), Error> {
        let (mirror, mut in_flight) = (self.mirror, FuturesOrdered::new());
        let outbox = &mirror.remote.outbox;
        loop {
            while let Some(upload) = self.next_upload() {
                in_flight.push_back(send(mirror, upload));
            }
            if mirror.progress.is_closing()
                && in_flight.is_empty()
                && self.named > 0
                && outbox.urgency() == Urgency::None
            {
                // If a successor has sealed it first, that one has everything too.
                return create(mirror, self.next_number, self.header(LogKind::CleanSeal, FrameRun::default()))
                    .await
                    .map(drop);
            }
            let gathers = self.may_send() && outbox.urgency() == Urgency::Wanted;
            tokio::select! {
                biased;
                Some(upload) = in_flight.next() => self.confirm(upload?),
                () = outbox.changed.notified() => {}
                Some(()) = OptionFuture::from(gathers.then(|| sleep_until(self.next_partial))) => {}
            }
        }
    }

    /// Frames mean nothing without the epoch's first checkpoint.
    fn may_send(&self) -> bool {
        let progress = &self.mirror.progress;
        progress.uploaded_checkpoint() > 0
            && self.next_number < progress.objects() + UPLOADS_IN_FLIGHT_MAX
            && self.bytes_in_flight < self.mirror.remote.bucket.buffer_bytes.max(1) as u64
    }

    fn header(&self, kind: LogKind, run: FrameRun) -> LogHeader {
        LogHeader { kind, confirmed_below: self.mirror.progress.objects(), checkpoint: self.named, run }
    }

    fn next_upload(&mut self) -> Option<Upload> {
        if !self.may_send() {
            return None;
        }
        let Mirror { remote, progress, .. } = self.mirror;
        let (now, must_name) = (Instant::now(), self.named < progress.uploaded_checkpoint());
        let parcel = match remote.outbox.urgency() {
            Urgency::Full => remote.outbox.take()?,
            Urgency::Wanted if now >= self.next_partial || must_name || progress.is_closing() => {
                self.next_partial = now + remote.bucket.interval();
                remote.outbox.take()?
            }
            _ if must_name => Parcel::default(),
            _ => return None,
        };
        self.count_in_segment(parcel.run);
        self.named = progress.uploaded_checkpoint();
        self.bytes_in_flight += parcel.run.length;
        self.next_number += 1;
        Some(Upload { number: self.next_number - 1, header: self.header(LogKind::Frames, parcel.run), parcel })
    }

    /// An opener reads every object of the open segments, so those must not have too many.
    fn count_in_segment(&mut self, run: FrameRun) {
        if run.length > 0 {
            self.segment = (run.segment, if self.segment.0 == run.segment { self.segment.1 + 1 } else { 1 });
            if self.segment.1 >= self.mirror.shared.options.objects_per_segment() {
                self.mirror.handover.ask_to_leave(run.segment);
            }
        }
    }

    fn confirm(&mut self, Upload { number, header, parcel }: Upload) {
        let (Mirror { shared, remote, progress, .. }, run) = (self.mirror, parcel.run);
        self.bytes_in_flight -= run.length;
        if run.length > 0 {
            let object = ObjectName::Log { epoch: shared.epoch, number };
            remote.holdings.write().add_data(run.segment, Piece { object, offset: run.offset, length: run.length });
        }
        progress.confirm(&header);
        remote.note_caught_up();
        remote.backlog.note_uploaded(parcel.batch_frame_bytes, 0);
        if remote.bucket.durability == Durability::Bucket {
            shared.durable.fetch_max(parcel.batches, Release);
            parcel.wakers.into_iter().for_each(Waker::wake);
        }
        shared.progress.notify_waiters();
    }
}

/// Or a fenced writer with nothing to upload would go on serving what is no longer true.
pub(super) async fn watch_for_seal(mirror: &Mirror) -> Result<(), Error> {
    loop {
        sleep(SEAL_WATCH).await;
        let (epoch, number) = (mirror.shared.epoch, mirror.progress.objects());
        let found = mirror.client.get(ObjectName::Log { epoch, number }, Some(0..LOG_HEADER_BYTES)).await?;
        let is_seal = |bytes: Bytes| LogHeader::decode(epoch, number, &bytes).is_ok_and(|it| it.kind == LogKind::Seal);
        if found.is_some_and(is_seal) {
            return Err(Error::Fenced);
        }
    }
}
