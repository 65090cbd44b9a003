//! One client connection: handing each command to its handler, keeping it alive, and cleaning up after it.
//!
//! Reading pauses while the disk or the client is behind.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep_until, timeout};

use super::consuming::Consumers;
use super::credentials::Renewal;
use super::deferred::Deferred;
use super::discovery;
use super::ending::Ending;
use super::handshake::{CONNECT_BYTES_MAX, greet};
use super::input::{Input, STALL_TIME};
use super::producing::Producers;
use super::session::Session;
use super::staging::Staging;
use super::transactions::{self, Joined};
use super::watching::Watchers;
use crate::model::refusal::Refusal;
use crate::model::transaction::TransactionId;
use crate::node::Node;
use crate::node::site::{Site, Visitor};
use crate::topic::Departure;
use crate::wire::commands::{self, NO_REQUEST};
use crate::wire::frame::{self, Command, Frame, Malformed};

/// A client that is silent for this long is pinged, and after as long again it is dropped.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// Requests are not read while this much, and one message more, waits for the client to take it.
const UNSENT_BYTES_MAX: usize = 4 << 20;
/// Reading waits for the disk once this many replies do. Each may hold a schema.
const METADATA_REPLIES_MAX: usize = 16;
/// The time that a client gets to read what is left for it at the end.
const FAREWELL: Duration = Duration::from_secs(1);

struct Connection {
    session: Session,
    renewal: Renewal,
    producers: Producers,
    consumers: Consumers,
    watchers: Watchers,
    deferred: Deferred,
    joined: Joined,
    staging: Staging,
    /// Replies that tell of the metadata. They wait until what they tell is durable.
    metadata_replies: Vec<Bytes>,
}

fn log_ending(visitor: &Visitor, ending: &Ending) {
    if !matches!(ending, Ending::Closed | Ending::ShardClosed) {
        tracing::warn!(client = %visitor.address, "closing the connection: {ending}");
    }
}

pub async fn serve_connection(
    node: Arc<Node>,
    site: Arc<Site>,
    visitor: Visitor,
    reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin + Send + 'static,
) {
    let mut input = Input::new(reader, &node.commons.memory, CONNECT_BYTES_MAX);
    let (session, renewal) = match greet(node, site, &visitor, &mut input, &mut writer).await {
        Ok(greeted) => greeted,
        Err(ending) => return log_ending(&visitor, &ending),
    };
    let peer = session.peer.clone();
    let mut writing = tokio::spawn(async move { peer.outbox.write_to(writer).await });

    let (producers, consumers, watchers, deferred, joined, staging, metadata_replies) = Default::default();
    let mut connection =
        Connection { session, renewal, producers, consumers, watchers, deferred, joined, staging, metadata_replies };
    let Err(ending) = connection.read(&mut input).await;
    log_ending(&visitor, &ending);
    drop(input);
    connection.close(ending).await;
    if timeout(FAREWELL, &mut writing).await.is_err() {
        writing.abort();
    }
}

