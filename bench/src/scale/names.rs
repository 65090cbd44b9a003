//! What topics that do nothing add to the cost of other work.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use ebbline::model::subscription_type::SubscriptionType::Shared;
use ebbline::wire::commands::{WatchTopics, WatchTopicsSuccess};
use ebbline::wire::message::Metadata;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::broker::{Broker, pulsar_path};
use crate::load;
use crate::report::{mib, rounded};

const PARTITIONS: u32 = 1000;
const WATCHERS: u64 = 50;
const CREATIONS: u32 = 30;
/// Longer than a watcher gathers changes.
const BETWEEN_CREATIONS: Duration = Duration::from_millis(150);
const SETTLE_TIME: Duration = Duration::from_secs(2);
const SCRAPES: usize = 8;
const PUBLISHED_MIB: u64 = 1024;
const BETWEEN_RECONNECTS: Duration = Duration::from_millis(20);

/// A broker with `count` idle topics, each with a subscription.
async fn with_topics(dir: &Path, count: u32) -> anyhow::Result<Broker> {
    let broker = Broker::start(&dir.join(count.to_string()), &[])?;
    for first in (0..count).step_by(PARTITIONS as usize) {
        let name = format!("idle-{first}");
        broker.call("PUT", format!("{}/partitions", pulsar_path(&name)), PARTITIONS.min(count - first).into()).await?;
        broker.create_subscription(&name, "s").await?;
    }
    sleep(SETTLE_TIME).await;
    Ok(broker)
}

pub async fn watchers(dir: &Path, topics: u32) -> anyhow::Result<Value> {
    let mut results = json!({});
    for count in [topics / 10, topics] {
        let broker = with_topics(dir, count).await?;
        let mut connection = broker.connect().await?;
        for watcher_id in 0..WATCHERS {
            let (namespace, pattern) = ("public/default".into(), "persistent://public/default/.*".into());
            connection
                .request::<WatchTopicsSuccess>(|request_id| WatchTopics {
                    request_id,
                    watcher_id,
                    namespace,
                    pattern,
                    hash: None,
                })
                .await?;
        }
        let create = async {
            for number in 0..CREATIONS {
                broker.call("PUT", pulsar_path(&format!("new-{number}")), Value::Null).await?;
                sleep(BETWEEN_CREATIONS).await;
            }
            Ok(())
        };
        let ((), cpu) = broker.process.with_cpu(create).await?;
        let memory = mib(broker.process.anonymous_bytes()?);
        results[count.to_string()] =
            json!({ "cpuMsPerTopic": rounded(cpu * 1000.0 / f64::from(CREATIONS)), "memoryMib": memory });
    }
    Ok(results)
}

/// Returns how many bytes came.
async fn scrape(broker: &Broker) -> anyhow::Result<u64> {
    let mut socket = tokio::net::TcpStream::connect(broker.admin_url.trim_start_matches("http://")).await?;
    socket.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await?;
    Ok(tokio::io::copy(&mut socket, &mut tokio::io::sink()).await?)
}

pub async fn scrapes(dir: &Path, topics: u32) -> anyhow::Result<Value> {
    let mut results = json!({});
    for count in [topics / 10, topics] {
        let broker = with_topics(dir, count).await?;
        let (before, all) = (broker.process.anonymous_bytes()?, try_join_all((0..SCRAPES).map(|_| scrape(&broker))));
        let ((lengths, cpu), peak) = broker.process.with_peak_memory(broker.process.with_cpu(all)).await?;
        ensure!(lengths[0] > u64::from(count) * 1000, "a scrape gave only {} bytes", lengths[0]);
        results[count.to_string()] = json!({
            "textMib": mib(lengths[0]),
            "cpuMsPerScrape": rounded(cpu * 1000.0 / SCRAPES as f64),
            "moreMemoryMib": mib(peak.saturating_sub(before)),
        });
    }
    Ok(results)
}

async fn keep_reconnecting(broker: &Broker) -> anyhow::Result<()> {
    loop {
        let mut connection = broker.connect().await?;
        connection.subscribe("quiet", "s", Shared, 0).await?;
        connection.close_consumer(0).await?;
        sleep(BETWEEN_RECONNECTS).await;
    }
}

pub async fn reconnects(dir: &Path, topics: u32) -> anyhow::Result<Value> {
    let mut results = json!({});
    for count in [topics / 10, topics] {
        let (broker, entry) = (with_topics(dir, count).await?, load::entry(Metadata::default(), 1024, 128));
        let (before, busy) = (broker.process.written_bytes()?, ["busy".to_owned()]);
        tokio::select! {
            published = load::fill(&broker.url, &busy, &entry, (PUBLISHED_MIB << 20) / entry.len() as u64) => published?,
            failed = keep_reconnecting(&broker) => failed?,
        }
        let ratio = mib(broker.process.written_bytes()? - before) / PUBLISHED_MIB as f64;
        let memory = mib(broker.process.anonymous_bytes()?);
        results[count.to_string()] = json!({ "bytesWrittenPerByte": rounded(ratio), "memoryMib": memory });
    }
    Ok(results)
}
