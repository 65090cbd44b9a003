//! The whole broker at a glance: a line for each topic, and totals to draw rates from.

use axum::routing::get;
use serde_json::{Value, json};

use super::request::{Call, Reply, json};
use super::routes::Routes;
use crate::model::refusal::Refusal;
use crate::model::stats::Summary;
use crate::node::control;
use crate::node::requests::Summarize;
use crate::shard::off_the_workers;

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
    Routes::new().route("/ebbline/v1/topics", get(topics)).route("/ebbline/v1/totals", get(totals))
}

async fn topics(call: Call) -> Reply {
    let (search, order) = (call.query::<String>("search")?, call.query::<String>("sort")?);
    let Some((_, figure)) = ORDERS.into_iter().find(|(name, _)| order.as_ref().is_none_or(|order| order == name))
    else {
        return Err(Refusal::invalid(format!("sort is one of {}", ORDERS.map(|(name, _)| name).join(", "))));
    };
    let search = search.unwrap_or_default().to_lowercase();
    let mut topics = call.node.directory.all();
    topics.retain(|topic| topic.name.to_string().to_lowercase().contains(&search));
    let summaries = call.node.router.gather(&topics, Summarize {}).await?;
    let mut found: Vec<_> = summaries.into_iter().map(|(topic, summary)| (topic.name.to_string(), summary)).collect();
    let sort = move || {
        found.sort_by(|a, b| figure(&b.1).total_cmp(&figure(&a.1)).then_with(|| a.0.cmp(&b.0)));
        found
    };
    let found = off_the_workers(sort).await;
    let describe = |(name, summary): &(String, Summary)| {
        let mut line = json!(summary);
        line["topic"] = name.as_str().into();
        line
    };
    let page: Vec<Value> = call.page_after(&found, |(name, _)| name)?.iter().map(describe).collect();
    json(json!({ "total": found.len(), "topics": page }))
}

/// Each bound in seconds, with how many commits were within it, on all nodes that answer.
async fn commit_latency(call: &Call) -> Vec<(f64, u64)> {
    let Some(cluster) = &call.node.cluster else { return control::own_report(&call.node).commit_latency };
    let reports = control::reports(cluster, &cluster.roster()).await;
    let add = |sum: Vec<(f64, u64)>, more: Vec<(f64, u64)>| {
        sum.into_iter().zip(more).map(|((bound, a), (_, b))| (bound, a + b)).collect()
    };
    reports.into_iter().flatten().map(|report| report.commit_latency).reduce(add).unwrap_or_default()
}

async fn totals(call: Call) -> Reply {
    let topics = call.node.router.gather(&call.node.directory.all(), Summarize {}).await?;
    let sum = |count: fn(&Summary) -> u64| topics.iter().map(|(_, summary)| count(summary)).sum::<u64>();
    json(json!({
        "topics": topics.len(),
        "msgInCounter": sum(|topic| topic.msg_in_counter),
        "msgOutCounter": sum(|topic| topic.msg_out_counter),
        "bytesInCounter": sum(|topic| topic.bytes_in_counter),
        "bytesOutCounter": sum(|topic| topic.bytes_out_counter),
        "msgBacklog": sum(|topic| topic.msg_backlog),
        "msgScheduled": sum(|topic| topic.msg_scheduled),
        "deadLettersHeld": sum(|topic| topic.dead_letters_held),
        "commitLatency": commit_latency(&call).await,
    }))
}
