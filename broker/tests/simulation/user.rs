//! Taking the steps, as Pulsar's clients would.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use cursor::{AckSet, Position};
use ebbline::client::{Connection, Event};
use ebbline::model::subscription_type::SubscriptionType::{Exclusive, KeyShared};
use ebbline::wire::commands::{self, MessageId};
use ebbline::wire::message::{Entry, Metadata};
use serde_json::{Value, json};

use crate::brokers::Brokers;
use crate::payload::{self, STORED_BYTES};
use crate::step::{Name, Place, Policies, Publication, SUBSCRIPTIONS, Setup, Step};
use crate::world::{MINUTE_MS, rest, wall_ms};

pub const TOPICS: &str = "/admin/v2/persistent/public/default";
pub const TOPIC: &str = "/admin/v2/persistent/public/default/t";
pub const OWN_TOPICS: &str = "/ebbline/v1/topics/public/default";
pub const PRODUCER: Option<&str> = Some("p");
/// A subscription that has been silent for this long has delivered all that it can.
const QUIET: Duration = Duration::from_millis(150);
/// The same where a read may fail, and is tried again.
const QUIET_WITH_RETRY: Duration = Duration::from_millis(1500);

/// An entry that a consumer got.
pub struct Received {
    pub command: commands::Message,
    pub metadata: Metadata,
    /// All of its messages, and those that are to be delivered.
    pub names: Vec<Name>,
    pub open: Vec<Name>,
}

pub struct User {
    pub setup: Setup,
    /// Every id that a receipt has given, and the message that has it.
    ids: RefCell<BTreeMap<Position, Name>>,
    /// How many the last [`Step::Publish`] has had.
    pub receipts: Cell<usize>,
    pub reads_may_fail: Cell<bool>,
}

impl User {
    pub fn new(setup: Setup) -> User {
        User { setup, ids: RefCell::default(), receipts: Cell::new(0), reads_may_fail: Cell::new(false) }
    }

    pub fn topic(&self, partition: usize) -> String {
        if self.setup.partitions == 0 { "t".into() } else { format!("t-partition-{partition}") }
    }

    pub fn check_id(&self, id: Position, name: Name) {
        assert!(self.ids.borrow().get(&id).is_none_or(|given| *given == name), "{id} names another message");
    }

    async fn publish(
        &self,
        world: &impl Brokers,
        partition: usize,
        publications: &[Publication],
    ) -> anyhow::Result<()> {
        self.receipts.set(0);
        let (mut connection, mut sent) = (world.connect_for(&self.topic(partition)).await?, Vec::new());
        connection.create_producer(&self.topic(partition), 0, PRODUCER).await?;
        for entry in publications.iter().flat_map(payload::entries) {
            connection.publish(0, entry.metadata.sequence_id, &entry.encode());
            sent.push(entry.metadata.sequence_id);
            // Some sends share a commit, and some do not.
            rest((sent.len() as u64 + entry.metadata.sequence_id / 100) % 3).await;
        }
        let mut last = None;
        for number in sent {
            let Event::Receipt(receipt) = connection.event().await? else { bail!("a send was refused") };
            assert_eq!(receipt.sequence_id, number, "receipts came out of order");
            // A duplicate gets none.
            if let Some(id) = receipt.id.position() {
                assert!(last.replace(id) < Some(id), "the id {id} does not rise");
                assert!(self.ids.borrow_mut().insert(id, (number, 0)).is_none(), "the id {id} was given out before");
            }
            self.receipts.update(|count| count + 1);
        }
        Ok(())
    }

    /// What arrives for a connection's consumers.
    pub async fn drain(&self, connection: &mut Connection) -> anyhow::Result<Vec<Received>> {
        let mut received = Vec::<Received>::new();
        let quiet = if self.reads_may_fail.get() { QUIET_WITH_RETRY } else { QUIET };
        while let Ok(event) = tokio::time::timeout(quiet, connection.event()).await {
            let Event::Message(command, bytes) = event? else { bail!("not a message") };
            let entry = Entry::parse(bytes)?;
            let names = payload::names_in(&entry);
            self.check_id(command.id.position().unwrap(), names[0]);
            assert!(received.iter().all(|other| other.command.id != command.id), "{names:?} was delivered twice");
            let is_open = |index: usize| command.ack_set.first().is_none_or(|word| word >> index & 1 == 1);
            let open = (0..names.len()).filter(|&index| is_open(index)).map(|index| names[index]).collect();
            received.push(Received { command, metadata: entry.metadata, names, open });
        }
        Ok(received)
    }

