//! The whole broker at a glance: a line for each topic, and totals to draw rates from.

use axum::routing::get;
use serde_json::{Value, json};

use super::Routes;
use super::request::{Call, Reply, json};
use crate::refusal::Refusal;
use crate::topic::{Summary, Topic};

type Figure = fn(&Summary) -> f64;

const ORDERS: [(&str, Figure); 7] = [
    ("topic", |_| 0.0),
    ("diskBytes", |topic| topic.disk_bytes as f64),
    ("msgBacklog", |topic| topic.msg_backlog as f64),
    ("msgRateIn", |topic| topic.msg_rate_in),
    ("msgRateOut", |topic| topic.msg_rate_out),
    ("msgScheduled", |topic| topic.msg_scheduled as f64),
    ("deadLettersHeld", |topic| topic.dead_letters_held as f64),
];

pub fn routes() -> Routes {
    Routes::new()
        .route("/ebbline/v1/topics", get(async |call: Call| call.off_the_workers(topics).await))
        .route("/ebbline/v1/totals", get(async |call: Call| call.off_the_workers(totals).await))
}

fn topics(call: &Call) -> Reply {
    let (search, order) = (call.query::<String>("search")?, call.query::<String>("sort")?);
    let Some((_, figure)) = ORDERS.into_iter().find(|(name, _)| order.as_ref().is_none_or(|order| order == name))
    else {
        return Err(Refusal::invalid(format!("sort is one of {}", ORDERS.map(|(name, _)| name).join(", "))));
    };
    let search = search.unwrap_or_default().to_lowercase();
    let named = call.broker.all_topics().into_iter().map(|handle| (handle.name.to_string(), handle));
    let mut found: Vec<_> = named
        .filter(|(name, _)| name.to_lowercase().contains(&search))
        .map(|(name, handle)| (name, handle.peek(Topic::summary)))
        .collect();
    found.sort_by(|a, b| figure(&b.1).total_cmp(&figure(&a.1)).then_with(|| a.0.cmp(&b.0)));
    let describe = |(name, summary): &(String, Summary)| {
        let mut line = json!(summary);
        line["topic"] = name.as_str().into();
        line
    };
    let page: Vec<Value> = call.page_after(&found, |(name, _)| name)?.iter().map(describe).collect();
    json(json!({ "total": found.len(), "topics": page }))
}

fn totals(call: &Call) -> Reply {
    let topics: Vec<_> = call.broker.all_topics().iter().map(|handle| handle.peek(Topic::summary)).collect();
    let (sum, services) = (|count: fn(&Summary) -> u64| topics.iter().map(count).sum::<u64>(), &call.broker.services);
    json(json!({
        "topics": topics.len(),
        "msgInCounter": sum(|topic| topic.msg_in_counter),
        "msgOutCounter": sum(|topic| topic.msg_out_counter),
        "bytesInCounter": sum(|topic| topic.bytes_in_counter),
        "bytesOutCounter": sum(|topic| topic.bytes_out_counter),
        "msgBacklog": sum(|topic| topic.msg_backlog),
        "msgScheduled": sum(|topic| topic.msg_scheduled),
        "deadLettersHeld": sum(|topic| topic.dead_letters_held),
        "commitLatency": services.commit_latency.cumulative().collect::<Vec<_>>(),
    }))
}
