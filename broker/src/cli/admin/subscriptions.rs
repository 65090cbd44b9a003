//! `ebbline admin subscriptions`, and the verbs of `ebbline admin topics` that act on one.

use serde_json::{Value, json};

use super::messages;
use super::request::{Request, request};
use crate::cli::arguments::{Properties, now_ms};
use crate::cli::paths::{own_topic_path, subscription_path, topic_path};
use crate::cli::{dlq, output};
use crate::client::AdminClient;
use crate::model::ids::MessageRef;
use crate::model::name::TopicName;
use crate::model::policy::DeadLetterPolicy;
use crate::model::subscription_type::SubscriptionType;
use crate::model::units;

/// `earliest`, `latest` or `ledger:entry`, as the JSON of a message id.
pub fn place(text: &str) -> Result<Value, String> {
    let id = |ledger: i64, entry: i64, index: Option<u32>| json!({ "ledgerId": ledger, "entryId": entry, "batchIndex": index.map_or(-1, i64::from) });
    match &*text.to_lowercase() {
        "earliest" => Ok(id(-1, -1, None)),
        "latest" => Ok(id(i64::MAX, i64::MAX, None)),
        _ => text
            .parse()
            .map(|MessageRef(at, index)| id(at.ledger as i64, at.entry.into(), index))
            .map_err(|_| "give earliest, latest or an id such as 12:345".into()),
    }
}

fn excluding(mut place: Value, excluded: bool) -> Value {
    place["excluded"] = excluded.into();
    place
}

#[derive(clap::Subcommand)]
pub enum Subscriptions {
    /// Create a subscription, and its topic if need be
    Create {
        topic: TopicName,
        subscription: String,
        /// Refuse consumers of any other type: Exclusive, Shared, Failover or Key_Shared
        #[arg(short = 't', long = "type", value_name = "TYPE")]
        kind: Option<SubscriptionType>,
        /// Dead-letter a message that fails this many times, and once more
        #[arg(long = "maxRedeliverCount", alias = "max-redeliver-count", value_name = "COUNT", allow_negative_numbers = true, value_parser = dlq::redeliver_count)]
        max_redeliver_count: Option<u32>,
        /// Where it starts: earliest, latest or an id
        #[arg(short = 'm', long = "messageId", alias = "position", default_value = "latest", value_parser = place)]
        start: Value,
    },
    /// List a topic's subscriptions
    List { topic: TopicName },
    /// Delete a subscription and its backlog
    Delete {
        topic: TopicName,
        subscription: String,
        /// Also if it has consumers
        #[arg(short, long)]
        force: bool,
    },
}

