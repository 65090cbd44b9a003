//! Keeping the bucket up to date, and the directory within its size.
//!
//! - [`Shipper`] uploads the log's frames, in order;
//! - [`Uploader`] uploads what a segment needs besides, once the manifest has it as sealed;
//! - [`Checkpointer`] then tells the bucket of those edits, and deletes the objects that they drop;
//! - [`sweep`] deletes what earlier epochs have left behind;
//! - [`Evictor`] removes the local files that the bucket has too.
//!
//! All of them wait for a bucket that is away. Only a seal in the log stops them.

mod checkpointer;
mod evictor;
mod progress;
mod shipper;
mod sweep;
mod uploader;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::files::Files;
use super::handover::{Handover, Recorded};
use super::headers::Headers;
use super::space::Space;
use crate::remote::{Client, Remote, STALL};
use crate::shared::Shared;
use crate::{Durability, Error};
use checkpointer::Checkpointer;
use evictor::Evictor;
use progress::Progress;
use shipper::Shipper;
use uploader::Uploader;

/// The longest that a close waits for uploads that are getting somewhere.
const CLOSING_TIME_MAX: Duration = Duration::from_secs(60);

/// What the loops work with.
pub(super) struct Mirror {
    shared: Arc<Shared>,
    remote: Arc<Remote>,
    /// It never gives up.
    client: Client,
    files: Rc<Files>,
    headers: Rc<Headers>,
    space: Rc<Space>,
    handover: Arc<Handover>,
    progress: Progress,
}

impl Mirror {
    /// `None` without a bucket.
    pub fn new(
        shared: &Arc<Shared>,
        files: &Rc<Files>,
        headers: &Rc<Headers>,
        space: &Rc<Space>,
        handover: &Arc<Handover>,
        next_frame: u64,
    ) -> Option<Mirror> {
        let remote = shared.remote.clone()?;
        Some(Mirror {
            shared: shared.clone(),
            client: remote.client.tireless(),
            remote,
            files: files.clone(),
            headers: headers.clone(),
            space: space.clone(),
            handover: handover.clone(),
            progress: Progress::new(next_frame),
        })
    }

    /// Returns once the log has been ended after [`Mirror::close`].
    pub async fn run(&self) -> Result<(), Error> {
        // Unbounded, but an edit is about segments that stay on the disk until it has been through.
        let (uploaded, for_checkpoints) = mpsc::unbounded_channel::<Recorded>();
        let evictor = Evictor(self);
        tokio::select! {
            biased;
            outcome = Shipper::new(self).run() => outcome,
            outcome = shipper::watch_for_seal(self) => outcome,
            outcome = Uploader(self).run(uploaded) => outcome,
            outcome = Checkpointer::new(self).run(for_checkpoints) => outcome,
            outcome = sweep::keep_sweeping(self) => outcome,
            outcome = evictor.keep_room() => outcome,
            outcome = evictor.fetch_indexes() => outcome,
        }
    }

    /// For when nothing more is committed. It returns only if the uploads do not finish.
    pub async fn close(&self) -> Result<(), Error> {
        let (began, backlog) = (Instant::now(), &self.remote.backlog);
        self.progress.close();
        self.remote.outbox.want_below(u64::MAX);
        self.remote.outbox.changed.notify_one();
        let deadline = || (backlog.last_progress().max(began) + STALL).min(began + CLOSING_TIME_MAX);
        while Instant::now() < deadline() {
            sleep_until(deadline()).await;
        }
        let left =
            format!("{} bytes are not in the bucket, and wait in the directory for its next start", backlog.bytes());
        if self.remote.bucket.durability == Durability::Bucket && backlog.bytes() > 0 {
            return Err(Error::Bucket(left));
        }
        tracing::warn!("the uploads did not finish: {left}");
        Ok(())
    }
}
