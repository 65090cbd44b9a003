//! `ebbline-bench dead-letters`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use ebbline::model::subscription_type::SubscriptionType::Shared;
use ebbline::wire::message::Metadata;
use serde_json::{Value, json};

use crate::broker::{Broker, own_path};
use crate::load::{self, Answer, Consumers};
use crate::report::{self, median, mib, rounded};

const MESSAGE_BYTES: usize = 1024;
const MAX_REDELIVER_COUNT: u32 = 3;
const ROUNDS: usize = 5;
const PAGE: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Messages in each run, and dead letters to list and replay
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1000..))]
    messages: u64,
}

/// A Shared consumer on a new topic with a backlog of `count`, and the path of its dead letters.
async fn backlog(
    broker: &Broker,
    topic: &str,
    count: u64,
    max_redeliver_count: u32,
) -> anyhow::Result<(Consumers, String)> {
    let (topics, path) = ([topic.to_owned()], own_path(topic) + "/subscriptions/s");
    broker.create_subscription(topic, "s").await?;
    broker
        .call("PUT", format!("{path}/dead-letter-policy"), json!({ "maxRedeliverCount": max_redeliver_count }))
        .await?;
    let entry = load::entry(Metadata::default(), MESSAGE_BYTES, 1);
    load::fill(&broker.url, &topics, &entry, count).await?;
    Ok((Consumers::subscribe(&broker.url, &topics, "s", Shared).await?, path + "/dead-letters"))
}

async fn letters_reach(broker: &Broker, path: &str, count: u64) -> anyhow::Result<()> {
    while broker.get(format!("{path}?limit=0")).await?["total"].as_u64() < Some(count) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Good messages a second, until every message has been acknowledged or has had its last attempt.
async fn drain(broker: &Broker, topic: &str, count: u64, with_failures: bool) -> anyhow::Result<f64> {
    let (mut consumers, path) = backlog(broker, topic, count, MAX_REDELIVER_COUNT).await?;
    let (start, mut good, mut dead) = (Instant::now(), 0, 0);
    while good + dead < count {
        let answer = |message: &ebbline::wire::commands::Message, _| {
            let fails = with_failures && message.id.entry % 100 == 0;
            (good, dead) =
                (good + u64::from(!fails), dead + u64::from(message.redelivery_count() == MAX_REDELIVER_COUNT));
            if fails { Answer::Nack } else { Answer::Ack }
        };
        consumers.take(1, answer).await?;
    }
    let rate = good as f64 / start.elapsed().as_secs_f64();
    consumers.connection.close_consumer(0).await?;
    letters_reach(broker, &path, dead).await?;
    Ok(rate)
}

async fn list_all(broker: &Broker, path: &str) -> anyhow::Result<u64> {
    let (mut listed, mut after) = (0, String::new());
    loop {
        let page = broker.get(format!("{path}?limit={PAGE}{after}")).await?;
        let Some((letters, last)) =
            page["messages"].as_array().and_then(|letters| Some((letters, letters.last()?["id"].as_str()?)))
        else {
            return Ok(listed);
        };
        (listed, after) = (listed + letters.len() as u64, format!("&after={last}"));
    }
}

async fn many(broker: &Broker, count: u64) -> anyhow::Result<Value> {
    let (mut consumers, path) = backlog(broker, "many", count, 0).await?;
    consumers.during(letters_reach(broker, &path, count), 1, |_, _| Answer::Nack).await?;
    consumers.connection.close_consumer(0).await?;
    let start = Instant::now();
    let (listed, listing_bytes) = broker.process.with_peak_memory(list_all(broker, &path)).await?;
    let (listing, start) = (start.elapsed(), Instant::now());
    let (reply, replay_bytes) =
        broker.process.with_peak_memory(broker.call("POST", format!("{path}/replay"), Value::Null)).await?;
    ensure!(
        listed == count && reply["replayed"] == count,
        "of {count} dead letters, {listed} were listed, and the replay said {reply}"
    );
    Ok(json!({
        "letters": count, "listSeconds": rounded(listing.as_secs_f64()), "listPeakMemoryMib": mib(listing_bytes),
        "replaySeconds": rounded(start.elapsed().as_secs_f64()), "replayPeakMemoryMib": mib(replay_bytes),
    }))
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let (broker, bar) = (Broker::start(dir, &[])?, report::progress("dead letters", ROUNDS as u64 + 2));
    let (mut clean, mut failing) = (Vec::new(), Vec::new());
    for round in bar.wrap_iter(0..ROUNDS) {
        clean.push(drain(&broker, &format!("clean-{round}"), args.messages, false).await?);
        failing.push(drain(&broker, &format!("failing-{round}"), args.messages, true).await?);
    }
    let ratios: Vec<f64> = failing.iter().zip(&clean).map(|(failing, clean)| rounded(failing / clean)).collect();
    Ok(json!({
        "oneInAHundredFails": { "cleanPerSecond": median(clean).round(), "goodPerSecond": median(failing).round(), "ratio": median(ratios.clone()), "ratios": ratios },
        "many": many(&broker, args.messages).await?,
    }))
}
