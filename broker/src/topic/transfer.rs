//! Moving messages between topics exactly once: the new entries and the acknowledgement of the old
//! ones go into one batch, which the store makes durable as a whole.

use bytes::Bytes;
use cursor::{AckSet, Position, PositionSet};
use ledger::Row;

use super::quota::Verdict;
use super::subscription::Reason;
use super::{Origin, Topic};
use crate::policy::DeadLetterPolicy;
use crate::refusal::{Refusal, Result};
use crate::storage::{Entries, RowExt, tags};
use crate::wire::message::Entry;

/// An entry that has to leave a subscription.
pub struct Outgoing {
    pub row: Row,
    /// The unacknowledged messages of a half-acknowledged batch.
    pub open: Option<AckSet>,
    /// Why it is a dead letter, and its last delivery's count. Without, it is only to get a new id.
    pub death: Option<(Reason, u32)>,
}

/// A message, or an entry that cannot be opened, that a transfer takes out of its topic.
#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub position: Position,
    pub index: Option<u32>,
}

/// What a transfer puts into the other topic.
pub struct Arrival {
    pub entry: Entry,
    pub bytes: Bytes,
}

impl From<Entry> for Arrival {
    fn from(entry: Entry) -> Arrival {
        Arrival { bytes: entry.encode(), entry }
    }
}

impl Topic {
    /// The next entries that have to leave a subscription, all for the same kind of reason.
    pub fn outgoing(
        &self,
        subscription: &str,
        count: usize,
        bytes: u64,
    ) -> Option<(Vec<Outgoing>, Option<DeadLetterPolicy>)> {
        let subscription = self.subscriptions.get(subscription)?;
        let outgoing = subscription.outgoing(&self.content, count, bytes);
        (!outgoing.is_empty()).then(|| (outgoing, subscription.letter_policy().cloned()))
    }

    /// Ends a round of moves. After a refusal the subscription tries again shortly.
    pub fn finish_moving(&mut self, subscription: &str, outcome: Result<()>) {
        if let Some(subscription) = self.subscriptions.get_mut(subscription) {
            subscription.finish_moving(&self.content, outcome.err());
        }
    }

    /// A transfer stops where a producer would have to.
    fn check_room(&mut self, is_later_chunk: bool) -> Result<()> {
        self.check_exists()?;
        if self.record.terminated {
            return Err(Refusal::terminated(format!("{} is terminated", self.name)));
        }
        match self.quota_verdict(false) {
            Verdict::Accept => Ok(()),
            _ if is_later_chunk && !self.content.store().is_full() => Ok(()),
            Verdict::Hold(refusal) | Verdict::Refuse(refusal) => Err(refusal),
        }
    }

    fn stage_arrival(&mut self, arrival: Arrival, letter_owner: Option<u64>, audience: Option<&str>) {
        let metadata = &arrival.entry.metadata;
        let mut tags = self.describe(metadata);
        tags[tags::AUDIENCE] = audience.map_or(0, |name| tags::hash(name.as_bytes()));
        letter_owner.into_iter().for_each(|owner| tags::mark_letter(&mut tags, metadata, owner));
        self.stage_unconfirmed(arrival.bytes, tags);
    }

    /// Moves dead letters to `target`, as far as it has room. Each comes with what it becomes there.
    pub fn move_letters(
        &mut self,
        name: &str,
        target: &mut Topic,
        letters: Vec<(Outgoing, Vec<Arrival>)>,
    ) -> Result<()> {
        let Some(subscription) = self.subscriptions.get_mut(name) else { return Ok(()) };
        subscription.save(&mut self.pipeline.writer);
        self.pipeline.writer.submit();
        let (owner, mut moved, mut outcome) = (Origin::new(&self.name, name).owner(), Vec::new(), Ok(()));
        for (outgoing, arrivals) in letters.into_iter().filter(|(outgoing, _)| subscription.is_still(outgoing)) {
            outcome = target.check_room(tags::is_later_chunk(&outgoing.row.tags));
            if outcome.is_err() {
                break;
            }
            moved.push((outgoing, arrivals.iter().all(|arrival| arrival.entry.metadata.batch_size.is_none())));
            arrivals.into_iter().for_each(|arrival| target.stage_arrival(arrival, Some(owner), None));
        }
        subscription.note_moved(&self.content, moved);
        subscription.save_atomic(&mut self.pipeline.writer);
        self.commit_with(target);
        outcome
    }

