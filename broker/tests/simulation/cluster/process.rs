//! One run of one node, on fake disks.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use ebbline::client::Connection;
use ebbline::cluster::records::Member;
use ebbline::cluster::{Cluster, Wanted, find_or_found};
use ebbline::model::ids::ShardId;
use ebbline::model::listener::{Addresses, Listener};
use ebbline::node::{ClusterNode, Node, Stores};
use ebbline::shard::{Clock, Commons};
use futures_util::future::LocalBoxFuture;
use ledger::{Bucket, FakeBucket, FakeDisk, Store};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::wires::Wires;
use crate::brokers::{Handlers, Reply, SOCKET_BYTES, connect_over};
use crate::world::{rest, small_options, small_settings};

struct FakeStores(Wires);

impl Stores for FakeStores {
    fn open(&self, _: ShardId, bucket: Bucket) -> LocalBoxFuture<'_, Result<Store, ledger::Error>> {
        let (wires, mut options) = (self.0.clone(), small_options());
        options.seed = Some(fastrand::u64(..));
        Box::pin(async move {
            let (store, engine) = Store::open_on(FakeDisk::new(fastrand::u64(..)), options, Some(bucket)).await?;
            spawn_local(async move { wires.run(engine).await });
            store.caught_up().await?;
            Ok(store)
        })
    }
}

pub struct Process {
    pub node: Arc<Node>,
    pub wires: Wires,
    /// Its own way to the bucket.
    pub bucket: FakeBucket,
    handlers: Handlers,
    signal: Notify,
    failure: Cell<Option<anyhow::Error>>,
}

impl Process {
    /// `name` is its URL too.
    pub async fn start(name: &str, shards: u16, wires: Wires, bucket: FakeBucket, clock: Arc<Clock>) -> Rc<Process> {
        let (instance, settings) = (fastrand::u64(..), small_settings(0));
        let wanted = Wanted { id: instance, shards, name: settings.cluster_name.clone() };
        let found = find_or_found(&wires, &bucket.bucket(), &wanted).await.unwrap();
        let service = Listener { url: Some(name.into()), tls_url: None };
        let addresses = Addresses { name: name.into(), service, ..Addresses::default() };
        let own = Member { addresses, instance, token: instance.to_string(), ..Member::default() };
        let (cluster, updates) =
            Cluster::read(Arc::new(wires.clone()), found, Arc::new(wires.clone()), own).await.unwrap();
        let (stores, commons) = (Box::new(FakeStores(wires.clone())), Commons::new(clock, settings));
        let member = ClusterNode::new(cluster, updates, stores, commons, Default::default()).await.unwrap();
        let (node, handlers) = (member.node().clone(), Handlers::new(member.node()));
        wires.listeners.lock().insert(name.into(), (node.clone(), wires.clone()));
        let process =
            Rc::new(Process { node, wires, bucket, handlers, signal: Notify::new(), failure: Cell::new(None) });
        let running = process.clone();
        spawn_local(async move {
            let outcome = running.wires.run(member.live(|| (), running.signal.notified())).await;
            running.failure.set(outcome.and_then(Result::err));
            running.kill();
        });
        process
    }

    pub fn kill(&self) {
        self.wires.condition.change(|it| it.is_dead = true);
        self.bucket.set_away(true);
    }

    pub fn is_dead(&self) -> bool {
        self.wires.condition.read().is_dead
    }

    /// No fault is a reason for a node to fail.
    pub fn check_exit(&self) -> anyhow::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub async fn terminate(&self) {
        self.signal.notify_one();
        while !self.is_dead() {
            rest(50).await;
        }
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let ((near, mut far), mut socket) = (tokio::io::duplex(SOCKET_BYTES), self.handlers.socket());
        let wires = self.wires.clone();
        tokio::spawn(async move { wires.run(tokio::io::copy_bidirectional(&mut far, &mut socket)).await });
        connect_over(near).await
    }

    pub async fn request(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Reply> {
        self.wires.run(self.handlers.request(method, path, body)).await.context("the node is dead")?
    }
}
