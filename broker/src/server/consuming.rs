//! A connection's consumers.

use std::sync::Arc;

use cursor::PositionSet;

use super::connection::{Connection, check_room, touch};
use crate::broker::Action;
use crate::name::{NAME_BYTES_MAX, check_properties};
use crate::peer::Link;
use crate::refusal::{Refusal, Result};
use crate::topic::{ConsumerRef, SubscribeRequest, Topic, TopicHandle};
use crate::wire::commands::{self, MessageId};

pub(super) struct Subscribed {
    consumer: ConsumerRef,
    topic: Arc<TopicHandle>,
}

/// A run of plain acknowledgements from one consumer, which its topic then takes as one.
#[derive(Default)]
pub(super) struct GatheredAcks {
    consumer_id: u64,
    entries: PositionSet,
}

impl Connection {
    pub(super) fn subscribe(&mut self, command: commands::Subscribe) {
        let request_id = command.request_id;
        if self.consumers.get(&command.consumer_id).is_some_and(|old| !old.consumer.link.is_closed()) {
            return self.peer.outbox.send(&commands::Success { request_id });
        }
        let outcome = self.try_subscribe(command);
        self.answer(request_id, outcome);
    }

    fn try_subscribe(&mut self, command: commands::Subscribe) -> Result<()> {
        check_room(&mut self.consumers, |subscribed| subscribed.consumer.link.is_closed(), "consumers")?;
        check_properties(command.metadata.iter().chain(&command.properties).map(|pair| (&pair.key, &pair.value)))?;
        if command.consumer_name().len() > NAME_BYTES_MAX {
            return Err(Refusal::invalid(format!("a consumer name may have {NAME_BYTES_MAX} bytes")));
        }
        let name = self.permitted_topic(&command.topic, &[Action::Consume])?;
        let topic = self.broker.topic_for_client(&name, command.force_topic_creation.unwrap_or(true))?;
        self.broker.consumer_schema(&topic, command.schema.as_ref())?;
        let link = Link::new(&self.peer, command.consumer_id, self.broker.services.new_id());
        let consumer = ConsumerRef { link: link.clone(), subscription: command.subscription.clone() };
        topic.with(|topic| {
            // Again under the lock: a revocation closes only those who are attached.
            self.broker.authorize(&self.identity, &name.namespace, &[Action::Consume])?;
            topic.subscribe(SubscribeRequest { link, command })
        })?;
        self.consumers.insert(consumer.link.id, Subscribed { consumer, topic });
        Ok(())
    }

    /// Stages an event for a consumer. One for an unknown consumer is dropped, as clients expect.
    fn stage(&mut self, consumer_id: u64, event: impl FnOnce(&mut Topic, &ConsumerRef)) {
        if let Some(Subscribed { consumer, topic }) = self.consumers.get(&consumer_id) {
            topic.stage(|topic| event(topic, consumer));
            touch(&mut self.touched, topic);
        }
    }

    fn request<T>(&self, consumer_id: u64, request: impl FnOnce(&mut Topic, &ConsumerRef) -> Result<T>) -> Result<T> {
        let Subscribed { consumer, topic } =
            self.consumers.get(&consumer_id).ok_or_else(|| Refusal::in_use("Consumer not found"))?;
        topic.with(|topic| request(topic, consumer))
    }

    pub(super) fn flow(&mut self, command: &commands::Flow) {
        self.stage(command.consumer_id, |topic, consumer| topic.flow(consumer, command.permits));
    }

    pub(super) fn acknowledge(&mut self, command: commands::Ack) {
        let is_plain = !command.cumulative
            && command.request_id.is_none()
            && command.transaction_low.is_none()
            && command.ids.iter().all(|id| id.ack_set.is_empty());
        if !is_plain || self.acks.consumer_id != command.consumer_id {
            self.pass_on_acks();
        }
        if is_plain {
            self.acks.consumer_id = command.consumer_id;
            self.acks.entries.extend(command.ids.iter().filter_map(MessageId::position));
        } else if let Some(request_id) =
            command.request_id.filter(|_| !self.consumers.contains_key(&command.consumer_id))
        {
            let commands::Error { error, message, .. } =
                Refusal::no_consumer("Consumer not found").to_error(request_id);
            self.peer.outbox.send(&commands::AckResponse {
                consumer_id: command.consumer_id,
                error: Some(error),
                message: Some(message),
                request_id,
            });
        } else {
            self.stage(command.consumer_id, |topic, consumer| topic.acknowledge(consumer, &command));
        }
    }

    pub(super) fn pass_on_acks(&mut self) {
        if !self.acks.entries.is_empty() {
            let entries = std::mem::take(&mut self.acks.entries);
            self.stage(self.acks.consumer_id, |topic, consumer| topic.acknowledge_entries(consumer, &entries));
        }
    }

    pub(super) fn redeliver(&mut self, command: &commands::Redeliver) {
        self.stage(command.consumer_id, |topic, consumer| topic.redeliver(consumer, command));
    }

    pub(super) fn close_consumer(&mut self, command: &commands::CloseConsumer) {
        match self.consumers.remove(&command.consumer_id) {
            Some(Subscribed { consumer, topic }) => {
                topic.with(|topic| topic.consumer_leaves(&consumer, false, Some(command.request_id)))
            }
            None => self.peer.outbox.send(&commands::Success { request_id: command.request_id }),
        }
    }

    pub(super) fn unsubscribe(&mut self, command: &commands::Unsubscribe) {
        let outcome = self.request(command.consumer_id, |topic, consumer| topic.unsubscribe(consumer, command));
        self.answer(command.request_id, outcome);
    }

    pub(super) fn seek(&mut self, command: &commands::Seek) {
        self.answer(
            command.request_id,
            self.request(command.consumer_id, |topic, consumer| topic.seek(consumer, command)),
        );
    }

    pub(super) fn last_message_id(&mut self, command: &commands::GetLastMessageId) {
        let reply =
            self.request(command.consumer_id, |topic, consumer| topic.last_message_id(consumer, command.request_id));
        self.answer(command.request_id, reply.map(|reply| self.peer.outbox.send(&reply)));
    }

    pub(super) fn consumer_stats(&mut self, command: &commands::ConsumerStats) {
        let request_id = command.request_id;
        let reply = self.request(command.consumer_id, |topic, consumer| topic.consumer_stats(consumer, request_id));
        let refused = |refusal: Refusal| commands::ConsumerStatsResponse {
            request_id,
            error: Some(refusal.code as i32),
            message: Some(refusal.reason),
            ..Default::default()
        };
        self.peer.outbox.send(&reply.unwrap_or_else(refused));
    }

    /// `is_suspect` unless the broker itself ended the connection for a reason of its own.
    pub(super) fn drop_consumers(&mut self, is_suspect: bool) {
        for Subscribed { consumer, topic } in std::mem::take(&mut self.consumers).into_values() {
            topic.with(|topic| topic.consumer_leaves(&consumer, is_suspect, None));
        }
    }
}