    fn consumer_ids(&self, subscription: &str) -> std::ops::Range<u64> {
        0..if self.setup.kind_of(subscription) == Exclusive { 1 } else { 2 }
    }

    /// Everything that a subscription delivers now, to two consumers where its type allows, in the order of the ids.
    pub async fn receive(
        &self,
        world: &impl Brokers,
        (partition, name): (usize, &str),
    ) -> anyhow::Result<(Connection, Vec<Received>)> {
        let (mut connection, kind) = (world.connect_for(&self.topic(partition)).await?, self.setup.kind_of(name));
        for id in self.consumer_ids(name) {
            connection.subscribe(&self.topic(partition), name, kind, id).await?;
        }
        for id in self.consumer_ids(name) {
            connection.flow(id, 1000);
        }
        let mut received = self.drain(&mut connection).await?;
        let position = |each: &Received| each.command.id.position();
        assert!(!kind.is_ordered() || received.is_sorted_by_key(position), "{kind} delivered out of order");
        for (first, second) in received.iter().flat_map(|first| received.iter().map(move |second| (first, second))) {
            let is_one_message = first.metadata.uuid.is_some() && first.metadata.uuid == second.metadata.uuid;
            if kind.is_ordered() || is_one_message || kind == KeyShared && first.metadata.key == second.metadata.key {
                assert_eq!(first.command.consumer_id, second.command.consumer_id, "{kind} parted {:?}", first.names);
            }
        }
        received.sort_by_key(position);
        Ok((connection, received))
    }

    /// A connection that is only dropped would count as a crash of its consumers.
    pub async fn leave(&self, mut connection: Connection, subscription: &str) -> anyhow::Result<()> {
        for id in self.consumer_ids(subscription).rev() {
            connection.close_consumer(id).await?;
        }
        Ok(())
    }

    /// Returns as soon as the broker has confirmed the step, and with the consumers that it still has.
    async fn consume(&self, world: &impl Brokers, place: Place, step: &Step) -> anyhow::Result<Option<Connection>> {
        let (mut connection, received) = self.receive(world, place).await?;
        // What a consumer holds decides what its commands mean, so it must have got everything.
        world.after_receiving().await?;
        let last_with = |name: &Name| received.iter().rfind(|each| each.open.contains(name)).context("not delivered");
        match step {
            Step::Acknowledge(_, names) => {
                for name in names {
                    last_with(name)?;
                }
                let ids = received.iter().filter_map(|each| id_acknowledging(each, names)).collect();
                acknowledge(&mut connection, ids, false).await?;
            }
            Step::AcknowledgeThrough(_, name) => {
                acknowledge(&mut connection, vec![last_with(name)?.command.id.clone()], true).await?;
            }
            Step::Nack(_, name) => {
                let command = &last_with(name)?.command;
                connection.nack(command.consumer_id, vec![command.id.clone()]);
                // A nack has no answer. The close that follows it has.
                return self.leave(connection, place.1).await.map(|()| None);
            }
            _ => {
                let seek =
                    |request_id| commands::Seek { request_id, id: Some(MessageId::none()), ..Default::default() };
                return connection.request::<commands::Success>(seek).await.map(|_| None);
            }
        }
        Ok(Some(connection))
    }

    pub async fn create_topic(&self, world: &impl Brokers) -> anyhow::Result<()> {
        match self.setup.partitions {
            0 => world.call("PUT", TOPIC, ()).await.map(drop),
            count => world.call("PUT", &format!("{TOPIC}/partitions"), count).await.map(drop),
        }
    }

