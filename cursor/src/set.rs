//! Sets of positions, as one roaring bitmap for each ledger.

use std::ops::{BitAnd, BitOrAssign, RangeInclusive, Sub, SubAssign};

use roaring::RoaringBitmap;

use crate::Position;
use crate::by_ledger::ByLedger;

/// Roaring walks both of two bitmaps, which this few entries are not worth.
const HANDFUL: u64 = 8;
const COMPRESSED_EVERY: u32 = 256;

/// Its entries, if they follow one another, as those of most sends and acknowledgements do.
fn as_run(entries: &RoaringBitmap) -> Option<RangeInclusive<u32>> {
    let (first, last) = (entries.min()?, entries.max()?);
    (entries.len() == u64::from(last - first) + 1).then_some(first..=last)
}

fn unite(own: &mut RoaringBitmap, other: &RoaringBitmap) {
    match as_run(other) {
        Some(run) => {
            let (first, last) = (*run.start(), *run.end());
            if first == last {
                own.insert(first);
            } else {
                own.insert_range(run);
            }
            // Or a set that grows by single entries would take two bytes for each.
            if first % COMPRESSED_EVERY > last.wrapping_add(1) % COMPRESSED_EVERY {
                own.optimize();
            }
        }
        None if other.len() <= HANDFUL => own.extend(other),
        None => *own |= other,
    }
}

fn subtract(own: &mut RoaringBitmap, other: &RoaringBitmap) {
    if let Some(run) = as_run(other).filter(|run| run.start() < run.end()) {
        own.remove_range(run);
    } else if other.len() <= HANDFUL {
        for entry in other {
            own.remove(entry);
        }
    } else if own.len() <= HANDFUL {
        *own = own.iter().filter(|&entry| !other.contains(entry)).collect();
    } else {
        *own -= other;
    }
}

fn intersect(first: &RoaringBitmap, second: &RoaringBitmap) -> RoaringBitmap {
    let (fewer, more) = if first.len() <= second.len() { (first, second) } else { (second, first) };
    if as_run(fewer).is_some_and(|run| more.contains_range(run)) {
        fewer.clone()
    } else if fewer.len() <= HANDFUL {
        fewer.iter().filter(|&entry| more.contains(entry)).collect()
    } else {
        fewer & more
    }
}

/// A compressed, ordered set of positions. An operation on two sets costs in proportion to the
/// one with fewer ledgers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PositionSet {
    /// No bitmap is empty.
    ledgers: ByLedger,
}

impl PositionSet {
    /// Whether it has no position.
    pub fn is_empty(&self) -> bool {
        self.ledgers.is_empty()
    }

    /// How many positions it has.
    pub fn len(&self) -> u64 {
        self.ledgers().map(|(_, entries)| entries.len()).sum()
    }

    /// Whether it has this position.
    pub fn contains(&self, position: Position) -> bool {
        self.ledgers.get(position.ledger).is_some_and(|entries| entries.contains(position.entry))
    }

    /// Adds a position; `false` if it was there.
    pub fn insert(&mut self, position: Position) -> bool {
        self.entries_of(position.ledger).insert(position.entry)
    }

    /// The caller must not leave it empty.
    fn entries_of(&mut self, ledger: u64) -> &mut RoaringBitmap {
        self.ledgers.get_or_insert(ledger)
    }

    /// Removes a position; `false` if it was not there.
    pub fn remove(&mut self, position: Position) -> bool {
        self.shrink(position.ledger, |entries| entries.remove(position.entry)).unwrap_or(false)
    }

    /// Adds these entries of one ledger.
    pub fn insert_ledger(&mut self, ledger: u64, entries: RoaringBitmap) {
        if !entries.is_empty() {
            let own = self.entries_of(ledger);
            if own.is_empty() { *own = entries } else { *own |= entries }
        }
    }

    /// The entries of one ledger, if it has any.
    pub fn ledger(&self, ledger: u64) -> Option<&RoaringBitmap> {
        self.ledgers.get(ledger)
    }

    /// Each ledger that has entries, in ascending order.
    pub fn ledgers(&self) -> impl DoubleEndedIterator<Item = (u64, &RoaringBitmap)> + ExactSizeIterator {
        self.ledgers.iter()
    }

    /// The lowest position.
    pub fn first(&self) -> Option<Position> {
        let (ledger, entries) = self.ledgers.first()?;
        Some(Position::new(ledger, entries.min()?))
    }

    /// The highest position.
    pub fn last(&self) -> Option<Position> {
        let (ledger, entries) = self.ledgers.last()?;
        Some(Position::new(ledger, entries.max()?))
    }

    /// The highest position below `position`.
    pub fn last_before(&self, position: Position) -> Option<Position> {
        self.ledgers.range(..=position.ledger).rev().find_map(|(ledger, entries)| {
            let last =
                if ledger == position.ledger { entries.range(..position.entry).next_back() } else { entries.max() };
            Some(Position::new(ledger, last?))
        })
    }

    /// The position that has `rank` lower ones.
    pub fn nth(&self, mut rank: u64) -> Option<Position> {
        for (ledger, entries) in self.ledgers() {
            match rank.checked_sub(entries.len()) {
                Some(rest) => rank = rest,
                None => return Some(Position::new(ledger, entries.select(rank as u32)?)),
            }
        }
        None
    }

