//! Exclusive and Failover: one active consumer gets everything.

use cursor::Position;

use super::router::{Regrouping, Route, Router};
use crate::model::ids::LinkId;
use crate::topic::effect::{Effect, Effects, Signal};
use crate::topic::subscription::consumer::Consumer;
use crate::topic::subscription::consumers::Consumers;

pub struct Single {
    active: Option<LinkId>,
    /// Whether consumers are told of their role.
    announces: bool,
    partition: Option<u32>,
}

impl Single {
    pub fn new(announces: bool, partition: Option<u32>) -> Single {
        Single { active: None, announces, partition }
    }

    fn announce(&self, link: LinkId, effects: &mut Effects) {
        if self.announces {
            effects.push(Effect::Signal(link, Signal::IsActive(self.active == Some(link))));
        }
    }

    /// Among those of the best priority: partitions are dealt out in order of name, and any other
    /// topic stays with whoever came first.
    fn choose(&self, consumers: &Consumers) -> LinkId {
        let best = consumers.iter().map(|consumer| consumer.info.priority).min();
        let mut eligible: Vec<_> = consumers.iter().filter(|consumer| Some(consumer.info.priority) == best).collect();
        let Some(partition) = self.partition else { return eligible[0].link() };
        let rank = partition as usize % eligible.len();
        eligible.select_nth_unstable_by_key(rank, |consumer| (&consumer.info.name, consumer.link())).1.link()
    }

    fn elect(&mut self, consumers: &Consumers, effects: &mut Effects) -> Regrouping {
        let chosen = self.choose(consumers);
        let before = self.active.replace(chosen);
        if before == Some(chosen) {
            return Regrouping::default();
        }
        for link in before.into_iter().chain([chosen]) {
            self.announce(link, effects);
        }
        Regrouping { deposed: before, ..Regrouping::default() }
    }
}

impl Router for Single {
    fn route(&mut self, _: Position, slot: u16, consumers: &Consumers, can_take: &dyn Fn(&Consumer) -> bool) -> Route {
        match self.active.map(|link| consumers.get(link)) {
            Some(active) if !active.claims(slot) => Route::Unwanted,
            Some(active) if active.is_listed_as_ready && can_take(active) => Route::To(active.link()),
            _ => Route::Wait,
        }
    }

    fn joined(&mut self, consumers: &Consumers, consumer: &Consumer, effects: &mut Effects) -> Regrouping {
        let regrouping = self.elect(consumers, effects);
        if self.active != Some(consumer.link()) {
            self.announce(consumer.link(), effects);
        }
        regrouping
    }

    fn left(&mut self, consumers: &Consumers, consumer: &Consumer, effects: &mut Effects) -> Regrouping {
        self.active.take_if(|active| *active == consumer.link());
        self.elect(consumers, effects)
    }

    fn active(&self) -> Option<LinkId> {
        self.active
    }
}
