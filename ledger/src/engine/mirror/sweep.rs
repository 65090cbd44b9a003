//! Deleting the objects that nothing refers to: what a crash cut short, and what a fenced writer sent too late.
//!
//! It begins once this epoch has a checkpoint that counts, so no opener looks at an earlier one again. Nothing of a
//! later epoch is touched. Claims, beginnings and seals stay for good: without them a paused writer could go on.

use std::time::Duration;

use tokio::time::sleep;

use super::Mirror;
use crate::Error;
use crate::format::bucket::{CHECKPOINTS, FILES, LOG, LOG_HEADER_BYTES, ObjectName, PROBES};

/// By then a predecessor that still ran has seen its seal.
const SECOND_SWEEP_AFTER: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) async fn keep_sweeping(mirror: &Mirror) -> Result<(), Error> {
    mirror.progress.until(|progress| progress.collected_below() > 0).await;
    let mut pause = SECOND_SWEEP_AFTER;
    loop {
        // Checkpoints first: an opener takes one that is there to have all of its objects.
        for folder in [CHECKPOINTS, LOG, FILES, PROBES] {
            sweep(mirror, folder).await?;
        }
        sleep(std::mem::replace(&mut pause, SWEEP_INTERVAL)).await;
    }
}

async fn sweep(Mirror { shared, remote, client, progress, .. }: &Mirror, folder: &str) -> Result<(), Error> {
    let listed = client.list(folder, None).await?;
    let held = remote.holdings.read().names();
    let is_garbage = |&(name, size): &(ObjectName, u64)| match name {
        _ if held.contains(&name) || name.epoch() > shared.epoch => false,
        ObjectName::Membership | ObjectName::Claim { .. } | ObjectName::Log { number: 0, .. } => false,
        ObjectName::Log { .. } if size == LOG_HEADER_BYTES => false,
        _ if name.epoch() < shared.epoch => true,
        // A write of our own that was repeated can arrive after its object has been deleted.
        ObjectName::Log { number, .. } => number < progress.collected_below(),
        ObjectName::Checkpoint { number, .. } => number < progress.counted_checkpoint(),
        ObjectName::File { file, .. } => file.segment().and_then(|id| shared.layout.segment(id)).is_none(),
        ObjectName::Probe { .. } => true,
    };
    let garbage: Vec<_> = listed.into_iter().filter(is_garbage).map(|(name, _)| name).collect();
    client.delete(&garbage).await
}
