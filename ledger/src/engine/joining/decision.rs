//! Whether a start goes on from its directory or from the bucket, or must do neither.

use super::directory::{Facts, Local};
use crate::format::bucket::Begin;
use crate::remote::{Found, History, STOP_WAS_NOT_CLEAN, UPLOAD_IS_UNFINISHED};
use crate::{Bucket, Durability, Error};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Plan {
    /// The directory has all that the bucket has, or knows where that is.
    Keep,
    /// It is made anew from the bucket.
    Fill,
}

fn refuse(reason: impl Into<String>) -> Result<Plan, Error> {
    Err(Error::Bucket(reason.into()))
}

async fn first_begun(history: &History, epochs: impl Iterator<Item = &u64>) -> Result<Option<(u64, Begin)>, Error> {
    for &epoch in epochs {
        if let Some(begin) = history.begin(epoch).await? {
            return Ok(Some((epoch, begin)));
        }
    }
    Ok(None)
}

/// For a directory that another has succeeded: whether that one went without entries that this one confirmed.
async fn has_confirmed_tail(facts: &Facts, history: &History) -> Result<bool, Error> {
    let epochs = history.epochs().await?;
    let own = first_begun(history, epochs.range(..=facts.epoch).rev()).await?;
    let Some((_, next)) = first_begun(history, epochs.range(facts.epoch + 1..)).await? else { return Ok(true) };
    let confirms_alone =
        own.is_none_or(|(epoch, own)| own.durability == Durability::Disk || own.holds_more && next.found_epoch < epoch);
    Ok(confirms_alone && facts.batch_frames > next.found_frames)
}

pub(super) async fn decide(local: &Local, found: &Found, history: &History, bucket: &Bucket) -> Result<Plan, Error> {
    let marker = local.marker.as_ref().filter(|marker| !marker.is_being_filled);
    let facts = local.facts.as_ref();
    if let (None, Some(damage)) = (marker, &local.damage) {
        return Err(damage.clone().into());
    }
    let identity = facts.map(|facts| facts.identity).or(marker.map(|marker| marker.identity));
    let is_foreign = identity.zip(found.last).is_some_and(|(own, (_, begin))| own != begin.identity);
    let is_unused = facts.is_some_and(|facts| facts.next_frame == 0) && local.damage.is_none();
    if is_foreign && !is_unused {
        return refuse("the prefix holds another broker's data, and the directory has its own");
    }
    if let Some(marker) = marker.filter(|it| !is_foreign && it.epoch > found.last.map_or(0, |(epoch, _)| epoch)) {
        return refuse(format!("the prefix lacks what the directory has uploaded, which went to {}", marker.url));
    }
    let Some((epoch, begin)) = found.last else {
        return Ok(if facts.is_some() && local.damage.is_none() { Plan::Keep } else { Plan::Fill });
    };

    // Why the directory is of no use, if it is not empty.
    let mut why = String::new();
    let mut may_lose = found.may_lack_entries();
    if let Some(damage) = &local.damage {
        why = format!("there is damage in {damage}, and ");
        may_lose |= marker.is_some_and(|marker| marker.epoch < epoch);
    }
    match facts.filter(|_| !is_foreign) {
        Some(facts) if facts.epoch < epoch && has_confirmed_tail(facts, history).await? => {
            return refuse(
                "another directory has taken over the bucket, and this one has confirmed entries that were never \
                 uploaded. Move it aside, where it can still be dumped, and start on an empty one",
            );
        }
        Some(facts) if facts.epoch >= epoch && local.damage.is_none() => {
            let sequence = found.state.as_ref().map_or(0, |state| state.checkpoint.manifest_sequence);
            if facts.next_frame >= found.next_frame() && facts.manifest_sequence >= sequence {
                return Ok(Plan::Keep);
            }
            why = "the directory is behind the bucket, and ".into();
        }
        _ => {}
    }
    if begin.holds_more && found.state.is_none() {
        return refuse(format!("{why}{UPLOAD_IS_UNFINISHED}"));
    }
    if may_lose && !bucket.take_over {
        return Err(Error::NeedsTakeOver(format!("{why}{STOP_WAS_NOT_CLEAN}")));
    }
    Ok(Plan::Fill)
}
