//! `ebbline admin`: the verbs and flags of `pulsar-admin`, each turned into a request.

mod namespaces;
mod policies;
mod subscriptions;
mod topics;

use std::ffi::OsString;

use serde_json::Value;

use super::output::{self, cell};
use crate::client::AdminClient;
use crate::model::name::TopicName;

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ebbline admin namespaces set-retention public/default -s 16G -t 3h
  ebbline admin topics stats my-topic
  ebbline admin subscriptions create my-topic my-group --type Shared --maxRedeliverCount 5")]
pub enum Command {
    /// Tenants
    #[command(subcommand)]
    Tenants(namespaces::Tenants),
    /// Namespaces and their policies
    #[command(subcommand)]
    Namespaces(namespaces::Namespaces),
    /// Topics and their subscriptions
    #[command(subcommand)]
    Topics(topics::Topics),
    /// The policies of one topic
    #[command(subcommand, name = "topicPolicies", alias = "topic-policies")]
    TopicPolicies(policies::Verb<TopicName>),
    /// Subscriptions with a fixed type or a dead-letter policy
    #[command(subcommand)]
    Subscriptions(subscriptions::Subscriptions),
}

/// `pulsar-admin`'s flags of several letters behind one dash.
const SINGLE_DASH_FLAGS: [(&str, &str); 8] = [
    ("-ttl", "--messageTTL"),
    ("-lt", "--limitTime"),
    ("-ap", "--applied"),
    ("-md", "--maxDelay"),
    ("-gpb", "--get-precise-backlog"),
    ("-sbs", "--get-subscription-backlog-size"),
    ("-etb", "--get-earliest-time-in-backlog"),
    ("-pp", "--per-partition"),
];

pub fn with_long_flags(arguments: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    let mut is_admin = false;
    arguments.map(move |argument| {
        is_admin = argument == "admin" || is_admin && argument != "--";
        let text = argument.to_str().filter(|_| is_admin).unwrap_or_default();
        let (flag, value) = text.split_at(text.find('=').unwrap_or(text.len()));
        SINGLE_DASH_FLAGS
            .iter()
            .find(|(short, _)| *short == flag)
            .map_or_else(|| argument.clone(), |(_, long)| format!("{long}{value}").into())
    })
}

/// One request, and how its answer is shown.
struct Request {
    method: &'static str,
    path: String,
    body: Value,
}

fn request(method: &'static str, path: String) -> Request {
    Request { method, path, body: Value::Null }
}

impl Request {
    fn with(self, body: impl serde::Serialize) -> Request {
        Request { body: serde_json::json!(body), ..self }
    }

    /// Prints a list of names a line each, and anything else as JSON.
    fn send(self, client: &AdminClient) -> anyhow::Result<()> {
        let reply = client.send(self.method, &self.path, &self.body)?.accepted()?;
        match (reply.json(), reply.header("x-ebbline-messages")) {
            (_, Some(count)) => output::line(format!("{count} messages acknowledged")),
            (Value::Null, _) if self.method != "GET" => Ok(()),
            (Value::Array(names), _) => names.iter().try_for_each(|name| output::line(cell(name))),
            (value, _) => output::json(&value),
        }
    }
}

pub fn run(client: &AdminClient, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Tenants(command) => command.request().send(client),
        Command::Namespaces(command) => command.request()?.send(client),
        Command::Topics(command) => command.run(client),
        Command::TopicPolicies(verb) => verb.request()?.send(client),
        Command::Subscriptions(command) => command.run(client),
    }
}
