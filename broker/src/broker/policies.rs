//! Storing policies at their levels, and working out which are in force on a topic.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::Broker;
use crate::name::{Namespace, TopicName};
use crate::policy::{DeadLetterPolicy, Policies};
use crate::refusal::{Refusal, Result};
use crate::storage::catalogue::{Changes, Record};
use crate::topic::{TopicHandle, TopicPolicy};

/// A chain of dead-letter topics is followed this far in search of a loop.
const CHAIN_TOPICS_MAX: usize = 1000;

impl Record for Policies {
    const PREFIX: &'static str = "policy/";
}

/// A level below the broker's at which policies can be set.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Namespace(Namespace),
    Topic(TopicName),
    Subscription(TopicName, String),
}

/// Its key in the catalogue. The key of each level starts with that of the level above it, and a
/// topic's name is preceded by its length because it may hold any character.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scope::Namespace(namespace) => write!(f, "{namespace}/"),
            Scope::Topic(topic) => {
                write!(f, "{}/{}/{}/{}/", topic.namespace, topic.domain(), topic.local.len(), topic.local)
            }
            Scope::Subscription(topic, name) => write!(f, "{}{name}", Scope::Topic(topic.clone())),
        }
    }
}

impl Scope {
    pub fn kind(&self) -> &'static str {
        match self {
            Scope::Namespace(_) => "namespace",
            Scope::Topic(topic) if topic.partition_index().is_some() => "partition",
            Scope::Topic(_) => "topic",
            Scope::Subscription(..) => "subscription",
        }
    }

    /// Itself and the levels above it, nearest first.
    pub fn levels(&self) -> Vec<Scope> {
        let (own, above) = match self {
            Scope::Namespace(_) => return vec![self.clone()],
            Scope::Topic(topic) => (Scope::Topic(topic.parent()), Scope::Namespace(topic.namespace.clone())),
            Scope::Subscription(topic, name) => {
                (Scope::Subscription(topic.parent(), name.clone()), Scope::Topic(topic.clone()))
            }
        };
        [vec![self.clone(), own], above.levels()].concat()
    }

    fn namespace(&self) -> &Namespace {
        match self {
            Scope::Namespace(namespace) => namespace,
            Scope::Topic(topic) | Scope::Subscription(topic, _) => &topic.namespace,
        }
    }
}

/// A change that is being considered, which lookups see as if it were made.
type Proposal<'a> = Option<(&'a Scope, &'a Policies)>;

impl Broker {
    /// The policies set at exactly this level.
    pub fn policies(&self, scope: &Scope) -> Policies {
        self.catalogue().get(scope).unwrap_or_default()
    }

    pub fn default_policies(&self) -> &Policies {
        &self.defaults
    }

    pub fn applied_policies(&self, name: &TopicName) -> Policies {
        self.topic_policy(name, self.receives_letters(name)).policies
    }

    pub fn policies_in_force(&self, scope: &Scope) -> Policies {
        match scope {
            Scope::Namespace(_) => self.policies(scope).or(&self.defaults),
            Scope::Topic(topic) => self.applied_policies(topic),
            Scope::Subscription(topic, name) => self
                .policies(scope)
                .or(&self.policies(&Scope::Subscription(topic.parent(), name.clone())))
                .or(&self.applied_policies(topic)),
        }
    }

    fn receives_letters(&self, name: &TopicName) -> bool {
        let id = self.topics.read().get(name).map(|handle| handle.id);
        id.is_some_and(|id| self.letter_topics.read().get(&id).is_some_and(|topic| topic.is_exempt))
    }

    pub(super) fn topic_policy(&self, name: &TopicName, receives_letters: bool) -> TopicPolicy {
        self.resolve(name, receives_letters, None)
    }

    fn resolve(&self, name: &TopicName, receives_letters: bool, proposal: Proposal) -> TopicPolicy {
        let at = |scope: Scope| {
            proposal
                .filter(|(changed, _)| **changed == scope)
                .map_or_else(|| self.policies(&scope), |(_, policies)| policies.clone())
        };
        let mut inherited = at(Scope::Namespace(name.namespace.clone())).or(&self.defaults);
        if receives_letters {
            (inherited.ttl_seconds, inherited.size_quota, inherited.age_quota) = (Some(0), None, None);
        }
        // Dead letters must not breed more topics, nor go round in their own.
        let is_for_letters = receives_letters || name.parent().local.ends_with("-DLQ");
        inherited.dead_letter.take_if(|policy| is_for_letters || policy.target(name, "").is_err());

        let mut policy = TopicPolicy { policies: inherited, dead_letters: BTreeMap::new() };
        for level in name.partition_index().map(|_| name.parent()).into_iter().chain([name.clone()]) {
            let scope = Scope::Topic(level.clone());
            let stored = self
                .catalogue()
                .list::<Policies>(&scope)
                .into_iter()
                .filter(|(subscription, _)| !subscription.is_empty());
            let mut subscriptions: BTreeMap<String, Policies> = stored.collect();
            if let Some((Scope::Subscription(topic, subscription), policies)) = proposal
                && *topic == level
            {
                subscriptions.insert(subscription.clone(), policies.clone());
            }
            policy
                .dead_letters
                .extend(subscriptions.into_iter().filter_map(|(name, policies)| Some((name, policies.dead_letter?))));
            policy.policies = at(scope).or(&policy.policies);
        }
        // As in Pulsar, no lower level can switch off what the broker enforces.
        if self.defaults.schema_required == Some(true) {
            policy.policies.schema_required = Some(true);
        }
        policy
    }

