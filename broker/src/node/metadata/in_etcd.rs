//! A cluster keeps its metadata in etcd, a key for each record.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use serde::{Deserialize, Serialize};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout};

use super::store::MetadataStore;
use crate::cluster::Cluster;
use crate::cluster::etcd::Write;
use crate::cluster::peers::{Kind, Request};
use crate::cluster::records::{CLUSTER, HEAD, Head, RECORDS};
use crate::model::ids::{Revision, TopicId};
use crate::model::refusal::{Refusal, Result};
use crate::shard::storage::records::{Changes, Records};

const LOCK_TIME: Duration = Duration::from_secs(20);
const COMMIT_TIME: Duration = Duration::from_secs(4);
/// After a write with no clear outcome, the watch gets this long to show it before it is repeated.
const SETTLING_TIME: Duration = Duration::from_millis(250);
const SPREAD_TIME: Duration = Duration::from_secs(1);

/// It is answered once the node has caught up, with whether that has checked the metadata against a shard.
#[derive(Serialize, Deserialize)]
pub struct Ping {}

impl Request for Ping {
    const NAME: &str = "Ping";
    const KIND: Kind = Kind::Read;
    type Reply = bool;
}

pub struct InEtcd {
    cluster: Arc<Cluster>,
    cache: Records,
    next_author: AtomicU64,
}

/// Removals of records that follow each other become one, since etcd limits the operations in a transaction.
fn writes_of(changes: &Changes, cache: &Records) -> Vec<Write> {
    let (mut writes, mut removed) = (Vec::new(), None);
    for (key, json) in changes.iter() {
        let whole = format!("{RECORDS}{key}");
        match (json, writes.last_mut(), removed) {
            (Some(json), ..) => writes.push(Write::Put { key: whole, value: json.get().into(), lease: None }),
            (None, Some(Write::Delete { last, .. }), Some(previous)) if cache.are_neighbours(previous, key) => {
                *last = whole
            }
            (None, ..) => writes.push(Write::delete(whole)),
        }
        removed = json.is_none().then_some(key);
    }
    writes
}

impl InEtcd {
    pub fn new(cluster: Arc<Cluster>) -> InEtcd {
        InEtcd { next_author: AtomicU64::new(cluster.membership.own().instance), cache: Records::default(), cluster }
    }

    async fn write(&self, decided_on: Revision, next: Revision, changes: Changes) -> Result<()> {
        let (Cluster { etcd, mirror, .. }, began) = (&*self.cluster, Instant::now());
        let (roster, head) = (mirror.roster(), Head { revision: next, author: self.next_author.fetch_add(1, Relaxed) });
        let conflict = || Refusal::try_again("the metadata was changed meanwhile");
        if roster.head.revision != decided_on {
            return Err(conflict());
        }
        let writes = [writes_of(&changes, &self.cache), vec![Write::put(HEAD, &head, None)]].concat();
        let conditions = vec![roster.unchanged(HEAD), roster.unchanged(CLUSTER)];
        loop {
            let trouble = match etcd.write(conditions.clone(), writes.clone()).await {
                Ok(Some(_)) => return Ok(()),
                Ok(None) => conflict(),
                Err(refusal) if refusal.status == 503 => refusal,
                Err(refusal) => return Err(refusal),
            };
            // An earlier attempt may have been made, with its reply lost.
            match timeout(SETTLING_TIME, mirror.until(|now| (now.head != roster.head).then_some(now.head))).await {
                Ok(now) if now == head => return Ok(()),
                Ok(_) => return Err(conflict()),
                Err(_) if began.elapsed() < COMMIT_TIME => {}
                Err(_) => {
                    return Err(Refusal::try_again(format!("{trouble}; the change may or may not have been made")));
                }
            }
        }
    }
}

impl MetadataStore for InEtcd {
    fn cache(&self) -> &Records {
        &self.cache
    }

    fn lock(&self) -> BoxFuture<'_, Result<(MutexGuard<'_, ()>, Revision)>> {
        Box::pin(async {
            let busy = |_| Refusal::try_again("other changes of the metadata take too long");
            let guard = timeout(LOCK_TIME, self.cluster.edit_lock.acquire()).await.map_err(busy)??;
            Ok((guard, self.cluster.roster().head.revision))
        })
    }

    fn commit(&self, decided_on: Revision, next: Revision, changes: Changes) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.write(decided_on, next, changes).await?;
            // The next commit's condition is taken from the roster.
            let seen = self.cluster.mirror.until(|roster| (roster.head.revision >= next).then_some(()));
            timeout(COMMIT_TIME, seen)
                .await
                .map_err(|_| Refusal::try_again("the change is made, but this node lags behind etcd"))
        })
    }

    fn apply(&self, changes: Changes) {
        self.cache.apply(changes);
    }

    fn spread(&self, revision: Revision) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let others = self.cluster.other_members();
            let pings = others.iter().map(|member| self.cluster.peers.ask(member, None, revision, &Ping {}));
            // A node that does not answer gets it from etcd all the same.
            _ = timeout(SPREAD_TIME, join_all(pings)).await;
        })
    }

    fn new_topic_id(&self, revision: Revision, index: u16) -> TopicId {
        TopicId::in_cluster(revision, index)
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn durable(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}
