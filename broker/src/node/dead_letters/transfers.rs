//! Finding the way from one topic to another: within their shard, or through an outbox.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cluster::peers::Kind;
use crate::model::refusal::{Refusal, Result};
use crate::node::asking::TopicRequest;
use crate::node::directory::PlacedTopic;
use crate::node::router::Router;
use crate::node::shards::Shards;
use crate::shard::TopicHandle;
use crate::shard::transfer::{self, Destination, Room};

#[derive(Clone, Serialize, Deserialize)]
pub struct AskForRoom {
    pub needed_subscription: Option<String>,
}

impl TopicRequest for AskForRoom {
    const NAME: &str = "AskForRoom";
    const KIND: Kind = Kind::Read;
    type Reply = Room;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        transfer::room(topic, self.needed_subscription.as_deref()).await
    }
}

pub struct Transfers {
    pub(in crate::node) shards: Arc<Shards>,
    pub(in crate::node) router: Arc<Router>,
}

impl Transfers {
    /// For one transfer. It fails if a topic of another shard can take nothing, or lacks the subscription.
    pub(super) async fn destination(
        &self,
        from: &TopicHandle,
        to: &PlacedTopic,
        needed_subscription: Option<&str>,
    ) -> Result<Destination> {
        if to.address.shard != from.services.shard {
            let room =
                self.router.ask(to, AskForRoom { needed_subscription: needed_subscription.map(String::from) }).await?;
            return Ok(Destination::OtherShard(to.address, room));
        }
        // The shard may have been closed, and opened again, since `from` was found.
        let target = self.shards.topic(to.address).filter(|target| Arc::ptr_eq(&target.services, &from.services));
        target
            .map(Destination::SameShard)
            .ok_or_else(|| Refusal::try_again("the topic has just been deleted or closed"))
    }
}
