//! Which stored entries are chunks of which message. Each chunk takes about 100 bytes here.

use std::collections::{BTreeMap, BTreeSet};

use cursor::{Position, PositionSet};
use ledger::Tags;

use crate::model::tags;

#[derive(Clone, Copy)]
struct Place {
    message: u64,
    /// The chunk with which its message last began. A producer that sends a message again begins it again.
    first: Option<Position>,
}

#[derive(Default)]
pub struct Chunks {
    all: PositionSet,
    /// Those that are not the first of their message.
    later: PositionSet,
    places: BTreeMap<Position, Place>,
    by_message: BTreeSet<(u64, Position)>,
}

impl Chunks {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn all(&self) -> &PositionSet {
        &self.all
    }

    pub fn later(&self) -> &PositionSet {
        &self.later
    }

    pub fn add(&mut self, position: Position, tags: &Tags) {
        let Some(message) = tags::chunked_message(tags) else { return };
        self.all.insert(position);
        let mut first = Some(position);
        if tags::is_later_chunk(tags) {
            self.later.insert(position);
            first = self.last_before(message, position).and_then(|previous| self.places[&previous].first);
        }
        self.places.insert(position, Place { message, first });
        self.by_message.insert((message, position));
    }

    pub fn remove(&mut self, entries: &PositionSet) {
        let gone = entries & &self.all;
        for position in gone.iter() {
            let Place { message, .. } = self.places.remove(&position).expect("every chunk has a message");
            self.by_message.remove(&(message, position));
        }
        self.all -= &gone;
        self.later -= &gone;
    }

    /// All chunks of the message that this entry is a chunk of, in order.
    pub fn of_message(&self, chunk: Position) -> impl DoubleEndedIterator<Item = Position> {
        let message = self.places.get(&chunk).map(|place| place.message);
        let ranges = message.map(|message| self.by_message.range((message, Position::MIN)..=(message, Position::MAX)));
        ranges.into_iter().flatten().map(|&(_, position)| position)
    }

    fn last_before(&self, message: u64, chunk: Position) -> Option<Position> {
        self.by_message.range((message, Position::MIN)..(message, chunk)).next_back().map(|&(_, position)| position)
    }

    pub fn previous(&self, chunk: Position) -> Option<Position> {
        self.last_before(self.places.get(&chunk)?.message, chunk)
    }

    /// The first chunk of this chunk's message, while that is stored.
    pub fn first(&self, chunk: Position) -> Option<Position> {
        self.places.get(&chunk)?.first.filter(|&first| self.all.contains(first))
    }

    /// `set`, with every chunk of each message that it has a chunk of.
    pub fn whole_messages(&self, set: &PositionSet) -> PositionSet {
        let mut found = PositionSet::default();
        for chunk in (set & &self.all).iter() {
            if !found.contains(chunk) {
                found.extend(self.of_message(chunk));
            }
        }
        found |= set;
        found
    }

    /// How many entries of `set` stand for themselves: a chunked message counts once.
    pub fn count_once(&self, set: &PositionSet) -> u64 {
        set.len() - (set & &self.later).len()
    }
}
