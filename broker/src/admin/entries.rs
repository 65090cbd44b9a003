//! Single entries and message ids: peeking, examining and finding by time.

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::response::IntoResponse;
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};

use cursor::Position;

use percent_encoding::{CONTROLS, percent_encode};
use serde_json::json;

use super::request::{Call, Reply, json};
use super::routes::{Routes, TOPIC};
use crate::model::ids::MessageRef;
use crate::model::refusal::Refusal;
use crate::model::time::Wall;
use crate::node::requests::{Find, Found, ReadEntry};
use crate::wire::message::Entry;

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{TOPIC}/subscription/{{subscription}}/position/{{position}}"), get(peek))
        .route(&format!("{TOPIC}/ledger/{{ledger}}/entry/{{entry}}"), get(by_id))
        .route(&format!("{TOPIC}/examinemessage"), get(examine))
        .route(&format!("{TOPIC}/lastMessageId"), get(last_id))
        .route(&format!("{TOPIC}/messageid/{{time}}"), get(by_time))
}

fn not_found() -> Refusal {
    Refusal::not_found("Message not found")
}

fn id(call: &Call, found: Option<Found>) -> Reply {
    let id = found.map(|found| found.id);
    let (ledger, entry) =
        id.map_or((-1, -1), |MessageRef(position, _)| (position.ledger as i64, i64::from(position.entry)));
    let partition = call.topic_name()?.partition_index().map_or(-1, i64::from);
    let mut reply = json!({ "ledgerId": ledger, "entryId": entry, "partitionIndex": partition });
    if let Some(MessageRef(_, Some(index))) = id {
        reply["batchIndex"] = index.into();
    }
    json(reply)
}

async fn last_id(call: Call) -> Reply {
    id(&call, call.ask(Find::Last).await?)
}

async fn by_time(call: Call) -> Reply {
    let found = call.ask(Find::PublishedAt(Wall(call.part("time")?))).await?;
    id(&call, Some(found.ok_or_else(not_found)?))
}

async fn peek(call: Call) -> Reply {
    let nth = call.part::<u64>("position")?.checked_sub(1).ok_or_else(|| Refusal::invalid("positions count from 1"))?;
    let found = call.ask(Find::InBacklog { subscription: call.subscription()?.into(), nth }).await?;
    let Found { id: MessageRef(position, _), open } = found.ok_or_else(not_found)?;
    let open = open.map(|open| [("x-ebbline-ack-set", json!(open).to_string())]);
    Ok((open, raw(&call, position).await?).into_response())
}

async fn by_id(call: Call) -> Reply {
    raw(&call, Position::new(call.part("ledger")?, call.part("entry")?)).await
}

async fn examine(call: Call) -> Reply {
    let from_end = call.query::<String>("initialPosition")?.is_none_or(|position| position != "earliest");
    let nth = call.query::<u64>("messagePosition")?.unwrap_or(1).max(1) - 1;
    let found = call.ask(Find::Stored { nth, from_end }).await?.map(|found| found.id.0);
    raw(&call, found.ok_or_else(|| Refusal::precondition("Could not examine messages: the topic has too few"))?).await
}

/// JSON in plain ASCII, which is all that a header can carry.
fn ascii_json(value: &serde_json::Value) -> String {
    let escape = |c: char| {
        if (' '..='~').contains(&c) {
            c.into()
        } else {
            c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect::<String>()
        }
    };
    value.to_string().chars().map(escape).collect()
}

/// The payload as the body, uncompressed where possible, and the metadata in headers.
async fn raw(call: &Call, position: Position) -> Reply {
    let entry = Entry::parse(call.ask(ReadEntry { position }).await?).map_err(Refusal::storage)?;
    let timestamp = |ms: u64| Wall(ms).to_string();
    let (metadata, body) = (&entry.metadata, entry.unpacked().unwrap_or_else(|| entry.payload.clone()));
    let text = |bytes: &[u8]| percent_encode(bytes, CONTROLS).to_string();
    let fields = [
        ("message-id", Some(position.to_string())),
        ("publish-time", Some(timestamp(metadata.publish_time))),
        ("event-time", metadata.event_time.filter(|&time| time > 0).map(timestamp)),
        ("deliver-at-time", metadata.deliver_at.map(|time| timestamp(time.max(0) as u64))),
        ("producer-name", Some(text(&metadata.producer_name))),
        ("sequence-id", Some((metadata.sequence_id as i64).to_string())),
        ("partition-key", metadata.key.as_deref().map(text)),
        ("partition-key-b64-encoded", metadata.key_is_base64.map(|is| is.to_string())),
        ("base64-ordering-key", metadata.ordering_key.as_ref().map(|key| BASE64_STANDARD.encode(key))),
        (
            "base64-schema-version-b64encoded",
            metadata.schema_version.as_ref().map(|version| BASE64_STANDARD.encode(version)),
        ),
        ("num-batch-message", metadata.batch_size.map(|size| size.to_string())),
        ("batch-size", metadata.batch_size.map(|_| body.len().to_string())),
        ("null-value", metadata.null_value.map(|is| is.to_string())),
        ("is-encrypted", (!metadata.encryption_keys.is_empty()).then(|| "true".into())),
        ("property", (!metadata.properties.is_empty()).then(|| ascii_json(&json!(metadata.property_map())))),
    ];
    let mut headers =
        HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"))]);
    for (name, value) in fields {
        if let (Ok(name), Some(Ok(value))) =
            (HeaderName::try_from(format!("x-pulsar-{name}")), value.map(HeaderValue::try_from))
        {
            headers.insert(name, value);
        }
    }
    Ok((headers, super::spelling::exact_case().await, body).into_response())
}
