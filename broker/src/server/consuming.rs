//! A connection's consumers.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::session::{Session, check_room, error_fields};
use super::staging::{Event, Staging};
use super::subscribing;
use crate::model::ids::{MessageRef, id_before, position_after, position_from};
use crate::model::records::Action;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::model::transaction::TransactionId;
use crate::node::Place;
use crate::shard::operations::{self, Start};
use crate::shard::{Driver, Link, TopicHandle};
use crate::topic::{Acknowledgement, Context, Departure, Topic};
use crate::wire::commands::{self, MessageId};

/// With this many seeks by time under way, a connection waits for one of them.
const SEARCHES_MAX: usize = 16;

#[derive(Clone)]
struct Consumer {
    link: Arc<Link>,
    topic: Arc<TopicHandle>,
}

impl Consumer {
    /// Runs `request` on the topic, and confirms it once its effects are durable.
    async fn confirm(&self, request_id: u64, request: impl FnOnce(&mut Topic, &Context) -> Result<()>) -> Result<()> {
        let turn = |driver: &mut Driver| {
            driver.apply(request)?;
            driver.reply(&self.link.peer, &commands::Success { request_id });
            Ok(())
        };
        self.topic.with(turn).await
    }

    /// `open` is the part of a batch at `start` that is to be delivered, or empty for all of it.
    async fn seek(&self, request_id: u64, start: Start, open: &[u64]) -> Result<()> {
        let name = self.topic.inspect(|topic| topic.subscription_name_of(self.link.id).map(String::from)).await?;
        let position = operations::find_for_reset(&self.topic, &name, start).await?;
        let reset = |topic: &mut Topic, cx: &Context| {
            // If the consumer has gone meanwhile, the name may be another subscription's.
            topic.inspect(cx).subscription_name_of(self.link.id)?;
            topic.reset_cursor(cx, &name, position, open)
        };
        self.confirm(request_id, reset).await
    }
}

fn parts_of(command: commands::Ack) -> Result<Vec<Acknowledgement>> {
    let whole = match &command.ids[..] {
        ids if !command.cumulative => Acknowledgement::Entries(
            ids.iter().filter(|id| id.ack_set.is_empty()).filter_map(MessageId::position).collect(),
        ),
        [id] if id.ack_set.is_empty() => Acknowledgement::Cumulative(position_after(id.ledger, id.entry)),
        [id] => Acknowledgement::Cumulative(position_from(id.ledger, id.entry)),
        _ => return Err(Refusal::invalid("a cumulative acknowledgement has one id")),
    };
    let mut parts = vec![whole];
    for id in command.ids.into_iter().filter(|id| !id.ack_set.is_empty()) {
        parts.extend(id.position().map(|position| Acknowledgement::InBatch(position, id.ack_set)));
    }
    Ok(parts)
}

/// An event for an unknown consumer is dropped, as clients expect.
pub struct Consumers {
    by_number: BTreeMap<u64, Consumer>,
    searches: Arc<Semaphore>,
}

impl Default for Consumers {
    fn default() -> Consumers {
        Consumers { by_number: BTreeMap::new(), searches: Arc::new(Semaphore::new(SEARCHES_MAX)) }
    }
}

impl Consumers {
    fn get(&self, number: u64) -> Result<&Consumer> {
        self.by_number.get(&number).ok_or_else(|| Refusal::in_use("Consumer not found"))
    }

    pub async fn subscribe(&mut self, session: &Session, command: commands::Subscribe) -> Result<()> {
        let (node, request_id) = (&session.node, command.request_id);
        if self.get(command.consumer_id).is_ok_and(|old| !old.link.is_closed()) {
            session.succeed(request_id);
            return Ok(());
        }
        check_room(&mut self.by_number, |consumer| consumer.link.is_closed(), "consumers")?;
        subscribing::check_sizes(&command)?;
        let name = session.permitted_topic(&command.topic, &[Action::Consume])?;
        session.authorize_subscription(&name, &command.subscription)?;
        let placed =
            node.topics.for_client(&name, command.force_topic_creation.unwrap_or(true), Place::ThisNode).await?;
        let topic = node.router.topic_here(&placed).await?;
        node.schemas.admit_consumer(&topic, command.schema.as_ref()).await?;

        let link = session.new_link(&topic, command.consumer_id);
        let request = subscribing::request_for(&link, &topic, command).await?;
        let attach = |driver: &mut Driver| -> Result<()> {
            // Again within the turn: a revocation closes only those who are attached.
            session.authorize_subscription(&name, &request.subscription)?;
            driver.subscribe(&link, request)?;
            driver.reply(&link.peer, &commands::Success { request_id });
            Ok(())
        };
        topic.with(attach).await?;
        self.by_number.insert(link.number, Consumer { link, topic });
        Ok(())
    }

    pub fn flow(&self, staging: &mut Staging, command: &commands::Flow) {
        if let Some(Consumer { link, topic }) = self.by_number.get(&command.consumer_id) {
            staging.add(topic, Event::Flow(link.id, command.permits));
        }
    }

    pub fn attached(&self, number: u64) -> Option<(&Link, &TopicHandle)> {
        self.by_number.get(&number).map(|consumer| (&*consumer.link, &*consumer.topic))
    }

