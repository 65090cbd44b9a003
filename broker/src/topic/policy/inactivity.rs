//! Deletion of an inactive topic: how long it has been unused while the broker was running.

use crate::model::time::Steady;

/// After an attempt that failed.
const RETRY_MS: u64 = 1000;

#[derive(Default)]
pub struct Inactivity {
    since: Option<Steady>,
    /// When the policy wants it deleted.
    due: Option<Steady>,
    is_asking: bool,
    retry_at: Steady,
    /// Its deletion may have been recorded, so it must take nothing that would be lost with it.
    is_being_deleted: bool,
}

impl Inactivity {
    /// `lifetime_ms` is how long it may stay as it is now, and `None` if it is in use or has no such policy.
    pub fn note(&mut self, now: Steady, lifetime_ms: Option<u64>) {
        self.since = lifetime_ms.map(|_| self.since.unwrap_or(now));
        self.due = self.since.zip(lifetime_ms).map(|(since, ms)| since + ms);
    }

    pub fn next_request(&self) -> Option<Steady> {
        let due = if self.is_being_deleted { Steady(0) } else { self.due? };
        Some(due.max(self.retry_at)).filter(|_| !self.is_asking)
    }

    /// Whether its deletion is to be asked for now.
    pub fn start_if_due(&mut self, now: Steady) -> bool {
        let is_due = self.next_request().is_some_and(|at| at <= now);
        self.is_asking |= is_due;
        is_due
    }

    /// The last look, once no earlier attempt can still take effect. Returns whether it is to be deleted.
    pub fn confirm(&mut self, now: Steady) -> bool {
        self.is_being_deleted = self.due.is_some_and(|due| due <= now);
        self.is_being_deleted
    }

    pub fn finish(&mut self, now: Steady) {
        (self.is_asking, self.retry_at) = (false, now + RETRY_MS);
    }

    pub fn is_being_deleted(&self) -> bool {
        self.is_being_deleted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_starts_the_time_over_even_after_deletion_was_asked_for() {
        let mut inactivity = Inactivity::default();
        inactivity.note(Steady(0), Some(100));
        assert!(!inactivity.start_if_due(Steady(99)) && inactivity.start_if_due(Steady(100)));
        inactivity.note(Steady(101), None);
        inactivity.note(Steady(102), Some(5000));
        assert!(!inactivity.confirm(Steady(103)));
        inactivity.finish(Steady(103));
        assert_eq!(inactivity.next_request(), Some(Steady(5102)));
    }

    #[test]
    fn after_an_attempt_of_unknown_outcome_it_stays_closed_until_the_next_look() {
        let mut inactivity = Inactivity::default();
        inactivity.note(Steady(0), Some(1));
        assert!(inactivity.start_if_due(Steady(1)) && inactivity.confirm(Steady(1)));
        inactivity.finish(Steady(1));
        inactivity.note(Steady(2), None);
        assert!(inactivity.is_being_deleted() && inactivity.start_if_due(Steady(1001)));
        assert!(!inactivity.confirm(Steady(1001)) && !inactivity.is_being_deleted());
    }
}
