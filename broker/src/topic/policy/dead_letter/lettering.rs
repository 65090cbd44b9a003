//! One subscription's side of dead letters: what has failed, and what has to leave because of that.

use cursor::{AckSet, Cursor, Position, PositionSet};

use super::failures::Failures;
use super::suspects::Suspects;
use crate::model::policy::{DeadLetterPolicy, Reason};
use crate::model::time::Now;
use crate::topic::context::Row;
use crate::topic::entries::Chunks;
use crate::topic::view::View;

/// An entry that has to leave a subscription.
#[derive(Debug)]
pub struct Outgoing {
    pub row: Row,
    /// The messages that leave of a half-acknowledged batch.
    pub open: Option<AckSet>,
    /// Why it is a dead letter, and its last delivery's count. Without, it is only to get a new id.
    pub failure: Option<(Reason, u32)>,
}

/// What a subscription has to acknowledge once some of its dead letters are in their topic.
#[derive(Default)]
pub struct Moved {
    pub entries: PositionSet,
    /// Those of `entries` that left for their age.
    pub expired: PositionSet,
    /// Batches that lost one message, each with what is left of it. They are to be delivered again.
    pub batches: Vec<(Row, AckSet)>,
}

/// Failures are counted also without a policy.
#[derive(Default)]
pub struct DeadLettering {
    policy: Option<DeadLetterPolicy>,
    pub failures: Failures,
    pub suspects: Suspects,
    /// Chunks that are in the dead-letter topic, while later ones of their message are not. They are
    /// acknowledged only with the last, so a move that is broken off loses nothing and starts over.
    moved_chunks: PositionSet,
    /// Set by a new policy, which may send the rest elsewhere or nowhere.
    moved_chunks_are_stale: bool,
}

impl DeadLettering {
    pub fn with_failures(failures: Failures) -> DeadLettering {
        DeadLettering { failures, ..DeadLettering::default() }
    }

    pub fn policy(&self) -> Option<&DeadLetterPolicy> {
        self.policy.as_ref()
    }

    /// `held` is what consumers have now.
    pub fn set_policy(&mut self, policy: Option<DeadLetterPolicy>, held: &PositionSet, now: Now) {
        self.failures.apply_policy(policy.as_ref(), held, now.wall);
        if policy.is_none() {
            self.suspects = Suspects::default();
        }
        self.moved_chunks_are_stale = true;
        self.policy = policy;
    }

    pub fn pending(&self) -> &PositionSet {
        self.failures.pending_dead_letter()
    }

    /// Those of `entries` that are neither leaving nor waiting out a back-off.
    pub fn deliverable(&self, entries: PositionSet) -> PositionSet {
        entries - self.pending() - self.failures.backing_off()
    }

    pub fn is_last_attempt(&self, position: Position) -> bool {
        let most = self.policy.as_ref().map(|policy| policy.max_redeliver_count);
        most.is_some() && self.failures.get(position).map(|failure| failure.count) >= most
    }

    pub fn charge(&mut self, failed: &PositionSet, reason: Reason, is_certain: bool, now: Now) {
        for position in failed.iter() {
            self.failures.charge(position, reason, self.policy.as_ref(), is_certain, now.wall);
        }
        // A consumer that could say that they failed was not killed by them.
        if reason != Reason::ConsumerCrash {
            self.suspects.clear(failed, now);
        }
    }

    /// Takes note of what a consumer held when its connection dropped. Returns what must have caused that.
    pub fn consumer_crashed(&mut self, held: &PositionSet, chunks: &Chunks, now: Now) -> PositionSet {
        if self.policy.is_none() || held.is_empty() {
            return PositionSet::default();
        }
        self.suspects.dropped(&(held.clone() - chunks.later()), now);
        if chunks.count_once(held) == 1 { held.clone() } else { PositionSet::default() }
    }

    pub fn forget(&mut self, acknowledged: &PositionSet, now: Now) {
        self.failures.forget(acknowledged);
        self.suspects.clear(acknowledged, now);
    }

    /// Call this while no move is under way.
    pub fn prepare_move(&mut self) {
        if std::mem::take(&mut self.moved_chunks_are_stale) || self.pending().is_empty() {
            self.moved_chunks = PositionSet::default();
        }
    }

    fn has_used_up_its_attempts(&self, position: Position) -> bool {
        let most = self.policy.as_ref().map_or(0, |policy| policy.max_redeliver_count);
        self.failures.get(position).is_some_and(|failure| failure.count > most)
    }

