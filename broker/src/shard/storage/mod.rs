//! How the broker's state maps onto ledgers: everything durable is an entry in one.

pub mod catalogue;
pub mod imports;
mod index;
mod inventory;
pub mod journal;
pub mod marks;
pub mod outboxes;
pub mod records;
pub mod writer;

pub use index::{StoreIndex, in_store, position_of, rows_at, size_of};
pub use inventory::{Inventory, LedgerKind};
