//! State kept in ledgers as a snapshot and the deltas since. A new snapshot makes the rest needless.
//!
//! A record may span entries. Each entry starts with a byte that says whether it begins a record,
//! ends one, and belongs to a snapshot; a record that a crash left unfinished is ignored.

use std::ops::Range;

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{Damage, Log, Owner, ReadError, Rollover, Store, Tags};

use super::index::{position_of, rows_at};
use super::writer::Writer;
use crate::topic::Journaled;

const BEGINS: u8 = 1;
const ENDS: u8 = 2;
const SNAPSHOT: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum RecordKind {
    Delta,
    Snapshot,
}

impl RecordKind {
    fn flag(self) -> u8 {
        if self == RecordKind::Snapshot { SNAPSHOT } else { 0 }
    }
}

/// A record, or an entry that could not be read.
pub struct Found {
    pub content: Result<(RecordKind, Bytes), Damage>,
    pub tags: Tags,
    /// Which of the journal's entries it took, counted from the first.
    pub entries: Range<u64>,
}

#[derive(Default)]
pub struct Recovered {
    /// From the last whole snapshot on.
    pub found: Vec<Found>,
    /// The entries before that snapshot.
    pub superseded: PositionSet,
}

impl Recovered {
    pub fn up_to_damage(self) -> Journaled {
        let is_damaged = self.found.iter().any(|found| found.content.is_err());
        let records = self.found.into_iter().map_while(|found| found.content.ok());
        Journaled { records: records.map(|(_, record)| record).collect(), is_damaged }
    }
}

pub struct Journal {
    log: Log,
    entries: PositionSet,
}

impl Journal {
    /// `entries` are those that it already has.
    pub fn new(store: &Store, owner: Owner, entries: PositionSet) -> Journal {
        Journal { log: Log::new(store, owner, Rollover { age_ms: u64::MAX, ..Rollover::default() }), entries }
    }

    pub fn entries(&self) -> &PositionSet {
        &self.entries
    }

    pub async fn read(&self, store: &Store) -> Result<Recovered, ledger::Error> {
        let (rows, mut recovered) = (rows_at(store, self.entries.iter()), Recovered::default());
        // The record being put together, and the number of its first entry.
        let mut unfinished: Option<(Vec<u8>, usize)> = None;
        for (number, (row, entry)) in rows.iter().zip(store.read(&rows).await).enumerate() {
            let found =
                |content, first: usize| Found { content, tags: row.tags, entries: first as u64..number as u64 + 1 };
            let entry = match entry {
                Ok(entry) => entry,
                Err(ReadError::Released) => continue,
                Err(ReadError::Unavailable(error)) => return Err(error),
                Err(ReadError::Corrupt(damage)) => {
                    recovered.found.push(found(Err(damage), number));
                    unfinished = None;
                    continue;
                }
            };
            let Some((&flags, part)) = entry.split_first() else { continue };
            if flags & BEGINS != 0 {
                unfinished = Some((Vec::new(), number));
            }
            if let Some((record, _)) = &mut unfinished {
                record.extend_from_slice(part);
            }
            let Some((record, first)) = unfinished.take_if(|_| flags & ENDS != 0) else { continue };
            let kind = if flags & SNAPSHOT != 0 { RecordKind::Snapshot } else { RecordKind::Delta };
            if kind == RecordKind::Snapshot {
                let from_snapshot = self.entries.between(position_of(&rows[first]), Position::MAX);
                recovered = Recovered { found: Vec::new(), superseded: self.entries.clone() - &from_snapshot };
            }
            recovered.found.push(found(Ok((kind, record.into())), first));
        }
        Ok(recovered)
    }

    /// Stages a record in the current batch, so that it is atomic with whatever else is staged.
    pub fn append_atomically(&mut self, writer: &mut Writer, kind: RecordKind, record: &[u8]) {
        self.append_part(writer, kind.flag() | BEGINS | ENDS, Tags::default(), record);
    }

    /// Stages a record of any size, and submits batches as they fill.
    pub fn append(&mut self, writer: &mut Writer, kind: RecordKind, tags: Tags, mut record: &[u8]) {
        let mut begins = BEGINS;
        loop {
            let (part, rest) = record.split_at(record.len().min(writer.part_bytes()));
            if writer.lacks_room(part.len()) {
                writer.submit();
            }
            let ends = if rest.is_empty() { ENDS } else { 0 };
            self.append_part(writer, kind.flag() | std::mem::take(&mut begins) | ends, tags, part);
            if rest.is_empty() {
                return;
            }
            record = rest;
        }
    }

    fn append_part(&mut self, writer: &mut Writer, flags: u8, tags: Tags, part: &[u8]) {
        self.entries.insert(writer.append(&mut self.log, tags, [&[flags], part].concat().into(), 0));
    }

    /// Gives up the entries so far. The caller releases them, after whatever supersedes them.
    pub fn take_entries(&mut self) -> PositionSet {
        std::mem::take(&mut self.entries)
    }
}
