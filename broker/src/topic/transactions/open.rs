//! The transactions that are open on a topic, with what each has sent and claimed.

use std::collections::{BTreeMap, BTreeSet};

use cursor::{DecodeError, Position, PositionSet};
use serde::{Deserialize, Serialize};

use super::claims::{Claim, Claims};
use super::records::{self, Item};
use crate::model::ids::SubscriptionId;
use crate::model::refusal::{Refusal, Result};
use crate::model::stats::{HeldBy, Hold};
use crate::model::time::Steady;
use crate::model::transaction::{Outcome, TransactionId};
use crate::topic::context::Index;
use crate::topic::effect::{Effect, Effects, Errand, JournalId, JournalWrite};
use crate::topic::holder::hold;
use crate::topic::journal::{Journal, Journaled};

/// Of one transaction on one topic.
const SENT_ENTRIES_MAX: u64 = 10_000_000;
/// Of all transactions on one topic. Each takes about 300 bytes of memory.
const CLAIMED_BATCHES_MAX: usize = 100_000;
/// How often the coordinators are asked whether they still know the transactions that are open here.
const ASKING_INTERVAL_MS: u64 = 5000;
/// At least what one transaction's sends in a batch take in a record.
const SENT_ITEM_BYTES: usize = 128;
const EXPLAINED_MAX: usize = 10;

#[derive(Default)]
struct Open {
    since: Steady,
    sent: PositionSet,
    subscriptions: BTreeSet<SubscriptionId>,
}

/// What a transaction had on the topic when it ended.
pub struct Ended {
    pub sent: PositionSet,
    pub claims: Vec<(SubscriptionId, Claim)>,
}

/// One transaction on one topic, for an operator.
#[derive(Serialize, Deserialize)]
pub struct OpenTransaction {
    pub id: TransactionId,
    pub first_sent: Option<Position>,
    pub sent_entries: u64,
    /// By subscription: how many entries it has claimed, and the last that it has claimed cumulatively.
    pub claimed: BTreeMap<String, (u64, Option<Position>)>,
}

pub struct Transactions {
    open: BTreeMap<TransactionId, Open>,
    /// The first entry of each transaction that is open, or whose end is not durable yet.
    firsts: BTreeSet<Position>,
    claims: BTreeMap<SubscriptionId, Claims>,
    claimed_batches: usize,
    unsaved_sends: BTreeMap<TransactionId, PositionSet>,
    unsaved_items: Vec<u8>,
    journal: Journal,
    /// `None` while none is open, and while their coordinators are being asked.
    next_question: Option<Steady>,
    is_asking: bool,
    /// Since the broker started.
    committed: u64,
    aborted: u64,
}

impl Default for Transactions {
    fn default() -> Transactions {
        let (open, firsts, claims, claimed_batches, unsaved_sends, unsaved_items) = Default::default();
        let (next_question, is_asking, committed, aborted) = Default::default();
        let journal = Journal::new(JournalId::Transactions);
        Transactions {
            open,
            firsts,
            claims,
            claimed_batches,
            unsaved_sends,
            unsaved_items,
            journal,
            next_question,
            is_asking,
            committed,
            aborted,
        }
    }
}

impl Transactions {
    /// `stored` is every live entry of the topic.
    pub fn recover(
        journaled: Option<Journaled>,
        stored: &PositionSet,
        now: Steady,
        effects: &mut Effects,
    ) -> Transactions {
        let mut all = Transactions::default();
        let Some(Journaled { records, is_damaged }) = journaled else { return all };
        all.journal.note_recovered();
        if records.iter().try_for_each(|record| all.replay(record, stored, now)).is_err() || is_damaged {
            tracing::error!(
                "a record of transactions is lost to damage; what they sent since then counts as committed"
            );
            all.journal.write(JournalWrite::Snapshot(all.encode()), effects);
        }
        all.firsts = all.open.values().filter_map(|open| open.sent.first()).collect();
        all
    }

