//! A broker-wide count of bytes held for one purpose. Nobody waits for it: holders look at what is left.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug)]
pub struct Budget {
    pub limit: u64,
    used: AtomicU64,
}

impl Budget {
    pub fn new(limit: u64) -> Arc<Budget> {
        Arc::new(Budget { limit, used: AtomicU64::new(0) })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.used())
    }

    /// A holder now has `to` bytes instead of `from`.
    pub fn change(&self, from: u64, to: u64) {
        if from != to {
            self.used.fetch_add(to.wrapping_sub(from), Relaxed);
        }
    }

    pub fn share(self: &Arc<Budget>) -> Share {
        Share { budget: self.clone(), bytes: 0 }
    }
}

/// One holder's part of a budget, given back when it is dropped.
#[derive(Debug)]
pub struct Share {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Share {
    pub fn set(&mut self, bytes: u64) {
        self.budget.change(std::mem::replace(&mut self.bytes, bytes), bytes);
    }

    /// The most that it could be, beside the other holders.
    pub fn most(&self) -> u64 {
        self.bytes + self.budget.left()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}
