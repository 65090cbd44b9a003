//! A whole broker on the fake disk and a simulated clock, and a client of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use cursor::Position;
use ebbline::broker::{Broker, LetterFilter, OpenError, Scope};
use ebbline::client::{Connection, Event};
use ebbline::clock::Clock;
use ebbline::config::Config;
use ebbline::name::TopicName;
use ebbline::policy::{DeadLetterPolicy, Policies, Quota, QuotaAction, Retention};
use ebbline::server::{serve_connection, store_options};
use ebbline::storage::{RowExt, tags};
use ebbline::topic::{Origin, Selector, Start};
use ebbline::wire::SubscriptionType::Shared;
use ebbline::wire::commands::{self, MessageId};
use ebbline::wire::message::{Entry, Metadata};
use ledger::FakeDisk;
use ledger::{Access, Row, Store};

use crate::model::{Message, Name, Step, View};

pub const SEGMENT_BYTES: u64 = 256 << 10;
pub const SUBSCRIPTIONS: [&str; 2] = ["a", "b"];
const TOPIC: &str = "t";
const MINUTE: u64 = 60_000;
const EPOCH: u64 = 1_800_000_000_000;
const PAYLOAD_BYTES: usize = 2000;
/// More than an entry takes, by less than an eighth: a quota of n of these fits exactly n.
const ENTRY_BYTES: usize = 2200;

pub fn simulate<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, test)
}

