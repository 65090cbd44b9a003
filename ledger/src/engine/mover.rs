//! Moving the live entries of some extents into one new cold segment.
//!
//! The data is synced, then its index, then their names. Only then does the layout change, and the
//! old bytes are freed after the one manifest record that says so.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use roaring::RoaringBitmap;

use super::files::Files;
use super::headers::Headers;
use super::reads::READ_COST_MIN;
use super::space::Space;
use crate::format::cold::ColdBuilder;
use crate::format::index::{self, IndexBuilder, OpenTable, Table};
use crate::format::manifest::{ExtentRecord, SegmentKind, SegmentRecord};
use crate::format::{FileName, Header};
use crate::layout::{Extent, Segment, cost};
use crate::shared::Shared;
use crate::{Error, Owner, Position, ReadError, Row, Size, Tag, Tags};

/// Survivors are read in rounds of this many, to keep each stretch of work short.
const ROWS_PER_READ: usize = 2048;
const DOWNLOAD_STEP_BYTES: usize = 4 << 20;

struct Survivor {
    position: Position,
    tags: Tags,
    payload: Bytes,
}

/// Neighbouring extents of one ledger that become a single extent.
struct Merge {
    owner: Owner,
    first: Position,
    last: Position,
}

/// How many of `rows`, which are in the order of their files, are worth a step of this size.
fn rows_for(step_bytes: usize, rows: &[Row]) -> usize {
    let (mut bytes, mut end) = (0, 0);
    let fits = |row: &&Row| {
        let span = row.source.place.map_or(0..0, |place| place.span());
        // A gap is read over, or costs another read.
        bytes +=
            span.end.abs_diff(std::mem::replace(&mut end, span.end)).min(span.end - span.start + READ_COST_MIN as u64);
        bytes <= step_bytes as u64
    };
    rows.iter().take(ROWS_PER_READ).take_while(fits).count().max(1)
}

/// A cold segment that has yet to be written.
struct Built {
    data: Vec<u8>,
    index: Vec<u8>,
    index_copy: Vec<u8>,
    extents: Vec<ExtentRecord>,
}

pub(super) enum Moved {
    /// All but the extents that have an unreadable entry.
    Done {
        staying: Vec<Extent>,
    },
    DiskIsFull,
}

pub(super) struct Mover {
    pub shared: Arc<Shared>,
    pub files: Rc<Files>,
    pub headers: Rc<Headers>,
    pub space: Rc<Space>,
}

impl Mover {
    /// `extents` lie in sealed segments.
    pub async fn move_extents(&self, mut extents: Vec<Extent>) -> Result<Moved, Error> {
        extents.sort_unstable_by_key(|extent| extent.first);
        let (survivors, unreadable) = self.read_survivors(extents.clone()).await?;
        let is_unreadable = |extent: &Extent| unreadable.range(extent.first..=extent.last_position()).next().is_some();
        let (staying, moving): (Vec<_>, Vec<_>) = extents.into_iter().partition(is_unreadable);
        let merges = self.plan_merges(&moving);
        if merges.is_empty() {
            return Ok(Moved::Done { staying });
        }

        let (header, sorted_tags) = (self.headers.of_new_segment(), self.shared.options.sorted_tag_bits());
        let Built { data, index, index_copy, extents } =
            self.files.compute(move || build(&header, sorted_tags, survivors, merges)).await?;
        let mut size = Size::default();
        for extent in &extents {
            size += extent.counted;
        }
        let id = header.segment;
        let record = SegmentRecord { id, kind: SegmentKind::Cold, salt: header.salt, original_cost: cost(size) };
        let mut segment = Segment::new(record, data.len() as u64);
        let write = async {
            self.files.create(segment.file(), segment.data_bytes).await?;
            self.files.write(segment.file(), 0, &data).await?;
            segment.index_bytes = self.files.put(FileName::Index(id), index).await?;
            segment.index_copy_bytes = self.files.put(FileName::IndexCopy(id), index_copy).await?;
            self.files.sync_directory().await
        };
        match write.await {
            Err(error) if error.is_disk_full() => {
                for file in [FileName::Cold(id), FileName::Index(id), FileName::IndexCopy(id)] {
                    self.files.remove(file).await?;
                }
                self.space.give_up_some().await?;
                return Ok(Moved::DiskIsFull);
            }
            written => written?,
        }
        self.shared.layout.write().insert_segment(segment);
        for extent in extents {
            self.shared.layout.write().replace_with(extent);
        }
        self.shared.meters.moved_bytes.fetch_add(size.bytes, Relaxed);
        Ok(Moved::Done { staying })
    }

