//! The dead letters that a topic holds: kept until someone has dealt with each.

use cursor::{AckSet, Cursor, Position, PositionSet};
use ledger::{Row, Store};
use serde::{Deserialize, Serialize};

use super::Topic;
use super::chunked_letters::{Survey, survey};
use super::content::Content;
use crate::name::TopicName;
use crate::refusal::{Refusal, Result};
use crate::storage::journal::Journal;
use crate::storage::writer::Writer;
use crate::storage::{Entries, Holds, RowExt, tags};

const ORIGINS_MAX: usize = 10_000;

/// A subscription that sends dead letters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// For a partition, the partitioned topic.
    pub topic: TopicName,
    pub subscription: String,
}

impl Origin {
    pub fn new(topic: &TopicName, subscription: &str) -> Origin {
        Origin { topic: topic.parent(), subscription: subscription.into() }
    }

    pub fn owner(&self) -> u64 {
        tags::letter_owner(&self.topic, &self.subscription)
    }
}

pub(super) struct Letters {
    /// The stored entries that are dead letters,
    all: PositionSet,
    /// and those of them that nobody has acknowledged, replayed or discarded.
    held: PositionSet,
    /// The held chunks of letters that are not whole yet.
    arriving: PositionSet,
    /// A replay that stopped within a chunked letter leaves the rest as a letter. These are their first chunks.
    rests: PositionSet,
    dealt_with: Cursor,
    journal: Journal,
}

impl Letters {
    pub fn new(store: &Store, topic_id: u64) -> Letters {
        let (all, held, arriving, rests, dealt_with) = Default::default();
        Letters {
            all,
            held,
            arriving,
            rests,
            dealt_with,
            journal: Journal::new(store, Holds::Letters.owner(topic_id, 0)),
        }
    }

    /// Returns the chunks that can never be part of a whole letter.
    pub async fn recover(&mut self, content: &Content, journal: PositionSet) -> Result<PositionSet, ledger::Error> {
        let records = self.journal.recover(content.store(), journal).await?.records;
        // An unreadable record can only leave letters held that need not be.
        _ = records.iter().try_for_each(|record| self.dealt_with.apply(record));
        self.all = content.tagged(&content.stored, tags::LETTER, tags::ANY);
        self.held = self.dealt_with.unacknowledged(&self.all);
        let found = survey(content.scan(content.tagged(&self.held, tags::CHUNK, tags::ANY).iter()));
        (self.arriving, self.rests) = (found.arriving, found.rests);
        Ok(found.abandoned)
    }

    /// Looks again at the chunked letters that `changed` has chunks of.
    fn review_chunks(&mut self, content: &Content, changed: &PositionSet) -> Survey {
        let chunks = content.tagged(changed, tags::CHUNK, tags::ANY);
        if chunks.is_empty() {
            return Survey::default();
        }
        let related = content.whole_messages(&chunks);
        let found = survey(content.scan((&related & &self.held).iter()));
        self.arriving -= &related;
        self.arriving |= &found.arriving;
        self.rests -= &related;
        self.rests |= &found.rests;
        found
    }

    pub fn held(&self) -> &PositionSet {
        &self.held
    }

    /// How many letters show among these held entries.
    pub fn messages_in(&self, content: &Content, held: &PositionSet) -> u64 {
        let shown = held.clone() - &self.arriving;
        content.open_size(&self.dealt_with, &shown).weight + (&shown & &self.rests).len()
    }

    /// Returns the chunks that can never be part of a whole letter now.
    pub fn add(&mut self, content: &Content, letters: &PositionSet) -> PositionSet {
        self.all |= letters;
        self.held |= letters;
        let found = self.review_chunks(content, letters);
        // The start of these was discarded, or expired, while they were on their way.
        let late = content.whole_messages(&(&found.rests & letters));
        let mut fragments = &late & letters;
        fragments |= &found.abandoned;
        fragments
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        if !self.all.is_empty() {
            self.all -= entries;
            self.held -= entries;
            self.arriving -= entries;
            self.rests -= entries;
            self.dealt_with.forget_released(&self.all);
        }
    }

    pub fn save(&mut self, writer: &mut Writer) {
        if self.dealt_with.has_unsaved() && self.journal.wants_snapshot() {
            self.journal.replace(writer, &self.dealt_with.take_snapshot());
        } else if let Some(delta) = self.dealt_with.take_delta() {
            self.journal.append(writer, &delta);
        }
    }

    pub fn delete(&mut self, writer: &mut Writer) {
        self.journal.delete(writer);
    }

    pub fn save_atomic(&mut self, writer: &mut Writer) {
        self.dealt_with.take_delta().into_iter().for_each(|delta| self.journal.append_atomic(writer, &delta));
    }

    /// Folds deltas that had to be atomic into a snapshot.
    pub fn tidy(&mut self, writer: &mut Writer) {
        if self.journal.wants_snapshot() {
            self.journal.replace(writer, &self.dealt_with.take_snapshot());
        }
    }
}

