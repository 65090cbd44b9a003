//! Sending entries to consumers. Who gets an entry is decided from its tags; only then is its
//! payload needed, from the tail cache or from a read.

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{ReadError, Row, Tags};

use super::read_ahead::DUE_LEAD_MS;
use super::routing::{Route, slot_of};
use super::{Consumer, Dispatcher, Progress, Subscription};
use crate::clock::Deadline;
use crate::outbox::DELIVERY_BYTES_MAX;
use crate::storage::{Entries, RowExt, tags};
use crate::topic::content::Content;
use crate::topic::{Chore, Purpose};
use crate::wire::commands::{self, MessageId};

const ENTRIES_PER_ROUND: usize = 256;
/// After this many rounds the topic's lock is given up, and delivery goes on at the next turn.
const ROUNDS_MAX: usize = 4;
const READ_RETRY_MS: u64 = 1000;

/// What a delivery found that the subscription has to act on.
#[derive(Default)]
struct Outcome {
    expired: PositionSet,
    /// Entries that no consumer will ever want.
    unwanted: PositionSet,
    read: Vec<Row>,
    purpose: Purpose,
    messages: u64,
    bytes: u64,
    early: u64,
}

impl Subscription {
    pub(super) fn deliver(&mut self, content: &Content, chores: &mut Vec<Chore>, deadline: &mut Deadline) {
        let Some(dispatcher) = &mut self.dispatcher else { return };
        let again = dispatcher.fetch_returned(content);
        let outcome = dispatcher.deliver(content, &mut self.progress, deadline);
        let timeout = self.progress.letter_policy.as_ref().and_then(|policy| policy.ack_timeout_ms);
        dispatcher
            .consumers
            .iter()
            .for_each(|consumer| deadline.at_steady(content.now, consumer.timer.next_overdue(timeout)));
        deadline.at_steady(content.now, self.progress.suspects.next_widening());
        for (rows, purpose) in [(outcome.read, outcome.purpose), (again, Purpose::Redelivery)] {
            chores.extend((!rows.is_empty()).then(|| Chore::Read { subscription: self.name.clone(), rows, purpose }));
        }
        if outcome.bytes > 0 {
            self.counts.delivered.add(content.now, outcome.messages, outcome.bytes);
            self.counts.last_delivered = content.now.wall;
        }
        if outcome.early > 0 && self.counts.early == 0 && self.is_durable() && self.is_ordered() {
            tracing::warn!(subscription = ?self.name, "delayed messages go at once to Exclusive and Failover subscriptions; the policy allSubscriptionTypes holds them back");
        }
        self.counts.early += outcome.early;
        if !outcome.expired.is_empty() {
            self.expire(content, &self.cursor().unacknowledged(&content.whole_messages(&outcome.expired)));
        }
        self.acknowledge(content, &outcome.unwanted);
    }

    pub fn finish_reading(
        &mut self,
        content: &Content,
        purpose: Purpose,
        rows: &[Row],
        payloads: Vec<Result<Bytes, ReadError>>,
    ) {
        let Some(dispatcher) = &mut self.dispatcher else { return };
        let (mut read, mut damaged) = (Vec::with_capacity(rows.len()), PositionSet::default());
        for (row, payload) in
            rows.iter().zip(payloads).filter(|(row, _)| !self.progress.cursor.is_acknowledged(row.at()))
        {
            match payload {
                Ok(payload) => read.push((row.at(), payload)),
                Err(ReadError::Corrupt(_) | ReadError::Released) => _ = damaged.insert(row.at()),
                Err(ReadError::Unavailable(error)) => {
                    if std::mem::replace(&mut dispatcher.paused_until, content.now.steady + READ_RETRY_MS)
                        <= content.now.steady
                    {
                        tracing::warn!(subscription = ?self.name, "{error}");
                    }
                }
            }
        }
        dispatcher.read_ahead.finish(content, purpose, read);
        if purpose == Purpose::Redelivery {
            dispatcher.fetched(&rows.iter().map(RowExt::at).collect());
        }
        let damaged = (&damaged & &content.stored) - &dispatcher.held();
        dispatcher.remove(content, &self.progress.cursor, &damaged, None);
        dispatcher.unreadable |= &damaged;
    }

