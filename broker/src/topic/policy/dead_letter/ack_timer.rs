//! The broker's own ack timeout for one consumer.
//!
//! A message that only waits in the consumer's prefetch queue has not failed. So one is overdue
//! only if the consumer has acknowledged a later one, or if it is the oldest held and nothing at
//! all has been acknowledged for as long as the timeout.

use std::collections::BTreeMap;

use cursor::{Position, PositionSet};

use crate::model::time::{Now, Steady};

#[derive(Default)]
pub struct AckTimer {
    /// Held entries by the number of their delivery, with its time.
    in_order: BTreeMap<u64, (Position, Steady)>,
    numbers: BTreeMap<Position, u64>,
    deliveries: u64,
    latest_acknowledged: u64,
    /// The last acknowledgement or timeout.
    last_progress: Steady,
}

impl AckTimer {
    pub fn sent(&mut self, position: Position, now: Now) {
        if !self.numbers.contains_key(&position) {
            self.deliveries += 1;
            self.numbers.insert(position, self.deliveries);
            self.in_order.insert(self.deliveries, (position, now.steady));
        }
    }

    pub fn acknowledged(&mut self, entries: &PositionSet, now: Now) {
        if !self.numbers.is_empty()
            && let Some(&latest) = entries.iter().filter_map(|position| self.numbers.get(&position)).max()
        {
            self.latest_acknowledged = self.latest_acknowledged.max(latest);
            self.last_progress = now.steady;
        }
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        if self.numbers.is_empty() {
            return;
        }
        for number in entries.iter().filter_map(|position| self.numbers.remove(&position)) {
            self.in_order.remove(&number);
        }
    }

    /// When the oldest held entry is overdue.
    pub fn next_overdue(&self, timeout_ms: Option<u64>) -> Option<Steady> {
        let (&number, &(_, sent)) = self.in_order.first_key_value()?;
        let since = if number < self.latest_acknowledged { sent } else { sent.max(self.last_progress) };
        Some(since + timeout_ms?)
    }

    pub fn take_overdue(&mut self, timeout_ms: Option<u64>, now: Now) -> PositionSet {
        let mut overdue = PositionSet::default();
        while self.next_overdue(timeout_ms).is_some_and(|at| at <= now.steady)
            && let Some((_, (position, _))) = self.in_order.pop_first()
        {
            self.numbers.remove(&position);
            overdue.insert(position);
            self.last_progress = now.steady;
        }
        overdue
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic::testing::{at, now, set};

    #[test]
    fn what_only_waits_in_the_prefetch_queue_is_not_overdue() {
        let mut timer = AckTimer::default();
        (0..4).for_each(|entry| timer.sent(at(entry), now(0)));
        timer.acknowledged(&set([1]), now(900));
        timer.forget(&set([1]));
        assert_eq!(timer.take_overdue(Some(1000), now(1000)), set([0]), "a later one was acknowledged");
        assert_eq!(timer.take_overdue(Some(1000), now(1999)), set([]));
        assert_eq!(timer.take_overdue(Some(1000), now(2000)), set([2]));
    }
}
