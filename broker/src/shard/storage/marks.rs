//! The last entry of each other shard's outbox that a topic has stored. Any up to there is a repetition.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use cursor::Position;

use crate::model::ids::ShardId;
use crate::topic::Journaled;

#[derive(Default)]
pub struct TransferMarks(BTreeMap<ShardId, Position>);

impl TransferMarks {
    /// Marks that are lost to damage can cost a duplicate, and never a message.
    pub fn recover(journaled: Option<Journaled>) -> TransferMarks {
        let snapshot = journaled.and_then(|mut journaled| journaled.records.pop());
        let mut bytes = snapshot.as_deref().unwrap_or_default();
        let next = || {
            let source = ShardId(bytes.try_get_u8().ok()?);
            Some((source, Position::new(bytes.try_get_u64_le().ok()?, bytes.try_get_u32_le().ok()?)))
        };
        TransferMarks(std::iter::from_fn(next).collect())
    }

    pub fn get(&self, source: ShardId) -> Option<Position> {
        self.0.get(&source).copied()
    }

    /// Returns the journal's new snapshot.
    pub fn set(&mut self, source: ShardId, mark: Position) -> Vec<u8> {
        self.0.insert(source, mark);
        let mut snapshot = Vec::new();
        for (source, mark) in &self.0 {
            snapshot.put_u8(source.0);
            snapshot.put_u64_le(mark.ledger);
            snapshot.put_u32_le(mark.entry);
        }
        snapshot
    }
}
