//! Subscriptions: creating, deleting, and moving their cursors.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use cursor::{AckSet, Position};
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::{Call, Reply, decode_leniently, done, json};
use super::{OWN_TOPIC, Routes, TOPIC};
use crate::refusal::{Refusal, Result};
use crate::topic::Start;
use crate::wire::message::BATCH_MESSAGES_MAX;
use crate::wire::{SubscriptionType, position_after, position_from};

pub fn routes() -> Routes {
    let at = |route: &str| format!("{TOPIC}/subscription/{{subscription}}{route}");
    let delete = async |call: Call| {
        done(call.on_each(|topic| topic.delete_subscription(call.subscription()?, call.flag("force")))?)
    };
    let skip =
        async |call: Call| counted(call.topic()?.with(|topic| topic.skip(call.subscription()?, call.part("count")?))?);
    let clear = async |call: Call| {
        let subscription = Some(call.text("subscription")).filter(|name| !name.is_empty());
        counted(call.on_each(|topic| topic.clear_backlog(subscription))?.iter().sum())
    };
    Routes::new()
        .route(&format!("{TOPIC}/subscriptions"), get(list))
        .route(&at(""), put(create).delete(delete))
        .route(&at("/skip/{count}"), post(skip))
        .route(&at("/skip_all"), post(clear))
        .route(&format!("{OWN_TOPIC}/clear-backlog"), post(clear))
        .route(&at("/expireMessages/{seconds}"), post(expire_by_age))
        .route(&format!("{TOPIC}/all_subscription/expireMessages/{{seconds}}"), post(expire_by_age))
        .route(&at("/expireMessages"), post(expire_by_position))
        .route(&at("/resetcursor/{time}"), post(reset_by_time))
        .route(&at("/resetcursor"), post(reset_by_position))
        .route(&at("/properties"), get(properties).put(set_properties))
}

/// Pulsar's empty answer, with a header that says how many messages were affected.
pub fn counted(messages: u64) -> Reply {
    Ok((StatusCode::NO_CONTENT, [("X-Ebbline-Messages", messages)]).into_response())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Place {
    ledger_id: i64,
    entry_id: i64,
    batch_index: i32,
    #[serde(alias = "isExcluded")]
    excluded: bool,
    properties: Option<BTreeMap<String, String>>,
}

/// The earliest place, so that a body with a misspelt field skips nothing.
impl Default for Place {
    fn default() -> Place {
        Place { ledger_id: -1, entry_id: -1, batch_index: -1, excluded: false, properties: None }
    }
}

impl Place {
    fn latest() -> Place {
        Place { ledger_id: i64::MAX, entry_id: i64::MAX, ..Place::default() }
    }

    fn at(&self) -> Position {
        position_from(self.ledger_id, self.entry_id)
    }

    fn after(&self) -> Position {
        position_after(self.ledger_id, self.entry_id)
    }
}

async fn list(call: Call) -> Reply {
    json(call.on_each(|topic| Ok(topic.subscription_names()))?.into_iter().flatten().collect::<BTreeSet<_>>())
}

/// Creates the topic too, where a client could. `?type=` fixes the type of its consumers.
async fn create(call: Call) -> Reply {
    if call.flag("replicated") {
        return Err(Refusal::unsupported("replicated subscriptions are not supported by Ebbline"));
    }
    let (name, body) = (call.topic_name()?, call.optional_body::<Value>()?.unwrap_or(json!({})));
    let mut place: Place = decode_leniently(body.clone())?;
    if body.get("ledgerId").is_none() {
        place = Place { properties: place.properties, ..Place::latest() };
    }
    let (subscription, kind) = (call.subscription()?, call.query::<SubscriptionType>("type")?);
    if call.broker.partition_count(&name, true)? == 0 {
        call.broker.topic_for_client(&name, true)?;
    }
    let properties = place.properties.clone().unwrap_or_default();
    let outcomes = call.on_each(|topic| {
        Ok(topic.create_subscription(subscription, Start::At(place.at()), properties.clone(), kind))
    })?;
    done(outcomes.into_iter().reduce(Result::or).unwrap_or(Ok(()))?)
}

fn check_persistent(call: &Call) -> Result<()> {
    if call.is_persistent() { Ok(()) } else { Err(Refusal::unsupported("a non-persistent topic has no backlog")) }
}

async fn expire_by_age(call: Call) -> Reply {
    check_persistent(&call)?;
    let (ms, named) = (call.part::<u64>("seconds")?.saturating_mul(1000), call.text("subscription"));
    let counts = call.on_each(|topic| {
        let names = if named.is_empty() { topic.subscription_names() } else { vec![named.into()] };
        names.iter().map(|name| topic.expire_older_than(name, ms)).sum::<Result<u64>>()
    })?;
    counted(counts.iter().sum())
}

async fn expire_by_position(call: Call) -> Reply {
    check_persistent(&call)?;
    let place: Place = call.body()?;
    counted(call.topic()?.with(|topic| {
        topic.expire_before(call.subscription()?, if place.excluded { place.at() } else { place.after() })
    })?)
}

async fn reset_by_time(call: Call) -> Reply {
    let start = Start::PublishedAt(call.part::<i64>("time")?.max(0) as u64);
    done(call.on_each(|topic| topic.reset_cursor(call.subscription()?, start, &[]))?)
}

async fn reset_by_position(call: Call) -> Reply {
    let place: Place = call.body()?;
    // Any other id belongs to one partition.
    if place.ledger_id >= 0 && place.ledger_id != i64::MAX {
        call.topic()?;
    }
    let skipped = place.batch_index.clamp(-1, BATCH_MESSAGES_MAX - 2) + i32::from(place.excluded);
    let (start, open) = match u32::try_from(skipped) {
        Ok(skipped) if place.batch_index >= 0 => {
            let mut open = AckSet::full(BATCH_MESSAGES_MAX as u32);
            (0..skipped).for_each(|index| open.remove(index));
            (place.at(), open.words().to_vec())
        }
        _ => (if place.excluded { place.after() } else { place.at() }, Vec::new()),
    };
    done(call.on_each(|topic| topic.reset_cursor(call.subscription()?, Start::At(start), &open))?)
}

async fn properties(call: Call) -> Reply {
    json(call.on_each(|topic| topic.subscription_record(call.subscription()?))?.pop().unwrap_or_default().properties)
}

async fn set_properties(call: Call) -> Reply {
    let properties: BTreeMap<String, String> = call.optional_body()?.unwrap_or_default();
    done(call.on_each(|topic| topic.set_subscription_properties(call.subscription()?, properties.clone()))?)
}
