//! A shard's transaction coordinator. It knows the open transactions, and its durable decision is their commit point.

mod journaled;
mod table;

pub use journaled::{Coordinator, Decided, Figures};
pub use table::{Caller, Parts, TransactionRecord};
