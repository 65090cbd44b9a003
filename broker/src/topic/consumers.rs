//! What consumers ask of a topic over the wire.

use std::sync::Arc;

use bytes::Bytes;
use cursor::{AckSet, Position, PositionSet};
use ledger::{ReadError, Row};

use super::control::Start;
use super::subscription::{Consumer, Subscription};
use super::{Purpose, Topic, no_subscription};
use crate::name::check_subscription;
use crate::peer::Link;
use crate::policy::limit;
use crate::refusal::{Refusal, Result};
use crate::storage::{Entries, RowExt, tags};
use crate::wire::commands::{self, EARLIEST, MessageId};
use crate::wire::{SubscriptionType, id_before, position_after, position_from};

pub struct SubscribeRequest {
    pub link: Arc<Link>,
    pub command: commands::Subscribe,
}

/// Names a consumer to its topic.
pub struct ConsumerRef {
    pub link: Arc<Link>,
    pub subscription: String,
}

impl Topic {
    /// On success the reply is on its way.
    pub fn subscribe(&mut self, SubscribeRequest { link, command }: SubscribeRequest) -> Result<()> {
        self.check_exists()?;
        let name = &command.subscription;
        check_subscription(name)?;
        let kind =
            SubscriptionType::from_wire(command.kind).ok_or_else(|| Refusal::invalid("unknown subscription type"))?;
        if command.replicate_state() {
            return Err(Refusal::unsupported("replicated subscriptions are not supported: Ebbline is a single broker"));
        }
        if command.read_compacted() && !(kind.is_ordered() && self.name.persistent) {
            return Err(Refusal::invalid(
                "readCompacted needs an Exclusive or Failover subscription on a persistent topic",
            ));
        }
        let metadata = command.metadata.iter().flat_map(|pair| [&pair.key, &pair.value]);
        self.content.services.settings.restrictions.check_consumer_metadata(metadata)?;
        self.check_room_for_consumer(&link, kind)?;
        let policies = &self.content.policy.policies;
        let consumer = Consumer::new(&self.content, link.clone(), &command)?;
        let durable = command.durable.unwrap_or(true) && self.name.persistent;
        match self.subscriptions.get(name) {
            Some(existing) if existing.is_durable() != durable => {
                let is = if durable { "not durable" } else { "durable" };
                return Err(Refusal::invalid(format!("a subscription named {name:?} exists, and is {is}")));
            }
            Some(_) => {}
            None if durable && policies.subscription_creation.is_some_and(|creation| !creation.allowed) => {
                return Err(no_subscription(&self.name, name));
            }
            None => self.add_subscription(
                name,
                self.first_position(&command, durable),
                durable,
                commands::to_map(command.properties.clone()),
                None,
            )?,
        }
        let subscription = self.subscriptions.get_mut(name).ok_or_else(|| no_subscription(&self.name, name))?;
        let start = command.start.as_ref().and_then(MessageId::position).filter(|_| !durable);
        subscription.attach(&self.content, kind, consumer, start, &mut self.pipeline.writer)?;
        // It may have given the topic its schema.
        self.pipeline.writer.depend_on(self.content.services.catalogue.last_change());
        self.pipeline.reply(&link.peer, &commands::Success { request_id: command.request_id });
        Ok(())
    }

    fn check_room_for_consumer(&self, link: &Link, kind: SubscriptionType) -> Result<()> {
        let restrictions = &self.content.services.settings.restrictions;
        if !restrictions.subscription_types[kind as usize] {
            return Err(Refusal::precondition(format!("this broker does not allow {kind} subscriptions")));
        }
        let consumers = || self.subscriptions.values().flat_map(|subscription| subscription.consumers());
        if let Some(most) = limit(self.content.policy.policies.consumers_per_topic)
            && consumers().count() as u64 >= most
        {
            return Err(Refusal::consumer_busy(format!("{} has reached its limit of {most} consumers", self.name)));
        }
        if let Some(most) = restrictions.consumers_per_host
            && consumers().filter(|other| other.host() == link.peer.host()).count() >= most
        {
            return Err(Refusal::consumer_busy(format!("{} takes {most} consumers from one address", self.name)));
        }
        Ok(())
    }

    /// Whether nobody has relied on the topic's having no schema.
    pub fn is_unused_without_schema(&self) -> bool {
        let mut consumers = self.subscriptions.values().flat_map(|subscription| subscription.consumers());
        self.content.stored.is_empty() && self.producers.len() == 0 && consumers.all(Consumer::takes_any_schema)
    }

