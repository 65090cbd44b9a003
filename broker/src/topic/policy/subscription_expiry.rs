//! Subscription expiry: how long one has been without a consumer while the broker was running.
//!
//! It is measured on the steady clock, so neither an outage nor a step of the wall clock adds to it.

use crate::model::time::Steady;

/// The idle time is stored this many times in a subscription's lifetime. A crash forgets the rest.
const SAVES_PER_LIFETIME: u64 = 8;

pub struct Idleness {
    /// When the last consumer left, or the broker started. `None` while there is a consumer.
    since: Option<Steady>,
    /// The idle time before this start.
    earlier_ms: u64,
    /// What is stored.
    saved_ms: u64,
}

impl Idleness {
    pub fn new(now: Steady, saved_ms: u64) -> Idleness {
        Idleness { since: Some(now), earlier_ms: saved_ms, saved_ms }
    }

    pub fn begin(&mut self, now: Steady) {
        *self = Idleness::new(now, 0);
    }

    pub fn end(&mut self) {
        *self = Idleness { since: None, earlier_ms: 0, saved_ms: 0 };
    }

    pub fn saved_ms(&self) -> u64 {
        self.saved_ms
    }

    /// When the subscription will have been idle for `ms`.
    pub fn reaches(&self, ms: u64) -> Option<Steady> {
        self.since.map(|since| since + ms.saturating_sub(self.earlier_ms))
    }

    /// The idle time is stored now and then, so that crashes cannot put expiry off for ever.
    pub fn next_save(&self, lifetime_ms: u64) -> Option<Steady> {
        self.reaches(self.saved_ms + lifetime_ms / SAVES_PER_LIFETIME)
    }

    pub fn save(&mut self, now: Steady) {
        if let Some(since) = self.since {
            self.saved_ms = self.earlier_ms + now.since(since);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_adds_up_over_restarts_until_a_consumer_comes() {
        let mut before = Idleness::new(Steady(1000), 0);
        assert_eq!(before.next_save(8000), Some(Steady(2000)));
        before.save(Steady(4000));
        let mut after = Idleness::new(Steady(0), before.saved_ms());
        assert_eq!(after.reaches(8000), Some(Steady(5000)));
        after.end();
        assert_eq!((after.reaches(8000), after.saved_ms()), (None, 0));
    }
}