    /// Sends a message that is stored nowhere, if a consumer can take it now.
    pub fn offer(&mut self, content: &Content, position: Position, tags: &Tags, entry: &Bytes) {
        let Some(dispatcher) = &mut self.dispatcher else { return };
        let gate = dispatcher.gate(content, &self.progress);
        let Route::To(index) =
            dispatcher.router.route(slot_of(tags), &dispatcher.consumers, &|consumer| gate.is_listening(consumer))
        else {
            return self.counts.dropped += tags[tags::MESSAGES];
        };
        let (consumer, messages) = (&mut dispatcher.consumers[index], tags[tags::MESSAGES].max(1));
        consumer.link.peer.outbox.send_with(&message(content, consumer, position), entry);
        consumer.permits -= messages as i64;
        consumer.delivered.add(content.now, messages, entry.len() as u64);
        self.counts.delivered.add(content.now, messages, entry.len() as u64);
    }
}

fn message(content: &Content, consumer: &Consumer, position: Position) -> commands::Message {
    let id = MessageId { partition: content.partition.map(|index| index as i32), ..position.into() };
    commands::Message { consumer_id: consumer.link.id, id, epoch: consumer.epoch, ..commands::Message::default() }
}

impl Dispatcher {
    fn deliver(&mut self, content: &Content, progress: &mut Progress, deadline: &mut Deadline) -> Outcome {
        let (now, mut outcome) = (content.now, Outcome::default());
        self.router.announce(&mut self.consumers);
        self.read_ahead.drop_unused(content, deadline);
        if self.paused_until > now.steady {
            deadline.at_steady(now, self.paused_until);
            return outcome;
        }
        // In order, nothing may pass a message that is to be tried again.
        if self.kind.is_ordered() && !progress.failures.resting.is_empty() {
            return outcome;
        }
        let (mut rounds, mut was_sent) = (0, None);
        while self.round(content, progress, &mut outcome, &mut was_sent) {
            rounds += 1;
            if rounds == ROUNDS_MAX {
                content.waker.wake_by_ref();
                break;
            }
        }
        self.due.fill(&content.schedule.times, now.wall + DUE_LEAD_MS);
        deadline.at_wall(self.due.soonest_after((now.wall, Position::MAX)).next().map(|key| key.0));
        if outcome.read.is_empty() && self.consumers.iter().any(|consumer| consumer.permits > 0) {
            outcome.read = self.read_ahead.before_due(content, &self.due, deadline);
            outcome.purpose = Purpose::Due;
        }
        if outcome.read.is_empty() {
            (outcome.read, outcome.purpose) = (self.read_ahead.continue_stream(content, &self.ready), Purpose::Backlog);
        }
        outcome
    }

    /// The next entries to deliver: those that are due, then those that are ready.
    fn upcoming(&self, wall: u64) -> impl Iterator<Item = Position> {
        // In order, a due entry must not pass a ready one: acknowledging it would cover that one.
        let first_ready = self.ready.first().filter(|_| self.kind.is_ordered()).unwrap_or(Position::MAX);
        let due = move || self.due.soonest().take_while(move |key| key.0 <= wall).map(|key| key.1);
        let held_back = due().take(ENTRIES_PER_ROUND).find(|&position| position > first_ready).unwrap_or(Position::MAX);
        due()
            .take_while(move |&position| position < first_ready)
            .chain(self.ready.iter().take_while(move |&position| position < held_back))
    }

