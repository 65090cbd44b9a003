//! Keeping the messages whose topic the catalogue no longer names, after damage to it or a lost upload.
//!
//! A start would take such messages for those of a deleted topic and release them.

use std::collections::BTreeSet;

use ledger::Store;

use super::metadata::ids_being_deleted;
use crate::model::ids::TopicId;
use crate::model::name::Namespace;
use crate::model::records::{NamespaceRecord, SubscriptionRecord, TenantRecord, TopicRecord};
use crate::shard::Unloaded;
use crate::shard::storage::catalogue::Catalogue;
use crate::shard::storage::records::{Changes, Records, subscription_key};
use crate::shard::storage::{Inventory, LedgerKind};

/// Holds an adopted topic's messages until someone has looked at them.
const SUBSCRIPTION: &str = "recovered";

pub fn orphan_name(id: impl std::fmt::Display) -> String {
    format!("persistent://{}/recovered-{id}", Namespace::default())
}

/// A topic for every orphan that is not `being_deleted`. `records` are the catalogue's.
fn topics_for_orphans(store: &Store, records: &Records, being_deleted: BTreeSet<TopicId>) -> Changes {
    let topics = records.list::<TopicRecord>("").into_iter().map(|(_, record)| record.id);
    let (known, mut changes): (BTreeSet<TopicId>, _) = (topics.chain(being_deleted).collect(), Changes::default());
    for ledger in store.ledgers() {
        let id = TopicId(ledger.owner.0[1]);
        if ledger.owner == LedgerKind::Messages.owner(id) && !known.contains(&id) {
            changes = changes.put(orphan_name(id.0), &TopicRecord { id, ..TopicRecord::default() });
            changes = changes.put(subscription_key(id, SUBSCRIPTION), &SubscriptionRecord::default());
        }
    }
    let namespace = Namespace::default();
    if !changes.is_empty() && !records.contains::<NamespaceRecord>(&namespace) {
        let tenant = records.get::<TenantRecord>(&namespace.tenant).unwrap_or_default();
        changes = changes.put(&namespace, &NamespaceRecord::default()).put(&namespace.tenant, &tenant);
    }
    changes
}

/// A lost object may have made a topic. Only the start that met the loss knows of it, and that one may have died.
pub(super) fn adopt_at_start(shard: &Unloaded, metadata: &Records) {
    if shard.store().bucket().is_some() {
        let adopted = topics_for_orphans(shard.store(), shard.catalogue().records(), ids_being_deleted(metadata));
        if !adopted.is_empty() {
            shard.catalogue().commit(adopted);
        }
    }
}

/// Rewrites the catalogue from what can be read of it, with a topic for every orphan.
pub async fn adopt_orphans(store: &Store) -> Result<(), ledger::Error> {
    let (catalogue, _) = Catalogue::load(store, &mut Inventory::of(store)).await?;
    // The first write after a load is a snapshot, which supersedes the damaged records.
    let adopted = topics_for_orphans(store, catalogue.records(), ids_being_deleted(catalogue.records()));
    store.durable(catalogue.commit(adopted)).await
}
