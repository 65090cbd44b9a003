//! Where each unacknowledged entry of a subscription with consumers is.
//!
//! An entry is in exactly one place: in the queue, parked for one consumer, or held by one. Or else the
//! subscription keeps it out, because it is backing off or has to leave.

use cursor::{Cursor, Position, PositionSet};

use super::consumer::Consumer;
use super::consumers::{Consumers, LetGo, Limits};
use super::queue::Queue;
use super::read_ahead::ReadAhead;
use super::routing::{Regrouping, Router, router_for};
use crate::model::ids::{LinkId, SubscriptionId};
use crate::model::policy::{DeadLetterPolicy, limit};
use crate::model::subscription_type::SubscriptionType;
use crate::model::time::Steady;
use crate::topic::effect::Effects;
use crate::topic::policy::delay::is_held_back;
use crate::topic::view::View;

/// After a failover from a consumer that is still there, its last acknowledgements get this long.
const FAILOVER_PAUSE_MS: u64 = 300;

pub struct Dispatcher {
    pub kind: SubscriptionType,
    pub consumers: Consumers,
    pub router: Box<dyn Router>,
    pub queue: Queue,
    pub read_ahead: ReadAhead,
    /// The highest entry sent, and the held delayed ones that went out after a higher one.
    pub highest_sent: Position,
    pub sent_late: PositionSet,
    pub paused_until: Steady,
    pub waits_for_index: bool,
    /// The last run ended only because it had been long enough.
    pub was_cut_short: bool,
    /// The messages and bytes of the last entry sent: a guess at how many the consumers can take.
    pub last_sent: (u32, usize),
}

impl Dispatcher {
    pub fn new(view: &View, subscription: SubscriptionId, kind: SubscriptionType) -> Dispatcher {
        Dispatcher {
            kind,
            consumers: Consumers::default(),
            router: router_for(kind, view.name.partition_index()),
            queue: Queue::default(),
            read_ahead: ReadAhead::new(subscription),
            highest_sent: Position::MIN,
            sent_late: PositionSet::default(),
            paused_until: Steady(0),
            waits_for_index: false,
            was_cut_short: false,
            last_sent: (1, 1),
        }
    }

    /// Starts over under the policies in force. `deliverable` is all that it is to keep track of.
    pub fn rebuild(
        &mut self,
        view: &View,
        deliverable: PositionSet,
        is_durable: bool,
        letters: Option<&DeadLetterPolicy>,
    ) {
        let (policies, is_limited) = (view.policies(), !self.kind.is_ordered());
        self.consumers.remove_parked(view, &self.consumers.parked().clone());
        self.queue.rebuild(view, deliverable - self.consumers.held(), is_held_back(policies, self.kind, is_durable));
        let limits = Limits {
            per_consumer: limit(policies.unacknowledged_per_consumer).filter(|_| is_limited),
            per_subscription: limit(policies.unacknowledged_per_subscription).filter(|_| is_limited),
            ack_timeout_ms: letters.and_then(|policy| policy.ack_timeout_ms),
        };
        self.consumers.set_limits(limits, view.now);
    }

    pub fn queue_again(&mut self, entries: &PositionSet) {
        self.queue.add_again(entries, self.kind == SubscriptionType::Shared);
    }

    /// Takes entries out of wherever they are.
    pub fn remove(&mut self, view: &View, cursor: &Cursor, entries: &PositionSet, why: LetGo) {
        let held = self.consumers.let_go(view, cursor, entries, why);
        if held.len() < entries.len() {
            self.consumers.remove_parked(view, entries);
            self.queue.remove(entries);
            self.read_ahead.forget(entries);
        }
        self.sent_late -= &held;
        let unblocked = self.router.let_go(&held);
        if view.chunks().is_empty() {
            self.queue.unblock(view, &unblocked);
        } else {
            self.queue.unblock_all(view);
        }
    }

    pub fn join(&mut self, view: &View, cursor: &Cursor, consumer: Consumer, effects: &mut Effects) {
        let link = consumer.link();
        self.consumers.add(consumer);
        let regrouping = self.router.joined(&self.consumers, self.consumers.get(link), effects);
        self.regroup(view, cursor, regrouping);
    }

    /// Removes a consumer that holds nothing.
    pub fn leave(&mut self, view: &View, cursor: &Cursor, link: LinkId, effects: &mut Effects) {
        self.queue.put_back(view, self.consumers.unpark_all_of(link));
        let consumer = self.consumers.remove(link);
        if self.consumers.len() > 0 {
            let regrouping = self.router.left(&self.consumers, &consumer, effects);
            self.regroup(view, cursor, regrouping);
        }
    }

    fn regroup(&mut self, view: &View, cursor: &Cursor, Regrouping { unpark, deposed }: Regrouping) {
        for link in unpark {
            self.queue.put_back(view, self.consumers.unpark_all_of(link));
        }
        self.queue.unblock_all(view);
        let taken_away = deposed.map(|link| self.consumers.get(link).held.clone()).unwrap_or_default();
        if !taken_away.is_empty() {
            self.remove(view, cursor, &taken_away, LetGo { by: deposed, ..LetGo::default() });
            self.queue_again(&taken_away);
            self.paused_until = view.now.steady + FAILOVER_PAUSE_MS;
        }
    }

    pub fn check_invariants(&self, view: &View, cursor: &Cursor, deliverable: &PositionSet) {
        self.consumers.check_invariants(view, cursor);
        let mut placed = PositionSet::default();
        for place in self.queue.places().into_iter().chain([self.consumers.held(), self.consumers.parked()]) {
            assert!((&placed & place).is_empty(), "{:?} is in two places", &placed & place);
            placed |= place;
        }
        assert_eq!(placed, *deliverable, "the dispatcher has lost track of entries");
    }
}
