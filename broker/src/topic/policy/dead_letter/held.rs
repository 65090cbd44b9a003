//! The dead letters that a topic holds: kept until someone has dealt with each.

use cursor::{AckSet, Cursor, PositionSet};

use super::survey::{Survey, survey};
use crate::model::ids::MessageRef;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};
use crate::model::stats::{HeldBy, Hold};
use crate::model::tags;
use crate::model::time::Wall;
use crate::topic::context::{Index, Row};
use crate::topic::effect::{Effects, JournalId, JournalWrite};
use crate::topic::entries::open_size;
use crate::topic::holder::{HoldChanges, Holder};
use crate::topic::journal::{Journal, Journaled};
use crate::topic::view::View;

const ORIGINS_MAX: usize = 10_000;

/// Which held letters to look at.
#[derive(Clone, Debug)]
pub struct LetterQuery {
    pub owner: u64,
    /// Only these entries, with the other chunks of their messages.
    pub only: Option<PositionSet>,
    /// Only letters that arrived before this time,
    pub before: Option<Wall>,
    /// and that have been replayed fewer times than this.
    pub replays_below: Option<u32>,
    /// Also the chunks of letters that are not whole yet, and may never be.
    pub with_arriving: bool,
}

impl LetterQuery {
    /// Every whole letter of one subscription.
    pub fn all_of(origin: &Origin) -> LetterQuery {
        LetterQuery { owner: origin.owner(), only: None, before: None, replays_below: None, with_arriving: false }
    }
}

/// A held entry, as a listing or a replay needs it.
pub struct HeldLetter {
    pub row: Row,
    /// The messages of a batch that are still held, if not all are.
    pub open: Option<AckSet>,
    /// Whether it only goes on with the letter of an earlier chunk.
    pub continues: bool,
}

pub struct HeldLetters {
    /// The subscriptions that have sent dead letters here, each with the tag of its letters.
    origins: Vec<(u64, Origin)>,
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
    /// Deltas that had to be atomic are folded into a snapshot afterwards.
    owes_snapshot: bool,
    changes: HoldChanges,
}

impl HeldLetters {
    /// Also returns the chunks that can never be part of a whole letter.
    pub fn recover(view: &View, origins: &[Origin], journaled: Option<Journaled>) -> (HeldLetters, PositionSet) {
        let (mut dealt_with, mut journal) = (Cursor::default(), Journal::new(JournalId::DeadLetters));
        if let Some(Journaled { records, .. }) = journaled {
            journal.note_recovered();
            // An unreadable record can only leave letters held that need not be.
            _ = records.iter().try_for_each(|record| dealt_with.apply(record));
        }
        let all = view.index.tagged(view.stored(), tags::LETTER, tags::ANY);
        let held = dealt_with.unacknowledged(&all);
        let Survey { arriving, abandoned, rests } = survey(view.index.scan((&held & view.chunks().all()).iter()));
        let origins = origins.iter().map(|origin| (origin.owner(), origin.clone())).collect();
        let (owes_snapshot, changes) = Default::default();
        (HeldLetters { origins, all, held, arriving, rests, dealt_with, journal, owes_snapshot, changes }, abandoned)
    }

    pub fn has_origins(&self) -> bool {
        !self.origins.is_empty()
    }

    /// Returns whether it is new.
    pub fn add_origin(&mut self, view: &View, origin: &Origin) -> Result<bool> {
        let (owner, name) = (origin.owner(), &view.name);
        match self.origins.iter().find(|(other, _)| *other == owner) {
            Some((_, known)) if known == origin => Ok(false),
            Some(_) => Err(Refusal::conflict(format!("{name} cannot tell this subscription's name from another's"))),
            None if self.origins.len() >= ORIGINS_MAX => {
                Err(Refusal::precondition(format!("{ORIGINS_MAX} subscriptions already share {name}")))
            }
            None => {
                self.origins.push((owner, origin.clone()));
                Ok(true)
            }
        }
    }

