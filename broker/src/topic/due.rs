//! Delayed entries in order of delivery time, with only the soonest in memory.
//!
//! The order itself is on disk: each segment's index keeps its entries sorted by due time, so the
//! next page of a schedule is a binary search in each index and a merge.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeInclusive;

use cursor::{Position, PositionSet};
use ledger::{Row, Store};

use crate::storage::{Entries, RowExt, tags};

/// A delivery time and the entry that has it. Keys order as deliveries do.
pub(super) type Key = (u64, Position);

const PAGE: usize = 1024;
const HEAD_MAX: usize = 8 * PAGE;
const END: Key = (u64::MAX, Position::MAX);

/// When entries are due: as their tags say, unless they were rescheduled.
pub(super) struct DueTimes {
    store: Store,
    moved: BTreeMap<Position, u64>,
    moved_in_order: BTreeSet<Key>,
    moved_set: PositionSet,
}

impl DueTimes {
    pub fn new(store: &Store) -> DueTimes {
        DueTimes {
            store: store.clone(),
            moved: BTreeMap::new(),
            moved_in_order: BTreeSet::new(),
            moved_set: PositionSet::default(),
        }
    }

    /// 0 for an entry that was never delayed.
    pub fn due(&self, row: &Row) -> u64 {
        match row.tags[tags::DUE] {
            0 => 0,
            due => self.moved.get(&row.at()).copied().unwrap_or(due),
        }
    }

    pub fn moved(&self) -> &BTreeMap<Position, u64> {
        &self.moved
    }

    pub fn moved_set(&self) -> &PositionSet {
        &self.moved_set
    }

    pub fn set(&mut self, position: Position, due: u64) {
        if let Some(old) = self.moved.insert(position, due) {
            self.moved_in_order.remove(&(old, position));
        }
        self.moved_in_order.insert((due, position));
        self.moved_set.insert(position);
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        for position in (entries & &self.moved_set).iter() {
            self.moved_in_order.remove(&(self.moved.remove(&position).unwrap_or(0), position));
        }
        self.moved_set -= entries;
    }

    /// The next `limit` keys of `among` after `after`.
    pub fn page(&self, among: &PositionSet, after: Key, limit: usize) -> Vec<Key> {
        if self.moved.is_empty() {
            return self.store.in_order_of(among, tags::DUE, after, limit);
        }
        let mut page = self.store.in_order_of(&(among.clone() - &self.moved_set), tags::DUE, after, limit);
        page.extend(
            self.moved_in_order.range((Excluded(after), Unbounded)).filter(|key| among.contains(key.1)).take(limit),
        );
        page.sort_unstable();
        page.truncate(limit);
        page
    }

    pub fn due_within(&self, among: &PositionSet, times: RangeInclusive<u64>) -> PositionSet {
        let mut found = self.store.tagged(among, tags::DUE, times.clone()) - &self.moved_set;
        found.extend((among & &self.moved_set).iter().filter(|position| times.contains(&self.moved[position])));
        found
    }
}

/// A set of delayed entries that are taken out soonest first.
pub(super) struct DueQueue {
    members: PositionSet,
    /// Every member up to `horizon`, and possibly former members.
    head: BTreeSet<Key>,
    horizon: Key,
}

impl DueQueue {
    pub fn new(members: PositionSet) -> DueQueue {
        DueQueue { horizon: if members.is_empty() { END } else { Key::default() }, members, head: BTreeSet::new() }
    }

    pub fn members(&self) -> &PositionSet {
        &self.members
    }

    pub fn insert(&mut self, key: Key) {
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

    pub fn reschedule(&mut self, old: Key, due: u64) {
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
    pub fn fill(&mut self, times: &DueTimes, mut wall: u64) {
        loop {
            while self.head.first().is_some_and(|first| !self.members.contains(first.1)) {
                self.head.pop_first();
            }
            let has_enough = !self.head.is_empty() && (self.horizon.0 >= wall || self.head.len() + PAGE > HEAD_MAX);
            if has_enough || self.horizon == END {
                return;
            }
            let page = times.page(&self.members, self.horizon, PAGE);
            self.horizon = page.get(PAGE - 1).copied().unwrap_or(END);
            self.head.extend(page);
            wall = 0;
        }
    }

    /// The members in memory that come after `after`, soonest first.
    pub fn soonest_after(&self, after: Key) -> impl Iterator<Item = Key> {
        self.head.range((Excluded(after), Unbounded)).copied().filter(|key| self.members.contains(key.1))
    }

    pub fn soonest(&self) -> impl Iterator<Item = Key> {
        self.soonest_after(Key::default())
    }

    pub fn compress(&mut self) {
        self.members.optimize();
    }
}
