//! The statistics of topics, and their sums over partitions.

use std::sync::Arc;

use axum::routing::get;
use serde_json::{Map, Value, json};

use super::request::{Call, Reply, json};
use super::routes::{Routes, TOPIC};
use crate::model::refusal::{Refusal, Result};
use crate::model::stats::{InternalStats, TopicStats};
use crate::node::check_partitioned_name;
use crate::shard::TopicHandle;
use crate::topic::Detail;

pub fn routes() -> Routes {
    let at = |route: &str| format!("{TOPIC}/{route}");
    Routes::new()
        .route(&at("stats"), get(async |call: Call| json(stats(&call, &*plain_topic(&call)?).await)))
        .route(&at("internalStats"), get(async |call: Call| json(internal_stats(&call, &*plain_topic(&call)?).await)))
        .route(&at("partitioned-stats"), get(partitioned_stats))
        .route(&at("partitioned-internalStats"), get(partitioned_internal_stats))
}

/// Pulsar has no statistics under a partitioned topic's own name, and says "not found".
fn plain_topic(call: &Call) -> Result<Arc<TopicHandle>> {
    call.topic().map_err(|refusal| match refusal.status {
        405 => Refusal::not_found(format!("{refusal}, or ask for partitioned-stats")),
        _ => refusal,
    })
}

/// Without the lists that the query excludes.
async fn stats(call: &Call, topic: &TopicHandle) -> TopicStats {
    topic.sweep(None).await;
    let mut stats = topic.inspect(|topic| topic.stats(Detail::Everything)).await;
    if call.flag("excludePublishers") {
        stats.publishers.clear();
    }
    if call.flag("excludeConsumers") {
        for subscription in stats.subscriptions.values_mut() {
            subscription.consumers.clear();
        }
    }
    stats
}

async fn internal_stats(call: &Call, topic: &TopicHandle) -> InternalStats {
    topic.sweep(None).await;
    let mut stats = topic.with(|driver| driver.inspect().internal_stats(driver.open_ledger())).await;
    let store = call.node.store();
    for ledger in stats.ledgers.iter_mut().filter(|_| store.bucket().is_some()) {
        ledger.offloaded = store.first_unuploaded(ledger.ledger_id as u64).is_none();
    }
    stats
}

fn partitioned_metadata(call: &Call) -> Result<Value> {
    let name = call.topic_name()?;
    check_partitioned_name(&name)?;
    match call.node.metadata.partitioned(&name) {
        Some(record) => Ok(json!({ "partitions": record.partitions })),
        None => Err(Refusal::not_found(format!("Partitioned Topic not found: {name}"))),
    }
}

async fn partitioned_internal_stats(call: Call) -> Reply {
    let (metadata, mut partitions) = (partitioned_metadata(&call)?, Map::new());
    for topic in call.topics()? {
        partitions.insert(topic.name.to_string(), json!(internal_stats(&call, &topic).await));
    }
    json(json!({ "metadata": metadata, "partitions": partitions }))
}

async fn partitioned_stats(call: Call) -> Reply {
    let (metadata, is_per_partition) = (partitioned_metadata(&call)?, call.query("perPartition")? != Some(false));
    let (mut total, mut partitions) = (json!({}), Map::new());
    let (mut messages, mut bytes, mut oldest) = (0, 0, None);
    for topic in call.topics()? {
        let stats = stats(&call, &topic).await;
        let part = json!(stats);
        add(&mut total, "", &part);
        messages += stats.msg_in_counter;
        bytes += stats.bytes_in_counter;
        oldest =
            oldest.max(stats.oldest_backlog_message_age_seconds.zip(stats.oldest_backlog_message_subscription_name));
        if is_per_partition {
            partitions.insert(topic.name.to_string(), part);
        }
    }
    let (age, subscription) = oldest.unzip();
    total["averageMsgSize"] = json!(bytes as f64 / messages.max(1) as f64);
    total["oldestBacklogMessageAgeSeconds"] = age.map_or(json!(-1), Value::from);
    total["oldestBacklogMessageSubscriptionName"] = json!(subscription);
    total["metadata"] = metadata;
    total["partitions"] = partitions.into();
    json(total)
}

/// Adds one partition's statistics to the total: counts are summed, and lists are joined.
fn add(total: &mut Value, key: &str, part: &Value) {
    let is_level =
        key.to_lowercase().ends_with("timestamp") || key.starts_with("backlogQuotaLimit") || key == "topicEpoch";
    match (&mut *total, part) {
        (Value::Object(total), Value::Object(part)) => {
            for (key, value) in part {
                add(total.entry(key).or_insert(Value::Null), key, value);
            }
        }
        (Value::Array(total), Value::Array(part)) => total.extend(part.iter().cloned()),
        (Value::Bool(total), Value::Bool(part)) => *total |= part,
        (Value::Number(sum), Value::Number(number)) => {
            *total = match sum.as_i64().zip(number.as_i64()) {
                // -1 stands for an empty backlog.
                Some((first, second)) if key.starts_with("earliestMsgPublishTime") => {
                    [first, second].into_iter().filter(|&time| time >= 0).min().unwrap_or(-1).into()
                }
                Some((first, second)) if is_level => first.max(second).into(),
                Some((first, second)) => first.saturating_add(second).into(),
                None => (sum.as_f64().unwrap_or(0.0) + number.as_f64().unwrap_or(0.0)).into(),
            };
        }
        (Value::Null, _) => *total = part.clone(),
        _ => {}
    }
}
