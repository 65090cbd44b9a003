//! Reading a topic of Pulsar entry by entry, as its producers sent them. Nothing is acknowledged.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use cursor::Position;
use tokio::runtime::Runtime;

use super::source::Source;
use crate::client::{Connection, Event, Refused};
use crate::model::name::TopicName;
use crate::model::subscription_type::SubscriptionType;
use crate::wire::commands::{self, MessageId};
use crate::wire::message::{self, Entry};

/// In messages. Pulsar also stops while the socket is full.
const PERMITS: u32 = 20_000;
/// After this long without an entry, Pulsar is asked whether any is still to come.
const SILENCE: Duration = Duration::from_secs(1);
/// A dispatch rate on the topic can make Pulsar pause for its whole period.
const SILENCES_MAX: u32 = 300;
const CONSUMER: u64 = 0;

pub enum Mode<'a> {
    /// With a reader, from this entry or the first.
    Log(Option<Position>),
    /// With a reader, beginning with what compaction has kept.
    Compacted,
    /// As a consumer of this subscription.
    Backlog(&'a str),
}

pub struct Received {
    pub id: Position,
    pub bytes: Bytes,
    /// For a half-acknowledged batch, a bit for each message that remains.
    pub open: Vec<u64>,
}

pub struct Reader<'a> {
    source: &'a Source,
    topic: &'a TopicName,
    subscription: String,
    /// The last entry that there was to read when it began.
    last: Option<Position>,
    previous: Option<Position>,
    used_permits: u32,
    connection: Connection,
    runtime: Runtime,
}

/// Returns the last entry that it can get.
async fn attach(connection: &mut Connection, request: commands::Subscribe) -> anyhow::Result<Option<Position>> {
    // Only these two types get every entry in order, delayed ones too. A policy may forbid one of them.
    let of_type = |kind: SubscriptionType| {
        let request = request.clone();
        move |request_id| commands::Subscribe { request_id, kind: kind as i32, ..request }
    };
    if let Err(error) = connection.request::<commands::Success>(of_type(SubscriptionType::Exclusive)).await {
        let may_try_another = error.is::<Refused>() && request.durable == Some(false);
        if !may_try_another
            || connection.request::<commands::Success>(of_type(SubscriptionType::Failover)).await.is_err()
        {
            return Err(error);
        }
    }
    let ask = |request_id| commands::GetLastMessageId { consumer_id: CONSUMER, request_id };
    let answer: commands::GetLastMessageIdResponse = connection.request(ask).await?;
    connection.flow(CONSUMER, PERMITS);
    Ok(answer.last.position())
}

impl<'a> Reader<'a> {
    pub fn open(source: &'a Source, topic: &'a TopicName, mode: Mode) -> anyhow::Result<Reader<'a>> {
        let own_name = || format!("ebbline-migrate-{:x}", fastrand::u64(..));
        let (subscription, start) = match mode {
            Mode::Log(start) => (own_name(), Some(start.map_or_else(MessageId::none, MessageId::from))),
            Mode::Compacted => (own_name(), Some(MessageId::none())),
            Mode::Backlog(name) => (name.into(), None),
        };
        let request = commands::Subscribe {
            topic: topic.to_string(),
            subscription: subscription.clone(),
            consumer_id: CONSUMER,
            consumer_name: Some(own_name()),
            durable: Some(start.is_none()),
            read_compacted: Some(matches!(mode, Mode::Compacted)),
            force_topic_creation: Some(false),
            start,
            ..Default::default()
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let open = async {
            let mut connection = Connection::to_owner_of(&request.topic, &source.url, &source.credentials).await?;
            anyhow::Ok((attach(&mut connection, request).await?, connection))
        };
        let (last, connection) = runtime.block_on(open).context("reading from Pulsar")?;
        Ok(Reader { source, topic, subscription, last, previous: None, used_permits: 0, connection, runtime })
    }

    fn event(&mut self) -> anyhow::Result<Option<Event>> {
        if let Some(event) = self.connection.try_event()? {
            return Ok(Some(event));
        }
        self.runtime.block_on(async { tokio::time::timeout(SILENCE, self.connection.event()).await.ok().transpose() })
    }

    /// `None` at the end. Pulsar passes over entries in silence, so the last one need not come.
    pub fn next(&mut self) -> anyhow::Result<Option<Received>> {
        let Some(last) = self.last.filter(|&last| self.previous < Some(last)) else { return Ok(None) };
        let mut has_read_all = false;
        for _ in 0..SILENCES_MAX {
            match self.event()? {
                Some(Event::Message(command, bytes)) => return self.take(command, bytes).map(Some),
                Some(_) => bail!("Pulsar has closed the reader"),
                // What it had read by the last look has had time to arrive.
                None if has_read_all => return Ok(None),
                None => has_read_all = self.source.has_read_past(self.topic, &self.subscription, last)?,
            }
        }
        bail!("Pulsar has stopped sending before {last}")
    }

    fn take(&mut self, command: commands::Message, bytes: Bytes) -> anyhow::Result<Received> {
        let id = command.id.position().context("Pulsar has sent an entry without an id")?;
        ensure!(self.previous.replace(id) < Some(id), "Pulsar has sent {id} out of order");
        let checked = message::checked(bytes).and_then(|bytes| Ok((Entry::parse(bytes.clone())?, bytes)));
        let (entry, bytes) = checked.with_context(|| format!("the entry {id}"))?;
        self.used_permits += entry.metadata.messages();
        if self.used_permits >= PERMITS / 2 {
            self.connection.flow(CONSUMER, std::mem::take(&mut self.used_permits));
        }
        Ok(Received { id, bytes, open: command.ack_set })
    }
}
