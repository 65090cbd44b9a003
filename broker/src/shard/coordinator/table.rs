//! The transactions that a coordinator has begun and not finished, and the rules for changing them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::ids::TopicAddress;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::model::transaction::{Outcome, TransactionId};

const TIMEOUT_MS_MAX: u64 = 30 * 24 * 3_600_000;
/// For a client that names none.
const TIMEOUT_MS_DEFAULT: u64 = 60_000;
const OPEN_PER_ROLE_MAX: usize = 10_000;
const OPEN_MAX: usize = 100_000;
/// Topics and subscriptions: of one transaction, and of all.
const PARTS_PER_TRANSACTION_MAX: usize = 10_000;
const PARTS_MAX: usize = 500_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    pub role: String,
    pub is_superuser: bool,
}

/// What a transaction works on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Parts {
    /// The topics that have to be told of its end.
    pub topics: BTreeSet<TopicAddress>,
    /// For operators: the topics that its client has said it sends to,
    pub produced: BTreeSet<String>,
    /// and the topics and subscriptions that it has said it acknowledges in.
    pub acknowledged: BTreeSet<(String, String)>,
}

impl Parts {
    fn len(&self) -> usize {
        self.topics.len().max(self.produced.len() + self.acknowledged.len())
    }
}

/// The field names are the format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TransactionRecord {
    pub owner: String,
    pub opened: Wall,
    pub timeout_ms: u64,
    pub parts: Parts,
    /// Once it has been decided.
    pub outcome: Option<Outcome>,
}

impl TransactionRecord {
    fn deadline(&self) -> Wall {
        self.opened + self.timeout_ms
    }

    /// As Pulsar names it.
    pub fn status(&self) -> &'static str {
        match self.outcome {
            None => "OPEN",
            Some(Outcome::Commit) => "COMMITTING",
            Some(Outcome::Abort) => "ABORTING",
        }
    }
}

/// A change to the transaction with some number. It is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Begun(TransactionRecord),
    Added(Parts),
    Decided(Outcome),
    Finished,
}

/// Only [`Table::apply`] changes it. The other methods say which event a request amounts to.
#[derive(Default)]
pub struct Table {
    records: BTreeMap<u64, TransactionRecord>,
    /// Of those that are undecided.
    deadlines: BTreeSet<(Wall, u64)>,
    counts_by_role: BTreeMap<String, usize>,
    parts: usize,
}

fn check_undecided(id: TransactionId, record: &TransactionRecord) -> Result<()> {
    match record.outcome {
        None => Ok(()),
        Some(_) => Err(Refusal::transaction_ending(format!("transaction {id} is {}, and not OPEN", record.status()))),
    }
}

impl Table {
    pub fn records(&self) -> &BTreeMap<u64, TransactionRecord> {
        &self.records
    }

    /// When the next transaction times out, and its number.
    pub fn next_timeout(&self) -> Option<(Wall, u64)> {
        self.deadlines.first().copied()
    }

    pub fn apply(&mut self, number: u64, event: Event) {
        match (event, self.records.get_mut(&number)) {
            (Event::Begun(record), None) => {
                self.deadlines.extend(record.outcome.is_none().then(|| (record.deadline(), number)));
                *self.counts_by_role.entry(record.owner.clone()).or_default() += 1;
                self.parts += record.parts.len();
                self.records.insert(number, record);
            }
            (Event::Added(more), Some(TransactionRecord { parts, .. })) => {
                self.parts -= parts.len();
                parts.topics.extend(more.topics);
                parts.produced.extend(more.produced);
                parts.acknowledged.extend(more.acknowledged);
                self.parts += parts.len();
            }
            (Event::Decided(outcome), Some(record)) => {
                record.outcome = Some(outcome);
                self.deadlines.remove(&(record.deadline(), number));
            }
            (Event::Finished, Some(record)) => {
                self.deadlines.remove(&(record.deadline(), number));
                self.parts -= record.parts.len();
                let count = self.counts_by_role.get_mut(&record.owner).expect("each record is counted");
                *count -= 1;
                if *count == 0 {
                    self.counts_by_role.remove(&record.owner);
                }
                self.records.remove(&number);
            }
            // A crash while the journal was being emptied can leave the later events of a finished one.
            _ => {}
        }
    }

    pub fn begin(&self, role: &str, timeout_ms: u64, now: Wall) -> Result<Event> {
        let refuse = |why: String| Err(Refusal::precondition(why));
        if timeout_ms > TIMEOUT_MS_MAX {
            return refuse(format!("a transaction may last 30 days, and this one asks for {timeout_ms} ms"));
        }
        if self.counts_by_role.get(role) >= Some(&OPEN_PER_ROLE_MAX) {
            return refuse(format!("a role may have {OPEN_PER_ROLE_MAX} open transactions at a coordinator"));
        }
        if self.records.len() >= OPEN_MAX {
            return refuse(format!("the coordinator has reached its limit of {OPEN_MAX} open transactions"));
        }
        let timeout_ms = if timeout_ms == 0 { TIMEOUT_MS_DEFAULT } else { timeout_ms };
        let (owner, parts) = (role.into(), Parts::default());
        Ok(Event::Begun(TransactionRecord { owner, opened: now, timeout_ms, parts, outcome: None }))
    }

