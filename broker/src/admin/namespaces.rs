//! Tenants, namespaces, and what acts on every topic of a namespace.

use axum::response::IntoResponse;
use axum::routing::{get, post, put};

use super::namespace_description;
use super::request::{Call, Reply, done, json};
use super::routes::{NAMESPACE, Routes};
use crate::model::records::Properties;
use crate::model::refusal::Refusal;

use crate::node::Scope;
use crate::node::requests::Change;

pub fn routes() -> Routes {
    let at = |route: &str| format!("{NAMESPACE}/{route}");
    Routes::new()
        .route("/admin/v2/tenants", get(async |call: Call| json(call.node.namespaces.tenants())))
        .route("/admin/v2/tenants/{tenant}", get(tenant).put(create_tenant).post(update_tenant).delete(delete_tenant))
        .route("/admin/v2/namespaces/{tenant}", get(list))
        .route(NAMESPACE, get(describe).put(create).delete(delete))
        .route(&at("topics"), get(topics))
        .route(&at("properties"), get(properties).put(set_properties).delete(clear_properties))
        .route(&at("property/{key}"), get(property).delete(remove_property))
        .route(&at("property/{key}/{value}"), put(set_property))
        .route(
            &at("replication"),
            get(async |call: Call| json(call.namespace().map(|_| [call.cluster_name()])?)).post(set_clusters),
        )
        .route(&at("unload"), put(unload))
        .route(
            &at("bundles"),
            get(async |call: Call| json(call.namespace().map(|_| namespace_description::bundles())?)),
        )
        .route(&at("0x00000000_0xffffffff/unload"), put(unload))
        .route(&at("0x00000000_0xffffffff/clearBacklog"), post(clear_backlog))
        .route(&at("0x00000000_0xffffffff/clearBacklog/{subscription}"), post(clear_backlog))
        .route(&at("0x00000000_0xffffffff/unsubscribe/{subscription}"), post(unsubscribe))
        .route(&at("clearBacklog"), post(clear_backlog))
        .route(&at("clearBacklog/{subscription}"), post(clear_backlog))
        .route(&at("unsubscribe/{subscription}"), post(unsubscribe))
}

/// It names the cluster as that is called today, so that what is read can be written back.
async fn tenant(call: Call) -> Reply {
    let mut tenant = call.node.metadata.tenant(call.text("tenant"))?;
    tenant.allowed_clusters.fill(call.cluster_name().into());
    json(tenant)
}

async fn create_tenant(call: Call) -> Reply {
    done(call.node.namespaces.create_tenant(call.text("tenant"), &call.optional_body()?.unwrap_or_default()).await?)
}

async fn update_tenant(call: Call) -> Reply {
    done(call.node.namespaces.update_tenant(call.text("tenant"), &call.body()?).await?)
}

async fn delete_tenant(call: Call) -> Reply {
    done(call.node.namespaces.delete_tenant(call.text("tenant"), call.flag("force")).await?)
}

async fn list(call: Call) -> Reply {
    json(call.node.namespaces.of_tenant(call.text("tenant"))?.iter().map(ToString::to_string).collect::<Vec<_>>())
}

async fn describe(call: Call) -> Reply {
    let namespace = call.namespace()?;
    let policies = call.node.policies.set_at(&Scope::Namespace(namespace.clone()));
    let on_topics = call.node.permissions.grants_in(&namespace);
    json(namespace_description::describe(
        &call.node.metadata.namespace(&namespace)?,
        &policies,
        &on_topics,
        call.cluster_name(),
    ))
}

async fn create(call: Call) -> Reply {
    let (record, policies) =
        namespace_description::read(&call.optional_body()?.unwrap_or_default(), call.cluster_name())?;
    call.node.policies.check_may_set(&call.identity, &Default::default(), &policies)?;
    done(call.node.namespaces.create(&call.namespace_name()?, &record, &policies).await?)
}

async fn delete(call: Call) -> Reply {
    done(call.node.namespaces.delete(&call.namespace()?, call.flag("force")).await?)
}

async fn unload(call: Call) -> Reply {
    done(call.node.namespaces.unload(&call.namespace()?).await?)
}

async fn set_clusters(call: Call) -> Reply {
    let clusters: Vec<String> = call.body()?;
    call.namespace()?;
    let own = call.cluster_name();
    if clusters.is_empty() {
        return Err(Refusal::precondition(format!("a namespace needs a cluster, and the only one is {own:?}")));
    }
    done(namespace_description::check_clusters(&clusters, own)?)
}

async fn properties(call: Call) -> Reply {
    json(call.node.metadata.namespace(&call.namespace_name()?)?.properties)
}

async fn set_properties(call: Call) -> Reply {
    let properties: Properties = call.body()?;
    done(call.node.namespaces.update(&call.namespace()?, |record| record.properties.extend(properties)).await?)
}

async fn clear_properties(call: Call) -> Reply {
    done(call.node.namespaces.update(&call.namespace()?, |record| record.properties.clear()).await?)
}

fn plain_text(value: Option<String>) -> Reply {
    value.map_or_else(|| done(()), |value| Ok(value.into_response()))
}

async fn property(call: Call) -> Reply {
    plain_text(call.node.metadata.namespace(&call.namespace()?)?.properties.remove(call.text("key")))
}

async fn set_property(call: Call) -> Reply {
    let (key, value) = (call.text("key").into(), call.text("value").into());
    done(call.node.namespaces.update(&call.namespace()?, |record| record.properties.insert(key, value)).await?)
}

async fn remove_property(call: Call) -> Reply {
    plain_text(
        call.node.namespaces.update(&call.namespace()?, |record| record.properties.remove(call.text("key"))).await?,
    )
}

async fn topics(call: Call) -> Reply {
    let persistent = match call.query::<String>("mode")?.unwrap_or_default().to_uppercase().as_str() {
        "" | "PERSISTENT" => Some(true),
        "NON_PERSISTENT" => Some(false),
        "ALL" => None,
        other => return Err(Refusal::invalid(format!("mode {other:?} is not PERSISTENT, NON_PERSISTENT or ALL"))),
    };
    let names = call.node.directory.topics_in(&call.namespace()?).into_iter().map(|handle| handle.name.clone());
    json(names.filter(|name| persistent.is_none_or(|persistent| persistent == name.persistent)).collect::<Vec<_>>())
}

/// Dead-letter topics are left alone, and so is a topic without the subscription.
async fn clear_backlog(call: Call) -> Reply {
    let mut topics = call.node.directory.topics_in(&call.namespace()?);
    topics.retain(|topic| topic.origins.is_empty());
    let cleared =
        call.node.router.gather(&topics, Change::ClearBacklog { subscription: call.named("subscription") }).await?;
    super::subscriptions::counted(cleared.iter().map(|(_, count)| count).sum())
}

async fn unsubscribe(call: Call) -> Reply {
    let delete = Change::DeleteSubscription { name: call.text("subscription").into(), force: false };
    done(call.node.router.gather(&call.node.directory.topics_in(&call.namespace()?), delete).await?)
}
