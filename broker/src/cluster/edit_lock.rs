//! Taking turns to change the metadata, so that what a node has checked still holds when it commits.
//!
//! The lock only spares the nodes conflicts. A node that loses it unawares fails the commit's own condition.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};

use super::etcd::{Etcd, Write};
use super::membership::{Membership, no_lease};
use super::mirror::Mirror;
use super::records::EDITORS;
use crate::model::refusal::{Refusal, Result};

/// A node keeps its turn for this long if no other waits, so that a run of changes takes one write for each.
const LINGER: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const RELEASE_TIME: Duration = Duration::from_secs(1);

pub struct EditLock {
    etcd: Arc<dyn Etcd>,
    mirror: Arc<Mirror>,
    membership: Arc<Membership>,
    name: String,
    within_the_node: Mutex<()>,
}

impl EditLock {
    pub fn new(etcd: Arc<dyn Etcd>, mirror: Arc<Mirror>, membership: Arc<Membership>) -> EditLock {
        EditLock { name: membership.own().name().into(), etcd, mirror, membership, within_the_node: Mutex::default() }
    }

    fn key(&self) -> String {
        format!("{EDITORS}{}", self.name)
    }

    /// The roster then has every change that was made in an earlier turn.
    pub async fn acquire(&self) -> Result<MutexGuard<'_, ()>> {
        let wait = async {
            let guard = self.within_the_node.lock().await;
            while let Err(refusal) = self.queue().await {
                if refusal.status != 503 {
                    return Err(refusal);
                }
                sleep(RETRY_PAUSE).await;
            }
            Ok(guard)
        };
        tokio::select! {
            biased;
            () = self.membership.until_without_lease() => Err(no_lease()),
            outcome = wait => outcome,
        }
    }

    async fn queue(&self) -> Result<()> {
        if self.mirror.roster().editors != [self.name.as_str()] {
            // Writing it again moves this node behind those who wait.
            let write = Write::put(self.key(), &(), Some(self.membership.lease().ok_or_else(no_lease)?));
            self.mirror.until_version(self.etcd.write(Vec::new(), vec![write]).await?.ok_or_else(no_lease)?).await;
        }
        let outcome = |editors: &[String]| match editors.iter().position(|name| *name == self.name) {
            Some(0) => Some(Ok(())),
            Some(_) => None,
            None => Some(Err(Refusal::try_again("this node has lost its place in etcd"))),
        };
        self.mirror.until(|roster| outcome(&roster.editors)).await
    }

    /// Takes this node out of the queue whenever it is there for nothing, as after a write that arrived late.
    pub async fn keep_releasing(&self) -> Infallible {
        loop {
            self.mirror.until(|roster| roster.editors.contains(&self.name).then_some(())).await;
            _ = timeout(LINGER, self.mirror.until(|roster| (roster.editors.len() > 1).then_some(()))).await;
            let guard = self.within_the_node.lock().await;
            let conditions = vec![self.mirror.roster().unchanged(self.key())];
            let release = async {
                let version = self.etcd.write(conditions, vec![Write::delete(self.key())]).await.ok()??;
                let is_gone = |editors: &[String]| !editors.contains(&self.name);
                self.mirror.until(|roster| (roster.version >= version || is_gone(&roster.editors)).then_some(())).await;
                Some(())
            };
            if !matches!(timeout(RELEASE_TIME, release).await, Ok(Some(()))) {
                drop(guard);
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}
