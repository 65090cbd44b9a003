//! One run of sending entries to consumers. Who gets an entry is decided from its tags; only then is
//! its payload needed, from the tail cache or from a read.

use bytes::Bytes;
use cursor::{AckSet, Cursor, Position, PositionSet};

use super::consumer::Consumer;
use super::dispatcher::Dispatcher;
use super::read_ahead::{DUE_LEAD_MS, MISSED_DUE_ENTRIES};
use super::routing::{Route, slot_of};
use crate::model::ids::{LinkId, SubscriptionId};
use crate::model::tags;
use crate::model::time::{Deadline, Wall};
use crate::topic::context::Row;
use crate::topic::effect::{Delivery, Effect, Effects, ReadPurpose};
use crate::topic::policy::dead_letter::DeadLettering;
use crate::topic::policy::delay::{DueKey, Overtaken};
use crate::topic::policy::rate::DispatchThrottles;
use crate::topic::policy::ttl;
use crate::topic::view::View;

const ENTRIES_PER_ROUND: usize = 256;
/// A run ends after this much, and the topic gets to its other work before the next.
const ROUNDS_MAX: usize = 4;
const BYTES_MAX: usize = 1 << 20;

/// Why a payload was not read.
#[derive(Debug)]
pub enum Unread {
    /// It is damaged, or gone.
    Lost,
    /// Another attempt may succeed.
    Unavailable(String),
}

/// What a run found that its subscription has to act on.
#[derive(Default)]
pub struct Outcome {
    pub expired: PositionSet,
    /// Entries that no consumer will ever want.
    pub unwanted: PositionSet,
    pub messages: u64,
    pub bytes: usize,
    /// Delayed messages that were sent before their time, as their subscription type asks.
    pub early: u64,
    pub is_throttled: bool,
}

/// What became of an entry, or of a round.
#[derive(PartialEq)]
enum Progress {
    GoOn,
    /// Until something happens.
    Stop,
    /// Until the effects so far have been performed.
    Pause,
}

pub struct Run<'a> {
    pub view: &'a View<'a>,
    pub subscription: SubscriptionId,
    pub is_durable: bool,
    pub dispatcher: &'a mut Dispatcher,
    pub cursor: &'a Cursor,
    pub lettering: &'a mut DeadLettering,
    pub overtaken: &'a mut Overtaken,
    pub throttles: DispatchThrottles<'a>,
    pub effects: &'a mut Effects,
    pub outcome: Outcome,
}

