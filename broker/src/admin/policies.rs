//! Reading, setting and removing policies. Each is one field of [`Policies`], moved as JSON.

use axum::routing::{MethodRouter, get, post};
use serde_json::{Map, Value, json};

use super::request::{Call, Reply, decode, decode_leniently, done, json};
use super::routes::{NAMESPACE, OWN_NAMESPACE, OWN_SUBSCRIPTION, OWN_TOPIC, Routes, TOPIC};
use crate::model::name::TopicName;
use crate::model::policy::{Compatibility, Policies, Quota};
use crate::model::records::Action;
use crate::model::refusal::{Refusal, Result};
use crate::node::Scope;

/// The field; its route under a namespace and under a topic; its key in a namespace's description.
const PULSARS: [(&str, &str, &str, &str); 19] = [
    ("retention", "retention", "retention", "retention_policies"),
    ("ttl_seconds", "messageTTL", "messageTTL", "message_ttl_in_seconds"),
    (
        "subscription_expiration_minutes",
        "subscriptionExpirationTime",
        "subscriptionExpirationTime",
        "subscription_expiration_time_minutes",
    ),
    ("delayed_delivery", "delayedDelivery", "delayedDelivery", "delayed_delivery_policies"),
    ("deduplication", "deduplication", "deduplicationEnabled", "deduplicationEnabled"),
    ("compaction_threshold_bytes", "compactionThreshold", "compactionThreshold", "compaction_threshold"),
    (
        "unacknowledged_per_consumer",
        "maxUnackedMessagesPerConsumer",
        "maxUnackedMessagesOnConsumer",
        "max_unacked_messages_per_consumer",
    ),
    (
        "unacknowledged_per_subscription",
        "maxUnackedMessagesPerSubscription",
        "maxUnackedMessagesOnSubscription",
        "max_unacked_messages_per_subscription",
    ),
    ("producers_per_topic", "maxProducersPerTopic", "maxProducers", "max_producers_per_topic"),
    ("consumers_per_topic", "maxConsumersPerTopic", "maxConsumers", "max_consumers_per_topic"),
    (
        "consumers_per_subscription",
        "maxConsumersPerSubscription",
        "maxConsumersPerSubscription",
        "max_consumers_per_subscription",
    ),
    ("inactive_topics", "inactiveTopicPolicies", "inactiveTopicPolicies", "inactive_topic_policies"),
    (
        "deduplication_snapshot_seconds",
        "deduplicationSnapshotInterval",
        "deduplicationSnapshotInterval",
        "deduplicationSnapshotIntervalSeconds",
    ),
    ("message_bytes", "", "maxMessageSize", ""),
    ("topic_creation", "autoTopicCreation", "", "autoTopicCreationOverride"),
    (
        "subscription_creation",
        "autoSubscriptionCreation",
        "autoSubscriptionCreation",
        "autoSubscriptionCreationOverride",
    ),
    (
        "schema_compatibility",
        "schemaCompatibilityStrategy",
        "schemaCompatibilityStrategy",
        "schema_compatibility_strategy",
    ),
    ("schema_required", "schemaValidationEnforced", "schemaValidationEnforced", "schema_validation_enforced"),
    ("schema_auto_update", "isAllowAutoUpdateSchema", "", "is_allow_auto_update_schema"),
];
/// Pulsar's name for a compatibility strategy that is not set.
const UNDEFINED: &str = "UNDEFINED";
/// Pulsar's admin client removes these by posting nothing.
const REMOVED_BY_NULL: [&str; 5] = [
    "delayed_delivery",
    "deduplication_snapshot_seconds",
    "topic_creation",
    "subscription_creation",
    "schema_compatibility",
];
const QUOTAS: [(&str, &str); 2] = [("size_quota", "destination_storage"), ("age_quota", "message_age")];

