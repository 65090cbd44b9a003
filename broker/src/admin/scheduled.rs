//! Listing, cancelling and rescheduling delayed messages.

use axum::routing::{delete, get};

use serde::Deserialize;
use serde_json::json;

use super::request::{Call, Reply, is_not_found, json};
use super::routes::{OWN_TOPIC, Routes};
use crate::model::ids::MessageRef;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::shard::operations;
use crate::topic::{Affected, DueKey, Selector};
use crate::wire::message::Entry;

/// Payloads are read, for their keys, this many at a time.
const ROWS_PER_READ: usize = 16;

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
    match call.inspect_each(|topic| Ok(topic.due_time(position))).await?.into_iter().flatten().next() {
        Some(due) => Ok((due, position)),
        None => Err(Refusal::not_found(format!("{position} is no longer scheduled; page with the reply's \"next\""))),
    }
}

async fn list(call: Call) -> Reply {
    let (after, limit) = (page_start(&call).await?, call.page_size()?);
    let (mut total, mut soonest) = (0, Vec::new());
    for topic in call.topics()? {
        topic.sweep(None).await;
        let (count, page) = topic.inspect(|topic| topic.scheduled(after, limit)).await;
        total += count;
        soonest.extend(page.into_iter().map(|(due, position)| (due, position, topic.name.partition_index())));
        soonest.sort();
        soonest.truncate(limit);
    }
    let mut messages = Vec::new();
    for page in soonest.chunks(ROWS_PER_READ) {
        let payloads =
            call.node.services.read(&page.iter().map(|(_, position, _)| *position).collect::<Vec<_>>()).await;
        for (&(due, position, partition), payload) in page.iter().zip(payloads) {
            let key = payload.ok().and_then(|payload| Entry::parse(payload).ok()?.metadata.key_text());
            let mut message = json!({ "id": position.to_string(), "deliverAt": due, "key": key });
            if let Some(index) = partition {
                message["partition"] = index.into();
            }
            messages.push(message);
        }
    }
    let next =
        soonest.last().filter(|_| soonest.len() == limit).map(|(due, position, _)| format!("{position}@{}", due.0));
    json(json!({ "total": total, "messages": messages, "next": next }))
}

fn selector(call: &Call) -> Result<Selector> {
    match (call.text("id"), call.query("key")?) {
        ("", Some(key)) => Ok(Selector::Key(key)),
        ("", None) if call.flag("all") => Ok(Selector::All),
        ("", None) => Err(Refusal::invalid("name a message by its id, or by ?key=, or all by ?all=true")),
        (id, _) => Ok(Selector::Id(id.parse::<MessageRef>()?.0)),
    }
}

/// An id is in one partition, and the others do not find it.
fn sum(outcomes: Vec<Result<Affected>>) -> Result<Affected> {
    let (missing, found): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(is_not_found);
    let mut total = Affected::default();
    for affected in if found.is_empty() { missing } else { found } {
        total += affected?;
    }
    Ok(total)
}

async fn cancel(call: Call) -> Reply {
    let selector = &selector(&call)?;
    let affected = sum(call.on_each(|topic| async move { Ok(operations::cancel(&topic, selector).await) }).await?)?;
    json(json!({ "cancelled": affected.changed, "alreadyDue": affected.already_due }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NewTime {
    deliver_at: i64,
}

async fn reschedule(call: Call) -> Reply {
    let NewTime { deliver_at } = call.body()?;
    let (selector, due) = (&selector(&call)?, Wall(deliver_at.max(0) as u64));
    let affected =
        sum(call.on_each(|topic| async move { Ok(operations::reschedule(&topic, selector, due).await) }).await?)?;
    json(json!({ "rescheduled": affected.changed, "alreadyDue": affected.already_due }))
}
