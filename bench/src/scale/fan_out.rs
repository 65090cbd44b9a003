//! The cost of a message as a topic's subscriptions and consumers grow in number.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::bail;
use bytes::Bytes;
use ebbline::client::{Connection, Event};
use ebbline::model::subscription_type::SubscriptionType::{self, KeyShared, Shared};
use ebbline::wire::commands::{Message, MessageId, Ping, Pong};
use ebbline::wire::message::Metadata;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::load::{self, Pace};
use crate::report::{median, mib, rounded};

const TOPIC: &str = "topic";
const MESSAGE_BYTES: usize = 100;
const PERMITS: u32 = 1000;
const CONNECTIONS: u64 = 10;
const DELIVERIES: u64 = 100_000;
/// What 1,000 consumers hold when another joins.
const HELD_PER_CONSUMER: u64 = 185;
const JOINS: u64 = 21;

fn keyed(number: u64) -> Bytes {
    load::entry(Metadata { key: Some(number.to_string().into()), ..Metadata::default() }, MESSAGE_BYTES, 1)
}

async fn next_message(connection: &mut Connection) -> anyhow::Result<Message> {
    match connection.event().await? {
        Event::Message(message, _) => Ok(message),
        other => bail!("unexpected: {other:?}"),
    }
}

async fn attach(
    broker: &Broker,
    consumers: u64,
    kind: SubscriptionType,
    subscription: fn(u64) -> String,
) -> anyhow::Result<Vec<Connection>> {
    let on_one_connection = async |first: u64| {
        let mut connection = broker.connect().await?;
        for id in (first..consumers).step_by(CONNECTIONS as usize) {
            connection.subscribe(TOPIC, &subscription(id), kind, id).await?;
            connection.flow(id, PERMITS);
        }
        anyhow::Ok(connection)
    };
    try_join_all((0..CONNECTIONS).map(on_one_connection)).await
}

/// The next message on any of the connections, and which that is.
async fn next_of_any(connections: &mut [Connection]) -> anyhow::Result<(Message, usize)> {
    let waiting = connections.iter_mut().map(|connection| Box::pin(next_message(connection)));
    let (message, index, _) = futures_util::future::select_all(waiting).await;
    Ok((message?, index))
}

/// Publishes `window` messages at a time, each of which makes `copies` deliveries. Every delivery is
/// acknowledged by itself, and the next is taken only once the broker has had that.
async fn cost_of_a_delivery(
    broker: &Broker,
    connections: &mut [Connection],
    window: u64,
    copies: u64,
) -> anyhow::Result<Value> {
    let mut producer = broker.connect().await?;
    producer.create_producer(TOPIC, 0, None).await?;
    let work = async {
        for first in (0..DELIVERIES / copies).step_by(window as usize) {
            for number in first..first + window {
                producer.publish(0, number, &keyed(number));
            }
            for _ in 0..window {
                producer.event().await?;
            }
            for _ in 0..window * copies {
                let (Message { consumer_id, id, .. }, index) = next_of_any(connections).await?;
                connections[index].acknowledge(consumer_id, vec![MessageId::new((id.ledger, id.entry))]);
                connections[index].flow(consumer_id, 1);
                connections[index].request::<Pong>(|_| Ping {}).await?;
            }
        }
        Ok(())
    };
    let (((), cpu), peak) = broker.process.with_peak_memory(broker.process.with_cpu(work)).await?;
    Ok(json!({ "cpuUsPerDelivery": rounded(cpu * 1e6 / DELIVERIES as f64), "memoryMib": mib(peak) }))
}

pub async fn subscriptions(dir: &Path) -> anyhow::Result<Value> {
    let mut results = json!({});
    for count in [100, 1000, 10_000] {
        let broker = Broker::start(&dir.join(count.to_string()), &[])?;
        let mut connections = attach(&broker, count, Shared, |id| format!("s{id}")).await?;
        results[count.to_string()] = cost_of_a_delivery(&broker, &mut connections, 1, count).await?;
    }
    Ok(results)
}

pub async fn consumers(dir: &Path) -> anyhow::Result<Value> {
    let mut results = json!({});
    for kind in [Shared, KeyShared] {
        for count in [300, 3000] {
            let broker = Broker::start(&dir.join(format!("{kind}-{count}")), &[])?;
            let mut connections = attach(&broker, count, kind, |_| "s".into()).await?;
            results[kind.to_string()][count.to_string()] =
                cost_of_a_delivery(&broker, &mut connections, 100, 1).await?;
        }
    }
    Ok(results)
}

pub async fn join(dir: &Path) -> anyhow::Result<Value> {
    let mut results = json!({});
    for count in [100, 1000] {
        let (broker, held) = (Broker::start(&dir.join(count.to_string()), &[])?, count * HELD_PER_CONSUMER);
        let mut connections = attach(&broker, count, KeyShared, |_| "s".into()).await?;
        load::publish(&broker.url, &[TOPIC.into()], Pace::Window(1000), |number, _| {
            (number < held).then(|| keyed(number))
        })
        .await?;
        for _ in 0..held {
            next_of_any(&mut connections).await?;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;

        let (mut newcomer, mut times) = (broker.connect().await?, Vec::new());
        let work = async {
            for id in 0..JOINS {
                let start = Instant::now();
                newcomer.subscribe(TOPIC, "s", KeyShared, id).await?;
                newcomer.flow(id, PERMITS);
                newcomer.request::<Pong>(|_| Ping {}).await?;
                times.push(start.elapsed().as_secs_f64() * 1000.0);
            }
            Ok(())
        };
        let ((), cpu) = broker.process.with_cpu(work).await?;
        results[count.to_string()] = json!({
            "ms": median(times),
            "cpuMs": rounded(cpu * 1000.0 / JOINS as f64),
            "memoryMib": mib(broker.process.anonymous_bytes()?),
        });
    }
    Ok(results)
}
