//! What is done to a topic on request and can take long. Each goes in slices, with other turns between.
//!
//! An operation is for the entries that there were when it began. A crash may leave it half done, and
//! asking again finishes it.

use cursor::{Position, PositionSet};
use tokio::task::yield_now;

use super::blocking::off_the_workers;
use super::handle::TopicHandle;
use super::services::Services;
use super::storage::LedgerKind;
use crate::model::ids::MessageRef;
use crate::model::refusal::{Refusal, Result};
use crate::model::tags;
use crate::model::time::Wall;
use crate::topic::{Affected, Context, Index, LetterQuery, SLICE_ENTRIES, Selector, Topic};

/// The ledger in the id that clients call "latest".
const LATEST_LEDGER: u64 = i64::MAX as u64;

/// Where a subscription is to start.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub enum Start {
    /// At the first entry from this position on.
    At(Position),
    /// At the first entry whose producer published it at or after this time.
    PublishedAt(Wall),
}

/// Takes the next slice off `entries`, with its index in memory.
async fn next_slice(topic: &TopicHandle, entries: &mut PositionSet) -> Option<PositionSet> {
    let slice = entries.lowest(SLICE_ENTRIES);
    let (first, last) = (slice.first()?, slice.last()?);
    entries.remove_through(last);
    topic.services.load_index(first).await;
    topic.services.load_index(last).await;
    Some(slice)
}

/// Sums what `event` counts on each slice.
pub(super) async fn in_slices(
    topic: &TopicHandle,
    mut entries: PositionSet,
    event: impl Fn(&mut Topic, &Context, &PositionSet) -> Result<u64>,
) -> Result<u64> {
    let mut total = 0;
    while let Some(slice) = next_slice(topic, &mut entries).await {
        total += topic.apply(|topic, cx| event(topic, cx, &slice)).await?;
        if !entries.is_empty() {
            topic.services.store.room().await?;
            yield_now().await;
        }
    }
    Ok(total)
}

/// A time after every message gives the topic's end.
pub async fn find(topic: &TopicHandle, start: Start) -> Position {
    let time = match start {
        Start::At(position) => return position,
        Start::PublishedAt(Wall(0)) => return Position::MIN,
        Start::PublishedAt(Wall(time)) => time,
    };
    let (mut left, end) = topic.inspect(|topic| (topic.stored().clone(), topic.end())).await;
    let services = topic.services.clone();
    // Producers' clocks differ, so publish times are in no order, and every row may have to be looked at.
    let search = move || loop {
        let slice = left.lowest(SLICE_ENTRIES);
        left.remove_through(slice.last()?);
        if let Some(found) = services.index.tagged(&slice, tags::PUBLISHED, time..=u64::MAX).first() {
            return Some(found);
        }
    };
    off_the_workers(search).await.unwrap_or(end)
}

pub fn check_id_was_given_out(services: &Services, position: Position) -> Result<()> {
    if (services.store.next_ledger_id()..LATEST_LEDGER).contains(&position.ledger) {
        return Err(Refusal::precondition(format!("there has never been a ledger {}", position.ledger)));
    }
    Ok(())
}

/// Refuses an id that no message of this topic can have had. Going there would skip messages in silence.
async fn check_id(topic: &TopicHandle, position: Position) -> Result<()> {
    check_id_was_given_out(&topic.services, position)?;
    let owner = topic.services.store.ledger_owner(position.ledger);
    let is_elsewhere = position.ledger < LATEST_LEDGER && topic.services.store.is_another_shards(position.ledger);
    let is_anothers = is_elsewhere || owner.is_some_and(|owner| owner != LedgerKind::Messages.owner(topic.id));
    // From before the first entry there is nothing to skip.
    if is_anothers && topic.inspect(|topic| topic.stored().first().is_some_and(|first| first < position)).await {
        return Err(Refusal::precondition(format!("ledger {} does not belong to {}", position.ledger, topic.name)));
    }
    Ok(())
}

/// Where a subscription may be moved to.
pub async fn find_for_reset(topic: &TopicHandle, subscription: &str, start: Start) -> Result<Position> {
    let is_durable = topic.inspect(|topic| topic.is_durable(subscription)).await?;
    if let (Start::At(position), true) = (start, is_durable) {
        check_id(topic, position).await?;
    }
    let position = find(topic, start).await;
    topic.services.load_index(position).await;
    Ok(position)
}

/// Skips the next `count` messages, also within a batch. Returns how many there were.
pub async fn skip(topic: &TopicHandle, subscription: &str, count: u64) -> Result<u64> {
    let (mut backlog, mut skipped) = (topic.inspect(|topic| topic.backlog(subscription)).await?, 0);
    while skipped < count
        && let Some(slice) = next_slice(topic, &mut backlog).await
    {
        let skip_some = |topic: &mut Topic, cx: &Context| {
            let (whole, part) = topic.inspect(cx).first_messages(subscription, &slice, count - skipped)?;
            topic.skip(cx, subscription, &whole, part, false)
        };
        skipped += topic.apply(skip_some).await?;
        yield_now().await;
    }
    Ok(skipped)
}

fn before(entries: &PositionSet, end: Position) -> PositionSet {
    entries.clone() - &entries.between(end, Position::MAX)
}

