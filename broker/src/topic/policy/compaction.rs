//! Compaction: which messages a later one with the same key has superseded.
//!
//! Nothing is rewritten. Compacted readers skip what is superseded, and the rest is held.

use std::collections::BTreeMap;

use cursor::{AckSet, Cursor, Position, PositionSet};

use crate::model::policy::{Policies, limit};
use crate::model::refusal::{Refusal, Result};
use crate::model::stats::{HeldBy, Hold};
use crate::topic::context::Index;
use crate::topic::effect::{Effect, Effects, JournalId, JournalWrite};
use crate::topic::entries::Entries;
use crate::topic::holder::{HoldChanges, Holder, hold};
use crate::topic::journal::{Journal, Journaled};

/// In order of what matters most when several partitions differ.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum CompactionStatus {
    Success,
    #[default]
    NotRun,
    Running,
    Failed(String),
}

/// What one run has to read.
pub struct CompactionInput {
    pub entries: PositionSet,
    /// Delayed messages that are not due, and so can still be cancelled.
    pub waiting: PositionSet,
    /// Where the entries end.
    pub horizon: Position,
    pub keeps_keyless: bool,
}

/// What one run found.
#[derive(Default)]
pub struct Superseded {
    pub entries: PositionSet,
    /// Batches that keep some of their messages: how many each has, and which are kept.
    pub batches: BTreeMap<Position, (u32, AckSet)>,
    /// The run saw everything before this.
    pub horizon: Position,
}

pub struct Compaction {
    /// "Acknowledged" stands for superseded.
    superseded: Cursor,
    /// The last run saw everything before this.
    horizon: Option<Position>,
    /// A run starts by itself once this many bytes lie beyond the horizon.
    threshold: Option<u64>,
    status: CompactionStatus,
    journal: Journal,
    changes: HoldChanges,
}

impl Default for Compaction {
    fn default() -> Compaction {
        let (superseded, horizon, threshold, status, changes) = Default::default();
        Compaction { superseded, horizon, threshold, status, changes, journal: Journal::new(JournalId::Compaction) }
    }
}

impl Compaction {
    pub fn recover(journal: Option<Journaled>) -> Compaction {
        let mut compaction = Compaction::default();
        let Some(Journaled { records, .. }) = journal else { return compaction };
        compaction.journal.note_recovered();
        // If the record is unreadable, everything is held until the next run.
        compaction.horizon = Some(Position::MIN);
        for record in records {
            let bytes = &mut &*record;
            if let Ok(horizon) = Position::decode(bytes)
                && compaction.superseded.apply(bytes).is_ok()
            {
                compaction.horizon = Some(horizon);
            }
        }
        compaction
    }

    pub fn set_policy(&mut self, policies: &Policies, entries: &Entries) {
        let threshold = limit(policies.compaction_threshold_bytes);
        if threshold != self.threshold {
            self.threshold = threshold;
            self.note_change(entries);
        }
    }

    fn note_change(&mut self, entries: &Entries) {
        self.changes.taken |= &self.holds(entries.all());
        self.changes.let_go |= entries.all();
    }

    pub fn status(&self) -> &CompactionStatus {
        &self.status
    }

    /// Those of `entries` that a compacted reader gets.
    pub fn visible(&self, entries: &PositionSet) -> PositionSet {
        self.superseded.unacknowledged(entries)
    }

    pub fn kept_in_batch(&self, position: Position) -> Option<&AckSet> {
        self.superseded.batches().get(&position)
    }

    fn check_not_running(&self) -> Result<()> {
        match self.status {
            CompactionStatus::Running => Err(Refusal::conflict("Compaction already in progress")),
            _ => Ok(()),
        }
    }

    pub fn start(&mut self, effects: &mut Effects) -> Result<()> {
        self.check_not_running()?;
        self.status = CompactionStatus::Running;
        effects.push(Effect::Compact);
        Ok(())
    }

    pub fn start_if_due(&mut self, index: &dyn Index, entries: &Entries, effects: &mut Effects) {
        let Some(threshold) = self.threshold else { return };
        let unseen = entries.all().between(self.horizon.unwrap_or_default(), Position::MAX);
        if matches!(self.status, CompactionStatus::NotRun | CompactionStatus::Success)
            && index.size_of(&unseen).bytes > threshold
        {
            self.status = CompactionStatus::Running;
            effects.push(Effect::Compact);
        }
    }