    /// The next dead letters to move.
    pub fn outgoing(&self, view: &View, cursor: &Cursor, count: usize, bytes: u64) -> Vec<Outgoing> {
        let describe = |row: Row| {
            let failure = match self.failures.get(row.position) {
                Some(failure) if self.has_used_up_its_attempts(row.position) => (failure.reason, failure.count - 1),
                failure => (Reason::Expired, failure.map_or(0, |failure| failure.count)),
            };
            Outgoing { open: self.part_to_move(cursor, row.position), failure: Some(failure), row }
        };
        let unmoved = self.pending().iter().filter(|&position| !self.moved_chunks.contains(position));
        view.index.page(unmoved, count, bytes).into_iter().map(describe).collect()
    }

    /// What leaves of a half-acknowledged batch: all that is open, or after a crash only the first
    /// of it, since the consumer never got to the others.
    pub fn part_to_move(&self, cursor: &Cursor, position: Position) -> Option<AckSet> {
        let open = cursor.batches().get(&position)?;
        let mut part = open.clone();
        let has_crashed = self.failures.get(position).is_some_and(|failure| failure.reason == Reason::ConsumerCrash);
        if has_crashed && self.policy.is_some() && self.has_used_up_its_attempts(position) {
            for index in open.indexes().skip(1) {
                part.remove(index);
            }
        }
        Some(part)
    }

    /// `moved` says of each entry whether it was opened into its messages. One that was not has gone whole.
    pub fn note_moved(&mut self, chunks: &Chunks, cursor: &Cursor, moved: Vec<(Outgoing, bool)>) -> Moved {
        let mut outcome = Moved::default();
        for (Outgoing { row, open: part, .. }, was_opened) in moved {
            match (cursor.batches().get(&row.position), part) {
                (Some(open), Some(part)) if was_opened && *open != part => {
                    let mut left = open.clone();
                    for index in part.indexes() {
                        left.remove(index);
                    }
                    self.failures.reset_count(row.position);
                    outcome.batches.push((row, left));
                }
                _ if chunks.all().contains(row.position) => {
                    outcome.entries |= &self.note_moved_chunk(chunks, row.position)
                }
                _ => _ = outcome.entries.insert(row.position),
            }
        }
        outcome.expired = outcome.entries.iter().filter(|&position| !self.has_used_up_its_attempts(position)).collect();
        outcome
    }

    /// Returns all chunks of the message once none is left to move.
    fn note_moved_chunk(&mut self, chunks: &Chunks, chunk: Position) -> PositionSet {
        self.moved_chunks.insert(chunk);
        let leaving = || chunks.of_message(chunk).filter(|&other| self.pending().contains(other));
        if leaving().rev().any(|other| !self.moved_chunks.contains(other)) {
            return PositionSet::default();
        }
        let whole = leaving().collect();
        self.moved_chunks -= &whole;
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic::testing::{Fixture, at, batch, chunk, now, set};

    fn without_redelivery() -> DeadLettering {
        let mut lettering = DeadLettering::default();
        lettering.set_policy(Some(DeadLetterPolicy::new(0)), &set([]), now(0));
        lettering
    }

    fn move_next(lettering: &mut DeadLettering, view: &View, cursor: &Cursor) -> Moved {
        let moved = lettering.outgoing(view, cursor, 1, u64::MAX).into_iter().map(|each| (each, true)).collect();
        lettering.note_moved(view.chunks(), cursor, moved)
    }

    #[test]
    fn chunks_are_acknowledged_only_once_the_last_has_moved() {
        let (topic, mut lettering) = (Fixture::with([chunk(7, 0, false), chunk(7, 1, true)]), without_redelivery());
        lettering.charge(&set(0..2), Reason::Nack, true, now(0));
        assert_eq!(move_next(&mut lettering, &topic.view(), &Cursor::default()).entries, set([]));
        assert_eq!(move_next(&mut lettering, &topic.view(), &Cursor::default()).entries, set(0..2));
    }

    #[test]
    fn of_a_batch_that_crashed_its_consumer_only_the_next_message_leaves() {
        let (topic, mut lettering, mut cursor) = (Fixture::with([batch(4)]), without_redelivery(), Cursor::default());
        cursor.acknowledge_in_batch(at(0), 4, &AckSet::from_words([0b1110], 4), &set([0]));
        let culprit = lettering.consumer_crashed(&set([0]), topic.view().chunks(), now(0));
        lettering.charge(&culprit, Reason::ConsumerCrash, true, now(0));
        let moved = move_next(&mut lettering, &topic.view(), &cursor);
        assert_eq!(moved.batches[0].1.words(), [0b1100]);
        assert!(moved.entries.is_empty() && lettering.pending().is_empty());
    }
}
