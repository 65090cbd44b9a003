//! `ebbline scheduled`.

use anyhow::Context;
use serde_json::{Value, json};

use super::arguments::DeliveryTime;
use super::output::{self, cell, items};
use super::paths::{own_path, own_topic_path};
use crate::client::{AdminClient, encode};
use crate::model::name::TopicName;

#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  ebbline scheduled list orders\n  ebbline scheduled cancel orders --key order-7\n  ebbline scheduled reschedule orders --id 12:345 --deliver-after 1h"
)]
pub enum Command {
    /// Show the messages that are not due yet, soonest first
    List {
        topic: TopicName,
        #[arg(long, default_value_t = 100)]
        limit: usize,
        /// Start after this id
        #[arg(long, value_name = "ID")]
        after: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Withdraw messages before they are due
    #[command(override_usage = "ebbline scheduled cancel [OPTIONS] <TOPIC> <ID|--key <KEY>|--all>")]
    Cancel {
        #[command(flatten)]
        which: Which,
        /// With --all, do not ask
        #[arg(short, long)]
        force: bool,
    },
    /// Give messages a new delivery time
    #[command(
        override_usage = "ebbline scheduled reschedule <TOPIC> <ID|--key <KEY>|--all> <--deliver-after <TIME>|--deliver-at <WHEN>>"
    )]
    Reschedule {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        time: DeliveryTime,
    },
    /// Show or set whether Exclusive and Failover subscriptions wait for delayed messages too
    Policy {
        /// tenant/namespace, or a topic
        #[arg(value_name = "NAMESPACE|TOPIC")]
        name: String,
        #[arg(long, alias = "allSubscriptionTypes", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
        all_subscription_types: Option<bool>,
        /// Uncover the policy of the level above
        #[arg(long, conflicts_with = "all_subscription_types")]
        remove: bool,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("selector").required(true))]
pub struct Which {
    topic: TopicName,
    /// The message with this id
    #[arg(value_name = "ID", group = "selector")]
    bare_id: Option<String>,
    /// The message with this id
    #[arg(long, group = "selector")]
    id: Option<String>,
    /// The messages with this key
    #[arg(short, long, group = "selector")]
    key: Option<String>,
    /// Every message that is waiting
    #[arg(long, group = "selector")]
    all: bool,
}

impl Which {
    fn path(&self) -> String {
        let selector = match (self.id.as_ref().or(self.bare_id.as_ref()), &self.key) {
            (Some(id), _) => format!("/{}", encode(id)),
            (None, Some(key)) => format!("?key={}", encode(key)),
            (None, None) => "?all=true".into(),
        };
        format!("{}/scheduled{selector}", own_topic_path(&self.topic))
    }
}

fn report(reply: &Value, verb: &str) -> anyhow::Result<()> {
    output::line(format!("{} {verb}, {} already due", reply[verb], reply["alreadyDue"]))
}

pub fn run(client: &AdminClient, command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { topic, limit, after, json } => {
            let after = after.map(|after| format!("&after={}", encode(&after))).unwrap_or_default();
            let page = client.get(&format!("{}/scheduled?limit={limit}{after}", own_topic_path(&topic)))?;
            if json {
                return output::json(&page);
            }
            let messages = items(&page["messages"]);
            output::table(
                ["ID", "DELIVER AT", "KEY"],
                messages
                    .iter()
                    .map(|message| [cell(&message["id"]), output::time(&message["deliverAt"]), cell(&message["key"])]),
            )?;
            let more = page["next"].as_str().map(|next| format!("; go on with --after {next}"));
            output::notice(format!(
                "{} shown of {} scheduled messages{}",
                messages.len(),
                page["total"],
                more.unwrap_or_default()
            ));
            Ok(())
        }
        Command::Cancel { which, force } => {
            output::confirm("Cancel every scheduled message of this topic?", force || !which.all)?;
            report(&client.call("DELETE", &which.path(), &Value::Null)?, "cancelled")
        }
        Command::Reschedule { which, time } => {
            time.warn_if_past();
            let time = time.get().context("say when, with --deliver-after or --deliver-at")?;
            report(&client.call("PUT", &which.path(), &json!({ "deliverAt": time }))?, "rescheduled")
        }
        Command::Policy { name, all_subscription_types, remove } => {
            let path = own_path(&name)? + "/delay-policy";
            match all_subscription_types {
                Some(all) => client.call("PUT", &path, &json!({ "allSubscriptionTypes": all })).map(drop),
                None if remove => client.call("DELETE", &path, &Value::Null).map(drop),
                None => output::json(&client.get(&path)?),
            }
        }
    }
}
