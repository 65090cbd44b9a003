//! The two dispatch rates: a subscription's own, and the one that all subscriptions of a topic share.

use std::collections::{BTreeSet, VecDeque};

use super::throttle::Throttle;
use crate::model::ids::SubscriptionId;
use crate::model::policy::{DispatchRate, Policies};
use crate::model::time::{Now, Steady};
use crate::topic::meter::Meter;

/// The shared rate. Subscriptions that it has stopped go on in turns, so that one with a large backlog starves no other.
#[derive(Default)]
pub struct TopicDispatch {
    throttle: Throttle,
    line: VecDeque<SubscriptionId>,
    in_line: BTreeSet<SubscriptionId>,
    turn: Option<SubscriptionId>,
}

impl TopicDispatch {
    pub fn apply_policy(&mut self, policies: &Policies) {
        self.throttle.set_rate(policies.dispatch_rate.and_then(DispatchRate::rate));
    }

    /// When the first in line may go on.
    pub fn next_turn(&self, now: Steady) -> Option<Steady> {
        (!self.line.is_empty()).then(|| self.throttle.closed_until(now).unwrap_or(now))
    }

    /// The subscription that has to be run now. Its turn lasts until [`TopicDispatch::end_turn`].
    pub fn begin_turn(&mut self, now: Steady) -> Option<SubscriptionId> {
        if self.next_turn(now)? > now || self.turn.is_some() {
            return None;
        }
        self.turn = self.line.pop_front();
        self.turn.inspect(|id| _ = self.in_line.remove(id))
    }

    pub fn end_turn(&mut self, id: SubscriptionId) {
        self.turn.take_if(|turn| *turn == id);
    }

    fn allow(&mut self, id: SubscriptionId, now: Steady) -> bool {
        let is_next = self.turn.map_or(self.line.is_empty(), |turn| turn == id);
        let is_allowed = is_next && self.throttle.closed_until(now).is_none();
        if !is_allowed && self.in_line.insert(id) {
            self.line.push_back(id);
        }
        is_allowed
    }
}

/// Both rates, for one run of one subscription.
pub struct DispatchThrottles<'a> {
    id: SubscriptionId,
    own: &'a mut Throttle,
    shared: &'a mut TopicDispatch,
    /// Set if its own rate has stopped it. For the shared one, the topic runs it again.
    pub retry_at: Option<Steady>,
    pub has_stopped: bool,
}

impl<'a> DispatchThrottles<'a> {
    pub fn new(
        id: SubscriptionId,
        own: &'a mut Throttle,
        shared: &'a mut TopicDispatch,
        published: &Meter,
        now: Now,
    ) -> DispatchThrottles<'a> {
        own.follow(|| published.rates(now));
        shared.throttle.follow(|| published.rates(now));
        DispatchThrottles { id, own, shared, retry_at: None, has_stopped: false }
    }

    pub fn allow(&mut self, now: Steady) -> bool {
        self.retry_at = self.own.closed_until(now);
        self.has_stopped = self.retry_at.is_some() || !self.shared.allow(self.id, now);
        !self.has_stopped
    }

    pub fn take(&mut self, now: Steady, messages: u64, bytes: u64) {
        self.own.take(now, messages, bytes);
        self.shared.throttle.take(now, messages, bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subscriptions_that_always_want_more_get_equal_shares() {
        let dispatch_rate = Some(DispatchRate { messages: 30, ..DispatchRate::default() });
        let (mut shared, mut sent) = (TopicDispatch::default(), [0; 3]);
        shared.apply_policy(&Policies { dispatch_rate, ..Policies::default() });
        for now in (0..=10_000).map(Steady) {
            // The first is run for other reasons too, and always before the one whose turn it is.
            let turn = shared.begin_turn(now);
            for id in [SubscriptionId(0)].into_iter().chain(turn).chain([1, 2].map(SubscriptionId)) {
                while shared.allow(id, now) {
                    shared.throttle.take(now, 1, 0);
                    sent[id.0 as usize] += 1;
                }
                shared.end_turn(id);
            }
        }
        assert_eq!(sent, [130, 100, 100]);
    }
}
