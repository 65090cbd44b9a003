//! Acknowledgement state for a log: a mark-delete position and any number of holes above it.
//!
//! A [`Cursor`] is pure data. It does no I/O and has no clock; it hands out bytes to store, as
//! deltas with an occasional snapshot. It learns the shape of its log from the [`PositionSet`] of
//! entries that still exist. An entry outside that set counts as acknowledged.
//!
//! ```
//! use ebbline_cursor::{Cursor, Position, PositionSet};
//!
//! let at = |entry| Position::new(7, entry);
//! let log: PositionSet = (0..5).map(at).collect();
//!
//! let mut cursor = Cursor::default();
//! let mut stored = vec![cursor.take_snapshot()];
//! cursor.acknowledge(&[at(0), at(1), at(3)].into_iter().collect(), &log);
//! stored.extend(cursor.take_delta());
//!
//! let mut recovered = Cursor::default();
//! for record in &stored {
//!     recovered.apply(record)?;
//! }
//! assert_eq!(recovered.mark_delete(), Some(at(1)));
//! assert!(recovered.unacknowledged(&log).iter().eq([at(2), at(4)]));
//! # Ok::<(), ebbline_cursor::DecodeError>(())
//! ```
#![warn(missing_docs)]

mod ack_set;
mod by_ledger;
mod codec;
mod cursor;
mod position;
mod set;

pub use ack_set::AckSet;
pub use codec::DecodeError;
pub use cursor::Cursor;
pub use position::Position;
/// The version of `roaring` whose bitmaps this API takes and gives.
pub use roaring;
pub use set::PositionSet;
