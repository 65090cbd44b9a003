//! Turns bytes into well-formed commands, and feeds them to the connections of a live broker.
//! The fuzzer and the test of its findings share this file.
//!
//! Whatever the commands, no task may panic, every request is answered exactly once, what is
//! delivered was sent, and the broker starts again on what it has stored.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ebbline::config::Config;
use ebbline::node::Node;
use ebbline::server::{serve_connection, store_options};
use ebbline::shard::Clock;
use ebbline::wire::commands::{self, MessageId};
use ebbline::wire::frame::{self, Command, Decoder, Frame};
use ebbline::wire::message::{Entry, Metadata, checked};
use ledger::{Access, FakeDisk, Store};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

const COMMANDS_MAX: usize = 300;
const WALL: u64 = 1_800_000_000_000;
const TOPICS: [&str; 8] =
    ["t", "t", "t", "t", "t-s-DLQ", "non-persistent://public/default/t", "t-partition-0", "public/missing/t"];
/// The broker's settings, of which the first byte picks some.
const SETTINGS: [&str; 8] = [
    "deduplication = true",
    "dead-letter.max-redeliver-count = 1",
    "ttl = '20s'",
    "backlog-quota.size = 300",
    "compaction-threshold = 200",
    "delayed-delivery.all-subscription-types = true",
    "dead-letter.ack-timeout = '5s'\ndead-letter.replay-after = '10s'",
    "max-unacked-per-consumer = 2\nsubscription-expiration = 1",
];

/// The input, as a source of choices. Past its end every choice is the first.
struct Choices<'a>(&'a [u8]);

