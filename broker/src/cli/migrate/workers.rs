//! Doing one step for many topics at once, and trying again what fails.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::report::Findings;
use crate::model::name::TopicName;

const WORKERS: usize = 8;
const ATTEMPTS: u32 = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// So many failures mean that a broker is away, and the rest is not tried.
const FAILURES_MAX: usize = 20;

pub fn with_retries<T>(work: impl Fn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    for attempt in 1..ATTEMPTS {
        match work() {
            Err(_) => std::thread::sleep(RETRY_PAUSE * attempt),
            done => return done,
        }
    }
    work()
}

/// The results of those that succeed, in no order. The others are added to `failures` under their names.
pub fn in_parallel<'a, T: Sync, R: Send>(
    all: &'a [T],
    name: fn(&T) -> &TopicName,
    failures: &Findings,
    work: impl Fn(&'a T) -> anyhow::Result<R> + Sync,
) -> Vec<R> {
    let (next, failed, results) = (AtomicUsize::new(0), AtomicUsize::new(0), Mutex::new(Vec::new()));
    let worker = || {
        while let Some(item) = all.get(next.fetch_add(1, Relaxed)).filter(|_| failed.load(Relaxed) < FAILURES_MAX) {
            match with_retries(|| work(item)) {
                Ok(result) => results.lock().push(result),
                Err(error) => {
                    failed.fetch_add(1, Relaxed);
                    failures.add(name(item), format!("{error:#}"));
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..WORKERS.min(all.len()) {
            scope.spawn(worker);
        }
    });
    results.into_inner()
}
