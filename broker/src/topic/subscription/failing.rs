//! From a failed or expired delivery to a dead letter, and the errands that move and replay those.

use cursor::{AckSet, Position, PositionSet};

use super::failures::Reason;
use super::{Consumer, Dispatcher, Subscription};
use crate::clock::Deadline;
use crate::policy::DeadLetterPolicy;
use crate::refusal::Refusal;
use crate::storage::{Entries, RowExt, tags};
use crate::topic::content::Content;
use crate::topic::{Chore, Outgoing, Topic};

/// How soon a move or a replay that was refused is tried again.
const RETRY_MS: u64 = 500;
/// After a move that leaves fewer dead letters than this, the next ones gather to share a commit.
const TRICKLE_ENTRIES: u64 = 64;
const TRICKLE_PAUSE_MS: u64 = 10;

/// The state of the chores that a subscription asks for. Times are on the wall clock.
#[derive(Default)]
pub(super) struct Errands {
    is_moving: bool,
    next_move: u64,
    pub why_not_moved: Option<String>,
    /// Chunks that are in the dead-letter topic, while later ones of their message are not. They are
    /// acknowledged only with the last, so a move that is broken off loses nothing and starts over.
    moved_chunks: PositionSet,
    /// Set by a new policy, which may send the rest elsewhere or nowhere. The next move then starts over.
    moved_chunks_are_stale: bool,
    is_replaying: bool,
    next_replay: u64,
}

/// What an automatic replay is to take.
pub struct ReplayOrder {
    pub before: u64,
    pub replays_below: u32,
    pub after_ms: Option<u64>,
}

impl Subscription {
    pub fn letter_policy(&self) -> Option<&DeadLetterPolicy> {
        self.progress.letter_policy.as_ref()
    }

    pub fn apply_policy(&mut self, content: &Content) {
        let policy = content.policy.dead_letters.get(&self.name).or(content.policy.policies.dead_letter.as_ref());
        let held = self.dispatcher.as_ref().map(Dispatcher::held).unwrap_or_default();
        let progress = &mut self.progress;
        progress.letter_policy = policy.filter(|_| progress.durable).cloned();
        self.errands.moved_chunks_are_stale = true;
        progress.failures.reconsider(progress.letter_policy.as_ref(), &held, content.now.wall);
        if progress.letter_policy.is_none() {
            progress.suspects = Default::default();
        }
        self.dispatcher.iter_mut().for_each(|dispatcher| dispatcher.rebuild(content, progress));
        self.retry_errands();
        let connected = self.consumers().last().and_then(|consumer| self.version_of(consumer));
        if let Some(version) = connected.filter(|_| self.record.version.is_none()).cloned() {
            self.record.version = Some(version);
            self.store_record(content);
        }
    }

    /// Forgets when moves and replays were next due, which a new policy or a step of the clock outdates.
    pub fn retry_errands(&mut self) {
        (self.errands.next_move, self.errands.next_replay) = (0, 0);
    }

    /// Takes back from a consumer the entries that it names, or all that it holds.
    pub fn redeliver(&mut self, content: &Content, key: u64, named: Option<PositionSet>, epoch: Option<u64>) {
        let Some(dispatcher) = &mut self.dispatcher else { return };
        let ordered = dispatcher.kind.is_ordered();
        let Some(consumer) = dispatcher.consumer_mut(key) else { return };
        consumer.epoch = consumer.epoch.max(epoch);
        let returned = match named.filter(|_| !ordered) {
            Some(named) => &content.whole_messages(&named) & &consumer.held,
            None => consumer.held.clone(),
        };
        // An ordered consumer asks for everything, so only the oldest can be known to have failed,
        // and even that one is beyond doubt only if it was alone.
        let oldest =
            returned.first().filter(|_| ordered).map(|oldest| &content.whole_messages(&oldest.into()) & &returned);
        let failed = oldest.unwrap_or_else(|| returned.clone());
        self.take_back(content, &returned, &failed, Reason::Nack, failed == returned);
    }

