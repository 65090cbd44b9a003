//! Chunked dead letters arrive and are replayed a few chunks at a time, yet must show and go whole.

use std::collections::HashMap;

use cursor::PositionSet;

use crate::model::tags;
use crate::topic::context::Row;

/// What some held chunks are, besides whole letters.
#[derive(Default)]
pub struct Survey {
    /// The chunks of letters whose last chunk is still to come. These do not show yet.
    pub arriving: PositionSet,
    /// The chunks of letters that began to arrive again before they were whole.
    pub abandoned: PositionSet,
    /// Where a letter has lost its start, the first chunk that is left.
    pub rests: PositionSet,
}

/// `chunks` are in order of position, and include all that are held of their messages.
pub fn survey(chunks: impl Iterator<Item = Row>) -> Survey {
    let (mut survey, mut unfinished) = (Survey::default(), HashMap::<u64, PositionSet>::new());
    for row in chunks {
        let Some(message) = tags::chunked_message(&row.tags) else { continue };
        if !tags::is_later_chunk(&row.tags) {
            survey.abandoned |= &unfinished.remove(&message).unwrap_or_default();
        } else if !unfinished.contains_key(&message) {
            survey.rests.insert(row.position);
        }
        if tags::is_last_chunk(&row.tags) {
            unfinished.remove(&message);
        } else {
            unfinished.entry(message).or_default().insert(row.position);
        }
    }
    for chunks in unfinished.values() {
        survey.arriving |= chunks;
    }
    survey
}
