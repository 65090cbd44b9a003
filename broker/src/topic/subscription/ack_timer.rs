//! The broker's own ack timeout for one consumer.
//!
//! A message that only waits in the consumer's prefetch queue has not failed. So one is overdue
//! only if the consumer has acknowledged a later one, or if it is the oldest held and nothing at
//! all has been acknowledged for as long as the timeout.

use std::collections::BTreeMap;

use cursor::{Position, PositionSet};

use crate::clock::Now;

#[derive(Default)]
pub(super) struct AckTimer {
    /// Held entries by the number of their delivery, with its time on the steady clock.
    in_order: BTreeMap<u64, (Position, u64)>,
    numbers: BTreeMap<Position, u64>,
    deliveries: u64,
    latest_acknowledged: u64,
    /// The last acknowledgement or timeout.
    last_progress: u64,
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
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        if let Some(latest) = self
            .numbers
            .range(first..=last)
            .filter(|(position, _)| entries.contains(**position))
            .map(|(_, &number)| number)
            .max()
        {
            (self.latest_acknowledged, self.last_progress) = (self.latest_acknowledged.max(latest), now.steady);
        }
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        self.numbers
            .extract_if(first..=last, |&position, _| entries.contains(position))
            .for_each(|(_, number)| _ = self.in_order.remove(&number));
    }

    /// When the oldest held entry is overdue.
    pub fn next_overdue(&self, timeout_ms: Option<u64>) -> Option<u64> {
        let (&number, &(_, sent)) = self.in_order.first_key_value()?;
        let since = if number < self.latest_acknowledged { sent } else { sent.max(self.last_progress) };
        Some(since.saturating_add(timeout_ms?))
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