impl Run<'_> {
    pub fn deliver(mut self, deadline: &mut Deadline) -> Outcome {
        let (view, now) = (self.view, self.view.now);
        let Dispatcher { queue, read_ahead, consumers, was_cut_short, .. } = &mut *self.dispatcher;
        if !queue.returned.is_empty() && !read_ahead.read_returned(view, &queue.returned, self.effects) {
            queue.ready |= &std::mem::take(&mut queue.returned);
        }
        read_ahead.drop_unused(view, deadline);
        if !std::mem::take(was_cut_short) {
            consumers.retry_restricted();
        }
        if self.dispatcher.paused_until > now.steady {
            deadline.at_steady(now, self.dispatcher.paused_until);
            return self.outcome;
        }
        // In order, nothing may pass a message that is to be tried again.
        let is_held_up = self.dispatcher.kind.is_ordered() && !self.lettering.failures.backing_off().is_empty();
        if is_held_up || self.dispatcher.waits_for_index || self.waits_for_a_transaction() {
            return self.outcome;
        }

        let (mut progress, mut wanted) = (Progress::GoOn, self.entries_wanted());
        for _ in 0..ROUNDS_MAX {
            let sent_before = self.outcome.bytes;
            progress = self.round(wanted);
            if progress != Progress::GoOn {
                break;
            }
            // A round that sent nothing is searching for something to send.
            wanted = if self.outcome.bytes > sent_before { self.entries_wanted() } else { ENTRIES_PER_ROUND };
        }
        self.dispatcher.was_cut_short = progress != Progress::Stop;
        self.outcome.is_throttled = self.throttles.has_stopped;
        deadline.at_steady(now, self.throttles.retry_at);

        let Dispatcher { queue, read_ahead, consumers, .. } = &mut *self.dispatcher;
        queue.due.fill(view.index, view.schedule.times(), now.wall + DUE_LEAD_MS);
        deadline.at_wall(queue.due.soonest_after((now.wall, Position::MAX)).next().map(|(due, _)| due));
        if !consumers.ready().is_empty() {
            read_ahead.read_before_due(view, &queue.due, self.effects, deadline);
        }
        read_ahead.continue_stream(view, &queue.ready, self.effects);
        self.outcome
    }

    /// Whether a transaction has cumulatively acknowledged entries that no consumer has any more. If it aborts they come
    /// again, and an acknowledgement of anything that had passed them would cover them unseen.
    fn waits_for_a_transaction(&self) -> bool {
        self.view.transactions.claims_on(self.subscription).is_some_and(|claims| {
            let unheld = self.cursor.unacknowledged(claims.cumulative()) - self.dispatcher.consumers.held();
            !(&unheld & self.view.stored()).is_empty()
        })
    }

    /// What transactions have left of an entry, if they have anything of its message.
    fn unclaimed(&self, row: &Row) -> Option<AckSet> {
        let claims = self.view.transactions.claims_on(self.subscription)?;
        let open = || self.cursor.batches().get(&row.position).cloned().unwrap_or_else(|| AckSet::full(row.messages()));
        claims.touch(self.view.chunks(), row.position).then(|| claims.unclaimed(row.position, open()))
    }

    /// A guess at how many entries the consumers can take, since looking up more would be wasted.
    fn entries_wanted(&self) -> usize {
        let (consumers, (messages, bytes)) = (&self.dispatcher.consumers, self.dispatcher.last_sent);
        let permits = consumers.ready().first().map_or(0, |&(_, link)| consumers.get(link).permits as usize);
        let by_permits = (permits / messages as usize + 1).saturating_mul(consumers.ready().len().max(1));
        by_permits.min(BYTES_MAX / bytes + 1).min(ENTRIES_PER_ROUND)
    }

    /// Whether anyone can take an entry other than the rest of a chunked message.
    fn has_taker(&self) -> bool {
        let consumers = &self.dispatcher.consumers;
        let outstanding = || consumers.held_messages() + self.lettering.failures.backing_off().len();
        let is_anyone_ready = match self.dispatcher.router.active() {
            Some(active) => consumers.get(active).is_listed_as_ready,
            None => !consumers.ready().is_empty(),
        };
        is_anyone_ready && consumers.limits().per_subscription.is_none_or(|most| outstanding() < most)
    }

    fn round(&mut self, wanted: usize) -> Progress {
        let view = self.view;
        if !(self.has_taker() || self.dispatcher.consumers.may_want_chunks()) {
            return Progress::Stop;
        }
        let Dispatcher { queue, consumers, kind, .. } = &mut *self.dispatcher;
        let (unparked, unparked_due) = consumers.unpark_some(view, ENTRIES_PER_ROUND);
        let wanted = wanted.max(unparked.len() as usize + unparked_due.len());
        queue.ready |= &unparked;
        for key in unparked_due {
            queue.due.insert(key);
        }
        queue.due.fill(view.index, view.schedule.times(), Wall(0));
        let positions = queue.upcoming(view.now.wall, kind.is_ordered(), wanted);
        let (Some(&first), Some(&last)) = (positions.first(), positions.last()) else { return Progress::Stop };
        if let Some(position) = [first, last].into_iter().find(|&position| !view.index.is_loaded(position)) {
            self.dispatcher.waits_for_index = true;
            self.effects.push(Effect::LoadIndex { subscription: self.subscription, position });
            return Progress::Stop;
        }

        let rows = view.index.rows_to_deliver(&positions);
        let (mut handled, mut not_due, sent_before) = (Vec::with_capacity(rows.len()), Vec::new(), self.outcome.bytes);
        let mut progress = if rows.is_empty() { Progress::Stop } else { Progress::GoOn };
        for (row, cached) in rows {
            let due = view.schedule.times().due(&row);
            if self.dispatcher.queue.holds_back && due > view.now.wall {
                not_due.push((due, row.position));
            } else {
                progress = self.place(&row, due, cached);
                if progress != Progress::GoOn {
                    break;
                }
            }
            handled.push(row.position);
        }
        let (queue, handled) = (&mut self.dispatcher.queue, PositionSet::from_iter(handled));
        queue.ready -= &handled;
        queue.due.remove(&handled);
        for key in not_due {
            queue.due.insert(key);
        }
        if self.outcome.bytes > sent_before && !view.chunks().is_empty() && !queue.blocked.is_empty() {
            queue.unblock_all(view);
            return Progress::Pause;
        }
        progress
    }

    /// Sends an entry whose time has come, or sets it aside.
    fn place(&mut self, row: &Row, due: Wall, cached: Option<Bytes>) -> Progress {
        let (position, is_expired) = (row.position, self.is_durable && ttl::is_expired(self.view, row));
        if self.unclaimed(row).is_some_and(|unclaimed| unclaimed.remaining() == 0 || is_expired) {
            self.dispatcher.queue.claimed.insert(position);
            return Progress::GoOn;
        }
        let dispatcher = &*self.dispatcher;
        if is_expired {
            self.outcome.expired.insert(position);
            return Progress::GoOn;
        }
        let is_ordered = dispatcher.kind.is_ordered();
        let due_key = (due > Wall(0) && dispatcher.queue.due.members().contains(position)).then_some((due, position));
        let is_delayed_in_order = is_ordered && dispatcher.queue.holds_back && due > Wall(0);
        if is_delayed_in_order && self.overtaken.would_be_dropped(position, due_key.is_some(), dispatcher.highest_sent)
        {
            self.overtaken.entries.insert(position);
            return Progress::GoOn;
        }
        let must_be_alone = is_ordered && self.lettering.is_last_attempt(position);
        let is_later_chunk = tags::is_later_chunk(&row.tags);
        loop {
            let route =
                if is_later_chunk { self.route_later_chunk(position) } else { self.route(row, due_key, must_be_alone) };
            match route {
                Route::Wait => return Progress::Stop,
                Route::Unwanted => _ = self.outcome.unwanted.insert(position),
                Route::Blocked => _ = self.dispatcher.queue.blocked.insert(position),
                Route::Behind(link) => {
                    let (due_key, consumer) =
                        (due_key.filter(|_| !is_later_chunk), self.dispatcher.consumers.get(link));
                    let is_in_line = consumer.is_listening() && !consumer.is_next(position, due_key);
                    self.dispatcher.consumers.park(link, position, due_key, is_in_line);
                }
                Route::To(_) if !self.throttles.allow(self.view.now.steady) => return Progress::Stop,
                Route::To(link) => match self.view.host.room(link) {
                    0 => {
                        self.dispatcher.consumers.change(link, |consumer| consumer.is_stalled = true);
                        self.effects.push(Effect::AwaitRoom(link));
                        continue;
                    }
                    // What this run has sent is not in any connection's count yet.
                    room if self.outcome.bytes >= room.min(BYTES_MAX) => return Progress::Pause,
                    _ => return self.send_if_read(link, row, cached, due_key, must_be_alone),
                },
            }
            return Progress::GoOn;
        }
    }

    fn route(&mut self, row: &Row, due_key: Option<DueKey>, must_be_alone: bool) -> Route {
        let (position, chunks) = (row.position, self.view.chunks());
        let mut route = Route::Wait;
        if self.has_taker() {
            let suspects = &self.lettering.suspects;
            let can_take = |consumer: &Consumer| {
                (!must_be_alone || consumer.held.is_empty())
                    && consumer.is_next(position, due_key)
                    && suspects.allow(Some(position), &consumer.held, || chunks.count_once(&consumer.held))
            };
            route = self.dispatcher.router.route(position, slot_of(&row.tags), &self.dispatcher.consumers, &can_take);
        }
        // Chunks of a message already begun may lie behind this entry, and must get through.
        if route == Route::Wait && self.is_within_chunks(position) { Route::Blocked } else { route }
    }

    /// Whether a listening consumer holds the start of a chunked message that goes on after `position`.
    fn is_within_chunks(&self, position: Position) -> bool {
        let (chunks, Dispatcher { kind, queue, consumers, .. }) = (self.view.chunks(), &*self.dispatcher);
        if kind.is_ordered() || !consumers.may_want_chunks() {
            return false;
        }
        let next = chunks.later().iter_from(position).find(|&chunk| queue.ready.contains(chunk));
        let holder = next.and_then(|next| consumers.holder_of_first_chunk(chunks.first(next)?));
        holder.is_some_and(Consumer::is_listening)
    }

    /// A chunk goes where the first chunk of its message went, and nowhere if that one is gone.
    fn route_later_chunk(&self, position: Position) -> Route {
        let (chunks, outcome) = (self.view.chunks(), &self.outcome);
        let is_gone = |first| {
            self.cursor.is_acknowledged(first) || outcome.expired.contains(first) || outcome.unwanted.contains(first)
        };
        let Some(first) = chunks.first(position).filter(|&first| !is_gone(first)) else { return Route::Unwanted };
        let Some(holder) = self.dispatcher.consumers.holder_of_first_chunk(first) else { return Route::Blocked };
        let unreadable = &self.dispatcher.queue.unreadable;
        let is_done =
            |chunk| holder.held.contains(chunk) || self.cursor.is_acknowledged(chunk) || unreadable.contains(chunk);
        let is_next = chunks.previous(position).is_none_or(is_done);
        match holder.link() {
            link if holder.is_listening() && is_next => Route::To(link),
            _ if self.dispatcher.kind.is_ordered() => Route::Wait,
            link => Route::Behind(link),
        }
    }

    fn send_if_read(
        &mut self,
        link: LinkId,
        row: &Row,
        cached: Option<Bytes>,
        due_key: Option<DueKey>,
        is_alone: bool,
    ) -> Progress {
        let (view, position, dispatcher) = (self.view, row.position, &mut *self.dispatcher);
        if let Some(payload) = dispatcher.read_ahead.take(view, position).or(cached) {
            self.send(link, row, payload, due_key.is_some(), is_alone);
            return Progress::GoOn;
        }
        let Dispatcher { queue, read_ahead, kind, .. } = dispatcher;
        if due_key.is_some() {
            let upcoming = queue.upcoming(view.now.wall, kind.is_ordered(), MISSED_DUE_ENTRIES);
            let unsent = upcoming.into_iter().skip_while(|&other| other != position);
            read_ahead.read_missed(view, position, unsent, ReadPurpose::Due, self.effects);
        } else {
            read_ahead.read_missed(view, position, queue.ready.iter_from(position), ReadPurpose::Backlog, self.effects);
        }
        Progress::Stop
    }

    fn send(&mut self, link: LinkId, row: &Row, payload: Bytes, was_held_back: bool, is_alone: bool) {
        let unclaimed = self.unclaimed(row).filter(|unclaimed| unclaimed.remaining() < row.messages());
        let (view, position, dispatcher) = (self.view, row.position, &mut *self.dispatcher);
        let (consumer, now, is_ordered) = (dispatcher.consumers.get(link), view.now, dispatcher.kind.is_ordered());
        let open = self.cursor.batches().get(&position).cloned();
        let unacknowledged = open.as_ref().map_or(row.tags[tags::MESSAGES], |open| open.remaining().into());
        let (is_claimed, mut open) = (unclaimed.is_some(), unclaimed.or(open));
        if let Some(kept) = view.compaction.kept_in_batch(position).filter(|_| consumer.info.reads_compacted) {
            open.get_or_insert_with(|| kept.clone()).intersect(kept);
        }
        let (messages, bytes) = (open.as_ref().map_or(row.messages(), |open| open.remaining()), payload.len());
        if messages == 0 {
            if is_claimed { &mut dispatcher.queue.claimed } else { &mut self.outcome.unwanted }.insert(position);
            return;
        }

        let (failure, due) = (self.lettering.failures.get(position), view.schedule.times().due(row));
        // On Exclusive and Failover Pulsar counts nothing, so a client's own dead-letter policy never
        // acts there. Shown a count, that client would hide the message and ask for it for ever.
        let shows_count = !is_ordered || self.lettering.policy().is_some();
        let is_on_time = (consumer.since..=now.wall).contains(&due) && failure.is_none();
        self.effects.push(Effect::Deliver(Delivery {
            consumer: link,
            position,
            payload,
            redelivery_count: failure.filter(|_| shows_count).map(|failure| failure.count),
            open,
            epoch: consumer.info.epoch,
            lateness_ms: is_on_time.then(|| now.wall.since(due)),
        }));

        dispatcher.consumers.hand_over(view, link, position, unacknowledged, |consumer| {
            let is_first = consumer.free_entry.take() == Some(position);
            if !(is_first && row.tags[tags::BATCH] == 0 && consumer.permits == 1) {
                consumer.permits -= i64::from(messages);
            }
            if is_alone {
                consumer.alone.get_or_insert(position);
            }
            consumer.last_delivered = now.wall;
            consumer.delivered.add(now, messages.into(), bytes as u64);
        });
        dispatcher.router.sent(position, slot_of(&row.tags), link);
        if was_held_back && is_ordered && position < dispatcher.highest_sent {
            dispatcher.sent_late.insert(position);
        }
        dispatcher.highest_sent = dispatcher.highest_sent.max(position);
        dispatcher.last_sent = (messages, bytes.max(1));
        self.lettering.suspects.sent(now);
        self.throttles.take(now.steady, messages.into(), bytes as u64);
        self.outcome.messages += u64::from(messages);
        self.outcome.bytes += bytes;
        if due > now.wall {
            self.outcome.early += u64::from(messages);
        }
    }
}
