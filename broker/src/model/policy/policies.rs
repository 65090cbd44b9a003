//! The policies of one level, and those in force on a topic.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::dead_letter::DeadLetterPolicy;
use super::inactive_topics::InactiveTopics;
use super::persistence::Persistence;
use super::rates::{DispatchRate, PublishRate, Rate, SubscribeRate};
use super::restrictions::Restrictions;
use crate::model::named::Named;
use crate::model::refusal::{Refusal, Result};
use crate::model::subscription_type::SubscriptionType;

macro_rules! policies {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// The policies of one level. Whatever is unset comes from the level above.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct Policies {$(
            $(#[$doc])*
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub $field: Option<$type>,
        )*}

        impl Policies {
            pub fn or(self, above: &Policies) -> Policies {
                Policies { $($field: self.$field.or_else(|| above.$field.clone()),)* }
            }
        }
    };
}

policies! {
    retention: Retention,
    /// 0 is off, here and for the other plain numbers.
    ttl_seconds: i32,
    size_quota: Quota,
    age_quota: Quota,
    /// Only the broker's level has it. `false` leaves both quotas without effect.
    quotas_enforced: bool,
    subscription_expiration_minutes: i32,
    dead_letter: DeadLetterPolicy,
    delayed_delivery: DelayedDelivery,
    delay: DelayPolicy,
    deduplication: bool,
    compaction_threshold_bytes: i64,
    /// Only the broker's level has it.
    compaction_keeps_keyless: bool,
    unacknowledged_per_consumer: i32,
    unacknowledged_per_subscription: i32,
    producers_per_topic: i32,
    consumers_per_topic: i32,
    consumers_per_subscription: i32,
    message_bytes: i32,
    topic_creation: TopicCreation,
    subscription_creation: SubscriptionCreation,
    schema_compatibility: Compatibility,
    schema_required: bool,
    schema_auto_update: bool,
    /// Pulsar's older way to set `schema_compatibility` on a namespace, which that outranks.
    older_schema_compatibility: OlderCompatibility,
    inactive_topics: InactiveTopics,
    publish_rate: PublishRate,
    /// For all subscriptions of a topic together.
    dispatch_rate: DispatchRate,
    subscription_dispatch_rate: DispatchRate,
    subscribe_rate: SubscribeRate,
    subscriptions_per_topic: i32,
    topics_per_namespace: i32,
    encryption_required: bool,
    subscription_types: Vec<SubscriptionType>,
    /// These three are kept only to be read back, and hold only what is true anyway.
    persistence: Persistence,
    replication_clusters: Vec<String>,
    allowed_clusters: Vec<String>,
    /// Kept only to be read back: sequence ids are stored with every write.
    deduplication_snapshot_seconds: i32,
    /// Only a namespace has it, while `ebbline migrate` copies into it.
    importing: bool,
}

/// The policies in force on a topic, with every level resolved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicPolicy {
    pub policies: Policies,
    /// The subscriptions that have a dead-letter policy of their own.
    pub dead_letters: BTreeMap<String, DeadLetterPolicy>,
    /// Those that have a dispatch rate of their own.
    pub dispatch_rates: BTreeMap<String, DispatchRate>,
}

impl TopicPolicy {
    /// The same, but that nothing expires, is evicted, is compacted or is released.
    pub fn keeping_everything(mut self) -> TopicPolicy {
        let policies = &mut self.policies;
        policies.keep_backlogs();
        policies.retention = Some(Retention { minutes: -1, megabytes: -1 });
        policies.compaction_threshold_bytes = Some(0);
        // One that is turned off drops what fails.
        policies.dead_letter.take_if(|policy| !policy.enabled);
        self.dead_letters.retain(|_, policy| policy.enabled);
        self
    }

    pub fn dispatch_rate_of(&self, subscription: &str) -> Option<Rate> {
        self.dispatch_rates.get(subscription).copied().or(self.policies.subscription_dispatch_rate)?.rate()
    }

    pub fn dead_letter_policy(&self, subscription: &str) -> Option<&DeadLetterPolicy> {
        self.dead_letters.get(subscription).or(self.policies.dead_letter.as_ref())
    }
}

/// A limit for which 0 and unset mean none.
pub fn limit(value: Option<impl Into<i64>>) -> Option<u64> {
    u64::try_from(value?.into()).ok().filter(|&value| value > 0)
}

