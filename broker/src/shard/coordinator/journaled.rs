//! A coordinator's table with its journal, and those who wait for its transactions to finish.
//!
//! A change is in force at once, and is written by the next save. The log has one order, so nothing that the shard's
//! topics write after a save can be durable without it.

use std::collections::BTreeMap;
use std::time::Duration;

use ledger::{Store, Tags, Ticket};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::table::{Caller, Event, Parts, Table, TransactionRecord};
use crate::model::ids::{TopicAddress, TopicId};
use crate::model::refusal::Result;
use crate::model::time::Wall;
use crate::model::transaction::{Outcome, TransactionId};
use crate::shard::clock::Clock;
use crate::shard::storage::journal::{Journal, RecordKind};
use crate::shard::storage::writer::Writer;
use crate::shard::storage::{Inventory, LedgerKind};
use crate::topic::JournalCost;

/// A step of the wall clock is noticed within this time.
const PAUSE_MS_MAX: u64 = 1000;

/// A transaction whose topics have to be told.
pub struct Decided {
    pub number: u64,
    pub outcome: Outcome,
    pub topics: Vec<TopicAddress>,
    /// To be set once they all have been, durably.
    pub is_finished: watch::Sender<bool>,
}

/// Totals count from the opening of the shard.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    pub open: u64,
    pub created: u64,
    pub committed: u64,
    pub aborted: u64,
    pub timed_out: u64,
    pub last_number: u64,
    pub oldest_number: Option<u64>,
    pub oldest_opened: Option<Wall>,
}

struct State {
    table: Table,
    unsaved: Vec<(u64, Event)>,
    /// What each transaction's saved events are durable with, since the start.
    tickets: BTreeMap<u64, Ticket>,
    untold: Vec<Decided>,
    finishing: BTreeMap<u64, watch::Receiver<bool>>,
    figures: Figures,
    journal: Journal,
    cost: JournalCost,
    writer: Writer,
}

impl State {
    fn record(&mut self, number: u64, event: Event) {
        self.table.apply(number, event.clone());
        if let Event::Decided(outcome) = event {
            *if outcome == Outcome::Commit { &mut self.figures.committed } else { &mut self.figures.aborted } += 1;
            self.begin_telling(number, outcome);
        }
        self.unsaved.push((number, event));
    }

    fn begin_telling(&mut self, number: u64, outcome: Outcome) {
        let topics = self.table.records()[&number].parts.topics.iter().copied().collect();
        let (is_finished, receiver) = watch::channel(false);
        self.finishing.insert(number, receiver);
        self.untold.push(Decided { number, outcome, topics, is_finished });
    }

    fn abort_overdue(&mut self, now: Wall) {
        while let Some((_, number)) = self.table.next_timeout().filter(|&(deadline, _)| deadline <= now) {
            self.figures.timed_out += 1;
            self.record(number, Event::Decided(Outcome::Abort));
        }
    }

    fn write(&mut self, kind: RecordKind, events: &[(u64, Event)]) -> usize {
        let record = serde_json::to_vec(events).expect("events are plain data");
        self.journal.append(&mut self.writer, kind, Tags::default(), &record);
        record.len()
    }

    fn write_snapshot(&mut self) {
        let earlier = self.journal.take_entries();
        let all: Vec<_> = self.table.records().iter().map(|(&number, it)| (number, Event::Begun(it.clone()))).collect();
        let bytes = if all.is_empty() { 0 } else { self.write(RecordKind::Snapshot, &all) };
        self.cost.add_snapshot(bytes);
        self.writer.release(&earlier);
    }

    /// Writes a record even if nothing has changed.
    fn save(&mut self) -> Ticket {
        let events = std::mem::take(&mut self.unsaved);
        let bytes = self.write(RecordKind::Delta, &events);
        self.cost.add_delta(bytes);
        if self.table.records().is_empty() || self.cost.has_grown_long() {
            self.write_snapshot();
        }
        let ticket = self.writer.submit();
        for (number, event) in events {
            match event {
                Event::Finished => self.tickets.remove(&number),
                _ => self.tickets.insert(number, ticket),
            };
        }
        ticket
    }

    fn save_if_changed(&mut self) -> Ticket {
        if self.unsaved.is_empty() { self.writer.submit() } else { self.save() }
    }
}

pub struct Coordinator {
    state: Mutex<State>,
    /// There is a decision, or an earlier time-out.
    changed: Notify,
}

