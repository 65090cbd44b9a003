//! Questions about a topic that change nothing.

use cursor::{AckSet, Position, PositionSet};
use ledger::Size;

use super::policy::compaction::{CompactionInput, CompactionStatus};
use super::policy::dead_letter::{HeldLetter, HeldLetters, LetterQuery, Outgoing, ReplayOrder};
use super::policy::delay::{DueKey, Selector};
use super::policy::quota::Backlogs;
use super::publish::Intake;
use super::subscription::{
    Subscription, Subscriptions, consumer_stats, cursor_stats, subscription_details, subscription_figures,
};
use super::transactions::OpenTransaction;
use super::view::View;
use crate::model::ids::{LinkId, MessageRef, id_before};
use crate::model::policy::DeadLetterPolicy;
use crate::model::records::{SubscriptionRecord, TopicRecord};
use crate::model::refusal::{Refusal, Result};
use crate::model::stats::{
    ConsumerStats, InternalStats, LedgerStats, PublisherStats, SubscriptionStats, Summary, TopicStats,
};
use crate::model::tags;
use crate::model::time::Wall;
use crate::model::transaction::TransactionId;

/// Held dead letters are a backlog too, of whoever is to deal with them.
pub struct AllBacklogs<'a>(pub &'a Subscriptions, pub &'a HeldLetters);

impl Backlogs for AllBacklogs<'_> {
    fn largest_bytes(&self, view: &View) -> Option<u64> {
        let AllBacklogs(subscriptions, letters) = self;
        let of_letters = letters.has_origins().then(|| view.index.size_of(letters.held()).bytes);
        subscriptions.durable().map(|subscription| subscription.backlog().size().bytes).chain(of_letters).max()
    }

    fn oldest_birth(&self, view: &View) -> Option<Wall> {
        oldest_in_backlog(view, self.0).map(|(born, _)| born)
    }
}

/// When the oldest message in any backlog was born, and whose backlog that is.
fn oldest_in_backlog<'a>(view: &View, subscriptions: &'a Subscriptions) -> Option<(Wall, &'a str)> {
    let birth = |each: &'a Subscription| Some((view.first_birth(&each.backlog().entries(view))?, each.name()));
    subscriptions.durable().filter_map(birth).min()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// What is cheap enough to ask of every topic again and again.
    Figures,
    Everything,
}

pub struct Inspection<'a> {
    pub(super) view: View<'a>,
    pub(super) record: &'a TopicRecord,
    pub(super) intake: &'a Intake,
    pub(super) subscriptions: &'a Subscriptions,
    pub(super) letters: &'a HeldLetters,
    pub(super) cancelled: u64,
}

