//! Why a topic's messages do not flow, in words. A partitioned topic is explained as one.

use std::collections::{BTreeMap, BTreeSet};

use axum::routing::get;
use serde_json::{Value, json};

use super::request::{Call, Reply, json};
use super::routes::{OWN_TOPIC, Routes};
use crate::model::delivery::{
    Blocker, ConsumerBlocker, ConsumerDelivery, ProducerBlocker, ProducerDelivery, SubscriptionDelivery,
};
use crate::model::name::TopicName;
use crate::model::refusal::Result;
use crate::model::stats::Summary;
use crate::node::requests::ExplainDelivery;

/// Of a topic's producers, of a subscription's consumers, and of the subscriptions with dead letters.
const LISTED_MAX: usize = 200;
/// In a sentence, of the consumers that it is about and of the reasons that producers wait.
const NAMED_MAX: usize = 3;

pub fn routes() -> Routes {
    Routes::new().route(&format!("{OWN_TOPIC}/delivery"), get(explain))
}

/// A client's name and address. Its consumers or producers on all partitions count as one.
type Client = (String, String);
/// Consumers may share both. The number tells apart those on one partition.
type Consumer = (Client, u32);

/// One subscription on all partitions.
#[derive(Default)]
struct Subscription {
    sums: SubscriptionDelivery,
    consumers: BTreeMap<Consumer, ConsumerDelivery>,
    blockers: BTreeMap<Blocker, u64>,
}

fn messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

fn consumer_words(blocker: ConsumerBlocker) -> String {
    match blocker {
        ConsumerBlocker::Limit { unacknowledged } => {
            format!("at its limit of {unacknowledged} unacknowledged messages")
        }
        ConsumerBlocker::NoPermits => "out of permits, because its application is not taking messages".into(),
        ConsumerBlocker::NotReading => "not reading from its connection".into(),
    }
}

fn producer_words(blocker: &ProducerBlocker) -> String {
    match blocker {
        ProducerBlocker::Terminated => "Producers are refused: the topic is terminated.".into(),
        ProducerBlocker::Refused { reason } => format!("Producers are refused: {reason}."),
        ProducerBlocker::Held { reason } => format!("Sends wait for their receipts: {reason}."),
        ProducerBlocker::PublishRate => "Sends wait for the topic's publish rate.".into(),
    }
}

impl Subscription {
    fn add_partition(&mut self, part: SubscriptionDelivery) {
        let sums = &mut self.sums;
        sums.kind = sums.kind.take().or(part.kind);
        sums.is_durable |= part.is_durable;
        sums.backlog += part.backlog;
        sums.unacknowledged += part.unacknowledged;
        sums.rate += part.rate;
        sums.replayed += part.replayed;
        for (blocker, count) in part.blockers {
            *self.blockers.entry(blocker).or_default() += count;
        }
        let mut namesakes = BTreeMap::<Client, u32>::new();
        for consumer in part.consumers {
            let add = |sum: &mut ConsumerDelivery| {
                sum.unacknowledged += consumer.unacknowledged;
                sum.permits += consumer.permits;
                sum.rate += consumer.rate;
                sum.is_standby &= consumer.is_standby;
                sum.blocker = sum.blocker.or(consumer.blocker);
            };
            let client = (consumer.name.clone(), consumer.address.clone());
            let number = *namesakes.entry(client.clone()).and_modify(|number| *number += 1).or_default();
            self.consumers.entry((client, number)).and_modify(add).or_insert(consumer);
        }
    }

    fn consumers_with(&self, blocker: ConsumerBlocker) -> String {
        let blocked = self.consumers.values().filter(|consumer| consumer.blocker == Some(blocker));
        let names: Vec<_> = blocked.map(|consumer| format!("{:?} at {}", consumer.name, consumer.address)).collect();
        match names.len() {
            0 => "A consumer".into(),
            1 => format!("The consumer {}", names[0]),
            2..=NAMED_MAX => format!("Each of the consumers {}", names.join(", ")),
            count => format!("Each of {count} consumers, such as {},", names[0]),
        }
    }

    /// The blocker's kind, and a sentence about it.
    fn words(&self, blocker: &Blocker, count: u64) -> (&'static str, String) {
        let count = messages(count);
        match blocker {
            Blocker::NoConsumer => ("no-consumer", format!("No consumer is connected to take {count}.")),
            Blocker::SentInTransaction(id) => {
                ("transaction", format!("The open transaction {id} holds back {count} until it ends."))
            }
            Blocker::AcknowledgedInTransaction(id) => (
                "transaction",
                format!("Open transactions, first of all {id}, have acknowledged {count} and not committed yet."),
            ),
            Blocker::DeadLetterTopic { reason } => {
                ("dead-letter-topic", format!("{count} cannot move to the dead-letter topic: {reason}."))
            }
            Blocker::SubscriptionLimit { unacknowledged } => (
                "unacknowledged-limit",
                format!(
                    "The subscription is at its limit of {unacknowledged} unacknowledged messages, with {count} unsent."
                ),
            ),
            &Blocker::Consumer(blocker) => {
                let kind = match blocker {
                    ConsumerBlocker::Limit { .. } => "unacknowledged-limit",
                    ConsumerBlocker::NoPermits => "no-permits",
                    ConsumerBlocker::NotReading => "not-reading",
                };
                (
                    kind,
                    format!("{} is {}. Still unsent: {count}.", self.consumers_with(blocker), consumer_words(blocker)),
                )
            }
            Blocker::DispatchRate => ("rate", format!("A dispatch rate holds back {count}.")),
            Blocker::Ordering => (
                "ordering",
                format!("{count} must wait for an earlier one with the same key, or for a consumer of that key."),
            ),
            Blocker::BackOff => ("back-off", format!("{count} failed, and will be delivered again after a back-off.")),
            Blocker::Damage => {
                ("damage", format!("{count} cannot be read from storage. Skip them, or see `ebbline repair`."))
            }
            Blocker::NotDue => ("scheduled", format!("{count} will be delivered at a later time, as scheduled.")),
            Blocker::Unacknowledged => {
                ("unacknowledged", format!("Consumers have been sent {count} that they have not acknowledged yet."))
            }
        }
    }

