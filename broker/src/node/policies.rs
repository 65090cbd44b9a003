//! Storing policies at their levels, and working out which are in force on a topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::auth::Identity;
use super::directory::Directory;
use super::letter_routes::check_for_loop;
use super::metadata::Metadata;
use super::router::Router;
use super::scope::Scope;
use crate::model::name::TopicName;
use crate::model::policy::{Policies, TopicPolicy};
use crate::model::refusal::{Refusal, Result};
use crate::model::settings::Settings;
use crate::model::subscription_type::SubscriptionType;

use crate::model::records::{Origin, TopicRecord};
use crate::shard::Driver;
use crate::shard::storage::records::Changes;

/// A change that is being considered, which lookups see as if it were made.
type Proposal<'a> = Option<(&'a Scope, &'a Policies)>;

/// Whether a topic inherits no TTL and no quota. Another tenant's letters cannot bring that about.
fn is_exempt(name: &TopicName, origins: &[Origin]) -> bool {
    origins.iter().any(|origin| origin.topic.namespace.tenant == name.namespace.tenant)
}

pub struct PolicyLevels {
    pub(super) metadata: Arc<Metadata>,
    pub(super) directory: Arc<Directory>,
    pub(super) router: Arc<Router>,
    pub(super) settings: Arc<Settings>,
    pub(super) defaults: Policies,
}

impl PolicyLevels {
    /// Those of the broker's own level.
    pub fn defaults(&self) -> &Policies {
        &self.defaults
    }

    /// The policies set at exactly this level.
    pub fn set_at(&self, scope: &Scope) -> Policies {
        self.metadata.records().get(scope).unwrap_or_default()
    }

    pub fn applied(&self, name: &TopicName) -> Policies {
        self.resolve(name, self.receives_letters(name), None).policies
    }

    fn receives_letters(&self, name: &TopicName) -> bool {
        self.directory.get(name).is_some_and(|topic| is_exempt(name, &topic.origins))
    }

    fn with_defaults(&self, mut namespace: Policies) -> Policies {
        namespace.schema_compatibility =
            namespace.schema_compatibility.or(namespace.older_schema_compatibility.map(Into::into));
        // A namespace cannot switch off what the broker requires.
        namespace.encryption_required.take_if(|is_required| !*is_required);
        namespace.or(&self.defaults)
    }

    pub fn in_force(&self, scope: &Scope) -> Policies {
        self.in_force_with(scope, None)
    }

    /// What would be in force if nothing were set at `level`.
    pub fn in_force_without(&self, scope: &Scope, level: &Scope) -> Policies {
        self.in_force_with(scope, Some((level, &Policies::default())))
    }

    fn in_force_with(&self, scope: &Scope, proposal: Proposal) -> Policies {
        let on_topic = |topic| self.resolve(topic, self.receives_letters(topic), proposal).policies;
        match scope {
            Scope::Namespace(_) => self.with_defaults(self.proposed_at(scope, proposal)),
            Scope::Topic(topic) => on_topic(topic),
            Scope::Subscription(topic, name) => {
                let on_all_partitions = self.proposed_at(&Scope::Subscription(topic.parent(), name.clone()), proposal);
                self.proposed_at(scope, proposal).or(&on_all_partitions).or(&on_topic(topic))
            }
        }
    }

    fn proposed_at(&self, scope: &Scope, proposal: Proposal) -> Policies {
        match proposal {
            Some((changed, policies)) if changed == scope => policies.clone(),
            _ => self.set_at(scope),
        }
    }

    /// The broker's own rates and caps protect its tenants from each other, so none of them may lift one.
    pub fn check_may_set(&self, who: &Identity, old: &Policies, new: &Policies) -> Result<()> {
        match new.raised_above(old, &self.defaults).filter(|_| !who.is_superuser) {
            Some(name) => Err(Refusal::forbidden(format!("only a superuser may set a {name} above the broker's"))),
            None => Ok(()),
        }
    }

    /// What a topic with these origins of dead letters is to act on.
    pub(super) fn of_topic(&self, name: &TopicName, origins: &[Origin]) -> TopicPolicy {
        let mut policy = self.resolve(name, is_exempt(name, origins), None);
        policy.policies = policy.policies.allowing_for_import();
        if self.metadata.is_outdated() { policy.keeping_everything() } else { policy }
    }

