//! `ebbline migrate`: copying from a running Apache Pulsar.
//!
//! It keeps no state of its own. Every step can be repeated, and each topic knows the last entry that it was given.

mod copy;
mod extras;
mod pass;
mod policies;
mod reader;
mod report;
mod source;
mod survey;
mod target;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::interruption::watch_signals;
use super::output;
use crate::client::{AdminClient, Credentials};
use crate::model::name::Namespace;
use pass::Migration;
use source::Source;
use target::Target;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "It can be interrupted at any point, and goes on when it is run again.

Example:
  ebbline migrate --from-url pulsar://old:6650 --from-admin-url http://old:8080 acme/orders --follow")]
pub struct Args {
    /// Such as public/default [default: all but Pulsar's own]
    #[arg(value_name = "NAMESPACE")]
    namespaces: Vec<Namespace>,
    /// Pulsar's address for clients
    #[arg(long, value_name = "URL")]
    from_url: String,
    /// Pulsar's HTTP address
    #[arg(long, value_name = "URL")]
    from_admin_url: String,
    /// A superuser's token, if Pulsar asks for one
    #[arg(long, value_name = "TOKEN", env = "EBBLINE_FROM_TOKEN", hide_env_values = true)]
    from_token: Option<String>,
    /// The CA certificate that Pulsar is checked against
    #[arg(long, value_name = "FILE", env = "EBBLINE_FROM_TLS_CA")]
    from_tls_ca: Option<PathBuf>,
    /// Change nothing, and say what would be copied and what would not
    #[arg(long, conflicts_with_all = ["follow", "batch_acks"])]
    dry_run: bool,
    /// Keep copying what is new; Ctrl-C or SIGTERM then starts the last pass and the comparison
    #[arg(long)]
    follow: bool,
    /// Also copy acknowledgements within batches. Pulsar tells them only to a consumer, so this briefly joins each
    /// subscription that has none, and acknowledges nothing
    #[arg(long)]
    batch_acks: bool,
}

fn follow(migration: &mut Migration) -> anyhow::Result<()> {
    let is_ending = Arc::new(AtomicBool::new(false));
    let flag = is_ending.clone();
    watch_signals(move || flag.swap(true, Relaxed))?;
    migration.catch_up()?;
    output::notice("Caught up, and following. Stop Pulsar's producers and consumers, and then press Ctrl-C.");
    while !is_ending.load(Relaxed) {
        std::thread::sleep(FOLLOW_INTERVAL);
        if let Err(error) = migration.catch_up() {
            output::notice(format!("warning: {}; trying again", output::printable(&format!("{error:#}"))));
        }
    }
    output::notice("Making the last pass.");
    Ok(())
}

pub fn run(client: AdminClient, args: Args) -> anyhow::Result<()> {
    let credentials = Credentials { token: args.from_token, tls_ca: args.from_tls_ca };
    let source = Source::connect(args.from_url, &args.from_admin_url, credentials, args.namespaces)?;
    if args.dry_run {
        return pass::dry_run(&source);
    }
    let mut migration = Migration::new(source, Target::connect(client)?);
    if args.follow {
        follow(&mut migration)?;
    }
    migration.finish(args.batch_acks)
}
