//! Opening the shards that a node of a cluster should have, and closing those that it should not.
//!
//! A shard is always opened on an empty directory. So a handover, a takeover and a restart are the same path.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use ledger::{Bucket, Durability, Store};
use tokio::time::{sleep, timeout};

use super::dead_letters::Courier;
use super::follower::Follower;
use super::listing::{self, Repairs};
use super::metadata::{DeletionRecord, FoundedRecord, RestoredRecord, check_records};
use super::orphans::adopt_at_start;
use super::parts::Node;
use super::router::sync;
use crate::cluster::{Claim, Cluster};
use crate::model::ids::ShardId;
use crate::model::refusal::Result;
use crate::shard::{OpenError, Shard, Unloaded};

/// A store that takes longer to close is left behind. Its successor's seal ends it.
const CLOSING_TIME: Duration = Duration::from_secs(3);
const REOPENING_PAUSE: Duration = Duration::from_secs(1);
/// How often a node without a lease asks the bucket whether it has lost a shard.
const OVERTAKING_INTERVAL: Duration = Duration::from_secs(1);
const REPAIR_INTERVAL: Duration = Duration::from_secs(2);

pub trait Stores {
    /// Opens a shard's store on an empty directory, which goes once the store has stopped.
    fn open(&self, shard: ShardId, bucket: Bucket) -> LocalBoxFuture<'_, Result<Store, ledger::Error>>;
}

pub struct Keeper {
    pub(super) node: Arc<Node>,
    pub(super) cluster: Arc<Cluster>,
    pub(super) follower: Arc<Follower>,
    pub(super) stores: Box<dyn Stores>,
}

/// What is wrong with this machine, and not with the shard. The node then stops, and others take over.
fn is_local(error: &ledger::Error) -> bool {
    matches!(error, ledger::Error::Io { .. } | ledger::Error::Locked | ledger::Error::Options(_))
}

impl Keeper {
    /// Ends only if this node's disk fails.
    pub async fn run(&self) -> ledger::Error {
        let mut keeping = FuturesUnordered::new();
        loop {
            let count = keeping.len();
            tokio::select! {
                biased;
                Some(error) = keeping.next() => return error,
                shard = self.cluster.mirror.until(|roster| roster.shards().nth(count)) => keeping.push(self.keep(shard)),
            }
        }
    }

    fn is_founded(&self) -> bool {
        self.node.metadata.records().contains::<FoundedRecord>("")
    }

    async fn keep(&self, id: ShardId) -> ledger::Error {
        let (ownership, openings) = (&self.cluster.ownership, &self.node.openings);
        while id != ShardId(0) && !self.is_founded() {
            _ = self.node.metadata.until(|_| self.is_founded()).await;
        }
        loop {
            let claim = ownership.claim(id).await;
            match self.open(id).await {
                Ok(shard) => {
                    let (count, how) = match claim {
                        Claim::Handover => (&openings.handovers, "opened"),
                        Claim::Takeover => (&openings.takeovers, "taken over"),
                    };
                    count.fetch_add(1, Relaxed);
                    openings.failures.lock().remove(&id);
                    tracing::info!("shard {id} is {how}, with {} topics", shard.topics().len());
                    self.serve(&shard).await;
                    ownership.withdraw(id).await;
                    let closed = shard.close(CLOSING_TIME).await;
                    self.node.shards.remove(id);
                    match closed {
                        Ok(()) => tracing::info!("shard {id} is closed"),
                        Err(error) if is_local(&error) => return error,
                        Err(error) => tracing::warn!("shard {id} is closed: {error}"),
                    }
                }
                Err(OpenError::Store(error)) if is_local(&error) => return error,
                Err(error) => {
                    if openings.failures.lock().insert(id, error.to_string()) != Some(error.to_string()) {
                        tracing::error!("cannot open shard {id}, and will try again: {error}");
                    }
                    ownership.pause(id, REOPENING_PAUSE).await;
                }
            }
        }
    }

