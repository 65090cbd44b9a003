//! Entries without their payloads, stored compactly: millions of them a second pass between threads.

use std::ops::Range;

use crate::{Owner, Position, Tag, Tags};

/// Entries that follow one another in one ledger.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub first: Position,
    pub owner: Owner,
    pub rows: Range<u32>,
}

impl Run {
    fn goes_on_with(&self, position: Position) -> bool {
        position == Position { entry: self.first.entry + self.rows.len() as u32, ..self.first }
    }

    pub fn indexes(&self) -> Range<usize> {
        self.rows.start as usize..self.rows.end as usize
    }
}

/// The tags that an entry has.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PackedTags<'a> {
    /// A bit for each.
    pub present: u16,
    pub values: &'a [u64],
}

impl PackedTags<'_> {
    pub fn get(&self, tag: Tag) -> u64 {
        if self.present & tag.bit() == 0 {
            0
        } else {
            self.values[(self.present & (tag.bit() - 1)).count_ones() as usize]
        }
    }

    /// A bit for each tag that differs from `other`'s.
    #[inline]
    pub fn differences(&self, other: &PackedTags) -> u16 {
        if self.present != other.present {
            return self.unpack().differences(&other.unpack());
        }
        let pairs = Tag::each_in(self.present).zip(self.values.iter().zip(other.values));
        pairs.fold(0, |mask, (tag, (a, b))| if a == b { mask } else { mask | tag.bit() })
    }

    pub fn unpack(&self) -> Tags {
        let mut tags = Tags::default();
        for (tag, &value) in Tag::each_in(self.present).zip(self.values) {
            tags[tag] = value;
        }
        tags
    }
}

/// A list of rows, each a `T` and some tags.
#[derive(Clone, Debug, Default)]
pub(crate) struct TaggedRows<T> {
    rows: Vec<(T, u32, u16)>,
    values: Vec<u64>,
}

impl<T> TaggedRows<T> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn reserve(&mut self, rows: usize, values: usize) {
        self.rows.reserve(rows);
        self.values.reserve(values);
    }

    #[inline]
    pub fn push(&mut self, row: T, tags: &Tags) {
        let present = tags.present();
        self.rows.push((row, self.values.len() as u32, present));
        for tag in Tag::each_in(present) {
            self.values.push(tags[tag]);
        }
    }

    #[inline]
    pub fn push_packed(&mut self, row: T, tags: PackedTags) {
        self.rows.push((row, self.values.len() as u32, tags.present));
        if tags.present != 0 {
            self.values.extend_from_slice(tags.values);
        }
    }

    #[inline]
    pub fn row(&self, index: usize) -> &T {
        &self.rows[index].0
    }

    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.rows.iter_mut().map(|(row, ..)| row)
    }

    #[inline]
    pub fn tags(&self, index: usize) -> PackedTags<'_> {
        let (_, start, present) = self.rows[index];
        let end = self.rows.get(index + 1).map_or(self.values.len(), |next| next.1 as usize);
        PackedTags { present, values: &self.values[start as usize..end] }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Listing<T> {
    pub runs: Vec<Run>,
    pub rows: TaggedRows<T>,
}

impl<T> Listing<T> {
    /// Says whose the next `count` rows are.
    #[inline]
    pub fn announce(&mut self, first: Position, owner: Owner, count: u32) {
        let start = self.runs.last().map_or(0, |last| last.rows.end);
        match self.runs.last_mut().filter(|last| last.goes_on_with(first)) {
            Some(last) => last.rows.end += count,
            None => self.runs.push(Run { first, owner, rows: start..start + count }),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Position, Owner, &T, PackedTags<'_>)> {
        self.runs.iter().flat_map(move |run| {
            let entry = move |(entry, index)| {
                (Position { entry, ..run.first }, run.owner, self.rows.row(index), self.rows.tags(index))
            };
            (run.first.entry..).zip(run.indexes()).map(entry)
        })
    }
}