impl Choices<'_> {
    fn below(&mut self, bound: usize) -> usize {
        self.0.split_off_first().map_or(0, |&byte| usize::from(byte) % bound)
    }

    fn flag(&mut self) -> bool {
        self.below(2) == 1
    }

    fn among<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    fn rarely<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.below(4) == 3).then(|| make(self))
    }

    /// Small, or at the edge of some type.
    fn number(&mut self) -> u64 {
        match self.below(4) {
            3 => self.among(&[u64::MAX, i64::MAX as u64, 1 << 63, u32::MAX.into(), i32::MAX as u64, WALL, 1000]),
            _ => self.below(8) as u64,
        }
    }

    /// Of a producer or a consumer.
    fn link(&mut self) -> u64 {
        self.below(2) as u64
    }

    fn topic(&mut self) -> String {
        self.among(&TOPICS).into()
    }

    /// Mostly one that the broker has given out.
    fn id(&mut self, known: &[MessageId]) -> MessageId {
        let id = match self.below(8) {
            1.. if !known.is_empty() => known[known.len() - 1 - self.below(known.len())].clone(),
            _ => MessageId::new((self.number() as i64, self.number() as i64)),
        };
        MessageId { ack_set: Vec::from_iter(self.rarely(Self::number)), ..id }
    }

    fn ids(&mut self, known: &[MessageId]) -> Vec<MessageId> {
        (0..self.among(&[1, 1, 0, 3])).map(|_| self.id(known)).collect()
    }

    fn schema(&mut self) -> commands::Schema {
        let data = self.among(&["", r#"{"type":"record","name":"R","fields":[]}"#, r#"["null","int"]"#]).into();
        commands::Schema { kind: self.among(&[1, 2, 4, 15, 21, -1]), data, ..Default::default() }
    }

    fn entry(&mut self, wall: u64) -> Entry {
        let mut metadata = Metadata {
            publish_time: self.number(),
            key: self.rarely(|it| it.among(&["a", "b"]).into()),
            deliver_at: self.rarely(|it| wall.wrapping_add(it.number().wrapping_mul(1000)) as i64),
            ..Metadata::default()
        };
        let mut payload = BytesMut::from("fuzzed");
        match self.below(8) {
            4 => {
                payload.clear();
                (0..3).for_each(|_| Entry::put_in_batch(&mut payload, b"fuzzed"));
                metadata.batch_size = Some(self.among(&[3, 3, 1, 70]));
            }
            5 | 6 => {
                metadata.uuid = Some(self.among(&["x", "y"]).into());
                (metadata.chunks, metadata.chunk_id) = (Some(3), Some(self.below(3) as i32));
            }
            7 => metadata.set_property("ebbline-ttl-ms", self.number()),
            _ => {}
        }
        Entry { metadata, payload: payload.freeze() }
    }

    fn subscribe(&mut self, request_id: u64, known: &[MessageId]) -> commands::Subscribe {
        let range = |it: &mut Self| commands::HashRange { start: it.number() as i32, end: it.among(&[5, 65535]) };
        commands::Subscribe {
            request_id,
            topic: self.topic(),
            subscription: self.among(&["s", "r"]).into(),
            kind: self.below(4) as i32,
            consumer_id: self.link(),
            initial_position: Some(self.below(2) as i32),
            durable: self.rarely(|_| false),
            start: self.rarely(|it| it.id(known)),
            read_compacted: self.rarely(|_| true),
            priority: self.rarely(|it| it.number() as i32),
            rollback_seconds: self.rarely(Self::number),
            key_shared: self.rarely(|it| commands::KeySharedMeta {
                mode: 1,
                ranges: vec![range(it)],
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    fn producer(&mut self, request_id: u64) -> commands::Producer {
        commands::Producer {
            request_id,
            topic: self.topic(),
            producer_id: self.link(),
            name: self.rarely(|_| "p".into()),
            access_mode: self.rarely(|it| it.below(5) as i32),
            epoch: self.rarely(Self::number),
            topic_epoch: self.rarely(Self::number),
            schema: self.rarely(Self::schema),
            ..Default::default()
        }
    }
}

struct Client {
    socket: DuplexStream,
    input: BytesMut,
    is_open: bool,
    /// The requests without an answer, and whether each may stay so: a producer's can be overtaken by its own close.
    unanswered: BTreeMap<u64, bool>,
    /// A send to any other would end the connection.
    producers: Vec<u64>,
    ids: Vec<MessageId>,
    /// `None` in a conversation without transactions.
    transactions: Option<Vec<u64>>,
}

impl Client {
    async fn connect(node: &Arc<Node>, choices: &mut Choices<'_>, with_transactions: bool) -> Client {
        let (socket, far) = tokio::io::duplex(1 << 20);
        let (reader, writer) = tokio::io::split(far);
        tokio::spawn(serve_connection(node.clone(), Arc::default(), Default::default(), reader, writer));
        let (input, unanswered, producers, ids) = Default::default();
        let transactions = with_transactions.then(Vec::new);
        let mut client = Client { socket, input, is_open: true, unanswered, producers, ids, transactions };
        let client_version = choices.among(&["other", "Pulsar-Java", "Pulsar-CPP", "Pulsar Go"]).into();
        client.send(&commands::Connect { client_version, protocol_version: Some(21), ..Default::default() }).await;
        client
    }

    async fn send_with(&mut self, command: &impl Command, entry: &[u8]) {
        let mut bytes = BytesMut::new();
        frame::put_command(&mut bytes, command, entry.len());
        bytes.extend_from_slice(entry);
        self.is_open &= self.socket.write_all(&bytes).await.is_ok();
    }

    async fn send(&mut self, command: &impl Command) {
        self.send_with(command, &[]).await;
    }

    async fn request<C: Command>(&mut self, request_id: u64, command: C) {
        self.unanswered.insert(request_id, C::NUMBER == commands::Producer::NUMBER);
        self.send(&command).await;
    }

    /// Mostly one of the last that it has begun.
    fn transaction(&self, choices: &mut Choices) -> Option<u64> {
        let begun = self.transactions.as_ref()?;
        match choices.below(8) {
            0 => Some(choices.number()),
            age => begun.iter().rev().take(3).nth(age / 2).copied(),
        }
    }

    async fn begin_or_end(&mut self, choices: &mut Choices<'_>, request_id: u64) {
        if let Some(low) = self.transaction(choices).filter(|_| choices.flag()) {
            let action = choices.among(&[commands::COMMIT, commands::ABORT, commands::COMMIT, commands::ABORT, 7]);
            return self.request(request_id, commands::EndTransaction { request_id, low, high: 0, action }).await;
        }
        let timeout_ms = choices.rarely(Choices::number).unwrap_or(30_000);
        self.request(request_id, commands::NewTransaction { request_id, timeout_ms, coordinator: 0 }).await;
        self.listen(1).await;
    }

    async fn act(&mut self, choices: &mut Choices<'_>, request_id: u64, wall: u64) {
        if self.transactions.is_some() && choices.below(6) == 5 {
            return self.begin_or_end(choices, request_id).await;
        }
        let (link, transaction_low) = (choices.link(), self.transaction(choices));
        match choices.below(20) {
            0 | 1 => {
                let command = choices.producer(request_id);
                self.producers.push(command.producer_id);
                self.request(request_id, command).await;
            }
            2 | 3 => self.request(request_id, choices.subscribe(request_id, &self.ids)).await,
            4..9 if self.producers.contains(&link) => {
                let sequence_id = choices.rarely(Choices::number).unwrap_or(request_id);
                let highest_sequence_id = choices.rarely(Choices::number);
                let command = commands::Send {
                    producer_id: link,
                    sequence_id,
                    highest_sequence_id,
                    transaction_low,
                    ..Default::default()
                };
                self.send_with(&command, &choices.entry(wall).encode()).await;
            }
            4..11 => self.send(&commands::Flow { consumer_id: link, permits: choices.number() as u32 }).await,
            11 | 12 => {
                let (ids, cumulative) = (choices.ids(&self.ids), choices.flag());
                let command =
                    commands::Ack { consumer_id: link, cumulative, ids, transaction_low, ..Default::default() };
                match choices.flag() {
                    true => self.request(request_id, commands::Ack { request_id: Some(request_id), ..command }).await,
                    false => self.send(&command).await,
                }
            }
            13 | 14 => {
                let (ids, epoch) = (choices.ids(&self.ids), choices.rarely(Choices::number));
                self.send(&commands::Redeliver { consumer_id: link, ids, epoch }).await;
            }
            15 => {
                let (id, publish_time) =
                    (Some(choices.id(&self.ids)).filter(|_| choices.flag()), choices.rarely(Choices::number));
                self.request(request_id, commands::Seek { consumer_id: link, request_id, id, publish_time }).await;
            }
            16 => self.request(request_id, commands::CloseConsumer { consumer_id: link, request_id }).await,
            17 => {
                self.producers.retain(|&id| id != link);
                self.request(request_id, commands::CloseProducer { producer_id: link, request_id }).await;
            }
            _ => self.ask(choices, request_id, link).await,
        }
    }

    async fn ask(&mut self, choices: &mut Choices<'_>, request_id: u64, consumer_id: u64) {
        let (topic, id) = (choices.topic(), request_id);
        match choices.below(7) {
            0 => self.request(id, commands::Unsubscribe { consumer_id, request_id, force: Some(choices.flag()) }).await,
            1 => self.request(id, commands::GetLastMessageId { consumer_id, request_id }).await,
            2 => self.request(id, commands::ConsumerStats { consumer_id, request_id }).await,
            3 => self.request(id, commands::Partitions { topic, request_id, may_create: None }).await,
            4 => self.request(id, commands::GetOrCreateSchema { topic, request_id, schema: choices.schema() }).await,
            5 => self.request(id, commands::GetSchema { topic, request_id, version: None }).await,
            _ => self.request(id, commands::Lookup { topic, request_id, ..Default::default() }).await,
        }
    }

    /// Takes what the broker sends until it pauses.
    async fn listen(&mut self, pause_ms: u64) {
        let pause = Duration::from_millis(pause_ms);
        while self.is_open
            && let Ok(read) = tokio::time::timeout(pause, self.socket.read_buf(&mut self.input)).await
        {
            self.is_open = read.is_ok_and(|length| length > 0);
            while let Some(frame) = Decoder::new(1 << 20).next(&mut self.input).expect("the broker's frames are sound")
            {
                self.take(frame).await;
            }
        }
    }

    async fn take(&mut self, frame: Frame) {
        fn read<C: Command>(frame: &Frame) -> Option<C> {
            (frame.number == C::NUMBER).then(|| frame.command().expect("the broker's commands are sound"))
        }
        if let Some(message) = read::<commands::Message>(&frame) {
            let entry =
                checked(frame.clone().into_entry().unwrap()).and_then(Entry::parse).expect("a message is sound");
            assert!(entry.payload.ends_with(b"fuzzed"), "{:?} was never sent", entry.payload);
            self.ids.push(message.id);
        }
        self.ids.extend(read::<commands::SendReceipt>(&frame).map(|receipt| receipt.id));
        if let Some(begun) = &mut self.transactions {
            begun.extend(read::<commands::NewTransactionResponse>(&frame).map(|response| response.low));
        }
        if frame.number == commands::Ping::NUMBER {
            self.send(&commands::Pong {}).await;
        }
        let answered = [
            read::<commands::Success>(&frame).map(|it| it.request_id),
            read::<commands::Error>(&frame).map(|it| it.request_id),
            // One that is not ready has only been told to wait.
            read::<commands::ProducerSuccess>(&frame).filter(|it| it.ready).map(|it| it.request_id),
            read::<commands::AckResponse>(&frame).map(|it| it.request_id),
            read::<commands::GetLastMessageIdResponse>(&frame).map(|it| it.request_id),
            read::<commands::ConsumerStatsResponse>(&frame).map(|it| it.request_id),
            read::<commands::PartitionsResponse>(&frame).map(|it| it.request_id),
            read::<commands::GetOrCreateSchemaResponse>(&frame).map(|it| it.request_id),
            read::<commands::GetSchemaResponse>(&frame).map(|it| it.request_id),
            read::<commands::LookupResponse>(&frame).map(|it| it.request_id),
            read::<commands::NewTransactionResponse>(&frame).map(|it| it.request_id),
            read::<commands::EndTransactionResponse>(&frame).map(|it| it.request_id),
        ];
        for id in answered.into_iter().flatten() {
            assert!(self.unanswered.remove(&id).is_some(), "request {id} was answered twice, or never made");
        }
    }
}

async fn start(disk: &FakeDisk, clock: &Arc<Clock>, config: &Config) -> Arc<Node> {
    let mut options = store_options(Access::Write);
    (options.segment_bytes, options.cache_bytes, options.seed) = (256 << 10, 8 << 10, Some(1));
    let (store, engine) = Store::open_on(disk.clone(), options, None).await.expect("the store opens");
    tokio::task::spawn_local(engine);
    Node::open(store, clock.clone(), config.settings.clone(), config.policies.clone()).await.expect("the broker starts")
}

async fn converse(mut choices: Choices<'_>, with_transactions: bool) {
    let (mut config, picked) = (Config::default(), choices.below(256));
    let mut settings = vec!["max-message-size = '16K'\nledger.max-entries = 5\nreclaim-grace = '3s'"];
    settings.extend((0..SETTINGS.len()).filter(|index| picked >> index & 1 == 1).map(|index| SETTINGS[index]));
    settings.extend(choices.rarely(|_| "backlog-quota.policy = 'consumer_backlog_eviction'"));
    config.read_bytes("ebbline.toml", settings.join("\n").as_bytes()).expect("the settings are valid");
    let (disk, clock) = (FakeDisk::new(1), Clock::simulated(WALL));
    let node = start(&disk, &clock, &config).await;

    let mut clients = [
        Client::connect(&node, &mut choices, with_transactions).await,
        Client::connect(&node, &mut choices, with_transactions).await,
    ];
    for request_id in 1..=COMMANDS_MAX as u64 {
        if choices.0.is_empty() {
            break;
        }
        let client = &mut clients[usize::from(choices.below(4) == 3)];
        match choices.below(32) {
            _ if !client.is_open => *client = Client::connect(&node, &mut choices, with_transactions).await,
            31 => client.is_open = false,
            30 => clock.skip(choices.among(&[1000, 7000, 70_000])),
            29 => clock.step(choices.among(&[-7000, 7000])),
            22..29 => client.listen(10).await,
            _ => client.act(&mut choices, request_id, clock.now().wall.0).await,
        }
        node.check_invariants().await;
    }
    for client in &mut clients {
        client.listen(400).await;
        client.unanswered.retain(|_, may_stay| !*may_stay);
        assert!(!client.is_open || client.unanswered.is_empty(), "no answer to {:?}", client.unanswered.keys());
    }
    let disk = disk.reboot();
    let node = start(&disk, &clock, &config).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    node.check_invariants().await;
}

pub fn feed(input: &[u8]) {
    // Tokio would keep a task's panic to itself.
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
    static WATCH: Once = Once::new();
    WATCH.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.store(true, Relaxed);
            report(panic);
        }));
    });
    for with_transactions in [false, true] {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        tokio::task::LocalSet::new().block_on(&runtime, converse(Choices(input), with_transactions));
    }
    assert!(!HAS_PANICKED.swap(false, Relaxed), "a task of the broker panicked on {:?}", Bytes::copy_from_slice(input));
}
