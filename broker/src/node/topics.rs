//! Creating, growing and deleting topics, partitioned ones too.

use std::ops::Range;
use std::sync::Arc;

use cursor::Position;

use super::deletion::{self, without_attachments};
use super::directory::{Directory, PlacedTopic, no_topic};
use super::metadata::{Edit, Metadata, PlacementRecord};
use super::placement::{Candidate, Placer, shard_for_lookup};
use super::policies::PolicyLevels;
use super::requests::{Change, CountClients, DurableSubscriptions, TopicProperties};
use super::router::Router;
use super::scope::Scope;
use crate::model::ids::ShardId;
use crate::model::name::{Namespace, TopicName, check_properties};
use crate::model::policy::{PARTITIONS_MAX, Restrictions, capped, limit};
use crate::model::records::{PartitionedRecord, Properties};
use crate::model::refusal::{Refusal, Result};
use crate::model::settings::Settings;
use crate::shard::TopicHandle;
use crate::shard::storage::records::Changes;
use crate::topic::Topic;

const TOPICS_MAX: usize = 100_000;
/// With the longest names, this many still fit one request to etcd.
const TOPICS_PER_COMMIT: usize = 250;

/// Where a new topic should go.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Anywhere,
    /// A lookup has sent its first client here.
    ThisNode,
}

pub fn check_partitioned_name(name: &TopicName) -> Result<()> {
    match name.partition_index() {
        Some(_) => Err(Refusal::precondition("the name of a partitioned topic cannot end like a partition's")),
        None => Ok(()),
    }
}

pub struct Topics {
    pub(super) metadata: Arc<Metadata>,
    pub(super) directory: Arc<Directory>,
    pub(super) policies: Arc<PolicyLevels>,
    pub(super) router: Arc<Router>,
    pub(super) settings: Arc<Settings>,
}

impl Topics {
    fn restrictions(&self) -> &Restrictions {
        &self.settings.restrictions
    }

    /// For the name of a partition of a partitioned topic that exists: whether that has so many.
    fn is_within_parent(&self, name: &TopicName) -> Option<bool> {
        Some(name.partition_index()? < self.metadata.partitioned(&name.parent())?.partitions)
    }

    /// The topic that a client names, created if its namespace's policy allows.
    pub async fn for_client(&self, name: &TopicName, may_create: bool, place: Place) -> Result<Arc<PlacedTopic>> {
        self.restrictions().check_domain(name.persistent)?;
        let is_allowed = || may_create && self.policies.applied(name).topic_creation.unwrap_or_default().allowed;
        match self.directory.find(name) {
            Err(_) if self.is_within_parent(name) == Some(true) || is_allowed() => self.ensure(name, place).await,
            found => found,
        }
    }

    /// The topic, created whatever the policy says.
    async fn ensure(&self, name: &TopicName, place: Place) -> Result<Arc<PlacedTopic>> {
        let mut edit = self.metadata.edit().await?;
        match self.directory.find(name) {
            Err(_) if self.metadata.partitioned(name).is_none() => {
                self.check_partition_number(name)?;
                self.add(&mut edit, std::slice::from_ref(name), Properties::new(), place).await?;
                self.directory.find(name)
            }
            found => found,
        }
    }

    /// Where dead letters for this name go: to the topic, or to its first partition. It is created if need be.
    pub(super) async fn for_dead_letters(&self, name: TopicName) -> Result<Arc<PlacedTopic>> {
        let name = if self.metadata.partitioned(&name).is_some() { name.partition(0) } else { name };
        match self.directory.get(&name) {
            Some(topic) => Ok(topic),
            None => self.ensure(&name, Place::Anywhere).await,
        }
    }

