//! State kept in ledgers as a snapshot and the deltas since. A new snapshot releases the rest.
//!
//! A record may span entries. Each entry starts with a byte that says whether it begins a record,
//! ends one, and belongs to a snapshot; a record that a crash left unfinished is ignored.

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{Damage, Log, Owner, ReadError, Rollover, Store, Tags};

use super::writer::Writer;
use super::{Entries, RowExt};

const BEGINS: u8 = 1;
const ENDS: u8 = 2;
const SNAPSHOT: u8 = 4;
/// What a delta is taken to cost however short it is: a read at the next start.
const DELTA_COST_MIN: usize = 512;
/// State this small is always written whole, so that old segments hold none of it.
const SMALL_BYTES: usize = 1024;

pub struct Journal {
    log: Log,
    entries: PositionSet,
    snapshot_bytes: usize,
    delta_cost: usize,
}

#[derive(Default)]
pub struct Recovered {
    /// The last whole snapshot and the deltas after it, up to any damage.
    pub records: Vec<Bytes>,
    /// The entries before that snapshot.
    pub superseded: PositionSet,
    /// The entries after those records that could not be read, and the first one's damage.
    pub lost: Vec<ledger::Row>,
    pub damage: Option<Damage>,
}

impl Journal {
    pub fn new(store: &Store, owner: Owner) -> Journal {
        let log = Log::new(store, owner, Rollover { age_ms: u64::MAX, ..Rollover::default() });
        Journal { log, entries: PositionSet::default(), snapshot_bytes: 0, delta_cost: 0 }
    }

    /// Reads the journal's `entries`. The next record written is a snapshot.
    pub async fn recover(&mut self, store: &Store, entries: PositionSet) -> Result<Recovered, ledger::Error> {
        let rows = store.rows_at(entries.iter());
        let (mut recovered, mut unfinished) = (Recovered::default(), None::<Vec<u8>>);
        let mut begun_at = Position::MIN;
        for (row, entry) in rows.iter().zip(store.read(&rows).await) {
            let entry = match entry {
                Ok(entry) => entry,
                Err(ReadError::Released) => continue,
                Err(ReadError::Unavailable(error)) => return Err(error),
                Err(ReadError::Corrupt(damage)) => {
                    recovered.damage.get_or_insert(damage);
                    recovered.lost.push(row.clone());
                    unfinished = None;
                    continue;
                }
            };
            let Some((&flags, part)) = entry.split_first() else { continue };
            if flags & BEGINS != 0 {
                (unfinished, begun_at) = (Some(Vec::new()), row.at());
            }
            unfinished.iter_mut().for_each(|record| record.extend_from_slice(part));
            match unfinished.take_if(|_| flags & ENDS != 0) {
                Some(record) if flags & SNAPSHOT != 0 => {
                    let superseded = entries.clone() - &entries.between(begun_at, Position::MAX);
                    recovered = Recovered { records: vec![record.into()], superseded, ..Recovered::default() };
                }
                Some(record) if recovered.damage.is_none() => recovered.records.push(record.into()),
                Some(_) => recovered.lost.push(row.clone()),
                None => {}
            }
        }
        self.entries = entries;
        Ok(recovered)
    }

    /// Whether the deltas have come to cost as much as a snapshot.
    pub fn wants_snapshot(&self) -> bool {
        self.delta_cost + SMALL_BYTES >= self.snapshot_bytes
    }

    /// Stages a delta in the current batch, so that it is atomic with whatever else is staged.
    pub fn append_atomic(&mut self, writer: &mut Writer, delta: &[u8]) {
        self.delta_cost += delta.len().max(DELTA_COST_MIN);
        self.entries.insert(writer.append(
            &mut self.log,
            Tags::default(),
            [&[BEGINS | ENDS], delta].concat().into(),
            0,
        ));
    }

    pub fn append(&mut self, writer: &mut Writer, delta: &[u8]) {
        self.delta_cost += delta.len().max(DELTA_COST_MIN);
        self.write(writer, 0, Tags::default(), delta);
    }

    pub fn replace(&mut self, writer: &mut Writer, snapshot: &[u8]) {
        let superseded = self.add_snapshot(writer, Tags::default(), snapshot);
        self.release(writer, &superseded);
    }

    /// Writes a snapshot, and returns the entries before it without releasing them.
    pub fn add_snapshot(&mut self, writer: &mut Writer, tags: Tags, snapshot: &[u8]) -> PositionSet {
        let earlier = self.entries.clone();
        (self.snapshot_bytes, self.delta_cost) = (snapshot.len(), 0);
        self.write(writer, SNAPSHOT, tags, snapshot);
        earlier
    }

    pub fn release(&mut self, writer: &mut Writer, entries: &PositionSet) {
        self.entries -= entries;
        writer.release(entries);
    }

    pub fn delete(&mut self, writer: &mut Writer) {
        writer.release(&std::mem::take(&mut self.entries));
        (self.snapshot_bytes, self.delta_cost) = (0, 0);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn write(&mut self, writer: &mut Writer, kind: u8, tags: Tags, mut record: &[u8]) {
        let mut begins = BEGINS;
        loop {
            let (part, rest) = record.split_at(record.len().min(writer.part_bytes()));
            if writer.lacks_room(part.len()) {
                writer.submit();
            }
            let flags = kind | std::mem::take(&mut begins) | if rest.is_empty() { ENDS } else { 0 };
            self.entries.insert(writer.append(&mut self.log, tags, [&[flags], part].concat().into(), 0));
            if rest.is_empty() {
                return;
            }
            record = rest;
        }
    }
}
