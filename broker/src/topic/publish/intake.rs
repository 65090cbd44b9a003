//! What becomes of each send. Receipts and refusals leave in the order of the sends.

use bytes::Bytes;
use cursor::Position;

use super::producer::{Producer, ProducerRequest, cost_of_holding};
use super::producers::{Admission, Producers};
use crate::model::client::Library;
use crate::model::ids::LinkId;
use crate::model::message::{NewEntry, Publish, SendId, Sequence};
use crate::model::policy::limit;
use crate::model::refusal::{Refusal, Result, ServerError};
use crate::model::tags;
use crate::model::time::{Deadline, Now, Wall};
use crate::topic::context::Row;
use crate::topic::effect::{Effect, Effects, Reply};
use crate::topic::entries::{Arrived, StoreClock};
use crate::topic::meter::Meter;
use crate::topic::policy::deduplication::Deduplication;
use crate::topic::policy::delay::check_delay;
use crate::topic::policy::quota::{Backlogs, Quota, Verdict};
use crate::topic::policy::rate::PublishThrottle;
use crate::topic::view::View;

/// Held sends are taken up to this much at a time, which fits a batch of the store.
const RESUMED_BYTES_MAX: u64 = 16 << 10;

/// What an entry is to the topic that it is appended to.
#[derive(Clone, Copy)]
pub enum Label {
    Plain,
    /// With the tag of the subscription whose it is.
    DeadLetter(u64),
    /// With the tag of the only subscription that is to get it.
    Addressed(u64),
}

/// A message of a non-persistent topic, for whoever can take it now.
pub struct Unstored(pub Row, pub Bytes);

/// Since the broker started.
#[derive(Default)]
pub struct Totals {
    pub published: Meter,
    pub entries: u64,
    pub duplicates: u64,
    pub refused: u64,
}

pub struct Intake {
    producers: Producers,
    deduplication: Deduplication,
    quota: Quota,
    throttle: PublishThrottle,
    clock: StoreClock,
    /// How many appended entries are not durable yet.
    unconfirmed: u64,
    /// Something has changed for the producers and the sends that wait.
    may_resume: bool,
    /// Numbers the messages of a non-persistent topic.
    unstored: u32,
    totals: Totals,
}

impl Intake {
    pub fn new(epoch: Option<u64>, last_stored: Wall, deduplication: Deduplication) -> Intake {
        let (producers, clock) = (Producers::in_epoch(epoch), StoreClock::after(last_stored));
        let (quota, throttle, unconfirmed, may_resume, unstored, totals) = Default::default();
        Intake { producers, deduplication, quota, throttle, clock, unconfirmed, may_resume, unstored, totals }
    }

