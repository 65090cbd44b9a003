//! A message's way in: checked, staged, durable, and only then confirmed and visible.

use std::sync::Arc;

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{Size, Tags};

use super::dedup::Sequence;
use super::due::Key;
use super::quota::Verdict;
use super::{Then, Topic};
use crate::peer::Link;
use crate::policy::limit;
use crate::refusal::Refusal;
use crate::storage::{Entries, tags};
use crate::wire::ServerError;
use crate::wire::commands::{self, MessageId};
use crate::wire::message::{Entry, Metadata};

/// The most that one producer may have waiting for a backlog to shrink.
const HELD_BYTES_PER_PRODUCER: u64 = 16 << 20;
/// What a held send costs beside its bytes.
const HELD_OVERHEAD_BYTES: u64 = 128;

/// A SEND whose entry has been checked, or the reason why it cannot be taken.
pub struct Sent<'a> {
    pub command: &'a commands::Send,
    pub entry: Result<(Bytes, &'a Metadata), Refusal>,
}

pub(super) struct HeldSend {
    pub command: commands::Send,
    entry: Result<Bytes, Refusal>,
}

struct Receipt {
    link: Arc<Link>,
    sequence_id: u64,
    highest_sequence_id: Option<u64>,
}

impl Receipt {
    fn command(&self, id: MessageId) -> commands::SendReceipt {
        commands::SendReceipt {
            producer_id: self.link.id,
            sequence_id: self.sequence_id,
            id,
            highest_sequence_id: self.highest_sequence_id,
        }
    }
}

/// An entry on its way to the disk.
pub(super) struct Stored {
    position: Position,
    bytes: u64,
    tags: Tags,
    receipt: Option<Receipt>,
}

/// The bytes that are staged or submitted and not yet durable. Quotas count them.
#[derive(Default)]
pub(super) struct Inflow {
    pub bytes: u64,
    pub delayed_bytes: u64,
    pub entries_added: u64,
    /// Numbers the messages of a non-persistent topic.
    unstored: u32,
}

/// Entries that have just become durable.
#[derive(Default)]
pub(super) struct Arrived {
    pub all: PositionSet,
    pub size: Size,
    pub delayed: Vec<Key>,
    delayed_size: Size,
    later_chunks: PositionSet,
    with_own_ttl: PositionSet,
    addressed: PositionSet,
    letters: PositionSet,
}

impl Arrived {
    pub fn add(&mut self, Stored { position, bytes, tags, receipt }: Stored) {
        let size = Size::of_entry(bytes, tags[tags::MESSAGES]);
        self.all.insert(position);
        self.size += size;
        if tags[tags::DUE] != 0 {
            self.delayed.push((tags[tags::DUE], position));
            self.delayed_size += size;
        }
        let kinds = [
            (tags::is_later_chunk(&tags), &mut self.later_chunks),
            (tags[tags::EXPIRES] != 0, &mut self.with_own_ttl),
            (tags[tags::AUDIENCE] != 0, &mut self.addressed),
            (tags[tags::LETTER] != 0, &mut self.letters),
        ];
        kinds.into_iter().filter(|(is, _)| *is).for_each(|(_, set)| _ = set.insert(position));
        if let Some(receipt) = receipt {
            receipt.link.peer.outbox.send(&receipt.command(position.into()));
        }
    }
}

impl Topic {
    /// Takes a producer's next send. Receipts and errors leave in the order of the sends.
    pub fn publish(&mut self, key: u64, sent: Sent) {
        let Some(producer) = self.producers.connected.get(&key) else { return };
        if !producer.held.is_empty() || !self.try_publish(key, &sent) {
            self.hold(key, sent);
        }
    }

