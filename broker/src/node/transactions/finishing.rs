//! Telling the topics how a transaction has ended, again and again until each has that durably.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::cluster::peers::{Kind, Request};
use crate::model::ids::{ShardId, TopicId};
use crate::model::refusal::{Result, is_not_found};
use crate::model::transaction::{Outcome, TransactionId};
use crate::node::asking::{ShardRequest, topic_of};
use crate::node::router::Router;
use crate::shard::Shard;
use crate::shard::coordinator::Decided;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub struct EndOnTopics {
    id: TransactionId,
    outcome: Outcome,
    topics: Vec<TopicId>,
}

impl EndOnTopics {
    /// Returns whether anything was written. A topic that has been deleted needs no telling.
    async fn tell(&self, shard: &Shard) -> Result<bool> {
        let mut has_written = false;
        for found in self.topics.iter().map(|&id| topic_of(shard, id)).filter(|found| !is_not_found(found)) {
            has_written |= found?.apply(|topic, cx| topic.end_transaction(cx, self.id, self.outcome)).await?;
        }
        Ok(has_written)
    }
}

impl Request for EndOnTopics {
    const NAME: &str = "EndOnTopics";
    const KIND: Kind = Kind::Change;
    type Reply = ();
}

impl ShardRequest for EndOnTopics {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        // Its topics may have nothing of the transaction only because another node has taken the shard over.
        if !self.tell(&shard).await? {
            shard.services().coordinator.prove_ownership();
        }
        Ok(())
    }
}

/// Ends when the shard's store does.
pub async fn finish_decided(shard: Arc<Shard>, router: Arc<Router>) {
    let (services, mut tasks) = (shard.services(), JoinSet::new());
    loop {
        tokio::select! {
            biased;
            _ = services.store.stopped() => return,
            all = services.coordinator.next_decided(&services.clock) => {
                while tasks.try_join_next().is_some() {}
                for decided in all {
                    tasks.spawn(finish(shard.clone(), router.clone(), decided));
                }
            }
        }
    }
}

/// It fails only if the store has stopped. Whoever opens the shard next then goes on.
async fn finish(shard: Arc<Shard>, router: Arc<Router>, decided: Decided) -> Result<(), ledger::Error> {
    let Decided { number, outcome, topics, is_finished } = decided;
    let (store, coordinator) = (&shard.services().store, &shard.services().coordinator);
    let (id, mut by_shard) =
        (TransactionId { coordinator: shard.id().0.into(), number }, BTreeMap::<ShardId, _>::new());
    for topic in topics {
        by_shard
            .entry(topic.shard)
            .or_insert_with(|| EndOnTopics { id, outcome, topics: Vec::new() })
            .topics
            .push(topic.id);
    }
    // This shard's topics write behind the decision in the same log, so they need not wait for it, and share its write.
    let mut gathering = Some(store.gather());
    let decision = coordinator.save(number);
    if let Some(own) = by_shard.remove(&shard.id()) {
        while own.tell(&shard).await.is_err() {
            gathering = None;
            sleep(RETRY_PAUSE).await;
        }
    }
    if by_shard.is_empty() {
        let finish = coordinator.finish(number);
        drop(gathering);
        store.durable(finish).await?;
    } else {
        drop(gathering);
        store.durable(store.last_ticket().max(decision)).await?;
        let tell = async |(&shard, request): (&ShardId, &EndOnTopics)| {
            while router.ask_shard(shard, request).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        };
        join_all(by_shard.iter().map(tell)).await;
        coordinator.finish(number);
    }
    is_finished.send_replace(true);
    Ok(())
}
