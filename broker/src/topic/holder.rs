//! The one interface of whatever keeps messages on the disk.
//!
//! Retention releases what no holder holds, and `ebbline why` shows what each does. Both go by the same
//! list of holders, so neither can forget one.

use cursor::PositionSet;

use super::context::Index;
use crate::model::stats::{HeldBy, Hold};

#[derive(Default)]
pub struct HoldChanges {
    /// Entries that were not held and now are, such as those behind a cursor that was moved back.
    pub taken: PositionSet,
    pub let_go: PositionSet,
}

impl HoldChanges {
    pub fn is_empty(&self) -> bool {
        self.taken.is_empty() && self.let_go.is_empty()
    }

    pub fn move_into(&mut self, all: &mut HoldChanges) {
        if all.is_empty() {
            std::mem::swap(self, all);
        } else if !self.is_empty() {
            all.taken |= &std::mem::take(&mut self.taken);
            all.let_go |= &std::mem::take(&mut self.let_go);
        }
    }
}

pub trait Holder {
    /// Which of these entries it holds.
    fn holds(&self, entries: &PositionSet) -> PositionSet;

    /// What it has taken and let go. The topic empties this.
    fn changes(&mut self) -> &mut HoldChanges;

    /// What it holds of `stored`, for an operator. `due` is `stored` without the messages that wait for their time.
    fn explain(&self, index: &dyn Index, stored: &PositionSet, due: &PositionSet) -> Vec<Hold>;
}

pub fn hold(index: &dyn Index, by: HeldBy, entries: &PositionSet) -> Hold {
    let size = index.size_of(entries);
    Hold { by, bytes: size.bytes, messages: size.weight }
}
