//! The topic itself. It hands each event to the parts that it concerns, and passes what one part finds to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use cursor::{AckSet, Position, PositionSet};

use super::context::Context;
use super::effect::{Effect, Effects, Errand, JournalId, ReadPurpose};
use super::entries::{Arrived, Entries, SLICE_ENTRIES};
use super::holder::{HoldChanges, Holder};
use super::inspect::{AllBacklogs, Inspection};
use super::journal::Journaled;
use super::policy::compaction::{Compaction, Superseded};
use super::policy::dead_letter::{HeldLetters, Outgoing};
use super::policy::deduplication::Deduplication;
use super::policy::delay::{Schedule, check_delay};
use super::policy::inactivity::Inactivity;
use super::policy::quota;
use super::policy::retention::Retention;
use super::policy::ttl::Ttl;
use super::publish::{Intake, Label, ProducerRequest, Unstored};
use super::subscription::{
    Acknowledgement, Cause, Departure, Removal, Resume, SubscribeRequest, Subscription, Subscriptions, Unread,
};
use super::sweep::{Phase, Sweep};
use super::transactions::{Transactions, Withheld};
use super::view::{Content, View};
use crate::model::ids::{LinkId, MessageRef, SubscriptionId};
use crate::model::message::{NewEntry, Publish, Sequence};
use crate::model::name::{TopicName, check_properties};
use crate::model::policy::{DeleteMode, InactiveTopics, TopicPolicy};
use crate::model::records::{Origin, Properties, SubscriptionRecord, TopicRecord};
use crate::model::refusal::{Refusal, Result};
use crate::model::settings::Settings;
use crate::model::stats::Hold;
use crate::model::subscription_type::SubscriptionType;
use crate::model::tags;
use crate::model::time::{Deadline, Now, Wall};
use crate::model::transaction::{Outcome, TransactionId};

/// What a start found of a topic. A new topic has the default.
#[derive(Default)]
pub struct Recovered {
    pub entries: PositionSet,
    pub journals: BTreeMap<JournalId, Journaled>,
    pub subscriptions: Vec<(String, SubscriptionRecord)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Open,
    /// Its shard is closing.
    Stopped,
    Deleted,
}

pub struct Topic {
    record: TopicRecord,
    life: Life,
    content: Content,
    intake: Intake,
    subscriptions: Subscriptions,
    letters: HeldLetters,
    ttl: Ttl,
    retention: Retention,
    inactivity: Inactivity,
    sweep: Sweep,
    cancelled: u64,
    last_seen: Now,
    effects: Effects,
}

impl Topic {
    pub fn new(
        cx: &Context,
        name: TopicName,
        record: TopicRecord,
        settings: Arc<Settings>,
        policy: TopicPolicy,
        recovered: Recovered,
    ) -> Topic {
        let Recovered { entries: all, mut journals, subscriptions: records } = recovered;
        let mut effects = Effects::new();
        let last_stored = all.last().and_then(|last| cx.index.row_at(last)).map_or(0, |row| row.tags[tags::STORED]);
        let transactions =
            Transactions::recover(journals.remove(&JournalId::Transactions), &all, cx.now.steady, &mut effects);
        let withheld = Withheld::recover(cx.index, all.between(transactions.horizon(), Position::MAX));
        let stored = all - withheld.entries();
        let schedule = Schedule::recover(cx.index, &stored, journals.remove(&JournalId::Reschedules), cx.now.wall);
        let entries = Entries::recover(cx.index, stored, &record.clock_steps);
        let mut compaction = Compaction::recover(journals.remove(&JournalId::Compaction));
        compaction.set_policy(&policy.policies, &entries);
        let content = Content { name, settings, policy, entries, schedule, compaction, transactions, withheld };

        let view = content.view(cx);
        let deduplication = Deduplication::recover(journals.remove(&JournalId::Deduplication));
        let mut intake = Intake::new(record.epoch, Wall(last_stored), deduplication);
        intake.apply_policy(&view, &mut effects);
        let (letters, fragments) =
            HeldLetters::recover(&view, &record.origins, journals.remove(&JournalId::DeadLetters));
        let mut subscriptions = Subscriptions::default();
        subscriptions.apply_policy(&view);
        for (name, record) in records {
            let journaled = journals.remove(&JournalId::Cursor(record.id));
            subscriptions.load(&view, name, record, true, journaled);
        }
        let (ttl, mut retention) = (Ttl::recover(cx.index, view.stored()), Retention::default());
        retention.consider(view.stored());

        let (life, sweep, cancelled, last_seen) = (Life::Open, Sweep::default(), 0, cx.now);
        let mut topic = Topic {
            record,
            life,
            content,
            intake,
            subscriptions,
            letters,
            ttl,
            retention,
            inactivity: Inactivity::default(),
            sweep,
            cancelled,
            last_seen,
            effects,
        };
        topic.discard_letters(cx, &fragments);
        topic.content.schedule.tidy(&mut topic.effects);
        topic.sweep.start_over();
        topic
    }

    // Driving it.

    /// What it has asked for since this was last emptied.
    pub fn effects(&mut self) -> &mut Effects {
        &mut self.effects
    }

    pub fn inspect<'a>(&'a self, cx: &Context<'a>) -> Inspection<'a> {
        let Topic { record, intake, subscriptions, letters, cancelled, .. } = self;
        Inspection { view: self.content.view(cx), record, intake, subscriptions, letters, cancelled: *cancelled }
    }

