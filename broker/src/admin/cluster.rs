//! The one cluster and its one broker: health, lookup and what admin clients ask about them.

use std::collections::BTreeMap;

use axum::routing::get;
use serde_json::json;

use super::request::{Call, Reply, json};
use super::routes::Routes;
use crate::model::refusal::Refusal;
use crate::model::settings::CLUSTER;

pub fn routes() -> Routes {
    let brokers = async |call: Call| json([broker_id(&call)]);
    Routes::new()
        .route(super::routes::HEALTH, get("ok"))
        .route("/admin/v2/brokers/ready", get("ok"))
        .route("/admin/v2/brokers/version", get(env!("CARGO_PKG_VERSION")))
        .route("/admin/v2/brokers", get(brokers))
        .route(&format!("/admin/v2/brokers/{CLUSTER}"), get(brokers))
        .route("/admin/v2/brokers/leaderBroker", get(leader))
        .route("/admin/v2/clusters", get(async || json([CLUSTER])))
        .route("/admin/v2/clusters/{cluster}", get(cluster))
        .route("/lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}", get(lookup))
}

fn broker_id(call: &Call) -> String {
    format!("{}:{}", call.host, call.site.http_port.or(call.site.https_port).unwrap_or_default())
}

fn http_url(call: &Call) -> Option<String> {
    call.site.http_port.map(|port| format!("http://{}:{port}", call.host))
}

fn https_url(call: &Call) -> Option<String> {
    call.site.https_port.map(|port| format!("https://{}:{port}", call.host))
}

async fn leader(call: Call) -> Reply {
    json(json!({ "brokerId": broker_id(&call), "serviceUrl": http_url(&call).or(https_url(&call)) }))
}

async fn cluster(call: Call) -> Reply {
    if call.text("cluster") != CLUSTER {
        return Err(Refusal::not_found("Cluster does not exist"));
    }
    let listener = call.site.listener(None, &call.host)?;
    let urls = [
        ("serviceUrl", http_url(&call)),
        ("serviceUrlTls", https_url(&call)),
        ("brokerServiceUrl", listener.url),
        ("brokerServiceUrlTls", listener.tls_url),
    ];
    json(urls.into_iter().filter_map(|(name, url)| Some((name, url?))).collect::<BTreeMap<_, _>>())
}

/// The URL of a port that is off is empty.
async fn lookup(call: Call) -> Reply {
    call.node.metadata.namespace(&call.topic_name()?.namespace)?;
    let listener = call.site.listener(call.query::<String>("listenerName")?.as_deref(), &call.host)?;
    let url = listener.url.unwrap_or_default();
    json(json!({
        "brokerUrl": url,
        "nativeUrl": url,
        "brokerUrlTls": listener.tls_url.unwrap_or_default(),
        "httpUrl": http_url(&call).unwrap_or_default(),
        "httpUrlTls": https_url(&call).unwrap_or_default(),
    }))
}
