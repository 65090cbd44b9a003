//! Opening a shard: first its catalogue, and then every topic, so that each frees its disk and
//! expires its messages unasked.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use ledger::{Damage, Store};

use super::clock::Clock;
use super::driver::Stored;

use super::memory::Memory;
use super::pipeline::Journals;
use super::services::{Errands, Services};
use super::storage::catalogue::Catalogue;
use super::storage::journal::Journal;
use super::storage::records::subscription_key;
use super::storage::writer::Writer;
use super::storage::{Inventory, LedgerKind};
use super::topics::Shard;
use crate::model::name::TopicName;
use crate::model::policy::TopicPolicy;
use crate::model::records::{SubscriptionRecord, TopicRecord};
use crate::model::refusal::Refusal;
use crate::model::settings::Settings;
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
        records.check::<TopicRecord>().and(records.check::<SubscriptionRecord>()).map_err(OpenError::Record)?;
        Ok(Unloaded { store, catalogue: Arc::new(catalogue), inventory })
    }

    pub fn catalogue(&self) -> &Arc<Catalogue> {
        &self.catalogue
    }

    pub async fn load(
        mut self,
        clock: Arc<Clock>,
        settings: Arc<Settings>,
        memory: Arc<Memory>,
        policy_of: impl Fn(&TopicName, &TopicRecord) -> TopicPolicy,
    ) -> Result<(Arc<Shard>, Errands), OpenError> {
        let (services, errands) = Services::new(self.store.clone(), self.catalogue.clone(), clock, settings, memory);
        if !self.catalogue.records().is_empty() {
            self.catalogue.copy_everything();
        }
        let mut claimed = Vec::new();
        for (name, record) in self.catalogue.records().list::<TopicRecord>("") {
            claimed.push(self.claim(TopicName::from_stored(&name).map_err(OpenError::Record)?, record));
        }
        let reads = stream::iter(claimed).map(|stored| read_journals(&self.store, stored));
        // All before any starts, so that a failure leaves no task behind.
        let read: Vec<Stored> = reads.buffered(TOPICS_READ_AT_ONCE).try_collect().await?;
        let shard = Shard::start(services);
        for stored in read {
            let policy = policy_of(&stored.name, &stored.record);
            shard.add_topic(stored, policy, false);
        }
        // What is left belongs to topics and subscriptions whose deletion a crash interrupted.
        let mut writer = Writer::new(&self.store, None);
        for entries in self.inventory.unclaimed() {
            writer.release(&entries);
        }
        writer.submit();
        Ok((shard, errands))
    }

    /// Takes a topic's entries out of the inventory.
    fn claim(&mut self, name: TopicName, record: TopicRecord) -> Stored {
        let subscriptions = self.catalogue.records().list::<SubscriptionRecord>(subscription_key(record.id, ""));
        let own = [JournalId::DeadLetters, JournalId::Deduplication, JournalId::Reschedules, JournalId::Compaction];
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

async fn read_journals(store: &Store, mut stored: Stored) -> Result<Stored, ledger::Error> {
    for (&id, journal) in &stored.journals {
        stored.recovered.journals.insert(id, journal.read(store).await?.up_to_damage());
    }
    Ok(stored)
}
