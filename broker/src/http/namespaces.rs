//! Tenants, namespaces, and what acts on every topic of a namespace.

use std::collections::BTreeMap;

use axum::response::IntoResponse;
use axum::routing::{get, post, put};

use super::request::{Call, Reply, done, json};
use super::{NAMESPACE, Routes, namespace_description};
use crate::broker::{CLUSTER, Grant, Scope};
use crate::refusal::{Refusal, Result};
use crate::topic::Topic;

pub fn routes() -> Routes {
    let tenant = get(async |call: Call| json(call.broker.tenant(call.text("tenant"))?))
        .put(async |call: Call| {
            done(call.broker.put_tenant(call.text("tenant"), &call.optional_body()?.unwrap_or_default(), true)?)
        })
        .post(async |call: Call| done(call.broker.put_tenant(call.text("tenant"), &call.body()?, false)?))
        .delete(async |call: Call| done(call.broker.delete_tenant(call.text("tenant"), call.flag("force"))?));
    let properties = get(async |call: Call| json(call.broker.namespace(&call.namespace_name()?)?.properties))
        .put(set_properties)
        .delete(async |call: Call| {
            done(call.broker.update_namespace(&call.namespace()?, |record| record.properties.clear())?)
        });
    let delete = async |call: Call| done(call.broker.delete_namespace(&call.namespace()?, call.flag("force"))?);
    let grants =
        post(async |call: Call| grant(&call, &call.body::<Vec<Grant>>()?)).delete(async |call: Call| grant(&call, &[]));
    Routes::new()
        .route("/admin/v2/tenants", get(async |call: Call| json(call.broker.tenants())))
        .route("/admin/v2/tenants/{tenant}", tenant)
        .route("/admin/v2/namespaces/{tenant}", get(list))
        .route(NAMESPACE, get(describe).put(create).delete(delete))
        .route(&format!("{NAMESPACE}/topics"), get(topics))
        .route(&format!("{NAMESPACE}/properties"), properties)
        .route(
            &format!("{NAMESPACE}/replication"),
            get(async |call: Call| json(call.namespace().map(|_| [CLUSTER])?)).post(set_clusters),
        )
        .route(&format!("{NAMESPACE}/unload"), put(unload))
        .route(
            &format!("{NAMESPACE}/property/{{key}}"),
            get(async |call: Call| take_property(&call, false)).delete(async |call: Call| take_property(&call, true)),
        )
        .route(&format!("{NAMESPACE}/property/{{key}}/{{value}}"), put(set_property))
        .route(
            &format!("{NAMESPACE}/permissions"),
            get(async |call: Call| json(call.broker.namespace(&call.namespace()?)?.grants())),
        )
        .route(&format!("{NAMESPACE}/permissions/{{role}}"), grants)
        .route(&format!("{NAMESPACE}/clearBacklog"), post(clear_backlog))
        .route(&format!("{NAMESPACE}/clearBacklog/{{subscription}}"), post(clear_backlog))
        .route(&format!("{NAMESPACE}/unsubscribe/{{subscription}}"), post(unsubscribe))
}

fn grant(call: &Call, grants: &[Grant]) -> Reply {
    done(call.broker.grant(&call.namespace()?, call.text("role"), grants)?)
}

async fn unload(call: Call) -> Reply {
    done(call.namespace().map(|namespace| call.broker.unload_namespace(&namespace))?)
}

/// Answers with the value as plain text, and removes it if asked to.
fn take_property(call: &Call, remove: bool) -> Reply {
    let (namespace, key) = (call.namespace()?, call.text("key"));
    let value = call.broker.namespace(&namespace)?.properties.remove(key);
    if remove {
        call.broker.update_namespace(&namespace, |record| drop(record.properties.remove(key)))?;
    }
    value.map_or_else(|| done(()), |value| Ok(value.into_response()))
}

async fn set_property(call: Call) -> Reply {
    done(call.broker.update_namespace(&call.namespace()?, |record| {
        drop(record.properties.insert(call.text("key").into(), call.text("value").into()))
    })?)
}

/// Sums what `event` counts on each topic. A topic without the subscription is passed over.
fn on_topics(call: &Call, event: impl Fn(&mut Topic) -> Result<u64>) -> Result<u64> {
    let outcomes = call.broker.topics_in(&call.namespace()?).into_iter().map(|handle| handle.with(&event));
    outcomes.filter(|outcome| outcome.as_ref().err().is_none_or(|refusal| refusal.status != 404)).sum()
}

async fn list(call: Call) -> Reply {
    json(call.broker.namespaces(call.text("tenant"))?.iter().map(ToString::to_string).collect::<Vec<_>>())
}

async fn describe(call: Call) -> Reply {
    let namespace = call.namespace()?;
    let policies = call.broker.policies(&Scope::Namespace(namespace.clone()));
    json(namespace_description::describe(&call.broker.namespace(&namespace)?, &policies))
}

async fn create(call: Call) -> Reply {
    let (record, policies) = namespace_description::read(&call.optional_body()?.unwrap_or_default())?;
    done(call.broker.create_namespace(&call.namespace_name()?, &record, &policies)?)
}

async fn set_clusters(call: Call) -> Reply {
    let clusters: Vec<String> = call.body()?;
    call.namespace()?;
    if clusters.is_empty() {
        return Err(Refusal::precondition(format!("a namespace needs a cluster, and the only one is {CLUSTER:?}")));
    }
    done(namespace_description::check_clusters(&clusters)?)
}

async fn set_properties(call: Call) -> Reply {
    let properties: BTreeMap<String, String> = call.body()?;
    done(call.broker.update_namespace(&call.namespace()?, |record| record.properties.extend(properties))?)
}

async fn topics(call: Call) -> Reply {
    let persistent = match call.query::<String>("mode")?.unwrap_or_default().to_uppercase().as_str() {
        "" | "PERSISTENT" => Some(true),
        "NON_PERSISTENT" => Some(false),
        "ALL" => None,
        other => return Err(Refusal::invalid(format!("mode {other:?} is not PERSISTENT, NON_PERSISTENT or ALL"))),
    };
    let names = call.broker.topics_in(&call.namespace()?).into_iter().map(|handle| handle.name.clone());
    json(names.filter(|name| persistent.is_none_or(|persistent| persistent == name.persistent)).collect::<Vec<_>>())
}

/// Dead-letter topics are left alone.
async fn clear_backlog(call: Call) -> Reply {
    let subscription = Some(call.text("subscription")).filter(|name| !name.is_empty());
    super::subscriptions::counted(on_topics(&call, |topic| {
        if topic.record().origins.is_empty() { topic.clear_backlog(subscription) } else { Ok(0) }
    })?)
}

async fn unsubscribe(call: Call) -> Reply {
    done(on_topics(&call, |topic| topic.delete_subscription(call.text("subscription"), false).map(|()| 0))?)
}
