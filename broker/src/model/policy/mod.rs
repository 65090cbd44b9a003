//! Policies: what can be set for the broker, a namespace, a topic or a subscription.
//!
//! Their serialised form is both what the HTTP routes exchange and what is stored.

mod dead_letter;
mod policies;
mod restrictions;

pub use dead_letter::{Backoff, DeadLetterPolicy, Reason};
pub use policies::*;
pub use restrictions::{Restrictions, capped, check_cap};
