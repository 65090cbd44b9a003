//! Each topic's schema versions. Partitions share those of their partitioned topic.

use std::sync::Arc;

use bytes::Bytes;

use super::metadata::Metadata;
use super::policies::PolicyLevels;
use super::schema_record::{SchemaRecord, version_bytes};
use super::schema_rules;
use super::scope::Scope;
use crate::model::name::TopicName;
use crate::model::policy::Compatibility;
use crate::model::refusal::{Refusal, Result};
use crate::model::settings::Settings;
use crate::shard::storage::records::Changes;
use crate::shard::{Clock, TopicHandle};
use crate::wire::commands;

const VERSIONS_MAX: usize = 1000;
/// Keys sort by version while that has six digits.
const IMPORTED_VERSION_MAX: u64 = 900_000;
/// Of all versions of one topic. Each new producer has its schema compared with them.
const TOTAL_BYTES_MAX: usize = 16 << 20;
/// Stands in for the last version after a deletion: clients cache versions, so none is used twice.
const DELETED: &str = "DELETED";

fn key(topic: &TopicName, version: u64) -> String {
    format!("{}{version:06}", Scope::Topic(topic.parent()))
}

pub struct Schemas {
    pub(super) metadata: Arc<Metadata>,
    pub(super) policies: Arc<PolicyLevels>,
    pub(super) settings: Arc<Settings>,
    pub(super) clock: Arc<Clock>,
}

impl Schemas {
    /// Oldest first, with the mark that a deletion leaves.
    fn records(&self, topic: &TopicName) -> Vec<(u64, SchemaRecord)> {
        let records = self.metadata.records().list::<SchemaRecord>(Scope::Topic(topic.parent()));
        records.into_iter().filter_map(|(version, record)| Some((version.parse().ok()?, record))).collect()
    }

    /// Oldest first.
    pub fn all(&self, topic: &TopicName) -> Vec<(u64, SchemaRecord)> {
        self.records(topic).into_iter().filter(|(_, record)| record.kind != DELETED).collect()
    }

    /// The given version, or the latest.
    pub fn get(&self, topic: &TopicName, version: Option<u64>) -> Result<(u64, SchemaRecord)> {
        let found = match version {
            Some(version) => {
                self.metadata.records().get::<SchemaRecord>(key(topic, version)).map(|record| (version, record))
            }
            None => self.all(topic).pop(),
        };
        found
            .filter(|(_, record)| record.kind != DELETED)
            .ok_or_else(|| Refusal::not_found(format!("Schema not found for {topic}")))
    }

    pub fn version_of(&self, topic: &TopicName, schema: &SchemaRecord) -> Option<u64> {
        schema_rules::find_same(&self.all(topic), schema)
    }

    pub fn strategy(&self, topic: &TopicName) -> Compatibility {
        self.policies.applied(topic).schema_compatibility.unwrap_or(Compatibility::Full)
    }

    pub fn validate(&self, schema: &SchemaRecord) -> Result<()> {
        if self.settings.allows_legacy_json_schemas && schema_rules::is_legacy_json(schema) {
            return Ok(());
        }
        schema_rules::validate(schema)
            .map_err(|why| Refusal::invalid_schema(format!("Invalid schema definition: {why}")))
    }

    /// Whether `schema` may follow the topic's versions.
    pub fn check(&self, topic: &TopicName, schema: &SchemaRecord, strategy: Compatibility) -> Result<()> {
        schema_rules::check(strategy, &self.all(topic), schema)
            .map_err(|why| Refusal::incompatible_schema(format!("the schema does not fit those of {topic}: {why}")))
    }

    /// The version of this definition, which is added if it is new, valid and allowed by the topic's strategy.
    pub async fn register(&self, topic: &TopicName, schema: SchemaRecord) -> Result<u64> {
        if let Some(version) = self.version_of(topic, &schema) {
            return Ok(version);
        }
        self.validate(&schema)?;
        self.add(topic, schema, self.strategy(topic)).await
    }

    async fn add(&self, topic: &TopicName, schema: SchemaRecord, strategy: Compatibility) -> Result<u64> {
        let mut edit = self.metadata.edit().await?;
        self.metadata.namespace(&topic.namespace)?;
        if let Some(version) = self.version_of(topic, &schema) {
            return Ok(version);
        }
        self.check(topic, &schema, strategy)?;
        let version = self.next_version(topic, &schema)?;
        edit.put(key(topic, version), &SchemaRecord { timestamp: self.clock.now().wall.0, ..schema }).await?;
        Ok(version)
    }

