//! What is known of one segment without reading it.

use tokio::time::Instant;

use crate::format::FileName;
use crate::format::manifest::{SegmentKind, SegmentRecord};
use crate::{Size, types::SegmentId};

/// What an entry is taken to need on disk beside its payload: a checksum and an index row.
const ENTRY_COST: u64 = 24;

pub(crate) fn cost(size: Size) -> u64 {
    size.bytes + size.entries * ENTRY_COST
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub record: SegmentRecord,
    /// The sum of what its extents count.
    pub live: Size,
    pub extents: u64,
    pub data_bytes: u64,
    pub index_bytes: u64,
    pub index_copy_bytes: u64,
    /// The manifest durably knows it as sealed and no move out of it is unrecorded, so recovery
    /// will not look at its dead bytes.
    pub settled: bool,
    /// When it was last given entries, or else when the store was opened.
    pub written: Instant,
}

impl Segment {
    pub fn new(record: SegmentRecord, data_bytes: u64) -> Segment {
        Segment {
            record,
            live: Size::default(),
            extents: 0,
            data_bytes,
            index_bytes: 0,
            index_copy_bytes: 0,
            settled: false,
            written: Instant::now(),
        }
    }

    pub fn id(&self) -> SegmentId {
        self.record.id
    }

    pub fn file(&self) -> FileName {
        self.record.file()
    }

    /// Whether its file is in the data directory, and not only in the bucket.
    pub fn is_local(&self) -> bool {
        self.data_bytes > 0
    }

    pub fn disk_bytes(&self) -> u64 {
        self.data_bytes + self.index_bytes + self.index_copy_bytes
    }

    pub fn is_open(&self) -> bool {
        self.record.kind == SegmentKind::Open
    }

    pub fn is_dead(&self) -> bool {
        !self.is_open() && self.extents == 0
    }
}
