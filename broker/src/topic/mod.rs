//! A topic: a state machine that takes events and the time, and says when it next needs to run.
//!
//! It does no I/O of its own. Writes are staged for the store, replies go to outboxes, and what
//! needs a read or another topic is handed out as a [`Chore`]. [`TopicHandle`] drives it.

mod chunked_letters;
mod compaction;
mod consumers;
mod content;
mod control;
mod dedup;
mod due;
mod handle;
mod holders;
mod letters;
mod meter;
mod producers;
mod publish;
mod quota;
mod retention;
mod schedule;
mod services;
mod stats;
mod store_times;
mod subscription;
mod transfer;
mod ttl;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::{Log, Row, Size, Ticket};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::clock::Deadline;
use crate::name::TopicName;
use crate::peer::Peer;
use crate::policy::{DeadLetterPolicy, Policies};
use crate::refusal::{Refusal, Result};
use crate::storage::catalogue::Record;
use crate::storage::writer::Writer;
use crate::storage::{Entries, Holds, Inventory};
use crate::wire::commands::AckResponse;
use crate::wire::frame::{self, Command};
pub use compaction::{CompactionInput, CompactionStatus, Superseded};
pub use consumers::{ConsumerRef, SubscribeRequest};
use content::Content;
pub use control::Start;
pub use handle::TopicHandle;
pub use letters::{HeldLetter, LetterQuery, Origin};
pub use producers::ProducerRequest;
pub use publish::Sent;
pub use schedule::{Affected, Selector};
pub use services::{Chores, Services, Settings};
pub use stats::Summary;
use subscription::Subscription;
pub use subscription::{Reason, SubscriptionRecord, decode_cursor_records};
pub use transfer::{Arrival, Departure, Outgoing};

/// Policies that act on whole sets of messages run at most this often.
const SWEEP_INTERVAL_MS: u64 = 200;

/// A topic in the catalogue, under its full name. A topic made again gets a new id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicRecord {
    pub id: u64,
    pub created: u64,
    pub properties: BTreeMap<String, String>,
    /// Rises with each new exclusive producer.
    pub epoch: Option<u64>,
    pub terminated: bool,
    /// The subscriptions that have sent dead letters here.
    pub origins: Vec<Origin>,
    /// The ledger and entry from which on messages were stored after the clock was set back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clock_steps: Vec<(u64, u32)>,
}

impl Record for TopicRecord {
    const PREFIX: &'static str = "topic/";

    fn check_stored(&self, key: &str) -> Result<(), String> {
        TopicName::from_stored(key)?;
        if self.id == 0 { Err("it has no id".into()) } else { Ok(()) }
    }
}

/// The policies in force on a topic, with every level resolved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicPolicy {
    pub policies: Policies,
    /// The subscriptions that have a dead-letter policy of their own.
    pub dead_letters: BTreeMap<String, DeadLetterPolicy>,
}

/// Work that a topic asks for because it needs the disk or another topic.
pub enum Chore {
    Read { subscription: String, rows: Vec<Row>, purpose: Purpose },
    Move { subscription: String },
    Replay { subscription: String },
    Compact,
}

/// Why payloads are read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Backlog,
    Due,
    Redelivery,
}

/// What happens once everything staged before it is durable.
enum Then {
    Stored(publish::Stored),
    Reply(Arc<Peer>, Bytes),
}

/// Staged writes, and what waits for them, in order.
struct Pipeline {
    writer: Writer,
    staged: Vec<Then>,
    submitted: VecDeque<(Ticket, Instant, Vec<Then>)>,
}

impl Pipeline {
    /// Sends `command` once all that the topic has written so far is durable.
    fn reply(&mut self, peer: &Arc<Peer>, command: &impl Command) {
        self.staged.push(Then::Reply(peer.clone(), frame::encode(command)));
    }
}

/// Boxed, because a tree's node has room for eleven and most topics have one.
type Subscriptions = BTreeMap<String, Box<Subscription>>;

pub struct Topic {
    name: TopicName,
    record: TopicRecord,
    content: Content,
    log: Log,
    pipeline: Pipeline,
    inflow: publish::Inflow,
    producers: producers::Producers,
    dedup: dedup::Dedup,
    subscriptions: Subscriptions,
    /// Receipts for acknowledgements, which follow the cursors when those are next saved.
    answers: Vec<(Arc<Peer>, AckResponse)>,
    retention: retention::Retention,
    quota: quota::QuotaState,
    letters: letters::Letters,
    totals: stats::Totals,
    chores: Vec<Chore>,
    sweep: Sweep,
    deleted: bool,
}

