//! Producers and consumers that put load on a broker.

use std::collections::VecDeque;

use std::time::{Duration, Instant};

use anyhow::bail;
use bytes::{Bytes, BytesMut};
use ebbline::client::{Connection, Event};
use ebbline::model::subscription_type::SubscriptionType;
use ebbline::wire::commands::{Message, MessageId};
use ebbline::wire::message::{Entry, Metadata};
use tokio::sync::mpsc;

use crate::report::Latency;
use crate::store::noise;

/// The messages that a consumer lets the broker send ahead.
const PERMITS: u32 = 20_000;
const UNCONFIRMED_BYTES: usize = 8 << 20;
const UNCONFIRMED_ENTRIES: usize = 10_000;

/// An entry of `messages` messages, each of `size` bytes. One is not a batch.
pub fn entry(mut metadata: Metadata, size: usize, messages: u32) -> Bytes {
    let mut payload = noise(metadata.sequence_id, size);
    if messages > 1 {
        let mut batch = BytesMut::new();
        let first = metadata.sequence_id * u64::from(messages);
        (first..first + u64::from(messages)).for_each(|number| Entry::put_in_batch(&mut batch, &noise(number, size)));
        (payload, metadata.batch_size) = (batch.freeze(), Some(messages as i32));
    }
    (metadata.producer_name, metadata.uncompressed_size) = (Bytes::from_static(b"bench"), Some(payload.len() as u32));
    Entry { metadata, payload }.encode()
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// As fast as it goes, with this many entries unconfirmed.
    Window(usize),
    /// This many entries a second, whatever comes back. Latency counts from the intended time.
    Rate(f64),
}

impl Pace {
    pub fn full_speed(entry: &Bytes) -> Pace {
        Pace::Window((UNCONFIRMED_BYTES / entry.len()).clamp(1, UNCONFIRMED_ENTRIES))
    }
}

/// The intended times of a fixed rate, from a thread whose sleeps are finer than tokio's.
fn ticks(rate: f64) -> mpsc::Receiver<Instant> {
    let (sender, ticks) = mpsc::channel(1 << 16);
    std::thread::spawn(move || {
        let start = Instant::now();
        (0u64..).map(|tick| start + Duration::from_secs_f64(tick as f64 / rate)).try_for_each(|intended| {
            std::thread::sleep(intended.saturating_duration_since(Instant::now()));
            sender.blocking_send(intended)
        })
    });
    ticks
}

/// Sends what `next` makes of each sequence number and its time, to the topics in turn, until it
/// makes nothing. Returns the latency of the receipts.
pub async fn publish(
    url: &str,
    topics: &[String],
    pace: Pace,
    mut next: impl FnMut(u64, Instant) -> Option<Bytes>,
) -> anyhow::Result<Latency> {
    let mut connection = Connection::connect(url, &Default::default()).await?;
    for (id, topic) in (0..).zip(topics) {
        connection.look_up(topic).await?;
        connection.create_producer(topic, id, None).await?;
    }
    let (window, mut ticks) = match pace {
        Pace::Window(window) => (window as u64, mpsc::channel(1).1),
        Pace::Rate(rate) => (0, ticks(rate)),
    };
    let mut sent_at: Vec<VecDeque<Instant>> = vec![VecDeque::new(); topics.len()];
    let (mut sent, mut confirmed, mut is_done, mut latency, mut intended) = (0, 0, false, Latency::default(), None);
    loop {
        while !is_done && (sent - confirmed < window || intended.is_some()) {
            let (time, producer) = (intended.take().unwrap_or_else(Instant::now), sent % topics.len() as u64);
            is_done = next(sent, time).map(|entry| connection.publish(producer, sent, &entry)).is_none();
            if !is_done {
                sent_at[producer as usize].push_back(time);
                sent += 1;
            }
        }
        if is_done && confirmed == sent {
            return Ok(latency);
        }
        let mut event = tokio::select! {
            biased;
            Some(time) = ticks.recv(), if !is_done => (intended = Some(time), None).1,
            event = connection.event() => Some(event?),
        };
        let now = Instant::now();
        while let Some(next) = event {
            let Event::Receipt(receipt) = next else { bail!("a send was refused: {next:?}") };
            sent_at[receipt.producer_id as usize]
                .pop_front()
                .into_iter()
                .for_each(|time| latency.record(now - time, 1));
            confirmed += 1;
            event = connection.try_event()?;
        }
    }
}

/// Publishes `count` copies of `entry` at full speed.
pub async fn fill(url: &str, topics: &[String], entry: &Bytes, count: u64) -> anyhow::Result<()> {
    publish(url, topics, Pace::full_speed(entry), |number, _| (number < count).then(|| entry.clone())).await.map(drop)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Ack,
    Nack,
    Keep,
}

/// One consumer on each of some topics, on one connection.
pub struct Consumers {
    pub connection: Connection,
    used_permits: Vec<u32>,
}

impl Consumers {
    pub async fn subscribe(
        url: &str,
        topics: &[String],
        subscription: &str,
        kind: SubscriptionType,
    ) -> anyhow::Result<Consumers> {
        let mut connection = Connection::connect(url, &Default::default()).await?;
        for (id, topic) in (0..).zip(topics) {
            connection.look_up(topic).await?;
            connection.subscribe(topic, subscription, kind, id).await?;
            connection.flow(id, PERMITS);
        }
        Ok(Consumers { connection, used_permits: vec![0; topics.len()] })
    }

    /// Waits for messages, and answers all that have arrived as `answer` says. Each entry holds
    /// `messages` of them. Dropping the future loses nothing.
    pub async fn take(
        &mut self,
        messages: u32,
        mut answer: impl FnMut(&Message, Bytes) -> Answer,
    ) -> anyhow::Result<()> {
        let (mut event, mut acks) = (Some(self.connection.event().await?), (0, Vec::new()));
        while let Some(next) = event {
            let Event::Message(message, bytes) = next else { bail!("unexpected: {next:?}") };
            let (consumer, id) = (message.consumer_id, MessageId::new((message.id.ledger, message.id.entry)));
            if acks.0 != consumer {
                self.acknowledge(std::mem::replace(&mut acks, (consumer, Vec::new())));
            }
            match answer(&message, bytes) {
                Answer::Ack => acks.1.push(id),
                Answer::Nack => self.connection.nack(consumer, vec![id]),
                Answer::Keep => {}
            }
            let used = &mut self.used_permits[consumer as usize];
            *used += messages;
            if *used >= PERMITS / 4 {
                self.connection.flow(consumer, std::mem::take(used));
            }
            event = self.connection.try_event()?;
        }
        self.acknowledge(acks);
        Ok(())
    }

    fn acknowledge(&self, (consumer, ids): (u64, Vec<MessageId>)) {
        if !ids.is_empty() {
            self.connection.acknowledge(consumer, ids);
        }
    }

    /// Answers `count` entries, or a few more.
    pub async fn take_count(
        &mut self,
        count: u64,
        messages: u32,
        mut answer: impl FnMut(&Message, Bytes) -> Answer,
    ) -> anyhow::Result<()> {
        let mut taken = 0;
        while taken < count {
            self.take(messages, |message, bytes| (taken += 1, answer(message, bytes)).1).await?;
        }
        Ok(())
    }

    /// Takes messages until `work` is done, and returns its outcome.
    pub async fn during<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
        messages: u32,
        mut answer: impl FnMut(&Message, Bytes) -> Answer,
    ) -> anyhow::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                taken = self.take(messages, &mut answer) => taken?,
            }
        }
    }
}
