//! Everything that touches the disk.
//!
//! The [`Committer`] turns queued batches into durable frames and does nothing else, on a thread of its own.
//! Four loops share another thread:
//!
//! - [`Upkeep`] prepares and seals segments, and alone writes the manifest;
//! - [`Reclaimer`] punches holes, moves survivors and regroups old segments;
//! - [`Space`] gives files back to the file system;
//! - [`serve_reads`] runs readers' I/O.
//!
//! With a bucket, the loops of [`Mirror`] run there too.
//!
//! An I/O error in any but a reader's stops them all: nothing more is confirmed.

mod commit;
mod files;
mod handover;
mod headers;
mod index_copy;
mod joining;
mod leftovers;
mod manifest;
mod mirror;
mod mover;
mod pace;
mod punch;
mod reads;
mod reclaim;
mod recovery;
mod regroup;
mod space;
mod tail;
mod upkeep;
mod waste;

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::mpsc;

pub(crate) use commit::{Committer, WORTH_A_WRITE_BYTES};
use files::Files;
use mirror::Mirror;
use reads::serve_reads;
use reclaim::Reclaimer;
use recovery::Recovered;
use space::Space;
use upkeep::Upkeep;

use crate::disk::Disk;
use crate::shared::{ReadJob, Shared};
use crate::{Access, Bucket, Error, Options};

/// All of the engine but the [`Committer`].
pub(crate) struct Engine {
    pub shared: Arc<Shared>,
    files: Rc<Files>,
    space: Rc<Space>,
    upkeep: Upkeep,
    reclaimer: Reclaimer,
    mirror: Option<Mirror>,
    read_jobs: mpsc::Receiver<ReadJob>,
}

impl Engine {
    pub async fn recover(
        disk: Rc<dyn Disk>,
        options: Options,
        bucket: Option<Bucket>,
    ) -> Result<(Engine, Committer), Error> {
        let Recovered { shared, files, headers, space, handover, upkeep, read_jobs, next_frame } =
            recovery::recover(disk, options, bucket).await?;
        let reclaimer = Reclaimer::new(&shared, &files, &headers, &space, &handover);
        let mirror = Mirror::new(&shared, &files, &headers, &space, &handover, next_frame);
        let committer = Committer::new(shared.clone(), handover, next_frame);
        Ok((Engine { shared, files, space, upkeep, reclaimer, mirror, read_jobs }, committer))
    }

    /// Works until `commits`, which is the committer's run, has ended, and what it wrote has been uploaded.
    pub async fn run(self, commits: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
        let writable = self.shared.options.access != Access::Read;
        let mirror = self.mirror.as_ref().filter(|_| writable);
        let commits = async {
            commits.await?;
            OptionFuture::from(mirror.map(Mirror::close)).await.unwrap_or(Ok(()))
        };
        tokio::select! {
            biased;
            outcome = commits => outcome,
            () = serve_reads(&self.files, self.read_jobs) => Ok(()),
            Some(outcome) = OptionFuture::from(mirror.map(Mirror::run)) => outcome,
            outcome = self.upkeep.run(), if writable => outcome,
            outcome = self.reclaimer.run(), if writable => outcome,
            outcome = self.space.keep_freeing(), if writable => outcome,
        }
    }
}
