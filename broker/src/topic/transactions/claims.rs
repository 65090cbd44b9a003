//! The messages of one subscription that open transactions have acknowledged. Pulsar calls them pending acks.

use std::collections::{BTreeMap, BTreeSet};

use cursor::{AckSet, Position, PositionSet};

use crate::model::transaction::TransactionId;
use crate::topic::entries::Chunks;

/// What one transaction acknowledges if it commits.
#[derive(Debug, Default, PartialEq)]
pub struct Claim {
    pub whole: PositionSet,
    /// For each batch of which it has a part: the messages that it does not have.
    pub batches: BTreeMap<Position, AckSet>,
    /// Those of its entries that a cumulative acknowledgement has covered.
    pub cumulative: PositionSet,
}

impl Claim {
    pub fn entries(&self) -> PositionSet {
        let mut entries = self.whole.clone();
        entries.extend(self.batches.keys().copied());
        entries
    }

    pub fn add_in_batch(&mut self, position: Position, others: &AckSet) {
        self.batches.entry(position).and_modify(|own| own.intersect(others)).or_insert_with(|| others.clone());
    }

    pub(super) fn add(&mut self, more: &Claim) {
        self.whole |= &more.whole;
        self.cumulative |= &more.cumulative;
        for (&position, others) in &more.batches {
            self.add_in_batch(position, others);
        }
    }
}

/// No message is in two claims.
#[derive(Default)]
pub struct Claims {
    by_transaction: BTreeMap<TransactionId, Claim>,
    /// These are over all of the claims.
    entries: PositionSet,
    whole: PositionSet,
    cumulative: PositionSet,
    batches: BTreeMap<Position, BTreeSet<TransactionId>>,
}

impl Claims {
    pub fn of(&self, transaction: TransactionId) -> Option<&Claim> {
        self.by_transaction.get(&transaction)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_transaction.is_empty()
    }

    pub fn cumulative(&self) -> &PositionSet {
        &self.cumulative
    }

    /// The entries of which anything is claimed, with all chunks of their messages.
    pub fn messages(&self, chunks: &Chunks) -> PositionSet {
        chunks.whole_messages(&self.entries)
    }

    /// Whether [`Claims::messages`] has this entry.
    pub fn touch(&self, chunks: &Chunks, position: Position) -> bool {
        self.entries.contains(position) || chunks.of_message(position).any(|chunk| self.entries.contains(chunk))
    }

    /// Takes what is claimed of an entry out of `open`, its unacknowledged messages.
    pub fn unclaimed(&self, position: Position, mut open: AckSet) -> AckSet {
        if self.whole.contains(position) {
            open.intersect(&AckSet::full(0));
        }
        for transaction in self.batches.get(&position).into_iter().flatten() {
            open.intersect(&self.by_transaction[transaction].batches[&position]);
        }
        open
    }

    /// One of `entries` that `transaction` cannot have whole. A part that it has itself is no obstacle.
    pub fn obstacle(&self, transaction: TransactionId, entries: &PositionSet) -> Option<Position> {
        let is_shared = |position| self.batches[&position].iter().any(|&other| other != transaction);
        (entries & &self.entries).iter().find(|&position| self.whole.contains(position) || is_shared(position))
    }

    pub(super) fn add(&mut self, transaction: TransactionId, claim: &Claim) {
        self.by_transaction.entry(transaction).or_default().add(claim);
        self.whole |= &claim.whole;
        self.entries |= &claim.whole;
        self.cumulative |= &claim.cumulative;
        for &position in claim.batches.keys() {
            self.entries.insert(position);
            self.batches.entry(position).or_default().insert(transaction);
        }
    }

    pub(super) fn remove(&mut self, transaction: TransactionId) -> Claim {
        let claim = self.by_transaction.remove(&transaction).unwrap_or_default();
        self.whole -= &claim.whole;
        self.entries -= &claim.whole;
        self.cumulative -= &claim.cumulative;
        for &position in claim.batches.keys() {
            let others = self.batches.get_mut(&position).expect("each part of a batch is listed");
            others.remove(&transaction);
            if others.is_empty() {
                self.batches.remove(&position);
                self.entries.remove(position);
            }
        }
        claim
    }
}
