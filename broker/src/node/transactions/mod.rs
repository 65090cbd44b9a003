//! Transactions across topics and shards: what clients ask of coordinators, and what those tell the topics.

mod coordinators;
mod finishing;
pub mod requests;

pub use coordinators::Coordinators;
pub use finishing::{EndOnTopics, finish_decided};
