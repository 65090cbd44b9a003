//! What happens to an entry that nothing needs: retention, then grace, then readers, then release.
//!
//! Entries move one way through these stages, unless a subscription comes to need one again.

use std::collections::VecDeque;

use cursor::PositionSet;

use super::content::Content;
use super::{Services, Topic};
use crate::budget::Share;
use crate::clock::Deadline;
use crate::policy::limit;
use crate::storage::Entries;

const GRACE_BYTES_PER_TOPIC: u64 = 64 << 20;
const READER_HOLD_MS: u64 = 10 * 60_000;
/// Entries that reach a stage this close together, as a part of its length, leave it together.
const STAGE_PARTS: u64 = 64;

/// Entries that each stay for the same time, oldest first.
#[derive(Default)]
struct Stage {
    /// Each with the time, on the steady clock, at which it entered.
    parts: VecDeque<(u64, PositionSet)>,
    all: PositionSet,
}

impl Stage {
    fn add(&mut self, entries: &PositionSet, steady: u64, length_ms: u64) {
        if entries.is_empty() {
            return;
        }
        self.all |= entries;
        match self.parts.back_mut().filter(|(since, _)| steady < since + length_ms / STAGE_PARTS) {
            Some((_, last)) => *last |= entries,
            None => self.parts.push_back((steady, entries.clone())),
        }
    }

    fn remove(&mut self, entries: &PositionSet) -> PositionSet {
        let removed = entries & &self.all;
        if !removed.is_empty() {
            self.all -= &removed;
            self.parts.iter_mut().for_each(|(_, part)| *part -= &removed);
            self.parts.retain(|(_, part)| !part.is_empty());
        }
        removed
    }

    /// Those that entered at or before `steady`.
    fn entered_by(&self, steady: Option<u64>) -> PositionSet {
        let mut entries = PositionSet::default();
        self.parts.iter().take_while(|(since, _)| Some(*since) <= steady).for_each(|(_, part)| entries |= part);
        entries
    }

    fn next_exit(&self, length_ms: u64) -> Option<u64> {
        self.parts.front().map(|(since, _)| since + length_ms)
    }
}

pub(super) struct Retention {
    /// Entries that something has stopped needing since the last sweep.
    candidates: PositionSet,
    pub retained: PositionSet,
    retained_bytes: u64,
    grace: Stage,
    grace_bytes: Share,
    for_readers: Stage,
}

impl Retention {
    pub fn new(services: &Services) -> Retention {
        let (candidates, retained, grace, for_readers) = Default::default();
        Retention { candidates, retained, retained_bytes: 0, grace, grace_bytes: services.grace.share(), for_readers }
    }

    pub fn reconsider(&mut self, entries: &PositionSet) {
        self.candidates |= entries;
    }

    /// Takes entries out of every stage, because they are needed again or are gone.
    pub fn take_back(&mut self, content: &Content, entries: &PositionSet) {
        self.leave_retention(content, &(entries & &self.retained));
        self.leave_grace(content, entries);
        self.for_readers.remove(entries);
    }

    /// Judges every entry anew, after a change of policy.
    pub fn start_over(&mut self, content: &Content) {
        let policies = &content.policy.policies;
        let keeps_more = !policies.retention.unwrap_or_default().keeps_nothing()
            || limit(policies.compaction_threshold_bytes).is_some();
        self.take_back(content, &if keeps_more { &content.stored } else { &self.retained }.clone());
        self.reconsider(&content.stored);
    }

    fn leave_retention(&mut self, content: &Content, entries: &PositionSet) -> u64 {
        let bytes = content.size_of(entries).bytes;
        self.retained -= entries;
        self.retained_bytes = if self.retained.is_empty() { 0 } else { self.retained_bytes.saturating_sub(bytes) };
        bytes
    }

    fn leave_grace(&mut self, content: &Content, entries: &PositionSet) {
        let bytes = content.size_of(&self.grace.remove(entries)).bytes;
        self.grace_bytes.set(if self.grace.all.is_empty() {
            0
        } else {
            self.grace_bytes.bytes().saturating_sub(bytes)
        });
    }

