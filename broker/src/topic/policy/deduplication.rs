//! Deduplication: the highest stored sequence id of each producer name.
//!
//! Changes are written in the same batch as the messages that caused them, so after a crash the
//! two always agree, and a start never has to read messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::model::time::Wall;
use crate::topic::effect::{Effects, JournalId, JournalWrite};
use crate::topic::journal::{Journal, Journaled};

/// Beyond this many names, those unused for longest are forgotten.
const NAMES_MAX: usize = 10_000;
/// A snapshot up to this size goes into the messages' batch instead of a delta.
const ATOMIC_SNAPSHOT_BYTES_MAX: usize = 4096;
/// What a name takes in a record beside its bytes.
const OVERHEAD_BYTES: usize = 20;

#[derive(Clone, Copy)]
struct Seen {
    sequence_id: i64,
    at: Wall,
}

pub struct Deduplication {
    seen: BTreeMap<Arc<str>, Seen>,
    changed: BTreeSet<Arc<str>>,
    changed_bytes: usize,
    journal: Journal,
}

fn decode(bytes: &mut &[u8]) -> Option<(Arc<str>, Seen)> {
    let length = bytes.try_get_u32_le().ok()? as usize;
    let name = str::from_utf8(bytes.split_off(..length)?).ok()?;
    Some((name.into(), Seen { sequence_id: bytes.try_get_i64_le().ok()?, at: Wall(bytes.try_get_u64_le().ok()?) }))
}

impl Deduplication {
    pub fn recover(journaled: Option<Journaled>) -> Deduplication {
        let (mut seen, mut journal) = (BTreeMap::new(), Journal::new(JournalId::Deduplication));
        if let Some(Journaled { records, .. }) = journaled {
            journal.note_recovered();
            for record in records {
                let bytes = &mut &*record;
                seen.extend(std::iter::from_fn(|| decode(bytes)));
            }
        }
        Deduplication { seen, changed: BTreeSet::new(), changed_bytes: 0, journal }
    }

    /// -1 for a name that is not known.
    pub fn last_sequence_id(&self, producer: &str) -> i64 {
        self.seen.get(producer).map_or(-1, |seen| seen.sequence_id)
    }

    pub fn is_duplicate(&self, producer: &str, sequence_id: i64) -> bool {
        self.seen.get(producer).is_some_and(|seen| sequence_id <= seen.sequence_id)
    }

    pub fn record(&mut self, producer: &Arc<str>, sequence_id: i64, at: Wall) {
        self.seen.insert(producer.clone(), Seen { sequence_id, at });
        if self.changed.insert(producer.clone()) {
            self.changed_bytes += producer.len() + OVERHEAD_BYTES;
        }
    }

    /// What the next [`Deduplication::save`] adds to the batch.
    pub fn unsaved_bytes(&self) -> usize {
        self.changed_bytes
    }

    /// Has to be called before the batch with the messages ends.
    pub fn save(&mut self, effects: &mut Effects) {
        if self.changed.is_empty() {
            return;
        }
        let changed = std::mem::take(&mut self.changed);
        self.changed_bytes = 0;
        let delta = JournalWrite::AtomicDelta(self.encode(changed.iter()));
        if !self.journal.wants_snapshot() {
            return self.journal.write(delta, effects);
        }
        self.forget_oldest();
        let snapshot = self.encode(self.seen.keys());
        if snapshot.len() <= ATOMIC_SNAPSHOT_BYTES_MAX {
            self.journal.write(JournalWrite::AtomicSnapshot(snapshot), effects);
        } else {
            self.journal.write(delta, effects);
            self.journal.write(JournalWrite::Snapshot(snapshot), effects);
        }
    }

    /// While deduplication is off, producers may start their ids anew. Ids kept from before would
    /// make their messages look like duplicates once it is on again.
    pub fn forget_all(&mut self, effects: &mut Effects) {
        self.seen.clear();
        self.changed.clear();
        self.changed_bytes = 0;
        self.journal.write(JournalWrite::Delete, effects);
    }

    fn forget_oldest(&mut self) {
        if self.seen.len() > NAMES_MAX {
            let mut by_use: Vec<_> = self.seen.iter().map(|(name, seen)| (seen.at, name.clone())).collect();
            by_use.sort_unstable();
            for (_, name) in &by_use[..by_use.len() - NAMES_MAX] {
                self.seen.remove(name);
            }
        }
    }

    fn encode<'a>(&self, names: impl Iterator<Item = &'a Arc<str>>) -> Vec<u8> {
        let mut out = Vec::new();
        for name in names {
            let seen = self.seen[name];
            out.put_u32_le(name.len() as u32);
            out.put_slice(name.as_bytes());
            out.put_i64_le(seen.sequence_id);
            out.put_u64_le(seen.at.0);
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic::effect::Effect;
    use crate::topic::testing::journaled;

    #[test]
    fn the_first_write_of_a_save_is_atomic_and_has_the_change() {
        let mut state = Deduplication::recover(None);
        for number in 0..500 {
            let (name, mut effects) = (format!("producer {number}").into(), Vec::new());
            state.record(&name, 7, Wall(1));
            state.save(&mut effects);
            effects.truncate(1);
            assert!(matches!(
                effects[0],
                Effect::Journal(_, JournalWrite::AtomicDelta(_) | JournalWrite::AtomicSnapshot(_))
            ));
            let recovered = Deduplication::recover(Some(journaled(effects)));
            assert!(recovered.is_duplicate(&name, 7) && !recovered.is_duplicate(&name, 8));
        }
    }

    #[test]
    fn at_the_limit_the_name_unused_for_longest_is_forgotten() {
        let mut state = Deduplication::recover(None);
        for number in 0..=NAMES_MAX as u64 {
            state.record(&number.to_string().into(), 0, Wall(number));
        }
        state.save(&mut Vec::new());
        assert_eq!([state.last_sequence_id("0"), state.last_sequence_id("1")], [-1, 0]);
    }
}