    /// Takes `returned` from their consumers, charges those in `failed`, and queues the rest again.
    pub(super) fn take_back(
        &mut self,
        content: &Content,
        returned: &PositionSet,
        failed: &PositionSet,
        reason: Reason,
        may_die: bool,
    ) {
        let Some(dispatcher) = self.dispatcher.as_mut().filter(|_| !returned.is_empty()) else { return };
        let progress = &mut self.progress;
        // Chunks that were not sent yet share the fate of their message.
        let failed = &(progress.cursor.unacknowledged(&content.whole_messages(failed)) - &progress.failures.dying);
        let returned = &mut returned.clone();
        *returned |= failed;
        dispatcher.remove(content, &progress.cursor, returned, None);
        for position in failed.iter() {
            progress.failures.charge(position, reason, progress.letter_policy.as_ref(), may_die, content.now.wall);
        }
        // A consumer that could say that they failed was not killed by them.
        if reason != Reason::ConsumerCrash {
            progress.suspects.clear(failed, content.now);
        }
        if !failed.is_empty() {
            self.unsaved.note_failure(content.now);
        }
        self.counts.redelivered.add(content.now, returned.len(), 0);
        dispatcher.queue_again(&(returned.clone() - &progress.failures.dying - &progress.failures.resting));
    }