    /// Passes newly unneeded entries through retention. Returns what it lets go, and its bytes.
    fn retain(&mut self, content: &Content, unneeded: &PositionSet, deadline: &mut Deadline) -> (PositionSet, u64) {
        let policy = content.policy.policies.retention.unwrap_or_default();
        let bytes = content.size_of(unneeded).bytes;
        if policy.keeps_nothing() {
            return (unneeded.clone(), bytes);
        }
        self.retained |= unneeded;
        self.retained_bytes += bytes;
        let excess = policy.bytes().map_or(0, |limit| self.retained_bytes.saturating_sub(limit));
        let mut over = content.oldest(&self.retained, excess, |size| size.bytes);
        if let Some(ms) = policy.ms() {
            let aged = content.older_than(&self.retained, ms);
            deadline.at_wall(aged.next_birth.map(|born| born.saturating_add(ms)));
            over |= &aged.old;
        }
        let bytes = self.leave_retention(content, &over);
        (over, bytes)
    }

    pub fn in_grace(&self) -> &PositionSet {
        &self.grace.all
    }

    pub fn held_for_readers(&self) -> &PositionSet {
        &self.for_readers.all
    }
}

impl Topic {
    /// Those of `entries` that no subscription, schedule, dead-letter hold or compaction needs.
    fn unneeded(&self, entries: &PositionSet) -> PositionSet {
        let content = &self.content;
        let mut unneeded = (entries & &content.stored) - content.schedule.waiting() - self.letters.held();
        self.durable_subscriptions()
            .for_each(|subscription| unneeded -= &subscription.cursor().unacknowledged(&unneeded));
        unneeded -= &content.compaction.holds(&content.policy.policies, &unneeded);
        unneeded
    }

    pub(super) fn apply_retention(&mut self, deadline: &mut Deadline) {
        let mut candidates = std::mem::take(&mut self.retention.candidates);
        self.subscriptions.values_mut().for_each(|subscription| candidates |= &subscription.take_news());
        let stages = &self.retention;
        let unneeded = self.unneeded(&(candidates - &stages.retained - &stages.grace.all - &stages.for_readers.all));

        let (content, stages) = (&self.content, &mut self.retention);
        let (released, bytes) = stages.retain(content, &unneeded, deadline);
        stages.grace.add(&released, content.now.steady, content.services.settings.grace_ms);
        stages.grace_bytes.set(stages.grace_bytes.bytes() + bytes);
        self.limit_grace(GRACE_BYTES_PER_TOPIC);

        let (content, stages) = (&self.content, &self.retention);
        deadline.at_steady(content.now, stages.grace.next_exit(content.services.settings.grace_ms));
        deadline.at_steady(content.now, stages.for_readers.next_exit(READER_HOLD_MS));
        self.content.schedule.tidy(&mut self.pipeline.writer);
    }

    pub fn grace_bytes(&self) -> u64 {
        self.retention.grace_bytes.bytes()
    }

    /// Ends grace for what has had its time and for the oldest beyond `bytes_max`, and releases
    /// whatever no reader still has to read. On a full disk neither grace nor readers count.
    pub fn limit_grace(&mut self, bytes_max: u64) {
        let (content, stages) = (&self.content, &mut self.retention);
        let (steady, grace_ms, full) =
            (content.now.steady, content.services.settings.grace_ms, content.store().is_full());
        let mut over = if full || bytes_max == 0 {
            stages.grace.all.clone()
        } else {
            stages.grace.entered_by(steady.checked_sub(grace_ms))
        };
        stages.leave_grace(content, &over);
        let excess =
            content.oldest(&stages.grace.all, stages.grace_bytes.bytes().saturating_sub(bytes_max), |size| size.bytes);
        stages.leave_grace(content, &excess);
        over |= &excess;

        let reader_hold_ms = READER_HOLD_MS.saturating_sub(grace_ms);
        stages.for_readers.add(&over, steady.saturating_sub(READER_HOLD_MS - reader_hold_ms), READER_HOLD_MS);
        let mut done = stages.for_readers.all.clone();
        if !full {
            let readers = self.subscriptions.values().filter(|subscription| !subscription.is_durable());
            readers.for_each(|reader| done -= &reader.cursor().unacknowledged(&done));
            done |= &stages.for_readers.entered_by(steady.checked_sub(READER_HOLD_MS));
        }
        stages.for_readers.remove(&done);
        self.release(&self.unneeded(&done));
    }
}
