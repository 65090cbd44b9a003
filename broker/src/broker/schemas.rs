//! Each topic's schema versions. Partitions share those of their partitioned topic.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::policies::Scope;
use super::{Broker, schema_rules};
use crate::name::{Namespace, TopicName};
use crate::policy::Compatibility;
use crate::refusal::{Refusal, Result};
use crate::storage::catalogue::{Changes, Record};
use crate::topic::TopicHandle;
use crate::wire::commands::{self, KeyValue};

const SCHEMA_BYTES_MAX: usize = 1 << 20;
const VERSIONS_MAX: usize = 1000;
/// Stands in for the last version after a deletion: clients cache versions, so none is used twice.
const DELETED: &str = "DELETED";
/// By the number that each has on the wire.
const TYPE_NAMES: &str = "NONE STRING JSON PROTOBUF AVRO BOOLEAN INT8 INT16 INT32 INT64 FLOAT DOUBLE DATE TIME TIMESTAMP KEY_VALUE \
                          INSTANT LOCAL_DATE LOCAL_TIME LOCAL_DATE_TIME PROTOBUF_NATIVE AUTO_CONSUME EXTERNAL";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SchemaRecord {
    pub kind: String,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub data: Vec<u8>,
    pub properties: BTreeMap<String, String>,
    pub timestamp: u64,
}

fn to_base64<S: serde::Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(data))
}

fn from_base64<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Record for SchemaRecord {
    const PREFIX: &'static str = "schema/";
}

impl SchemaRecord {
    /// The definition is not looked at yet: a stored one stays usable whatever today's rules say of it.
    pub fn new(kind: &str, data: Vec<u8>, properties: BTreeMap<String, String>) -> Result<SchemaRecord> {
        if !(kind == "BYTES" || TYPE_NAMES.split(' ').any(|name| name == kind)) {
            return Err(Refusal::invalid_schema(format!("unknown schema type {kind:?}")));
        }
        if properties.iter().fold(data.len(), |bytes, (key, value)| bytes + key.len() + value.len()) > SCHEMA_BYTES_MAX
        {
            return Err(Refusal::invalid_schema(format!("a schema may have {SCHEMA_BYTES_MAX} bytes")));
        }
        Ok(SchemaRecord { kind: kind.into(), data, properties, timestamp: 0 })
    }

    /// `None` for the types that stand for having no schema.
    pub fn from_wire(schema: Option<&commands::Schema>) -> Result<Option<SchemaRecord>> {
        let Some(schema) = schema.filter(|schema| schema.kind > 0) else { return Ok(None) };
        match TYPE_NAMES.split(' ').nth(schema.kind as usize).unwrap_or("?") {
            "AUTO_CONSUME" => Ok(None),
            kind => SchemaRecord::new(kind, schema.data.clone(), commands::to_map(schema.properties.clone())).map(Some),
        }
    }

    pub fn into_wire(self, topic: &TopicName) -> commands::Schema {
        commands::Schema {
            name: topic.parent().local,
            kind: TYPE_NAMES.split(' ').position(|name| name == self.kind).unwrap_or(0) as i32,
            data: self.data,
            properties: self.properties.into_iter().map(|(key, value)| KeyValue { key, value }).collect(),
        }
    }
}

/// A version as clients carry it.
pub fn version_bytes(version: u64) -> Bytes {
    Bytes::copy_from_slice(&version.to_be_bytes())
}

fn key(topic: &TopicName, version: u64) -> String {
    format!("{}{version:06}", Scope::Topic(topic.parent()))
}

impl Broker {
    /// Oldest first, with the mark that a deletion leaves.
    fn schema_records(&self, topic: &TopicName) -> Vec<(u64, SchemaRecord)> {
        let records = self.catalogue().list::<SchemaRecord>(Scope::Topic(topic.parent()));
        records.into_iter().filter_map(|(version, record)| Some((version.parse().ok()?, record))).collect()
    }

    /// Oldest first.
    pub fn schemas(&self, topic: &TopicName) -> Vec<(u64, SchemaRecord)> {
        self.schema_records(topic).into_iter().filter(|(_, record)| record.kind != DELETED).collect()
    }

    /// The given version, or the latest.
    pub fn schema(&self, topic: &TopicName, version: Option<u64>) -> Result<(u64, SchemaRecord)> {
        let found = match version {
            Some(version) => self
                .catalogue()
                .get::<SchemaRecord>(key(topic, version))
                .filter(|record| record.kind != DELETED)
                .map(|record| (version, record)),
            None => self.schemas(topic).pop(),
        };
        found.ok_or_else(|| Refusal::not_found(format!("Schema not found for {topic}")))
    }

    pub fn schema_version(&self, topic: &TopicName, schema: &SchemaRecord) -> Option<u64> {
        schema_rules::find_same(&self.schemas(topic), schema)
    }

    pub fn schema_strategy(&self, topic: &TopicName) -> Compatibility {
        self.applied_policies(topic).schema_compatibility.unwrap_or(Compatibility::Full)
    }

    pub fn validate_schema(&self, schema: &SchemaRecord) -> Result<()> {
        if self.services.settings.allows_legacy_json_schemas && schema_rules::is_legacy_json(schema) {
            return Ok(());
        }
        schema_rules::validate(schema)
            .map_err(|why| Refusal::invalid_schema(format!("Invalid schema definition: {why}")))
    }

    /// Whether `schema` may follow the topic's versions.
    pub fn check_schema(&self, topic: &TopicName, schema: &SchemaRecord, strategy: Compatibility) -> Result<()> {
        schema_rules::check(strategy, &self.schemas(topic), schema)
            .map_err(|why| Refusal::incompatible_schema(format!("the schema does not fit those of {topic}: {why}")))
    }

