//! Listing, replaying and discarding a subscription's dead letters, a page at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cursor::PositionSet;
use ledger::ReadError;
use tokio::time::Instant;

use super::Broker;
use super::dead_letters::{ENTRIES_PER_COMMIT, SchemaCarrier};
use super::letter_format::{self, ORIGIN_ID, REAL_TOPIC, REASON, REDELIVERY_COUNT};
use crate::id::MessageRef;
use crate::name::TopicName;
use crate::refusal::{Refusal, Result};
use crate::storage::{RowExt, tags};
use crate::topic::{Arrival, Departure, HeldLetter, LetterQuery, Origin, Reason, TopicHandle};
use crate::wire::message::Entry;

/// A listing ends early once its payloads reach this size.
const LISTING_BYTES: usize = 16 << 20;

/// Automatic replays of one subscription are at least this far apart.
const REPLAY_INTERVAL_MS: u64 = 100;

pub struct Letter {
    pub id: MessageRef,
    pub message: Entry,
    /// Whether it only goes on with the letter of an earlier chunk.
    continues: bool,
}

impl Letter {
    pub fn origin_id(&self) -> Option<&str> {
        self.message.metadata.property(ORIGIN_ID)
    }

    /// A client library gives no reason: it dead-letters what was negatively acknowledged.
    pub fn reason(&self) -> &str {
        self.message.metadata.property(REASON).unwrap_or(Reason::Nack.name())
    }

    pub fn redelivery_count(&self) -> Option<u32> {
        self.message.metadata.property(REDELIVERY_COUNT)?.parse().ok()
    }

    fn departure(&self) -> Departure {
        Departure { position: self.id.0, index: self.id.1 }
    }
}

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default)]
pub struct LetterFilter {
    pub ids: Option<BTreeSet<MessageRef>>,
    pub key: Option<String>,
    pub reason: Option<Reason>,
    pub before: Option<u64>,
    pub replays_below: Option<u32>,
}

impl LetterFilter {
    /// The conditions that an index can answer.
    fn query(&self, origin: &Origin) -> LetterQuery {
        LetterQuery {
            owner: origin.owner(),
            only: self.ids.as_ref().map(|ids| ids.iter().map(|id| id.0).collect()),
            before: self.before,
            replays_below: self.replays_below,
            with_arriving: false,
        }
    }

    fn takes_all(&self) -> bool {
        self.ids.is_none() && self.before.is_none() && self.replays_below.is_none() && !self.needs_payloads()
    }

    fn needs_payloads(&self) -> bool {
        self.key.is_some() || self.reason.is_some() || self.ids.iter().flatten().any(|id| id.1.is_some())
    }

    fn matches(&self, letter: &Letter) -> bool {
        let named = |ids: &BTreeSet<MessageRef>| {
            letter.id.1.is_none() || ids.contains(&letter.id) || ids.contains(&MessageRef(letter.id.0, None))
        };
        self.ids.as_ref().is_none_or(named)
            && self.key.as_ref().is_none_or(|key| letter.message.metadata.key.as_ref().is_some_and(|own| own == key))
            && self.reason.is_none_or(|reason| reason.name() == letter.reason())
            && self.replays_below.is_none_or(|below| tags::replays(&letter.message.metadata) < below)
    }
}

/// The letters that matched on one topic when a pass began. Later ones are not part of the pass,
/// so it ends even if what it replays dies again at once.
struct Pass {
    holder: Arc<TopicHandle>,
    left: PositionSet,
}

impl Broker {
    /// By name, since letters carry only a hash, and someone else can choose a name with the same one.
    fn holders_of(&self, origin: &Origin) -> Vec<Arc<TopicHandle>> {
        let mut holders: Vec<_> = self.letter_topics.read().values().map(|topic| topic.handle.clone()).collect();
        holders.retain(|holder| holder.peek(|topic| topic.record().origins.contains(origin)));
        holders
    }

    /// Waits for the letters that are being written. Statistics count a letter as moved before that.
    pub async fn catch_up_with_letters(&self, origin: &Origin) -> Result<()> {
        self.sync().await?;
        for holder in self.holders_of(origin) {
            holder.settle();
        }
        Ok(())
    }

    fn passes(&self, origin: &Origin, filter: &LetterFilter) -> Vec<Pass> {
        self.passes_of(origin, &filter.query(origin))
    }

