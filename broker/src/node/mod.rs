//! What spans topics: their names, namespaces, policies, schemas and permissions, and dead letters on their way.
//!
//! Each job is a type of its own, and [`Node`] only puts them together.

mod answering;
mod asking;
pub mod auth;
mod avro;
pub mod control;
mod dead_letters;
mod deletion;
mod directory;
mod errands;
mod follower;
mod keeper;
mod letter_routes;
mod listing;
mod lookups;
mod member;
mod metadata;
mod namespaces;
mod orphans;
mod parts;
mod permissions;
mod placement;
mod policies;
pub mod requests;
mod router;
mod schema_record;
mod schema_rules;
mod schemas;
mod scope;
mod shards;
pub mod site;
mod topics;
pub mod transactions;

pub use answering::answer;
pub use asking::TopicRequest;
pub use dead_letters::{Letter, LetterFilter};
pub use directory::{Directory, ListHash, PlacedTopic, TopicChange};
pub use keeper::Stores;
pub use member::ClusterNode;
pub use orphans::{adopt_orphans, orphan_name};
pub use parts::Node;
pub use permissions::ANY_ACTION;
pub use router::SYNC_TIME;
pub use schema_record::{SchemaRecord, version_bytes};
pub use scope::Scope;
pub use topics::{Place, check_partitioned_name};
