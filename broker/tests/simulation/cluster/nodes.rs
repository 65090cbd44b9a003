//! Three nodes with their etcd and their bucket. A user asks any of them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, bail};
use ebbline::client::Connection;
use ebbline::shard::Clock;
use futures_util::future::join_all;
use ledger::FakeBucket;
use serde_json::Value;
use tokio::task::{JoinHandle, spawn_local};

use super::etcd::FakeEtcd;
use super::fault::{Fault, Victim};
use super::process::Process;
use super::wires::{LATENESS_MS_MAX, Listeners, Wires};
use crate::brokers::{Brokers, Reply};
use crate::world::{rest, wall_ms};

const NAMES: [&str; 3] = ["0", "1", "2"];

pub struct Nodes {
    shards: u16,
    etcd: Arc<FakeEtcd>,
    bucket: FakeBucket,
    listeners: Listeners,
    clock: Arc<Clock>,
    processes: RefCell<Vec<Rc<Process>>>,
    /// Each with its victims.
    armed: Cell<Vec<(Fault, Vec<Rc<Process>>)>>,
    raging: RefCell<Vec<JoinHandle<()>>>,
}

impl Drop for Nodes {
    /// They refer to each other.
    fn drop(&mut self) {
        self.listeners.lock().clear();
    }
}

impl Nodes {
    /// They start at once, so that any of them may found the cluster.
    pub async fn new(seed: u64, shards: u16) -> Nodes {
        let (listeners, processes, armed, raging) = Default::default();
        let (etcd, bucket, clock) = (FakeEtcd::start(), FakeBucket::new(seed), Clock::simulated(wall_ms(0)));
        let nodes = Nodes { shards, etcd, bucket, listeners, clock, processes, armed, raging };
        nodes.processes.replace(join_all(NAMES.map(|name| nodes.start(name))).await);
        nodes.until_settled().await.unwrap();
        nodes
    }

    async fn start(&self, name: &str) -> Rc<Process> {
        let wires = Wires { condition: Default::default(), etcd: self.etcd.clone(), listeners: self.listeners.clone() };
        Process::start(name, self.shards, wires, self.bucket.from_elsewhere(), self.clock.clone()).await
    }

    fn all(&self) -> Vec<Rc<Process>> {
        self.processes.borrow().clone()
    }

    fn any(&self) -> anyhow::Result<Rc<Process>> {
        let alive: Vec<_> = self.all().into_iter().filter(|process| !process.is_dead()).collect();
        fastrand::choice(alive).context("every node is dead")
    }

    async fn owner_of(&self, topic: &str) -> anyhow::Result<Rc<Process>> {
        let name = self.any()?.connect().await?.look_up(topic).await?.url.context("no URL")?;
        Ok(self.all().swap_remove(name.parse()?))
    }

    /// They wait for [`Nodes::begin_faults`].
    pub async fn arm(&self, faults: &[Fault], topic: &str) -> anyhow::Result<()> {
        let owner = self.owner_of(topic).await?;
        let victims = |fault: &Fault| match fault.victim {
            Victim::Owner => vec![owner.clone()],
            Victim::Node(index) => vec![self.all().swap_remove(index)],
            Victim::All => self.all(),
        };
        self.armed.set(faults.iter().map(|fault| (*fault, victims(fault))).collect());
        Ok(())
    }

    /// Returns when the step is to begin.
    pub async fn begin_faults(&self) {
        let armed = self.armed.take();
        let lead_ms = armed.iter().map(|(fault, _)| -fault.after_ms).fold(0, i64::max);
        for (fault, victims) in armed {
            self.raging.borrow_mut().extend(victims.into_iter().map(|victim| {
                spawn_local(async move {
                    rest((lead_ms + fault.after_ms) as u64).await;
                    fault.kind.set(&victim, true).await;
                    rest(fault.lasts_ms).await;
                    fault.kind.set(&victim, false).await;
                })
            }));
        }
        rest(lead_ms as u64).await;
    }

    /// Waits for the faults to end, and starts the nodes that are gone.
    pub async fn recover(&self) -> anyhow::Result<()> {
        for ended in join_all(self.raging.take()).await {
            ended?;
        }
        for (index, process) in self.all().into_iter().enumerate().filter(|(_, process)| process.is_dead()) {
            process.check_exit()?;
            let started = self.start(NAMES[index]).await;
            self.processes.borrow_mut()[index] = started;
        }
        // Twice, since a node may learn only now that it has lost its lease or its bucket.
        self.until_settled().await?;
        rest(LATENESS_MS_MAX).await;
        self.until_settled().await
    }

    /// Every node is ready, and the shards are open and evenly spread.
    async fn until_settled(&self) -> anyhow::Result<()> {
        let is_settled = |process: &Rc<Process>| {
            let (node, cluster) = (&process.node, process.node.cluster.as_ref().unwrap());
            let (roster, open) = (cluster.roster(), node.shards.all());
            let is_even = [self.shards / 3, self.shards.div_ceil(3)].contains(&(open.len() as u16));
            let serves =
                open.iter().all(|shard| cluster.ownership.is_surely_own(shard.id()) && !shard.services().is_closing());
            let is_served = |shard| roster.is_settled(shard) && roster.server_of(shard).is_some();
            node.is_ready() && roster.members.len() == 3 && is_even && serves && roster.shards().all(is_served)
        };
        for _ in 0..300 {
            if self.all().iter().all(is_settled) {
                return Ok(());
            }
            self.all().iter().try_for_each(|process| process.check_exit())?;
            rest(100).await;
        }
        bail!("the cluster does not settle: {}", self.get("/ebbline/v1/cluster").await?)
    }

    pub async fn check_invariants(&self) {
        for process in self.all() {
            process.node.check_invariants().await;
        }
    }
}

impl Brokers for Nodes {
    fn clock(&self) -> &Clock {
        &self.clock
    }

    async fn connect_for(&self, topic: &str) -> anyhow::Result<Connection> {
        self.owner_of(topic).await?.connect().await
    }

    async fn request(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Reply> {
        self.any()?.request(method, path, body).await
    }

    async fn stop(&self) {
        join_all(self.all().iter().map(|process| process.terminate())).await;
    }

    /// The faults come only now, so that the consumer's node may lose its shard while it holds messages.
    async fn after_receiving(&self) -> anyhow::Result<()> {
        self.begin_faults().await;
        Ok(())
    }
}
