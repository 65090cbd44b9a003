//! The set, get and remove verbs of each policy, which namespaces and topics share.

use std::str::FromStr;

use anyhow::{Context, ensure};

use super::policy_flags::{Count, Dispatch, Switch};
use super::request::{Request, request};
use crate::admin::policy_table::PolicyRoute;
use crate::cli::arguments::by_name;
use crate::cli::output;
use crate::cli::paths::{namespace_path, topic_path};
use crate::client::encode;
use crate::model::name::{Namespace, TopicName};
use crate::model::named::Named;
use crate::model::policy::{
    DelayedDelivery, DeleteMode, InactiveTopics, PublishRate, Quota, QuotaAction, Retention, SubscribeRate,
    SubscriptionCreation, TopicCreation, TopicKind,
};
use crate::model::refusal::Refusal;
use crate::model::subscription_type::SubscriptionType;
use crate::model::units;

/// A namespace or a topic.
pub trait Level: FromStr<Err = Refusal> + Clone + Send + Sync + 'static {
    const IS_A_TOPIC: bool;

    fn base(&self) -> String;

    /// The route of the policy with this field.
    fn path(&self, field: &str) -> anyhow::Result<String> {
        let policy = PolicyRoute::of(field);
        let (route, other) =
            if Self::IS_A_TOPIC { (policy.of_topic, "namespace") } else { (policy.of_namespace, "topic") };
        ensure!(!route.is_empty(), "this policy is set on a {other}");
        Ok(format!("{}/{route}", self.base()))
    }

    fn subscription_rate_path(&self, subscription: Option<String>) -> anyhow::Result<String> {
        let Some(name) = subscription else { return self.path("subscription_dispatch_rate") };
        ensure!(Self::IS_A_TOPIC, "one subscription's rate is set on a topic");
        Ok(format!("{}/{}/dispatchRate", self.base(), encode(&encode(&name))))
    }
}

impl Level for Namespace {
    const IS_A_TOPIC: bool = false;

    fn base(&self) -> String {
        namespace_path(self)
    }
}

impl Level for TopicName {
    const IS_A_TOPIC: bool = true;

    fn base(&self) -> String {
        topic_path(self)
    }
}