    /// The same for one that a shard has. If the metadata does not know it, it does not know its policies either.
    pub(super) fn of_stored(&self, name: &TopicName, record: &TopicRecord) -> TopicPolicy {
        let policy = self.of_topic(name, &record.origins);
        if self.directory.lists(name, record.id) { policy } else { policy.keeping_everything() }
    }

    /// They are worked out within the topic's turn, so that older policies cannot overtake newer ones.
    pub(super) fn renew(&self, name: &TopicName, driver: &mut Driver) {
        let policy = self.of_stored(name, driver.inspect().record());
        driver.apply(|topic, cx| topic.set_policy(cx, policy));
    }

    fn resolve(&self, name: &TopicName, receives_letters: bool, proposal: Proposal) -> TopicPolicy {
        let at = |scope: Scope| self.proposed_at(&scope, proposal);
        let mut inherited = self.with_defaults(at(Scope::Namespace(name.namespace.clone())));
        if receives_letters {
            inherited.ttl_seconds = Some(0);
            inherited.size_quota = None;
            inherited.age_quota = None;
        }
        // Dead letters must not breed more topics, nor go round in their own.
        let is_for_letters = receives_letters || name.parent().local.ends_with("-DLQ");
        inherited.dead_letter.take_if(|policy| is_for_letters || policy.target(name, "").is_err());

        let mut policy = TopicPolicy { policies: inherited, ..TopicPolicy::default() };
        let parent = name.partition_index().map(|_| name.parent());
        for level in parent.iter().chain([name]) {
            for (subscription, policies) in self.of_subscriptions(level, proposal) {
                policy
                    .dispatch_rates
                    .extend(policies.subscription_dispatch_rate.map(|own| (subscription.clone(), own)));
                policy.dead_letters.extend(policies.dead_letter.map(|own| (subscription, own)));
            }
            policy.policies = at(Scope::Topic(level.clone())).or(&policy.policies);
        }
        // As in Pulsar, no lower level can switch off what the broker enforces.
        if self.defaults.schema_required == Some(true) {
            policy.policies.schema_required = Some(true);
        }
        policy
    }

    fn of_subscriptions(&self, topic: &TopicName, proposal: Proposal) -> BTreeMap<String, Policies> {
        let mut found = BTreeMap::from_iter(self.metadata.records().list(Scope::Topic(topic.clone())));
        // That is the topic's own level.
        found.remove("");
        if let Some((Scope::Subscription(changed, subscription), policies)) = proposal
            && changed == topic
        {
            found.insert(subscription.clone(), policies.clone());
        }
        found
    }

    /// Changes the policies of one level. If the result is invalid, the old ones stay.
    pub async fn change(&self, scope: &Scope, change: impl FnOnce(&mut Policies) -> Result<()>) -> Result<()> {
        let mut edit = self.metadata.edit().await?;
        self.metadata.namespace(scope.namespace())?;
        let old = self.set_at(scope);
        let mut new = old.clone();
        change(&mut new)?;
        self.check(scope, &old, &new).await?;
        if new == Policies::default() {
            edit.commit(Changes::default().remove::<Policies>(scope)).await
        } else {
            edit.put(scope, &new).await
        }
    }

    async fn check(&self, scope: &Scope, old: &Policies, new: &Policies) -> Result<()> {
        new.check()?;
        let is_forbidden = |kind: &&SubscriptionType| !self.settings.restrictions.subscription_types[**kind as usize];
        if new.subscription_types != old.subscription_types
            && let Some(kind) = new.subscription_types.iter().flatten().find(is_forbidden)
        {
            return Err(Refusal::precondition(format!("this broker does not allow {kind} subscriptions")));
        }
        // What was set before they were forbidden can still be removed.
        if matches!(scope, Scope::Topic(_)) && !self.settings.restrictions.topic_policies && *new != Policies::default()
        {
            return Err(Refusal::unsupported("this broker allows no policies on single topics"));
        }
        if let Some(policy) = new.dead_letter.as_ref().filter(|_| new.dead_letter != old.dead_letter) {
            let policy_of = |name: &TopicName| self.resolve(name, self.receives_letters(name), Some((scope, new)));
            check_for_loop(&self.metadata, &self.directory, &self.router, scope, policy, policy_of).await?;
        }
        if new.retention != old.retention
            && let Some(warning) = new.retention.and_then(|retention| retention.warning())
        {
            tracing::warn!(namespace = %scope.namespace(), "{warning}");
        }
        Ok(())
    }
}
