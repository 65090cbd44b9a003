//! A value that tasks wait on.
//!
//! Tokio's `watch` wakes its waiters in a random order, so a simulation would not run the same way twice.

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Notify;

#[derive(Default)]
pub struct Watched<T> {
    value: RwLock<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.value.read()
    }

    pub fn change(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.value.write());
        self.changed.notify_waiters();
    }

    pub fn set(&self, new: T) {
        self.change(|value| *value = new);
    }

    /// Returns the first result that `look` has, now or after a change. It must not use this value in another way.
    pub async fn until<R>(&self, mut look: impl FnMut(&T) -> Option<R>) -> R {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = look(&self.value.read()) {
                return result;
            }
            changed.await;
        }
    }
}
