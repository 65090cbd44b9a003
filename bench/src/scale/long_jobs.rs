//! A topic's longest jobs: what they cost, and what they do to its neighbours.

use std::path::Path;
use std::time::{Duration, Instant};

use ebbline::client::Connection;
use ebbline::model::subscription_type::SubscriptionType::Exclusive;
use ebbline::wire::commands::{Seek, Success};
use ebbline::wire::message::Metadata;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::broker::{Broker, pulsar_path};
use crate::load::{self, Pace};
use crate::report::{Latency, mib, rounded};

const TOPIC: &str = "long";
const CHUNKS: u64 = 3;
const BACKLOG: u64 = 10_000_000;
const POLL: Duration = Duration::from_millis(50);
/// For the disk's part of a job, which goes on after the backlog is empty.
const AFTERMATH: Duration = Duration::from_secs(1);

/// Sets a TTL of a second, and waits until fewer than `left` entries are stored.
async fn expire(broker: &Broker, left: u64) -> anyhow::Result<()> {
    broker.call("POST", format!("{}/messageTTL?messageTTL=1", pulsar_path(TOPIC)), Value::Null).await?;
    while broker.get(format!("{}/internalStats", pulsar_path(TOPIC))).await?["numberOfEntries"].as_u64() >= Some(left) {
        sleep(POLL).await;
    }
    Ok(())
}

pub async fn chunks(dir: &Path) -> anyhow::Result<Value> {
    let mut results = json!({});
    for count in [2000, 20_000, 200_000] {
        let broker = Broker::start(&dir.join(count.to_string()), &[])?;
        broker.create_subscription(TOPIC, "s").await?;
        let chunk = |number: u64| {
            let (uuid, chunks, chunk_id) =
                (Some((number / CHUNKS).to_string().into()), Some(CHUNKS as i32), Some((number % CHUNKS) as i32));
            load::entry(Metadata { uuid, chunks, chunk_id, ..Metadata::default() }, 10, 1)
        };
        load::publish(&broker.url, &[TOPIC.into()], Pace::Window(1000), |number, _| {
            (number < count * CHUNKS).then(|| chunk(number))
        })
        .await?;
        sleep(AFTERMATH).await;
        let (((), cpu), peak) = broker.process.with_peak_memory(broker.process.with_cpu(expire(&broker, 1))).await?;
        results[count.to_string()] = json!({ "cpuSeconds": rounded(cpu), "memoryMib": mib(peak) });
    }
    Ok(results)
}

/// Sends to both topics on one connection, and records how long the quiet one's receipts take.
async fn keep_sending(connection: &mut Connection, latency: &mut Latency) -> anyhow::Result<()> {
    let entry = load::entry(Metadata::default(), 100, 1);
    for number in 0.. {
        let start = Instant::now();
        connection.publish(0, number, &entry);
        connection.publish(1, number, &entry);
        while !matches!(connection.event().await?, ebbline::client::Event::Receipt(receipt) if receipt.producer_id == 1)
        {
        }
        latency.record(start.elapsed(), 1);
        sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

async fn beside(broker: &Broker, job: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<Value> {
    let (mut connection, mut latency) = (broker.connect().await?, Latency::default());
    connection.create_producer(TOPIC, 0, None).await?;
    connection.create_producer("quiet", 1, None).await?;
    let timed = async {
        let start = Instant::now();
        job.await?;
        let elapsed = start.elapsed();
        sleep(AFTERMATH).await;
        anyhow::Ok(elapsed)
    };
    let elapsed = tokio::select! {
        elapsed = timed => elapsed?,
        failed = keep_sending(&mut connection, &mut latency) => failed.map(|()| Duration::ZERO)?,
    };
    Ok(json!({ "jobMs": elapsed.as_millis() as u64, "quietSendUs": latency.describe() }))
}

pub async fn beside_a_quiet_topic(dir: &Path) -> anyhow::Result<Value> {
    let broker = Broker::start(dir, &[])?;
    for subscription in ["sought", "cleared", "expired"] {
        broker.create_subscription(TOPIC, subscription).await?;
    }
    load::fill(&broker.url, &[TOPIC.into()], &load::entry(Metadata::default(), 10, 1), BACKLOG).await?;
    sleep(3 * AFTERMATH).await;
    let seek = async {
        let mut connection = broker.connect().await?;
        connection.subscribe(TOPIC, "sought", Exclusive, 0).await?;
        // No message is that late, so every one is looked at.
        let command = |request_id| Seek { consumer_id: 0, request_id, id: None, publish_time: Some(i64::MAX as u64) };
        connection.request::<Success>(command).await.map(drop)
    };
    let clear = async {
        broker
            .call("POST", format!("{}/subscription/cleared/skip_all", pulsar_path(TOPIC)), Value::Null)
            .await
            .map(drop)
    };
    Ok(json!({
        "noJob": beside(&broker, async { Ok(()) }).await?,
        "seekByTime": beside(&broker, seek).await?,
        "clear": beside(&broker, clear).await?,
        "expiry": beside(&broker, expire(&broker, BACKLOG / 100)).await?,
    }))
}
