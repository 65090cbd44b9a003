//! Every topic by name, wherever it is, and news of those that come and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::broadcast;
use xxhash_rust::xxh3::xxh3_64;

use super::metadata::Metadata;
use crate::model::ids::{ShardId, TopicAddress, TopicId};
use crate::model::name::{Namespace, TopicName};
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};

/// A watcher that falls further behind than this has to list the topics again.
const CHANGES_KEPT: usize = 256;

pub struct PlacedTopic {
    pub name: TopicName,
    pub address: TopicAddress,
    /// The subscriptions that have sent dead letters to it.
    pub origins: Vec<Origin>,
}

/// Stands for a list of topics, in any order. Clients only hand it back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ListHash(u64);

impl ListHash {
    pub fn of<'a>(names: impl IntoIterator<Item = &'a TopicName>) -> ListHash {
        let mut hash = ListHash::default();
        for name in names {
            hash.toggle(name);
        }
        hash
    }

    /// Adds a name, or takes it away again.
    fn toggle(&mut self, name: &TopicName) {
        self.0 ^= xxh3_64(name.local.as_bytes());
    }
}

impl std::fmt::Display for ListHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

/// A persistent topic was created or deleted.
pub struct TopicChange {
    pub name: TopicName,
    pub exists: bool,
    /// Of the namespace's persistent topics afterwards.
    pub hash: ListHash,
}

#[derive(Debug, Default, PartialEq)]
struct Totals {
    topics: usize,
    persistent: ListHash,
}

#[derive(Default)]
struct Names {
    topics: BTreeMap<TopicName, Arc<PlacedTopic>>,
    /// Of each namespace that has a topic.
    totals: BTreeMap<Namespace, Totals>,
    counts_by_shard: BTreeMap<ShardId, usize>,
    /// By name, since letters carry only a hash, and someone else can choose a name with the same one.
    letter_holders: BTreeMap<Origin, BTreeMap<TopicId, Arc<PlacedTopic>>>,
    watched: BTreeMap<Namespace, broadcast::Sender<Arc<TopicChange>>>,
}

impl Names {
    fn of_namespace(&self, namespace: &Namespace) -> impl Iterator<Item = &Arc<PlacedTopic>> {
        let first = TopicName { namespace: namespace.clone(), persistent: false, local: String::new() };
        self.topics.range(first..).map(|(_, topic)| topic).take_while(move |topic| topic.name.namespace == *namespace)
    }

    fn add(&mut self, topic: Arc<PlacedTopic>) {
        *self.counts_by_shard.entry(topic.address.shard).or_default() += 1;
        for origin in &topic.origins {
            self.letter_holders.entry(origin.clone()).or_default().insert(topic.address.id, topic.clone());
        }
        self.topics.insert(topic.name.clone(), topic);
    }

    /// Returns whether it was there.
    fn take(&mut self, name: &TopicName) -> bool {
        let Some(topic) = self.topics.remove(name) else { return false };
        self.counts_by_shard.entry(topic.address.shard).and_modify(|count| *count -= 1);
        for origin in &topic.origins {
            let Some(holders) = self.letter_holders.get_mut(origin) else { continue };
            holders.remove(&topic.address.id);
            if holders.is_empty() {
                self.letter_holders.remove(origin);
            }
        }
        true
    }

    fn note_change(&mut self, name: &TopicName, exists: bool) {
        let totals = self.totals.entry(name.namespace.clone()).or_default();
        totals.topics = if exists { totals.topics + 1 } else { totals.topics - 1 };
        if name.persistent {
            totals.persistent.toggle(name);
            if let Some(watchers) = self.watched.get(&name.namespace) {
                // This fails only if they have all gone.
                _ = watchers.send(Arc::new(TopicChange { name: name.clone(), exists, hash: totals.persistent }));
            }
        }
        if totals.topics == 0 {
            self.totals.remove(&name.namespace);
        }
    }
}

pub struct Directory {
    metadata: Arc<Metadata>,
    names: RwLock<Names>,
}

pub fn no_topic(name: &TopicName) -> Refusal {
    Refusal::not_found(format!("Topic {name} not found"))
}

impl Directory {
    pub(super) fn new(metadata: Arc<Metadata>) -> Directory {
        Directory { metadata, names: RwLock::default() }
    }

    /// It replaces what was known under its name.
    pub(super) fn insert(&self, topic: PlacedTopic) {
        let mut names = self.names.write();
        if !names.take(&topic.name) {
            names.note_change(&topic.name, true);
        }
        names.add(Arc::new(topic));
    }

