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
//! An I/O error in any but the last stops them all: nothing more is confirmed.

mod commit;
mod files;
mod handover;
mod headers;
mod index_copy;
mod leftovers;
mod manifest;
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

use tokio::sync::mpsc;

pub(crate) use commit::{Committer, WORTH_A_WRITE_BYTES};
use files::Files;
use reads::serve_reads;
use reclaim::Reclaimer;
use recovery::Recovered;
use space::Space;
use upkeep::Upkeep;

use crate::disk::Disk;
use crate::shared::{ReadJob, Shared};
use crate::{Access, Error, Options};

/// All of the engine but the [`Committer`].
pub(crate) struct Engine {
    pub shared: Arc<Shared>,
    files: Rc<Files>,
    space: Rc<Space>,
    upkeep: Upkeep,
    reclaimer: Reclaimer,
    read_jobs: mpsc::Receiver<ReadJob>,
}

impl Engine {
    pub async fn recover(disk: Rc<dyn Disk>, options: Options) -> Result<(Engine, Committer), Error> {
        let Recovered { shared, files, headers, space, handover, upkeep, read_jobs, next_frame } =
            recovery::recover(disk, options).await?;
        let reclaimer = Reclaimer::new(&shared, &files, &headers, &space, &handover);
        let committer = Committer::new(shared.clone(), handover, next_frame);
        Ok((Engine { shared, files, space, upkeep, reclaimer, read_jobs }, committer))
    }

    /// Works until `commits`, which is the committer's run, has ended.
    pub async fn run(self, commits: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
        let writable = self.shared.options.access != Access::Read;
        tokio::select! {
            biased;
            outcome = commits => outcome,
            () = serve_reads(&self.files, self.read_jobs) => Ok(()),
            outcome = self.upkeep.run(), if writable => outcome,
            outcome = self.reclaimer.run(), if writable => outcome,
            outcome = self.space.keep_freeing(), if writable => outcome,
        }
    }
}
