//! Entries that have just become durable, sorted by what policies care about.

use cursor::{Position, PositionSet};
use ledger::{Size, Tags};

use crate::model::tags;
use crate::model::time::Wall;

#[derive(Default)]
pub struct Arrived {
    /// Complete once [`Arrived::finish`] has been called.
    pub all: PositionSet,
    positions: Vec<Position>,
    pub size: Size,
    /// Each with its delivery time.
    pub delayed: Vec<(Wall, Position)>,
    pub delayed_size: Size,
    pub chunks: Vec<(Position, Tags)>,
    pub with_own_ttl: PositionSet,
    /// For one subscription only.
    pub addressed: PositionSet,
    pub dead_letters: PositionSet,
    /// The first entry of each transaction whose end has become durable.
    pub ended: Vec<Position>,
}

impl Arrived {
    pub fn is_empty(&self) -> bool {
        self.size.entries == 0
    }

    /// All at once, because neighbours then go into the set as one run.
    pub fn finish(&mut self) {
        self.all.extend(self.positions.drain(..));
    }

    pub fn add(&mut self, position: Position, bytes: u64, tags: &Tags) {
        let size = Size::of_entry(bytes, tags[tags::MESSAGES]);
        self.positions.push(position);
        self.size += size;
        if tags[tags::DUE] != 0 {
            self.delayed.push((Wall(tags[tags::DUE]), position));
            self.delayed_size += size;
        }
        if tags[tags::CHUNK] != 0 {
            self.chunks.push((position, *tags));
        }
        if tags[tags::EXPIRES] != 0 {
            self.with_own_ttl.insert(position);
        }
        if tags[tags::AUDIENCE] != 0 {
            self.addressed.insert(position);
        }
        if tags[tags::LETTER] != 0 {
            self.dead_letters.insert(position);
        }
    }
}