    fn first_position(&self, command: &commands::Subscribe, durable: bool) -> Start {
        match &command.start {
            _ if command.rollback_seconds() > 0 => Start::PublishedAt(
                self.content.now.wall.saturating_sub(command.rollback_seconds().saturating_mul(1000)),
            ),
            Some(id) if !durable => Start::At(position_from(id.ledger, id.entry)),
            _ if command.initial_position() == EARLIEST => Start::At(Position::MIN),
            _ => Start::At(Position::MAX),
        }
    }

    /// The subscription, while the consumer is attached to it.
    fn attached<'a>(
        subscriptions: &'a mut super::Subscriptions,
        consumer: &ConsumerRef,
    ) -> Result<&'a mut Subscription> {
        let subscription = subscriptions.get_mut(&consumer.subscription).filter(|_| !consumer.link.is_closed());
        subscription.map(Box::as_mut).ok_or_else(|| Refusal::in_use("the consumer is closed"))
    }

    pub fn flow(&mut self, consumer: &ConsumerRef, permits: u32) {
        if let Ok(subscription) = Topic::attached(&mut self.subscriptions, consumer) {
            subscription.grant(consumer.link.key, permits, self.content.now);
        }
    }

    /// Takes acknowledgements of whole entries, which is what most are.
    pub fn acknowledge_entries(&mut self, consumer: &ConsumerRef, entries: &PositionSet) {
        if let Ok(subscription) = Topic::attached(&mut self.subscriptions, consumer) {
            subscription.consumer_acknowledges(&self.content, consumer.link.key, entries);
            // A reader's client acknowledges by itself, and looking at a letter does not deal with it.
            if subscription.is_durable() {
                self.free_letters(entries);
            }
        }
    }

    pub fn acknowledge(&mut self, consumer: &ConsumerRef, command: &commands::Ack) {
        let outcome = self.apply_acknowledgement(consumer, command);
        if let Some(request_id) = command.request_id {
            let (error, message) = outcome.err().map(|refusal| (refusal.code as i32, refusal.reason)).unzip();
            if let Ok(subscription) = Topic::attached(&mut self.subscriptions, consumer) {
                subscription.save_soon();
            }
            self.answers.push((
                consumer.link.peer.clone(),
                commands::AckResponse { consumer_id: consumer.link.id, error, message, request_id },
            ));
        }
    }

    fn apply_acknowledgement(&mut self, consumer: &ConsumerRef, command: &commands::Ack) -> Result<()> {
        if command.transaction_low() != 0 || command.transaction_high() != 0 {
            return Err(Refusal::unsupported("transactions are not supported"));
        }
        let subscription = Topic::attached(&mut self.subscriptions, consumer)?;
        let mut whole = PositionSet::default();
        if command.cumulative {
            let ([id], true) = (&command.ids[..], subscription.is_ordered()) else {
                return Err(Refusal::invalid(
                    "a cumulative acknowledgement has one id, and needs an Exclusive or Failover subscription",
                ));
            };
            let end = if id.ack_set.is_empty() {
                position_after(id.ledger, id.entry)
            } else {
                position_from(id.ledger, id.entry)
            };
            whole = subscription.covered_by_cumulative(&self.content, end);
        } else {
            whole.extend(command.ids.iter().filter(|id| id.ack_set.is_empty()).filter_map(MessageId::position));
        }
        self.acknowledge_entries(consumer, &whole);
        for id in command.ids.iter().filter(|id| !id.ack_set.is_empty()) {
            let Some(row) = id
                .position()
                .filter(|&position| self.content.stored.contains(position))
                .and_then(|position| self.content.row_at(position))
            else {
                continue;
            };
            let remaining = AckSet::from_words(id.ack_set.iter().copied(), row.messages());
            let subscription = Topic::attached(&mut self.subscriptions, consumer)?;
            subscription.consumer_acknowledges_in_batch(&self.content, consumer.link.key, &row, &remaining);
            if subscription.is_durable() {
                self.free_letters_in_batch(&row, &remaining);
            }
        }
        Ok(())
    }

    pub fn redeliver(&mut self, consumer: &ConsumerRef, command: &commands::Redeliver) {
        if let Ok(subscription) = Topic::attached(&mut self.subscriptions, consumer) {
            let named = (!command.ids.is_empty()).then(|| command.ids.iter().filter_map(MessageId::position).collect());
            subscription.redeliver(&self.content, consumer.link.key, named, command.epoch);
        }
    }

    /// Detaches a consumer whose connection `dropped`, or that was closed, perhaps by this request.
    pub fn consumer_leaves(&mut self, consumer: &ConsumerRef, dropped: bool, close_request: Option<u64>) {
        if let Ok(subscription) = Topic::attached(&mut self.subscriptions, consumer) {
            subscription.detach(&self.content, consumer.link.key, dropped);
            subscription.save(&mut self.pipeline.writer);
            self.sweep.wanted = true;
            if subscription.is_abandoned(&self.content) {
                self.remove_subscription(&consumer.subscription);
            }
        }
        close_request
            .into_iter()
            .for_each(|request_id| self.pipeline.reply(&consumer.link.peer, &commands::Success { request_id }));
    }

    pub fn unsubscribe(&mut self, consumer: &ConsumerRef, command: &commands::Unsubscribe) -> Result<()> {
        let subscription = Topic::attached(&mut self.subscriptions, consumer)?;
        if subscription.consumers().len() > 1 && !command.force() {
            return Err(Refusal::in_use("the subscription has other consumers"));
        }
        subscription.detach(&self.content, consumer.link.key, false);
        self.remove_subscription(&consumer.subscription);
        self.pipeline.reply(&consumer.link.peer, &commands::Success { request_id: command.request_id });
        Ok(())
    }

    pub fn seek(&mut self, consumer: &ConsumerRef, command: &commands::Seek) -> Result<()> {
        Topic::attached(&mut self.subscriptions, consumer)?;
        let id = command.id.as_ref().map(|id| id.first_chunk.as_deref().unwrap_or(id));
        let start = match (id, command.publish_time) {
            (Some(id), _) => Start::At(position_from(id.ledger, id.entry)),
            (None, Some(time)) => Start::PublishedAt((time as i64).max(0) as u64),
            (None, None) => return Err(Refusal::invalid("a seek needs a message id or a time")),
        };
        self.reset_cursor(&consumer.subscription, start, id.map_or(&[], |id| &id.ack_set))?;
        self.pipeline.reply(&consumer.link.peer, &commands::Success { request_id: command.request_id });
        Ok(())
    }

    /// The last message that would be delivered to a subscription with this `audience`.
    pub fn last_id(&self, audience: u64, compacted: bool) -> MessageId {
        let content = &self.content;
        let mut visible = if compacted { content.compaction.visible(&content.stored) } else { content.stored.clone() };
        visible -= &content.for_others(&visible, audience);
        let Some(row) = visible.last().and_then(|last| content.row_at(last)) else { return MessageId::none() };
        let kept = content.compaction.kept_in_batch(row.at()).filter(|_| compacted);
        let index = kept.and_then(|kept| kept.indexes().last()).unwrap_or(row.messages() - 1);
        let batch_index = Some(if row.tags[tags::BATCH] != 0 { index as i32 } else { -1 });
        MessageId { batch_index, partition: content.partition.map(|index| index as i32), ..row.at().into() }
    }

    pub fn last_message_id(
        &mut self,
        consumer: &ConsumerRef,
        request_id: u64,
    ) -> Result<commands::GetLastMessageIdResponse> {
        let subscription = Topic::attached(&mut self.subscriptions, consumer)?;
        let (audience, compacted, floor) =
            (subscription.audience(), subscription.reads_compacted(), subscription.cursor().floor());
        Ok(commands::GetLastMessageIdResponse {
            last: self.last_id(audience, compacted),
            request_id,
            mark_delete: MessageId::new(id_before(floor)),
        })
    }

    pub fn consumer_stats(
        &mut self,
        consumer: &ConsumerRef,
        request_id: u64,
    ) -> Result<commands::ConsumerStatsResponse> {
        let stats = Topic::attached(&mut self.subscriptions, consumer)?.consumer_stats(
            &self.content,
            consumer.link.key,
            request_id,
        );
        stats.ok_or_else(|| Refusal::no_consumer("the consumer is closed"))
    }

    /// Takes the payloads that a [`Chore::Read`](super::Chore) asked for.
    pub fn finish_reading(
        &mut self,
        subscription: &str,
        purpose: Purpose,
        rows: &[Row],
        payloads: Vec<Result<Bytes, ReadError>>,
    ) {
        if let Some(subscription) = self.subscriptions.get_mut(subscription) {
            subscription.finish_reading(&self.content, purpose, rows, payloads);
        }
    }
}