    pub fn input(&self, entries: &Entries, waiting: &PositionSet, policies: &Policies) -> CompactionInput {
        CompactionInput {
            entries: self.visible(entries.all()) - entries.addressed(),
            waiting: waiting.clone(),
            horizon: entries.end(),
            keeps_keyless: policies.compaction_keeps_keyless == Some(true),
        }
    }

    pub fn finish(&mut self, outcome: Result<Superseded>, entries: &Entries, effects: &mut Effects) {
        match outcome {
            Ok(found) => {
                let stored = entries.all();
                self.superseded.acknowledge(&found.entries, stored);
                self.superseded.acknowledge(&entries.addressed().between(Position::MIN, found.horizon), stored);
                for (position, (size, kept)) in &found.batches {
                    self.superseded.acknowledge_in_batch(*position, *size, kept, stored);
                }
                self.horizon = Some(found.horizon);
                self.status = CompactionStatus::Success;
                let mut record = Vec::new();
                found.horizon.encode(&mut record);
                record.extend(self.superseded.take_snapshot());
                self.journal.write(JournalWrite::Snapshot(record), effects);
            }
            Err(refusal) => self.status = CompactionStatus::Failed(refusal.reason),
        }
        self.note_change(entries);
    }

    /// Forgets that the topic was ever compacted, which ends the hold.
    pub fn drop_result(&mut self, entries: &Entries, effects: &mut Effects) -> Result<()> {
        self.check_not_running()?;
        self.journal.write(JournalWrite::Delete, effects);
        self.superseded = Cursor::default();
        self.horizon = None;
        self.status = CompactionStatus::NotRun;
        self.note_change(entries);
        Ok(())
    }

    pub fn forget_released(&mut self, stored: &PositionSet) {
        if self.horizon.is_some() {
            self.superseded.forget_released(stored);
        }
    }
}

impl Holder for Compaction {
    /// Each key's latest message, and whatever no run has seen yet.
    fn holds(&self, entries: &PositionSet) -> PositionSet {
        let is_on = self.horizon.is_some() || self.threshold.is_some() || self.status == CompactionStatus::Running;
        if is_on { self.visible(entries) } else { PositionSet::default() }
    }

    fn changes(&mut self) -> &mut HoldChanges {
        &mut self.changes
    }

    fn explain(&self, index: &dyn Index, stored: &PositionSet, _: &PositionSet) -> Vec<Hold> {
        vec![hold(index, HeldBy::Compaction { has_threshold: self.threshold.is_some() }, &self.holds(stored))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic::testing::{BYTES, Fixture, at, plain, set};

    #[test]
    fn it_holds_what_is_not_superseded_until_it_is_dropped() {
        let (topic, effects) = (Fixture::with([plain(); 3]), &mut Vec::new());
        let (mut compaction, entries) = (Compaction::default(), &topic.content.entries);
        assert!(compaction.holds(&set(0..3)).is_empty());
        compaction.start(effects).unwrap();
        assert!(compaction.start(effects).is_err() && compaction.holds(&set(0..3)) == set(0..3));
        compaction.finish(Ok(Superseded { entries: set([0]), horizon: at(2), ..Default::default() }), entries, effects);
        assert_eq!(compaction.holds(&set(0..3)), set([1, 2]));
        compaction.drop_result(entries, effects).unwrap();
        assert!(compaction.holds(&set(0..3)).is_empty() && compaction.changes().let_go == set(0..3));
    }

    #[test]
    fn a_run_starts_only_above_the_threshold() {
        let topic = Fixture::with([plain(); 3]);
        for (threshold, runs) in [(3 * BYTES, 0), (3 * BYTES - 1, 1)] {
            let (mut compaction, mut effects) = (Compaction::default(), Vec::new());
            let policies = Policies { compaction_threshold_bytes: Some(threshold as i64), ..Policies::default() };
            compaction.set_policy(&policies, &topic.content.entries);
            compaction.start_if_due(&topic.index, &topic.content.entries, &mut effects);
            assert_eq!(effects.len(), runs);
        }
    }

    #[test]
    fn an_unreadable_result_holds_everything() {
        let compaction = Compaction::recover(Some(Journaled { records: Vec::new(), is_damaged: true }));
        assert_eq!(compaction.holds(&set(0..3)), set(0..3));
    }
}