/// Which held letters to look at.
#[derive(Clone, Debug)]
pub struct LetterQuery {
    pub owner: u64,
    /// Only these entries, with the other chunks of their messages.
    pub only: Option<PositionSet>,
    /// Only letters that arrived before this time,
    pub before: Option<u64>,
    /// and that have been replayed fewer times than this.
    pub replays_below: Option<u32>,
    /// Also the chunks of letters that are not whole yet, and may never be.
    pub with_arriving: bool,
}

/// A held entry, as a listing or a replay needs it.
pub struct HeldLetter {
    pub row: Row,
    /// The messages of a batch that are still held, if not all are.
    pub open: Option<AckSet>,
    /// Whether it only goes on with the letter of an earlier chunk.
    pub continues: bool,
}

impl Topic {
    pub fn add_origin(&mut self, origin: &Origin) -> Result<()> {
        self.check_exists()?;
        if self.record.origins.contains(origin) {
            return Ok(());
        }
        if self.record.origins.len() >= ORIGINS_MAX {
            return Err(Refusal::precondition(format!("{ORIGINS_MAX} subscriptions already share {}", self.name)));
        }
        let owner = origin.owner();
        if self.record.origins.iter().any(|other| other.owner() == owner) {
            return Err(Refusal::conflict(format!(
                "{} cannot tell this subscription's name from another's",
                self.name
            )));
        }
        self.record.origins.push(origin.clone());
        self.save_record();
        Ok(())
    }

    pub(super) fn letters_of(&self, owner: u64) -> PositionSet {
        self.content.tagged(&self.letters.held, tags::LETTER, owner..=owner)
    }

    pub fn letter_count(&self, owner: u64) -> u64 {
        self.letters.messages_in(&self.content, &self.letters_of(owner))
    }

    /// The held letters that match, up to the last that is here now.
    pub fn find_letters(&self, query: &LetterQuery) -> PositionSet {
        let content = &self.content;
        let mut found = self.letters_of(query.owner);
        if !query.with_arriving {
            found -= &self.letters.arriving;
        }
        let mut chosen = query.only.as_ref().map_or_else(|| found.clone(), |only| only & &found);
        if let Some(below) = query.replays_below {
            chosen = content.tagged(&chosen, tags::REPLAYS, 0..=below.into());
        }
        if let Some(before) = query.before {
            chosen = content.tagged(&chosen, tags::STORED, 0..=before.saturating_sub(1));
        }
        if chosen.len() == found.len() { found } else { &content.whole_messages(&chosen) & &found }
    }

    /// When the first of these letters arrived.
    pub fn first_arrival(&self, letters: &PositionSet) -> Option<u64> {
        self.content.first_birth(&(letters & &self.content.stored))
    }

    /// Those of `positions` that are still held.
    pub fn held_letters(&self, positions: impl Iterator<Item = Position>, count: usize, bytes: u64) -> Vec<HeldLetter> {
        let letters = &self.letters;
        let rows = self.content.page(positions.filter(|&position| letters.held.contains(position)), count, bytes);
        let describe = |row: Row| HeldLetter {
            open: letters.dealt_with.batches().get(&row.at()).cloned(),
            continues: tags::is_later_chunk(&row.tags) && !letters.rests.contains(row.at()),
            row,
        };
        rows.into_iter().map(describe).collect()
    }

    /// Whether the letter, or that message of a batch of letters, is still held.
    pub(super) fn holds_letter(&self, position: Position, index: Option<u32>) -> bool {
        let open = self.letters.dealt_with.batches().get(&position);
        self.letters.held.contains(position) && open.zip(index).is_none_or(|(open, index)| open.contains(index))
    }

    /// Ends the hold on letters. A chunked one goes whole, whichever of its chunks is named.
    pub(super) fn free_letters(&mut self, entries: &PositionSet) {
        if !self.letters.held.is_empty() {
            self.free_letter_entries(&self.content.whole_messages(&(entries & &self.letters.held)));
        }
    }

    pub(super) fn free_letter_entries(&mut self, entries: &PositionSet) {
        let letters = &mut self.letters;
        if !letters.held.is_empty() {
            let freed = letters.dealt_with.acknowledge(entries, &letters.all);
            letters.held -= &freed;
            letters.review_chunks(&self.content, &freed);
            self.retention.reconsider(&freed);
            self.sweep.wanted = true;
        }
    }

    pub(super) fn free_letters_in_batch(&mut self, row: &Row, remaining: &AckSet) {
        let letters = &mut self.letters;
        letters.dealt_with.acknowledge_in_batch(row.at(), row.messages(), remaining, &letters.all);
        if letters.dealt_with.is_acknowledged(row.at()) && letters.held.remove(row.at()) {
            self.retention.reconsider(&row.at().into());
            self.sweep.wanted = true;
        }
    }
}
