//! Pulsar's `broker-stats`, for the whole cluster.

use std::collections::BTreeMap;

use axum::routing::get;
use serde_json::{Map, Value, json};

use super::namespace_description::BUNDLE;
use super::request::{Call, Reply, json};
use super::routes::Routes;
use crate::model::stats::Summary;
use crate::node::requests::{Stats, Summarize};

pub fn routes() -> Routes {
    Routes::new()
        .route("/admin/v2/broker-stats/topics", get(topics))
        .route("/admin/v2/broker-stats/metrics", get(metrics))
}

async fn topics(call: Call) -> Reply {
    let request = Stats { without_publishers: false, without_consumers: false };
    let mut all = Value::Object(Map::new());
    for (topic, mut stats) in call.node.router.gather(&call.node.directory.all(), request).await? {
        stats["producerCount"] = stats["publishers"].as_array().map_or(0, Vec::len).into();
        all[topic.name.namespace.to_string()][BUNDLE][topic.name.domain()][topic.name.to_string()] = stats;
    }
    json(all)
}

/// The totals of each namespace.
async fn metrics(call: Call) -> Reply {
    let mut by_namespace = BTreeMap::<String, Vec<Summary>>::new();
    for (topic, summary) in call.node.router.gather(&call.node.directory.all(), Summarize {}).await? {
        by_namespace.entry(topic.name.namespace.to_string()).or_default().push(summary);
    }
    let describe = |(namespace, topics): (String, Vec<Summary>)| {
        let sum = |figure: fn(&Summary) -> f64| topics.iter().map(figure).sum::<f64>();
        json!({
            "metrics": {
                "brk_in_rate": sum(|topic| topic.msg_rate_in),
                "brk_out_rate": sum(|topic| topic.msg_rate_out),
                "brk_storage_size": sum(|topic| topic.disk_bytes as f64),
                "brk_msg_backlog": sum(|topic| topic.msg_backlog as f64),
                "brk_no_of_producers": sum(|topic| topic.producers as f64),
                "brk_no_of_subscriptions": sum(|topic| topic.subscriptions as f64),
            },
            "dimensions": { "cluster": call.cluster_name(), "namespace": namespace },
        })
    };
    json(by_namespace.into_iter().map(describe).collect::<Vec<_>>())
}
