//! A client and a namespace for each scenario, and the steps that scenarios share.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use futures::{Stream, StreamExt};
use pulsar::consumer::InitialPosition;
use pulsar::proto::MessageIdData;
use pulsar::{
    ConsumerBuilder, ConsumerOptions, OperationRetryOptions, ProducerOptions, Pulsar, SubType, TokioExecutor,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

pub type Consumer = pulsar::Consumer<Vec<u8>, TokioExecutor>;
pub type Producer = pulsar::Producer<TokioExecutor>;
pub type Reader = pulsar::reader::Reader<Vec<u8>, TokioExecutor>;
pub type Message = pulsar::consumer::Message<Vec<u8>>;

/// Bounds the wait for what must happen.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The wait for what must not happen.
pub const QUIET: Duration = Duration::from_millis(500);

pub struct Scenario {
    pub client: Pulsar<TokioExecutor>,
    pub namespace: String,
    /// What the helpers use, with the subscription `sub`.
    pub topic: String,
}

impl Scenario {
    pub async fn start() -> Scenario {
        // By default the client retries some refusals for ever, five seconds apart.
        let retries = OperationRetryOptions {
            operation_timeout: PATIENCE,
            retry_delay: Duration::from_millis(100),
            max_retries: Some(5),
        };
        let client = Pulsar::builder(variable("EBBLINE_URL"), TokioExecutor).with_operation_retry_options(retries);
        let namespace = format!("public/rust-{:x}", RandomState::new().hash_one(()));
        http("PUT", &format!("/admin/v2/namespaces/{namespace}"), Value::Null);
        Scenario { client: client.build().await.unwrap(), topic: format!("persistent://{namespace}/topic"), namespace }
    }

    /// Keeps acknowledged messages, for the scenarios that read them again.
    pub async fn start_retaining() -> Scenario {
        let scenario = Scenario::start().await;
        scenario.set_policy("retention", json!({"retentionTimeInMinutes": 60, "retentionSizeInMB": -1}));
        scenario
    }

    pub fn set_policy(&self, policy: &str, value: Value) {
        http("POST", &format!("/admin/v2/namespaces/{}/{policy}", self.namespace), value);
    }

    /// Calls one of the topic's admin routes.
    pub fn admin(&self, method: &str, route: &str, body: Value) -> Value {
        http(method, &format!("/admin/v2/{}/{route}", self.topic.replace("://", "/")), body)
    }

    pub fn subscription_stats(&self) -> Value {
        self.admin("GET", "stats", Value::Null)["subscriptions"]["sub"].take()
    }

    pub async fn await_backlog(&self, messages: u64) {
        eventually("the backlog has that size", || self.subscription_stats()["msgBacklog"] == messages).await;
    }

    /// A consumer asks for messages only after it has subscribed.
    pub async fn await_permits(&self, consumers: usize) {
        eventually("every consumer has permits", || {
            let stats = self.subscription_stats();
            let ready = stats["consumers"].as_array().unwrap().iter().filter(|each| each["availablePermits"] != 0);
            ready.count() == consumers
        })
        .await;
    }

    pub async fn try_producer(&self, options: ProducerOptions) -> Result<Producer, pulsar::Error> {
        let options = ProducerOptions { block_queue_if_full: true, ..options };
        self.client.producer().with_topic(&self.topic).with_options(options).build().await
    }

    pub async fn producer(&self) -> Producer {
        self.try_producer(ProducerOptions::default()).await.unwrap()
    }

    /// Has no topic yet, and starts at the earliest message.
    pub fn subscriber(&self, kind: SubType) -> ConsumerBuilder<TokioExecutor> {
        self.client.consumer().with_subscription("sub").with_subscription_type(kind).with_options(earliest())
    }

    pub fn consumer(&self, kind: SubType) -> ConsumerBuilder<TokioExecutor> {
        self.subscriber(kind).with_topic(&self.topic)
    }

    pub async fn subscribe(&self, kind: SubType) -> Consumer {
        self.consumer(kind).build().await.unwrap()
    }

    pub async fn reader(&self, options: ConsumerOptions) -> Reader {
        self.client.reader().with_topic(&self.topic).with_options(options).into_reader().await.unwrap()
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} must name a running broker"))
}

/// Calls a route that must succeed. Null stands for no body, in either direction.
pub fn http(method: &str, path: &str, body: Value) -> Value {
    let request = ureq::http::Request::builder()
        .method(method)
        .uri(variable("EBBLINE_ADMIN_URL") + path)
        .header("Content-Type", "application/json")
        .body(if body.is_null() { String::new() } else { body.to_string() });
    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let mut response = agent.run(request.unwrap()).unwrap();
    let reply = response.body_mut().read_to_string().unwrap();
    assert!(response.status().is_success(), "{method} {path}: {} {reply}", response.status());
    if reply.is_empty() { Value::Null } else { serde_json::from_str(&reply).unwrap() }
}

pub async fn eventually(what: &str, check: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !check() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

pub fn earliest() -> ConsumerOptions {
    ConsumerOptions::default().with_initial_position(InitialPosition::Earliest)
}

pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// Texts that sort as their numbers do.
pub fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|number| format!("{number:04}")).collect()
}

