//! Running many seeds, on every core.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// `EBBLINE_SEEDS=0..10000` chooses others than the usual ones.
pub fn for_each_seed(usual: Range<u64>, run: fn(u64)) {
    let seeds = std::env::var("EBBLINE_SEEDS").map_or(usual, |seeds| {
        let (first, end) = seeds.split_once("..").expect("EBBLINE_SEEDS looks like 0..200");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let next = AtomicU64::new(seeds.start);
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&seed| seed < seeds.end) {
            fastrand::seed(seed);
            if std::panic::catch_unwind(|| run(seed)).is_err() {
                next.store(seeds.end, Relaxed);
                panic!("seed {seed} failed; run it alone with EBBLINE_SEEDS={seed}..{}", seed + 1);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
}