    fn replay(&mut self, mut record: &[u8], stored: &PositionSet, now: Steady) -> Result<(), DecodeError> {
        while !record.is_empty() {
            match records::take_item(&mut record)? {
                (id, Item::Sent(entries)) => self.entry(id, now).sent |= &(&entries & stored),
                (id, Item::Claimed(subscription, claim)) => {
                    self.admit(id, now);
                    self.add_claim(id, subscription, &claim);
                }
                (id, Item::Ended) => drop(self.take(id)),
            }
        }
        Ok(())
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    /// How many have committed, and how many have aborted.
    pub fn totals(&self) -> (u64, u64) {
        (self.committed, self.aborted)
    }

    /// Entries are withheld from this position on.
    pub fn horizon(&self) -> Position {
        self.firsts.first().copied().unwrap_or(Position::MAX)
    }

    pub fn claims_on(&self, subscription: SubscriptionId) -> Option<&Claims> {
        self.claims.get(&subscription)
    }

    fn claims_of(&self, id: TransactionId, open: &Open) -> Vec<(SubscriptionId, &Claim)> {
        let claim = |&subscription: &SubscriptionId| Some((subscription, self.claims.get(&subscription)?.of(id)?));
        open.subscriptions.iter().filter_map(claim).collect()
    }

    /// All of them, or `only` one. `name_of` gives `None` for a subscription that is gone.
    pub fn describe(
        &self,
        only: Option<TransactionId>,
        name_of: impl Fn(SubscriptionId) -> Option<String>,
    ) -> Vec<OpenTransaction> {
        let describe_claim = |(subscription, claim): (SubscriptionId, &Claim)| {
            Some((name_of(subscription)?, (claim.entries().len(), claim.cumulative.last())))
        };
        let describe = |(&id, open): (&TransactionId, &Open)| {
            let claimed = self.claims_of(id, open).into_iter().filter_map(describe_claim).collect();
            OpenTransaction { id, first_sent: open.sent.first(), sent_entries: open.sent.len(), claimed }
        };
        match only {
            Some(id) => self.open.get_key_value(&id).map(describe).into_iter().collect(),
            None => self.open.iter().map(describe).collect(),
        }
    }

    /// What the oldest hold back: all that is `withheld` from their first entries on, and what they have claimed.
    pub fn explain(&self, index: &dyn Index, stored: &PositionSet, withheld: &PositionSet) -> Vec<Hold> {
        let mut oldest: Vec<_> = self.open.iter().collect();
        oldest.sort_by_key(|(_, open)| (open.sent.first().unwrap_or(Position::MAX), open.since));
        let explain = |(&id, open): (&TransactionId, &Open)| {
            let mut entries = withheld.between(open.sent.first().unwrap_or(Position::MAX), Position::MAX);
            for (_, claim) in self.claims_of(id, open) {
                entries |= &(&claim.entries() & stored);
            }
            hold(index, HeldBy::Transaction(id), &entries)
        };
        oldest.into_iter().take(EXPLAINED_MAX).map(explain).collect()
    }

    fn entry(&mut self, id: TransactionId, now: Steady) -> &mut Open {
        if !self.is_asking {
            self.next_question.get_or_insert(now + ASKING_INTERVAL_MS);
        }
        self.open.entry(id).or_insert_with(|| Open { since: now, ..Open::default() })
    }

    /// Its coordinator has promised to tell the topic how it ends.
    pub fn admit(&mut self, id: TransactionId, now: Steady) {
        self.entry(id, now);
    }

    pub fn check_open(&self, id: TransactionId) -> Result<()> {
        if self.open.contains_key(&id) { Ok(()) } else { Err(id.not_found()) }
    }

    /// Any other error than this kind makes a client send the message again.
    pub fn check_send(&self, id: TransactionId) -> Result<()> {
        self.check_open(id).map_err(Refusal::invalid)?;
        if self.open[&id].sent.len() >= SENT_ENTRIES_MAX {
            return Err(Refusal::invalid(format!("a transaction may send {SENT_ENTRIES_MAX} entries to one topic")));
        }
        Ok(())
    }

    pub fn note_sent(&mut self, id: TransactionId, position: Position) {
        let sent = &mut self.open.get_mut(&id).expect("it was open when its send was taken").sent;
        if sent.is_empty() {
            self.firsts.insert(position);
        }
        sent.insert(position);
        self.unsaved_sends.entry(id).or_default().insert(position);
    }

    fn batches_of(&self, id: TransactionId, subscription: SubscriptionId) -> usize {
        self.claims_on(subscription).and_then(|claims| claims.of(id)).map_or(0, |claim| claim.batches.len())
    }

    fn add_claim(&mut self, id: TransactionId, subscription: SubscriptionId, claim: &Claim) {
        self.open.get_mut(&id).expect("it is open").subscriptions.insert(subscription);
        self.claimed_batches -= self.batches_of(id, subscription);
        self.claims.entry(subscription).or_default().add(id, claim);
        self.claimed_batches += self.batches_of(id, subscription);
    }

    pub fn claim(&mut self, id: TransactionId, subscription: SubscriptionId, claim: &Claim) -> Result<()> {
        self.check_open(id)?;
        if !claim.batches.is_empty() && self.claimed_batches + claim.batches.len() > CLAIMED_BATCHES_MAX {
            return Err(Refusal::precondition(format!(
                "open transactions may acknowledge parts of {CLAIMED_BATCHES_MAX} batches of one topic"
            )));
        }
        self.add_claim(id, subscription, claim);
        records::put_claimed(&mut self.unsaved_items, id, subscription, claim);
        Ok(())
    }

    fn take(&mut self, id: TransactionId) -> Option<Ended> {
        let (Open { sent, subscriptions, .. }, mut ended) = (self.open.remove(&id)?, Vec::new());
        for subscription in subscriptions {
            self.claimed_batches -= self.batches_of(id, subscription);
            let claims = self.claims.get_mut(&subscription).expect("it has a claim there");
            ended.push((subscription, claims.remove(id)));
            if claims.is_empty() {
                self.claims.remove(&subscription);
            }
        }
        if self.open.is_empty() {
            self.next_question = None;
        }
        Some(Ended { sent, claims: ended })
    }

    /// `None` if it has nothing here. Otherwise the caller acts on the result, and then calls [`Transactions::save`].
    pub fn end(&mut self, id: TransactionId, outcome: Outcome) -> Option<Ended> {
        let ended = self.take(id).filter(|ended| !(ended.sent.is_empty() && ended.claims.is_empty()))?;
        *if outcome == Outcome::Commit { &mut self.committed } else { &mut self.aborted } += 1;
        records::put_ended(&mut self.unsaved_items, id);
        Some(ended)
    }

    /// For the transaction whose first entry this was.
    pub fn note_end_is_durable(&mut self, first: Position) {
        self.firsts.remove(&first);
    }

    // Work can reach the topic just after it was told of the end. Only asking finds that out.

    pub fn next_question(&self) -> Option<Steady> {
        self.next_question
    }

    pub fn ask_if_due(&mut self, now: Steady, effects: &mut Effects) {
        if self.next_question.take_if(|due| *due <= now).is_some() {
            let old = self.open.iter().filter(|(_, open)| open.since + ASKING_INTERVAL_MS <= now);
            effects.push(Effect::Errand(Errand::AskAboutTransactions(old.map(|(&id, _)| id).collect())));
            self.is_asking = true;
        }
    }

    pub fn finish_asking(&mut self, now: Steady) {
        self.is_asking = false;
        self.next_question = (!self.open.is_empty()).then(|| now + ASKING_INTERVAL_MS);
    }

    // Saving.

    /// What the next [`Transactions::save_sends`] adds to the batch.
    pub fn unsaved_bytes(&self) -> usize {
        self.unsaved_sends.len() * SENT_ITEM_BYTES
    }

    /// Has to be called before the batch with the messages ends, or a crash could make them look committed.
    pub fn save_sends(&mut self, effects: &mut Effects) {
        if !self.unsaved_sends.is_empty() {
            let mut record = Vec::new();
            for (id, mut entries) in std::mem::take(&mut self.unsaved_sends) {
                entries.optimize();
                records::put_sent(&mut record, id, &entries);
            }
            self.journal.write(JournalWrite::AtomicDelta(record), effects);
        }
    }

    /// Saves claims and ends. It may end the batch.
    pub fn save(&mut self, effects: &mut Effects) {
        let write = if self.open.is_empty() {
            JournalWrite::Clear
        } else if self.journal.has_grown_long() {
            self.open.values_mut().for_each(|open| open.sent.optimize());
            JournalWrite::Snapshot(self.encode())
        } else if self.unsaved_items.is_empty() {
            return;
        } else {
            JournalWrite::Delta(std::mem::take(&mut self.unsaved_items))
        };
        self.unsaved_items = Vec::new();
        self.journal.write(write, effects);
    }

    fn encode(&self) -> Vec<u8> {
        let mut record = Vec::new();
        for (&id, open) in &self.open {
            records::put_sent(&mut record, id, &open.sent);
            for (subscription, claim) in self.claims_of(id, open) {
                records::put_claimed(&mut record, id, subscription, claim);
            }
        }
        record
    }
}

#[cfg(test)]
mod tests {
    use cursor::AckSet;

