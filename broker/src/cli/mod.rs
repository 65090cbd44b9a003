//! The command line. Results go to stdout, and notices and errors to stderr.

mod admin;
mod arguments;
mod backup;
mod cluster;
mod consume;
mod dlq;
mod dump;
mod interruption;
mod memory;
mod migrate;
mod output;
mod paths;
mod produce;
mod repair;
mod scheduled;
mod serve;
mod tokens;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::client::{AdminClient, Credentials};

const EXAMPLES: &str = "Examples:
  ebbline serve
  ebbline produce my-topic -m hello
  ebbline consume my-topic -s my-subscription
  ebbline admin namespaces set-retention public/default -s 16G -t 3h
  ebbline why my-topic";

/// A message broker that speaks Apache Pulsar's protocol
#[derive(Parser)]
#[command(name = "ebbline", version, after_help = EXAMPLES)]
struct Cli {
    /// The broker, for produce and consume
    #[arg(
        long,
        global = true,
        env = "EBBLINE_URL",
        default_value = "pulsar://127.0.0.1:6650",
        help_heading = "Broker"
    )]
    url: String,
    /// The broker's HTTP address, for admin, backup, cluster, dlq, migrate, scheduled and why
    #[arg(
        long,
        global = true,
        env = "EBBLINE_ADMIN_URL",
        default_value = "http://127.0.0.1:8080",
        help_heading = "Broker"
    )]
    admin_url: String,
    #[command(flatten)]
    credentials: Credentials,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(Box<serve::Args>),
    /// Publish messages
    Produce(produce::Args),
    /// Receive messages and print them
    Consume(consume::Args),
    /// Manage tenants, namespaces, topics and policies, with pulsar-admin's verbs
    #[command(subcommand)]
    Admin(admin::Command),
    /// List, replay and discard dead letters, and set their policy
    #[command(subcommand)]
    Dlq(dlq::Command),
    /// List, cancel and reschedule delayed messages
    #[command(subcommand)]
    Scheduled(scheduled::Command),
    /// Show a cluster, drain a node, and add shards
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Say why a topic does not drain and what holds its bytes, or what fills the disk
    Why(why::Args),
    /// Show what a data directory holds, without changing it
    Dump(dump::Args),
    /// Give up what damage has destroyed, so that the broker starts and backlogs drain
    Repair(repair::Args),
    /// Write a consistent copy of a running broker to a file
    Backup(backup::BackupArgs),
    /// Make a data directory from a backup
    Restore(backup::RestoreArgs),
    /// Copy topics, subscriptions and policies from a running Apache Pulsar
    Migrate(migrate::Args),
    /// Make keys and tokens for authentication
    #[command(subcommand)]
    Tokens(tokens::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// These never reach a broker. They take its flags, so that one alias can serve every command, but do not list them.
const OFFLINE_COMMANDS: [&str; 6] = ["serve", "dump", "repair", "restore", "tokens", "completions"];

fn command_line() -> clap::Command {
    let mut command = Cli::command();
    let broker_flags = command.get_arguments().filter(|flag| flag.is_global_set());
    let hidden: Vec<_> = broker_flags.map(|flag| flag.clone().hide(true)).collect();
    for name in OFFLINE_COMMANDS {
        let offline = command.find_subcommand_mut(name).expect("it is one of the commands");
        *offline = std::mem::take(offline).args(&hidden);
    }
    command
}

pub fn run() -> ExitCode {
    let matches = command_line().get_matches_from(admin::with_long_flags(std::env::args_os()));
    match execute(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())) {
        Err(error) if !error.is::<output::ClosedPipe>() => {
            output::notice(format!("error: {}", output::printable(&format!("{error:#}"))));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn execute(Cli { url, admin_url, credentials, command }: Cli) -> anyhow::Result<()> {
    let client = || AdminClient::new(&admin_url, &credentials);
    match command {
        Command::Serve(args) => serve::run(*args),
        Command::Produce(args) => block_on(produce::run(&url, &credentials, args)),
        Command::Consume(args) => block_on(consume::run(&url, &credentials, args)),
        Command::Admin(command) => admin::run(&client()?, command),
        Command::Dlq(command) => dlq::run(&client()?, command),
        Command::Scheduled(command) => scheduled::run(&client()?, command),
        Command::Cluster(command) => cluster::run(&client()?, command),
        Command::Why(args) => why::run(&client()?, args),
        Command::Dump(args) => block_on(dump::run(args)),
        Command::Repair(args) => block_on(repair::run(args)),
        Command::Backup(args) => backup::backup(&client()?, args),
        Command::Restore(args) => block_on(backup::restore(args)),
        Command::Migrate(args) => migrate::run(client()?, args),
        Command::Tokens(command) => tokens::run(command),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(), "ebbline", &mut script);
            output::line(String::from_utf8_lossy(&script))
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