    /// Returns `false` if the send has to wait.
    fn try_publish(&mut self, key: u64, sent: &Sent) -> bool {
        let Some(producer) = self.producers.connected.get(&key) else { return true };
        let (command, now) = (sent.command, self.content.now);
        let receipt = Receipt {
            link: producer.link.clone(),
            sequence_id: command.sequence_id,
            highest_sequence_id: command.highest_sequence_id,
        };
        let policies = &self.content.policy.policies;
        let deduplicates = policies.deduplication == Some(true) && self.name.persistent;
        let metadata = sent.entry.as_ref().ok().map(|(_, metadata)| *metadata);
        // Pulsar's brokers speak to each other in markers, which are not messages for anyone here.
        if metadata.is_some_and(|metadata| metadata.marker_type.is_some()) {
            self.pipeline.reply(&receipt.link.peer, &receipt.command(MessageId::none()));
            return true;
        }
        let sequence =
            metadata.filter(|_| deduplicates).map(|metadata| Sequence::of(&producer.name, command, metadata));
        let checked = sent.entry.as_ref().map_err(Refusal::clone).and_then(|(bytes, metadata)| {
            if let Some(most) =
                limit(policies.message_bytes).filter(|&most| bytes.len() as u64 > most && metadata.chunk().is_none())
            {
                return Err(Refusal::invalid(format!(
                    "the message has {} bytes, and this topic takes {most}",
                    bytes.len()
                )));
            }
            tags::own_ttl(metadata).map_err(Refusal::invalid)?;
            let mut tags = self.describe(metadata);
            if producer.letter_owner != 0 {
                tags::mark_letter(&mut tags, metadata, producer.letter_owner);
            }
            self.check_delay(tags[tags::DUE]).map(|()| (bytes, *metadata, tags))
        });
        let (bytes, metadata, tags) = match checked {
            Ok(checked) => checked,
            Err(refusal) => {
                self.refuse_send(&receipt, &refusal);
                return true;
            }
        };
        if sequence.as_ref().is_some_and(|sequence| self.dedup.is_duplicate(sequence)) {
            self.totals.duplicates += u64::from(metadata.messages());
            self.pipeline.reply(&receipt.link.peer, &receipt.command(MessageId::none()));
            return true;
        }
        // The rest of a chunked message passes: its start is of no use to anyone without it.
        match self.quota_verdict(tags[tags::DUE] != 0) {
            Verdict::Accept => {}
            _ if tags::is_later_chunk(&tags) && !self.content.store().is_full() => {}
            Verdict::Hold(_) => return false,
            Verdict::Refuse(refusal) => {
                self.refuse_over_quota(&receipt, &refusal, tags[tags::DUE] != 0);
                return true;
            }
        }
        let (messages, length) = (tags[tags::MESSAGES], bytes.len() as u64);
        self.producers.connected.entry(key).and_modify(|producer| producer.meter.add(now, messages, length));
        if !self.name.persistent {
            self.pass_on(bytes, &tags, &receipt);
            return true;
        }
        if self.pipeline.writer.lacks_room(bytes.len() + self.dedup.unsaved_bytes()) {
            self.flush();
        }
        self.stage_entry(bytes.clone(), tags, Some(receipt));
        if let Some(sequence) = sequence.filter(|_| metadata.chunk().is_none_or(|chunk| chunk.is_last)) {
            self.dedup.record(sequence, now);
        }
        true
    }

    pub(super) fn describe(&self, metadata: &Metadata) -> Tags {
        let now = self.content.now.wall;
        tags::describe(metadata, now, self.content.store_times.next(now))
    }

    /// Adds an entry to the current batch.
    pub(super) fn stage_unconfirmed(&mut self, bytes: Bytes, tags: Tags) {
        self.stage_entry(bytes, tags, None);
    }

    fn stage_entry(&mut self, entry: Bytes, tags: Tags, receipt: Option<Receipt>) {
        let bytes = entry.len() as u64;
        let position = self.pipeline.writer.append(&mut self.log, tags, entry, self.content.now.steady);
        if self.content.store_times.add(position, tags[tags::STORED]) {
            self.record.clock_steps = self.content.store_times.steps();
            self.save_record();
        }
        self.inflow.bytes += bytes;
        self.inflow.delayed_bytes += if tags[tags::DUE] != 0 { bytes } else { 0 };
        self.pipeline.staged.push(Then::Stored(Stored { position, bytes, tags, receipt }));
    }

    /// Gives a non-persistent message to whoever can take it now.
    fn pass_on(&mut self, bytes: &Bytes, tags: &Tags, receipt: &Receipt) {
        self.inflow.unstored = self.inflow.unstored.wrapping_add(1);
        let position = Position::new(0, self.inflow.unstored);
        self.totals.published.add(self.content.now, tags[tags::MESSAGES], bytes.len() as u64);
        self.subscriptions
            .values_mut()
            .for_each(|subscription| subscription.offer(&self.content, position, tags, bytes));
        self.pipeline.reply(&receipt.link.peer, &receipt.command(position.into()));
    }

    fn refuse_send(&mut self, receipt: &Receipt, refusal: &Refusal) {
        let (peer, is_damaged) = (&receipt.link.peer, refusal.code == ServerError::Checksum);
        // After any other error the Go client stops listening for receipts, and goes on sending. It
        // fails what it has sent only when it cannot connect again, and only for a quota.
        if peer.is_go() && !is_damaged {
            return self.refuse_on_return(receipt, &Refusal::quota(refusal));
        }
        let code = peer.send_error(refusal.code);
        if code != refusal.code {
            tracing::warn!(topic = ?self.name.to_string(), "a send was refused, which its client reports as a checksum error: {refusal}");
        }
        let error = commands::SendError {
            producer_id: receipt.link.id,
            sequence_id: peer.refused_sequence_id(receipt.sequence_id, receipt.highest_sequence_id),
            error: code as i32,
            message: refusal.reason.clone(),
        };
        self.pipeline.reply(peer, &error);
        // These clients send a damaged message again with all that followed it. Had those been stored
        // meanwhile, they would be doubled, or deduplication would take this one for a duplicate.
        if is_damaged && peer.learns_refusals_by_reconnecting() && !peer.is_cpp() {
            self.close_producer(receipt.link.key);
        }
    }

