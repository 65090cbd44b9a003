//! What a bucket costs a producer, in time and in requests.

use std::path::Path;
use std::time::{Duration, Instant};

use ebbline::wire::message::Metadata;
use serde_json::{Value, json};

use super::place::Place;
use super::{BATCH, ENTRIES_PER_MIB, MESSAGE_BYTES, compared};
use crate::broker::Broker;
use crate::load::{self, Pace};
use crate::report::{Latency, rounded};
use crate::services::Endpoint;

const BULK_MIB: u64 = 1024;
/// As much as the bare uploads have under way.
const UNCONFIRMED_MIB: u64 = 64;
const LONE_SENDS: u64 = 40;
const STEADY_SECONDS: f64 = 5.0;
const IDLE_TIME: Duration = Duration::from_secs(10);

/// `count` entries of `messages` messages each.
async fn send(broker: &Broker, topics: &[String], pace: Pace, count: u64, messages: u32) -> anyhow::Result<Latency> {
    let entry = load::entry(Metadata::default(), MESSAGE_BYTES, messages);
    load::publish(&broker.url, topics, pace, |number, _| (number < count).then(|| entry.clone())).await
}

async fn steady(broker: &Broker, topics: &[String], per_second: f64, messages: u32) -> anyhow::Result<Latency> {
    send(broker, topics, Pace::Rate(per_second), (per_second * STEADY_SECONDS) as u64, messages).await
}

/// The median, in microseconds.
async fn lone_receipt(broker: &Broker, interval: Duration) -> anyhow::Result<f64> {
    let pace = Pace::Rate(1.0 / interval.as_secs_f64());
    Ok(send(broker, &["lone".into()], pace, LONE_SENDS, 1).await?.microseconds(50.0) as f64)
}

/// `interval` keeps lone sends apart.
pub async fn with_bucket_durability(
    dir: &Path,
    endpoint: Endpoint,
    interval: Duration,
    rounds: u32,
) -> anyhow::Result<Value> {
    let (mut bulk, mut lone, mut results) = (Vec::new(), Vec::new(), json!({}));
    for round in 1..=rounds {
        let (place, topics) = (Place::new(dir, endpoint)?, ["bulk".to_owned()]);
        let (_data, broker) = place.start("bucket")?;
        let bare = place.bare.lone_uploads(LONE_SENDS, interval).await?.microseconds(50.0) as f64;
        lone.push((lone_receipt(&broker, interval).await?, bare));
        if round == rounds {
            results["receiptAtThousandASecondUs"] = steady(&broker, &topics, 1000.0, 1).await?.describe();
        }
        broker.create_subscription(&topics[0], "s").await?;
        let (bare, start) = (place.bare.parallel_uploads(BULK_MIB << 20).await?, Instant::now());
        let pace = Pace::Window((UNCONFIRMED_MIB * ENTRIES_PER_MIB) as usize);
        let receipts = send(&broker, &topics, pace, BULK_MIB * ENTRIES_PER_MIB, BATCH).await?;
        bulk.push((BULK_MIB as f64 / start.elapsed().as_secs_f64(), bare));
        results["receiptAtFullSpeedUs"] = receipts.describe();
        drop(broker);
        place.remove().await?;
    }
    (results["mibPerSecond"], results["loneReceiptUs"]) = (compared(&bulk), compared(&lone));
    Ok(results)
}

/// Against a broker that has no bucket.
pub async fn with_disk_durability(dir: &Path, endpoint: Endpoint, rounds: u32) -> anyhow::Result<Value> {
    let (place, interval) = (Place::new(dir, endpoint)?, Duration::from_millis(10));
    let (plain, (_data, broker)) = (Broker::start(&dir.join("plain"), &[])?, place.start("disk")?);
    let mut lone = Vec::new();
    for _ in 0..5 * rounds {
        lone.push((lone_receipt(&broker, interval).await?, lone_receipt(&plain, interval).await?));
    }
    Ok(json!({ "loneReceiptUs": compared(&lone) }))
}

async fn writes_per_second(
    broker: &Broker,
    work: impl Future<Output = anyhow::Result<Latency>>,
) -> anyhow::Result<f64> {
    tokio::time::sleep(Duration::from_secs(2)).await;
    let (before, start) = (broker.storage("/bucketRequests/put").await?, Instant::now());
    work.await?;
    Ok(rounded((broker.storage("/bucketRequests/put").await? - before) as f64 / start.elapsed().as_secs_f64()))
}

pub async fn requests(dir: &Path, endpoint: Endpoint) -> anyhow::Result<Value> {
    let (mut results, topics) = (json!({}), Vec::from_iter((0..1000).map(|index| format!("topic-{index}"))));
    for durability in ["disk", "bucket"] {
        let place = Place::new(dir, endpoint)?;
        let ((_data, broker), one) = (&place.start(durability)?, &topics[..1]);
        let create = |topic: &String| broker.call("PUT", crate::broker::pulsar_path(topic), Value::Null);
        for some in topics.chunks(100) {
            futures_util::future::try_join_all(some.iter().map(create)).await?;
        }
        let idle = async {
            tokio::time::sleep(IDLE_TIME).await;
            Ok(Latency::default())
        };
        results[durability] = json!({
            "idle": writes_per_second(broker, idle).await?,
            "oneMessageASecond": writes_per_second(broker, steady(broker, one, 1.0, 1)).await?,
            "thousandASecond": writes_per_second(broker, steady(broker, one, 1000.0, 1)).await?,
            "thousandASecondToThousandTopics": writes_per_second(broker, steady(broker, &topics, 1000.0, 1)).await?,
            "hundredMibASecond": writes_per_second(broker, steady(broker, one, (100 * ENTRIES_PER_MIB) as f64, BATCH)).await?,
        });
    }
    Ok(json!({ "writesEachSecond": results }))
}
