//! Whether a consumer may be sent an entry now: permits, its socket, limits and suspicion.

use cursor::Position;

use super::{Consumer, Dispatcher, Progress};
use crate::policy::limit;
use crate::topic::content::Content;

pub(super) struct Gate<'a> {
    content: &'a Content,
    pub progress: &'a Progress,
    consumer_limit: u64,
    is_subscription_full: bool,
}

impl Gate<'_> {
    /// The rest of a chunked message needs no more than this.
    pub fn is_listening(&self, consumer: &Consumer) -> bool {
        consumer.permits > 0 && consumer.link.peer.outbox.has_room(&self.content.waker)
    }

    pub fn admits(&self, consumer: &Consumer, next: Option<Position>, must_be_alone: bool) -> bool {
        self.is_listening(consumer)
            && !self.is_subscription_full
            && consumer.held_messages < self.consumer_limit
            && consumer.alone.is_none()
            && (!must_be_alone || consumer.held.is_empty())
            && self.progress.suspects.allow(next, &consumer.held, || self.content.units(&consumer.held))
    }
}

impl Dispatcher {
    pub(super) fn gate<'a>(&self, content: &'a Content, progress: &'a Progress) -> Gate<'a> {
        let (policies, limited) = (&content.policy.policies, !self.kind.is_ordered());
        let most = |policy: Option<i32>| limit(policy).filter(|_| limited).unwrap_or(u64::MAX);
        let outstanding =
            self.consumers.iter().map(|consumer| consumer.held_messages).sum::<u64>() + progress.failures.resting.len();
        Gate {
            content,
            progress,
            consumer_limit: most(policies.unacknowledged_per_consumer),
            is_subscription_full: outstanding >= most(policies.unacknowledged_per_subscription),
        }
    }
}