    /// Call this first whenever the clock has been read.
    pub fn note_time(&mut self, cx: &Context) {
        if cx.now.was_stepped_since(std::mem::replace(&mut self.last_seen, cx.now)) {
            self.content.schedule.find_waiting(cx.index, cx.now.wall);
            self.subscriptions.change_all(Subscription::retry_errands);
            self.subscriptions.run_all_soon();
            self.intake.note_backlogs_changed(true);
            self.sweep.start_over();
        }
    }

    /// Does one piece of the work that clients wait for, which may be appends. Returns whether there was any.
    pub fn step(&mut self, cx: &Context) -> bool {
        if self.life != Life::Open {
            return false;
        }
        let has_news = self.reveal(cx) | self.note_changes(cx);
        let (view, effects) = (&self.content.view(cx), &mut self.effects);
        let mut unstored = Vec::new();
        if self.intake.resume(view, &AllBacklogs(&self.subscriptions, &self.letters), &mut unstored, effects) {
            for Unstored(row, payload) in unstored {
                self.subscriptions.change_all(|subscription| subscription.offer(view, &row, &payload, effects));
            }
            self.save_record_if_changed();
            return true;
        }
        let is_complete = self.record.terminated && view.withheld.entries().is_empty();
        // What has expired must go before a quota counts it.
        let may_evict = !self.sweep.is_about_to_remove(cx.now);
        let has_run =
            self.subscriptions.run_next(view, &self.intake.totals().published, may_evict, is_complete, effects);
        self.letters.save(effects);
        self.content.transactions.save(effects);
        self.content.transactions.ask_if_due(cx.now.steady, effects);
        self.save_record_if_changed();
        self.note_inactivity(cx);
        if self.inactivity.start_if_due(cx.now.steady) {
            self.effects.push(Effect::Errand(Errand::DeleteIfInactive));
        }
        has_news || has_run
    }

    /// Does one piece of the work that nobody waits for. Returns whether there was any.
    pub fn sweep(&mut self, cx: &Context) -> bool {
        if self.life != Life::Open {
            return false;
        }
        self.note_changes(cx);
        let Some(phase) = self.sweep.take_step(cx.now) else { return false };
        let (view, deadline) = (&self.content.view(cx), &mut self.sweep.deadline);
        let removal = |cause, entries| Phase::Remove(Removal { cause, entries, next: SubscriptionId(0) });
        let next = match phase {
            Phase::FindExpired if self.ttl.applies(view) => {
                let expired = self.ttl.expired(view, &self.retention.outside_stages(view.stored()), deadline);
                self.letters.free_whole(view, &expired);
                Some(removal(Cause::Ttl, expired))
            }
            Phase::FindExpired | Phase::FindTooOld => Some(match quota::eviction_age_ms(view) {
                Some(limit) => {
                    let held = self.retention.outside_stages(view.stored());
                    removal(Cause::AgeQuota, quota::evicted_by_age(view, &held, limit, deadline))
                }
                None => self.begin_releasing(cx),
            }),
            Phase::Remove(mut removal) => {
                let has_more = !removal.entries.is_empty() && self.subscriptions.remove_slice(view, &mut removal);
                Some(match removal.cause {
                    _ if has_more => Phase::Remove(removal),
                    Cause::Ttl => Phase::FindTooOld,
                    Cause::AgeQuota => self.begin_releasing(cx),
                })
            }
            Phase::Release => self.release_slice(cx).then_some(Phase::Release),
        };
        self.sweep.go_on(next, cx.now);
        true
    }

    fn begin_releasing(&mut self, cx: &Context) -> Phase {
        if quota::eviction_bytes(&self.content.view(cx)).is_some() {
            self.subscriptions.run_all_soon();
        }
        self.content.compaction.start_if_due(cx.index, &self.content.entries, &mut self.effects);
        Phase::Release
    }

    /// Returns whether there is more.
    fn release_slice(&mut self, cx: &Context) -> bool {
        let candidates = self.retention.take_candidates(self.content.entries.all());
        let unheld = self.unheld(candidates);
        let view = &self.content.view(cx);
        let has_more =
            self.retention.advance(view, &unheld, &mut self.sweep.deadline) || self.retention.has_candidates();
        if let Some(bytes_max) = self.sweep.grace_bytes_max() {
            self.retention.limit_grace(view, bytes_max);
        }
        let unread = self.subscriptions.unread_by_readers(self.retention.held_for_readers());
        let done = self.retention.take_releasable(view, &unread);
        self.sweep.deadline.at_steady(cx.now, self.retention.next_exit());
        let is_full_slice = done.len() == SLICE_ENTRIES;
        let released = self.unheld(done);
        self.release(cx, &released);
        has_more || is_full_slice
    }

    /// When [`Topic::step`] or [`Topic::sweep`] next has something to do, once neither has now.
    pub fn deadline(&self, now: Now) -> Deadline {
        let mut deadline = Deadline::default();
        if self.life == Life::Open {
            deadline = self.sweep.next_step(now);
            deadline.at_wall(self.content.schedule.next_due());
            self.subscriptions.add_deadline(now, &mut deadline);
            deadline.at_steady(now, self.inactivity.next_request());
            self.intake.add_deadline(now, &mut deadline);
            deadline.at_steady(now, self.content.transactions.next_question());
        }
        deadline
    }