/// Acknowledges the backlog before `end` of one subscription, or of all and every held dead letter.
/// Scheduled messages among them that no subscription waits for any more are cancelled.
pub async fn clear_backlog(topic: &TopicHandle, subscription: Option<&str>, end: Position) -> Result<u64> {
    let (names, is_durable) = match subscription {
        Some(name) => (vec![name.to_owned()], topic.inspect(|topic| topic.is_durable(name)).await?),
        None => (
            topic.inspect(|topic| topic.durable_subscriptions()).await.into_iter().map(|(name, _)| name).collect(),
            true,
        ),
    };
    let (mut waiting, letters) =
        topic.inspect(|topic| (before(topic.waiting(), end), before(topic.held_letters(), end))).await;
    let mut cleared = 0;
    for name in &names {
        let backlog = topic.inspect(|topic| topic.backlog(name)).await?;
        if subscription.is_some() {
            waiting = &waiting & &backlog;
        }
        cleared += in_slices(topic, before(&backlog, end), |topic, cx, slice| topic.skip(cx, name, slice, None, false))
            .await?;
    }
    if is_durable {
        let cancelled = in_slices(topic, waiting, |topic, cx, slice| Ok(topic.release_unwanted(cx, slice))).await?;
        cleared += if names.is_empty() { cancelled } else { 0 };
    }
    if subscription.is_none() {
        cleared += discard_letters(topic, letters).await?;
    }
    Ok(cleared)
}

pub async fn expire_older_than(topic: &TopicHandle, subscription: &str, ms: u64) -> Result<u64> {
    let backlog = topic.inspect(|topic| topic.backlog(subscription)).await?;
    let expire = |topic: &mut Topic, cx: &Context, slice: &PositionSet| {
        let inspection = topic.inspect(cx);
        let old = inspection.older_than(&(slice & inspection.stored()), ms);
        topic.skip(cx, subscription, &old, None, true)
    };
    in_slices(topic, backlog, expire).await
}

pub async fn expire_before(topic: &TopicHandle, subscription: &str, end: Position) -> Result<u64> {
    check_id(topic, end).await?;
    let due = topic.inspect(|topic| topic.backlog(subscription).map(|backlog| backlog - topic.waiting())).await?;
    in_slices(topic, before(&due, end), |topic, cx, slice| topic.skip(cx, subscription, slice, None, true)).await
}

/// Drops every message, whatever holds it.
pub async fn truncate(topic: &TopicHandle) -> Result<()> {
    let stored = topic.inspect(|topic| topic.stored().clone()).await;
    let release = |topic: &mut Topic, cx: &Context, slice: &PositionSet| {
        topic.release(cx, slice);
        Ok(0)
    };
    in_slices(topic, stored, release).await.map(drop)
}

/// Returns how many letters that was.
pub async fn discard_letters(topic: &TopicHandle, entries: PositionSet) -> Result<u64> {
    let discard = |topic: &mut Topic, cx: &Context, slice: &PositionSet| {
        // A slice must not end within a letter, whose rest would then count as another.
        let whole = topic.inspect(cx).whole_messages(slice);
        Ok(topic.discard_letters(cx, &whole))
    };
    in_slices(topic, entries, discard).await
}

/// The same for letters that may be single messages of a batch. A chunked one goes whole with any of its chunks.
pub async fn discard_named_letters(topic: &TopicHandle, letters: &[MessageRef]) -> Result<u64> {
    let (unbatched, batched): (Vec<MessageRef>, Vec<MessageRef>) =
        letters.iter().partition(|letter| letter.1.is_none());
    let discarded = discard_letters(topic, unbatched.iter().map(|letter| letter.0).collect()).await?;
    Ok(discarded + topic.apply(|topic, cx| topic.remove_letters(cx, &batched)).await)
}

pub async fn cancel(topic: &TopicHandle, selector: &Selector) -> Result<Affected> {
    let (entries, selected) = topic.inspect(|topic| topic.select_delayed(selector)).await?;
    let changed = in_slices(topic, entries, |topic, cx, slice| Ok(topic.cancel(cx, slice))).await?;
    affected(selector, selected, changed)
}

/// Returns how many messages that was.
pub async fn cancel_before(topic: &TopicHandle, end: Position) -> Result<u64> {
    let waiting = topic.inspect(|topic| topic.whole_messages(&before(topic.waiting(), end))).await;
    in_slices(topic, waiting, |topic, cx, slice| Ok(topic.cancel(cx, slice))).await
}

/// Discards the letters of one subscription that lie before `end`.
pub async fn discard_letters_before(topic: &TopicHandle, query: &LetterQuery, end: Position) -> Result<u64> {
    discard_letters(topic, topic.inspect(|topic| before(&topic.find_letters(query), end)).await).await
}

pub async fn reschedule(topic: &TopicHandle, selector: &Selector, due: Wall) -> Result<Affected> {
    let (entries, selected) = topic.inspect(|topic| topic.select_delayed(selector)).await?;
    topic.inspect(|topic| topic.check_room_to_reschedule(&(&entries & topic.waiting()))).await?;
    let reschedule = |topic: &mut Topic, cx: &Context, slice: &PositionSet| topic.reschedule(cx, slice, due);
    affected(selector, selected, in_slices(topic, entries, reschedule).await?)
}

fn affected(selector: &Selector, selected: u64, changed: u64) -> Result<Affected> {
    if matches!(selector, Selector::Id(_)) && changed == 0 {
        return Err(Refusal::conflict("the message is already due"));
    }
    // A chunked message that lies across two slices is rescheduled, and counted, in both.
    let changed = changed.min(selected);
    Ok(Affected { changed, already_due: selected - changed })
}
