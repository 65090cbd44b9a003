//! The single writer of a chain of ledgers.

use bytes::Bytes;

use crate::{Batch, Error, Owner, Position, Store, Tags};

/// When a ledger is closed and the next one begun: as soon as any limit is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rollover {
    /// The most entries in one ledger.
    pub entries: u32,
    /// The most payload bytes in one ledger, unless its only entry is larger.
    pub bytes: u64,
    /// The longest that a ledger takes entries.
    pub age_ms: u64,
}

impl Default for Rollover {
    fn default() -> Rollover {
        Rollover { entries: 50_000, bytes: 2 << 30, age_ms: 4 * 3_600_000 }
    }
}

#[derive(Debug)]
struct OpenLedger {
    next: Position,
    bytes: u64,
    opened_ms: u64,
}

/// Appends to one owner's ledgers. Only the `Log` that began a ledger can add to it, so dropping
/// the `Log`, or a restart, closes the ledger for good.
#[derive(Debug)]
pub struct Log {
    store: Store,
    owner: Owner,
    rollover: Rollover,
    open: Option<OpenLedger>,
}

impl Log {
    /// Writes nothing: the first append begins a ledger.
    pub fn new(store: &Store, owner: Owner, rollover: Rollover) -> Log {
        Log { store: store.clone(), owner, rollover, open: None }
    }

    /// Adds an entry to `batch` and returns the position that it will have. `now_ms` is any
    /// clock's time, for [`Rollover::age_ms`].
    pub fn append(&mut self, batch: &mut Batch, tags: Tags, payload: Bytes, now_ms: u64) -> Result<Position, Error> {
        let limit = self.store.batch_bytes_max();
        if batch.bytes() + Batch::entry_bytes(payload.len()) > limit {
            return Err(Error::TooLarge { limit });
        }
        let (length, rollover) = (payload.len() as u64, self.rollover);
        self.open.take_if(|open| {
            open.next.entry >= rollover.entries
                || open.bytes + length > rollover.bytes
                || now_ms.saturating_sub(open.opened_ms) >= rollover.age_ms
        });
        let open = self.open.get_or_insert_with(|| OpenLedger {
            next: Position { ledger: self.store.new_ledger(), entry: 0 },
            bytes: 0,
            opened_ms: now_ms,
        });
        let position = open.next;
        open.next.entry += 1;
        open.bytes += length;
        batch.push(position, self.owner, &tags, payload);
        Ok(position)
    }

    /// Closes the open ledger. The next append begins a new one.
    pub fn roll(&mut self) {
        self.open = None;
    }

    /// The position that the next append gets if the open ledger has room for it.
    pub fn next_position(&self) -> Option<Position> {
        self.open.as_ref().map(|open| open.next)
    }
}