impl Subscriptions {
    pub(super) fn run(self, client: &AdminClient) -> anyhow::Result<()> {
        match self {
            Subscriptions::Create { topic, subscription, kind, max_redeliver_count, start } => {
                request(
                    "PUT",
                    subscription_path(&topic, &subscription)
                        + &kind.map(|kind| format!("?type={kind}")).unwrap_or_default(),
                )
                .with(start)
                .send(client)?;
                let policy = dlq::subscription_path(&topic, &subscription) + "/dead-letter-policy";
                max_redeliver_count
                    .map_or(Ok(()), |count| request("PUT", policy).with(DeadLetterPolicy::new(count)).send(client))
            }
            Subscriptions::List { topic } => request("GET", topic_path(&topic) + "/subscriptions").send(client),
            Subscriptions::Delete { topic, subscription, force } => {
                request("DELETE", format!("{}?force={force}", subscription_path(&topic, &subscription))).send(client)
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Of {
    topic: TopicName,
    #[arg(short, long)]
    subscription: String,
}

impl Of {
    fn at(&self, method: &'static str, rest: impl std::fmt::Display) -> Request {
        request(method, format!("{}{rest}", subscription_path(&self.topic, &self.subscription)))
    }
}

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List a topic's subscriptions
    Subscriptions { topic: TopicName },
    /// Create a subscription
    CreateSubscription {
        #[command(flatten)]
        of: Of,
        /// Where it starts: earliest, latest or an id
        #[arg(short = 'm', long = "messageId", default_value = "latest", value_parser = place)]
        start: Value,
        #[command(flatten)]
        properties: Properties,
    },
    /// Show a subscription's properties
    GetSubscriptionProperties(Of),
    /// Replace a subscription's properties
    UpdateSubscriptionProperties {
        #[command(flatten)]
        of: Of,
        #[command(flatten)]
        properties: Properties,
        /// Remove them all
        #[arg(short, long, required_unless_present = "pairs", conflicts_with = "pairs")]
        clear: bool,
    },
    /// Count the entries and the messages in a subscription's backlog
    AnalyzeBacklog {
        #[command(flatten)]
        of: Of,
        /// Only from this id on
        #[arg(short, long, default_value = "earliest", value_parser = place)]
        position: Value,
    },
    /// Delete a subscription and its backlog
    Unsubscribe {
        #[command(flatten)]
        of: Of,
        /// Also if it has consumers
        #[arg(short, long)]
        force: bool,
    },
    /// Acknowledge a subscription's next messages
    Skip {
        #[command(flatten)]
        of: Of,
        #[arg(short = 'n', long)]
        count: u64,
    },
    /// Acknowledge a subscription's whole backlog, scheduled messages too
    ClearBacklog {
        topic: TopicName,
        /// Without one: every subscription, and the dead letters that the topic holds
        #[arg(short, long)]
        subscription: Option<String>,
        /// Without a subscription, do not ask
        #[arg(short, long)]
        force: bool,
    },
    /// Acknowledge a subscription's messages that are older than a time, or up to an id
    ExpireMessages {
        #[command(flatten)]
        of: Of,
        /// Such as 10m; a bare number is seconds
        #[arg(short = 't', long = "expireTime", value_parser = units::duration_ms, required_unless_present = "position", conflicts_with = "position")]
        age: Option<u64>,
        /// earliest, latest or an id
        #[arg(short, long, value_parser = place)]
        position: Option<Value>,
        /// Keep the message with that id
        #[arg(short, long = "exclude-reset-position")]
        exclude: bool,
    },
    /// Acknowledge on every subscription the messages that are older than a time
    ExpireMessagesAllSubscriptions {
        topic: TopicName,
        /// Such as 10m; a bare number is seconds
        #[arg(short = 't', long = "expireTime", value_parser = units::duration_ms)]
        age: u64,
    },
    /// Move a subscription back or forward
    ResetCursor {
        #[command(flatten)]
        of: Of,
        /// To what was published this long ago, such as 10m; a bare number is seconds
        #[arg(short, long, value_parser = units::duration_ms, required_unless_present = "position", conflicts_with = "position")]
        time: Option<u64>,
        /// To earliest, latest or an id
        #[arg(short = 'm', long = "messageId", value_parser = place)]
        position: Option<Value>,
        /// Start after that id
        #[arg(short, long = "exclude-reset-position")]
        exclude: bool,
    },
    /// Show a subscription's next messages without taking them
    PeekMessages {
        #[command(flatten)]
        of: Of,
        #[arg(short = 'n', long, default_value_t = 1)]
        count: usize,
    },
}

impl Verb {
    pub(super) fn run(self, client: &AdminClient) -> anyhow::Result<()> {
        match self {
            Verb::Subscriptions { topic } => return Subscriptions::List { topic }.run(client),
            Verb::CreateSubscription { of, mut start, properties } => {
                start["properties"] = json!(properties.by_key());
                of.at("PUT", "").with(start)
            }
            Verb::GetSubscriptionProperties(of) => of.at("GET", "/properties"),
            Verb::UpdateSubscriptionProperties { of, properties, .. } => {
                of.at("PUT", "/properties").with(properties.by_key())
            }
            Verb::AnalyzeBacklog { of, position } => of.at("POST", "/analyzeBacklog").with(position),
            Verb::Unsubscribe { of, force } => of.at("DELETE", format!("?force={force}")),
            Verb::Skip { of, count } => of.at("POST", format!("/skip/{count}")),
            Verb::ClearBacklog { topic, subscription: Some(subscription), .. } => {
                Of { topic, subscription }.at("POST", "/skip_all")
            }
            Verb::ClearBacklog { topic, subscription: None, force } => {
                output::confirm("Acknowledge everything on every subscription of this topic?", force)?;
                request("POST", own_topic_path(&topic) + "/clear-backlog")
            }
            Verb::ExpireMessages { of, position: Some(place), exclude, .. } => {
                of.at("POST", "/expireMessages").with(excluding(place, exclude))
            }
            Verb::ExpireMessages { of, age, .. } => {
                of.at("POST", format!("/expireMessages/{}", age.unwrap_or(0).div_ceil(1000)))
            }
            Verb::ExpireMessagesAllSubscriptions { topic, age } => request(
                "POST",
                format!("{}/all_subscription/expireMessages/{}", topic_path(&topic), age.div_ceil(1000)),
            ),
            Verb::ResetCursor { of, position: Some(place), exclude, .. } => {
                of.at("POST", "/resetcursor").with(excluding(place, exclude))
            }
            Verb::ResetCursor { of, time, .. } => {
                of.at("POST", format!("/resetcursor/{}", now_ms().saturating_sub_unsigned(time.unwrap_or(0))))
            }
            Verb::PeekMessages { of, count } => return peek(client, &of, count),
        }
        .send(client)
    }
}

fn peek(client: &AdminClient, of: &Of, mut left: usize) -> anyhow::Result<()> {
    for nth in 1.. {
        let reply = client.send("GET", &of.at("GET", format!("/position/{nth}")).path, &Value::Null)?;
        if left == 0 || reply.status == 404 && reply.json()["reason"] == "Message not found" {
            break;
        }
        left -= messages::print(&reply.accepted()?, left)?;
    }
    Ok(())
}
