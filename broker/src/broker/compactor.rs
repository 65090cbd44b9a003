//! One compaction run: reading a topic to find the latest message of each key.

use std::collections::HashMap;

use cursor::{AckSet, Position, PositionSet};
use ledger::{ReadError, Store};
use xxhash_rust::xxh3::xxh3_128;

use crate::refusal::{Refusal, Result};
use crate::storage::{Entries, RowExt, tags};
use crate::topic::Superseded;
use crate::wire::message::Entry;

/// A run takes about 64 bytes of memory for each key.
const KEYS_MAX: usize = 10_000_000;
const READ_ENTRIES: usize = 4096;
const READ_BYTES: u64 = 4 << 20;

/// A key's latest message.
struct Latest {
    position: Position,
    index: u32,
    batch_size: u32,
}

/// A message without a key is superseded at once, and one without a payload deletes its key. An
/// entry that cannot be opened, and may hold any keys, is kept.
pub(super) async fn find_superseded(store: &Store, input: &PositionSet, horizon: Position) -> Result<Superseded> {
    let (mut latest, mut kept) = (HashMap::<u128, Latest>::new(), PositionSet::default());
    let (mut later_chunks, mut first_chunks) = (Vec::new(), HashMap::new());
    let mut from = Position::MIN;
    loop {
        let rows = store.page(input.iter_from(from), READ_ENTRIES, READ_BYTES);
        let Some(last) = rows.last() else { break };
        from = last.at().next();
        for (row, bytes) in rows.iter().zip(store.read(&rows).await) {
            let (position, message) = (row.at(), *tags::same_message(row.tags[tags::CHUNK]).start());
            let entry = match bytes {
                Err(ReadError::Released) => continue,
                bytes => Entry::parse(bytes?).map_err(Refusal::storage)?,
            };
            if tags::is_later_chunk(&row.tags) {
                later_chunks.extend(first_chunks.get(&message).map(|&first| (position, first)));
                continue;
            }
            if entry.metadata.chunk().is_some() {
                first_chunks.insert(message, position);
            }
            for (index, Entry { metadata, payload }) in entry.into_messages() {
                let Some(key) = metadata.key.as_deref().filter(|_| metadata.batch_size.is_none()).map(xxh3_128) else {
                    kept.extend(metadata.batch_size.map(|_| position));
                    continue;
                };
                if payload.is_empty() || metadata.null_value() {
                    latest.remove(&key);
                } else {
                    latest.insert(key, Latest { position, index: index.unwrap_or(0), batch_size: row.messages() });
                }
            }
        }
        if latest.len() > KEYS_MAX {
            return Err(Refusal::precondition(format!("the topic has more than {KEYS_MAX} keys")));
        }
        tokio::task::yield_now().await;
    }

    let mut latest: Vec<Latest> = latest.into_values().collect();
    latest.sort_unstable_by_key(|message| message.position);
    let mut found = Superseded { horizon, ..Superseded::default() };
    for messages in latest.chunk_by(|a, b| a.position == b.position) {
        let Latest { position, batch_size, .. } = messages[0];
        kept.insert(position);
        if messages.len() < batch_size as usize {
            let mut words = vec![0; batch_size.div_ceil(64) as usize];
            messages.iter().for_each(|message| words[message.index as usize / 64] |= 1 << (message.index % 64));
            found.batches.insert(position, (batch_size, AckSet::from_words(words, batch_size)));
        }
    }
    let kept_chunks: Vec<Position> =
        later_chunks.into_iter().filter(|&(_, first)| kept.contains(first)).map(|(chunk, _)| chunk).collect();
    kept.extend(kept_chunks);
    found.entries = input.clone() - &kept;
    Ok(found)
}
