//! What many topics, and a long backlog, cost a broker that has crashed.

use std::path::Path;
use std::time::{Duration, Instant};

use ebbline::model::subscription_type::SubscriptionType::Exclusive;
use ebbline::wire::message::Metadata;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::load::{self, Consumers};
use crate::report::{self, median, mib, rounded};

const OPEN_FILES: u64 = 1024;
const MESSAGE_BYTES: usize = 1024;
const MESSAGES_PER_TOPIC: u64 = 3;
const BATCH: u32 = 32;
const RESTARTS: usize = 3;
const SETTLE_TIME: Duration = Duration::from_secs(2);
const IDLE_TIME: Duration = Duration::from_secs(5);

/// Kills the broker, and returns the next one with the milliseconds until it was healthy.
async fn crash(broker: Broker, dir: &Path) -> anyhow::Result<(Broker, f64)> {
    drop(broker);
    let start = Instant::now();
    let broker = Broker::start(dir, &[])?;
    broker.get("/admin/v2/brokers/health".into()).await?;
    Ok((broker, rounded(start.elapsed().as_secs_f64() * 1000.0)))
}

pub async fn many_topics(dir: &Path, count: u32) -> anyhow::Result<Value> {
    let (broker, topics) = (Broker::start(dir, &[])?, Vec::from_iter((0..count).map(|index| format!("topic-{index}"))));
    drop(Consumers::subscribe(&broker.url, &topics, "s", Exclusive).await?);
    let entry = load::entry(Metadata::default(), MESSAGE_BYTES, 1);
    load::fill(&broker.url, &topics, &entry, MESSAGES_PER_TOPIC * u64::from(count)).await?;
    let before = broker.process.anonymous_bytes()?;
    let (broker, restart_ms) = crash(broker, dir).await?;
    tokio::time::sleep(SETTLE_TIME).await;
    let cpu = broker.process.cpu_seconds()?;
    tokio::time::sleep(IDLE_TIME).await;
    Ok(json!({
        "topics": count,
        "restartMs": restart_ms,
        "memoryMib": mib(broker.process.anonymous_bytes()?),
        "memoryBeforeTheCrashMib": mib(before),
        "diskMib": mib(broker.disk_bytes()?),
        "idleCpuPercent": rounded(100.0 * (broker.process.cpu_seconds()? - cpu) / IDLE_TIME.as_secs_f64()),
    }))
}

pub async fn long_backlog(dir: &Path, size_mib: u64) -> anyhow::Result<Value> {
    let (mut broker, topics, mut results) = (Broker::start(dir, &[])?, ["backlog".to_owned()], json!({}));
    broker.create_subscription(&topics[0], "s").await?;
    let (entry, mut written) = (load::entry(Metadata::default(), MESSAGE_BYTES, BATCH), 0);
    for (name, size_mib) in [("short", size_mib / 10), ("long", size_mib)] {
        let (entries, mut times, mut memory) = ((size_mib << 10) / u64::from(BATCH), Vec::new(), Vec::new());
        for left in report::progress("filling", RESTARTS as u64).wrap_iter((1..=RESTARTS as u64).rev()) {
            // Every restart has an unsealed tail to recover.
            let target = entries - (left - 1) * (entries / 100);
            load::fill(&broker.url, &topics, &entry, target - std::mem::replace(&mut written, target)).await?;
            let restart_ms;
            (broker, restart_ms) = crash(broker, dir).await?;
            tokio::time::sleep(SETTLE_TIME).await;
            times.push(restart_ms);
            memory.push(mib(broker.process.anonymous_bytes()?));
        }
        results[name] = json!({ "backlogMib": size_mib, "restartMs": median(times), "memoryMib": median(memory) });
    }
    Ok(results)
}

/// The brokers inherit this limit, and cannot raise it. Nor can this process afterwards.
pub fn limit_open_files() -> anyhow::Result<()> {
    Ok(setrlimit(Resource::Nofile, Rlimit { current: Some(OPEN_FILES), maximum: Some(OPEN_FILES) })?)
}
