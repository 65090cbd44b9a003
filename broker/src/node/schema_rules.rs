//! Whether a schema is well formed, and whether one may follow another.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use super::avro;
use super::schema_record::SchemaRecord;
use crate::model::policy::Compatibility;

/// The types whose definition is an Avro schema, whatever their messages are encoded in.
fn is_described_in_avro(schema: &SchemaRecord) -> bool {
    matches!(&*schema.kind, "AVRO" | "JSON" | "PROTOBUF")
}

/// How clients before Pulsar 2.1 described JSON.
pub fn is_legacy_json(schema: &SchemaRecord) -> bool {
    let is_json_schema = |json: Value| json["type"] == "object";
    schema.kind == "JSON" && serde_json::from_slice(&schema.data).is_ok_and(is_json_schema)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NativeProtobuf {
    file_descriptor_set: String,
    root_message_type_name: String,
    root_file_descriptor_name: String,
}

#[derive(Message)]
struct FileDescriptorSet {
    #[prost(message, repeated, tag = 1)]
    files: Vec<FileDescriptor>,
}

#[derive(Message)]
struct FileDescriptor {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    package: String,
    #[prost(message, repeated, tag = 4)]
    messages: Vec<MessageDescriptor>,
}

#[derive(Message)]
struct MessageDescriptor {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, repeated, tag = 3)]
    nested: Vec<MessageDescriptor>,
}

impl FileDescriptor {
    /// `name` may start with the package, and may lead to a nested message.
    fn has_message(&self, name: &str) -> bool {
        let path = name.strip_prefix(&format!("{}.", self.package)).unwrap_or(name);
        let mut messages = &self.messages;
        for part in path.split('.') {
            match messages.iter().find(|message| message.name == part) {
                Some(message) => messages = &message.nested,
                None => return false,
            }
        }
        true
    }
}

/// The name of the message that a PROTOBUF_NATIVE schema describes.
fn root_message(schema: &SchemaRecord) -> Result<String, String> {
    let native: NativeProtobuf = serde_json::from_slice(&schema.data).map_err(|error| error.to_string())?;
    let descriptors = BASE64_STANDARD.decode(&native.file_descriptor_set).ok();
    let set = descriptors.and_then(|bytes| FileDescriptorSet::decode(&*bytes).ok());
    let files = set.ok_or("its descriptors are unreadable")?.files;
    let Some(file) = files.iter().find(|file| file.name == native.root_file_descriptor_name) else {
        return Err(format!("it has no descriptor for {:?}", native.root_file_descriptor_name));
    };
    if !file.has_message(&native.root_message_type_name) {
        return Err(format!("{:?} has no message {:?}", file.name, native.root_message_type_name));
    }
    Ok(native.root_message_type_name)
}

pub fn validate(schema: &SchemaRecord) -> Result<(), String> {
    match &*schema.kind {
        "KEY_VALUE" => schema.key_and_value()?.iter().try_for_each(validate),
        "AVRO" if avro::Schema::parse(&schema.data)?.is_union() => Err("an AVRO schema cannot be a union".into()),
        "AVRO" | "NONE" | "BYTES" | "EXTERNAL" => Ok(()),
        "JSON" | "PROTOBUF" => avro::Schema::parse(&schema.data).map(drop),
        "PROTOBUF_NATIVE" => root_message(schema).map(drop),
        "AUTO_CONSUME" => Err("AUTO_CONSUME exists only within a client".into()),
        // What the Python client writes for no definition.
        "STRING" if schema.data == b"null" => Ok(()),
        _ if schema.data.is_empty() => Ok(()),
        primitive => Err(format!("the type {primitive} takes no definition")),
    }
}

fn have_same_bytes(a: &SchemaRecord, b: &SchemaRecord) -> bool {
    let part_types = |schema: &SchemaRecord| schema.key_and_value().ok().map(|parts| parts.map(|part| part.kind));
    a.kind == b.kind && a.data == b.data && (a.kind != "KEY_VALUE" || part_types(a) == part_types(b))
}

/// The version among `stored` that is the same schema as `new`.
pub fn find_same(stored: &[(u64, SchemaRecord)], new: &SchemaRecord) -> Option<u64> {
    let in_other_words = || {
        let parsed = avro::Schema::parse(&new.data).ok().filter(|_| is_described_in_avro(new))?;
        let is_same = |old: &SchemaRecord| avro::Schema::parse(&old.data).is_ok_and(|old| old.is_same_as(&parsed));
        stored.iter().find(|(_, old)| old.kind == new.kind && is_same(old))
    };
    stored.iter().find(|(_, old)| have_same_bytes(old, new)).or_else(in_other_words).map(|(version, _)| *version)
}

/// A definition that cannot be read sets no condition. A new one has been validated, so this is a
/// legacy one, or one that an earlier release let in and that must not lock correct clients out.
fn can_read(reader: &SchemaRecord, writer: &SchemaRecord) -> Result<(), String> {
    if reader.kind != writer.kind {
        return Err(format!("one has the type {} and the other {}", reader.kind, writer.kind));
    }
    match &*reader.kind {
        _ if is_described_in_avro(reader) => {
            match (avro::Schema::parse(&reader.data), avro::Schema::parse(&writer.data)) {
                (Ok(reader), Ok(writer)) => reader.can_read(&writer),
                _ => Ok(()),
            }
        }
        "KEY_VALUE" => {
            let (readers, writers) = (reader.key_and_value()?, writer.key_and_value()?);
            readers.iter().zip(&writers).try_for_each(|(reader, writer)| can_read(reader, writer))
        }
        "PROTOBUF_NATIVE" => match (root_message(reader), root_message(writer)) {
            (Ok(read), Ok(written)) if read != written => Err("the root message differs".into()),
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

/// Checks `new` against the `earlier` versions, oldest first.
pub fn check(strategy: Compatibility, earlier: &[(u64, SchemaRecord)], new: &SchemaRecord) -> Result<(), String> {
    use Compatibility::*;
    let is_transitive = matches!(strategy, BackwardTransitive | ForwardTransitive | FullTransitive);
    earlier.iter().rev().take(if is_transitive { usize::MAX } else { 1 }).try_for_each(|(_, old)| match strategy {
        AlwaysCompatible => Ok(()),
        AlwaysIncompatible if have_same_bytes(old, new) => Ok(()),
        AlwaysIncompatible => Err("the strategy ALWAYS_INCOMPATIBLE allows no change".into()),
        Backward | BackwardTransitive => can_read(new, old),
        Forward | ForwardTransitive => can_read(old, new),
        Full | FullTransitive => can_read(new, old).and_then(|()| can_read(old, new)),
    })
}

/// What Pulsar asks of a consumer where producers follow `strategy`: mostly just to read the latest version.
pub fn for_consumers(strategy: Compatibility) -> Compatibility {
    use Compatibility::*;
    match strategy {
        Backward | Forward | ForwardTransitive | Full => Backward,
        BackwardTransitive | FullTransitive | AlwaysCompatible | AlwaysIncompatible => strategy,
    }
}
