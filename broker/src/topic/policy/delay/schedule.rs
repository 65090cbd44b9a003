//! A topic's schedule: what is still waiting, and moving it to another time.
//!
//! A cancelled message is simply released, so no subscription gets it, now or later.

use bytes::{Buf, BufMut};
use cursor::{Position, PositionSet};
use ledger::Size;
use serde::{Deserialize, Serialize};

use super::due::{DueKey, DueQueue, DueTimes};
use crate::model::policy::{Policies, limit};
use crate::model::refusal::{Refusal, Result};
use crate::model::stats::{HeldBy, Hold};
use crate::model::subscription_type::SubscriptionType;
use crate::model::tags;
use crate::model::time::Wall;
use crate::topic::context::Index;
use crate::topic::effect::{Effects, JournalId, JournalWrite};
use crate::topic::entries::{Arrived, Chunks};
use crate::topic::holder::{HoldChanges, Holder};
use crate::topic::journal::{Journal, Journaled};

/// Each rescheduled message takes about 100 bytes of memory until it is released.
const RESCHEDULED_MAX: u64 = 1_000_000;

/// Whether a subscription holds delayed messages back until they are due.
pub fn is_held_back(policies: &Policies, kind: SubscriptionType, is_durable: bool) -> bool {
    let on_all_types = is_durable && policies.delay.is_some_and(|delay| delay.all_subscription_types);
    policies.delayed_delivery.is_none_or(|policy| policy.active) && (on_all_types || !kind.is_ordered())
}

pub fn check_delay(policies: &Policies, due: Wall, wall: Wall) -> Result<()> {
    let active = policies.delayed_delivery.filter(|policy| policy.active);
    match limit(active.map(|policy| policy.max_delivery_delay_in_millis)) {
        Some(longest) if due.since(wall) > longest => {
            Err(Refusal::invalid(format!("the delay exceeds this topic's limit of {longest} ms")))
        }
        _ => Ok(()),
    }
}

/// Which scheduled messages an operation is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Selector {
    Id(Position),
    Key(String),
    All,
}

/// How many messages an operation changed, and how many it came too late for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Affected {
    pub changed: u64,
    pub already_due: u64,
}

impl std::ops::AddAssign for Affected {
    fn add_assign(&mut self, other: Affected) {
        self.changed += other.changed;
        self.already_due += other.already_due;
    }
}

pub struct Schedule {
    times: DueTimes,
    /// The stored entries that have a delivery time,
    delayed: PositionSet,
    /// and those of them whose time has not come.
    waiting: DueQueue,
    waiting_size: Size,
    journal: Journal,
    changes: HoldChanges,
}

impl Default for Schedule {
    fn default() -> Schedule {
        let (times, delayed, waiting, waiting_size, changes) = Default::default();
        Schedule { times, delayed, waiting, waiting_size, changes, journal: Journal::new(JournalId::Reschedules) }
    }
}

impl Schedule {
    pub fn recover(index: &dyn Index, stored: &PositionSet, journal: Option<Journaled>, wall: Wall) -> Schedule {
        let mut schedule = Schedule { delayed: index.tagged(stored, tags::DUE, tags::ANY), ..Schedule::default() };
        if let Some(Journaled { records, .. }) = journal {
            schedule.journal.note_recovered();
            for record in records {
                let bytes = &mut &*record;
                while let (Ok(position), Ok(due)) = (Position::decode(bytes), bytes.try_get_u64_le()) {
                    if stored.contains(position) {
                        schedule.times.set(position, Wall(due));
                    }
                }
            }
        }
        schedule.find_waiting(index, wall);
        schedule
    }

    /// Works out what is waiting from nothing but the time, as is needed after a step of the clock.
    pub fn find_waiting(&mut self, index: &dyn Index, wall: Wall) {
        self.changes.let_go |= self.waiting.members();
        self.waiting = DueQueue::new(self.times.due_within(index, &self.delayed, wall + 1..=Wall::MAX));
        self.waiting.fill(index, &self.times, Wall(0));
        self.waiting_size = index.size_of(self.waiting.members());
        self.changes.taken |= self.waiting.members();
    }

    pub fn times(&self) -> &DueTimes {
        &self.times
    }

    pub fn delayed(&self) -> &PositionSet {
        &self.delayed
    }

    pub fn waiting(&self) -> &PositionSet {
        self.waiting.members()
    }

    pub fn waiting_size(&self) -> Size {
        self.waiting_size
    }

    pub fn add(&mut self, arrived: &Arrived, compress: bool) {
        for &key in &arrived.delayed {
            self.delayed.insert(key.1);
            self.waiting.insert(key);
        }
        self.waiting_size += arrived.delayed_size;
        if compress {
            self.delayed.optimize();
            self.waiting.compress();
        }
    }

    fn stop_waiting(&mut self, index: &dyn Index, entries: &PositionSet) {
        index.reduce_size(&mut self.waiting_size, index.size_of(&(entries & self.waiting.members())));
        self.waiting.remove(entries);
        self.waiting.fill(index, &self.times, Wall(0));
    }

    pub fn forget(&mut self, index: &dyn Index, entries: &PositionSet, effects: &mut Effects) {
        self.stop_waiting(index, entries);
        self.delayed -= entries;
        self.times.forget(entries);
        self.tidy(effects);
    }

    /// Drops the record of reschedules once none of its messages is left.
    pub fn tidy(&mut self, effects: &mut Effects) {
        if self.times.rescheduled().is_empty() {
            self.journal.write(JournalWrite::Delete, effects);
        }
    }

    pub fn next_due(&self) -> Option<Wall> {
        self.waiting.soonest().next().map(|(due, _)| due)
    }

