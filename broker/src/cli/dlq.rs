//! `ebbline dlq`.

use std::time::Duration;

use anyhow::bail;
use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::output::{self, cell, items};
use super::paths::{own_path, own_topic_path};
use crate::client::{AdminClient, encode};
use crate::model::name::TopicName;
use crate::model::named::Named;
use crate::model::policy::Reason;
use crate::model::policy::{Backoff, DeadLetterPolicy};
use crate::model::units;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const PRECONDITION_FAILED: u16 = 412;

#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  ebbline dlq policy set orders billing --max-redeliver-count 5\n  ebbline dlq list orders billing\n  ebbline dlq replay orders billing --rate 100"
)]
pub enum Command {
    /// Show a subscription's dead letters, oldest first
    List {
        #[command(flatten)]
        letters: Letters,
        #[arg(long, default_value_t = 100)]
        limit: usize,
        /// Start after this id
        #[arg(long, value_name = "ID")]
        after: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Put dead letters back on their topic, for the subscription that failed
    Replay {
        #[command(flatten)]
        letters: Letters,
        #[command(flatten)]
        ids: Ids,
        /// At most this many a second
        #[arg(long, alias = "rate-per-second")]
        rate: Option<f64>,
        /// Deliver them to every subscription
        #[arg(long)]
        to_all: bool,
    },
    /// Delete dead letters
    Discard {
        #[command(flatten)]
        letters: Letters,
        #[command(flatten)]
        ids: Ids,
        /// Do not ask, even at a terminal
        #[arg(short, long)]
        force: bool,
    },
    /// The dead-letter policy of a namespace, a topic or a subscription
    #[command(subcommand)]
    Policy(PolicyCommand),
}

#[derive(clap::Args)]
pub struct Letters {
    topic: TopicName,
    subscription: String,
    /// Only those with this message key
    #[arg(short, long)]
    key: Option<String>,
    /// Only those that failed in this way
    #[arg(long, value_parser = super::arguments::by_name::<Reason>())]
    reason: Option<Reason>,
    /// Only those dead-lettered before this time: epoch milliseconds or ISO 8601
    #[arg(long, value_name = "WHEN", value_parser = units::instant)]
    before: Option<i64>,
}

#[derive(clap::Args)]
pub struct Ids {
    /// Only these letters; may be repeated
    #[arg(long = "id", alias = "ids", value_name = "ID", value_delimiter = ',')]
    ids: Option<Vec<String>>,
}

#[derive(clap::Args)]
pub struct Level {
    /// tenant/namespace, or a topic
    #[arg(value_name = "NAMESPACE|TOPIC")]
    name: String,
    subscription: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Show the policy set at this level
    Get {
        #[command(flatten)]
        level: Level,
        /// Show the one in force, wherever it is set
        #[arg(long)]
        applied: bool,
    },
    /// Replace the policy at this level
    Set {
        #[command(flatten)]
        level: Level,
        #[command(flatten)]
        fields: Box<Fields>,
    },
    /// Uncover the policy of the level above
    Remove(Level),
}

#[derive(clap::Args)]
pub struct Fields {
    /// A message is delivered this many times, and once more
    #[arg(long, alias = "maxRedeliverCount", value_name = "COUNT", allow_negative_numbers = true, value_parser = redeliver_count)]
    max_redeliver_count: u32,
    /// false drops a message after its last attempt
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_value = "true", default_missing_value = "true", action = clap::ArgAction::Set)]
    enabled: bool,
    /// The dead-letter topic; may contain {topic} and {subscription}
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Count a delivery as failed after this long, such as 30s; a bare number is milliseconds
    #[arg(long, aliases = ["ack-timeout-ms", "ackTimeoutMs"], value_name = "TIME", value_parser = units::bare_ms)]
    ack_timeout: Option<u64>,
    /// The pause before the first redelivery
    #[arg(long, alias = "backoff-min-ms", value_name = "TIME", value_parser = units::bare_ms)]
    backoff_min: Option<u64>,
    /// The longest pause before a redelivery
    #[arg(long, alias = "backoff-max-ms", value_name = "TIME", value_parser = units::bare_ms)]
    backoff_max: Option<u64>,
    /// How much each pause grows
    #[arg(long, value_name = "FACTOR")]
    backoff_multiplier: Option<f64>,
    /// Dead-letter messages whose TTL ends
    #[arg(long, alias = "expiredToDeadLetter")]
    expired_to_dead_letter: bool,
    /// Replay each dead letter after this long
    #[arg(long, aliases = ["replay-after-ms", "replayAfterMs"], value_name = "TIME", value_parser = units::bare_ms)]
    replay_after: Option<u64>,
    /// Replay when a consumer connects with a new value of this property
    #[arg(long, alias = "replayOnChangeOf", value_name = "PROPERTY")]
    replay_on_change_of: Option<String>,
    /// How often one message may be replayed automatically [default: 3]
    #[arg(long, alias = "maxReplays", value_name = "COUNT")]
    max_replays: Option<u32>,
}

pub fn redeliver_count(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "maxRedeliverCount is a whole number, 0 or more")
}

impl From<Fields> for DeadLetterPolicy {
    fn from(fields: Fields) -> DeadLetterPolicy {
        let (default, has_backoff) = (
            Backoff::default(),
            fields.backoff_min.or(fields.backoff_max).is_some() || fields.backoff_multiplier.is_some(),
        );
        let min_ms = fields.backoff_min.unwrap_or(default.min_ms.min(fields.backoff_max.unwrap_or(u64::MAX)));
        let backoff = Backoff {
            min_ms,
            max_ms: fields.backoff_max.unwrap_or(default.max_ms.max(min_ms)),
            multiplier: fields.backoff_multiplier.unwrap_or(default.multiplier),
        };
        DeadLetterPolicy {
            max_redeliver_count: fields.max_redeliver_count,
            enabled: fields.enabled,
            topic: fields.topic,
            ack_timeout_ms: fields.ack_timeout,
            backoff: has_backoff.then_some(backoff),
            expired_to_dead_letter: fields.expired_to_dead_letter.then_some(true),
            replay_after_ms: fields.replay_after,
            replay_on_change_of: fields.replay_on_change_of,
            max_replays: fields.max_replays,
        }
    }
}

