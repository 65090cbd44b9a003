//! A whole broker on the fake disk and a simulated clock. It is reached only as clients reach it:
//! through the handlers of connections and of HTTP requests.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{bail, ensure};
use ebbline::client::Connection;
use ebbline::model::ids::TopicId;
use ebbline::model::records::TopicRecord;
use ebbline::model::settings::Settings;
use ebbline::node::Node;
use ebbline::server::store_options;

use ebbline::shard::storage::records::Changes;
use ebbline::shard::{Clock, OpenError, Services, Shard, TopicHandle};

use ledger::{Access, Durability, FakeBucket, FakeDisk, Options, Store};
use serde_json::Value;

use crate::brokers::{Brokers, Handlers, Reply, connect_over};

pub const SEGMENT_BYTES: u64 = 256 << 10;
pub const MINUTE_MS: u64 = 60_000;
const EPOCH_MS: u64 = 1_800_000_000_000;

pub fn wall_ms(minutes: u64) -> u64 {
    EPOCH_MS + minutes * MINUTE_MS
}

pub fn minutes_at(wall_ms: u64) -> u64 {
    (wall_ms - EPOCH_MS) / MINUTE_MS
}

pub fn simulate<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, test)
}

pub async fn rest(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

pub fn small_options() -> Options {
    let mut options = store_options(Access::Write);
    (options.segment_bytes, options.cache_bytes, options.seed) = (SEGMENT_BYTES, 64 << 10, Some(1));
    options
}

pub fn small_settings(grace_ms: u64) -> Settings {
    let mut settings = Settings::default();
    (settings.grace_ms, settings.message_bytes_max, settings.rollover.entries) = (grace_ms, 64 << 10, 7);
    settings
}

pub struct World {
    pub disk: FakeDisk,
    pub bucket: Option<FakeBucket>,
    pub clock: Arc<Clock>,
    node: Arc<Node>,
    shard: Arc<Shard>,
    handlers: Handlers,
    grace_ms: u64,
    former: Weak<Services>,
}

impl World {
    pub async fn new(seed: u64, grace_ms: u64) -> World {
        World::start(FakeDisk::new(seed), None, EPOCH_MS, grace_ms).await.unwrap()
    }

    /// Its receipts wait for a bucket, and every other restart finds its disk empty.
    pub async fn with_bucket(seed: u64, grace_ms: u64) -> World {
        World::start(FakeDisk::new(seed), Some(FakeBucket::new(seed)), EPOCH_MS, grace_ms).await.unwrap()
    }

    async fn start(disk: FakeDisk, bucket: Option<FakeBucket>, wall: u64, grace_ms: u64) -> Result<World, OpenError> {
        let (mut options, settings) = (small_options(), small_settings(grace_ms));
        let mut remote = bucket.as_ref().map(FakeBucket::bucket);
        if let Some(remote) = &mut remote {
            (remote.durability, options.seed) = (Durability::Bucket, Some(wall));
        }
        let (store, engine) = Store::open_on(disk.clone(), options, remote).await?;
        tokio::task::spawn_local(engine);
        store.caught_up().await?;
        let clock = Clock::simulated(wall);
        let node = Node::open(store, clock.clone(), settings, Default::default()).await?;
        let (shard, handlers) = (node.only_shard().unwrap(), Handlers::new(&node));
        Ok(World { disk, bucket, clock, node, shard, handlers, grace_ms, former: Weak::new() })
    }

    /// Cuts the power and starts again, perhaps to have it cut again after some steps.
    pub async fn reboot(&mut self, cut_after: Option<u64>) -> Result<(), OpenError> {
        self.disk = self.disk.reboot();
        if self.bucket.is_some() && self.store().epoch().is_multiple_of(2) {
            self.disk = FakeDisk::new(self.store().epoch());
        }
        if let Some(steps) = cut_after {
            self.disk.cut_power_after(steps);
        }
        *self = World::start(self.disk.clone(), self.bucket.clone(), self.clock.now().wall.0, self.grace_ms).await?;
        Ok(())
    }

    /// Closes the shard, and opens it again in the same process.
    pub async fn reopen(&mut self) {
        self.shard.close(Duration::from_secs(3)).await.unwrap();
        let services = Arc::downgrade(self.shard.services());
        self.reboot(None).await.unwrap();
        self.former = services;
    }

    /// Whether any task still keeps the shard that was closed last.
    pub fn keeps_former_shard(&self) -> bool {
        self.former.strong_count() > 0
    }

    /// Writes what no request can, as damage or another release might have.
    pub async fn plant_topic(&self, key: &str, id: u64) {
        let change = self
            .shard
            .services()
            .catalogue
            .commit(Changes::default().put(key, &TopicRecord { id: TopicId(id), ..TopicRecord::default() }));
        self.store().durable(change).await.unwrap();
    }

    pub async fn check_invariants(&self) {
        self.node.check_invariants().await;
    }

    pub fn only_topic(&self) -> Arc<TopicHandle> {
        self.shard.topics().remove(0)
    }

    pub fn store(&self) -> &Store {
        &self.shard.services().store
    }

    /// Fails as soon as the store stops, as a client's connection would.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            outcome = tokio::time::timeout(Duration::from_secs(60), work) => outcome.expect("no progress"),
            outcome = self.store().stopped() => outcome.map_err(Into::into).and_then(|()| bail!("stopped")),
        }
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        connect_over(self.handlers.socket()).await
    }
}

impl Brokers for World {
    fn clock(&self) -> &Clock {
        &self.clock
    }

    async fn connect_for(&self, _: &str) -> anyhow::Result<Connection> {
        self.connect().await
    }

    async fn request(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Reply> {
        self.handlers.request(method, path, body).await
    }

    async fn stop(&self) {
        self.shard.stop().await.unwrap();
    }

    async fn after_receiving(&self) -> anyhow::Result<()> {
        ensure!(self.disk.has_power(), "the power is off");
        Ok(())
    }
}
