//! Gathers one owner's appends and releases into batches for the store.

use std::task::Waker;

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{Batch, Log, Store, Tags, Ticket};

/// Batches are submitted at about this size, so that the store can cut frames to fit.
const BATCH_BYTES: usize = 256 << 10;

pub struct Writer {
    store: Store,
    waker: Option<Waker>,
    batch: Batch,
    /// The last batch that anything staged here depends on.
    ticket: Ticket,
    /// Whether `waker` will be woken for `ticket`.
    is_awaited: bool,
}

impl Writer {
    pub fn new(store: &Store, waker: Option<Waker>) -> Writer {
        Writer { store: store.clone(), waker, batch: Batch::default(), ticket: Ticket::default(), is_awaited: true }
    }

    /// The size at which a batch is worth submitting, and to which long records are cut.
    pub fn part_bytes(&self) -> usize {
        BATCH_BYTES.min(self.store.batch_bytes_max() / 8)
    }

    /// Whether what is staged should be submitted before `bytes` more are added.
    pub fn lacks_room(&self, bytes: usize) -> bool {
        !self.batch.is_empty() && self.batch.bytes() + bytes > self.part_bytes()
    }

    /// Stages an entry. The caller keeps the batch within the store's limit.
    pub fn append(&mut self, log: &mut Log, tags: Tags, payload: Bytes, now_ms: u64) -> Position {
        let position = log
            .append(&mut self.batch, tags, payload, now_ms)
            .expect("messages and record parts are limited to fit a batch");
        Position::new(position.ledger, position.entry)
    }

    /// Stages a release, which may be spread over several batches.
    pub fn release(&mut self, entries: &PositionSet) {
        for (ledger, entries) in entries.ledgers() {
            if self.lacks_room(0) {
                self.submit();
            }
            self.batch.release(ledger, entries.clone());
        }
    }

    /// Makes whatever waits for this writer wait for someone else's batch too.
    pub fn depend_on(&mut self, ticket: Ticket) {
        if ticket > self.ticket {
            (self.ticket, self.is_awaited) = (ticket, false);
        }
    }

    /// Takes over what `other` has staged, to become durable as one with what is staged here.
    pub fn absorb(&mut self, other: &mut Writer) {
        self.batch.merge(std::mem::take(&mut other.batch));
    }

    /// Submits what is staged. The ticket covers everything so far.
    pub fn submit(&mut self) -> Ticket {
        if !self.batch.is_empty() {
            self.submit_batch();
        }
        self.ticket
    }

    /// The same when no client waits for it.
    pub fn submit_unhurried(&mut self) {
        if !self.batch.is_empty() {
            self.batch.set_unhurried();
            self.submit_batch();
        }
    }

    /// As `submit`, and makes sure of a wake-up once the ticket is durable.
    pub fn submit_awaited(&mut self) -> Ticket {
        if !self.batch.is_empty() || !(self.is_awaited || self.store.is_durable(self.ticket)) {
            self.submit_batch();
        }
        self.ticket
    }

    /// Whether everything so far is durable.
    pub fn is_idle(&self) -> bool {
        self.batch.is_empty() && self.store.is_durable(self.ticket)
    }

    fn submit_batch(&mut self) {
        // A closed store takes nothing, and then nothing that waits here may ever be confirmed.
        self.ticket = self.store.submit(std::mem::take(&mut self.batch), self.waker.clone()).unwrap_or(Ticket::NEVER);
        self.is_awaited = true;
    }
}