    /// Appends entries again for one subscription, which can no longer take them under their old ids.
    pub fn append_again(&mut self, name: &str, entries: Vec<(Outgoing, Vec<Arrival>)>) -> Result<()> {
        let Some(subscription) = self.subscriptions.get_mut(name) else { return Ok(()) };
        subscription.save(&mut self.pipeline.writer);
        self.pipeline.writer.submit();
        let (old, new): (Vec<_>, Vec<_>) =
            entries.into_iter().filter(|(outgoing, _)| subscription.is_still(outgoing)).unzip();
        subscription.acknowledge(&self.content, &old.iter().map(|outgoing| outgoing.row.at()).collect());
        subscription.save_atomic(&mut self.pipeline.writer);
        new.into_iter().flatten().for_each(|arrival| self.stage_arrival(arrival, None, Some(name)));
        Ok(())
    }

    /// Moves held letters of this topic back to `origin`, as far as it has room, for
    /// `subscription` alone or for everyone. Returns how many messages it moved.
    pub fn replay_letters(
        &mut self,
        origin: &mut Topic,
        subscription: &str,
        to_all: bool,
        letters: Vec<(Departure, Arrival)>,
    ) -> (u64, Result<()>) {
        // Without it the letters' holds would end, and nobody would get them.
        if !to_all && let Err(refusal) = origin.subscription_record(subscription) {
            return (0, Err(refusal));
        }
        self.letters.save(&mut self.pipeline.writer);
        self.pipeline.writer.submit();
        let (mut gone, mut replayed, mut outcome) = (Vec::new(), 0, Ok(()));
        for (departure, arrival) in
            letters.into_iter().filter(|(departure, _)| self.holds_letter(departure.position, departure.index))
        {
            let chunk = arrival.entry.metadata.chunk();
            outcome = origin.check_room(chunk.is_some_and(|chunk| chunk.index > 0));
            if outcome.is_err() {
                break;
            }
            if chunk.is_none_or(|chunk| chunk.is_last) {
                replayed += u64::from(arrival.entry.metadata.messages());
            }
            origin.stage_arrival(arrival, None, (!to_all).then_some(subscription));
            gone.push(departure);
        }
        self.remove_letters(&gone);
        self.letters.save_atomic(&mut self.pipeline.writer);
        self.commit_with(origin);
        self.letters.tidy(&mut self.pipeline.writer);
        origin
            .subscriptions
            .get_mut(subscription)
            .into_iter()
            .for_each(|subscription| subscription.note_replayed(replayed));
        (replayed, outcome)
    }

    /// As [`Topic::remove_letters`], and a chunked letter goes whole with any of its chunks.
    pub fn discard_letters(&mut self, letters: &[Departure]) -> u64 {
        let unbatched = letters.iter().filter(|letter| letter.index.is_none()).map(|letter| letter.position);
        self.remove_whole_letters(&self.content.whole_messages(&unbatched.collect())) + self.remove_letters(letters)
    }

    /// Ends the hold on letters and acknowledges them for this topic's own subscriptions too.
    /// Returns how many messages that were.
    fn remove_letters(&mut self, letters: &[Departure]) -> u64 {
        let (mut whole, mut count) = (PositionSet::default(), 0);
        for &Departure { position, index } in letters {
            match (index, self.holds_letter(position, index)) {
                (_, false) => {}
                (None, true) => _ = whole.insert(position),
                (Some(index), true) => {
                    let Some(row) = self.content.row_at(position) else { continue };
                    let mut remaining = AckSet::full(row.messages());
                    remaining.remove(index);
                    self.free_letters_in_batch(&row, &remaining);
                    self.subscriptions
                        .values_mut()
                        .for_each(|subscription| subscription.acknowledge_in_batch(&self.content, &row, &remaining));
                    count += 1;
                }
            }
        }
        count + self.remove_whole_letters(&whole)
    }

    pub fn remove_whole_letters(&mut self, letters: &PositionSet) -> u64 {
        let letters = letters & self.letters.held();
        let count = self.letters.messages_in(&self.content, &letters);
        self.free_letter_entries(&letters);
        self.subscriptions.values_mut().for_each(|subscription| _ = subscription.acknowledge(&self.content, &letters));
        count
    }

    /// Submits what this topic and `other` have staged as one batch.
    fn commit_with(&mut self, other: &mut Topic) {
        other.pipeline.writer.absorb(&mut self.pipeline.writer);
        other.flush();
        self.pipeline.writer.depend_on(other.pipeline.writer.submit());
    }
}