pub fn subscription_path(topic: &TopicName, subscription: &str) -> String {
    format!("{}/subscriptions/{}", own_topic_path(topic), encode(subscription))
}

impl Level {
    fn path(&self) -> anyhow::Result<String> {
        let level = match &self.subscription {
            Some(_) if self.name.matches('/').count() == 1 => {
                bail!("a subscription belongs to a topic, and {:?} is a namespace", self.name)
            }
            Some(subscription) => subscription_path(&self.name.parse()?, subscription),
            None => own_path(&self.name)?,
        };
        Ok(level + "/dead-letter-policy")
    }
}

impl Letters {
    fn path(&self) -> String {
        subscription_path(&self.topic, &self.subscription) + "/dead-letters"
    }

    fn filter(&self, ids: Option<Vec<String>>) -> Value {
        json!({ "ids": ids, "key": self.key, "reason": self.reason.map(Reason::name), "before": self.before })
    }

    fn count(&self, client: &AdminClient) -> anyhow::Result<u64> {
        Ok(client.get(&format!("{}?limit=0", self.path()))?["total"].as_u64().unwrap_or(0))
    }

    /// Posts an order, and shows the letters dwindling while it is carried out.
    fn post(&self, client: &AdminClient, verb: &str, order: &Value) -> anyhow::Result<Value> {
        let total = self.count(client)?;
        let bar = ProgressBar::new(total).with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {per_sec}")?);
        let (finished, outcome) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(move || finished.send(client.call("POST", &format!("{}/{verb}", self.path()), order)));
            loop {
                match outcome.recv_timeout(PROGRESS_INTERVAL) {
                    Ok(reply) => break (bar.finish_and_clear(), reply).1,
                    Err(_) if bar.is_hidden() => {}
                    Err(_) => bar.set_position(total.saturating_sub(self.count(client).unwrap_or(total))),
                }
            }
        })
    }
}

pub fn run(client: &AdminClient, command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { letters, limit, after, json } => list(client, &letters, limit, after, json),
        Command::Replay { letters, ids, rate, to_all } => {
            let mut order = letters.filter(ids.ids);
            (order["ratePerSecond"], order["toAll"]) = (rate.into(), to_all.into());
            output::line(format!("{} replayed", letters.post(client, "replay", &order)?["replayed"]))
        }
        Command::Discard { letters, ids, force } => {
            output::confirm_at_terminal(
                format!(
                    "Delete the matching dead letters of {:?}, of {} in all?",
                    letters.subscription,
                    letters.count(client)?
                ),
                force,
            )?;
            output::line(format!(
                "{} discarded",
                letters.post(client, "discard", &letters.filter(ids.ids))?["discarded"]
            ))
        }
        Command::Policy(PolicyCommand::Get { level, applied }) => {
            output::json(&client.get(&format!("{}?applied={applied}", level.path()?))?)
        }
        Command::Policy(PolicyCommand::Set { level, fields }) => {
            set_policy(client, &level.path()?, &json!(DeadLetterPolicy::from(*fields)))
        }
        Command::Policy(PolicyCommand::Remove(level)) => client.call("DELETE", &level.path()?, &Value::Null).map(drop),
    }
}

/// A dead-letter topic in a namespace that does not exist yet is allowed, with a warning.
fn set_policy(client: &AdminClient, path: &str, policy: &Value) -> anyhow::Result<()> {
    let reply = client.send("PUT", &format!("{path}?namespaceMustExist=true"), policy)?;
    if reply.status != PRECONDITION_FAILED {
        return reply.accepted().map(drop);
    }
    client.call("PUT", path, policy)?;
    output::notice(format!("warning: {}", cell(&reply.json()["reason"])));
    Ok(())
}

fn list(
    client: &AdminClient,
    letters: &Letters,
    limit: usize,
    after: Option<String>,
    as_json: bool,
) -> anyhow::Result<()> {
    let conditions = [
        ("after", after),
        ("key", letters.key.clone()),
        ("reason", letters.reason.map(|reason| reason.name().into())),
        ("before", letters.before.map(|time| time.to_string())),
    ];
    let query: String =
        conditions.into_iter().filter_map(|(name, value)| Some(format!("&{name}={}", encode(&value?)))).collect();
    let page = client.get(&format!("{}?limit={limit}{query}", letters.path()))?;
    if as_json {
        return output::json(&page);
    }
    let messages = items(&page["messages"]);
    let row = |letter: &Value| {
        let payload = BASE64_STANDARD.decode(letter["payloadBase64"].as_str().unwrap_or_default()).unwrap_or_default();
        [
            cell(&letter["id"]),
            output::time(&letter["time"]),
            cell(&letter["reason"]),
            cell(&letter["redeliveryCount"]),
            cell(&letter["key"]),
            output::preview(&payload),
        ]
    };
    output::table(["ID", "TIME", "REASON", "REDELIVERED", "KEY", "PAYLOAD"], messages.iter().map(row))?;
    let more = messages
        .last()
        .filter(|_| messages.len() == limit)
        .map(|last| format!("; go on with --after {}", cell(&last["id"])));
    output::notice(format!("{} shown of {} dead letters{}", messages.len(), page["total"], more.unwrap_or_default()));
    Ok(())
}
