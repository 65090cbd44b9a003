//! A single broker keeps its metadata in the catalogue of its one shard.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, MutexGuard, mpsc};

use super::kinds::PlacementRecord;
use super::store::MetadataStore;
use crate::cluster::{Update, Updates};
use crate::model::ids::{Revision, TopicId};
use crate::model::refusal::{Refusal, Result};
use crate::shard::storage::catalogue::Catalogue;
use crate::shard::storage::records::{Changes, Records};

pub struct InCatalogue {
    catalogue: Arc<Catalogue>,
    editing: Mutex<()>,
    revision: AtomicU64,
    next_topic_id: AtomicU64,
    updates: mpsc::Sender<Update>,
}

impl InCatalogue {
    /// `epoch` is that of the catalogue's store.
    pub fn new(catalogue: Arc<Catalogue>, epoch: u64) -> (InCatalogue, Updates) {
        let (updates, receiver) = mpsc::channel(1);
        let (editing, revision) = Default::default();
        (InCatalogue { catalogue, editing, revision, next_topic_id: AtomicU64::new(epoch << 36), updates }, receiver)
    }
}

impl MetadataStore for InCatalogue {
    fn cache(&self) -> &Records {
        self.catalogue.records()
    }

    fn lock(&self) -> BoxFuture<'_, Result<(MutexGuard<'_, ()>, Revision)>> {
        Box::pin(async { Ok((self.editing.lock().await, Revision(self.revision.load(Relaxed)))) })
    }

    fn commit(&self, decided_on: Revision, next: Revision, changes: Changes) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let slot = self.updates.reserve().await.map_err(|_| Refusal::try_again("the broker is stopping"))?;
            assert_eq!(self.revision.swap(next.0, Relaxed), decided_on.0, "there is one edit at a time");
            slot.send(Update { revision: next, changes, is_whole: false });
            Ok(())
        })
    }

    fn apply(&self, changes: Changes) {
        let stored = changes.without::<PlacementRecord>();
        if !stored.is_empty() {
            self.catalogue.commit(stored);
        }
    }

    fn spread(&self, _: Revision) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn new_topic_id(&self, _: Revision, _: u16) -> TopicId {
        TopicId(self.next_topic_id.fetch_add(1, Relaxed))
    }

    fn is_durable(&self) -> bool {
        self.catalogue.is_durable()
    }

    fn durable(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(self.catalogue.durable().await?) })
    }
}