    pub fn producers(&self) -> &Producers {
        &self.producers
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    pub fn throttle(&self) -> &PublishThrottle {
        &self.throttle
    }

    /// Whether it has no producer, and nothing on its way to the disk.
    pub fn is_idle(&self) -> bool {
        self.producers.connected().len() == 0 && !self.producers.is_anyone_waiting() && self.unconfirmed == 0
    }

    pub fn last_stored(&self) -> Wall {
        self.clock.last()
    }

    pub fn take_new_run(&mut self) -> Option<Position> {
        self.clock.take_new_run()
    }

    pub fn apply_policy(&mut self, view: &View, effects: &mut Effects) {
        if view.policies().deduplication != Some(true) {
            self.deduplication.forget_all(effects);
        }
        self.throttle.apply_policy(view.policies());
        self.note_backlogs_changed(true);
    }

    /// `may_have_grown` unless they have only shrunk.
    pub fn note_backlogs_changed(&mut self, may_have_grown: bool) {
        if may_have_grown {
            self.quota.forget_last_look();
        }
        self.may_resume = true;
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.deduplication.unsaved_bytes()
    }

    /// Has to be called before the batch with the latest appends ends.
    pub fn end_batch(&mut self, effects: &mut Effects) {
        self.deduplication.save(effects);
    }

    pub fn add_producer(
        &mut self,
        view: &View,
        backlogs: &dyn Backlogs,
        request: ProducerRequest,
        effects: &mut Effects,
    ) {
        let quota = &self.quota.verdict(view, backlogs, false);
        let admission = Admission { view, quota, deduplication: &self.deduplication };
        self.producers.add(&admission, Producer::new(request, view.now.wall), effects);
    }

    /// Changes the producers, which may let in some that wait.
    pub fn change_producers(&mut self, change: impl FnOnce(&mut Producers)) {
        change(&mut self.producers);
        self.may_resume = true;
    }

    /// Takes a producer's next send.
    pub fn publish(
        &mut self,
        view: &View,
        backlogs: &dyn Backlogs,
        link: LinkId,
        send: Publish,
        effects: &mut Effects,
    ) -> Option<Unstored> {
        // One that was told to wait sends everything again once it is let in.
        let producer = self.producers.get_mut(link)?;
        let decision = match producer.held.is_empty() {
            true => decide(
                view,
                backlogs,
                &mut self.quota,
                &mut self.throttle,
                &self.deduplication,
                &producer.info.name,
                &send,
            ),
            false => Decision::Hold,
        };
        self.carry_out(view, link, send, decision, effects)
    }

    fn carry_out(
        &mut self,
        view: &View,
        link: LinkId,
        send: Publish,
        decision: Decision,
        effects: &mut Effects,
    ) -> Option<Unstored> {
        let id = send.id;
        match decision {
            Decision::Store => return self.store(view, link, send, effects),
            Decision::Ignore { duplicates } => {
                self.totals.duplicates += duplicates;
                effects.push(Effect::Reply(link, Reply::Receipt(id, None)));
                return None;
            }
            Decision::Hold => self.producers.hold(view, link, send, self.throttle.retry_at().is_some(), effects),
            Decision::Refuse(refusal) => self.refuse(link, id, refusal, effects),
            Decision::OverQuota { refusal, is_delayed } => {
                self.refuse_over_quota(link, id, refusal, is_delayed, effects)
            }
        }
        // The producer may be gone.
        self.may_resume |= self.producers.get_mut(link).is_none();
        None
    }

    fn store(&mut self, view: &View, link: LinkId, send: Publish, effects: &mut Effects) -> Option<Unstored> {
        let (entry, producer) =
            (send.entry.expect("a refusal is not stored"), self.producers.get_mut(link).expect("it is connected"));
        let (description, length) = (&entry.description, entry.bytes.len());
        let messages = if description.is_later_chunk() { 0 } else { description.messages().into() };
        producer.meter.add(view.now, messages, length as u64);
        if !view.name.persistent {
            self.unstored = self.unstored.wrapping_add(1);
            let (position, wall) = (Position::new(0, self.unstored), view.now.wall);
            self.totals.published.add(view.now, messages, length as u64);
            effects.push(Effect::Reply(link, Reply::Receipt(send.id, Some(position))));
            return Some(Unstored(
                Row { position, tags: tags::describe(description, wall, wall), length },
                entry.bytes,
            ));
        }
        if view.policies().deduplication == Some(true) && description.ends_a_message() {
            let name = send.sequence.origin.as_ref().unwrap_or(&producer.info.name);
            self.deduplication.record(name, send.sequence.highest, view.now.wall);
        }
        let label = producer.info.letter_owner.map_or(Label::Plain, Label::DeadLetter);
        self.append(view, entry, label, Some((link, send.id)), effects);
        None
    }

    pub fn append(
        &mut self,
        view: &View,
        entry: NewEntry,
        label: Label,
        receipt: Option<(LinkId, SendId)>,
        effects: &mut Effects,
    ) {
        self.append_as_of(view, view.now.wall, entry, label, receipt, effects);
    }

    /// An entry from another broker keeps its age, and deduplication goes on from its sequence ids.
    pub fn import(&mut self, view: &View, entry: NewEntry, sequence: &Sequence, label: Label, effects: &mut Effects) {
        let is_deduplicated = view.policies().deduplication == Some(true) && entry.description.ends_a_message();
        if let Some(name) = sequence.origin.as_ref().filter(|_| is_deduplicated) {
            self.deduplication.record(
                name,
                sequence.highest.max(self.deduplication.last_sequence_id(name)),
                view.now.wall,
            );
        }
        let published = Some(entry.description.publish_time).filter(|&time| time > Wall(0)).unwrap_or(view.now.wall);
        self.append_as_of(view, published.max(self.clock.last()).min(view.now.wall), entry, label, None, effects);
    }

    fn append_as_of(
        &mut self,
        view: &View,
        time: Wall,
        entry: NewEntry,
        label: Label,
        receipt: Option<(LinkId, SendId)>,
        effects: &mut Effects,
    ) {
        self.unconfirmed += 1;
        let stored = self.clock.stamp(time, view.log_end, view.entries.runs());
        let mut tags = tags::describe(&entry.description, view.now.wall, stored);
        match label {
            Label::Plain => {}
            Label::DeadLetter(owner) => tags::mark_letter(&mut tags, &entry.description, owner),
            Label::Addressed(audience) => tags[tags::AUDIENCE] = audience,
        }
        self.quota.note_appended(entry.bytes.len() as u64, tags[tags::DUE] != 0);
        effects.push(Effect::Append { bytes: entry.bytes, tags, receipt, transaction: entry.description.transaction });
    }

    pub fn note_durable(&mut self, now: Now, arrived: &Arrived) {
        self.quota.note_durable(arrived.size.bytes, arrived.delayed_size.bytes);
        self.totals.entries += arrived.size.entries;
        self.unconfirmed -= arrived.size.entries;
        self.totals.published.add(now, arrived.size.weight, arrived.size.bytes);
    }

    /// A transfer from another topic stops where a producer would have to.
    pub fn check_room(&mut self, view: &View, backlogs: &dyn Backlogs, is_later_chunk: bool) -> Result<()> {
        match self.quota.verdict(view, backlogs, false) {
            Verdict::Accept => Ok(()),
            _ if is_later_chunk && !view.host.is_disk_full() => Ok(()),
            Verdict::Hold(refusal) | Verdict::Refuse(refusal) => Err(refusal),
        }
    }

    /// How many bytes of a transfer it can take, or why none.
    pub fn room(&mut self, view: &View, backlogs: &dyn Backlogs) -> Result<u64> {
        self.quota.forget_last_look();
        self.check_room(view, backlogs, false).map(|()| self.quota.room())
    }

    fn library_of(&mut self, link: LinkId) -> Library {
        self.producers.get_mut(link).expect("it is connected").info.client.library
    }

    fn refuse(&mut self, link: LinkId, id: SendId, refusal: Refusal, effects: &mut Effects) {
        let (library, is_damaged) = (self.library_of(link), refusal.code == ServerError::Checksum);
        // After any other error the Go client stops listening for receipts, and goes on sending. It
        // fails what it has sent only when it cannot connect again, and only for a quota.
        if library == Library::Go && !is_damaged {
            return self.producers.refuse_on_return(link, id.sequence_id, Refusal::quota(refusal), effects);
        }
        effects.push(Effect::Reply(link, Reply::SendRefused(id, refusal)));
        // These clients send a damaged message again with all that followed it. Had those been stored
        // meanwhile, they would be doubled, or deduplication would take this one for a duplicate.
        if is_damaged && matches!(library, Library::Java | Library::Go) {
            self.producers.close(link, Some(id.sequence_id), effects);
        }
    }

    /// Apache's clients answer a quota error by dropping the connection and sending again. They report it
    /// only if the producer is closed and then cannot be created anew.
    fn refuse_over_quota(
        &mut self,
        link: LinkId,
        id: SendId,
        refusal: Refusal,
        is_delayed: bool,
        effects: &mut Effects,
    ) {
        self.totals.refused += 1;
        if self.library_of(link) == Library::Other {
            self.refuse(link, id, refusal, effects);
        } else if is_delayed {
            // The quota may admit the producer again, so its return has to be refused by name.
            self.producers.refuse_on_return(link, id.sequence_id, refusal, effects);
        } else {
            self.producers.close(link, Some(id.sequence_id), effects);
        }
    }

    /// Takes some held sends, a producer at a time in turns, and then lets in the producers that wait.
    /// Returns whether it had anything to look at. The batch has to be ended before anything else is written.
    pub fn resume(
        &mut self,
        view: &View,
        backlogs: &dyn Backlogs,
        unstored: &mut Vec<Unstored>,
        effects: &mut Effects,
    ) -> bool {
        self.may_resume |= self.throttle.take_retry(view.now.steady);
        let is_challenge_over = self.producers.next_deadline().is_some_and(|until| until <= view.now.steady);
        if !((std::mem::take(&mut self.may_resume) || is_challenge_over) && self.producers.is_anyone_waiting()) {
            return false;
        }
        let mut resumed_bytes = 0;
        for link in self.producers.next_holding() {
            let Some(name) = self.producers.get_mut(link).map(|producer| producer.info.name.clone()) else { continue };
            let mut decision = Decision::Hold;
            let may_go = |send: &Publish| {
                decision =
                    decide(view, backlogs, &mut self.quota, &mut self.throttle, &self.deduplication, &name, send);
                !matches!(decision, Decision::Hold)
            };
            if let Some(send) = self.producers.take_held(link, may_go) {
                resumed_bytes += cost_of_holding(&send);
                unstored.extend(self.carry_out(view, link, send, decision, effects));
                self.producers.ask_for_dropped(link, effects);
            }
            if resumed_bytes >= RESUMED_BYTES_MAX {
                break;
            }
        }
        if resumed_bytes > 0 {
            self.may_resume = true;
            return true;
        }
        let admission =
            Admission { view, quota: &self.quota.verdict(view, backlogs, false), deduplication: &self.deduplication };
        self.producers.settle_challenges(&admission, effects);
        self.producers.admit_waiting(&admission, effects);
        true
    }

    pub fn add_deadline(&self, now: Now, deadline: &mut Deadline) {
        deadline.at_steady(now, self.producers.next_deadline());
        deadline.at_steady(now, self.throttle.retry_at());
    }
}

enum Decision {
    Store,
    /// It is confirmed, and not stored.
    Ignore {
        duplicates: u64,
    },
    Hold,
    Refuse(Refusal),
    OverQuota {
        refusal: Refusal,
        is_delayed: bool,
    },
}

fn check(view: &View, NewEntry { bytes, description }: &NewEntry) -> Result<()> {
    let most = limit(view.policies().message_bytes).filter(|_| description.chunk.is_none());
    if let Some(most) = most.filter(|&most| bytes.len() as u64 > most) {
        return Err(Refusal::invalid(format!("the message has {} bytes, and this topic takes {most}", bytes.len())));
    }
    view.policies().check_encryption(description.is_encrypted)?;
    description.transaction.map_or(Ok(()), |id| view.transactions.check_send(id))?;
    check_delay(view.policies(), description.deliver_at, view.now.wall)
}

fn decide(
    view: &View,
    backlogs: &dyn Backlogs,
    quota: &mut Quota,
    throttle: &mut PublishThrottle,
    seen: &Deduplication,
    producer: &str,
    send: &Publish,
) -> Decision {
    let entry @ NewEntry { description, .. } = match &send.entry {
        Ok(entry) if entry.description.is_marker => return Decision::Ignore { duplicates: 0 },
        Ok(entry) => match check(view, entry) {
            Ok(()) => entry,
            Err(refusal) => return Decision::Refuse(refusal),
        },
        Err(refusal) => return Decision::Refuse(refusal.clone()),
    };
    if seen.is_duplicate(send.sequence.origin.as_deref().unwrap_or(producer), send.sequence.lowest) {
        return Decision::Ignore { duplicates: description.messages().into() };
    }
    let is_delayed = description.deliver_at > view.now.wall;
    match quota.verdict(view, backlogs, is_delayed) {
        Verdict::Accept => {}
        // The rest of a chunked message passes: its start is of no use to anyone without it.
        _ if description.is_later_chunk() && !view.host.is_disk_full() => {}
        Verdict::Hold(_) => return Decision::Hold,
        Verdict::Refuse(refusal) => return Decision::OverQuota { refusal, is_delayed },
    }
    if throttle.admit(view.now.steady, entry) { Decision::Store } else { Decision::Hold }
}
