//! `ebbline-bench catch-up`: reading a backlog from the disk, against the disk's and the network's limits.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use ebbline::model::subscription_type::SubscriptionType::Exclusive;
use ebbline::wire::message::Metadata;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::fio;
use crate::load::{self, Answer, Consumers};
use crate::probe;
use crate::report::{self, MIB, median, rounded};

const TOPIC: &str = "backlog";
const MESSAGE_BYTES: usize = 1024;
const BATCH: u32 = 128;
const READERS: usize = 5;

const REFERENCE_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The size of the backlog
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = clap::value_parser!(u64).range(1..=1 << 20))]
    size: u64,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// MiB a second through one TCP stream on this machine.
fn bare_loopback() -> anyhow::Result<f64> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (mut sender, mut buffer) = (TcpStream::connect(listener.local_addr()?)?, vec![1; 1 << 20]);
    let piece = buffer.clone();
    std::thread::spawn(move || while sender.write_all(&piece).is_ok() {});
    let (mut receiver, start, mut bytes) = (listener.accept()?.0, Instant::now(), 0);
    while start.elapsed() < REFERENCE_TIME {
        bytes += receiver.read(&mut buffer)?;
    }
    Ok(bytes as f64 / MIB / start.elapsed().as_secs_f64())
}

/// Reads everything on a new subscription, and returns how many seconds that took.
async fn read(broker: &Broker, subscription: String, entries: u64) -> anyhow::Result<f64> {
    let start = Instant::now();
    let mut consumers = Consumers::subscribe(&broker.url, &[TOPIC.into()], &subscription, Exclusive).await?;
    consumers.take_count(entries, BATCH, |_, _| Answer::Ack).await?;
    Ok(start.elapsed().as_secs_f64())
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let (broker, entries) = (Broker::start(&dir.join("data"), &[])?, (args.size << 10) / u64::from(BATCH));
    broker.create_subscription(TOPIC, "holder").await?;
    load::fill(&broker.url, &[TOPIC.into()], &load::entry(Metadata::default(), MESSAGE_BYTES, BATCH), entries).await?;
    let mut rounds = Vec::new();
    for round in report::progress("catching up", args.rounds.into()).wrap_iter(0..args.rounds) {
        let (disk, loopback) = (fio::read_limit(dir, REFERENCE_TIME)?, bare_loopback()?);
        let alone = args.size as f64 / read(&broker, format!("alone-{round}"), entries).await?;
        let (_, baseline) = probe::publishing_beside(&broker.url, tokio::time::sleep(REFERENCE_TIME).map(Ok)).await?;
        let readers = try_join_all((0..READERS).map(|index| read(&broker, format!("five-{round}-{index}"), entries)));
        let ((seconds, bare), beside) = probe::publishing_beside(&broker.url, probe::bare_beside(readers)).await?;
        let bare = bare.microseconds(99.0) as f64;
        let together = (READERS as u64 * args.size) as f64 / seconds.into_iter().fold(0.0, f64::max);
        let (baseline, beside) = (baseline.microseconds(99.0) as f64, beside.microseconds(99.0) as f64);
        rounds.push([
            disk,
            loopback,
            alone,
            alone / disk.min(loopback),
            together,
            baseline,
            beside,
            beside / baseline,
            bare,
        ]);
    }
    let of = |column: usize| rounded(median(rounds.iter().map(|round| round[column]).collect()));
    Ok(json!({
        "mibPerSecond": { "fioRead": of(0), "bareLoopback": of(1), "oneReader": of(2), "fiveReaders": of(4) },
        "oneReaderAgainstTheLowerLimit": of(3),
        "publishP99Us": { "baseline": of(5), "besideFiveReaders": of(6), "ratio": of(7), "bareProbe": of(8) },
    }))
}
