//! Gives a topic its events, and performs its effects.

use std::sync::Arc;
use std::time::Duration;

use cursor::Position;
use tokio::time::Instant;

use super::background::Background;
use super::budget::Share;
use super::clock::Alarm;
use super::links::{Links, encode_reply};
use super::peer::{Link, Peer, Unflushed};
use super::pipeline::{Journals, Pipeline};
use super::services::Services;
use super::storage::imports::{ImportMark, Imports};
use super::storage::marks::TransferMarks;
use super::storage::records::{Changes, subscription_key};
use super::storage::writer::Writer;
use super::traffic::Traffic;
use super::wakeup::{Completion, Wakeup};
use crate::model::ids::{LinkId, ShardId, SubscriptionId, TopicId};
use crate::model::message::{NewEntry, Publish, Sequence};
use crate::model::name::TopicName;
use crate::model::policy::TopicPolicy;
use crate::model::records::{SubscriptionRecord, TopicRecord};
use crate::model::refusal::Result;
use crate::model::time::Now;
use crate::topic::{
    Context, Effect, Host, Inspection, JournalId, JournalWrite, Label, ProducerRequest, Recovered, Reply,
    SubscribeRequest, Topic,
};
use crate::wire::frame::{self, Command};

/// After this long, or so many steps, a turn ends and the topic's lane goes on with the rest.
const TURN_TIME: Duration = Duration::from_micros(500);
const STEPS_PER_TURN: usize = 256;
/// Effects beyond this many are not worth keeping room for.
const EFFECTS_KEPT: usize = 8;

/// All that a start has found of a topic, or that a new one begins with.
pub struct Stored {
    pub name: TopicName,
    pub record: TopicRecord,
    pub recovered: Recovered,
    pub journals: Journals,
}

/// What a turn works on after its event.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// A client's turn must not be held up by a sweep.
    WhatClientsWaitFor,
    Everything,
}

/// What the topic sees of the world.
struct Surroundings {
    services: Arc<Services>,
    links: Links,
    held_sends: Share,
    now: Now,
}

impl Surroundings {
    fn context(&self, log_end: Position) -> Context<'_> {
        Context { now: self.now, log_end, index: &self.services.index, host: self }
    }
}

impl Host for Surroundings {
    fn new_subscription_id(&self) -> SubscriptionId {
        SubscriptionId(self.services.new_id())
    }

    fn has_bucket(&self) -> bool {
        self.services.store.bucket().is_some()
    }

    fn is_disk_full(&self) -> bool {
        self.services.store.is_full()
    }

    fn room(&self, consumer: LinkId) -> usize {
        self.links.get(consumer).peer.outbox.room()
    }

    fn room_for_reads(&self) -> u64 {
        self.services.memory.room_for_payloads()
    }

    fn room_for_held_sends(&self) -> u64 {
        self.held_sends.most()
    }
}

pub struct Driver {
    name: TopicName,
    id: TopicId,
    topic: Topic,
    surroundings: Surroundings,
    pipeline: Pipeline,
    marks: TransferMarks,
    imports: Imports,
    /// `None` until it has written or delivered something.
    traffic: Option<Box<Traffic>>,
    background: Background,
    alarm: Alarm,
    grace: Share,
    unflushed: Unflushed,
}

impl Driver {
    pub(super) fn new(services: &Arc<Services>, stored: Stored, policy: TopicPolicy, wakeup: Arc<Wakeup>) -> Driver {
        let Stored { name, record, mut recovered, journals } = stored;
        let marks = TransferMarks::recover(recovered.journals.remove(&JournalId::TransferMarks));
        let imports = Imports::recover(recovered.journals.remove(&JournalId::Imports));
        let (id, end) = (record.id, recovered.entries.last().map_or(Position::MIN, Position::next));
        let surroundings = Surroundings {
            services: services.clone(),
            links: Links::new(&name, services.clone()),
            held_sends: services.memory.held_sends(),
            now: services.clock.now(),
        };
        let topic =
            Topic::new(&surroundings.context(end), name.clone(), record, services.settings.clone(), policy, recovered);
        let mut driver = Driver {
            pipeline: Pipeline::new(services, id, end, journals, wakeup.waker()),
            alarm: services.clock.new_alarm(wakeup.waker()),
            grace: services.grace.share(),
            unflushed: Unflushed::default(),
            background: Background { services: services.clone(), wakeup },
            name,
            id,
            topic,
            marks,
            imports,
            traffic: None,
            surroundings,
        };
        driver.perform_effects();
        driver
    }

