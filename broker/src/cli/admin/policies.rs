//! The set, get and remove verbs of each policy, which namespaces and topics share.

use std::str::FromStr;

use anyhow::Context;

use super::request::{Request, request};
use crate::cli::arguments::by_name;
use crate::cli::output;
use crate::cli::paths::{namespace_path, topic_path};
use crate::model::name::{Namespace, TopicName};
use crate::model::policy::{DelayedDelivery, Quota, QuotaAction, Retention, TopicCreation, TopicKind};
use crate::model::refusal::Refusal;
use crate::model::units;

/// A namespace or a topic.
pub trait Level: FromStr<Err = Refusal> + Clone + Send + Sync + 'static {
    fn path(&self, of_namespace: &str, of_topic: &str) -> String;
}

impl Level for Namespace {
    fn path(&self, route: &str, _: &str) -> String {
        format!("{}/{route}", namespace_path(self))
    }
}

impl Level for TopicName {
    fn path(&self, _: &str, route: &str) -> String {
        format!("{}/{route}", topic_path(self))
    }
}

#[derive(clap::Args)]
pub struct Get<L: Level> {
    name: L,
    /// Show the policy in force, wherever it is set
    #[arg(long)]
    applied: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Switch {
    #[arg(short, long)]
    enable: bool,
    #[arg(short, long)]
    disable: bool,
}

#[derive(clap::Args)]
pub struct Count {
    /// 0 for no limit
    #[arg(short = 'c', short_aliases = ['m', 'p'], long, alias = "maxNum", allow_negative_numbers = true)]
    count: i32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum QuotaType {
    DestinationStorage,
    MessageAge,
}

impl QuotaType {
    fn path(self, level: &impl Level) -> String {
        level.path("backlogQuota", "backlogQuota")
            + ["?backlogQuotaType=destination_storage", "?backlogQuotaType=message_age"][self as usize]
    }
}

/// Declares, for each policy, its three verbs, its routes and how the setter's flags become a body.
macro_rules! verbs {
    ($($what:literal: $set:ident $get:ident $remove:ident at $of_namespace:literal $of_topic:literal
        { $($(#[$flag:meta])* $field:ident: $type:ty),* } => $body:expr;)*) => {
        #[derive(clap::Subcommand)]
        pub enum Verb<L: Level> {
            $(
                #[command(about = concat!("Set ", $what))]
                $set { name: L, $($(#[$flag])* $field: $type),* },
                #[command(about = concat!("Show ", $what))]
                $get(Get<L>),
                #[command(about = concat!("Remove the policy on ", $what))]
                $remove { name: L },
            )*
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
                        Verb::$set { name, $($field),* } => request("POST", name.path($of_namespace, $of_topic)).with($body),
                        Verb::$get(get) => get.request($of_namespace, $of_topic),
                        Verb::$remove { name } => request("DELETE", name.path($of_namespace, $of_topic)),
                    )*
                    Verb::SetBacklogQuota { name, limit, limit_time, policy, kind } => set_quota(&name, limit, limit_time, policy, kind)?,
                    Verb::GetBacklogQuotas(get) => get.request("backlogQuotaMap", "backlogQuotaMap"),
                    Verb::RemoveBacklogQuota { name, kind } => request("DELETE", kind.path(&name)),
                })
            }
        }
    };
}

verbs! {
    "how much acknowledged data is kept": SetRetention GetRetention RemoveRetention at "retention" "retention" {
        /// Such as 3h; a bare number is minutes, and -1 is unlimited
        #[arg(short, long, value_parser = units::minutes, allow_hyphen_values = true)] time: i32,
        /// Such as 16G; under 1M is 0, and -1 is unlimited
        #[arg(short, long, value_parser = units::megabytes, allow_hyphen_values = true)] size: i64
    } => retention(time, size);
    "how long a message may stay unacknowledged": SetMessageTtl GetMessageTtl RemoveMessageTtl at "messageTTL" "messageTTL" {
        /// Such as 10m; a bare number is seconds, and 0 is off
        #[arg(short = 't', long = "messageTTL", alias = "ttl", value_parser = units::seconds, allow_hyphen_values = true)] ttl: i32
    } => ttl;
    "how long a subscription may have no consumer": SetSubscriptionExpirationTime GetSubscriptionExpirationTime RemoveSubscriptionExpirationTime
        at "subscriptionExpirationTime" "subscriptionExpirationTime" {
        /// Such as 2d; a bare number is minutes, and 0 is for ever
        #[arg(short, long, value_parser = units::minutes, allow_hyphen_values = true)] time: i32
    } => time;
    "whether repeated sends are dropped": SetDeduplication GetDeduplication RemoveDeduplication at "deduplication" "deduplicationEnabled" {
        #[command(flatten)] switch: Switch
    } => switch.enable;
    "whether delivery times are honoured": SetDelayedDelivery GetDelayedDelivery RemoveDelayedDelivery at "delayedDelivery" "delayedDelivery" {
        #[command(flatten)] switch: Switch,
        /// The tick, which is only stored: delivery is precise
        #[arg(short, long, default_value = "1s", value_parser = units::duration_ms)] time: u64,
        /// The longest delay allowed; 0 for any
        #[arg(long = "maxDelay", default_value = "0", value_parser = units::duration_ms)] max_delay: u64
    } => DelayedDelivery { active: switch.enable, tick_time: time, max_delivery_delay_in_millis: max_delay as i64 };
    "how much new data starts a compaction": SetCompactionThreshold GetCompactionThreshold RemoveCompactionThreshold at "compactionThreshold" "compactionThreshold" {
        /// Such as 100M; 0 is off
        #[arg(short, long, value_parser = units::bytes, allow_hyphen_values = true)] threshold: i64
    } => threshold;
    "how many messages one consumer may hold": SetMaxUnackedMessagesPerConsumer GetMaxUnackedMessagesPerConsumer RemoveMaxUnackedMessagesPerConsumer
        at "maxUnackedMessagesPerConsumer" "maxUnackedMessagesOnConsumer" { #[command(flatten)] limit: Count } => limit.count;
    "how many messages a subscription's consumers may hold": SetMaxUnackedMessagesPerSubscription GetMaxUnackedMessagesPerSubscription RemoveMaxUnackedMessagesPerSubscription
        at "maxUnackedMessagesPerSubscription" "maxUnackedMessagesOnSubscription" { #[command(flatten)] limit: Count } => limit.count;
    "whether a namespace's topics are created on first use": SetAutoTopicCreation GetAutoTopicCreation RemoveAutoTopicCreation at "autoTopicCreation" "autoTopicCreation" {
        #[command(flatten)] switch: Switch,
        #[arg(short = 't', long = "type", default_value = "non-partitioned", value_parser = by_name::<TopicKind>())] kind: TopicKind,
        #[arg(short, long)] num_partitions: Option<u32>
    } => TopicCreation { allowed: switch.enable, kind, default_partitions: num_partitions };
}

impl<L: Level> Get<L> {
    fn request(&self, of_namespace: &str, of_topic: &str) -> Request {
        request("GET", format!("{}?applied={}", self.name.path(of_namespace, of_topic), self.applied))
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
