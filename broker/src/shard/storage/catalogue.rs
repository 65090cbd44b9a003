//! The catalogue: a shard's records, kept in a journal.
//!
//! A change is visible at once and durable with its ticket. The log keeps one order, so whatever is
//! written because of a change is never durable without it. Since nothing can be opened without
//! the catalogue, every change is copied once into a later segment.

use std::collections::BTreeSet;

use cursor::PositionSet;
use ledger::{Damage, Store, Tag, Tags, Ticket};
use parking_lot::Mutex;

use super::inventory::{Inventory, LedgerKind};
use super::journal::{Found, Journal, RecordKind};
use super::records::{Changes, Records};
use super::writer::Writer;
use crate::model::ids::TopicId;
use crate::topic::JournalCost;

/// Set on a record that only repeats what the entries before it say.
const IS_COPY: Tag = Tag::new(1);
/// On a copy that is a delta: how many of the entries just before it it repeats.
const COPIED_ENTRIES: Tag = Tag::new(2);

/// What the journal has only once.
enum Uncopied {
    Nothing,
    Changes { keys: BTreeSet<String>, entries: u64 },
    Everything,
}

struct Writing {
    journal: Journal,
    cost: JournalCost,
    writer: Writer,
    /// What the journal had before its last snapshot, if that is a copy.
    original: PositionSet,
    uncopied: Uncopied,
    last_change: Ticket,
}

pub struct Catalogue {
    store: Store,
    records: Records,
    writing: Mutex<Writing>,
}

/// The first damage that no copy makes up for.
fn real_loss(found: &[Found]) -> Option<Damage> {
    let has_snapshot = found.first().is_some_and(|first| matches!(first.content, Ok((RecordKind::Snapshot, _))));
    // Going backwards: the entries from this one up to the last whole copy are repeated in it.
    let (mut copied_from, mut loss) = (u64::MAX, None);
    for Found { content, tags, entries } in found.iter().rev() {
        match content {
            Ok(_) if tags[IS_COPY] != 0 => copied_from = entries.start.saturating_sub(tags[COPIED_ENTRIES]),
            Err(damage) if !has_snapshot || tags[IS_COPY] == 0 && entries.start < copied_from => {
                loss = Some(damage.clone())
            }
            _ => {}
        }
    }
    loss
}

impl Catalogue {
    /// Also returns the damage, if changes may have been lost to it.
    pub async fn load(store: &Store, inventory: &mut Inventory) -> Result<(Catalogue, Option<Damage>), ledger::Error> {
        let owner = LedgerKind::Catalogue.owner(TopicId(0));
        let entries = inventory.claim(owner);
        let recovered = Journal::new(store, owner, entries.clone()).read(store).await?;
        let (records, mut damage) = (Records::default(), real_loss(&recovered.found));
        for (_, record) in recovered.found.into_iter().filter_map(|found| found.content.ok()) {
            match serde_json::from_slice(&record) {
                Ok(changes) => records.apply(changes),
                Err(error) => damage = Some(Damage::new("the catalogue", 0, error.to_string())),
            }
        }
        let writing = Writing {
            journal: Journal::new(store, owner, entries - &recovered.superseded),
            cost: JournalCost::default(),
            writer: Writer::new(store, None),
            original: recovered.superseded,
            uncopied: Uncopied::Nothing,
            last_change: Ticket::default(),
        };
        Ok((Catalogue { store: store.clone(), records, writing: Mutex::new(writing) }, damage))
    }

    pub fn records(&self) -> &Records {
        &self.records
    }

    pub fn commit(&self, changes: Changes) -> Ticket {
        let writing = &mut *self.writing.lock();
        if writing.cost.wants_snapshot() {
            self.records.apply(changes);
            let earlier = writing.write_snapshot(&self.records, Tags::default());
            writing.writer.release(&std::mem::take(&mut writing.original));
            writing.writer.release(&earlier);
            writing.uncopied = Uncopied::Everything;
        } else {
            let written = writing.write_delta(&changes, Tags::default());
            if let Uncopied::Nothing = writing.uncopied {
                writing.uncopied = Uncopied::Changes { keys: BTreeSet::new(), entries: 0 };
            }
            if let Uncopied::Changes { keys, entries } = &mut writing.uncopied {
                keys.extend(changes.keys().cloned());
                *entries += written;
            }
            self.records.apply(changes);
        }
        writing.last_change = writing.writer.submit();
        writing.last_change
    }

