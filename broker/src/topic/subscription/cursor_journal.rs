//! When and how a subscription's cursor and failures are stored.

use bytes::{Buf, Bytes};
use cursor::{Cursor, DecodeError, Position};

use super::backlog::Backlog;
use crate::model::ids::SubscriptionId;
use crate::model::records::SubscriptionRecord;
use crate::model::time::{Deadline, Now, Steady};
use crate::topic::effect::{Effects, JournalId, JournalWrite};
use crate::topic::journal::Journal;
use crate::topic::policy::dead_letter::Failures;

/// Acknowledgements without a receipt gather for this long, well inside the promised 100 ms.
const GATHER_MS: u64 = 40;
const URGENT_FAILURES_MAX: u32 = 16;

/// What a journal's records amount to.
pub struct Replayed {
    pub cursor: Cursor,
    pub failures: Failures,
    pub overtaken_below: Position,
}

impl Replayed {
    pub fn starting_as(record: &SubscriptionRecord) -> Replayed {
        let cursor = Cursor::starting_at(Position::new(record.start.0, record.start.1));
        Replayed { cursor, failures: Failures::default(), overtaken_below: Position::MIN }
    }

    /// Stops at a record that cannot be read.
    pub fn apply(&mut self, records: &[Bytes]) -> Result<(), DecodeError> {
        for record in records {
            let bytes = &mut &**record;
            let overtaken_below = Position::decode(bytes)?;
            self.failures.decode(bytes)?;
            if bytes.has_remaining() {
                self.cursor.apply(bytes)?;
            }
            self.overtaken_below = overtaken_below;
        }
        Ok(())
    }
}

/// The cursor that a subscription's journal describes, for tools.
pub fn decode_cursor_records(record: &SubscriptionRecord, records: &[Bytes]) -> Result<Cursor, DecodeError> {
    let mut replayed = Replayed::starting_as(record);
    replayed.apply(records).map(|()| replayed.cursor)
}

/// The parts of a subscription that go into a record.
pub struct Journaling<'a> {
    pub overtaken_below: Position,
    pub failures: &'a mut Failures,
    pub backlog: &'a mut Backlog,
}

impl Journaling<'_> {
    fn take_record(&mut self, is_whole: bool) -> Vec<u8> {
        let mut record = Vec::new();
        self.overtaken_below.encode(&mut record);
        self.failures.take_encoded(is_whole, &mut record);
        record.extend(self.backlog.take_encoded(is_whole));
        record
    }
}

pub struct CursorJournal {
    /// A reader has none.
    journal: Option<Journal>,
    /// Since when there has been something to save.
    since: Option<Steady>,
    is_urgent: bool,
    owes_snapshot: bool,
    /// The latest period of gathering that had a failure, and how many it had.
    failures: (u64, u32),
}

impl CursorJournal {
    pub fn new(id: SubscriptionId, is_durable: bool, has_entries: bool) -> CursorJournal {
        let mut journal = Journal::new(JournalId::Cursor(id));
        if has_entries {
            journal.note_recovered();
        }
        let journal = is_durable.then_some(journal);
        CursorJournal { journal, since: None, is_urgent: false, owes_snapshot: false, failures: (0, 0) }
    }

    /// The state has changed in a way that no delta can tell.
    pub fn owe_snapshot(&mut self) {
        self.owes_snapshot = true;
    }

    /// A failure is saved at once, unless they come so fast that their commits would take up the disk.
    pub fn note_failure(&mut self, now: Now) {
        let period = now.steady.0 / GATHER_MS;
        let earlier = if self.failures.0 == period { self.failures.1 } else { 0 };
        self.failures = (period, URGENT_FAILURES_MAX.min(earlier + 1));
        self.is_urgent |= earlier < URGENT_FAILURES_MAX;
    }

    pub fn has_unsaved(&self, backlog: &Backlog, failures: &Failures) -> bool {
        self.owes_snapshot || backlog.cursor().has_unsaved() || failures.has_unsaved()
    }

    pub fn save_if_due(&mut self, parts: Journaling, now: Now, effects: &mut Effects, deadline: &mut Deadline) {
        if self.has_unsaved(parts.backlog, parts.failures) {
            let due = *self.since.get_or_insert(now.steady) + GATHER_MS;
            if self.is_urgent || self.owes_snapshot || due <= now.steady {
                self.save(parts, effects);
            } else {
                deadline.at_steady(now, due);
            }
        }
    }

    pub fn save(&mut self, mut parts: Journaling, effects: &mut Effects) {
        if !self.has_unsaved(parts.backlog, parts.failures) {
            return;
        }
        match &mut self.journal {
            Some(journal) if self.owes_snapshot || journal.wants_snapshot() => {
                journal.write(JournalWrite::Snapshot(parts.take_record(true)), effects);
            }
            Some(journal) => journal.write(JournalWrite::Delta(parts.take_record(false)), effects),
            None => drop(parts.take_record(false)),
        }
        (self.since, self.is_urgent, self.owes_snapshot) = (None, false, false);
    }

    /// Saves what changed since [`CursorJournal::save`] as one with whatever else is being written.
    pub fn save_atomically(&mut self, mut parts: Journaling, effects: &mut Effects) {
        if self.has_unsaved(parts.backlog, parts.failures)
            && let Some(journal) = &mut self.journal
        {
            journal.write(JournalWrite::AtomicDelta(parts.take_record(false)), effects);
            (self.since, self.is_urgent, self.owes_snapshot) = (None, false, journal.wants_snapshot());
        }
    }

    pub fn delete(&mut self, effects: &mut Effects) {
        if let Some(journal) = &mut self.journal {
            journal.write(JournalWrite::Delete, effects);
        }
    }
}
