//! What all shards of a process share.

use std::sync::Arc;

use super::clock::Clock;
use super::histogram::Histogram;
use super::memory::Memory;
use crate::model::settings::Settings;

#[derive(Clone)]
pub struct Commons {
    pub clock: Arc<Clock>,
    pub settings: Arc<Settings>,
    pub memory: Arc<Memory>,
    /// From a topic's submitting a batch to its acting on that batch being durable.
    pub commit_latency: Arc<Histogram>,
    /// From a delayed message's time to its delivery.
    pub lateness: Arc<Histogram>,
}

impl Commons {
    pub fn new(clock: Arc<Clock>, settings: Settings) -> Commons {
        Commons {
            memory: Memory::new(settings.memory_bytes),
            settings: Arc::new(settings),
            commit_latency: Arc::default(),
            lateness: Arc::default(),
            clock,
        }
    }
}
