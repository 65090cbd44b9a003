//! Compaction's result: which messages a later one with the same key has superseded.
//!
//! Nothing is rewritten. Compacted readers skip what is superseded, and the rest is held.

use std::collections::BTreeMap;

use cursor::{AckSet, Cursor, Position, PositionSet};
use ledger::Store;

use super::{Chore, Topic};
use crate::policy::{Policies, limit};
use crate::refusal::{Refusal, Result};
use crate::storage::journal::Journal;
use crate::storage::writer::Writer;
use crate::storage::{Entries, Holds};

/// In order of what matters most when several partitions differ.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CompactionStatus {
    #[default]
    NotRun,
    Success,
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

pub(super) struct Compaction {
    /// "Acknowledged" stands for superseded.
    superseded: Cursor,
    horizon: Option<Position>,
    status: CompactionStatus,
    journal: Journal,
}

impl Compaction {
    pub fn new(store: &Store, topic_id: u64) -> Compaction {
        let journal = Journal::new(store, Holds::Compaction.owner(topic_id, 0));
        Compaction { superseded: Cursor::default(), horizon: None, status: CompactionStatus::NotRun, journal }
    }

    pub async fn recover(&mut self, store: &Store, journal: PositionSet) -> Result<(), ledger::Error> {
        // If the record is unreadable, everything is held until the next run.
        self.horizon = (!journal.is_empty()).then_some(Position::MIN);
        for record in self.journal.recover(store, journal).await?.records {
            let bytes = &mut &*record;
            self.horizon =
                Position::decode(bytes).ok().filter(|_| self.superseded.apply(bytes).is_ok()).or(self.horizon);
        }
        Ok(())
    }

    /// Those of `entries` that are a key's latest message, or that no run has seen yet.
    pub fn holds(&self, policies: &Policies, entries: &PositionSet) -> PositionSet {
        let is_on = self.horizon.is_some()
            || self.status == CompactionStatus::Running
            || limit(policies.compaction_threshold_bytes).is_some();
        if is_on { self.visible(entries) } else { PositionSet::default() }
    }

    pub fn visible(&self, entries: &PositionSet) -> PositionSet {
        self.superseded.unacknowledged(entries)
    }

    pub fn kept_in_batch(&self, position: Position) -> Option<&AckSet> {
        self.superseded.batches().get(&position)
    }

    pub fn delete(&mut self, writer: &mut Writer) {
        self.journal.delete(writer);
        (self.superseded, self.horizon, self.status) = Default::default();
    }

    pub fn forget_released(&mut self, stored: &PositionSet) {
        if self.horizon.is_some() {
            self.superseded.forget_released(stored);
        }
    }
}

impl Topic {
    pub fn compaction_status(&self) -> CompactionStatus {
        self.content.compaction.status.clone()
    }

    pub fn start_compaction(&mut self) -> Result<()> {
        if self.content.compaction.status == CompactionStatus::Running {
            return Err(Refusal::conflict("Compaction already in progress"));
        }
        self.content.compaction.status = CompactionStatus::Running;
        self.chores.push(Chore::Compact);
        Ok(())
    }

    pub(super) fn compact_if_due(&mut self) {
        let (content, compaction) = (&self.content, &self.content.compaction);
        let Some(threshold) = limit(content.policy.policies.compaction_threshold_bytes) else { return };
        let unseen = content.stored.between(compaction.horizon.unwrap_or_default(), Position::MAX);
        if matches!(compaction.status, CompactionStatus::NotRun | CompactionStatus::Success)
            && content.size_of(&unseen).bytes > threshold
        {
            _ = self.start_compaction();
        }
    }

    pub fn compaction_input(&self) -> CompactionInput {
        let content = &self.content;
        CompactionInput {
            entries: content.compaction.visible(&content.stored) - &content.addressed,
            waiting: content.schedule.waiting().clone(),
            horizon: content.end,
            keeps_keyless: content.policy.policies.compaction_keeps_keyless == Some(true),
        }
    }

    pub fn finish_compaction(&mut self, outcome: Result<Superseded>) {
        let (stored, compaction) = (&self.content.stored, &mut self.content.compaction);
        let found = match outcome {
            Ok(_) if self.deleted => return,
            Ok(found) => found,
            Err(refusal) => return compaction.status = CompactionStatus::Failed(refusal.reason),
        };
        compaction.superseded.acknowledge(&found.entries, stored);
        compaction.superseded.acknowledge(&self.content.addressed.between(Position::MIN, found.horizon), stored);
        for (position, (size, kept)) in &found.batches {
            compaction.superseded.acknowledge_in_batch(*position, *size, kept, stored);
        }
        (compaction.horizon, compaction.status) = (Some(found.horizon), CompactionStatus::Success);
        let mut record = Vec::new();
        found.horizon.encode(&mut record);
        record.extend(compaction.superseded.take_snapshot());
        compaction.journal.replace(&mut self.pipeline.writer, &record);

        self.retention.take_back(&self.content, &self.content.compaction.visible(&self.content.stored));
        self.retention.reconsider(&self.content.stored);
        self.subscriptions.values_mut().for_each(|subscription| subscription.skip_superseded(&self.content));
        self.sweep.wanted = true;
    }

    /// Forgets that the topic was ever compacted, which ends compaction's hold.
    pub fn drop_compaction(&mut self) -> Result<()> {
        let compaction = &mut self.content.compaction;
        if compaction.status == CompactionStatus::Running {
            return Err(Refusal::conflict("Compaction already in progress"));
        }
        compaction.delete(&mut self.pipeline.writer);
        self.retention.reconsider(&self.content.stored);
        self.sweep.wanted = true;
        Ok(())
    }
}
