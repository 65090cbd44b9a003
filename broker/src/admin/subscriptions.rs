//! Subscriptions: creating, deleting, and moving their cursors.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use cursor::{AckSet, Position};
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::{Call, Reply, decode_leniently, done, json};
use super::routes::{OWN_TOPIC, Routes, TOPIC};
use crate::model::ids::{position_after, position_from};
use crate::model::refusal::{Refusal, Result};
use crate::model::subscription_type::SubscriptionType;
use crate::model::time::Wall;
use crate::node::requests::{
    AnalyzeBacklog, BytesFrom, Change, ExplainDelivery, ListSubscriptions, Stats, SubscriptionProperties,
};
use crate::shard::operations::Start;
use crate::wire::message::BATCH_MESSAGES_MAX;

pub fn routes() -> Routes {
    let at = |route: &str| format!("{TOPIC}/subscription/{{subscription}}{route}");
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
        .route(&at("/analyzeBacklog"), post(analyze_backlog))
        .route(&format!("{TOPIC}/backlogSize"), put(backlog_size))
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
    let names = call.ask_each(ListSubscriptions {}).await?;
    json(names.into_iter().flatten().collect::<BTreeSet<_>>())
}

async fn delete(call: Call) -> Reply {
    let (name, force) = (call.subscription()?, call.flag("force"));
    if !force && call.topics()?.len() > 1 {
        check_unused(&call, name).await?;
    }
    done(call.ask_each(Change::DeleteSubscription { name: name.into(), force }).await?)
}

/// A consumer on one partition must not leave the subscription deleted on the others.
async fn check_unused(call: &Call, name: &str) -> Result<()> {
    for (topic, (_, delivery)) in call.gather(ExplainDelivery { subscription: Some(name.into()) }).await? {
        if delivery.subscriptions.iter().any(|(_, subscription)| !subscription.consumers.is_empty()) {
            return Err(Refusal::in_use(format!(
                "Subscription {name:?} has active connected consumers on {}",
                topic.name
            )));
        }
    }
    Ok(())
}

async fn skip(call: Call) -> Reply {
    counted(call.ask(Change::Skip { subscription: call.subscription()?.into(), count: call.part("count")? }).await?)
}

async fn clear(call: Call) -> Reply {
    let counts = call.ask_each(Change::ClearBacklog { subscription: call.named("subscription") }).await?;
    counted(counts.iter().sum())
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
    match call.node.topics.partition_count(&name, true).await? as usize {
        0 => drop(call.node.topics.for_client(&name, true, crate::node::Place::Anywhere).await?),
        // A producer would bring a deleted partition back without the subscription.
        count if call.topics()?.len() < count => call.node.topics.create_missed_partitions(&name).await?,
        _ => {}
    }
    let (start, properties) = (place.at(), place.properties.unwrap_or_default());
    let create = Change::CreateSubscription { name: subscription.into(), start, properties, kind };
    let mut outcomes = call.node.router.ask_each(&call.topics()?, create).await;
    // Those partitions that have it already are no failure, unless that is all of them.
    if outcomes.iter().any(Result::is_ok) {
        outcomes.retain(|outcome| !outcome.as_ref().is_err_and(|refusal| refusal.status == StatusCode::CONFLICT));
    }
    done(outcomes.into_iter().collect::<Result<Vec<_>>>()?)
}

fn check_persistent(call: &Call) -> Result<()> {
    if call.is_persistent() { Ok(()) } else { Err(Refusal::unsupported("a non-persistent topic has no backlog")) }
}

async fn expire_by_age(call: Call) -> Reply {
    check_persistent(&call)?;
    let ms = call.part::<u64>("seconds")?.saturating_mul(1000);
    counted(call.ask_each(Change::ExpireOlder { subscription: call.named("subscription"), ms }).await?.iter().sum())
}

async fn expire_by_position(call: Call) -> Reply {
    check_persistent(&call)?;
    let place: Place = call.body()?;
    let end = if place.excluded { place.at() } else { place.after() };
    counted(call.ask(Change::ExpireBefore { subscription: call.subscription()?.into(), end }).await?)
}

async fn reset(call: &Call, start: Start, open: Vec<u64>) -> Reply {
    done(call.ask_each(Change::ResetCursor { subscription: call.subscription()?.into(), start, open }).await?)
}

async fn reset_by_time(call: Call) -> Reply {
    reset(&call, Start::PublishedAt(Wall(call.part::<i64>("time")?.max(0) as u64)), Vec::new()).await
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
            for index in 0..skipped {
                open.remove(index);
            }
            (place.at(), open.words().to_vec())
        }
        _ => (if place.excluded { place.after() } else { place.at() }, Vec::new()),
    };
    reset(&call, Start::At(start), open).await
}

/// There are no filters and no markers, so every entry is accepted.
async fn analyze_backlog(call: Call) -> Reply {
    let start = call.optional_body::<Place>()?.unwrap_or_default().at();
    let (entries, messages, ends) =
        call.ask(AnalyzeBacklog { subscription: call.subscription()?.into(), start }).await?;
    json(json!({
        "entries": entries,
        "messages": messages,
        "markerMessages": 0,
        "filterAcceptedEntries": entries,
        "filterAcceptedMessages": messages,
        "filterRejectedEntries": 0,
        "filterRejectedMessages": 0,
        "filterRescheduledEntries": 0,
        "filterRescheduledMessages": 0,
        "aborted": false,
        "firstMessageId": ends.map(|(first, _)| first.to_string()),
        "lastMessageId": ends.map(|(_, last)| last.to_string()),
    }))
}

/// The bytes from an id on. For the earliest id, as in Pulsar, those of the largest backlog.
async fn backlog_size(call: Call) -> Reply {
    match call.optional_body::<Place>()?.unwrap_or_default() {
        place if place.ledger_id >= 0 => json(call.ask(BytesFrom { start: place.at() }).await?),
        _ => json(&call.ask(Stats { without_publishers: true, without_consumers: true }).await?["backlogSize"]),
    }
}

async fn properties(call: Call) -> Reply {
    let mut found = call.ask_each(SubscriptionProperties { name: call.subscription()?.into() }).await?;
    json(found.pop().unwrap_or_default())
}

async fn set_properties(call: Call) -> Reply {
    let properties: BTreeMap<String, String> = call.optional_body()?.unwrap_or_default();
    done(call.ask_each(Change::SetSubscriptionProperties { name: call.subscription()?.into(), properties }).await?)
}