    /// How many partitions a client should use: 0 for a plain topic, also one still to be created.
    pub async fn partition_count(&self, name: &TopicName, may_create: bool) -> Result<u32> {
        if let Some(record) = self.metadata.partitioned(name) {
            return Ok(record.partitions);
        }
        let Err(missing) = self.directory.find(name) else { return Ok(0) };
        self.metadata.namespace(&name.namespace)?;
        if let Some(is_within) = self.is_within_parent(name) {
            return if is_within { Ok(0) } else { Err(missing) };
        }
        let creation = self.policies.applied(name).topic_creation.unwrap_or_default();
        if !(may_create && creation.allowed) {
            return Err(missing);
        }
        let is_special =
            name.partition_index().is_some() || name.local.ends_with("-DLQ") || name.local.ends_with("-RETRY");
        if creation.partitions() > 0 && !is_special {
            let record = PartitionedRecord { partitions: creation.partitions(), ..PartitionedRecord::default() };
            // Whoever wins a race to create it, the answer is what exists afterwards.
            if let Err(refusal) = self.create_partitioned(name, record).await
                && self.directory.topic_or_partitions(name).is_err()
            {
                return Err(refusal);
            }
        }
        Ok(self.metadata.partitioned(name).map_or(0, |record| record.partitions))
    }

    fn check_free(&self, name: &TopicName) -> Result<()> {
        self.metadata.namespace(&name.namespace)?;
        if self.directory.get(name).is_some() || self.metadata.partitioned(name).is_some() {
            return Err(Refusal::conflict(format!("This topic already exists: {name}")));
        }
        // The name may belong to a topic that the restored metadata lacks, and whose shard has not said so yet.
        if self.metadata.is_outdated() {
            return Err(Refusal::try_again(
                "etcd has been restored, and no topic is created until `ebbline cluster resume`",
            ));
        }
        self.restrictions().check_domain(name.persistent)
    }

    fn check_room_for(&self, namespace: &Namespace, more: u32) -> Result<()> {
        let policies = self.policies.in_force(&Scope::Namespace(namespace.clone())).allowing_for_import();
        let most = limit(policies.topics_per_namespace);
        if let Some(most) = most.filter(|&most| self.directory.count_in(namespace) as u64 + u64::from(more) > most) {
            return Err(Refusal::precondition(format!("{namespace} may have {most} topics")));
        }
        if self.directory.count() + more as usize > TOPICS_MAX {
            return Err(Refusal::precondition(format!("the broker has reached its limit of {TOPICS_MAX} topics")));
        }
        Ok(())
    }

    /// A partition exists only under its parent. Otherwise the clients of a deleted topic would
    /// create its partitions anew, and get receipts for messages that no consumer of it ever sees.
    fn check_partition_number(&self, name: &TopicName) -> Result<()> {
        let (Some(index), parent) = (name.partition_index(), name.parent()) else { return Ok(()) };
        self.metadata.namespace(&name.namespace)?;
        match self.metadata.partitioned(&parent).map(|record| record.partitions) {
            Some(count) if index < count => Ok(()),
            Some(count) => {
                Err(Refusal::no_partition(format!("{parent} has {count} partitions, so none numbered {index}")))
            }
            None => Err(Refusal::precondition(format!(
                "{name} is the name of a partition, and there is no partitioned topic {parent}"
            ))),
        }
    }

    fn candidates(&self) -> Vec<Candidate> {
        let roster = self.router.cluster.as_ref().map(|cluster| cluster.roster());
        let node_of = |shard| Some(roster.as_ref()?.planned(shard)?.to_owned());
        let candidate = |shard| Candidate { shard, node: node_of(shard), topics: self.directory.count_on(shard) };
        self.router.shard_ids().map(candidate).collect()
    }

    /// The shard to whose node the topic's clients are sent.
    pub fn shard_of(&self, name: &TopicName) -> ShardId {
        self.directory.get(name).map_or_else(|| shard_for_lookup(&self.candidates(), name), |topic| topic.address.shard)
    }

