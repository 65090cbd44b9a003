//! Reading the metadata, and changing it one edit at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::MutexGuard;
use tokio::time::timeout;

use super::kinds::RestoredRecord;
use super::store::MetadataStore;
use crate::model::ids::{Revision, TopicId};
use crate::model::name::{Namespace, TopicName};
use crate::model::records::{NamespaceRecord, PartitionedRecord, TenantRecord};
use crate::model::refusal::{Refusal, Result};
use crate::shard::Watched;
use crate::shard::storage::records::{Changes, Record, Records};

/// The longest that an edit waits for the follower.
const FOLLOWING_TIME: Duration = Duration::from_secs(20);
/// A restored etcd goes on this far above what a shard has seen, and so above what the others have.
const RESTORE_GAP: u64 = 1 << 20;

pub struct Metadata {
    store: Box<dyn MetadataStore>,
    /// The revision that the follower has finished acting on.
    applied: Arc<Watched<Applied>>,
    /// The newest that this node, or a shard that it has opened, has ever acted on.
    newest_seen: AtomicU64,
    is_outdated: AtomicBool,
    is_checked: Watched<bool>,
}

/// The right to change names, policies and schemas. There is one edit at a time, so what is checked within it still
/// holds when it is acted on.
pub struct Edit<'a> {
    metadata: &'a Metadata,
    revision: Revision,
    _only_one: MutexGuard<'a, ()>,
}

impl Edit<'_> {
    pub fn records(&self) -> &Records {
        self.metadata.records()
    }

    /// For one of the topics that the next commit creates.
    pub fn new_topic_id(&self, index: u16) -> TopicId {
        self.metadata.store.new_topic_id(Revision(self.revision.0 + 1), index)
    }

    /// Returns once this node, and every other that answers, has acted on the changes.
    pub async fn commit(&mut self, changes: Changes) -> Result<()> {
        self.commit_as(Revision(self.revision.0 + 1), changes).await
    }

    async fn commit_as(&mut self, next: Revision, changes: Changes) -> Result<()> {
        let Metadata { store, .. } = self.metadata;
        store.commit(self.revision, next, changes).await?;
        self.revision = next;
        tokio::join!(self.metadata.until(|applied| applied >= next), store.spread(next)).0
    }

    pub async fn put(&mut self, key: impl std::fmt::Display, record: &impl Record) -> Result<()> {
        self.commit(Changes::default().put(key, record)).await
    }
}

#[derive(Default)]
struct Applied {
    revision: Revision,
    has_ended: bool,
}

/// How the follower tells of its progress. Whoever waits for that fails once this is dropped.
pub struct Following(Arc<Watched<Applied>>);

impl Following {
    pub fn note_applied(&self, revision: Revision) {
        self.0.change(|applied| applied.revision = revision);
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.0.change(|applied| applied.has_ended = true);
    }
}

impl Metadata {
    pub fn new(store: Box<dyn MetadataStore>) -> (Metadata, Following) {
        let (following, (newest_seen, is_outdated, is_checked)) = (Following(Arc::default()), Default::default());
        (Metadata { store, applied: following.0.clone(), newest_seen, is_outdated, is_checked }, following)
    }

    pub fn revision(&self) -> Revision {
        self.applied.read().revision
    }

    /// Waits until the follower has come to such a revision.
    pub async fn until(&self, is_reached: impl Fn(Revision) -> bool) -> Result<()> {
        let outcome = |applied: &Applied| {
            Some(is_reached(applied.revision)).filter(|&is_reached| is_reached || applied.has_ended)
        };
        match timeout(FOLLOWING_TIME, self.applied.until(outcome)).await {
            Ok(true) => Ok(()),
            _ => Err(Refusal::try_again("the broker is stopping, or lags behind the metadata")),
        }
    }

    pub async fn edit(&self) -> Result<Edit<'_>> {
        let (only_one, revision) = self.store.lock().await?;
        self.until(|applied| applied == revision).await?;
        let (mut edit, newest_seen) =
            (Edit { metadata: self, revision, _only_one: only_one }, self.newest_seen.load(SeqCst));
        // Before anything else, or later changes would bring the revision back up and hide the loss.
        if revision.0 < newest_seen {
            tracing::error!(
                "etcd is older than the data, as after a restore: policies release nothing until `ebbline cluster resume`"
            );
            edit.commit_as(Revision(newest_seen + RESTORE_GAP), Changes::default().put("", &RestoredRecord {})).await?;
        }
        Ok(edit)
    }

    /// For the follower alone.
    pub(in crate::node) fn apply(&self, revision: Revision, changes: Changes) {
        let is_behind = self.newest_seen.fetch_max(revision.0, SeqCst) > revision.0;
        self.is_outdated.fetch_or(is_behind, SeqCst);
        self.store.apply(changes);
        self.is_outdated.store(is_behind || self.records().contains::<RestoredRecord>(""), SeqCst);
    }

    /// Whether it may lack policies that were in force, so that nothing must be released by those that it has.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated.load(SeqCst)
    }

    /// For a shard that is being opened, and has acted on this revision. It returns once the metadata is not behind that.
    pub(in crate::node) async fn check_against(&self, revision: Revision) -> Result<()> {
        self.newest_seen.fetch_max(revision.0, SeqCst);
        if self.revision() < revision {
            self.edit().await?;
        }
        Ok(())
    }

    pub(in crate::node) fn note_checked(&self) {
        self.is_checked.set(true);
    }

    /// Whether it has been checked against some shard. Until then it may be incomplete or restored, and nobody is served.
    pub fn is_checked(&self) -> bool {
        *self.is_checked.read()
    }

    pub async fn until_checked(&self) {
        self.is_checked.until(|&is_checked| is_checked.then_some(())).await;
    }

    pub fn records(&self) -> &Records {
        self.store.cache()
    }

    pub fn is_durable(&self) -> bool {
        self.store.is_durable()
    }

    /// Waits until no crash can take back what the metadata says now.
    pub async fn durable(&self) -> Result<()> {
        self.store.durable().await
    }

    pub fn tenant(&self, name: &str) -> Result<TenantRecord> {
        self.records().get(name).ok_or_else(|| Refusal::not_found("Tenant does not exist"))
    }

    pub fn namespace(&self, name: &Namespace) -> Result<NamespaceRecord> {
        self.records().get(name).ok_or_else(|| Refusal::not_found(format!("Namespace {name} does not exist")))
    }

    pub fn partitioned(&self, name: &TopicName) -> Option<PartitionedRecord> {
        self.records().get(name)
    }

    pub fn partitioned_in(&self, namespace: &Namespace) -> Vec<TopicName> {
        let mut names = Vec::new();
        for persistent in [true, false] {
            let stem = TopicName { namespace: namespace.clone(), persistent, local: String::new() };
            for (local, _) in self.records().list::<PartitionedRecord>(&stem) {
                names.push(TopicName { local, ..stem.clone() });
            }
        }
        names
    }
}