    fn owned(&self, id: TransactionId, caller: &Caller) -> Result<&TransactionRecord> {
        match self.records.get(&id.number) {
            None => Err(id.not_found()),
            Some(record) if caller.is_superuser || record.owner == caller.role => Ok(record),
            Some(_) => Err(Refusal::no_transaction(format!(
                "the role {:?} is neither the owner of transaction {id} nor a superuser",
                caller.role
            ))),
        }
    }

    /// `None` if it has them all.
    pub fn add(&self, id: TransactionId, caller: &Caller, mut more: Parts) -> Result<Option<Event>> {
        let record = self.owned(id, caller)?;
        check_undecided(id, record)?;
        more.topics.retain(|topic| !record.parts.topics.contains(topic));
        more.produced.retain(|topic| !record.parts.produced.contains(topic));
        more.acknowledged.retain(|subscription| !record.parts.acknowledged.contains(subscription));
        if record.parts.len() + more.len() > PARTS_PER_TRANSACTION_MAX {
            return Err(Refusal::precondition(format!(
                "a transaction may have {PARTS_PER_TRANSACTION_MAX} topics and subscriptions"
            )));
        }
        if self.parts + more.len() > PARTS_MAX {
            return Err(Refusal::precondition(format!(
                "the open transactions of a coordinator may have {PARTS_MAX} topics and subscriptions in all"
            )));
        }
        Ok((more.len() > 0).then_some(Event::Added(more)))
    }

    /// `None` if it has been decided that way already.
    pub fn decide(&self, id: TransactionId, caller: &Caller, outcome: Outcome) -> Result<Option<Event>> {
        match self.owned(id, caller)? {
            record if record.outcome == Some(outcome) => Ok(None),
            record => check_undecided(id, record).map(|()| Some(Event::Decided(outcome))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::refusal::ServerError;

    fn id(number: u64) -> TransactionId {
        TransactionId { coordinator: 0, number }
    }

    fn caller(role: &str) -> Caller {
        Caller { role: role.into(), is_superuser: role == "admin" }
    }

    fn begin(table: &mut Table, role: &str) -> Result<TransactionId> {
        let number = table.records.last_key_value().map_or(1, |(last, _)| last + 1);
        table.begin(role, 1000, Wall(number)).map(|event| table.apply(number, event)).map(|()| id(number))
    }

    fn topics(count: usize) -> Parts {
        Parts { produced: (0..count).map(|number| number.to_string()).collect(), ..Parts::default() }
    }

    #[test]
    fn a_decision_stands_and_only_the_owner_or_a_superuser_makes_it() {
        let mut table = Table::default();
        let own = begin(&mut table, "a").unwrap();
        assert_eq!(
            table.decide(own, &caller("b"), Outcome::Commit).unwrap_err().code,
            ServerError::TransactionNotFound
        );
        assert!(table.add(own, &caller("b"), topics(1)).is_err() && table.next_timeout() == Some((Wall(1001), 1)));
        table.apply(1, table.decide(own, &caller("admin"), Outcome::Abort).unwrap().unwrap());
        assert!(table.decide(own, &caller("a"), Outcome::Abort).unwrap().is_none() && table.next_timeout().is_none());
        for refused in [table.decide(own, &caller("a"), Outcome::Commit), table.add(own, &caller("a"), topics(1))] {
            assert_eq!(refused.unwrap_err().code, ServerError::InvalidTransactionStatus);
        }
    }

    #[test]
    fn each_limit_refuses_and_a_finished_transaction_counts_for_none() {
        let mut table = Table::default();
        assert!(table.begin("a", TIMEOUT_MS_MAX + 1, Wall(0)).unwrap_err().reason.contains("30 days"));
        for number in 0..OPEN_MAX {
            begin(&mut table, &(number / OPEN_PER_ROLE_MAX).to_string()).unwrap();
        }
        assert!(begin(&mut table, "0").unwrap_err().reason.contains("a role may have"));
        assert!(begin(&mut table, "new").unwrap_err().reason.contains("its limit of"));
        assert!(table.add(id(1), &caller("0"), topics(PARTS_PER_TRANSACTION_MAX + 1)).is_err());
        for number in 1..=(PARTS_MAX / PARTS_PER_TRANSACTION_MAX) as u64 {
            let event = table.add(id(number), &caller("0"), topics(PARTS_PER_TRANSACTION_MAX));
            table.apply(number, event.unwrap().unwrap());
        }
        assert!(table.add(id(99), &caller("0"), topics(1)).unwrap_err().reason.contains("in all"));
        for number in 1..=OPEN_MAX as u64 {
            table.apply(number, Event::Finished);
        }
        assert!(table.parts == 0 && table.counts_by_role.is_empty() && table.next_timeout().is_none());
    }
}
