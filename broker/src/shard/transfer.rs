//! Moving messages between topics exactly once.
//!
//! Within a shard, the new entries and the acknowledgement of the old ones go into one batch, which
//! the store makes durable as a whole.

use futures_util::future::BoxFuture;

use super::driver::Driver;
use super::handle::TopicHandle;
use super::topics::Shard;
use crate::model::ids::{MessageRef, TopicId};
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
pub struct Replayed {
    pub messages: u64,
    pub outcome: Result<()>,
}

/// Each call moves what it is given in order, and stops where a producer to `target` would have to.
pub trait Transfers: Send + Sync {
    /// The most that the entries of one call may take, before the one that crosses this line.
    fn bytes_max(&self) -> usize;

    fn move_letters<'a>(
        &'a self,
        source: &'a TopicHandle,
        subscription: &'a str,
        target: TopicId,
        letters: Vec<Move>,
    ) -> BoxFuture<'a, Result<()>>;

    /// Puts held letters back on `target`, for `subscription` alone or for everyone.
    fn replay_letters<'a>(
        &'a self,
        holder: &'a TopicHandle,
        target: TopicId,
        subscription: &'a str,
        to_all: bool,
        letters: Vec<(MessageRef, NewEntry)>,
    ) -> BoxFuture<'a, Replayed>;
}

fn deleted() -> Refusal {
    Refusal::try_again("the topic has just been deleted")
}

impl Transfers for Shard {
    /// With the acknowledgements, and with batches opened, that still fits one batch of the store.
    fn bytes_max(&self) -> usize {
        self.services().store.batch_bytes_max() / 16
    }

    fn move_letters<'a>(
        &'a self,
        source: &'a TopicHandle,
        subscription: &'a str,
        target: TopicId,
        letters: Vec<Move>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (target, owner) =
                (self.topic(target).ok_or_else(deleted)?, Origin::new(&source.name, subscription).owner());
            source.with_both(&target, |source, target| move_letters(source, target, subscription, owner, letters)).await
        })
    }

    fn replay_letters<'a>(
        &'a self,
        holder: &'a TopicHandle,
        target: TopicId,
        subscription: &'a str,
        to_all: bool,
        letters: Vec<(MessageRef, NewEntry)>,
    ) -> BoxFuture<'a, Replayed> {
        Box::pin(async move {
            let Some(target) = self.topic(target) else { return Replayed { messages: 0, outcome: Err(deleted()) } };
            holder
                .with_both(&target, |holder, target| replay_letters(holder, target, subscription, to_all, letters))
                .await
        })
    }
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

fn move_letters(
    source: &mut Driver,
    target: &mut Driver,
    subscription: &str,
    owner: u64,
    letters: Vec<Move>,
) -> Result<()> {
    prepare(source, subscription);
    target.submit();
    let (mut moved, mut outcome) = (Vec::new(), Ok(()));
    for Move { outgoing, entries } in still_outgoing(source, subscription, letters) {
        outcome = target.apply(|topic, cx| topic.check_room(cx, tags::is_later_chunk(&outgoing.row.tags)));
        if outcome.is_err() {
            break;
        }
        moved.push((outgoing, entries.iter().all(|entry| entry.description.batch_size.is_none())));
        for entry in entries {
            target.apply(|topic, cx| topic.append(cx, entry, Label::DeadLetter(owner)));
        }
    }
    source.apply(|topic, cx| topic.note_moved(cx, subscription, moved));
    source.submit_with(target);
    outcome
}

fn replay_letters(
    holder: &mut Driver,
    target: &mut Driver,
    subscription: &str,
    to_all: bool,
    letters: Vec<(MessageRef, NewEntry)>,
) -> Replayed {
    // Without it the letters' holds would end, and nobody would get them.
    if !to_all && let Err(refusal) = target.inspect().subscription_record(subscription) {
        return Replayed { messages: 0, outcome: Err(refusal) };
    }
    prepare(holder, subscription);
    target.submit();
    let label = if to_all { Label::Plain } else { Label::Addressed(tags::hash(subscription.as_bytes())) };
    let (mut gone, mut messages, mut outcome) = (Vec::new(), 0, Ok(()));
    for (letter, entry) in letters.into_iter().filter(|(letter, _)| holder.inspect().is_letter_held(*letter)) {
        outcome = target.apply(|topic, cx| topic.check_room(cx, entry.description.is_later_chunk()));
        if outcome.is_err() {
            break;
        }
        if entry.description.ends_a_message() {
            messages += u64::from(entry.description.messages());
        }
        target.apply(|topic, cx| topic.append(cx, entry, label));
        gone.push(letter);
    }
    holder.apply(|topic, cx| topic.note_replayed_out(cx, &gone));
    holder.submit_with(target);
    target.apply(|topic, cx| topic.note_replayed_in(cx, subscription, messages));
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
