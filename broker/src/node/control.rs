//! What an operator asks of a cluster's nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::asking::ask_node;
use super::metadata::RestoredRecord;
use super::parts::Node;
use crate::cluster::peers::{Kind, Request};
use crate::cluster::records::{Availability, Member};
use crate::cluster::{Cluster, Roster};
use crate::model::ids::ShardId;
use crate::model::refusal::{Refusal, Result};
use crate::shard::storage::records::Changes;

const ANSWER_TIME: Duration = Duration::from_secs(1);
const DRAINING_TIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct Drain {}

impl Request for Drain {
    const NAME: &str = "Drain";
    const KIND: Kind = Kind::Change;
    type Reply = ();
}

#[derive(Serialize, Deserialize)]
pub struct AskForReport {}

impl Request for AskForReport {
    const NAME: &str = "AskForReport";
    const KIND: Kind = Kind::Read;
    type Reply = Report;
}

/// What only a node itself knows.
#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Each bound in seconds, with how many commits were within it.
    pub commit_latency: Vec<(f64, u64)>,
    /// Why shards cannot be opened there.
    pub failures: BTreeMap<ShardId, String>,
}

pub fn own_report(node: &Node) -> Report {
    let mut failures = node.openings.failures.lock().clone();
    if let Some(cluster) = &node.cluster {
        failures.retain(|&shard, _| cluster.ownership.is_own(&cluster.roster(), shard));
    }
    Report { commit_latency: node.commons.commit_latency.cumulative().collect(), failures }
}

/// Of every member in a roster, this node too.
pub async fn reports(cluster: &Cluster, roster: &Roster) -> Vec<Result<Report>> {
    join_all(roster.members.values().map(|member| ask_node(cluster, member, &AskForReport {}, ANSWER_TIME))).await
}

/// Returns once the node's shards are open on others.
pub async fn drain(cluster: &Cluster, name: &str) -> Result<()> {
    let roster = cluster.roster();
    let Some(member) = roster.members.get(name) else {
        let names: Vec<_> = roster.members.values().map(Member::name).collect();
        return Err(Refusal::not_found(format!("no node is named {name:?}; there are {}", names.join(", "))));
    };
    if !roster.members.values().any(|other| other.name() != name && other.availability == Availability::Serving) {
        return Err(Refusal::precondition(format!("no other node can take the shards of {name}")));
    }
    ask_node(cluster, member, &Drain {}, ANSWER_TIME).await?;
    let is_done = |roster: &Arc<Roster>| {
        let is_drained = roster.members.get(name).is_none_or(|member| member.availability != Availability::Serving);
        let is_elsewhere = |shard| roster.is_settled(shard) && roster.planned(shard) != Some(name);
        (is_drained && roster.shards().all(is_elsewhere)).then_some(())
    };
    let late =
        |_| Refusal::try_again(format!("{name} is being drained, and not every shard is open on another node yet"));
    timeout(DRAINING_TIME, cluster.mirror.until(is_done)).await.map_err(late)
}

/// After a restore of etcd: has the policies, as they are now, release messages again.
pub async fn resume(node: &Node) -> Result<()> {
    node.metadata.edit().await?.commit(Changes::default().remove::<RestoredRecord>("")).await
}