pub async fn rest(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

fn payload(number: u64, length: usize) -> Bytes {
    let mut random = fastrand::Rng::with_seed(number);
    number.to_le_bytes().into_iter().chain(std::iter::repeat_with(|| random.u8(..))).take(length).collect()
}

/// Also checks that the bytes are the ones that were published.
fn name_of(entry: &Entry) -> Name {
    let number = u64::from_le_bytes(*entry.payload.first_chunk().unwrap());
    assert_eq!(entry.payload, payload(number, PAYLOAD_BYTES), "damaged bytes were served");
    (number, tags::replays(&entry.metadata))
}

pub struct World {
    pub disk: FakeDisk,
    pub broker: Arc<Broker>,
    clock: Arc<Clock>,
    topic: TopicName,
    /// Every id that a receipt has given, and the message that has it.
    pub receipts: BTreeMap<Position, u64>,
}

async fn boot(disk: &FakeDisk, wall: u64) -> Result<(Arc<Broker>, Arc<Clock>), OpenError> {
    let (mut options, mut settings, clock) =
        (store_options(Access::Write), Config::default().settings, Clock::simulated(wall));
    (options.segment_bytes, options.cache_bytes, options.seed) = (SEGMENT_BYTES, 64 << 10, Some(1));
    (settings.grace_ms, settings.message_bytes_max, settings.rollover.entries) = (0, 64 << 10, 7);
    let (store, engine) = Store::open_on(disk.clone(), options).await?;
    tokio::task::spawn_local(engine);
    Ok((Broker::open(store, clock.clone(), settings, Policies::default()).await?, clock))
}

impl World {
    pub async fn new(seed: u64) -> World {
        let disk = FakeDisk::new(seed);
        let (broker, clock) = boot(&disk, EPOCH).await.unwrap();
        World { disk, broker, clock, topic: TOPIC.parse().unwrap(), receipts: BTreeMap::new() }
    }

    /// Cuts the power and starts again, perhaps to have it cut again after some steps.
    pub async fn reboot(&mut self, cut_after: Option<u64>) -> Result<(), OpenError> {
        self.disk = self.disk.reboot();
        cut_after.into_iter().for_each(|steps| self.disk.cut_power_after(steps));
        (self.broker, self.clock) = boot(&self.disk, self.clock.now().wall).await?;
        Ok(())
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let (near, far) = tokio::io::duplex(64 << 10);
        let ((reader, writer), (far_reader, far_writer)) = (tokio::io::split(near), tokio::io::split(far));
        tokio::spawn(serve_connection(self.broker.clone(), Arc::default(), Default::default(), far_reader, far_writer));
        Connection::over(reader, writer, None).await
    }

    /// Fails as soon as the store stops, as a client's connection would.
    pub async fn unless_stopped<T>(store: Store, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            outcome = tokio::time::timeout(Duration::from_secs(60), work) => outcome.expect("no progress"),
            outcome = store.stopped() => outcome.map_err(Into::into).and_then(|()| bail!("stopped")),
        }
    }

    /// Counts in `confirmed` the messages that got a receipt.
    async fn publish(&mut self, messages: &[Message], confirmed: &mut usize) -> anyhow::Result<()> {
        let mut connection = self.connect().await?;
        connection.create_producer(TOPIC, 0, None).await?;
        for message in messages {
            let (number, deliver_at) = (message.name.0, message.due.map(|due| (EPOCH + due * MINUTE) as i64));
            let mut metadata = Metadata { key: Some(number.to_string().into()), deliver_at, ..Metadata::default() };
            message.own_ttl.into_iter().for_each(|ttl| metadata.set_property("ebbline-ttl-ms", ttl * MINUTE));
            connection.publish(0, number, &Entry { metadata, payload: payload(number, PAYLOAD_BYTES) }.encode());
            rest(number % 2).await;
        }
        for message in messages {
            let Event::Receipt(receipt) = connection.event().await? else { bail!("a send was refused") };
            let position = receipt.id.position().unwrap();
            assert_eq!(receipt.sequence_id, message.name.0, "receipts came out of order");
            assert!(self.receipts.keys().next_back() < Some(&position), "the id {position} does not rise");
            self.receipts.insert(position, message.name.0);
            *confirmed += 1;
        }
        Ok(())
    }

    /// Publishes bulk to another topic, which keeps segments filling, dying and being moved.
    pub async fn churn(&self, topic: &str, count: u64) -> anyhow::Result<()> {
        let mut connection = self.connect().await?;
        connection.create_producer(topic, 0, None).await?;
        for number in 0..count {
            connection.publish(
                0,
                number,
                &Entry { metadata: Metadata::default(), payload: vec![7; 30_000].into() }.encode(),
            );
            match connection.event().await? {
                Event::SendError(error) => bail!("{}", error.message),
                event => assert!(matches!(event, Event::Receipt(_))),
            }
        }
        Ok(())
    }

    /// Everything that a subscription delivers now, and the consumer that holds it.
    pub async fn receive(&self, subscription: &str) -> anyhow::Result<(Connection, BTreeMap<Name, (MessageId, u32)>)> {
        let (mut connection, mut received) = (self.connect().await?, BTreeMap::new());
        connection.subscribe(TOPIC, subscription, Shared, 0).await?;
        connection.flow(0, 1000);
        while let Ok(event) = tokio::time::timeout(Duration::from_millis(150), connection.event()).await {
            let Event::Message(message, bytes) = event? else { bail!("not a message") };
            let name = name_of(&Entry::parse(bytes)?);
            assert!(
                self.receipts.get(&message.id.position().unwrap()).is_none_or(|&number| (number, 0) == name),
                "an id names another message"
            );
            assert!(
                received.insert(name, (message.id.clone(), message.redelivery_count())).is_none(),
                "{name:?} was delivered twice"
            );
        }
        Ok((connection, received))
    }

    fn change(&self, change: impl FnOnce(&mut Policies)) -> anyhow::Result<()> {
        Ok(self.broker.change_policies(&Scope::Topic(self.topic.clone()), |policies| (change(policies), Ok(())).1)?)
    }

    /// Returns once the broker has confirmed the step.
    pub async fn perform(&mut self, step: &Step, confirmed_messages: &mut usize) -> anyhow::Result<()> {
        let (broker, origin) = (self.broker.clone(), |name| Origin::new(&TOPIC.parse().unwrap(), name));
        let topic = broker.ensure_topic(&self.topic)?;
        match step.clone() {
            Step::Publish(messages) => return self.publish(&messages, confirmed_messages).await,
            Step::Acknowledge(name, messages) => {
                let (mut connection, received) = self.receive(name).await?;
                let ids = messages
                    .iter()
                    .map(|name| Ok(received.get(name).context("not delivered")?.0.clone()))
                    .collect::<anyhow::Result<_>>()?;
                connection.send(&commands::Ack { ids, request_id: Some(99), ..Default::default() });
                ensure!(matches!(connection.event().await?, Event::AckResponse(response) if response.error.is_none()));
                *confirmed_messages = 1;
                return connection.close_consumer(0).await;
            }
            Step::Nack(name, message) => {
                let (mut connection, received) = self.receive(name).await?;
                connection.nack(0, vec![received.get(&message).context("not delivered")?.0.clone()]);
                return connection.close_consumer(0).await;
            }
            Step::Subscribe(name, earliest) => {
                topic.with(|topic| {
                    topic.create_subscription(
                        name,
                        Start::At(if earliest { Position::MIN } else { Position::MAX }),
                        Default::default(),
                        None,
                    )
                })?;
            }
            Step::Unsubscribe(name) => topic.with(|topic| topic.delete_subscription(name, false))?,
            Step::Rewind(name) => topic.with(|topic| topic.reset_cursor(name, Start::At(Position::MIN), &[]))?,
            Step::ClearBacklog(name) => _ = topic.with(|topic| topic.clear_backlog(Some(name)))?,
            Step::Cancel(number) => {
                assert_eq!(topic.with(|topic| topic.cancel(&Selector::Key(number.to_string())))?.changed, 1)
            }
            Step::Reschedule(number, due) => {
                _ = topic
                    .with(|topic| topic.reschedule(&Selector::Key(number.to_string()), (EPOCH + due * MINUTE) as i64))?
            }
            Step::Replay(name) => {
                _ = broker.replay_letters(&origin(name), &LetterFilter::default(), None, false).await?
            }
            Step::Discard(name) => _ = broker.discard_letters(&origin(name), &LetterFilter::default()).await?,
            Step::SetTtl(ttl) => {
                self.change(|policies| policies.ttl_seconds = ttl.map(|minutes| minutes as i32 * 60))?
            }
            Step::SetRetention(time) => self.change(|policies| {
                policies.retention = time.map(|minutes| Retention { minutes: minutes as i32, megabytes: -1 })
            })?,
            Step::SetEviction(count) => {
                let quota = count.map(|count| Quota {
                    limit_size: (count * ENTRY_BYTES) as i64,
                    limit_time: -1,
                    policy: QuotaAction::Evict,
                });
                self.change(|policies| policies.size_quota = quota)?;
            }
            Step::SetMaxRedeliveries(count) => {
                self.change(|policies| policies.dead_letter = count.map(DeadLetterPolicy::new))?
            }
            Step::DeleteTopic => broker.delete_topic(&self.topic, false, true)?,
            Step::Wait(minutes) => self.clock.skip(minutes * MINUTE),
        }
        Ok(broker.sync().await?)
    }

    async fn names(&self, rows: Vec<Row>) -> anyhow::Result<Vec<Name>> {
        let mut names = Vec::new();
        for (row, bytes) in rows.iter().zip(self.broker.store().read(&rows).await) {
            let name = name_of(&Entry::parse(bytes?)?);
            assert!(
                self.receipts.get(&row.at()).is_none_or(|&number| (number, 0) == name),
                "an id names another message"
            );
            names.push(name);
        }
        Ok(names)
    }

    /// Looks without making the topic run its policies: it has to have done that by itself.
    pub async fn view(&self) -> anyhow::Result<View> {
        let (handle, mut view) = (self.broker.ensure_topic(&self.topic)?, View::default());
        view.stored =
            self.names(handle.peek(|topic| (0..).map_while(|nth| topic.examine(nth, false)).collect())).await?;
        let (dues, rows): (Vec<_>, _) =
            handle.peek(|topic| topic.scheduled(Default::default(), 1000)).1.into_iter().unzip();
        view.scheduled = dues.iter().map(|due| (due - EPOCH) / MINUTE).zip(self.names(rows).await?).collect();
        for name in handle.peek(|topic| topic.subscription_names()) {
            let (rows, stats) = handle.with(|topic| {
                ((0..).map_while(|nth| topic.peek(&name, nth).unwrap().0).collect::<Vec<_>>(), topic.stats())
            });
            assert_eq!(stats["subscriptions"][&name]["msgBacklog"], rows.len(), "the backlog is miscounted");
            view.backlogs.insert(name.clone(), self.names(rows).await?);
            let (mut connection, received) = self.receive(&name).await?;
            connection.close_consumer(0).await?;
            view.deliveries.insert(name, received.into_iter().map(|(name, (_, count))| (name, count)).collect());
        }
        for name in SUBSCRIPTIONS {
            let letters =
                self.broker.list_letters(&Origin::new(&self.topic, name), &LetterFilter::default(), None, 1000).await?;
            view.letters.extend(
                (!letters.is_empty())
                    .then(|| (name.into(), letters.iter().map(|letter| name_of(&letter.message)).collect())),
            );
        }
        let policies = self.broker.policies(&Scope::Topic(self.topic.clone()));
        view.policies = (
            policies.ttl_seconds.map(|seconds| seconds as u64 / 60),
            policies.retention.map(|retention| retention.minutes as u64),
            policies.size_quota.map(|quota| quota.limit_size as usize / ENTRY_BYTES),
            policies.dead_letter.map(|policy| policy.max_redeliver_count),
        );
        Ok(view)
    }
}