    /// Creates one topic, or some partitions of one.
    async fn add(&self, edit: &mut Edit<'_>, names: &[TopicName], properties: Properties, place: Place) -> Result<()> {
        let Some(first) = names.first() else { return Ok(()) };
        names.iter().try_for_each(|name| self.check_free(name))?;
        self.check_room_for(&first.namespace, names.len() as u32)?;
        check_properties(&properties)?;
        let (mut candidates, is_here) =
            (self.candidates(), |it: &Candidate| self.router.shards.get(it.shard).is_some());
        if place == Place::ThisNode && candidates.iter().any(is_here) {
            candidates.retain(is_here);
        }
        let siblings = self.directory.family(&first.parent());
        let mut placer = Placer::new(candidates, siblings.iter().map(|topic| topic.address.shard));
        for some in names.chunks(TOPICS_PER_COMMIT) {
            let mut changes = Changes::default();
            for (index, name) in (0..).zip(some) {
                let (id, shard) = (edit.new_topic_id(index), placer.next());
                changes = changes
                    .put(name, &PlacementRecord { id, shard, properties: properties.clone(), origins: Vec::new() });
            }
            edit.commit(changes).await?;
        }
        Ok(())
    }

    pub async fn create(&self, name: &TopicName, properties: Properties) -> Result<()> {
        let mut edit = self.metadata.edit().await?;
        self.check_partition_number(name)?;
        self.add(&mut edit, std::slice::from_ref(name), properties, Place::Anywhere).await
    }

    fn partitions_max(&self) -> u32 {
        capped(self.restrictions().partitions_per_topic, PARTITIONS_MAX as usize) as u32
    }

    pub async fn create_partitioned(&self, name: &TopicName, record: PartitionedRecord) -> Result<()> {
        let most = self.partitions_max();
        if !(1..=most).contains(&record.partitions) {
            return Err(Refusal::not_acceptable(format!("the number of partitions is from 1 to {most}")));
        }
        check_partitioned_name(name)?;
        TopicName::new(name.namespace.clone(), name.persistent, &name.partition(PARTITIONS_MAX).local)?;
        let mut edit = self.metadata.edit().await?;
        self.check_free(name)?;
        self.check_room_for(&name.namespace, record.partitions)?;
        check_properties(&record.properties)?;
        edit.put(name, &record).await?;
        self.add_partitions(&mut edit, name, 0..record.partitions).await.map(drop)
    }

    /// The partitions with these numbers, created where they are missing.
    async fn add_partitions(
        &self,
        edit: &mut Edit<'_>,
        name: &TopicName,
        indexes: Range<u32>,
    ) -> Result<Vec<Arc<PlacedTopic>>> {
        let names = indexes.map(|index| name.partition(index));
        let missing: Vec<_> = names.clone().filter(|name| self.directory.get(name).is_none()).collect();
        self.add(edit, &missing, Properties::new(), Place::Anywhere).await?;
        Ok(names.filter_map(|name| self.directory.get(&name)).collect())
    }

    /// Creates again the partitions that were deleted one by one.
    pub async fn create_missed_partitions(&self, name: &TopicName) -> Result<()> {
        check_partitioned_name(name)?;
        let mut edit = self.metadata.edit().await?;
        let record = self.metadata.partitioned(name).ok_or_else(|| no_topic(name))?;
        self.add_partitions(&mut edit, name, 0..record.partitions).await.map(drop)
    }

    /// New partitions get the subscriptions of the first, so that nothing sent to them is missed.
    pub async fn grow(&self, name: &TopicName, partitions: u32) -> Result<()> {
        check_partitioned_name(name)?;
        let mut edit = self.metadata.edit().await?;
        let Some(record) = self.metadata.partitioned(name) else {
            return Err(if self.directory.get(name).is_some() { not_partitioned(name) } else { no_topic(name) });
        };
        let (count, most) = (record.partitions, self.partitions_max());
        if !(count..=most).contains(&partitions) {
            return Err(Refusal::unprocessable(format!(
                "the number of partitions can only grow, from {count} up to {most}"
            )));
        }
        self.check_room_for(&name.namespace, partitions - count)?;
        let subscriptions = match self.directory.get(&name.partition(0)) {
            Some(first) => self.router.ask(&first, DurableSubscriptions {}).await?,
            None => Vec::new(),
        };
        let added = self.add_partitions(&mut edit, name, count..partitions).await?;
        for (name, record) in subscriptions {
            let create = Change::CreateSubscription {
                name,
                start: Position::MIN,
                properties: record.properties,
                kind: record.kind,
            };
            // Any other refusal means that a consumer has been quicker, or that the partition takes no more.
            if let Some(unsure) = self
                .router
                .ask_each(&added, create)
                .await
                .into_iter()
                .filter_map(Result::err)
                .find(|it| it.status >= 500)
            {
                return Err(unsure);
            }
        }
        // Last, so that no client learns of a partition that a crash could leave without them.
        edit.put(name, &PartitionedRecord { partitions, ..record }).await
    }