impl Policies {
    /// What holds when nothing is configured.
    pub fn built_in() -> Policies {
        Policies {
            retention: Some(Retention::default()),
            ttl_seconds: Some(0),
            delayed_delivery: Some(DelayedDelivery::default()),
            deduplication: Some(false),
            subscription_expiration_minutes: Some(0),
            compaction_threshold_bytes: Some(0),
            producers_per_topic: Some(0),
            consumers_per_topic: Some(0),
            consumers_per_subscription: Some(0),
            unacknowledged_per_consumer: Some(50_000),
            unacknowledged_per_subscription: Some(200_000),
            topic_creation: Some(TopicCreation::default()),
            subscription_creation: Some(SubscriptionCreation { allowed: true }),
            schema_compatibility: Some(Compatibility::Full),
            inactive_topics: Some(InactiveTopics::off()),
            publish_rate: Some(PublishRate::default()),
            dispatch_rate: Some(DispatchRate::default()),
            subscription_dispatch_rate: Some(DispatchRate::default()),
            subscribe_rate: Some(SubscribeRate::default()),
            persistence: Some(Persistence::ONE_COPY),
            ..Policies::default()
        }
    }

    /// Those of the broker's restrictions that a namespace or a topic has a policy for.
    pub fn from_restrictions(restrictions: &Restrictions) -> Policies {
        let count = |cap: Option<usize>| Some(cap.map_or(0, |cap| cap.try_into().unwrap_or(i32::MAX)));
        let types = SubscriptionType::ALL.into_iter().filter(|&kind| restrictions.subscription_types[kind as usize]);
        Policies {
            subscriptions_per_topic: count(restrictions.subscriptions_per_topic),
            topics_per_namespace: count(restrictions.topics_per_namespace),
            encryption_required: Some(restrictions.encryption_required),
            subscription_types: Some(types.collect()),
            ..Policies::default()
        }
    }

    /// Turns off whatever removes an unacknowledged message, a subscription or a topic by itself.
    fn keep_backlogs(&mut self) {
        self.ttl_seconds = Some(0);
        self.subscription_expiration_minutes = Some(0);
        self.inactive_topics = None;
        self.size_quota.take_if(|quota| quota.policy == QuotaAction::Evict);
        self.age_quota.take_if(|quota| quota.policy == QuotaAction::Evict);
    }

    pub fn is_importing(&self) -> bool {
        self.importing == Some(true)
    }

    /// During an import, nothing may remove or refuse what is being copied.
    pub fn allowing_for_import(mut self) -> Policies {
        if self.is_importing() {
            self.keep_backlogs();
            (self.subscriptions_per_topic, self.topics_per_namespace) = (None, None);
        }
        self
    }

