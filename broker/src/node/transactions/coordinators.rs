//! Reaching a transaction's coordinator, whichever node has it.

use std::sync::Arc;

use super::requests::{Add, Begin, End, FindUnknown};
use crate::model::ids::{ShardId, TopicAddress};
use crate::model::refusal::{Refusal, Result};
use crate::model::transaction::{Outcome, TransactionId, shard_of_coordinator};
use crate::node::asking::ShardRequest;
use crate::node::auth::Identity;
use crate::node::router::Router;
use crate::shard::TopicHandle;
use crate::shard::coordinator::{Caller, Parts};

pub struct Coordinators {
    pub(in crate::node) router: Arc<Router>,
}

fn caller(who: &Identity) -> Caller {
    Caller { role: who.role.clone(), is_superuser: who.is_superuser }
}

impl Coordinators {
    pub fn count(&self) -> u16 {
        self.router.shard_ids().count() as u16
    }

    pub fn shard_of(&self, coordinator: u64) -> Result<ShardId> {
        shard_of_coordinator(coordinator, self.count())
    }

    pub async fn ask<R: ShardRequest>(&self, coordinator: u64, request: &R) -> Result<R::Reply> {
        self.router.ask_shard(self.shard_of(coordinator)?, request).await
    }

    pub async fn begin(&self, coordinator: u64, who: &Identity, timeout_ms: u64) -> Result<TransactionId> {
        self.ask(coordinator, &Begin { role: who.role.clone(), timeout_ms }).await
    }

    /// What a client says that it will work on.
    pub async fn announce(&self, id: TransactionId, who: &Identity, parts: Parts) -> Result<()> {
        self.ask(id.coordinator, &Add { id, caller: caller(who), parts, is_needed_now: false }).await
    }

    /// Has a topic take work for a transaction, whether or not its client has announced that.
    pub async fn join(&self, id: TransactionId, who: &Identity, topic: &TopicHandle) -> Result<()> {
        if !topic.name.persistent {
            return Err(Refusal::invalid("a non-persistent topic cannot be part of a transaction"));
        }
        let parts =
            Parts { topics: [TopicAddress { shard: topic.services.shard, id: topic.id }].into(), ..Parts::default() };
        self.ask(id.coordinator, &Add { id, caller: caller(who), parts, is_needed_now: true }).await?;
        topic.apply(|topic, cx| topic.admit_transaction(cx, id)).await;
        Ok(())
    }

    pub async fn end(&self, id: TransactionId, who: &Identity, outcome: Outcome) -> Result<()> {
        self.ask(id.coordinator, &End { id, caller: caller(who), outcome }).await
    }

    /// Aborts those of `ids` that their coordinators do not know. A commit is kept until each of its topics has it, so
    /// what a topic has of an unknown transaction came too late to be part of it.
    pub(in crate::node) async fn abort_unknown(&self, topic: &TopicHandle, ids: &[TransactionId]) {
        for ids in ids.chunk_by(|a, b| a.coordinator == b.coordinator) {
            // A coordinator that does not answer is asked again later.
            for id in self.ask(ids[0].coordinator, &FindUnknown { ids: ids.to_vec() }).await.unwrap_or_default() {
                _ = topic.apply(|topic, cx| topic.end_transaction(cx, id, Outcome::Abort)).await;
            }
        }
    }
}
