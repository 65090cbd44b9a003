//! Acting on each change of the metadata, whichever node has made it.
//!
//! A topic is deleted only for an intent that names it. One that the metadata merely lacks keeps all of its messages.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::coop;

use super::directory::{Directory, PlacedTopic};
use super::metadata::{DeletionRecord, Following, Metadata, PlacementRecord, check_records};
use super::policies::PolicyLevels;
use super::scope::Scope;
use super::shards::Shards;
use crate::cluster::{Update, Updates};
use crate::model::ids::{ShardId, TopicAddress};
use crate::model::name::{Namespace, TopicName};
use crate::model::policy::Policies;
use crate::model::records::{Grants, NamespaceRecord, TenantRecord};
use crate::shard::storage::records::{Changes, Records};
use crate::shard::{Commons, Errands, Loaded, OpenError, Shard, TopicHandle};
use crate::topic::Topic;

pub struct Follower {
    pub(super) metadata: Arc<Metadata>,
    pub(super) directory: Arc<Directory>,
    pub(super) policies: Arc<PolicyLevels>,
    pub(super) shards: Arc<Shards>,
    pub(super) commons: Commons,
    /// Only there can the metadata be older than a shard.
    pub(super) is_in_a_cluster: bool,
    pub(super) applied: Following,
    /// A shard is added between two updates.
    pub(super) turn: Mutex<()>,
}

async fn delete(shard: &Shard, intent: &DeletionRecord) {
    for &id in &intent.topics {
        if let Some(topic) = shard.topic(id) {
            shard.delete_topic(&topic).await;
        }
    }
}

impl Follower {
    /// Ends at a record that it cannot read, or when there are no more updates.
    pub async fn run(&self, mut updates: Updates) -> Result<(), OpenError> {
        while let Some(update) = updates.recv().await {
            self.apply(update).await?;
        }
        Ok(())
    }

    pub async fn apply(&self, Update { revision, changes, is_whole }: Update) -> Result<(), OpenError> {
        let _turn = self.turn.lock().await;
        let changes = if is_whole { self.metadata.records().changes_to(changes) } else { changes };
        let new = Records::default();
        new.apply(changes.clone());
        check_records(&new).map_err(OpenError::Record)?;

        let (restricted, was_outdated) = (self.topics_that_lose_rights(&changes), self.metadata.is_outdated());
        self.metadata.apply(revision, changes.clone());
        let mut to_renew = self.place_and_delete(&changes).await;
        // After the creations, since a shard refuses a topic of a revision that it has logged. Before the policies,
        // so that nothing that they release is durable without it.
        for shard in self.shards.all().iter().filter(|shard| self.is_in_a_cluster && shard.revision() < revision) {
            shard.log_revision(revision);
        }
        if was_outdated != self.metadata.is_outdated() {
            to_renew = self.shards.all().iter().flat_map(|shard| shard.topics()).collect();
        }
        for scope in changes.of::<Policies>().iter().filter_map(|(key, _)| Scope::from_key(key)) {
            to_renew.extend(self.here(match scope {
                Scope::Namespace(namespace) => self.directory.topics_in(&namespace),
                Scope::Topic(name) | Scope::Subscription(name, _) => self.directory.family(&name),
            }));
        }
        for topic in to_renew {
            topic.with(|driver| self.policies.renew(&topic.name, driver)).await;
        }
        // Their clients have to connect, and ask, again.
        for topic in self.here(restricted) {
            topic.apply(Topic::unload).await;
        }
        self.applied.note_applied(revision);
        Ok(())
    }

    fn here(&self, topics: Vec<Arc<PlacedTopic>>) -> Vec<Arc<TopicHandle>> {
        topics.iter().filter_map(|topic| self.shards.topic(topic.address)).collect()
    }

    /// For changes that the cache does not have yet.
    fn topics_that_lose_rights(&self, changes: &Changes) -> Vec<Arc<PlacedTopic>> {
        let namespaces = self.namespaces_that_lose_rights(changes);
        let mut found: Vec<_> = namespaces.iter().flat_map(|namespace| self.directory.topics_in(namespace)).collect();
        for (key, new) in changes.of::<Grants>() {
            let old = self.metadata.records().get::<Grants>(&key).unwrap_or_default();
            if let Some(Scope::Topic(name)) = Scope::from_key(&key)
                && old.allows_more_than(&new.unwrap_or_default())
            {
                found.extend(self.directory.family(&name));
            }
        }
        found
    }

