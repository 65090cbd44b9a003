//! Tenants and their namespaces.

use std::sync::Arc;

use super::deletion::{self, without_attachments};
use super::directory::Directory;
use super::metadata::Metadata;
use super::requests::Change;
use super::router::Router;
use super::scope::Scope;
use crate::model::name::{Namespace, check_plain};
use crate::model::policy::{Policies, check_cap};
use crate::model::records::{Grant, NamespaceRecord, PartitionedRecord, TenantRecord};
use crate::model::refusal::{Refusal, Result};
use crate::model::settings::Settings;
use crate::shard::storage::records::Changes;

/// A namespace's topics are deleted this many at a time, which bounds the size of one change.
const TOPICS_PER_DELETION: usize = 100;

/// What a new broker starts with.
pub fn default_namespace(settings: &Settings) -> Changes {
    let namespace = Namespace::default();
    let tenant = TenantRecord { allowed_clusters: vec![settings.cluster_name.clone()], ..TenantRecord::default() };
    Changes::default().put(&namespace.tenant, &tenant).put(&namespace, &NamespaceRecord::default())
}

pub struct Namespaces {
    pub(super) metadata: Arc<Metadata>,
    pub(super) directory: Arc<Directory>,
    pub(super) router: Arc<Router>,
    pub(super) settings: Arc<Settings>,
}

fn check_tenant(name: &str, record: &TenantRecord, own: &str) -> Result<()> {
    check_plain("tenant", name)?;
    match record.allowed_clusters.iter().find(|cluster| *cluster != own) {
        Some(cluster) => {
            Err(Refusal::precondition(format!("Cluster {cluster:?} does not exist; the only one is {own:?}")))
        }
        None => Ok(()),
    }
}

impl Namespaces {
    pub fn tenants(&self) -> Vec<String> {
        self.metadata.records().list::<TenantRecord>("").into_iter().map(|(name, _)| name).collect()
    }

    pub async fn create_tenant(&self, name: &str, record: &TenantRecord) -> Result<()> {
        check_tenant(name, record, &self.settings.cluster_name)?;
        let mut edit = self.metadata.edit().await?;
        if self.metadata.tenant(name).is_ok() {
            return Err(Refusal::conflict(format!("Tenant {name:?} already exists")));
        }
        check_cap(self.settings.restrictions.tenants, || self.tenants().len() + 1, "tenants")?;
        edit.put(name, record).await
    }

    pub async fn update_tenant(&self, name: &str, record: &TenantRecord) -> Result<()> {
        check_tenant(name, record, &self.settings.cluster_name)?;
        let mut edit = self.metadata.edit().await?;
        self.metadata.tenant(name)?;
        edit.put(name, record).await
    }

    pub async fn delete_tenant(&self, name: &str, force: bool) -> Result<()> {
        if force {
            if !self.settings.restrictions.force_delete_tenants {
                return Err(Refusal::unsupported("this broker does not allow the forced deletion of tenants"));
            }
            for namespace in self.of_tenant(name)? {
                self.delete(&namespace, true).await?;
            }
        }
        let mut edit = self.metadata.edit().await?;
        if !self.of_tenant(name)?.is_empty() {
            return Err(Refusal::conflict("The tenant still has active namespaces"));
        }
        edit.commit(Changes::default().remove::<TenantRecord>(name)).await
    }

    pub fn of_tenant(&self, tenant: &str) -> Result<Vec<Namespace>> {
        self.metadata.tenant(tenant)?;
        let records = self.metadata.records().list::<NamespaceRecord>(format!("{tenant}/"));
        records.iter().map(|(local, _)| Namespace::new(tenant, local)).collect()
    }

    pub async fn create(&self, name: &Namespace, record: &NamespaceRecord, policies: &Policies) -> Result<()> {
        let mut edit = self.metadata.edit().await?;
        let siblings = self.of_tenant(&name.tenant)?;
        policies.check()?;
        record.check()?;
        if self.metadata.namespace(name).is_ok() {
            return Err(Refusal::conflict(format!("Namespace {name} already exists")));
        }
        check_cap(self.settings.restrictions.namespaces_per_tenant, || siblings.len() + 1, "namespaces in a tenant")?;
        edit.commit(Changes::default().put(name, record).put(Scope::Namespace(name.clone()), policies)).await
    }

    pub async fn update<T>(&self, name: &Namespace, change: impl FnOnce(&mut NamespaceRecord) -> T) -> Result<T> {
        let mut edit = self.metadata.edit().await?;
        let mut record = self.metadata.namespace(name)?;
        let result = change(&mut record);
        record.check()?;
        edit.put(name, &record).await?;
        Ok(result)
    }

    /// Replaces a role's grants. If any is taken away, clients have to connect, and ask, again.
    pub async fn grant(&self, name: &Namespace, role: &str, grants: &[Grant]) -> Result<()> {
        self.update(name, |record| record.grants.set(role, grants)).await
    }

    pub async fn unload(&self, name: &Namespace) -> Result<()> {
        self.router.gather(&self.directory.topics_in(name), Change::Unload).await.map(drop)
    }

    pub async fn delete(&self, name: &Namespace, force: bool) -> Result<()> {
        let mut edit = self.metadata.edit().await?;
        self.metadata.namespace(name)?;
        if force && !self.settings.restrictions.force_delete_namespaces {
            return Err(Refusal::unsupported("this broker does not allow the forced deletion of namespaces"));
        }
        let (topics, partitioned) = (self.directory.topics_in(name), self.metadata.partitioned_in(name));
        if !(force || topics.is_empty() && partitioned.is_empty()) {
            return Err(Refusal::conflict("Cannot delete non empty namespace"));
        }
        for some in topics.chunks(TOPICS_PER_DELETION) {
            deletion::delete(&self.router, &mut edit, some, Changes::default()).await?;
        }
        let mut changes = Changes::default().remove::<NamespaceRecord>(name);
        for parent in partitioned {
            changes = changes.remove::<PartitionedRecord>(parent);
        }
        edit.commit(without_attachments(self.metadata.records(), changes, &Scope::Namespace(name.clone()))).await
    }
}
