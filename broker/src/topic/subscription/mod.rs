//! A subscription: a cursor, the failures counted against its messages, and, while it has
//! consumers, a dispatcher. A reader is a subscription that is not durable.

mod ack_timer;
mod chunks;
mod consumer;
mod delivery;
mod dispatcher;
mod failing;
mod failures;
mod gate;
mod idleness;
mod membership;
mod read_ahead;
mod routing;
mod saving;
mod stats;
mod suspects;

use std::collections::BTreeMap;

use cursor::{AckSet, Cursor, Position, PositionSet};
use ledger::{Row, Size};
use serde::{Deserialize, Serialize};

use super::Chore;
use super::content::Content;
use super::due::Key;
use super::publish::Arrived;
use crate::clock::Deadline;
use crate::policy::DeadLetterPolicy;
use crate::storage::catalogue::Record;
use crate::storage::journal::Journal;
use crate::storage::writer::Writer;
use crate::storage::{Entries, Holds, RowExt, tags};
use crate::wire::SubscriptionType;
pub(super) use consumer::Consumer;
use dispatcher::Dispatcher;
pub use failures::Reason;
pub(super) use membership::Resume;
pub use saving::decode_cursor_records;

/// A durable subscription in the catalogue, under its topic's id and its name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SubscriptionRecord {
    pub id: u64,
    /// Where it began. This counts only until its cursor is first saved.
    pub start: (u64, u32),
    /// The only type that its consumers may have, if it was created with one.
    pub kind: Option<SubscriptionType>,
    pub properties: BTreeMap<String, String>,
    /// How long it has been without a consumer in a running broker. Kept only where subscriptions expire.
    pub idle_ms: u64,
    /// The latest value of the consumer property whose change starts a replay.
    pub version: Option<String>,
    /// The dead letters from before this time are owed such a replay.
    pub replay_owed_before: Option<u64>,
}

impl Record for SubscriptionRecord {
    const PREFIX: &'static str = "subscription/";

    fn check_stored(&self, key: &str) -> Result<(), String> {
        let parts = key.split_once('/').and_then(|(topic_id, name)| Some((topic_id.parse().ok()?, name)));
        match parts {
            Some((topic_id, name)) if SubscriptionRecord::key(topic_id, name) == key => Ok(()),
            _ => Err("it is not a topic's id and a subscription's name".into()),
        }
    }
}

impl SubscriptionRecord {
    pub fn key(topic_id: u64, name: &str) -> String {
        format!("{topic_id}/{name}")
    }
}

/// What a dispatcher needs to know of its subscription.
struct Progress {
    durable: bool,
    cursor: Cursor,
    failures: failures::Failures,
    suspects: suspects::Suspects,
    letter_policy: Option<DeadLetterPolicy>,
    /// The client drops every id below this, having acknowledged cumulatively up to it.
    overtaken_below: Position,
    /// Due entries below that, which are being appended again.
    overtaken: PositionSet,
}

pub(super) struct Subscription {
    name: String,
    record: SubscriptionRecord,
    progress: Progress,
    /// What is unacknowledged. Its weight is in messages, less those acknowledged within batches.
    backlog: Size,
    /// What was acknowledged since the topic's last sweep.
    news: PositionSet,
    dispatcher: Option<Dispatcher>,
    /// The type of its last consumer.
    last_kind: Option<SubscriptionType>,
    idleness: idleness::Idleness,
    /// Set while the consumers that the broker has closed are expected back.
    reconnection: Option<membership::Reconnection>,
    journal: Journal,
    unsaved: saving::Unsaved,
    errands: failing::Errands,
    counts: stats::Counts,
}

