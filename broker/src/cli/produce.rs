//! `ebbline produce`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;

use super::arguments::{DeliveryTime, key_value, now_ms};
use super::output;
use crate::client::{Brokers, Connection, Credentials, Event};
use crate::wire::message::{Entry, Metadata};

/// Well below what a backlog quota will hold for one producer.
const IN_FLIGHT_BYTES: usize = 4 << 20;
const IN_FLIGHT_MAX: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ebbline produce orders -m hello -k customer-7 -p source=cli\n  ebbline produce orders -f order.json --deliver-after 30m"
)]
#[command(group = clap::ArgGroup::new("payload").required(true).multiple(true))]
pub struct Args {
    topic: String,
    /// A message; may be repeated
    #[arg(
        short,
        long = "message",
        alias = "messages",
        value_name = "TEXT",
        group = "payload",
        allow_hyphen_values = true
    )]
    messages: Vec<String>,
    /// A file to send as one message; may be repeated
    #[arg(short, long = "file", alias = "files", value_name = "FILE", group = "payload")]
    files: Vec<PathBuf>,
    /// How many times to send each
    #[arg(short = 'n', long, alias = "num-produce", default_value_t = 1)]
    count: u64,
    /// The key, which also picks the partition
    #[arg(short, long)]
    key: Option<String>,
    /// A property; may be repeated
    #[arg(short, long = "property", alias = "properties", value_name = "K=V", value_parser = key_value)]
    properties: Vec<(String, String)>,
    #[command(flatten)]
    time: DeliveryTime,
}

/// The partition that Pulsar's clients choose for a key by default: Java's string hash.
fn partition_of(key: &str, partitions: u64) -> u64 {
    u64::from(
        key.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())) & i32::MAX as u32,
    ) % partitions
}

pub async fn run(url: &str, credentials: &Credentials, args: Args) -> anyhow::Result<()> {
    let files =
        args.files.iter().map(|path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display())));
    let payloads: Vec<Bytes> = args
        .messages
        .iter()
        .map(|text| Ok(text.clone().into_bytes()))
        .chain(files)
        .map(|bytes| bytes.map(Bytes::from))
        .collect::<anyhow::Result<_>>()?;
    args.time.warn_if_past();
    let mut connection = Connection::connect(url, credentials).await?;
    let largest = payloads.iter().map(Bytes::len).max().unwrap_or(0);
    if largest > connection.message_bytes_max {
        bail!("the message has {largest} bytes, and the broker takes {}", connection.message_bytes_max);
    }
    let topics = connection.partitions(&args.topic).await?;
    let (mut brokers, mut names) = (Brokers::new(url, connection, credentials, Event::ProducerClosed), Vec::new());
    for (id, topic) in (0..).zip(&topics) {
        names.push(brokers.attach(id, topic, async |to| to.create_producer(topic, id, None).await).await?.name);
    }
    let mut template = Metadata { key: args.key.clone().map(Bytes::from), ..Metadata::default() };
    args.properties.iter().for_each(|(key, value)| template.set_property(key, value));
    let (partitions, first) = (topics.len() as u64, fastrand::u64(..topics.len() as u64));
    let producer_of = |sequence_id: u64| {
        args.key.as_ref().map_or((first + sequence_id) % partitions, |key| partition_of(key, partitions))
    };
    let send = |brokers: &mut Brokers, sequence_id: u64| {
        let (producer, payload) = (producer_of(sequence_id), payloads[sequence_id as usize % payloads.len()].clone());
        let (producer_name, publish_time) = (names[producer as usize].clone().into(), now_ms() as u64);
        let metadata = Metadata {
            producer_name,
            sequence_id,
            publish_time,
            deliver_at: args.time.get(),
            uncompressed_size: Some(payload.len() as u32),
            ..template.clone()
        };
        // Without a connection, it is sent once its producer has been created again.
        if let Some(connection) = brokers.of(producer) {
            connection.publish(producer, sequence_id, &Entry { metadata, payload }.encode());
        }
    };

    let (total, window) =
        (args.count.saturating_mul(payloads.len() as u64), (IN_FLIGHT_BYTES / largest.max(1)).clamp(1, IN_FLIGHT_MAX));
    let (mut next, mut unconfirmed, mut last_id, mut has_warned) = (0, BTreeSet::new(), None, false);
    while next < total || !unconfirmed.is_empty() {
        while next < total && unconfirmed.len() < window {
            send(&mut brokers, next);
            unconfirmed.insert(next);
            next += 1;
        }
        let progress = || format!("{} of {total} messages were confirmed", next - unconfirmed.len() as u64);
        let Ok(event) = tokio::time::timeout(PATIENCE, brokers.event()).await else {
            if !std::mem::replace(&mut has_warned, true) {
                output::notice(format!("{}; waiting, perhaps for a backlog quota", progress()));
            }
            continue;
        };
        match event.with_context(progress)? {
            Event::Receipt(receipt) => (_, last_id) = (unconfirmed.remove(&receipt.sequence_id), receipt.id.position()),
            Event::SendError(error) => bail!("{}: {}", progress(), error.message),
            Event::ProducerClosed(id) if id < partitions => {
                let (topic, name) = (&topics[id as usize], &names[id as usize]);
                let create = async |to: &mut Connection| to.create_producer(topic, id, Some(name)).await;
                brokers.attach(id, topic, create).await.with_context(progress)?;
                unconfirmed
                    .iter()
                    .filter(|&&sequence_id| producer_of(sequence_id) == id)
                    .for_each(|&sequence_id| send(&mut brokers, sequence_id));
            }
            _ => {}
        }
    }
    match last_id.filter(|_| total == 1) {
        Some(id) => output::line(format!("1 message produced, with id {id}")),
        None => output::line(format!("{total} messages produced")),
    }
}
