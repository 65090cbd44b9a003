//! Turning an acknowledgement within a transaction into a claim, unless it conflicts with another acknowledgement.

use cursor::{AckSet, Position, PositionSet};

use super::backlog::Backlog;
use crate::model::refusal::{Refusal, Result};
use crate::model::transaction::TransactionId;
use crate::topic::transactions::{Claim, Claims};
use crate::topic::view::View;

pub struct Claiming<'a> {
    pub view: &'a View<'a>,
    pub transaction: TransactionId,
    pub backlog: &'a Backlog,
    /// The subscription's claims so far.
    pub claims: &'a Claims,
    pub claim: Claim,
}

impl Claiming<'_> {
    fn conflict(&self, position: Position, what: &str) -> Refusal {
        Refusal::transaction_conflict(format!(
            "transaction {} cannot acknowledge {position}, which {what}",
            self.transaction
        ))
    }

    fn too_late(&self, position: Position) -> Refusal {
        self.conflict(position, "has been acknowledged, or has left the backlog")
    }

    fn taken(&self, position: Position) -> Refusal {
        self.conflict(position, "has been acknowledged in an open transaction")
    }

    pub fn add_entries(&mut self, entries: &PositionSet) -> Result<()> {
        if let Some(gone) = (entries.clone() - &self.backlog.among(self.view, entries)).first() {
            return Err(self.too_late(gone));
        }
        if let Some(position) = self.claims.obstacle(self.transaction, entries) {
            return Err(self.taken(position));
        }
        self.claim.whole |= entries;
        Ok(())
    }

    /// One transaction at a time may acknowledge cumulatively.
    pub fn add_covered(&mut self, covered: &PositionSet) -> Result<()> {
        let none = Claim::default();
        let own = self.claims.of(self.transaction).unwrap_or(&none);
        if let Some(position) = (self.claims.cumulative().clone() - &own.cumulative).last() {
            return Err(self.taken(position));
        }
        self.add_entries(&(self.backlog.among(self.view, covered) - &own.whole))
    }

    /// `remaining` may also lack messages that were acknowledged earlier, as the Go client's does. It has to take a new
    /// one, unless it ends a cumulative acknowledgement.
    pub fn add_in_batch(&mut self, position: Position, remaining: &[u64], is_cumulative: bool) -> Result<()> {
        let is_open = !self.backlog.among(self.view, &position.into()).is_empty();
        let row = is_open.then(|| self.view.index.row_at(position)).flatten().ok_or_else(|| self.too_late(position))?;
        let unclaimed = self.claims.unclaimed(position, self.backlog.open_in(&row));
        let word = |words: &[u64], index: usize| words.get(index).copied().unwrap_or(0);
        let others = (0..).map(|index| !word(unclaimed.words(), index) | word(remaining, index));
        let others = AckSet::from_words(others, row.messages());
        if others.remaining() < row.messages() {
            self.claim.add_in_batch(position, &others);
        } else if !is_cumulative {
            return Err(self.conflict(position, "has no message left that this acknowledgement names"));
        }
        Ok(())
    }

    /// `leaving` is what is being moved to another topic, or to a new id.
    pub fn finish(mut self, cumulative_end: Option<Position>, leaving: [&PositionSet; 2]) -> Result<Claim> {
        let entries = self.claim.entries();
        if let Some(position) = leaving.into_iter().find_map(|leaving| (&entries & leaving).first()) {
            return Err(self.conflict(position, "is on its way out of the subscription"));
        }
        if let Some(end) = cumulative_end {
            if entries.is_empty() {
                return Err(self.conflict(end.previous().unwrap_or(end), "an earlier acknowledgement covers"));
            }
            self.claim.cumulative = entries;
        }
        Ok(self.claim)
    }
}
