//! Key_Shared: each slot of keys belongs to one consumer.
//!
//! When a slot changes hands while its old owner holds some of its entries, that slot alone waits
//! until those are let go. So a key is never at two consumers, and no other key is held up.

use std::collections::BTreeMap;

use cursor::{Position, PositionSet};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Route, Router, slot_of};
use crate::refusal::{Refusal, Result};
use crate::storage::{Entries, RowExt};
use crate::topic::content::Content;
use crate::topic::subscription::Consumer;

#[derive(Default)]
pub(super) struct KeyShared {
    /// Entries held by a consumer that no longer owns their slot,
    strays: BTreeMap<Position, u16>,
    /// and how many each such slot has.
    draining: BTreeMap<u16, u32>,
}

/// Sticky consumers name their slots. Otherwise the highest score wins, so that a consumer that
/// joins or leaves moves no slots but its own.
fn owner(slot: u16, consumers: &[Consumer]) -> Option<usize> {
    let claimants = consumers.iter().enumerate().filter(|(_, consumer)| consumer.claims(slot));
    claimants
        .max_by_key(|(_, consumer)| xxh3_64_with_seed(&slot.to_le_bytes(), consumer.link.key))
        .map(|(index, _)| index)
}

impl Router for KeyShared {
    fn route(&mut self, slot: u16, consumers: &[Consumer], can_take: &dyn Fn(&Consumer) -> bool) -> Route {
        match owner(slot, consumers).filter(|_| !self.draining.contains_key(&slot)) {
            Some(index) if can_take(&consumers[index]) => Route::To(index),
            Some(_) if consumers.len() == 1 => Route::Wait,
            Some(index) => Route::Behind(index),
            None => Route::Blocked,
        }
    }

    fn admit(&self, consumers: &[Consumer], joining: &Consumer) -> Result<()> {
        if consumers.iter().any(|other| other.ranges.is_some() != joining.ranges.is_some()) {
            return Err(Refusal::consumer_busy("sticky and auto-split consumers cannot share a subscription"));
        }
        for taken in consumers.iter().flat_map(|other| other.ranges.iter().flatten()) {
            if let Some(wanted) = joining
                .ranges
                .iter()
                .flatten()
                .find(|wanted| wanted.start() <= taken.end() && taken.start() <= wanted.end())
            {
                return Err(Refusal::bad_ranges(format!(
                    "the hash range {wanted:?} overlaps another consumer's {taken:?}"
                )));
            }
        }
        Ok(())
    }

    fn regroup(&mut self, content: &Content, consumers: &[Consumer]) -> PositionSet {
        *self = KeyShared::default();
        if !consumers.iter().all(|consumer| consumer.allows_out_of_order) {
            for (index, consumer) in consumers.iter().enumerate() {
                let slots = content.scan(consumer.held.iter()).map(|row| (row.at(), slot_of(&row.tags)));
                self.strays.extend(slots.filter(|&(_, slot)| owner(slot, consumers) != Some(index)));
            }
            self.strays.values().for_each(|&slot| *self.draining.entry(slot).or_default() += 1);
        }
        PositionSet::default()
    }

    fn let_go(&mut self, entries: &PositionSet) -> bool {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return false };
        let slots_before = self.draining.len();
        for (_, slot) in self.strays.extract_if(first..=last, |&position, _| entries.contains(position)) {
            if *self.draining.entry(slot).and_modify(|count| *count -= 1).or_default() == 0 {
                self.draining.remove(&slot);
            }
        }
        self.draining.len() < slots_before
    }
}
