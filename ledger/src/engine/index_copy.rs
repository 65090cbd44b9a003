//! The second copy of an index, for a segment whose own bytes could not stand in for it.

use std::sync::Arc;

use super::files::Files;
use super::headers::Headers;
use crate::Error;

use crate::format::manifest::SegmentKind;
use crate::format::{FileName, Header, index};

use crate::layout::Segment;
use crate::shared::Shared;

/// Whether it is cold or has holes, and was left without a copy by format 1, a full disk or a crash.
pub(super) fn is_owed(segment: &Segment, segment_bytes: u64) -> bool {
    let is_needed = match segment.record.kind {
        SegmentKind::Cold => true,
        SegmentKind::Sealed => segment.data_bytes < segment_bytes,
        SegmentKind::Open | SegmentKind::Unindexed => false,
    };
    is_needed && segment.index_copy_bytes == 0 && !segment.is_dead()
}

/// Returns `false` if the disk is full, or the index is not there to be copied.
pub(super) async fn write(
    shared: &Arc<Shared>,
    files: &Files,
    headers: &Headers,
    segment: Segment,
) -> Result<bool, Error> {
    let (header, indexes) = (Header { salt: segment.record.salt, ..headers.of(segment.id()) }, shared.clone());
    let encode = move || Some(index::encode_copy(&header, &indexes.indexes.get(segment.record).ok()?.index_bytes()?));
    let (file, Some(copy)) = (FileName::IndexCopy(segment.id()), files.compute(encode).await?) else {
        return Ok(false);
    };
    let Some(bytes) = files.put_whole(file, copy).await? else { return Ok(false) };
    if shared.layout.segment(segment.id()).is_none() {
        return files.remove(file).await.map(|()| false);
    }
    shared.layout.write().resize_segment(segment.id(), |segment| segment.index_copy_bytes = bytes);
    files.sync_directory().await.map(|()| true)
}
