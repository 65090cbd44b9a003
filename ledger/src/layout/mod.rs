//! Which entries are live and which segment holds them: the store's state in memory.
//!
//! An extent with nothing live is forgotten, so memory follows live data.

mod extent;
mod locked;
mod segment;
mod state;

pub(crate) use extent::{Extent, Rows};
pub(crate) use locked::LockedLayout;
pub(crate) use segment::{Segment, cost};
pub(crate) use state::Layout;
