//! A topic's side of transactions. Their coordinators decide how they end, and the topic never does.
//!
//! From an open transaction's first entry on, entries are *withheld*: durable, but not yet part of the topic. So no
//! subscription and no policy can see them. What a transaction acknowledges is only *claimed* until it commits.

mod claims;
mod open;
mod records;
mod withheld;

pub use claims::{Claim, Claims};
pub use open::{OpenTransaction, Transactions};
pub use withheld::Withheld;