#[derive(Default)]
struct Sweep {
    /// Something changed that the last sweep did not see.
    wanted: bool,
    last_steady: Option<u64>,
    /// When time alone gives the next sweep something to do.
    deadline: Deadline,
}

impl Topic {
    /// An empty topic. It writes nothing.
    fn new(services: &Arc<Services>, name: TopicName, record: TopicRecord, waker: Waker) -> Topic {
        let (store, id) = (&services.store, record.id);
        Topic {
            log: Log::new(store, Holds::Messages.owner(id, 0), services.settings.rollover),
            pipeline: Pipeline {
                writer: Writer::new(store, Some(waker.clone())),
                staged: Vec::new(),
                submitted: VecDeque::new(),
            },
            content: Content::new(services, &record, name.partition_index(), waker),
            inflow: Default::default(),
            producers: Default::default(),
            dedup: dedup::Dedup::new(store, id),
            subscriptions: BTreeMap::new(),
            answers: Vec::new(),
            retention: retention::Retention::new(services),
            quota: Default::default(),
            letters: letters::Letters::new(store, id),
            totals: Default::default(),
            chores: Vec::new(),
            sweep: Sweep::default(),
            deleted: false,
            name,
            record,
        }
    }

    /// Fills a new topic with what the store holds of it.
    async fn recover(&mut self, mut inventory: Inventory) -> Result<(), ledger::Error> {
        let (services, id) = (self.content.services.clone(), self.record.id);
        let mut claim = |holds: Holds, subscription: u64| inventory.claim(holds.owner(id, subscription));
        self.content
            .recover(claim(Holds::Messages, 0), claim(Holds::Reschedules, 0), claim(Holds::Compaction, 0))
            .await?;
        let fragments = self.letters.recover(&self.content, claim(Holds::Letters, 0)).await?;
        self.dedup.recover(&services.store, claim(Holds::Deduplication, 0)).await?;
        self.forget_unused_sequence_ids();
        for (name, record) in services.catalogue.list::<SubscriptionRecord>(SubscriptionRecord::key(id, "")) {
            let entries = claim(Holds::Cursor, record.id);
            let mut subscription = Subscription::new(&self.content, name.clone(), record, true);
            subscription.recover(&self.content, entries).await?;
            self.subscriptions.insert(name, Box::new(subscription));
        }
        self.remove_whole_letters(&fragments);
        inventory.unclaimed().for_each(|(_, entries)| self.pipeline.writer.release(&entries));
        self.retention.reconsider(&self.content.stored);
        self.sweep.wanted = true;
        Ok(())
    }

    pub fn record(&self) -> &TopicRecord {
        &self.record
    }

    fn save_record(&mut self) {
        // The name may belong to a new topic by now.
        if !self.deleted {
            self.pipeline.writer.depend_on(self.content.services.catalogue.put(&self.name, &self.record));
        }
    }

    fn check_exists(&self) -> Result<()> {
        if self.deleted { Err(Refusal::try_again(format!("{} has just been deleted", self.name))) } else { Ok(()) }
    }

    pub fn set_policy(&mut self, policy: TopicPolicy) {
        let old = std::mem::replace(&mut self.content.policy, policy);
        if old == self.content.policy {
            return;
        }
        let new = &self.content.policy.policies;
        if (old.policies.retention, old.policies.compaction_threshold_bytes)
            != (new.retention, new.compaction_threshold_bytes)
        {
            self.retention.start_over(&self.content);
        }
        self.subscriptions.values_mut().for_each(|subscription| subscription.apply_policy(&self.content));
        self.forget_unused_sequence_ids();
        self.sweep_now();
    }

    /// While deduplication is off, producers may start their ids anew. Ids kept from before would
    /// make their messages look like duplicates once it is on again.
    fn forget_unused_sequence_ids(&mut self) {
        if self.content.policy.policies.deduplication != Some(true) {
            self.dedup.delete(&mut self.pipeline.writer);
        }
    }

    fn look_at_clock(&mut self) {
        let now = self.content.services.clock.now();
        if now.was_stepped_since(std::mem::replace(&mut self.content.now, now)) {
            self.retention.reconsider(self.content.schedule.waiting());
            self.content.schedule.find_waiting(now.wall);
            self.retention.take_back(&self.content, self.content.schedule.waiting());
            self.subscriptions.values_mut().for_each(|subscription| subscription.retry_errands());
            self.sweep = Sweep { wanted: true, ..Sweep::default() };
        }
    }

    /// Submits what is staged.
    fn flush(&mut self) {
        let pipeline = &mut self.pipeline;
        self.dedup.save(&mut pipeline.writer);
        if pipeline.staged.is_empty() {
            pipeline.writer.submit();
        } else {
            let next = Vec::with_capacity(pipeline.staged.len().min(256));
            pipeline.submitted.push_back((
                pipeline.writer.submit_awaited(),
                Instant::now(),
                std::mem::replace(&mut pipeline.staged, next),
            ));
        }
    }