    /// Also returns the entries that cannot be read.
    async fn read_survivors(&self, extents: Vec<Extent>) -> Result<(Vec<Survivor>, BTreeSet<Position>), Error> {
        let shared = self.shared.clone();
        let in_order_of_files = move || {
            let mut rows: Vec<Row> = extents.iter().flat_map(|extent| shared.live_rows(extent)).collect();
            rows.sort_by_cached_key(|row| (row.source.file, row.source.place.map(|place| place.offset)));
            rows
        };
        let rows = self.files.compute(in_order_of_files).await?;
        let (mut survivors, mut unreadable) = (Vec::with_capacity(rows.len()), BTreeSet::new());
        let mut rest = &rows[..];
        while !rest.is_empty() {
            // A download must not keep other work from its turn on the disk.
            let step = if self.shared.is_only_in_bucket(rest[0].source.file) {
                None
            } else {
                Some(self.files.pace.step().await)
            };
            let count = rows_for(step.as_ref().map_or(DOWNLOAD_STEP_BYTES, |step| step.bytes), rest);
            let (rows, mut is_away) = (rest.split_off(..count).expect("it has so many"), false);
            for (row, payload) in rows.iter().zip(self.shared.read(rows).await) {
                is_away |= matches!(payload, Err(ReadError::Unavailable(_)));
                match payload {
                    Ok(payload) => survivors.push(Survivor { position: row.position, tags: row.tags, payload }),
                    Err(ReadError::Released) => {}
                    Err(_) => _ = unreadable.insert(row.position),
                }
            }
            drop(step);
            if is_away {
                unreadable.extend(std::mem::take(&mut rest).iter().map(|row| row.position));
            }
            tokio::task::yield_now().await;
        }
        Ok((survivors, unreadable))
    }

    /// `moving` is in order. Those that have died meanwhile are left out.
    fn plan_merges(&self, moving: &[Extent]) -> Vec<Merge> {
        let mut merges: Vec<Merge> = Vec::new();
        for extent in moving {
            let (layout, first, last) = (self.shared.layout.read(), extent.first, extent.last_position());
            let Some(owner) = layout.extent(first).and(layout.owner(first.ledger)) else { continue };
            let is_followed_by_it = |merge: &&mut Merge| {
                let next = layout.extent_from(Position { entry: merge.last.entry + 1, ..merge.last });
                next.is_some_and(|next| next.first == first)
            };
            match merges.last_mut().filter(is_followed_by_it) {
                Some(merge) => merge.last = last,
                None => merges.push(Merge { owner, first, last }),
            }
        }
        merges
    }
}

fn build(header: &Header, sorted_tags: u16, mut survivors: Vec<Survivor>, merges: Vec<Merge>) -> Built {
    survivors.sort_by_cached_key(|survivor| survivor.position);
    let survivors_of = |merge: &Merge| {
        let start = survivors.partition_point(|survivor| survivor.position < merge.first);
        &survivors[start..survivors.partition_point(|survivor| survivor.position <= merge.last)]
    };
    let mut size = Size::default();
    for survivor in &survivors {
        size += Size::of_entry(survivor.payload.len() as u64, 0);
    }
    let mut cold = ColdBuilder::new(header, size);
    for survivor in merges.iter().flat_map(survivors_of) {
        cold.push(survivor.position, &survivor.payload);
    }
    let (data, places) = cold.finish();

    let (mut index, mut places, mut extents) = (IndexBuilder::new(header, sorted_tags), places.into_iter(), Vec::new());
    for merge in &merges {
        let (survivors, mut table) = (survivors_of(merge), OpenTable::default());
        assert!(!survivors.is_empty(), "an extent that is still live had survivors when it was read");

        let (mut counted, mut dead) = (Size::default(), RoaringBitmap::new());
        for (survivor, place) in survivors.iter().zip(&mut places) {
            table.push(survivor.position.entry, place, &survivor.tags);
            counted += Size::of_entry(survivor.payload.len() as u64, survivor.tags[Tag::WEIGHT]);
        }
        dead.insert_range(merge.first.entry..=merge.last.entry);
        dead -= survivors.iter().map(|survivor| survivor.position.entry).collect::<RoaringBitmap>();
        extents.push(ExtentRecord {
            first: merge.first,
            last: merge.last.entry,
            owner: merge.owner,
            segment: header.segment,
            table_offset: index.add(&table),
            tags_used: table.tags_used(),
            counted,
            dead,
            unmeasured: RoaringBitmap::new(),
        });
    }
    let index = index.finish();
    Built { data, index_copy: index::encode_copy(header, &index), index, extents }
}
