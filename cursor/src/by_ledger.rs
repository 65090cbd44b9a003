//! An ordered map from ledgers to their entries. Most sets are of one ledger, and then it allocates nothing.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use roaring::RoaringBitmap;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ByLedger {
    older: BTreeMap<u64, RoaringBitmap>,
    /// Absent only if there is no other.
    newest: Option<(u64, RoaringBitmap)>,
}

impl ByLedger {
    pub fn is_empty(&self) -> bool {
        self.newest.is_none()
    }

    pub fn len(&self) -> usize {
        self.older.len() + usize::from(self.newest.is_some())
    }

    pub fn get(&self, ledger: u64) -> Option<&RoaringBitmap> {
        let (newest, entries) = self.newest.as_ref()?;
        if *newest == ledger { Some(entries) } else { self.older.get(&ledger) }
    }

    pub fn get_mut(&mut self, ledger: u64) -> Option<&mut RoaringBitmap> {
        let (newest, entries) = self.newest.as_mut()?;
        if *newest == ledger { Some(entries) } else { self.older.get_mut(&ledger) }
    }

    pub fn get_or_insert(&mut self, ledger: u64) -> &mut RoaringBitmap {
        if let Some((older, entries)) = self.newest.take_if(|(newest, _)| *newest < ledger) {
            self.older.insert(older, entries);
        }
        let (newest, entries) = self.newest.get_or_insert_with(|| (ledger, RoaringBitmap::new()));
        if *newest == ledger { entries } else { self.older.entry(ledger).or_default() }
    }

    pub fn remove(&mut self, ledger: u64) {
        if self.newest.as_ref().is_some_and(|(newest, _)| *newest == ledger) {
            self.newest = self.older.pop_last();
        } else {
            self.older.remove(&ledger);
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u64, &mut RoaringBitmap) -> bool) {
        self.older.retain(|&ledger, entries| keep(ledger, entries));
        if self.newest.as_mut().is_some_and(|(ledger, entries)| !keep(*ledger, entries)) {
            self.newest = self.older.pop_last();
        }
    }

    pub fn first(&self) -> Option<(u64, &RoaringBitmap)> {
        self.older.first_key_value().map(|(&ledger, entries)| (ledger, entries)).or_else(|| self.last())
    }

    pub fn last(&self) -> Option<(u64, &RoaringBitmap)> {
        self.newest.as_ref().map(|(ledger, entries)| (*ledger, entries))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (u64, &RoaringBitmap)> + ExactSizeIterator {
        Counted { left: self.len(), items: self.range(..) }
    }

    pub fn range(&self, ledgers: impl RangeBounds<u64>) -> impl DoubleEndedIterator<Item = (u64, &RoaringBitmap)> {
        let newest = self.last().filter(|(ledger, _)| ledgers.contains(ledger));
        self.older.range(ledgers).map(|(&ledger, entries)| (ledger, entries)).chain(newest)
    }
}

/// A chain does not say that it knows its length.
struct Counted<I> {
    items: I,
    left: usize,
}

impl<I: Iterator> Iterator for Counted<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.left = self.left.checked_sub(1)?;
        self.items.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl<I: DoubleEndedIterator> DoubleEndedIterator for Counted<I> {
    fn next_back(&mut self) -> Option<I::Item> {
        self.left = self.left.checked_sub(1)?;
        self.items.next_back()
    }
}

impl<I: Iterator> ExactSizeIterator for Counted<I> {}
