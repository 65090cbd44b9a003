//! Tenants and their namespaces.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Broker;
use super::permissions::{Action, OtherAction};
use super::policies::Scope;
use crate::name::{Namespace, check_plain, check_properties};
use crate::policy::{Policies, check_cap};
use crate::refusal::{Refusal, Result};
use crate::storage::catalogue::{Changes, Record};

/// The one cluster, named as a standalone Pulsar names it.
pub const CLUSTER: &str = "standalone";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TenantRecord {
    #[serde(deserialize_with = "null_as_empty")]
    pub admin_roles: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub allowed_clusters: Vec<String>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Record for TenantRecord {
    const PREFIX: &'static str = "tenant/";
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NamespaceRecord {
    pub properties: BTreeMap<String, String>,
    /// What each role has been granted.
    pub permissions: BTreeMap<String, BTreeSet<Action>>,
    /// Grants that are kept only to be read back.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub other_permissions: BTreeMap<String, BTreeSet<OtherAction>>,
}

impl NamespaceRecord {
    fn check(&self) -> Result<()> {
        check_properties(&self.properties)?;
        self.check_grants()
    }
}

impl Record for NamespaceRecord {
    const PREFIX: &'static str = "namespace/";
}

impl Broker {
    pub(super) fn create_default_namespace(&self) {
        let (namespace, tenant) =
            (Namespace::default(), TenantRecord { allowed_clusters: vec![CLUSTER.into()], ..TenantRecord::default() });
        self.catalogue()
            .commit(Changes::default().put(&namespace.tenant, &tenant).put(&namespace, &NamespaceRecord::default()));
    }

    pub fn tenants(&self) -> Vec<String> {
        self.catalogue().list::<TenantRecord>("").into_iter().map(|(name, _)| name).collect()
    }

    pub fn tenant(&self, name: &str) -> Result<TenantRecord> {
        self.catalogue().get(name).ok_or_else(|| Refusal::not_found("Tenant does not exist"))
    }

    pub fn put_tenant(&self, name: &str, record: &TenantRecord, is_new: bool) -> Result<()> {
        let _structure = self.structure.lock();
        check_plain("tenant", name)?;
        if let Some(cluster) = record.allowed_clusters.iter().find(|cluster| *cluster != CLUSTER) {
            return Err(Refusal::precondition(format!(
                "Cluster {cluster:?} does not exist; the only one is {CLUSTER:?}"
            )));
        }
        match self.tenant(name) {
            Ok(_) if is_new => return Err(Refusal::conflict(format!("Tenant {name:?} already exists"))),
            Err(missing) if !is_new => return Err(missing),
            old => {
                if is_new {
                    check_cap(self.restrictions().tenants, || self.tenants().len() + 1, "tenants")?;
                }
                self.catalogue().put(name, record);
                // A former admin's clients have to connect, and ask, again.
                if old.is_ok_and(|old| old.admin_roles.iter().any(|role| !record.admin_roles.contains(role))) {
                    self.namespaces(name)?.iter().for_each(|namespace| self.unload_namespace(namespace));
                }
            }
        }
        Ok(())
    }

    pub fn delete_tenant(&self, name: &str, force: bool) -> Result<()> {
        if force && !self.restrictions().force_delete_tenants {
            return Err(Refusal::unsupported("this broker does not allow the forced deletion of tenants"));
        }
        if force {
            self.namespaces(name)?.iter().try_for_each(|namespace| self.delete_namespace(namespace, true))?;
        }
        let _structure = self.structure.lock();
        if !self.namespaces(name)?.is_empty() {
            return Err(Refusal::conflict("The tenant still has active namespaces"));
        }
        self.catalogue().remove::<TenantRecord>(name);
        Ok(())
    }

    pub fn namespaces(&self, tenant: &str) -> Result<Vec<Namespace>> {
        self.tenant(tenant)?;
        self.catalogue()
            .list::<NamespaceRecord>(format!("{tenant}/"))
            .iter()
            .map(|(local, _)| Namespace::new(tenant, local))
            .collect()
    }

    pub fn namespace(&self, name: &Namespace) -> Result<NamespaceRecord> {
        self.catalogue().get(name).ok_or_else(|| Refusal::not_found(format!("Namespace {name} does not exist")))
    }

    pub fn create_namespace(&self, name: &Namespace, record: &NamespaceRecord, policies: &Policies) -> Result<()> {
        let _structure = self.structure.lock();
        let siblings = self.namespaces(&name.tenant)?;
        policies.check()?;
        record.check()?;
        if self.namespace(name).is_ok() {
            return Err(Refusal::conflict(format!("Namespace {name} already exists")));
        }
        check_cap(self.restrictions().namespaces_per_tenant, || siblings.len() + 1, "namespaces in a tenant")?;
        self.catalogue().commit(Changes::default().put(name, record).put(Scope::Namespace(name.clone()), policies));
        Ok(())
    }

    pub fn update_namespace(&self, name: &Namespace, change: impl FnOnce(&mut NamespaceRecord)) -> Result<()> {
        let _structure = self.structure.lock();
        let mut record = self.namespace(name)?;
        change(&mut record);
        record.check()?;
        self.catalogue().put(name, &record);
        Ok(())
    }

    pub fn delete_namespace(&self, name: &Namespace, force: bool) -> Result<()> {
        let _structure = self.structure.lock();
        self.namespace(name)?;
        if force && !self.restrictions().force_delete_namespaces {
            return Err(Refusal::unsupported("this broker does not allow the forced deletion of namespaces"));
        }
        let (topics, partitioned) = (self.topics_in(name), self.partitioned_in(name));
        if !(force || topics.is_empty() && partitioned.is_empty()) {
            return Err(Refusal::conflict("Cannot delete non empty namespace"));
        }
        topics.iter().for_each(|handle| self.remove_topic(handle));
        partitioned.iter().for_each(|parent| self.remove_partitioned(parent));
        let changes = self.without_schemas_in(Changes::default().remove::<NamespaceRecord>(name), name);
        self.catalogue().commit(self.without_policies(changes, &Scope::Namespace(name.clone())));
        Ok(())
    }
}
