//! Dead letters between two topics: moving them out, listing them, and replaying or discarding them.
//!
//! What fails, and what is held, is decided in `topic::policy::dead_letter`.

mod carrier;
mod courier;
mod format;
mod held;
mod mover;
mod origins;
mod reader;
mod replay;
mod transfers;

pub use courier::{Courier, Deliver};
pub use held::{CountLetters, DiscardLetters, Letter, LetterFilter, ListLetters, OldestLetter};
pub use mover::Mover;
pub use origins::{AddOrigin, Origins};
pub use reader::LetterReader;
pub use replay::{ReplayLetters, Replayer};
pub use transfers::{AskForRoom, Transfers};
