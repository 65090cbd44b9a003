//! What Pulsar's clients and probes ask about brokers: health, lookups, and the one cluster.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::routing::{MethodRouter, get};
use serde_json::json;

use super::request::{Call, Reply, json};
use super::routes::{App, HEALTH, Routes, STATUS};
use crate::model::listener::Addresses;
use crate::model::refusal::{Refusal, Result};

pub fn routes() -> Routes {
    Routes::new()
        .route(HEALTH, if_ready("ok"))
        .route(STATUS, if_ready("OK"))
        .route("/admin/v2/brokers/ready", if_ready("ok"))
        .route("/admin/v2/brokers/version", get(env!("CARGO_PKG_VERSION")))
        .route("/admin/v2/brokers", get(brokers))
        .route("/admin/v2/brokers/{cluster}", get(brokers_of_cluster))
        .route("/admin/v2/brokers/leaderBroker", get(leader))
        .route("/admin/v2/clusters", get(async |app: State<App>| json([&app.node.settings().cluster_name])))
        .route("/admin/v2/clusters/{cluster}", get(cluster))
        .route("/lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}", get(lookup))
}

fn if_ready(answer: &'static str) -> MethodRouter<App> {
    get(async move |app: State<App>| match app.node.is_ready() {
        true => Ok(answer),
        false => Err(Refusal::try_again("the broker is starting or stopping")),
    })
}

/// In the order of their names.
fn all_brokers(call: &Call) -> Vec<Addresses> {
    match &call.node.cluster {
        Some(cluster) => cluster.roster().members.values().map(|member| member.addresses.clone()).collect(),
        None => vec![call.own_addresses()],
    }
}

fn check_cluster(call: &Call) -> Result<()> {
    let exists = call.text("cluster") == call.node.settings().cluster_name;
    if exists { Ok(()) } else { Err(Refusal::not_found("Cluster does not exist")) }
}

async fn brokers(call: Call) -> Reply {
    json(all_brokers(&call).into_iter().map(|broker| broker.name).collect::<Vec<_>>())
}

/// Pulsar has other routes of this shape, such as `brokers/configuration`.
async fn brokers_of_cluster(call: Call) -> Reply {
    check_cluster(&call).map_err(|_| {
        let (asked, name) = (call.text("cluster"), &call.node.settings().cluster_name);
        Refusal::unsupported(format!("brokers/{asked} is not supported by Ebbline; its cluster is named {name:?}"))
    })?;
    brokers(call).await
}

/// No node leads. All name the same one, for the tools that ask.
async fn leader(call: Call) -> Reply {
    let first = all_brokers(&call).into_iter().next().unwrap_or_else(|| call.own_addresses());
    json(json!({ "brokerId": first.name, "serviceUrl": first.http.any_url() }))
}

async fn cluster(call: Call) -> Reply {
    check_cluster(&call)?;
    let Addresses { service, http, .. } = call.own_addresses();
    let urls = [
        ("serviceUrl", http.url),
        ("serviceUrlTls", http.tls_url),
        ("brokerServiceUrl", service.url),
        ("brokerServiceUrlTls", service.tls_url),
    ];
    json(urls.into_iter().filter_map(|(name, url)| Some((name, url?))).collect::<BTreeMap<_, _>>())
}

/// The URL of a port that is off is empty.
async fn lookup(call: Call) -> Reply {
    let broker = call.node.look_up(&call.topic_name()?).await?.unwrap_or_else(|| call.own_addresses());
    let listener = broker.listener(call.query::<String>("listenerName")?.as_deref())?.clone();
    let url = listener.url.unwrap_or_default();
    json(json!({
        "brokerUrl": url,
        "nativeUrl": url,
        "brokerUrlTls": listener.tls_url.unwrap_or_default(),
        "httpUrl": broker.http.url.unwrap_or_default(),
        "httpUrlTls": broker.http.tls_url.unwrap_or_default(),
    }))
}
