//! What can be seen of the topic from outside, and how a user sees it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use cursor::Position;
use ebbline::model::ids::MessageRef;
use ebbline::wire::commands::{self, EARLIEST};
use ebbline::wire::message::{Entry, Metadata};
use serde_json::{Map, Value};

use crate::brokers::Brokers;
use crate::payload::{self, REPLAYS_PROPERTY};
use crate::step::{Name, Policies, SUBSCRIPTIONS};
use crate::user::{OWN_TOPICS, PRODUCER, Received, TOPICS, User};
use crate::world::minutes_at;

#[derive(Debug, PartialEq)]
pub struct View {
    pub policies: Policies,
    pub partitions: Vec<PartitionView>,
}

/// An entry goes by the name of its first message.
#[derive(Debug, Default, PartialEq)]
pub struct PartitionView {
    pub stored: Vec<Name>,
    pub scheduled: BTreeSet<(u64, Name)>,
    /// The messages that a compacted reader gets.
    pub compacted: Vec<Name>,
    /// The number of messages, and the entries.
    pub backlogs: BTreeMap<String, (u64, Vec<Name>)>,
    pub deliveries: BTreeMap<String, Vec<Delivery>>,
    pub letters: BTreeMap<String, Vec<Name>>,
    pub last_sequence_id: Option<u64>,
}

/// A message with all of its chunks, or what is open of a batch.
#[derive(Debug, PartialEq)]
pub struct Delivery {
    pub names: Vec<Name>,
    pub entries: usize,
    pub count: u32,
}

impl View {
    /// While subscriptions expire, one is left alone, so that its idle time adds up over the steps.
    pub fn consumes_from(subscription: &str, policies: &Policies) -> bool {
        policies.subscription_lifetime.is_none() || subscription == SUBSCRIPTIONS[0]
    }
}

fn deliveries(received: &[Received]) -> Vec<Delivery> {
    let messages = received.chunk_by(|first, second| first.names == second.names);
    let delivery = |chunks: &[Received]| Delivery {
        names: chunks[0].open.clone(),
        entries: chunks.len(),
        count: chunks[0].command.redelivery_count(),
    };
    messages.map(delivery).collect()
}

impl User {
    /// The entries that the admin API gives under `path` with 1, 2, 3 and so on appended.
    async fn entries(&self, world: &impl Brokers, path: &str) -> anyhow::Result<Vec<(Position, Name)>> {
        let mut entries = Vec::new();
        loop {
            let reply = world.request("GET", &format!("{path}{}", entries.len() + 1), &Value::Null).await?;
            let header =
                |name: &str| reply.headers.get(format!("x-pulsar-{name}")).and_then(|value| value.to_str().ok());
            let Some(id) = header("message-id") else { return Ok(entries) };
            let batch_size = header("num-batch-message").map(str::parse).transpose()?;
            let properties: Value = serde_json::from_str(header("property").unwrap_or("null"))?;
            let entry = Entry { metadata: Metadata { batch_size, ..Metadata::default() }, payload: reply.body.clone() };
            let name = (payload::names_in(&entry)[0].0, properties[REPLAYS_PROPERTY].as_str().unwrap_or("0").parse()?);
            let id = id.parse::<MessageRef>()?.0;
            self.check_id(id, name);
            entries.push((id, name));
        }
    }

    /// This route does not make the topic run its policies: it has to have done that by itself.
    pub async fn stored(&self, world: &impl Brokers, partition: usize) -> anyhow::Result<Vec<(Position, Name)>> {
        let topic = self.topic(partition);
        self.entries(world, &format!("{TOPICS}/{topic}/examinemessage?initialPosition=earliest&messagePosition=")).await
    }

    /// Their statistics, by name.
    pub async fn subscriptions(&self, world: &impl Brokers, partition: usize) -> anyhow::Result<Map<String, Value>> {
        let mut stats = world.get(&format!("{TOPICS}/{}/stats", self.topic(partition))).await?;
        Ok(serde_json::from_value(stats["subscriptions"].take())?)
    }

    async fn view_partition(
        &self,
        world: &impl Brokers,
        index: usize,
        policies: &Policies,
    ) -> anyhow::Result<PartitionView> {
        let (topic, mut view) = (self.topic(index), PartitionView::default());
        let stored = BTreeMap::from_iter(self.stored(world, index).await?);
        view.stored = stored.values().copied().collect();
        let scheduled = world.get(&format!("{OWN_TOPICS}/{topic}/scheduled?limit=1000")).await?;
        for message in scheduled["messages"].as_array().context("no list")? {
            let id = message["id"].as_str().context("no id")?.parse::<MessageRef>()?.0;
            view.scheduled.insert((minutes_at(message["deliverAt"].as_u64().context("no time")?), stored[&id]));
        }

        for (name, stats) in self.subscriptions(world, index).await? {
            let entries = self.entries(world, &format!("{TOPICS}/{topic}/subscription/{name}/position/")).await?;
            let messages = stats["msgBacklog"].as_u64().context("no backlog")?;
            view.backlogs.insert(name.clone(), (messages, entries.into_iter().map(|(_, name)| name).collect()));
            if View::consumes_from(&name, policies) {
                let (connection, received) = self.receive(world, (index, &name)).await?;
                self.leave(connection, &name).await?;
                view.deliveries.insert(name, deliveries(&received));
            }
        }

        let mut connection = world.connect_for(&topic).await?;
        view.last_sequence_id = connection.create_producer(&topic, 0, PRODUCER).await?.last_sequence_id.try_into().ok();
        let read = |request_id| commands::Subscribe {
            topic,
            subscription: "reader".into(),
            request_id,
            durable: Some(false),
            read_compacted: Some(true),
            initial_position: Some(EARLIEST),
            ..Default::default()
        };
        connection.request::<commands::Success>(read).await?;
        connection.flow(0, 1000);
        view.compacted =
            deliveries(&self.drain(&mut connection).await?).into_iter().flat_map(|each| each.names).collect();
        connection.close_consumer(0).await?;
        Ok(view)
    }

    pub async fn view(&self, world: &impl Brokers) -> anyhow::Result<View> {
        let mut view = View { policies: self.policies(world).await?, partitions: Vec::new() };
        for index in 0..self.setup.topic_count() {
            view.partitions.push(self.view_partition(world, index, &view.policies).await?);
        }
        for subscription in SUBSCRIPTIONS {
            let path = format!("{OWN_TOPICS}/t/subscriptions/{subscription}/dead-letters?limit=1000");
            let page: Value = serde_json::from_slice(&world.request("GET", &path, &Value::Null).await?.body)?;
            // A subscription that does not exist, and has left no letters, is not found.
            let Some(letters) = page["messages"].as_array() else { continue };
            anyhow::ensure!(page["total"] == letters.len(), "the letters are miscounted");
            for letter in letters {
                let (properties, bytes) =
                    (&letter["properties"], letter["payloadBase64"].as_str().context("no payload")?);
                let name = payload::name_of(&BASE64_STANDARD.decode(bytes)?, properties[REPLAYS_PROPERTY].as_str());
                let index = usize::from(properties["REAL_TOPIC"].as_str().context("no origin")?.ends_with("-1"));
                view.partitions[index].letters.entry(subscription.into()).or_default().push(name);
            }
        }
        Ok(view)
    }
}