    fn describe(&self, name: &str) -> Value {
        let blocker = |(blocker, &count)| {
            let (kind, text) = self.words(blocker, count);
            json!({ "kind": kind, "messages": count, "text": text })
        };
        let consumer = |consumer: &ConsumerDelivery| {
            json!({
                "name": consumer.name,
                "address": consumer.address,
                "unackedMessages": consumer.unacknowledged,
                "availablePermits": consumer.permits,
                "msgRateOut": consumer.rate,
                "state": consumer.blocker.map_or(if consumer.is_standby { "standing by" } else { "ready" }.into(), consumer_words),
            })
        };
        // If not all are listed, those in trouble should be.
        let mut consumers: Vec<_> = self.consumers.values().collect();
        if consumers.len() > LISTED_MAX {
            consumers.sort_by_key(|consumer| consumer.blocker.is_none());
        }
        json!({
            "name": name,
            "type": self.sums.kind,
            "isDurable": self.sums.is_durable,
            "msgBacklog": self.sums.backlog,
            "unackedMessages": self.sums.unacknowledged,
            "msgRateOut": self.sums.rate,
            "totalMsgReplayed": self.sums.replayed,
            "consumerCount": consumers.len(),
            "consumers": consumers.into_iter().take(LISTED_MAX).map(consumer).collect::<Vec<_>>(),
            "blockers": self.blockers.iter().map(blocker).collect::<Vec<_>>(),
        })
    }
}

/// The topic's own dead letters, wherever they are held, by subscription.
async fn dead_letters(call: &Call, topic: &TopicName, only: Option<&String>) -> Result<Vec<Value>> {
    let mut origins = call.node.directory.origins_of(topic);
    origins.retain(|origin| only.is_none_or(|name| *name == origin.subscription));
    let mut rows = Vec::new();
    for origin in origins {
        let count = call.node.letters.count(&origin).await?;
        if count > 0 {
            rows.push(json!({ "subscription": origin.subscription, "messages": count }));
        }
        if rows.len() == LISTED_MAX {
            break;
        }
    }
    Ok(rows)
}

async fn explain(call: Call) -> Reply {
    let only = call.query::<String>("subscription")?;
    let name = TopicName { persistent: !call.flag("nonPersistent"), ..call.topic_name()? };
    let topics = call.node.directory.topic_or_partitions(&name)?;
    let (mut summary, mut producer_blockers) = (Summary::default(), BTreeSet::new());
    let (mut producers, mut subscriptions) =
        (BTreeMap::<Client, (f64, u64)>::new(), BTreeMap::<String, Subscription>::new());
    for (_, (figures, part)) in call.node.router.gather(&topics, ExplainDelivery { subscription: only.clone() }).await?
    {
        summary.add_partition(&figures);
        producer_blockers.extend(part.producer_blocker);
        for ProducerDelivery { name, address, rate, held_sends } in part.producers {
            let sum = producers.entry((name, address)).or_default();
            *sum = (sum.0 + rate, sum.1 + held_sends);
        }
        for (name, subscription) in part.subscriptions {
            subscriptions.entry(name).or_default().add_partition(subscription);
        }
    }
    // On each partition another subscription may be the furthest behind.
    if only.is_none() {
        let largest = subscriptions.values().map(|subscription| subscription.sums.backlog).max();
        summary.msg_backlog = summary.msg_backlog.min(largest.unwrap_or(0));
    }
    let subscriptions = Vec::from_iter(subscriptions);
    let (offset, page) = call.page(&subscriptions, |(name, _)| name)?;
    let producer = |((name, address), (rate, held)): (&Client, &(f64, u64))| json!({ "name": name, "address": address, "msgRateIn": rate, "heldSends": held });
    json(json!({
        "partitions": call.node.metadata.partitioned(&name).map_or(0, |record| record.partitions),
        "summary": summary,
        "producerCount": producers.len(),
        "producers": producers.iter().take(LISTED_MAX).map(producer).collect::<Vec<_>>(),
        "producerBlockers": producer_blockers.iter().take(NAMED_MAX).map(producer_words).collect::<Vec<_>>(),
        "total": subscriptions.len(),
        "offset": offset,
        "subscriptions": page.iter().map(|(name, subscription)| subscription.describe(name)).collect::<Vec<_>>(),
        "deadLetters": dead_letters(&call, &name, only.as_ref()).await?,
    }))
}
