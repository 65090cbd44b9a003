//! Turning what is set on Pulsar's namespaces and topics into requests to Ebbline, and noting what has none.

use serde_json::{Map, Value, json};

use super::report::Findings;
use super::source::Source;
use crate::admin::namespace_description::policies_in;
use crate::admin::policy_table::{
    ABSENT_POLICIES, AbsentPolicy, POLICIES, PolicyRoute, QUOTAS, asks_for_something, means_unset,
};
use crate::cli::output::items;
use crate::cli::paths::{namespace_path, topic_path};
use crate::client::encode;
use crate::model::name::{Namespace, TopicName};
use crate::model::policy::Policies;

/// What Pulsar answers if it has no such route, or has policies on topics turned off.
const NO_SUCH_POLICY: &[u16] = &[404, 405];

pub struct Setting {
    pub subject: String,
    pub method: &'static str,
    pub path: String,
    pub body: Value,
}

/// Those of one namespace or topic.
struct Settings<'a> {
    subject: String,
    base: String,
    is_a_topic: bool,
    left_out: &'a Findings,
    all: Vec<Setting>,
}

pub fn quota_route(kind: &str) -> String {
    format!("backlogQuota?backlogQuotaType={kind}")
}

pub fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

impl Settings<'_> {
    fn add(&mut self, method: &'static str, route: &str, body: &Value) {
        let (subject, path) = (self.subject.clone(), format!("{}/{route}", self.base));
        self.all.push(Setting { subject, method, path, body: body.clone() });
    }

    fn add_policy(&mut self, field: &str, value: &Value) {
        let route = match QUOTAS.iter().find(|(quota, _)| *quota == field) {
            Some((_, kind)) => quota_route(kind),
            None => match PolicyRoute::of(field) {
                policy if *value == policy.unset(self.is_a_topic) || field.ends_with("_clusters") => return,
                policy => if self.is_a_topic { policy.of_topic } else { policy.of_namespace }.into(),
            },
        };
        // Older releases of Pulsar write -1 for a count that is not set.
        if means_unset(value) || value.as_i64().is_some_and(i64::is_negative) {
            return;
        }
        let policies = serde_json::from_value::<Policies>(json!({ field: value })).map_err(|error| error.to_string());
        match policies.and_then(|policies| policies.check().map_err(|refusal| refusal.reason)) {
            Ok(()) => self.add("POST", &route, value),
            Err(why) => self.left_out.add(&self.subject, format!("{route}: {why}")),
        }
    }

    fn note_absent(&self, policy: AbsentPolicy, value: &Value) {
        if *value == 0 || asks_for_something(value) {
            self.left_out.add(&self.subject, format!("{}: {}", policy.name(), policy.why));
        }
    }

    fn note_replication(&self, clusters: &Value, own: &str) {
        if items(clusters).iter().any(|cluster| cluster != own) {
            self.left_out
                .add(&self.subject, format!("replication to {clusters}: Ebbline has no outgoing geo-replication"));
        }
    }

    fn add_grants(&mut self, by_role: &Value) {
        for (role, actions) in fields(by_role) {
            if role.starts_with('*') || role.ends_with('*') {
                self.left_out
                    .add(&self.subject, format!("the role {role:?} is copied, but * is no wildcard in Ebbline"));
            }
            self.add("POST", &format!("permissions/{}", encode(role)), actions);
        }
    }

    fn add_properties(&mut self, properties: &Value) {
        if fields(properties).next().is_some() {
            self.add("PUT", "properties", properties);
        }
    }
}

/// The retention that Pulsar gives a namespace without a policy, if it keeps anything.
fn default_retention(source: &Source) -> Option<Value> {
    let number = |key: &str| source.settings[key].as_str()?.parse::<i64>().ok().filter(|&number| number != 0);
    let (minutes, megabytes) = (number("defaultRetentionTimeInMinutes")?, number("defaultRetentionSizeInMB")?);
    Some(json!({ "retentionTimeInMinutes": minutes, "retentionSizeInMB": megabytes }))
}

pub fn of_namespace(source: &Source, namespace: &Namespace, description: &Value, left_out: &Findings) -> Vec<Setting> {
    let (subject, base) = (namespace.to_string(), namespace_path(namespace));
    let mut settings = Settings { subject, base, is_a_topic: false, left_out, all: Vec::new() };
    let mut policies: Map<_, _> = policies_in(description, &source.cluster);
    // Without it, Ebbline would free the acknowledged messages as soon as they were copied.
    if let Some(retention) = default_retention(source) {
        policies.entry("retention").or_insert(retention);
    }
    for (field, value) in &policies {
        settings.add_policy(field, value);
    }
    for policy in ABSENT_POLICIES {
        settings.note_absent(policy, &description[policy.key]);
    }
    settings.note_replication(&description["replication_clusters"], &source.cluster);
    settings.add_properties(&description["properties"]);
    // Before the grants that they narrow.
    for (subscription, roles) in fields(&description["auth_policies"]["subscription_auth_roles"]) {
        settings.add("POST", &format!("permissions/subscription/{}", encode(subscription)), roles);
    }
    if description["subscription_auth_mode"] == "Prefix" {
        settings.add("POST", "subscriptionAuthMode", &"Prefix".into());
    }
    settings.add_grants(&description["auth_policies"]["namespace_auth"]);
    settings.all
}

/// For a plain or a partitioned topic. `description` is its namespace's.
pub fn of_topic<'a>(
    source: &Source,
    topic: &TopicName,
    description: &Value,
    subscriptions: impl Iterator<Item = &'a String>,
    left_out: &Findings,
) -> anyhow::Result<Vec<Setting>> {
    let mut settings =
        Settings { subject: topic.to_string(), base: topic_path(topic), is_a_topic: true, left_out, all: Vec::new() };
    let get = |route: &str| source.get_unless(&format!("{}/{route}", topic_path(topic)), NO_SUCH_POLICY);
    for (name, grants) in fields(&description["auth_policies"]["destination_auth"]) {
        if let Some(granted) = name.parse::<TopicName>().ok().filter(|name| name.parent() == *topic) {
            let on_it = std::mem::replace(&mut settings.base, topic_path(&granted));
            settings.add_grants(grants);
            settings.base = on_it;
        }
    }
    if !topic.persistent {
        return Ok(settings.all);
    }
    settings.add_properties(&get("properties")?);
    if source.settings["topicLevelPoliciesEnabled"] == "false" {
        return Ok(settings.all);
    }
    for policy in POLICIES.into_iter().filter(|policy| !policy.of_topic.is_empty()) {
        match get(policy.of_topic)? {
            clusters if policy.field == "replication_clusters" => settings.note_replication(&clusters, &source.cluster),
            value => settings.add_policy(policy.field, &value),
        }
    }
    let quotas = get("backlogQuotaMap")?;
    for (field, kind) in QUOTAS {
        settings.add_policy(field, &quotas[kind]);
    }
    for policy in ABSENT_POLICIES.into_iter().filter(|policy| !policy.of_topic.is_empty()) {
        settings.note_absent(policy, &get(policy.of_topic)?);
    }
    for route in subscriptions.map(|name| format!("{}/dispatchRate", encode(name))) {
        if let rate @ Value::Object(_) = get(&route)? {
            settings.add("POST", &route, &rate);
        }
    }
    Ok(settings.all)
}
