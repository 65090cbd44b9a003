//! Having a request performed where its shard is open: in this process, or on another node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::asking::{OnTopics, ShardRequest, TopicRequest, topic_of};
use super::directory::PlacedTopic;
use super::metadata::Metadata;
use super::shards::Shards;
use crate::cluster::Cluster;
use crate::cluster::peers::{Answer, Kind, Request, Unanswered};
use crate::cluster::records::Member;
use crate::model::ids::ShardId;
use crate::model::refusal::{Refusal, Result, is_not_found};
use crate::shard::{Shard, TopicHandle};

/// How long a request waits for its shard to be open somewhere. A takeover takes less.
pub const MOVING_TIME: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
pub const SYNC_TIME: Duration = Duration::from_secs(20);
const TOPICS_PER_REQUEST: usize = 1000;

pub struct Router {
    pub(super) shards: Arc<Shards>,
    pub(super) metadata: Arc<Metadata>,
    pub(super) cluster: Option<Arc<Cluster>>,
}

/// Waits until all that was changed in a shard is durable, or says why that takes too long.
pub async fn sync(shard: &Shard) -> Result<()> {
    let unsure = |_| {
        let why = match &shard.services().store {
            store if store.is_full() => "disk full",
            store if store.bucket_stats().is_some_and(|stats| stats.trouble.is_some()) => "the bucket does not answer",
            _ => "the disk does not answer",
        };
        Refusal::try_again(format!("{why}: the change is in force, but not durable yet"))
    };
    timeout(SYNC_TIME, shard.services().sync()).await.map_err(unsure)?
}

