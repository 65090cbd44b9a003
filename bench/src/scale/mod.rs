//! `ebbline-bench scale`: whether a broker's cost follows its work, and not the number of things that it holds.
//!
//! Most parts do the same work at one size and at ten times that.

mod fan_out;
mod interleaved;
mod long_jobs;
mod memory;
mod names;
mod restart;

use std::path::Path;

use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Map, Value};

/// In the order in which they run.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// A delivery, with 100 to 10,000 subscriptions
    Subscriptions,
    /// A message, with 300 and 3,000 consumers on one subscription
    Consumers,
    /// A Key_Shared consumer that joins busy ones
    Join,
    /// Creating a topic beside many topics and pattern watchers
    Watchers,
    /// Expiring chunked messages
    Chunks,
    /// Sends to a quiet topic while another does its longest jobs
    LongJobs,
    /// Producers partway through large messages
    SlowProducers,
    /// Consumers that have stopped reading
    StalledConsumers,
    /// Eight scrapes of the metrics at once
    Scrapes,
    /// Bytes written beside many topics while a consumer reconnects
    Reconnects,
    /// A backlog that a thousand topics have written in turns
    Interleaved,
    /// A restart with many topics
    ManyTopics,
    /// A restart with a long backlog
    Backlog,
}

#[derive(clap::Args)]
pub struct Args {
    /// Run only these parts
    #[arg(long, value_name = "PART", num_args = 1..)]
    only: Vec<Part>,
    /// For many-topics, watchers and scrapes; reconnects has nine times as many
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    topics: u32,
    /// The long backlog, also of interleaved; a tenth of it is measured first
    #[arg(long, value_name = "MIB", default_value_t = 20_480, value_parser = clap::value_parser!(u64).range(10..=1 << 24))]
    backlog: u64,
}

async fn measure(part: Part, dir: &Path, args: &Args) -> anyhow::Result<(&'static str, Value)> {
    if matches!(part, Part::ManyTopics | Part::Backlog) {
        restart::limit_open_files()?;
    }
    Ok(match part {
        Part::Subscriptions => ("subscriptions", fan_out::subscriptions(dir).await?),
        Part::Consumers => ("consumers", fan_out::consumers(dir).await?),
        Part::Join => ("join", fan_out::join(dir).await?),
        Part::Watchers => ("watchers", names::watchers(dir, args.topics).await?),
        Part::Chunks => ("chunks", long_jobs::chunks(dir).await?),
        Part::LongJobs => ("longJobs", long_jobs::beside_a_quiet_topic(dir).await?),
        Part::SlowProducers => ("slowProducers", memory::slow_producers(dir).await?),
        Part::StalledConsumers => ("stalledConsumers", memory::stalled_consumers(dir).await?),
        Part::Scrapes => ("scrapes", names::scrapes(dir, args.topics).await?),
        Part::Reconnects => ("reconnects", names::reconnects(dir, (9 * args.topics).min(99_000)).await?),
        Part::Interleaved => ("interleaved", interleaved::run(dir, args.backlog).await?),
        Part::ManyTopics => ("manyTopics", restart::many_topics(dir, args.topics).await?),
        Part::Backlog => ("backlog", restart::long_backlog(dir, args.backlog).await?),
    })
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let mut results = Map::new();
    for &part in Part::value_variants().iter().filter(|part| args.only.is_empty() || args.only.contains(part)) {
        let (name, figures) = measure(part, tempfile::tempdir_in(dir)?.path(), args).await?;
        results.insert(name.into(), figures);
    }
    Ok(results.into())
}