impl<'a> Inspection<'a> {
    pub fn record(&self) -> &'a TopicRecord {
        self.record
    }

    pub fn stored(&self) -> &'a PositionSet {
        self.view.stored()
    }

    /// With what is withheld.
    pub fn size(&self) -> Size {
        let mut size = self.view.entries.size();
        size += self.view.withheld.size();
        size
    }

    /// The position after the last entry that was ever seen here.
    pub fn end(&self) -> Position {
        self.view.entries.end()
    }

    /// The same, counting entries that are not durable yet.
    pub fn log_end(&self) -> Position {
        self.view.log_end
    }

    pub fn producer_count(&self) -> usize {
        self.intake.producers().connected().len()
    }

    pub fn client_count(&self) -> usize {
        self.producer_count() + self.intake.producers().waiting_count() + self.subscriptions.consumer_count()
    }

    /// With the producers that wait to learn whether their name is free.
    pub fn link_count(&self) -> usize {
        self.client_count() + self.intake.producers().challenger_count()
    }

    /// Whether nobody has relied on the topic's having no schema.
    pub fn is_unused_without_schema(&self) -> bool {
        let typeless = self.subscriptions.consumers().filter(|consumer| consumer.info.takes_any_schema);
        self.size().entries == 0 && typeless.count() == self.client_count()
    }

    /// The first entry from `position` on.
    pub fn first_from(&self, position: Position) -> Option<Position> {
        self.stored().iter_from(position).next()
    }

    /// The `nth` entry from the start, or from the end.
    pub fn nth_entry(&self, nth: u64, from_end: bool) -> Option<Position> {
        let stored = self.stored();
        stored.nth(if from_end { stored.len().checked_sub(nth + 1)? } else { nth })
    }

    pub fn whole_messages(&self, entries: &PositionSet) -> PositionSet {
        self.view.chunks().whole_messages(entries)
    }

    /// The last message that a subscription with this `audience` would get.
    pub fn last_message(&self, audience: u64, is_compacted: bool) -> Option<MessageRef> {
        let view = &self.view;
        let mut visible = if is_compacted { view.compaction.visible(self.stored()) } else { self.stored().clone() };
        visible -= &view.entries.for_others(view.index, &visible, audience);
        let next = view.withheld.below(view.transactions.horizon());
        visible |= &view.index.tagged(&next, tags::AUDIENCE, audience.max(1)..=audience.max(1));
        visible |= &(next.clone() - &view.index.tagged(&next, tags::AUDIENCE, tags::ANY));
        let row = view.index.row_at(visible.last()?)?;
        let kept = view.compaction.kept_in_batch(row.position).filter(|_| is_compacted);
        let index = kept.and_then(|kept| kept.indexes().last()).unwrap_or(row.messages() - 1);
        Some(MessageRef(row.position, (row.tags[tags::BATCH] != 0).then_some(index)))
    }

    // Subscriptions.

    pub(super) fn subscription(&self, name: &str) -> Result<&'a Subscription> {
        Ok(self.subscriptions.get(self.subscriptions.id_of(&self.view, name)?))
    }

    fn subscription_of(&self, consumer: LinkId) -> Result<&'a Subscription> {
        Ok(self.subscriptions.get(self.subscriptions.id_of_consumer(consumer)?))
    }

    pub fn subscription_names(&self) -> Vec<String> {
        self.subscriptions.iter().map(|subscription| subscription.name().into()).collect()
    }

    pub fn durable_subscriptions(&self) -> Vec<(String, SubscriptionRecord)> {
        self.subscriptions.durable().map(|each| (each.name().into(), each.record().clone())).collect()
    }

    pub fn is_durable(&self, subscription: &str) -> Result<bool> {
        self.subscription(subscription).map(Subscription::is_durable)
    }

    /// A reader has none.
    pub fn subscription_record(&self, name: &str) -> Result<&'a SubscriptionRecord> {
        match self.subscription(name)? {
            subscription if subscription.is_durable() => Ok(subscription.record()),
            _ => Err(Refusal::no_subscription(format!("Subscription {name:?} not found on {}", self.view.name))),
        }
    }

    pub fn subscription_name_of(&self, consumer: LinkId) -> Result<&'a str> {
        self.subscription_of(consumer).map(Subscription::name)
    }

    /// The last message that the consumer would get, and its cursor's floor.
    pub fn last_message_for(&self, consumer: LinkId) -> Result<(Option<MessageRef>, Position)> {
        let subscription = self.subscription_of(consumer)?;
        let last = self.last_message(subscription.audience(), subscription.reads_compacted());
        Ok((last, subscription.backlog().cursor().floor()))
    }

    pub fn backlog(&self, subscription: &str) -> Result<PositionSet> {
        Ok(self.subscription(subscription)?.backlog().entries(&self.view))
    }

    /// What a subscription has yet to acknowledge from `start` on, with the first and the last of those entries.
    pub fn backlog_from(&self, subscription: &str, start: Position) -> Result<(Size, Option<(Position, Position)>)> {
        let backlog = self.subscription(subscription)?.backlog();
        let entries = backlog.entries(&self.view).between(start, Position::MAX);
        Ok((self.view.open_size(backlog.cursor(), &entries), entries.first().zip(entries.last())))
    }

    pub fn bytes_from(&self, start: Position) -> u64 {
        self.view.index.size_of(&self.stored().between(start, Position::MAX)).bytes
    }

    /// Those of `entries` that have reached the age `ms`.
    pub fn older_than(&self, entries: &PositionSet, ms: u64) -> PositionSet {
        self.view.older_than(entries, ms).old
    }

    /// When the oldest of these entries was born.
    pub fn first_birth(&self, entries: &PositionSet) -> Option<Wall> {
        self.view.first_birth(&(entries & self.stored()))
    }

    /// The first `count` unacknowledged messages among `entries`: whole entries, and what then remains of one more.
    pub fn first_messages(
        &self,
        subscription: &str,
        entries: &PositionSet,
        mut count: u64,
    ) -> Result<(PositionSet, Option<(Position, AckSet)>)> {
        let (backlog, mut whole) = (self.subscription(subscription)?.backlog(), PositionSet::default());
        for row in self.view.index.scan(backlog.among(&self.view, entries).iter()) {
            let mut open = backlog.open_in(&row);
            let messages = if tags::is_later_chunk(&row.tags) { 0 } else { open.remaining().into() };
            if count == 0 || messages > count {
                for index in open.clone().indexes().take(count as usize) {
                    open.remove(index);
                }
                return Ok((whole, Some((row.position, open))));
            }
            whole.insert(row.position);
            count -= messages;
        }
        Ok((whole, None))
    }

    /// A subscription's `nth` unacknowledged entry, from 0, and what is open of a half-acknowledged batch.
    pub fn peek(&self, subscription: &str, nth: u64) -> Result<Option<(Position, Option<AckSet>)>> {
        let backlog = self.subscription(subscription)?.backlog();
        Ok(backlog
            .entries(&self.view)
            .nth(nth)
            .map(|position| (position, backlog.cursor().batches().get(&position).cloned())))
    }

    // Delayed messages.

    pub fn waiting(&self) -> &'a PositionSet {
        self.view.waiting()
    }

    /// How many messages are waiting, and the soonest after `after`. With a `key`, only those that have it are listed.
    pub fn scheduled(&self, after: DueKey, limit: usize, key: Option<String>) -> (u64, Vec<DueKey>) {
        let (view, mut firsts) = (&self.view, self.waiting().clone() - self.view.chunks().later());
        if let Some(with_key) = key.and_then(|key| view.schedule.select(view.index, view.chunks(), &Selector::Key(key)))
        {
            firsts = &firsts & &with_key;
        }
        let page = view.schedule.times().page(view.index, &firsts, after.max((view.now.wall, Position::MAX)), limit);
        (view.schedule.waiting_size().weight, page)
    }

    pub fn due_time(&self, position: Position) -> Option<Wall> {
        let schedule = &self.view.schedule;
        let row = self.view.index.row_at(position).filter(|_| schedule.delayed().contains(position))?;
        Some(schedule.times().due(&row))
    }

    /// The delayed entries that `selector` names, due or not, and how many messages they are.
    pub fn select_delayed(&self, selector: &Selector) -> Result<(PositionSet, u64)> {
        let view = &self.view;
        match (view.schedule.select(view.index, view.chunks(), selector), selector) {
            (None, Selector::Id(id)) => Err(Refusal::not_found(format!("{} has no scheduled message {id}", view.name))),
            (selected, _) => {
                let selected = selected.unwrap_or_default();
                let messages = view.index.size_of(&selected).weight;
                Ok((selected, messages))
            }
        }
    }

    pub fn check_room_to_reschedule(&self, entries: &PositionSet) -> Result<()> {
        self.view.schedule.check_room_to_reschedule(entries)
    }

    // Transactions.

    /// The oldest first, if they have one coordinator.
    pub fn transactions(&self, only: Option<TransactionId>) -> Vec<OpenTransaction> {
        let name_of = |id| self.subscriptions.contains(id).then(|| self.subscriptions.get(id).name().into());
        self.view.transactions.describe(only, name_of)
    }

    /// The first position that consumers cannot get yet.
    pub fn readable_end(&self) -> Position {
        self.view.withheld.entries().first().unwrap_or(self.end())
    }

    /// Whether a subscription has a message in its backlog, and if so whether an open transaction has acknowledged it.
    pub fn is_claimed(&self, subscription: &str, MessageRef(position, index): MessageRef) -> Result<Option<bool>> {
        let (view, subscription) = (&self.view, self.subscription(subscription)?);
        let in_backlog = subscription.backlog().among(view, &position.into());
        Ok(view.index.scan(in_backlog.iter()).next().map(|row| {
            let (open, claims) =
                (subscription.backlog().open_in(&row), view.transactions.claims_on(subscription.record().id));
            let unclaimed = claims.map_or(open.clone(), |claims| claims.unclaimed(position, open.clone()));
            index.map_or(unclaimed != open, |index| open.contains(index) && !unclaimed.contains(index))
        }))
    }

    // Compaction.

    pub fn compaction_status(&self) -> CompactionStatus {
        self.view.compaction.status().clone()
    }

    pub fn compaction_input(&self) -> CompactionInput {
        self.view.compaction.input(&self.view.entries, self.waiting(), self.view.policies())
    }

    // Dead letters.

    /// The next entries that have to leave a subscription, and the policy that says where dead letters go.
    pub fn outgoing(
        &self,
        subscription: &str,
        count: usize,
        bytes: u64,
    ) -> Result<(Vec<Outgoing>, Option<DeadLetterPolicy>)> {
        let subscription = self.subscription(subscription)?;
        Ok((subscription.outgoing(&self.view, count, bytes), subscription.letter_policy().cloned()))
    }

    pub fn is_still_outgoing(&self, subscription: &str, outgoing: &Outgoing) -> bool {
        self.subscription(subscription).is_ok_and(|subscription| subscription.is_still_outgoing(outgoing))
    }

    pub fn replay_order(&self, subscription: &str) -> Option<ReplayOrder> {
        self.subscription(subscription).ok()?.replay_order(&self.view)
    }

    pub fn held_letters(&self) -> &'a PositionSet {
        self.letters.held()
    }

    pub fn is_letter_held(&self, letter: MessageRef) -> bool {
        self.letters.is_held(letter)
    }

    pub fn letter_count(&self, owner: u64) -> u64 {
        self.letters.count(self.view.index, &self.letters.of_owner(self.view.index, owner))
    }

    /// Not those that a consumer of this topic is dealing with in a transaction.
    pub fn find_letters(&self, query: &LetterQuery) -> PositionSet {
        let found = self.letters.find(&self.view, query);
        self.subscriptions.durable().fold(found, |found, each| found - &self.view.claimed(each.record().id))
    }

    pub fn letter_page(&self, among: &PositionSet, count: usize, bytes: u64) -> Vec<HeldLetter> {
        self.letters.page(self.view.index, among, count, bytes)
    }

    // Statistics.

    pub fn summary(&self) -> Summary {
        let (view, published) = (&self.view, &self.intake.totals().published);
        let delivered = || self.subscriptions.iter().map(|subscription| &subscription.counts().delivered);
        let (former_messages, former_bytes) = self.subscriptions.delivered_by_former();
        Summary {
            disk_bytes: self.size().bytes,
            msg_backlog: self
                .subscriptions
                .durable()
                .map(|each| each.backlog().size().weight + view.withheld.size().weight)
                .max()
                .unwrap_or(0),
            msg_rate_in: published.rates(view.now).0,
            msg_rate_out: delivered().fold(0.0, |sum, meter| sum + meter.rates(view.now).0),
            msg_scheduled: view.schedule.waiting_size().weight,
            dead_letters_held: self.letters.count(view.index, self.letters.held()),
            producers: self.producer_count(),
            subscriptions: self.subscriptions.len(),
            msg_in_counter: published.messages,
            msg_out_counter: former_messages + delivered().map(|meter| meter.messages).sum::<u64>(),
            bytes_in_counter: published.bytes,
            bytes_out_counter: former_bytes + delivered().map(|meter| meter.bytes).sum::<u64>(),
        }
    }

    fn publishers(&self) -> Vec<PublisherStats> {
        let mut publishers = Vec::new();
        for producer in self.intake.producers().connected() {
            let (info, (msg_rate_in, msg_throughput_in)) = (&producer.info, producer.meter.rates(self.view.now));
            publishers.push(PublisherStats {
                producer_id: info.number,
                producer_name: info.name.to_string(),
                access_mode: format!("{:?}", info.mode),
                msg_rate_in,
                msg_throughput_in,
                average_msg_size: producer.meter.average_size(),
                address: info.client.address.clone(),
                client_version: info.client.version.clone(),
                connected_since: producer.since,
                metadata: info.metadata.clone(),
                held_sends: producer.held.len(),
            });
        }
        publishers
    }

    pub fn stats(&self, detail: Detail) -> TopicStats {
        let (view, totals, summary) = (&self.view, self.intake.totals(), self.summary());
        let is_full = detail == Detail::Everything;
        let describe = if is_full { subscription_details } else { subscription_figures };
        let subscriptions: std::collections::BTreeMap<String, SubscriptionStats> =
            self.subscriptions.iter().map(|each| (each.name().into(), describe(view, each))).collect();
        let oldest = is_full.then(|| oldest_in_backlog(view, self.subscriptions)).flatten();
        let (policies, each) = (view.policies(), || subscriptions.values());
        TopicStats {
            msg_rate_in: summary.msg_rate_in,
            msg_throughput_in: totals.published.rates(view.now).1,
            msg_rate_out: summary.msg_rate_out,
            msg_throughput_out: each().fold(0.0, |sum, stats| sum + stats.msg_throughput_out),
            msg_in_counter: summary.msg_in_counter,
            bytes_in_counter: summary.bytes_in_counter,
            msg_out_counter: summary.msg_out_counter,
            bytes_out_counter: summary.bytes_out_counter,
            average_msg_size: totals.published.average_size(),
            storage_size: summary.disk_bytes,
            backlog_size: each().filter(|stats| stats.is_durable).map(|stats| stats.backlog_size).max().unwrap_or(0),
            backlog_quota_limit_size: policies.size_limit().map(|(bytes, _)| bytes),
            backlog_quota_limit_time: policies.age_limit_ms().map(|(ms, _)| ms / 1000),
            topic_creation_time_stamp: self.record.created,
            last_publish_time_stamp: self.intake.last_stored(),
            last_publish_timestamp: self.intake.last_stored(),
            earliest_msg_publish_time_in_backlogs: each()
                .filter_map(|it| it.earliest_msg_publish_time_in_backlog)
                .min(),
            oldest_backlog_message_age_seconds: oldest.map(|(born, _)| view.now.wall.since(born) / 1000),
            oldest_backlog_message_subscription_name: oldest.map(|(_, name)| name.into()),
            non_contiguous_deleted_messages_ranges: each().map(|it| it.non_contiguous_deleted_messages_ranges).sum(),
            deduplication_status: if policies.deduplication == Some(true) { "Enabled" } else { "Disabled" },
            waiting_publishers: self.intake.producers().waiting_count(),
            topic_epoch: self.record.epoch,
            msg_scheduled: summary.msg_scheduled,
            total_msg_cancelled: self.cancelled,
            dead_letters_held: summary.dead_letters_held,
            total_msg_deduplicated: totals.duplicates,
            total_sends_refused: totals.refused,
            publish_rate_limited_times: self.intake.throttle().times_limited(),
            ongoing_txn_count: view.transactions.open_count(),
            committed_txn_count: view.transactions.totals().0,
            aborted_txn_count: view.transactions.totals().1,
            msg_withheld: view.withheld.size().weight,
            publishers: if is_full { self.publishers() } else { Vec::new() },
            producer_count: summary.producers,
            replication: Default::default(),
            subscriptions,
        }
    }

    pub fn consumer_stats(&self, consumer: LinkId) -> Result<(ConsumerStats, SubscriptionStats)> {
        let subscription = self.subscription_of(consumer)?;
        let stats = consumer_stats(&self.view, subscription, consumer).expect("it has that consumer");
        Ok((stats, subscription_figures(&self.view, subscription)))
    }

    /// `open_ledger` is the one that takes entries now, if any does.
    pub fn internal_stats(&self, open_ledger: Option<u64>) -> InternalStats {
        let size_of = |ledger: u64| {
            self.view.index.size_of(&self.stored().between(Position::new(ledger, 0), Position::new(ledger, u32::MAX)))
        };
        let describe = |ledger: u64| {
            let size = size_of(ledger);
            LedgerStats {
                ledger_id: ledger as i64,
                entries: size.entries as i64,
                size: size.bytes as i64,
                offloaded: false,
            }
        };
        let (current, (ledger, entry)) = (open_ledger.map(size_of).unwrap_or_default(), id_before(self.end()));
        InternalStats {
            entries_added_counter: self.intake.totals().entries,
            number_of_entries: self.size().entries,
            total_size: self.size().bytes,
            current_ledger_entries: current.entries,
            current_ledger_size: current.bytes,
            last_confirmed_entry: format!("{ledger}:{entry}"),
            state: if self.record.terminated { "Terminated" } else { "LedgerOpened" },
            ledgers: self.stored().ledgers().map(|(ledger, _)| describe(ledger)).collect(),
            cursors: self
                .subscriptions
                .iter()
                .map(|each| (each.name().into(), cursor_stats(&self.view, each)))
                .collect(),
            properties: self.record.properties.clone(),
            compacted_ledger: LedgerStats { ledger_id: -1, entries: -1, size: -1, offloaded: false },
        }
    }
}
