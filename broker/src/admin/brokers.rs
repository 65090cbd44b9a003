//! What Pulsar's clients and probes ask about brokers: health, lookups, and the one cluster.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::routing::{MethodRouter, get};
use serde_json::{Map, Value, json};

use super::namespace_description::BUNDLE;
use super::request::{Call, Reply, done, json};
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
        .route("/admin/v2/brokers/configuration/runtime", get(configuration))
        // Quotas are checked as messages arrive, so there is nothing to start.
        .route("/admin/v2/brokers/backlog-quota-check", get(async |_: Call| done(())))
        .route("/admin/v2/brokers/{cluster}/{broker}/ownedNamespaces", get(owned_namespaces))
        .route(
            "/lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}/bundle",
            get(async |call: Call| call.namespace().map(|_| BUNDLE)),
        )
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

pub fn check_cluster(call: &Call) -> Result<()> {
    let exists = call.text("cluster") == call.node.settings().cluster_name;
    if exists { Ok(()) } else { Err(Refusal::not_found("Cluster does not exist")) }
}

async fn brokers(call: Call) -> Reply {
    json(all_brokers(&call).into_iter().map(|broker| broker.name).collect::<Vec<_>>())
}

/// Pulsar has other routes of this shape, such as `brokers/shutdown`.
async fn brokers_of_cluster(call: Call) -> Reply {
    check_cluster(&call).map_err(|_| {
        let (asked, name) = (call.text("cluster"), &call.node.settings().cluster_name);
        Refusal::unsupported(format!("brokers/{asked} is not supported by Ebbline; its cluster is named {name:?}"))
    })?;
    brokers(call).await
}

/// The settings that tools look for, under Pulsar's keys and as text.
async fn configuration(call: Call) -> Reply {
    let (settings, defaults) = (call.node.settings(), call.node.policies.defaults());
    let retention = defaults.retention.unwrap_or_default();
    let values = [
        ("clusterName", settings.cluster_name.clone()),
        ("maxMessageSize", settings.message_bytes_max.to_string()),
        ("authenticationEnabled", call.site.authenticator.is_on().to_string()),
        ("authorizationEnabled", call.site.authenticator.is_on().to_string()),
        ("topicLevelPoliciesEnabled", settings.restrictions.topic_policies.to_string()),
        ("transactionCoordinatorEnabled", true.to_string()),
        ("allowAutoTopicCreation", defaults.topic_creation.unwrap_or_default().allowed.to_string()),
        ("brokerDeduplicationEnabled", defaults.deduplication.unwrap_or(false).to_string()),
        ("defaultRetentionTimeInMinutes", retention.minutes.to_string()),
        ("defaultRetentionSizeInMB", retention.megabytes.to_string()),
        ("ttlDurationDefaultInSeconds", defaults.ttl_seconds.unwrap_or(0).to_string()),
    ];
    json(BTreeMap::from(values))
}

/// Those of which it serves a topic. In a cluster, several nodes may name the same one.
async fn owned_namespaces(call: Call) -> Reply {
    check_cluster(&call)?;
    let (name, roster) = (call.text("broker"), call.node.cluster.as_ref().map(|cluster| cluster.roster()));
    if roster.as_ref().is_some_and(|roster| !roster.members.contains_key(name)) {
        return Err(Refusal::not_found(format!("no broker is named {name:?}")));
    }
    let mut topics = call.node.directory.all();
    topics.retain(|topic| {
        roster
            .as_ref()
            .is_none_or(|roster| roster.server_of(topic.address.shard).is_some_and(|owner| owner.name() == name))
    });
    topics.dedup_by(|a, b| a.name.namespace == b.name.namespace);
    let status = json!({ "broker_assignment": "shared", "is_controlled": false, "is_active": true });
    json(
        topics
            .iter()
            .map(|topic| (format!("{}/{BUNDLE}", topic.name.namespace), status.clone()))
            .collect::<Map<_, Value>>(),
    )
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