    /// The name of a rate or a cap that has changed since `old`, and now allows more than the one of `limits`.
    pub fn raised_above(&self, old: &Policies, limits: &Policies) -> Option<&'static str> {
        // A cap compares as a rate does. The outer `None` is a policy that is not set.
        let rates = |of: &Policies| {
            [
                ("publish rate", of.publish_rate.map(PublishRate::rate)),
                ("dispatch rate", of.dispatch_rate.map(DispatchRate::rate)),
                ("subscription dispatch rate", of.subscription_dispatch_rate.map(DispatchRate::rate)),
                ("subscribe rate", of.subscribe_rate.map(SubscribeRate::rate)),
                ("limit on subscriptions", of.subscriptions_per_topic.map(Rate::of_count)),
                ("limit on topics", of.topics_per_namespace.map(Rate::of_count)),
            ]
        };
        let mut all = rates(self).into_iter().zip(rates(old)).zip(rates(limits));
        all.find_map(|(((name, new), (_, old)), (_, most))| {
            let (own, most) = (new.filter(|_| new != old)?, most??);
            own.is_none_or(|own| own.exceeds(most)).then_some(name)
        })
    }

    pub fn check_encryption(&self, is_encrypted: bool) -> Result<()> {
        if self.encryption_required == Some(true) && !is_encrypted {
            return Err(Refusal::precondition("this topic takes only encrypted messages"));
        }
        Ok(())
    }

    pub fn ttl_ms(&self) -> Option<u64> {
        limit(self.ttl_seconds).map(|seconds| seconds * 1000)
    }

    pub fn subscription_lifetime_ms(&self) -> Option<u64> {
        limit(self.subscription_expiration_minutes).map(|minutes| minutes * 60_000)
    }

    fn enforced(&self, quota: Option<Quota>) -> Option<Quota> {
        quota.filter(|_| self.quotas_enforced != Some(false))
    }

    /// As in Pulsar, a size of 0 is a limit.
    pub fn size_limit(&self) -> Option<(u64, QuotaAction)> {
        self.enforced(self.size_quota).and_then(|quota| Some((u64::try_from(quota.limit_size).ok()?, quota.policy)))
    }

    pub fn age_limit_ms(&self) -> Option<(u64, QuotaAction)> {
        self.enforced(self.age_quota).and_then(|quota| Some((limit(Some(quota.limit_time))? * 1000, quota.policy)))
    }

    pub fn check(&self) -> Result<()> {
        if let Some(retention) = self.retention.filter(|retention| retention.minutes < -1 || retention.megabytes < -1) {
            let Retention { minutes, megabytes } = retention;
            return Err(Refusal::invalid(format!(
                "Invalid retention policy: {minutes} minutes, {megabytes} MB; each is -1 (unlimited) or more"
            )));
        }
        let counts = [
            ("message TTL", self.ttl_seconds),
            ("subscription expiration time", self.subscription_expiration_minutes),
            ("limit on unacknowledged messages", self.unacknowledged_per_consumer),
            ("limit on unacknowledged messages", self.unacknowledged_per_subscription),
            ("limit on producers", self.producers_per_topic),
            ("limit on consumers", self.consumers_per_topic),
            ("limit on consumers", self.consumers_per_subscription),
            ("deduplication snapshot interval", self.deduplication_snapshot_seconds),
            ("message size limit", self.message_bytes),
            ("limit on subscriptions", self.subscriptions_per_topic),
            ("limit on topics", self.topics_per_namespace),
            ("compaction threshold", self.compaction_threshold_bytes.map(|bytes| bytes.signum() as i32)),
        ];
        if let Some((what, _)) = counts.iter().find(|(_, value)| value.is_some_and(|value| value < 0)) {
            return Err(Refusal::precondition(format!("the {what} cannot be negative; 0 turns it off")));
        }
        if self
            .topic_creation
            .is_some_and(|creation| creation.kind == TopicKind::Partitioned && creation.partitions() == 0)
        {
            return Err(Refusal::precondition(format!(
                "partitioned topics need a defaultNumPartitions from 1 to {PARTITIONS_MAX}"
            )));
        }
        self.inactive_topics.as_ref().map_or(Ok(()), InactiveTopics::check)?;
        self.persistence.map_or(Ok(()), Persistence::check)?;
        self.dead_letter.as_ref().map_or(Ok(()), DeadLetterPolicy::check)
    }
}

/// -1 is unlimited; 0 in either keeps nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    #[serde(rename = "retentionTimeInMinutes")]
    pub minutes: i32,
    #[serde(rename = "retentionSizeInMB")]
    pub megabytes: i64,
}

impl Retention {
    pub fn keeps_nothing(self) -> bool {
        self.minutes == 0 || self.megabytes == 0
    }

    pub fn bytes(self) -> Option<u64> {
        u64::try_from(self.megabytes).ok().map(|megabytes| megabytes.saturating_mul(1 << 20))
    }

    pub fn ms(self) -> Option<u64> {
        u64::try_from(self.minutes).ok().map(|minutes| minutes * 60_000)
    }

    /// For a policy that sets one limit and leaves the other at 0.
    pub fn warning(self) -> Option<&'static str> {
        ((self.minutes == 0) != (self.megabytes == 0))
            .then_some("a retention time or size of 0 keeps nothing; -1 means unlimited")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QuotaAction {
    #[serde(rename = "producer_request_hold")]
    Hold,
    #[serde(rename = "producer_exception")]
    Refuse,
    #[serde(rename = "consumer_backlog_eviction")]
    Evict,
}

impl Named for QuotaAction {
    const NAMES: &[(&str, Self)] = &[
        ("producer_request_hold", Self::Hold),
        ("producer_exception", Self::Refuse),
        ("consumer_backlog_eviction", Self::Evict),
    ];
}

/// A negative size is no limit, and neither is a time of 0 or less.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", from = "QuotaJson", into = "QuotaJson")]
pub struct Quota {
    pub limit_size: i64,
    pub limit_time: i32,
    pub policy: QuotaAction,
}

/// `limit` is the older name of `limitSize`: either is read, and both are written.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct QuotaJson {
    limit: Option<i64>,
    limit_size: Option<i64>,
    limit_time: Option<i32>,
    policy: QuotaAction,
}

