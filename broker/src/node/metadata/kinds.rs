//! The kinds of records in the metadata.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::ids::{ShardId, TopicId};
use crate::model::name::TopicName;
use crate::model::policy::Policies;
use crate::model::records::{Grants, NamespaceRecord, Origin, PartitionedRecord, Properties, TenantRecord};
use crate::node::schema_record::SchemaRecord;
use crate::shard::storage::records::{Record, Records};

impl Record for TenantRecord {
    const PREFIX: &'static str = "tenant/";
}

impl Record for NamespaceRecord {
    const PREFIX: &'static str = "namespace/";
}

/// Those on one topic.
impl Record for Grants {
    const PREFIX: &'static str = "grants/";
}

impl Record for Policies {
    const PREFIX: &'static str = "policy/";
}

impl Record for PartitionedRecord {
    const PREFIX: &'static str = "partitioned/";

    fn check_stored(&self, key: &str) -> Result<(), String> {
        TopicName::from_stored(key).map(drop)
    }
}

/// Which topic has a name, and where. The shard creates it from this.
///
/// A single broker does not store these, since its shard's own records say the same.
#[derive(Clone, Serialize, Deserialize)]
pub struct PlacementRecord {
    pub id: TopicId,
    pub shard: ShardId,
    /// Those that it is created with.
    #[serde(default, skip_serializing_if = "Properties::is_empty")]
    pub properties: Properties,
    /// The subscriptions that have sent dead letters to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Origin>,
}

impl Record for PlacementRecord {
    const PREFIX: &'static str = "placement/";

    fn check_stored(&self, key: &str) -> Result<(), String> {
        TopicName::from_stored(key).map(drop)
    }
}

/// The intent to delete topics of one shard. By id, so that it cannot hit a later topic of the same name.
#[derive(Serialize, Deserialize)]
pub struct DeletionRecord {
    pub topics: Vec<TopicId>,
    #[serde(default)]
    pub shard: ShardId,
}

impl Record for DeletionRecord {
    const PREFIX: &'static str = "deletion/";
}

pub fn ids_being_deleted(records: &Records) -> BTreeSet<TopicId> {
    records.list::<DeletionRecord>("").into_iter().flat_map(|(_, record)| record.topics).collect()
}

/// A cluster has this once it has its first metadata: the default namespace, or all of a single broker's.
#[derive(Serialize, Deserialize)]
pub struct FoundedRecord {}

impl Record for FoundedRecord {
    const PREFIX: &'static str = "founded/";
}

/// A cluster has this from when etcd is found to be behind a shard, until an operator has looked at the policies.
#[derive(Serialize, Deserialize)]
pub struct RestoredRecord {}

impl Record for RestoredRecord {
    const PREFIX: &'static str = "restored/";
}

/// Fails if a record cannot be read. Ignoring it could release what it protects.
pub fn check_records(records: &Records) -> Result<(), String> {
    records.check::<TenantRecord>()?;
    records.check::<NamespaceRecord>()?;
    records.check::<PartitionedRecord>()?;
    records.check::<Policies>()?;
    records.check::<Grants>()?;
    records.check::<SchemaRecord>()?;
    records.check::<PlacementRecord>()?;
    records.check::<DeletionRecord>()
}
