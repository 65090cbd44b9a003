//! Listing, replaying and discarding dead letters.

use axum::routing::{get, post};

use serde::Deserialize;
use serde_json::json;

use super::messages;
use super::request::{Call, Reply, decode, json};
use super::routes::{OWN_SUBSCRIPTION, Routes};
use crate::model::policy::Reason;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::node::requests::{ReadMessage, SubscriptionProperties};
use crate::node::{Letter, LetterFilter};

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{OWN_SUBSCRIPTION}/dead-letters"), get(list))
        .route(&format!("{OWN_SUBSCRIPTION}/dead-letters/{{id}}"), get(one))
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
    let origin = call.letter_origin(call.subscription()?)?;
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
    let letters = call.node.letters.list(&origin, filter.clone(), call.query("after")?, call.page_size()?).await?;
    let payload_bytes = call.query("payloadBytes")?.unwrap_or(usize::MAX);
    let describe = |letter: &Letter| {
        let mut row = messages::describe(letter.id, &letter.message, payload_bytes);
        row["originId"] = letter.origin_id().into();
        row["reason"] = letter.reason().into();
        row["redeliveryCount"] = letter.redelivery_count().into();
        row
    };
    // A page of large letters is short, so its length does not tell whether more follow.
    let last = letters.last().map(|letter| letter.id);
    let has_more = last.is_some() && !call.node.letters.list(&origin, filter, last, 1).await?.is_empty();
    let total = call.node.letters.count(&origin).await?;
    let mut page = json!({ "total": total, "messages": letters.iter().map(describe).collect::<Vec<_>>() });
    if has_more {
        page["next"] = last.map(|id| id.to_string()).into();
        page["hasMore"] = true.into();
    }
    json(page)
}

async fn one(call: Call) -> Reply {
    let (id, origin) = (call.text("id").parse()?, origin(&call).await?);
    let holders = call.node.directory.holders_of(&origin);
    let found = call.node.router.gather(&holders, ReadMessage { id, letter_of: Some(origin) }).await?;
    messages::whole(id, found.into_iter().map(|(_, entry)| entry))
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
