//! After damage to the catalogue: keeping the messages whose topic it no longer names.
//!
//! A start takes such messages for those of a deleted topic and releases them.

use ledger::Store;

use super::{NamespaceRecord, TenantRecord};
use crate::name::Namespace;
use crate::storage::catalogue::{Catalogue, Changes};
use crate::storage::{Holds, Inventory};
use crate::topic::{SubscriptionRecord, TopicRecord};

/// Holds an adopted topic's messages until someone has looked at them.
const SUBSCRIPTION: &str = "recovered";

pub fn orphan_name(id: impl std::fmt::Display) -> String {
    format!("persistent://{}/recovered-{id}", Namespace::default())
}

/// Rewrites the catalogue from what can be read of it, with a topic for every orphan.
pub async fn adopt_orphans(store: &Store) -> Result<(), ledger::Error> {
    let (catalogue, _) = Catalogue::load(store, &mut Inventory::of(store)).await?;
    let known: std::collections::BTreeSet<u64> =
        catalogue.list::<TopicRecord>("").into_iter().map(|(_, record)| record.id).collect();
    let (namespace, mut changes) = (Namespace::default(), Changes::default());
    if catalogue.get::<NamespaceRecord>(&namespace).is_none() {
        changes = changes
            .put(&namespace, &NamespaceRecord::default())
            .put(&namespace.tenant, &catalogue.get::<TenantRecord>(&namespace.tenant).unwrap_or_default());
    }
    for owner in store.ledgers().iter().map(|ledger| ledger.owner.0) {
        let [holds, id, _] = owner;
        if holds == Holds::Messages as u64 && !known.contains(&id) {
            changes = changes.put(orphan_name(id), &TopicRecord { id, ..TopicRecord::default() });
            changes = changes.put(SubscriptionRecord::key(id, SUBSCRIPTION), &SubscriptionRecord::default());
        }
    }
    // The first write after a load is a snapshot, which supersedes the damaged records.
    store.durable(catalogue.commit(changes)).await
}
