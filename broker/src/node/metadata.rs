//! What spans topics, behind an interface that is asynchronous and versioned.
//!
//! Reads come from a cache and never wait. A change names the revision that it was decided on, and is
//! refused if there has been another since.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::model::name::{Namespace, TopicName};
use crate::model::policy::Policies;
use crate::model::records::{NamespaceRecord, PartitionedRecord, TenantRecord};
use crate::model::refusal::{Refusal, Result};
use crate::shard::storage::catalogue::Catalogue;
use crate::shard::storage::records::{Changes, Record, Records};

impl Record for TenantRecord {
    const PREFIX: &'static str = "tenant/";
}

impl Record for NamespaceRecord {
    const PREFIX: &'static str = "namespace/";
}

impl Record for Policies {
    const PREFIX: &'static str = "policy/";
}

impl Record for PartitionedRecord {
    const PREFIX: &'static str = "partitioned/";

    fn check_stored(&self, key: &str) -> Result<(), String> {
        TopicName::from_stored(key).map(drop)
    }
}

/// Rises with every change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

pub trait MetadataStore: Send + Sync {
    fn cache(&self) -> &Records;

    /// Brings the cache up to date, and returns its revision.
    fn catch_up(&self) -> BoxFuture<'_, Result<Revision>>;

    /// Makes the changes as one, if nothing has changed since `decided_on`. The cache then has them.
    fn commit(&self, decided_on: Revision, changes: Changes) -> BoxFuture<'_, Result<Revision>>;

    /// Whether no crash can take back anything that the cache has.
    fn is_durable(&self) -> bool;

    fn durable(&self) -> BoxFuture<'_, Result<()>>;
}

/// A single broker keeps its metadata in the catalogue of its one shard.
pub struct InCatalogue {
    catalogue: Arc<Catalogue>,
    revision: Mutex<Revision>,
}

impl InCatalogue {
    pub fn new(catalogue: Arc<Catalogue>) -> InCatalogue {
        InCatalogue { catalogue, revision: Mutex::default() }
    }
}

impl MetadataStore for InCatalogue {
    fn cache(&self) -> &Records {
        self.catalogue.records()
    }

    fn catch_up(&self) -> BoxFuture<'_, Result<Revision>> {
        Box::pin(async { Ok(*self.revision.lock()) })
    }

    fn commit(&self, decided_on: Revision, changes: Changes) -> BoxFuture<'_, Result<Revision>> {
        Box::pin(async move {
            let mut revision = self.revision.lock();
            if *revision != decided_on {
                return Err(Refusal::try_again("the metadata was changed meanwhile"));
            }
            self.catalogue.commit(changes);
            revision.0 += 1;
            Ok(*revision)
        })
    }

    fn is_durable(&self) -> bool {
        self.catalogue.is_durable()
    }

    fn durable(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(self.catalogue.durable().await?) })
    }
}

pub struct Metadata {
    store: Box<dyn MetadataStore>,
    editing: tokio::sync::Mutex<()>,
}

/// The right to change names, policies and schemas. This node has one edit at a time, so what is
/// checked within it still holds when it is acted on.
pub struct Edit<'a> {
    store: &'a dyn MetadataStore,
    revision: Revision,
    _only_one: tokio::sync::MutexGuard<'a, ()>,
}

impl Edit<'_> {
    pub fn records(&self) -> &Records {
        self.store.cache()
    }

    pub async fn commit(&mut self, changes: Changes) -> Result<()> {
        self.revision = self.store.commit(self.revision, changes).await?;
        Ok(())
    }

    pub async fn put(&mut self, key: impl std::fmt::Display, record: &impl Record) -> Result<()> {
        self.commit(Changes::default().put(key, record)).await
    }
}

impl Metadata {
    pub fn new(store: Box<dyn MetadataStore>) -> Metadata {
        Metadata { store, editing: Default::default() }
    }

    pub async fn edit(&self) -> Result<Edit<'_>> {
        let only_one = self.editing.lock().await;
        Ok(Edit { store: &*self.store, revision: self.store.catch_up().await?, _only_one: only_one })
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
