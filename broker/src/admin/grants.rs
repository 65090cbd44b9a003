//! Grants on namespaces, topics and subscriptions.

use std::collections::{BTreeMap, BTreeSet};

use axum::routing::{delete, get, post};

use super::request::{Call, Reply, done, json};
use super::routes::{NAMESPACE, Routes, TOPIC};
use crate::model::records::{Grant, NamespaceRecord, SubscriptionAccess};

pub fn routes() -> Routes {
    let at = |route: &str| format!("{NAMESPACE}/{route}");
    Routes::new()
        .route(&at("permissions"), get(of_namespace))
        .route(&at("permissions/{name}"), post(grant).delete(revoke))
        .route(&at("permissions/subscription"), get(of_subscriptions).post(grant).delete(revoke))
        .route(&at("permissions/subscription/{subscription}"), post(grant_subscription).delete(revoke_subscription))
        .route(&at("permissions/{name}/{role}"), delete(revoke_subscription))
        .route(&at("subscriptionAuthMode"), get(auth_mode).post(set_auth_mode))
        .route(&format!("{TOPIC}/permissions"), get(of_topic))
        .route(&format!("{TOPIC}/permissions/{{role}}"), post(grant_topic).delete(revoke_topic))
}

fn record(call: &Call) -> crate::model::refusal::Result<NamespaceRecord> {
    call.node.metadata.namespace(&call.namespace()?)
}

/// What follows `permissions/`. A role or a subscription may itself be named "subscription".
fn name(call: &Call) -> String {
    call.named("name").unwrap_or("subscription".into())
}

async fn of_namespace(call: Call) -> Reply {
    json(record(&call)?.grants.by_role())
}

async fn grant(call: Call) -> Reply {
    let grants: Vec<Grant> = call.body()?;
    done(call.node.namespaces.grant(&call.namespace()?, &name(&call), &grants).await?)
}

async fn revoke(call: Call) -> Reply {
    done(call.node.namespaces.grant(&call.namespace()?, &name(&call), &[]).await?)
}

async fn of_subscriptions(call: Call) -> Reply {
    json(record(&call)?.subscriptions.roles)
}

async fn change_access(call: &Call, change: impl FnOnce(&mut SubscriptionAccess)) -> Reply {
    let change = |record: &mut NamespaceRecord| {
        change(&mut record.subscriptions);
        record.subscriptions.roles.retain(|_, roles| !roles.is_empty());
    };
    done(call.node.namespaces.update(&call.namespace()?, change).await?)
}

/// As in Pulsar, the roles replace those that it had.
async fn grant_subscription(call: Call) -> Reply {
    let (subscription, roles): (String, BTreeSet<String>) = (call.subscription()?.into(), call.body()?);
    change_access(&call, |access| drop(access.roles.insert(subscription, roles))).await
}

async fn revoke_subscription(call: Call) -> Reply {
    let role = call.named("role").unwrap_or_else(|| call.text("subscription").into());
    change_access(&call, |access| _ = access.roles.entry(name(&call)).or_default().remove(&role)).await
}

async fn auth_mode(call: Call) -> Reply {
    json(record(&call)?.subscriptions.mode)
}

async fn set_auth_mode(call: Call) -> Reply {
    let mode = call.optional_body()?.unwrap_or_default();
    change_access(&call, |access| access.mode = mode).await
}

/// With those that it has through its namespace.
async fn of_topic(call: Call) -> Reply {
    call.topics()?;
    let levels = [record(&call)?.grants, call.node.permissions.grants_on(&call.topic_name()?)];
    let mut all = BTreeMap::<&str, BTreeSet<Grant>>::new();
    for (role, grants) in levels.iter().flat_map(|level| level.by_role()) {
        all.entry(role).or_default().extend(grants);
    }
    json(all)
}

async fn grant_topic(call: Call) -> Reply {
    let grants: Vec<Grant> = call.body()?;
    done(call.node.permissions.grant_on(&call.topic_name()?, call.text("role"), &grants).await?)
}

async fn revoke_topic(call: Call) -> Reply {
    done(call.node.permissions.grant_on(&call.topic_name()?, call.text("role"), &[]).await?)
}
