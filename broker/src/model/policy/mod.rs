//! Policies: what can be set for the broker, a namespace, a topic or a subscription.
//!
//! Their serialised form is both what the HTTP routes exchange and what is stored.

mod dead_letter;
mod inactive_topics;
mod persistence;
mod policies;
mod rates;
mod restrictions;

pub use dead_letter::{Backoff, DeadLetterPolicy, Reason};
pub use inactive_topics::{DeleteMode, InactiveTopics};
pub use policies::*;
pub use rates::{DispatchRate, PublishRate, Rate, SubscribeRate};
pub use restrictions::{Restrictions, capped, check_cap};
