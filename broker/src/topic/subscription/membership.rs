//! Consumers joining and leaving a subscription, and how long one lives without any.

use cursor::{Position, PositionSet};

use super::failures::Reason;
use super::idleness::Idleness;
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

/// Where a subscription that is not durable goes on when the consumer that the broker closed is back.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::topic) enum Resume {
    /// The cursor was moved on purpose, and the client's idea of its place is out of date.
    AtCursor,
    /// The client knows best what it has read, since it need not acknowledge any of it.
    WhereClientSays,
}

#[derive(Clone, Copy)]
pub(super) struct Reconnection {
    /// On the steady clock.
    until: u64,
    resume: Resume,
}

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
        let follows_client = self.reconnection.is_some_and(|expected| expected.resume == Resume::WhereClientSays);
        // "Latest" names no place: the cursor knows what was the latest when the reader began.
        if let Some(start) = start.filter(|&start| follows_client && start < content.end) {
            self.move_to(content, start);
        }
        let progress = &self.progress;
        consumer.free_entry = start.or(self.reconnection.map(|_| progress.cursor.floor()));
        match &mut self.dispatcher {
            Some(dispatcher) => dispatcher.join(content, progress, consumer)?,
            None => self.dispatcher = Some(Dispatcher::new(content, progress, kind, consumer)),
        }
        (self.last_kind, self.reconnection) = (Some(kind), None);
        self.idleness.end();
        self.skip_superseded(content);
        let had_idle_time = std::mem::take(&mut self.record.idle_ms) > 0;
        let has_new_version = self.note_version(content);
        if had_idle_time || has_new_version {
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
            self.idleness = Idleness::new(content.now, 0);
        }
    }

    /// Lets go of every consumer without charging any.
    pub fn detach_all(&mut self, content: &Content) -> Vec<Consumer> {
        let consumers = self.dispatcher.take().map(Dispatcher::into_consumers).unwrap_or_default();
        consumers.iter().for_each(|consumer| consumer.link.close());
        if !consumers.is_empty() {
            self.idleness = Idleness::new(content.now, 0);
        }
        consumers
    }

    /// Makes every consumer's client subscribe again.
    pub(in crate::topic) fn close_consumers(&mut self, content: &Content, pipeline: &mut Pipeline, resume: Resume) {
        let consumers = self.detach_all(content);
        if !consumers.is_empty() {
            // One of several cannot speak for the others.
            let resume = if consumers.len() == 1 { resume } else { Resume::AtCursor };
            self.reconnection = Some(Reconnection { until: content.now.steady + READER_RETURN_MS, resume });
        } else if let Some(expected) = &mut self.reconnection
            && resume == Resume::AtCursor
        {
            expected.resume = resume;
        }
        for consumer in consumers {
            pipeline
                .reply(&consumer.link.peer, &CloseConsumer { consumer_id: consumer.link.id, request_id: NO_REQUEST });
        }
    }

    /// When the subscription is to be deleted, on the steady clock.
    pub fn end_of_life(&self, content: &Content) -> Option<u64> {
        if self.is_durable() {
            self.idleness.reaches(content.policy.policies.subscription_lifetime_ms()?)
        } else {
            self.consumers().is_empty().then(|| self.reconnection.map_or(0, |expected| expected.until))
        }
    }

    pub fn is_abandoned(&self, content: &Content) -> bool {
        self.end_of_life(content).is_some_and(|end| end <= content.now.steady)
    }

    /// Stores the idle time now and then, so that crashes cannot put expiry off for ever.
    pub fn save_idle_time_if_due(&mut self, content: &Content, deadline: &mut Deadline) {
        let Some(lifetime) = content.policy.policies.subscription_lifetime_ms() else { return };
        if self.idleness.next_save(self.record.idle_ms, lifetime).is_some_and(|due| due <= content.now.steady) {
            self.save_idle_time(content);
        }
        deadline.at_steady(content.now, self.idleness.next_save(self.record.idle_ms, lifetime));
    }

    pub fn save_idle_time(&mut self, content: &Content) {
        let expires = content.policy.policies.subscription_lifetime_ms().is_some();
        if let Some(elapsed) = self.idleness.elapsed_ms(content.now).filter(|_| expires) {
            self.record.idle_ms = elapsed;
            self.store_record(content);
        }
    }
}
