//! What spans topics: their names, namespaces, policies, schemas and permissions, and dead letters on their way.
//!
//! Each job is a type of its own, and [`Node`] only puts them together.

pub mod auth;
mod avro;
mod dead_letters;
mod deletion;
mod directory;
mod errands;
mod letter_routes;
mod letter_topics;
mod metadata;
mod namespaces;
mod orphans;
mod parts;
mod permissions;
mod policies;
mod schema_record;
mod schema_rules;
mod schemas;
mod scope;
pub mod site;
mod topics;

pub use dead_letters::{Letter, LetterFilter};
pub use directory::{Directory, ListHash, TopicChange};
pub use orphans::{adopt_orphans, orphan_name};
pub use parts::Node;
pub use permissions::ANY_ACTION;
pub use schema_record::{SchemaRecord, version_bytes};
pub use scope::Scope;
pub use topics::check_partitioned_name;