    /// Stores a version of another broker under its own number, which that broker's messages carry.
    pub async fn import(&self, topic: &TopicName, version: u64, schema: SchemaRecord) -> Result<()> {
        let mut edit = self.metadata.edit().await?;
        self.metadata.namespace(&topic.namespace)?;
        let is_same = |(_, own): (u64, SchemaRecord)| (&own.kind, &own.data) == (&schema.kind, &schema.data);
        if self.get(topic, Some(version)).is_ok_and(is_same) {
            return Ok(());
        }
        if !(self.next_version(topic, &schema)?..=IMPORTED_VERSION_MAX).contains(&version) {
            return Err(Refusal::conflict(format!(
                "{topic} has other schemas, so this one cannot be its version {version}"
            )));
        }
        edit.put(key(topic, version), &schema).await
    }

    /// Fails if there is no room for it.
    fn next_version(&self, topic: &TopicName, schema: &SchemaRecord) -> Result<u64> {
        let records = self.records(topic);
        if records.len() >= VERSIONS_MAX {
            return Err(Refusal::incompatible_schema(format!(
                "{topic} has reached the limit of {VERSIONS_MAX} schema versions"
            )));
        }
        if records.iter().map(|(_, record)| record.data.len()).sum::<usize>() + schema.data.len() > TOTAL_BYTES_MAX {
            return Err(Refusal::incompatible_schema(format!(
                "the schema versions of {topic} may take {TOTAL_BYTES_MAX} bytes together"
            )));
        }
        Ok(records.last().map_or(0, |(last, _)| last + 1))
    }

    /// Registers a schema for someone who may only produce.
    async fn offer(&self, topic: &TopicName, schema: SchemaRecord) -> Result<u64> {
        if self.policies.applied(topic).schema_auto_update == Some(false) && self.version_of(topic, &schema).is_none() {
            return Err(Refusal::incompatible_schema(format!(
                "{topic} does not have this schema, and producers may not add one"
            )));
        }
        self.register(topic, schema).await
    }

    /// The version that a producer is to put on its messages; empty if it has no schema.
    pub async fn admit_producer(&self, topic: &TopicName, schema: Option<&commands::Schema>) -> Result<Bytes> {
        match SchemaRecord::from_wire(schema)? {
            None if self.policies.applied(topic).schema_required == Some(true) && !self.all(topic).is_empty() => {
                Err(Refusal::incompatible_schema(format!("producers on {topic} must have a schema")))
            }
            None => Ok(Bytes::new()),
            Some(schema) => self.offer(topic, schema).await.map(version_bytes),
        }
    }

    /// A consumer's schema has to fit the topic's. It becomes the first only on a topic that is unused,
    /// since it says nothing of the messages of producers without a schema.
    pub async fn admit_consumer(&self, handle: &TopicHandle, schema: Option<&commands::Schema>) -> Result<()> {
        let Some(schema) = SchemaRecord::from_wire(schema)? else { return Ok(()) };
        let (topic, strategy) = (&handle.name, self.strategy(&handle.name));
        let has_schema = !self.all(topic).is_empty();
        if !has_schema && handle.inspect(|topic| topic.is_unused_without_schema()).await {
            return self.offer(topic, schema).await.map(drop);
        }
        if strategy == Compatibility::AlwaysCompatible {
            return Ok(());
        }
        // Another consumer with a schema may have come while the topic was being asked.
        if self.all(topic).is_empty() {
            return Err(Refusal::incompatible_schema(format!(
                "{topic} is in use without a schema, so a consumer cannot have one"
            )));
        }
        if self.version_of(topic, &schema).is_none() {
            self.validate(&schema)?;
        }
        self.check(topic, &schema, schema_rules::for_consumers(strategy))
    }

    /// Returns the version that was the latest, or 0 if there was none.
    pub async fn delete(&self, topic: &TopicName) -> Result<u64> {
        let mut edit = self.metadata.edit().await?;
        self.metadata.namespace(&topic.namespace)?;
        let Ok((latest, record)) = self.get(topic, None) else { return Ok(0) };
        let mark = SchemaRecord { kind: DELETED.into(), data: Vec::new(), ..record };
        let changes = edit.records().without_all::<SchemaRecord>(Changes::default(), Scope::Topic(topic.parent()));
        edit.commit(changes.put(key(topic, latest), &mark)).await?;
        Ok(latest)
    }

    /// Gives `to` the schema that has `version` on `from`, and returns its version there. A dead-letter
    /// topic takes any. A replay adds only what a producer could.
    pub(super) async fn carry(
        &self,
        from: &TopicName,
        to: &TopicName,
        version: &[u8],
        is_replay: bool,
    ) -> Result<Option<Bytes>> {
        let Ok(version) = version.try_into().map(u64::from_be_bytes) else { return Ok(None) };
        let Ok((_, schema)) = self.get(from, Some(version)) else { return Ok(None) };
        let version = match self.version_of(to, &schema) {
            Some(version) => version,
            None if is_replay => self.offer(to, schema).await?,
            None => self.add(to, schema, Compatibility::AlwaysCompatible).await?,
        };
        Ok(Some(version_bytes(version)))
    }
}
