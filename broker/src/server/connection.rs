//! One client connection: reading its frames, keeping it alive, and cleaning up after it.
//!
//! All the commands of one read are staged on their topics first, and each topic is then run once,
//! so that they share a commit. Reading pauses while the disk or the client is behind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::OptionFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};

use super::consuming::{GatheredAcks, Subscribed};
use super::credentials::Renewal;
use super::producing::Producing;
use super::watching::Watcher;
use crate::auth::Identity;
use crate::broker::Broker;
use crate::peer::Peer;
use crate::refusal::{Refusal, Result};
use crate::site::{Site, Visitor};
use crate::topic::TopicHandle;
use crate::wire::PROTOCOL_VERSION;
use crate::wire::commands::{self, TRANSACTION_HANDSHAKE, TRANSACTIONS};
use crate::wire::frame::{self, Command, Decoder, Frame, Malformed};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// A client that is silent for this long is pinged, and after as long again it is dropped.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const READ_BYTES_MIN: usize = 4 << 10;
const READ_BYTES_MAX: usize = 512 << 10;
/// Requests are not read while this much, and one message more, waits for the client to take it.
const UNSENT_BYTES_MAX: usize = 4 << 20;
/// The most producers, and the most consumers, on one connection.
const LINKS_MAX: usize = 100_000;
/// Reading waits for the disk once this many replies do. Each may hold a schema.
const CATALOGUE_REPLIES_MAX: usize = 16;
const CLIENT_VERSION_CHARS_MAX: usize = 200;

#[derive(Debug, thiserror::Error)]
pub(super) enum Ending {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the client has stopped answering")]
    Silent,
    #[error(transparent)]
    Refused(Refusal),
    #[error("closed")]
    Closed,
}

pub(super) struct Connection {
    pub broker: Arc<Broker>,
    pub site: Arc<Site>,
    pub identity: Identity,
    pub renewal: Renewal,
    pub watchers: BTreeMap<u64, Watcher>,
    /// The producers whose sends are being passed over: until when, and from which sequence id.
    pub passed_over: BTreeMap<u64, (Instant, u64)>,
    pub local_address: String,
    pub peer: Arc<Peer>,
    pub producers: BTreeMap<u64, Producing>,
    pub consumers: BTreeMap<u64, Subscribed>,
    pub acks: GatheredAcks,
    /// The topics that this read has staged something on.
    pub touched: Vec<Arc<TopicHandle>>,
    pub has_sent: bool,
    /// Replies that tell of the catalogue. They wait until what they tell is durable.
    pub catalogue_replies: Vec<Bytes>,
}

struct Input<R> {
    socket: R,
    buffer: BytesMut,
    read_bytes: usize,
    decoder: Decoder,
}

