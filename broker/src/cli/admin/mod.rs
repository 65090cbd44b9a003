//! `ebbline admin`: the verbs and flags of `pulsar-admin`, each turned into a request.

mod brokers;
mod messages;
mod namespaces;
mod policies;
mod policy_flags;
mod request;
mod schemas;
mod subscriptions;
mod topics;
mod transactions;

use std::ffi::OsString;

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
    /// The schemas of topics
    #[command(subcommand)]
    Schemas(schemas::Schemas),
    /// Brokers, their health and their settings
    #[command(subcommand)]
    Brokers(brokers::Brokers),
    /// The statistics of all topics
    #[command(subcommand)]
    BrokerStats(brokers::BrokerStats),
    /// The one cluster
    #[command(subcommand)]
    Clusters(brokers::Clusters),
    /// Open transactions
    #[command(subcommand)]
    Transactions(transactions::Transactions),
}

/// `pulsar-admin`'s flags of several letters behind one dash.
const SINGLE_DASH_FLAGS: [(&str, &str); 14] = [
    ("-ttl", "--messageTTL"),
    ("-lt", "--limitTime"),
    ("-ap", "--applied"),
    // It is the longest delay for one verb, and the rate in messages for others.
    ("-md", "--md"),
    ("-bd", "--byte-dispatch-rate"),
    ("-dt", "--dispatch-rate-period"),
    ("-rp", "--relative-to-publish-rate"),
    ("-sr", "--subscribe-rate"),
    ("-st", "--subscribe-rate-period"),
    ("-rs", "--roles"),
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

pub fn run(client: &AdminClient, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Tenants(command) => command.request(client)?.send(client),
        Command::Namespaces(command) => command.request()?.send(client),
        Command::Topics(command) => command.run(client),
        Command::TopicPolicies(verb) => verb.request()?.send(client),
        Command::Subscriptions(command) => command.run(client),
        Command::Schemas(command) => command.request()?.send(client),
        Command::Brokers(command) => command.request(client)?.send(client),
        Command::BrokerStats(command) => command.request().send(client),
        Command::Clusters(command) => command.request().send(client),
        Command::Transactions(command) => command.request().send(client),
    }
}
