//! Consumers joining and leaving a subscription, and how long one lives without any.

use cursor::{Position, PositionSet};

use super::failures::Reason;
use super::{Consumer, Dispatcher, Subscription};
use crate::clock::{Deadline, Now};
use crate::policy::limit;
use crate::refusal::{Refusal, Result};
use crate::storage::writer::Writer;
use crate::topic::Pipeline;
use crate::topic::content::Content;
use crate::wire::SubscriptionType;
use crate::wire::commands::{CloseConsumer, NO_REQUEST};

/// How long a reader keeps its place for a consumer that the broker itself has closed.
const READER_RETURN_MS: u64 = 60_000;
const CONSUMERS_MAX: u64 = 10_000;

impl Subscription {
    pub fn consumers(&self) -> &[Consumer] {
        self.dispatcher.as_ref().map_or(&[], Dispatcher::consumers)
    }

    pub fn is_ordered(&self) -> bool {
        self.last_kind.is_some_and(SubscriptionType::is_ordered)
    }

    pub fn reads_compacted(&self) -> bool {
        !self.consumers().is_empty() && self.consumers().iter().all(|consumer| consumer.reads_compacted)
    }

    /// `start` is the entry that a reader named.
    pub fn attach(
        &mut self,
        content: &Content,
        kind: SubscriptionType,
        mut consumer: Consumer,
        start: Option<Position>,
        writer: &mut Writer,
    ) -> Result<()> {
        let (name, connected) = (&self.name, self.dispatcher.as_ref().map(|dispatcher| dispatcher.kind));
        if let Some(fixed) = self.record.kind.filter(|&fixed| fixed != kind) {
            return Err(Refusal::invalid(format!(
                "subscription {name:?} was created as {fixed}, so its consumers cannot be {kind}"
            )));
        }
        match connected {
            Some(other) if other != kind => {
                return Err(Refusal::consumer_busy(format!("subscription {name:?} has {other} consumers")));
            }
            Some(SubscriptionType::Exclusive) => {
                return Err(Refusal::consumer_busy(format!(
                    "subscription {name:?} already has its Exclusive consumer"
                )));
            }
            _ => {}
        }
        let most =
            limit(content.policy.policies.consumers_per_subscription).unwrap_or(CONSUMERS_MAX).min(CONSUMERS_MAX);
        if self.consumers().len() as u64 >= most {
            return Err(Refusal::consumer_busy(format!(
                "subscription {name:?} has reached its limit of {most} consumers"
            )));
        }
        let progress = &self.progress;
        consumer.free_entry = start.or(self.awaited_until.map(|_| progress.cursor.floor()));
        match &mut self.dispatcher {
            Some(dispatcher) => dispatcher.join(content, progress, consumer)?,
            None => self.dispatcher = Some(Dispatcher::new(content, progress, kind, consumer)),
        }
        (self.last_kind, self.awaited_until) = (Some(kind), None);
        self.skip_superseded(content);
        if self.record.idle_since.take().is_some() | self.note_version(content) {
            self.save_record(content, writer);
        }
        Ok(())
    }

    pub fn grant(&mut self, key: u64, permits: u32, now: Now) {
        if let Some(consumer) = self.dispatcher.as_mut().and_then(|dispatcher| dispatcher.consumer_mut(key)) {
            consumer.permits = consumer.permits.saturating_add(permits.into());
            consumer.last_flow = now.wall;
        }
    }

    /// Under a dead-letter policy, what a consumer held when its connection `dropped` is suspect.
    pub fn detach(&mut self, content: &Content, key: u64, dropped: bool) {
        let Some(consumer) = self.dispatcher.as_mut().and_then(|dispatcher| dispatcher.consumer_mut(key)) else {
            return;
        };
        consumer.link.close();
        let (held, mut guilty) = (consumer.held.clone(), PositionSet::default());
        if dropped && self.letter_policy().is_some() && !held.is_empty() {
            self.progress.suspects.dropped(&(held.clone() - &content.later_chunks), content.now);
            if content.units(&held) == 1 {
                guilty = held.clone();
            }
        }
        self.take_back(content, &held, &guilty, Reason::ConsumerCrash, true);
        if self.dispatcher.take_if(|dispatcher| dispatcher.leave(content, &self.progress, key)).is_some() {
            self.note_idle(content);
        }
    }

    /// Lets go of every consumer without charging any.
    pub fn detach_all(&mut self, content: &Content) -> Vec<Consumer> {
        let consumers = self.dispatcher.take().map(Dispatcher::into_consumers).unwrap_or_default();
        consumers.iter().for_each(|consumer| consumer.link.close());
        if !consumers.is_empty() {
            self.note_idle(content);
            self.awaited_until = Some(content.now.steady + READER_RETURN_MS);
        }
        consumers
    }

    /// Makes every consumer's client subscribe again.
    pub(in crate::topic) fn close_consumers(&mut self, content: &Content, pipeline: &mut Pipeline) {
        for consumer in self.detach_all(content) {
            pipeline
                .reply(&consumer.link.peer, &CloseConsumer { consumer_id: consumer.link.id, request_id: NO_REQUEST });
        }
    }

    fn note_idle(&mut self, content: &Content) {
        self.record.idle_since = Some(content.now.wall);
        self.store_record(content);
    }

    /// When the subscription is to be deleted, given how long a durable one may be idle.
    pub fn end_of_life(&self, now: Now, lifetime_ms: Option<u64>) -> Deadline {
        let mut end = Deadline::default();
        match self.record.idle_since {
            Some(since) if self.is_durable() => end.at_wall(lifetime_ms.map(|lifetime| since.saturating_add(lifetime))),
            Some(_) => end.at_steady(now, self.awaited_until.unwrap_or(0)),
            None => {}
        }
        end
    }

    pub fn is_abandoned(&self, content: &Content) -> bool {
        self.end_of_life(content.now, None).has_passed(content.now)
    }
}
