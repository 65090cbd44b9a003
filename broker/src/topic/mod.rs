//! A topic, as a state machine. It is given events and a [`Context`] to look at, and gives back [`Effect`]s
//! for its driver to perform. It holds no store and no socket, so every part is tested without them.

mod context;
mod effect;
mod entries;
mod explain;
mod holder;
mod inspect;
mod journal;
mod machine;
mod meter;
mod policy;
mod publish;
mod subscription;
mod sweep;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod transactions;
mod view;

pub use context::{Context, Host, Index, Row};
pub use effect::{Delivery, Effect, Errand, JournalId, JournalWrite, ReadPurpose, Reply, Signal};
pub use entries::{Arrived, SLICE_ENTRIES};
pub use inspect::{Detail, Inspection};
pub use journal::{JournalCost, Journaled};
pub use machine::{Recovered, Topic};
pub use meter::Meter;
pub use policy::compaction::{CompactionInput, CompactionStatus, Superseded};
pub use policy::dead_letter::{HeldLetter, LetterQuery, Outgoing, ReplayOrder};
pub use policy::delay::{Affected, DueKey, Selector};
pub use publish::{AccessMode, Label, ProducerRequest};
pub use subscription::{Acknowledgement, ConsumerRequest, Departure, SubscribeRequest, Unread, decode_cursor_records};
pub use transactions::{OpenTransaction, Transactions};
