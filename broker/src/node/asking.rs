//! The shapes of requests that are performed where a shard is open, and asking a node itself.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::cluster::peers::{Kind, Request};
use crate::cluster::records::Member;
use crate::model::ids::{Revision, TopicId};
use crate::model::refusal::{Refusal, Result};
use crate::shard::{Shard, TopicHandle};

/// One that needs nothing but the shard.
pub trait ShardRequest: Request {
    fn perform(&self, shard: Arc<Shard>) -> impl Future<Output = Result<Self::Reply>> + Send;
}

/// One that needs nothing but a topic. The constants are those of a [`Request`].
pub trait TopicRequest: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &str;
    const KIND: Kind;
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    fn perform(&self, topic: &TopicHandle) -> impl Future<Output = Result<Self::Reply>> + Send;
}

/// The same request for each of some topics of one shard.
#[derive(Serialize, Deserialize)]
pub struct OnTopics<R> {
    pub topics: Vec<TopicId>,
    pub request: R,
}

impl<R: TopicRequest> Request for OnTopics<R> {
    const NAME: &str = R::NAME;
    const KIND: Kind = R::KIND;
    type Reply = Vec<Result<R::Reply>>;
}

impl<R: TopicRequest> ShardRequest for OnTopics<R> {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        let mut replies = Vec::with_capacity(self.topics.len());
        for &id in &self.topics {
            replies.push(match topic_of(&shard, id) {
                Ok(topic) => self.request.perform(&topic).await,
                Err(refusal) => Err(refusal),
            });
        }
        Ok(replies)
    }
}

/// It is "not found" only if it has been deleted.
pub fn topic_of(shard: &Shard, id: TopicId) -> Result<Arc<TopicHandle>> {
    if let Some(topic) = shard.topic(id) {
        return Ok(topic);
    }
    // Before it is looked for again, since a topic is created before its revision is logged.
    let has_seen_it = id.revision() <= shard.revision();
    match shard.topic(id) {
        Some(topic) => Ok(topic),
        None if has_seen_it && !shard.services().is_closing() => {
            Err(Refusal::not_found("the topic has just been deleted"))
        }
        None => Err(Refusal::try_again(format!("shard {} does not serve the topic at the moment", shard.id()))),
    }
}

/// A request to a node itself, which has to be quick.
pub async fn ask_node<R: Request>(cluster: &Cluster, member: &Member, request: &R, time: Duration) -> Result<R::Reply> {
    let why = match timeout(time, cluster.peers.ask(member, None, Revision(0), request)).await {
        Ok(Ok(Some(reply))) => return reply,
        Ok(Err(unanswered)) => unanswered.reason,
        Ok(Ok(None)) | Err(_) => "it does not answer".into(),
    };
    Err(Refusal::try_again(format!("cannot reach {}: {why}", member.peer_url())))
}