#[derive(clap::Args)]
pub struct Get<L: Level> {
    name: L,
    /// Show the policy in force, wherever it is set
    #[arg(long)]
    applied: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum QuotaType {
    DestinationStorage,
    MessageAge,
}

impl QuotaType {
    fn path(self, level: &impl Level) -> String {
        level.base()
            + "/backlogQuota"
            + ["?backlogQuotaType=destination_storage", "?backlogQuotaType=message_age"][self as usize]
    }
}

/// Declares, for each policy, its three verbs, their other names, its field and how the setter's flags become a body.
macro_rules! verbs {
    ($($what:literal: $set:ident $get:ident $remove:ident $(or $alias:literal)* for $policy:literal
        { $($(#[$flag:meta])* $field:ident: $type:ty),* } => $body:expr;)*) => {
        #[derive(clap::Subcommand)]
        pub enum Verb<L: Level> {
            $(
                #[command(about = concat!("Set ", $what)
                    $(, alias = concat!("set-", $alias))*)]
                $set { name: L, $($(#[$flag])* $field: $type),* },
                #[command(about = concat!("Show ", $what)
                    $(, alias = concat!("get-", $alias))*)]
                $get(Get<L>),
                #[command(about = concat!("Remove the policy on ", $what)
                    $(, alias = concat!("remove-", $alias))*)]
                $remove { name: L },
            )*
            /// Set how fast each subscription is delivered to
            SetSubscriptionDispatchRate {
                name: L,
                #[command(flatten)]
                flags: Dispatch,
                /// Only this subscription of the topic
                #[arg(short, long)]
                subscription: Option<String>,
            },
            /// Show how fast each subscription is delivered to
            GetSubscriptionDispatchRate {
                #[command(flatten)]
                get: Get<L>,
                #[arg(short, long)]
                subscription: Option<String>,
            },
            /// Remove the policy on how fast each subscription is delivered to
            RemoveSubscriptionDispatchRate {
                name: L,
                #[arg(short, long)]
                subscription: Option<String>,
            },
            /// Set a limit on the largest backlog, by size or by age
            SetBacklogQuota {
                name: L,
                /// The size, such as 2G
                #[arg(short, long, value_parser = units::bytes, allow_hyphen_values = true)]
                limit: Option<i64>,
                /// The age, such as 3h; a bare number is seconds
                #[arg(long = "limitTime", alias = "limit-time", value_parser = units::seconds, allow_hyphen_values = true)]
                limit_time: Option<i32>,
                #[arg(short, long, ignore_case = true, value_parser = by_name::<QuotaAction>())]
                policy: QuotaAction,
                #[arg(short = 't', long = "type", ignore_case = true)]
                kind: Option<QuotaType>,
            },
            /// Show the backlog quotas
            #[command(alias = "get-backlog-quota")]
            GetBacklogQuotas(Get<L>),
            /// Remove a backlog quota
            RemoveBacklogQuota {
                name: L,
                #[arg(short = 't', long = "type", ignore_case = true, default_value = "destination_storage")]
                kind: QuotaType,
            },
        }

        impl<L: Level> Verb<L> {
            pub(super) fn request(self) -> anyhow::Result<Request> {
                Ok(match self {
                    $(
                        Verb::$set { name, $($field),* } => request("POST", name.path($policy)?).with($body),
                        Verb::$get(get) => get.request(get.name.path($policy)?),
                        Verb::$remove { name } => request("DELETE", name.path($policy)?),
                    )*
                    Verb::SetSubscriptionDispatchRate { name, flags, subscription } => {
                        request("POST", name.subscription_rate_path(subscription)?).with(flags.rate())
                    }
                    Verb::GetSubscriptionDispatchRate { get, subscription } => {
                        get.request(get.name.subscription_rate_path(subscription)?)
                    }
                    Verb::RemoveSubscriptionDispatchRate { name, subscription } => {
                        request("DELETE", name.subscription_rate_path(subscription)?)
                    }
                    Verb::SetBacklogQuota { name, limit, limit_time, policy, kind } => set_quota(&name, limit, limit_time, policy, kind)?,
                    Verb::GetBacklogQuotas(get) => get.request(get.name.base() + "/backlogQuotaMap"),
                    Verb::RemoveBacklogQuota { name, kind } => request("DELETE", kind.path(&name)),
                })
            }
        }
    };
}

verbs! {
    "how much acknowledged data is kept": SetRetention GetRetention RemoveRetention for "retention" {
        /// Such as 3h; a bare number is minutes, and -1 is unlimited
        #[arg(short, long, value_parser = units::minutes, allow_hyphen_values = true)] time: i32,
        /// Such as 16G; under 1M is 0, and -1 is unlimited
        #[arg(short, long, value_parser = units::megabytes, allow_hyphen_values = true)] size: i64
    } => retention(time, size);
    "how long a message may stay unacknowledged": SetMessageTtl GetMessageTtl RemoveMessageTtl for "ttl_seconds" {
        /// Such as 10m; a bare number is seconds, and 0 is off
        #[arg(short = 't', long = "messageTTL", alias = "ttl", value_parser = units::seconds, allow_hyphen_values = true)] ttl: i32
    } => ttl;
    "how long a subscription may have no consumer": SetSubscriptionExpirationTime GetSubscriptionExpirationTime RemoveSubscriptionExpirationTime
        for "subscription_expiration_minutes" {
        /// Such as 2d; a bare number is minutes, and 0 is for ever
        #[arg(short, long, value_parser = units::minutes, allow_hyphen_values = true)] time: i32
    } => time;
    "whether repeated sends are dropped": SetDeduplication GetDeduplication RemoveDeduplication for "deduplication" {
        #[command(flatten)] switch: Switch
    } => switch.enable;
    "whether delivery times are honoured": SetDelayedDelivery GetDelayedDelivery RemoveDelayedDelivery for "delayed_delivery" {
        #[command(flatten)] switch: Switch,
        /// The tick, which is only stored: delivery is precise
        #[arg(short, long, default_value = "1s", value_parser = units::duration_ms)] time: u64,
        /// The longest delay allowed; 0 for any
        #[arg(long = "maxDelay", alias = "md", default_value = "0", value_parser = units::duration_ms)] max_delay: u64
    } => DelayedDelivery { active: switch.enable, tick_time: time, max_delivery_delay_in_millis: max_delay as i64 };
    "how much new data starts a compaction": SetCompactionThreshold GetCompactionThreshold RemoveCompactionThreshold for "compaction_threshold_bytes" {
        /// Such as 100M; 0 is off
        #[arg(short, long, value_parser = units::bytes, allow_hyphen_values = true)] threshold: i64
    } => threshold;
    "how many messages one consumer may hold": SetMaxUnackedMessagesPerConsumer GetMaxUnackedMessagesPerConsumer RemoveMaxUnackedMessagesPerConsumer
        or "max-unacked-messages-on-consumer" for "unacknowledged_per_consumer" { #[command(flatten)] limit: Count } => limit.count;
    "how many messages a subscription's consumers may hold": SetMaxUnackedMessagesPerSubscription GetMaxUnackedMessagesPerSubscription RemoveMaxUnackedMessagesPerSubscription
        or "max-unacked-messages-on-subscription" for "unacknowledged_per_subscription" { #[command(flatten)] limit: Count } => limit.count;
    "whether a namespace's topics are created on first use": SetAutoTopicCreation GetAutoTopicCreation RemoveAutoTopicCreation for "topic_creation" {
        #[command(flatten)] switch: Switch,
        #[arg(short = 't', long = "type", default_value = "non-partitioned", value_parser = by_name::<TopicKind>())] kind: TopicKind,
        #[arg(short, long)] num_partitions: Option<u32>
    } => TopicCreation { allowed: switch.enable, kind, default_partitions: num_partitions };

    "how many producers a topic may have":
    SetMaxProducersPerTopic GetMaxProducersPerTopic RemoveMaxProducersPerTopic
    or "max-producers" for "producers_per_topic" {
        #[command(flatten)]
        limit: Count
    } => limit.count;

    "how many consumers a topic may have":
    SetMaxConsumersPerTopic GetMaxConsumersPerTopic RemoveMaxConsumersPerTopic
    or "max-consumers" for "consumers_per_topic" {
        #[command(flatten)]
        limit: Count
    } => limit.count;

    "how many consumers a subscription may have":
    SetMaxConsumersPerSubscription GetMaxConsumersPerSubscription RemoveMaxConsumersPerSubscription
    for "consumers_per_subscription" {
        #[command(flatten)]
        limit: Count
    } => limit.count;

    "how many subscriptions a topic may have":
    SetMaxSubscriptionsPerTopic GetMaxSubscriptionsPerTopic RemoveMaxSubscriptionsPerTopic
    or "max-subscriptions" for "subscriptions_per_topic" {
        #[command(flatten)]
        limit: Count
    } => limit.count;

    "how many topics a namespace may have":
    SetMaxTopicsPerNamespace GetMaxTopicsPerNamespace RemoveMaxTopicsPerNamespace for "topics_per_namespace" {
        #[command(flatten)]
        limit: Count
    } => limit.count;

    "how many bytes a topic's messages may have":
    SetMaxMessageSize GetMaxMessageSize RemoveMaxMessageSize for "message_bytes" {
        #[command(flatten)]
        limit: Count
    } => limit.count;

    "the deduplication snapshot interval, which is only stored":
    SetDeduplicationSnapshotInterval GetDeduplicationSnapshotInterval RemoveDeduplicationSnapshotInterval
    for "deduplication_snapshot_seconds" {
        #[command(flatten)]
        limit: Count
    } => limit.count;

    "how fast a topic is published to":
    SetPublishRate GetPublishRate RemovePublishRate for "publish_rate" {
        /// Messages a second; -1 for no limit
        #[arg(short, long, default_value_t = -1, allow_negative_numbers = true)]
        msg_publish_rate: i32,
        /// Bytes a second, such as 10M; -1 for no limit
        #[arg(short, long, default_value = "-1", value_parser = units::bytes, allow_hyphen_values = true)]
        byte_publish_rate: i64
    } => PublishRate { messages: msg_publish_rate, bytes: byte_publish_rate };

    "how fast all subscriptions of a topic together are delivered to":
    SetDispatchRate GetDispatchRate RemoveDispatchRate for "dispatch_rate" {
        #[command(flatten)]
        flags: Dispatch
    } => flags.rate();

    "how often a consumer may subscribe":
    SetSubscribeRate GetSubscribeRate RemoveSubscribeRate for "subscribe_rate" {
        /// Times in each period; -1 for no limit
        #[arg(long, default_value_t = -1, allow_negative_numbers = true)]
        subscribe_rate: i32,
        /// A bare number is seconds
        #[arg(long, default_value = "30", value_parser = units::seconds)]
        subscribe_rate_period: i32
    } => SubscribeRate { times: subscribe_rate, period_seconds: subscribe_rate_period };

    "whether a namespace takes only encrypted messages":
    SetEncryptionRequired GetEncryptionRequired RemoveEncryptionRequired for "encryption_required" {
        #[command(flatten)]
        switch: Switch
    } => switch.enable;

    "which types of subscription are allowed":
    SetSubscriptionTypesEnabled GetSubscriptionTypesEnabled RemoveSubscriptionTypesEnabled for "subscription_types" {
        /// Some of Exclusive, Shared, Failover and Key_Shared, separated by commas
        #[arg(short, long, value_delimiter = ',', required = true)]
        types: Vec<SubscriptionType>
    } => types;

    "when an unused topic is deleted":
    SetInactiveTopicPolicies GetInactiveTopicPolicies RemoveInactiveTopicPolicies for "inactive_topics" {
        #[command(flatten)]
        switch: Switch,
        /// Such as 2d; a bare number is seconds
        #[arg(short = 't', long, value_parser = units::seconds)]
        max_inactive_duration: i32,
        #[arg(short = 'm', long, value_parser = by_name::<DeleteMode>())]
        delete_mode: DeleteMode
    } => InactiveTopics {
        mode: Some(delete_mode.name().into()),
        seconds: max_inactive_duration,
        deletes: switch.enable,
    };

    "whether subscriptions are created on first use":
    SetAutoSubscriptionCreation GetAutoSubscriptionCreation RemoveAutoSubscriptionCreation
    for "subscription_creation" {
        /// Without it, they are not
        #[arg(short, long)]
        enable: bool
    } => SubscriptionCreation { allowed: enable };

    "which schemas may follow a topic's":
    SetSchemaCompatibilityStrategy GetSchemaCompatibilityStrategy RemoveSchemaCompatibilityStrategy
    for "schema_compatibility" {
        /// Such as FULL, BACKWARD, FORWARD_TRANSITIVE or ALWAYS_COMPATIBLE
        #[arg(short, short_alias = 's', long, alias = "strategy")]
        compatibility: String
    } => compatibility.to_uppercase();

    "whether producers need a schema on a topic that has one":
    SetSchemaValidationEnforce GetSchemaValidationEnforce RemoveSchemaValidationEnforce for "schema_required" {
        #[command(flatten)]
        switch: Switch
    } => switch.enable;

    "whether producers may add schemas":
    SetIsAllowAutoUpdateSchema GetIsAllowAutoUpdateSchema RemoveIsAllowAutoUpdateSchema for "schema_auto_update" {
        #[command(flatten)]
        switch: Switch
    } => switch.enable;
}

impl<L: Level> Get<L> {
    fn request(&self, path: String) -> Request {
        request("GET", format!("{path}?applied={}", self.applied))
    }
}

fn retention(minutes: i32, megabytes: i64) -> Retention {
    let retention = Retention { minutes, megabytes };
    retention.warning().into_iter().for_each(|warning| output::notice(format!("warning: {warning}")));
    retention
}

fn set_quota(
    level: &impl Level,
    size: Option<i64>,
    age: Option<i32>,
    policy: QuotaAction,
    kind: Option<QuotaType>,
) -> anyhow::Result<Request> {
    let kind = kind.unwrap_or(if size.is_none() && age.is_some() {
        QuotaType::MessageAge
    } else {
        QuotaType::DestinationStorage
    });
    let quota = match kind {
        QuotaType::DestinationStorage => {
            Quota { limit_size: size.context("a quota by size needs --limit")?, limit_time: -1, policy }
        }
        QuotaType::MessageAge => {
            Quota { limit_size: -1, limit_time: age.context("a quota by age needs --limitTime")?, policy }
        }
    };
    if size.is_some() && age.is_some() {
        output::notice("warning: one command sets one quota, so the other limit is ignored; --type chooses which");
    }
    Ok(request("POST", kind.path(level)).with(quota))
}