impl<R: AsyncRead + Unpin> Input<R> {
    /// Reads more. The buffer grows for a busy client and shrinks for a quiet one.
    async fn fill(&mut self) -> Result<(), Ending> {
        let missing = self.decoder.missing(&self.buffer);
        if self.buffer.capacity() - self.buffer.len() < missing.max(self.read_bytes / 8)
            && !self.buffer.try_reclaim(missing + self.read_bytes / 2)
        {
            let mut larger = BytesMut::with_capacity(self.buffer.len() + missing + self.read_bytes);
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
        let length =
            self.socket.read_buf(&mut self.buffer).await.ok().filter(|&length| length > 0).ok_or(Ending::Closed)?;
        self.read_bytes =
            (4 * length).max(self.read_bytes - self.read_bytes / 16).clamp(READ_BYTES_MIN, READ_BYTES_MAX);
        Ok(())
    }

    async fn handshake(&mut self) -> Result<commands::Connect, Ending> {
        loop {
            match self.decoder.next(&mut self.buffer)? {
                Some(frame) if frame.number == commands::Connect::NUMBER => return Ok(frame.command()?),
                Some(frame) => return Err(Malformed(format!("command {} came before CONNECT", frame.number)).into()),
                None => self.fill().await?,
            }
        }
    }
}

pub async fn serve_connection(
    broker: Arc<Broker>,
    site: Arc<Site>,
    visitor: Visitor,
    reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin + Send + 'static,
) {
    const CONNECT_BYTES_MAX: usize = 64 << 10;
    let Visitor { address, local_address, certified } = visitor;
    let mut input = Input {
        socket: reader,
        buffer: BytesMut::new(),
        read_bytes: READ_BYTES_MIN,
        decoder: Decoder::new(CONNECT_BYTES_MAX),
    };
    let connect = match timeout(HANDSHAKE_TIME, input.handshake()).await {
        Ok(Ok(connect)) => connect,
        Ok(Err(Ending::Malformed(why))) => return tracing::warn!(client = %address, "closing the connection: {why}"),
        _ => return,
    };
    let token = connect.auth_data.as_deref().filter(|_| connect.auth_method() == "token");
    let (authenticator, wall) = (&site.authenticator, broker.services.clock.now().wall);
    let identified = authenticator
        .check_not_proxied(!connect.original_principal().is_empty())
        .and_then(|()| authenticator.identify(token, certified.as_deref(), wall));
    let identity = match identified {
        Ok(identity) => identity,
        Err(refusal) => {
            tracing::warn!(client = %address, "closing the connection: {refusal}");
            let farewell = async {
                writer
                    .write_all(&frame::encode(&refusal.to_error(commands::NO_REQUEST)))
                    .await
                    .and(writer.shutdown().await)
            };
            return drop(timeout(HANDSHAKE_TIME, farewell).await);
        }
    };
    let can_renew = connect.features.as_ref().is_some_and(|features| features.auth_refresh());
    let message_bytes_max = broker.services.settings.message_bytes_max;
    input.decoder = Decoder::new(message_bytes_max);
    let client_version = connect.client_version.chars().take(CLIENT_VERSION_CHARS_MAX).collect();
    let peer = Arc::new(Peer::new(address, client_version));
    peer.outbox.send(&commands::Connected {
        server_version: concat!("Ebbline ", env!("CARGO_PKG_VERSION")).into(),
        protocol_version: connect.protocol_version().min(PROTOCOL_VERSION),
        max_message_size: message_bytes_max as i32,
        features: Some(commands::Features {
            auth_refresh: None,
            topic_watchers: Some(true),
            metadata_without_creation: Some(true),
        }),
    });

    let writing = peer.clone();
    let mut writing = tokio::spawn(async move { writing.outbox.write_to(writer).await });
    let (producers, consumers, acks, touched, watchers, passed_over) = Default::default();
    let renewal = if can_renew { Renewal::Possible } else { Renewal::Impossible };
    let mut connection = Connection {
        broker,
        site,
        identity,
        renewal,
        watchers,
        passed_over,
        local_address,
        peer,
        producers,
        consumers,
        acks,
        touched,
        has_sent: false,
        catalogue_replies: Vec::new(),
    };
    let Err(ending) = connection.read(&mut input).await;
    if !matches!(ending, Ending::Closed) {
        tracing::warn!(client = %connection.peer.address, "closing the connection: {ending}");
    }
    if let Ending::Refused(refusal) = &ending {
        connection.peer.outbox.send(&refusal.to_error(commands::NO_REQUEST));
    }
    connection.settle();
    connection.drop_producers();
    connection.drop_consumers(!matches!(ending, Ending::Refused(_)));
    connection.peer.outbox.close();
    if timeout(Duration::from_secs(1), &mut writing).await.is_err() {
        writing.abort();
    }
}

impl Connection {
    async fn read(&mut self, input: &mut Input<impl AsyncRead + Unpin>) -> Result<std::convert::Infallible, Ending> {
        let unsent_max = UNSENT_BYTES_MAX + self.broker.services.settings.message_bytes_max;
        let mut tick = std::pin::pin!(sleep_until(Instant::now() + KEEP_ALIVE / 2));
        let mut silent_ticks = 0;
        loop {
            self.check_expiry()?;
            self.end_waiting_for_resends();
            while !self.peer.outbox.exceeds(unsent_max)
                && let Some(frame) = input.decoder.next(&mut input.buffer)?
            {
                self.handle(frame)?;
                if self.catalogue_replies.len() == CATALOGUE_REPLIES_MAX {
                    self.settle();
                    self.send_catalogue_replies().await?;
                }
            }
            let is_busy = input.read_bytes == READ_BYTES_MAX;
            self.settle();
            self.send_catalogue_replies().await?;
            if is_busy {
                // Its socket is always ready, so it would keep the thread to itself.
                tokio::task::yield_now().await;
            }
            if std::mem::take(&mut self.has_sent) {
                self.broker.store().room().await.map_err(|_| Ending::Closed)?;
            }
            if self.peer.outbox.exceeds(unsent_max) {
                timeout(2 * KEEP_ALIVE, self.peer.outbox.drained_to(unsent_max)).await.map_err(|_| Ending::Silent)?;
                continue;
            }
            let expiry = self
                .time_to_expiry()
                .map(Duration::from_millis)
                .filter(|&left| left < KEEP_ALIVE)
                .map(|left| Instant::now() + left);
            let appointment = self.passed_over.values().map(|(until, _)| *until).chain(expiry).min();
            tokio::select! {
                biased;
                filled = input.fill() => silent_ticks = filled.map(|()| 0)?,
                Some(()) = OptionFuture::from(appointment.map(sleep_until)) => {}
                () = &mut tick => {
                    tick.as_mut().reset(Instant::now() + KEEP_ALIVE / 2);
                    silent_ticks += 1;
                    match silent_ticks {
                        2 => self.peer.outbox.send(&commands::Ping {}),
                        5 => return Err(Ending::Silent),
                        _ if input.buffer.is_empty() => (input.buffer, input.read_bytes) = (BytesMut::new(), READ_BYTES_MIN),
                        _ => {}
                    }
                }
            }
        }
    }

