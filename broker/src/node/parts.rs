//! Putting a node together.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use ledger::Store;

use super::dead_letters::{LetterReader, Mover, Origins, Replayer, Transfers};
use super::directory::Directory;
use super::errands::{self, Helpers};
use super::follower::Follower;
use super::listing::placements_of;
use super::lookups::Lookups;
use super::metadata::{DeletionRecord, InCatalogue, Metadata, MetadataStore, check_records};
use super::namespaces::{Namespaces, default_namespace};
use super::orphans::adopt_at_start;
use super::permissions::Permissions;
use super::policies::PolicyLevels;
use super::router::{Router, sync};
use super::schemas::Schemas;
use super::shards::{Openings, Shards};
use super::topics::Topics;
use super::transactions::{Coordinators, finish_decided};
use crate::cluster::{Cluster, Update};
use crate::model::ids::{Revision, ShardId};
use crate::model::listener::Addresses;
use crate::model::name::TopicName;
use crate::model::policy::Policies;
use crate::model::refusal::{Refusal, Result};
use crate::model::settings::Settings;
use crate::model::transaction::names_coordinators;
use crate::shard::storage::records::Changes;
use crate::shard::{Clock, Commons, Loaded, OpenError, Shard, Unloaded};

pub struct Node {
    pub commons: Commons,
    /// `None` for a single broker.
    pub cluster: Option<Arc<Cluster>>,
    pub shards: Arc<Shards>,
    pub openings: Openings,
    pub router: Arc<Router>,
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
    lookups: Lookups,
    pub coordinators: Arc<Coordinators>,
    helpers: Arc<Helpers>,
    /// Whoever runs it owns it, so that an edit fails once it has ended.
    follower: Weak<Follower>,
}

impl Node {
    /// It has no shard yet. `defaults` are the policies of the broker's own level.
    pub(super) fn new(
        commons: Commons,
        defaults: Policies,
        store: Box<dyn MetadataStore>,
        cluster: Option<Arc<Cluster>>,
    ) -> (Arc<Node>, Arc<Follower>) {
        let (metadata, applied) = Metadata::new(store);
        let (metadata, shards, settings) = (Arc::new(metadata), Arc::<Shards>::default(), commons.settings.clone());
        let directory = Arc::new(Directory::new(metadata.clone()));
        let router = Arc::new(Router { shards: shards.clone(), metadata: metadata.clone(), cluster: cluster.clone() });
        let policies = Arc::new(PolicyLevels {
            metadata: metadata.clone(),
            directory: directory.clone(),
            router: router.clone(),
            settings: settings.clone(),
            defaults: defaults.or(&Policies::from_restrictions(&settings.restrictions)).or(&Policies::built_in()),
        });
        let follower = Arc::new(Follower {
            metadata: metadata.clone(),
            directory: directory.clone(),
            policies: policies.clone(),
            shards: shards.clone(),
            commons: commons.clone(),
            is_in_a_cluster: cluster.is_some(),
            turn: Default::default(),
            applied,
        });
        let schemas = Arc::new(Schemas {
            metadata: metadata.clone(),
            policies: policies.clone(),
            settings: settings.clone(),
            clock: commons.clock.clone(),
        });
        let topics = Arc::new(Topics {
            metadata: metadata.clone(),
            directory: directory.clone(),
            policies: policies.clone(),
            router: router.clone(),
            settings: settings.clone(),
        });
        let origins = Arc::new(Origins {
            metadata: metadata.clone(),
            directory: directory.clone(),
            policies: policies.clone(),
            router: router.clone(),
        });
        let letters = Arc::new(LetterReader { directory: directory.clone(), router: router.clone() });
        let transfers = Arc::new(Transfers { shards: shards.clone(), router: router.clone() });
        let replayer = Arc::new(Replayer {
            router: router.clone(),
            transfers: transfers.clone(),
            directory: directory.clone(),
            schemas: schemas.clone(),
            letters: letters.clone(),
        });
        let coordinators = Arc::new(Coordinators { router: router.clone() });
        let mover = Mover { transfers, topics: topics.clone(), origins: origins.clone(), schemas: schemas.clone() };
        let node = Node {
            helpers: Arc::new(Helpers {
                mover,
                replayer: replayer.clone(),
                coordinators: coordinators.clone(),
                topics: topics.clone(),
            }),
            permissions: Permissions { metadata: metadata.clone(), directory: directory.clone() },
            namespaces: Namespaces {
                metadata: metadata.clone(),
                directory: directory.clone(),
                router: router.clone(),
                settings,
            },
            openings: Openings::default(),
            lookups: Lookups::default(),
            follower: Arc::downgrade(&follower),
            commons,
            cluster,
            shards,
            router,
            metadata,
            directory,
            policies,
            schemas,
            topics,
            origins,
            letters,
            replayer,
            coordinators,
        };
        (Arc::new(node), follower)
    }