    use super::*;
    use crate::topic::testing::{at, journaled, set};

    const SUBSCRIPTION: SubscriptionId = SubscriptionId(7);

    fn id(number: u64) -> TransactionId {
        TransactionId { coordinator: 1, number }
    }

    fn parts_of(batches: std::ops::Range<u32>) -> Claim {
        Claim {
            batches: batches.map(|entry| (at(entry), AckSet::from_words([0b101], 64))).collect(),
            ..Claim::default()
        }
    }

    /// The first transaction stays open, and each of the others lasts for three entries.
    fn after_many(effects: &mut Effects) -> Transactions {
        let mut all = Transactions::default();
        for entry in 0..1000 {
            let own = id(if entry % 4 == 0 { 1 } else { u64::from(entry / 4) + 2 });
            all.admit(own, Steady(0));
            all.note_sent(own, at(entry));
            all.save_sends(effects);
            all.claim(own, SUBSCRIPTION, &Claim { whole: set([2000 + entry]), ..parts_of(4000 + entry..4001 + entry) })
                .unwrap();
            if entry % 4 == 3 {
                all.end(own, Outcome::Commit);
            }
            all.save(effects);
        }
        all
    }

    #[test]
    fn a_start_finds_what_is_open_in_a_journal_that_stays_short() {
        let mut effects = Effects::new();
        let (all, journaled) = (after_many(&mut effects), journaled(effects));
        assert!(journaled.records.len() < 200);
        let found = Transactions::recover(Some(journaled), &set(0..1000), Steady(0), &mut Effects::new());
        assert_eq!((found.open_count(), found.horizon(), found.claimed_batches), (1, at(0), 250));
        assert_eq!(found.encode(), all.encode());
    }

