//! Entries in the order of a tag's values, merged from the extents' indexes.

use std::collections::BinaryHeap;

use roaring::RoaringBitmap;

use crate::format::index::{Table, partition_point};
use crate::layout::Extent;
use crate::visit::Visit;
use crate::{EntryId, LedgerId, Position, Store, Tag};

type Key = (u64, Position);

/// The lowest keys seen so far.
struct Lowest {
    keys: BinaryHeap<Key>,
    limit: usize,
}

impl Lowest {
    fn is_past(&self, key: Key) -> bool {
        self.keys.len() >= self.limit && self.keys.peek().is_none_or(|worst| key > *worst)
    }

    fn add(&mut self, key: Key) {
        if !self.is_past(key) {
            if self.keys.len() >= self.limit {
                self.keys.pop();
            }
            self.keys.push(key);
        }
    }
}

impl Visit<'_> {
    /// Whether the keys ascend, and the keys: in a sorted table only those after `after`.
    fn keys(&self, tag: Tag, after: Key) -> Option<(bool, impl Iterator<Item = Key>)> {
        let table: &dyn Table = self.table.filter(|_| self.extent.tags_used & tag.bit() != 0)?;
        let (ledger, is_sorted) = (self.extent.first.ledger, table.ranked(tag, 0).is_some());
        let key = move |rank: usize| {
            let row = if is_sorted { table.ranked(tag, rank).unwrap_or(rank) } else { rank };
            (table.tag(row, tag), Position { ledger, entry: table.entry(row) })
        };
        let start = if is_sorted { partition_point(table.len(), |rank| key(rank) <= after) } else { 0 };
        Some((is_sorted, (start..table.len()).map(key)))
    }

    /// No key of the extent that comes after `after` is lower. `None` if it is known to have none.
    fn lowest_after(&self, tag: Tag, after: Key) -> Option<Key> {
        let (is_sorted, mut keys) = self.keys(tag, after)?;
        if is_sorted { keys.next() } else { Some(after) }
    }

    /// The first keys after `after` that have a place in `best`.
    fn keys_for(&self, best: &Lowest, tag: Tag, after: Key, is_wanted: impl Fn(EntryId) -> bool) -> Vec<Key> {
        let Some((is_sorted, keys)) = self.keys(tag, after) else { return Vec::new() };
        let is_candidate = |key: &Key| *key > after && is_wanted(key.1.entry) && self.extent.is_live(key.1.entry);
        if is_sorted {
            keys.take_while(|&key| !best.is_past(key)).filter(is_candidate).take(best.limit).collect()
        } else {
            keys.filter(|&key| !best.is_past(key)).filter(is_candidate).collect()
        }
    }
}

impl Store {
    /// The next `limit` live entries of `among` in order of `tag`'s value, then of position, that
    /// come after `after` in that order. Entries without the tag are left out.
    ///
    /// For a [sorted tag](crate::Options::sorted_tags) this costs a binary search in each extent.
    pub fn ascending<'a>(
        &self,
        among: impl IntoIterator<Item = (LedgerId, &'a RoaringBitmap)>,
        tag: Tag,
        after: (u64, Position),
        limit: usize,
    ) -> Vec<(u64, Position)> {
        let after = after.max((0, Position { ledger: LedgerId::MAX, entry: EntryId::MAX }));
        let has_tag = |extent: &Extent| extent.tags_used & tag.bit() != 0;
        // Extents are searched in the order of their first keys, so most need not be searched at all.
        let mut extents = Vec::new();
        for (ledger, entries) in among {
            let lowest = |visit: Visit, live: RoaringBitmap| {
                let first = Position { ledger, entry: live.min()? };
                Some((visit.lowest_after(tag, after)?, first, visit.extent.last, entries))
            };
            extents.extend(self.shared().visit_each(ledger, entries, has_tag, lowest).flatten());
        }
        extents.sort_unstable_by_key(|&(lowest, ..)| lowest);
        let mut best = Lowest { keys: BinaryHeap::new(), limit };
        for (lowest, mut from, last, entries) in extents {
            // A move may have merged the extent with its neighbours since, or it may be gone.
            while !best.is_past(lowest) && from.entry <= last {
                let search = |visit: Visit| {
                    let is_wanted = |entry| (from.entry..=last).contains(&entry) && entries.contains(entry);
                    (visit.keys_for(&best, tag, after, is_wanted), visit.extent.last)
                };
                let Some((keys, end)) = self.shared().visit(from, has_tag, search) else { break };
                for key in keys {
                    best.add(key);
                }
                from.entry = end + 1;
            }
        }
        best.keys.into_sorted_vec()
    }
}
