//! The times at which a topic's messages were stored, which TTL, retention and quotas go by.
//!
//! They never decrease within a *run* of messages, so the old ones are found by a binary search. When
//! the wall clock is set back a new run begins, and a time that was wrong affects no later message.

use cursor::{Position, PositionSet};

/// A clock that goes back by no more than this is taken to stand still.
const STEP_MS_MIN: u64 = 500;
/// With this many runs among the stored messages, the same goes for any step.
const STEPS_MAX: usize = 1000;

#[derive(Default)]
pub(super) struct StoreTimes {
    last: u64,
    /// Where each run but the first begins, in order.
    steps: Vec<Position>,
}

impl StoreTimes {
    pub fn new(steps: &[(u64, u32)]) -> StoreTimes {
        StoreTimes { last: 0, steps: steps.iter().map(|&(ledger, entry)| Position::new(ledger, entry)).collect() }
    }

    pub fn steps(&self) -> Vec<(u64, u32)> {
        self.steps.iter().map(|step| (step.ledger, step.entry)).collect()
    }

    /// The time of the last message, or 0.
    pub fn last(&self) -> u64 {
        self.last
    }

    /// The time for a message that is stored now.
    pub fn next(&self, wall: u64) -> u64 {
        let starts_run = wall + STEP_MS_MIN < self.last && self.steps.len() < STEPS_MAX;
        if starts_run { wall } else { wall.max(self.last) }
    }

    /// Takes note of a new message. Returns whether it began a run, which then has to be stored.
    pub fn add(&mut self, position: Position, time: u64) -> bool {
        let starts_run = time < std::mem::replace(&mut self.last, time);
        if starts_run {
            self.steps.push(position);
        }
        starts_run
    }

    /// Forgets the runs that ended before the first stored message.
    pub fn forget_before(&mut self, first: Position) {
        self.steps.retain(|&step| step > first);
    }

    /// Splits `set` into its part of each run.
    pub fn runs(&self, mut set: PositionSet) -> Vec<PositionSet> {
        let mut runs = Vec::new();
        for &step in self.steps.iter().rev() {
            let run = set.between(step, Position::MAX);
            set -= &run;
            runs.push(run);
        }
        runs.push(set);
        runs.retain(|run| !run.is_empty());
        runs
    }
}
