//! Whether a schema is well formed, and whether one may follow another.

use apache_avro::schema_compatibility::SchemaCompatibility;
use bytes::{Buf, BufMut};
use serde_json::Value;

use super::schemas::SchemaRecord;
use crate::policy::Compatibility;

/// The types whose definition is an Avro schema, whatever their messages are encoded in.
fn is_described_in_avro(schema: &SchemaRecord) -> bool {
    matches!(&*schema.kind, "AVRO" | "JSON" | "PROTOBUF")
}

fn json(schema: &SchemaRecord) -> Result<Value, String> {
    serde_json::from_slice(&schema.data).map_err(|error| format!("it is not JSON: {error}"))
}

fn avro(schema: &SchemaRecord) -> Result<apache_avro::Schema, String> {
    super::avro::structure(&json(schema)?)
}

impl SchemaRecord {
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
}

pub fn validate(schema: &SchemaRecord) -> Result<(), String> {
    match &*schema.kind {
        "KEY_VALUE" => schema.key_and_value()?.iter().try_for_each(validate),
        "AVRO" => avro(schema).map(drop),
        // Older clients describe JSON in JSON Schema.
        "JSON" | "PROTOBUF" | "PROTOBUF_NATIVE" => json(schema).map(drop),
        _ => Ok(()),
    }
}

pub fn are_same(a: &SchemaRecord, b: &SchemaRecord) -> bool {
    let part_types = |schema: &SchemaRecord| schema.key_and_value().ok().map(|parts| parts.map(|part| part.kind));
    let same_data = a.data == b.data || is_described_in_avro(a) && json(a).is_ok_and(|a| Ok(a) == json(b));
    a.kind == b.kind && same_data && (a.kind != "KEY_VALUE" || part_types(a) == part_types(b))
}

fn can_read(reader: &SchemaRecord, writer: &SchemaRecord) -> Result<(), String> {
    if reader.kind != writer.kind {
        return Err(format!("one has the type {} and the other {}", reader.kind, writer.kind));
    }
    match &*reader.kind {
        _ if are_same(reader, writer) => Ok(()),
        _ if is_described_in_avro(reader) => {
            SchemaCompatibility::can_read(&avro(writer)?, &avro(reader)?).map_err(|error| error.to_string())
        }
        "KEY_VALUE" => reader
            .key_and_value()?
            .iter()
            .zip(&writer.key_and_value()?)
            .try_for_each(|(reader, writer)| can_read(reader, writer)),
        "PROTOBUF_NATIVE" if json(reader)?["rootMessageTypeName"] != json(writer)?["rootMessageTypeName"] => {
            Err("the root message differs".into())
        }
        _ => Ok(()),
    }
}

/// Checks `new` against the `earlier` versions, oldest first.
pub fn check(strategy: Compatibility, earlier: &[SchemaRecord], new: &SchemaRecord) -> Result<(), String> {
    use Compatibility::*;
    let is_transitive = matches!(strategy, BackwardTransitive | ForwardTransitive | FullTransitive);
    earlier.iter().rev().take(if is_transitive { usize::MAX } else { 1 }).try_for_each(|old| match strategy {
        AlwaysCompatible => Ok(()),
        AlwaysIncompatible => Err("the strategy ALWAYS_INCOMPATIBLE allows no change".into()),
        Backward | BackwardTransitive => can_read(new, old),
        Forward | ForwardTransitive => can_read(old, new),
        Full | FullTransitive => can_read(new, old).and_then(|()| can_read(old, new)),
    })
}
