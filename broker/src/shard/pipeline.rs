//! A topic's writes, from being staged to being durable, and what waits for them.
//!
//! Receipts and replies leave in the order in which they were staged, and none before everything
//! staged ahead of it is on stable storage.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{Log, Tags, Ticket};
use tokio::time::Instant;

use super::links::receipt;
use super::peer::{Link, Peer, Unflushed};
use super::services::Services;
use super::storage::LedgerKind;
use super::storage::journal::{Journal, RecordKind};
use super::storage::records::Changes;
use super::storage::writer::Writer;
use super::traffic::Traffic;
use crate::model::ids::TopicId;
use crate::model::message::SendId;
use crate::model::time::{Now, Steady};
use crate::topic::{Arrived, JournalId, JournalWrite};

enum AfterDurable {
    Stored {
        position: Position,
        bytes: u64,
        tags: Tags,
        receipt: Option<(Arc<Link>, SendId)>,
    },
    Reply(Arc<Peer>, Bytes),
    /// Of the transaction with this first entry.
    End(Position),
}

struct Submitted {
    ticket: Ticket,
    since: Instant,
    waiting: Vec<AfterDurable>,
}

/// Boxed, because a tree's node has room for eleven and most topics have one.
pub type Journals = BTreeMap<JournalId, Box<Journal>>;

pub struct Pipeline {
    services: Arc<Services>,
    topic: TopicId,
    writer: Writer,
    messages: Log,
    /// After every message that has been appended.
    end: Position,
    journals: Journals,
    /// What atomic snapshots have replaced. Releasing it at once could cut their batch in two.
    superseded: PositionSet,
    staged: Vec<AfterDurable>,
    submitted: VecDeque<Submitted>,
    /// Its shard has stopped, so what is not durable by now is never confirmed.
    is_given_up: bool,
}

impl Pipeline {
    pub fn new(services: &Arc<Services>, topic: TopicId, end: Position, journals: Journals, waker: Waker) -> Pipeline {
        Pipeline {
            writer: Writer::new(&services.store, Some(waker)),
            messages: Log::new(&services.store, LedgerKind::Messages.owner(topic), services.settings.rollover),
            services: services.clone(),
            superseded: PositionSet::default(),
            staged: Vec::new(),
            submitted: VecDeque::new(),
            is_given_up: false,
            topic,
            end,
            journals,
        }
    }

    pub fn end(&self) -> Position {
        self.end
    }

    pub fn open_ledger(&self) -> Option<u64> {
        self.messages.next_position().map(|next| next.ledger)
    }

    pub fn lacks_room(&self, bytes: usize) -> bool {
        self.writer.lacks_room(bytes)
    }

    pub fn is_idle(&self) -> bool {
        self.staged.is_empty() && self.submitted.is_empty() && self.writer.is_idle()
    }

    pub fn append(&mut self, entry: Bytes, tags: Tags, receipt: Option<(Arc<Link>, SendId)>, now: Steady) -> Position {
        let bytes = entry.len() as u64;
        let position = self.writer.append(&mut self.messages, tags, entry, now.0);
        assert!(position >= self.end, "a topic's positions only rise");
        self.end = position.next();
        self.staged.push(AfterDurable::Stored { position, bytes, tags, receipt });
        position
    }

    pub fn await_end(&mut self, first: Position) {
        self.staged.push(AfterDurable::End(first));
    }

    pub fn roll_ledger(&mut self) {
        self.messages.roll();
    }

    pub fn release(&mut self, entries: &PositionSet) {
        self.writer.release(entries);
    }

    pub fn write_journal(&mut self, id: JournalId, write: JournalWrite) {
        let (store, owner, writer) =
            (&self.services.store, LedgerKind::owner_of_journal(self.topic, id), &mut self.writer);
        let journal =
            self.journals.entry(id).or_insert_with(|| Box::new(Journal::new(store, owner, PositionSet::default())));
        match write {
            JournalWrite::Delta(delta) => journal.append(writer, RecordKind::Delta, Tags::default(), &delta),
            JournalWrite::AtomicDelta(delta) => journal.append_atomically(writer, RecordKind::Delta, &delta),
            JournalWrite::Snapshot(snapshot) => {
                let superseded = journal.take_entries();
                journal.append(writer, RecordKind::Snapshot, Tags::default(), &snapshot);
                writer.release(&superseded);
            }
            JournalWrite::AtomicSnapshot(snapshot) => {
                self.superseded |= &journal.take_entries();
                journal.append_atomically(writer, RecordKind::Snapshot, &snapshot);
            }
            JournalWrite::Clear => writer.release(&journal.take_entries()),
            JournalWrite::Delete => {
                // Oldest first: a crash must not leave an old snapshot as the latest.
                writer.release(&std::mem::take(&mut self.superseded));
                writer.release(journal.entries());
                self.journals.remove(&id);
            }
        }
    }

