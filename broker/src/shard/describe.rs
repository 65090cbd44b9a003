//! Takes from a message's metadata what policies need, so that a topic never parses a message.

use bytes::Bytes;

use crate::model::message::{Chunk, Description, NewEntry, Publish, SendId, Sequence};
use crate::model::name::NAME_BYTES_MAX;
use crate::model::refusal::{Refusal, Result};
use crate::model::tags;
use crate::model::time::Wall;
use crate::model::transaction::TransactionId;
use crate::wire::commands;
use crate::wire::message::{Entry, Metadata, text};

const OWN_TTL_PROPERTY: &str = "ebbline-ttl-ms";
pub const REPLAYS_PROPERTY: &str = "DLQ_REPLAY_COUNT";

/// The TTL in milliseconds that an unbatched message asks for. 0 asks for none.
fn own_ttl_ms(metadata: &Metadata) -> Result<Option<u64>> {
    let Some(text) = metadata.property(OWN_TTL_PROPERTY).filter(|_| metadata.messages() == 1) else { return Ok(None) };
    match text.trim().parse() {
        Ok(ms) => Ok(Some(ms).filter(|&ms| ms > 0)),
        Err(_) => Err(Refusal::invalid(format!("the property {OWN_TTL_PROPERTY} must be a number of milliseconds"))),
    }
}

pub fn replays(metadata: &Metadata) -> u32 {
    metadata.property(REPLAYS_PROPERTY).and_then(|count| count.parse().ok()).unwrap_or(0)
}

pub fn chunk(metadata: &Metadata) -> Option<Chunk> {
    let chunk = metadata.chunk()?;
    Some(Chunk { message: tags::hash(metadata.uuid()), index: chunk.index, is_last: chunk.is_last })
}

fn description(metadata: &Metadata, own_ttl_ms: Option<u64>) -> Description {
    let deliver_at = Wall(metadata.deliver_at().max(0) as u64);
    Description {
        batch_size: metadata.batch_size.map(|size| size as u32),
        publish_time: Wall(metadata.publish_time),
        slot: metadata.routing_key().map(|key| tags::slot(&key)),
        deliver_at,
        key_hash: metadata.key.as_deref().filter(|_| deliver_at > Wall(0)).map_or(0, tags::hash),
        own_ttl_ms,
        chunk: chunk(metadata),
        replays: replays(metadata),
        is_marker: metadata.marker_type.is_some(),
        is_encrypted: !metadata.encryption_keys.is_empty(),
        transaction: None,
    }
}

/// An entry that the broker has made, such as a dead letter.
pub fn own_entry(entry: &Entry) -> NewEntry {
    let own_ttl_ms = own_ttl_ms(&entry.metadata).unwrap_or_default();
    NewEntry { bytes: entry.encode(), description: description(&entry.metadata, own_ttl_ms) }
}

/// One that another shard has made.
pub fn transferred_entry(bytes: Bytes) -> Result<NewEntry> {
    let Entry { metadata, .. } = Entry::parse(bytes.clone()).map_err(Refusal::storage)?;
    Ok(NewEntry { bytes, description: description(&metadata, own_ttl_ms(&metadata).unwrap_or_default()) })
}

/// One that another broker had stored, with the sequence ids of its producer.
pub fn imported_entry(bytes: Bytes) -> Result<(NewEntry, Sequence)> {
    let Entry { metadata, .. } = Entry::parse(bytes.clone()).map_err(Refusal::invalid)?;
    let description = description(&metadata, own_ttl_ms(&metadata).unwrap_or_default());
    Ok((NewEntry { bytes, description }, original_sequence(&metadata)))
}

/// A send, with its checked entry or the reason why that cannot be taken.
pub fn send(
    command: &commands::Send,
    checked: Result<Bytes>,
    metadata: &Metadata,
    is_from_replicator: bool,
) -> Publish {
    let id = SendId { sequence_id: command.sequence_id, highest_sequence_id: command.highest_sequence_id };
    let bytes = match checked {
        Ok(checked) => checked,
        Err(refusal) => return Publish { id, sequence: Sequence::default(), entry: Err(refusal) },
    };
    let sequence = if is_from_replicator || metadata.replicated_from.is_some() {
        original_sequence(metadata)
    } else {
        let (lowest, highest) = (command.sequence_id as i64, metadata.highest_sequence_id() as i64);
        Sequence { origin: None, lowest, highest: highest.max(lowest).max(command.highest_sequence_id() as i64) }
    };
    let transaction = TransactionId::from_wire(command.transaction_high, command.transaction_low);
    let describe = |ttl| Description { transaction, ..description(metadata, ttl) };
    let entry = own_ttl_ms(metadata).map(|ttl| NewEntry { bytes, description: describe(ttl) });
    Publish { id, sequence, entry }
}

fn original_sequence(metadata: &Metadata) -> Sequence {
    let (name, lowest) = (text(&metadata.producer_name), metadata.sequence_id as i64);
    let name = if name.len() > NAME_BYTES_MAX { format!("{:x}", tags::hash(name.as_bytes())) } else { name };
    Sequence { origin: Some(name.into()), lowest, highest: lowest.max(metadata.highest_sequence_id() as i64) }
}
