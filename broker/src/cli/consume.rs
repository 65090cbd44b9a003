//! `ebbline consume`.

use std::collections::HashMap;

use bytes::Bytes;
use cursor::AckSet;

use super::output;
use crate::client::{Brokers, Connection, Credentials, Event};
use crate::model::subscription_type::SubscriptionType;
use crate::wire::commands::{self, MessageId};
use crate::wire::message::{Entry, Metadata};

const PREFETCH_MAX: u64 = 1000;

#[derive(clap::Args)]
#[command(
    after_help = "Payloads go to stdout, a line each, and what is known of each message to stderr.\n\nExample:\n  ebbline consume orders -s billing -t Shared -n 0"
)]
pub struct Args {
    topic: String,
    /// The subscription; a new one starts at the earliest message
    #[arg(short, long, alias = "subscription-name", value_name = "SUB")]
    subscription: String,
    /// How many messages to wait for; 0 for no end
    #[arg(short = 'n', long, alias = "num-messages", default_value_t = 1)]
    count: u64,
    /// Exclusive, Shared, Failover or Key_Shared
    #[arg(short = 't', long = "type", alias = "subscription-type", value_name = "TYPE", default_value = "Exclusive")]
    kind: SubscriptionType,
    /// Negatively acknowledge each message
    #[arg(long, conflicts_with = "no_ack")]
    nack: bool,
    /// Leave each message unacknowledged
    #[arg(long)]
    no_ack: bool,
    /// Print payloads only
    #[arg(short, long)]
    quiet: bool,
}

struct Session<'a> {
    args: &'a Args,
    brokers: Brokers,
    topics: Vec<String>,
    /// What each consumer may still be sent.
    permits: Vec<i64>,
    left: u64,
    /// The ids and payloads so far of chunked messages.
    chunks: HashMap<Bytes, (Vec<MessageId>, Vec<u8>)>,
}

pub async fn run(url: &str, credentials: &Credentials, args: Args) -> anyhow::Result<()> {
    let mut connection = Connection::connect(url, credentials).await?;
    let topics = connection.partitions(&args.topic).await?;
    let left = if args.count == 0 { u64::MAX } else { args.count };
    let brokers = Brokers::new(url, connection, credentials, Event::ConsumerClosed);
    let mut session =
        Session { args: &args, brokers, permits: vec![0; topics.len()], topics, left, chunks: HashMap::new() };
    for consumer in 0..session.topics.len() {
        session.subscribe(consumer).await?;
    }
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    let outcome = tokio::select! {
        outcome = session.receive() => outcome,
        _ = tokio::signal::ctrl_c() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    // A clean close, so that what was only prefetched is not taken for the cause of a crash.
    for consumer in 0..session.topics.len() {
        if let Some(connection) = session.brokers.of(consumer as u64)
            && let Err(error) = connection.close_consumer(consumer as u64).await
        {
            return outcome.and(Err(error));
        }
    }
    outcome
}

impl Session<'_> {
    async fn subscribe(&mut self, consumer: usize) -> anyhow::Result<()> {
        let (topic, args, number) = (&self.topics[consumer], self.args, consumer as u64);
        self.brokers
            .attach(number, topic, async |to| to.subscribe(topic, &args.subscription, args.kind, number).await)
            .await?;
        self.permits[consumer] = 0;
        self.top_up(consumer);
        Ok(())
    }

    /// Asks for no more than is still wanted, and for one at a time of what is to be refused.
    fn top_up(&mut self, consumer: usize) {
        let wanted = if self.args.nack { self.left.min(1) } else { self.left.min(PREFETCH_MAX) } as i64;
        if wanted > 0
            && self.permits[consumer] <= wanted / 2
            && let Some(connection) = self.brokers.of(consumer as u64)
        {
            connection.flow(consumer as u64, (wanted - self.permits[consumer]) as u32);
            self.permits[consumer] = wanted;
        }
    }

    async fn receive(&mut self) -> anyhow::Result<()> {
        while self.left > 0 {
            match self.brokers.event().await? {
                Event::Message(message, bytes) if (message.consumer_id as usize) < self.topics.len() => {
                    self.take(&message, Entry::parse(crate::wire::message::checked(bytes)?)?)?;
                    self.top_up(message.consumer_id as usize);
                }
                Event::ConsumerClosed(consumer) if (consumer as usize) < self.topics.len() => {
                    self.subscribe(consumer as usize).await?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, message: &commands::Message, mut entry: Entry) -> anyhow::Result<()> {
        let size = entry.metadata.messages();
        let mut open = if message.ack_set.is_empty() {
            AckSet::full(size)
        } else {
            AckSet::from_words(message.ack_set.iter().copied(), size)
        };
        self.permits[message.consumer_id as usize] -= i64::from(open.remaining());
        let mut ids = vec![MessageId::new((message.id.ledger, message.id.entry))];
        if let Some(chunk) = entry.metadata.chunk() {
            let uuid = entry.metadata.uuid.clone().unwrap_or_default();
            let (mut earlier, mut payload) = self.chunks.remove(&uuid).filter(|_| chunk.index > 0).unwrap_or_default();
            earlier.append(&mut ids);
            payload.extend_from_slice(&entry.payload);
            if !chunk.is_last {
                self.chunks.insert(uuid, (earlier, payload));
                return Ok(());
            }
            (ids, entry.payload, entry.metadata.chunks) = (earlier, payload.into(), None);
        }
        for (index, single) in entry.into_messages() {
            if self.left > 0 && index.is_none_or(|index| open.contains(index)) {
                self.print(message, index, &single)?;
                self.left -= 1;
                index.map_or(0..size, |index| index..index + 1).for_each(|index| open.remove(index));
            }
        }
        let Some(connection) = self.brokers.of(message.consumer_id) else { return Ok(()) };
        if self.args.nack {
            connection.nack(message.consumer_id, ids);
        } else if !self.args.no_ack {
            ids[0].ack_set = if open.remaining() > 0 { open.words().to_vec() } else { Vec::new() };
            connection.acknowledge(message.consumer_id, ids);
        }
        Ok(())
    }

    fn print(&self, message: &commands::Message, index: Option<u32>, entry: &Entry) -> anyhow::Result<()> {
        if !self.args.quiet {
            let index = index.map(|index| format!(":{index}")).unwrap_or_default();
            output::notice(format!(
                "id {}:{}{index}, redelivery count {}{}",
                message.id.ledger,
                message.id.entry,
                message.redelivery_count(),
                describe(&entry.metadata)
            ));
        }
        output::raw_line(&entry.payload)
    }
}

fn describe(metadata: &Metadata) -> String {
    let key = metadata.key_text().map(|key| format!(", key {key:?}"));
    let properties = (!metadata.properties.is_empty()).then(|| format!(", properties {:?}", metadata.property_map()));
    let is_sealed = !metadata.encryption_keys.is_empty() || metadata.compression() != 0;
    [key, properties, is_sealed.then(|| ", shown as stored: it cannot be opened".into())]
        .into_iter()
        .flatten()
        .collect()
}
