//! Durable ledgers in shared segments that give their disk space back.
//!
//! A *ledger* is a sequence of entries with one writer, a [`Log`], which rolls over to a new ledger
//! at a fixed size. Entries of any number of ledgers go into a [`Batch`], which the [`Store`] makes
//! durable as a whole, after every batch submitted before it. Release the entries you no longer
//! need, in any order, and the store frees their bytes by itself.
//!
//! ```
//! use ebbline_ledger::{Batch, Log, Options, Owner, Rollover, Store, Tags};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! let store = Store::open(directory.path(), Options::default()).await?;
//! let mut log = Log::new(&store, Owner([1, 0, 0]), Rollover::default());
//!
//! let mut batch = Batch::default();
//! let position = log.append(&mut batch, Tags::default(), "hello".into(), 0)?;
//! store.commit(batch).await?; // on stable storage from here on
//! assert_eq!(store.read_one(position).await?, "hello");
//!
//! let mut batch = Batch::default();
//! batch.release(position.ledger, [position.entry].into());
//! store.commit(batch).await?;
//! assert!(store.read_one(position).await.is_err());
//! store.close().await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`Store::open_with_bucket`] keeps the store in an object store too, so that it outlives its disk and outgrows it.
//!
//! Items that are hidden from this documentation exist for tests, and may change in any release.
#![warn(missing_docs)]

mod backup;
mod batch;
mod cache;
mod disk;
mod engine;
mod error;
mod format;
#[doc(hidden)]
pub mod fuzzing;
mod indexes;
pub mod inspect;
mod layout;
mod listing;
mod log;
mod options;
mod order;
mod query;
mod read;
mod remote;
mod scheduling;
mod shared;
mod store;
mod threads;
mod traffic;
mod types;
mod visit;

pub use backup::{Backup, BackupReader};
pub use batch::Batch;
#[doc(hidden)]
pub use disk::FakeDisk;
pub use error::{Damage, Error, ReadError};
pub use log::{Log, Rollover};
pub use options::{Access, Options};
pub use query::{LedgerInfo, Row};
#[doc(hidden)]
pub use remote::FakeBucket;
pub use remote::{Bucket, BucketStats, ClusterBucket};
/// The version of `roaring` whose bitmaps this API takes and gives.
pub use roaring;
pub use store::{Gathering, Stats, Store, Ticket};
pub use types::{Durability, EntryId, LedgerId, Owner, Position, Size, Tag, Tags};
