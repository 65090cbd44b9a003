//! The shards that are open in this process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};

use crate::model::ids::{ShardId, TopicAddress};
use crate::shard::{Shard, TopicHandle};

#[derive(Default)]
pub struct Shards(RwLock<BTreeMap<ShardId, Arc<Shard>>>);

/// How opening shards has gone on a node of a cluster.
#[derive(Default)]
pub struct Openings {
    /// It has opened its first shards, and is not stopping.
    pub is_ready: AtomicBool,
    /// Of those that their last owner gave up, or that were new.
    pub handovers: AtomicU64,
    pub takeovers: AtomicU64,
    /// Why a shard that should be open here is not.
    pub failures: Mutex<BTreeMap<ShardId, String>>,
}

impl Shards {
    pub(super) fn insert(&self, shard: Arc<Shard>) {
        self.0.write().insert(shard.id(), shard);
    }

    pub(super) fn remove(&self, id: ShardId) {
        self.0.write().remove(&id);
    }

    pub fn get(&self, id: ShardId) -> Option<Arc<Shard>> {
        self.0.read().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Shard>> {
        self.0.read().values().cloned().collect()
    }

    pub fn topic(&self, address: TopicAddress) -> Option<Arc<TopicHandle>> {
        self.0.read().get(&address.shard)?.topic(address.id)
    }
}
