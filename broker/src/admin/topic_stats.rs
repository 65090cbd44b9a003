//! The statistics of topics, and their sums over partitions.

use axum::routing::get;
use serde_json::{Map, Value, json};

use super::request::{Call, Reply, json};
use super::routes::{Routes, TOPIC};
use crate::model::refusal::{Refusal, Result};

use crate::node::requests::{InternalStats, Stats};
use crate::node::{TopicRequest, check_partitioned_name};

pub fn routes() -> Routes {
    let at = |route: &str| format!("{TOPIC}/{route}");
    Routes::new()
        .route(&at("stats"), get(async |call: Call| of_plain_topic(&call, stats(&call)).await))
        .route(&at("internalStats"), get(async |call: Call| of_plain_topic(&call, InternalStats {}).await))
        .route(&at("internal-info"), get(internal_info))
        .route(&at("partitioned-stats"), get(partitioned_stats))
        .route(&at("partitioned-internalStats"), get(partitioned_internal_stats))
}

/// Pulsar has no statistics under a partitioned topic's own name, and says "not found".
async fn of_plain_topic(call: &Call, request: impl TopicRequest) -> Reply {
    let topic = call.topic().map_err(|refusal| match refusal.status {
        405 => Refusal::not_found(format!("{refusal}, or ask for partitioned-stats")),
        _ => refusal,
    })?;
    json(call.node.router.ask(&topic, request).await?)
}

fn ledger_info(stats: &Value) -> Value {
    let cursor = |(name, cursor): (&String, &Value)| {
        let id = cursor["markDeletePosition"].as_str().and_then(|id| id.split_once(':'));
        let [ledger, entry] = <[&str; 2]>::from(id.unwrap_or_default()).map(|number| number.parse().unwrap_or(-1i64));
        (name.clone(), json!({ "markDelete": { "ledgerId": ledger, "entryId": entry } }))
    };
    let cursors: Map<_, _> = stats["cursors"].as_object().into_iter().flatten().map(cursor).collect();
    json!({ "ledgers": stats["ledgers"], "properties": stats["properties"], "cursors": cursors })
}

async fn internal_info(call: Call) -> Reply {
    if call.node.metadata.partitioned(&call.topic_name()?).is_none() {
        return json(ledger_info(&call.ask(InternalStats {}).await?));
    }
    let partitions = call.gather(InternalStats {}).await?;
    let partitions: Map<_, _> =
        partitions.iter().map(|(topic, stats)| (topic.name.to_string(), ledger_info(stats))).collect();
    json(json!({ "partitions": partitions }))
}

fn stats(call: &Call) -> Stats {
    Stats { without_publishers: call.flag("excludePublishers"), without_consumers: call.flag("excludeConsumers") }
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
    for (topic, stats) in call.gather(InternalStats {}).await? {
        partitions.insert(topic.name.to_string(), stats);
    }
    json(json!({ "metadata": metadata, "partitions": partitions }))
}

async fn partitioned_stats(call: Call) -> Reply {
    let (metadata, is_per_partition) = (partitioned_metadata(&call)?, call.query("perPartition")? != Some(false));
    let (mut total, mut partitions) = (json!({}), Map::new());
    let mut oldest = None;
    for (topic, part) in call.gather(stats(&call)).await? {
        add(&mut total, "", &part);
        let subscription = part["oldestBacklogMessageSubscriptionName"].as_str().map(String::from);
        oldest = oldest.max(part["oldestBacklogMessageAgeSeconds"].as_u64().zip(subscription));
        if is_per_partition {
            partitions.insert(topic.name.to_string(), part);
        }
    }
    let (age, subscription) = oldest.unzip();
    let [bytes, messages] = ["bytesInCounter", "msgInCounter"].map(|name| total[name].as_f64().unwrap_or(0.0));
    total["averageMsgSize"] = json!(bytes / messages.max(1.0));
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