    /// Everything that the catalogue says now is durable with this ticket.
    pub fn last_change(&self) -> Ticket {
        self.writing.lock().last_change
    }

    pub fn is_durable(&self) -> bool {
        self.store.is_durable(self.last_change())
    }

    pub async fn durable(&self) -> Result<(), ledger::Error> {
        self.store.durable(self.last_change()).await
    }

    /// Copies the changes that have no copy, once the log has left their segment.
    pub fn keep_second_copy(&self) {
        let writing = &mut *self.writing.lock();
        if !self.store.has_left_segment_of(writing.last_change) {
            return;
        }
        match std::mem::replace(&mut writing.uncopied, Uncopied::Nothing) {
            Uncopied::Nothing => {}
            Uncopied::Changes { keys, entries } => {
                writing.write_delta(&self.records.values_of(keys), copy_tags(entries));
                writing.writer.submit();
            }
            Uncopied::Everything => writing.copy_everything(&self.records),
        }
    }

    /// A start does this, since it always begins a new segment.
    pub fn copy_everything(&self) {
        self.writing.lock().copy_everything(&self.records);
    }
}

fn copy_tags(copied_entries: u64) -> Tags {
    let mut tags = Tags::default();
    tags[IS_COPY] = 1;
    tags[COPIED_ENTRIES] = copied_entries;
    tags
}

impl Writing {
    /// Returns how many entries it took.
    fn write_delta(&mut self, changes: &Changes, tags: Tags) -> u64 {
        let (delta, before) = (changes.encode(), self.journal.entries().len());
        self.cost.add_delta(delta.len());
        self.journal.append(&mut self.writer, RecordKind::Delta, tags, &delta);
        self.journal.entries().len() - before
    }

    /// Returns the entries that it supersedes.
    fn write_snapshot(&mut self, records: &Records, tags: Tags) -> PositionSet {
        let (snapshot, earlier) = (records.encode(), self.journal.take_entries());
        self.cost.add_snapshot(snapshot.len());
        self.journal.append(&mut self.writer, RecordKind::Snapshot, tags, &snapshot);
        earlier
    }

    fn copy_everything(&mut self, records: &Records) {
        let earlier = self.write_snapshot(records, copy_tags(0));
        self.writer.release(&std::mem::replace(&mut self.original, earlier));
        self.writer.submit();
        self.uncopied = Uncopied::Nothing;
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    /// One entry for each letter: `S` a snapshot, `d` a delta, a digit a copy of so many entries,
    /// `x` a lost entry, and `c` a lost copy.
    fn has_lost(journal: &str) -> bool {
        let found = |(number, letter): (u64, char)| Found {
            content: match letter {
                'x' | 'c' => Err(Damage::new("a file", number, "lost")),
                'S' => Ok((RecordKind::Snapshot, Bytes::new())),
                _ => Ok((RecordKind::Delta, Bytes::new())),
            },
            tags: letter
                .to_digit(10)
                .or((letter == 'c').then_some(0))
                .map_or(Tags::default(), |count| copy_tags(count.into())),
            entries: number..number + 1,
        };
        real_loss(&(0..).zip(journal.chars()).map(found).collect::<Vec<_>>()).is_some()
    }

    #[test]
    fn either_the_original_or_its_copy_is_enough() {
        for journal in ["S", "Sdd2", "Sxd2", "Sxx2d", "Sddcd", "Sx1x1", "Sdcx1"] {
            assert!(!has_lost(journal), "{journal}");
        }
    }

    #[test]
    fn a_copy_makes_up_only_for_what_it_repeats() {
        for journal in ["Sx", "Sxc", "Sd1x", "Sxcd1", "Sxxd1", "cd1", "xd2"] {
            assert!(has_lost(journal), "{journal}");
        }
    }
}
