//! Pulsar's description of a namespace: what `GET` gives, and what the `PUT` that creates one takes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::policy_table::{ABSENT_POLICIES, POLICIES, QUOTAS, asks_for_something, means_unset};
use super::request::decode;
use crate::model::name::TopicName;
use crate::model::policy::Policies;
use crate::model::records::{Grant, Grants, NamespaceRecord};
use crate::model::refusal::{Refusal, Result};

/// A namespace is not split, so this is its only bundle.
pub const BUNDLE: &str = "0x00000000_0xffffffff";

pub fn bundles() -> Value {
    json!({ "boundaries": BUNDLE.split('_').collect::<Vec<_>>(), "numBundles": 1 })
}

pub fn quota_map(policies: &Policies) -> Map<String, Value> {
    let mut fields = json!(policies);
    QUOTAS
        .into_iter()
        .map(|(field, name)| (name.into(), fields[field].take()))
        .filter(|(_, quota)| !quota.is_null())
        .collect()
}

fn describe_policies(policies: &Policies, cluster: &str) -> Value {
    let (mut fields, mut description) = (json!(policies), json!({ "backlog_quota_map": quota_map(policies) }));
    for policy in POLICIES.into_iter().filter(|policy| !policy.key.is_empty()) {
        match fields[policy.field].take() {
            Value::Null => {}
            value if policy.is_by_cluster() => description[policy.key] = json!({ cluster: value }),
            value => description[policy.key] = value,
        }
    }
    description
}

/// Each policy that a description sets for this cluster, under the name of its field.
pub fn policies_in(description: &Value, cluster: &str) -> Map<String, Value> {
    let quotas = QUOTAS.map(|(field, name)| (field, &description["backlog_quota_map"][name]));
    let others = POLICIES.map(|policy| {
        let value = &description[policy.key];
        (policy.field, if policy.is_by_cluster() { &value[cluster] } else { value })
    });
    let set = quotas.into_iter().chain(others).filter(|(_, value)| !means_unset(value));
    set.map(|(field, value)| (field.into(), value.clone())).collect()
}

pub fn describe(
    record: &NamespaceRecord,
    policies: &Policies,
    on_topics: &[(TopicName, Grants)],
    cluster: &str,
) -> Value {
    let mut description = describe_policies(policies, cluster);
    description["replication_clusters"] = json!([cluster]);
    description["bundles"] = bundles();
    description["properties"] = json!(record.properties);
    description["auth_policies"] = json!({
        "namespace_auth": record.grants.by_role(),
        "destination_auth": on_topics.iter().map(|(name, grants)| (name, grants.by_role())).collect::<BTreeMap<_, _>>(),
        "subscription_auth_roles": record.subscriptions.roles,
    });
    description["subscription_auth_mode"] = json!(record.subscriptions.mode);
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
    // Dropping one of these in silence would leave its author believing in it.
    if let Some(policy) = ABSENT_POLICIES.into_iter().find(|policy| asks_for_something(&description[policy.key])) {
        return Err(Refusal::unsupported(format!("{} is not supported by Ebbline; leave it out", policy.key)));
    }
    let access = &description["auth_policies"];
    if asks_for_something(&access["destination_auth"]) {
        return Err(Refusal::unsupported(
            "destination_auth is not supported by Ebbline here; grant on a topic once it exists",
        ));
    }
    for policy in POLICIES.into_iter().filter(|policy| policy.is_by_cluster()) {
        let clusters: Option<Map<String, Value>> = decode(&description[policy.key])?;
        check_clusters(&clusters.unwrap_or_default().keys().cloned().collect::<Vec<_>>(), cluster)?;
    }
    for field in ["replication_clusters", "allowed_clusters"] {
        check_clusters(&decode::<Option<Vec<String>>>(&description[field])?.unwrap_or_default(), cluster)?;
    }
    let properties = decode::<Option<_>>(&description["properties"])?.unwrap_or_default();
    let mut record = NamespaceRecord { properties, ..NamespaceRecord::default() };
    let grants: Option<BTreeMap<String, Vec<Grant>>> = decode(&access["namespace_auth"])?;
    for (role, grants) in grants.unwrap_or_default() {
        record.grants.set(&role, &grants);
    }
    record.subscriptions.roles = decode::<Option<_>>(&access["subscription_auth_roles"])?.unwrap_or_default();
    record.subscriptions.roles.retain(|_, roles: &mut BTreeSet<String>| !roles.is_empty());
    if !means_unset(&description["subscription_auth_mode"]) {
        record.subscriptions.mode = decode(&description["subscription_auth_mode"])?;
    }
    Ok((record, decode(Value::Object(policies_in(description, cluster)))?))
}

pub fn check_clusters(clusters: &[String], own: &str) -> Result<()> {
    match clusters.iter().find(|cluster| *cluster != own) {
        Some(other) => Err(Refusal::precondition(format!(
            "geo-replication is not supported by Ebbline: its only cluster is {own:?}, not {other:?}"
        ))),
        None => Ok(()),
    }
}
