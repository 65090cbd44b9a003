//! Which of a topic's entries have come from another broker, and the ids that they had there.
//!
//! It is written in the same batch as those entries, so after any crash a migration knows exactly where to go on.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use bytes::{Buf, BufMut};
use cursor::{Position, PositionSet};
use serde::{Deserialize, Serialize};

use crate::topic::{JournalCost, JournalWrite, Journaled};

const RUN_BYTES: usize = 28;

/// The last entry that was imported.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImportMark {
    pub source: Position,
    /// Its CRC32C, by which another topic with the same ids is told apart.
    pub checksum: u32,
}

/// Entries that follow each other on both sides.
#[derive(Clone, Copy)]
struct Run {
    source: Position,
    own: Position,
    length: u32,
}

fn advanced(position: Position, entries: u32) -> Position {
    Position::new(position.ledger, position.entry.saturating_add(entries))
}

fn get_position(bytes: &mut &[u8]) -> Option<Position> {
    Some(Position::new(bytes.try_get_u64_le().ok()?, bytes.try_get_u32_le().ok()?))
}

fn push(runs: &mut VecDeque<Run>, run: Run) {
    match runs.back_mut() {
        Some(last)
            if (advanced(last.source, last.length), advanced(last.own, last.length)) == (run.source, run.own) =>
        {
            last.length = last.length.saturating_add(run.length)
        }
        _ => runs.push_back(run),
    }
}

/// There is at most one run for each entry from the topic's oldest on.
#[derive(Default)]
pub struct Imports {
    mark: Option<ImportMark>,
    runs: VecDeque<Run>,
    unsaved: VecDeque<Run>,
    /// How many runs the journal has that are no longer needed.
    forgotten: usize,
    cost: JournalCost,
    is_damaged: bool,
}

impl Imports {
    pub fn recover(journaled: Option<Journaled>) -> Imports {
        let Journaled { records, is_damaged } = journaled.unwrap_or_default();
        let mut imports = Imports { is_damaged, ..Imports::default() };
        for record in records {
            imports.is_damaged |= imports.replay(&mut &*record).is_none();
        }
        imports
    }

    fn replay(&mut self, bytes: &mut &[u8]) -> Option<()> {
        self.mark = Some(ImportMark { source: get_position(bytes)?, checksum: bytes.try_get_u32_le().ok()? });
        while !bytes.is_empty() {
            let (source, own, length) = (get_position(bytes)?, get_position(bytes)?, bytes.try_get_u32_le().ok()?);
            push(&mut self.runs, Run { source, own, length: Some(length).filter(|&length| length > 0)? });
        }
        Some(())
    }

    pub fn mark(&self) -> Option<ImportMark> {
        self.mark
    }

    pub fn is_damaged(&self) -> bool {
        self.is_damaged
    }

    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    pub fn add(&mut self, mark: ImportMark, own: Position) {
        self.mark = Some(mark);
        for runs in [&mut self.runs, &mut self.unsaved] {
            push(runs, Run { source: mark.source, own, length: 1 });
        }
    }

    /// The most that one more entry makes the next record take.
    pub fn unsaved_bytes(&self) -> usize {
        (self.unsaved.len() + 2) * RUN_BYTES
    }

    fn encode(&self, runs: &VecDeque<Run>) -> Vec<u8> {
        let (mut record, mark) = (Vec::new(), self.mark.expect("something has been imported"));
        mark.source.encode(&mut record);
        record.put_u32_le(mark.checksum);
        for run in runs {
            run.source.encode(&mut record);
            run.own.encode(&mut record);
            record.put_u32_le(run.length);
        }
        record
    }

    /// It has to go into the batch with the entries.
    pub fn take_delta(&mut self) -> Option<JournalWrite> {
        let unsaved = std::mem::take(&mut self.unsaved);
        let delta = (!unsaved.is_empty()).then(|| self.encode(&unsaved))?;
        self.cost.add_delta(delta.len());
        Some(JournalWrite::AtomicDelta(delta))
    }

    /// Forgets the runs that end before the topic's oldest entry. Returns a snapshot if one is worth writing.
    pub fn tidy(&mut self, oldest: Position) -> Option<JournalWrite> {
        while self.runs.pop_front_if(|run| advanced(run.own, run.length) <= oldest).is_some() {
            self.forgotten += 1;
        }
        if self.is_damaged || self.forgotten <= self.runs.len() && !self.cost.has_grown_long() {
            return None;
        }
        let snapshot = self.encode(&self.runs);
        self.cost.add_snapshot(snapshot.len());
        self.forgotten = 0;
        Some(JournalWrite::Snapshot(snapshot))
    }

    /// Those of `among` that had these ids on the other broker.
    pub fn find(&self, ids: &RangeInclusive<Position>, among: &PositionSet) -> PositionSet {
        let (first, last, mut found) = (*ids.start(), *ids.end(), PositionSet::default());
        if first > last {
            return found;
        }
        let passed = self.runs.partition_point(|run| advanced(run.source, run.length) <= first);
        for run in self.runs.range(passed..).take_while(|run| run.source <= last) {
            let own = |id: Position| advanced(run.own, id.entry.saturating_sub(run.source.entry));
            found |= &among.between(own(first.max(run.source)), own(last.min(advanced(run.source, run.length - 1))));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn journaled(writes: impl IntoIterator<Item = Option<JournalWrite>>) -> Option<Journaled> {
        let record = |write| match write {
            Some(JournalWrite::AtomicDelta(bytes) | JournalWrite::Snapshot(bytes)) => bytes.into(),
            other => panic!("{other:?}"),
        };
        Some(Journaled { records: writes.into_iter().map(record).collect(), is_damaged: false })
    }

    #[test]
    fn ids_map_as_in_a_plain_list_across_gaps_ledgers_and_a_restart() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut step = |position: Position| match random.u8(..10) {
            0 => Position::new(position.ledger + 1, 0),
            1 => advanced(position, 3),
            _ => position.next(),
        };
        let (mut imports, mut pairs, mut deltas) = (Imports::default(), Vec::new(), Vec::new());
        let (mut source, mut own) = (Position::new(7, 0), Position::new(100, 0));
        for count in 1..=60 {
            (source, own) = (step(source), step(own));
            imports.add(ImportMark { source, checksum: count }, own);
            pairs.push((source, own));
            deltas.extend((count % 6 == 0).then(|| imports.take_delta()));
        }
        let (mut imports, all) = (Imports::recover(journaled(deltas)), pairs.iter().map(|pair| pair.1).collect());
        let bounds: Vec<_> =
            pairs.iter().flat_map(|pair| [pair.0, pair.0.next()]).chain([Position::MIN, Position::MAX]).collect();
        for ids in bounds.iter().flat_map(|&first| bounds.iter().map(move |&last| first..=last)) {
            let expected = pairs.iter().filter(|pair| ids.contains(&pair.0)).map(|pair| pair.1).collect();
            assert_eq!(imports.find(&ids, &all), expected, "{ids:?}");
        }

        let emptied = Imports::recover(journaled([imports.tidy(own.next())]));
        assert!(!emptied.has_runs());
        assert_eq!(emptied.mark(), Some(ImportMark { source, checksum: 60 }));
    }
}
