//! The one cluster and its one broker: health, lookup and what admin clients ask about them.

use axum::routing::get;
use serde_json::json;

use super::Routes;
use super::request::{Call, Reply, json};
use crate::broker::CLUSTER;
use crate::refusal::Refusal;

pub fn routes() -> Routes {
    let brokers = async |call: Call| json([broker_id(&call)]);
    Routes::new()
        .route(super::HEALTH, get("ok"))
        .route("/admin/v2/brokers/ready", get("ok"))
        .route("/admin/v2/brokers/version", get(env!("CARGO_PKG_VERSION")))
        .route("/admin/v2/brokers", get(brokers))
        .route(&format!("/admin/v2/brokers/{CLUSTER}"), get(brokers))
        .route(
            "/admin/v2/brokers/leaderBroker",
            get(async |call: Call| json(json!({ "brokerId": broker_id(&call), "serviceUrl": http_url(&call) }))),
        )
        .route("/admin/v2/clusters", get(async || json([CLUSTER])))
        .route("/admin/v2/clusters/{cluster}", get(cluster))
        .route("/lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}", get(lookup))
}

fn broker_id(call: &Call) -> String {
    format!("{}:{}", call.host, call.site.http_port)
}

fn http_url(call: &Call) -> String {
    format!("http://{}", broker_id(call))
}

fn pulsar_url(call: &Call) -> String {
    format!("pulsar://{}:{}", call.host, call.site.port)
}

async fn cluster(call: Call) -> Reply {
    if call.text("cluster") != CLUSTER {
        return Err(Refusal::not_found("Cluster does not exist"));
    }
    json(json!({ "serviceUrl": http_url(&call), "brokerServiceUrl": pulsar_url(&call) }))
}

async fn lookup(call: Call) -> Reply {
    call.broker.namespace(&call.topic_name()?.namespace)?;
    let url = pulsar_url(&call);
    let secure = |(port, https_port)| {
        (format!("pulsar+ssl://{}:{port}", call.host), format!("https://{}:{https_port}", call.host))
    };
    let (tls_url, https_url) = call.site.tls_ports.map(secure).unwrap_or_default();
    json(
        json!({ "brokerUrl": url, "nativeUrl": url, "brokerUrlTls": tls_url, "httpUrl": http_url(&call), "httpUrlTls": https_url }),
    )
}
