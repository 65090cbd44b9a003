//! `ebbline-bench broker`: durable publishing, and consuming, over the wire.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use ebbline::model::subscription_type::SubscriptionType;
use ebbline::wire::message::{Entry, Metadata};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::load::{self, Answer, Consumers, Pace};
use crate::process::Process;
use crate::report::{self, Latency, MIB, mib, rounded};

const WARM_UP: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "BYTES", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    message_size: u32,
    /// Messages in each entry; 1 is unbatched
    #[arg(long, value_name = "MESSAGES", default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..=1000))]
    batch: u32,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    topics: u32,
    /// Subscriptions on each topic, with a consumer that acknowledges; 0 to publish only
    #[arg(long, default_value_t = 1)]
    subscriptions: u8,
    /// Offer this many messages a second, and measure from publish to consume [default: full speed]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// How long to measure, after a second of warming up
    #[arg(long, value_name = "S", default_value = "5", value_parser = report::seconds)]
    seconds: Duration,
    /// The broker's threads for connections and topics
    #[arg(long)]
    threads: Option<u16>,
    /// Publish this many messages first, and measure only how they are read
    #[arg(long, value_name = "MESSAGES", conflicts_with = "rate", value_parser = clap::value_parser!(u64).range(1..))]
    backlog: Option<u64>,
    /// Measure a broker that is running already, on new topics, instead of starting one
    #[arg(long, requires = "pid", conflicts_with = "threads")]
    url: Option<String>,
    /// That broker's process, for its CPU time and memory
    #[arg(long, requires = "url")]
    pid: Option<u32>,
}

/// What is published.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub message_size: u32,
    pub batch: u32,
    /// Messages a second, or else full speed.
    pub rate: Option<u32>,
}

#[derive(Default)]
pub struct Round {
    pub entries: u64,
    pub publish: Latency,
    pub end_to_end: Latency,
    elapsed: Duration,
}

/// Publishes for `length`, and ends when every subscription has had everything.
pub async fn round(
    url: &str,
    args: Traffic,
    topics: &[String],
    consumers: &mut [Consumers],
    length: Duration,
) -> anyhow::Result<Round> {
    let (size, origin, bar) =
        (args.message_size as usize, Instant::now(), report::progress("publishing", length.as_millis() as u64));
    let (unstamped, mut first_send) = (load::entry(Metadata::default(), size, args.batch), None);
    let pace =
        args.rate.map_or(Pace::full_speed(&unstamped), |rate| Pace::Rate(f64::from(rate) / f64::from(args.batch)));
    let next = |sequence_id: u64, time: Instant| {
        let elapsed = time - *first_send.get_or_insert(time);
        if sequence_id.is_multiple_of(64) {
            bar.set_position(elapsed.as_millis() as u64);
        }
        let stamped = || {
            load::entry(
                Metadata { event_time: Some((time - origin).as_micros() as u64), ..Metadata::default() },
                size,
                args.batch,
            )
        };
        (elapsed < length).then(|| if args.rate.is_some() { stamped() } else { unstamped.clone() })
    };
    let (total, published) = tokio::sync::watch::channel(u64::MAX);
    let publishing = async {
        load::publish(url, topics, pace, next).await.inspect(|latency| _ = total.send_replace(latency.count()))
    };
    let consuming = consumers.iter_mut().map(async |consumers| {
        let (mut taken, mut latency, mut published) = (0, Latency::default(), published.clone());
        while taken < *published.borrow_and_update() {
            let take = consumers.take(args.batch, |_, bytes| {
                if let Some(entry) = args.rate.and_then(|_| Entry::parse(bytes).ok()) {
                    latency.record(origin.elapsed() - Duration::from_micros(entry.metadata.event_time()), 1);
                }
                (taken += 1, Answer::Ack).1
            });
            tokio::select! {
                taken = take => taken?,
                _ = published.changed() => {}
            }
        }
        anyhow::Ok(latency)
    });
    let (publish, mut end_to_end) = tokio::try_join!(publishing, try_join_all(consuming))?;
    Ok(Round {
        entries: publish.count(),
        publish,
        end_to_end: end_to_end.pop().unwrap_or_default(),
        elapsed: first_send.unwrap_or(origin).elapsed(),
    })
}