impl Subscription {
    pub fn new(content: &Content, name: String, record: SubscriptionRecord, durable: bool) -> Subscription {
        let progress = Progress {
            durable,
            cursor: Cursor::starting_at(Position::new(record.start.0, record.start.1)),
            failures: Default::default(),
            suspects: Default::default(),
            letter_policy: None,
            overtaken_below: Position::MIN,
            overtaken: PositionSet::default(),
        };
        Subscription {
            journal: Journal::new(content.store(), Holds::Cursor.owner(content.topic_id, record.id)),
            last_kind: record.kind,
            backlog: Size::default(),
            news: PositionSet::default(),
            dispatcher: None,
            idleness: idleness::Idleness::new(content.now, record.idle_ms),
            reconnection: None,
            unsaved: Default::default(),
            errands: Default::default(),
            counts: Default::default(),
            name,
            record,
            progress,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn record(&self) -> &SubscriptionRecord {
        &self.record
    }

    pub fn is_durable(&self) -> bool {
        self.progress.durable
    }

    pub fn cursor(&self) -> &Cursor {
        &self.progress.cursor
    }

    pub fn backlog(&self) -> Size {
        self.backlog
    }

    pub fn audience(&self) -> u64 {
        tags::hash(self.name.as_bytes())
    }

    pub fn unacknowledged(&self, content: &Content) -> PositionSet {
        self.cursor().unacknowledged(&content.stored)
    }

    /// The part of the backlog that is not due yet.
    pub fn waiting_size(&self, content: &Content) -> Size {
        let (waiting, mut size) = (content.schedule.waiting(), content.schedule.waiting_size());
        size -= content.size_of(&(waiting.clone() - &self.cursor().unacknowledged(waiting)));
        size
    }

    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    pub fn take_news(&mut self) -> PositionSet {
        std::mem::take(&mut self.news)
    }

    /// Derives everything that follows from the cursor, after it was made, loaded or moved.
    pub fn recount(&mut self, content: &Content) {
        self.backlog = content.open_size(self.cursor(), &self.unacknowledged(content));
        self.acknowledge(content, &content.for_others(&content.stored, self.audience()));
        self.apply_policy(content);
    }

    pub fn move_to(&mut self, content: &Content, position: Position) {
        let progress = &mut self.progress;
        progress.cursor = Cursor::starting_at(position);
        (progress.failures, progress.suspects, progress.overtaken, progress.overtaken_below) = Default::default();
        self.unsaved.whole = true;
        self.recount(content);
    }

    pub fn admit(&mut self, content: &Content, arrived: &Arrived, compress: bool) {
        self.backlog += arrived.size;
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.admit(arrived, compress);
        }
        if !content.addressed.is_empty() {
            self.acknowledge(content, &content.for_others(&arrived.all, self.audience()));
        }
    }

    /// Acknowledges whole entries, for whatever reason, and returns what was still open of them.
    pub fn acknowledge(&mut self, content: &Content, entries: &PositionSet) -> Size {
        let fresh = &self.cursor().unacknowledged(entries) & &content.stored;
        if fresh.is_empty() {
            return Size::default();
        }
        let size = content.open_size(self.cursor(), &fresh);
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.remove(content, &self.progress.cursor, &fresh, Some(size));
        }
        let progress = &mut self.progress;
        progress.cursor.acknowledge(&fresh, &content.stored);
        progress.failures.forget(&fresh);
        progress.suspects.clear(&fresh, content.now);
        progress.overtaken -= &fresh;
        self.backlog -= size;
        self.news |= &fresh;
        size
    }

    pub fn acknowledge_in_batch(&mut self, content: &Content, row: &Row, remaining: &AckSet) {
        let mut open = self.cursor().batches().get(&row.at()).cloned().unwrap_or_else(|| AckSet::full(row.messages()));
        open.intersect(remaining);
        if open.remaining() == 0 {
            self.acknowledge(content, &row.at().into());
            return;
        }
        let count =
            self.progress.cursor.acknowledge_in_batch(row.at(), row.messages(), remaining, &content.stored).into();
        self.backlog.weight = self.backlog.weight.saturating_sub(count);
        self.dispatcher.iter_mut().for_each(|dispatcher| dispatcher.acknowledged_in_batch(row.at(), count));
    }

