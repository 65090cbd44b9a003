//! Topics: listing, creating, deleting, statistics and upkeep.

use std::collections::BTreeMap;

use axum::routing::{delete, get, post, put};
use serde_json::{Map, Value, json};

use super::request::{Call, Reply, decode, decode_leniently, done, json};
use super::{Routes, TOPIC};
use crate::broker::{PartitionedRecord, check_partitioned_name};
use crate::name::TopicName;
use crate::refusal::{Refusal, Result};
use crate::topic::{CompactionStatus, Topic};
use crate::wire::id_before;

pub fn routes() -> Routes {
    let at = |route: &str| format!("{TOPIC}/{route}");
    let create = async |call: Call| {
        done(call.broker.create_topic(&call.topic_name()?, call.optional_body()?.unwrap_or_default())?)
    };
    let remove = |partitioned| {
        async move |call: Call| done(call.broker.delete_topic(&call.topic_name()?, partitioned, call.flag("force"))?)
    };
    let partitions = get(partition_count)
        .put(create_partitioned)
        .post(async |call: Call| {
            done(call.broker.grow_partitioned(&call.topic_name()?, call.body::<i32>()?.max(0) as u32)?)
        })
        .delete(remove(true));
    let each = |event: fn(&mut Topic)| {
        async move |call: Call| done(call.topics()?.iter().map(|handle| handle.with(event)).count())
    };
    let compaction = get(compaction_status)
        .put(async |call: Call| done(call.on_each(Topic::start_compaction)?))
        .delete(async |call: Call| done(call.on_each(Topic::drop_compaction)?));
    Routes::new()
        .route("/admin/v2/{domain}/{tenant}/{namespace}", get(list))
        .route("/admin/v2/{domain}/{tenant}/{namespace}/partitioned", get(list_partitioned))
        .route(TOPIC, put(create).delete(remove(false)))
        .route(&at("partitions"), partitions)
        .route(
            &at("stats"),
            get(async |call: Call| json(trimmed(&call, call.topic().map_err(not_a_plain_topic)?.with(Topic::stats)))),
        )
        .route(
            &at("internalStats"),
            get(async |call: Call| json(call.topic().map_err(not_a_plain_topic)?.with(Topic::internal_stats))),
        )
        .route(&at("partitioned-stats"), get(partitioned_stats))
        .route(
            &at("partitioned-internalStats"),
            get(async |call: Call| json(per_partition(&call, Topic::internal_stats)?)),
        )
        .route(&at("properties"), get(properties).put(set_properties).delete(remove_property))
        .route(&at("unload"), put(each(Topic::unload)))
        .route(&at("trim"), post(each(Topic::trim)))
        .route(&at("truncate"), delete(each(Topic::truncate)))
        .route(&at("terminate"), post(async |call: Call| json(call.topic()?.with(terminate))))
        .route(&at("terminate/partitions"), post(terminate_partitions))
        .route(
            &at("createMissedPartitions"),
            post(async |call: Call| done(call.broker.create_missed_partitions(&call.topic_name()?)?)),
        )
        .route(&at("compaction"), compaction)
}

/// Pulsar has no statistics under a partitioned topic's own name, and says "not found".
fn not_a_plain_topic(refusal: Refusal) -> Refusal {
    if refusal.status == 405 { Refusal::not_found(format!("{refusal}, or ask for partitioned-stats")) } else { refusal }
}

/// Statistics without the lists that the query excludes.
fn trimmed(call: &Call, mut stats: Value) -> Value {
    if let Some(publishers) = stats.get_mut("publishers").filter(|_| call.flag("excludePublishers")) {
        *publishers = json!([]);
    }
    if let Some(Value::Object(subscriptions)) = stats.get_mut("subscriptions").filter(|_| call.flag("excludeConsumers"))
    {
        subscriptions.values_mut().for_each(|subscription| subscription["consumers"] = json!([]));
    }
    stats
}

fn in_domain(call: &Call, names: impl Iterator<Item = TopicName>) -> Reply {
    let persistent = call.is_persistent();
    json(names.filter(|name| name.persistent == persistent).collect::<Vec<_>>())
}

async fn list(call: Call) -> Reply {
    in_domain(&call, call.broker.topics_in(&call.namespace()?).iter().map(|handle| handle.name.clone()))
}

async fn list_partitioned(call: Call) -> Reply {
    in_domain(&call, call.broker.partitioned_in(&call.namespace()?).into_iter())
}