    /// Starts a sweep at once, which leaves at most `grace_bytes_max` in grace.
    pub fn sweep_soon(&mut self, grace_bytes_max: Option<u64>) {
        match grace_bytes_max {
            Some(bytes_max) => self.sweep.limit_grace(bytes_max),
            None => self.sweep.start_over(),
        }
    }

    /// Whether the last sweep that was started at once has yet to end.
    pub fn is_sweeping(&self) -> bool {
        self.life == Life::Open && self.sweep.is_urgent()
    }

    pub fn has_ended(&self) -> bool {
        self.life != Life::Open
    }

    /// Has to be called before a batch with appends ends. It adds [`Topic::unsaved_bytes`] to that batch.
    pub fn end_batch(&mut self) {
        // First, since a large record of deduplication ends the batch.
        self.content.transactions.save_sends(&mut self.effects);
        self.intake.end_batch(&mut self.effects);
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.intake.unsaved_bytes() + self.content.transactions.unsaved_bytes()
    }

    pub fn grace_bytes(&self) -> u64 {
        self.retention.grace_bytes()
    }

    pub fn held_send_bytes(&self) -> u64 {
        self.intake.producers().held_bytes()
    }

    // What keeps entries, and releasing the others.

    /// Everything that can keep an entry on the disk.
    fn holders(&mut self) -> [&mut dyn Holder; 4] {
        [&mut self.content.schedule, &mut self.letters, &mut self.content.compaction, &mut self.subscriptions]
    }

    fn unheld(&mut self, mut entries: PositionSet) -> PositionSet {
        for holder in self.holders() {
            entries -= &holder.holds(&entries);
        }
        entries
    }

    /// Lets the schedule catch up with the time, and tells the others what the holders have taken and let go.
    /// Returns whether anything fell due.
    fn note_changes(&mut self, cx: &Context) -> bool {
        let fell_due = self.content.schedule.advance(cx.index, cx.now.wall);
        let mut changes = HoldChanges::default();
        for holder in self.holders() {
            holder.changes().move_into(&mut changes);
        }
        if !changes.is_empty() {
            self.retention.note(cx.index, &changes);
            self.intake.note_backlogs_changed(!changes.taken.is_empty());
            if changes.taken.is_empty() { self.sweep.want() } else { self.sweep.start_over() }
        }
        fell_due
    }

    /// Why its bytes are on the disk, largest first. Where several hold the same message, each counts it.
    pub fn explain_storage(&mut self, cx: &Context) -> Vec<Hold> {
        let stored = self.content.entries.all().clone();
        let due = stored.clone() - self.content.schedule.waiting();
        let mut holds: Vec<_> =
            self.holders().iter().flat_map(|holder| holder.explain(cx.index, &stored, &due)).collect();
        holds.extend(self.subscriptions.explain_readers(cx.index, self.retention.held_for_readers()));
        holds.extend(self.retention.explain(cx.index));
        holds.extend(self.content.transactions.explain(cx.index, &stored, self.content.withheld.entries()));
        holds.retain(|hold| hold.bytes > 0 || hold.messages > 0);
        holds.sort_by_key(|hold| std::cmp::Reverse(hold.bytes));
        holds
    }

    /// Takes entries out of the topic for good, whatever holds them. They count as acknowledged everywhere.
    pub fn release(&mut self, cx: &Context, entries: &PositionSet) {
        let entries = entries & self.content.entries.all();
        if entries.is_empty() {
            return;
        }
        let view = &self.content.view(cx);
        self.subscriptions.change_all(|subscription| {
            // Otherwise a crash could keep the release of an evicted entry, and undo the eviction of an older one.
            subscription.save_cursor(&mut self.effects);
            subscription.acknowledge(view, &entries);
        });
        self.retention.forget(cx.index, &entries);
        self.letters.forget(&entries);
        self.ttl.forget(&entries);
        self.content.entries.remove(cx.index, &entries);
        self.content.compaction.forget_released(self.content.entries.all());
        // Before the schedule may drop its record of new times, which these still need if they outlive a crash.
        self.effects.push(Effect::Release(entries.clone()));
        self.content.schedule.forget(cx.index, &entries, &mut self.effects);
        let view = &self.content.view(cx);
        self.subscriptions.change_all(|subscription| subscription.forget_released(view));
        self.intake.note_backlogs_changed(false);
    }

    /// Checks all that must hold between events. It is slow, and is for tests.
    pub fn check_invariants(&mut self, cx: &Context) {
        self.note_changes(cx);
        let unheld = self.unheld(self.content.entries.all().clone());
        let view = &self.content.view(cx);
        view.entries.check_invariants(cx.index);
        view.withheld.check_invariants(cx.index, view.entries.end());
        view.schedule.check_invariants(cx.index, view.stored());
        self.letters.check_invariants(view);
        self.subscriptions.check_invariants(view);
        self.retention.check_invariants(view, &unheld);
    }

    // The topic as a whole.

    pub fn check_open(&self) -> Result<()> {
        let what = match self.life {
            Life::Open if !self.inactivity.is_being_deleted() => return Ok(()),
            Life::Stopped => "been closed",
            Life::Open | Life::Deleted => "been deleted",
        };
        Err(Refusal::try_again(format!("{} has just {what}", self.content.name)))
    }

