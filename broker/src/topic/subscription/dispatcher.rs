//! Where each unacknowledged entry of a subscription with consumers is.
//!
//! An entry is in exactly one place: ready, returned, waiting for its time, parked for one consumer, blocked,
//! unreadable, or held by a consumer; or else the subscription keeps it out, resting or leaving.

use cursor::{Cursor, Position, PositionSet};
use ledger::{Row, Size};

use super::read_ahead::ReadAhead;
use super::routing::{self, Router};
use super::{Consumer, Progress};
use crate::refusal::Result;
use crate::topic::content::Content;
use crate::topic::due::{DueQueue, Key};
use crate::topic::publish::Arrived;
use crate::wire::SubscriptionType;

/// After a failover from a consumer that is still there, its last acknowledgements get this long.
const FAILOVER_PAUSE_MS: u64 = 300;
/// More returned entries than this are read in one stream with the backlog.
const RETURNED_MAX: u64 = 1024;

pub(super) struct Dispatcher {
    pub kind: SubscriptionType,
    pub consumers: Vec<Consumer>,
    pub router: Box<dyn Router>,
    /// Deliverable now. Lowest first, which puts redeliveries ahead of new entries.
    pub ready: PositionSet,
    /// To be delivered again once read, so that a Shared backlog does not stop for their read.
    returned: PositionSet,
    pub delays: bool,
    pub due: DueQueue,
    /// The highest entry sent, and the held delayed ones that went out after a higher one.
    pub highest_sent: Position,
    pub sent_late: PositionSet,
    /// Entries that no consumer may have until something is acknowledged or someone joins.
    pub blocked: PositionSet,
    /// Entries lost to damage. They stay in the backlog until someone skips them.
    pub unreadable: PositionSet,
    pub read_ahead: ReadAhead,
    /// The entry whose payload delivery has just stopped for.
    pub missed: Option<Position>,
    /// On the steady clock.
    pub paused_until: u64,
    /// The messages and bytes of the last entry sent: a guess at how many the consumers can take.
    pub last_sent: (u32, usize),
}

/// Whether a subscription holds delayed messages back until they are due.
pub(super) fn delays(content: &Content, kind: SubscriptionType, durable: bool) -> bool {
    let policies = &content.policy.policies;
    let all_types = durable && policies.delay.is_some_and(|delay| delay.all_subscription_types);
    policies.delayed_delivery.is_none_or(|policy| policy.active) && (all_types || !kind.is_ordered())
}

impl Dispatcher {
    pub fn new(content: &Content, progress: &Progress, kind: SubscriptionType, first: Consumer) -> Dispatcher {
        let mut dispatcher = Dispatcher {
            kind,
            router: routing::for_type(kind),
            consumers: vec![first],
            ready: PositionSet::default(),
            returned: PositionSet::default(),
            delays: false,
            due: DueQueue::new(PositionSet::default()),
            blocked: PositionSet::default(),
            unreadable: PositionSet::default(),
            read_ahead: ReadAhead::new(content),
            missed: None,
            highest_sent: Position::MIN,
            sent_late: PositionSet::default(),
            paused_until: 0,
            last_sent: (1, 1),
        };
        dispatcher.rebuild(content, progress);
        dispatcher.regroup(content, progress);
        dispatcher
    }

    pub fn consumers(&self) -> &[Consumer] {
        &self.consumers
    }

    pub fn consumers_mut(&mut self) -> &mut [Consumer] {
        &mut self.consumers
    }

    pub fn into_consumers(self) -> Vec<Consumer> {
        self.consumers
    }

    pub fn consumer_mut(&mut self, key: u64) -> Option<&mut Consumer> {
        self.consumers.iter_mut().find(|consumer| consumer.link.key == key)
    }

    pub fn held(&self) -> PositionSet {
        let mut held = PositionSet::default();
        self.consumers.iter().for_each(|consumer| held |= &consumer.held);
        held
    }

    /// Sorts every entry that no consumer holds into its place anew.
    pub fn rebuild(&mut self, content: &Content, progress: &Progress) {
        let failures = &progress.failures;
        let open = progress.cursor.unacknowledged(&content.stored) - &self.held() - &self.unreadable;
        let open = open - &failures.dying - &failures.resting - &progress.overtaken;
        self.delays = delays(content, self.kind, progress.durable);
        self.due = DueQueue::new(if self.delays { &open & content.schedule.delayed() } else { PositionSet::default() });
        self.ready = open - self.due.members();
        (self.blocked, self.returned) = Default::default();
        let has_timeout = progress.letter_policy.as_ref().is_some_and(|policy| policy.ack_timeout_ms.is_some());
        for consumer in &mut self.consumers {
            consumer.take_parked();
            consumer
                .held
                .iter()
                .take_while(|_| has_timeout)
                .for_each(|position| consumer.timer.sent(position, content.now));
        }
    }

