//! Taking in the entries of a topic of another broker, and its subscriptions' acknowledgements. Both can be repeated.

use std::ops::RangeInclusive;

use bytes::Bytes;
use cursor::{AckSet, Position, PositionSet};
use serde::{Deserialize, Serialize};

use super::describe;
use super::driver::Driver;
use super::handle::TopicHandle;
use super::operations::in_slices;
use super::storage::imports::ImportMark;
use crate::model::refusal::{Refusal, Result};
use crate::topic::{Index, Label};
use crate::wire::frame::SLACK_BYTES;
use crate::wire::message;

/// This much is done in one turn of the topic.
const ENTRIES_PER_TURN: usize = 1024;
const RANGES_PER_TURN: usize = 256;

/// A cursor of the other broker, in that broker's ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForeignCursor {
    pub acknowledged: Vec<RangeInclusive<Position>>,
    /// Each half-acknowledged batch, with a bit for each message that remains.
    pub batches: Vec<(Position, Vec<u64>)>,
}

fn mark_of(driver: &Driver) -> Result<Option<ImportMark>> {
    if driver.imports().is_damaged() {
        return Err(Refusal::storage(
            "the record of what was imported is damaged; delete the topic, and copy it again",
        ));
    }
    Ok(driver.imports().mark())
}

pub async fn mark(topic: &TopicHandle) -> Result<Option<ImportMark>> {
    topic.with(|driver| mark_of(driver)).await
}

/// Stores those of `entries` that it does not have yet. They are the ones that follow `after` on the other broker.
///
/// That broker has accepted them, so no quota and no rate stops them.
pub async fn import(
    topic: &TopicHandle,
    mut after: Option<Position>,
    entries: &[(Position, Bytes)],
    label: Label,
) -> Result<()> {
    let (store, most) = (&topic.services.store, topic.services.settings.message_bytes_max);
    for some in entries.chunks(ENTRIES_PER_TURN) {
        let (follows, mut described) = (after, Vec::with_capacity(some.len()));
        for (source, bytes) in some {
            if after.replace(*source) >= Some(*source) {
                return Err(Refusal::invalid(format!("the entry {source} is out of order")));
            }
            if bytes.len() > most + SLACK_BYTES {
                let length = bytes.len();
                return Err(Refusal::invalid(format!(
                    "the entry {source} has {length} bytes, and max-message-size is {most}"
                )));
            }
            let bytes = message::checked(bytes.clone()).map_err(Refusal::invalid)?;
            let mark = ImportMark { source: *source, checksum: message::checksum_of(&bytes) };
            let (entry, sequence) = describe::imported_entry(bytes)?;
            described.extend((!entry.description.is_marker).then_some((mark, entry, sequence)));
        }
        if store.is_full() {
            return Err(Refusal::quota("disk full"));
        }
        let turn = |driver: &mut Driver| {
            driver.apply(|topic, _| topic.check_takes_messages())?;
            let last = mark_of(driver)?.map(|mark| mark.source);
            if last < follows {
                return Err(Refusal::conflict("the topic lacks entries that come before these"));
            }
            driver.import(described.into_iter().filter(|(mark, ..)| Some(mark.source) > last), label);
            Ok(())
        };
        topic.with(turn).await?;
        store.room().await?;
    }
    Ok(())
}

/// Acknowledges what `cursor` has. Nothing that is acknowledged here comes back.
pub async fn acknowledge(topic: &TopicHandle, subscription: &str, cursor: &ForeignCursor) -> Result<()> {
    let (backlog, mut done) = (topic.inspect(|topic| topic.backlog(subscription)).await?, PositionSet::default());
    for some in cursor.acknowledged.chunks(RANGES_PER_TURN) {
        let find = |driver: &mut Driver| {
            for ids in some {
                done |= &driver.imports().find(ids, &backlog);
            }
        };
        topic.with(find).await;
    }
    // The other broker knows no chunks. A message of which it still has one to deliver stays whole.
    let open = backlog.clone() - &done;
    done -= &topic.inspect(|topic| topic.whole_messages(&open)).await;
    in_slices(topic, done, |topic, cx, slice| topic.skip(cx, subscription, slice, None, false)).await?;
    for (id, words) in &cursor.batches {
        let turn = |driver: &mut Driver| {
            let position = driver.imports().find(&(*id..=*id), &open).first();
            let row = position.and_then(|position| topic.services.index.rows(&[position]).pop());
            let part = row.map(|row| (row.position, AckSet::from_words(words.iter().copied(), row.messages())));
            driver.apply(|topic, cx| topic.skip(cx, subscription, &PositionSet::default(), part, false))
        };
        topic.with(turn).await?;
    }
    Ok(())
}
