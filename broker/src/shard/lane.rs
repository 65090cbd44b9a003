//! The tasks that run topics when the disk, a socket or an alarm calls.
//!
//! Many topics share a lane. So a write that served a hundred topics wakes one task, and their receipts
//! go to each client together.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::task::yield_now;
use tokio::time::Instant;

use super::driver::Driver;
use super::handle::TopicHandle;
use super::peer::Unflushed;
use super::wakeup::Calls;
use crate::model::ids::TopicId;

/// After running for this long, a lane writes its output and lets other tasks have the thread.
const STRETCH_TIME: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Lane {
    calls: Arc<Calls>,
    /// A deleted topic stays until its last writes are durable.
    topics: RwLock<HashMap<TopicId, Arc<TopicHandle>>>,
}

impl Lane {
    async fn run(self: Arc<Self>) {
        loop {
            let called = self.calls.take().await;
            let (mut unflushed, mut since) = (Unflushed::default(), Instant::now());
            for id in called {
                let Some(topic) = self.topics.read().get(&id).cloned() else { continue };
                if topic.answer_call(&mut unflushed).await {
                    self.topics.write().remove(&id);
                }
                if since.elapsed() > STRETCH_TIME {
                    unflushed = Unflushed::default();
                    yield_now().await;
                    since = Instant::now();
                }
            }
            drop(unflushed);
            if self.calls.is_anyone_waiting() {
                yield_now().await;
            }
        }
    }
}

pub struct Lanes(Vec<(Arc<Lane>, tokio::task::AbortHandle)>);

impl Lanes {
    /// One for every two threads, since connections need about as much time as topics do.
    pub fn start() -> Lanes {
        let start = |_| {
            let lane = Arc::<Lane>::default();
            (lane.clone(), tokio::spawn(lane.run()).abort_handle())
        };
        Lanes((0..Handle::current().metrics().num_workers().div_ceil(2)).map(start).collect())
    }

    /// `make` is told where the topic's calls go.
    pub fn add(&self, id: TopicId, make: impl FnOnce(Arc<Calls>) -> Arc<TopicHandle>) -> Arc<TopicHandle> {
        // By hash, because ids also number other things, in patterns that would put every topic in one lane.
        let (lane, _) = &self.0[xxhash_rust::xxh3::xxh3_64(&id.0.to_le_bytes()) as usize % self.0.len()];
        let topic = make(lane.calls.clone());
        lane.topics.write().insert(id, topic.clone());
        topic.start();
        topic
    }

    /// For a shard whose store has closed: sends what became durable, and gives up waiting for the rest.
    pub async fn stop(&self) {
        for (lane, task) in &self.0 {
            task.abort();
            let topics = std::mem::take(&mut *lane.topics.write());
            for topic in topics.into_values() {
                topic.with(Driver::give_up).await;
            }
        }
    }
}