impl Coordinator {
    pub async fn load(store: &Store, inventory: &mut Inventory) -> Result<Coordinator, ledger::Error> {
        let owner = LedgerKind::Coordinator.owner(TopicId(0));
        let (journal, mut table) = (Journal::new(store, owner, inventory.claim(owner)), Table::default());
        // Whatever can be read counts, also after damage: a later event never does harm without an earlier one.
        for found in journal.read(store).await?.found {
            match found.content.map(|(_, record)| serde_json::from_slice::<Vec<(u64, Event)>>(&record)) {
                Ok(Ok(events)) => events.into_iter().for_each(|(number, event)| table.apply(number, event)),
                _ => tracing::error!("a record of the coordinator is lost to damage; its transactions may be aborted"),
            }
        }
        let decided: Vec<_> = table.records().iter().filter_map(|(&number, it)| Some((number, it.outcome?))).collect();
        let (unsaved, tickets, untold, finishing, figures, cost) = Default::default();
        let writer = Writer::new(store, None);
        let mut state = State { table, unsaved, tickets, untold, finishing, figures, journal, cost, writer };
        for (number, outcome) in decided {
            state.begin_telling(number, outcome);
        }
        Ok(Coordinator { state: Mutex::new(state), changed: Notify::new() })
    }

    /// It is on its way to the disk afterwards. If a crash undoes it, no topic has anything of it.
    pub fn begin(&self, number: u64, role: &str, timeout_ms: u64, now: Wall) -> Result<()> {
        let state = &mut *self.state.lock();
        state.record(number, state.table.begin(role, timeout_ms, now)?);
        state.save();
        state.figures.created += 1;
        state.figures.last_number = state.figures.last_number.max(number);
        if state.table.next_timeout().is_some_and(|(_, next)| next == number) {
            self.changed.notify_one();
        }
        Ok(())
    }

    /// It is not saved yet.
    pub fn add(&self, id: TransactionId, caller: &Caller, parts: Parts) -> Result<()> {
        let state = &mut *self.state.lock();
        if let Some(event) = state.table.add(id, caller, parts)? {
            state.record(id.number, event);
        }
        Ok(())
    }

    /// Saves every change. Those of this transaction are durable with the result.
    pub fn save(&self, number: u64) -> Ticket {
        let state = &mut *self.state.lock();
        state.save_if_changed();
        state.tickets.get(&number).copied().unwrap_or_default()
    }

    /// Once the result is durable, it is certain that no other node had taken the shard over by now.
    pub fn prove_ownership(&self) -> Ticket {
        self.state.lock().save()
    }

    /// The result says when the transaction has finished.
    pub fn decide(
        &self,
        id: TransactionId,
        caller: &Caller,
        outcome: Outcome,
        now: Wall,
    ) -> Result<watch::Receiver<bool>> {
        let state = &mut *self.state.lock();
        state.abort_overdue(now);
        self.changed.notify_one();
        if let Some(event) = state.table.decide(id, caller, outcome)? {
            state.record(id.number, event);
        }
        Ok(state.finishing[&id.number].clone())
    }

    /// Waits for decisions, and makes those that time-outs call for. They are not saved yet.
    pub async fn next_decided(&self, clock: &Clock) -> Vec<Decided> {
        loop {
            let now = clock.now().wall;
            let next_timeout = {
                let state = &mut *self.state.lock();
                state.abort_overdue(now);
                if !state.untold.is_empty() {
                    return std::mem::take(&mut state.untold);
                }
                state.table.next_timeout()
            };
            let pause = |(deadline, _): (Wall, u64)| Duration::from_millis(deadline.since(now).min(PAUSE_MS_MAX));
            _ = timeout(next_timeout.map_or(Duration::MAX, pause), self.changed.notified()).await;
        }
    }

    /// Forgets a transaction. Each of its topics has the end durably, or ahead in this log.
    pub fn finish(&self, number: u64) -> Ticket {
        let state = &mut *self.state.lock();
        state.record(number, Event::Finished);
        state.finishing.remove(&number);
        state.save()
    }

    pub fn get(&self, number: u64) -> Option<TransactionRecord> {
        self.state.lock().table.records().get(&number).cloned()
    }

    pub fn knows(&self, number: u64) -> bool {
        self.state.lock().table.records().contains_key(&number)
    }

    /// The first `count` of those that were begun by `time`.
    pub fn opened_by(&self, time: Wall, count: usize) -> Vec<(u64, TransactionRecord)> {
        let state = self.state.lock();
        let old = state.table.records().iter().filter(|(_, record)| record.opened <= time);
        old.take(count).map(|(&number, record)| (number, record.clone())).collect()
    }

    pub fn figures(&self) -> Figures {
        let state = self.state.lock();
        let records = state.table.records();
        let (oldest_number, oldest_opened) = records.first_key_value().map(|(&number, it)| (number, it.opened)).unzip();
        Figures { open: records.len() as u64, oldest_number, oldest_opened, ..state.figures }
    }
}