    /// Releases the journals, and the messages that the topic has not been told of yet.
    pub fn delete(&mut self) {
        let waiting = self.submitted.iter().flat_map(|submitted| &submitted.waiting).chain(&self.staged);
        let arriving = waiting.filter_map(|waiting| match waiting {
            AfterDurable::Stored { position, .. } => Some(*position),
            AfterDurable::Reply(..) | AfterDurable::End(_) => None,
        });
        self.writer.release(&arriving.collect());
        for journal in std::mem::take(&mut self.journals).into_values() {
            self.writer.release(journal.entries());
        }
    }

    pub fn change_catalogue(&mut self, changes: Changes) {
        self.writer.depend_on(self.services.catalogue.commit(changes));
    }

    /// What is staged from now on also waits for the catalogue as it is now.
    pub fn depend_on_catalogue(&mut self) {
        self.writer.depend_on(self.services.catalogue.last_change());
    }

    pub fn reply(&mut self, peer: &Arc<Peer>, frame: Bytes) {
        self.staged.push(AfterDurable::Reply(peer.clone(), frame));
    }

    pub fn submit(&mut self) {
        if self.staged.is_empty() {
            self.writer.submit_unhurried();
        } else {
            let next = Vec::with_capacity(if self.staged.len() > 4 { self.staged.len().min(256) } else { 0 });
            let (ticket, waiting) = (self.writer.submit_awaited(), std::mem::replace(&mut self.staged, next));
            self.submitted.push_back(Submitted { ticket, since: Instant::now(), waiting });
        }
        if !self.superseded.is_empty() {
            self.writer.release(&std::mem::take(&mut self.superseded));
            self.writer.submit_unhurried();
        }
    }

    /// Makes sure of a wake-up once everything so far is durable, also if no reply waits for that.
    pub fn await_everything(&mut self) {
        self.writer.submit_awaited();
    }

    /// Submits what this and `other` have staged as one batch.
    pub fn submit_with(&mut self, other: &mut Pipeline) {
        other.writer.absorb(&mut self.writer);
        other.submit();
        self.writer.depend_on(other.writer.submit());
        self.submit();
    }

    /// The same with what `other` has staged for no topic.
    pub fn submit_with_writer(&mut self, other: &mut Writer) {
        other.absorb(&mut self.writer);
        self.writer.depend_on(other.submit());
        self.submit();
    }

    pub fn give_up(&mut self) {
        self.is_given_up = true;
    }

    /// Their clients connect again, to whoever has the shard now, and repeat what had no answer.
    fn hang_up_on_those_who_wait(&mut self) {
        for waiting in self.submitted.drain(..).flat_map(|submitted| submitted.waiting) {
            match waiting {
                AfterDurable::Reply(peer, _) => peer.hang_up(),
                AfterDurable::Stored { receipt: Some((link, _)), .. } => link.peer.hang_up(),
                AfterDurable::Stored { receipt: None, .. } | AfterDurable::End(_) => {}
            }
        }
    }

    /// Sends what has waited long enough, and returns the messages that have become durable.
    pub fn confirm(
        &mut self,
        now: Now,
        traffic: &mut Option<Box<Traffic>>,
        unflushed: &mut Unflushed,
    ) -> Option<Arrived> {
        let mut arrived = None::<Arrived>;
        while let Some(done) = self.submitted.pop_front_if(|first| self.services.store.is_durable(first.ticket)) {
            let stored_bytes = |waiting: &AfterDurable| match waiting {
                AfterDurable::Stored { bytes, .. } => Some(*bytes),
                AfterDurable::Reply(..) | AfterDurable::End(_) => None,
            };
            let mut sizes = done.waiting.iter().filter_map(stored_bytes).peekable();
            if sizes.peek().is_some() {
                let latency_us = done.since.elapsed().as_micros() as u64;
                self.services.commit_latency.record(latency_us);
                traffic.get_or_insert_default().note_written(now, latency_us, sizes);
            }
            for waiting in done.waiting {
                match waiting {
                    AfterDurable::Reply(peer, frame) => unflushed.note(&peer, peer.outbox.put_frame(&frame)),
                    AfterDurable::End(first) => arrived.get_or_insert_default().ended.push(first),
                    AfterDurable::Stored { position, bytes, tags, receipt: owed } => {
                        arrived.get_or_insert_default().add(position, bytes, &tags);
                        if let Some((link, id)) = owed {
                            let added = link.peer.outbox.put(&receipt(&link, id, Some(position)), &Bytes::new(), None);
                            unflushed.note(&link.peer, added);
                        }
                    }
                }
            }
        }
        if self.is_given_up {
            self.hang_up_on_those_who_wait();
        }
        arrived
    }
}