    /// Acts on back-offs, the broker's ack timeout and a stalled search for a crashing message.
    pub(super) fn watch_failures(&mut self, content: &Content, deadline: &mut Deadline) {
        let Some(policy) = &self.progress.letter_policy else { return };
        let (now, mut timed_out) = (content.now, PositionSet::default());
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher
                .consumers_mut()
                .iter_mut()
                .for_each(|consumer| timed_out |= &consumer.timer.take_overdue(policy.ack_timeout_ms, now));
            if !timed_out.is_empty() {
                timed_out = &content.whole_messages(&timed_out) & &dispatcher.held();
            }
        }
        self.take_back(content, &timed_out, &timed_out, Reason::AckTimeout, true);
        let progress = &mut self.progress;
        let rested = progress.failures.take_rested(now.wall);
        deadline.at_wall(progress.failures.next_retry());
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.queue_again(&rested);
            progress.suspects.widen_if_stalled(now, || {
                dispatcher.consumers().iter().map(|consumer| content.units(&consumer.held)).max().unwrap_or(0)
            });
        }
    }

    /// What TTL may take: the backlog, less what is leaving anyway.
    pub fn expirable(&self, content: &Content) -> PositionSet {
        self.unacknowledged(content) - &self.progress.failures.dying
    }

    pub fn expire(&mut self, content: &Content, entries: &PositionSet) {
        if !self.letter_policy().is_some_and(DeadLetterPolicy::moves_expired) {
            let expired = self.acknowledge(content, entries).weight;
            return self.note_expired(content, expired);
        }
        self.dispatcher
            .iter_mut()
            .for_each(|dispatcher| dispatcher.remove(content, &self.progress.cursor, entries, None));
        self.progress.failures.resting -= entries;
        self.progress.failures.dying |= entries;
    }

    pub fn note_expired(&mut self, content: &Content, messages: u64) {
        self.counts.expired.add(content.now, messages, 0);
        if messages > 0 {
            self.counts.last_expired = content.now.wall;
        }
    }

    pub(super) fn run_errands(&mut self, content: &Content, chores: &mut Vec<Chore>, deadline: &mut Deadline) {
        let wall = content.now.wall;
        if self.letter_policy().is_some_and(|policy| !policy.enabled) && !self.progress.failures.dying.is_empty() {
            self.counts.dropped += self.acknowledge(content, &self.progress.failures.dying.clone()).weight;
            content.waker.wake_by_ref();
        }
        let has_outgoing = !(self.progress.failures.dying.is_empty() && self.progress.overtaken.is_empty());
        let replays = self
            .letter_policy()
            .is_some_and(|policy| policy.replay_after_ms.is_some() || self.record.replay_owed_before.is_some());
        let errands = &mut self.errands;
        if !errands.is_moving && (std::mem::take(&mut errands.moved_chunks_are_stale) || !has_outgoing) {
            errands.moved_chunks = PositionSet::default();
        }
        if !has_outgoing {
            errands.why_not_moved = None;
        } else if !errands.is_moving {
            errands.is_moving = errands.next_move <= wall;
            if errands.is_moving {
                chores.push(Chore::Move { subscription: self.name.clone() })
            } else {
                deadline.at_wall(errands.next_move)
            }
        }
        if replays && !errands.is_replaying {
            errands.is_replaying = errands.next_replay <= wall;
            if errands.is_replaying {
                chores.push(Chore::Replay { subscription: self.name.clone() })
            } else {
                deadline.at_wall(errands.next_replay)
            }
        }
    }

    pub fn outgoing(&self, content: &Content, count: usize, bytes: u64) -> Vec<Outgoing> {
        let progress = &self.progress;
        let is_dying = progress.overtaken.is_empty();
        let entries = if is_dying { &progress.failures.dying } else { &progress.overtaken };
        let describe = |row: ledger::Row| {
            let (failure, most) =
                (progress.failures.get(row.at()), self.letter_policy().map_or(0, |policy| policy.max_redeliver_count));
            let death = match failure {
                Some(failure) if failure.count > most => (failure.reason, failure.count - 1),
                _ => (Reason::Expired, failure.map_or(0, |failure| failure.count)),
            };
            Outgoing { open: self.part_to_move(row.at()), death: is_dying.then_some(death), row }
        };
        let unmoved = entries.iter().filter(|&position| !self.errands.moved_chunks.contains(position));
        content.page(unmoved, count, bytes).into_iter().map(describe).collect()
    }

    /// What leaves of a half-acknowledged batch: all that is open, or after a crash only the first
    /// of it, since the consumer never got to the others.
    fn part_to_move(&self, position: Position) -> Option<AckSet> {
        let mut part = self.cursor().batches().get(&position)?.clone();
        if self.progress.failures.is_killer(position, self.letter_policy()) {
            part.clone().indexes().skip(1).for_each(|index| part.remove(index));
        }
        Some(part)
    }

    /// Whether nothing has happened to an outgoing entry since it was read.
    pub fn is_still(&self, outgoing: &Outgoing) -> bool {
        let (progress, position) = (&self.progress, outgoing.row.at());
        let set = if outgoing.death.is_some() { &progress.failures.dying } else { &progress.overtaken };
        set.contains(position) && self.part_to_move(position) == outgoing.open
    }

    /// `moved` says of each entry whether it was opened. One that was not has gone whole.
    pub fn note_moved(&mut self, content: &Content, moved: Vec<(Outgoing, bool)>) {
        let entries = &mut PositionSet::default();
        for (Outgoing { row, open, .. }, is_opened) in moved {
            match self
                .cursor()
                .batches()
                .get(&row.at())
                .cloned()
                .zip(open)
                .filter(|(open, part)| is_opened && open != part)
            {
                Some((mut open, part)) => {
                    part.indexes().for_each(|index| open.remove(index));
                    self.acknowledge_in_batch(content, &row, &open);
                    self.progress.failures.acquit(row.at());
                    self.dispatcher.iter_mut().for_each(|dispatcher| dispatcher.queue_again(&row.at().into()));
                    self.counts.dead_lettered += u64::from(part.remaining());
                }
                None if row.tags[tags::CHUNK] != 0 => *entries |= &self.note_moved_chunk(content, &row),
                None => _ = entries.insert(row.at()),
            }
        }
        let most = self.letter_policy().map_or(0, |policy| policy.max_redeliver_count);
        let has_attempts_left =
            |position: &Position| self.progress.failures.get(*position).is_none_or(|failure| failure.count <= most);
        let expired = content.open_size(self.cursor(), &entries.iter().filter(has_attempts_left).collect()).weight;
        self.note_expired(content, expired);
        self.counts.dead_lettered += self.acknowledge(content, entries).weight;
    }

    /// Returns all chunks of the message once none is left to move.
    fn note_moved_chunk(&mut self, content: &Content, row: &ledger::Row) -> PositionSet {
        let moved = &mut self.errands.moved_chunks;
        moved.insert(row.at());
        let chunks = &content.chunks_of(row) & &self.progress.failures.dying;
        if !(chunks.clone() - moved).is_empty() {
            return PositionSet::default();
        }
        *moved -= &chunks;
        chunks
    }

    pub fn note_replayed(&mut self, messages: u64) {
        self.counts.replayed += messages;
    }

    pub fn finish_moving(&mut self, content: &Content, refusal: Option<Refusal>) {
        let errands = &mut self.errands;
        let why = refusal.map(|refusal| refusal.reason);
        if let Some(why) = why.as_ref().filter(|&why| Some(why) != errands.why_not_moved.as_ref()) {
            tracing::warn!(subscription = ?self.name, "dead letters stay in the backlog for now: {why:?}");
        }
        let is_trickle = self.progress.overtaken.is_empty() && self.progress.failures.dying.len() < TRICKLE_ENTRIES;
        let pause = if why.is_some() { RETRY_MS } else { TRICKLE_PAUSE_MS * u64::from(is_trickle) };
        (errands.is_moving, errands.next_move) = (false, content.now.wall + pause);
        errands.why_not_moved = why;
    }

    fn version_of<'a>(&self, consumer: &'a Consumer) -> Option<&'a String> {
        consumer.metadata.get(self.letter_policy()?.replay_on_change_of.as_ref()?)
    }

    /// Owes the dead letters a replay if the newest consumer brings a version that is neither the last one
    /// seen nor that of a consumer that is still there, as in a rolling deployment.
    pub(super) fn note_version(&mut self, content: &Content) -> bool {
        let Some((joining, others)) = self.consumers().split_last() else { return false };
        let is_new = |version: &&String| {
            Some(*version) != self.record.version.as_ref()
                && others.iter().all(|other| self.version_of(other) != Some(version))
        };
        let Some(version) = self.version_of(joining).filter(is_new).cloned() else { return false };
        (self.record.version, self.record.replay_owed_before, self.errands.next_replay) =
            (Some(version), Some(content.now.wall + 1), 0);
        true
    }
}

impl Topic {
    pub fn replay_order(&self, subscription: &str) -> Option<ReplayOrder> {
        let subscription = self.subscriptions.get(subscription)?;
        let policy = subscription.letter_policy()?;
        let by_age = policy.replay_after_ms.map(|after| self.content.now.wall.saturating_sub(after) + 1);
        let before = by_age.max(subscription.record.replay_owed_before)?;
        Some(ReplayOrder { before, replays_below: policy.max_replays(), after_ms: policy.replay_after_ms })
    }

    /// Ends an automatic replay. One that got through says up to when, and when the next is due.
    pub fn finish_replaying(&mut self, subscription: &str, done: Option<(u64, u64)>) {
        let Some(subscription) = self.subscriptions.get_mut(subscription) else { return };
        let retry = self.content.now.wall + RETRY_MS;
        if subscription
            .record
            .replay_owed_before
            .take_if(|owed| done.is_some_and(|(before, _)| before >= *owed))
            .is_some()
        {
            subscription.store_record(&self.content);
        }
        let next = done.filter(|_| subscription.record.replay_owed_before.is_none()).map_or(retry, |(_, next)| next);
        (subscription.errands.is_replaying, subscription.errands.next_replay) = (false, next);
    }
}
