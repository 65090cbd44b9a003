//! Messages as JSON: a page of a backlog, and one whole message.

use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cursor::{AckSet, Position};
use serde_json::{Value, json};

use super::request::{Call, Reply, json};
use super::routes::{OWN_SUBSCRIPTION, OWN_TOPIC, Routes};
use crate::model::ids::MessageRef;
use crate::model::refusal::{Refusal, Result, is_not_found};
use crate::node::requests::{ListBacklog, ReadEntry, ReadMessage};
use crate::wire::message::{Entry, text};

/// A backlog's page has this much of each payload.
const PREVIEW_BYTES: usize = 256;
/// A page ends early once its keys reach this size.
const KEY_BYTES_MAX: usize = 16 << 20;

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{OWN_SUBSCRIPTION}/backlog"), get(backlog))
        .route(&format!("{OWN_TOPIC}/messages/{{id}}"), get(one))
}

/// With at most `payload_bytes` of its payload.
pub fn describe(id: MessageRef, message: &Entry, payload_bytes: usize) -> Value {
    let (metadata, unpacked) = (&message.metadata, message.unpacked());
    let payload = unpacked.as_ref().unwrap_or(&message.payload);
    let size = metadata.chunk().and(metadata.chunked_size).map_or(payload.len(), |size| size.max(0) as usize);
    json!({
        "id": id.to_string(),
        "time": metadata.publish_time,
        "producer": text(&metadata.producer_name),
        "key": metadata.key_text(),
        "properties": metadata.property_map(),
        "size": size,
        // Encrypted, or too large to unpack.
        "isPacked": unpacked.is_none() || metadata.batch_size.is_some(),
        "payloadBase64": BASE64_STANDARD.encode(&payload[..payload.len().min(payload_bytes)]),
    })
}

/// `found` has the replies to [`ReadMessage`] of the topics that have it.
pub fn whole(id: MessageRef, found: impl IntoIterator<Item = Bytes>) -> Reply {
    let entry = found.into_iter().next().ok_or_else(|| Refusal::not_found(format!("there is no message {id}")))?;
    json(describe(id, &Entry::parse(entry).map_err(Refusal::storage)?, usize::MAX))
}

async fn one(call: Call) -> Reply {
    let id = call.text("id").parse()?;
    whole(id, call.gather(ReadMessage { id, letter_of: None }).await?.into_iter().map(|(_, entry)| entry))
}

/// The first `count` messages of an entry that are unacknowledged and come after `after`.
fn rows_of(
    position: Position,
    entry: Result<Bytes>,
    open: Option<AckSet>,
    after: Option<MessageRef>,
    count: usize,
) -> Vec<Value> {
    let is_next = |index| Some(MessageRef(position, index)) > after;
    let messages = match entry.and_then(|entry| Entry::parse(entry).map_err(Refusal::storage)) {
        Ok(entry) => entry.into_messages(),
        // A damaged entry must not hide those after it.
        Err(refusal) => {
            return Vec::from_iter(
                is_next(None).then(|| json!({ "id": position.to_string(), "error": refusal.reason })),
            );
        }
    };
    let is_open = |index: Option<u32>| open.as_ref().zip(index).is_none_or(|(open, index)| open.contains(index));
    let wanted = messages.iter().filter(|(index, _)| is_open(*index) && is_next(*index)).take(count);
    let row = |(index, message): &(Option<u32>, Entry)| {
        let mut row = describe(MessageRef(position, *index), message, PREVIEW_BYTES);
        // They can be as large as a payload.
        row.as_object_mut().and_then(|fields| fields.remove("properties"));
        row
    };
    wanted.map(row).collect()
}

async fn backlog(call: Call) -> Reply {
    let (after, limit) = (call.query::<MessageRef>("after")?, call.page_size()?);
    let (subscription, start) = (call.subscription()?.to_owned(), after.map_or(Position::MIN, |after| after.0));
    // The first entry may have nothing left to show, and one more message tells whether there is a next page.
    let pages = call.gather(ListBacklog { subscription, start, limit: limit + 2 }).await?;
    if pages.is_empty() {
        return Err(Refusal::no_subscription(format!("{} has no such subscription", call.topic_name()?)));
    }
    let (mut total, mut entries) = (0, Vec::new());
    for (topic, (count, page)) in pages {
        total += count;
        entries.extend(page.into_iter().map(|(position, open)| (position, open, topic.clone())));
    }
    entries.sort_by_key(|(position, ..)| *position);
    let (mut rows, mut key_bytes, mut is_cut) = (Vec::new(), 0, false);
    for (position, open, topic) in entries.into_iter().take(limit + 2) {
        is_cut = key_bytes >= KEY_BYTES_MAX;
        if is_cut || rows.len() > limit {
            break;
        }
        let entry = call.node.router.ask(&topic, ReadEntry { position }).await;
        if !is_not_found(&entry) {
            let open = open.map(|words| AckSet::from_words(words.iter().copied(), words.len() as u32 * u64::BITS));
            let more = rows_of(position, entry, open, after, limit + 1 - rows.len());
            key_bytes += more.iter().filter_map(|row| row["key"].as_str()).map(str::len).sum::<usize>();
            rows.extend(more);
        }
    }
    let has_more = is_cut || rows.len() > limit;
    rows.truncate(limit);
    json(json!({ "total": total, "next": rows.last().map(|row| &row["id"]), "hasMore": has_more, "messages": rows }))
}