    pub fn check_takes_messages(&self) -> Result<()> {
        self.check_open()?;
        if self.record.terminated { Err(self.terminated()) } else { Ok(()) }
    }

    fn terminated(&self) -> Refusal {
        Refusal::terminated(format!("{} is terminated", self.content.name))
    }

    pub fn save_record(&mut self) {
        // The name may belong to a new topic by now.
        if self.life != Life::Deleted {
            self.effects.push(Effect::SaveTopic(Box::new(self.record.clone())));
        }
    }

    fn save_record_if_changed(&mut self) {
        let (new_run, epoch) = (self.intake.take_new_run(), self.intake.producers().epoch());
        if let Some(start) = new_run {
            self.content.entries.begin_run(start);
            self.record.clock_steps = self.content.entries.runs().to_record();
        }
        if new_run.is_some() || epoch != self.record.epoch {
            self.record.epoch = epoch;
            self.save_record();
        }
    }

    pub fn set_properties(&mut self, properties: Properties) {
        self.record.properties = properties;
        self.save_record();
    }

    pub fn set_policy(&mut self, cx: &Context, policy: TopicPolicy) {
        let old = std::mem::replace(&mut self.content.policy, policy);
        if old == self.content.policy || self.life != Life::Open {
            return;
        }
        self.content.compaction.set_policy(&self.content.policy.policies, &self.content.entries);
        let view = &self.content.view(cx);
        if old.policies.retention != view.policies().retention {
            self.retention.start_over(view);
        }
        // Their consumers were with the other broker meanwhile.
        if old.policies.is_importing() && !view.policies().is_importing() {
            self.subscriptions.change_all(|subscription| subscription.restart_idle_time(view));
        }
        self.subscriptions.apply_policy(view);
        self.intake.apply_policy(view, &mut self.effects);
        self.sweep.start_over();
    }

    fn close_producers(&mut self, refusal: &Refusal) {
        self.intake.change_producers(|producers| producers.close_all(refusal, &mut self.effects));
    }

    /// Closes the open ledger and makes every client connect again. Nothing is charged for it.
    pub fn unload(&mut self, cx: &Context) {
        self.close_producers(&Refusal::try_again(format!("{} was unloaded", self.content.name)));
        self.subscriptions.close_all_consumers(
            &self.content.view(cx),
            Some(Resume::WhereClientSays),
            &mut self.effects,
        );
        self.effects.push(Effect::RollLedger);
    }

    /// Takes no more messages, for good.
    pub fn terminate(&mut self) {
        self.record.terminated = true;
        self.save_record();
        self.close_producers(&self.terminated());
        self.subscriptions.run_all_soon();
    }

    /// Saves everything, and lets go of every consumer without a word. It does nothing more afterwards.
    pub fn stop(&mut self, cx: &Context) {
        if self.life == Life::Open {
            self.subscriptions.close_all_consumers(&self.content.view(cx), None, &mut self.effects);
            self.letters.save(&mut self.effects);
            self.content.transactions.save(&mut self.effects);
            self.life = Life::Stopped;
        }
    }

    /// Whether deleting it would cost no client its connection, and no message that anything holds.
    fn is_unused(&self, mode: DeleteMode) -> bool {
        let Content { entries, transactions, withheld, .. } = &self.content;
        let has_users = match mode {
            DeleteMode::NoSubscriptions => self.subscriptions.len() > 0,
            DeleteMode::SubscriptionsCaughtUp => self.subscriptions.consumer_count() > 0,
        };
        let has_transactions = transactions.open_count() > 0 || !withheld.entries().is_empty();
        // Dead letters may be on their way to it from another shard.
        let expects_letters = !self.record.origins.is_empty();
        !(has_users || has_transactions || expects_letters)
            && self.intake.is_idle()
            && entries.size().bytes <= self.retention.grace_bytes()
    }

    fn note_inactivity(&mut self, cx: &Context) {
        let deletion = self.content.policy.policies.inactive_topics.as_ref().and_then(InactiveTopics::deletion);
        self.inactivity.note(cx.now.steady, deletion.filter(|&(mode, _)| self.is_unused(mode)).map(|(_, ms)| ms));
    }

    /// Returns whether it is still to be deleted. If so it takes no more clients.
    pub fn confirm_inactive(&mut self, cx: &Context) -> bool {
        self.note_inactivity(cx);
        self.life == Life::Open && self.inactivity.confirm(cx.now.steady)
    }

    pub fn finish_deleting_if_inactive(&mut self, cx: &Context) {
        self.inactivity.finish(cx.now.steady);
    }

    /// After a crash between the two effects, the next start finds entries of no topic and releases them.
    pub fn delete(&mut self, cx: &Context) {
        if self.life == Life::Deleted {
            return;
        }
        self.unload(cx);
        let subscriptions = std::mem::take(&mut self.subscriptions).iter().map(|each| each.name().into()).collect();
        self.effects.push(Effect::DeleteTopic { subscriptions });
        self.life = Life::Deleted;
        self.content.transactions = Transactions::default();
        self.effects.push(Effect::Release(std::mem::take(&mut self.content.withheld).entries().clone()));
        self.release(cx, &self.content.entries.all().clone());
    }

    // Publishing.

    /// Unless this fails, the producer is answered by an effect.
    pub fn add_producer(&mut self, cx: &Context, request: ProducerRequest) -> Result<()> {
        self.check_takes_messages()?;
        let backlogs = AllBacklogs(&self.subscriptions, &self.letters);
        self.intake.add_producer(&self.content.view(cx), &backlogs, request, &mut self.effects);
        self.save_record_if_changed();
        Ok(())
    }

