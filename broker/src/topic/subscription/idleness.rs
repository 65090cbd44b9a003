//! How long a subscription has been without a consumer while the broker was running.
//!
//! It is measured on the steady clock, so neither an outage nor a step of the wall clock adds to it.

use crate::clock::Now;

/// The idle time is stored this many times in a subscription's lifetime. A crash forgets the rest.
const SAVES_PER_LIFETIME: u64 = 8;

pub(super) struct Idleness {
    /// When the last consumer left, or the broker started. `None` while there is a consumer.
    since: Option<u64>,
    /// The idle time before this start.
    earlier_ms: u64,
}

impl Idleness {
    pub fn new(now: Now, earlier_ms: u64) -> Idleness {
        Idleness { since: Some(now.steady), earlier_ms }
    }

    pub fn end(&mut self) {
        *self = Idleness { since: None, earlier_ms: 0 };
    }

    pub fn elapsed_ms(&self, now: Now) -> Option<u64> {
        self.since.map(|since| self.earlier_ms + (now.steady - since))
    }

    /// When, on the steady clock, the subscription will have been idle for `ms`.
    pub fn reaches(&self, ms: u64) -> Option<u64> {
        self.since.map(|since| since + ms.saturating_sub(self.earlier_ms))
    }

    /// When the idle time is next worth storing, given what was stored last.
    pub fn next_save(&self, saved_ms: u64, lifetime_ms: u64) -> Option<u64> {
        self.reaches(saved_ms + lifetime_ms / SAVES_PER_LIFETIME)
    }
}