    /// Handles some entries, and returns whether another round may get further.
    fn round(
        &mut self,
        content: &Content,
        progress: &mut Progress,
        outcome: &mut Outcome,
        was_sent: &mut Option<bool>,
    ) -> bool {
        let (gate, mut room, (messages, bytes)) = (self.gate(content, progress), 0, self.last_sent);
        for consumer in self.consumers.iter_mut().filter(|consumer| consumer.permits > 0) {
            let continues = !content.later_chunks.is_empty() && gate.is_listening(consumer);
            if continues || gate.admits(consumer, None, false) {
                room += (consumer.permits as usize / messages as usize).min(DELIVERY_BYTES_MAX / bytes) + 1;
                if *was_sent != Some(false) {
                    let unparked: PositionSet = consumer.parked.iter().take(ENTRIES_PER_ROUND).collect();
                    consumer.parked -= &unparked;
                    self.ready |= &unparked;
                    let keys: Vec<_> = consumer.parked_due.soonest().take(ENTRIES_PER_ROUND).collect();
                    consumer.parked_due.remove(&keys.iter().map(|key| key.1).collect());
                    consumer.parked_due.fill(&content.schedule.times, 0);
                    keys.into_iter().for_each(|key| self.due.insert(key));
                }
            }
        }
        if room == 0 {
            return false;
        }
        let wanted = if *was_sent == Some(false) { usize::MAX } else { room };
        self.due.fill(&content.schedule.times, 0);
        let positions: Vec<Position> = self.upcoming(content.now.wall).take(wanted.min(ENTRIES_PER_ROUND)).collect();
        if positions.is_empty() {
            return false;
        }
        let rows = content.rows_at(positions.iter().copied());
        let (mut handled, sent_before) = (PositionSet::default(), outcome.bytes);
        let mut not_due = Vec::new();
        let mut stopped = rows.is_empty();
        for (row, cached) in rows.iter().zip(content.store().cached(&rows)) {
            let (position, due) = (row.at(), content.schedule.times.due(row));
            if self.delays && due > content.now.wall {
                not_due.push((due, position));
            } else if progress.durable && content.is_expired(row) {
                outcome.expired.insert(position);
            } else if self.delays && due > 0 && self.is_overtaken(progress, position) {
                progress.overtaken.insert(position);
            } else if !self.place(content, progress, row, cached, outcome) {
                stopped = true;
                break;
            }
            handled.insert(position);
        }
        self.ready -= &handled;
        self.due.remove(&handled);
        not_due.into_iter().for_each(|key| self.due.insert(key));
        if let Some(missed) = self.missed.take() {
            let is_due = self.due.members().contains(missed);
            let upcoming: Vec<Position> =
                if is_due { self.upcoming(content.now.wall).take(8 * ENTRIES_PER_ROUND).collect() } else { Vec::new() };
            let rows = self.read_ahead.after_miss(
                content,
                missed,
                upcoming.into_iter().chain(self.ready.iter_from(missed).take_while(|_| !is_due)),
                is_due,
            );
            (outcome.read, outcome.purpose) = (rows, if is_due { Purpose::Due } else { Purpose::Backlog });
        }
        if !content.later_chunks.is_empty() && outcome.bytes > sent_before {
            self.unblock(content);
        }
        *was_sent = Some(outcome.bytes > sent_before);
        !stopped
    }

    /// A client that acknowledges cumulatively drops whatever is below its last acknowledgement,
    /// which may be of anything that it has been sent.
    fn is_overtaken(&self, progress: &Progress, position: Position) -> bool {
        let is_cumulative = self.kind.is_ordered() && progress.overtaken_below > Position::MIN;
        let is_first_delivery = self.due.members().contains(position);
        is_cumulative && (position < progress.overtaken_below || is_first_delivery && position < self.highest_sent)
    }