pub fn routes() -> Routes {
    let mut routes = Routes::new();
    for (field, of_namespace, of_topic, _) in PULSARS {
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
}

/// Every policy that is in force, under the name of its route, with the level that it comes from.
async fn in_force(call: Call) -> Reply {
    let (scope, stored) = (scope(&call)?, &call.node.policies);
    let levels: Vec<_> = scope.levels().iter().map(|level| (level.kind(), json!(stored.set_at(level)))).collect();
    let (applied, own) =
        (json!(stored.in_force(&scope)), [("dead_letter", "dead-letter-policy"), ("delay", "delay-policy")]);
    let pulsars = PULSARS.map(|(field, of_namespace, of_topic, _)| {
        (field, if of_namespace.is_empty() { of_topic } else { of_namespace })
    });
    let describe = |(field, name): (&str, &str)| {
        let level = match levels.iter().find(|(_, set)| !set[field].is_null()) {
            Some((kind, set)) if set[field] == applied[field] => kind,
            None if json!(stored.defaults())[field] == applied[field] => "broker",
            // What a topic for dead letters does not inherit.
            _ => "exempt",
        };
        (name.to_owned(), json!({ "value": applied[field], "level": level }))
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
    let get_one = async move |call: Call| match json!(read(&call)?)[field].take() {
        Value::Null if matches!(field, "schema_required" | "schema_auto_update") => json(field == "schema_auto_update"),
        Value::Null if field == "schema_compatibility" && call.text("topic").is_empty() => json(UNDEFINED),
        Value::Null => done(()),
        value => json(value),
    };
    get(get_one).post(set).put(set).delete(async move |call: Call| store(&call, field, Value::Null).await)
}

/// Pulsar's routes need the topic to exist. Ebbline's own may come first.
fn scope(call: &Call) -> Result<Scope> {
    if !call.text("domain").is_empty() {
        call.topics()?;
    }
    call.namespace().and(call.scope())
}

/// The policies of the level in the path, or with `applied=true` those in force there.
fn read(call: &Call) -> Result<Policies> {
    let scope = scope(call)?;
    Ok(if call.flag("applied") { call.node.policies.in_force(&scope) } else { call.node.policies.set_at(&scope) })
}

async fn store(call: &Call, field: &str, value: Value) -> Reply {
    let change = |policies: &mut Policies| {
        let mut fields = json!(policies);
        fields[field] = if value == UNDEFINED { Value::Null } else { value };
        *policies = decode_leniently(fields)?;
        // The broker will write dead letters there on the author's behalf.
        let target =
            policies.dead_letter.as_ref().filter(|_| field == "dead_letter").and_then(|policy| policy.topic.as_ref());
        let elsewhere = target.filter(|name| name.contains('/')).and_then(|name| name.parse::<TopicName>().ok());
        elsewhere.map_or(Ok(()), |target| {
            call.node.permissions.authorize(&call.identity, &target.namespace, &[Action::Produce])
        })
    };
    done(call.node.policies.change(&scope(call)?, change).await?)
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

fn quota_map(policies: &Policies) -> Map<String, Value> {
    let mut fields = json!(policies);
    QUOTAS
        .into_iter()
        .map(|(field, name)| (name.into(), fields[field].take()))
        .filter(|(_, quota)| !quota.is_null())
        .collect()
}

/// Policies under the keys that they have in Pulsar's description of a namespace.
pub fn as_pulsars(policies: &Policies) -> Value {
    let mut fields = json!(policies);
    let set = PULSARS
        .into_iter()
        .map(|(field, .., key)| (key.to_owned(), fields[field].take()))
        .filter(|(key, value)| !key.is_empty() && !value.is_null());
    set.chain([("backlog_quota_map".into(), quota_map(policies).into())]).collect::<Map<_, _>>().into()
}

pub fn from_pulsars(description: &Value) -> Result<Policies> {
    let quotas =
        QUOTAS.into_iter().map(|(field, name)| (field.to_owned(), description["backlog_quota_map"][name].clone()));
    let others = PULSARS.into_iter().map(|(field, .., key)| (field.to_owned(), description[key].clone()));
    let set = quotas.chain(others).filter(|(_, value)| *value != UNDEFINED && *value != "");
    let mut policies: Policies = decode(Value::Object(set.collect()))?;
    // The older way to say the same, which the newer one outranks.
    let older = match description["schema_auto_update_compatibility_strategy"].as_str().unwrap_or_default() {
        "AutoUpdateDisabled" => Some(Compatibility::AlwaysIncompatible),
        "AlwaysCompatible" => Some(Compatibility::AlwaysCompatible),
        "Backward" => Some(Compatibility::Backward),
        "Forward" => Some(Compatibility::Forward),
        "Full" => Some(Compatibility::Full),
        "BackwardTransitive" => Some(Compatibility::BackwardTransitive),
        "ForwardTransitive" => Some(Compatibility::ForwardTransitive),
        "FullTransitive" => Some(Compatibility::FullTransitive),
        _ => None,
    };
    policies.schema_compatibility = policies.schema_compatibility.or(older);
    Ok(policies)
}