    fn passes_of(&self, origin: &Origin, query: &LetterQuery) -> Vec<Pass> {
        let passes = self
            .holders_of(origin)
            .into_iter()
            .map(|holder| Pass { left: holder.peek(|topic| topic.find_letters(query)), holder });
        passes.filter(|pass| !pass.left.is_empty()).collect()
    }

    /// The letters in the pass's next `count` entries that match; `None` at its end.
    async fn next_letters(&self, pass: &mut Pass, filter: &LetterFilter, count: usize) -> Result<Option<Vec<Letter>>> {
        let bytes_max = self.transfer_bytes();
        let held = pass.holder.peek(|topic| topic.held_letters(pass.left.iter(), count, bytes_max as u64));
        let rows: Vec<_> = held.iter().map(|letter| letter.row.clone()).collect();
        if rows.is_empty() {
            return Ok(None);
        }
        let (mut letters, mut bytes) = (Vec::new(), 0);
        for (HeldLetter { row, open, continues }, payload) in held.into_iter().zip(self.store().read(&rows).await) {
            if bytes > bytes_max {
                break;
            }
            pass.left.remove_through(row.at());
            // A damaged letter is reported by the store, and must not bar the way to the others.
            let entry = match payload {
                Err(ReadError::Released | ReadError::Corrupt(_)) => continue,
                payload => Entry::parse(payload?).map_err(Refusal::storage)?,
            };
            for (index, message) in self.open_messages(entry, open.as_ref()) {
                bytes += letter_format::weight(&message);
                letters.push(Letter { id: MessageRef(row.at(), index), message, continues });
            }
        }
        letters.retain(|letter| filter.matches(letter));
        Ok(Some(letters))
    }

    pub fn letter_count(&self, origin: &Origin) -> u64 {
        self.holders_of(origin).iter().map(|holder| holder.peek(|topic| topic.letter_count(origin.owner()))).sum()
    }

    /// The first `limit` letters after `after`, in order of id. A chunked one shows its first chunk.
    pub async fn list_letters(
        &self,
        origin: &Origin,
        filter: &LetterFilter,
        after: Option<MessageRef>,
        limit: usize,
    ) -> Result<Vec<Letter>> {
        let mut listed = Vec::new();
        for mut pass in self.passes(origin, filter) {
            after.and_then(|after| after.0.previous()).into_iter().for_each(|seen| pass.left.remove_through(seen));
            let (mut count, mut bytes) = (0, 0);
            while count < limit
                && bytes < LISTING_BYTES
                && let Some(mut letters) =
                    self.next_letters(&mut pass, filter, ENTRIES_PER_COMMIT.min(limit + 1)).await?
            {
                letters.retain(|letter| Some(letter.id) > after && !letter.continues);
                (count, bytes) = (
                    count + letters.len(),
                    bytes
                        + letters
                            .iter()
                            .map(|letter| {
                                letter.message.payload.len().max(letter.message.metadata.uncompressed_size() as usize)
                            })
                            .sum::<usize>(),
                );
                listed.extend(letters);
            }
        }
        listed.sort_by_key(|letter| letter.id);
        listed.truncate(limit);
        Ok(listed)
    }

    pub async fn discard_letters(&self, origin: &Origin, filter: &LetterFilter) -> Result<u64> {
        let mut discarded = 0;
        let query = LetterQuery { with_arriving: filter.takes_all(), ..filter.query(origin) };
        for mut pass in self.passes_of(origin, &query) {
            if !filter.needs_payloads() {
                discarded += pass.holder.with(|topic| topic.remove_whole_letters(&pass.left));
                continue;
            }
            while let Some(letters) = self.next_letters(&mut pass, filter, ENTRIES_PER_COMMIT).await? {
                let departures: Vec<_> = letters.iter().map(Letter::departure).collect();
                discarded += pass.holder.with(|topic| topic.discard_letters(&departures));
                self.store().room().await?;
            }
        }
        Ok(discarded)
    }

