//! `ebbline-bench light-load`: lone messages, on a broker that has just been as busy as it can be.

use std::path::Path;
use std::time::Duration;

use ebbline::model::subscription_type::SubscriptionType::Exclusive;
use ebbline::wire::message::Metadata;
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::load::{self, Consumers, Pace};
use crate::probe;
use crate::report::{self, rounded};
use crate::wire::{self, Traffic};

const HEAVY: Traffic = Traffic { message_size: 1024, batch: 128, rate: None };
const HEAVY_TIME: Duration = Duration::from_secs(3);
const BLOCK_BYTES: f64 = 4096.0;
/// Each takes a block, so these fill five segments.
const LONE_SENDS: u64 = 40_000;
const LONE_SEND_BYTES: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Messages a second
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// How long to measure
    #[arg(long, value_name = "S", default_value = "10", value_parser = report::seconds)]
    seconds: Duration,
    /// Leave out the count of blocks
    #[arg(long)]
    only_latency: bool,
}

/// Each send waits for the receipt of the one before, and stays in a backlog.
async fn blocks_per_lone_send(broker: &Broker) -> anyhow::Result<f64> {
    let topics = ["lone".to_owned()];
    broker.create_subscription(&topics[0], "s").await?;
    let send = async || {
        let entry = |sequence_id| load::entry(Metadata { sequence_id, ..Metadata::default() }, LONE_SEND_BYTES, 1);
        load::publish(&broker.url, &topics, Pace::Window(1), |number, _| (number < LONE_SENDS).then(|| entry(number)))
            .await
    };
    // Uses up what the heavy load has left behind.
    send().await?;
    let written = broker.process.written_bytes()?;
    send().await?;
    Ok((broker.process.written_bytes()? - written) as f64 / BLOCK_BYTES / LONE_SENDS as f64)
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let (broker, topics) = (Broker::start(dir, &[])?, ["light".to_owned()]);
    let mut consumers = [Consumers::subscribe(&broker.url, &topics, "s", Exclusive).await?];
    wire::round(&broker.url, HEAVY, &topics, &mut consumers, HEAVY_TIME).await?;

    let light = Traffic { batch: 1, rate: Some(args.rate), ..HEAVY };
    let round = wire::round(&broker.url, light, &topics, &mut consumers, args.seconds);
    let ((round, bare), cpu) = broker.process.with_cpu(probe::bare_beside(round)).await?;
    let mut results = json!({
        "publishToConsumeUs": round.end_to_end.describe(),
        "bareProbeUs": bare.describe(),
        "brokerCpuUsPerMessage": (cpu * 1e6 / round.entries as f64).round(),
    });
    if !args.only_latency {
        // Nobody would answer their pings.
        drop(consumers);
        results["blocksPerLoneSend"] = rounded(blocks_per_lone_send(&broker).await?).into();
    }
    Ok(results)
}
