//! A node's life in a cluster: joining it, running, and leaving it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::asking::ask_node;
use super::keeper::{Keeper, Stores};
use super::metadata::{FoundedRecord, InEtcd, Ping};
use super::parts::Node;
use crate::cluster::peers::{Kind, Request};
use crate::cluster::records::{Availability, Member};
use crate::cluster::{Cluster, Roster, Updates};

use crate::model::policy::Policies;

use crate::shard::Commons;

const PING_TIME: Duration = Duration::from_secs(3);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// The longest that a stop waits for its shards to close, and then for them to be open elsewhere.
const CLOSING_TIME: Duration = Duration::from_secs(15);
const HANDOVER_TIME: Duration = Duration::from_secs(5);
/// For the lookups of the clients that were sent away last.
const LINGER: Duration = Duration::from_millis(300);

/// Asks a node whether it can reach one that wants to join. The reply is why not.
#[derive(Serialize, Deserialize)]
pub struct CallBack {
    pub member: Member,
}

impl Request for CallBack {
    const NAME: &str = "CallBack";
    const KIND: Kind = Kind::Read;
    type Reply = Option<String>;
}

pub(super) async fn call_back(cluster: &Cluster, member: &Member) -> Option<String> {
    ask_node(cluster, member, &Ping {}, PING_TIME).await.err().map(|refusal| refusal.reason)
}

pub struct ClusterNode {
    keeper: Keeper,
    /// Until it runs.
    updates: Cell<Option<Updates>>,
}

impl ClusterNode {
    /// It has the metadata, and can answer other nodes, but has not joined them.
    pub async fn new(
        cluster: Arc<Cluster>,
        mut updates: Updates,
        stores: Box<dyn Stores>,
        commons: Commons,
        defaults: Policies,
    ) -> anyhow::Result<ClusterNode> {
        let (node, follower) =
            Node::new(commons, defaults, Box::new(InEtcd::new(cluster.clone())), Some(cluster.clone()));
        follower.apply(updates.recv().await.context("etcd has not been read")?).await?;
        Ok(ClusterNode { keeper: Keeper { node, cluster, follower, stores }, updates: Cell::new(Some(updates)) })
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.keeper.node
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.keeper.cluster
    }

    /// Joins, serves until `stop`, hands its shards over and leaves. Other nodes must be able to reach it by now.
    pub async fn live(&self, when_ready: impl FnOnce(), stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        self.check_address().await?;
        // A task, so that nothing on this thread can make the lease late.
        let (mut staying, cluster) = (JoinSet::new(), self.cluster().clone());
        staying.spawn(async move { cluster.stay_a_member().await });
        let start = async {
            self.until_ready().await;
            when_ready();
            std::future::pending().await
        };
        let serve = async {
            tokio::select! {
                biased;
                () = stop => {}
                () = start => {}
            }
            self.hand_over().await
        };
        let outcome = tokio::select! {
            biased;
            error = self.run() => Err(error.context("stopping, so that other nodes take the shards over")),
            Some(ended) = staying.join_next() => Err(ended.map_or_else(anyhow::Error::from, anyhow::Error::from)),
            has_closed = serve => has_closed.then_some(()).context("not every shard could be closed in time"),
        };
        staying.shutdown().await;
        self.cluster().membership.resign().await;
        outcome
    }

    /// Fails if this node's address does not lead to it, from here or from a member that answers.
    async fn check_address(&self) -> anyhow::Result<()> {
        let (cluster, request) = (self.cluster(), CallBack { member: self.cluster().membership.own() });
        if let Some(why) = call_back(cluster, &request.member).await {
            bail!("this node's address does not lead to it: {why}; see --bind and --advertised-address");
        }
        let others = cluster.other_members();
        let answers = join_all(others.iter().map(|member| ask_node(cluster, member, &request, 2 * PING_TIME))).await;
        let answers: Vec<_> =
            others.iter().zip(answers).filter_map(|(member, answer)| Some((member, answer.ok()?))).collect();
        match answers.first() {
            Some((member, Some(why))) if answers.iter().all(|(_, why)| why.is_some()) => {
                bail!(
                    "other nodes cannot use this node's address: {} {why}; see --bind and --advertised-address",
                    member.name()
                )
            }
            _ => Ok(()),
        }
    }

    /// Follows the metadata and keeps its shards, while [`Cluster::stay_a_member`] runs. It ends only with a failure.
    async fn run(&self) -> anyhow::Error {
        let (follower, updates) = (self.keeper.follower.clone(), self.updates.take().expect("it is run once"));
        // A task, so that it runs beside the topics and not on this thread.
        let mut following = JoinSet::new();
        following.spawn(async move { follower.run(updates).await });
        tokio::select! {
            biased;
            error = self.keeper.run() => error.into(),
            ended = following.join_next() => match ended {
                Some(Ok(Err(error))) => anyhow!(error).context("etcd"),
                _ => anyhow!("the metadata is no longer followed"),
            },
        }
    }

    /// Whether each shard that should be here is, or has been tried.
    fn has_its_shards(&self, roster: &Roster) -> bool {
        let own = self.cluster().membership.own();
        let is_due = |&shard: &_| roster.planned(shard) == Some(own.name());
        let is_open = |shard| roster.server_of(shard).is_some_and(|member| member.instance == own.instance);
        let has_failed = |shard| self.node().openings.failures.lock().contains_key(&shard);
        roster.shards().filter(is_due).all(|shard| is_open(shard) || has_failed(shard))
    }

    /// Returns once it can serve.
    async fn until_ready(&self) {
        let (cluster, metadata) = (self.cluster(), &self.node().metadata);
        while !(metadata.is_checked() && cluster.membership.lease().is_some() && self.has_its_shards(&cluster.roster()))
        {
            // A node without a shard of its own goes by another's check.
            for member in if metadata.is_checked() { Vec::new() } else { cluster.other_members() } {
                let is_founded = metadata.records().contains::<FoundedRecord>("");
                if is_founded && matches!(ask_node(cluster, &member, &Ping {}, PING_TIME / 10).await, Ok(true)) {
                    metadata.note_checked();
                }
            }
            sleep(LOOK_INTERVAL).await;
        }
        self.node().openings.is_ready.store(true, Relaxed);
    }

    /// Hands its shards over, while it still runs. Returns whether they have all been closed.
    async fn hand_over(&self) -> bool {
        let cluster = self.cluster();
        self.node().openings.is_ready.store(false, Relaxed);
        cluster.membership.set_availability(Availability::Stopping);
        let closing = async {
            while !self.node().shards.all().is_empty() {
                sleep(LOOK_INTERVAL).await;
            }
        };
        let has_closed = timeout(CLOSING_TIME, closing).await.is_ok();
        let is_done = |roster: &Arc<Roster>| {
            roster
                .shards()
                .all(|shard| !cluster.ownership.is_own(roster, shard) && roster.is_settled(shard))
                .then_some(())
        };
        tokio::select! {
            biased;
            _ = timeout(HANDOVER_TIME, cluster.mirror.until(is_done)) => sleep(LINGER).await,
            () = cluster.membership.until_without_lease() => {}
        }
        has_closed
    }
}
