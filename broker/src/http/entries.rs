//! Single entries and message ids: peeking, examining and finding by time.

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::response::IntoResponse;
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use cursor::Position;
use ledger::Row;
use percent_encoding::{CONTROLS, percent_encode};
use serde_json::json;

use super::request::{Call, Reply, json};
use super::{Routes, TOPIC};
use crate::clock::timestamp;
use crate::refusal::Refusal;
use crate::storage::RowExt;
use crate::topic::Start;
use crate::wire::commands::MessageId;
use crate::wire::message::Entry;

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{TOPIC}/subscription/{{subscription}}/position/{{position}}"), get(peek))
        .route(&format!("{TOPIC}/ledger/{{ledger}}/entry/{{entry}}"), get(by_id))
        .route(&format!("{TOPIC}/examinemessage"), get(examine))
        .route(
            &format!("{TOPIC}/lastMessageId"),
            get(async |call: Call| id(&call, &call.topic()?.peek(|topic| topic.last_id(0, false)))),
        )
        .route(&format!("{TOPIC}/messageid/{{time}}"), get(by_time))
}

fn id(call: &Call, id: &MessageId) -> Reply {
    let mut reply = json!({ "ledgerId": id.ledger, "entryId": id.entry, "partitionIndex": call.topic_name()?.partition_index().map_or(-1, i64::from) });
    id.batch_index.filter(|&index| index >= 0).into_iter().for_each(|index| reply["batchIndex"] = index.into());
    json(reply)
}

async fn by_time(call: Call) -> Reply {
    let start = Start::PublishedAt(call.part("time")?);
    let row = call.topic()?.peek(|topic| topic.row_from(topic.resolve(start)));
    id(&call, &row.ok_or_else(|| Refusal::not_found("Message not found"))?.at().into())
}

async fn peek(call: Call) -> Reply {
    let nth = call.part::<u64>("position")?.checked_sub(1).ok_or_else(|| Refusal::invalid("positions count from 1"))?;
    let (row, open) = call.topic()?.with(|topic| topic.peek(call.subscription()?, nth))?;
    let open = open.map(|open| [("x-ebbline-ack-set", json!(open.words()).to_string())]);
    Ok((open, raw(&call, row).await?).into_response())
}

async fn by_id(call: Call) -> Reply {
    let position = Position::new(call.part("ledger")?, call.part("entry")?);
    let row = call.topic()?.peek(|topic| topic.row_from(position));
    raw(&call, row.filter(|row| row.at() == position)).await
}

async fn examine(call: Call) -> Reply {
    let from_end = call.query::<String>("initialPosition")?.is_none_or(|position| position != "earliest");
    let nth = call.query::<u64>("messagePosition")?.unwrap_or(1).max(1) - 1;
    let row = call.topic()?.peek(|topic| topic.examine(nth, from_end));
    raw(&call, Some(row.ok_or_else(|| Refusal::precondition("Could not examine messages: the topic has too few"))?))
        .await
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
async fn raw(call: &Call, row: Option<Row>) -> Reply {
    let row = row.ok_or_else(|| Refusal::not_found("Message not found"))?;
    let entry = Entry::parse(call.broker.store().read_one(row.position).await?).map_err(Refusal::storage)?;
    let (metadata, body) = (&entry.metadata, entry.unpacked().unwrap_or_else(|| entry.payload.clone()));
    let text = |bytes: &[u8]| percent_encode(bytes, CONTROLS).to_string();
    let fields = [
        ("message-id", Some(row.at().to_string())),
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
