//! Putting a node together, and taking it apart.

use std::sync::Arc;

use ledger::Store;

use super::dead_letters::{LetterReader, Mover, Origins, Replayer};
use super::deletion::{DeletionRecord, Deletions};
use super::directory::Directory;
use super::errands;
use super::letter_topics::{LetterTopics, is_exempt};
use super::metadata::{InCatalogue, Metadata};
use super::namespaces::{Namespaces, default_namespace};
use super::orphans::topics_for_orphans;
use super::permissions::Permissions;
use super::policies::PolicyLevels;
use super::schema_record::SchemaRecord;
use super::schemas::Schemas;
use super::topics::Topics;
use crate::model::name::TopicName;
use crate::model::policy::Policies;
use crate::model::records::{NamespaceRecord, PartitionedRecord, TenantRecord, TopicRecord};
use crate::model::settings::Settings;
use crate::shard::storage::records::Records;
use crate::shard::{Clock, Memory, OpenError, Services, Shard, Unloaded};

pub struct Node {
    pub shard: Arc<Shard>,
    pub services: Arc<Services>,
    pub metadata: Arc<Metadata>,
    pub directory: Arc<Directory>,
    pub permissions: Permissions,
    pub policies: Arc<PolicyLevels>,
    pub schemas: Arc<Schemas>,
    pub topics: Arc<Topics>,
    pub namespaces: Namespaces,
    pub origins: Arc<Origins>,
    pub letters: Arc<LetterReader>,
    pub replayer: Arc<Replayer>,
}

fn check_records(records: &Records) -> Result<(), String> {
    records.check::<TenantRecord>()?;
    records.check::<NamespaceRecord>()?;
    records.check::<PartitionedRecord>()?;
    records.check::<Policies>()?;
    records.check::<SchemaRecord>()?;
    records.check::<DeletionRecord>()
}

impl Node {
    /// `defaults` are the policies of the broker's own level.
    pub async fn open(
        store: Store,
        clock: Arc<Clock>,
        settings: Settings,
        defaults: Policies,
    ) -> Result<Arc<Node>, OpenError> {
        let unloaded = Unloaded::read(store.clone()).await?;
        let (catalogue, settings) = (unloaded.catalogue().clone(), Arc::new(settings));
        check_records(catalogue.records()).map_err(OpenError::Record)?;
        // A lost object may have made a topic. Only the start that met the loss knows of it, and that one may have died.
        let adopted = store.bucket().map(|_| topics_for_orphans(&store, catalogue.records()));
        if let Some(changes) = adopted.filter(|changes| !changes.is_empty()) {
            catalogue.commit(changes);
        }

        let metadata = Arc::new(Metadata::new(Box::new(InCatalogue::new(catalogue.clone()))));
        let directory = Arc::new(Directory::new(metadata.clone()));
        let letter_topics = Arc::new(LetterTopics::default());
        let policies = Arc::new(PolicyLevels {
            metadata: metadata.clone(),
            directory: directory.clone(),
            letter_topics: letter_topics.clone(),
            settings: settings.clone(),
            defaults: defaults.or(&Policies::built_in()),
        });

        let policy_of =
            |name: &TopicName, record: &TopicRecord| policies.of_topic(name, is_exempt(name, &record.origins));
        let memory = Memory::new(settings.memory_bytes);
        let (shard, errands) = unloaded.load(clock.clone(), settings.clone(), memory, policy_of).await?;
        if catalogue.records().is_empty() {
            catalogue.commit(default_namespace());
        }
        for topic in shard.topics() {
            for origin in topic.inspect(|topic| topic.record().origins.clone()).await {
                letter_topics.add(&topic, origin);
            }
            directory.insert(topic);
        }

        let services = shard.services().clone();
        let deletions = Arc::new(Deletions {
            shard: shard.clone(),
            directory: directory.clone(),
            letter_topics: letter_topics.clone(),
        });
        deletions.finish_interrupted(&metadata).await.map_err(OpenError::Metadata)?;

        let schemas = Arc::new(Schemas {
            metadata: metadata.clone(),
            policies: policies.clone(),
            settings: settings.clone(),
            clock,
        });
        let topics = Arc::new(Topics {
            metadata: metadata.clone(),
            directory: directory.clone(),
            policies: policies.clone(),
            deletions: deletions.clone(),
            shard: shard.clone(),
        });
        let origins = Arc::new(Origins {
            metadata: metadata.clone(),
            directory: directory.clone(),
            letter_topics: letter_topics.clone(),
            policies: policies.clone(),
        });
        let letters = Arc::new(LetterReader { shard: shard.clone(), letter_topics });
        let replayer = Arc::new(Replayer {
            services: services.clone(),
            transfers: shard.clone(),
            directory: directory.clone(),
            schemas: schemas.clone(),
            letters: letters.clone(),
        });
        let mover = Mover {
            shard: shard.clone(),
            transfers: shard.clone(),
            topics: topics.clone(),
            origins: origins.clone(),
            schemas: schemas.clone(),
        };
        tokio::spawn(errands::run(shard.clone(), errands, Arc::new(mover), replayer.clone()));

        Ok(Arc::new(Node {
            permissions: Permissions { metadata: metadata.clone() },
            namespaces: Namespaces { metadata: metadata.clone(), directory: directory.clone(), deletions, settings },
            shard,
            services,
            metadata,
            directory,
            policies,
            schemas,
            topics,
            origins,
            letters,
            replayer,
        }))
    }

    pub fn store(&self) -> &Store {
        &self.services.store
    }

    pub fn settings(&self) -> &Settings {
        &self.services.settings
    }

    /// Checks all that must hold between requests. It is slow, and is for tests.
    pub async fn check_invariants(&self) {
        // Names change only within an edit.
        let edit = self.metadata.edit().await;
        self.directory.check_invariants(&self.shard.topics());
        drop(edit);
        self.shard.check_invariants().await;
    }
}
