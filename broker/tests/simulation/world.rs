//! A whole broker on the fake disk and a simulated clock. It is reached only as clients reach it:
//! through the handlers of connections and of HTTP requests.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{bail, ensure};
use axum::body::Body;
use axum::http::{HeaderMap, Request};
use bytes::Bytes;
use ebbline::client::Connection;
use ebbline::config::Config;
use ebbline::model::ids::TopicId;
use ebbline::model::records::TopicRecord;
use ebbline::node::Node;
use ebbline::server::{serve_connection, store_options};
use ebbline::shard::Clock;
use ebbline::shard::storage::records::Changes;
use ebbline::shard::{OpenError, Services};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use ledger::{Access, Durability, FakeBucket, FakeDisk, Store};
use serde_json::Value;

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

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct World {
    pub disk: FakeDisk,
    pub bucket: Option<FakeBucket>,
    pub clock: Arc<Clock>,
    node: Arc<Node>,
    routes: TowerToHyperService<axum::Router>,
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
        let (mut options, mut settings) = (store_options(Access::Write), Config::default().settings);
        (options.segment_bytes, options.cache_bytes, options.seed) = (SEGMENT_BYTES, 64 << 10, Some(1));
        (settings.grace_ms, settings.message_bytes_max, settings.rollover.entries) = (grace_ms, 64 << 10, 7);
        let mut remote = bucket.as_ref().map(FakeBucket::bucket);
        if let Some(remote) = &mut remote {
            (remote.durability, options.seed) = (Durability::Bucket, Some(wall));
        }
        let (store, engine) = Store::open_on(disk.clone(), options, remote).await?;
        tokio::task::spawn_local(engine);
        store.caught_up().await?;
        let clock = Clock::simulated(wall);
        let node = Node::open(store, clock.clone(), settings, Default::default()).await?;
        let routes = TowerToHyperService::new(ebbline::admin::routes(node.clone(), Arc::default()));
        Ok(World { disk, bucket, clock, node, routes, grace_ms, former: Weak::new() })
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

    /// What SIGTERM does.
    pub async fn stop(&self) {
        self.node.shard.stop().await.unwrap();
    }

    /// Closes the shard, and opens it again in the same process.
    pub async fn reopen(&mut self) {
        self.node.shard.close().await.unwrap();
        let services = Arc::downgrade(&self.node.services);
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
            .node
            .services
            .catalogue
            .commit(Changes::default().put(key, &TopicRecord { id: TopicId(id), ..TopicRecord::default() }));
        self.store().durable(change).await.unwrap();
    }

    pub async fn check_invariants(&self) {
        self.node.check_invariants().await;
    }

    pub fn store(&self) -> &Store {
        self.node.store()
    }

    /// Fails as soon as the store stops, as a client's connection would.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            outcome = tokio::time::timeout(Duration::from_secs(60), work) => outcome.expect("no progress"),
            outcome = self.store().stopped() => outcome.map_err(Into::into).and_then(|()| bail!("stopped")),
        }
    }

    fn socket(&self) -> tokio::io::DuplexStream {
        let (near, far) = tokio::io::duplex(64 << 10);
        let (reader, writer) = tokio::io::split(far);
        tokio::spawn(serve_connection(self.node.clone(), Arc::default(), Default::default(), reader, writer));
        near
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let (reader, writer) = tokio::io::split(self.socket());
        Connection::over(reader, writer, None).await
    }

    pub async fn request(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Reply> {
        let request = Request::builder().method(method).uri(path).body(Body::from(body.to_string()))?;
        let (head, body) = self.routes.call(request).await?.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await?;
        ensure!(head.status.as_u16() < 500, "{method} {path}: {body:?}");
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    /// A request that has to succeed, unless the disk fails. An empty reply is `null`.
    pub async fn call(&self, method: &str, path: &str, body: impl Into<Value>) -> anyhow::Result<Value> {
        let Reply { status, body, .. } = self.request(method, path, &body.into()).await?;
        ensure!(status < 300, "{method} {path}: {status} {body:?}");
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call("GET", path, ()).await
    }
}
