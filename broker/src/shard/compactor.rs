//! One compaction run: reading a topic to find the latest message of each key.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use cursor::{AckSet, Position, PositionSet};
use ledger::ReadError;
use xxhash_rust::xxh3::xxh3_128;

use super::blocking::off_the_workers;
use super::services::Services;
use crate::model::refusal::{Refusal, Result};
use crate::model::tags;
use crate::topic::{CompactionInput, Index, Row, Superseded};
use crate::wire::message::Entry;

/// A run takes about 64 bytes of memory for each key.
const KEYS_MAX: usize = 10_000_000;
const READ_ENTRIES: usize = 4096;
const READ_BYTES: u64 = 2 << 20;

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
        let mut position = row.position;
        if let Some(chunk) = entry.metadata.chunk() {
            let hash = tags::chunked_message(&row.tags).unwrap_or_default();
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

    fn read_all(
        &mut self,
        input: &CompactionInput,
        rows: &[Row],
        payloads: Vec<Result<Bytes, ReadError>>,
    ) -> Result<()> {
        for (row, payload) in rows.iter().zip(payloads) {
            match payload {
                Err(ReadError::Released) => {}
                payload => self.read(input, row, Entry::parse(payload?).map_err(Refusal::storage)?),
            }
        }
        if self.latest.len() + self.waiting.len() + self.keyless.len() > KEYS_MAX {
            return Err(Refusal::precondition(format!("the topic has more than {KEYS_MAX} keys")));
        }
        Ok(())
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
pub async fn find_superseded(services: &Services, input: CompactionInput) -> Result<Superseded> {
    let (mut survivors, mut from, input) = (Survivors::default(), Position::MIN, Arc::new(input));
    while let Some(next) = input.entries.iter_from(from).next() {
        services.load_index(next).await;
        let rows = (&services.index as &dyn Index).page(input.entries.iter_from(next), READ_ENTRIES, READ_BYTES);
        from = rows.last().map_or(next, |last| last.position).next();
        let payloads = services.read(&rows.iter().map(|row| row.position).collect::<Vec<_>>()).await;
        let input = input.clone();
        survivors = off_the_workers(move || survivors.read_all(&input, &rows, payloads).map(|()| survivors)).await?;
    }
    Ok(off_the_workers(move || survivors.into_superseded(&input)).await)
}