    /// Acts on what has become durable. Returns whether there was anything.
    fn confirm(&mut self) -> bool {
        let mut arrived = publish::Arrived::default();
        let mut any = false;
        while let Some((_, since, thens)) =
            self.pipeline.submitted.pop_front_if(|(ticket, ..)| self.content.store().is_durable(*ticket))
        {
            any = true;
            if matches!(thens.first(), Some(Then::Stored(_))) {
                self.content.services.commit_latency.record(since.elapsed().as_micros() as u64);
            }
            for then in thens {
                match then {
                    Then::Stored(stored) => arrived.add(stored),
                    Then::Reply(peer, frame) => peer.outbox.send_frame(&frame),
                }
            }
        }
        self.admit(arrived);
        any
    }

    /// Does all that is due, and returns when to be called again at the latest.
    fn advance(&mut self) -> Deadline {
        self.flush();
        self.confirm();
        loop {
            let (now, mut deadline) = (self.content.now, Deadline::default());
            let fell_due = self.content.schedule.advance(now.wall, &mut deadline);
            self.retention.reconsider(&fell_due);
            self.sweep.wanted |=
                !fell_due.is_empty() || self.subscriptions.values().any(|subscription| subscription.has_news());
            let earliest_sweep = self.sweep.last_steady.map_or(0, |last| last + SWEEP_INTERVAL_MS);
            if (self.sweep.wanted || self.sweep.deadline.has_passed(now)) && now.steady >= earliest_sweep {
                self.sweep_now();
            }
            self.enforce_size_quota();
            self.resume_producers(&mut deadline);
            // Before a cursor can end the batch that holds sends without their sequence ids.
            self.dedup.save(&mut self.pipeline.writer);
            for subscription in self.subscriptions.values_mut() {
                subscription.advance(
                    &self.content,
                    self.record.terminated,
                    &mut self.pipeline.writer,
                    &mut self.chores,
                    &mut deadline,
                );
                self.sweep.wanted |= subscription.has_news();
            }
            self.letters.save(&mut self.pipeline.writer);
            self.answers.drain(..).for_each(|(peer, answer)| self.pipeline.reply(&peer, &answer));
            self.flush();
            if !self.confirm() {
                let mut sweep = Deadline::default();
                sweep.at_steady(now, self.sweep.last_steady.map_or(0, |last| last + SWEEP_INTERVAL_MS));
                deadline.at_wall(if self.sweep.wanted {
                    sweep.0
                } else {
                    self.sweep.deadline.0.and(self.sweep.deadline.0.max(sweep.0))
                });
                return deadline;
            }
        }
    }

    /// Runs the policies that act on sets of messages, in the order in which they feed each other.
    fn sweep_now(&mut self) {
        let mut deadline = Deadline::default();
        self.expire_subscriptions(&mut deadline);
        self.expire_messages(&mut deadline);
        self.enforce_age_quota(&mut deadline);
        self.compact_if_due();
        self.apply_retention(&mut deadline);
        self.sweep = Sweep { wanted: false, last_steady: Some(self.content.now.steady), deadline };
    }

    /// Takes entries out of the topic for good. They count as acknowledged everywhere.
    fn release(&mut self, entries: &PositionSet) {
        if entries.is_empty() {
            return;
        }
        self.subscriptions.values_mut().for_each(|subscription| _ = subscription.acknowledge(&self.content, entries));
        self.retention.take_back(&self.content, entries);
        self.content.remove(entries);
        self.letters.forget(entries);
        self.subscriptions.values_mut().for_each(|subscription| subscription.forget_released(&self.content));
        // Only now: a long release is submitted as it is staged, and the store then stops counting its
        // entries. No cursor has been saved without them meanwhile.
        self.pipeline.writer.release(entries);
    }

    fn durable_subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.subscriptions.values().map(Box::as_ref).filter(|subscription| subscription.is_durable())
    }

    fn subscription(&self, name: &str) -> Result<&Subscription> {
        self.subscriptions.get(name).map(Box::as_ref).ok_or_else(|| no_subscription(&self.name, name))
    }

    /// What the entries in the topic amount to.
    pub fn size(&self) -> Size {
        self.content.size
    }

    /// The position after the last entry that was ever seen here.
    pub fn end(&self) -> Position {
        self.content.end
    }
}

fn no_subscription(topic: &TopicName, name: &str) -> Refusal {
    Refusal::no_subscription(format!("Subscription {name:?} not found on {topic}"))
}
