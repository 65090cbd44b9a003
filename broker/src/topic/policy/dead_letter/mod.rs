//! Dead letters, from a failed delivery to a replay.
//!
//! On the subscription's side, [`DeadLettering`] counts failures and decides what has to leave. On the side of
//! the dead-letter topic, [`HeldLetters`] keeps each letter until someone has dealt with it. What carries
//! messages between the two topics is in `node::dead_letters`.

mod ack_timer;
mod auto_replay;
mod failures;
mod held;
mod lettering;
mod mover;
mod survey;
mod suspects;

pub use ack_timer::AckTimer;
pub use auto_replay::{AutoReplay, ReplayOrder};
pub use failures::Failures;
pub use held::{HeldLetter, HeldLetters, LetterQuery};
pub use lettering::{DeadLettering, Outgoing};
pub use mover::Mover;
