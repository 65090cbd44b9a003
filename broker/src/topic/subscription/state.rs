//! One subscription: what happens to its parts when consumers come, acknowledge, fail and go.

use bytes::Bytes;
use cursor::{AckSet, Cursor, Position, PositionSet};
use ledger::Size;

use super::backlog::Backlog;
use super::claiming::Claiming;
use super::consumer::{Consumer, ConsumerRequest};
use super::consumers::{Consumers, LetGo};
use super::cursor_journal::{CursorJournal, Journaling, Replayed};
use super::delivery::{Outcome, Run, Unread};
use super::dispatcher::Dispatcher;
use crate::model::ids::LinkId;
use crate::model::policy::{DeadLetterPolicy, Reason, limit};
use crate::model::records::{Properties, SubscriptionRecord};
use crate::model::refusal::{Refusal, Result};
use crate::model::subscription_type::SubscriptionType;
use crate::model::tags;
use crate::model::time::{Deadline, Steady, Wall};
use crate::model::transaction::TransactionId;
use crate::topic::context::Row;
use crate::topic::effect::{Delivery, Effect, Effects, Errand, ReadPurpose, Reply, Signal};
use crate::topic::entries::Arrived;
use crate::topic::holder::HoldChanges;
use crate::topic::journal::Journaled;
use crate::topic::meter::Meter;
use crate::topic::policy::dead_letter::{AutoReplay, DeadLettering, Mover, Outgoing, ReplayOrder};
use crate::topic::policy::delay::{DueKey, Overtaken};
use crate::topic::policy::quota;
use crate::topic::policy::rate::{DispatchThrottles, Throttle, TopicDispatch};
use crate::topic::policy::subscription_expiry::Idleness;
use crate::topic::subscription::routing::{Route, slot_of};
use crate::topic::transactions::{Claim, Claims};
use crate::topic::view::View;

const CONSUMERS_MAX: u64 = 10_000;
/// How long a reader keeps its place for a consumer that the broker itself has closed.
const READER_RETURN_MS: u64 = 60_000;
const READ_RETRY_MS: u64 = 1000;
/// Fewer dead letters than this are a trickle.
const TRICKLE_ENTRIES: u64 = 64;
/// A non-persistent message needs room for itself at its consumer, or at least this much.
const OFFER_ROOM_BYTES: usize = 256 << 10;