    async fn open(&self, id: ShardId) -> Result<Arc<Shard>, OpenError> {
        let mut bucket = self.cluster.bucket.shard(id.0);
        // Whether a single broker had more than its bucket was settled when the cluster was founded.
        (bucket.durability, bucket.take_over) = (Durability::Bucket, true);
        let store = self.stores.open(id, bucket).await?;
        let loaded = self.load(id, store.clone()).await;
        if loaded.is_err() {
            _ = timeout(CLOSING_TIME, store.close()).await;
        }
        loaded
    }

    async fn load(&self, id: ShardId, store: Store) -> Result<Arc<Shard>, OpenError> {
        let (unloaded, metadata) = (Unloaded::read(store).await?, &self.node.metadata);
        let catalogue = unloaded.catalogue().records();
        metadata.check_against(unloaded.revision()).await.map_err(OpenError::Metadata)?;
        if !self.is_founded() {
            check_records(catalogue).map_err(OpenError::Record)?;
            let mut edit = metadata.edit().await.map_err(OpenError::Metadata)?;
            if !self.is_founded() {
                listing::found(&mut edit, catalogue, self.node.settings()).await.map_err(OpenError::Metadata)?;
            }
        }
        adopt_at_start(&unloaded, metadata.records());
        Ok(self.node.add_shard(&self.follower, id, unloaded.load().await?).await)
    }

    /// Returns once the shard has to be closed.
    async fn serve(&self, shard: &Shard) {
        let courier = Courier { services: shard.services().clone(), router: self.node.router.clone() };
        // A task, so that it runs beside the topics and not on this thread.
        let mut carrying = tokio::task::JoinSet::new();
        carrying.spawn(async move { courier.run().await });
        tokio::select! {
            biased;
            _ = shard.services().store.stopped() => {}
            () = self.cluster.ownership.announce(shard.id()) => {}
            () = self.until_overtaken(shard) => {}
            never = self.keep_listed(shard) => match never {},
        }
    }

    async fn until_overtaken(&self, shard: &Shard) {
        loop {
            self.cluster.membership.until_without_lease().await;
            if let Err(ledger::Error::Fenced) = shard.services().store.check_not_overtaken().await {
                return;
            }
            sleep(OVERTAKING_INTERVAL).await;
        }
    }

    async fn keep_listed(&self, shard: &Shard) -> Infallible {
        let (Node { metadata, directory, .. }, mut is_in_doubt, mut reported) = (&*self.node, true, Vec::new());
        loop {
            let intents = metadata.records().list::<DeletionRecord>("");
            if is_in_doubt || metadata.is_outdated() || intents.iter().any(|(_, intent)| intent.shard == shard.id()) {
                let Repairs { changes, unlisted } = Repairs::find(shard, metadata.records(), directory);
                is_in_doubt = !(changes.is_empty() && unlisted.is_empty());
                if !changes.is_empty() || metadata.is_outdated() && !metadata.records().contains::<RestoredRecord>("") {
                    // What fails is found again.
                    _ = self.repair(shard).await;
                } else if unlisted != reported {
                    for name in &unlisted {
                        tracing::warn!(topic = ?name.to_string(), "shard {} keeps a topic whose name now stands for another", shard.id());
                    }
                    reported = unlisted;
                }
            }
            sleep(REPAIR_INTERVAL).await;
        }
    }

    async fn repair(&self, shard: &Shard) -> Result<()> {
        let Node { metadata, directory, .. } = &*self.node;
        let mut edit = metadata.edit().await?;
        let Repairs { changes, .. } = Repairs::find(shard, metadata.records(), directory);
        // This makes its deletions durable, and shows that nobody has taken it over and knows better.
        shard.log_revision(metadata.revision());
        sync(shard).await?;
        listing::commit_in_parts(&mut edit, changes).await
    }
}