    #[test]
    fn a_record_that_is_cut_or_altered_anywhere_is_survived_and_replaced() {
        let mut all = Transactions::default();
        all.admit(id(1), Steady(0));
        all.note_sent(id(1), at(3));
        all.claim(id(1), SUBSCRIPTION, &Claim { whole: set([0]), ..parts_of(1..3) }).unwrap();
        let (record, mut replaced) = (all.encode(), Effects::new());
        for place in 0..record.len() {
            let mut altered = record.clone();
            altered[place] ^= 0xff;
            for bytes in [altered, record[..place].to_vec()] {
                let journaled = Journaled { records: vec![bytes.into()], is_damaged: false };
                Transactions::recover(Some(journaled), &set(0..4), Steady(0), &mut replaced).end(id(1), Outcome::Abort);
            }
        }
        assert!(replaced.len() > record.len());
    }

    #[test]
    fn each_limit_refuses_until_the_transaction_has_ended() {
        let mut all = Transactions::default();
        all.admit(id(1), Steady(0));
        all.entry(id(2), Steady(0)).sent = set(0..SENT_ENTRIES_MAX as u32);
        assert!(all.check_send(id(1)).is_ok() && all.check_send(id(2)).unwrap_err().reason.contains("may send"));
        all.claim(id(2), SUBSCRIPTION, &parts_of(1..CLAIMED_BATCHES_MAX as u32 + 1)).unwrap();
        assert!(all.claim(id(1), SUBSCRIPTION, &parts_of(0..1)).unwrap_err().reason.contains("batches"));
        all.end(id(2), Outcome::Abort);
        assert!(all.claim(id(1), SUBSCRIPTION, &parts_of(0..1)).is_ok());
    }
}
