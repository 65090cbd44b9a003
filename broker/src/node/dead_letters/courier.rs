//! Emptying a shard's outboxes: oldest first, only what is durable, and again until the target has confirmed it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cursor::PositionSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ledger::{Batch, ReadError};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::format::ENTRIES_PER_COMMIT;
use crate::cluster::peers::{Kind, Request};
use crate::model::ids::{ShardId, TopicAddress, TopicId};
use crate::model::refusal::{Refusal, Result, is_not_found};
use crate::node::asking::{ShardRequest, topic_of};
use crate::node::router::Router;
use crate::shard::storage::outboxes::{Outboxes, Purpose};
use crate::shard::transfer::{self, Parcel};
use crate::shard::{Services, Shard};
use crate::topic::Index;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
const DELIVERY_TIME: Duration = Duration::from_secs(30);

/// The oldest entries of some outboxes, for their topics. The reply has an outcome for each.
#[derive(Serialize, Deserialize)]
pub struct Deliver {
    pub source: ShardId,
    pub loads: Vec<(TopicId, Vec<Parcel>)>,
}

impl Request for Deliver {
    const NAME: &str = "Deliver";
    const KIND: Kind = Kind::Change;
    type Reply = Vec<Result<()>>;
}

impl ShardRequest for Deliver {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        let mut outcomes = Vec::new();
        for (id, parcels) in &self.loads {
            shard.services().store.room().await?;
            outcomes.push(match topic_of(&shard, *id) {
                Ok(topic) => transfer::receive(&topic, self.source, parcels).await,
                Err(refusal) => Err(refusal),
            });
        }
        Ok(outcomes)
    }
}

pub struct Courier {
    pub(in crate::node) services: Arc<Services>,
    pub(in crate::node) router: Arc<Router>,
}

impl Courier {
    /// Each other shard is served by itself, so that one that is away holds up no other.
    pub async fn run(&self) -> Infallible {
        let (mut rounds, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            let unserved =
                |outboxes: &Outboxes| outboxes.targets().iter().map(|it| it.shard).find(|it| !busy.contains(it));
            tokio::select! {
                biased;
                Some(shard) = rounds.next() => { busy.remove(&shard); }
                shard = self.services.outboxes.until(unserved) => {
                    busy.insert(shard);
                    rounds.push(self.round(shard));
                }
            }
        }
    }

    /// Gives each outbox for that shard one turn.
    async fn round(&self, shard: ShardId) -> ShardId {
        let mut targets = self.services.outboxes.targets();
        targets.retain(|target| target.shard == shard);
        let (mut targets, mut has_failed) = (targets.into_iter(), false);
        while targets.len() > 0 {
            let (mut loads, mut bytes) = (Vec::new(), 0);
            while bytes < self.services.transfer_bytes_max()
                && let Some(target) = targets.next()
            {
                match self.load(target).await {
                    Ok(parcels) => {
                        bytes += parcels.iter().map(|parcel| Batch::entry_bytes(parcel.entry.len())).sum::<usize>();
                        loads.push((target.id, parcels));
                    }
                    Err(_) => has_failed = true,
                }
            }
            has_failed |= !self.deliver(shard, Deliver { source: self.services.shard, loads }).await;
        }
        if has_failed {
            sleep(RETRY_PAUSE).await;
        }
        shard
    }

    async fn load(&self, target: TopicAddress) -> Result<Vec<Parcel>> {
        let services = &*self.services;
        let (oldest, ticket) = services.outboxes.oldest(target, ENTRIES_PER_COMMIT as u64);
        services.store.durable(ticket).await?;
        if let Some(first) = oldest.first() {
            services.load_index(first).await;
        }
        let rows = (&services.index as &dyn Index).page(
            oldest.iter(),
            ENTRIES_PER_COMMIT,
            services.transfer_bytes_max() as u64,
        );
        if rows.is_empty() {
            return Err(Refusal::try_again("the shard is closed"));
        }
        let payloads = services.read(&rows.iter().map(|row| row.position).collect::<Vec<_>>()).await;
        let (mut parcels, mut lost) = (Vec::new(), PositionSet::default());
        for (row, payload) in rows.iter().zip(payloads) {
            // The store has reported it, and it must not bar the way of the others.
            if let Err(ReadError::Corrupt(_)) = payload {
                lost.insert(row.position);
                continue;
            }
            let purpose =
                Purpose::of(&row.tags).ok_or_else(|| Refusal::storage("a later release has filled the outbox"))?;
            // Copied, so that a shard that is away keeps no memory from consumers.
            parcels.push(Parcel { position: row.position, purpose, entry: Bytes::copy_from_slice(&payload?) });
        }
        if !lost.is_empty() {
            services.outboxes.remove(target, &PositionSet::default(), &lost);
        }
        Ok(parcels)
    }

    /// Returns whether all of it has arrived.
    async fn deliver(&self, shard: ShardId, request: Deliver) -> bool {
        let Ok(Ok(outcomes)) = timeout(DELIVERY_TIME, self.router.ask_shard(shard, &request)).await else {
            return false;
        };
        let mut has_all = true;
        for ((id, parcels), outcome) in request.loads.iter().zip(outcomes) {
            // The topic existed when they were sent, so they go with it, as those that had arrived did.
            if outcome.is_ok() || is_not_found(&outcome) {
                let delivered = parcels.iter().map(|parcel| parcel.position).collect();
                self.services.outboxes.remove(TopicAddress { shard, id: *id }, &delivered, &PositionSet::default());
            } else {
                has_all = false;
            }
        }
        has_all
    }
}