    pub fn held(&self) -> &PositionSet {
        &self.held
    }

    /// Whether the letter, or that message of a batch of letters, is still held.
    pub fn is_held(&self, MessageRef(position, index): MessageRef) -> bool {
        let open = self.dealt_with.batches().get(&position);
        self.held.contains(position) && open.zip(index).is_none_or(|(open, index)| open.contains(index))
    }

    pub fn of_owner(&self, index: &dyn Index, owner: u64) -> PositionSet {
        index.tagged(&self.held, tags::LETTER, owner..=owner)
    }

    /// How many letters show among these held entries.
    pub fn count(&self, index: &dyn Index, held: &PositionSet) -> u64 {
        let shown = held.clone() - &self.arriving;
        open_size(index, &self.dealt_with, &shown).weight + (&shown & &self.rests).len()
    }

    /// The held letters that match, up to the last that is here now.
    pub fn find(&self, view: &View, query: &LetterQuery) -> PositionSet {
        let mut found = self.of_owner(view.index, query.owner);
        if !query.with_arriving {
            found -= &self.arriving;
        }
        let mut chosen = query.only.as_ref().map_or_else(|| found.clone(), |only| only & &found);
        if let Some(below) = query.replays_below {
            chosen = view.index.tagged(&chosen, tags::REPLAYS, 0..=below.into());
        }
        if let Some(before) = query.before {
            chosen = view.index.tagged(&chosen, tags::STORED, 0..=before.minus(1).0);
        }
        &view.chunks().whole_messages(&chosen) & &found
    }

    /// The first of `among` that are still held: at most `count`, and no more after `bytes` are reached.
    pub fn page(&self, index: &dyn Index, among: &PositionSet, count: usize, bytes: u64) -> Vec<HeldLetter> {
        let describe = |row: Row| HeldLetter {
            open: self.dealt_with.batches().get(&row.position).cloned(),
            continues: tags::is_later_chunk(&row.tags) && !self.rests.contains(row.position),
            row,
        };
        let held = among.iter().filter(|&position| self.held.contains(position));
        index.page(held, count, bytes).into_iter().map(describe).collect()
    }

    /// Looks again at the chunked letters that `changed` has chunks of.
    fn review_chunks(&mut self, view: &View, changed: &PositionSet) -> Survey {
        let related = view.chunks().whole_messages(&(changed & view.chunks().all()));
        let found = survey(view.index.scan((&related & &self.held).iter()));
        self.arriving -= &related;
        self.arriving |= &found.arriving;
        self.rests -= &related;
        self.rests |= &found.rests;
        found
    }

    /// Returns the chunks that can never be part of a whole letter now.
    pub fn add(&mut self, view: &View, letters: &PositionSet) -> PositionSet {
        self.all |= letters;
        self.held |= letters;
        let found = self.review_chunks(view, letters);
        // The start of these was discarded, or expired, while they were on their way.
        let late = view.chunks().whole_messages(&(&found.rests & letters));
        let mut fragments = &late & letters;
        fragments |= &found.abandoned;
        fragments
    }

    /// Ends the hold on letters. A chunked one goes whole, whichever of its chunks is named.
    pub fn free_whole(&mut self, view: &View, entries: &PositionSet) {
        if !self.held.is_empty() {
            self.free(view, &view.chunks().whole_messages(&(entries & &self.held)));
        }
    }

    /// Ends the hold on exactly these entries.
    pub fn free(&mut self, view: &View, entries: &PositionSet) {
        let freed = self.dealt_with.acknowledge(entries, &self.all);
        self.held -= &freed;
        self.review_chunks(view, &freed);
        self.changes.let_go |= &freed;
    }

    pub fn free_in_batch(&mut self, view: &View, row: &Row, remaining: &AckSet) {
        self.dealt_with.acknowledge_in_batch(row.position, row.messages(), remaining, &self.all);
        if self.dealt_with.is_acknowledged(row.position) && self.held.remove(row.position) {
            self.review_chunks(view, &row.position.into());
            self.changes.let_go.insert(row.position);
        }
    }

