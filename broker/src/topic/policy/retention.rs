//! What happens to an entry that nothing holds: retention, then grace, then readers, then release.
//!
//! Entries move one way through these stages, unless a holder takes one again.

use std::collections::VecDeque;

use cursor::PositionSet;

use crate::model::stats::{HeldBy, Hold};
use crate::model::time::{Deadline, Steady};
use crate::topic::context::Index;
use crate::topic::entries::SLICE_ENTRIES;
use crate::topic::holder::{HoldChanges, hold};
use crate::topic::view::View;

const GRACE_BYTES_PER_TOPIC: u64 = 64 << 20;
/// Counted from the start of grace.
const READER_HOLD_MS: u64 = 10 * 60_000;
/// Entries that reach a stage this close together, as a part of its length, leave it together.
const STAGE_PARTS: u64 = 64;

/// Entries that each stay for the same time.
#[derive(Default)]
struct Stage {
    /// Each with the time at which it leaves, soonest first.
    parts: VecDeque<(Steady, PositionSet)>,
    all: PositionSet,
}

impl Stage {
    fn add(&mut self, entries: &PositionSet, now: Steady, length_ms: u64) {
        if entries.is_empty() {
            return;
        }
        self.all |= entries;
        match self.parts.back_mut() {
            Some((exit, last)) if now + length_ms <= *exit + length_ms / STAGE_PARTS => *last |= entries,
            _ => self.parts.push_back((now + length_ms, entries.clone())),
        }
    }

    fn remove(&mut self, entries: &PositionSet) -> PositionSet {
        let removed = entries & &self.all;
        if !removed.is_empty() {
            self.all -= &removed;
            for (_, part) in &mut self.parts {
                *part -= &removed;
            }
            self.parts.retain(|(_, part)| !part.is_empty());
        }
        removed
    }

    fn overdue(&self, now: Steady) -> PositionSet {
        let mut entries = PositionSet::default();
        for (_, part) in self.parts.iter().take_while(|(exit, _)| *exit <= now) {
            entries |= part;
        }
        entries
    }

    fn next_exit(&self) -> Option<Steady> {
        self.parts.front().map(|(exit, _)| *exit)
    }
}

#[derive(Default)]
pub struct Retention {
    /// Entries that are new, or that a holder has let go. Another may still hold them.
    candidates: PositionSet,
    retained: PositionSet,
    retained_bytes: u64,
    grace: Stage,
    grace_bytes: u64,
    for_readers: Stage,
}

impl Retention {
    pub fn note(&mut self, index: &dyn Index, changes: &HoldChanges) {
        self.forget(index, &changes.taken);
        self.consider(&changes.let_go);
    }

    pub fn consider(&mut self, entries: &PositionSet) {
        self.candidates |= entries;
    }

    /// Takes entries out of every stage, because they are held again or are gone.
    pub fn forget(&mut self, index: &dyn Index, entries: &PositionSet) {
        if !entries.is_empty() {
            self.leave_retention(index, &(entries & &self.retained));
            self.leave_grace(index, entries);
            self.for_readers.remove(entries);
        }
    }

    /// Judges entries anew under a new retention policy. What is in grace comes back only if it keeps anything.
    pub fn start_over(&mut self, view: &View) {
        let keeps_nothing = view.policies().retention.unwrap_or_default().keeps_nothing();
        let again = if keeps_nothing { &self.retained } else { view.stored() }.clone();
        self.forget(view.index, &again);
        self.consider(&again);
    }

    /// Those of `entries` that are in no stage, and so are held or yet to be judged.
    pub fn outside_stages(&self, entries: &PositionSet) -> PositionSet {
        entries.clone() - &self.retained - &self.grace.all - &self.for_readers.all
    }

    pub fn has_candidates(&self) -> bool {
        !self.candidates.is_empty()
    }

    /// The next slice of entries that the holders have to be asked about.
    pub fn take_candidates(&mut self, stored: &PositionSet) -> PositionSet {
        let slice = self.candidates.lowest(SLICE_ENTRIES);
        self.candidates -= &slice;
        self.outside_stages(&(&slice & stored))
    }

    /// Returns the bytes of `entries`, which must be retained.
    fn leave_retention(&mut self, index: &dyn Index, entries: &PositionSet) -> u64 {
        self.retained -= entries;
        let bytes = if self.retained.is_empty() { self.retained_bytes } else { index.size_of(entries).bytes };
        index.reduce(&mut self.retained_bytes, bytes);
        bytes
    }

    fn leave_grace(&mut self, index: &dyn Index, entries: &PositionSet) {
        let removed = self.grace.remove(entries);
        let bytes = if self.grace.all.is_empty() { self.grace_bytes } else { index.size_of(&removed).bytes };
        index.reduce(&mut self.grace_bytes, bytes);
    }

    /// Takes in entries that nothing holds, and moves a slice of what has had its time to the next stage.
    /// Returns whether more is to be moved.
    pub fn advance(&mut self, view: &View, unheld: &PositionSet, deadline: &mut Deadline) -> bool {
        let policy = view.policies().retention.unwrap_or_default();
        self.retained |= unheld;
        self.retained_bytes += view.index.size_of(unheld).bytes;
        let mut over = PositionSet::default();
        if policy.keeps_nothing() {
            over = self.retained.clone();
        } else {
            if let Some(excess) = policy.bytes().and_then(|limit| self.retained_bytes.checked_sub(limit)) {
                over = view.index.oldest(&self.retained.lowest(SLICE_ENTRIES + 1), excess);
            }
            if let Some(ms) = policy.ms() {
                let aged = view.older_than(&self.retained, ms);
                deadline.at_wall(aged.next_birth.map(|born| born + ms));
                over |= &aged.old;
            }
        }
        let slice = over.lowest(SLICE_ENTRIES);
        self.grace_bytes += self.leave_retention(view.index, &slice);
        self.grace.add(&slice, view.now.steady, view.settings.grace_ms);
        self.limit_grace(view, GRACE_BYTES_PER_TOPIC);
        over.len() > slice.len()
    }