    pub(super) fn remove(&self, name: &TopicName) {
        let mut names = self.names.write();
        if names.take(name) {
            names.note_change(name, false);
        }
    }

    pub fn count_on(&self, shard: ShardId) -> usize {
        self.names.read().counts_by_shard.get(&shard).copied().unwrap_or(0)
    }

    /// Whether this name stands for this incarnation.
    pub fn lists(&self, name: &TopicName, id: TopicId) -> bool {
        self.get(name).is_some_and(|topic| topic.address.id == id)
    }

    /// The topics that have received dead letters of a subscription.
    pub fn holders_of(&self, origin: &Origin) -> Vec<Arc<PlacedTopic>> {
        self.names
            .read()
            .letter_holders
            .get(origin)
            .map(|holders| holders.values().cloned().collect())
            .unwrap_or_default()
    }

    /// The subscriptions of a topic that have sent dead letters anywhere. They need not exist any more.
    pub fn origins_of(&self, topic: &TopicName) -> Vec<Origin> {
        let (names, first) = (self.names.read(), Origin::new(topic, ""));
        let later = names.letter_holders.range(&first..).map(|(origin, _)| origin);
        later.take_while(|origin| origin.topic == first.topic).cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.names.read().topics.len()
    }

    pub fn count_in(&self, namespace: &Namespace) -> usize {
        self.names.read().totals.get(namespace).map_or(0, |totals| totals.topics)
    }

    /// In order of name, as are the other lists.
    pub fn all(&self) -> Vec<Arc<PlacedTopic>> {
        self.names.read().topics.values().cloned().collect()
    }

    pub fn topics_in(&self, namespace: &Namespace) -> Vec<Arc<PlacedTopic>> {
        self.names.read().of_namespace(namespace).cloned().collect()
    }

    pub fn get(&self, name: &TopicName) -> Option<Arc<PlacedTopic>> {
        self.names.read().topics.get(name).cloned()
    }

    /// The one topic with this name, or why there is none.
    pub fn find(&self, name: &TopicName) -> Result<Arc<PlacedTopic>> {
        if let Some(topic) = self.get(name) {
            return Ok(topic);
        }
        self.metadata.namespace(&name.namespace)?;
        if self.metadata.partitioned(name).is_none() {
            return Err(no_topic(name));
        }
        Err(Refusal::unsupported(format!(
            "{name} is partitioned; name one partition, such as {}",
            name.partition(0).local
        )))
    }

    /// The topic with this name, or the partitions of the partitioned one in order of number.
    pub fn topic_or_partitions(&self, name: &TopicName) -> Result<Vec<Arc<PlacedTopic>>> {
        match self.metadata.partitioned(name) {
            Some(record) => Ok((0..record.partitions).filter_map(|index| self.get(&name.partition(index))).collect()),
            None => Ok(vec![self.find(name)?]),
        }
    }

    /// The topic with this name, and all that are named like its partitions, whatever their count is said to be.
    pub(super) fn family(&self, name: &TopicName) -> Vec<Arc<PlacedTopic>> {
        let (names, first) = (self.names.read(), name.partition(0));
        let stem = &first.local[..first.local.len() - 1];
        let later = names.topics.range(&first..).map(|(_, topic)| topic);
        let partitions =
            later.take_while(|topic| topic.name.local.starts_with(stem)).filter(|topic| topic.name.parent() == *name);
        names.topics.get(name).into_iter().chain(partitions).cloned().collect()
    }

    /// A namespace's persistent topics, their hash, and every change from then on.
    pub fn watch(
        &self,
        namespace: &Namespace,
    ) -> (Vec<Arc<PlacedTopic>>, ListHash, broadcast::Receiver<Arc<TopicChange>>) {
        let mut names = self.names.write();
        if !names.watched.contains_key(namespace) {
            names.watched.retain(|_, watchers| watchers.receiver_count() > 0);
            names.watched.insert(namespace.clone(), broadcast::Sender::new(CHANGES_KEPT));
        }
        let names = parking_lot::RwLockWriteGuard::downgrade(names);
        let topics = names.of_namespace(namespace).filter(|topic| topic.name.persistent).cloned().collect();
        let hash = names.totals.get(namespace).map(|totals| totals.persistent).unwrap_or_default();
        (topics, hash, names.watched[namespace].subscribe())
    }

    pub(super) fn check_invariants(&self) {
        let (names, mut expected) = (self.names.read(), Names::default());
        for name in names.topics.keys() {
            expected.note_change(name, true);
        }
        assert_eq!(names.totals, expected.totals);
        assert_eq!(names.counts_by_shard.values().sum::<usize>(), names.topics.len());
    }
}
