//! What Pulsar has and Ebbline lacks. Reading it answers "not set", so that tools which read everything go on.

use axum::routing::{MethodRouter, delete, get, post};
use serde_json::{Value, json};

use super::brokers::check_cluster;
use super::policy_table::{ABSENT_POLICIES, AbsentPolicy, asks_for_something};
use super::request::{Call, Reply, done, json};
use super::routes::{App, NAMESPACE, Routes, TOPIC};
use crate::model::policy::DispatchRate;
use crate::model::refusal::Refusal;
use crate::node::requests::SubscriptionProperties;

pub fn routes() -> Routes {
    let mut routes = Routes::new();
    for policy in ABSENT_POLICIES {
        let levels = [(NAMESPACE, policy.of_namespace), (TOPIC, policy.of_topic)];
        for (base, route) in levels.into_iter().filter(|(_, route)| !route.is_empty()) {
            routes = routes.route(&format!("{base}/{route}"), methods(policy));
        }
    }
    let at = |route: &str| format!("/admin/v2/clusters/{{cluster}}/{route}");
    routes
        .route(&format!("{NAMESPACE}/removeOffloadPolicies"), delete(remove))
        .route(&format!("{NAMESPACE}/migration"), post(set_migrated))
        .route(
            &format!("{TOPIC}/subscription/{{subscription}}/replicatedSubscriptionStatus"),
            get(replicated).post(set_replicated),
        )
        .route(&at("peers"), of_cluster(json!([])))
        .route(&at("failureDomains"), of_cluster(json!({})))
        .route(&at("namespaceIsolationPolicies"), of_cluster(json!({})))
        .route(&at("namespaceIsolationPolicies/brokers"), of_cluster(json!([])))
        .route(&at("migrate"), of_cluster(json!({ "migrated": false })))
        .route("/admin/v2/brokers/configuration", none(json!([])))
        .route("/admin/v2/brokers/configuration/values", none(json!({})))
        .route("/admin/v2/brokers/internal-configuration", none(json!({})))
        .route("/admin/v2/broker-stats/mbeans", none(json!([])))
        .route("/admin/v2/broker-stats/bookieops", none(json!({})))
        .route("/admin/v2/broker-stats/allocator-stats/{allocator}", none(json!({})))
        .route("/admin/v2/broker-stats/load-report", get(async |_: Call| done(())))
        .route("/admin/v2/resourcegroups", none(json!([])))
}

fn none(empty: Value) -> MethodRouter<App> {
    get(async move |_: Call| json(empty))
}

fn of_cluster(empty: Value) -> MethodRouter<App> {
    get(async move |call: Call| check_cluster(&call).and_then(|()| json(empty)))
}

async fn remove(call: Call) -> Reply {
    done(call.existing_scope()?)
}

fn methods(policy: AbsentPolicy) -> MethodRouter<App> {
    let read = async move |call: Call| {
        call.existing_scope()?;
        match policy.name() {
            "offloadThreshold" | "offloadThresholdInSeconds" => json(-1),
            "dispatcherPauseOnAckStatePersistent" => json(false),
            "replicatorDispatchRate" if call.flag("applied") => json(DispatchRate::default()),
            "entryFilters" if call.flag("applied") => json(json!({ "entryFilterNames": "" })),
            _ => done(()),
        }
    };
    let set = async move |call: Call| {
        call.existing_scope()?;
        // A request without a body turns something on, and a threshold of 0 is one.
        match call.optional_body::<Value>() {
            Ok(Some(value)) if value != 0 && !asks_for_something(&value) => done(()),
            _ => Err(Refusal::unsupported(format!("{} is not supported by Ebbline: {}", policy.name(), policy.why))),
        }
    };
    get(read).post(set).put(set).delete(remove)
}

fn only_off(call: &Call, what: &str) -> Reply {
    match call.body()? {
        true => Err(Refusal::unsupported(format!("{what} is not supported by Ebbline: it has no geo-replication"))),
        false => done(()),
    }
}

async fn set_migrated(call: Call) -> Reply {
    call.namespace()?;
    only_off(&call, "sending clients to another cluster")
}

async fn replicated(call: Call) -> Reply {
    call.ask_each(SubscriptionProperties { name: call.subscription()?.into() }).await?;
    json(call.topics()?.iter().map(|topic| (topic.name.to_string(), false.into())).collect::<serde_json::Map<_, _>>())
}

async fn set_replicated(call: Call) -> Reply {
    call.ask_each(SubscriptionProperties { name: call.subscription()?.into() }).await?;
    only_off(&call, "a replicated subscription")
}