    fn handle(&mut self, frame: Frame) -> Result<(), Ending> {
        if frame.number == commands::Send::NUMBER {
            return Ok(self.send(&frame.command()?, frame.entry)?);
        }
        if frame.number == commands::Ack::NUMBER {
            self.acknowledge(frame.command()?);
            return Ok(());
        }
        self.pass_on_acks();
        match frame.number {
            commands::Flow::NUMBER => self.flow(&frame.command()?),
            commands::Redeliver::NUMBER => self.redeliver(&frame.command()?),
            commands::Ping::NUMBER => self.peer.outbox.send(&commands::Pong {}),
            commands::Pong::NUMBER => self.peer.note_pong(),
            commands::Partitions::NUMBER => self.partitions(&frame.command()?),
            commands::Lookup::NUMBER => self.lookup(&frame.command()?),
            commands::GetTopics::NUMBER => self.topics_of_namespace(&frame.command()?),
            commands::GetSchema::NUMBER => self.get_schema(&frame.command()?),
            commands::GetOrCreateSchema::NUMBER => self.get_or_create_schema(&frame.command()?),
            commands::Producer::NUMBER => self.create_producer(frame.command()?),
            commands::CloseProducer::NUMBER => self.close_producer(&frame.command()?),
            commands::Subscribe::NUMBER => self.subscribe(frame.command()?),
            commands::CloseConsumer::NUMBER => self.close_consumer(&frame.command()?),
            commands::Unsubscribe::NUMBER => self.unsubscribe(&frame.command()?),
            commands::Seek::NUMBER => self.seek(&frame.command()?),
            commands::GetLastMessageId::NUMBER => self.last_message_id(&frame.command()?),
            commands::ConsumerStats::NUMBER => self.consumer_stats(&frame.command()?),
            commands::WatchTopics::NUMBER => self.watch(&frame.command()?),
            commands::WatchTopicsClose::NUMBER => self.stop_watching(&frame.command()?),
            commands::AuthResponse::NUMBER => self.renew(&frame.command()?)?,
            commands::Connect::NUMBER => return Err(Malformed("a second CONNECT".into()).into()),
            // Every request that is left has its id in the first field.
            number => self.refuse_unsupported(
                number,
                frame.command().map_or(commands::NO_REQUEST, |any: commands::AnyRequest| any.request_id),
            ),
        }
        Ok(())
    }

    fn refuse_unsupported(&self, number: u32, request_id: u64) {
        let what =
            if TRANSACTIONS.contains(&number) { "transactions are".into() } else { format!("command {number} is") };
        let error = Refusal::unsupported(format!("{what} not supported by Ebbline")).to_error(request_id);
        if number == TRANSACTION_HANDSHAKE {
            self.peer.outbox.send(&commands::TransactionHandshakeResponse {
                request_id,
                error: error.error,
                message: error.message,
            });
        } else {
            self.peer.outbox.send(&error);
        }
    }

    /// Answers a request that failed. One that succeeded is answered by its topic.
    pub fn answer(&self, request_id: u64, outcome: Result<()>) {
        if let Err(refusal) = outcome {
            self.peer.outbox.send(&refusal.to_error(request_id));
        }
    }

    /// Sends a reply once the catalogue is durable as it is now. A client keeps a schema's version or
    /// a count of partitions, so a crash must not take one back.
    pub fn reply_from_catalogue(&mut self, reply: &impl Command) {
        let services = &self.broker.services;
        if services.store.is_durable(services.catalogue.last_change()) {
            self.peer.outbox.send(reply);
        } else {
            self.catalogue_replies.push(frame::encode(reply));
        }
    }

    async fn send_catalogue_replies(&mut self) -> Result<(), Ending> {
        if !self.catalogue_replies.is_empty() {
            self.broker.sync_catalogue().await.map_err(|_| Ending::Closed)?;
            for reply in self.catalogue_replies.drain(..) {
                self.peer.outbox.send_frame(&reply);
            }
        }
        Ok(())
    }

    fn settle(&mut self) {
        self.pass_on_acks();
        self.touched.sort_unstable_by_key(|handle| handle.id);
        self.touched.dedup_by_key(|handle| handle.id);
        self.touched.drain(..).for_each(|handle| handle.settle());
    }
}

pub(super) fn touch(touched: &mut Vec<Arc<TopicHandle>>, handle: &Arc<TopicHandle>) {
    if touched.last().is_none_or(|last| last.id != handle.id) {
        touched.push(handle.clone());
    }
}

/// Makes room for one more producer or consumer among `links`, or says that there is none.
pub(super) fn check_room<T>(links: &mut BTreeMap<u64, T>, is_closed: impl Fn(&T) -> bool, what: &str) -> Result<()> {
    if links.len() >= LINKS_MAX {
        links.retain(|_, link| !is_closed(link));
    }
    if links.len() >= LINKS_MAX {
        Err(Refusal::precondition(format!("a connection may have {LINKS_MAX} {what}")))
    } else {
        Ok(())
    }
}
