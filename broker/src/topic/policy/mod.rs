//! The lifecycle of a message. Each policy is a type with state of its own. It is shown the topic and the
//! time, and answers with sets of entries and a deadline. One that keeps entries on the disk is a
//! [`Holder`](super::holder::Holder).

pub mod compaction;
pub mod dead_letter;
pub mod deduplication;
pub mod delay;
pub mod inactivity;
pub mod quota;
pub mod rate;
pub mod retention;
pub mod subscription_expiry;
pub mod ttl;
