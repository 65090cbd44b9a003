//! Dead letters between two topics: moving them out, listing them, and replaying or discarding them.
//!
//! What fails, and what is held, is decided in `topic::policy::dead_letter`.

mod carrier;
mod format;
mod mover;
mod origins;
mod reader;
mod replay;

pub use mover::Mover;
pub use origins::Origins;
pub use reader::{Letter, LetterFilter, LetterReader};
pub use replay::Replayer;
