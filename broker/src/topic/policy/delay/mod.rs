//! Delayed delivery. A delivery time is a tag of the entry, so a schedule needs no store of its own.

mod due;
mod overtaken;
mod schedule;

pub use due::{DueKey, DueQueue};
pub use overtaken::Overtaken;
pub use schedule::{Affected, Schedule, Selector, check_delay, is_held_back};