    /// Changes the policies of one level. If the result is invalid, the old ones stay.
    pub fn change_policies(&self, scope: &Scope, change: impl FnOnce(&mut Policies) -> Result<()>) -> Result<()> {
        let _structure = self.structure.lock();
        self.namespace(scope.namespace())?;
        let old = self.policies(scope);
        let mut new = old.clone();
        change(&mut new)?;
        new.check()?;
        // What was set before they were forbidden can still be removed.
        if matches!(scope, Scope::Topic(_)) && !self.restrictions().topic_policies && new != Policies::default() {
            return Err(Refusal::unsupported("this broker allows no policies on single topics"));
        }
        if new.dead_letter != old.dead_letter {
            new.dead_letter.iter().try_for_each(|policy| self.check_letter_route(scope, &new, policy))?;
        }
        if let Some(warning) =
            new.retention.filter(|_| new.retention != old.retention).and_then(|retention| retention.warning())
        {
            tracing::warn!(namespace = %scope.namespace(), "{warning}");
        }
        if new == Policies::default() {
            self.catalogue().remove::<Policies>(scope)
        } else {
            self.catalogue().put(scope, &new)
        };
        let is_affected = |handle: &&std::sync::Arc<TopicHandle>| match scope {
            Scope::Namespace(_) => true,
            Scope::Topic(name) | Scope::Subscription(name, _) => handle.name == *name || handle.name.parent() == *name,
        };
        self.topics_in(scope.namespace()).iter().filter(is_affected).for_each(|handle| self.refresh_policy(handle));
        Ok(())
    }

    pub(super) fn refresh_policy(&self, handle: &std::sync::Arc<TopicHandle>) {
        let policy = self.topic_policy(&handle.name, self.receives_letters(&handle.name));
        handle.with(|topic| topic.set_policy(policy));
    }

    /// Refuses a policy whose dead letters could come back to where they started.
    fn check_letter_route(&self, scope: &Scope, policies: &Policies, policy: &DeadLetterPolicy) -> Result<()> {
        let start = match scope {
            Scope::Namespace(namespace) => {
                policy.target(&TopicName::new(namespace.clone(), true, "{topic}")?, "{subscription}")?
            }
            Scope::Topic(name) => policy.target(name, "{subscription}").map(|_| name.parent())?,
            Scope::Subscription(name, subscription) => policy.target(name, subscription).map(|_| name.parent())?,
        };
        let (mut seen, mut pending) = (BTreeSet::new(), vec![start.clone()]);
        while let Some(name) = pending.pop().filter(|_| seen.len() < CHAIN_TOPICS_MAX) {
            let partitions =
                (0..self.partitioned(&name).map_or(0, |record| record.partitions)).map(|index| name.partition(index));
            let has_own = |partition: &TopicName| {
                let level = Scope::Topic(partition.clone());
                scope.to_string().starts_with(&level.to_string())
                    || !self.catalogue().list::<Policies>(level).is_empty()
            };
            pending.extend(partitions.filter(has_own));
            let resolved = self.resolve(&name, self.receives_letters(&name), Some((scope, policies)));
            let mut subscriptions: BTreeSet<String> =
                resolved.dead_letters.keys().cloned().chain(["{subscription}".into()]).collect();
            subscriptions.extend(
                self.topic_or_partitions(&name)
                    .iter()
                    .flatten()
                    .take(1)
                    .flat_map(|handle| handle.peek(|topic| topic.subscription_names())),
            );
            for subscription in &subscriptions {
                let Some(policy) = resolved
                    .dead_letters
                    .get(subscription)
                    .or(resolved.policies.dead_letter.as_ref())
                    .filter(|policy| policy.enabled)
                else {
                    continue;
                };
                let Ok(target) = policy.target(&name, subscription).map(|target| target.parent()) else { continue };
                if target == start {
                    return Err(Refusal::invalid(format!(
                        "that would make a loop of dead-letter topics: {name} sends its dead letters back to {start}"
                    )));
                }
                if seen.insert(target.clone()) {
                    pending.push(target);
                }
            }
        }
        Ok(())
    }

    /// Adds the removal of the policies at `scope` and at every level below it.
    pub(super) fn without_policies(&self, changes: Changes, scope: &Scope) -> Changes {
        self.catalogue()
            .list::<Policies>(scope)
            .into_iter()
            .fold(changes, |changes, (rest, _)| changes.remove::<Policies>(format!("{scope}{rest}")))
    }
}
