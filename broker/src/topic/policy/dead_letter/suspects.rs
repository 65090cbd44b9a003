//! Finding the one message that kills its consumer.
//!
//! Whatever a consumer held when its connection dropped is suspect. The culprit is in its hands
//! at every drop, so each drop narrows the suspects to those held again, and the window of entries
//! that may be in flight beside a suspect. Acknowledgements clear suspects and widen the window;
//! so does a pause, for a consumer that acknowledges only in groups.

use cursor::{Position, PositionSet};

use crate::model::time::{Now, Steady};

const NARROWING: u64 = 4;
const WIDENING_AFTER_PAUSE: u64 = 8;
/// Doubles with each further drop, so that a message that kills slowly is found too.
const FIRST_PAUSE_MS: u64 = 1000;

#[derive(Default)]
pub struct Suspects {
    entries: PositionSet,
    window: u64,
    drops: u32,
    /// The last delivery, acknowledgement or widening.
    last_change: Steady,
}

impl Suspects {
    pub fn dropped(&mut self, held: &PositionSet, now: Now) {
        let again = held & &self.entries;
        if again.is_empty() {
            self.entries |= held;
            self.drops = 1;
        } else {
            self.entries = again;
            self.drops += 1;
        }
        (self.window, self.last_change) = ((self.entries.len() / NARROWING).max(1), now.steady);
    }

    pub fn clear(&mut self, entries: &PositionSet, now: Now) {
        let cleared = (entries & &self.entries).len();
        if cleared > 0 {
            self.entries -= entries;
            (self.window, self.last_change) = (self.window.saturating_add(cleared * (NARROWING - 1)), now.steady);
        }
    }

    /// Whether a consumer that holds `held`, in `units` messages, may be given `next`.
    pub fn allow(&self, next: Option<Position>, held: &PositionSet, units: impl FnOnce() -> u64) -> bool {
        let is_involved = || next.is_some_and(|next| self.entries.contains(next)) || !(held & &self.entries).is_empty();
        self.entries.is_empty() || !is_involved() || units() < self.window
    }

    pub fn sent(&mut self, now: Now) {
        self.last_change = now.steady;
    }

    pub fn widen_if_stalled(&mut self, now: Now, most_held: impl FnOnce() -> u64) {
        if self.next_widening().is_some_and(|at| at <= now.steady) {
            if most_held() >= self.window {
                self.window = self.window.saturating_mul(WIDENING_AFTER_PAUSE);
            }
            self.last_change = now.steady;
        }
    }

    pub fn next_widening(&self) -> Option<Steady> {
        (!self.entries.is_empty()).then(|| self.last_change + (FIRST_PAUSE_MS << self.drops.saturating_sub(1).min(9)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic::testing::{at, now, set};

    #[test]
    fn each_drop_narrows_the_window_until_a_suspect_goes_alone() {
        let mut suspects = Suspects::default();
        suspects.dropped(&set(0..16), now(0));
        assert!(suspects.allow(Some(at(3)), &set(0..3), || 3) && !suspects.allow(Some(at(4)), &set(0..4), || 4));
        suspects.dropped(&set(0..4), now(0));
        assert!(!suspects.allow(Some(at(1)), &set([0]), || 1));
        assert!(suspects.allow(Some(at(9)), &set([8]), || 1), "the others are cleared");
    }
}