    pub async fn properties(&self, name: &TopicName) -> Result<Properties> {
        match self.metadata.partitioned(name) {
            Some(record) => Ok(record.properties),
            None => self.router.ask(&*self.directory.find(name)?, TopicProperties {}).await,
        }
    }

    pub async fn update_properties(&self, name: &TopicName, change: impl FnOnce(&mut Properties)) -> Result<()> {
        let mut edit = self.metadata.edit().await?;
        let mut properties = self.properties(name).await?;
        change(&mut properties);
        check_properties(&properties)?;
        match self.metadata.partitioned(name) {
            Some(record) => edit.put(name, &PartitionedRecord { properties, ..record }).await,
            None => self.router.ask(&*self.directory.find(name)?, Change::SetProperties(properties)).await.map(drop),
        }
    }

    pub async fn delete(&self, name: &TopicName, force: bool) -> Result<()> {
        let mut edit = self.metadata.edit().await?;
        if self.metadata.partitioned(name).is_some() {
            return Err(Refusal::conflict(format!("{name} is partitioned; use delete-partitioned-topic")));
        }
        let topics = [self.directory.find(name)?];
        if !force {
            check_unused(&self.router, &topics).await?;
        }
        deletion::delete(&self.router, &mut edit, &topics, Changes::default()).await
    }

    pub(super) async fn delete_if_inactive(&self, topic: &TopicHandle) -> Result<()> {
        // Its dead letters could not be replayed without it.
        if !self.directory.origins_of(&topic.name).is_empty() {
            return Ok(());
        }
        let mut edit = self.metadata.edit().await?;
        let is_inactive = topic.apply(Topic::confirm_inactive).await;
        let Some(placed) =
            self.directory.get(&topic.name).filter(|placed| is_inactive && placed.address.id == topic.id)
        else {
            return Ok(());
        };
        // A node that has lost the shard must not speak for it.
        self.router.topic_here(&placed).await?;
        tracing::info!(topic = ?topic.name.to_string(), "deleting an inactive topic");
        deletion::delete(&self.router, &mut edit, &[placed], Changes::default()).await
    }

    pub async fn delete_partitioned(&self, name: &TopicName, force: bool) -> Result<()> {
        check_partitioned_name(name)?;
        let mut edit = self.metadata.edit().await?;
        if self.metadata.partitioned(name).is_none() {
            self.directory.find(name)?;
            return Err(not_partitioned(name));
        }
        // With any that a crash left beyond the count while the topic was growing.
        let partitions = self.directory.family(name);
        if !force {
            check_unused(&self.router, &partitions).await?;
        }
        let changes = Changes::default().remove::<PartitionedRecord>(name);
        let changes = without_attachments(self.metadata.records(), changes, &Scope::Topic(name.clone()));
        deletion::delete(&self.router, &mut edit, &partitions, changes).await
    }
}

fn not_partitioned(name: &TopicName) -> Refusal {
    Refusal::conflict(format!("{name} is not partitioned"))
}

async fn check_unused(router: &Router, topics: &[Arc<PlacedTopic>]) -> Result<()> {
    for (topic, clients) in router.gather(topics, CountClients {}).await? {
        if clients > 0 {
            return Err(Refusal::in_use(format!("{} has {clients} connected producers or consumers", topic.name)));
        }
    }
    Ok(())
}
