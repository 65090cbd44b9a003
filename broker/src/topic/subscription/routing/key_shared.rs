//! Key_Shared: each slot of keys belongs to one consumer.
//!
//! When a slot changes hands while its old owner holds some of its entries, that slot alone waits
//! until those are let go. So a key is never at two consumers, and no other key is held up.

use std::collections::BTreeMap;

use cursor::{Position, PositionSet};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::router::{Regrouping, Route, Router};
use crate::model::ids::LinkId;
use crate::model::refusal::{Refusal, Result};
use crate::topic::effect::Effects;
use crate::topic::subscription::consumer::{Consumer, ConsumerRequest};
use crate::topic::subscription::consumers::Consumers;

/// With this many, consumers' shares of the slots differ by about a tenth.
const POINTS_PER_CONSUMER: u16 = 100;

/// A slot of which a consumer holds entries.
struct InFlight {
    consumer: LinkId,
    entries: u32,
    /// Entries of the slot that wait for those to be let go.
    waiting: PositionSet,
}

#[derive(Default)]
pub struct KeyShared {
    /// A slot belongs to the next point on this ring, so a consumer that joins or leaves moves no slots but its own.
    ring: BTreeMap<u64, LinkId>,
    /// Sticky consumers name their slots instead. These are their ranges, by the first slot.
    sticky: BTreeMap<u16, (u16, LinkId)>,
    in_flight: BTreeMap<u16, InFlight>,
    slots: BTreeMap<Position, u16>,
}

fn point(number: u16, seed: u64) -> u64 {
    xxh3_64_with_seed(&number.to_le_bytes(), seed)
}

fn points_of(link: LinkId) -> impl Iterator<Item = u64> {
    (0..POINTS_PER_CONSUMER).map(move |number| point(number, link.0))
}

impl KeyShared {
    fn next_on_ring(&self, point: u64) -> Option<LinkId> {
        self.ring.range(point..).next().or(self.ring.first_key_value()).map(|(_, &link)| link)
    }

    /// The sticky range that has some of these slots.
    fn overlap(&self, first: u16, last: u16) -> Option<(u16, u16, LinkId)> {
        let (&start, &(end, link)) = self.sticky.range(..=last).next_back()?;
        (end >= first).then_some((start, end, link))
    }

    fn owner(&self, slot: u16) -> Option<LinkId> {
        self.next_on_ring(point(slot, u64::MAX)).or_else(|| self.overlap(slot, slot).map(|(.., link)| link))
    }
}

impl Router for KeyShared {
    fn route(
        &mut self,
        position: Position,
        slot: u16,
        consumers: &Consumers,
        can_take: &dyn Fn(&Consumer) -> bool,
    ) -> Route {
        let Some(owner) = self.owner(slot) else { return Route::Blocked };
        if let Some(in_flight) = self.in_flight.get_mut(&slot)
            && in_flight.consumer != owner
            && !consumers.all_allow_out_of_order()
        {
            in_flight.waiting.insert(position);
            return Route::Blocked;
        }
        match consumers.get(owner) {
            consumer if consumer.is_listed_as_ready && can_take(consumer) => Route::To(owner),
            _ if consumers.len() == 1 => Route::Wait,
            _ => Route::Behind(owner),
        }
    }

    fn check(&self, _: &Consumers, joining: &ConsumerRequest) -> Result<()> {
        if joining.ranges.is_some() == self.sticky.is_empty() {
            return Err(Refusal::consumer_busy("sticky and auto-split consumers cannot share a subscription"));
        }
        for wanted in joining.ranges.iter().flatten() {
            if let Some((start, end, _)) = self.overlap(*wanted.start(), *wanted.end()) {
                return Err(Refusal::bad_ranges(format!(
                    "the hash range {wanted:?} overlaps another consumer's {start}..={end}"
                )));
            }
        }
        Ok(())
    }

    fn joined(&mut self, _: &Consumers, consumer: &Consumer, _: &mut Effects) -> Regrouping {
        let link = consumer.link();
        let Some(ranges) = &consumer.info.ranges else {
            let unpark = points_of(link).filter_map(|point| self.next_on_ring(point)).collect();
            self.ring.extend(points_of(link).map(|point| (point, link)));
            return Regrouping { unpark, deposed: None };
        };
        for range in ranges {
            // Its own ranges may overlap each other.
            let (mut first, mut last) = (*range.start(), *range.end());
            while let Some((start, end, _)) = self.overlap(first, last) {
                self.sticky.remove(&start);
                (first, last) = (first.min(start), last.max(end));
            }
            self.sticky.insert(first, (last, link));
        }
        Regrouping::default()
    }

    fn left(&mut self, _: &Consumers, consumer: &Consumer, _: &mut Effects) -> Regrouping {
        for point in points_of(consumer.link()) {
            self.ring.remove(&point);
        }
        for range in consumer.info.ranges.iter().flatten() {
            self.sticky.remove(range.start());
        }
        Regrouping::default()
    }

    fn sent(&mut self, position: Position, slot: u16, to: LinkId) {
        let new = || InFlight { consumer: to, entries: 0, waiting: PositionSet::default() };
        let in_flight = self.in_flight.entry(slot).or_insert_with(new);
        in_flight.entries += 1;
        self.slots.insert(position, slot);
    }

    fn let_go(&mut self, entries: &PositionSet) -> PositionSet {
        let mut unblocked = PositionSet::default();
        for position in entries.iter() {
            let slot = self.slots.remove(&position).expect("a held entry was sent");
            let in_flight = self.in_flight.get_mut(&slot).expect("its slot is in flight");
            in_flight.entries -= 1;
            if in_flight.entries == 0 {
                unblocked |= &in_flight.waiting;
                self.in_flight.remove(&slot);
            }
        }
        unblocked
    }
}
