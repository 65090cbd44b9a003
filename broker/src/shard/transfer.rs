//! Moving messages between topics exactly once.
//!
//! Within a shard, the new entries and the acknowledgement of the old ones go into one batch, which the store makes
//! durable as a whole. For a topic of another shard the new entries go into an outbox instead, in the same way. That
//! topic then stores them in one batch with its mark for the outbox, and so can tell what it is sent twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use cursor::Position;
use serde::{Deserialize, Serialize};

use super::describe;
use super::driver::Driver;
use super::handle::TopicHandle;
use super::services::Services;
use super::storage::outboxes::Purpose;
use crate::model::ids::{MessageRef, ShardId, TopicAddress};
use crate::model::message::NewEntry;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};
use crate::model::tags;
use crate::topic::{Label, Outgoing};

/// An entry that leaves a subscription, and the entries that it becomes.
pub struct Move {
    pub outgoing: Outgoing,
    pub entries: Vec<NewEntry>,
}

/// How many messages a replay moved, and why it stopped before the rest.
#[derive(Serialize, Deserialize)]
pub struct Replayed {
    pub messages: u64,
    pub outcome: Result<()>,
}

/// How much a topic takes before its quota stops it, and what it says then.
#[derive(Serialize, Deserialize)]
pub struct Room {
    bytes: u64,
    when_spent: Refusal,
}

pub enum Destination {
    SameShard(Arc<TopicHandle>),
    OtherShard(TopicAddress, Room),
}

/// One entry of an outbox.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parcel {
    pub position: Position,
    pub purpose: Purpose,
    pub entry: Bytes,
}

/// Where a transfer puts its entries.
trait Receiver {
    fn check_room(&mut self, is_later_chunk: bool) -> Result<()>;
    fn append(&mut self, entry: NewEntry, purpose: Purpose);
    /// Submits them as one batch with what `source` has staged.
    fn submit_with_source(&mut self, source: &mut Driver, purpose: Purpose);
}

fn ended_messages(entry: &NewEntry) -> u64 {
    if entry.description.ends_a_message() { entry.description.messages().into() } else { 0 }
}

impl Receiver for Driver {
    fn check_room(&mut self, is_later_chunk: bool) -> Result<()> {
        self.apply(|topic, cx| topic.check_room(cx, is_later_chunk))
    }

    fn append(&mut self, entry: NewEntry, purpose: Purpose) {
        let label = match purpose {
            Purpose::DeadLetter { owner } => Label::DeadLetter(owner),
            Purpose::Replay { subscription, to_all: false } => Label::Addressed(subscription),
            Purpose::Replay { to_all: true, .. } => Label::Plain,
        };
        self.apply(|topic, cx| topic.append(cx, entry, label));
    }

    fn submit_with_source(&mut self, source: &mut Driver, _: Purpose) {
        source.submit_with(self);
    }
}

struct ForOutbox<'a> {
    services: &'a Services,
    target: TopicAddress,
    room: Room,
    entries: Vec<Bytes>,
}

impl Receiver for ForOutbox<'_> {
    fn check_room(&mut self, is_later_chunk: bool) -> Result<()> {
        if self.room.bytes > 0 || is_later_chunk { Ok(()) } else { Err(self.room.when_spent.clone()) }
    }

    fn append(&mut self, entry: NewEntry, _: Purpose) {
        self.room.bytes = self.room.bytes.saturating_sub(entry.bytes.len() as u64);
        self.entries.push(entry.bytes);
    }

    fn submit_with_source(&mut self, source: &mut Driver, purpose: Purpose) {
        let entries = std::mem::take(&mut self.entries);
        self.services.outboxes.add(self.target, purpose, entries, |writer| source.submit_with_writer(writer));
    }
}

/// Without the subscription that a replay is for, the letters' holds would end, and nobody would get them.
fn check_subscription(target: &Driver, needed: Option<&str>) -> Result<()> {
    needed.map_or(Ok(()), |name| target.inspect().subscription_record(name).map(drop))
}

/// What another shard asks before it puts anything into its outbox for `target`.
pub async fn room(target: &TopicHandle, needed_subscription: Option<&str>) -> Result<Room> {
    let look = |driver: &mut Driver| {
        check_subscription(driver, needed_subscription)?;
        driver.check_room(true)?;
        Ok(match driver.apply(|topic, cx| topic.room(cx)) {
            Ok(bytes) => {
                Room { bytes, when_spent: Refusal::quota(format!("backlog quota exceeded on {}", target.name)) }
            }
            Err(when_spent) => Room { bytes: 0, when_spent },
        })
    };
    target.with(look).await
}

/// Moves them in order, and stops where a producer to the destination would have to.
pub async fn move_letters(source: &TopicHandle, subscription: &str, to: Destination, letters: Vec<Move>) -> Result<()> {
    let purpose = Purpose::DeadLetter { owner: Origin::new(&source.name, subscription).owner() };
    match to {
        Destination::SameShard(target) => {
            let turn = |source: &mut Driver, target: &mut Driver| {
                target.submit();
                move_to(source, target, subscription, purpose, letters)
            };
            source.with_both(&target, turn).await
        }
        Destination::OtherShard(target, room) => {
            let mut outbox = ForOutbox { services: &source.services, target, room, entries: Vec::new() };
            source.with(|source| move_to(source, &mut outbox, subscription, purpose, letters)).await
        }
    }
}