    async fn recreate_topic(&self, world: &impl Brokers) -> anyhow::Result<()> {
        let route = if self.setup.partitions == 0 { "" } else { "/partitions" };
        let status = world.request("DELETE", &format!("{TOPIC}{route}?force=true"), &Value::Null).await?.status;
        // It is gone already if this is the second attempt.
        ensure!([204, 404].contains(&status), "deleting the topic gave {status}");
        self.create_topic(world).await
    }

    async fn compact(&self, world: &impl Brokers) -> anyhow::Result<()> {
        let path = format!("{TOPIC}/compaction");
        world.call("PUT", &path, ()).await?;
        while world.get(&path).await?["status"] == "RUNNING" {
            rest(5).await;
        }
        ensure!(world.get(&path).await?["status"] == "SUCCESS", "compaction failed");
        // The result is durable before any later change is answered.
        world.call("PUT", &format!("{TOPIC}/properties"), json!({})).await.map(drop)
    }

    async fn set(&self, world: &impl Brokers, policies: &Policies) -> anyhow::Result<()> {
        let old = self.policies(world).await?;
        for ((method, path, value), (.., old_value)) in as_requests(policies).into_iter().zip(as_requests(&old)) {
            if value != old_value {
                world.call(if value.is_null() { "DELETE" } else { method }, &path, value).await?;
            }
        }
        Ok(())
    }

    pub async fn policies(&self, world: &impl Brokers) -> anyhow::Result<Policies> {
        let all = world.get(&format!("{OWN_TOPICS}/t/policies")).await?;
        let own = |name: &str| if all[name]["level"] == "topic" { &all[name]["value"] } else { &Value::Null };
        Ok(Policies {
            ttl: own("messageTTL").as_u64().map(|seconds| seconds / 60),
            retention: own("retention")["retentionTimeInMinutes"].as_u64(),
            eviction: own("destination_storage")["limitSize"].as_u64().map(|bytes| bytes as usize / STORED_BYTES),
            max_redeliveries: own("dead-letter-policy")["maxRedeliverCount"].as_u64().map(|count| count as u32),
            subscription_lifetime: own("subscriptionExpirationTime").as_u64(),
            deduplicates: own("deduplication") == true,
        })
    }

    async fn scheduled_path(&self, world: &impl Brokers, partition: usize, name: Name) -> anyhow::Result<String> {
        let stored = self.stored(world, partition).await?;
        let (id, _) = stored.iter().find(|(_, stored)| *stored == name).context("not stored")?;
        Ok(format!("{OWN_TOPICS}/t/scheduled/{id}"))
    }

    /// Returns as soon as the broker has confirmed the step. If consumers are left, [`User::leave`] closes them.
    pub async fn take(&self, world: &impl Brokers, step: &Step) -> anyhow::Result<Option<(Connection, &'static str)>> {
        let of = |subscription: &str, route: &str| format!("{TOPIC}/subscription/{subscription}{route}");
        let letters =
            |subscription: &str, verb: &str| format!("{OWN_TOPICS}/t/subscriptions/{subscription}/dead-letters/{verb}");
        let start = json!({ "ledgerId": -1, "entryId": -1 });
        let (method, path, body) = match *step {
            Step::Acknowledge(place, _)
            | Step::AcknowledgeThrough(place, _)
            | Step::Nack(place, _)
            | Step::Seek(place) => {
                return Ok(self.consume(world, place, step).await?.map(|connection| (connection, place.1)));
            }
            Step::Publish(index, ref publications) => {
                return self.publish(world, index, publications).await.map(|()| None);
            }
            Step::Compact => return self.compact(world).await.map(|()| None),
            Step::Set(policies) => return self.set(world, &policies).await.map(|()| None),
            Step::RecreateTopic => return self.recreate_topic(world).await.map(|()| None),
            Step::Wait(minutes) => {
                world.clock().skip(minutes * MINUTE_MS);
                return Ok(None);
            }
            Step::Outage(minutes) => return self.stop_under_a_consumer(world, minutes).await.map(|()| None),

            Step::Cancel(index, name) => ("DELETE", self.scheduled_path(world, index, name).await?, Value::Null),
            Step::Reschedule(index, name, due) => {
                ("PUT", self.scheduled_path(world, index, name).await?, json!({ "deliverAt": wall_ms(due) }))
            }
            Step::Subscribe { name, earliest } => ("PUT", of(name, ""), if earliest { start } else { Value::Null }),
            Step::Unsubscribe(name) => ("DELETE", of(name, ""), Value::Null),
            Step::Rewind(name) => ("POST", of(name, "/resetcursor"), start),
            Step::ClearBacklog(name) => ("POST", of(name, "/skip_all"), Value::Null),
            Step::Replay(name) => ("POST", letters(name, "replay"), Value::Null),
            Step::Discard(name) => ("POST", letters(name, "discard"), Value::Null),
            Step::DropCompaction => ("DELETE", format!("{TOPIC}/compaction"), Value::Null),
            Step::Trim => ("POST", format!("{TOPIC}/trim"), Value::Null),
        };
        world.call(method, &path, body).await.map(|_| None)
    }

