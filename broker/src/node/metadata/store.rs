//! Where the metadata is kept.

use futures_util::future::BoxFuture;
use tokio::sync::MutexGuard;

use crate::model::ids::{Revision, TopicId};
use crate::model::refusal::Result;
use crate::shard::storage::records::{Changes, Records};

pub trait MetadataStore: Send + Sync {
    fn cache(&self) -> &Records;
    /// Waits until nobody else is changing it, and returns its latest revision.
    fn lock(&self) -> BoxFuture<'_, Result<(MutexGuard<'_, ()>, Revision)>>;
    /// Makes the changes as one, if nothing has changed since `decided_on`. They are then on their way to the follower.
    fn commit(&self, decided_on: Revision, next: Revision, changes: Changes) -> BoxFuture<'_, Result<()>>;
    /// Puts changes that have reached the follower into the cache.
    fn apply(&self, changes: Changes);
    /// Waits, for a short time at most, until the other nodes have acted on a revision.
    fn spread(&self, revision: Revision) -> BoxFuture<'_, ()>;
    /// For one of the topics that `revision` creates.
    fn new_topic_id(&self, revision: Revision, index: u16) -> TopicId;
    /// Whether no crash can take back anything that the cache has.
    fn is_durable(&self) -> bool;
    fn durable(&self) -> BoxFuture<'_, Result<()>>;
}