    pub fn admit(&mut self, arrived: &Arrived, compress: bool) {
        if self.delays && !arrived.delayed.is_empty() {
            arrived.delayed.iter().for_each(|&key| self.due.insert(key));
            self.ready |= &(arrived.all.clone() - self.due.members());
        } else {
            self.ready |= &arrived.all;
        }
        if compress {
            self.ready.optimize();
            self.due.compress();
        }
    }

    pub fn queue_again(&mut self, entries: &PositionSet) {
        let is_unordered = self.kind == SubscriptionType::Shared && self.returned.len() + entries.len() <= RETURNED_MAX;
        *if is_unordered { &mut self.returned } else { &mut self.ready } |= entries;
    }

    /// Makes returned entries ready, or starts to read them if they have left the cache.
    pub fn fetch_returned(&mut self, content: &Content) -> Vec<Row> {
        let reading =
            (!self.returned.is_empty()).then(|| self.read_ahead.begin_again(content, &self.returned)).flatten();
        reading.unwrap_or_else(|| {
            self.ready |= &std::mem::take(&mut self.returned);
            Vec::new()
        })
    }

    pub fn fetched(&mut self, entries: &PositionSet) {
        self.ready |= &(entries & &self.returned);
        self.returned -= entries;
    }

    pub fn reschedule(&mut self, old: Key, due: u64) {
        self.due.reschedule(old, due);
    }

    /// Takes entries out of wherever they are. `size` is what is open of them all, if known.
    pub fn remove(&mut self, content: &Content, cursor: &Cursor, entries: &PositionSet, size: Option<Size>) {
        let mut unfound = entries.len();
        for consumer in &mut self.consumers {
            let held = entries & &consumer.held;
            if !held.is_empty() {
                let size =
                    size.filter(|size| size.entries == held.len()).unwrap_or_else(|| content.open_size(cursor, &held));
                consumer.held -= &held;
                consumer.held_messages =
                    if consumer.held.is_empty() { 0 } else { consumer.held_messages.saturating_sub(size.weight) };
                consumer.alone.take_if(|alone| held.contains(*alone));
                consumer.timer.forget(&held);
                self.sent_late -= &held;
                unfound -= held.len();
            }
        }
        if unfound > 0 {
            for consumer in &mut self.consumers {
                consumer.parked -= entries;
                consumer.parked_due.remove(entries);
            }
            for set in [&mut self.ready, &mut self.returned, &mut self.blocked, &mut self.unreadable] {
                *set -= entries;
            }
            self.due.remove(entries);
            self.read_ahead.forget(entries);
        }
        if self.router.let_go(entries) || !content.later_chunks.is_empty() {
            self.unblock(content);
        }
    }

    pub fn unblock(&mut self, content: &Content) {
        let blocked = std::mem::take(&mut self.blocked);
        if self.delays {
            self.due.put_back(&(&blocked & content.schedule.delayed()));
        }
        self.ready |= &(blocked - self.due.members());
    }

    pub fn acknowledged_in_batch(&mut self, position: Position, messages: u64) {
        if let Some(holder) = self.consumers.iter_mut().find(|consumer| consumer.held.contains(position)) {
            holder.held_messages = holder.held_messages.saturating_sub(messages);
        }
    }

    pub fn join(&mut self, content: &Content, progress: &Progress, consumer: Consumer) -> Result<()> {
        self.router.admit(&self.consumers, &consumer)?;
        self.consumers.push(consumer);
        self.regroup(content, progress);
        Ok(())
    }

    /// Removes a consumer that holds nothing, and returns whether it was the last.
    pub fn leave(&mut self, content: &Content, progress: &Progress, key: u64) -> bool {
        self.consumers
            .extract_if(.., |consumer| consumer.link.key == key)
            .for_each(|mut consumer| self.blocked |= &consumer.take_parked());
        if !self.consumers.is_empty() {
            self.regroup(content, progress);
        }
        self.consumers.is_empty()
    }

    fn regroup(&mut self, content: &Content, progress: &Progress) {
        self.consumers.iter_mut().for_each(|consumer| self.blocked |= &consumer.take_parked());
        self.unblock(content);
        let taken_away = self.router.regroup(content, &self.consumers);
        if !taken_away.is_empty() {
            self.remove(content, &progress.cursor, &taken_away, None);
            self.queue_again(&taken_away);
            self.paused_until = content.now.steady + FAILOVER_PAUSE_MS;
        }
    }
}
