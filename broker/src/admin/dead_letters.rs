//! Listing, replaying and discarding dead letters.

use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::json;

use super::request::{Call, Reply, decode, json};
use super::routes::{OWN_SUBSCRIPTION, Routes};
use crate::model::policy::Reason;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::node::requests::SubscriptionProperties;
use crate::node::{Letter, LetterFilter};

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{OWN_SUBSCRIPTION}/dead-letters"), get(list))
        .route(&format!("{OWN_SUBSCRIPTION}/dead-letters/replay"), post(replay))
        .route(&format!("{OWN_SUBSCRIPTION}/dead-letters/discard"), post(discard))
}

/// An unknown field is refused: a misspelt filter would otherwise take every letter.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Order {
    ids: Option<Vec<String>>,
    key: Option<String>,
    reason: Option<Reason>,
    before: Option<Wall>,
    rate_per_second: Option<f64>,
    to_all: bool,
}

impl Order {
    fn filter(&self) -> Result<LetterFilter> {
        let ids = self.ids.as_ref().map(|ids| ids.iter().map(|id| id.parse()).collect()).transpose()?;
        Ok(LetterFilter { ids, key: self.key.clone(), reason: self.reason, before: self.before, replays_below: None })
    }
}

/// Letters outlive their subscription and topic, so those need exist only if there are none.
async fn origin(call: &Call) -> Result<Origin> {
    let name = call.topic_name()?;
    let origin = Origin::new(&name, call.subscription()?);
    if origin.topic != name && call.node.metadata.partitioned(&origin.topic).is_some() {
        return Err(Refusal::invalid(format!("all partitions share their dead letters, so name {}", origin.topic)));
    }
    call.node.letters.catch_up(&origin).await?;
    if call.node.letters.count(&origin).await? == 0 {
        call.ask_each(SubscriptionProperties { name: origin.subscription.clone() }).await?;
    }
    Ok(origin)
}

async fn list(call: Call) -> Reply {
    let reason = call.query::<String>("reason")?.map(|reason| decode(json!(reason))).transpose()?;
    let origin = origin(&call).await?;
    let filter = LetterFilter {
        key: call.query("key")?,
        reason,
        before: call.query("before")?.map(Wall),
        ..LetterFilter::default()
    };
    let letters = call.node.letters.list(&origin, filter, call.query("after")?, call.page_size()?).await?;
    let describe = |letter: &Letter| {
        let metadata = &letter.message.metadata;
        json!({
            "id": letter.id.to_string(),
            "originId": letter.origin_id(),
            "reason": letter.reason(),
            "redeliveryCount": letter.redelivery_count(),
            "time": metadata.publish_time,
            "key": metadata.key_text(),
            "properties": metadata.property_map(),
            "payloadBase64": BASE64_STANDARD.encode(letter.message.unpacked().as_ref().unwrap_or(&letter.message.payload)),
        })
    };
    let total = call.node.letters.count(&origin).await?;
    json(json!({ "total": total, "messages": letters.iter().map(describe).collect::<Vec<_>>() }))
}

async fn replay(call: Call) -> Reply {
    let order: Order = call.optional_body()?.unwrap_or_default();
    if order.rate_per_second.is_some_and(|rate| rate < 0.001) {
        return Err(Refusal::invalid("ratePerSecond must be above 0; leave it out for full speed"));
    }
    let origin = origin(&call).await?;
    let replayed = call.node.replayer.replay(&origin, &order.filter()?, order.rate_per_second, order.to_all).await?;
    json(json!({ "replayed": replayed }))
}

async fn discard(call: Call) -> Reply {
    let order: Order = call.optional_body()?.unwrap_or_default();
    let discarded = call.node.letters.discard(&origin(&call).await?, order.filter()?).await?;
    json(json!({ "discarded": discarded }))
}
