//! Reading, setting and removing policies. Each is one field of [`Policies`], moved as JSON.

use axum::routing::{MethodRouter, delete, get, post};
use serde_json::{Map, Value, json};

use super::namespace_description::{check_clusters, quota_map};
use super::policy_table::{POLICIES, PolicyRoute, QUOTAS, means_unset};
use super::request::{Call, Reply, decode_leniently, done, json};
use super::routes::{NAMESPACE, OWN_NAMESPACE, OWN_SUBSCRIPTION, OWN_TOPIC, Routes, TOPIC};
use crate::model::name::TopicName;
use crate::model::policy::{Policies, Quota};
use crate::model::records::Action;
use crate::model::refusal::{Refusal, Result};
use crate::node::Scope;

/// Pulsar's admin client removes these by posting nothing.
const REMOVED_BY_NULL: [&str; 5] = [
    "delayed_delivery",
    "deduplication_snapshot_seconds",
    "topic_creation",
    "subscription_creation",
    "schema_compatibility",
];
pub fn routes() -> Routes {
    let mut routes = Routes::new();
    for PolicyRoute { field, of_namespace, of_topic, .. } in POLICIES {
        for (base, route) in
            [(NAMESPACE, of_namespace), (TOPIC, of_topic)].into_iter().filter(|(_, route)| !route.is_empty())
        {
            routes = routes.route(&format!("{base}/{route}"), methods(field));
        }
    }
    for base in [NAMESPACE, TOPIC] {
        let remove = async |call: Call| store(&call, quota_field(&call)?, Value::Null).await;
        routes = routes.route(&format!("{base}/backlogQuota"), post(set_quota).delete(remove));
        routes =
            routes.route(&format!("{base}/backlogQuotaMap"), get(async |call: Call| json(quota_map(&read(&call)?))));
    }
    for base in [OWN_NAMESPACE, OWN_TOPIC, OWN_SUBSCRIPTION] {
        routes = routes.route(&format!("{base}/dead-letter-policy"), methods("dead_letter"));
    }
    for base in [OWN_NAMESPACE, OWN_TOPIC] {
        routes = routes.route(&format!("{base}/delay-policy"), methods("delay"));
    }
    for base in [OWN_NAMESPACE, OWN_TOPIC, OWN_SUBSCRIPTION] {
        routes = routes.route(&format!("{base}/policies"), get(in_force));
    }
    routes
        .route(&format!("{TOPIC}/{{subscription}}/dispatchRate"), methods("subscription_dispatch_rate"))
        .route(&format!("{TOPIC}/policies"), delete(remove_all))
}

async fn remove_all(call: Call) -> Reply {
    let clear = |policies: &mut Policies| {
        *policies = Policies::default();
        Ok(())
    };
    done(call.node.policies.change(&call.existing_scope()?, clear).await?)
}

/// Every policy that is in force, under the name of its route, with the level that it comes from.
async fn in_force(call: Call) -> Reply {
    let (scope, stored) = (call.existing_scope()?, &call.node.policies);
    let mut scopes = scope.levels();
    // A topic that is no partition is its own parent, and comes twice.
    scopes.dedup();
    let look_at =
        |level: &Scope| (level.kind(), json!(stored.set_at(level)), json!(stored.in_force_without(&scope, level)));
    let levels: Vec<_> = scopes.iter().map(look_at).collect();
    let (applied, own) =
        (json!(stored.in_force(&scope)), [("dead_letter", "dead-letter-policy"), ("delay", "delay-policy")]);
    let pulsars = POLICIES.map(|policy| (policy.field, policy.name()));
    let defaults = json!(stored.defaults());
    let describe = |(field, name): (&str, &str)| {
        let nearest = levels.iter().find(|(_, set, _)| !set[field].is_null());
        let level = match nearest {
            Some((kind, set, _)) if set[field] == applied[field] => kind,
            None if defaults[field] == applied[field] => "broker",
            // What a topic for dead letters does not inherit.
            _ => "exempt",
        };
        let if_removed = nearest.map_or(&applied, |(.., without)| without);
        (name.to_owned(), json!({ "value": applied[field], "level": level, "ifRemoved": if_removed[field] }))
    };
    json(pulsars.into_iter().chain(QUOTAS).chain(own).map(describe).collect::<Map<_, _>>())
}