impl Connection {
    async fn read(&mut self, input: &mut Input<impl AsyncRead + Unpin>) -> Result<Infallible, Ending> {
        let (peer, unsent_max) =
            (self.session.peer.clone(), UNSENT_BYTES_MAX + self.session.node.settings().message_bytes_max);
        let mut tick = std::pin::pin!(sleep_until(Instant::now() + KEEP_ALIVE / 2));
        let mut silent_ticks = 0;
        loop {
            self.renewal.check_expiry(&self.session)?;
            self.producers.end_waiting_for_resends().await;
            while !peer.outbox.exceeds(unsent_max)
                && let Some(frame) = input.next_frame()?
            {
                if let Some(request) = self.stage(frame)? {
                    // Boxed, so that an idle connection does not carry the state of every kind of request.
                    Box::pin(self.handle(request)).await?;
                }
            }
            self.staging.flush().await;
            self.send_metadata_replies().await?;
            if input.is_busy() {
                // Its socket is always ready, so it would keep the thread to itself.
                tokio::task::yield_now().await;
            }
            self.staging.until_room().await;
            input.release_frames();
            if peer.outbox.exceeds(unsent_max) {
                let patience = if input.has_large_frame() { STALL_TIME } else { 2 * KEEP_ALIVE };
                timeout(patience, peer.outbox.drained_to(unsent_max)).await.map_err(|_| Ending::Silent)?;
                continue;
            }
            tokio::select! {
                biased;
                () = peer.until_hung_up() => return Err(Ending::ShardClosed),
                filled = input.fill() => silent_ticks = filled.map(|()| 0)?,
                Some(()) = OptionFuture::from(self.next_deadline().map(sleep_until)) => {}
                () = &mut tick => {
                    tick.as_mut().reset(Instant::now() + KEEP_ALIVE / 2);
                    silent_ticks += 1;
                    match silent_ticks {
                        // The silence is the broker's doing, and the client must not take it for the broker's death.
                        _ if input.is_waiting_for_memory() => {
                            silent_ticks = 0;
                            peer.outbox.send(&commands::Ping {});
                        }
                        2 => peer.outbox.send(&commands::Ping {}),
                        5 => return Err(Ending::Silent),
                        _ => input.shrink(),
                    }
                }
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        let time_to_expiry = self.renewal.time_to_expiry(&self.session).map(Duration::from_millis);
        let expiry = time_to_expiry.filter(|&left| left < KEEP_ALIVE).map(|left| Instant::now() + left);
        self.producers.next_deadline().into_iter().chain(expiry).min()
    }

    /// Takes the commands that come by the million. Returns any other, and the first of each in a transaction.
    fn stage(&mut self, frame: Frame) -> Result<Option<Frame>, Malformed> {
        let (session, staging) = (&self.session, &mut self.staging);
        match frame.number {
            commands::Send::NUMBER => {
                let command: commands::Send = frame.command()?;
                let transaction = TransactionId::from_wire(command.transaction_high, command.transaction_low);
                if transaction.is_some_and(|id| self.joined.lacks(self.producers.attached(command.producer_id), id)) {
                    return Ok(Some(frame));
                }
                self.producers.send(session, staging, &command, frame.into_entry(), Ok(()))?;
            }
            commands::Ack::NUMBER => {
                let command: commands::Ack = frame.command()?;
                let transaction = TransactionId::from_wire(command.transaction_high, command.transaction_low);
                if transaction.is_some_and(|id| self.joined.lacks(self.consumers.attached(command.consumer_id), id)) {
                    return Ok(Some(frame));
                }
                self.consumers.acknowledge(session, staging, command, Ok(()));
            }
            commands::Flow::NUMBER => self.consumers.flow(staging, &frame.command()?),
            commands::Redeliver::NUMBER => self.consumers.redeliver(staging, &frame.command()?),
            _ => return Ok(Some(frame)),
        }
        Ok(None)
    }

    async fn handle(&mut self, frame: Frame) -> Result<(), Ending> {
        // It must not overtake what came before it.
        self.staging.flush().await;
        let (session, outbox) = (&self.session, &self.session.peer.outbox);
        // There a request may wait for a shard that is moving.
        let is_in_a_cluster = session.node.cluster.is_some();
        match frame.number {
            commands::Send::NUMBER => {
                let command: commands::Send = frame.command()?;
                let transaction = TransactionId::from_wire(command.transaction_high, command.transaction_low);
                let joined =
                    self.joined.join(session, self.producers.attached(command.producer_id), transaction).await?;
                self.producers.send(session, &mut self.staging, &command, frame.into_entry(), joined)?;
            }
            commands::Ack::NUMBER => {
                let command: commands::Ack = frame.command()?;
                let transaction = TransactionId::from_wire(command.transaction_high, command.transaction_low);
                let joined =
                    self.joined.join(session, self.consumers.attached(command.consumer_id), transaction).await?;
                self.consumers.acknowledge(session, &mut self.staging, command, joined);
            }
            commands::ConnectToCoordinator::NUMBER => transactions::connect(session, &frame.command()?),
            commands::NewTransaction::NUMBER => {
                self.deferred.run(is_in_a_cluster, transactions::begin(session.clone(), frame.command()?)).await
            }
            commands::AddPartitions::NUMBER => {
                self.deferred
                    .run(is_in_a_cluster, transactions::add_partitions(session.clone(), frame.command()?))
                    .await
            }
            commands::AddSubscriptions::NUMBER => {
                self.deferred
                    .run(is_in_a_cluster, transactions::add_subscriptions(session.clone(), frame.command()?))
                    .await
            }
            commands::EndTransaction::NUMBER => {
                self.deferred.run(true, transactions::end(session.clone(), frame.command()?)).await
            }

            commands::Ping::NUMBER => outbox.send(&commands::Pong {}),
            commands::Pong::NUMBER => session.peer.note_pong(),
            commands::Lookup::NUMBER => {
                self.deferred.run(is_in_a_cluster, discovery::lookup(session.clone(), frame.command()?)).await
            }
            commands::Partitions::NUMBER => {
                let reply = discovery::partitions(session, &frame.command()?).await;
                self.reply_from_metadata(&reply).await?;
            }
            commands::GetSchema::NUMBER => {
                let reply = discovery::get_schema(session, &frame.command()?);
                self.reply_from_metadata(&reply).await?;
            }
            commands::GetOrCreateSchema::NUMBER => {
                let reply = discovery::get_or_create_schema(session, &frame.command()?).await;
                self.reply_from_metadata(&reply).await?;
            }
            commands::GetTopics::NUMBER => {
                let command: commands::GetTopics = frame.command()?;
                session.report(command.request_id, discovery::list_topics(session, &command));
            }
            commands::Producer::NUMBER => {
                let command: commands::Producer = frame.command()?;
                session.report(command.request_id, self.producers.create(session, &command).await);
            }
            commands::CloseProducer::NUMBER => self.producers.close(session, &frame.command()?).await,
            commands::Subscribe::NUMBER => {
                let command: commands::Subscribe = frame.command()?;
                session.report(command.request_id, self.consumers.subscribe(session, command).await);
            }
            commands::CloseConsumer::NUMBER => {
                let command: commands::CloseConsumer = frame.command()?;
                session.report(command.request_id, self.consumers.close(session, &command).await);
            }
            commands::Unsubscribe::NUMBER => {
                let command: commands::Unsubscribe = frame.command()?;
                session.report(command.request_id, self.consumers.unsubscribe(&command).await);
            }
            commands::Seek::NUMBER => {
                let command: commands::Seek = frame.command()?;
                session.report(command.request_id, self.consumers.seek(session, &command).await);
            }
            commands::GetLastMessageId::NUMBER => {
                let command: commands::GetLastMessageId = frame.command()?;
                session.report(command.request_id, self.consumers.last_message_id(&command).await);
            }
            commands::ConsumerStats::NUMBER => outbox.send(&self.consumers.stats(&frame.command()?).await),
            commands::WatchTopics::NUMBER => {
                let command: commands::WatchTopics = frame.command()?;
                session.report(command.request_id, self.watchers.watch(session, &command).await);
            }
            commands::WatchTopicsClose::NUMBER => {
                let command: commands::WatchTopicsClose = frame.command()?;
                self.watchers.stop(command.watcher_id);
                session.succeed(command.request_id);
            }
            commands::AuthResponse::NUMBER => self.renewal.renew(&mut self.session, &frame.command()?).await?,
            commands::Connect::NUMBER => return Err(Malformed("a second CONNECT".into()).into()),
            _ => self.refuse_unsupported(&frame),
        }
        Ok(())
    }

    fn refuse_unsupported(&self, frame: &Frame) {
        // Every request that is left has its id in the first field.
        let request_id = frame.command().map_or(NO_REQUEST, |any: commands::AnyRequest| any.request_id);
        let refusal = Refusal::unsupported(format!("command {} is not supported by Ebbline", frame.number));
        self.session.report(request_id, Err(refusal));
    }

    /// Sends a reply once the metadata is durable as it is now. A client keeps a schema's version or
    /// a count of partitions, so a crash must not take one back.
    async fn reply_from_metadata(&mut self, reply: &impl Command) -> Result<(), Ending> {
        if self.session.node.metadata.is_durable() {
            self.session.peer.outbox.send(reply);
        } else {
            self.metadata_replies.push(frame::encode(reply));
        }
        if self.metadata_replies.len() == METADATA_REPLIES_MAX {
            self.send_metadata_replies().await?;
        }
        Ok(())
    }

    async fn send_metadata_replies(&mut self) -> Result<(), Ending> {
        if !self.metadata_replies.is_empty() {
            self.session.node.metadata.durable().await.map_err(|_| Ending::Closed)?;
            for reply in self.metadata_replies.drain(..) {
                self.session.peer.outbox.send_frame(&reply);
            }
        }
        Ok(())
    }

    async fn close(mut self, ending: Ending) {
        // When the broker ends a connection for a reason of its own, no message is to blame.
        let departure = match ending {
            Ending::Refused(refusal) => {
                self.session.report(NO_REQUEST, Err(refusal));
                Departure::Closed
            }
            Ending::ShardClosed | Ending::NoCoordinator(_) => Departure::Closed,
            _ => Departure::Dropped,
        };
        self.staging.flush().await;
        self.producers.remove_all().await;
        self.consumers.remove_all(departure).await;
        self.session.peer.outbox.close();
    }
}
