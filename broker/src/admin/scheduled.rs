//! Listing, cancelling and rescheduling delayed messages.

use std::collections::BTreeMap;

use axum::routing::{delete, get};

use serde::Deserialize;
use serde_json::json;

use super::request::{Call, Reply, json};
use super::routes::{OWN_TOPIC, Routes};
use crate::model::ids::MessageRef;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::node::requests::{ChangeSchedule, DueTime, ListScheduled, ReadKeys};
use crate::topic::{Affected, DueKey, Selector};

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{OWN_TOPIC}/scheduled"), get(list).delete(cancel).put(reschedule))
        .route(&format!("{OWN_TOPIC}/scheduled/{{id}}"), delete(cancel).put(reschedule))
}

/// Where a page starts. `after` is the last id of the page before, or that page's `next`, which
/// also has its time and so still works once that message is gone.
async fn page_start(call: &Call) -> Result<DueKey> {
    let Some(after) = call.query::<String>("after")? else { return Ok(DueKey::default()) };
    if let Some((id, time)) = after.split_once('@') {
        return Ok((Wall(time.parse().map_err(Refusal::invalid)?), id.parse::<MessageRef>()?.0));
    }
    let position = after.parse::<MessageRef>()?.0;
    match call.ask_each(DueTime { position }).await?.into_iter().flatten().next() {
        Some(due) => Ok((due, position)),
        None => Err(Refusal::not_found(format!("{position} is no longer scheduled; page with the reply's \"next\""))),
    }
}

async fn list(call: Call) -> Reply {
    let (after, limit) = (page_start(&call).await?, call.page_size()?);
    let pages = call.gather(ListScheduled { after, limit: limit + 1, key: call.query("key")? }).await?;
    let total: u64 = pages.iter().map(|(_, (count, _))| count).sum();
    let mut soonest = Vec::new();
    for (topic, (_, page)) in &pages {
        soonest.extend(page.iter().map(|&(due, position)| (due, position, topic.name.partition_index())));
    }
    soonest.sort();
    let has_more = soonest.len() > limit;
    soonest.truncate(limit);
    let mut keys = BTreeMap::new();
    for (topic, (_, page)) in &pages {
        let is_shown =
            |&&(due, position): &&DueKey| soonest.last().is_some_and(|last| (due, position) <= (last.0, last.1));
        let positions: Vec<_> = page.iter().filter(is_shown).map(|(_, position)| *position).collect();
        if !positions.is_empty() {
            let read = call.node.router.ask(topic, ReadKeys { positions: positions.clone() }).await?;
            keys.extend(positions.into_iter().zip(read));
        }
    }
    let mut messages = Vec::new();
    for (due, position, partition) in &soonest {
        let mut message = json!({ "id": position.to_string(), "deliverAt": due, "key": keys.get(position) });
        if let Some(index) = *partition {
            message["partition"] = index.into();
        }
        messages.push(message);
    }
    let next =
        soonest.last().filter(|_| soonest.len() == limit).map(|(due, position, _)| format!("{position}@{}", due.0));
    json(json!({ "total": total, "messages": messages, "next": next, "hasMore": has_more }))
}

fn selector(call: &Call) -> Result<Selector> {
    match (call.text("id"), call.query("key")?) {
        ("", Some(key)) => Ok(Selector::Key(key)),
        ("", None) if call.flag("all") => Ok(Selector::All),
        ("", None) => Err(Refusal::invalid("name a message by its id, or by ?key=, or all by ?all=true")),
        (id, _) => Ok(Selector::Id(id.parse::<MessageRef>()?.0)),
    }
}

async fn change(call: &Call, due: Option<Wall>) -> Result<Affected> {
    let mut total = Affected::default();
    for affected in call.ask_each(ChangeSchedule { selector: selector(call)?, due }).await? {
        total += affected;
    }
    Ok(total)
}

async fn cancel(call: Call) -> Reply {
    let affected = change(&call, None).await?;
    json(json!({ "cancelled": affected.changed, "alreadyDue": affected.already_due }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NewTime {
    deliver_at: i64,
}

async fn reschedule(call: Call) -> Reply {
    let NewTime { deliver_at } = call.body()?;
    let affected = change(&call, Some(Wall(deliver_at.max(0) as u64))).await?;
    json(json!({ "rescheduled": affected.changed, "alreadyDue": affected.already_due }))
}
