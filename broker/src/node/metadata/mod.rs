//! What spans topics, behind an interface that is asynchronous and versioned.
//!
//! Reads come from a cache and never wait. A change names the revision that it was decided on, and is refused if there
//! has been another since. It reaches the cache, and the topics, only through the node's follower.

mod access;
mod in_catalogue;
mod in_etcd;
mod kinds;
mod store;

pub use access::{Edit, Following, Metadata};
pub use in_catalogue::InCatalogue;
pub use in_etcd::{InEtcd, Ping};
pub use kinds::{DeletionRecord, FoundedRecord, PlacementRecord, RestoredRecord, check_records, ids_being_deleted};
pub use store::MetadataStore;