    pub fn remove_producer(&mut self, link: LinkId) {
        self.intake.change_producers(|producers| producers.remove(link, None, &mut self.effects));
    }

    /// Makes its client create it anew, and send again from `unanswered` on.
    pub fn close_producer(&mut self, link: LinkId, unanswered: u64) {
        self.intake.change_producers(|producers| producers.close(link, Some(unanswered), &mut self.effects));
    }

    pub fn note_pong(&mut self, link: LinkId) {
        self.intake.change_producers(|producers| producers.note_pong(link));
    }

    pub fn publish(&mut self, cx: &Context, link: LinkId, send: Publish) {
        let (view, effects) = (&self.content.view(cx), &mut self.effects);
        let backlogs = AllBacklogs(&self.subscriptions, &self.letters);
        if let Some(Unstored(row, payload)) = self.intake.publish(view, &backlogs, link, send, effects) {
            self.subscriptions.change_all(|subscription| subscription.offer(view, &row, &payload, effects));
        }
        self.save_record_if_changed();
    }

    /// Makes durable entries part of the topic, unless they are behind an open transaction.
    pub fn add_arrived(&mut self, cx: &Context, mut arrived: Arrived) {
        arrived.finish();
        self.intake.note_durable(cx.now, &arrived);
        if self.life == Life::Deleted {
            // Its deletion has released them.
            return;
        }
        let Content { transactions, withheld, .. } = &mut self.content;
        let is_withheld = !withheld.entries().is_empty() || arrived.all.last() >= Some(transactions.horizon());
        for &first in &arrived.ended {
            transactions.note_end_is_durable(first);
        }
        if is_withheld {
            withheld.add(cx.index, &arrived);
        } else {
            self.take_in(cx, &arrived);
        }
        if !arrived.ended.is_empty() && self.record.terminated {
            self.subscriptions.run_all_soon();
        }
        self.reveal(cx);
    }

    /// Takes in the next entries that no transaction holds back any more. Returns whether there were any.
    fn reveal(&mut self, cx: &Context) -> bool {
        let next = self.content.withheld.take_next(cx.index, self.content.transactions.horizon());
        next.map(|arrived| self.take_in(cx, &arrived)).is_some()
    }

    fn take_in(&mut self, cx: &Context, arrived: &Arrived) {
        let compress = self.content.entries.add(arrived);
        self.content.schedule.add(arrived, compress);
        self.ttl.add(arrived);
        let view = &self.content.view(cx);
        self.subscriptions.change_all(|subscription| subscription.add_arrived(view, arrived, compress));
        if quota::eviction_bytes(view).is_some() {
            self.subscriptions.run_all_soon();
        }
        if !arrived.dead_letters.is_empty() {
            let fragments = self.letters.add(view, &arrived.dead_letters);
            self.discard_letters(cx, &fragments);
        }
        self.retention.consider(&arrived.all);
        self.sweep.want();
    }

    // Consuming. An event for a consumer that has been closed does nothing.

    fn with_consumer<T>(
        &mut self,
        cx: &Context,
        link: LinkId,
        event: impl FnOnce(&mut Subscription, &View, &mut Effects) -> T,
    ) -> Result<T> {
        let (id, view) = (self.subscriptions.id_of_consumer(link)?, &self.content.view(cx));
        Ok(self.subscriptions.change(id, |subscription| event(subscription, view, &mut self.effects)))
    }

    fn with_subscription<T>(
        &mut self,
        cx: &Context,
        name: &str,
        event: impl FnOnce(&mut Subscription, &View, &mut Effects) -> T,
    ) -> Result<T> {
        let view = &self.content.view(cx);
        let id = self.subscriptions.id_of(view, name)?;
        Ok(self.subscriptions.change(id, |subscription| event(subscription, view, &mut self.effects)))
    }

    pub fn subscribe(&mut self, cx: &Context, request: SubscribeRequest) -> Result<()> {
        self.check_open()?;
        self.subscriptions.subscribe(&self.content.view(cx), request, &mut self.effects)
    }

    pub fn grant_permits(&mut self, cx: &Context, link: LinkId, permits: u32) {
        _ = self.with_consumer(cx, link, |subscription, view, _| subscription.grant_permits(view, link, permits));
    }

    pub fn note_room(&mut self, cx: &Context, link: LinkId) {
        _ = self.with_consumer(cx, link, |subscription, _, _| subscription.note_room(link));
    }

    pub fn acknowledge(&mut self, cx: &Context, link: LinkId, acknowledgement: Acknowledgement) -> Result<()> {
        let (id, view) = (self.subscriptions.id_of_consumer(link)?, &self.content.view(cx));
        // A reader's client acknowledges by itself, and looking at a letter does not deal with it.
        let deals_with_letters = !self.letters.held().is_empty() && self.subscriptions.get(id).is_durable();
        let entries = match acknowledgement {
            Acknowledgement::Entries(entries) => entries,
            Acknowledgement::Cumulative(end) => {
                self.subscriptions.change(id, |it| it.covered_by_cumulative(view, end))?
            }
            Acknowledgement::InBatch(position, words) => {
                let Some(row) = view.stored().contains(position).then(|| cx.index.row_at(position)).flatten() else {
                    return Ok(());
                };
                let remaining = AckSet::from_words(words, row.messages());
                self.subscriptions.change(id, |it| it.consumer_acknowledges_in_batch(view, link, &row, &remaining));
                if deals_with_letters {
                    self.letters.free_in_batch(view, &row, &remaining);
                }
                return Ok(());
            }
        };
        self.subscriptions.change(id, |subscription| subscription.consumer_acknowledges(view, link, &entries));
        if deals_with_letters {
            self.letters.free_whole(view, &entries);
        }
        Ok(())
    }