    /// All positions, ascending.
    pub fn iter(&self) -> impl Iterator<Item = Position> {
        self.iter_from(Position::MIN)
    }

    /// The positions from `start` on, ascending.
    pub fn iter_from(&self, start: Position) -> impl Iterator<Item = Position> {
        self.ledgers.range(start.ledger..).flat_map(move |(ledger, entries)| {
            let first = if ledger == start.ledger { start.entry } else { 0 };
            entries.range(first..).map(move |entry| Position::new(ledger, entry))
        })
    }

    /// The positions from `first` to `last`, both included.
    pub fn between(&self, first: Position, last: Position) -> PositionSet {
        let mut part = PositionSet::default();
        for (ledger, entries) in self.ledgers.range(first.ledger..).take_while(|&(ledger, _)| ledger <= last.ledger) {
            let mut entries = entries.clone();
            if ledger == first.ledger {
                entries.remove_range(..first.entry);
            }
            if ledger == last.ledger && last.entry < u32::MAX {
                entries.remove_range(last.entry + 1..);
            }
            part.insert_ledger(ledger, entries);
        }
        part
    }

    /// The `count` lowest positions, or all if there are no more.
    pub fn lowest(&self, count: u64) -> PositionSet {
        match count.checked_sub(1).map(|rank| self.nth(rank)) {
            None => PositionSet::default(),
            Some(None) => self.clone(),
            Some(Some(last)) => self.between(Position::MIN, last),
        }
    }

    /// Removes every position up to and including `last`.
    pub fn remove_through(&mut self, last: Position) {
        while let Some((oldest, _)) = self.ledgers.first().filter(|&(oldest, _)| oldest < last.ledger) {
            self.ledgers.remove(oldest);
        }
        self.shrink(last.ledger, |entries| entries.remove_range(..=last.entry));
    }

    pub(crate) fn retain_ledgers(&mut self, mut keep: impl FnMut(u64) -> bool) {
        self.ledgers.retain(|ledger, _| keep(ledger));
    }

    /// Stores unbroken stretches as runs, which can shrink the set a thousandfold.
    pub fn optimize(&mut self) {
        self.ledgers.retain(|_, entries| {
            entries.optimize();
            true
        });
    }

    fn shrink<T>(&mut self, ledger: u64, change: impl FnOnce(&mut RoaringBitmap) -> T) -> Option<T> {
        let entries = self.ledgers.get_mut(ledger)?;
        let result = change(entries);
        if entries.is_empty() {
            self.ledgers.remove(ledger);
        }
        Some(result)
    }
}

impl BitOrAssign<&PositionSet> for PositionSet {
    fn bitor_assign(&mut self, other: &PositionSet) {
        for (ledger, entries) in other.ledgers() {
            unite(self.entries_of(ledger), entries);
        }
    }
}

impl SubAssign<&PositionSet> for PositionSet {
    fn sub_assign(&mut self, other: &PositionSet) {
        if self.ledgers.len() < other.ledgers.len() {
            self.ledgers.retain(|ledger, own| {
                if let Some(entries) = other.ledgers.get(ledger) {
                    subtract(own, entries);
                }
                !own.is_empty()
            });
        } else {
            for (ledger, entries) in other.ledgers() {
                self.shrink(ledger, |own| subtract(own, entries));
            }
        }
    }
}

impl Sub<&PositionSet> for PositionSet {
    type Output = PositionSet;
    fn sub(mut self, other: &PositionSet) -> PositionSet {
        self -= other;
        self
    }
}

impl BitAnd for &PositionSet {
    type Output = PositionSet;
    fn bitand(self, other: &PositionSet) -> PositionSet {
        let (fewer, more) = if self.ledgers.len() <= other.ledgers.len() { (self, other) } else { (other, self) };
        let mut common = PositionSet::default();
        for (ledger, entries) in fewer.ledgers() {
            if let Some(others) = more.ledger(ledger) {
                common.insert_ledger(ledger, intersect(entries, others));
            }
        }
        common
    }
}

impl Extend<Position> for PositionSet {
    fn extend<I: IntoIterator<Item = Position>>(&mut self, positions: I) {
        // A run of neighbours goes in at once, and is then stored and compared as one.
        let mut positions = positions.into_iter().peekable();
        while let Some(first) = positions.next() {
            let mut last = first.entry;
            while let Some(next) =
                positions.next_if(|next| next.ledger == first.ledger && Some(next.entry) == last.checked_add(1))
            {
                last = next.entry;
            }
            if last == first.entry {
                self.insert(first);
            } else {
                self.entries_of(first.ledger).insert_range(first.entry..=last);
            }
        }
    }
}

impl FromIterator<Position> for PositionSet {
    fn from_iter<I: IntoIterator<Item = Position>>(positions: I) -> PositionSet {
        let mut set = PositionSet::default();
        set.extend(positions);
        set
    }
}

impl From<Position> for PositionSet {
    fn from(position: Position) -> PositionSet {
        [position].into_iter().collect()
    }
}
