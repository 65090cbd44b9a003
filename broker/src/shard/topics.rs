//! An open shard: its topics, and the upkeep that concerns them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::driver::{Driver, Stored};
use super::handle::TopicHandle;
use super::lane::Lanes;
use super::services::Services;
use super::storage::records::{Changes, ShardRecord};
use crate::model::ids::{Revision, ShardId, TopicId};
use crate::model::name::TopicName;
use crate::model::policy::TopicPolicy;
use crate::model::records::{Properties, TopicRecord};

use crate::topic::{Context, Topic};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(250);

pub struct Shard {
    services: Arc<Services>,
    topics: RwLock<BTreeMap<TopicId, Arc<TopicHandle>>>,
    lanes: Lanes,
}

impl Shard {
    pub(super) fn start(services: Arc<Services>) -> Arc<Shard> {
        let shard = Arc::new(Shard { services, topics: RwLock::default(), lanes: Lanes::start() });
        tokio::spawn(shard.clone().keep_up());
        shard
    }

    /// `is_new` unless the catalogue has the topic already.
    pub(super) fn add_topic(&self, stored: Stored, policy: TopicPolicy, is_new: bool) -> Arc<TopicHandle> {
        let topic =
            self.lanes.add(stored.record.id, |calls| TopicHandle::new(&self.services, calls, stored, policy, is_new));
        self.topics.write().insert(topic.id, topic.clone());
        topic
    }

    pub fn services(&self) -> &Arc<Services> {
        &self.services
    }

    pub fn topic(&self, id: TopicId) -> Option<Arc<TopicHandle>> {
        self.topics.read().get(&id).cloned()
    }

    pub fn topics(&self) -> Vec<Arc<TopicHandle>> {
        self.topics.read().values().cloned().collect()
    }

    pub fn id(&self) -> ShardId {
        self.services.shard
    }

    pub fn has_topic_named(&self, name: &TopicName) -> bool {
        self.services.catalogue.records().contains::<TopicRecord>(name)
    }

    /// In a cluster, the newest metadata that it has acted on.
    pub fn revision(&self) -> Revision {
        self.services.catalogue.records().get::<ShardRecord>("").unwrap_or_default().revision
    }

    /// It always writes, so a sync afterwards shows that nobody has taken the shard over.
    pub fn log_revision(&self, revision: Revision) {
        self.services
            .catalogue
            .commit(Changes::default().put("", &ShardRecord { revision: revision.max(self.revision()) }));
    }

    /// The caller makes sure that the name and the id are free.
    pub fn create_topic(
        &self,
        name: TopicName,
        id: TopicId,
        properties: Properties,
        policy: TopicPolicy,
    ) -> Arc<TopicHandle> {
        let created = self.services.clock.now().wall;
        let record = TopicRecord { id, created, properties, ..TopicRecord::default() };
        let stored = Stored { name, record, recovered: Default::default(), journals: Default::default() };
        self.add_topic(stored, policy, true)
    }

    pub async fn delete_topic(&self, topic: &TopicHandle) {
        self.topics.write().remove(&topic.id);
        topic.apply(Topic::delete).await;
        // So that its lane lets go of it.
        topic.call();
    }

    /// For a process that goes on: tells every client to come back, and then stops. If the store takes longer than
    /// `patience`, it goes on closing by itself, and nothing more is confirmed.
    pub async fn close(&self, patience: Duration) -> Result<(), ledger::Error> {
        let close = |topic: &mut Topic, cx: &Context| {
            topic.unload(cx);
            topic.stop(cx);
        };
        self.stop_with(close, patience).await
    }

    /// Saves every cursor and closes the store. No consumer is charged for what it holds.
    pub async fn stop(&self) -> Result<(), ledger::Error> {
        self.stop_with(Topic::stop, Duration::MAX).await
    }

    async fn stop_with(&self, stop: fn(&mut Topic, &Context), patience: Duration) -> Result<(), ledger::Error> {
        self.services.begin_closing();
        for topic in self.topics() {
            topic.apply(stop).await;
        }
        self.services.catalogue.keep_second_copy();
        let outcome = tokio::time::timeout(patience, self.services.store.close()).await;
        self.lanes.stop().await;
        self.topics.write().clear();
        outcome.unwrap_or_else(|_| Err(ledger::Error::Bucket("the last uploads did not finish in time".into())))
    }

    /// Checks all that must hold between events. It is slow, and is for tests.
    pub async fn check_invariants(&self) {
        for topic in self.topics() {
            topic.with(Driver::check_invariants).await;
        }
    }

    /// Ends when the store does.
    async fn keep_up(self: Arc<Self>) {
        let (store, mut was_full) = (&self.services.store, false);
        while tokio::time::timeout(UPKEEP_INTERVAL, store.stopped()).await.is_err() {
            self.services.catalogue.keep_second_copy();
            let is_full = store.is_full();
            if is_full && !was_full {
                for topic in self.topics() {
                    topic.sweep(Some(0)).await;
                }
            }
            was_full = is_full;
            self.share_out_grace().await;
        }
    }

    /// Keeps grace within its budget by cutting the largest holders down to a common level.
    async fn share_out_grace(&self) {
        let budget = &self.services.grace;
        if budget.used() <= budget.limit {
            return;
        }
        let mut holders = Vec::new();
        for topic in self.topics() {
            holders.push((topic.with(|driver| driver.grace_bytes()).await, topic));
        }
        holders.sort_by_key(|(bytes, _)| *bytes);
        let mut left = budget.limit;
        for (index, (bytes, topic)) in holders.iter().enumerate() {
            let level = left / (holders.len() - index) as u64;
            if *bytes > level {
                topic.sweep(Some(level)).await;
            }
            left -= level.min(*bytes);
        }
    }
}