    /// Saves what the consumer has acknowledged, so that a receipt can follow.
    pub fn save_acknowledgements(&mut self, cx: &Context, link: LinkId) {
        _ = self.with_consumer(cx, link, |subscription, _, effects| subscription.save_cursor(effects));
        self.letters.save(&mut self.effects);
        if self.life == Life::Open {
            self.content.transactions.save(&mut self.effects);
        }
    }

    /// Takes back the entries that the consumer names, or all that it holds.
    pub fn redeliver(&mut self, cx: &Context, link: LinkId, named: Option<PositionSet>, epoch: Option<u64>) {
        _ = self.with_consumer(cx, link, |subscription, view, _| subscription.redeliver(view, link, named, epoch));
    }

    pub fn remove_consumer(&mut self, cx: &Context, link: LinkId, departure: Departure) {
        self.subscriptions.detach(&self.content.view(cx), link, departure, &mut self.effects);
        self.letters.save(&mut self.effects);
    }

    pub fn unsubscribe(&mut self, cx: &Context, link: LinkId, force: bool) -> Result<()> {
        let (id, view) = (self.subscriptions.id_of_consumer(link)?, &self.content.view(cx));
        if self.subscriptions.get(id).consumer_count() > 1 && !force {
            return Err(Refusal::in_use("the subscription has other consumers"));
        }
        self.subscriptions.detach(view, link, Departure::Closed, &mut self.effects);
        if self.subscriptions.contains(id) {
            self.subscriptions.delete(view, id, &mut self.effects);
        }
        Ok(())
    }

    pub fn finish_read(
        &mut self,
        cx: &Context,
        id: SubscriptionId,
        purpose: ReadPurpose,
        payloads: Vec<(Position, Result<Bytes, Unread>)>,
    ) {
        if self.subscriptions.contains(id) {
            self.subscriptions
                .change(id, |subscription| subscription.finish_read(&self.content.view(cx), purpose, payloads));
        }
    }

    pub fn note_index_loaded(&mut self, id: SubscriptionId) {
        if self.subscriptions.contains(id) {
            self.subscriptions.change(id, Subscription::note_index_loaded);
        }
    }

    // Transactions.

    /// Its coordinator has promised to tell the topic how it ends.
    pub fn admit_transaction(&mut self, cx: &Context, id: TransactionId) {
        if self.life == Life::Open {
            self.content.transactions.admit(id, cx.now.steady);
        }
    }

    /// The answer to an [`Effect::Append`] that is in a transaction.
    pub fn note_appended(&mut self, id: TransactionId, position: Position) {
        self.content.transactions.note_sent(id, position);
    }

    /// Claims all of `parts` for a transaction, or none.
    pub fn acknowledge_in_transaction(
        &mut self,
        cx: &Context,
        link: LinkId,
        id: TransactionId,
        parts: &[Acknowledgement],
    ) -> Result<()> {
        let subscription = self.subscriptions.id_of_consumer(link)?;
        self.content.transactions.check_open(id)?;
        let claim = self.subscriptions.get(subscription).claim(&self.content.view(cx), id, parts)?;
        self.content.transactions.claim(id, subscription, &claim)?;
        self.subscriptions.change(subscription, |it| it.note_claim(&self.content.view(cx), link, &claim));
        Ok(())
    }

    /// The decision has to be durable, or ahead in this topic's log. Returns whether anything was written.
    pub fn end_transaction(&mut self, cx: &Context, id: TransactionId, outcome: Outcome) -> Result<bool> {
        self.check_open()?;
        // Its held sends are refused now, and an abort makes room for others.
        self.intake.note_backlogs_changed(false);
        let Some(ended) = self.content.transactions.end(id, outcome) else { return Ok(false) };
        if outcome == Outcome::Abort {
            self.content.withheld.abort(cx.index, &ended.sent);
            self.effects.push(Effect::Release(ended.sent.clone()));
        }
        let view = &self.content.view(cx);
        for (id, claim) in &ended.claims {
            match outcome {
                _ if !self.subscriptions.contains(*id) => {}
                Outcome::Abort => self.subscriptions.change(*id, |subscription| subscription.abort(view, claim)),
                Outcome::Commit => {
                    self.subscriptions.change(*id, |subscription| subscription.commit(view, claim, &mut self.effects));
                    if self.subscriptions.get(*id).is_durable() {
                        self.letters.free_whole(view, &claim.whole);
                        let batches = &claim.batches.keys().copied().collect() & self.letters.held();
                        for row in cx.index.scan(batches.iter()) {
                            self.letters.free_in_batch(view, &row, &claim.batches[&row.position]);
                        }
                    }
                }
            }
            // TTL and the quotas have left its messages alone.
            self.sweep.want();
        }
        self.letters.save(&mut self.effects);
        // Last, so that a crash before it leaves the transaction open, to be ended again.
        self.content.transactions.save(&mut self.effects);
        self.effects.extend(ended.sent.first().map(Effect::AwaitEnd));
        Ok(true)
    }

