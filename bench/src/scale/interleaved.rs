//! A backlog that a thousand topics have written in turns: its memory, and how fast one of them is read.

use std::path::Path;
use std::time::{Duration, Instant};

use ebbline::model::subscription_type::SubscriptionType::Exclusive;
use ebbline::wire::message::Metadata;
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::load::{self, Answer, Consumers, Pace};
use crate::report::{self, MIB, median, mib, rounded};

const TOPICS: u64 = 1000;
const MESSAGE_BYTES: u64 = 1024;
/// Longer than a broker waits before it regroups, and than it keeps its caches.
const SETTLED_AFTER: Duration = Duration::from_secs(12);
const READS: usize = 7;

async fn fill(broker: &Broker, topics: &[String], count: u64) -> anyhow::Result<()> {
    // A topic's neighbouring entries differ, or moving them would compress them to nothing.
    let variant = |sequence_id| load::entry(Metadata { sequence_id, ..Metadata::default() }, MESSAGE_BYTES as usize, 1);
    let (variants, bar) = (Vec::from_iter((0..256).map(variant)), report::progress("filling", count));
    let next = |number: u64, _| {
        bar.inc(1);
        (number < count).then(|| variants[number as usize / topics.len() % variants.len()].clone())
    };
    load::publish(&broker.url, topics, Pace::full_speed(&variants[0]), next).await.map(drop)
}

/// Returns for how long the broker went on writing.
async fn settle(broker: &Broker) -> anyhow::Result<f64> {
    let (start, mut last_write, mut written) = (Instant::now(), Instant::now(), 0);
    while last_write.elapsed() < SETTLED_AFTER {
        if std::mem::replace(&mut written, broker.process.written_bytes()?) != written {
            last_write = Instant::now();
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok((last_write - start).as_secs_f64().round())
}

/// MiB a second, on a new subscription.
async fn read(broker: &Broker, topic: &String, count: u64) -> anyhow::Result<f64> {
    let name = fastrand::u64(..).to_string();
    let mut consumers = Consumers::subscribe(&broker.url, std::slice::from_ref(topic), &name, Exclusive).await?;
    let start = Instant::now();
    consumers.take_count(count, 1, |_, _| Answer::Keep).await?;
    Ok((count * MESSAGE_BYTES) as f64 / MIB / start.elapsed().as_secs_f64())
}

pub async fn run(dir: &Path, size_mib: u64) -> anyhow::Result<Value> {
    let (mut broker, mut results, mut each) = (Broker::start(dir, &[])?, json!({}), 0);
    let names = |kind: &str, count| Vec::from_iter((0..count).map(|index| format!("{kind}-{index}")));
    let (interleaved, lone) = (names("interleaved", TOPICS), names("lone", READS as u64));
    let keep_all = json!({ "retentionTimeInMinutes": -1, "retentionSizeInMB": -1 });
    broker.call("POST", "/admin/v2/namespaces/public/default/retention".into(), keep_all).await?;
    for (name, size_mib) in [("short", size_mib / 10), ("long", size_mib)] {
        let added = ((size_mib << 20) / MESSAGE_BYTES).div_ceil(TOPICS) - each;
        each += added;
        let written = broker.process.written_bytes()?;
        for topic in lone.chunks(1) {
            fill(&broker, topic, added).await?;
        }
        fill(&broker, &interleaved, added * TOPICS).await?;
        let seconds = settle(&broker).await?;
        let memory = broker.process.anonymous_bytes()?;
        let written = (broker.process.written_bytes()? - written) as f64
            / (added * (TOPICS + READS as u64) * MESSAGE_BYTES) as f64;
        drop(broker);
        broker = Broker::start(dir, &[])?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let memory_after_restart = broker.process.anonymous_bytes()?;

        let (mut rates, mut lone_rates) = (Vec::new(), Vec::new());
        for (topic, lone) in interleaved.iter().step_by(TOPICS as usize / READS).zip(&lone) {
            rates.push(read(&broker, topic, each).await?);
            lone_rates.push(read(&broker, lone, each).await?);
        }
        let (rate, lone_rate) = (median(rates), median(lone_rates));
        results[name] = json!({
            "backlogMib": size_mib, "secondsToSettle": seconds, "bytesWrittenPerByte": rounded(written),
            "memoryMib": mib(memory), "memoryAfterRestartMib": mib(memory_after_restart),
            "readMibPerSecond": rate, "loneTopicMibPerSecond": lone_rate, "readAgainstLone": rounded(rate / lone_rate),
        });
    }
    Ok(results)
}
