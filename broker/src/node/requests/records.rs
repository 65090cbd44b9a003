//! What a topic has: its properties, subscriptions and clients.

use serde::{Deserialize, Serialize};

use crate::cluster::peers::Kind;
use crate::model::records::{Properties, SubscriptionRecord};
use crate::model::refusal::Result;
use crate::node::asking::TopicRequest;
use crate::shard::TopicHandle;
use crate::topic::CompactionStatus;

#[derive(Clone, Serialize, Deserialize)]
pub struct TopicProperties {}

impl TopicRequest for TopicProperties {
    const NAME: &str = "TopicProperties";
    const KIND: Kind = Kind::Read;
    type Reply = Properties;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.record().properties.clone()).await)
    }
}

/// With the readers' own.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListSubscriptions {}

impl TopicRequest for ListSubscriptions {
    const NAME: &str = "ListSubscriptions";
    const KIND: Kind = Kind::Read;
    type Reply = Vec<String>;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.subscription_names()).await)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DurableSubscriptions {}

impl TopicRequest for DurableSubscriptions {
    const NAME: &str = "DurableSubscriptions";
    const KIND: Kind = Kind::Read;
    type Reply = Vec<(String, SubscriptionRecord)>;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.durable_subscriptions()).await)
    }
}

/// Also the way to ask whether a subscription exists.
#[derive(Clone, Serialize, Deserialize)]
pub struct SubscriptionProperties {
    pub name: String,
}

impl TopicRequest for SubscriptionProperties {
    const NAME: &str = "SubscriptionProperties";
    const KIND: Kind = Kind::Read;
    type Reply = Properties;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        topic.inspect(|topic| Ok(topic.subscription_record(&self.name)?.properties.clone())).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CountClients {}

impl TopicRequest for CountClients {
    const NAME: &str = "CountClients";
    const KIND: Kind = Kind::Read;
    type Reply = usize;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.client_count()).await)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Compaction {}

impl TopicRequest for Compaction {
    const NAME: &str = "Compaction";
    const KIND: Kind = Kind::DurableRead;
    type Reply = CompactionStatus;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.compaction_status()).await)
    }
}
