//! Memory under clients that are slow with large messages. The broker has its default limit of 512 MiB.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::{Bytes, BytesMut};
use ebbline::model::subscription_type::SubscriptionType::Exclusive;
use ebbline::wire::commands::{self, EARLIEST};
use ebbline::wire::frame::{self, Command};
use ebbline::wire::message::{Entry, Metadata};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, sleep_until};

use crate::broker::Broker;
use crate::load;
use crate::report::{mib, rounded};

const TOPIC: &str = "large";
const MESSAGE_BYTES: usize = 5_000_000;
/// Less than the time after which the broker closes a client that stalls inside a frame.
const PAUSE: Duration = Duration::from_secs(5);
const MESSAGES_PER_CONSUMER: u64 = 4;

fn large_entry() -> Bytes {
    Entry { metadata: Metadata::default(), payload: vec![1; MESSAGE_BYTES].into() }.encode()
}

/// A connection that reads and writes only when it is told to.
struct Socket(TcpStream);

impl Socket {
    async fn connect(broker: &Broker) -> anyhow::Result<Socket> {
        let mut socket = Socket(TcpStream::connect(broker.url.trim_start_matches("pulsar://")).await?);
        socket.send(&commands::Connect::default()).await?;
        socket.expect::<commands::Connected>().await?;
        Ok(socket)
    }

    async fn send(&mut self, command: &impl Command) -> anyhow::Result<()> {
        Ok(self.0.write_all(&frame::encode(command)).await?)
    }

    /// Throws away a frame of this kind, and any pings before it.
    async fn expect<C: Command>(&mut self) -> anyhow::Result<()> {
        loop {
            // The command's size, and the field with its number.
            let (size, mut head) = (self.0.read_u32().await?, [0; 6]);
            self.0.read_exact(&mut head).await?;
            let mut rest = tokio::io::BufReader::with_capacity(64 << 10, (&mut self.0).take(u64::from(size) - 6));
            tokio::io::copy_buf(&mut rest, &mut tokio::io::sink()).await?;
            if u32::from(head[5]) != commands::Ping::NUMBER {
                ensure!(u32::from(head[5]) == C::NUMBER, "the broker sent command {}", head[5]);
                return Ok(());
            }
        }
    }
}

async fn figures<T>(broker: &Broker, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<Value> {
    let start = Instant::now();
    let (_, peak) = broker.process.with_peak_memory(work).await?;
    Ok(json!({ "peakMemoryMib": mib(peak), "allServedAfterSeconds": rounded(start.elapsed().as_secs_f64()) }))
}

async fn send_with_a_pause(broker: &Broker, frame: &Bytes, goes_on_at: Instant) -> anyhow::Result<()> {
    let mut socket = Socket::connect(broker).await?;
    socket.send(&commands::Producer { topic: TOPIC.into(), ..Default::default() }).await?;
    socket.expect::<commands::ProducerSuccess>().await?;
    let (most, rest) = frame.split_at(frame.len() * 9 / 10);
    socket.0.write_all(most).await?;
    sleep_until(goes_on_at.into()).await;
    socket.0.write_all(rest).await?;
    socket.expect::<commands::SendReceipt>().await
}

pub async fn slow_producers(dir: &Path) -> anyhow::Result<Value> {
    let (entry, mut frame, mut results) = (large_entry(), BytesMut::new(), json!({}));
    frame::put_command(&mut frame, &commands::Send::default(), entry.len());
    frame.extend_from_slice(&entry);
    let frame = frame.freeze();
    for count in [50, 500] {
        let (broker, goes_on_at) = (Broker::start(&dir.join(count.to_string()), &[])?, Instant::now() + PAUSE);
        let all = try_join_all((0..count).map(|_| send_with_a_pause(&broker, &frame, goes_on_at)));
        results[count.to_string()] = figures(&broker, all).await?;
    }
    Ok(results)
}

async fn read_after_a_pause(broker: &Broker, topic: &str) -> anyhow::Result<()> {
    let (mut socket, topic, initial_position) = (Socket::connect(broker).await?, topic.into(), Some(EARLIEST));
    let kind = Exclusive as i32;
    socket
        .send(&commands::Subscribe { topic, subscription: "s".into(), kind, initial_position, ..Default::default() })
        .await?;
    socket.expect::<commands::Success>().await?;
    socket.send(&commands::Flow { consumer_id: 0, permits: 1000 }).await?;
    sleep(PAUSE).await;
    for _ in 0..MESSAGES_PER_CONSUMER {
        socket.expect::<commands::Message>().await?;
    }
    Ok(())
}

pub async fn stalled_consumers(dir: &Path) -> anyhow::Result<Value> {
    let (entry, mut results) = (large_entry(), json!({}));
    for count in [20, 200] {
        let broker = Broker::start(&dir.join(count.to_string()), &[])?;
        let topics: Vec<_> = (0..count).map(|number| format!("{TOPIC}-{number}")).collect();
        for topic in &topics {
            broker.create_subscription(topic, "s").await?;
        }
        load::fill(&broker.url, &topics, &entry, count * MESSAGES_PER_CONSUMER).await?;
        let all = try_join_all(topics.iter().map(|topic| read_after_a_pause(&broker, topic)));
        results[count.to_string()] = figures(&broker, all).await?;
    }
    Ok(results)
}