impl Router {
    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        ShardId::all(self.cluster.as_ref().map_or(1, |cluster| cluster.roster().cluster.shards))
    }

    /// The shard, if it is open here and no other node has taken it over. Without a lease, only the bucket knows that.
    async fn served_here(&self, id: ShardId) -> Option<Arc<Shard>> {
        let shard = self.shards.get(id).filter(|shard| !shard.services().is_closing())?;
        if self.cluster.as_ref().is_some_and(|cluster| !cluster.ownership.is_surely_own(id)) {
            shard.services().store.check_not_overtaken().await.ok()?;
        }
        Some(shard)
    }

    /// For a client. The refusal makes it look the topic up again.
    pub async fn topic_here(&self, topic: &PlacedTopic) -> Result<Arc<TopicHandle>> {
        let elsewhere = || Refusal::try_again(format!("{} is not served by this broker; redo the lookup", topic.name));
        let shard = self.served_here(topic.address.shard).await.ok_or_else(elsewhere)?;
        topic_of(&shard, topic.address.id).map_err(Refusal::try_again)
    }

    /// Has `work` perform a request on a shard that is open here.
    pub(super) async fn here<R: Request, F>(
        &self,
        shard: ShardId,
        work: impl FnOnce(Arc<Shard>) -> F,
    ) -> Answer<R::Reply>
    where
        F: Future<Output = Result<R::Reply>>,
    {
        let shard = self.served_here(shard).await?;
        let reply = work(shard.clone()).await;
        // A single broker waits once, at the end of the user's request.
        let waits = R::KIND == Kind::DurableRead || R::KIND == Kind::Change && self.cluster.is_some();
        let synced = if waits { sync(&shard).await } else { Ok(()) };
        (R::KIND == Kind::Change || !shard.services().is_closing()).then(|| synced.and(reply))
    }

    /// `work` is what the shard's node does for the request.
    pub(super) async fn ask_with<R: Request, F>(
        &self,
        shard: ShardId,
        request: &R,
        work: impl Fn(Arc<Shard>) -> F,
    ) -> Result<R::Reply>
    where
        F: Future<Output = Result<R::Reply>>,
    {
        let deadline = Instant::now() + MOVING_TIME;
        loop {
            if let Some(reply) = self.here::<R, F>(shard, &work).await {
                return reply;
            }
            let cluster = self.cluster.as_ref().ok_or_else(|| Refusal::try_again("the broker is stopping"))?;
            let owner = cluster.server_of(shard, deadline.saturating_duration_since(Instant::now())).await?;
            let (name, mut why) = (owner.name(), "it does not have the shard open".to_owned());
            match self.ask_owner(cluster, &owner, shard, request).await {
                Ok(Some(reply)) => return reply,
                Ok(None) => {}
                Err(Unanswered { may_have_arrived: true, reason }) if R::KIND == Kind::Change => {
                    return Err(Refusal::try_again(format!(
                        "{name} has not answered, so the change may or may not have been made: {reason}"
                    )));
                }
                Err(Unanswered { reason, .. }) => why = reason,
            }
            if Instant::now() >= deadline {
                return Err(Refusal::try_again(format!("shard {shard} cannot be reached on {name}: {why}")));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn ask_owner<R: Request>(
        &self,
        cluster: &Cluster,
        owner: &Member,
        shard: ShardId,
        request: &R,
    ) -> Result<Answer<R::Reply>, Unanswered> {
        // A request can take any time, so it is given up only when its node is.
        let is_replaced = cluster
            .mirror
            .until(|roster| roster.live_owner(shard).is_none_or(|now| now.instance != owner.instance).then_some(()));
        tokio::select! {
            biased;
            answer = cluster.peers.ask(owner, Some(shard), self.metadata.revision(), request) => answer,
            () = is_replaced => Err(Unanswered { may_have_arrived: true, reason: "it has lost the shard".into() }),
        }
    }

    pub async fn ask_shard<R: ShardRequest>(&self, shard: ShardId, request: &R) -> Result<R::Reply> {
        self.ask_with(shard, request, |shard| request.perform(shard)).await
    }

    /// The replies are in the order of the topics. The shards work side by side.
    pub async fn ask_each<R: TopicRequest>(&self, topics: &[Arc<PlacedTopic>], request: R) -> Vec<Result<R::Reply>> {
        let mut by_shard = BTreeMap::<ShardId, Vec<usize>>::new();
        for (index, topic) in topics.iter().enumerate() {
            by_shard.entry(topic.address.shard).or_default().push(index);
        }
        let ask = |(shard, indexes): (ShardId, Vec<usize>)| {
            let request = request.clone();
            async move {
                let mut replies = Vec::with_capacity(indexes.len());
                for some in indexes.chunks(TOPICS_PER_REQUEST) {
                    let topics = some.iter().map(|&index| topics[index].address.id).collect();
                    match self.ask_shard(shard, &OnTopics { topics, request: request.clone() }).await {
                        Ok(more) => replies.extend(more),
                        Err(refusal) => {
                            replies.resize_with(indexes.len(), || Err(refusal.clone()));
                            break;
                        }
                    }
                }
                indexes.into_iter().zip(replies)
            }
        };
        let mut replies: Vec<_> = join_all(by_shard.into_iter().map(ask)).await.into_iter().flatten().collect();
        replies.sort_by_key(|(index, _)| *index);
        replies.into_iter().map(|(_, reply)| reply).collect()
    }

    pub async fn ask<R: TopicRequest>(&self, topic: &PlacedTopic, request: R) -> Result<R::Reply> {
        let mut replies =
            self.ask_shard(topic.address.shard, &OnTopics { topics: vec![topic.address.id], request }).await?;
        replies.pop().unwrap_or_else(|| Err(Refusal::storage("a node has answered for no topic")))
    }

    /// The replies of the topics that have what is asked for, and have not been deleted meanwhile.
    pub async fn gather<R: TopicRequest>(
        &self,
        topics: &[Arc<PlacedTopic>],
        request: R,
    ) -> Result<Vec<(Arc<PlacedTopic>, R::Reply)>> {
        let replies = topics.iter().cloned().zip(self.ask_each(topics, request).await);
        let found = replies.filter(|(_, reply)| !is_not_found(reply));
        found.map(|(topic, reply)| Ok((topic, reply?))).collect()
    }
}
