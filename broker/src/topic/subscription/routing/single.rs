//! Exclusive and Failover: one active consumer gets everything.

use cursor::PositionSet;

use super::{Route, Router};
use crate::topic::content::Content;
use crate::topic::subscription::Consumer;
use crate::wire::commands::ActiveConsumerChange;

pub(super) struct Single {
    active: usize,
    announces: bool,
}

impl Single {
    pub fn new(announces: bool) -> Single {
        Single { active: 0, announces }
    }
}

impl Router for Single {
    fn route(&mut self, slot: u16, consumers: &[Consumer], can_take: &dyn Fn(&Consumer) -> bool) -> Route {
        match &consumers[self.active] {
            consumer if !consumer.claims(slot) => Route::Unwanted,
            consumer if can_take(consumer) => Route::To(self.active),
            _ => Route::Wait,
        }
    }

    /// Among those of the best priority: partitions are dealt out in order of name, and any other
    /// topic stays with whoever came first.
    fn regroup(&mut self, content: &Content, consumers: &[Consumer]) -> PositionSet {
        let best = consumers.iter().map(|consumer| consumer.priority).min();
        let mut eligible: Vec<usize> =
            (0..consumers.len()).filter(|&index| Some(consumers[index].priority) == best).collect();
        if content.partition.is_some() {
            eligible.sort_by_key(|&index| &consumers[index].name);
        }
        self.active = eligible[content.partition.unwrap_or(0) as usize % eligible.len()];
        let mut taken_away = PositionSet::default();
        consumers
            .iter()
            .enumerate()
            .filter(|&(index, _)| index != self.active)
            .for_each(|(_, consumer)| taken_away |= &consumer.held);
        taken_away
    }

    fn announce(&self, consumers: &mut [Consumer]) {
        for (index, consumer) in consumers.iter_mut().enumerate().filter(|_| self.announces) {
            let active = index == self.active;
            if consumer.told_active.replace(active) != Some(active) {
                consumer.link.peer.outbox.send(&ActiveConsumerChange { consumer_id: consumer.link.id, active });
            }
        }
    }

    fn active(&self) -> Option<usize> {
        Some(self.active)
    }
}
