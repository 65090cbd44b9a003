//! Making a topic the holder of a subscription's dead letters.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cluster::peers::{Kind, Request};
use crate::model::ids::{TopicAddress, TopicId};
use crate::model::name::TopicName;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};
use crate::node::asking::topic_of;
use crate::node::directory::{Directory, PlacedTopic};
use crate::node::metadata::{Metadata, PlacementRecord};
use crate::node::policies::PolicyLevels;
use crate::node::requests::SubscriptionProperties;
use crate::node::router::Router;
use crate::shard::{Driver, Shard};

#[derive(Serialize, Deserialize)]
pub struct AddOrigin {
    pub holder: TopicId,
    pub origin: Origin,
}

impl Request for AddOrigin {
    const NAME: &str = "AddOrigin";
    const KIND: Kind = Kind::Change;
    type Reply = ();
}

pub struct Origins {
    pub(in crate::node) metadata: Arc<Metadata>,
    pub(in crate::node) directory: Arc<Directory>,
    pub(in crate::node) policies: Arc<PolicyLevels>,
    pub(in crate::node) router: Arc<Router>,
}

impl Origins {
    /// Notes that `holder` gets dead letters of `origin`, which changes what it inherits.
    pub async fn add(&self, holder: &PlacedTopic, origin: &Origin) -> Result<()> {
        if holder.origins.contains(origin) {
            return Ok(());
        }
        let TopicAddress { shard, id } = holder.address;
        let request = AddOrigin { holder: id, origin: origin.clone() };
        self.router.ask_with(shard, &request, |shard| self.add_here(shard, &request)).await?;
        // So that any node can find the letters.
        let mut edit = self.metadata.edit().await?;
        let listed = self.directory.get(&holder.name).filter(|now| now.address == holder.address);
        let mut origins = listed.ok_or_else(|| Refusal::try_again("the topic has just been deleted"))?.origins.clone();
        if origins.contains(origin) {
            return Ok(());
        }
        origins.push(origin.clone());
        edit.put(&holder.name, &PlacementRecord { id, shard, origins, properties: Default::default() }).await
    }

    pub(in crate::node) async fn add_here(&self, shard: Arc<Shard>, request: &AddOrigin) -> Result<()> {
        let holder = topic_of(&shard, request.holder).map_err(Refusal::try_again)?;
        // The exemption comes in the same turn, so that no letter can arrive under an inherited TTL.
        let add = |driver: &mut Driver| {
            driver.apply(|topic, cx| topic.add_origin(cx, &request.origin))?;
            self.policies.renew(&holder.name, driver);
            Ok(())
        };
        holder.with(add).await
    }

    /// The existing subscription whose default dead-letter topic has this name, if there is one.
    pub async fn of_default_topic(&self, name: &TopicName) -> Result<Option<Origin>> {
        let parent = name.parent();
        let Some(stem) = parent.local.strip_suffix("-DLQ").filter(|_| name.persistent) else { return Ok(None) };
        for (at, _) in stem.match_indices('-') {
            let (name, subscription) = (TopicName { local: stem[..at].into(), ..parent.clone() }, &stem[at + 1..]);
            let topics = self.directory.topic_or_partitions(&name).unwrap_or_default();
            if !self.router.gather(&topics, SubscriptionProperties { name: subscription.into() }).await?.is_empty() {
                return Ok(Some(Origin::new(&name, subscription)));
            }
        }
        Ok(None)
    }
}