    /// Puts letters back on their topic, at most `per_second`, and returns how many.
    pub async fn replay_letters(
        &self,
        origin: &Origin,
        filter: &LetterFilter,
        per_second: Option<f64>,
        to_all: bool,
    ) -> Result<u64> {
        let partitions = self.topic_or_partitions(&origin.topic)?;
        if partitions.is_empty() {
            return Err(Refusal::not_found(format!("every partition of {} was deleted", origin.topic)));
        }
        if !(to_all
            || partitions
                .iter()
                .any(|handle| handle.peek(|topic| topic.subscription_record(&origin.subscription).is_ok())))
        {
            return Err(Refusal::no_subscription(format!(
                "{} has no subscription {:?} to replay to; toAll replays to the others",
                origin.topic, origin.subscription
            )));
        }
        let (start, mut replayed) = (Instant::now(), 0);
        let step = per_second.map_or(usize::MAX, |rate| ((rate / 20.0) as usize).max(1));
        for mut pass in self.passes(origin, filter) {
            while let Some(letters) = self.next_letters(&mut pass, filter, ENTRIES_PER_COMMIT).await? {
                let mut letters = letters.into_iter().peekable();
                while letters.peek().is_some() {
                    if let Some(rate) = per_second {
                        tokio::time::sleep_until(start + Duration::from_secs_f64(replayed as f64 / rate)).await;
                    }
                    let (count, outcome) =
                        self.replay_some(&pass.holder, &partitions, origin, letters.by_ref().take(step), to_all);
                    replayed += count;
                    self.store().room().await?;
                    outcome.map_err(|refusal| Refusal {
                        reason: format!("stopped after {replayed} were replayed: {refusal}"),
                        ..refusal
                    })?;
                }
            }
        }
        Ok(replayed)
    }

    fn replay_some(
        &self,
        holder: &Arc<TopicHandle>,
        partitions: &[Arc<TopicHandle>],
        origin: &Origin,
        letters: impl Iterator<Item = Letter>,
        to_all: bool,
    ) -> (u64, Result<()>) {
        let (wall, mut schemas) =
            (self.services.clock.now().wall, SchemaCarrier::new(self, &holder.name, &origin.topic, true));
        let mut by_partition: BTreeMap<usize, Vec<(Departure, Arrival)>> = BTreeMap::new();
        for letter in letters {
            let (departure, mut message) = (letter.departure(), letter.message);
            // The property only chooses among the origin's own partitions, whoever wrote it.
            let index = message
                .metadata
                .property(REAL_TOPIC)
                .and_then(|name| name.parse::<TopicName>().ok()?.partition_index());
            let partition = partitions.iter().position(|handle| handle.name.partition_index() == index).unwrap_or(0);
            letter_format::unmake_letter(&mut message.metadata, wall);
            if let Err(refusal) = schemas.carry(&mut message.metadata) {
                return (0, Err(refusal));
            }
            by_partition.entry(partition).or_default().push((departure, message.into()));
        }
        let mut replayed = 0;
        for (partition, letters) in by_partition {
            if holder.id == partitions[partition].id {
                return (replayed, Err(Refusal::conflict("these dead letters are on their own topic already")));
            }
            let (count, outcome) = holder.with_both(&partitions[partition], |holder, target| {
                holder.replay_letters(target, &origin.subscription, to_all, letters)
            });
            replayed += count;
            if outcome.is_err() {
                return (replayed, outcome);
            }
        }
        (replayed, Ok(()))
    }

    /// Replays what a subscription's policy asks for. Returns up to when, and when to look again.
    pub(super) async fn replay_by_policy(&self, handle: &Arc<TopicHandle>, subscription: &str) -> Option<(u64, u64)> {
        let order = handle.peek(|topic| topic.replay_order(subscription))?;
        let origin = Origin::new(&handle.name, subscription);
        let mut filter = LetterFilter {
            before: Some(order.before),
            replays_below: Some(order.replays_below),
            ..LetterFilter::default()
        };
        self.replay_letters(&origin, &filter, None, false).await.ok()?;
        filter.before = None;
        let wall = self.services.clock.now().wall;
        let arrival = |pass: &Pass| pass.holder.peek(|topic| topic.first_arrival(&pass.left));
        let oldest = self.passes(&origin, &filter).iter().filter_map(arrival).min().unwrap_or(wall);
        Some((order.before, oldest.saturating_add(order.after_ms.unwrap_or(0)).max(wall + REPLAY_INTERVAL_MS)))
    }
}
