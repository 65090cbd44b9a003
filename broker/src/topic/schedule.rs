//! Delayed delivery for a whole topic: what is still waiting, and cancelling or moving it.
//!
//! A cancelled message is released, so no subscription gets it, now or later.

use bytes::{Buf, BufMut};
use cursor::{Position, PositionSet};
use ledger::{Row, Size, Store};

use super::Topic;
use super::due::{DueQueue, DueTimes, Key};
use crate::clock::Deadline;
use crate::refusal::{Refusal, Result};
use crate::storage::journal::Journal;
use crate::storage::writer::Writer;
use crate::storage::{Entries, Holds, RowExt, tags};

/// Each rescheduled message takes about 100 bytes of memory until it is released.
const RESCHEDULED_MAX: u64 = 1_000_000;

pub(super) struct Schedule {
    store: Store,
    pub times: DueTimes,
    /// The stored entries that have a delivery time,
    delayed: PositionSet,
    /// and those of them whose time has not come.
    waiting: DueQueue,
    waiting_size: Size,
    journal: Journal,
}

impl Schedule {
    pub fn new(store: &Store, topic_id: u64) -> Schedule {
        Schedule {
            store: store.clone(),
            times: DueTimes::new(store),
            delayed: PositionSet::default(),
            waiting: DueQueue::new(PositionSet::default()),
            waiting_size: Size::default(),
            journal: Journal::new(store, Holds::Reschedules.owner(topic_id, 0)),
        }
    }

    pub async fn recover(
        &mut self,
        stored: &PositionSet,
        journal: PositionSet,
        wall: u64,
    ) -> Result<(), ledger::Error> {
        self.delayed = self.store.tagged(stored, tags::DUE, tags::ANY);
        for record in self.journal.recover(&self.store, journal).await?.records {
            let bytes = &mut &*record;
            while let (Ok(position), Ok(due)) = (Position::decode(bytes), bytes.try_get_u64_le()) {
                if stored.contains(position) {
                    self.times.set(position, due);
                }
            }
        }
        self.find_waiting(wall);
        Ok(())
    }

    /// Works out what is waiting from nothing but the time.
    pub fn find_waiting(&mut self, wall: u64) {
        self.waiting = DueQueue::new(self.times.due_within(&self.delayed, wall + 1..=u64::MAX));
        self.waiting_size = self.store.size_of(self.waiting.members());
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

    pub fn add(&mut self, keys: &[Key], size: Size) {
        self.delayed.extend(keys.iter().map(|key| key.1));
        keys.iter().for_each(|&key| self.waiting.insert(key));
        self.waiting_size += size;
    }

    fn stop_waiting(&mut self, entries: &PositionSet) {
        self.waiting_size -= self.store.size_of(&(entries & self.waiting.members()));
        self.waiting.remove(entries);
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        self.stop_waiting(entries);
        self.delayed -= entries;
        self.times.forget(entries);
    }

    pub fn compress(&mut self) {
        self.delayed.optimize();
        self.waiting.compress();
    }

    /// Returns the next entries whose time has come.
    pub fn advance(&mut self, wall: u64, deadline: &mut Deadline) -> PositionSet {
        self.waiting.fill(&self.times, wall);
        let due: PositionSet = self.waiting.soonest().take_while(|key| key.0 <= wall).map(|key| key.1).collect();
        if !due.is_empty() {
            self.stop_waiting(&due);
            self.waiting.fill(&self.times, 0);
        }
        deadline.at_wall(self.waiting.soonest().next().map(|key| key.0));
        due
    }

    fn save(&mut self, writer: &mut Writer, changed: &PositionSet) {
        let whole = self.journal.wants_snapshot();
        let mut record = Vec::new();
        for position in if whole { self.times.moved_set() } else { changed }.iter() {
            position.encode(&mut record);
            record.put_u64_le(self.times.moved()[&position]);
        }
        if whole { self.journal.replace(writer, &record) } else { self.journal.append(writer, &record) }
    }

    /// Drops the record of reschedules once none of its messages is left.
    pub fn tidy(&mut self, writer: &mut Writer) {
        if self.times.moved().is_empty() {
            self.journal.delete(writer);
        }
    }
}

/// Which scheduled messages an operation is for.
#[derive(Clone, Debug)]
pub enum Selector {
    Id(Position),
    Key(String),
    All,
}

/// How many messages an operation changed, and how many it came too late for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Affected {
    pub changed: u64,
    pub already_due: u64,
}