    /// Lets go of the next entries whose time has come. Returns whether there were any.
    pub fn advance(&mut self, index: &dyn Index, wall: Wall) -> bool {
        if self.next_due().is_none_or(|due| due > wall) {
            return false;
        }
        self.waiting.fill(index, &self.times, wall);
        let due: PositionSet = self.waiting.soonest().take_while(|key| key.0 <= wall).map(|key| key.1).collect();
        self.stop_waiting(index, &due);
        self.changes.let_go |= &due;
        true
    }

    /// The delayed entries that `selector` names, due or not. `None` for an id that is not among them.
    pub fn select(&self, index: &dyn Index, chunks: &Chunks, selector: &Selector) -> Option<PositionSet> {
        match selector {
            Selector::Id(position) => {
                self.delayed.contains(*position).then(|| chunks.whole_messages(&(*position).into()))
            }
            Selector::Key(key) => {
                let hash = tags::hash(key.as_bytes());
                Some(index.tagged(&self.delayed, tags::SCHEDULED_KEY, hash..=hash))
            }
            Selector::All => Some(self.waiting().clone()),
        }
    }

    pub fn still_waiting(&self, index: &dyn Index, entries: &PositionSet, wall: Wall) -> PositionSet {
        self.times.due_within(index, &(entries & self.waiting()), wall + 1..=Wall::MAX)
    }

    pub fn check_room_to_reschedule(&self, entries: &PositionSet) -> Result<()> {
        let rescheduled = self.times.rescheduled();
        if rescheduled.len() + ((entries & self.waiting()) - rescheduled).len() > RESCHEDULED_MAX {
            return Err(Refusal::precondition(format!(
                "a topic can hold {RESCHEDULED_MAX} rescheduled messages; cancel and publish anew"
            )));
        }
        Ok(())
    }

    /// Gives waiting entries a new time, and returns their old keys.
    pub fn reschedule(
        &mut self,
        index: &dyn Index,
        entries: &PositionSet,
        due: Wall,
        effects: &mut Effects,
    ) -> Vec<DueKey> {
        let old_keys: Vec<DueKey> =
            index.scan(entries.iter()).map(|row| (self.times.due(&row), row.position)).collect();
        for &old in &old_keys {
            self.times.set(old.1, due);
            self.waiting.reschedule(old, due);
        }
        self.waiting.fill(index, &self.times, Wall(0));
        if !old_keys.is_empty() {
            let write = match self.journal.wants_snapshot() {
                true => JournalWrite::Snapshot(self.encode(self.times.rescheduled().iter())),
                false => JournalWrite::Delta(self.encode(old_keys.iter().map(|key| key.1))),
            };
            self.journal.write(write, effects);
        }
        old_keys
    }

    fn encode(&self, positions: impl Iterator<Item = Position>) -> Vec<u8> {
        let mut record = Vec::new();
        for position in positions {
            position.encode(&mut record);
            record.put_u64_le(self.times.new_time(position).0);
        }
        record
    }

    pub fn check_invariants(&self, index: &dyn Index, stored: &PositionSet) {
        index.check_total(&self.delayed, &index.tagged(stored, tags::DUE, tags::ANY));
        index.check_total(self.waiting_size, index.size_of(self.waiting()));
        index.check_total(self.next_due().is_none(), self.waiting().is_empty());
        assert!((self.waiting().clone() - &self.delayed).is_empty());
    }
}

impl Holder for Schedule {
    fn holds(&self, entries: &PositionSet) -> PositionSet {
        entries & self.waiting()
    }

    fn changes(&mut self) -> &mut HoldChanges {
        &mut self.changes
    }

    fn explain(&self, _: &dyn Index, _: &PositionSet, _: &PositionSet) -> Vec<Hold> {
        vec![Hold { by: HeldBy::Schedule, bytes: self.waiting_size.bytes, messages: self.waiting_size.weight }]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic::effect::Effect;
    use crate::topic::testing::{Fixture, START, at, delayed, set};

    #[test]
    fn entries_are_let_go_in_the_order_of_their_times() {
        let mut topic = Fixture::with([delayed(300), delayed(100), delayed(200)]);
        let (schedule, index) = (&mut topic.content.schedule, &topic.index);
        assert!(!schedule.advance(index, START + 99));
        assert!(schedule.advance(index, START + 200));
        assert_eq!(schedule.changes().let_go, set([1, 2]));
        assert_eq!((schedule.holds(&set(0..3)), schedule.next_due()), (set([0]), Some(START + 300)));
    }

    #[test]
    fn a_new_time_survives_a_restart() {
        let (mut topic, mut effects) = (Fixture::with([delayed(100), delayed(200)]), Vec::new());
        topic.content.schedule.reschedule(&topic.index, &set([0]), START + 900, &mut effects);
        let Some(Effect::Journal(_, JournalWrite::Snapshot(record))) = effects.pop() else { panic!("not saved") };
        let journal = Journaled { records: vec![record.into()], is_damaged: false };
        let recovered = Schedule::recover(&topic.index, &set(0..2), Some(journal), START + 500);
        assert_eq!(recovered.waiting.soonest().collect::<Vec<_>>(), [(START + 900, at(0))]);
    }

    #[test]
    fn a_step_back_of_the_clock_makes_entries_wait_again() {
        let mut topic = Fixture::with([delayed(100)]);
        let (schedule, index) = (&mut topic.content.schedule, &topic.index);
        schedule.advance(index, START + 100);
        schedule.find_waiting(index, START);
        assert_eq!(schedule.changes().taken, set([0]));
    }
}
