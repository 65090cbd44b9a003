//! When the policies that act on sets of messages run, and how far they have got.
//!
//! They run in the order in which they feed each other: TTL, the age quota, and then retention. Each
//! step is short, and the topic's other work goes on between them.

use super::subscription::Removal;
use crate::model::time::{Deadline, Now, Steady};

/// Sweeps start at most this often, unless one is urgent.
const INTERVAL_MS: u64 = 200;

pub enum Phase {
    FindExpired,
    FindTooOld,
    Remove(Removal),
    Release,
}

#[derive(Default)]
pub struct Sweep {
    /// `None` between sweeps.
    phase: Option<Phase>,
    /// Someone waits for this sweep's end.
    is_urgent: bool,
    /// Something has changed that the last sweep did not see.
    is_wanted: bool,
    next_start: Steady,
    /// When time alone gives the next sweep something to do.
    pub deadline: Deadline,
    /// The most that this sweep leaves in grace.
    grace_bytes_max: Option<u64>,
}

impl Sweep {
    pub fn want(&mut self) {
        self.is_wanted = true;
    }

    /// Starts one at once. What the one under way has found may be out of date.
    pub fn start_over(&mut self) {
        self.phase = Some(Phase::FindExpired);
        self.is_urgent = true;
    }

    pub fn limit_grace(&mut self, bytes_max: u64) {
        self.grace_bytes_max = Some(self.grace_bytes_max.map_or(bytes_max, |other| other.min(bytes_max)));
        self.start_over();
    }

    pub fn grace_bytes_max(&self) -> Option<u64> {
        self.grace_bytes_max
    }

    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    /// Whether backlogs may have messages that are about to go.
    pub fn is_about_to_remove(&self, now: Now) -> bool {
        !matches!(self.phase, Some(Phase::Release)) && self.next_step(now).has_passed(now)
    }

    /// When there is next something to do.
    pub fn next_step(&self, now: Now) -> Deadline {
        let earliest = now.wall + self.next_start.since(now.steady);
        let mut next = Deadline::default();
        match self.phase {
            Some(_) => next.at_wall(now.wall),
            None if self.is_wanted => next.at_wall(earliest),
            None => next.at_wall(self.deadline.time().map(|due| due.max(earliest))),
        }
        next
    }

    /// The step to take now, if any. The caller follows it with [`Sweep::go_on`].
    pub fn take_step(&mut self, now: Now) -> Option<Phase> {
        if !self.next_step(now).has_passed(now) {
            return None;
        }
        let phase = self.phase.take().unwrap_or(Phase::FindExpired);
        if let Phase::FindExpired = phase {
            self.deadline = Deadline::default();
            self.is_wanted = false;
        }
        Some(phase)
    }

    /// `None` ends the sweep.
    pub fn go_on(&mut self, next: Option<Phase>, now: Now) {
        if next.is_none() {
            self.is_urgent = false;
            self.grace_bytes_max = None;
            self.next_start = now.steady + INTERVAL_MS;
        }
        self.phase = next;
    }
}
