//! Bringing the metadata's list of topics in line with a shard, whose own records are the truth.
//!
//! A single broker makes its list that way at each start. A cluster does when it begins with a single broker's data,
//! after etcd has been restored, and when a node has died within a deletion.

use super::directory::Directory;
use super::metadata::{DeletionRecord, Edit, FoundedRecord, PlacementRecord, ids_being_deleted};
use super::namespaces::default_namespace;
use super::schema_record::SchemaRecord;
use crate::model::ids::ShardId;
use crate::model::name::TopicName;
use crate::model::policy::Policies;
use crate::model::records::{Grants, NamespaceRecord, PartitionedRecord, TenantRecord, TopicRecord};
use crate::model::refusal::Result;
use crate::model::settings::Settings;
use crate::shard::Shard;
use crate::shard::storage::records::{Changes, Records};

/// These keep one commit within etcd's limits.
const RECORDS_PER_COMMIT: usize = 200;
const BYTES_PER_COMMIT: usize = 512 << 10;

fn placement(shard: ShardId, record: TopicRecord) -> PlacementRecord {
    PlacementRecord { id: record.id, shard, origins: record.origins, properties: Default::default() }
}

/// Of the topics in a single broker's catalogue.
pub fn placements_of(catalogue: &Records) -> Changes {
    let (deleted, topics) = (ids_being_deleted(catalogue), catalogue.list::<TopicRecord>(""));
    let kept = topics.into_iter().filter(|(_, record)| !deleted.contains(&record.id));
    kept.fold(Changes::default(), |changes, (name, record)| changes.put(name, &placement(ShardId(0), record)))
}

/// For changes that need not be made as one.
pub async fn commit_in_parts(edit: &mut Edit<'_>, changes: Changes) -> Result<()> {
    let (mut part, mut count, mut bytes) = (Changes::default(), 0, 0);
    for (key, json) in changes.iter() {
        let size = key.len() + json.map_or(0, |json| json.get().len());
        if count == RECORDS_PER_COMMIT || count > 0 && bytes + size > BYTES_PER_COMMIT {
            edit.commit(std::mem::take(&mut part)).await?;
            (count, bytes) = (0, 0);
        }
        part.insert(key.into(), json.map(ToOwned::to_owned));
        (count, bytes) = (count + 1, bytes + size);
    }
    if count > 0 { edit.commit(part).await } else { Ok(()) }
}

/// Gives a new cluster the metadata in the catalogue of its shard 0. It can be repeated after a crash.
pub async fn found(edit: &mut Edit<'_>, catalogue: &Records, settings: &Settings) -> Result<()> {
    let mut changes = if catalogue.is_empty() { default_namespace(settings) } else { placements_of(catalogue) };
    let kinds = [
        Records::stored::<TenantRecord>,
        Records::stored::<NamespaceRecord>,
        Records::stored::<PartitionedRecord>,
        Records::stored::<Policies>,
        Records::stored::<Grants>,
        Records::stored::<SchemaRecord>,
        Records::stored::<DeletionRecord>,
    ];
    for (key, json) in kinds.into_iter().flat_map(|stored| stored(catalogue)) {
        changes.insert(key, Some(json));
    }
    commit_in_parts(edit, changes).await?;
    edit.put("", &FoundedRecord {}).await
}

/// Where the metadata and a shard disagree.
#[derive(Default)]
pub struct Repairs {
    pub changes: Changes,
    /// Topics whose names stand for others. They keep their messages, and are listed once the names are free.
    pub unlisted: Vec<TopicName>,
}

impl Repairs {
    /// They are sure to be right only if they are found within an edit.
    pub fn find(shard: &Shard, metadata: &Records, directory: &Directory) -> Repairs {
        let mut repairs = Repairs::default();
        for (key, _) in metadata.list::<DeletionRecord>("").iter().filter(|(_, intent)| intent.shard == shard.id()) {
            repairs.change(|changes| changes.remove::<DeletionRecord>(key));
        }
        for listed in directory.all().iter().filter(|listed| listed.address.shard == shard.id()) {
            if shard.topic(listed.address.id).is_none() {
                repairs.change(|changes| changes.remove::<PlacementRecord>(&listed.name));
            }
        }
        let mut topics = shard.services().catalogue.records().list::<TopicRecord>("");
        // So that the highest partition is the last to set its topic's count.
        topics.sort_by_key(|(name, _)| name.len());
        for (name, record) in topics {
            let name = TopicName::from_stored(&name).expect("it was checked when the shard was opened");
            match directory.get(&name) {
                Some(listed) if listed.address.id != record.id => repairs.unlisted.push(name),
                Some(listed) if record.origins.iter().all(|origin| listed.origins.contains(origin)) => {}
                Some(_) => repairs.change(|changes| changes.put(&name, &placement(shard.id(), record))),
                None if metadata.contains::<PartitionedRecord>(&name) => repairs.unlisted.push(name),
                None => {
                    repairs.change(|changes| changes.put(&name, &placement(shard.id(), record)));
                    repairs.add_parents(metadata, directory, &name);
                }
            }
        }
        repairs
    }

    fn change(&mut self, change: impl FnOnce(Changes) -> Changes) {
        self.changes = change(std::mem::take(&mut self.changes));
    }

    /// A tenant or a namespace that is made again allows nobody anything.
    fn add_parents(&mut self, metadata: &Records, directory: &Directory, name: &TopicName) {
        let (namespace, parent) = (&name.namespace, name.parent());
        if !metadata.contains::<TenantRecord>(&namespace.tenant) {
            self.change(|changes| changes.put(&namespace.tenant, &TenantRecord::default()));
        }
        if !metadata.contains::<NamespaceRecord>(namespace) {
            self.change(|changes| changes.put(namespace, &NamespaceRecord::default()));
        }
        let record = metadata.get::<PartitionedRecord>(&parent).unwrap_or_default();
        if let Some(index) =
            name.partition_index().filter(|&index| index >= record.partitions && directory.get(&parent).is_none())
        {
            self.change(|changes| changes.put(&parent, &PartitionedRecord { partitions: index + 1, ..record }));
        }
    }
}
