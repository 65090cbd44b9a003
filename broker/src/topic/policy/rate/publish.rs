//! The publish rate. A send over it waits in its topic, so its connection goes on being read.

use super::throttle::Throttle;
use crate::model::message::NewEntry;
use crate::model::policy::{Policies, PublishRate};
use crate::model::time::Steady;

#[derive(Default)]
pub struct PublishThrottle {
    throttle: Throttle,
    /// Set while a send waits for the rate.
    retry_at: Option<Steady>,
    times_limited: u64,
}

impl PublishThrottle {
    pub fn apply_policy(&mut self, policies: &Policies) {
        self.throttle.set_rate(policies.publish_rate.and_then(PublishRate::rate));
    }

    /// Counts the entry if it may be stored now.
    pub fn admit(&mut self, now: Steady, entry: &NewEntry) -> bool {
        if let Some(until) = self.throttle.closed_until(now) {
            self.times_limited += u64::from(self.retry_at.replace(until).is_none());
            return false;
        }
        let messages = if entry.description.is_later_chunk() { 0 } else { entry.description.messages() };
        self.throttle.take(now, messages.into(), entry.bytes.len() as u64);
        true
    }

    pub fn retry_at(&self) -> Option<Steady> {
        self.retry_at
    }

    /// Whether the sends that wait are to be offered again.
    pub fn take_retry(&mut self, now: Steady) -> bool {
        self.retry_at.take_if(|at| *at <= now).is_some()
    }

    pub fn times_limited(&self) -> u64 {
        self.times_limited
    }
}
