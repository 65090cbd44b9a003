//! Backlog quota: a limit on a topic's largest backlog, by bytes or by age.

use super::Topic;
use crate::clock::Deadline;
use crate::policy::QuotaAction;
use crate::refusal::Refusal;
use crate::storage::Entries;

#[derive(Default)]
pub(super) struct QuotaState {
    /// When the oldest message in any backlog was born, as of the last look.
    oldest_birth: Option<u64>,
}

/// Whether the topic can take another message.
pub(super) enum Verdict {
    Accept,
    Hold(Refusal),
    Refuse(Refusal),
}

impl Topic {
    /// `delayed` says whether the message is for later.
    pub(super) fn quota_verdict(&mut self, delayed: bool) -> Verdict {
        if self.name.persistent && self.content.store().is_full() {
            return Verdict::Refuse(Refusal::quota("disk full: the broker takes messages again once space is freed"));
        }
        let policies = &self.content.policy.policies;
        let (by_size, by_age) = (policies.size_limit(), policies.age_limit_ms());
        let mut exceeded = None;
        match by_size {
            Some((limit, QuotaAction::Evict))
                if delayed && self.content.schedule.waiting_size().bytes + self.inflow.delayed_bytes >= limit =>
            {
                exceeded = Some((QuotaAction::Refuse, format!("its scheduled messages have reached {limit} bytes")));
            }
            Some((_, QuotaAction::Evict)) | None => {}
            Some((limit, action)) => {
                // Held dead letters are a backlog too, of whoever is to deal with them.
                let letters =
                    (!self.record.origins.is_empty()).then(|| self.content.size_of(self.letters.held()).bytes);
                let largest = self
                    .durable_subscriptions()
                    .map(|subscription| subscription.backlog().bytes)
                    .chain(letters)
                    .max()
                    .map(|bytes| bytes + self.inflow.bytes);
                exceeded = largest
                    .filter(|&bytes| bytes >= limit.max(1))
                    .map(|_| (action, format!("its backlog has reached {limit} bytes")));
            }
        }
        if let Some((limit, action)) = by_age.filter(|&(_, action)| action != QuotaAction::Evict) {
            let is_over = |topic: &Topic| {
                topic.quota.oldest_birth.is_some_and(|born| topic.content.now.wall.saturating_sub(born) > limit)
            };
            if is_over(self) {
                self.find_oldest();
            }
            if is_over(self) && exceeded.as_ref().is_none_or(|(action, _)| *action == QuotaAction::Hold) {
                exceeded = Some((action, format!("its backlog is older than {} s", limit / 1000)));
            }
        }
        let refusal = |why: String| Refusal::quota(format!("backlog quota exceeded on {}: {why}", self.name));
        match exceeded {
            None => Verdict::Accept,
            Some((QuotaAction::Hold, why)) => Verdict::Hold(refusal(why)),
            Some((_, why)) => Verdict::Refuse(refusal(why)),
        }
    }

    /// When the oldest message in any backlog was born, and whose backlog that is.
    pub(super) fn oldest_in_backlog(&self) -> Option<(u64, &str)> {
        let content = &self.content;
        let births = self.durable_subscriptions().filter_map(|subscription| {
            Some((content.first_birth(&subscription.unacknowledged(content))?, subscription.name()))
        });
        births.min()
    }

    fn find_oldest(&mut self) {
        self.quota.oldest_birth = self.oldest_in_backlog().map(|(born, _)| born);
    }

    /// Evicts by size. Messages that are not due are left, and have a limit of their own.
    pub(super) fn enforce_size_quota(&mut self) {
        let content = &self.content;
        let Some((limit, QuotaAction::Evict)) = content.policy.policies.size_limit() else { return };
        for subscription in self
            .subscriptions
            .values_mut()
            .filter(|subscription| subscription.is_durable() && subscription.backlog().bytes > limit)
        {
            let excess = subscription
                .backlog()
                .bytes
                .saturating_sub(subscription.waiting_size(content).bytes)
                .saturating_sub(limit);
            if excess > 0 {
                let mut evictable = subscription.unacknowledged(content) - content.schedule.waiting();
                // The newest may overshoot, or a message larger than the quota would reach nobody.
                evictable -= &content.whole_messages(&evictable.last().into_iter().collect());
                subscription
                    .evict(content, &content.whole_messages(&content.oldest(&evictable, excess, |size| size.bytes)));
            }
        }
    }

    pub(super) fn enforce_age_quota(&mut self, deadline: &mut Deadline) {
        let content = &self.content;
        match content.policy.policies.age_limit_ms() {
            None => {}
            Some((limit, QuotaAction::Evict)) => {
                for subscription in self.subscriptions.values_mut().filter(|subscription| subscription.is_durable()) {
                    let aged = content.older_than(&subscription.unacknowledged(content), limit);
                    deadline.at_wall(aged.next_birth.map(|born| born.saturating_add(limit)));
                    subscription.evict(content, &content.whole_messages(&aged.old));
                }
            }
            Some(_) => self.find_oldest(),
        }
    }
}
