//! One connection that speaks the binary protocol. It does not reconnect by itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use super::credentials::Credentials;
use super::failure::{Closed, Refused, unreachable};
use crate::model::listener::Listener;
use crate::model::subscription_type::SubscriptionType;
use crate::wire::PROTOCOL_VERSION;
use crate::wire::commands::{self, EARLIEST, LOOKUP_CONNECT, LOOKUP_REDIRECT};
use crate::wire::frame::{Command, Decoder, Frame};
use crate::wire::outbox::Outbox;

const ANSWER_TIME: Duration = Duration::from_secs(30);
const READ_BYTES: usize = 512 << 10;
const REDIRECTS_MAX: usize = 20;

/// What the broker says without being asked.
#[derive(Debug)]
pub enum Event {
    Receipt(commands::SendReceipt),
    SendError(commands::SendError),
    Message(commands::Message, Bytes),
    AckResponse(commands::AckResponse),
    ProducerClosed(u64),
    ConsumerClosed(u64),
}

pub struct Connection {
    socket: Box<dyn AsyncRead + Unpin + Send>,
    buffer: BytesMut,
    decoder: Decoder,
    outbox: Arc<Outbox>,
    /// Events that arrived while a request waited for its answer.
    early: VecDeque<Event>,
    last_request: u64,
    pub message_bytes_max: usize,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.outbox.close();
    }
}

impl Connection {
    /// `url` is `pulsar://host:port` or `pulsar+ssl://host:port`.
    pub async fn connect(url: &str, credentials: &Credentials) -> anyhow::Result<Connection> {
        Connection::connect_through(url, None, credentials).await
    }

    /// To the broker that serves a topic, by way of Apache Pulsar's redirects and its proxy.
    pub async fn to_owner_of(topic: &str, url: &str, credentials: &Credentials) -> anyhow::Result<Connection> {
        let (mut connection, mut authoritative) = (Connection::connect(url, credentials).await?, None);
        for _ in 0..REDIRECTS_MAX {
            let lookup =
                |request_id| commands::Lookup { topic: topic.into(), request_id, authoritative, listener: None };
            let answer: commands::LookupResponse = connection.request(lookup).await?;
            if ![LOOKUP_CONNECT, LOOKUP_REDIRECT].contains(&answer.response) {
                bail!(Refused { code: answer.error(), reason: answer.message().into() });
            }
            let owner = if url.starts_with("pulsar+ssl:") { answer.tls_url() } else { answer.url() };
            let (_, address) =
                owner.split_once("://").with_context(|| format!("its broker has no port like that of {url}"))?;
            connection = match answer.through_service_url {
                true => Connection::connect_through(url, Some(address), credentials).await?,
                false => Connection::connect(owner, credentials).await?,
            };
            if answer.response == LOOKUP_CONNECT {
                return Ok(connection);
            }
            authoritative = Some(answer.authoritative);
        }
        bail!("the lookup was redirected {REDIRECTS_MAX} times")
    }

    /// `proxy_to` is the broker that a proxy at `url` is to pass the connection on to.
    async fn connect_through(
        url: &str,
        proxy_to: Option<&str>,
        credentials: &Credentials,
    ) -> anyhow::Result<Connection> {
        let (is_secure, address) = match url.trim_end_matches('/').split_once("://").unwrap_or(("pulsar", url)) {
            ("pulsar", address) => (false, address),
            ("pulsar+ssl", address) => (true, address),
            _ => bail!("{url:?} is not a broker's URL, which looks like pulsar://127.0.0.1:6650"),
        };
        let given = address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
        let (host, port) = given.unwrap_or((address, if is_secure { "6651" } else { "6650" }));
        let socket = TcpStream::connect(format!("{host}:{port}")).await.map_err(|error| unreachable(url, &error))?;
        socket.set_nodelay(true)?;
        let token = credentials.token.as_deref();
        let connection = if is_secure {
            let connector = crate::config::tls::connector(
                credentials.tls_ca.as_deref().context("a pulsar+ssl:// URL needs --tls-ca")?,
            )?;
            let stream = connector.connect(host.trim_matches(['[', ']']).to_owned().try_into()?, socket).await;
            let (reader, writer) = tokio::io::split(stream.map_err(|error| unreachable(url, &error))?);
            Connection::greet(reader, writer, token, proxy_to).await
        } else {
            let (reader, writer) = socket.into_split();
            Connection::greet(reader, writer, token, proxy_to).await
        };
        connection.with_context(|| format!("cannot connect to {url}"))
    }