    /// Sends an entry or sets it aside. Returns `false` if it, and all after it, must wait.
    fn place(
        &mut self,
        content: &Content,
        progress: &mut Progress,
        row: &Row,
        cached: Option<Bytes>,
        outcome: &mut Outcome,
    ) -> bool {
        let (position, failure) = (row.at(), progress.failures.get(row.at()));
        let is_last_attempt = failure
            .zip(progress.letter_policy.as_ref())
            .is_some_and(|(failure, policy)| failure.count >= policy.max_redeliver_count);
        let (gate, alone) = (self.gate(content, progress), is_last_attempt && self.kind.is_ordered());
        let due_key = self.due.members().contains(position).then(|| (content.schedule.times.due(row), position));
        let route = if tags::is_later_chunk(&row.tags) {
            self.route_later_chunk(content, row, &gate, |first| {
                outcome.expired.contains(first) || outcome.unwanted.contains(first)
            })
        } else {
            let is_next = |consumer: &Consumer| match due_key {
                Some(key) => consumer.parked_due.soonest().next().is_none_or(|parked| key < parked),
                None => consumer.parked.first().is_none_or(|parked| position < parked),
            };
            let admits = |consumer: &Consumer| gate.admits(consumer, Some(position), alone) && is_next(consumer);
            match self.router.route(slot_of(&row.tags), &self.consumers, &admits) {
                // Chunks of a message already begun may lie behind this entry, and must get through.
                Route::Wait if self.is_within_chunks(content, position, &gate) => Route::Blocked,
                route => route,
            }
        };
        match route {
            Route::Wait => return false,
            Route::Unwanted => _ = outcome.unwanted.insert(position),
            Route::Blocked => _ = self.blocked.insert(position),
            Route::Behind(index) => match due_key.filter(|_| !tags::is_later_chunk(&row.tags)) {
                Some(key) => self.consumers[index].parked_due.insert(key),
                None => _ = self.consumers[index].parked.insert(position),
            },
            Route::To(index) => {
                let Some(entry) = self.read_ahead.take(content, position).or(cached) else {
                    self.missed = Some(position);
                    return false;
                };
                self.send(content, progress, index, row, &entry, outcome);
                if due_key.is_some() && position < self.highest_sent && self.kind.is_ordered() {
                    self.sent_late.insert(position);
                }
                self.highest_sent = self.highest_sent.max(position);
                if alone {
                    self.consumers[index].alone.get_or_insert(position);
                }
            }
        }
        true
    }

    fn send(
        &mut self,
        content: &Content,
        progress: &mut Progress,
        index: usize,
        row: &Row,
        entry: &Bytes,
        outcome: &mut Outcome,
    ) {
        let (consumer, position, now) = (&mut self.consumers[index], row.at(), content.now);
        let mut open = progress.cursor.batches().get(&position).cloned();
        let unacknowledged = open.as_ref().map_or(row.tags[tags::MESSAGES], |open| open.remaining().into());
        if let Some(kept) = content.compaction.kept_in_batch(position).filter(|_| consumer.reads_compacted) {
            open.get_or_insert_with(|| kept.clone()).intersect(kept);
        }
        let messages = open.as_ref().map_or(row.messages(), |open| open.remaining());
        if messages == 0 {
            outcome.unwanted.insert(position);
            return;
        }
        let failure = progress.failures.get(position);
        // On Exclusive and Failover Pulsar counts nothing, so a client's own dead-letter policy never
        // acts there. Shown a count, that client would hide the message and ask for it for ever.
        let shows_count = !self.kind.is_ordered() || progress.letter_policy.is_some();
        let command = commands::Message {
            redelivery_count: failure.filter(|_| shows_count).map(|failure| failure.count),
            ack_set: open.map(|open| open.words().to_vec()).unwrap_or_default(),
            ..message(content, consumer, position)
        };
        consumer.link.peer.outbox.send_with(&command, entry);
        let is_free =
            consumer.free_entry.take() == Some(position) && row.tags[tags::BATCH] == 0 && consumer.permits == 1;
        consumer.permits -= if is_free { 0 } else { i64::from(messages) };
        consumer.held.insert(position);
        consumer.last_delivered = now.wall;
        consumer.held_messages += unacknowledged;
        consumer.delivered.add(now, messages.into(), entry.len() as u64);
        if progress.letter_policy.as_ref().is_some_and(|policy| policy.ack_timeout_ms.is_some()) {
            consumer.timer.sent(position, now);
        }
        progress.suspects.sent(now);
        self.last_sent = (messages, entry.len().max(1));
        (outcome.messages, outcome.bytes) =
            (outcome.messages + u64::from(messages), outcome.bytes + entry.len() as u64);
        match content.schedule.times.due(row) {
            due if due > now.wall => outcome.early += u64::from(messages),
            due if due >= consumer.since && failure.is_none() => {
                content.services.lateness.record((now.wall - due) * 1000)
            }
            _ => {}
        }
    }
}