    async fn stop_under_a_consumer(&self, world: &impl Brokers, minutes: u64) -> anyhow::Result<()> {
        let (name, mut consumers) = (SUBSCRIPTIONS[0], None);
        if self.subscriptions(world, 0).await?.contains_key(name) {
            consumers = Some(self.receive(world, (0, name)).await?);
        }
        world.stop().await;
        world.clock().step((minutes * MINUTE_MS) as i64);
        drop(consumers);
        Ok(())
    }
}

async fn acknowledge(connection: &mut Connection, ids: Vec<MessageId>, cumulative: bool) -> anyhow::Result<()> {
    connection.send(&commands::Ack { ids, cumulative, request_id: Some(99), ..Default::default() });
    let mut event = connection.event().await?;
    // It may let further messages through before its receipt.
    while let Event::Message(..) = event {
        event = connection.event().await?;
    }
    ensure!(matches!(&event, Event::AckResponse(response) if response.error.is_none()), "{event:?}");
    Ok(())
}

/// The id that acknowledges those of `names` that are in the entry, if any is.
fn id_acknowledging(received: &Received, names: &[Name]) -> Option<MessageId> {
    let mut left = AckSet::full(received.names.len() as u32);
    for (index, _) in (0..).zip(&received.names).filter(|(_, name)| names.contains(name)) {
        left.remove(index);
    }
    let ack_set = if left.remaining() == 0 { Vec::new() } else { left.words().to_vec() };
    (left.remaining() < received.names.len() as u32).then(|| MessageId { ack_set, ..received.command.id.clone() })
}

/// How each policy is set. `null` removes it.
fn as_requests(policies: &Policies) -> [(&'static str, String, Value); 6] {
    let retention = |minutes| json!({ "retentionTimeInMinutes": minutes, "retentionSizeInMB": -1 });
    let quota = |count| json!({ "limitSize": count * STORED_BYTES, "policy": "consumer_backlog_eviction" });
    let letters = |count| json!({ "maxRedeliverCount": count });
    [
        ("POST", format!("{TOPIC}/messageTTL"), policies.ttl.map(|minutes| minutes * 60).into()),
        ("POST", format!("{TOPIC}/retention"), policies.retention.map(retention).into()),
        ("POST", format!("{TOPIC}/backlogQuota"), policies.eviction.map(quota).into()),
        ("POST", format!("{TOPIC}/subscriptionExpirationTime"), policies.subscription_lifetime.into()),
        ("POST", format!("{TOPIC}/deduplicationEnabled"), policies.deduplicates.then_some(true).into()),
        ("PUT", format!("{OWN_TOPICS}/t/dead-letter-policy"), policies.max_redeliveries.map(letters).into()),
    ]
}

/// Publishes bulk to another topic, which keeps segments filling, dying and being moved.
pub async fn churn(world: &impl Brokers, topic: &str, count: u64) -> anyhow::Result<()> {
    let mut connection = world.connect_for(topic).await?;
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
