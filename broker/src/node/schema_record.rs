//! One version of a schema, as it is stored and as the wire carries it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::model::name::TopicName;
use crate::model::refusal::{Refusal, Result};
use crate::shard::storage::records::Record;
use crate::wire::commands::{self, KeyValue};

const SCHEMA_BYTES_MAX: usize = 1 << 20;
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

    /// The key's and the value's schema within a key-value one.
    pub fn key_and_value(&self) -> Result<[SchemaRecord; 2], String> {
        let mut data = &*self.data;
        let mut part = |name: &str| {
            let length = data.try_get_i32().ok()?.max(0) as usize;
            let kind = self
                .properties
                .get(&format!("{name}.schema.type"))
                .filter(|kind| *kind != "KEY_VALUE")
                .map_or("BYTES", |kind| kind);
            Some(SchemaRecord {
                kind: kind.into(),
                data: data.split_off(..length)?.to_vec(),
                properties: Default::default(),
                timestamp: 0,
            })
        };
        part("key").zip(part("value")).map(Into::into).ok_or_else(|| "it is not a key's schema and a value's".into())
    }

    pub fn join_key_and_value(parts: [Vec<u8>; 2]) -> Vec<u8> {
        parts.iter().fold(Vec::new(), |mut data, part| {
            data.put_i32(part.len() as i32);
            data.put_slice(part);
            data
        })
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
