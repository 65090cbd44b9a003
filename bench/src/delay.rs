//! `ebbline-bench delay`.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::ensure;
use bytes::Bytes;
use ebbline::model::subscription_type::SubscriptionType::Shared;
use ebbline::wire::message::{Entry, Metadata};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::broker::{Broker, own_path};
use crate::load::{self, Answer, Consumers, Pace};
use crate::probe;
use crate::report::{self, Latency, median, mib, rounded};

const TOPIC: &str = "waiting";
const SUBSCRIPTIONS: usize = 5;
const MESSAGE_BYTES: usize = 100;
const HOUR_MS: u64 = 3_600_000;
const DUE_PER_SECOND: u64 = 10_000;
const LATENESS_SECONDS: u64 = 5;
const CANCELS: usize = 1000;
const SETTLE_TIME: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// How many messages wait, at random times within 30 days; a tenth of it is measured first
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    waiting: u64,
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn now_ms() -> u64 {
    since_epoch().as_millis() as u64
}

fn message(number: u64, due: Option<u64>) -> Bytes {
    let key = Some(format!("key-{number}").into());
    load::entry(
        Metadata { sequence_id: number, key, deliver_at: due.map(|due| due as i64), ..Metadata::default() },
        MESSAGE_BYTES,
        1,
    )
}

/// Publishes the messages with these numbers, and returns how many went a second.
async fn publish(
    broker: &Broker,
    topic: &str,
    numbers: std::ops::Range<u64>,
    due: impl Fn() -> Option<u64>,
) -> anyhow::Result<f64> {
    let (start, bar, mut left) =
        (Instant::now(), report::progress("publishing", numbers.end - numbers.start), numbers.clone());
    load::publish(&broker.url, &[topic.into()], Pace::Window(10_000), |_, _| {
        left.next().map(|number| (bar.inc(1), message(number, due())).1)
    })
    .await?;
    Ok((numbers.end - numbers.start) as f64 / start.elapsed().as_secs_f64())
}

fn within_30_days() -> impl Fn() -> Option<u64> {
    let now = now_ms();
    move || Some(now + fastrand::u64(HOUR_MS..30 * 24 * HOUR_MS))
}

async fn subscribe_all(broker: &Broker) -> anyhow::Result<Vec<Consumers>> {
    let mut all = Vec::new();
    for index in 0..SUBSCRIPTIONS {
        all.push(Consumers::subscribe(&broker.url, &[TOPIC.into()], &format!("s{index}"), Shared).await?);
    }
    Ok(all)
}

/// Kills the broker with one message due, and measures the one that takes its place.
async fn restart(broker: Broker, dir: &Path, waiting: u64) -> anyhow::Result<(Broker, Value)> {
    let due = now_ms() + 50;
    publish(&broker, TOPIC, u64::MAX - 1..u64::MAX, || Some(due)).await?;
    drop(broker);
    let start = Instant::now();
    let broker = Broker::start(dir, &[])?;
    let mut consumers = subscribe_all(&broker).await?;
    consumers[0].take_count(1, 1, |_, _| Answer::Ack).await?;
    let first_delivery = start.elapsed();
    for consumers in &mut consumers[1..] {
        consumers.take_count(1, 1, |_, _| Answer::Ack).await?;
    }
    tokio::time::sleep(SETTLE_TIME).await;
    let results = json!({ "waiting": waiting, "firstDeliveryMs": first_delivery.as_millis() as u64, "memoryMib": mib(broker.process.anonymous_bytes()?) });
    Ok((broker, results))
}

/// The lateness of a thread that sleeps until each millisecond and writes to a loopback socket.
async fn bare_lateness() -> anyhow::Result<Latency> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (mut sender, first) = (std::net::TcpStream::connect(listener.local_addr()?)?, now_ms() + 50);
    sender.set_nodelay(true)?;
    std::thread::spawn(move || {
        (first..first + LATENESS_SECONDS * 1000).try_for_each(|due| {
            std::thread::sleep(Duration::from_millis(due).saturating_sub(since_epoch()));
            sender.write_all(&due.to_be_bytes())
        })
    });
    let (mut receiver, mut lateness) = (listener.accept().await?.0, Latency::default());
    while let Ok(due) = receiver.read_u64().await {
        lateness.record(since_epoch().saturating_sub(Duration::from_millis(due)), 1);
    }
    Ok(lateness)
}