impl Topic {
    /// How many messages are waiting, and the rows of the soonest after `after` with their times.
    pub fn scheduled(&self, after: Key, limit: usize) -> (u64, Vec<(u64, Row)>) {
        let (content, schedule) = (&self.content, &self.content.schedule);
        let firsts = schedule.waiting().clone() - &content.later_chunks;
        let page = schedule.times.page(&firsts, after.max((content.now.wall, Position::MAX)), limit);
        let rows = content.rows_at(page.iter().map(|key| key.1));
        (schedule.waiting_size.weight, rows.into_iter().map(|row| (schedule.times.due(&row), row)).collect())
    }

    pub fn due_time(&self, position: Position) -> Option<u64> {
        let schedule = &self.content.schedule;
        self.content
            .row_at(position)
            .filter(|_| schedule.delayed.contains(position))
            .map(|row| schedule.times.due(&row))
    }

    /// The selected entries that can still be changed.
    fn select_waiting(&self, selector: &Selector) -> Result<(PositionSet, Affected)> {
        let (content, schedule) = (&self.content, &self.content.schedule);
        let selected = match selector {
            Selector::Id(position) if !schedule.delayed.contains(*position) => {
                return Err(Refusal::not_found(format!("{} has no scheduled message {position}", self.name)));
            }
            Selector::Id(position) => content.whole_messages(&(*position).into()),
            Selector::Key(key) => {
                let hash = tags::hash(key.as_bytes());
                content.tagged(&schedule.delayed, tags::SCHEDULED_KEY, hash..=hash)
            }
            Selector::All => schedule.waiting().clone(),
        };
        let mut waiting = schedule.times.due_within(&(&selected & schedule.waiting()), content.now.wall + 1..=u64::MAX);
        // After a step back of the clock, a message can be waiting again that has gone out.
        self.subscriptions
            .values()
            .for_each(|subscription| waiting -= &subscription.delivered_on_time(content, &waiting));
        let (changed, all) = (content.size_of(&waiting).weight, content.size_of(&selected).weight);
        if matches!(selector, Selector::Id(_)) && waiting.is_empty() {
            return Err(Refusal::conflict("the message is already due"));
        }
        Ok((waiting, Affected { changed, already_due: all - changed }))
    }

    pub fn cancel(&mut self, selector: &Selector) -> Result<Affected> {
        let (entries, affected) = self.select_waiting(selector)?;
        self.release(&entries);
        self.totals.cancelled += affected.changed;
        Ok(affected)
    }

    pub fn reschedule(&mut self, selector: &Selector, deliver_at: i64) -> Result<Affected> {
        let (entries, affected) = self.select_waiting(selector)?;
        let due = (deliver_at.max(0) as u64).max(self.content.now.wall).max(1);
        self.check_delay(due)?;
        let times = &self.content.schedule.times;
        if times.moved_set().len() + (entries.clone() - times.moved_set()).len() > RESCHEDULED_MAX {
            return Err(Refusal::precondition(format!(
                "a topic can hold {RESCHEDULED_MAX} rescheduled messages; cancel and publish anew"
            )));
        }
        let old_keys: Vec<Key> = self.content.scan(entries.iter()).map(|row| (times.due(&row), row.at())).collect();
        let schedule = &mut self.content.schedule;
        for &old in &old_keys {
            schedule.times.set(old.1, due);
            schedule.waiting.reschedule(old, due);
            self.subscriptions.values_mut().for_each(|subscription| subscription.reschedule(old, due));
        }
        if !old_keys.is_empty() {
            schedule.save(&mut self.pipeline.writer, &entries);
        }
        Ok(affected)
    }

    pub(super) fn check_delay(&self, due: u64) -> Result<()> {
        let longest = self
            .content
            .policy
            .policies
            .delayed_delivery
            .filter(|policy| policy.active)
            .map(|policy| policy.max_delivery_delay_in_millis);
        match crate::policy::limit(longest) {
            Some(longest) if due.saturating_sub(self.content.now.wall) > longest => {
                Err(Refusal::invalid(format!("the delay exceeds this topic's limit of {longest} ms")))
            }
            _ => Ok(()),
        }
    }
}
