//! After damage to the catalogue: keeping the messages whose topic it no longer names.
//!
//! A start takes such messages for those of a deleted topic and releases them.

use std::collections::BTreeSet;

use ledger::Store;

use crate::model::ids::TopicId;
use crate::model::name::Namespace;
use crate::model::records::{NamespaceRecord, SubscriptionRecord, TenantRecord, TopicRecord};
use crate::shard::storage::catalogue::Catalogue;
use crate::shard::storage::records::{Changes, subscription_key};
use crate::shard::storage::{Inventory, LedgerKind};

/// Holds an adopted topic's messages until someone has looked at them.
const SUBSCRIPTION: &str = "recovered";

pub fn orphan_name(id: impl std::fmt::Display) -> String {
    format!("persistent://{}/recovered-{id}", Namespace::default())
}

/// Rewrites the catalogue from what can be read of it, with a topic for every orphan.
pub async fn adopt_orphans(store: &Store) -> Result<(), ledger::Error> {
    let (catalogue, _) = Catalogue::load(store, &mut Inventory::of(store)).await?;
    let records = catalogue.records();
    let known: BTreeSet<TopicId> = records.list::<TopicRecord>("").into_iter().map(|(_, record)| record.id).collect();
    let (namespace, mut changes) = (Namespace::default(), Changes::default());
    if !records.contains::<NamespaceRecord>(&namespace) {
        let tenant = records.get::<TenantRecord>(&namespace.tenant).unwrap_or_default();
        changes = changes.put(&namespace, &NamespaceRecord::default()).put(&namespace.tenant, &tenant);
    }
    for ledger in store.ledgers() {
        let id = TopicId(ledger.owner.0[1]);
        if ledger.owner == LedgerKind::Messages.owner(id) && !known.contains(&id) {
            changes = changes.put(orphan_name(id.0), &TopicRecord { id, ..TopicRecord::default() });
            changes = changes.put(subscription_key(id, SUBSCRIPTION), &SubscriptionRecord::default());
        }
    }
    // The first write after a load is a snapshot, which supersedes the damaged records.
    store.durable(catalogue.commit(changes)).await
}