/// Messages fall due among those that wait. More is published after them, so they come from disk.
async fn lateness(broker: &Broker) -> anyhow::Result<Value> {
    let (first, count) = (now_ms() + 4000, DUE_PER_SECOND * LATENESS_SECONDS);
    publish(broker, TOPIC, 1 << 40..(1 << 40) + count, || Some(first + fastrand::u64(..LATENESS_SECONDS * 1000)))
        .await?;
    let filler = load::entry(Metadata::default(), 1 << 20, 1);
    load::fill(&broker.url, &["filler".into()], &filler, 128).await?;
    let mut consumers = Consumers::subscribe(&broker.url, &[TOPIC.into()], "s0", Shared).await?;
    ensure!(now_ms() + 500 < first, "publishing took too long to measure lateness");
    let (mut lateness, mut early) = (Latency::default(), 0);
    let note = |_: &_, bytes| {
        let due = Duration::from_millis(Entry::parse(bytes).map_or(0, |entry| entry.metadata.deliver_at() as u64));
        match since_epoch().checked_sub(due) {
            Some(late) => lateness.record(late, 1),
            None => early += 1,
        }
        Answer::Ack
    };
    consumers.take_count(count, 1, note).await?;
    Ok(json!({ "early": early, "latenessUs": lateness.describe(), "bareProbeUs": bare_lateness().await?.describe() }))
}

async fn cancels(broker: &Broker, waiting: u64) -> anyhow::Result<Value> {
    let mut latency = Latency::default();
    for number in
        report::progress("cancelling", CANCELS as u64).wrap_iter((0..waiting).step_by(waiting as usize / CANCELS))
    {
        let start = Instant::now();
        let reply =
            broker.call("DELETE", format!("{}/scheduled?key=key-{number}", own_path(TOPIC)), Value::Null).await?;
        latency.record(start.elapsed(), 1);
        ensure!(reply["cancelled"] == 1, "cancelling message {number} gave {reply}");
    }
    Ok(latency.describe())
}

/// `count` messages fall due in one millisecond, while a probe publishes to another topic.
async fn burst(broker: &Broker, count: u64, per_second: f64) -> anyhow::Result<Value> {
    let due = now_ms() + 2000 + (2000.0 * count as f64 / per_second) as u64;
    let mut consumers = Consumers::subscribe(&broker.url, &["burst".into()], "s", Shared).await?;
    publish(broker, "burst", 0..count, || Some(due)).await?;
    ensure!(now_ms() < due, "publishing took too long for the messages to wait");
    tokio::time::sleep(Duration::from_millis(due).saturating_sub(since_epoch())).await;
    let (mut last, mut out_of_order) = ((0, 0), 0);
    let note = |message: &ebbline::wire::commands::Message, _| {
        out_of_order += u64::from(std::mem::replace(&mut last, (message.id.ledger, message.id.entry)) >= last);
        Answer::Ack
    };
    let drain = async { consumers.take_count(count, 1, note).await.map(|()| now_ms() - due) };
    let ((ms, other), peak) = broker.process.with_peak_memory(probe::publishing_beside(&broker.url, drain)).await?;
    Ok(
        json!({ "messages": count, "drainMs": ms, "outOfOrder": out_of_order, "peakMemoryMib": mib(peak), "otherTopicPublishUs": other.describe() }),
    )
}

/// Delayed against plain messages, in turns, each on a topic with a subscription.
async fn publish_rates(broker: &Broker, count: u64) -> anyhow::Result<(f64, Value)> {
    let (mut plain, mut delayed) = (Vec::new(), Vec::new());
    broker.create_subscription("plain", "s").await?;
    broker.create_subscription("delayed", "s").await?;
    for _ in 0..5 {
        plain.push(publish(broker, "plain", 0..count, || None).await?);
        delayed.push(publish(broker, "delayed", 0..count, within_30_days()).await?);
    }
    let ratio = median(delayed.iter().zip(&plain).map(|(delayed, plain)| rounded(delayed / plain)).collect());
    Ok((
        median(delayed.clone()),
        json!({ "plainPerSecond": median(plain).round(), "delayedPerSecond": median(delayed).round(), "ratio": ratio }),
    ))
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let (few, mut results) = (args.waiting / 10, json!({}));
    let (scratch, data) = (dir.join("rates"), dir.join("waiting"));
    let broker = Broker::start(&scratch, &[])?;
    let (per_second, rates) = publish_rates(&broker, few / 2).await?;
    (results["publish"], results["burst"]) = (rates, burst(&broker, few, per_second).await?);
    drop(broker);

    let mut broker = Broker::start(&data, &[])?;
    for (name, numbers) in [("few", 0..few), ("many", few..args.waiting)] {
        let consumers = subscribe_all(&broker).await?;
        let (_, peak) =
            broker.process.with_peak_memory(publish(&broker, TOPIC, numbers.clone(), within_30_days())).await?;
        tokio::time::sleep(SETTLE_TIME).await;
        let settled = broker.process.anonymous_bytes()?;
        drop(consumers);
        (broker, results[name]) = restart(broker, &data, numbers.end).await?;
        results[name]["peakMemoryWhilePublishingMib"] = mib(peak).into();
        results[name]["memoryAfterPublishingMib"] = mib(settled).into();
    }
    results["cancelByKeyUs"] = cancels(&broker, args.waiting).await?;
    results["lateness"] = lateness(&broker).await?;
    Ok(results)
}
