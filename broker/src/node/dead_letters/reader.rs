//! Finding, listing and discarding a subscription's dead letters, a page at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use cursor::PositionSet;
use ledger::ReadError;

use super::format::{self, ENTRIES_PER_COMMIT, ORIGIN_ID, REASON, REDELIVERY_COUNT};
use crate::model::ids::MessageRef;
use crate::model::named::Named;
use crate::model::policy::Reason;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::node::letter_topics::LetterTopics;
use crate::shard::{Shard, TopicHandle, Transfers, describe, operations};
use crate::topic::{HeldLetter, LetterQuery};
use crate::wire::message::Entry;

/// A listing ends early once its payloads reach this size.
const LISTING_BYTES: usize = 16 << 20;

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
}

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default)]
pub struct LetterFilter {
    pub ids: Option<BTreeSet<MessageRef>>,
    pub key: Option<String>,
    pub reason: Option<Reason>,
    pub before: Option<Wall>,
    pub replays_below: Option<u32>,
}

impl LetterFilter {
    /// The conditions that an index can answer.
    pub(super) fn query(&self, origin: &Origin) -> LetterQuery {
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
            && self.replays_below.is_none_or(|below| describe::replays(&letter.message.metadata) < below)
    }
}

/// The letters that matched on one topic when a pass began. Later ones are not part of the pass,
/// so it ends even if what it replays dies again at once.
pub(super) struct Pass {
    pub holder: Arc<TopicHandle>,
    pub left: PositionSet,
}

pub struct LetterReader {
    pub(in crate::node) shard: Arc<Shard>,
    pub(in crate::node) letter_topics: Arc<LetterTopics>,
}

impl LetterReader {
    /// Waits for the letters that are being written. Statistics count a letter as moved before that.
    pub async fn catch_up(&self) -> Result<()> {
        self.shard.sync().await
    }

    pub async fn count(&self, origin: &Origin) -> u64 {
        let mut count = 0;
        for holder in self.letter_topics.holders_of(origin) {
            count += holder.inspect(|topic| topic.letter_count(origin.owner())).await;
        }
        count
    }

    pub(super) async fn passes(&self, origin: &Origin, query: &LetterQuery) -> Vec<Pass> {
        let mut passes = Vec::new();
        for holder in self.letter_topics.holders_of(origin) {
            let left = holder.inspect(|topic| topic.find_letters(query)).await;
            if !left.is_empty() {
                passes.push(Pass { holder, left });
            }
        }
        passes
    }

    /// The letters in the pass's next `count` entries that match; `None` at its end.
    pub(super) async fn next(
        &self,
        pass: &mut Pass,
        filter: &LetterFilter,
        count: usize,
    ) -> Result<Option<Vec<Letter>>> {
        let (services, bytes_max) = (self.shard.services(), self.shard.bytes_max());
        let held = pass.holder.inspect(|topic| topic.letter_page(&pass.left, count, bytes_max as u64)).await;
        if held.is_empty() {
            return Ok(None);
        }
        let payloads = services.read(&held.iter().map(|letter| letter.row.position).collect::<Vec<_>>()).await;
        let (mut letters, mut bytes) = (Vec::new(), 0);
        for (HeldLetter { row, open, continues }, payload) in held.into_iter().zip(payloads) {
            if bytes > bytes_max {
                break;
            }
            pass.left.remove_through(row.position);
            let entry = match payload {
                // A damaged letter is reported by the store, and must not bar the way to the others.
                Err(ReadError::Released | ReadError::Corrupt(_)) => continue,
                // Copied, because a listing keeps it while it waits for the next read.
                payload => Entry::parse(Bytes::copy_from_slice(&payload?)).map_err(Refusal::storage)?,
            };
            for (index, message) in
                format::open_messages(entry, open.as_ref(), services.settings.message_bytes_max, bytes_max)
            {
                bytes += format::weight(&message);
                letters.push(Letter { id: MessageRef(row.position, index), message, continues });
            }
        }
        letters.retain(|letter| filter.matches(letter));
        Ok(Some(letters))
    }

    /// The first `limit` letters after `after`, in order of id. A chunked one shows its first chunk.
    pub async fn list(
        &self,
        origin: &Origin,
        filter: &LetterFilter,
        after: Option<MessageRef>,
        limit: usize,
    ) -> Result<Vec<Letter>> {
        let mut listed = Vec::new();
        for mut pass in self.passes(origin, &filter.query(origin)).await {
            if let Some(seen) = after.and_then(|after| after.0.previous()) {
                pass.left.remove_through(seen);
            }
            let (mut count, mut bytes) = (0, 0);
            while count < limit
                && bytes < LISTING_BYTES
                && let Some(letters) = self.next(&mut pass, filter, ENTRIES_PER_COMMIT.min(limit + 1)).await?
            {
                for letter in letters.into_iter().filter(|letter| Some(letter.id) > after && !letter.continues) {
                    count += 1;
                    bytes += letter.message.payload.len().max(letter.message.metadata.uncompressed_size() as usize);
                    listed.push(letter);
                }
            }
        }
        listed.sort_by_key(|letter| letter.id);
        listed.truncate(limit);
        Ok(listed)
    }

    pub async fn discard(&self, origin: &Origin, filter: &LetterFilter) -> Result<u64> {
        let mut discarded = 0;
        let query = LetterQuery { with_arriving: filter.takes_all(), ..filter.query(origin) };
        for mut pass in self.passes(origin, &query).await {
            if !filter.needs_payloads() {
                discarded += operations::discard_letters(&pass.holder, pass.left).await?;
                continue;
            }
            while let Some(letters) = self.next(&mut pass, filter, ENTRIES_PER_COMMIT).await? {
                let ids: Vec<_> = letters.iter().map(|letter| letter.id).collect();
                discarded += operations::discard_named_letters(&pass.holder, &ids).await?;
                self.shard.services().store.room().await?;
            }
        }
        Ok(discarded)
    }
}
