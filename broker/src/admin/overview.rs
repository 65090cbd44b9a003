//! The whole broker at a glance: a line for each topic, and totals to draw rates from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::routing::get;
use serde_json::{Value, json};

use super::request::{Call, Reply, json};
use super::routes::{Routes, SESSION, TOPIC_LIST};
use crate::model::name::{Namespace, TopicName};
use crate::model::refusal::{Refusal, Result};
use crate::model::stats::Summary;
use crate::node::requests::Summarize;
use crate::node::{PlacedTopic, control};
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
    Routes::new().route(SESSION, get(session)).route(TOPIC_LIST, get(topics)).route("/ebbline/v1/totals", get(totals))
}

/// The tenants that the caller is an admin of.
fn own_tenants(call: &Call) -> Vec<String> {
    let mut tenants = call.node.namespaces.tenants();
    tenants.retain(|tenant| call.node.permissions.is_admin(&call.identity, tenant));
    tenants
}

/// Who the caller is, and which namespaces it may manage.
async fn session(call: Call) -> Reply {
    let tenants = own_tenants(&call);
    // A tenant may have been deleted meanwhile.
    let namespaces = tenants.iter().flat_map(|tenant| call.node.namespaces.of_tenant(tenant).unwrap_or_default());
    json(json!({
        "role": call.identity.role,
        "isSuperuser": call.identity.is_superuser,
        "namespaces": namespaces.map(|namespace| namespace.to_string()).collect::<Vec<_>>(),
        "tenants": tenants,
    }))
}

/// The name that a topic is listed under. With `?grouped=true`, a partition's is that of its partitioned topic.
fn listed_name(call: &Call, name: &TopicName) -> TopicName {
    let parent = name.partition_index().filter(|_| call.flag("grouped")).map(|_| name.parent());
    parent.filter(|parent| call.node.metadata.partitioned(parent).is_some()).unwrap_or_else(|| name.clone())
}

/// One line of the list.
#[derive(Default)]
struct Line {
    summary: Summary,
    /// 0 unless it stands for a partitioned topic.
    partitions: u32,
}

async fn lines(call: &Call, topics: &[Arc<PlacedTopic>]) -> Result<BTreeMap<TopicName, Line>> {
    let mut lines = BTreeMap::<_, Line>::new();
    for (topic, summary) in call.node.router.gather(topics, Summarize {}).await? {
        let name = listed_name(call, &topic.name);
        let is_a_partition = name != topic.name;
        let line = lines.entry(name).or_default();
        line.summary.add_partition(&summary);
        line.partitions += u32::from(is_a_partition);
    }
    Ok(lines)
}

/// Those of `?namespace`, the partitions of `?topic`, or else all. Only those of the caller's own tenants.
fn chosen_topics(call: &Call) -> Result<Vec<Arc<PlacedTopic>>> {
    let (directory, tenants) = (&call.node.directory, BTreeSet::from_iter(own_tenants(call)));
    if tenants.is_empty() && !call.identity.is_superuser {
        return Err(Refusal::forbidden(format!("the role {:?} is not an admin of any tenant", call.identity.role)));
    }
    let mut topics = match (call.query::<TopicName>("topic")?, call.query::<Namespace>("namespace")?) {
        (Some(topic), _) => directory.topic_or_partitions(&topic).unwrap_or_default(),
        (None, Some(namespace)) => directory.topics_in(&namespace),
        (None, None) => directory.all(),
    };
    topics.retain(|topic| call.identity.is_superuser || tenants.contains(&topic.name.namespace.tenant));
    Ok(topics)
}

async fn topics(call: Call) -> Reply {
    let (search, order) = (call.query::<String>("search")?, call.query::<String>("sort")?);
    let Some((_, figure)) = ORDERS.into_iter().find(|(name, _)| order.as_ref().is_none_or(|order| order == name))
    else {
        return Err(Refusal::invalid(format!("sort is one of {}", ORDERS.map(|(name, _)| name).join(", "))));
    };
    let search = search.unwrap_or_default().to_lowercase();
    let mut topics = chosen_topics(&call)?;
    if !search.is_empty() {
        // Every name begins with `persistent://`, so that part counts only for a search that spells it out.
        let searched = |name: TopicName| match search.contains("://") {
            true => name.to_string(),
            false => format!("{}/{}", name.namespace, name.local),
        };
        topics.retain(|topic| searched(listed_name(&call, &topic.name)).to_lowercase().contains(&search));
    }
    let found = lines(&call, &topics).await?;
    // The partitions of one topic are in the order of their numbers, not of their names.
    let by_number = call.query::<TopicName>("topic")?.is_some();
    let sort = move || {
        let number = |name: &TopicName| name.partition_index().filter(|_| by_number);
        let mut found: Vec<_> = found.into_iter().map(|(name, line)| (name.to_string(), number(&name), line)).collect();
        found.sort_by(|a, b| {
            figure(&b.2.summary).total_cmp(&figure(&a.2.summary)).then_with(|| (a.1, &a.0).cmp(&(b.1, &b.0)))
        });
        found
    };
    let found = off_the_workers(sort).await;
    let describe = |(name, _, Line { summary, partitions }): &(String, Option<u32>, Line)| {
        let mut line = json!(summary);
        line["topic"] = name.as_str().into();
        line["partitions"] = (*partitions).into();
        line
    };
    let (offset, page) = call.page(&found, |(name, ..)| name)?;
    json(json!({ "total": found.len(), "offset": offset, "topics": page.iter().map(describe).collect::<Vec<Value>>() }))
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
    let topics = lines(&call, &call.node.directory.all()).await?;
    let sum = |count: fn(&Summary) -> u64| topics.values().map(|line| count(&line.summary)).sum::<u64>();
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
