//! Finding, creating and deleting topics, partitioned ones too.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Broker;
use super::policies::Scope;
use crate::name::{Namespace, TopicName, check_properties};
use crate::policy::{PARTITIONS_MAX, capped, check_cap};
use crate::refusal::{Refusal, Result};
use crate::storage::catalogue::{Changes, Record};
use crate::topic::{Start, TopicHandle, TopicRecord};

const TOPICS_MAX: usize = 100_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionedRecord {
    pub partitions: u32,
    pub properties: BTreeMap<String, String>,
}

impl Record for PartitionedRecord {
    const PREFIX: &'static str = "partitioned/";

    fn check_stored(&self, key: &str) -> Result<(), String> {
        TopicName::from_stored(key).map(drop)
    }
}

fn no_topic(name: &TopicName) -> Refusal {
    Refusal::not_found(format!("Topic {name} not found"))
}

pub fn check_partitioned_name(name: &TopicName) -> Result<()> {
    match name.partition_index() {
        Some(_) => Err(Refusal::precondition("the name of a partitioned topic cannot end like a partition's")),
        None => Ok(()),
    }
}

impl Broker {
    pub fn all_topics(&self) -> Vec<Arc<TopicHandle>> {
        self.topics.read().values().cloned().collect()
    }

    pub fn topic_changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.topic_changes.subscribe()
    }

    pub fn topics_in(&self, namespace: &Namespace) -> Vec<Arc<TopicHandle>> {
        let first = TopicName { namespace: namespace.clone(), persistent: false, local: String::new() };
        self.topics
            .read()
            .range(first..)
            .take_while(|(name, _)| name.namespace == *namespace)
            .map(|(_, handle)| handle.clone())
            .collect()
    }

    pub fn partitioned_in(&self, namespace: &Namespace) -> Vec<TopicName> {
        let in_domain = |persistent: bool| {
            let stem = TopicName { namespace: namespace.clone(), persistent, local: String::new() };
            self.catalogue()
                .list::<PartitionedRecord>(&stem)
                .into_iter()
                .map(move |(local, _)| TopicName { local, ..stem.clone() })
        };
        in_domain(true).chain(in_domain(false)).collect()
    }

    pub fn partitioned(&self, name: &TopicName) -> Option<PartitionedRecord> {
        self.catalogue().get(name)
    }

    /// The one topic with this name.
    pub fn topic(&self, name: &TopicName) -> Result<Arc<TopicHandle>> {
        if let Some(handle) = self.topics.read().get(name) {
            return Ok(handle.clone());
        }
        self.namespace(&name.namespace)?;
        Err(match self.partitioned(name) {
            Some(_) => Refusal::unsupported(format!(
                "{name} is partitioned; name one partition, such as {}",
                name.partition(0).local
            )),
            None => no_topic(name),
        })
    }

    /// The topic with this name, or all partitions of the partitioned one.
    pub fn topic_or_partitions(&self, name: &TopicName) -> Result<Vec<Arc<TopicHandle>>> {
        match self.partitioned(name) {
            Some(record) => {
                Ok((0..record.partitions).filter_map(|index| self.topic(&name.partition(index)).ok()).collect())
            }
            None => Ok(vec![self.topic(name)?]),
        }
    }

    /// The topic that a client names, created if its namespace's policy allows.
    pub fn topic_for_client(&self, name: &TopicName, may_create: bool) -> Result<Arc<TopicHandle>> {
        self.restrictions().check_domain(name.persistent)?;
        self.topic(name).or_else(|missing| {
            let is_partition = self
                .partitioned(&name.parent())
                .is_some_and(|parent| name.partition_index().is_some_and(|index| index < parent.partitions));
            if is_partition || may_create && self.applied_policies(name).topic_creation.unwrap_or_default().allowed {
                self.ensure_topic(name)
            } else {
                Err(missing)
            }
        })
    }

    /// The topic, created whatever the policy says.
    pub fn ensure_topic(&self, name: &TopicName) -> Result<Arc<TopicHandle>> {
        let _structure = self.structure.lock();
        match self.topic(name) {
            Err(_) if self.partitioned(name).is_none() => {
                self.check_partition_number(name).and_then(|()| self.add_topic(name, BTreeMap::new()))
            }
            found => found,
        }
    }

    /// How many partitions a client should use: 0 for a plain topic, also one still to be created.
    pub fn partition_count(&self, name: &TopicName, may_create: bool) -> Result<u32> {
        if let Some(record) = self.partitioned(name) {
            return Ok(record.partitions);
        }
        let Err(missing) = self.topic(name) else { return Ok(0) };
        self.namespace(&name.namespace)?;
        if let Some((parent, index)) = self.partitioned(&name.parent()).zip(name.partition_index()) {
            return if index < parent.partitions { Ok(0) } else { Err(missing) };
        }
        let creation = self.applied_policies(name).topic_creation.unwrap_or_default();
        if !(may_create && creation.allowed) {
            return Err(missing);
        }
        let is_special =
            name.partition_index().is_some() || name.local.ends_with("-DLQ") || name.local.ends_with("-RETRY");
        if creation.partitions() > 0 && !is_special {
            let record = PartitionedRecord { partitions: creation.partitions(), ..PartitionedRecord::default() };
            // Whoever wins a race to create it, the answer is what exists afterwards.
            if let Err(refusal) = self.create_partitioned(name, record)
                && self.topic_or_partitions(name).is_err()
            {
                return Err(refusal);
            }
        }
        Ok(self.partitioned(name).map_or(0, |record| record.partitions))
    }

    fn check_free(&self, name: &TopicName, more: u32) -> Result<()> {
        self.namespace(&name.namespace)?;
        if self.topics.read().contains_key(name) || self.partitioned(name).is_some() {
            return Err(Refusal::conflict(format!("This topic already exists: {name}")));
        }
        self.restrictions().check_domain(name.persistent)?;
        self.check_room_for(&name.namespace, more)
    }

    fn check_room_for(&self, namespace: &Namespace, more: u32) -> Result<()> {
        let count_after = || self.topics_in(namespace).len() + more as usize;
        check_cap(self.restrictions().topics_per_namespace, count_after, "topics in a namespace")?;
        if self.topics.read().len() + more as usize > TOPICS_MAX {
            return Err(Refusal::precondition(format!("the broker has reached its limit of {TOPICS_MAX} topics")));
        }
        Ok(())
    }

    /// A partition exists only under its parent. Otherwise the clients of a deleted topic would
    /// create its partitions anew, and get receipts for messages that no consumer of it ever sees.
    fn check_partition_number(&self, name: &TopicName) -> Result<()> {
        let (Some(index), parent) = (name.partition_index(), name.parent()) else { return Ok(()) };
        self.namespace(&name.namespace)?;
        match self.partitioned(&parent).map(|record| record.partitions) {
            Some(count) if index < count => Ok(()),
            Some(count) => {
                Err(Refusal::no_partition(format!("{parent} has {count} partitions, so none numbered {index}")))
            }
            None => Err(Refusal::precondition(format!(
                "{name} is the name of a partition, and there is no partitioned topic {parent}"
            ))),
        }
    }

    fn add_topic(&self, name: &TopicName, properties: BTreeMap<String, String>) -> Result<Arc<TopicHandle>> {
        self.check_free(name, 1).and(check_properties(&properties))?;
        let record = TopicRecord {
            id: self.services.new_id(),
            created: self.services.clock.now().wall,
            properties,
            ..TopicRecord::default()
        };
        let handle = TopicHandle::create(&self.services, name.clone(), record, self.topic_policy(name, false));
        self.topics.write().insert(name.clone(), handle.clone());
        self.topic_changes.send_replace(());
        Ok(handle)
    }

    pub fn create_topic(&self, name: &TopicName, properties: BTreeMap<String, String>) -> Result<()> {
        let _structure = self.structure.lock();
        self.check_partition_number(name)?;
        self.add_topic(name, properties).map(drop)
    }

    pub fn create_partitioned(&self, name: &TopicName, record: PartitionedRecord) -> Result<()> {
        let _structure = self.structure.lock();
        let most = self.partitions_max();
        if !(1..=most).contains(&record.partitions) {
            return Err(Refusal::not_acceptable(format!("the number of partitions is from 1 to {most}")));
        }
        check_partitioned_name(name)?;
        TopicName::new(name.namespace.clone(), name.persistent, &name.partition(PARTITIONS_MAX).local)?;
        self.check_free(name, record.partitions).and(check_properties(&record.properties))?;
        self.catalogue().put(name, &record);
        self.add_partitions(name, 0..record.partitions).map(drop)
    }

    fn partitions_max(&self) -> u32 {
        capped(self.restrictions().partitions_per_topic, PARTITIONS_MAX as usize) as u32
    }

    /// The partitions with these numbers, created where they are missing.
    fn add_partitions(&self, name: &TopicName, indexes: std::ops::Range<u32>) -> Result<Vec<Arc<TopicHandle>>> {
        let names = indexes.map(|index| name.partition(index));
        names.map(|partition| self.topic(&partition).or_else(|_| self.add_topic(&partition, BTreeMap::new()))).collect()
    }

    /// Creates again the partitions that were deleted one by one.
    pub fn create_missed_partitions(&self, name: &TopicName) -> Result<()> {
        let _structure = self.structure.lock();
        check_partitioned_name(name)?;
        self.add_partitions(name, 0..self.partitioned(name).ok_or_else(|| no_topic(name))?.partitions).map(drop)
    }

    /// New partitions get the subscriptions of the first, so that nothing sent to them is missed.
    pub fn grow_partitioned(&self, name: &TopicName, partitions: u32) -> Result<()> {
        let _structure = self.structure.lock();
        check_partitioned_name(name)?;
        let record = self.partitioned(name).ok_or_else(|| {
            if self.topic(name).is_ok() {
                Refusal::conflict(format!("{name} is not partitioned"))
            } else {
                no_topic(name)
            }
        })?;
        let most = self.partitions_max();
        if !(record.partitions..=most).contains(&partitions) {
            return Err(Refusal::unprocessable(format!(
                "the number of partitions can only grow, from {} up to {most}",
                record.partitions
            )));
        }
        self.check_room_for(&name.namespace, partitions - record.partitions)?;
        let records = |topic: &crate::topic::Topic| -> Vec<_> {
            topic
                .subscription_names()
                .into_iter()
                .filter_map(|name| Some((topic.subscription_record(&name).ok()?, name)))
                .collect()
        };
        let subscriptions = self.topic(&name.partition(0)).map(|first| first.peek(records)).unwrap_or_default();
        for handle in self.add_partitions(name, record.partitions..partitions)? {
            for (record, name) in &subscriptions {
                // A consumer may have been quicker.
                _ = handle.with(|topic| {
                    topic.create_subscription(
                        name,
                        Start::At(cursor::Position::MIN),
                        record.properties.clone(),
                        record.kind,
                    )
                });
            }
        }
        // Last, so that no client learns of a partition that a crash could leave without them.
        self.catalogue().put(name, &PartitionedRecord { partitions, ..record });
        Ok(())
    }

    pub fn topic_properties(&self, name: &TopicName) -> Result<BTreeMap<String, String>> {
        match self.partitioned(name) {
            Some(record) => Ok(record.properties),
            None => Ok(self.topic(name)?.peek(|topic| topic.record().properties.clone())),
        }
    }

    pub fn update_topic_properties(
        &self,
        name: &TopicName,
        change: impl FnOnce(&mut BTreeMap<String, String>),
    ) -> Result<()> {
        let _structure = self.structure.lock();
        let mut properties = self.topic_properties(name)?;
        change(&mut properties);
        check_properties(&properties)?;
        match self.partitioned(name) {
            Some(record) => _ = self.catalogue().put(name, &PartitionedRecord { properties, ..record }),
            None => self.topic(name)?.with(|topic| topic.set_properties(properties)),
        }
        Ok(())
    }

    pub fn delete_topic(&self, name: &TopicName, partitioned: bool, force: bool) -> Result<()> {
        let _structure = self.structure.lock();
        if partitioned {
            check_partitioned_name(name)?;
        }
        match (partitioned, self.partitioned(name)) {
            (true, None) if self.topic(name).is_ok() => {
                return Err(Refusal::conflict(format!("{name} is not partitioned")));
            }
            (false, Some(_)) => {
                return Err(Refusal::conflict(format!("{name} is partitioned; use delete-partitioned-topic")));
            }
            _ => {}
        }
        let mut handles = self.topic_or_partitions(name)?;
        if partitioned {
            // With any that a crash left beyond the count while the topic was growing.
            handles =
                self.topics_in(&name.namespace).into_iter().filter(|handle| handle.name.parent() == *name).collect();
        }
        if !force {
            handles.iter().try_for_each(|handle| handle.peek(|topic| topic.check_unused()))?;
        }
        handles.iter().for_each(|handle| self.remove_topic(handle));
        if partitioned {
            self.remove_partitioned(name);
        }
        Ok(())
    }

    pub(super) fn remove_topic(&self, handle: &Arc<TopicHandle>) {
        self.topics.write().remove(&handle.name);
        self.topic_changes.send_replace(());
        self.letter_topics.write().remove(&handle.id);
        let changes = self.without_attachments(Changes::default(), &handle.name);
        handle.with(|topic| topic.delete(changes));
    }

    pub(super) fn remove_partitioned(&self, name: &TopicName) {
        self.catalogue().commit(self.without_attachments(Changes::default().remove::<PartitionedRecord>(name), name));
    }

    /// Adds the removal of the policies and schemas that are stored under a topic's name.
    fn without_attachments(&self, changes: Changes, name: &TopicName) -> Changes {
        self.without_schemas(self.without_policies(changes, &Scope::Topic(name.clone())), name)
    }
}
