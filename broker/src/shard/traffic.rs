//! What a topic has lately written and delivered, in the shape of Pulsar's storage metrics.

use crate::model::time::{Now, Steady};
use crate::topic::Meter;

/// Pulsar's buckets count the entries of one minute, and its dashboards divide by that.
const WINDOW_MS: u64 = 60_000;
const LATENCY_BOUNDS_US: [u64; 9] = [500, 1000, 5000, 10_000, 20_000, 50_000, 100_000, 200_000, 1_000_000];
const SIZE_BOUNDS: [u64; 8] = [128, 512, 1 << 10, 2 << 10, 4 << 10, 16 << 10, 100 << 10, 1 << 20];

/// Each list has the entries of each bucket, those above the last bound, and the sum of all values.
#[derive(Clone, Copy, Default)]
pub struct Buckets {
    pub latency_us: [u64; LATENCY_BOUNDS_US.len() + 2],
    pub size: [u64; SIZE_BOUNDS.len() + 2],
}

fn count(buckets: &mut [u64], bounds: &[u64], value: u64) {
    buckets[bounds.partition_point(|&bound| bound < value)] += 1;
    buckets[bounds.len() + 1] += value;
}

#[derive(Clone, Default)]
pub struct Traffic {
    /// These two count entries.
    pub written: Meter,
    pub delivered: Meter,
    window_start: Steady,
    current: Buckets,
    previous: Buckets,
}

impl Traffic {
    fn advance(&mut self, now: Steady) {
        match now.since(self.window_start) / WINDOW_MS {
            0 => {}
            1 => {
                (self.previous, self.window_start) = (std::mem::take(&mut self.current), self.window_start + WINDOW_MS)
            }
            _ => (self.previous, self.current, self.window_start) = (Buckets::default(), Buckets::default(), now),
        }
    }

    /// For entries of these sizes that have become durable together.
    pub fn note_written(&mut self, now: Now, latency_us: u64, sizes: impl Iterator<Item = u64>) {
        self.advance(now.steady);
        let mut entries = 0;
        for bytes in sizes {
            count(&mut self.current.latency_us, &LATENCY_BOUNDS_US, latency_us);
            count(&mut self.current.size, &SIZE_BOUNDS, bytes);
            entries += 1;
        }
        self.written.add(now, entries, 0);
    }

    /// The current window, and as much of the one before as makes a minute.
    pub fn last_minute(mut self, now: Steady) -> Buckets {
        self.advance(now);
        let overlap_ms = WINDOW_MS - now.since(self.window_start);
        let Traffic { mut current, previous, .. } = self;
        let earlier = previous.latency_us.into_iter().chain(previous.size);
        for (total, earlier) in current.latency_us.iter_mut().chain(&mut current.size).zip(earlier) {
            *total += earlier.saturating_mul(overlap_ms).div_ceil(WINDOW_MS);
        }
        current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_counts_in_one_bucket_and_fades_out() {
        let mut traffic = Traffic::default();
        traffic.note_written(Now::default(), 1000, [128, 129, 129, 2 << 20].into_iter());
        let at = |ms| traffic.clone().last_minute(Steady(ms));
        assert_eq!(at(0).latency_us, [0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 4000]);
        assert_eq!(at(59_000).size[..9], [1, 2, 0, 0, 0, 0, 0, 0, 1]);
        assert_eq!([at(90_000).latency_us[1], at(120_000).latency_us[1]], [2, 0]);
    }
}