    pub fn forget(&mut self, released: &PositionSet) {
        if !self.all.is_empty() {
            for set in [&mut self.all, &mut self.held, &mut self.arriving, &mut self.rests] {
                *set -= released;
            }
            self.dealt_with.forget_released(&self.all);
        }
    }

    pub fn save(&mut self, effects: &mut Effects) {
        let is_changed = std::mem::take(&mut self.owes_snapshot) || self.dealt_with.has_unsaved();
        if is_changed && self.journal.wants_snapshot() {
            self.journal.write(JournalWrite::Snapshot(self.dealt_with.take_snapshot()), effects);
        } else if let Some(delta) = self.dealt_with.take_delta() {
            self.journal.write(JournalWrite::Delta(delta), effects);
        }
    }

    /// Saves what changed since [`HeldLetters::save`] as one with whatever else is being written.
    pub fn save_atomically(&mut self, effects: &mut Effects) {
        if let Some(delta) = self.dealt_with.take_delta() {
            self.journal.write(JournalWrite::AtomicDelta(delta), effects);
            self.owes_snapshot = true;
        }
    }

    pub fn check_invariants(&self, view: &View) {
        view.index.check_total(&self.all, &view.index.tagged(view.stored(), tags::LETTER, tags::ANY));
        assert_eq!(self.held, self.dealt_with.unacknowledged(&self.all));
        assert!((self.arriving.clone() - &self.held).is_empty() && (self.rests.clone() - &self.held).is_empty());
    }
}

impl Holder for HeldLetters {
    fn holds(&self, entries: &PositionSet) -> PositionSet {
        entries & &self.held
    }

    fn changes(&mut self) -> &mut HoldChanges {
        &mut self.changes
    }

    fn explain(&self, index: &dyn Index, _: &PositionSet, _: &PositionSet) -> Vec<Hold> {
        let describe = |(owner, origin): &(u64, Origin)| {
            let letters = self.of_owner(index, *owner);
            let (bytes, messages) = (index.size_of(&letters).bytes, self.count(index, &letters));
            Hold { by: HeldBy::DeadLetters(origin.clone()), bytes, messages }
        };
        self.origins.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic::testing::{Fixture, chunk, journaled, plain, set};

    #[test]
    fn a_chunked_letter_shows_only_once_it_is_whole_and_goes_whole() {
        let topic = Fixture::with([chunk(7, 0, false), chunk(7, 1, false), chunk(7, 2, true)]);
        let (view, (mut letters, _)) = (topic.view(), HeldLetters::recover(&topic.view(), &[], None));
        letters.add(&view, &set(0..2));
        assert_eq!(letters.count(view.index, letters.held()), 0);
        letters.add(&view, &set([2]));
        assert_eq!(letters.count(view.index, letters.held()), 1);
        letters.free_whole(&view, &set([1]));
        assert_eq!(letters.changes().let_go, set(0..3));
    }

    #[test]
    fn the_chunks_of_a_move_that_started_over_are_given_up() {
        let topic = Fixture::with([chunk(7, 0, false), chunk(7, 0, false), chunk(7, 1, true)]);
        let (mut letters, _) = HeldLetters::recover(&topic.view(), &[], None);
        assert_eq!(letters.add(&topic.view(), &set(0..3)), set([0]));
    }

    #[test]
    fn what_was_dealt_with_is_not_held_after_a_restart() {
        let (mut topic, mut effects) = (Fixture::with([plain(); 3]), Vec::new());
        topic.index.tag_all(tags::LETTER, 5);
        let (mut letters, _) = HeldLetters::recover(&topic.view(), &[], None);
        letters.free(&topic.view(), &set([1]));
        letters.save(&mut effects);
        assert_eq!(*HeldLetters::recover(&topic.view(), &[], Some(journaled(effects))).0.held(), set([0, 2]));
    }
}
