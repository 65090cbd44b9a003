//! An open shard: its topics, and the upkeep that concerns them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::driver::{Driver, Stored};
use super::handle::TopicHandle;
use super::lane::Lanes;
use super::services::Services;
use crate::model::ids::TopicId;
use crate::model::name::TopicName;
use crate::model::policy::TopicPolicy;
use crate::model::records::{Properties, TopicRecord};
use crate::model::refusal::Result;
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

    /// The caller makes sure that the name is free.
    pub fn create_topic(&self, name: TopicName, properties: Properties, policy: TopicPolicy) -> Arc<TopicHandle> {
        let (id, created) = (TopicId(self.services.new_id()), self.services.clock.now().wall);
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

    /// Waits until every change made so far is durable.
    pub async fn sync(&self) -> Result<()> {
        Ok(self.services.store.durable(self.services.store.last_ticket()).await?)
    }

    /// For a process that goes on: tells every client to come back, and then stops.
    pub async fn close(&self) -> Result<(), ledger::Error> {
        let close = |topic: &mut Topic, cx: &Context| {
            topic.unload(cx);
            topic.stop(cx);
        };
        for topic in self.topics() {
            topic.apply(close).await;
        }
        self.stop().await
    }

    /// Saves every cursor and closes the store. No consumer is charged for what it holds.
    pub async fn stop(&self) -> Result<(), ledger::Error> {
        for topic in self.topics() {
            topic.apply(Topic::stop).await;
        }
        self.services.catalogue.keep_second_copy();
        let outcome = self.services.store.close().await;
        self.lanes.stop().await;
        self.topics.write().clear();
        outcome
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