    fn refuse_over_quota(&mut self, receipt: &Receipt, refusal: &Refusal, delayed: bool) {
        self.totals.refused += 1;
        if !receipt.link.peer.learns_refusals_by_reconnecting() {
            self.refuse_send(receipt, refusal);
        } else if delayed {
            // The quota may admit the producer again, so its return has to be refused by name.
            self.refuse_on_return(receipt, refusal);
        } else {
            self.close_producer(receipt.link.key);
        }
    }

    /// Closes the producer, and gives it the refusal when its client creates it again.
    fn refuse_on_return(&mut self, receipt: &Receipt, refusal: &Refusal) {
        if let Some(producer) = self.producers.connected.get(&receipt.link.key) {
            self.producers.owed_refusals.push_front((producer.name.clone(), refusal.clone()));
            self.producers.owed_refusals.truncate(super::producers::OWED_REFUSALS_MAX);
        }
        self.close_producer(receipt.link.key);
    }

    fn hold(&mut self, key: u64, sent: Sent) {
        let Some(producer) = self.producers.connected.get_mut(&key) else { return };
        let cost = HELD_OVERHEAD_BYTES + sent.entry.as_ref().map_or(0, |(bytes, _)| bytes.len() as u64);
        if producer.held_bytes.bytes() + cost > HELD_BYTES_PER_PRODUCER || cost > producer.held_bytes.left() {
            return self.close_producer(key);
        }
        producer.held_bytes.set(producer.held_bytes.bytes() + cost);
        // Copied, so that it does not keep the connection's whole buffer alive.
        producer.held.push_back(HeldSend {
            command: sent.command.clone(),
            entry: sent.entry.map(|(bytes, _)| Bytes::copy_from_slice(&bytes)),
        });
        self.producers.any_held = true;
    }

    /// Takes held sends, a producer at a time in turns, while the quota allows.
    pub(super) fn resume_held_sends(&mut self) {
        while self.producers.any_held {
            let holding = self.producers.connected.iter().filter(|(_, producer)| !producer.held.is_empty());
            let keys: Vec<u64> = holding.map(|(&key, _)| key).collect();
            self.producers.any_held = !keys.is_empty();
            if keys.into_iter().filter(|&key| self.resume_one(key)).count() == 0 {
                return;
            }
        }
    }

    fn resume_one(&mut self, key: u64) -> bool {
        let Some(send) = self.producers.connected.get_mut(&key).and_then(|producer| producer.held.pop_front()) else {
            return false;
        };
        let parsed =
            send.entry.clone().and_then(|bytes| Ok((bytes.clone(), Entry::parse(bytes).map_err(Refusal::invalid)?)));
        let entry = parsed.as_ref().map(|(bytes, entry)| (bytes.clone(), &entry.metadata)).map_err(Refusal::clone);
        let taken = self.try_publish(key, &Sent { command: &send.command, entry });
        if let Some(producer) = self.producers.connected.get_mut(&key) {
            if taken {
                let cost = HELD_OVERHEAD_BYTES + send.entry.map_or(0, |bytes| bytes.len() as u64);
                producer.held_bytes.set(producer.held_bytes.bytes() - cost);
            } else {
                producer.held.push_front(send);
            }
        }
        taken
    }

    /// Makes durable entries part of the topic.
    pub(super) fn admit(&mut self, mut arrived: Arrived) {
        let Some(last) = arrived.all.last() else { return };
        self.inflow.entries_added += arrived.size.entries;
        self.inflow.bytes -= arrived.size.bytes;
        self.inflow.delayed_bytes -= arrived.delayed_size.bytes;
        if self.deleted {
            return self.pipeline.writer.release(&arrived.all);
        }
        arrived.all.optimize();
        let content = &mut self.content;
        let rolled_over = content.end.ledger != last.ledger;
        content.stored |= &arrived.all;
        content.size += arrived.size;
        content.end = last.next();
        content.later_chunks |= &arrived.later_chunks;
        content.with_own_ttl |= &arrived.with_own_ttl;
        content.addressed |= &arrived.addressed;
        content.schedule.add(&arrived.delayed, arrived.delayed_size);
        if rolled_over {
            content.stored.optimize();
            content.schedule.compress();
        }
        let fragments = self.letters.add(content, &arrived.letters);
        self.totals.published.add(content.now, arrived.size.weight, arrived.size.bytes);
        self.subscriptions.values_mut().for_each(|subscription| subscription.admit(content, &arrived, rolled_over));
        self.remove_whole_letters(&fragments);
        self.retention.reconsider(&arrived.all);
        self.sweep.wanted = true;
    }
}