    /// A single broker, with the store as its one shard.
    pub async fn open(
        store: Store,
        clock: Arc<Clock>,
        settings: Settings,
        defaults: Policies,
    ) -> Result<Arc<Node>, OpenError> {
        let unloaded = Unloaded::read(store.clone()).await?;
        let catalogue = unloaded.catalogue().clone();
        check_records(catalogue.records()).map_err(OpenError::Record)?;
        adopt_at_start(&unloaded, catalogue.records());
        let loaded = unloaded.load().await?;
        if catalogue.records().is_empty() {
            catalogue.commit(default_namespace(&settings));
        }
        let (in_catalogue, updates) = InCatalogue::new(catalogue.clone(), store.epoch());
        let (node, follower) = Node::new(Commons::new(clock, settings), defaults, Box::new(in_catalogue), None);
        follower
            .apply(Update { revision: Revision(0), changes: placements_of(catalogue.records()), is_whole: false })
            .await?;
        node.add_shard(&follower, ShardId(0), loaded).await;
        // The deletions that a crash has interrupted are ahead of this in the log.
        let finished = catalogue.records().without_all::<DeletionRecord>(Changes::default(), "");
        if !finished.is_empty() {
            catalogue.commit(finished);
        }
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = store.stopped() => {}
                outcome = follower.run(updates) => outcome.expect("a broker can read its own records"),
            }
        });
        Ok(node)
    }

    pub(super) async fn add_shard(&self, follower: &Follower, id: ShardId, loaded: Loaded) -> Arc<Shard> {
        let (shard, errands) = follower.add_shard(id, loaded).await;
        tokio::spawn(errands::run(shard.clone(), errands, self.helpers.clone()));
        tokio::spawn(finish_decided(shard.clone(), self.router.clone()));
        self.metadata.note_checked();
        shard
    }

    /// `None` in a cluster.
    pub fn only_shard(&self) -> Option<Arc<Shard>> {
        self.shards.get(ShardId(0)).filter(|_| self.cluster.is_none())
    }

    pub fn settings(&self) -> &Settings {
        &self.commons.settings
    }

    pub fn is_ready(&self) -> bool {
        self.cluster.is_none() || self.openings.is_ready.load(Relaxed)
    }

    /// Waits until what a user's request has changed is durable. In a cluster each part has waited for itself.
    pub async fn sync(&self) -> Result<()> {
        match self.only_shard() {
            Some(shard) => sync(&shard).await,
            None => Ok(()),
        }
    }

    /// How many partitions a client should use, or how many coordinators.
    pub async fn partition_count(&self, name: &TopicName, may_create: bool) -> Result<u32> {
        match (names_coordinators(name), name.partition_index()) {
            (true, None) => Ok(self.coordinators.count().into()),
            (true, Some(_)) => Ok(0),
            (false, _) => self.topics.partition_count(name, may_create).await,
        }
    }

    /// The node that serves a topic or a coordinator, once one does. `None` on a single broker.
    pub async fn look_up(&self, name: &TopicName) -> Result<Option<Addresses>> {
        if names_coordinators(name) {
            let shard = self.coordinators.shard_of(name.partition_index().unwrap_or(0).into());
            return self.node_of(shard.map_err(Refusal::not_found)?).await;
        }
        self.metadata.namespace(&name.namespace)?;
        self.node_of(self.topics.shard_of(name)).await
    }

    /// The same for a shard.
    pub async fn node_of(&self, shard: ShardId) -> Result<Option<Addresses>> {
        let Some(cluster) = &self.cluster else { return Ok(None) };
        Ok(Some(self.lookups.node_of(cluster, shard).await?.addresses))
    }

    /// Checks all that must hold between requests. It is slow, and is for tests.
    pub async fn check_invariants(&self) {
        if let Some(follower) = self.follower.upgrade() {
            follower.check_invariants().await;
        }
        for shard in self.shards.all() {
            shard.check_invariants().await;
        }
    }
}
