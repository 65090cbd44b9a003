//! Listing, cancelling and rescheduling delayed messages.

use axum::routing::{delete, get};
use cursor::Position;
use serde::Deserialize;
use serde_json::json;

use super::request::{Call, Reply, json};
use super::{OWN_TOPIC, Routes};
use crate::id::MessageRef;
use crate::refusal::{Refusal, Result};
use crate::topic::{Affected, Selector, Topic};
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
fn page_start(call: &Call) -> Result<(u64, Position)> {
    let Some(after) = call.query::<String>("after")? else { return Ok(Default::default()) };
    if let Some((id, time)) = after.split_once('@') {
        return Ok((time.parse().map_err(Refusal::invalid)?, id.parse::<MessageRef>()?.0));
    }
    let position = after.parse::<MessageRef>()?.0;
    let due = call.topics()?.iter().find_map(|handle| handle.peek(|topic| topic.due_time(position)));
    Ok((
        due.ok_or_else(|| {
            Refusal::not_found(format!("{position} is no longer scheduled; page with the reply's \"next\""))
        })?,
        position,
    ))
}

async fn list(call: Call) -> Reply {
    let (after, limit) = (page_start(&call)?, call.page_size()?);
    let (mut total, mut soonest) = (0, Vec::new());
    for handle in call.topics()? {
        let (count, page) = handle.with(|topic| topic.scheduled(after, limit));
        total += count;
        soonest.extend(page.into_iter().map(|(due, row)| (due, row, handle.name.partition_index())));
        soonest.sort_by_key(|(due, row, _)| (*due, row.position));
        soonest.truncate(limit);
    }
    let mut messages = Vec::new();
    for page in soonest.chunks(ROWS_PER_READ) {
        let payloads = call.broker.store().read(&page.iter().map(|(_, row, _)| row.clone()).collect::<Vec<_>>()).await;
        for ((due, row, partition), payload) in page.iter().zip(payloads) {
            let key = payload.ok().and_then(|payload| Entry::parse(payload).ok()?.metadata.key_text());
            let mut message = json!({ "id": row.position.to_string(), "deliverAt": due, "key": key });
            partition.iter().for_each(|&index| message["partition"] = index.into());
            messages.push(message);
        }
    }
    let next = soonest.last().filter(|_| soonest.len() == limit).map(|(due, row, _)| format!("{}@{due}", row.position));
    json(json!({ "total": total, "messages": messages, "next": next }))
}

fn apply(call: &Call, change: impl Fn(&mut Topic, &Selector) -> Result<Affected>) -> Result<Affected> {
    let selector = match (call.text("id"), call.query("key")?) {
        ("", Some(key)) => Selector::Key(key),
        ("", None) if call.flag("all") => Selector::All,
        ("", None) => return Err(Refusal::invalid("name a message by its id, or by ?key=, or all by ?all=true")),
        (id, _) => Selector::Id(id.parse::<MessageRef>()?.0),
    };
    let sum = |a: Affected, b: Affected| Affected {
        changed: a.changed + b.changed,
        already_due: a.already_due + b.already_due,
    };
    let outcomes = call.on_each(|topic| Ok(change(topic, &selector)))?;
    // An id is in one partition; the others do not find it.
    let (missing, found): (Vec<_>, Vec<_>) =
        outcomes.into_iter().partition(|outcome| outcome.as_ref().is_err_and(|refusal| refusal.status == 404));
    if found.is_empty() { missing } else { found }
        .into_iter()
        .try_fold(Affected::default(), |total, affected| Ok(sum(total, affected?)))
}

async fn cancel(call: Call) -> Reply {
    let affected = apply(&call, Topic::cancel)?;
    json(json!({ "cancelled": affected.changed, "alreadyDue": affected.already_due }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NewTime {
    deliver_at: i64,
}

async fn reschedule(call: Call) -> Reply {
    let NewTime { deliver_at } = call.body()?;
    let affected = apply(&call, |topic, selector| topic.reschedule(selector, deliver_at))?;
    json(json!({ "rescheduled": affected.changed, "alreadyDue": affected.already_due }))
}