    /// The version of this definition, which is added if it is new, valid and allowed by `strategy`.
    pub fn register_schema(&self, topic: &TopicName, schema: SchemaRecord, strategy: Compatibility) -> Result<u64> {
        if self.schema_version(topic, &schema).is_none() {
            self.validate_schema(&schema)?;
        }
        self.add_schema(topic, schema, strategy)
    }

    fn add_schema(&self, topic: &TopicName, schema: SchemaRecord, strategy: Compatibility) -> Result<u64> {
        let _structure = self.structure.lock();
        self.namespace(&topic.namespace)?;
        if let Some(version) = self.schema_version(topic, &schema) {
            return Ok(version);
        }
        self.check_schema(topic, &schema, strategy)?;
        let records = self.schema_records(topic);
        let version = records.last().map_or(0, |(last, _)| last + 1);
        if records.len() >= VERSIONS_MAX {
            return Err(Refusal::incompatible_schema(format!(
                "{topic} has reached the limit of {VERSIONS_MAX} schema versions"
            )));
        }
        self.catalogue()
            .put(key(topic, version), &SchemaRecord { timestamp: self.services.clock.now().wall, ..schema });
        Ok(version)
    }

    /// Registers a schema for someone who may only produce.
    fn offer_schema(&self, topic: &TopicName, schema: SchemaRecord) -> Result<u64> {
        if self.applied_policies(topic).schema_auto_update == Some(false)
            && self.schema_version(topic, &schema).is_none()
        {
            return Err(Refusal::incompatible_schema(format!(
                "{topic} does not have this schema, and producers may not add one"
            )));
        }
        self.register_schema(topic, schema, self.schema_strategy(topic))
    }

    /// The version that a producer is to put on its messages; empty if it has no schema.
    pub fn producer_schema(&self, topic: &TopicName, schema: Option<&commands::Schema>) -> Result<Bytes> {
        match SchemaRecord::from_wire(schema)? {
            None if self.applied_policies(topic).schema_required == Some(true) && !self.schemas(topic).is_empty() => {
                Err(Refusal::incompatible_schema(format!("producers on {topic} must have a schema")))
            }
            None => Ok(Bytes::new()),
            Some(schema) => self.offer_schema(topic, schema).map(version_bytes),
        }
    }

    /// A consumer's schema has to fit the topic's. It becomes the first only on a topic that is unused,
    /// since it says nothing of the messages of producers without a schema.
    pub fn consumer_schema(&self, handle: &TopicHandle, schema: Option<&commands::Schema>) -> Result<()> {
        let Some(schema) = SchemaRecord::from_wire(schema)? else { return Ok(()) };
        let (topic, strategy) = (&handle.name, self.schema_strategy(&handle.name));
        let has_schema = !self.schemas(topic).is_empty();
        if !has_schema && handle.peek(|topic| topic.is_unused_without_schema()) {
            return self.offer_schema(topic, schema).map(drop);
        }
        if strategy == Compatibility::AlwaysCompatible {
            return Ok(());
        }
        if !has_schema {
            return Err(Refusal::incompatible_schema(format!(
                "{topic} is in use without a schema, so a consumer cannot have one"
            )));
        }
        if self.schema_version(topic, &schema).is_none() {
            self.validate_schema(&schema)?;
        }
        self.check_schema(topic, &schema, schema_rules::for_consumers(strategy))
    }

    /// Returns the version that was the latest, or 0 if there was none.
    pub fn delete_schemas(&self, topic: &TopicName) -> Result<u64> {
        let _structure = self.structure.lock();
        self.namespace(&topic.namespace)?;
        let Ok((latest, record)) = self.schema(topic, None) else { return Ok(0) };
        let mark = SchemaRecord { kind: DELETED.into(), data: Vec::new(), ..record };
        self.catalogue()
            .commit(self.without_schemas(Changes::default(), &topic.parent()).put(key(topic, latest), &mark));
        Ok(latest)
    }

    pub(super) fn without_schemas(&self, changes: Changes, topic: &TopicName) -> Changes {
        let own = self.schema_records(topic).into_iter().filter(|_| topic.partition_index().is_none());
        own.fold(changes, |changes, (version, _)| changes.remove::<SchemaRecord>(key(topic, version)))
    }

    /// Also those that were uploaded for topics that were never created.
    pub(super) fn without_schemas_in(&self, changes: Changes, namespace: &Namespace) -> Changes {
        let scope = Scope::Namespace(namespace.clone());
        let records = self.catalogue().list::<SchemaRecord>(&scope).into_iter();
        records.fold(changes, |changes, (rest, _)| changes.remove::<SchemaRecord>(format!("{scope}{rest}")))
    }

    /// Gives `to` the schema that has `version` on `from`, and returns its version there. A dead-letter
    /// topic takes any. A replay adds only what a producer could.
    pub(super) fn carry_schema(
        &self,
        from: &TopicName,
        to: &TopicName,
        version: &[u8],
        is_replay: bool,
    ) -> Result<Option<Bytes>> {
        let found =
            version.try_into().ok().and_then(|version| self.schema(from, Some(u64::from_be_bytes(version))).ok());
        let register = |(_, schema)| match is_replay {
            true => self.offer_schema(to, schema),
            false => self.add_schema(to, schema, Compatibility::AlwaysCompatible),
        };
        Ok(found.map(register).transpose()?.map(version_bytes))
    }
}