    pub fn finish_asking_about_transactions(&mut self, cx: &Context) {
        self.content.transactions.finish_asking(cx.now.steady);
    }

    // What operators do to subscriptions.

    pub fn create_subscription(
        &mut self,
        cx: &Context,
        name: &str,
        start: Position,
        properties: Properties,
        kind: Option<SubscriptionType>,
    ) -> Result<()> {
        self.check_open()?;
        if !self.content.name.persistent {
            return Err(Refusal::invalid(
                "a non-persistent topic has subscriptions only while consumers are connected",
            ));
        }
        let record = SubscriptionRecord { kind, properties, ..SubscriptionRecord::default() };
        self.subscriptions.create(&self.content.view(cx), name, start, record, true, &mut self.effects).map(drop)
    }

    pub fn delete_subscription(&mut self, cx: &Context, name: &str, force: bool) -> Result<()> {
        let view = &self.content.view(cx);
        let id = self.subscriptions.id_of(view, name)?;
        if self.subscriptions.get(id).consumer_count() > 0 && !force {
            return Err(Refusal::in_use(format!("Subscription {name:?} has active connected consumers")));
        }
        self.subscriptions.delete(view, id, &mut self.effects);
        Ok(())
    }

    pub fn set_subscription_properties(&mut self, cx: &Context, name: &str, properties: Properties) -> Result<()> {
        self.with_subscription(cx, name, |subscription, _, effects| {
            check_properties(&properties).map(|()| subscription.set_properties(properties, effects))
        })?
    }

    /// Moves a subscription, and makes its consumers come back. `open` is the part of a batch at
    /// the new position that is to be delivered, or empty for all of it.
    pub fn reset_cursor(&mut self, cx: &Context, name: &str, position: Position, open: &[u64]) -> Result<()> {
        let view = &self.content.view(cx);
        let (id, position) = (self.subscriptions.id_of(view, name)?, position.min(view.entries.end()));
        self.subscriptions.close_consumers(view, id, Some(Resume::AtCursor), &mut self.effects);
        self.subscriptions.change(id, |subscription| {
            subscription.move_to(view, position);
            if let Some(row) =
                cx.index.row_at(position).filter(|_| !open.is_empty() && view.stored().contains(position))
            {
                subscription.acknowledge_in_batch(
                    view,
                    &row,
                    &AckSet::from_words(open.iter().copied(), row.messages()),
                    None,
                );
            }
            subscription.save_cursor(&mut self.effects);
        });
        Ok(())
    }

    /// Acknowledges entries, and `part` of one more, for a subscription. Returns how many messages that was.
    pub fn skip(
        &mut self,
        cx: &Context,
        name: &str,
        entries: &PositionSet,
        part: Option<(Position, AckSet)>,
        is_expiry: bool,
    ) -> Result<u64> {
        let entries = self.content.entries.chunks().whole_messages(entries);
        let (messages, is_durable) = self.with_subscription(cx, name, |subscription, view, effects| {
            let before = subscription.backlog().size().weight;
            subscription.acknowledge(view, &entries);
            if let Some((row, remaining)) =
                part.and_then(|(position, remaining)| Some((view.index.row_at(position)?, remaining)))
            {
                subscription.acknowledge_in_batch(view, &row, &remaining, None);
            }
            let messages = before - subscription.backlog().size().weight;
            if is_expiry {
                subscription.note_expired(view, messages);
            }
            subscription.save_cursor(effects);
            (messages, subscription.is_durable())
        })?;
        if is_durable {
            self.letters.free_whole(&self.content.view(cx), &entries);
        }
        Ok(messages)
    }

    // Delayed messages.

    /// Those of `entries` that can still be cancelled or rescheduled.
    fn changeable(&self, cx: &Context, entries: &PositionSet) -> PositionSet {
        let entries = self.content.entries.chunks().whole_messages(entries);
        let mut waiting = self.content.schedule.still_waiting(cx.index, &entries, cx.now.wall);
        // After a step back of the clock, a message can be waiting again that has gone out.
        for subscription in self.subscriptions.iter() {
            waiting -= &subscription.delivered_on_time(&waiting);
        }
        waiting
    }

    /// Returns how many messages were still waiting.
    pub fn cancel(&mut self, cx: &Context, entries: &PositionSet) -> u64 {
        let waiting = self.changeable(cx, entries);
        let messages = cx.index.size_of(&waiting).weight;
        self.release(cx, &waiting);
        self.cancelled += messages;
        messages
    }

    /// Returns how many messages were still waiting.
    pub fn reschedule(&mut self, cx: &Context, entries: &PositionSet, due: Wall) -> Result<u64> {
        let (waiting, due) = (self.changeable(cx, entries), due.max(cx.now.wall));
        check_delay(&self.content.policy.policies, due, cx.now.wall)?;
        let old_keys = self.content.schedule.reschedule(cx.index, &waiting, due, &mut self.effects);
        self.subscriptions.change_all(|subscription| subscription.reschedule(&old_keys, due));
        Ok(cx.index.size_of(&waiting).weight)
    }

