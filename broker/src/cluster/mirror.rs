//! Following etcd: a listing, and then a watch. Whatever goes wrong, it starts again with a listing.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::etcd::{Entry, Etcd, Listing, Version};
use super::records::{FORMAT, HEAD, RECORDS, STATE};
use super::roster::{Entries, Roster};
use crate::model::ids::Revision;
use crate::model::refusal::{Refusal, Result};
use crate::shard::Watched;
use crate::shard::storage::records::Changes;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A watch can fall silent without breaking. So it is compared with a listing this often, and has as long to catch up.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const UPDATES_QUEUED_MAX: usize = 256;

/// What brings the metadata to a revision.
pub struct Update {
    pub revision: Revision,
    pub changes: Changes,
    /// They are all the records that there are.
    pub is_whole: bool,
}

pub type Updates = mpsc::Receiver<Update>;

pub struct Mirror {
    etcd: Arc<dyn Etcd>,
    cluster_id: u64,
    roster: Watched<Arc<Roster>>,
    updates: mpsc::Sender<Update>,
}

fn by_key(listing: Listing) -> Entries {
    listing.entries.into_iter().map(|entry| (entry.key.clone(), entry)).collect()
}

fn add_record(changes: &mut Changes, Entry { key, value, .. }: Entry) -> Result<()> {
    if let Some(rest) = key.strip_prefix(RECORDS) {
        let json = value.map(|value| serde_json::from_slice(&value)).transpose();
        changes.insert(rest.into(), json.map_err(|_| Refusal::storage(format!("etcd's record {key:?} is not JSON")))?);
    }
    Ok(())
}

impl Mirror {
    pub fn new(etcd: Arc<dyn Etcd>, cluster_id: u64) -> (Mirror, Updates) {
        let (updates, receiver) = mpsc::channel(UPDATES_QUEUED_MAX);
        (Mirror { etcd, cluster_id, roster: Watched::default(), updates }, receiver)
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.read().clone()
    }

    /// Returns the first result that `look` has, now or after a change.
    pub async fn until<T>(&self, look: impl FnMut(&Arc<Roster>) -> Option<T>) -> T {
        self.roster.until(look).await
    }

    pub async fn until_version(&self, version: Version) -> Arc<Roster> {
        self.until(|roster| (roster.version >= version).then(|| roster.clone())).await
    }

    pub async fn reload(&self) -> Result<()> {
        let listing = self.etcd.list(STATE, None).await?;
        let (old, new) = (self.roster(), Roster::new(listing.version, by_key(listing)));
        if new.cluster.id != self.cluster_id {
            return Err(Refusal::storage("etcd no longer has this cluster; restore its snapshot"));
        }
        if new.cluster.format > FORMAT {
            return Err(Refusal::storage("a later release has changed the cluster's format in etcd"));
        }
        if old.version == 0 || old.entries.get(HEAD) != new.entries.get(HEAD) {
            let mut changes = Changes::default();
            for entry in self.etcd.list(RECORDS, Some(new.version)).await?.entries {
                add_record(&mut changes, entry)?;
            }
            self.pass_on(Update { revision: new.head.revision, changes, is_whole: true }).await;
        }
        self.roster.set(Arc::new(new));
        Ok(())
    }

    async fn pass_on(&self, update: Update) {
        // Nobody takes it once the node has stopped.
        _ = self.updates.send(update).await;
    }

    /// For after the first [`Mirror::reload`].
    pub async fn run(&self) -> Infallible {
        loop {
            let Err(mut trouble) = tokio::select! {
                biased;
                ended = self.follow() => ended,
                ended = self.check() => ended,
            };
            let mut is_reported = false;
            loop {
                sleep(RETRY_PAUSE).await;
                let Err(now) = self.reload().await else { break };
                if !std::mem::replace(&mut is_reported, true) || now.status != trouble.status {
                    tracing::warn!("{now}; messages flow, and changes of the metadata and of owners wait");
                }
                trouble = now;
            }
            if is_reported {
                tracing::info!("etcd answers again");
            }
        }
    }

    async fn follow(&self) -> Result<Infallible> {
        let mut events = self.etcd.watch(self.roster().version);
        while let Some(batch) = events.next().await {
            let old = self.roster();
            let (mut entries, mut version, mut changes) = (old.entries.clone(), old.version, Changes::default());
            for entry in batch? {
                version = entry.version;
                match (entry.key.starts_with(STATE), &entry.value) {
                    (true, Some(_)) => _ = entries.insert(entry.key.clone(), entry),
                    (true, None) => _ = entries.remove(&entry.key),
                    (false, _) => add_record(&mut changes, entry)?,
                }
            }
            let new = Roster::new(version, entries);
            // Someone who deletes the cluster's keys must not be taken to have deleted every policy.
            if new.cluster.id != self.cluster_id {
                break;
            }
            if new.head != old.head {
                self.pass_on(Update { revision: new.head.revision, changes, is_whole: false }).await;
            }
            self.roster.set(Arc::new(new));
        }
        Err(Refusal::try_again("the watch of etcd has ended"))
    }

    async fn check(&self) -> Result<Infallible> {
        loop {
            sleep(CHECK_INTERVAL).await;
            let (before, listing) = (self.roster().version, self.etcd.list(STATE, None).await?);
            let (version, entries) = (listing.version, by_key(listing));
            let caught_up = self.until(|roster| (roster.version > version || roster.entries == entries).then_some(()));
            if version < before || timeout(CHECK_INTERVAL, caught_up).await.is_err() {
                return Err(Refusal::try_again("the watch of etcd is out of date"));
            }
        }
    }
}