pub fn text(message: &Message) -> &str {
    str::from_utf8(&message.payload.data).unwrap()
}

pub fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(text).collect()
}

pub fn sorted_texts(messages: &[Message]) -> Vec<&str> {
    let mut texts = texts(messages);
    texts.sort_unstable();
    texts
}

pub fn property<'a>(message: &'a Message, key: &str) -> &'a str {
    &message.metadata().properties.iter().find(|property| property.key == key).expect(key).value
}

pub fn position(id: &MessageIdData) -> (u64, u64) {
    (id.ledger_id, id.entry_id)
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, pulsar::Error>, code: &str) {
    let error = format!("{:?}", result.err().expect("it was accepted"));
    assert!(error.contains(code), "{error}");
}

/// Sends without waiting between the messages, and returns their ids.
pub async fn send(producer: &mut Producer, texts: &[impl AsRef<str>]) -> Vec<MessageIdData> {
    let mut receipts = Vec::new();
    for text in texts {
        receipts.push(producer.send_non_blocking(text.as_ref()).await.unwrap());
    }
    let receipts = timeout(PATIENCE, futures::future::try_join_all(receipts)).await.unwrap().unwrap();
    receipts.into_iter().map(|receipt| receipt.message_id.unwrap()).collect()
}

pub async fn send_keyed(producer: &mut Producer, key: &str, text: &str) {
    producer.create_message().with_content(text).with_key(key).send_non_blocking().await.unwrap().await.unwrap();
}

/// A consumer or a reader.
pub trait Source: Stream<Item = Result<Message, pulsar::Error>> + Unpin {
    async fn receive(&mut self, count: usize) -> Vec<Message> {
        let mut messages = Vec::new();
        while messages.len() < count {
            let next = timeout(PATIENCE, self.next()).await.ok().flatten();
            messages.push(next.unwrap_or_else(|| panic!("only {:?} arrived", texts(&messages))).unwrap());
        }
        messages
    }

    /// Receives these texts in this order.
    async fn expect(&mut self, expected: &[impl AsRef<str>]) -> Vec<Message> {
        let messages = self.receive(expected.len()).await;
        assert_eq!(texts(&messages), expected.iter().map(AsRef::as_ref).collect::<Vec<_>>());
        messages
    }

    async fn expect_one(&mut self, expected: &str) -> Message {
        self.expect(&[expected]).await.remove(0)
    }

    async fn expect_nothing(&mut self) {
        if let Ok(next) = timeout(QUIET, self.next()).await {
            panic!("unexpected {:?}", next.map(|result| result.map(|message| text(&message).to_owned())));
        }
    }
}

impl<S: Stream<Item = Result<Message, pulsar::Error>> + Unpin> Source for S {}

pub async fn ack(consumer: &mut Consumer, messages: &[Message]) {
    for message in messages {
        consumer.ack(message).await.unwrap();
    }
}

/// Receives and acknowledges `count` messages between two consumers, and says who got which.
pub async fn split(mut consumers: [&mut Consumer; 2], count: usize) -> [Vec<Message>; 2] {
    let mut shares = [Vec::new(), Vec::new()];
    for _ in 0..count {
        let next = futures::future::select_all(consumers.iter_mut().map(StreamExt::next));
        let (message, index, _) = timeout(PATIENCE, next).await.unwrap();
        let message = message.unwrap().unwrap();
        consumers[index].ack(&message).await.unwrap();
        shares[index].push(message);
    }
    shares
}
