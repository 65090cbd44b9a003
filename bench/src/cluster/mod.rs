//! A cluster with its etcd and its MinIO, all on this machine.

mod failover;
mod nodes;
mod scaling;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::report;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Failover,
    Scaling,
}

#[derive(clap::Args)]
#[command(after_help = "It needs minio and etcd on the PATH, and a Python with pulsar-client.")]
pub struct Args {
    /// Run this part alone
    #[arg(long)]
    only: Option<Part>,
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    topics: u64,
    /// The backlog when a node is killed; it is killed again with ten times as much
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    backlog: u64,
    /// How long etcd is down
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = report::seconds)]
    outage: Duration,
    /// The nodes' own, in the failover part. At their default, six shards make more requests than MinIO takes on two cores
    #[arg(long, value_name = "TIME", default_value = "50ms")]
    upload_interval: String,
    /// What each round of the scaling part publishes
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = clap::value_parser!(u64).range(1..))]
    volume: u64,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let mut results = json!({ "topics": args.topics });
    if args.only != Some(Part::Scaling) {
        results["longestWaitSeconds"] = failover::run(dir, args).await?;
    }
    if args.only != Some(Part::Failover) {
        results["scaling"] = scaling::run(dir, args).await?;
    }
    Ok(results)
}