/// Puts held letters back on their topic in the same way, for `subscription` alone or for everyone.
pub async fn replay_letters(
    holder: &TopicHandle,
    to: Destination,
    subscription: &str,
    to_all: bool,
    letters: Vec<(MessageRef, NewEntry)>,
) -> Replayed {
    let purpose = Purpose::Replay { subscription: tags::hash(subscription.as_bytes()), to_all };
    match to {
        Destination::SameShard(target) => {
            let turn = |holder: &mut Driver, target: &mut Driver| {
                if let Err(refusal) = check_subscription(target, Some(subscription).filter(|_| !to_all)) {
                    return Replayed { messages: 0, outcome: Err(refusal) };
                }
                target.submit();
                let done = replay_to(holder, target, subscription, purpose, letters);
                target.apply(|topic, cx| topic.note_replayed_in(cx, subscription, done.messages));
                done
            };
            holder.with_both(&target, turn).await
        }
        Destination::OtherShard(target, room) => {
            let mut outbox = ForOutbox { services: &holder.services, target, room, entries: Vec::new() };
            holder.with(|holder| replay_to(holder, &mut outbox, subscription, purpose, letters)).await
        }
    }
}

/// Stores those of the oldest entries in an outbox of `source` that `target` does not have yet.
///
/// They have left their topic for good, after [`room`] allowed it. So only a full disk makes them wait.
pub async fn receive(target: &TopicHandle, source: ShardId, parcels: &[Parcel]) -> Result<()> {
    if target.services.store.is_full() {
        return Err(Refusal::quota("disk full"));
    }
    let describe = |parcel: &Parcel| describe::transferred_entry(parcel.entry.clone());
    let entries = parcels.iter().map(describe).collect::<Result<Vec<_>>>()?;
    let turn = |driver: &mut Driver| {
        driver.apply(|topic, _| topic.check_open())?;
        driver.submit();
        let (mark, mut replayed) = (driver.transfer_mark(source), BTreeMap::<u64, u64>::new());
        for (parcel, entry) in parcels.iter().zip(entries).filter(|(parcel, _)| Some(parcel.position) > mark) {
            if let Purpose::Replay { subscription, .. } = parcel.purpose {
                *replayed.entry(subscription).or_default() += ended_messages(&entry);
            }
            driver.append(entry, parcel.purpose);
        }
        if let Some(last) = parcels.last().filter(|last| Some(last.position) > mark) {
            driver.set_transfer_mark(source, last.position);
            driver.submit();
        }
        for name in if replayed.is_empty() { Vec::new() } else { driver.inspect().subscription_names() } {
            if let Some(&messages) = replayed.get(&tags::hash(name.as_bytes())) {
                driver.apply(|topic, cx| topic.note_replayed_in(cx, &name, messages));
            }
        }
        Ok(())
    };
    target.with(turn).await
}

/// Empties the batch, so that it has room for the whole transfer.
fn prepare(driver: &mut Driver, subscription: &str) {
    driver.apply(|topic, cx| topic.prepare_transfer(cx, subscription));
    driver.submit();
}

fn still_outgoing(source: &Driver, subscription: &str, mut moves: Vec<Move>) -> Vec<Move> {
    moves.retain(|each| source.inspect().is_still_outgoing(subscription, &each.outgoing));
    moves
}

fn move_to(
    source: &mut Driver,
    target: &mut impl Receiver,
    subscription: &str,
    purpose: Purpose,
    letters: Vec<Move>,
) -> Result<()> {
    source.apply(|topic, _| topic.check_open())?;
    prepare(source, subscription);
    let (mut moved, mut outcome) = (Vec::new(), Ok(()));
    for Move { outgoing, entries } in still_outgoing(source, subscription, letters) {
        outcome = target.check_room(tags::is_later_chunk(&outgoing.row.tags));
        if outcome.is_err() {
            break;
        }
        moved.push((outgoing, entries.iter().all(|entry| entry.description.batch_size.is_none())));
        for entry in entries {
            target.append(entry, purpose);
        }
    }
    source.apply(|topic, cx| topic.note_moved(cx, subscription, moved));
    target.submit_with_source(source, purpose);
    outcome
}

fn replay_to(
    holder: &mut Driver,
    target: &mut impl Receiver,
    subscription: &str,
    purpose: Purpose,
    letters: Vec<(MessageRef, NewEntry)>,
) -> Replayed {
    prepare(holder, subscription);
    let (mut gone, mut messages, mut outcome) = (Vec::new(), 0, Ok(()));
    for (letter, entry) in letters.into_iter().filter(|(letter, _)| holder.inspect().is_letter_held(*letter)) {
        outcome = target.check_room(entry.description.is_later_chunk());
        if outcome.is_err() {
            break;
        }
        messages += ended_messages(&entry);
        target.append(entry, purpose);
        gone.push(letter);
    }
    holder.apply(|topic, cx| topic.note_replayed_out(cx, &gone));
    target.submit_with_source(holder, purpose);
    Replayed { messages, outcome }
}

/// Appends entries again for one subscription, which can no longer take them under their old ids.
pub async fn append_again(topic: &TopicHandle, subscription: &str, moves: Vec<Move>) {
    let append = |driver: &mut Driver| {
        prepare(driver, subscription);
        let (label, mut moved) = (Label::Addressed(tags::hash(subscription.as_bytes())), Vec::new());
        for Move { outgoing, entries } in still_outgoing(driver, subscription, moves) {
            moved.push((outgoing, true));
            for entry in entries {
                driver.apply(|topic, cx| topic.append(cx, entry, label));
            }
        }
        driver.apply(|topic, cx| topic.note_moved(cx, subscription, moved));
    };
    topic.with(append).await;
}
