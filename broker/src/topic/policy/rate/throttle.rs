//! A token bucket that holds one period's worth of messages and bytes, and fills evenly.
//!
//! An entry is never split. One that is larger than what is left passes, and what follows it waits that much longer.

use crate::model::policy::Rate;
use crate::model::time::Steady;

const NS_PER_MS: u64 = 1_000_000;
/// So that a high rate is served in batches, and not with a wake-up for each message.
const PAUSE_MS_MIN: u64 = 5;

#[derive(Default)]
pub struct Throttle {
    rate: Option<Rate>,
    /// For messages and for bytes: when the bucket is full again, in nanoseconds of the steady clock.
    full_at: [u64; 2],
    /// What a relative rate adds to the two limits.
    extra: [u64; 2],
}

impl Throttle {
    /// A different rate starts with a full bucket.
    pub fn set_rate(&mut self, rate: Option<Rate>) {
        if rate != self.rate {
            *self = Throttle { rate, ..Throttle::default() };
        }
    }

    /// `published` gives the messages and bytes a second that a relative rate comes on top of.
    pub fn follow(&mut self, published: impl FnOnce() -> (f64, f64)) {
        if let Some(rate) = self.rate.filter(|rate| rate.is_relative) {
            let (messages, bytes) = published();
            self.extra = [messages, bytes].map(|each_second| (each_second * rate.period_ms as f64 / 1000.0) as u64);
        }
    }

    /// How long each of the two buckets takes to gain these amounts. One without a limit takes no time.
    fn refill_ns(&self, rate: Rate, amounts: [u64; 2]) -> [u64; 2] {
        let (limits, period_ns) = ([rate.messages, rate.bytes], u128::from(rate.period_ms * NS_PER_MS));
        [0, 1].map(|kind| {
            let Some(limit) = limits[kind] else { return 0 };
            let ns = u128::from(amounts[kind]) * period_ns / u128::from(limit.saturating_add(self.extra[kind]));
            ns.try_into().unwrap_or(u64::MAX)
        })
    }

    /// `None` if something may pass now.
    pub fn closed_until(&self, now: Steady) -> Option<Steady> {
        let rate = self.rate?;
        let [message, byte] = self.refill_ns(rate, [1, 1]);
        let full_ns = self.full_at[0].saturating_add(message).max(self.full_at[1].saturating_add(byte));
        let opens = Steady(full_ns.div_ceil(NS_PER_MS)).minus(rate.period_ms);
        (opens > now).then(|| opens.max(now + PAUSE_MS_MIN))
    }

    pub fn take(&mut self, now: Steady, messages: u64, bytes: u64) {
        let Some(rate) = self.rate else { return };
        let costs = self.refill_ns(rate, [messages, bytes]);
        for (full_at, cost) in self.full_at.iter_mut().zip(costs) {
            *full_at = (*full_at).max(now.0 * NS_PER_MS).saturating_add(cost);
        }
    }

    pub fn is_full(&self, now: Steady) -> bool {
        self.full_at.iter().all(|&full_at| full_at <= now.0 * NS_PER_MS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn throttle(messages: Option<u64>, bytes: Option<u64>, is_relative: bool) -> Throttle {
        Throttle { rate: Some(Rate { messages, bytes, period_ms: 1000, is_relative }), ..Throttle::default() }
    }

    /// How many entries pass up to `end_ms`, if each is offered as early as it may be.
    fn passed(throttle: &mut Throttle, messages: u64, bytes: u64, end_ms: u64) -> u64 {
        let (mut now, mut count) = (Steady(0), 0);
        while now.0 <= end_ms {
            match throttle.closed_until(now) {
                Some(until) => now = until,
                None => {
                    throttle.take(now, messages, bytes);
                    count += 1;
                }
            }
        }
        count
    }

    #[test]
    fn one_period_passes_at_once_and_then_the_rate() {
        for limit in [1, 3, 10, 7000] {
            assert_eq!(passed(&mut throttle(Some(limit), None, false), 1, 100, 0), limit);
            assert_eq!(passed(&mut throttle(Some(limit), None, false), 1, 100, 10_000), 11 * limit);
        }
    }

    #[test]
    fn the_tighter_limit_decides_and_a_large_entry_is_paid_for_afterwards() {
        assert_eq!(passed(&mut throttle(Some(1000), Some(1000), false), 1, 100, 9950), 110);
        assert_eq!(passed(&mut throttle(Some(10), None, false), 100, 1, 28_000), 3);
    }

    #[test]
    fn only_a_relative_rate_follows_what_is_published() {
        for (is_relative, expected) in [(false, 10), (true, 100)] {
            let mut throttle = throttle(Some(10), None, is_relative);
            throttle.follow(|| (90.0, 0.0));
            assert_eq!(passed(&mut throttle, 1, 1, 0), expected);
        }
    }
}
