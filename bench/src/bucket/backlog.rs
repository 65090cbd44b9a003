//! A backlog in the bucket: opening it, reading it, and getting its space back.

use std::path::Path;
use std::time::{Duration, Instant};

use ebbline::model::subscription_type::SubscriptionType::Exclusive;
use ebbline::wire::message::Metadata;
use serde_json::{Value, json};

use super::place::Place;
use super::{BATCH, ENTRIES_PER_MIB, MESSAGE_BYTES, compared};
use crate::load::{self, Answer, Consumers, Pace};
use crate::report::{median, mib, rounded};
use crate::services::Endpoint;

const TOPIC: &str = "backlog";
const PATIENCE: Duration = Duration::from_secs(120);

/// Adds to the backlog, and kills the broker.
async fn fill(place: &Place<'_>, mib: u64) -> anyhow::Result<()> {
    let ((_data, broker), topics) = (place.start("bucket")?, [TOPIC.to_owned()]);
    drop(Consumers::subscribe(&broker.url, &topics, "holder", Exclusive).await?);
    let entry = load::entry(Metadata::default(), MESSAGE_BYTES, BATCH);
    let next = |number, _| (number < mib * ENTRIES_PER_MIB).then(|| entry.clone());
    load::publish(&broker.url, &topics, Pace::Window(512), next).await.map(drop)
}

/// Seconds from a start on an empty directory to the first delivery, and from there through `entries` of them.
async fn read(place: &Place<'_>, entries: u64) -> anyhow::Result<(f64, f64)> {
    let start = Instant::now();
    let (_data, broker) = place.start("bucket")?;
    let subscribed = Instant::now();
    let mut consumers = Consumers::subscribe(&broker.url, &[TOPIC.into()], "holder", Exclusive).await?;
    let mut first = None;
    consumers.take_count(entries, BATCH, |_, _| (first.get_or_insert_with(Instant::now), Answer::Keep).1).await?;
    Ok(((first.unwrap_or(start) - start).as_secs_f64(), subscribed.elapsed().as_secs_f64()))
}

pub async fn opening_and_reading(dir: &Path, endpoint: Endpoint, size_mib: u64, rounds: u32) -> anyhow::Result<Value> {
    let (place, mut results, mut reads) = (Place::new(dir, endpoint)?, json!({}), Vec::new());
    for (name, more_mib) in [("small", size_mib), ("tenTimes", 9 * size_mib)] {
        let mut firsts = Vec::new();
        for _ in 0..rounds {
            // Each start finds what a kill under load has left.
            fill(&place, more_mib.div_ceil(rounds.into())).await?;
            firsts.push(read(&place, 1).await?.0);
        }
        let stored = mib(place.bare.bytes_under(&place.prefix).await?);
        results["firstDelivery"][name] = json!({ "storedMib": stored, "seconds": firsts.last().copied().map(rounded), "medianWhileGrowing": median(firsts) });
        for _ in (0..rounds).filter(|_| name == "small") {
            let bare = place.bare.parallel_reads(&place.prefix).await?;
            reads.push((size_mib as f64 / read(&place, size_mib * ENTRIES_PER_MIB).await?.1, bare));
        }
    }
    results["readMibPerSecond"] = compared(&reads);
    place.remove().await.map(|()| results)
}

/// All but one message in 100 is acknowledged, by a broker that has none of them on its disk.
pub async fn survivors(dir: &Path, endpoint: Endpoint, size_mib: u64) -> anyhow::Result<Value> {
    let (place, topics, count) = (Place::new(dir, endpoint)?, [TOPIC.to_owned()], size_mib << 10);
    let (data, broker) = place.start("bucket")?;
    broker.create_subscription(TOPIC, "s").await?;
    let message = |sequence_id| load::entry(Metadata { sequence_id, ..Metadata::default() }, MESSAGE_BYTES, 1);
    load::publish(&broker.url, &topics, Pace::Window(32_000), |number, _| (number < count).then(|| message(number)))
        .await?;
    drop((broker, data));

    let ((_data, broker), mut ids) = (place.start("bucket")?, Vec::new());
    let mut consumers = Consumers::subscribe(&broker.url, &topics, "s", Exclusive).await?;
    consumers
        .take_count(count, 1, |message, _| (ids.push((message.id.ledger, message.id.entry)), Answer::Keep).1)
        .await?;
    let (before, start) = (place.bare.bytes_under(&place.prefix).await?, Instant::now());
    for hundred in ids.chunks(100) {
        consumers
            .connection
            .acknowledge(0, hundred[1..].iter().copied().map(ebbline::wire::commands::MessageId::new).collect());
    }
    consumers.connection.close_consumer(0).await?;
    let live = message(0).len() as u64 * count.div_ceil(100);
    let mut after = before;
    while after > live * 5 / 4 + (256 << 20) && start.elapsed() < PATIENCE {
        tokio::time::sleep(Duration::from_secs(1)).await;
        after = place.bare.bytes_under(&place.prefix).await?;
    }
    let seconds = rounded(start.elapsed().as_secs_f64());
    drop(broker);
    place.remove().await?;
    Ok(json!({ "mibBefore": mib(before), "liveMib": mib(live), "mibAfter": mib(after), "seconds": seconds }))
}
