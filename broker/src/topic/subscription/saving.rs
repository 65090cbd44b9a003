//! Storing a subscription: its record in the catalogue, its cursor and failures in a journal.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use cursor::{Cursor, DecodeError, Position, PositionSet};

use super::failures::Failures;
use super::{Subscription, SubscriptionRecord};
use crate::clock::{Deadline, Now};
use crate::storage::Entries;
use crate::storage::writer::Writer;
use crate::topic::content::Content;

/// Acknowledgements without a receipt gather for this long, well inside the promised 100 ms.
const GATHER_MS: u64 = 40;
const URGENT_FAILURES_MAX: u32 = 16;

#[derive(Default)]
pub(super) struct Unsaved {
    /// Since when, on the steady clock, there has been something to save.
    since: Option<u64>,
    pub urgent: bool,
    /// The next record must be a snapshot.
    pub whole: bool,
    /// The latest period of gathering that had a failure, and how many it had.
    failures: (u64, u32),
}

impl Unsaved {
    /// A failure is saved at once, unless they come so fast that their commits would take up the disk.
    pub fn note_failure(&mut self, now: Now) {
        let period = now.steady / GATHER_MS;
        self.failures = (period, if self.failures.0 == period { self.failures.1.saturating_add(1) } else { 1 });
        self.urgent |= self.failures.1 <= URGENT_FAILURES_MAX;
    }
}

/// Replays one journal record: where overtaking has reached, failures, then the cursor's own bytes.
fn apply(mut record: &[u8], cursor: &mut Cursor, failures: &mut Failures) -> Result<Position, DecodeError> {
    let bytes = &mut record;
    let overtaken_below = Position::decode(bytes)?;
    failures.decode(bytes)?;
    if bytes.has_remaining() {
        cursor.apply(bytes)?;
    }
    Ok(overtaken_below)
}

/// The cursor that a subscription's journal describes, for tools.
pub fn decode_cursor_records(record: &SubscriptionRecord, records: &[Bytes]) -> Result<Cursor, DecodeError> {
    let (mut cursor, mut failures) =
        (Cursor::starting_at(Position::new(record.start.0, record.start.1)), Failures::default());
    records.iter().try_for_each(|record| apply(record, &mut cursor, &mut failures).map(drop))?;
    Ok(cursor)
}

impl Subscription {
    pub async fn recover(&mut self, content: &Content, entries: PositionSet) -> Result<(), ledger::Error> {
        let recovered = self.journal.recover(content.store(), entries).await?;
        let progress = &mut self.progress;
        let replayed = recovered.records.iter().try_for_each(|record| {
            apply(record, &mut progress.cursor, &mut progress.failures).map(|below| progress.overtaken_below = below)
        });
        if recovered.damage.is_some() || replayed.is_err() {
            tracing::error!(subscription = ?self.name, "some acknowledgements are lost to damage; those messages will be delivered again");
            if recovered.records.is_empty() {
                progress.cursor = Cursor::default();
            }
            self.unsaved.whole = true;
        }
        progress.cursor.forget_released(&content.stored);
        let open = progress.cursor.unacknowledged(&content.stored);
        progress.failures.keep_only(&open);
        self.recount(content);
        Ok(())
    }

    pub fn save_record(&self, content: &Content, writer: &mut Writer) {
        writer.depend_on(self.store_record(content));
    }

    pub(super) fn store_record(&self, content: &Content) -> ledger::Ticket {
        let key = SubscriptionRecord::key(content.topic_id, &self.name);
        if self.is_durable() { content.services.catalogue.put(key, &self.record) } else { Default::default() }
    }

    pub fn set_properties(&mut self, content: &Content, properties: BTreeMap<String, String>, writer: &mut Writer) {
        self.record.properties = properties;
        self.save_record(content, writer);
    }

    pub fn delete(mut self, content: &Content, writer: &mut Writer) {
        if self.is_durable() {
            writer.depend_on(
                content
                    .services
                    .catalogue
                    .remove::<SubscriptionRecord>(SubscriptionRecord::key(content.topic_id, &self.name)),
            );
        }
        self.delete_journal(writer);
    }

    pub fn delete_journal(&mut self, writer: &mut Writer) {
        self.journal.delete(writer);
    }

    fn has_unsaved(&self) -> bool {
        self.unsaved.whole || self.cursor().has_unsaved() || self.progress.failures.has_unsaved()
    }

    /// Saves when the topic next advances.
    pub fn save_soon(&mut self) {
        self.unsaved.urgent = true;
    }

    pub(super) fn save_if_due(&mut self, content: &Content, writer: &mut Writer, deadline: &mut Deadline) {
        if std::mem::take(&mut self.unsaved.urgent) || self.unsaved.whole {
            self.save(writer);
        } else if self.has_unsaved() {
            let due = *self.unsaved.since.get_or_insert(content.now.steady) + GATHER_MS;
            if due <= content.now.steady { self.save(writer) } else { deadline.at_steady(content.now, due) }
        }
    }

    pub fn save(&mut self, writer: &mut Writer) {
        if !self.has_unsaved() {
            return;
        }
        let whole = self.is_durable() && (self.unsaved.whole || self.journal.wants_snapshot());
        let record = self.take_record(whole);
        if whole {
            self.journal.replace(writer, &record);
        } else if self.is_durable() {
            self.journal.append(writer, &record);
        }
    }

    /// Stages what changed since [`Subscription::save`] in the writer's current batch.
    pub fn save_atomic(&mut self, writer: &mut Writer) {
        if self.has_unsaved() {
            let delta = self.take_record(false);
            self.journal.append_atomic(writer, &delta);
            self.unsaved.whole = self.journal.wants_snapshot();
        }
    }

    fn take_record(&mut self, whole: bool) -> Vec<u8> {
        let (progress, mut record) = (&mut self.progress, Vec::new());
        self.unsaved = Unsaved { failures: self.unsaved.failures, ..Unsaved::default() };
        progress.overtaken_below.encode(&mut record);
        progress.failures.take_encoded(whole, &mut record);
        record.put_slice(&if whole {
            progress.cursor.take_snapshot()
        } else {
            progress.cursor.take_delta().unwrap_or_default()
        });
        record
    }
}
