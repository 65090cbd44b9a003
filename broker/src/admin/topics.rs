//! Topics: listing, creating, deleting and upkeep.

use std::collections::BTreeMap;

use axum::routing::{delete, get, post, put};
use cursor::Position;
use serde_json::{Map, Value, json};

use super::request::{Call, Reply, decode, decode_leniently, done, json};
use super::routes::{Routes, TOPIC};
use crate::model::ids::id_before;
use crate::model::name::TopicName;
use crate::model::records::PartitionedRecord;
use crate::model::refusal::Refusal;
use crate::node::requests::{Change, Compaction, Terminate};
use crate::topic::CompactionStatus;

pub fn routes() -> Routes {
    let at = |route: &str| format!("{TOPIC}/{route}");
    let change = |change: Change| async move |call: Call| done(call.ask_each(change).await?);
    Routes::new()
        .route("/admin/v2/{domain}/{tenant}/{namespace}", get(list))
        .route("/admin/v2/{domain}/{tenant}/{namespace}/partitioned", get(list_partitioned))
        .route(TOPIC, put(create).delete(remove))
        .route(&at("partitions"), get(partition_count).put(create_partitioned).post(grow).delete(remove_partitioned))
        .route(&at("createMissedPartitions"), post(create_missed_partitions))
        .route(&at("properties"), get(properties).put(set_properties).delete(remove_property))
        .route(&at("unload"), put(change(Change::Unload)))
        .route(&at("trim"), post(change(Change::Trim)))
        .route(&at("truncate"), delete(change(Change::Truncate)))
        .route(&at("terminate"), post(async |call: Call| json(last_id(call.ask(Terminate {}).await?))))
        .route(&at("terminate/partitions"), post(terminate_partitions))
        .route(
            &at("compaction"),
            get(compaction_status).put(change(Change::StartCompaction)).delete(change(Change::DropCompaction)),
        )
}

fn in_domain(call: &Call, names: impl Iterator<Item = TopicName>) -> Reply {
    let persistent = call.is_persistent();
    json(names.filter(|name| name.persistent == persistent).collect::<Vec<_>>())
}

async fn list(call: Call) -> Reply {
    in_domain(&call, call.node.directory.topics_in(&call.namespace()?).iter().map(|handle| handle.name.clone()))
}

async fn list_partitioned(call: Call) -> Reply {
    in_domain(&call, call.node.metadata.partitioned_in(&call.namespace()?).into_iter())
}

async fn create(call: Call) -> Reply {
    done(call.node.topics.create(&call.topic_name()?, call.optional_body()?.unwrap_or_default()).await?)
}

async fn remove(call: Call) -> Reply {
    done(call.node.topics.delete(&call.topic_name()?, call.flag("force")).await?)
}

async fn partition_count(call: Call) -> Reply {
    let name = call.topic_name()?;
    let partitions = call.node.partition_count(&name, call.flag("checkAllowAutoCreation")).await?;
    match call.node.metadata.partitioned(&name) {
        Some(record) if !record.properties.is_empty() => json(record),
        _ => json(json!({ "partitions": partitions })),
    }
}

/// The body is a count, or an object with the count and properties.
async fn create_partitioned(call: Call) -> Reply {
    let body: Value = call.body()?;
    let count: i64 = decode_leniently(body.get("partitions").unwrap_or(&body).clone())?;
    let properties: Option<BTreeMap<String, String>> = decode(body.get("properties").unwrap_or(&Value::Null))?;
    let record =
        PartitionedRecord { partitions: count.try_into().unwrap_or(0), properties: properties.unwrap_or_default() };
    done(call.node.topics.create_partitioned(&call.topic_name()?, record).await?)
}

async fn grow(call: Call) -> Reply {
    done(call.node.topics.grow(&call.topic_name()?, call.body::<i32>()?.max(0) as u32).await?)
}

async fn remove_partitioned(call: Call) -> Reply {
    done(call.node.topics.delete_partitioned(&call.topic_name()?, call.flag("force")).await?)
}

async fn create_missed_partitions(call: Call) -> Reply {
    done(call.node.topics.create_missed_partitions(&call.topic_name()?).await?)
}

async fn properties(call: Call) -> Reply {
    json(call.node.topics.properties(&call.topic_name()?).await?)
}

async fn set_properties(call: Call) -> Reply {
    let added: BTreeMap<String, String> = call.optional_body()?.unwrap_or_default();
    done(call.node.topics.update_properties(&call.topic_name()?, |properties| properties.extend(added)).await?)
}

async fn remove_property(call: Call) -> Reply {
    let key: String = call.query("key")?.ok_or_else(|| Refusal::invalid("the request needs ?key="))?;
    done(call.node.topics.update_properties(&call.topic_name()?, |properties| drop(properties.remove(&key))).await?)
}

fn last_id(end: Position) -> Value {
    let (ledger, entry) = id_before(end);
    json!({ "ledgerId": ledger, "entryId": entry, "partitionIndex": -1 })
}

async fn terminate_partitions(call: Call) -> Reply {
    let mut last_ids = Map::new();
    for (topic, end) in call.gather(Terminate {}).await? {
        last_ids.insert(topic.name.partition_index().unwrap_or(0).to_string(), last_id(end));
    }
    json(last_ids)
}

async fn compaction_status(call: Call) -> Reply {
    let statuses = call.ask_each(Compaction {}).await?;
    let (status, error) = match statuses.into_iter().max().unwrap_or_default() {
        CompactionStatus::NotRun => ("NOT_RUN", String::new()),
        CompactionStatus::Success => ("SUCCESS", String::new()),
        CompactionStatus::Running => ("RUNNING", String::new()),
        CompactionStatus::Failed(why) => ("ERROR", why),
    };
    json(json!({ "status": status, "lastError": error }))
}