    fn namespaces_that_lose_rights(&self, changes: &Changes) -> Vec<Namespace> {
        let (records, mut found) = (self.metadata.records(), Vec::new());
        for (name, new) in changes.of::<NamespaceRecord>() {
            if records.get::<NamespaceRecord>(&name).is_some_and(|old| old.allows_more_than(&new.unwrap_or_default())) {
                found.extend(name.parse::<Namespace>());
            }
        }
        for (tenant, new) in changes.of::<TenantRecord>() {
            let (old, new) = (records.get::<TenantRecord>(&tenant).unwrap_or_default(), new.unwrap_or_default());
            if old.admin_roles.iter().any(|role| !new.admin_roles.contains(role)) {
                let namespaces = records.list::<NamespaceRecord>(format!("{tenant}/"));
                found.extend(namespaces.iter().flat_map(|(local, _)| Namespace::new(&tenant, local)));
            }
        }
        found
    }

    /// Returns the topics here that have been listed again.
    async fn place_and_delete(&self, changes: &Changes) -> Vec<Arc<TopicHandle>> {
        let (mut placed, mut listed_again) = (Vec::new(), Vec::new());
        for (name, record) in changes.of::<PlacementRecord>() {
            let name = TopicName::from_stored(&name).expect("it has been checked");
            if record.as_ref().is_none_or(|record| !self.directory.lists(&name, record.id)) {
                self.directory.remove(&name);
            }
            placed.extend(record.map(|record| (name, record)));
        }
        for intent in changes.of::<DeletionRecord>().into_iter().filter_map(|(_, intent)| intent) {
            if let Some(shard) = self.shards.get(intent.shard) {
                delete(&shard, &intent).await;
            }
        }
        for (name, record) in placed {
            coop::consume_budget().await;
            if let Some(shard) = self.shards.get(record.shard) {
                listed_again.extend(shard.topic(record.id));
                self.create_if_new(&shard, &name, &record);
            }
            let address = TopicAddress { shard: record.shard, id: record.id };
            self.directory.insert(PlacedTopic { name, address, origins: record.origins });
        }
        listed_again
    }

    fn create_if_new(&self, shard: &Shard, name: &TopicName, record: &PlacementRecord) {
        // A shard that has seen its creation, and does not have it, has deleted it.
        let is_old = self.is_in_a_cluster && record.id.revision() <= shard.revision();
        if !(is_old || shard.has_topic_named(name)) {
            shard.create_topic(name.clone(), record.id, record.properties.clone(), self.policies.of_topic(name, &[]));
        }
    }

    /// Starts a shard, and has it catch up with the creations and deletions that it has missed.
    pub async fn add_shard(&self, id: ShardId, loaded: Loaded) -> (Arc<Shard>, Errands) {
        let (_turn, records) = (self.turn.lock().await, self.metadata.records());
        let (shard, errands) = loaded.start(id, &self.commons, |name, record| self.policies.of_stored(name, record));
        for (_, intent) in records.list::<DeletionRecord>("").iter().filter(|(_, intent)| intent.shard == id) {
            delete(&shard, intent).await;
        }
        if self.is_in_a_cluster {
            let is_missing =
                |topic: &&Arc<PlacedTopic>| topic.address.shard == id && shard.topic(topic.address.id).is_none();
            for topic in self.directory.all().iter().filter(is_missing) {
                self.create_if_new(
                    &shard,
                    &topic.name,
                    &records.get(&topic.name).expect("it is listed from its record"),
                );
            }
            shard.log_revision(self.metadata.revision());
        }
        self.shards.insert(shard.clone());
        (shard, errands)
    }

    /// Checks all that must hold between updates. It is slow, and is for tests.
    pub async fn check_invariants(&self) {
        let _turn = self.turn.lock().await;
        self.directory.check_invariants();
        for shard in self.shards.all().iter().filter(|shard| !shard.services().is_closing()) {
            let topics = shard.topics();
            assert!(topics.iter().all(|topic| self.directory.lists(&topic.name, topic.id)), "a topic is not listed");
            assert_eq!(topics.len(), self.directory.count_on(shard.id()), "a listed topic is missing");
        }
    }
}