impl From<QuotaJson> for Quota {
    fn from(json: QuotaJson) -> Quota {
        Quota {
            limit_size: json.limit_size.or(json.limit).unwrap_or(-1),
            limit_time: json.limit_time.unwrap_or(-1),
            policy: json.policy,
        }
    }
}

impl From<Quota> for QuotaJson {
    fn from(quota: Quota) -> QuotaJson {
        QuotaJson {
            limit: Some(quota.limit_size),
            limit_size: Some(quota.limit_size),
            limit_time: Some(quota.limit_time),
            policy: quota.policy,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DelayedDelivery {
    pub active: bool,
    /// Kept only to be read back: delivery is precise whatever it says.
    #[serde(deserialize_with = "whole_number")]
    pub tick_time: u64,
    #[serde(alias = "maxDelayInMillis")]
    pub max_delivery_delay_in_millis: i64,
}

/// The Go client writes the tick as a float.
fn whole_number<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    f64::deserialize(deserializer).map(|number| number as u64)
}

impl Default for DelayedDelivery {
    fn default() -> DelayedDelivery {
        DelayedDelivery { active: true, tick_time: 1000, max_delivery_delay_in_millis: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DelayPolicy {
    pub all_subscription_types: bool,
}

pub const PARTITIONS_MAX: u32 = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TopicKind {
    #[default]
    NonPartitioned,
    Partitioned,
}

impl Named for TopicKind {
    const NAMES: &[(&str, Self)] = &[("non-partitioned", Self::NonPartitioned), ("partitioned", Self::Partitioned)];
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicCreation {
    #[serde(rename = "allowAutoTopicCreation")]
    pub allowed: bool,
    #[serde(rename = "topicType", deserialize_with = "kind_or_default")]
    pub kind: TopicKind,
    #[serde(rename = "defaultNumPartitions", skip_serializing_if = "Option::is_none")]
    pub default_partitions: Option<u32>,
}

/// Admin clients send a null or empty type when they turn creation off.
fn kind_or_default<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<TopicKind, D::Error> {
    let name = Option::<String>::deserialize(deserializer)?.filter(|name| !name.is_empty());
    name.map_or(Ok(TopicKind::default()), |name| TopicKind::from_name(&name).map_err(serde::de::Error::custom))
}

impl TopicCreation {
    /// How many partitions a topic gets; 0 for none.
    pub fn partitions(self) -> u32 {
        self.default_partitions
            .filter(|&count| self.kind == TopicKind::Partitioned && count <= PARTITIONS_MAX)
            .unwrap_or(0)
    }
}

impl Default for TopicCreation {
    fn default() -> TopicCreation {
        TopicCreation { allowed: true, kind: TopicKind::NonPartitioned, default_partitions: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubscriptionCreation {
    #[serde(rename = "allowAutoSubscriptionCreation")]
    pub allowed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Compatibility {
    AlwaysIncompatible,
    AlwaysCompatible,
    Backward,
    Forward,
    Full,
    BackwardTransitive,
    ForwardTransitive,
    FullTransitive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OlderCompatibility {
    AutoUpdateDisabled,
    AlwaysCompatible,
    Backward,
    Forward,
    Full,
    BackwardTransitive,
    ForwardTransitive,
    FullTransitive,
}

impl From<OlderCompatibility> for Compatibility {
    fn from(older: OlderCompatibility) -> Compatibility {
        match older {
            OlderCompatibility::AutoUpdateDisabled => Compatibility::AlwaysIncompatible,
            OlderCompatibility::AlwaysCompatible => Compatibility::AlwaysCompatible,
            OlderCompatibility::Backward => Compatibility::Backward,
            OlderCompatibility::Forward => Compatibility::Forward,
            OlderCompatibility::Full => Compatibility::Full,
            OlderCompatibility::BackwardTransitive => Compatibility::BackwardTransitive,
            OlderCompatibility::ForwardTransitive => Compatibility::ForwardTransitive,
            OlderCompatibility::FullTransitive => Compatibility::FullTransitive,
        }
    }
}
