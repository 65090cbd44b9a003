//! The parts of this layer, put together for one node.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ledger::ClusterBucket;
use tokio::time::{sleep, timeout};

use super::edit_lock::EditLock;
use super::etcd::{Etcd, Write};
use super::founding::patiently;
use super::membership::Membership;
use super::mirror::{Mirror, Updates};
use super::ownership::Ownership;
use super::peers::{Peers, Transport};
use super::records::{Availability, CLUSTER, ClusterRecord, Member};
use super::roster::Roster;
use crate::model::ids::{SHARDS_MAX, ShardId};
use crate::model::refusal::{Refusal, Result};

/// How often a node asks whether its bucket answers, and how long it waits for that.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_TIME: Duration = Duration::from_secs(5);
const CHANGE_TIME: Duration = Duration::from_secs(5);

pub struct Cluster {
    pub etcd: Arc<dyn Etcd>,
    pub bucket: ClusterBucket,
    pub mirror: Arc<Mirror>,
    pub membership: Arc<Membership>,
    pub ownership: Ownership,
    pub edit_lock: EditLock,
    pub peers: Peers,
    is_drained: AtomicBool,
}

impl Cluster {
    /// Reads etcd. The node is no member until [`Cluster::stay_a_member`] runs.
    pub async fn read(
        etcd: Arc<dyn Etcd>,
        bucket: ClusterBucket,
        transport: Arc<dyn Transport>,
        own: Member,
    ) -> Result<(Arc<Cluster>, Updates)> {
        let (mirror, updates) = Mirror::new(etcd.clone(), bucket.id());
        patiently(|| mirror.reload()).await?;
        let mirror = Arc::new(mirror);
        let membership = Arc::new(Membership::new(etcd.clone(), mirror.clone(), own));
        let cluster = Cluster {
            ownership: Ownership::new(etcd.clone(), mirror.clone(), membership.clone()),
            edit_lock: EditLock::new(etcd.clone(), mirror.clone(), membership.clone()),
            peers: Peers(transport),
            is_drained: AtomicBool::new(false),
            etcd,
            bucket,
            mirror,
            membership,
        };
        Ok((Arc::new(cluster), updates))
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.mirror.roster()
    }

    /// Those with another name. One with the same is an earlier run of this node.
    pub fn other_members(&self) -> Vec<Member> {
        let own = self.membership.own();
        self.roster().members.values().filter(|member| member.name() != own.name()).cloned().collect()
    }

    /// Ends only if another process has taken this node's name.
    pub async fn stay_a_member(&self) -> Refusal {
        tokio::select! {
            biased;
            never = self.mirror.run() => match never {},
            refusal = self.membership.run() => refusal,
            never = self.edit_lock.keep_releasing() => match never {},
            never = self.keep_probing_the_bucket() => match never {},
        }
    }

    /// A node that reaches etcd and not the bucket would keep shards to which nobody can write.
    async fn keep_probing_the_bucket(&self) -> Infallible {
        let (bucket, mut pause) = (self.bucket.shard(0), PROBE_INTERVAL);
        loop {
            sleep(pause).await;
            let answers = matches!(timeout(PROBE_TIME, ClusterBucket::find(&bucket)).await, Ok(Ok(_)));
            self.membership.set_availability(match (answers, self.is_drained.load(Relaxed)) {
                (false, _) => Availability::WithoutBucket,
                (true, true) => Availability::Drained,
                (true, false) => Availability::Serving,
            });
            pause = if answers { PROBE_INTERVAL } else { PROBE_INTERVAL / 10 };
        }
    }

    /// Until its next start, this node has shards only if no other can.
    pub fn drain(&self) {
        self.is_drained.store(true, Relaxed);
        self.membership.set_availability(Availability::Drained);
    }

    /// The node that serves a shard, as soon as one does.
    pub async fn server_of(&self, shard: ShardId, patience: Duration) -> Result<Member> {
        let found = timeout(patience, self.mirror.until(|roster| roster.server_of(shard).cloned())).await;
        found.map_err(|_| {
            Refusal::try_again(format!("no node has shard {shard} open; `ebbline cluster status` shows who should"))
        })
    }

    pub async fn set_shards(&self, shards: u16) -> Result<()> {
        let roster = self.roster();
        let now = roster.cluster.shards;
        if !(now..=SHARDS_MAX).contains(&shards) {
            return Err(Refusal::precondition(format!(
                "the number of shards can only grow, from {now} up to {SHARDS_MAX}"
            )));
        }
        let write = Write::put(CLUSTER, &ClusterRecord { shards, ..roster.cluster.clone() }, None);
        let written = self.etcd.write(vec![roster.unchanged(CLUSTER)], vec![write]).await?;
        let version = written.ok_or_else(|| Refusal::try_again("the cluster was changed meanwhile"))?;
        _ = timeout(CHANGE_TIME, self.mirror.until_version(version)).await;
        Ok(())
    }
}