    pub async fn over(
        reader: impl AsyncRead + Unpin + Send + 'static,
        writer: impl AsyncWrite + Unpin + Send + 'static,
        token: Option<&str>,
    ) -> anyhow::Result<Connection> {
        Connection::greet(reader, writer, token, None).await
    }

    async fn greet(
        reader: impl AsyncRead + Unpin + Send + 'static,
        writer: impl AsyncWrite + Unpin + Send + 'static,
        token: Option<&str>,
        proxy_to: Option<&str>,
    ) -> anyhow::Result<Connection> {
        let outbox = Arc::<Outbox>::default();
        let writing = outbox.clone();
        tokio::spawn(async move { writing.write_to(writer).await });
        let (buffer, early) = Default::default();
        let mut connection = Connection {
            socket: Box::new(reader),
            buffer,
            decoder: Decoder::new(32 << 20),
            outbox,
            early,
            last_request: 0,
            message_bytes_max: 0,
        };
        let connect = commands::Connect {
            client_version: concat!("ebbline-cli/", env!("CARGO_PKG_VERSION")).into(),
            protocol_version: Some(PROTOCOL_VERSION),
            auth_method: token.map(|_| "token".into()),
            auth_data: token.map(Into::into),
            proxy_to: proxy_to.map(Into::into),
            ..Default::default()
        };
        connection.message_bytes_max =
            connection.request::<commands::Connected>(|_| connect).await?.max_message_size as usize;
        Ok(connection)
    }

    pub fn send(&self, command: &impl Command) {
        self.outbox.send(command);
    }

    pub fn send_with(&self, command: &commands::Send, entry: &Bytes) {
        self.outbox.send_with(command, entry);
    }

    pub fn publish(&self, producer_id: u64, sequence_id: u64, entry: &Bytes) {
        self.send_with(&commands::Send { producer_id, sequence_id, ..Default::default() }, entry);
    }

    async fn fill(&mut self) -> anyhow::Result<()> {
        if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 8 {
            self.buffer.reserve(READ_BYTES);
        }
        match self.socket.read_buf(&mut self.buffer).await {
            Ok(1..) => Ok(()),
            _ => Err(Closed.into()),
        }
    }

    /// The event that a frame is, or else the frame.
    fn sort(&self, frame: Frame) -> anyhow::Result<Result<Event, Frame>> {
        Ok(Ok(match frame.number {
            commands::SendReceipt::NUMBER => Event::Receipt(frame.command()?),
            commands::SendError::NUMBER => Event::SendError(frame.command()?),
            commands::Message::NUMBER => Event::Message(frame.command()?, frame.into_entry().unwrap_or_default()),
            commands::AckResponse::NUMBER => Event::AckResponse(frame.command()?),
            commands::CloseProducer::NUMBER => {
                Event::ProducerClosed(frame.command::<commands::CloseProducer>()?.producer_id)
            }
            commands::CloseConsumer::NUMBER => {
                Event::ConsumerClosed(frame.command::<commands::CloseConsumer>()?.consumer_id)
            }
            commands::Error::NUMBER => {
                let commands::Error { error, message, .. } = frame.command()?;
                bail!(Refused { code: error, reason: message })
            }
            number => {
                if number == commands::Ping::NUMBER {
                    self.send(&commands::Pong {});
                }
                return Ok(Err(frame));
            }
        }))
    }

    /// The next event that has already arrived.
    pub fn try_event(&mut self) -> anyhow::Result<Option<Event>> {
        while self.early.is_empty()
            && let Some(frame) = self.decoder.next(&mut self.buffer)?
        {
            if let Ok(event) = self.sort(frame)? {
                return Ok(Some(event));
            }
        }
        Ok(self.early.pop_front())
    }