async fn subscribe(url: &str, args: &Args, topics: &[String]) -> anyhow::Result<Vec<Consumers>> {
    let subscribe =
        async |index| Consumers::subscribe(url, topics, &format!("s{index}"), SubscriptionType::Exclusive).await;
    try_join_all((0..args.subscriptions).map(subscribe)).await
}

async fn read_backlog(url: &str, args: &Args, topics: &[String], entries: u64) -> anyhow::Result<Round> {
    let (start, mut consumers) = (Instant::now(), subscribe(url, args, topics).await?);
    try_join_all(consumers.iter_mut().map(|each| each.take_count(entries, args.batch, |_, _| Answer::Ack))).await?;
    Ok(Round { entries, elapsed: start.elapsed(), ..Round::default() })
}

async fn measure(url: &str, process: Process, args: &Args) -> anyhow::Result<Value> {
    let (run, traffic) =
        (fastrand::u64(..), Traffic { message_size: args.message_size, batch: args.batch, rate: args.rate });
    let topics: Vec<_> =
        (0..args.topics).map(|index| format!("persistent://public/default/bench-{run:x}-{index}")).collect();
    let mut consumers = subscribe(url, args, &topics).await?;
    let backlog = args.backlog.map(|messages| messages.div_ceil(args.batch.into()));
    if let Some(entries) = backlog {
        consumers.clear();
        load::fill(url, &topics, &load::entry(Metadata::default(), args.message_size as usize, args.batch), entries)
            .await?;
    } else {
        round(url, traffic, &topics, &mut consumers, WARM_UP).await?;
    }
    let (cpu, written) = (process.cpu_seconds()?, process.written_bytes()?);
    let (round, peak_bytes) = match backlog {
        Some(entries) => process.with_peak_memory(read_backlog(url, args, &topics, entries)).await?,
        None => process.with_peak_memory(round(url, traffic, &topics, &mut consumers, args.seconds)).await?,
    };
    let (cpu, written) = (process.cpu_seconds()? - cpu, process.written_bytes()? - written);
    let messages = round.entries as f64 * f64::from(args.batch);
    let (bytes, seconds) = (messages * f64::from(args.message_size), round.elapsed.as_secs_f64());
    let mut results = json!({
        "mibPerSecond": rounded(bytes / MIB / seconds),
        "messagesPerSecond": (messages / seconds).round(),
        "bytesWrittenPerByte": rounded(written as f64 / bytes),
        "brokerCores": rounded(cpu / seconds),
        "brokerCpuSecondsPerGib": rounded(cpu / (bytes / MIB / 1024.0)),
        "brokerCpuSecondsPerMillionMessages": rounded(cpu / (messages / 1e6)),
        "peakMemoryMib": mib(peak_bytes),
    });
    for (name, latency) in [("latencyUs", round.publish), ("publishToConsumeUs", round.end_to_end)] {
        if latency.count() > 0 {
            results[name] = latency.describe();
        }
    }
    Ok(results)
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    ensure!(args.backlog.is_none() || args.subscriptions > 0, "a backlog needs a subscription to read it");
    if let Some((url, pid)) = args.url.as_ref().zip(args.pid) {
        return measure(url, Process(pid), args).await;
    }
    let (started, flags) = (Instant::now(), Vec::from_iter(args.threads.map(|threads| format!("--threads={threads}"))));
    let broker = Broker::start(dir, &flags)?;
    load::fill(&broker.url, &["first".into()], &load::entry(Metadata::default(), 1, 1), 1).await?;
    let first_receipt = started.elapsed();
    tokio::time::sleep(WARM_UP).await;
    let idle_bytes = broker.process.anonymous_bytes()?;
    let mut results = measure(&broker.url, broker.process, args).await?;
    results["idleMemoryMib"] = mib(idle_bytes).into();
    results["startToFirstReceiptMs"] = (first_receipt.as_millis() as u64).into();
    Ok(results)
}
