//! How often each unacknowledged entry has failed, and what that has led to.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};
use cursor::{DecodeError, Position, PositionSet};

use crate::policy::DeadLetterPolicy;

/// Why a delivery failed. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Nack = 0,
    AckTimeout = 1,
    ConsumerCrash = 2,
    Expired = 3,
}

impl Reason {
    const ALL: [Reason; 4] = [Reason::Nack, Reason::AckTimeout, Reason::ConsumerCrash, Reason::Expired];

    pub fn name(self) -> &'static str {
        ["nack", "ack-timeout", "consumer-crash", "expired"][self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub count: u32,
    pub reason: Reason,
    /// It is not delivered again before this time.
    retry_at: u64,
}

#[derive(Default)]
pub(super) struct Failures {
    by_position: BTreeMap<Position, Failure>,
    unsaved: BTreeSet<Position>,
    /// Entries that wait out a back-off,
    pub resting: PositionSet,
    resting_until: BTreeSet<(u64, Position)>,
    /// and entries that are not delivered again because they are to become dead letters.
    pub dying: PositionSet,
}

impl Failures {
    pub fn get(&self, position: Position) -> Option<Failure> {
        self.by_position.get(&position).copied()
    }

    /// Counts a failure. An entry that may not die yet stays at its last attempt.
    pub fn charge(
        &mut self,
        position: Position,
        reason: Reason,
        policy: Option<&DeadLetterPolicy>,
        may_die: bool,
        wall: u64,
    ) {
        let mut count = self.get(position).map_or(0, |failure| failure.count).saturating_add(1);
        if let Some(policy) = policy.filter(|_| !may_die) {
            count = count.min(policy.max_redeliver_count);
        }
        let pause = policy.and_then(|policy| policy.backoff).map_or(0, |backoff| backoff.pause_ms(count));
        let failure = Failure { count, reason, retry_at: if pause == 0 { 0 } else { wall.saturating_add(pause) } };
        self.by_position.insert(position, failure);
        self.unsaved.insert(position);
        self.sentence(position, failure, policy, wall);
    }

    fn sentence(&mut self, position: Position, failure: Failure, policy: Option<&DeadLetterPolicy>, wall: u64) {
        match policy {
            Some(policy) if failure.count > policy.max_redeliver_count => _ = self.dying.insert(position),
            Some(policy) if failure.retry_at > wall && policy.backoff.is_some() => {
                self.resting.insert(position);
                self.resting_until.insert((failure.retry_at, position));
            }
            _ => {}
        }
    }

    /// Whether the entry is to become a dead letter for killing its consumer.
    pub fn is_killer(&self, position: Position, policy: Option<&DeadLetterPolicy>) -> bool {
        self.get(position).zip(policy).is_some_and(|(failure, policy)| {
            failure.reason == Reason::ConsumerCrash && failure.count > policy.max_redeliver_count
        })
    }

    /// Starts an entry's count again, now that the message in it that failed has gone.
    pub fn acquit(&mut self, position: Position) {
        self.by_position.entry(position).and_modify(|failure| (failure.count, failure.retry_at) = (0, 0));
        self.unsaved.insert(position);
        self.dying.remove(position);
    }

    /// Judges anew, under `policy`, every failed entry that no consumer holds.
    pub fn reconsider(&mut self, policy: Option<&DeadLetterPolicy>, held: &PositionSet, wall: u64) {
        (self.resting, self.resting_until, self.dying) = Default::default();
        let unheld: Vec<_> = self
            .by_position
            .iter()
            .map(|(&position, &failure)| (position, failure))
            .filter(|(position, _)| !held.contains(*position))
            .collect();
        unheld.into_iter().for_each(|(position, failure)| self.sentence(position, failure, policy, wall));
    }

    /// Ends the back-offs that are over, and returns their entries.
    pub fn take_rested(&mut self, wall: u64) -> PositionSet {
        let mut rested = PositionSet::default();
        while let Some(&(_, position)) = self.resting_until.first().filter(|(until, _)| *until <= wall) {
            self.resting_until.pop_first();
            rested.extend(self.resting.remove(position).then_some(position));
        }
        rested
    }

    pub fn next_retry(&self) -> Option<u64> {
        self.resting_until.first().map(|(until, _)| *until)
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        if let (Some(first), Some(last)) = (entries.first(), entries.last()) {
            for (position, failure) in
                self.by_position.extract_if(first..=last, |&position, _| entries.contains(position))
            {
                self.resting_until.remove(&(failure.retry_at, position));
            }
        }
        self.resting -= entries;
        self.dying -= entries;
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
            out.put_u64_le(failure.retry_at);
        }
    }

    pub fn decode(&mut self, bytes: &mut &[u8]) -> Result<(), DecodeError> {
        for _ in 0..bytes.try_get_u32_le()? {
            let (position, count) = (Position::decode(bytes)?, bytes.try_get_u32_le()?);
            let reason = *Reason::ALL.get(usize::from(bytes.try_get_u8()?)).ok_or(DecodeError)?;
            self.by_position.insert(position, Failure { count, reason, retry_at: bytes.try_get_u64_le()? });
        }
        Ok(())
    }
}
