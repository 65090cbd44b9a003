//! Positions and sets as bytes: little-endian integers and portable roaring bitmaps.

use bytes::{Buf, BufMut, TryGetError};
use roaring::RoaringBitmap;

use crate::{Position, PositionSet};

/// Bytes that this crate did not write, or that a later release of it wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unreadable cursor record")]
pub struct DecodeError;

impl From<TryGetError> for DecodeError {
    fn from(_: TryGetError) -> DecodeError {
        DecodeError
    }
}

impl Position {
    /// Appends the position's 12 bytes.
    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_u64_le(self.ledger);
        out.put_u32_le(self.entry);
    }

    /// Takes a position off the front of `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Result<Position, DecodeError> {
        Ok(Position::new(bytes.try_get_u64_le()?, bytes.try_get_u32_le()?))
    }
}

impl PositionSet {
    /// Appends the set's bytes. [Optimize](PositionSet::optimize) it first.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32_le(self.ledgers().len() as u32);
        for (ledger, entries) in self.ledgers() {
            out.put_u64_le(ledger);
            entries.serialize_into(&mut *out).expect("a Vec takes every write");
        }
    }

    /// Takes a set off the front of `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Result<PositionSet, DecodeError> {
        let mut set = PositionSet::default();
        for _ in 0..bytes.try_get_u32_le()? {
            let ledger = bytes.try_get_u64_le()?;
            set.insert_ledger(ledger, RoaringBitmap::deserialize_from(&mut *bytes).map_err(|_| DecodeError)?);
        }
        Ok(set)
    }
}
