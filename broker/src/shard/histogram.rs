//! A histogram of durations that any thread adds to without a lock, in Prometheus's shape.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const BOUNDS_US: [u64; 16] =
    [100, 200, 300, 500, 750, 1000, 2000, 3000, 5000, 10_000, 20_000, 50_000, 100_000, 250_000, 1_000_000, 10_000_000];

#[derive(Default)]
pub struct Histogram {
    /// One more than the bounds, for what exceeds them all.
    counts: [AtomicU64; BOUNDS_US.len() + 1],
    sum_us: AtomicU64,
}

impl Histogram {
    pub fn record(&self, microseconds: u64) {
        self.counts[BOUNDS_US.partition_point(|&bound| bound < microseconds)].fetch_add(1, Relaxed);
        self.sum_us.fetch_add(microseconds, Relaxed);
    }

    /// Each bound in seconds, the last infinite, with how many durations were within it.
    pub fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = BOUNDS_US.iter().map(|&bound| bound as f64 / 1e6).chain([f64::INFINITY]);
        bounds.zip(self.counts.iter().scan(0, |total, count| {
            *total += count.load(Relaxed);
            Some(*total)
        }))
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum_us.load(Relaxed) as f64 / 1e6
    }
}