    /// `joined` is what the coordinator has said, for an acknowledgement in a transaction.
    pub fn acknowledge(&self, session: &Session, staging: &mut Staging, command: commands::Ack, joined: Result<()>) {
        let transaction = TransactionId::from_wire(command.transaction_high, command.transaction_low);
        let (consumer_id, request_id) = (command.consumer_id, command.request_id);
        let Some(Consumer { link, topic }) = self.by_number.get(&consumer_id) else {
            if let Some(request_id) = request_id {
                let (error, message) = error_fields::<()>(&Err(Refusal::no_consumer("Consumer not found")));
                session.peer.outbox.send(&commands::AckResponse { consumer_id, error, message, request_id });
            }
            return;
        };
        let is_plain = !command.cumulative
            && request_id.is_none()
            && transaction.is_none()
            && command.ids.iter().all(|id| id.ack_set.is_empty());
        if is_plain {
            staging.add_plain_acks(topic, link.id, command.ids.iter().filter_map(MessageId::position));
        } else {
            staging.add(
                topic,
                Event::Ack {
                    link: link.clone(),
                    parts: joined.and_then(|()| parts_of(command)),
                    transaction,
                    request_id,
                },
            );
        }
    }

    pub fn redeliver(&self, staging: &mut Staging, command: &commands::Redeliver) {
        if let Some(Consumer { link, topic }) = self.by_number.get(&command.consumer_id) {
            let named = (!command.ids.is_empty()).then(|| command.ids.iter().filter_map(MessageId::position).collect());
            staging.add(topic, Event::Redeliver { link: link.id, named, epoch: command.epoch });
        }
    }

    pub async fn close(&mut self, session: &Session, command: &commands::CloseConsumer) -> Result<()> {
        let Some(consumer) = self.by_number.remove(&command.consumer_id) else {
            session.succeed(command.request_id);
            return Ok(());
        };
        let remove = |topic: &mut Topic, cx: &Context| {
            topic.remove_consumer(cx, consumer.link.id, Departure::Closed);
            Ok(())
        };
        consumer.confirm(command.request_id, remove).await
    }

    pub async fn unsubscribe(&self, command: &commands::Unsubscribe) -> Result<()> {
        let consumer = self.get(command.consumer_id)?;
        consumer.confirm(command.request_id, |topic, cx| topic.unsubscribe(cx, consumer.link.id, command.force())).await
    }

    pub async fn seek(&self, session: &Session, command: &commands::Seek) -> Result<()> {
        let (consumer, request_id) = (self.get(command.consumer_id)?.clone(), command.request_id);
        if let Some(id) = &command.id {
            let id = id.first_chunk.as_deref().unwrap_or(id);
            return consumer.seek(request_id, Start::At(position_from(id.ledger, id.entry)), &id.ack_set).await;
        }
        let time = command.publish_time.ok_or_else(|| Refusal::invalid("a seek needs a message id or a time"))?;
        let start = Start::PublishedAt(Wall((time as i64).max(0) as u64));
        // The search can take long, and the connection's other producers and consumers go on meanwhile.
        let (searching, session) = (self.searches.clone().acquire_owned().await, session.clone());
        tokio::spawn(async move {
            session.report(request_id, consumer.seek(request_id, start, &[]).await);
            drop(searching);
        });
        Ok(())
    }

    pub async fn last_message_id(&self, command: &commands::GetLastMessageId) -> Result<()> {
        let Consumer { link, topic } = self.get(command.consumer_id)?;
        let (last, floor) = topic.inspect(|topic| topic.last_message_for(link.id)).await?;
        let on_the_wire = |MessageRef(position, index)| MessageId {
            batch_index: Some(index.map_or(-1, |index| index as i32)),
            partition: topic.name.partition_index().map(|index| index as i32),
            ..position.into()
        };
        link.peer.outbox.send(&commands::GetLastMessageIdResponse {
            last: last.map_or_else(MessageId::none, on_the_wire),
            request_id: command.request_id,
            mark_delete: MessageId::new(id_before(floor)),
        });
        Ok(())
    }

    pub async fn stats(&self, command: &commands::ConsumerStats) -> commands::ConsumerStatsResponse {
        let request_id = command.request_id;
        let stats = match self.get(command.consumer_id) {
            Ok(Consumer { link, topic }) => topic.inspect(|topic| topic.consumer_stats(link.id)).await,
            Err(refusal) => Err(refusal),
        };
        let (error, message) = error_fields(&stats);
        let Ok((consumer, subscription)) = stats else {
            return commands::ConsumerStatsResponse { request_id, error, message, ..Default::default() };
        };
        commands::ConsumerStatsResponse {
            request_id,
            error,
            message,
            rate_out: consumer.msg_rate_out,
            throughput_out: consumer.msg_throughput_out,
            rate_redeliver: subscription.msg_rate_redeliver,
            name: consumer.consumer_name,
            permits: consumer.available_permits.max(0) as u64,
            unacknowledged: consumer.unacked_messages,
            blocked: consumer.blocked_consumer_on_unacked_msgs,
            address: consumer.address,
            connected_since: consumer.connected_since.to_string(),
            kind: subscription.kind,
            rate_expired: subscription.msg_rate_expired,
            backlog: subscription.msg_backlog,
        }
    }

    pub async fn remove_all(self, departure: Departure) {
        for Consumer { link, topic } in self.by_number.into_values() {
            topic.apply(|topic, cx| topic.remove_consumer(cx, link.id, departure)).await;
        }
    }
}
