//! How often each unacknowledged entry has failed, and what that has led to.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};
use cursor::{DecodeError, Position, PositionSet};

use crate::model::named::Named;
use crate::model::policy::{DeadLetterPolicy, Reason};
use crate::model::time::Wall;

#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub count: u32,
    pub reason: Reason,
    /// It is not delivered again before this time.
    retry_at: Wall,
}

#[derive(Default)]
pub struct Failures {
    by_position: BTreeMap<Position, Failure>,
    unsaved: BTreeSet<Position>,
    backing_off: PositionSet,
    backing_off_until: BTreeSet<(Wall, Position)>,
    /// Not delivered again, because they are to become dead letters.
    pending_dead_letter: PositionSet,
}

impl Failures {
    pub fn get(&self, position: Position) -> Option<Failure> {
        self.by_position.get(&position).copied()
    }

    pub fn backing_off(&self) -> &PositionSet {
        &self.backing_off
    }

    pub fn pending_dead_letter(&self) -> &PositionSet {
        &self.pending_dead_letter
    }

    /// Counts a failure. Where it may have been another entry's, the count stops at the last attempt.
    pub fn charge(
        &mut self,
        position: Position,
        reason: Reason,
        policy: Option<&DeadLetterPolicy>,
        is_certain: bool,
        wall: Wall,
    ) {
        let mut count = self.get(position).map_or(0, |failure| failure.count).saturating_add(1);
        if let Some(policy) = policy.filter(|_| !is_certain) {
            count = count.min(policy.max_redeliver_count);
        }
        let pause = policy.and_then(|policy| policy.backoff).map_or(0, |backoff| backoff.pause_ms(count));
        let failure = Failure { count, reason, retry_at: if pause == 0 { Wall(0) } else { wall + pause } };
        self.by_position.insert(position, failure);
        self.unsaved.insert(position);
        self.apply_policy_to(position, failure, policy, wall);
    }

    fn apply_policy_to(&mut self, position: Position, failure: Failure, policy: Option<&DeadLetterPolicy>, wall: Wall) {
        let Some(policy) = policy else { return };
        if failure.count > policy.max_redeliver_count {
            self.pending_dead_letter.insert(position);
        } else if failure.retry_at > wall && policy.backoff.is_some() {
            self.backing_off.insert(position);
            self.backing_off_until.insert((failure.retry_at, position));
        }
    }

    /// Judges anew, under `policy`, every failed entry that no consumer holds.
    pub fn apply_policy(&mut self, policy: Option<&DeadLetterPolicy>, held: &PositionSet, wall: Wall) {
        self.backing_off = PositionSet::default();
        self.backing_off_until.clear();
        self.pending_dead_letter = PositionSet::default();
        for (position, failure) in self.by_position.clone() {
            if !held.contains(position) {
                self.apply_policy_to(position, failure, policy, wall);
            }
        }
    }

    /// Makes dead letters of entries, whatever their counts.
    pub fn give_up(&mut self, entries: &PositionSet) {
        self.backing_off -= entries;
        self.pending_dead_letter |= entries;
    }

    /// Starts an entry's count again, now that the message in it that failed has gone.
    pub fn reset_count(&mut self, position: Position) {
        if let Some(failure) = self.by_position.get_mut(&position) {
            *failure = Failure { count: 0, retry_at: Wall(0), ..*failure };
        }
        self.unsaved.insert(position);
        self.pending_dead_letter.remove(position);
    }

    /// Ends the back-offs that are over, and returns their entries.
    pub fn end_back_offs(&mut self, wall: Wall) -> PositionSet {
        let mut ended = PositionSet::default();
        while let Some(&(_, position)) = self.backing_off_until.first().filter(|(until, _)| *until <= wall) {
            self.backing_off_until.pop_first();
            if self.backing_off.remove(position) {
                ended.insert(position);
            }
        }
        ended
    }

    pub fn next_retry(&self) -> Option<Wall> {
        self.backing_off_until.first().map(|(until, _)| *until)
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        for (position, failure) in self.by_position.extract_if(first..=last, |&position, _| entries.contains(position))
        {
            self.backing_off_until.remove(&(failure.retry_at, position));
        }
        self.backing_off -= entries;
        self.pending_dead_letter -= entries;
    }

    pub fn keep_only(&mut self, entries: &PositionSet) {
        self.by_position.retain(|&position, _| entries.contains(position));
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// Writes every failure, or those that changed. An acknowledgement is what removes one.
    pub fn take_encoded(&mut self, all: bool, out: &mut Vec<u8>) {
        let unsaved = std::mem::take(&mut self.unsaved);
        let failures: Vec<_> = if all {
            self.by_position.iter().collect()
        } else {
            unsaved.iter().filter_map(|position| self.by_position.get_key_value(position)).collect()
        };
        out.put_u32_le(failures.len() as u32);
        for (position, failure) in failures {
            position.encode(out);
            out.put_u32_le(failure.count);
            out.put_u8(failure.reason as u8);
            out.put_u64_le(failure.retry_at.0);
        }
    }

    pub fn decode(&mut self, bytes: &mut &[u8]) -> Result<(), DecodeError> {
        for _ in 0..bytes.try_get_u32_le()? {
            let (position, count) = (Position::decode(bytes)?, bytes.try_get_u32_le()?);
            let (_, reason) = *Reason::NAMES.get(usize::from(bytes.try_get_u8()?)).ok_or(DecodeError)?;
            self.by_position.insert(position, Failure { count, reason, retry_at: Wall(bytes.try_get_u64_le()?) });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::policy::Backoff;
    use crate::topic::testing::{START, at, set};

    #[test]
    fn an_entry_backs_off_for_longer_each_time_and_then_has_to_leave() {
        let policy = DeadLetterPolicy { backoff: Some(Backoff::default()), ..DeadLetterPolicy::new(2) };
        let mut failures = Failures::default();
        for pause in [1000, 2000] {
            failures.charge(at(0), Reason::Nack, Some(&policy), true, START);
            assert_eq!(failures.end_back_offs(START + (pause - 1)), set([]));
            assert_eq!(failures.end_back_offs(START + pause), set([0]));
        }
        failures.charge(at(0), Reason::Nack, Some(&policy), false, START);
        assert!(failures.pending_dead_letter().is_empty(), "the failure may have been another's");
        failures.charge(at(0), Reason::Nack, Some(&policy), true, START);
        assert_eq!(*failures.pending_dead_letter(), set([0]));
    }

    #[test]
    fn counts_and_reasons_survive_a_restart() {
        let (mut before, mut after, mut record) = (Failures::default(), Failures::default(), Vec::new());
        before.charge(at(3), Reason::ConsumerCrash, None, true, START);
        before.take_encoded(false, &mut record);
        after.decode(&mut &*record).unwrap();
        after.apply_policy(Some(&DeadLetterPolicy::new(0)), &set([]), START);
        assert_eq!(*after.pending_dead_letter(), set([3]));
        assert_eq!(after.get(at(3)).unwrap().reason, Reason::ConsumerCrash);
    }
}
