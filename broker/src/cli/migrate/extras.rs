//! Finding what only Ebbline has. Pulsar may have lost it since an earlier pass, or an operator may have added it on
//! purpose, so it is named and never removed.

use std::collections::BTreeSet;

use serde_json::Value;

use super::policies::{fields, quota_route};
use super::report::Findings;
use super::survey::{Family, Survey};
use super::target::Target;
use crate::admin::policy_table::{POLICIES, QUOTAS};
use crate::cli::output::items;
use crate::cli::paths::{namespace_path, own_namespace_path, own_topic_path, topic_path};
use crate::client::encode;
use crate::model::name::TopicName;

pub struct Extras<'a> {
    pub target: &'a Target,
    /// Of the policies and grants that Pulsar has now.
    pub copied_paths: &'a BTreeSet<String>,
    pub found: &'a Findings,
}

impl Extras<'_> {
    fn find_grants(&self, subject: &str, base: &str, by_role: &Value) {
        for (role, _) in fields(by_role) {
            if !self.copied_paths.contains(&format!("{base}/permissions/{}", encode(role))) {
                self.found.add(subject, format!("a grant to the role {role:?}"));
            }
        }
    }

    /// `level` is `namespace` or `topic`. `base` and `own_base` are its paths under Pulsar's routes and Ebbline's.
    fn find_policies(&self, subject: &str, level: &str, base: &str, own_base: &str) -> anyhow::Result<()> {
        let in_force = self.target.get(&format!("{own_base}/policies"))?;
        let plain = POLICIES.map(|policy| {
            (policy.name(), if level == "topic" { policy.of_topic } else { policy.of_namespace }.to_owned())
        });
        for (name, route) in plain.into_iter().chain(QUOTAS.map(|(_, kind)| (kind, quota_route(kind)))) {
            if in_force[name]["level"] == level && !self.copied_paths.contains(&format!("{base}/{route}")) {
                self.found.add(subject, format!("the policy {route}"));
            }
        }
        Ok(())
    }

    pub fn find_in_namespace(&self, survey: &Survey) -> anyhow::Result<()> {
        let (namespace, base) = (survey.namespace.to_string(), namespace_path(&survey.namespace));
        self.find_policies(&namespace, "namespace", &base, &own_namespace_path(&survey.namespace))?;

        let (ours, theirs) = (&self.target.get(&base)?["auth_policies"], &survey.description["auth_policies"]);
        self.find_grants(&namespace, &base, &ours["namespace_auth"]);
        for (topic, by_role) in fields(&ours["destination_auth"]) {
            self.find_grants(topic, &topic_path(&topic.parse()?), by_role);
        }
        for (name, roles) in fields(&ours["subscription_auth_roles"]) {
            for role in
                items(roles).iter().filter(|role| !items(&theirs["subscription_auth_roles"][name]).contains(role))
            {
                self.found.add(&namespace, format!("a grant to the role {role} on the subscription {name:?}"));
            }
        }

        let known = BTreeSet::from_iter(survey.families.iter().map(|family| &family.name));
        let topics: Vec<TopicName> =
            serde_json::from_value(self.target.get(&format!("/admin/v2/persistent/{namespace}"))?)?;
        for topic in topics.iter().map(TopicName::parent).filter(|topic| !known.contains(topic)) {
            self.found.add(topic, "the topic");
        }
        Ok(())
    }

    pub fn find_in_topic(&self, family: &Family) -> anyhow::Result<()> {
        let name = &family.name;
        if name.persistent {
            self.find_policies(&name.to_string(), "topic", &topic_path(name), &own_topic_path(name))?;
        }
        for (part, state) in &family.parts {
            let stats = self.target.stats(part)?;
            for (subscription, _) in
                fields(&stats["subscriptions"]).filter(|(it, _)| !state.subscriptions.contains_key(*it))
            {
                self.found.add(name, format!("the subscription {subscription:?}"));
            }
        }
        Ok(())
    }
}
