//! Refusing a dead-letter policy whose letters could come back to where they started.

use std::collections::BTreeSet;

use super::directory::Directory;
use super::metadata::Metadata;
use super::requests::ListSubscriptions;
use super::router::Router;
use super::scope::Scope;
use crate::model::name::TopicName;
use crate::model::policy::{DeadLetterPolicy, Policies, TopicPolicy};
use crate::model::refusal::{Refusal, Result};

/// A chain of dead-letter topics is followed this far in search of a loop.
const CHAIN_TOPICS_MAX: usize = 1000;
/// Stands for every subscription that has no policy of its own.
const ANY_SUBSCRIPTION: &str = "{subscription}";

/// `policy` is proposed for `scope`, and `policy_of` gives what a topic would then have.
pub async fn check_for_loop(
    metadata: &Metadata,
    directory: &Directory,
    router: &Router,
    scope: &Scope,
    policy: &DeadLetterPolicy,
    policy_of: impl Fn(&TopicName) -> TopicPolicy,
) -> Result<()> {
    let start = match scope {
        Scope::Namespace(namespace) => {
            policy.target(&TopicName::new(namespace.clone(), true, "{topic}")?, ANY_SUBSCRIPTION)?
        }
        Scope::Topic(name) => policy.target(name, ANY_SUBSCRIPTION).map(|_| name.parent())?,
        Scope::Subscription(name, subscription) => policy.target(name, subscription).map(|_| name.parent())?,
    };
    let has_own_policies = |partition: &TopicName| {
        let level = Scope::Topic(partition.clone());
        scope.to_string().starts_with(&level.to_string()) || !metadata.records().list::<Policies>(level).is_empty()
    };
    let (mut seen, mut pending) = (BTreeSet::new(), vec![start.clone()]);
    while let Some(name) = pending.pop().filter(|_| seen.len() < CHAIN_TOPICS_MAX) {
        let partitions = metadata.partitioned(&name).map_or(0, |record| record.partitions);
        pending.extend((0..partitions).map(|index| name.partition(index)).filter(has_own_policies));

        let in_force = policy_of(&name);
        let mut subscriptions: BTreeSet<String> = in_force.dead_letters.keys().cloned().collect();
        subscriptions.insert(ANY_SUBSCRIPTION.into());
        if let Some(topic) = directory.topic_or_partitions(&name).unwrap_or_default().first() {
            subscriptions.extend(router.ask(topic, ListSubscriptions {}).await?);
        }
        for subscription in &subscriptions {
            let Some(policy) = in_force.dead_letter_policy(subscription).filter(|policy| policy.enabled) else {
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
