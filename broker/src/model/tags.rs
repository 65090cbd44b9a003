//! What the broker notes about each message entry, so that no policy has to read a payload.
//! The numbers are stored. 0 means absent.

use std::ops::RangeInclusive;

use ledger::{Tag, Tags};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::message::Description;
use super::name::TopicName;
use super::time::Wall;

/// How many messages the entry holds. A chunked message counts in its first chunk.
pub const MESSAGES: Tag = Tag::WEIGHT;
/// When the broker stored it. Within a topic it decreases only where the clock was set back.
pub const STORED: Tag = Tag::new(1);
/// When the producer says that it published it.
pub const PUBLISHED: Tag = Tag::new(2);
/// When it is to be delivered, if that was still ahead when it was stored.
pub const DUE: Tag = Tag::new(3);
/// When its own TTL ends.
pub const EXPIRES: Tag = Tag::new(4);
/// Its Key_Shared slot, plus one.
pub const SLOT: Tag = Tag::new(5);
/// A hash of the key of a delayed message.
pub const SCHEDULED_KEY: Tag = Tag::new(6);
/// A hash of the chunked message that it is part of, above [`MIDDLE_CHUNK`] and the chunk's index.
pub const CHUNK: Tag = Tag::new(7);
/// A hash of the name of the only subscription that it is for.
pub const AUDIENCE: Tag = Tag::new(8);
/// A hash of the topic and subscription whose dead letter it is.
pub const LETTER: Tag = Tag::new(9);
/// How often that dead letter has been replayed before, plus one.
pub const REPLAYS: Tag = Tag::new(10);
/// 1 for a batch, even of one message.
pub const BATCH: Tag = Tag::new(11);

pub const SORTED: [Tag; 6] = [DUE, EXPIRES, SCHEDULED_KEY, CHUNK, AUDIENCE, LETTER];
pub const ANY: RangeInclusive<u64> = 1..=u64::MAX;

const CHUNK_INDEX_MASK: u64 = (1 << 20) - 1;
/// Set on a chunk that is neither the first nor the last.
const MIDDLE_CHUNK: u64 = 1 << 19;

/// The tags that follow from an entry itself. `stored` is at or after `now`.
pub fn describe(entry: &Description, now: Wall, stored: Wall) -> Tags {
    let mut tags = Tags::default();
    tags[MESSAGES] = entry.messages().into();
    tags[STORED] = stored.0;
    tags[PUBLISHED] = entry.publish_time.0;
    tags[BATCH] = entry.batch_size.is_some().into();
    tags[SLOT] = entry.slot.map_or(0, |slot| u64::from(slot) + 1);
    if entry.deliver_at > now {
        tags[DUE] = entry.deliver_at.0;
        tags[SCHEDULED_KEY] = entry.key_hash;
    }
    if let Some(ttl) = entry.own_ttl_ms {
        tags[EXPIRES] = stored.0.max(tags[DUE]).saturating_add(ttl);
    }
    if let Some(chunk) = entry.chunk {
        tags[CHUNK] = (chunk.message | 1 << 63) & !CHUNK_INDEX_MASK | u64::from(chunk.index);
        if chunk.index > 0 && !chunk.is_last {
            tags[CHUNK] |= MIDDLE_CHUNK;
        }
        tags[MESSAGES] = (chunk.index == 0).into();
    }
    tags
}

/// Marks an entry as a dead letter of `owner`.
pub fn mark_letter(tags: &mut Tags, entry: &Description, owner: u64) {
    tags[LETTER] = owner;
    tags[REPLAYS] = u64::from(entry.replays) + 1;
    // A dead letter is held, whatever TTL the message had.
    tags[EXPIRES] = 0;
}

/// Pulsar's slot for a key, which sticky consumers compute for themselves.
pub fn slot(mut key: &[u8]) -> u16 {
    murmur3::murmur3_32(&mut key, 0).unwrap_or(0) as u16
}

pub fn hash(bytes: &[u8]) -> u64 {
    xxh3_64(bytes).max(1)
}

pub fn letter_owner(topic: &TopicName, subscription: &str) -> u64 {
    xxh3_64_with_seed(subscription.as_bytes(), hash(topic.parent().to_string().as_bytes())).max(1)
}

/// What all chunks of one message have in common. `None` for an entry that is no chunk.
pub fn chunked_message(tags: &Tags) -> Option<u64> {
    (tags[CHUNK] != 0).then(|| tags[CHUNK] & !CHUNK_INDEX_MASK)
}

pub fn is_later_chunk(tags: &Tags) -> bool {
    tags[CHUNK] & CHUNK_INDEX_MASK != 0
}

pub fn is_last_chunk(tags: &Tags) -> bool {
    is_later_chunk(tags) && tags[CHUNK] & MIDDLE_CHUNK == 0
}
