//! Finding, listing and discarding the dead letters that one topic holds of a subscription, a page at a time.

use std::collections::BTreeSet;

use bytes::Bytes;
use cursor::PositionSet;
use ledger::ReadError;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::format::{self, ENTRIES_PER_COMMIT, ORIGIN_ID, REASON, REDELIVERY_COUNT};
use crate::cluster::peers::Kind;
use crate::model::ids::MessageRef;
use crate::model::named::Named;
use crate::model::policy::Reason;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::node::asking::TopicRequest;
use crate::shard::{TopicHandle, describe, operations};
use crate::topic::{HeldLetter, LetterQuery};
use crate::wire::message::Entry;

/// A listing ends early once its messages reach this size.
pub(super) const LISTING_BYTES: usize = 16 << 20;

pub(super) fn listed_bytes(message: &Entry) -> usize {
    message.metadata.encoded_len() + message.payload.len().max(message.metadata.uncompressed_size() as usize)
}

pub struct Letter {
    pub id: MessageRef,
    pub message: Entry,
    /// Whether it only goes on with the letter of an earlier chunk.
    continues: bool,
}

impl Letter {
    /// For one that has been listed.
    pub(super) fn parse((id, entry): (MessageRef, Bytes)) -> Result<Letter> {
        Ok(Letter { id, message: Entry::parse(entry).map_err(Refusal::storage)?, continues: false })
    }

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
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LetterFilter {
    pub ids: Option<BTreeSet<MessageRef>>,
    pub key: Option<String>,
    pub reason: Option<Reason>,
    pub before: Option<Wall>,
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
            && self.replays_below.is_none_or(|below| describe::replays(&letter.message.metadata) < below)
    }
}

/// The letters that matched on one topic when a pass began. Later ones are not part of the pass,
/// so it ends even if what it replays dies again at once.
pub(super) struct Pass<'a> {
    holder: &'a TopicHandle,
    filter: &'a LetterFilter,
    left: PositionSet,
}

impl<'a> Pass<'a> {
    pub async fn begin(holder: &'a TopicHandle, origin: &Origin, filter: &'a LetterFilter) -> Pass<'a> {
        Pass { left: holder.inspect(|topic| topic.find_letters(&filter.query(origin))).await, holder, filter }
    }

    /// The letters in its next `count` entries that match; `None` at its end.
    pub async fn next(&mut self, count: usize) -> Result<Option<Vec<Letter>>> {
        let (services, bytes_max) = (&self.holder.services, self.holder.services.transfer_bytes_max());
        let held = self.holder.inspect(|topic| topic.letter_page(&self.left, count, bytes_max as u64)).await;
        if held.is_empty() {
            return Ok(None);
        }
        let payloads = services.read(&held.iter().map(|letter| letter.row.position).collect::<Vec<_>>()).await;
        let (mut letters, mut bytes) = (Vec::new(), 0);
        for (HeldLetter { row, open, continues }, payload) in held.into_iter().zip(payloads) {
            if bytes > bytes_max {
                break;
            }
            self.left.remove_through(row.position);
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
        letters.retain(|letter| self.filter.matches(letter));
        Ok(Some(letters))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CountLetters {
    pub origin: Origin,
}

impl TopicRequest for CountLetters {
    const NAME: &str = "CountLetters";
    const KIND: Kind = Kind::Read;
    type Reply = u64;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.letter_count(self.origin.owner())).await)
    }
}

/// When the first of those that match came.
#[derive(Clone, Serialize, Deserialize)]
pub struct OldestLetter {
    pub origin: Origin,
    pub filter: LetterFilter,
}

impl TopicRequest for OldestLetter {
    const NAME: &str = "OldestLetter";
    const KIND: Kind = Kind::Read;
    type Reply = Option<Wall>;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        let pass = Pass::begin(topic, &self.origin, &self.filter).await;
        Ok(topic.inspect(|topic| topic.first_birth(&pass.left)).await)
    }
}

/// About `limit` letters after `after`, in order of id. A chunked one shows its first chunk.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListLetters {
    pub origin: Origin,
    pub filter: LetterFilter,
    pub after: Option<MessageRef>,
    pub limit: usize,
}

impl TopicRequest for ListLetters {
    const NAME: &str = "ListLetters";
    const KIND: Kind = Kind::Read;
    type Reply = Vec<(MessageRef, Bytes)>;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        let (mut pass, after) = (Pass::begin(topic, &self.origin, &self.filter).await, self.after);
        if let Some(seen) = after.and_then(|after| after.0.previous()) {
            pass.left.remove_through(seen);
        }
        let (mut listed, mut bytes) = (Vec::new(), 0);
        while listed.len() < self.limit
            && bytes < LISTING_BYTES
            && let Some(letters) = pass.next(ENTRIES_PER_COMMIT.min(self.limit + 1)).await?
        {
            for Letter { id, message, .. } in
                letters.into_iter().filter(|letter| Some(letter.id) > after && !letter.continues)
            {
                bytes += listed_bytes(&message);
                listed.push((id, message.encode()));
            }
        }
        Ok(listed)
    }
}

/// The reply is how many that were.
#[derive(Clone, Serialize, Deserialize)]
pub struct DiscardLetters {
    pub origin: Origin,
    pub filter: LetterFilter,
}

impl TopicRequest for DiscardLetters {
    const NAME: &str = "DiscardLetters";
    const KIND: Kind = Kind::Change;
    type Reply = u64;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        let (filter, mut discarded) = (&self.filter, 0);
        if !filter.needs_payloads() {
            let query = LetterQuery { with_arriving: filter.takes_all(), ..filter.query(&self.origin) };
            return operations::discard_letters(topic, topic.inspect(|topic| topic.find_letters(&query)).await).await;
        }
        let mut pass = Pass::begin(topic, &self.origin, filter).await;
        while let Some(letters) = pass.next(ENTRIES_PER_COMMIT).await? {
            let ids: Vec<_> = letters.iter().map(|letter| letter.id).collect();
            discarded += operations::discard_named_letters(topic, &ids).await?;
            topic.services.store.room().await?;
        }
        Ok(discarded)
    }
}
