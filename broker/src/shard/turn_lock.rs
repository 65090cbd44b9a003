//! A lock that a task waits for without blocking its thread.
//!
//! Whoever finds it free takes it, even past those who wait. Tokio's fair mutex would hand it to a
//! task that is not running yet, and leave a busy topic idle meanwhile.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst, fence};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

#[derive(Default)]
struct Waiters {
    count: AtomicUsize,
    released: Notify,
}

pub struct TurnLock<T> {
    value: Mutex<T>,
    waiters: Waiters,
}

/// Its fields are dropped in order: the lock is free before a waiter is woken.
struct Turn<'a, T> {
    guard: MutexGuard<'a, T>,
    _wakes: WakesOne<'a>,
}

struct WakesOne<'a>(&'a Waiters);

impl Drop for WakesOne<'_> {
    fn drop(&mut self) {
        // With the fence in `until_free`: either this sees the waiter, or the waiter sees the lock free.
        fence(SeqCst);
        if self.0.count.load(SeqCst) > 0 {
            self.0.released.notify_one();
        }
    }
}

struct Waiting<'a>(&'a Waiters);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, SeqCst);
    }
}

impl<T> Deref for Turn<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Turn<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

impl<T> TurnLock<T> {
    pub fn new(value: T) -> TurnLock<T> {
        TurnLock { value: Mutex::new(value), waiters: Waiters::default() }
    }

    fn try_lock(&self) -> Option<Turn<'_, T>> {
        Some(Turn { guard: self.value.try_lock()?, _wakes: WakesOne(&self.waiters) })
    }

    /// The caller has to try the lock next. Its own release then wakes the next waiter.
    async fn until_free(&self) {
        let mut released = std::pin::pin!(self.waiters.released.notified());
        released.as_mut().enable();
        self.waiters.count.fetch_add(1, SeqCst);
        let _waiting = Waiting(&self.waiters);
        fence(SeqCst);
        if self.value.is_locked() {
            released.await;
        }
    }

    pub async fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        loop {
            if let Some(mut turn) = self.try_lock() {
                return action(&mut turn);
            }
            self.until_free().await;
        }
    }

    /// It never waits for one while it has the other, so two callers cannot wait for each other.
    pub async fn with_both<R>(&self, other: &TurnLock<T>, action: impl FnOnce(&mut T, &mut T) -> R) -> R {
        assert!(!std::ptr::eq(self, other), "a lock cannot be taken twice");
        loop {
            let taken = match (self.try_lock(), other.try_lock()) {
                (Some(mut first), Some(mut second)) => return action(&mut first, &mut second),
                (None, _) => self,
                (_, None) => other,
            };
            taken.until_free().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
    async fn every_waiter_gets_its_turn() {
        const ROUNDS: u64 = 20_000;
        let locks = Arc::new([TurnLock::new(0), TurnLock::new(0)]);
        let spawn = |number: usize| {
            let locks = locks.clone();
            tokio::spawn(async move {
                let (own, other) = (&locks[number % 2], &locks[1 - number % 2]);
                for _ in 0..ROUNDS {
                    own.with(|count| *count += 1).await;
                    own.with_both(other, |_, count| *count += 1).await;
                }
            })
        };
        let all = futures_util::future::try_join_all((0..8).map(spawn));
        tokio::time::timeout(Duration::from_secs(60), all).await.expect("a wake-up was lost").unwrap();
        assert_eq!(locks[0].with_both(&locks[1], |a, b| (*a, *b)).await, (8 * ROUNDS, 8 * ROUNDS));
    }
}