    // Events.

    /// Runs any event but a send.
    pub fn apply<T>(&mut self, event: impl FnOnce(&mut Topic, &Context) -> T) -> T {
        // Its effects may end the batch.
        self.end_batch();
        self.run(event)
    }

    pub fn inspect(&self) -> Inspection<'_> {
        self.topic.inspect(&self.surroundings.context(self.pipeline.end()))
    }

    /// Sends that follow each other share a batch, as far as they fit.
    pub fn publish(&mut self, link: &Link, send: Publish) {
        // Sends that were on their way to a producer that has been closed will be sent again.
        if link.is_closed() {
            return link.note_dropped(send.id.sequence_id);
        }
        let bytes = send.entry.as_ref().map_or(0, |entry| entry.bytes.len());
        if self.pipeline.lacks_room(bytes + self.topic.unsaved_bytes()) {
            self.submit();
        }
        self.run(|topic, cx| topic.publish(cx, link.id, send));
    }

    /// Unless this fails, the topic answers the client.
    pub fn add_producer(&mut self, link: &Arc<Link>, request: ProducerRequest) -> Result<()> {
        self.attach(link, |topic, cx| topic.add_producer(cx, request))
    }

    pub fn subscribe(&mut self, link: &Arc<Link>, request: SubscribeRequest) -> Result<()> {
        self.attach(link, |topic, cx| topic.subscribe(cx, request))?;
        // The consumer may have given the topic its schema.
        self.pipeline.depend_on_catalogue();
        Ok(())
    }

    fn attach(&mut self, link: &Arc<Link>, event: impl FnOnce(&mut Topic, &Context) -> Result<()>) -> Result<()> {
        self.surroundings.links.attach(link);
        let outcome = self.apply(event);
        if outcome.is_err() {
            self.surroundings.links.detach(link.id, None);
            self.surroundings.links.forget_detached();
        }
        outcome
    }

    /// Sends `command` once all that the topic has written so far is durable.
    pub fn reply(&mut self, peer: &Arc<Peer>, command: &impl Command) {
        self.pipeline.reply(peer, frame::encode(command));
    }

    pub fn open_ledger(&self) -> Option<u64> {
        self.pipeline.open_ledger()
    }

    pub fn traffic(&self) -> Option<&Traffic> {
        self.traffic.as_deref()
    }

    pub fn check_invariants(&mut self) {
        self.apply(Topic::check_invariants);
        assert_eq!(self.surroundings.links.len(), self.inspect().link_count(), "the driver knows the topic's clients");
    }

    // Effects.

    fn run<T>(&mut self, event: impl FnOnce(&mut Topic, &Context) -> T) -> T {
        let result = event(&mut self.topic, &self.surroundings.context(self.pipeline.end()));
        self.perform_effects();
        result
    }

    fn perform_effects(&mut self) {
        if self.topic.effects().is_empty() {
            return;
        }
        let mut effects = std::mem::take(self.topic.effects());
        for effect in effects.drain(..) {
            self.perform(effect);
        }
        *self.topic.effects() = effects;
        self.surroundings.links.forget_detached();
    }

    fn perform(&mut self, effect: Effect) {
        let (Surroundings { services, links, now, .. }, pipeline) = (&mut self.surroundings, &mut self.pipeline);
        match effect {
            Effect::Append { bytes, tags, receipt, transaction } => {
                let receipt = receipt.map(|(link, id)| (links.get(link).clone(), id));
                let position = pipeline.append(bytes, tags, receipt, now.steady);
                if let Some(id) = transaction {
                    self.topic.note_appended(id, position);
                }
            }
            Effect::AwaitEnd(first) => pipeline.await_end(first),
            Effect::RollLedger => pipeline.roll_ledger(),
            Effect::Release(entries) => pipeline.release(&entries),
            Effect::Journal(id, write) => pipeline.write_journal(id, write),
            Effect::SaveTopic(record) => pipeline.change_catalogue(Changes::default().put(&self.name, &*record)),
            Effect::SaveSubscription(name, record) => {
                pipeline.change_catalogue(Changes::default().put(subscription_key(self.id, &name), &*record));
            }
            Effect::DeleteSubscription(name) => {
                pipeline.change_catalogue(
                    Changes::default().remove::<SubscriptionRecord>(subscription_key(self.id, &name)),
                );
            }
            Effect::DeleteTopic { subscriptions } => {
                let keys = subscriptions.iter().map(|name| subscription_key(self.id, name));
                let changes = keys.fold(Changes::default(), Changes::remove::<SubscriptionRecord>);
                pipeline.change_catalogue(changes.remove::<TopicRecord>(&self.name));
                pipeline.delete();
            }

            Effect::Reply(link, reply) => {
                // The client will put its schema's version on messages, so a crash must not give that out again.
                if let Reply::Producer { .. } = reply {
                    pipeline.depend_on_catalogue();
                }
                let link = links.get(link);
                pipeline.reply(&link.peer, encode_reply(&self.name, link, reply));
            }
            Effect::Signal(link, signal) => links.signal(link, signal, &self.background.wakeup),
            Effect::Deliver(delivery) => {
                if let Some(ms) = delivery.lateness_ms {
                    services.lateness.record(ms * 1000);
                }
                self.traffic.get_or_insert_default().delivered.add(*now, 1, 0);
                links.deliver(delivery, &mut self.unflushed);
            }
            Effect::Detach { link, first_dropped } => links.detach(link, first_dropped),

            Effect::AwaitRoom(link) => {
                let waker = self.background.wakeup.waker_for(link, Completion::Room);
                links.get(link).peer.outbox.wake_when_there_is_room(waker);
            }
            Effect::Read { subscription, positions, purpose } => self.background.read(subscription, positions, purpose),
            Effect::LoadIndex { subscription, position } => self.background.load_index(subscription, position),
            Effect::Compact => self.background.compact(self.inspect().compaction_input()),
            Effect::Errand(errand) => services.ask_for(self.id, errand),
        }
    }

    fn end_batch(&mut self) {
        self.topic.end_batch();
        self.perform_effects();
    }

    pub(super) fn submit(&mut self) {
        self.end_batch();
        self.pipeline.submit();
    }

    /// Submits what this topic and `other` have staged as one batch.
    pub(super) fn submit_with(&mut self, other: &mut Driver) {
        self.pipeline.submit_with(&mut other.pipeline);
    }

    pub(super) fn submit_with_writer(&mut self, other: &mut Writer) {
        self.pipeline.submit_with_writer(other);
    }

    pub(super) fn transfer_mark(&self, source: ShardId) -> Option<Position> {
        self.marks.get(source)
    }

    /// It becomes durable as one with the appends before it.
    pub(super) fn set_transfer_mark(&mut self, source: ShardId, mark: Position) {
        self.pipeline
            .write_journal(JournalId::TransferMarks, JournalWrite::AtomicSnapshot(self.marks.set(source, mark)));
    }

    pub(super) fn imports(&self) -> &Imports {
        &self.imports
    }

    /// Each batch has the record of the entries in it.
    pub(super) fn import(&mut self, entries: impl Iterator<Item = (ImportMark, NewEntry, Sequence)>, label: Label) {
        self.submit();
        for (mark, entry, sequence) in entries {
            if self.pipeline.lacks_room(entry.bytes.len() + self.topic.unsaved_bytes() + self.imports.unsaved_bytes()) {
                self.submit_imports();
            }
            self.run(|topic, cx| topic.import(cx, entry, &sequence, label));
            self.imports.add(mark, self.pipeline.end().previous().expect("an entry has just been appended"));
        }
        self.submit_imports();
    }

    fn submit_imports(&mut self) {
        if let Some(delta) = self.imports.take_delta() {
            self.pipeline.write_journal(JournalId::Imports, delta);
        }
        self.submit();
    }

    fn tidy_imports(&mut self) {
        let oldest = self.inspect().stored().first().unwrap_or(self.inspect().end());
        if let Some(snapshot) = self.imports.tidy(oldest) {
            self.pipeline.write_journal(JournalId::Imports, snapshot);
            self.submit();
        }
    }

    pub(super) fn give_up(&mut self) {
        self.pipeline.give_up();
    }

    /// Returns whether any message has become durable.
    fn confirm(&mut self) -> bool {
        let arrived = self.pipeline.confirm(self.surroundings.now, &mut self.traffic, &mut self.unflushed);
        arrived.map(|arrived| self.apply(|topic, cx| topic.add_arrived(cx, arrived))).is_some()
    }

    // Turns.

    pub(super) fn begin_turn(&mut self) {
        self.surroundings.now = self.surroundings.services.clock.now();
        self.run(Topic::note_time);
        self.confirm();
    }

    /// Begins a turn with what the topic was called for.
    pub(super) fn answer_call(&mut self) {
        // First, so that nothing can happen unseen between looking and being callable again.
        let completions = self.background.wakeup.take_completions();
        self.alarm.note_wakeup();
        self.begin_turn();
        for completion in completions {
            self.apply(|topic, cx| match completion {
                Completion::Room(link) => topic.note_room(cx, link),
                Completion::Pong(link) => topic.note_pong(link),
                Completion::Read(subscription, purpose, payloads) => {
                    topic.finish_read(cx, subscription, purpose, payloads)
                }
                Completion::IndexLoaded(subscription) => topic.note_index_loaded(subscription),
                Completion::Compaction(outcome) => topic.finish_compaction(cx, outcome),
            });
        }
    }

    /// Does what follows from the turn's events, for a while. Returns whether it got to the end of that.
    pub(super) fn end_turn(&mut self, work: Work, unflushed: &mut Unflushed) -> bool {
        // First, so that the disk works while the subscriptions run.
        self.submit();
        let is_done = self.work(work);
        if self.imports.has_runs() && !self.topic.has_ended() {
            self.tidy_imports();
        }
        unflushed.take_from(&mut self.unflushed);
        self.grace.set(self.topic.grace_bytes());
        self.surroundings.held_sends.set(self.topic.held_send_bytes());
        self.topic.effects().shrink_to(EFFECTS_KEPT);

        let now = self.surroundings.now;
        let deadline = self.topic.deadline(now);
        if !is_done || deadline.has_passed(now) {
            self.background.wakeup.call();
        } else if let Some(time) = deadline.time() {
            self.alarm.ring_by(time);
        }
        is_done
    }

    fn work(&mut self, work: Work) -> bool {
        let began = Instant::now();
        for _ in 0..STEPS_PER_TURN {
            let has_swept = work == Work::Everything && self.apply(Topic::sweep);
            if !(self.apply(Topic::step) || has_swept) {
                self.submit();
                if !self.confirm() {
                    return true;
                }
            } else if self.pipeline.lacks_room(0) {
                self.submit();
            }
            if began.elapsed() > TURN_TIME {
                break;
            }
        }
        self.submit();
        false
    }

    pub(super) fn grace_bytes(&self) -> u64 {
        self.topic.grace_bytes()
    }

    pub(super) fn is_sweeping(&self) -> bool {
        self.topic.is_sweeping()
    }

    /// Whether the topic has been stopped or deleted, and nothing of it is under way.
    pub(super) fn is_finished(&mut self) -> bool {
        if self.topic.has_ended() {
            self.pipeline.await_everything();
        }
        self.topic.has_ended() && self.pipeline.is_idle()
    }
}
