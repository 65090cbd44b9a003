//! Subscriptions. Each has a backlog, the failures counted against its messages and, while it has
//! consumers, a dispatcher. A reader is a subscription that is not durable.

mod backlog;
mod blockers;
mod claiming;
mod consumer;
mod consumers;
mod cursor_journal;
mod delivery;
mod dispatcher;
mod queue;
mod read_ahead;
mod routing;
mod state;
mod stats;
mod subscriptions;

pub use blockers::explain_delivery;
pub use consumer::ConsumerRequest;
pub use cursor_journal::decode_cursor_records;
pub use delivery::Unread;
pub use state::{Acknowledgement, Departure, Resume, Subscription};
pub use stats::{consumer_stats, cursor_stats, subscription_details, subscription_figures};
pub use subscriptions::{Cause, Removal, SubscribeRequest, Subscriptions};