pub enum Acknowledgement {
    Entries(PositionSet),
    /// Everything before this position.
    Cumulative(Position),
    /// The words have a bit for each message that remains.
    InBatch(Position, Vec<u64>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Departure {
    Closed,
    /// Its connection broke, perhaps because of a message that it had.
    Dropped,
}

/// Where a subscription that is not durable goes on when the consumer that the broker closed is back.
#[derive(Clone, Copy, PartialEq)]
pub enum Resume {
    /// The cursor was moved on purpose, and the client's idea of its place is out of date.
    AtCursor,
    /// The client knows best what it has read, since it need not acknowledge any of it.
    WhereClientSays,
}

/// Since the broker started.
#[derive(Default)]
pub struct Counts {
    pub delivered: Meter,
    pub redelivered: Meter,
    pub expired: Meter,
    pub evicted: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
    pub replayed: u64,
    pub early: u64,
    pub last_delivered: Wall,
    pub last_acknowledged: Wall,
    pub last_expired: Wall,
}

pub struct Subscription {
    name: String,
    /// As it is stored.
    record: SubscriptionRecord,
    is_durable: bool,
    backlog: Backlog,
    journal: CursorJournal,
    lettering: DeadLettering,
    mover: Mover,
    auto_replay: AutoReplay,
    overtaken: Overtaken,
    idleness: Idleness,
    throttle: Throttle,
    /// Its last run ended at a dispatch rate.
    is_throttled: bool,
    dispatcher: Option<Box<Dispatcher>>,
    /// The type of its last consumer.
    last_kind: Option<SubscriptionType>,
    /// Until when the consumers that the broker has closed are expected back.
    expected_back: Option<(Steady, Resume)>,
    counts: Counts,
}

impl Subscription {
    /// `journaled` is what a start found of it.
    pub fn new(
        view: &View,
        name: String,
        record: SubscriptionRecord,
        is_durable: bool,
        journaled: Option<Journaled>,
    ) -> Subscription {
        let mut replayed = Replayed::starting_as(&record);
        let mut journal = CursorJournal::new(record.id, is_durable, journaled.is_some());
        if let Some(Journaled { records, is_damaged }) = journaled
            && (replayed.apply(&records).is_err() || is_damaged)
        {
            tracing::error!(subscription = ?name, "some acknowledgements are lost to damage; those messages will be delivered again");
            if records.is_empty() {
                replayed.cursor = Cursor::default();
            }
            journal.owe_snapshot();
        }
        let Replayed { mut cursor, mut failures, overtaken_below } = replayed;
        cursor.forget_released(view.stored());
        failures.keep_only(&cursor.unacknowledged(view.stored()));
        let mut subscription = Subscription {
            backlog: Backlog::default(),
            lettering: DeadLettering::with_failures(failures),
            mover: Mover::default(),
            auto_replay: AutoReplay::recover(record.version.clone(), record.replay_owed_before),
            overtaken: Overtaken { below: overtaken_below, entries: PositionSet::default() },
            idleness: Idleness::new(view.now.steady, record.idle_ms),
            throttle: Throttle::default(),
            is_throttled: false,
            dispatcher: None,
            last_kind: record.kind,
            expected_back: None,
            counts: Counts::default(),
            name,
            record,
            is_durable,
            journal,
        };
        subscription.set_cursor(view, cursor);
        subscription
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn record(&self) -> &SubscriptionRecord {
        &self.record
    }

    pub fn is_durable(&self) -> bool {
        self.is_durable
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    pub fn last_kind(&self) -> Option<SubscriptionType> {
        self.last_kind
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    pub fn is_throttled(&self) -> bool {
        self.is_throttled && self.dispatcher.is_some()
    }

    pub fn letter_policy(&self) -> Option<&DeadLetterPolicy> {
        self.lettering.policy()
    }

    pub(super) fn dispatcher(&self) -> Option<&Dispatcher> {
        self.dispatcher.as_deref()
    }

    pub(super) fn backing_off(&self) -> &PositionSet {
        self.lettering.failures.backing_off()
    }

    pub(super) fn pending_dead_letters(&self) -> (&PositionSet, Option<&String>) {
        (self.lettering.pending(), self.mover.why_blocked())
    }

    pub fn consumers(&self) -> impl DoubleEndedIterator<Item = &Consumer> {
        self.dispatcher.iter().flat_map(|dispatcher| dispatcher.consumers.iter())
    }

    pub fn consumer_count(&self) -> usize {
        self.dispatcher().map_or(0, |dispatcher| dispatcher.consumers.len())
    }

    pub fn reads_compacted(&self) -> bool {
        self.dispatcher().is_some_and(|dispatcher| dispatcher.consumers.all_read_compacted())
    }

    /// What an entry is tagged with that is for this subscription alone.
    pub fn audience(&self) -> u64 {
        tags::hash(self.name.as_bytes())
    }

    pub(super) fn hold_changes(&mut self) -> &mut HoldChanges {
        self.backlog.changes()
    }

    /// Whether a change to the whole topic can give it something to do.
    pub(super) fn is_active(&self) -> bool {
        self.dispatcher.is_some() || self.journal.has_unsaved(&self.backlog, &self.lettering.failures)
    }

    /// # Panics
    /// Without a consumer.
    fn attached(&mut self) -> &mut Consumers {
        &mut self.dispatcher.as_mut().expect("it has a consumer").consumers
    }

    // Its place in the topic.

    fn set_cursor(&mut self, view: &View, cursor: Cursor) {
        self.backlog.set_cursor(view, cursor);
        self.acknowledge(view, &view.entries.for_others(view.index, view.stored(), self.audience()));
        if self.is_durable {
            let taken = self.backlog.entries(view);
            self.backlog.changes().taken |= &taken;
        }
        self.apply_policy(view);
    }

    /// It must have no consumer.
    pub fn move_to(&mut self, view: &View, position: Position) {
        assert!(self.dispatcher.is_none(), "a cursor moved under its consumers");
        self.backlog.changes().let_go |= view.stored();
        self.lettering = DeadLettering::default();
        self.overtaken = Overtaken::default();
        self.journal.owe_snapshot();
        self.set_cursor(view, Cursor::starting_at(position));
    }

    pub fn apply_policy(&mut self, view: &View) {
        let policy = view.policy.dead_letter_policy(&self.name).filter(|_| self.is_durable).cloned();
        let mut in_hand = view.claimed(self.record.id);
        if let Some(dispatcher) = &self.dispatcher {
            in_hand |= dispatcher.consumers.held();
        }
        self.lettering.set_policy(policy, &in_hand, view.now);
        self.throttle.set_rate(view.policy.dispatch_rate_of(&self.name));
        self.rebuild_dispatcher(view);
        self.retry_errands();
        let version = self.consumers().next_back().and_then(|newest| self.version_of(&newest.info)).cloned();
        self.auto_replay.adopt_version(version.as_ref());
    }

    /// What a dispatcher has to keep track of.
    fn deliverable(&self, view: &View) -> PositionSet {
        self.lettering.deliverable(self.backlog.entries(view)) - &self.overtaken.entries
    }

    fn rebuild_dispatcher(&mut self, view: &View) {
        if let Some(mut dispatcher) = self.dispatcher.take() {
            dispatcher.rebuild(view, self.deliverable(view), self.is_durable, self.lettering.policy());
            self.dispatcher = Some(dispatcher);
        }
    }

    pub fn add_arrived(&mut self, view: &View, arrived: &Arrived, compress: bool) {
        self.backlog.add(arrived.size);
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.queue.add(arrived, compress);
        }
        if !arrived.addressed.is_empty() {
            self.acknowledge(view, &view.entries.for_others(view.index, &arrived.addressed, self.audience()));
        }
    }

    pub fn forget_released(&mut self, view: &View) {
        self.backlog.forget_released(view);
    }

    pub fn reschedule(&mut self, old_keys: &[DueKey], due: Wall) {
        if let Some(dispatcher) = &mut self.dispatcher {
            for &old in old_keys {
                dispatcher.queue.due.reschedule(old, due);
            }
        }
    }

    /// Those of `entries` that a consumer got when they were due.
    pub fn delivered_on_time(&self, entries: &PositionSet) -> PositionSet {
        let dispatcher = self.dispatcher().filter(|dispatcher| dispatcher.queue.holds_back);
        dispatcher.map(|dispatcher| entries & dispatcher.consumers.held()).unwrap_or_default()
    }

    // Acknowledging.

    /// Acknowledges whole entries, for whatever reason, and returns what was still open of them.
    pub fn acknowledge(&mut self, view: &View, entries: &PositionSet) -> Size {
        self.acknowledge_for(view, entries, None)
    }

    fn acknowledge_for(&mut self, view: &View, entries: &PositionSet, by: Option<LinkId>) -> Size {
        let fresh = self.backlog.among(view, entries);
        if fresh.is_empty() {
            return Size::default();
        }
        let size = view.open_size(self.backlog.cursor(), &fresh);
        if let Some(dispatcher) = &mut self.dispatcher {
            let why = LetGo { by, is_acknowledged: by.is_some(), size: Some(size) };
            dispatcher.remove(view, self.backlog.cursor(), &fresh, why);
        }
        self.backlog.remove(view, &fresh, size);
        self.lettering.forget(&fresh, view.now);
        self.overtaken.entries -= &fresh;
        size
    }

    pub fn acknowledge_in_batch(&mut self, view: &View, row: &Row, remaining: &AckSet, by: Option<LinkId>) {
        let mut open = self.backlog.open_in(row);
        open.intersect(remaining);
        if open.remaining() == 0 {
            self.acknowledge_for(view, &row.position.into(), by);
            return;
        }
        let count = self.backlog.remove_in_batch(view, row, remaining);
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.consumers.acknowledged_in_batch(view, row.position, count, by);
        }
    }

    fn note_acknowledgement(&mut self, view: &View, by: LinkId) {
        self.counts.last_acknowledged = view.now.wall;
        self.attached().change(by, |consumer| consumer.last_acknowledged = view.now.wall);
    }

    pub fn consumer_acknowledges(&mut self, view: &View, by: LinkId, entries: &PositionSet) {
        self.note_acknowledgement(view, by);
        self.acknowledge_for(view, entries, Some(by));
    }

    pub fn consumer_acknowledges_in_batch(&mut self, view: &View, by: LinkId, row: &Row, remaining: &AckSet) {
        self.note_acknowledgement(view, by);
        let mut remaining = remaining.clone();
        // A compacted reader never saw the superseded messages, and will not acknowledge them.
        if let Some(kept) = view.compaction.kept_in_batch(row.position).filter(|_| self.reads_compacted()) {
            remaining.intersect(kept);
        }
        self.acknowledge_in_batch(view, row, &remaining, Some(by));
    }

    /// What a cumulative acknowledgement of everything before `end` covers: not what still waits,
    /// and not what is on its way to the dead-letter topic. The second set is what it misses although it was sent.
    fn cumulative_reach(&self, view: &View, end: Position) -> Result<(PositionSet, PositionSet)> {
        let Some(dispatcher) = self.dispatcher().filter(|dispatcher| dispatcher.kind.is_ordered()) else {
            return Err(Refusal::invalid("a cumulative acknowledgement needs an Exclusive or Failover subscription"));
        };
        let Some(last) = end.previous() else { return Ok(Default::default()) };
        let floor = self.backlog.cursor().floor();
        let covered = view.stored().between(floor, last) - &self.overtaken.entries - self.lettering.pending();
        if !dispatcher.queue.holds_back {
            return Ok((covered, PositionSet::default()));
        }
        // The client may have dropped one that came after a higher id, or not have shown it yet.
        let mut unseen = &covered & &dispatcher.sent_late;
        unseen.remove(last);
        Ok((covered - &unseen - dispatcher.queue.due.members(), unseen))
    }

    pub fn covered_by_cumulative(&mut self, view: &View, end: Position) -> Result<PositionSet> {
        let (covered, unseen) = self.cumulative_reach(view, end)?;
        if let Some(dispatcher) = self.dispatcher.as_mut().filter(|dispatcher| dispatcher.queue.holds_back) {
            self.overtaken.below = self.overtaken.below.max(end.min(view.entries.end()));
            let unseen = unseen - &view.claimed(self.record.id);
            dispatcher.remove(view, self.backlog.cursor(), &unseen, LetGo::default());
            self.overtaken.entries |= &unseen;
        }
        Ok(covered)
    }

    pub fn skip_superseded(&mut self, view: &View) {
        if self.reads_compacted() {
            let open = self.backlog.entries(view);
            self.acknowledge(view, &(open.clone() - &view.compaction.visible(&open)));
        }
    }

    pub fn evict(&mut self, view: &View, entries: &PositionSet) {
        self.counts.evicted += self.acknowledge(view, entries).weight;
    }

    /// Those of `entries` that a quota may take.
    pub fn evictable(&self, view: &View, entries: &PositionSet) -> PositionSet {
        self.backlog.among(view, entries) - &view.claimed(self.record.id)
    }

    /// Those that TTL may take: the same, unless they are leaving anyway.
    pub fn expirable(&self, view: &View, entries: &PositionSet) -> PositionSet {
        self.evictable(view, entries) - self.lettering.pending()
    }

    pub fn expire(&mut self, view: &View, entries: &PositionSet) {
        if !self.letter_policy().is_some_and(DeadLetterPolicy::moves_expired) {
            let messages = self.acknowledge(view, entries).weight;
            return self.note_expired(view, messages);
        }
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.remove(view, self.backlog.cursor(), entries, LetGo::default());
        }
        self.lettering.failures.give_up(entries);
    }

    pub fn note_expired(&mut self, view: &View, messages: u64) {
        if messages > 0 {
            self.counts.expired.add(view.now, messages, 0);
            self.counts.last_expired = view.now.wall;
        }
    }

    // Transactions.

    /// What the parts of one acknowledgement would claim.
    pub fn claim(&self, view: &View, transaction: TransactionId, parts: &[Acknowledgement]) -> Result<Claim> {
        let none = Claims::default();
        let claims = view.transactions.claims_on(self.record.id).unwrap_or(&none);
        let mut claiming = Claiming { view, transaction, backlog: &self.backlog, claims, claim: Claim::default() };
        let mut cumulative_end = None;
        for part in parts {
            match *part {
                Acknowledgement::Entries(ref entries) => claiming.add_entries(entries)?,
                Acknowledgement::Cumulative(end) => {
                    cumulative_end = Some(end);
                    claiming.add_covered(&self.cumulative_reach(view, end)?.0)?;
                }
                Acknowledgement::InBatch(position, ref words) => {
                    claiming.add_in_batch(position, words, cumulative_end.is_some())?
                }
            }
        }
        claiming.finish(cumulative_end, [self.lettering.pending(), &self.overtaken.entries])
    }

    /// Takes from the consumers the entries of which a new claim has left nothing. A cumulative one leaves them there.
    pub fn note_claim(&mut self, view: &View, by: LinkId, claim: &Claim) {
        self.note_acknowledgement(view, by);
        let Some(claims) = view.transactions.claims_on(self.record.id).filter(|_| claim.cumulative.is_empty()) else {
            return;
        };
        let is_spent = |row: &Row| claims.unclaimed(row.position, self.backlog.open_in(row)).remaining() == 0;
        let mut spent = claim.whole.clone();
        spent.extend(view.index.scan(claim.batches.keys().copied()).filter(is_spent).map(|row| row.position));
        if let Some(dispatcher) = self.dispatcher.as_mut().filter(|_| !spent.is_empty()) {
            let why = LetGo { by: Some(by), is_acknowledged: true, size: None };
            dispatcher.remove(view, self.backlog.cursor(), &spent, why);
            dispatcher.queue.claimed |= &self.lettering.deliverable(spent);
        }
    }

    pub fn commit(&mut self, view: &View, claim: &Claim, effects: &mut Effects) {
        self.acknowledge(view, &claim.whole);
        let batches = self.backlog.among(view, &claim.batches.keys().copied().collect());
        for row in view.index.scan(batches.iter()) {
            self.acknowledge_in_batch(view, &row, &claim.batches[&row.position], None);
        }
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.queue.unclaim(view, &view.chunks().whole_messages(&claim.entries()));
        }
        self.save_cursor(effects);
    }

    /// What was acknowledged one by one has failed, and is delivered again. After a cumulative acknowledgement the
    /// client asks for that itself, as it has to with Pulsar.
    pub fn abort(&mut self, view: &View, claim: &Claim) {
        let entries = self.backlog.among(view, &view.chunks().whole_messages(&claim.entries()));
        let returned = self.lettering.deliverable(entries.clone() - &claim.cumulative) - &self.overtaken.entries;
        let failed = returned.clone() - &view.claimed(self.record.id);
        if !failed.is_empty() {
            self.lettering.charge(&failed, Reason::Nack, true, view.now);
            self.journal.note_failure(view.now);
        }
        if let Some(dispatcher) = &mut self.dispatcher {
            self.counts.redelivered.add(view.now, returned.len(), 0);
            dispatcher.remove(view, self.backlog.cursor(), &returned, LetGo::default());
            dispatcher.queue_again(&self.lettering.deliverable(returned));
            dispatcher.queue.unclaim(view, &entries);
        }
    }

    // Consumers.

    fn check_fit(&self, view: &View, kind: SubscriptionType, joining: &ConsumerRequest) -> Result<()> {
        let name = &self.name;
        if let Some(fixed) = self.record.kind.filter(|&fixed| fixed != kind) {
            return Err(Refusal::invalid(format!(
                "subscription {name:?} was created as {fixed}, so its consumers cannot be {kind}"
            )));
        }
        let Some(dispatcher) = self.dispatcher() else { return Ok(()) };
        let most = limit(view.policies().consumers_per_subscription).unwrap_or(CONSUMERS_MAX).min(CONSUMERS_MAX);
        let problem = match dispatcher.kind {
            other if other != kind => format!("has {other} consumers"),
            SubscriptionType::Exclusive => "already has its Exclusive consumer".into(),
            _ if dispatcher.consumers.len() as u64 >= most => format!("has reached its limit of {most} consumers"),
            _ => return dispatcher.router.check(&dispatcher.consumers, joining),
        };
        Err(Refusal::consumer_busy(format!("subscription {name:?} {problem}")))
    }

    /// `start` is the entry that a reader named.
    pub(super) fn attach(
        &mut self,
        view: &View,
        kind: SubscriptionType,
        info: ConsumerRequest,
        start: Option<Position>,
        effects: &mut Effects,
    ) -> Result<()> {
        self.check_fit(view, kind, &info)?;
        let expected = self.expected_back.take().map(|(_, resume)| resume);
        // "Latest" names no place: the cursor knows what was the latest when the reader began.
        if let Some(start) =
            start.filter(|&start| expected == Some(Resume::WhereClientSays) && start < view.entries.end())
        {
            self.move_to(view, start);
        }
        if let Some(version) = self.version_of(&info) {
            let property =
                self.lettering.policy().and_then(|policy| policy.replay_on_change_of.as_deref()).unwrap_or_default();
            let mut others = self.dispatcher.iter().flat_map(|dispatcher| dispatcher.consumers.iter());
            let is_shared = || others.any(|other| other.info.metadata.get(property) == Some(version));
            self.auto_replay.note_version(version, is_shared, view.now.wall);
        }
        if self.dispatcher.is_none() {
            self.dispatcher = Some(Box::new(Dispatcher::new(view, self.record.id, kind)));
            self.rebuild_dispatcher(view);
        }
        let free_entry = start.or(expected.map(|_| self.backlog.cursor().floor()));
        let consumer = Consumer { info, since: view.now.wall, free_entry, ..Consumer::default() };
        self.dispatcher.as_mut().expect("it was just made").join(view, self.backlog.cursor(), consumer, effects);
        self.last_kind = Some(kind);
        self.idleness.end();
        self.skip_superseded(view);
        self.save_record_if_changed(effects);
        Ok(())
    }

    fn version_of<'a>(&self, consumer: &'a ConsumerRequest) -> Option<&'a String> {
        consumer.metadata.get(self.letter_policy()?.replay_on_change_of.as_ref()?)
    }

    pub fn grant_permits(&mut self, view: &View, link: LinkId, permits: u32) {
        self.attached().change(link, |consumer| {
            consumer.permits = consumer.permits.saturating_add(permits.into());
            consumer.last_flow = view.now.wall;
        });
    }

    pub fn note_room(&mut self, link: LinkId) {
        self.attached().change(link, |consumer| consumer.is_stalled = false);
    }

    pub(super) fn detach(&mut self, view: &View, link: LinkId, departure: Departure, effects: &mut Effects) {
        let held = self.attached().get(link).held.clone();
        let culprit = match departure {
            Departure::Dropped => self.lettering.consumer_crashed(&held, view.chunks(), view.now),
            Departure::Closed => PositionSet::default(),
        };
        self.take_back(view, link, &held, &culprit, Reason::ConsumerCrash, true);
        self.dispatcher.as_mut().expect("it has a consumer").leave(view, self.backlog.cursor(), link, effects);
        if self.consumer_count() == 0 {
            self.dispatcher = None;
            self.idleness.begin(view.now.steady);
        }
        effects.push(Effect::Detach { link, first_dropped: None });
        self.save_cursor(effects);
    }

    /// Lets go of every consumer without charging any. With `resume`, their clients are told to come back.
    pub(super) fn detach_all(&mut self, view: &View, resume: Option<Resume>, effects: &mut Effects) -> Vec<LinkId> {
        let links: Vec<_> = self.consumers().map(Consumer::link).collect();
        if self.dispatcher.take().is_some() {
            self.idleness.begin(view.now.steady);
            // One of several cannot speak for the others.
            let resume = resume.map(|resume| if links.len() == 1 { resume } else { Resume::AtCursor });
            self.expected_back = resume.map(|resume| (view.now.steady + READER_RETURN_MS, resume));
        } else if let (Some((_, expected)), Some(Resume::AtCursor)) = (&mut self.expected_back, resume) {
            *expected = Resume::AtCursor;
        }
        for &link in &links {
            effects.extend(resume.map(|_| Effect::Reply(link, Reply::ConsumerClosed)));
            effects.push(Effect::Detach { link, first_dropped: None });
        }
        links
    }

    pub fn restart_idle_time(&mut self, view: &View) {
        if self.consumer_count() == 0 {
            self.idleness.begin(view.now.steady);
        }
    }

    /// When the subscription is to be deleted.
    pub(super) fn end_of_life(&self, view: &View) -> Option<Steady> {
        if self.is_durable {
            self.idleness.reaches(view.policies().subscription_lifetime_ms()?)
        } else {
            self.dispatcher.is_none().then(|| self.expected_back.map_or(Steady(0), |(until, _)| until))
        }
    }

    // Failures.

    /// Takes back from a consumer the entries that it names, or all that it holds.
    pub fn redeliver(&mut self, view: &View, link: LinkId, named: Option<PositionSet>, epoch: Option<u64>) {
        let is_ordered = self.last_kind.is_some_and(SubscriptionType::is_ordered);
        self.attached().change(link, |consumer| consumer.info.epoch = consumer.info.epoch.max(epoch));
        let held = &self.attached().get(link).held;
        let returned = match named.filter(|_| !is_ordered) {
            Some(named) => &view.chunks().whole_messages(&named) & held,
            None => held.clone(),
        };
        // An ordered consumer asks for everything, so only the oldest can be known to have failed,
        // and even that one is beyond doubt only if it was alone.
        let failed = match returned.first() {
            Some(oldest) if is_ordered => &view.chunks().whole_messages(&oldest.into()) & &returned,
            _ => returned.clone(),
        };
        self.take_back(view, link, &returned, &failed, Reason::Nack, failed == returned);
    }

    /// Takes `returned` from a consumer, charges those in `failed`, and queues again what may be.
    fn take_back(
        &mut self,
        view: &View,
        from: LinkId,
        returned: &PositionSet,
        failed: &PositionSet,
        reason: Reason,
        is_certain: bool,
    ) {
        let Some(dispatcher) = self.dispatcher.as_mut().filter(|_| !returned.is_empty()) else { return };
        // Chunks that were not sent yet share the fate of their message.
        let whole = self.backlog.among(view, &view.chunks().whole_messages(failed));
        let failed = self.lettering.deliverable(whole) - &self.overtaken.entries - &view.claimed(self.record.id);
        let mut taken = returned.clone();
        taken |= &failed;
        dispatcher.remove(view, self.backlog.cursor(), &taken, LetGo { by: Some(from), ..LetGo::default() });
        if !failed.is_empty() {
            self.lettering.charge(&failed, reason, is_certain, view.now);
            self.journal.note_failure(view.now);
        }
        self.counts.redelivered.add(view.now, taken.len(), 0);
        dispatcher.queue_again(&self.lettering.deliverable(taken));
    }

    /// Acts on the broker's ack timeout, on back-offs, and on a stalled search for a crashing message.
    fn watch_failures(&mut self, view: &View) {
        while let Some((link, overdue)) = self.dispatcher.as_mut().and_then(|it| it.consumers.take_overdue(view.now)) {
            let overdue = &view.chunks().whole_messages(&overdue) & &self.attached().get(link).held;
            self.take_back(view, link, &overdue, &overdue, Reason::AckTimeout, true);
        }
        let retried = self.lettering.failures.end_back_offs(view.now.wall);
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.queue_again(&retried);
            let held = dispatcher.consumers.iter().map(|consumer| view.chunks().count_once(&consumer.held));
            self.lettering.suspects.widen_if_stalled(view.now, || held.max().unwrap_or(0));
        }
    }

    // Moves and replays.

    /// Forgets when moves and replays were next due, which a new policy or a step of the clock outdates.
    pub fn retry_errands(&mut self) {
        self.mover.retry_at_once();
        self.auto_replay.retry_at_once();
    }

    fn start_errands(&mut self, view: &View, effects: &mut Effects, deadline: &mut Deadline) {
        if self.letter_policy().is_some_and(|policy| !policy.enabled) {
            self.counts.dropped += self.acknowledge(view, &self.lettering.pending().clone()).weight;
        }
        if !self.mover.is_moving() {
            self.lettering.prepare_move();
        }
        let has_outgoing = !(self.lettering.pending().is_empty() && self.overtaken.entries.is_empty());
        if self.mover.start_if_due(has_outgoing, view.now, deadline) {
            effects.push(Effect::Errand(Errand::MoveOutgoing { subscription: self.name.clone() }));
        }
        if let Some(policy) = self.lettering.policy()
            && self.auto_replay.start_if_due(policy, view.now.wall, deadline)
        {
            effects.push(Effect::Errand(Errand::ReplayDeadLetters { subscription: self.name.clone() }));
        }
    }

    /// The next entries that have to leave: all dead letters, or all in need of a new id.
    pub fn outgoing(&self, view: &View, count: usize, bytes: u64) -> Vec<Outgoing> {
        let cursor = self.backlog.cursor();
        if self.overtaken.entries.is_empty() {
            return self.lettering.outgoing(view, cursor, count, bytes);
        }
        let describe =
            |row: Row| Outgoing { open: self.lettering.part_to_move(cursor, row.position), failure: None, row };
        view.index.page(self.overtaken.entries.iter(), count, bytes).into_iter().map(describe).collect()
    }

    /// Whether nothing has happened to an outgoing entry since it was read.
    pub fn is_still_outgoing(&self, outgoing: &Outgoing) -> bool {
        let position = outgoing.row.position;
        let leaving = if outgoing.failure.is_some() { self.lettering.pending() } else { &self.overtaken.entries };
        leaving.contains(position) && self.lettering.part_to_move(self.backlog.cursor(), position) == outgoing.open
    }

    /// Acknowledges what has just been appended elsewhere, in the same batch. Each comes with whether it was opened.
    pub fn note_moved(&mut self, view: &View, moved: Vec<(Outgoing, bool)>, effects: &mut Effects) {
        let (letters, renewed): (Vec<_>, Vec<_>) = moved.into_iter().partition(|(each, _)| each.failure.is_some());
        self.acknowledge(view, &renewed.iter().map(|(each, _)| each.row.position).collect());
        let moved = self.lettering.note_moved(view.chunks(), self.backlog.cursor(), letters);
        for (row, left) in moved.batches {
            self.acknowledge_in_batch(view, &row, &left, None);
            self.counts.dead_lettered += 1;
            if let Some(dispatcher) = &mut self.dispatcher {
                dispatcher.queue_again(&(PositionSet::from(row.position) - &self.overtaken.entries));
            }
        }
        self.note_expired(view, view.open_size(self.backlog.cursor(), &moved.expired).weight);
        self.counts.dead_lettered += self.acknowledge(view, &moved.entries).weight;
        let (journal, parts) = self.journaling();
        journal.save_atomically(parts, effects);
    }

    pub fn finish_move(&mut self, view: &View, refusal: Option<Refusal>) {
        let is_trickle = self.overtaken.entries.is_empty() && self.lettering.pending().len() < TRICKLE_ENTRIES;
        if let Some(why) = self.mover.finish(refusal, is_trickle, view.now) {
            tracing::warn!(subscription = ?self.name, "dead letters stay in the backlog for now: {why:?}");
        }
    }

    pub fn replay_order(&self, view: &View) -> Option<ReplayOrder> {
        self.auto_replay.order(self.letter_policy()?, view.now.wall)
    }

    /// An automatic replay that got through says up to when, and when the next is due.
    pub fn finish_replay(&mut self, view: &View, done: Option<(Wall, Wall)>) {
        self.auto_replay.finish(done, view.now.wall);
    }

    pub fn note_replayed(&mut self, messages: u64) {
        self.counts.replayed += messages;
    }

    // Delivering.

    fn deliver(
        &mut self,
        view: &View,
        shared: &mut TopicDispatch,
        published: &Meter,
        effects: &mut Effects,
        deadline: &mut Deadline,
    ) {
        let Some(dispatcher) = &mut self.dispatcher else { return };
        let run = Run {
            view,
            subscription: self.record.id,
            is_durable: self.is_durable,
            dispatcher,
            cursor: self.backlog.cursor(),
            lettering: &mut self.lettering,
            overtaken: &mut self.overtaken,
            throttles: DispatchThrottles::new(self.record.id, &mut self.throttle, shared, published, view.now),
            effects,
            outcome: Outcome::default(),
        };
        let Outcome { expired, unwanted, messages, bytes, early, is_throttled } = run.deliver(deadline);
        self.is_throttled = is_throttled;
        deadline.at_steady(view.now, dispatcher.consumers.next_overdue());
        deadline.at_steady(view.now, self.lettering.suspects.next_widening());
        if early > 0 && self.counts.early == 0 && self.is_durable && dispatcher.kind.is_ordered() {
            tracing::warn!(subscription = ?self.name, "delayed messages go at once to Exclusive and Failover subscriptions; the policy allSubscriptionTypes holds them back");
        }
        // Taking entries away can unblock others.
        dispatcher.was_cut_short |= !(expired.is_empty() && unwanted.is_empty());
        self.counts.early += early;
        if bytes > 0 {
            self.counts.delivered.add(view.now, messages, bytes as u64);
            self.counts.last_delivered = view.now.wall;
        }
        if !expired.is_empty() {
            self.expire(view, &self.expirable(view, &view.chunks().whole_messages(&expired)));
        }
        self.acknowledge(view, &unwanted);
    }

    pub fn finish_read(&mut self, view: &View, purpose: ReadPurpose, payloads: Vec<(Position, Result<Bytes, Unread>)>) {
        let Some(dispatcher) = &mut self.dispatcher else { return };
        if purpose == ReadPurpose::Redelivery {
            let fetched = &payloads.iter().map(|(position, _)| *position).collect() & &dispatcher.queue.returned;
            dispatcher.queue.returned -= &fetched;
            dispatcher.queue.ready |= &fetched;
        }
        let (cursor, mut read, mut lost) =
            (self.backlog.cursor(), Vec::with_capacity(payloads.len()), PositionSet::default());
        for (position, payload) in payloads.into_iter().filter(|(position, _)| !cursor.is_acknowledged(*position)) {
            match payload {
                Ok(payload) => read.push((position, payload)),
                Err(Unread::Lost) => _ = lost.insert(position),
                Err(Unread::Unavailable(why)) if dispatcher.paused_until <= view.now.steady => {
                    tracing::warn!(subscription = ?self.name, "{why}");
                    dispatcher.paused_until = view.now.steady + READ_RETRY_MS;
                }
                Err(Unread::Unavailable(_)) => {}
            }
        }
        dispatcher.read_ahead.finish(view, purpose, read);
        let lost =
            self.lettering.deliverable(&lost & view.stored()) - &self.overtaken.entries - dispatcher.consumers.held();
        dispatcher.remove(view, cursor, &lost, LetGo::default());
        dispatcher.queue.unreadable |= &lost;
    }

    pub fn note_index_loaded(&mut self) {
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.waits_for_index = false;
        }
    }

    /// Sends a message that is stored nowhere, if a consumer can take it now.
    pub fn offer(&mut self, view: &View, row: &Row, payload: &Bytes, effects: &mut Effects) {
        let Some(Dispatcher { router, consumers, .. }) = self.dispatcher.as_deref_mut() else { return };
        let has_room = |consumer: &Consumer| view.host.room(consumer.link()) >= payload.len().min(OFFER_ROOM_BYTES);
        let Route::To(link) = router.route(row.position, slot_of(&row.tags), consumers, &has_room) else {
            self.counts.dropped += row.tags[tags::MESSAGES];
            return;
        };
        let (messages, bytes) = (u64::from(row.messages()), payload.len() as u64);
        let epoch = consumers.change(link, |consumer| {
            consumer.permits -= messages as i64;
            consumer.delivered.add(view.now, messages, bytes);
            consumer.info.epoch
        });
        self.counts.delivered.add(view.now, messages, bytes);
        let (position, payload, (redelivery_count, open, lateness_ms)) =
            (row.position, payload.clone(), Default::default());
        effects.push(Effect::Deliver(Delivery {
            consumer: link,
            position,
            payload,
            redelivery_count,
            open,
            epoch,
            lateness_ms,
        }));
    }

    pub(super) fn tell_end_of_topic(&mut self, effects: &mut Effects) {
        // Only one that has permits: before that, its client may not know that it is subscribed.
        let untold = self.consumers().filter(|consumer| consumer.permits > 0 && !consumer.was_told_of_end);
        for link in untold.map(Consumer::link).collect::<Vec<_>>() {
            self.attached().change(link, |consumer| consumer.was_told_of_end = true);
            effects.push(Effect::Signal(link, Signal::EndOfTopic));
        }
    }

    /// Evicts a slice. Returns whether there was one.
    pub(super) fn enforce_size_quota(&mut self, view: &View) -> bool {
        let is_over = |&limit: &u64| self.is_durable && self.backlog.size().bytes > limit;
        let Some(limit) = quota::eviction_bytes(view).filter(is_over) else { return false };
        let excess = self.backlog.size().bytes.saturating_sub(limit + self.backlog.waiting_size(view).bytes);
        let evicted = quota::evicted_by_size(view, self.evictable(view, view.stored()), excess);
        self.evict(view, &evicted);
        !evicted.is_empty()
    }

    /// Delivers, saves and asks for errands as far as is due. Returns whether there is more to do at once.
    pub(super) fn run(
        &mut self,
        view: &View,
        shared: &mut TopicDispatch,
        published: &Meter,
        effects: &mut Effects,
        deadline: &mut Deadline,
    ) -> bool {
        if self.letter_policy().is_some() {
            self.watch_failures(view);
            deadline.at_wall(self.lettering.failures.next_retry());
        }
        self.deliver(view, shared, published, effects, deadline);
        self.start_errands(view, effects, deadline);
        if let Some(lifetime) = view.policies().subscription_lifetime_ms().filter(|_| self.is_durable) {
            if self.idleness.next_save(lifetime).is_some_and(|due| due <= view.now.steady) {
                self.idleness.save(view.now.steady);
            }
            deadline.at_steady(view.now, self.idleness.next_save(lifetime));
        }
        self.save_record_if_changed(effects);
        let (journal, parts) = self.journaling();
        journal.save_if_due(parts, view.now, effects, deadline);
        self.dispatcher().is_some_and(|dispatcher| dispatcher.was_cut_short)
    }

    // Saving.

    fn journaling(&mut self) -> (&mut CursorJournal, Journaling<'_>) {
        let (failures, backlog) = (&mut self.lettering.failures, &mut self.backlog);
        (&mut self.journal, Journaling { overtaken_below: self.overtaken.below, failures, backlog })
    }

    pub fn save_cursor(&mut self, effects: &mut Effects) {
        let (journal, parts) = self.journaling();
        journal.save(parts, effects);
    }

    /// Saves all that is otherwise saved only now and then.
    pub(super) fn save_for_stop(&mut self, view: &View, effects: &mut Effects) {
        if view.policies().subscription_lifetime_ms().is_some() {
            self.idleness.save(view.now.steady);
        }
        self.save_record_if_changed(effects);
        self.save_cursor(effects);
    }

    pub(super) fn save_record(&self, effects: &mut Effects) {
        if self.is_durable {
            effects.push(Effect::SaveSubscription(self.name.clone(), Box::new(self.record.clone())));
        }
    }

    fn save_record_if_changed(&mut self, effects: &mut Effects) {
        let (record, replay) = (&mut self.record, &self.auto_replay);
        let current = (self.idleness.saved_ms(), replay.version(), replay.owed_before());
        if current != (record.idle_ms, record.version.as_ref(), record.replay_owed_before) {
            (record.idle_ms, record.version, record.replay_owed_before) = (current.0, current.1.cloned(), current.2);
            self.save_record(effects);
        }
    }

    pub fn set_properties(&mut self, properties: Properties, effects: &mut Effects) {
        self.record.properties = properties;
        self.save_record(effects);
    }

    pub(super) fn delete(&mut self, view: &View, effects: &mut Effects) {
        if self.is_durable {
            effects.push(Effect::DeleteSubscription(self.name.clone()));
        }
        self.journal.delete(effects);
        let held = self.backlog.entries(view);
        self.backlog.changes().let_go |= &held;
    }

    pub(super) fn check_invariants(&self, view: &View) {
        let (cursor, entries) = (self.backlog.cursor(), self.backlog.entries(view));
        view.index.check_total(self.backlog.size(), view.open_size(cursor, &entries));
        for leaving in [self.lettering.pending(), self.lettering.failures.backing_off(), &self.overtaken.entries] {
            assert!((leaving.clone() - &entries).is_empty(), "an acknowledged entry is still kept out");
        }
        if let Some(dispatcher) = &self.dispatcher {
            dispatcher.check_invariants(view, cursor, &self.deliverable(view));
        }
    }
}
