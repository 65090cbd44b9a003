//! How a message becomes a dead letter, and a dead letter a message again.

use cursor::AckSet;

use crate::model::ids::MessageRef;
use crate::model::name::TopicName;
use crate::model::named::Named;
use crate::model::policy::Reason;
use crate::model::tags;
use crate::model::time::Wall;
use crate::shard::describe::{self, REPLAYS_PROPERTY};
use crate::topic::Outgoing;
use crate::wire::message::{Entry, Metadata, text};

/// The most entries that are moved, or looked at, in one go.
pub const ENTRIES_PER_COMMIT: usize = 512;

pub const REAL_TOPIC: &str = "REAL_TOPIC";
const REAL_SUBSCRIPTION: &str = "REAL_SUBSCRIPTION";
pub const ORIGIN_ID: &str = "ORIGIN_MESSAGE_ID";
pub const REASON: &str = "DLQ_REASON";
pub const REDELIVERY_COUNT: &str = "DLQ_REDELIVERY_COUNT";
const ORIGIN_PUBLISH_TIME: &str = "DLQ_ORIGIN_PUBLISH_TIME";
const TIME: &str = "DLQ_TIME";
/// On a batch that could not be opened: the messages in it that failed.
const FAILED_INDEXES: &str = "DLQ_FAILED_INDEXES";
const FAILED_INDEXES_MAX: usize = 1000;

/// The unacknowledged messages of an entry. It stays as it is if it cannot be opened, if a message
/// unpacks to more than consumers take, or if all together would not fit one commit.
pub fn open_messages(
    entry: Entry,
    open: Option<&AckSet>,
    message_bytes_max: usize,
    transfer_bytes: usize,
) -> Vec<(Option<u32>, Entry)> {
    let mut messages = entry.clone().into_messages();
    messages.retain(|(index, _)| open.zip(*index).is_none_or(|(open, index)| open.contains(index)));
    let is_oversized = messages.iter().any(|(_, message)| message.payload.len() > message_bytes_max);
    let bytes = messages.iter().map(|(_, message)| weight(message)).sum::<usize>();
    if is_oversized || bytes > 8 * transfer_bytes { vec![(None, entry)] } else { messages }
}

/// The most that a message takes in a batch of the store once it is a letter.
pub fn weight(message: &Entry) -> usize {
    const ADDED_PROPERTIES_BYTES: usize = 512;
    ledger::Batch::entry_bytes(
        prost::Message::encoded_len(&message.metadata) + message.payload.len() + ADDED_PROPERTIES_BYTES,
    )
}

/// Makes an entry a new one: due at once, and not to be mixed up with the chunks that it came from.
pub fn renew(metadata: &mut Metadata, came_from: &str) {
    metadata.deliver_at = None;
    if let Some(uuid) = &mut metadata.uuid {
        *uuid = format!("{:x}", tags::hash(format!("{}/{came_from}", text(uuid)).as_bytes())).into();
    }
}

pub struct Death<'a> {
    pub topic: &'a TopicName,
    pub subscription: &'a str,
    pub reason: Reason,
    pub redelivery_count: u32,
    pub time: Wall,
}

pub fn make_letter(metadata: &mut Metadata, outgoing: &Outgoing, index: Option<u32>, death: &Death) {
    renew(metadata, death.subscription);
    metadata.set_property(REAL_TOPIC, death.topic);
    metadata.set_property(REAL_SUBSCRIPTION, death.subscription);
    metadata.set_property(ORIGIN_ID, MessageRef(outgoing.row.position, index));
    metadata.set_property(REASON, death.reason.name());
    metadata.set_property(REDELIVERY_COUNT, death.redelivery_count);
    metadata.set_property(ORIGIN_PUBLISH_TIME, metadata.publish_time);
    metadata.set_property(TIME, death.time.0);
    metadata.publish_time = death.time.0;
    if let Some(size) = metadata.batch_size {
        let open = outgoing.open.clone().unwrap_or_else(|| AckSet::full(size as u32));
        metadata.set_property(
            FAILED_INDEXES,
            open.indexes().take(FAILED_INDEXES_MAX).map(|index| index.to_string()).collect::<Vec<_>>().join(","),
        );
    }
}

pub fn unmake_letter(metadata: &mut Metadata, wall: Wall) {
    renew(metadata, REPLAYS_PROPERTY);
    let added =
        [REAL_TOPIC, REAL_SUBSCRIPTION, ORIGIN_ID, REASON, REDELIVERY_COUNT, ORIGIN_PUBLISH_TIME, TIME, FAILED_INDEXES];
    metadata.properties.retain(|property| !added.iter().any(|name| property.key == name));
    metadata.set_property(REPLAYS_PROPERTY, describe::replays(metadata).saturating_add(1));
    metadata.publish_time = wall.0;
}
