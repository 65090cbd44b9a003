//! Looking at a store's files, for tools.

use std::io::Read;
use std::path::Path;

use crate::format::manifest::SegmentKind;
use crate::format::{FileName, HEADER_BYTES, Header};
use crate::{Damage, Error, Position, ReadError, Size, Store};

/// The format version that this release writes.
pub const FORMAT_VERSION: u32 = crate::format::VERSION;

/// One segment and its index.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// The segment's file.
    pub file: String,
    /// `open`, `sealed` or `cold`.
    pub state: &'static str,
    /// The space that it takes with its index.
    pub disk_bytes: u64,
    /// Its entries that are not released.
    pub live: Size,
    /// The first and the last position of each ledger's part in it.
    pub extents: Vec<(Position, Position)>,
}

/// Lists the segments in the order in which they were begun.
pub fn segments(store: &Store) -> Vec<SegmentInfo> {
    let layout = store.shared().layout.read();
    let describe = |segment: &crate::layout::Segment| SegmentInfo {
        file: segment.file().to_string(),
        state: match segment.record.kind {
            SegmentKind::Open => "open",
            SegmentKind::Sealed => "sealed",
            SegmentKind::Cold => "cold",
        },
        disk_bytes: segment.disk_bytes(),
        live: segment.live,
        extents: layout
            .extents_in(segment.record.id)
            .map(|extent| (extent.first, Position { entry: extent.last, ..extent.first }))
            .collect(),
    };
    layout.segments.values().map(describe).collect()
}

/// Reads every live entry of a segment and returns the ones that are damaged.
pub async fn verify(store: &Store, segment: &SegmentInfo) -> Result<Vec<(Position, Damage)>, Error> {
    let all = |&(first, last): &(Position, Position)| {
        (first.entry..=last.entry).map(move |entry| Position { entry, ..first })
    };
    let rows = store.rows(segment.extents.iter().flat_map(all));
    let mut damaged = Vec::new();
    for (row, result) in rows.iter().zip(store.read(&rows).await) {
        match result {
            Err(ReadError::Corrupt(damage)) => damaged.push((row.position, damage)),
            Err(ReadError::Unavailable(error)) => return Err(error),
            Ok(_) | Err(ReadError::Released) => {}
        }
    }
    Ok(damaged)
}

/// Checks the header of one file in a data directory. `Ok(false)` if its name is not a store's.
pub fn check_header(path: &Path) -> Result<bool, Error> {
    let Some(file) = path.file_name().and_then(|name| FileName::parse(name.to_str()?)) else { return Ok(false) };
    let mut header = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(HEADER_BYTES as u64).read_to_end(&mut header));
    read.map_err(|cause| Error::io(format!("read {file}"), cause))?;
    Header::decode(file, &header).map(|_| true)
}