    /// Dropping the future loses nothing.
    pub async fn event(&mut self) -> anyhow::Result<Event> {
        loop {
            match self.try_event()? {
                Some(event) => return Ok(event),
                None => self.fill().await?,
            }
        }
    }

    /// Sends the command made for a fresh request id, and waits for its answer.
    pub async fn request<A: Command>(&mut self, command: impl MakeCommand) -> anyhow::Result<A> {
        self.last_request += 1;
        command.send(self, self.last_request);
        let answer = async {
            loop {
                match self.decoder.next(&mut self.buffer)?.map(|frame| self.sort(frame)).transpose()? {
                    None => self.fill().await?,
                    Some(Ok(event)) => self.early.push_back(event),
                    Some(Err(frame)) if frame.number == A::NUMBER => return Ok(frame.command()?),
                    Some(Err(_)) => {}
                }
            }
        };
        tokio::time::timeout(ANSWER_TIME, answer).await.context("the broker does not answer")?
    }

    /// Where the topic is served. Apache Pulsar serves one only once it has been looked up.
    pub async fn look_up(&mut self, topic: &str) -> anyhow::Result<Listener> {
        let answer: commands::LookupResponse = self
            .request(|request_id| commands::Lookup { topic: topic.into(), request_id, ..Default::default() })
            .await?;
        match answer.message {
            Some(reason) => bail!(Refused { code: answer.error.unwrap_or_default(), reason }),
            None => Ok(Listener { url: answer.url, tls_url: answer.tls_url }),
        }
    }

    /// The topic's partitions, or the topic itself.
    pub async fn partitions(&mut self, topic: &str) -> anyhow::Result<Vec<String>> {
        let answer: commands::PartitionsResponse = self
            .request(|request_id| commands::Partitions { topic: topic.into(), request_id, may_create: None })
            .await?;
        match answer.partitions() {
            _ if answer.failed => bail!("{}", answer.message()),
            0 => Ok(vec![topic.into()]),
            count => Ok((0..count).map(|index| format!("{topic}-partition-{index}")).collect()),
        }
    }

    pub async fn create_producer(
        &mut self,
        topic: &str,
        producer_id: u64,
        name: Option<&str>,
    ) -> anyhow::Result<commands::ProducerSuccess> {
        self.request(|request_id| commands::Producer {
            topic: topic.into(),
            producer_id,
            request_id,
            name: name.map(Into::into),
            ..Default::default()
        })
        .await
    }

    /// A new subscription starts at the earliest message.
    pub async fn subscribe(
        &mut self,
        topic: &str,
        subscription: &str,
        kind: SubscriptionType,
        consumer_id: u64,
    ) -> anyhow::Result<()> {
        let (topic, subscription, initial_position) = (topic.into(), subscription.into(), Some(EARLIEST));
        let command = |request_id| commands::Subscribe {
            topic,
            subscription,
            kind: kind as i32,
            consumer_id,
            request_id,
            initial_position,
            ..Default::default()
        };
        self.request::<commands::Success>(command).await.map(drop)
    }

    /// Returns once the consumer's acknowledgements are durable.
    pub async fn close_consumer(&mut self, consumer_id: u64) -> anyhow::Result<()> {
        self.request::<commands::Success>(|request_id| commands::CloseConsumer { consumer_id, request_id })
            .await
            .map(drop)
    }

    pub fn flow(&self, consumer_id: u64, permits: u32) {
        self.send(&commands::Flow { consumer_id, permits });
    }

    pub fn acknowledge(&self, consumer_id: u64, ids: Vec<commands::MessageId>) {
        self.send(&commands::Ack { consumer_id, ids, ..Default::default() });
    }

    pub fn nack(&self, consumer_id: u64, ids: Vec<commands::MessageId>) {
        self.send(&commands::Redeliver { consumer_id, ids, epoch: None });
    }
}

/// A function from a request id to the command that carries it.
pub trait MakeCommand {
    fn send(self, connection: &Connection, request_id: u64);
}

impl<C: Command, F: FnOnce(u64) -> C> MakeCommand for F {
    fn send(self, connection: &Connection, request_id: u64) {
        connection.send(&self(request_id));
    }
}
