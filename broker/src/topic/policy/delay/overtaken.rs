//! Delayed messages on a subscription whose client acknowledges cumulatively.
//!
//! Such a client drops every id below its last acknowledgement. A message that falls due behind that has
//! been *overtaken*, and reaches the client only if it is appended again under a new id.

use cursor::{Position, PositionSet};

#[derive(Default)]
pub struct Overtaken {
    /// The client drops every id below this. It is stored with the cursor.
    pub below: Position,
    /// The due entries that are being appended again.
    pub entries: PositionSet,
}

impl Overtaken {
    /// Whether the client would drop this delayed entry, or might by the time it gets it.
    pub fn would_be_dropped(&self, position: Position, is_first_delivery: bool, highest_sent: Position) -> bool {
        let is_cumulative = self.below > Position::MIN;
        is_cumulative && (position < self.below || is_first_delivery && position < highest_sent)
    }
}
