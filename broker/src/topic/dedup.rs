//! Deduplication: the highest stored sequence id of each producer name.
//!
//! Changes are written in the same batch as the messages that caused them, so after a crash the
//! two always agree, and a start never has to read messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use cursor::PositionSet;
use ledger::Store;

use crate::clock::Now;
use crate::name::NAME_BYTES_MAX;
use crate::storage::journal::Journal;
use crate::storage::writer::Writer;
use crate::storage::{Holds, tags};
use crate::wire::commands;
use crate::wire::message::{Metadata, text};

/// Beyond this many names, those unused for longest are forgotten.
const NAMES_MAX: usize = 10_000;

/// How Pulsar's geo-replication names its producers.
pub(super) const REPLICATOR_PREFIX: &str = "pulsar.repl";

/// The producer name and the sequence ids that a send is judged by.
pub(super) struct Sequence {
    producer: Arc<str>,
    lowest: i64,
    highest: i64,
}

impl Sequence {
    /// A replicator carries the messages of many producers, each under that producer's own ids.
    pub fn of(producer: &Arc<str>, command: &commands::Send, metadata: &Metadata) -> Sequence {
        let highest = metadata.highest_sequence_id() as i64;
        if !(producer.starts_with(REPLICATOR_PREFIX) || metadata.replicated_from.is_some()) {
            let lowest = command.sequence_id as i64;
            let highest = highest.max(lowest).max(command.highest_sequence_id() as i64);
            return Sequence { producer: producer.clone(), lowest, highest };
        }
        let mut origin = text(&metadata.producer_name);
        if origin.len() > NAME_BYTES_MAX {
            origin = format!("{:x}", tags::hash(origin.as_bytes()));
        }
        let lowest = metadata.sequence_id as i64;
        Sequence { producer: origin.into(), lowest, highest: highest.max(lowest) }
    }
}

#[derive(Clone, Copy)]
struct Seen {
    sequence_id: i64,
    at: u64,
}

pub(super) struct Dedup {
    seen: BTreeMap<Arc<str>, Seen>,
    changed: BTreeSet<Arc<str>>,
    journal: Journal,
}

impl Dedup {
    pub fn new(store: &Store, topic_id: u64) -> Dedup {
        Dedup {
            seen: BTreeMap::new(),
            changed: BTreeSet::new(),
            journal: Journal::new(store, Holds::Deduplication.owner(topic_id, 0)),
        }
    }

    pub async fn recover(&mut self, store: &Store, journal: PositionSet) -> Result<(), ledger::Error> {
        for record in self.journal.recover(store, journal).await?.records {
            let bytes = &mut &*record;
            let mut next = || {
                let length = bytes.try_get_u32_le().ok()? as usize;
                let name = str::from_utf8(bytes.split_off(..length)?).ok()?;
                Some((
                    name.into(),
                    Seen { sequence_id: bytes.try_get_i64_le().ok()?, at: bytes.try_get_u64_le().ok()? },
                ))
            };
            self.seen.extend(std::iter::from_fn(&mut next));
        }
        Ok(())
    }

    pub fn last_sequence_id(&self, producer: &str) -> i64 {
        self.seen.get(producer).map_or(-1, |seen| seen.sequence_id)
    }

    pub fn is_duplicate(&self, sequence: &Sequence) -> bool {
        self.seen.get(&sequence.producer).is_some_and(|seen| sequence.lowest <= seen.sequence_id)
    }

    pub fn record(&mut self, sequence: Sequence, now: Now) {
        self.seen.insert(sequence.producer.clone(), Seen { sequence_id: sequence.highest, at: now.wall });
        self.changed.insert(sequence.producer);
    }

    /// What the next [`Dedup::save`] adds to the batch, at most.
    pub fn unsaved_bytes(&self) -> usize {
        self.changed.len() * (NAME_BYTES_MAX + 20)
    }

    /// Stages the changes beside the messages already staged.
    pub fn save(&mut self, writer: &mut Writer) {
        if self.changed.is_empty() {
            return;
        }
        let changed = std::mem::take(&mut self.changed);
        let snapshot = self.journal.wants_snapshot().then(|| {
            self.forget_oldest();
            self.encode(self.seen.keys())
        });
        // A snapshot that would start a new batch cannot stand in for the delta.
        if snapshot.as_ref().is_none_or(|snapshot| writer.lacks_room(snapshot.len())) {
            let delta = self.encode(changed.iter());
            self.journal.append_atomic(writer, &delta);
        }
        snapshot.into_iter().for_each(|snapshot| self.journal.replace(writer, &snapshot));
    }

    pub fn delete(&mut self, writer: &mut Writer) {
        self.seen.clear();
        self.changed.clear();
        self.journal.delete(writer);
    }

    fn forget_oldest(&mut self) {
        if let Some(excess) = self.seen.len().checked_sub(NAMES_MAX + 1) {
            let mut times: Vec<u64> = self.seen.values().map(|seen| seen.at).collect();
            let newest_forgotten = *times.select_nth_unstable(excess).1;
            self.seen.retain(|_, seen| seen.at >= newest_forgotten);
        }
    }

    fn encode<'a>(&self, names: impl Iterator<Item = &'a Arc<str>>) -> Vec<u8> {
        let mut out = Vec::new();
        for (name, seen) in names.filter_map(|name| self.seen.get_key_value(name)) {
            out.put_u32_le(name.len() as u32);
            out.put_slice(name.as_bytes());
            out.put_i64_le(seen.sequence_id);
            out.put_u64_le(seen.at);
        }
        out
    }
}
