//! One compaction run: reading a topic to find the latest message of each key.

use std::collections::{BTreeMap, HashMap};

use cursor::{AckSet, Position, PositionSet};
use ledger::{ReadError, Row, Store};
use xxhash_rust::xxh3::xxh3_128;

use crate::refusal::{Refusal, Result};
use crate::storage::{Entries, RowExt, tags};
use crate::topic::{CompactionInput, Superseded};
use crate::wire::message::Entry;

/// A run takes about 64 bytes of memory for each key.
const KEYS_MAX: usize = 10_000_000;
const READ_ENTRIES: usize = 4096;
const READ_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
struct Message {
    position: Position,
    index: u32,
    batch_size: u32,
}

/// The messages that nothing read so far supersedes.
#[derive(Default)]
struct Survivors {
    latest: HashMap<u128, Message>,
    /// By key, the messages after the latest that are not due. Each may yet be cancelled, so it
    /// supersedes nothing.
    waiting: HashMap<u128, Vec<Message>>,
    keyless: Vec<Message>,
    /// Batches that cannot be opened, and may hold any keys.
    closed_batches: PositionSet,
    /// By the hash of their message: the chunks of messages whose last chunk has not been read. Such a
    /// message may never be whole, so it supersedes nothing either.
    unfinished: HashMap<u64, Vec<Position>>,
    /// The chunks of each whole message, by its first.
    chunks: HashMap<Position, Vec<Position>>,
}

impl Survivors {
    fn read(&mut self, input: &CompactionInput, row: &Row, entry: Entry) {
        let mut position = row.at();
        if let Some(chunk) = entry.metadata.chunk() {
            let hash = *tags::same_message(row.tags[tags::CHUNK]).start();
            if chunk.index == 0 {
                self.unfinished.insert(hash, Vec::new());
            }
            let Some(chunks) = self.unfinished.get_mut(&hash) else { return };
            chunks.push(position);
            if !chunk.is_last {
                return;
            }
            position = chunks[0];
            self.chunks.insert(position, std::mem::take(chunks));
            self.unfinished.remove(&hash);
        }
        for (index, Entry { metadata, payload }) in entry.into_messages() {
            let message = Message { position, index: index.unwrap_or(0), batch_size: row.messages() };
            // An encrypted payload has a length even if the message has none.
            let is_empty = payload.is_empty() || metadata.null_value() || metadata.uncompressed_size == Some(0);
            match metadata.key.as_deref().map(xxh3_128) {
                _ if metadata.batch_size.is_some() => _ = self.closed_batches.insert(position),
                None if input.keeps_keyless => self.keyless.push(message),
                None => {}
                Some(key) if input.waiting.contains(position) => self.waiting.entry(key).or_default().push(message),
                Some(key) => {
                    self.waiting.remove(&key);
                    if is_empty {
                        self.latest.remove(&key);
                    } else {
                        self.latest.insert(key, message);
                    }
                }
            }
        }
    }

    fn count(&self) -> usize {
        self.latest.len() + self.waiting.len() + self.keyless.len()
    }

    fn into_superseded(self, input: &CompactionInput) -> Superseded {
        let mut messages = self.keyless;
        messages.extend(self.latest.into_values().chain(self.waiting.into_values().flatten()));
        messages.sort_unstable_by_key(|message| message.position);
        let (mut kept, mut batches) = (self.closed_batches, BTreeMap::new());
        kept.extend(self.unfinished.into_values().flatten());
        for of_entry in messages.chunk_by(|a, b| a.position == b.position) {
            let Message { position, batch_size, .. } = of_entry[0];
            kept.insert(position);
            kept.extend(self.chunks.get(&position).into_iter().flatten().copied());
            if of_entry.len() < batch_size as usize {
                let mut words = vec![0; batch_size.div_ceil(64) as usize];
                for message in of_entry {
                    words[message.index as usize / 64] |= 1 << (message.index % 64);
                }
                batches.insert(position, (batch_size, AckSet::from_words(words, batch_size)));
            }
        }
        Superseded { entries: input.entries.clone() - &kept, batches, horizon: input.horizon }
    }
}

/// A message without a key is superseded at once, and one without a payload deletes its key.
pub(super) async fn find_superseded(store: &Store, input: &CompactionInput) -> Result<Superseded> {
    let (mut survivors, mut from) = (Survivors::default(), Position::MIN);
    loop {
        let rows = store.page(input.entries.iter_from(from), READ_ENTRIES, READ_BYTES);
        let Some(last) = rows.last() else { return Ok(survivors.into_superseded(input)) };
        from = last.at().next();
        for (row, bytes) in rows.iter().zip(store.read(&rows).await) {
            match bytes {
                Err(ReadError::Released) => {}
                bytes => survivors.read(input, row, Entry::parse(bytes?).map_err(Refusal::storage)?),
            }
        }
        if survivors.count() > KEYS_MAX {
            return Err(Refusal::precondition(format!("the topic has more than {KEYS_MAX} keys")));
        }
        tokio::task::yield_now().await;
    }
}
