//! The unacknowledged entries that no consumer has, and that are not set aside for one.

use cursor::{Position, PositionSet};

use crate::model::time::Wall;
use crate::topic::entries::Arrived;
use crate::topic::policy::delay::DueQueue;
use crate::topic::view::View;

/// More returned entries than this are read in one stream with the backlog.
const RETURNED_MAX: u64 = 1024;

/// An entry is in at most one of these sets.
#[derive(Default)]
pub struct Queue {
    /// Whether delayed entries wait for their time.
    pub holds_back: bool,
    /// Deliverable now. Lowest first, which puts redeliveries ahead of new entries.
    pub ready: PositionSet,
    /// Deliverable at their time.
    pub due: DueQueue,
    /// To be delivered again once read, so that a Shared backlog does not stop for their read.
    pub returned: PositionSet,
    /// No consumer may have these until something is acknowledged or someone joins.
    pub blocked: PositionSet,
    /// Lost to damage. They stay in the backlog until someone skips them.
    pub unreadable: PositionSet,
    /// Open transactions have acknowledged all that is left of these.
    pub claimed: PositionSet,
}

impl Queue {
    /// Sorts `entries` into their places anew. Those known to be unreadable stay so.
    pub fn rebuild(&mut self, view: &View, entries: PositionSet, holds_back: bool) {
        let unreadable = &self.unreadable & &entries;
        let entries = entries - &unreadable;
        let due = DueQueue::new(if holds_back { &entries & view.schedule.delayed() } else { PositionSet::default() });
        *self = Queue { holds_back, ready: entries - due.members(), due, unreadable, ..Queue::default() };
    }

    pub fn add(&mut self, arrived: &Arrived, compress: bool) {
        if self.holds_back && !arrived.delayed.is_empty() {
            for &key in &arrived.delayed {
                self.due.insert(key);
            }
            self.ready |= &(arrived.all.clone() - self.due.members());
        } else {
            self.ready |= &arrived.all;
        }
        if compress {
            self.ready.optimize();
            self.due.compress();
        }
    }

    /// For entries that a consumer has had. `may_wait_for_a_read` if others may pass them meanwhile.
    pub fn add_again(&mut self, entries: &PositionSet, may_wait_for_a_read: bool) {
        if may_wait_for_a_read && self.returned.len() + entries.len() <= RETURNED_MAX {
            self.returned |= entries;
        } else {
            self.ready |= entries;
        }
    }

    /// For entries that were set aside before anyone had them.
    pub fn put_back(&mut self, view: &View, entries: PositionSet) {
        if self.holds_back {
            self.due.put_back(&(&entries & view.schedule.delayed()));
        }
        self.ready |= &(entries - self.due.members());
    }

    pub fn unblock(&mut self, view: &View, entries: &PositionSet) {
        let unblocked = entries & &self.blocked;
        self.blocked -= &unblocked;
        self.put_back(view, unblocked);
    }

    pub fn unblock_all(&mut self, view: &View) {
        let blocked = std::mem::take(&mut self.blocked);
        self.put_back(view, blocked);
    }

    pub fn unclaim(&mut self, view: &View, entries: &PositionSet) {
        let unclaimed = entries & &self.claimed;
        self.claimed -= &unclaimed;
        self.put_back(view, unclaimed);
    }

    pub fn remove(&mut self, entries: &PositionSet) {
        for set in [&mut self.ready, &mut self.returned, &mut self.blocked, &mut self.unreadable, &mut self.claimed] {
            *set -= entries;
        }
        self.due.remove(entries);
    }

    /// The next `count` entries to deliver: those that are due, then those that are ready.
    pub fn upcoming(&self, wall: Wall, is_ordered: bool, count: usize) -> Vec<Position> {
        // In order, a due entry must not pass a ready one: acknowledging it would cover that one.
        let first_ready = self.ready.first().filter(|_| is_ordered).unwrap_or(Position::MAX);
        let due: Vec<_> = self.due.soonest().take_while(|key| key.0 <= wall).map(|key| key.1).take(count).collect();
        let held_back = due.iter().copied().find(|&position| position > first_ready).unwrap_or(Position::MAX);
        let ready = self.ready.iter().take_while(|&position| position < held_back);
        due.into_iter().take_while(|&position| position < first_ready).chain(ready).take(count).collect()
    }

    pub fn places(&self) -> [&PositionSet; 6] {
        [&self.ready, self.due.members(), &self.returned, &self.blocked, &self.unreadable, &self.claimed]
    }
}