    /// Ends grace for what has had its time, and for the oldest beyond `bytes_max`. A full disk ends it for all.
    pub fn limit_grace(&mut self, view: &View, bytes_max: u64) {
        let ends_all = bytes_max == 0 || view.host.is_disk_full();
        let mut over = if ends_all { self.grace.all.clone() } else { self.grace.overdue(view.now.steady) };
        self.leave_grace(view.index, &over);
        if self.grace_bytes > bytes_max {
            let oldest = view.index.oldest(&self.grace.all, self.grace_bytes - bytes_max);
            self.leave_grace(view.index, &oldest);
            over |= &oldest;
        }
        self.for_readers.add(&over, view.now.steady, READER_HOLD_MS.saturating_sub(view.settings.grace_ms));
    }

    pub fn held_for_readers(&self) -> &PositionSet {
        &self.for_readers.all
    }

    /// The next slice that has passed every stage. `unread` is what readers have not read of the last one.
    pub fn take_releasable(&mut self, view: &View, unread: &PositionSet) -> PositionSet {
        let mut done = self.for_readers.all.clone();
        if !view.host.is_disk_full() {
            done -= unread;
            done |= &self.for_readers.overdue(view.now.steady);
        }
        self.for_readers.remove(&done.lowest(SLICE_ENTRIES))
    }

    /// When a stage next ends for something.
    pub fn next_exit(&self) -> Option<Steady> {
        self.grace.next_exit().into_iter().chain(self.for_readers.next_exit()).min()
    }

    pub fn grace_bytes(&self) -> u64 {
        self.grace_bytes
    }

    pub fn explain(&self, index: &dyn Index) -> [Hold; 2] {
        [hold(index, HeldBy::Retention, &self.retained), hold(index, HeldBy::Grace, &self.grace.all)]
    }

    /// `unheld` is what no holder holds. Each such entry must be on its way out.
    pub fn check_invariants(&self, view: &View, unheld: &PositionSet) {
        view.index.check_total(self.retained_bytes, view.index.size_of(&self.retained).bytes);
        view.index.check_total(self.grace_bytes, view.index.size_of(&self.grace.all).bytes);
        let staged = self.retained.len() + self.grace.all.len() + self.for_readers.all.len();
        assert_eq!(self.outside_stages(view.stored()).len() + staged, view.stored().len(), "the stages overlap");
        let forgotten = self.outside_stages(unheld) - &self.candidates;
        assert!(forgotten.is_empty(), "nothing holds {forgotten:?}, and nothing will release it");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::policy;
    use crate::topic::testing::{Fixture, START, plain, set};

    /// Lets go of `unheld`, and returns what may be released.
    fn pass(retention: &mut Retention, topic: &Fixture, unheld: PositionSet, unread: PositionSet) -> PositionSet {
        retention.advance(&topic.view(), &unheld, &mut Deadline::default());
        retention.take_releasable(&topic.view(), &unread)
    }

    #[test]
    fn an_entry_passes_retention_and_then_grace() {
        let (mut topic, mut retention) = (Fixture::with([plain()]), Retention::default());
        topic.content.policy.policies.retention = Some(policy::Retention { minutes: 5, megabytes: -1 });
        let mut deadline = Deadline::default();
        retention.advance(&topic.view(), &set([0]), &mut deadline);
        assert_eq!(deadline.time(), Some(START + 300_000));
        for (ms, released) in [(300_000, set([])), (59_999, set([])), (1, set([0]))] {
            topic.wait(ms);
            assert_eq!(pass(&mut retention, &topic, set([]), set([])), released);
        }
    }

    #[test]
    fn a_reader_holds_what_it_has_not_read_for_ten_minutes() {
        let (mut topic, mut retention) = (Fixture::with([plain(); 2]), Retention::default());
        pass(&mut retention, &topic, set(0..2), set([1]));
        for (ms, released) in [(60_000, set([0])), (539_999, set([])), (1, set([1]))] {
            topic.wait(ms);
            assert_eq!(pass(&mut retention, &topic, set([]), set([1])), released);
        }
    }

    #[test]
    fn a_full_disk_ends_grace_and_the_readers_hold() {
        let (mut topic, mut retention) = (Fixture::with([plain()]), Retention::default());
        topic.host.is_disk_full = true;
        assert_eq!(pass(&mut retention, &topic, set([0]), set([0])), set([0]));
    }

    #[test]
    fn an_entry_that_is_taken_again_leaves_grace() {
        let (mut topic, mut retention) = (Fixture::with([plain(); 2]), Retention::default());
        pass(&mut retention, &topic, set(0..2), set([]));
        retention.note(&topic.index, &HoldChanges { taken: set([0]), let_go: set([]) });
        topic.wait(60_000);
        assert_eq!(pass(&mut retention, &topic, set([]), set([])), set([1]));
    }
}
