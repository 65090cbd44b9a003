//! Delayed entries in order of delivery time, with only the soonest in memory.
//!
//! The order itself is on disk: each segment's index keeps its entries sorted by due time, so the
//! next page of a schedule is a binary search in each index and a merge.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeInclusive;

use cursor::{Position, PositionSet};

use crate::model::tags;
use crate::model::time::Wall;
use crate::topic::context::{Index, Row};

/// A delivery time and the entry that has it. Keys order as deliveries do.
pub type DueKey = (Wall, Position);

const PAGE: usize = 1024;
const HEAD_MAX: usize = 8 * PAGE;
const END: DueKey = (Wall::MAX, Position::MAX);

/// When entries are due: as their tags say, unless they were rescheduled.
#[derive(Default)]
pub struct DueTimes {
    rescheduled: BTreeMap<Position, Wall>,
    rescheduled_in_order: BTreeSet<DueKey>,
    rescheduled_set: PositionSet,
}

impl DueTimes {
    /// 0 for an entry that was never delayed.
    pub fn due(&self, row: &Row) -> Wall {
        match row.tags[tags::DUE] {
            0 => Wall(0),
            due => self.rescheduled.get(&row.position).copied().unwrap_or(Wall(due)),
        }
    }

    pub fn rescheduled(&self) -> &PositionSet {
        &self.rescheduled_set
    }

    /// The time of an entry that was rescheduled.
    pub fn new_time(&self, position: Position) -> Wall {
        self.rescheduled[&position]
    }

    pub fn set(&mut self, position: Position, due: Wall) {
        if let Some(old) = self.rescheduled.insert(position, due) {
            self.rescheduled_in_order.remove(&(old, position));
        }
        self.rescheduled_in_order.insert((due, position));
        self.rescheduled_set.insert(position);
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        for position in (entries & &self.rescheduled_set).iter() {
            self.rescheduled_in_order.remove(&(self.new_time(position), position));
            self.rescheduled.remove(&position);
        }
        self.rescheduled_set -= entries;
    }

    /// The next `limit` keys of `among` after `after`.
    pub fn page(&self, index: &dyn Index, among: &PositionSet, after: DueKey, limit: usize) -> Vec<DueKey> {
        let by_tag = |set: &PositionSet| {
            let page = index.in_order_of(set, tags::DUE, (after.0.0, after.1), limit);
            page.into_iter().map(|(due, position)| (Wall(due), position)).collect::<Vec<_>>()
        };
        if self.rescheduled.is_empty() {
            return by_tag(among);
        }
        let mut page = by_tag(&(among.clone() - &self.rescheduled_set));
        let later = self.rescheduled_in_order.range((Excluded(after), Unbounded));
        page.extend(later.filter(|(_, position)| among.contains(*position)).take(limit));
        page.sort_unstable();
        page.truncate(limit);
        page
    }

    pub fn due_within(&self, index: &dyn Index, among: &PositionSet, times: RangeInclusive<Wall>) -> PositionSet {
        let mut found = index.tagged(among, tags::DUE, times.start().0..=times.end().0) - &self.rescheduled_set;
        found.extend(
            (among & &self.rescheduled_set).iter().filter(|&position| times.contains(&self.new_time(position))),
        );
        found
    }
}

/// A set of delayed entries that are taken out soonest first.
pub struct DueQueue {
    members: PositionSet,
    /// Every member up to `horizon`, and possibly former members.
    head: BTreeSet<DueKey>,
    horizon: DueKey,
}

impl Default for DueQueue {
    fn default() -> DueQueue {
        DueQueue::new(PositionSet::default())
    }
}

impl DueQueue {
    pub fn new(members: PositionSet) -> DueQueue {
        DueQueue { horizon: if members.is_empty() { END } else { DueKey::default() }, members, head: BTreeSet::new() }
    }

    pub fn members(&self) -> &PositionSet {
        &self.members
    }

    pub fn insert(&mut self, key: DueKey) {
        self.members.insert(key.1);
        if key <= self.horizon {
            self.head.insert(key);
            if self.head.len() > HEAD_MAX {
                self.head.pop_last();
                self.horizon = self.head.last().copied().unwrap_or_default();
            }
        }
    }

    /// Adds entries whose keys are not at hand, at the price of reading the head anew.
    pub fn put_back(&mut self, entries: &PositionSet) {
        if !entries.is_empty() {
            self.members |= entries;
            (self.head, self.horizon) = Default::default();
        }
    }

    pub fn reschedule(&mut self, old: DueKey, due: Wall) {
        self.head.remove(&old);
        if self.members.contains(old.1) {
            self.insert((due, old.1));
        }
    }

    pub fn remove(&mut self, entries: &PositionSet) {
        self.members -= entries;
        if self.members.is_empty() {
            (self.head, self.horizon) = (BTreeSet::new(), END);
        }
    }

    /// Brings the soonest member into memory, and more if the head ends before `wall`: a page at
    /// most, since the topic is locked meanwhile.
    pub fn fill(&mut self, index: &dyn Index, times: &DueTimes, mut wall: Wall) {
        loop {
            while self.head.first().is_some_and(|first| !self.members.contains(first.1)) {
                self.head.pop_first();
            }
            let has_enough = !self.head.is_empty() && (self.horizon.0 >= wall || self.head.len() + PAGE > HEAD_MAX);
            if has_enough || self.horizon == END {
                return;
            }
            let page = times.page(index, &self.members, self.horizon, PAGE);
            self.horizon = page.get(PAGE - 1).copied().unwrap_or(END);
            self.head.extend(page);
            wall = Wall(0);
        }
    }

    /// The members in memory that come after `after`, soonest first.
    pub fn soonest_after(&self, after: DueKey) -> impl Iterator<Item = DueKey> {
        self.head.range((Excluded(after), Unbounded)).copied().filter(|key| self.members.contains(key.1))
    }

    pub fn soonest(&self) -> impl Iterator<Item = DueKey> {
        self.soonest_after(DueKey::default())
    }

    pub fn compress(&mut self) {
        self.members.optimize();
    }
}
