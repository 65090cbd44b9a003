//! The statistics and the space of topics and shards.

use std::sync::Arc;
use std::time::Duration;

use cursor::Position;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::peers::{Kind, Request};
use crate::model::delivery::TopicDelivery;
use crate::model::refusal::Result;
use crate::model::stats::{BeyondLimit, Hold, Summary};
use crate::node::asking::{ShardRequest, TopicRequest};
use crate::shard::{Shard, TopicHandle};
use crate::topic::{Detail, Inspection, Topic};

const SETTLING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub struct Stats {
    pub without_publishers: bool,
    pub without_consumers: bool,
}

impl TopicRequest for Stats {
    const NAME: &str = "Stats";
    const KIND: Kind = Kind::Read;
    type Reply = Value;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        topic.sweep(None).await;
        let mut stats = topic.inspect(|topic| topic.stats(Detail::Everything)).await;
        if self.without_publishers {
            stats.publishers.clear();
        }
        if self.without_consumers {
            for subscription in stats.subscriptions.values_mut() {
                subscription.consumers.clear();
            }
        }
        Ok(json!(stats))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct InternalStats {}

impl TopicRequest for InternalStats {
    const NAME: &str = "InternalStats";
    const KIND: Kind = Kind::Read;
    type Reply = Value;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        topic.sweep(None).await;
        let mut stats = topic.with(|driver| driver.inspect().internal_stats(driver.open_ledger())).await;
        let store = &topic.services.store;
        for ledger in stats.ledgers.iter_mut().filter(|_| store.bucket().is_some()) {
            ledger.offloaded = store.first_unuploaded(ledger.ledger_id as u64).is_none();
        }
        Ok(json!(stats))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Summarize {}

impl TopicRequest for Summarize {
    const NAME: &str = "Summarize";
    const KIND: Kind = Kind::Read;
    type Reply = Summary;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.summary()).await)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ExplainDelivery {
    /// `None` is all of them.
    pub subscription: Option<String>,
}

impl TopicRequest for ExplainDelivery {
    const NAME: &str = "ExplainDelivery";
    const KIND: Kind = Kind::Read;
    type Reply = (Summary, TopicDelivery);

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        topic.sweep(None).await;
        Ok(topic.inspect(|topic| (topic.summary(), topic.delivery(self.subscription.as_deref()))).await)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CountBeyondLimit {
    pub age_ms: Option<u64>,
    pub bytes: Option<u64>,
    /// Whether the limit is a TTL that is to be set on the topic, not on its namespace.
    pub is_own_ttl: bool,
}

impl TopicRequest for CountBeyondLimit {
    const NAME: &str = "CountBeyondLimit";
    const KIND: Kind = Kind::Read;
    type Reply = BeyondLimit;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.beyond_limit(self.age_ms, self.bytes, self.is_own_ttl)).await)
    }
}

/// In bytes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Size {}

impl TopicRequest for Size {
    const NAME: &str = "Size";
    const KIND: Kind = Kind::Read;
    type Reply = u64;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.size().bytes).await)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BytesFrom {
    pub start: Position,
}

impl TopicRequest for BytesFrom {
    const NAME: &str = "BytesFrom";
    const KIND: Kind = Kind::Read;
    type Reply = u64;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.bytes_from(self.start)).await)
    }
}

/// The reply is the entries and the messages in the backlog from `start` on, and the first and last of those entries.
#[derive(Clone, Serialize, Deserialize)]
pub struct AnalyzeBacklog {
    pub subscription: String,
    pub start: Position,
}

impl TopicRequest for AnalyzeBacklog {
    const NAME: &str = "AnalyzeBacklog";
    const KIND: Kind = Kind::Read;
    type Reply = (u64, u64, Option<(Position, Position)>);

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        topic.sweep(None).await;
        let (size, ends) = topic.inspect(|topic| topic.backlog_from(&self.subscription, self.start)).await?;
        Ok((size.entries, size.weight, ends))
    }
}

/// The reply is who holds its bytes, and how many it has.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExplainStorage {}

impl TopicRequest for ExplainStorage {
    const NAME: &str = "ExplainStorage";
    const KIND: Kind = Kind::Read;
    type Reply = (Vec<Hold>, u64);

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        topic.sweep(None).await;
        Ok(topic.with(|driver| (driver.apply(Topic::explain_storage), driver.inspect().size().bytes)).await)
    }
}

/// The reply is the first entry that the bucket lacks, and the topic's end.
#[derive(Clone, Serialize, Deserialize)]
pub struct FirstUnuploaded {}

impl TopicRequest for FirstUnuploaded {
    const NAME: &str = "FirstUnuploaded";
    const KIND: Kind = Kind::Read;
    type Reply = (Option<Position>, Position);

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        let ledgers = |topic: Inspection| Vec::from_iter(topic.stored().ledgers().map(|(ledger, _)| ledger));
        let (end, ledgers) = topic.inspect(|topic| (topic.log_end(), ledgers(topic))).await;
        let first = ledgers.into_iter().find_map(|ledger| topic.services.store.first_unuploaded(ledger));
        Ok((first.map(|first| Position::new(first.ledger, first.entry)), end))
    }
}

/// Waits until what a shard has changed is durable, and briefly for what it has sent to other shards.
#[derive(Serialize, Deserialize)]
pub struct Settle {}

impl Request for Settle {
    const NAME: &str = "Settle";
    const KIND: Kind = Kind::DurableRead;
    type Reply = ();
}

impl ShardRequest for Settle {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        let outboxes = &shard.services().outboxes;
        let deliveries = outboxes.targets().into_iter().map(|target| outboxes.until_delivered(target));
        _ = tokio::time::timeout(SETTLING_TIME, join_all(deliveries)).await;
        Ok(())
    }
}

/// A shard's space, and its work since it was opened.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub disk_bytes: u64,
    pub live_bytes: u64,
    pub free_bytes: u64,
    pub written_bytes: u64,
    pub moved_bytes: u64,
    pub reclaimed_bytes: u64,
    pub is_full: bool,
    pub damage: Vec<String>,
    pub bucket_url: Option<String>,
    pub bucket_bytes: u64,
    pub unuploaded_bytes: u64,
    pub puts: u64,
    pub gets: u64,
    pub lists: u64,
    pub deletes: u64,
    pub bucket_trouble: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct UsageOfShard {}

impl Request for UsageOfShard {
    const NAME: &str = "UsageOfShard";
    const KIND: Kind = Kind::Read;
    type Reply = Usage;
}

impl ShardRequest for UsageOfShard {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        let store = &shard.services().store;
        let (stats, bucket) = (store.stats(), store.bucket_stats().unwrap_or_default());
        Ok(Usage {
            disk_bytes: stats.disk_bytes,
            live_bytes: stats.live.bytes,
            free_bytes: stats.free_bytes,
            written_bytes: stats.written_bytes,
            moved_bytes: stats.moved_bytes,
            reclaimed_bytes: stats.reclaimed_bytes,
            is_full: store.is_full(),
            damage: store.damage().iter().map(ToString::to_string).collect(),
            bucket_url: store.bucket().map(|bucket| bucket.url().into()),
            bucket_bytes: bucket.bytes,
            unuploaded_bytes: bucket.unuploaded_bytes,
            puts: bucket.puts,
            gets: bucket.gets,
            lists: bucket.lists,
            deletes: bucket.deletes,
            bucket_trouble: bucket.trouble,
        })
    }
}