async fn partition_count(call: Call) -> Reply {
    let name = call.topic_name()?;
    let partitions = call.broker.partition_count(&name, call.flag("checkAllowAutoCreation"))?;
    json(
        call.broker
            .partitioned(&name)
            .filter(|record| !record.properties.is_empty())
            .map_or(json!({ "partitions": partitions }), |record| json!(record)),
    )
}

/// The body is a count, or an object with the count and properties.
async fn create_partitioned(call: Call) -> Reply {
    let body: Value = call.body()?;
    let count: i64 = decode_leniently(body.get("partitions").unwrap_or(&body).clone())?;
    let properties: Option<BTreeMap<String, String>> = decode(body.get("properties").unwrap_or(&Value::Null))?;
    let record =
        PartitionedRecord { partitions: count.try_into().unwrap_or(0), properties: properties.unwrap_or_default() };
    done(call.broker.create_partitioned(&call.topic_name()?, record)?)
}

fn per_partition(call: &Call, stats: fn(&mut Topic) -> Value) -> Result<Value> {
    let name = call.topic_name()?;
    check_partitioned_name(&name)?;
    let record = call
        .broker
        .partitioned(&name)
        .ok_or_else(|| Refusal::not_found(format!("Partitioned Topic not found: {name}")))?;
    let partitions: Map<_, _> =
        call.topics()?.iter().map(|handle| (handle.name.to_string(), trimmed(call, handle.with(stats)))).collect();
    Ok(json!({ "metadata": { "partitions": record.partitions }, "partitions": partitions }))
}

async fn partitioned_stats(call: Call) -> Reply {
    let (mut parts, mut total) = (per_partition(&call, Topic::stats)?, json!({}));
    parts["partitions"].as_object().into_iter().flat_map(Map::values).for_each(|stats| add(&mut total, "", stats));
    total["averageMsgSize"] = (total["bytesInCounter"].as_f64().unwrap_or(0.0)
        / total["msgInCounter"].as_f64().unwrap_or(0.0).max(1.0))
    .into();
    let all = parts["partitions"].as_object().into_iter().flat_map(Map::values);
    let oldest = all.max_by_key(|stats| stats["oldestBacklogMessageAgeSeconds"].as_i64());
    for field in ["oldestBacklogMessageAgeSeconds", "oldestBacklogMessageSubscriptionName"] {
        total[field] = oldest.map_or(Value::Null, |stats| stats[field].clone());
    }
    total["metadata"] = parts["metadata"].take();
    total["partitions"] =
        if call.query("perPartition")? == Some(false) { json!({}) } else { parts["partitions"].take() };
    json(total)
}

/// Adds one partition's statistics to the total: counts are summed, and lists are joined.
fn add(total: &mut Value, key: &str, part: &Value) {
    let is_level =
        key.to_lowercase().ends_with("timestamp") || key.starts_with("backlogQuotaLimit") || key == "topicEpoch";
    match (&mut *total, part) {
        (Value::Object(total), Value::Object(part)) => {
            part.iter().for_each(|(key, value)| add(total.entry(key).or_insert(Value::Null), key, value))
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

async fn properties(call: Call) -> Reply {
    json(call.broker.topic_properties(&call.topic_name()?)?)
}

async fn set_properties(call: Call) -> Reply {
    let added: BTreeMap<String, String> = call.optional_body()?.unwrap_or_default();
    done(call.broker.update_topic_properties(&call.topic_name()?, |properties| properties.extend(added))?)
}

async fn remove_property(call: Call) -> Reply {
    let key: String = call.query("key")?.ok_or_else(|| Refusal::invalid("the request needs ?key="))?;
    done(call.broker.update_topic_properties(&call.topic_name()?, |properties| drop(properties.remove(&key)))?)
}

fn terminate(topic: &mut Topic) -> Value {
    let (ledger, entry) = id_before(topic.terminate());
    json!({ "ledgerId": ledger, "entryId": entry, "partitionIndex": -1 })
}

async fn terminate_partitions(call: Call) -> Reply {
    let handles = call.topics()?;
    json(
        handles
            .iter()
            .map(|handle| (handle.name.partition_index().unwrap_or(0).to_string(), handle.with(terminate)))
            .collect::<Map<_, _>>(),
    )
}

async fn compaction_status(call: Call) -> Reply {
    let statuses = call.on_each(|topic| Ok(topic.compaction_status()))?;
    let (status, error) = match statuses.into_iter().max().unwrap_or_default() {
        CompactionStatus::NotRun => ("NOT_RUN", String::new()),
        CompactionStatus::Success => ("SUCCESS", String::new()),
        CompactionStatus::Running => ("RUNNING", String::new()),
        CompactionStatus::Failed(why) => ("ERROR", why),
    };
    json(json!({ "status": status, "lastError": error }))
}
