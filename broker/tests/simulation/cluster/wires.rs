//! The ways from one run of a node to etcd and to the other nodes, and what can go wrong on them.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ebbline::cluster::etcd::{Entry, Etcd, Lease, Listing, Reply, Unchanged, Version, Write};
use ebbline::cluster::peers::{Transport, Unanswered};
use ebbline::cluster::records::Member;
use ebbline::model::refusal::{Refusal, Result};
use ebbline::node::{Node, answer};
use ebbline::shard::Watched;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;

use super::etcd::FakeEtcd;
use crate::world::rest;

const TIMEOUT_MS: u64 = 1000;
/// A request whose sender has given up arrives within this time, or never.
pub const LATENESS_MS_MAX: u64 = 2000;

#[derive(Default)]
pub struct Condition {
    pub is_dead: bool,
    pub is_paused: bool,
    pub is_cut_from_etcd: bool,
    pub is_cut_from_nodes: bool,
    pub loses_replies: bool,
    pub has_a_stale_watch: bool,
}

#[derive(Clone)]
pub struct Wires {
    pub condition: Arc<Watched<Condition>>,
    pub etcd: Arc<FakeEtcd>,
    pub listeners: Listeners,
}

/// The latest run under each name.
pub type Listeners = Arc<Mutex<BTreeMap<String, (Arc<Node>, Wires)>>>;

async fn travel() {
    rest(fastrand::u64(..3)).await;
}

impl Wires {
    async fn until(&self, holds: fn(&Condition) -> bool) {
        self.condition.until(|condition| holds(condition).then_some(())).await;
    }

    /// Work of the node's process. It stands still in a pause, and is `None` after its death.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            self.until(|it| it.is_dead || !it.is_paused).await;
            if self.condition.read().is_dead {
                return None;
            }
            tokio::select! {
                biased;
                () = self.until(|it| it.is_dead || it.is_paused) => {}
                outcome = &mut work => return Some(outcome),
            }
        }
    }

    /// For a task that the node has spawned itself, and that so outlives it.
    fn outgoing<T>(&self, work: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
        let wires = self.clone();
        Box::pin(async move {
            if let Some(outcome) = wires.run(work).await {
                return outcome;
            }
            std::future::pending().await
        })
    }

    fn loses_this_reply(&self) -> bool {
        self.condition.read().loses_replies && fastrand::u8(..3) == 0
    }

    fn ask_etcd<T: Send + 'static>(&self, request: impl FnOnce(&FakeEtcd) -> Result<T> + Send + 'static) -> Reply<T> {
        let wires = self.clone();
        self.outgoing(async move {
            travel().await;
            if wires.loses_this_reply() {
                tokio::spawn(async move {
                    rest(fastrand::u64(..2) * fastrand::u64(..LATENESS_MS_MAX)).await;
                    _ = request(&wires.etcd);
                });
            } else if !wires.condition.read().is_cut_from_etcd {
                let reply = request(&wires.etcd);
                travel().await;
                return reply;
            }
            rest(fastrand::u64(..TIMEOUT_MS)).await;
            Err(Refusal::try_again("etcd does not answer"))
        })
    }
}

impl Etcd for Wires {
    fn list(&self, prefix: &str, at: Option<Version>) -> Reply<Listing> {
        let prefix = prefix.to_owned();
        self.ask_etcd(move |etcd| Ok(etcd.list(&prefix, at)))
    }

    fn write(&self, conditions: Vec<Unchanged>, writes: Vec<Write>) -> Reply<Option<Version>> {
        self.ask_etcd(|etcd| {
            etcd.write(conditions, writes).map_err(|lease| Refusal::try_again(format!("no lease {lease}")))
        })
    }

    fn watch(&self, after: Version) -> BoxStream<'static, Result<Vec<Entry>>> {
        let wires = self.clone();
        Box::pin(stream::unfold(after, move |after| {
            let own = wires.clone();
            wires.outgoing(async move {
                let changes = own.etcd.changes_after(after).await;
                own.until(|it| !(it.has_a_stale_watch || it.is_cut_from_etcd)).await;
                travel().await;
                Some(if own.loses_this_reply() {
                    (Err(Refusal::try_again("the watch broke")), after)
                } else {
                    (Ok(changes), after + 1)
                })
            })
        }))
    }

    fn grant(&self, time: Duration) -> Reply<Lease> {
        self.ask_etcd(move |etcd| Ok(etcd.grant(time)))
    }

    fn renew(&self, lease: Lease) -> Reply<bool> {
        self.ask_etcd(move |etcd| Ok(etcd.renew(lease)))
    }

    fn revoke(&self, lease: Lease) -> Reply<()> {
        self.ask_etcd(move |etcd| {
            etcd.revoke(lease);
            Ok(())
        })
    }
}

impl Transport for Wires {
    fn send(&self, to: &Member, envelope: Bytes) -> BoxFuture<'static, Result<Bytes, Unanswered>> {
        let (own, to) = (self.clone(), to.clone());
        self.outgoing(async move {
            travel().await;
            let takes_it = |(node, theirs): &(Arc<Node>, Wires)| {
                let is_cut = own.condition.read().is_cut_from_nodes || theirs.condition.read().is_cut_from_nodes;
                let has_the_token = node.cluster.as_ref().unwrap().membership.own().token == to.token;
                has_the_token && !is_cut && !theirs.condition.read().is_dead
            };
            let listener = own.listeners.lock().get(to.name()).cloned().filter(takes_it);
            let (node, theirs) = listener.ok_or(Unanswered { may_have_arrived: false, reason: "refused".into() })?;
            let reply = theirs.run(answer(node, envelope)).await;
            travel().await;
            let reply = reply.filter(|_| !own.loses_this_reply() && !theirs.loses_this_reply());
            reply.ok_or(Unanswered { may_have_arrived: true, reason: "reset".into() })
        })
    }
}
