//! Clearing in two steps: count what would go, and then clear only that. What arrives in between stays.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::routing::get;
use serde::Deserialize;
use serde_json::json;

use super::request::{Call, Reply, json};
use super::routes::{OWN_NAMESPACE, OWN_TOPIC, Routes};
use crate::model::ids::{MessageRef, TopicId};
use crate::model::refusal::{Refusal, Result};
use crate::node::PlacedTopic;
use crate::node::requests::{ClearCounted, Clearing, CountBeyondLimit, CountClearable};

pub fn routes() -> Routes {
    let mut routes = Routes::new().route(&format!("{OWN_TOPIC}/clearing"), get(count).post(clear));
    for base in [OWN_NAMESPACE, OWN_TOPIC] {
        routes = routes.route(&format!("{base}/beyond-limit"), get(beyond_limit));
    }
    routes
}

/// What the query names, and the topics that hold it.
fn chosen(call: &Call) -> Result<(Clearing, Vec<Arc<PlacedTopic>>)> {
    match (call.query::<String>("what")?.as_deref(), call.query::<String>("subscription")?) {
        (Some("scheduled"), None) => Ok((Clearing::Scheduled, call.topics()?)),
        (Some("backlog"), Some(subscription)) => Ok((Clearing::Backlog { subscription }, call.topics()?)),
        (Some("dead-letters"), Some(subscription)) => {
            let origin = call.letter_origin(&subscription)?;
            let holders = call.node.directory.holders_of(&origin);
            Ok((Clearing::DeadLetters(origin), holders))
        }
        _ => Err(Refusal::invalid("?what= is scheduled, or else backlog or dead-letters with a ?subscription=")),
    }
}

async fn count(call: Call) -> Reply {
    let (what, topics) = chosen(&call)?;
    let needs_a_subscription = matches!(what, Clearing::Backlog { .. });
    let counts = call.node.router.gather(&topics, CountClearable { what }).await?;
    if needs_a_subscription && counts.is_empty() {
        return Err(Refusal::no_subscription(format!("{} has no such subscription", call.topic_name()?)));
    }
    let (mut messages, mut scheduled, mut dead_letters, mut ends) = (0, 0, 0, BTreeMap::new());
    for (topic, (count, end)) in counts {
        messages += count.messages;
        scheduled += count.scheduled;
        dead_letters += count.dead_letters;
        ends.insert(topic.address.id, end.to_string());
    }
    json(json!({ "messages": messages, "scheduled": scheduled, "deadLetters": dead_letters, "ends": ends }))
}

#[derive(Deserialize)]
struct Counted {
    /// As the count gave them.
    ends: BTreeMap<TopicId, String>,
}

async fn clear(call: Call) -> Reply {
    let ((what, topics), mut ends) = (chosen(&call)?, BTreeMap::new());
    for (topic, end) in call.body::<Counted>()?.ends {
        ends.insert(topic, end.parse::<MessageRef>()?.0);
    }
    let counts = call.node.router.gather(&topics, ClearCounted { what, ends }).await?;
    json(json!({ "cleared": counts.iter().map(|(_, count)| count).sum::<u64>() }))
}

/// What a TTL, a quota or a retention with these limits would take at once, if no topic had a policy of its own.
async fn beyond_limit(call: Call) -> Reply {
    let topics = match call.text("topic") {
        "" => call.node.directory.topics_in(&call.namespace()?),
        _ => call.topics()?,
    };
    let request = CountBeyondLimit {
        age_ms: call.query("ageMs")?,
        bytes: call.query("bytes")?,
        is_own_ttl: call.named("topic").is_some() && !call.flag("quota"),
    };
    let counts = call.node.router.gather(&topics, request).await?;
    json(json!({
        "unacknowledged": counts.iter().map(|(_, count)| count.unacknowledged).sum::<u64>(),
        "acknowledged": counts.iter().map(|(_, count)| count.acknowledged).sum::<u64>(),
    }))
}
