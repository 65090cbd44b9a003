//! The broker: every topic, the names and policies above them, and the work that spans topics.

mod chores;
mod compactor;
mod dead_letters;
mod letter_format;
mod namespaces;
mod orphans;
mod permissions;
mod policies;
mod replay;
mod schema_rules;
mod schemas;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use ledger::{Damage, Store};
use parking_lot::{Mutex, RwLock};

use crate::clock::Clock;
use crate::name::TopicName;
use crate::policy::{Policies, Restrictions};
use crate::refusal::Result;
use crate::storage::Inventory;
use crate::storage::catalogue::Catalogue;
use crate::storage::writer::Writer;
use crate::topic::{Services, Settings, SubscriptionRecord, TopicHandle, TopicRecord};
pub use namespaces::{CLUSTER, NamespaceRecord, TenantRecord};
pub use orphans::{adopt_orphans, orphan_name};
pub use permissions::{ANY_ACTION, Action, Grant};
pub use policies::Scope;
pub use replay::{Letter, LetterFilter};
pub use schemas::{SchemaRecord, version_bytes};
pub use topics::{PartitionedRecord, check_partitioned_name};

const TOPICS_RECOVERED_AT_ONCE: usize = 64;
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Store(#[from] ledger::Error),
    #[error("the catalogue of topics may have lost changes to damage in {0}")]
    Catalogue(Damage),
    #[error("a later release may have written the catalogue, since this one cannot read its record {0}")]
    Record(String),
}

pub struct Broker {
    pub services: Arc<Services>,
    /// The policies of the broker's own level.
    defaults: Policies,
    topics: RwLock<BTreeMap<TopicName, Arc<TopicHandle>>>,
    /// The topics that have received dead letters, by id.
    letter_topics: RwLock<BTreeMap<u64, dead_letters::LetterTopic>>,
    /// Held while names, policies or schemas change, so that a check still holds when acted on.
    structure: Mutex<()>,
    /// Signalled when a topic is created or deleted.
    topic_changes: tokio::sync::watch::Sender<()>,
}

impl Broker {
    /// Loads every topic, so that each frees its disk and expires its messages unasked.
    pub async fn open(
        store: Store,
        clock: Arc<Clock>,
        settings: Settings,
        defaults: Policies,
    ) -> Result<Arc<Broker>, OpenError> {
        let mut inventory = Inventory::of(&store);
        let (catalogue, damage) = Catalogue::load(&store, &mut inventory).await?;
        if let Some(damage) = damage {
            return Err(OpenError::Catalogue(damage));
        }
        let checks = [
            Catalogue::check::<TenantRecord>,
            Catalogue::check::<NamespaceRecord>,
            Catalogue::check::<PartitionedRecord>,
            Catalogue::check::<TopicRecord>,
            Catalogue::check::<SubscriptionRecord>,
            Catalogue::check::<Policies>,
            Catalogue::check::<SchemaRecord>,
        ];
        checks.iter().try_for_each(|check| check(&catalogue)).map_err(OpenError::Record)?;
        let (services, chores) = Services::new(store, clock, catalogue, settings);
        let (topics, letter_topics, structure, topic_changes) = Default::default();
        let broker = Arc::new(Broker {
            services,
            defaults: defaults.or(&Policies::built_in()),
            topics,
            letter_topics,
            structure,
            topic_changes,
        });
        let services = &broker.services;
        if services.catalogue.is_empty() {
            broker.create_default_namespace();
        } else {
            services.catalogue.copy();
        }

        let mut records = Vec::new();
        for (name, record) in services.catalogue.list::<TopicRecord>("") {
            records.push((TopicName::from_stored(&name).map_err(OpenError::Record)?, record));
        }
        let recoveries = records.into_iter().map(|(name, record)| {
            let (policy, entries) =
                (broker.topic_policy(&name, dead_letters::is_exempt(&name, &record)), inventory.claim_topic(record.id));
            TopicHandle::recover(services, name, record, policy, entries)
        });
        let handles: Vec<_> = stream::iter(recoveries).buffered(TOPICS_RECOVERED_AT_ONCE).try_collect().await?;
        for handle in handles {
            if handle.peek(|topic| !topic.record().origins.is_empty()) {
                broker.list_letter_topic(&handle);
            }
            broker.topics.write().insert(handle.name.clone(), handle);
        }
        // What is left belongs to topics whose deletion a crash interrupted.
        let mut writer = Writer::new(&services.store, None);
        inventory.unclaimed().for_each(|(_, entries)| writer.release(&entries));
        writer.submit();

        tokio::spawn(chores::run(broker.clone(), chores));
        tokio::spawn(broker.clone().keep_house());
        Ok(broker)
    }

    pub fn store(&self) -> &Store {
        &self.services.store
    }

    pub fn restrictions(&self) -> &Restrictions {
        &self.services.settings.restrictions
    }

    fn catalogue(&self) -> &Catalogue {
        &self.services.catalogue
    }

    /// Waits until every change made so far is durable.
    pub async fn sync(&self) -> Result<()> {
        Ok(self.store().durable(self.store().last_ticket()).await?)
    }

    /// Waits until what the catalogue says now is durable.
    pub async fn sync_catalogue(&self) -> Result<()> {
        Ok(self.store().durable(self.catalogue().last_change()).await?)
    }

    /// Saves every cursor and closes the store. No consumer is charged for what it holds.
    pub async fn stop(&self) -> Result<(), ledger::Error> {
        self.all_topics().iter().for_each(|handle| handle.with(|topic| topic.stop()));
        self.catalogue().keep_second_copy();
        self.store().close().await
    }

    /// Ends when the store does.
    async fn keep_house(self: Arc<Self>) {
        let mut was_full = false;
        while tokio::time::timeout(HOUSEKEEPING_INTERVAL, self.store().stopped()).await.is_err() {
            self.catalogue().keep_second_copy();
            let is_full = self.store().is_full();
            if is_full && !was_full {
                self.all_topics().iter().for_each(|handle| handle.with(|topic| topic.trim()));
            }
            was_full = is_full;
            self.share_out_grace();
        }
    }

    /// Keeps grace within its budget by cutting the largest holders down to a common level.
    fn share_out_grace(&self) {
        let budget = &self.services.grace;
        if budget.used() <= budget.limit {
            return;
        }
        let mut holders: Vec<_> =
            self.all_topics().into_iter().map(|handle| (handle.peek(|topic| topic.grace_bytes()), handle)).collect();
        holders.sort_by_key(|(bytes, _)| *bytes);
        let mut left = budget.limit;
        for (index, (bytes, handle)) in holders.iter().enumerate() {
            let level = left / (holders.len() - index) as u64;
            if *bytes > level {
                handle.with(|topic| topic.limit_grace(level));
            }
            left -= level.min(*bytes);
        }
    }
}
