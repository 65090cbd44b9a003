//! Opening a shard: first its catalogue, and then every topic, so that each frees its disk and
//! expires its messages unasked.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use ledger::{Damage, Store};

use super::commons::Commons;
use super::coordinator::Coordinator;
use super::driver::Stored;

use super::pipeline::Journals;
use super::services::{Errands, Services};
use super::storage::catalogue::Catalogue;
use super::storage::journal::Journal;
use super::storage::outboxes::Outboxes;
use super::storage::records::{ShardRecord, subscription_key};
use super::storage::writer::Writer;
use super::storage::{Inventory, LedgerKind};
use super::topics::Shard;
use crate::model::ids::{Revision, ShardId};
use crate::model::name::TopicName;
use crate::model::policy::TopicPolicy;
use crate::model::records::{SubscriptionRecord, TopicRecord};
use crate::model::refusal::Refusal;
use crate::topic::{JournalId, Recovered};

const TOPICS_READ_AT_ONCE: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Store(#[from] ledger::Error),
    #[error("the catalogue of topics may have lost changes to damage in {0}")]
    Catalogue(Damage),
    #[error("a later release may have written the catalogue, since this one cannot read its record {0}")]
    Record(String),
    #[error("cannot change the metadata: {0}")]
    Metadata(Refusal),
}

/// A shard whose catalogue has been read. Nothing has been written to it yet.
pub struct Unloaded {
    store: Store,
    catalogue: Arc<Catalogue>,
    inventory: Inventory,
}

impl Unloaded {
    pub async fn read(store: Store) -> Result<Unloaded, OpenError> {
        let mut inventory = Inventory::of(&store);
        let (catalogue, damage) = Catalogue::load(&store, &mut inventory).await?;
        if let Some(damage) = damage {
            return Err(OpenError::Catalogue(damage));
        }
        let records = catalogue.records();
        let checked = records.check::<TopicRecord>().and(records.check::<SubscriptionRecord>());
        checked.and(records.check::<ShardRecord>()).map_err(OpenError::Record)?;
        Ok(Unloaded { store, catalogue: Arc::new(catalogue), inventory })
    }

    pub fn catalogue(&self) -> &Arc<Catalogue> {
        &self.catalogue
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// In a cluster, the newest metadata that it has acted on.
    pub fn revision(&self) -> Revision {
        self.catalogue.records().get::<ShardRecord>("").unwrap_or_default().revision
    }

    pub async fn load(mut self) -> Result<Loaded, OpenError> {
        if !self.catalogue.records().is_empty() {
            self.catalogue.copy_everything();
        }
        let mut claimed = Vec::new();
        for (name, record) in self.catalogue.records().list::<TopicRecord>("") {
            claimed.push(self.claim(TopicName::from_stored(&name).map_err(OpenError::Record)?, record));
        }
        let reads = stream::iter(claimed).map(|stored| read_journals(&self.store, stored));
        let topics = reads.buffered(TOPICS_READ_AT_ONCE).try_collect().await?;
        let coordinator = Coordinator::load(&self.store, &mut self.inventory).await?;
        Ok(Loaded { rest: self, topics, coordinator })
    }

    /// Takes a topic's entries out of the inventory.
    fn claim(&mut self, name: TopicName, record: TopicRecord) -> Stored {
        let subscriptions = self.catalogue.records().list::<SubscriptionRecord>(subscription_key(record.id, ""));
        let own = [
            JournalId::DeadLetters,
            JournalId::Deduplication,
            JournalId::Reschedules,
            JournalId::Compaction,
            JournalId::TransferMarks,
            JournalId::Transactions,
            JournalId::Imports,
        ];
        let mut journals = Journals::new();
        for id in subscriptions.iter().map(|(_, record)| JournalId::Cursor(record.id)).chain(own) {
            let owner = LedgerKind::owner_of_journal(record.id, id);
            let entries = self.inventory.claim(owner);
            if !entries.is_empty() {
                journals.insert(id, Box::new(Journal::new(&self.store, owner, entries)));
            }
        }
        let entries = self.inventory.claim(LedgerKind::Messages.owner(record.id));
        Stored { name, record, recovered: Recovered { entries, subscriptions, ..Recovered::default() }, journals }
    }
}

/// A shard of which everything has been read. Nothing of it runs yet, so a failure has left no task behind.
pub struct Loaded {
    rest: Unloaded,
    topics: Vec<Stored>,
    coordinator: Coordinator,
}

impl Loaded {
    pub fn start(
        self,
        id: ShardId,
        commons: &Commons,
        policy_of: impl Fn(&TopicName, &TopicRecord) -> TopicPolicy,
    ) -> (Arc<Shard>, Errands) {
        let Unloaded { store, catalogue, mut inventory } = self.rest;
        let outboxes = Outboxes::recover(&store, &mut inventory);
        let (services, errands) = Services::new(id, store.clone(), catalogue, outboxes, self.coordinator, commons);
        let shard = Shard::start(services);
        for stored in self.topics {
            let policy = policy_of(&stored.name, &stored.record);
            shard.add_topic(stored, policy, false);
        }
        // What is left belongs to topics and subscriptions whose deletion a crash interrupted.
        let mut writer = Writer::new(&store, None);
        for entries in inventory.unclaimed() {
            writer.release(&entries);
        }
        writer.submit();
        (shard, errands)
    }
}

async fn read_journals(store: &Store, mut stored: Stored) -> Result<Stored, ledger::Error> {
    for (&id, journal) in &stored.journals {
        stored.recovered.journals.insert(id, journal.read(store).await?.up_to_damage());
    }
    Ok(stored)
}
