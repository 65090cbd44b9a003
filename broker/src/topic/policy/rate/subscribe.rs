//! The subscribe rate, which stops a consumer that reconnects in a loop.

use std::collections::BTreeMap;

use super::throttle::Throttle;
use crate::model::policy::{Policies, SubscribeRate};
use crate::model::refusal::{Refusal, Result};
use crate::model::tags;
use crate::model::time::Steady;

/// With this many consumers counted within one period, the counts start over.
const CONSUMERS_MAX: usize = 10_000;

#[derive(Default)]
pub struct SubscribeThrottle {
    by_consumer: BTreeMap<u64, Throttle>,
    next_tidying: Steady,
}

impl SubscribeThrottle {
    /// As in Pulsar, a consumer is known by its host, its name and its client's number for it.
    pub fn admit(&mut self, policies: &Policies, now: Steady, (host, name, number): (&str, &str, u64)) -> Result<()> {
        let Some(rate) = policies.subscribe_rate.and_then(SubscribeRate::rate) else {
            self.by_consumer.clear();
            return Ok(());
        };
        if now >= self.next_tidying {
            self.by_consumer.retain(|_, throttle| !throttle.is_full(now));
            self.next_tidying = now + rate.period_ms;
        }
        if self.by_consumer.len() == CONSUMERS_MAX {
            self.by_consumer.clear();
        }
        let throttle = self.by_consumer.entry(tags::hash(format!("{host} {number} {name}").as_bytes())).or_default();
        throttle.set_rate(Some(rate));
        if throttle.closed_until(now).is_some() {
            let (times, seconds) = (rate.messages.unwrap_or(0), rate.period_ms / 1000);
            return Err(Refusal::precondition(format!(
                "the subscribe rate allows a consumer {times} times in {seconds} s"
            )));
        }
        throttle.take(now, 1, 0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_consumer_is_counted_apart_and_gets_its_turns_back() {
        let policies =
            Policies { subscribe_rate: Some(SubscribeRate { times: 2, period_seconds: 10 }), ..Policies::default() };
        let mut throttle = SubscribeThrottle::default();
        let attempts = [(0, "a"), (1, "a"), (2, "a"), (2, "b"), (4999, "a"), (5000, "a")];
        let admitted = attempts.map(|(ms, name)| throttle.admit(&policies, Steady(ms), ("host", name, 0)).is_ok());
        assert_eq!(admitted, [true, true, false, true, false, true]);
    }
}
