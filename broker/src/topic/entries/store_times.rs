//! The times at which a topic's messages are stored, which TTL, retention and quotas go by.
//!
//! They never decrease within a *run* of messages, so the old ones are found by a binary search. When
//! the wall clock is set back a new run begins, and a time that was wrong affects no later message.

use cursor::{Position, PositionSet};

use crate::model::time::Wall;

/// A clock that goes back by no more than this is taken to stand still.
const STEP_MS_MIN: u64 = 500;
/// With this many runs among the stored messages, the same goes for any step.
const RUNS_MAX: usize = 1000;

/// Gives new messages their times.
#[derive(Default)]
pub struct StoreClock {
    last: Wall,
    /// Where a run has begun that the topic has not taken note of yet.
    new_run: Option<Position>,
}

impl StoreClock {
    pub fn after(last: Wall) -> StoreClock {
        StoreClock { last, new_run: None }
    }

    /// The time of the last message, or 0.
    pub fn last(&self) -> Wall {
        self.last
    }

    /// The time for a message that is appended after `log_end`.
    pub fn stamp(&mut self, wall: Wall, log_end: Position, runs: &Runs) -> Wall {
        if wall + STEP_MS_MIN < self.last && runs.starts.len() < RUNS_MAX {
            self.new_run = Some(log_end);
            self.last = wall;
        }
        self.last = self.last.max(wall);
        self.last
    }

    pub fn take_new_run(&mut self) -> Option<Position> {
        self.new_run.take()
    }
}

#[derive(Default)]
pub struct Runs {
    /// Where each run but the first begins, in order.
    starts: Vec<Position>,
}

impl Runs {
    pub fn new(starts: &[(u64, u32)]) -> Runs {
        Runs { starts: starts.iter().map(|&(ledger, entry)| Position::new(ledger, entry)).collect() }
    }

    pub fn to_record(&self) -> Vec<(u64, u32)> {
        self.starts.iter().map(|start| (start.ledger, start.entry)).collect()
    }

    pub fn begin(&mut self, start: Position) {
        // After a restart the log may end below a start whose messages are gone.
        self.starts.retain(|&earlier| earlier < start);
        self.starts.push(start);
    }

    /// Forgets the runs that ended before the first stored message.
    pub fn forget_before(&mut self, first: Position) {
        self.starts.retain(|&start| start > first);
    }

    /// Splits `set` into its part of each run.
    pub fn split(&self, mut set: PositionSet) -> Vec<PositionSet> {
        let mut parts = Vec::new();
        for &start in self.starts.iter().rev() {
            let part = set.between(start, Position::MAX);
            set -= &part;
            parts.push(part);
        }
        parts.push(set);
        parts.retain(|part| !part.is_empty());
        parts
    }
}