    pub fn consumer_acknowledges(&mut self, content: &Content, key: u64, entries: &PositionSet) {
        self.note_acknowledgement(content, key, entries);
        self.acknowledge(content, entries);
    }

    pub fn consumer_acknowledges_in_batch(&mut self, content: &Content, key: u64, row: &Row, remaining: &AckSet) {
        self.note_acknowledgement(content, key, &row.at().into());
        // A compacted reader never saw the superseded messages, and will not acknowledge them.
        let mut remaining = remaining.clone();
        content
            .compaction
            .kept_in_batch(row.at())
            .filter(|_| self.reads_compacted())
            .into_iter()
            .for_each(|kept| remaining.intersect(kept));
        self.acknowledge_in_batch(content, row, &remaining);
    }

    fn note_acknowledgement(&mut self, content: &Content, key: u64, entries: &PositionSet) {
        self.counts.last_acknowledged = content.now.wall;
        for consumer in self.dispatcher.iter_mut().flat_map(Dispatcher::consumers_mut) {
            consumer.timer.acknowledged(entries, content.now);
            if consumer.link.key == key {
                consumer.last_acknowledged = content.now.wall;
            }
        }
    }

    /// What a cumulative acknowledgement of everything before `end` covers: not what still waits,
    /// and not what is on its way to the dead-letter topic.
    pub fn covered_by_cumulative(&mut self, content: &Content, end: Position) -> PositionSet {
        let Some(last) = end.previous() else { return PositionSet::default() };
        let covered = content.stored.between(self.cursor().floor(), last)
            - &self.progress.overtaken
            - &self.progress.failures.dying;
        let Some(dispatcher) = self.dispatcher.as_mut().filter(|dispatcher| dispatcher.delays) else { return covered };
        let progress = &mut self.progress;
        progress.overtaken_below = progress.overtaken_below.max(end.min(content.end));
        // The client may have dropped one that came after a higher id, or not have shown it yet.
        let mut unseen = &covered & &dispatcher.sent_late;
        unseen.remove(last);
        dispatcher.remove(content, &progress.cursor, &unseen, None);
        progress.overtaken |= &unseen;
        covered - &unseen - dispatcher.due.members()
    }

    pub fn evict(&mut self, content: &Content, entries: &PositionSet) {
        self.counts.evicted += self.acknowledge(content, entries).weight;
    }

    pub fn skip_superseded(&mut self, content: &Content) {
        if self.reads_compacted() {
            let open = self.unacknowledged(content);
            self.acknowledge(content, &(open.clone() - &content.compaction.visible(&open)));
        }
    }

    pub fn forget_released(&mut self, content: &Content) {
        self.progress.cursor.forget_released(&content.stored);
    }

    pub fn reschedule(&mut self, old: Key, due: u64) {
        self.dispatcher.iter_mut().for_each(|dispatcher| dispatcher.reschedule(old, due));
    }

    /// Those of `entries` that a consumer got when they were due.
    pub fn delivered_on_time(&self, content: &Content, entries: &PositionSet) -> PositionSet {
        let mut delivered = PositionSet::default();
        if self.last_kind.is_some_and(|kind| dispatcher::delays(content, kind, self.is_durable())) {
            self.consumers().iter().for_each(|consumer| delivered |= &(entries & &consumer.held));
        }
        delivered
    }

    /// Delivers, saves and asks for chores as far as is due.
    pub fn advance(
        &mut self,
        content: &Content,
        terminated: bool,
        writer: &mut Writer,
        chores: &mut Vec<Chore>,
        deadline: &mut Deadline,
    ) {
        self.watch_failures(content, deadline);
        self.deliver(content, chores, deadline);
        self.run_errands(content, chores, deadline);
        if terminated && self.backlog.entries == 0 {
            self.dispatcher.iter_mut().flat_map(Dispatcher::consumers_mut).for_each(Consumer::tell_end_of_topic);
        }
        self.save_if_due(content, writer, deadline);
    }
}