    /// Cancels those of `entries` that are scheduled and in no durable backlog. Returns how many messages that was.
    pub fn release_unwanted(&mut self, cx: &Context, entries: &PositionSet) -> u64 {
        let waiting = entries & self.content.schedule.waiting();
        let unwanted = waiting.clone() - &self.subscriptions.holds(&waiting);
        let messages = cx.index.size_of(&unwanted).weight;
        self.release(cx, &unwanted);
        messages
    }

    // Compaction.

    pub fn start_compaction(&mut self) -> Result<()> {
        self.content.compaction.start(&mut self.effects)
    }

    pub fn finish_compaction(&mut self, cx: &Context, outcome: Result<Superseded>) {
        if self.life == Life::Open {
            self.content.compaction.finish(outcome, &self.content.entries, &mut self.effects);
            let view = &self.content.view(cx);
            self.subscriptions.change_all(|subscription| subscription.skip_superseded(view));
        }
    }

    pub fn drop_compaction(&mut self) -> Result<()> {
        self.content.compaction.drop_result(&self.content.entries, &mut self.effects)
    }

    // Transfers. The appends on one topic and the atomic write on the other go into one batch.

    /// Has to come before an atomic write, which holds only what has changed since.
    pub fn prepare_transfer(&mut self, cx: &Context, subscription: &str) {
        _ = self.with_subscription(cx, subscription, |subscription, _, effects| subscription.save_cursor(effects));
        self.letters.save(&mut self.effects);
    }

    pub fn check_room(&mut self, cx: &Context, is_later_chunk: bool) -> Result<()> {
        self.check_takes_messages()?;
        let backlogs = AllBacklogs(&self.subscriptions, &self.letters);
        self.intake.check_room(&self.content.view(cx), &backlogs, is_later_chunk)
    }

    pub fn room(&mut self, cx: &Context) -> Result<u64> {
        self.intake.room(&self.content.view(cx), &AllBacklogs(&self.subscriptions, &self.letters))
    }

    pub fn append(&mut self, cx: &Context, entry: NewEntry, label: Label) {
        self.intake.append(&self.content.view(cx), entry, label, None, &mut self.effects);
        self.save_record_if_changed();
    }

    pub fn import(&mut self, cx: &Context, entry: NewEntry, sequence: &Sequence, label: Label) {
        self.intake.import(&self.content.view(cx), entry, sequence, label, &mut self.effects);
        self.save_record_if_changed();
    }

    /// Each entry comes with whether it was opened into its messages.
    pub fn note_moved(&mut self, cx: &Context, subscription: &str, moved: Vec<(Outgoing, bool)>) {
        _ = self.with_subscription(cx, subscription, |subscription, view, effects| {
            subscription.note_moved(view, moved, effects)
        });
    }

    /// After a refusal the subscription tries again shortly.
    pub fn finish_move(&mut self, cx: &Context, subscription: &str, outcome: Result<()>) {
        _ = self
            .with_subscription(cx, subscription, |subscription, view, _| subscription.finish_move(view, outcome.err()));
    }

    pub fn note_replayed_out(&mut self, cx: &Context, letters: &[MessageRef]) {
        self.remove_letters(cx, letters);
        self.letters.save_atomically(&mut self.effects);
    }

    pub fn note_replayed_in(&mut self, cx: &Context, subscription: &str, messages: u64) {
        _ = self.with_subscription(cx, subscription, |subscription, _, _| subscription.note_replayed(messages));
    }

    /// An automatic replay that got through says up to when, and when the next is due.
    pub fn finish_replay(&mut self, cx: &Context, subscription: &str, done: Option<(Wall, Wall)>) {
        _ = self.with_subscription(cx, subscription, |subscription, view, _| subscription.finish_replay(view, done));
    }

    // The dead letters that it holds.

    pub fn add_origin(&mut self, cx: &Context, origin: &Origin) -> Result<()> {
        self.check_open()?;
        if self.letters.add_origin(&self.content.view(cx), origin)? {
            self.record.origins.push(origin.clone());
            self.save_record();
        }
        Ok(())
    }

    /// Ends the hold on exactly these entries, and acknowledges them for the topic's own subscriptions too.
    /// Returns how many letters that was.
    pub fn discard_letters(&mut self, cx: &Context, entries: &PositionSet) -> u64 {
        let (view, letters) = (&self.content.view(cx), entries & self.letters.held());
        if letters.is_empty() {
            return 0;
        }
        let count = self.letters.count(cx.index, &letters);
        self.letters.free(view, &letters);
        self.subscriptions.change_all(|subscription| _ = subscription.acknowledge(view, &letters));
        count
    }

    /// The same for letters that may be single messages of a batch.
    pub fn remove_letters(&mut self, cx: &Context, letters: &[MessageRef]) -> u64 {
        let (view, mut entries, mut count) = (&self.content.view(cx), PositionSet::default(), 0);
        for &letter @ MessageRef(position, index) in letters {
            match index
                .filter(|_| self.letters.is_held(letter))
                .and_then(|index| Some((index, cx.index.row_at(position)?)))
            {
                Some((index, row)) => {
                    let mut remaining = AckSet::full(row.messages());
                    remaining.remove(index);
                    self.letters.free_in_batch(view, &row, &remaining);
                    self.subscriptions
                        .change_all(|subscription| subscription.acknowledge_in_batch(view, &row, &remaining, None));
                    count += 1;
                }
                None => entries.extend(index.is_none().then_some(position)),
            }
        }
        count + self.discard_letters(cx, &entries)
    }
}
