//! Moving the survivors of whole segments into one cold segment.
//!
//! The data is synced, then its index, then both names. Only then does the layout change, and the
//! old segments are freed after the one manifest record that says so.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use roaring::RoaringBitmap;

use super::Engine;
use crate::disk::Change;
use crate::format::cold::ColdBuilder;
use crate::format::index::{IndexBuilder, OpenTable, Table};
use crate::format::manifest::{SegmentKind, SegmentRecord};
use crate::format::{BLOCK, FileName, Header};
use crate::layout::{Extent, Rows, Segment, cost};
use crate::types::SegmentId;
use crate::{Error, Position, ReadError, Row, Size, Tags};

/// Survivors are read in rounds of about this many rows, to bound the rows held at once.
const ROWS_PER_READ: usize = 2048;

struct Survivor {
    position: Position,
    tags: Tags,
    payload: Bytes,
}

/// Neighbouring extents of one ledger that become a single extent.
struct Merge {
    sources: Vec<Position>,
    last: Position,
    survivors: Range<usize>,
    table_offset: u32,
    tags_used: u16,
}

impl Engine {
    /// Returns the segments that had to stay: one with an unreadable entry, or all on a full disk.
    pub(super) async fn move_survivors(&self, sources: &[SegmentId]) -> Result<Vec<SegmentId>, Error> {
        let (mut survivors, mut moving, mut staying) = (Vec::new(), Vec::new(), Vec::new());
        for &id in sources {
            match self.read_survivors(self.live_rows(id).await?).await {
                Some(read) => {
                    survivors.extend(read);
                    moving.push(id);
                }
                None => staying.push(id),
            }
        }
        survivors.sort_unstable_by_key(|survivor| survivor.position);
        let merges = self.plan_merges(&moving, &survivors);
        if merges.is_empty() {
            return Ok(staying);
        }
        let mut size = Size::default();
        survivors.iter().for_each(|survivor| size += Size::of_entry(survivor.payload.len() as u64, 0));

        let (header, sorted_tags) = (self.new_segment_header(), self.sorted_tags());
        let (data, index, merges) = self.compute(move || build(&header, sorted_tags, &survivors, merges)).await?;
        let (data_file, index_file) = (FileName::Cold(header.segment), FileName::Index(header.segment));
        let record =
            SegmentRecord { id: header.segment, kind: SegmentKind::Cold, salt: header.salt, original_cost: cost(size) };
        let mut segment = Segment::new(record, data.len() as u64);
        segment.index_bytes = index.len().next_multiple_of(BLOCK) as u64;
        let write = async {
            self.change(Change::Create(data_file.to_string(), data.len() as u64)).await?;
            self.write(data_file, 0, &data).await?;
            self.change(Change::Put(index_file.to_string(), index)).await?;
            self.change(Change::SyncDirectory).await
        };
        match write.await {
            Err(error) if error.is_disk_full() => {
                self.space.borrow_mut().trash.extend([(data_file, 0), (index_file, 0)]);
                return Ok(sources.to_vec());
            }
            written => written?,
        }
        self.switch_to(segment, &moving, merges);
        self.shared.meters.moved_bytes.fetch_add(size.bytes, Relaxed);
        self.upkeep_due.notify_one();
        Ok(staying)
    }

    async fn read_survivors(&self, rows: Vec<Row>) -> Option<Vec<Survivor>> {
        if rows.iter().any(|row| row.source.place.is_none()) {
            return None;
        }
        let mut survivors = Vec::with_capacity(rows.len());
        for rows in rows.chunks(ROWS_PER_READ) {
            for (row, payload) in rows.iter().zip(self.shared.read(rows).await) {
                match payload {
                    Ok(payload) => survivors.push(Survivor { position: row.position, tags: row.tags, payload }),
                    Err(ReadError::Released) => {}
                    Err(_) => return None,
                }
            }
        }
        Some(survivors)
    }

    fn plan_merges(&self, moving: &[SegmentId], survivors: &[Survivor]) -> Vec<Merge> {
        let layout = self.shared.layout.read();
        let mut extents: Vec<&Extent> = moving.iter().flat_map(|&id| layout.extents_in(id)).collect();
        extents.sort_unstable_by_key(|extent| extent.first);
        let mut merges: Vec<Merge> = Vec::new();
        for extent in extents {
            let last = Position { entry: extent.last, ..extent.first };
            let start = survivors.partition_point(|survivor| survivor.position < extent.first);
            let end = survivors.partition_point(|survivor| survivor.position <= last);
            let previous = layout.extents.range(..extent.first).next_back().map(|(first, _)| first);
            match merges.last_mut().filter(|merge| merge.last.ledger == last.ledger && merge.sources.last() == previous)
            {
                Some(merge) => {
                    merge.sources.push(extent.first);
                    (merge.last, merge.survivors.end) = (last, end);
                }
                None => merges.push(Merge {
                    sources: vec![extent.first],
                    last,
                    survivors: start..end,
                    table_offset: 0,
                    tags_used: 0,
                }),
            }
        }
        merges
    }

    /// Points the extents at their new home. What was released during the move stays released.
    fn switch_to(&self, segment: Segment, sources: &[SegmentId], merges: Vec<Merge>) {
        let (mut layout, id) = (self.shared.layout.write(), segment.record.id);
        layout.insert_segment(segment);
        for merge in merges {
            let old: Vec<Extent> = merge.sources.iter().filter_map(|&first| layout.remove_extent(first)).collect();
            let Some(&Extent { first, owner, .. }) = old.first() else { continue };
            let (mut live, mut dead) = (Size::default(), RoaringBitmap::new());
            dead.insert_range(first.entry..=merge.last.entry);
            for extent in &old {
                live += extent.live;
                dead -= extent.live_entries();
            }
            dead.optimize();
            let (last, tags_used, rows) = (merge.last.entry, merge.tags_used, Rows::Sealed(merge.table_offset));
            layout.insert_extent(Extent { first, last, owner, segment: id, live, dead, tags_used, rows });
        }
        for &source in sources {
            layout.segments.entry(source).and_modify(|segment| segment.settled = false);
        }
    }
}

fn build(
    header: &Header,
    sorted_tags: u16,
    survivors: &[Survivor],
    mut merges: Vec<Merge>,
) -> (Vec<u8>, Vec<u8>, Vec<Merge>) {
    let mut cold = ColdBuilder::new(header);
    survivors.iter().for_each(|survivor| cold.push(survivor.position, &survivor.payload));
    let (data, places) = cold.finish();
    let mut index = IndexBuilder::new(header, sorted_tags);
    for merge in &mut merges {
        let mut table = OpenTable::default();
        for at in merge.survivors.clone() {
            table.push(survivors[at].position.entry, places[at], &survivors[at].tags);
        }
        assert!(table.len() > 0, "an extent that is still live had survivors when it was read");
        (merge.table_offset, merge.tags_used) = (index.add(&table), table.tags_used());
    }
    (data, index.finish(), merges)
}
