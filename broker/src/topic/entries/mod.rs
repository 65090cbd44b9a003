//! The entries that a topic has stored, and the few facts about them that it keeps in memory.

mod arrived;
mod chunks;
mod store_times;
mod stored;

pub use arrived::Arrived;
pub use chunks::Chunks;
pub use store_times::StoreClock;
pub use stored::{Entries, open_size};

/// Work on a set of entries is cut into slices of this many, so that a turn stays short.
pub const SLICE_ENTRIES: u64 = 16_384;