fn methods(field: &'static str) -> MethodRouter<super::routes::App> {
    let set = async move |call: Call| {
        // On a topic, these two travel in the query.
        let in_query = match field {
            "ttl_seconds" => call.query::<i64>("messageTTL")?,
            "subscription_expiration_minutes" => call.query::<i64>("subscriptionExpirationTime")?,
            _ => None,
        };
        let value = match in_query {
            Some(number) => number.into(),
            None if REMOVED_BY_NULL.contains(&field) => call.optional_body()?.unwrap_or_default(),
            None => call.body()?,
        };
        store(&call, field, value).await
    };
    let get_one = async move |call: Call| {
        let is_on_a_topic = !call.text("topic").is_empty();
        let value = match json!(read(&call)?)[field].take() {
            Value::Null if field == "replication_clusters" && call.flag("applied") => json!([call.cluster_name()]),
            Value::Null => {
                POLICIES.iter().find(|row| row.field == field).map_or(Value::Null, |row| row.unset(is_on_a_topic))
            }
            value => value,
        };
        if value.is_null() { done(()) } else { json(value) }
    };
    get(get_one).post(set).put(set).delete(async move |call: Call| store(&call, field, Value::Null).await)
}

/// The policies of the level in the path, or with `applied=true` those in force there.
fn read(call: &Call) -> Result<Policies> {
    let scope = call.existing_scope()?;
    Ok(if call.flag("applied") { call.node.policies.in_force(&scope) } else { call.node.policies.set_at(&scope) })
}

async fn store(call: &Call, field: &str, value: Value) -> Reply {
    let change = |policies: &mut Policies| {
        let mut fields = json!(policies);
        fields[field] = if means_unset(&value) { Value::Null } else { value };
        let old = std::mem::replace(policies, decode_leniently(fields)?);
        call.node.policies.check_may_set(&call.identity, &old, policies)?;
        for clusters in [&policies.replication_clusters, &policies.allowed_clusters].into_iter().flatten() {
            if field.ends_with("_clusters") {
                check_clusters(clusters, call.cluster_name())?;
            }
        }
        // The broker will write dead letters there on the author's behalf.
        let target =
            policies.dead_letter.as_ref().filter(|_| field == "dead_letter").and_then(|policy| policy.topic.as_ref());
        let elsewhere = target.filter(|name| name.contains('/')).and_then(|name| name.parse::<TopicName>().ok());
        let Some(TopicName { namespace, .. }) = elsewhere else { return Ok(()) };
        call.node.permissions.authorize(&call.identity, &namespace, &[Action::Produce])?;
        // A script may create the namespace afterwards. From a person, a missing one is a typing mistake.
        if call.flag("namespaceMustExist") && call.node.metadata.namespace(&namespace).is_err() {
            return Err(Refusal::precondition(format!(
                "the dead-letter topic is in {namespace}, and there is no such namespace"
            )));
        }
        Ok(())
    };
    done(call.node.policies.change(&call.existing_scope()?, change).await?)
}

fn quota_field(call: &Call) -> Result<&'static str> {
    let kind = call.query::<String>("backlogQuotaType")?.unwrap_or(QUOTAS[0].1.into());
    let found = QUOTAS.into_iter().find(|(_, name)| *name == kind);
    found
        .map(|(field, _)| field)
        .ok_or_else(|| Refusal::invalid(format!("backlogQuotaType {kind:?} is not destination_storage or message_age")))
}

async fn set_quota(call: Call) -> Reply {
    store(&call, quota_field(&call)?, json!(call.body::<Quota>()?)).await
}
