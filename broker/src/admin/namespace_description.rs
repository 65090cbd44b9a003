//! Pulsar's description of a namespace: what `GET` gives, and what the `PUT` that creates one takes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::policies;
use super::request::decode;
use crate::model::policy::Policies;
use crate::model::records::{Grant, NamespaceRecord};
use crate::model::refusal::{Refusal, Result};

/// Fields for what Ebbline lacks. Dropping one in silence would leave its author believing in it.
const UNSUPPORTED: [&str; 21] = [
    "/auth_policies/destination_auth",
    "/auth_policies/subscription_auth_roles",
    "/encryption_required",
    "/subscription_auth_mode",
    "/subscription_types_enabled",
    "/max_subscriptions_per_topic",
    "/max_topics_per_namespace",
    "/clusterDispatchRate",
    "/topicDispatchRate",
    "/subscriptionDispatchRate",
    "/replicatorDispatchRate",
    "/clusterSubscribeRate",
    "/publishMaxMessageRate",
    "/persistence",
    "/offload_policies",
    "/offload_threshold",
    "/offload_threshold_in_seconds",
    "/offload_deletion_lag_ms",
    "/resource_group_name",
    "/entryFilters",
    "/dispatcherPauseOnAckStatePersistentEnabled",
];

pub fn describe(record: &NamespaceRecord, policies: &Policies, cluster: &str) -> Value {
    let mut description = policies::as_pulsars(policies);
    description["replication_clusters"] = json!([cluster]);
    description["bundles"] = json!({ "boundaries": ["0x00000000", "0xffffffff"], "numBundles": 1 });
    description["properties"] = json!(record.properties);
    description["auth_policies"] =
        json!({ "namespace_auth": record.grants(), "destination_auth": {}, "subscription_auth_roles": {} });
    // Tools index these without looking whether they are there.
    let unset = json!({
        "allowed_clusters": [],
        "clusterDispatchRate": {},
        "topicDispatchRate": {},
        "subscriptionDispatchRate": {},
        "replicatorDispatchRate": {},
        "clusterSubscribeRate": {},
        "publishMaxMessageRate": {},
        "latency_stats_sample_rate": {},
        "deleted": false,
        "migrated": false,
        "encryption_required": false,
        "subscription_auth_mode": "None",
        "subscription_types_enabled": [],
        "offload_threshold": -1,
        "offload_threshold_in_seconds": -1,
        "schema_compatibility_strategy": "UNDEFINED",
        "schema_validation_enforced": false,
    });
    for (field, value) in unset.as_object().into_iter().flatten() {
        if description[field].is_null() {
            description[field] = value.clone();
        }
    }
    description
}

pub fn read(description: &Value, cluster: &str) -> Result<(NamespaceRecord, Policies)> {
    if !(description.is_object() || description.is_null()) {
        return Err(Refusal::invalid("the body of a new namespace is a JSON object"));
    }
    let is_set = |field: &&str| description.pointer(field).is_some_and(asks_for_something);
    if let Some(field) = UNSUPPORTED.into_iter().find(is_set) {
        let name = field.rsplit('/').next().unwrap_or(field);
        return Err(Refusal::unsupported(format!("{name} is not supported by Ebbline; leave it out")));
    }
    for field in ["replication_clusters", "allowed_clusters"] {
        check_clusters(&decode::<Option<Vec<String>>>(&description[field])?.unwrap_or_default(), cluster)?;
    }
    let properties = decode::<Option<_>>(&description["properties"])?.unwrap_or_default();
    let mut record = NamespaceRecord { properties, ..NamespaceRecord::default() };
    let grants: Option<BTreeMap<String, Vec<Grant>>> = decode(&description["auth_policies"]["namespace_auth"])?;
    for (role, grants) in grants.unwrap_or_default() {
        record.set_grants(&role, &grants);
    }
    Ok((record, policies::from_pulsars(description)?))
}

/// Admin clients send every field. Those that the user left alone are null, empty, off or not above 0.
fn asks_for_something(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(is_on) => *is_on,
        Value::Number(number) => number.as_f64().is_some_and(|number| number > 0.0),
        Value::String(text) => !text.is_empty() && text != "None",
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(asks_for_something),
    }
}

pub fn check_clusters(clusters: &[String], own: &str) -> Result<()> {
    match clusters.iter().find(|cluster| *cluster != own) {
        Some(other) => Err(Refusal::precondition(format!(
            "geo-replication is not supported by Ebbline: its only cluster is {own:?}, not {other:?}"
        ))),
        None => Ok(()),
    }
}
