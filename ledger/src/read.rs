//! Reading payloads: from the tail cache, else by as few direct reads as cover them, else from the bucket.
//!
//! Readers pin nothing. A segment may be reused or punched under a read; the entry's checksum
//! then fails, and the entry is looked up again to tell a move or a release from damage.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;

use crate::disk::is_unreadable;
use crate::format::{self, BLOCK, ENTRY_CHECKSUM_BYTES, FileName, cold};

use crate::query::Source;
use crate::remote::Remote;
use crate::shared::{ReadJob, Shared};
use crate::traffic::Load;
use crate::types::Place;
use crate::{Damage, Error, Position, ReadError, Row, Store};

/// Reading across a gap this small is cheaper than a second read.
const GAP_BYTES_MAX: u64 = 32 << 10;
/// One huge page.
const READ_BYTES_MAX: u64 = 2 << 20;
/// A commit may have to wait behind one.
const LIGHT_LOAD_READ_BYTES_MAX: u64 = 512 << 10;
const READS_IN_FLIGHT_PER_CALL: usize = 16;
/// Each may keep a chunk in memory.
const DOWNLOADS_IN_FLIGHT_PER_CALL: usize = 8;

/// One read, and the rows that it serves.
struct Stretch {
    file: FileName,
    bytes: Range<u64>,
    rows: Vec<(usize, Place)>,
}

fn plan(mut wanted: Vec<(FileName, usize, Place)>, bytes_max: u64) -> Vec<Stretch> {
    wanted.sort_by_key(|(file, _, place)| (*file, place.offset));
    let mut stretches: Vec<Stretch> = Vec::new();
    for (file, index, place) in wanted {
        let span = place.span();
        let reaches = |last: &&mut Stretch| {
            last.file == file
                && span.start <= last.bytes.end + GAP_BYTES_MAX
                && span.end - last.bytes.start <= bytes_max - BLOCK as u64
        };
        match stretches.last_mut().filter(reaches) {
            Some(last) => {
                last.bytes.end = last.bytes.end.max(span.end);
                last.rows.push((index, place));
            }
            None => stretches.push(Stretch {
                file,
                bytes: span.start - span.start % BLOCK as u64..span.end,
                rows: vec![(index, place)],
            }),
        }
    }
    stretches
}

impl Stretch {
    fn of(file: FileName, rows: &[(usize, Place)]) -> Stretch {
        let spans = || rows.iter().map(|(_, place)| place.span());
        let (start, end) = (spans().map(|span| span.start).min(), spans().map(|span| span.end).max());
        let (start, end) = (start.unwrap_or(0), end.unwrap_or(0));
        Stretch { file, bytes: start - start % BLOCK as u64..end, rows: rows.to_vec() }
    }

    /// Two shorter reads, unless they would be of the same blocks.
    fn halves(&self) -> Option<[Stretch; 2]> {
        let (first, second) = self.rows.split_at(self.rows.len() / 2);
        let is_divisible = self.bytes.end - self.bytes.start > BLOCK as u64
            && first.first().zip(second.last()).is_some_and(|(a, b)| a.1.offset != b.1.offset);
        is_divisible.then(|| [Stretch::of(self.file, first), Stretch::of(self.file, second)])
    }

    /// Gives each of its rows a result.
    fn fill_in(&self, read: &Result<Bytes, ReadError>, rows: &[Row], results: &mut [Result<Bytes, ReadError>]) {
        let bytes = match read {
            Ok(bytes) => bytes,
            Err(error) => return self.rows.iter().for_each(|&(index, _)| results[index] = Err(error.clone())),
        };
        for (&(index, place), payload) in self.rows.iter().zip(self.payloads(bytes, rows)) {
            let what = || format!("entry {} fails its checksum", rows[index].position);
            results[index] =
                payload.ok_or_else(|| ReadError::Corrupt(Damage::new(self.file, place.offset.into(), what())));
        }
    }

    /// Cuts this stretch's payloads out of its `bytes`; `None` where a checksum fails.
    fn payloads<'a>(&'a self, bytes: &'a Bytes, rows: &'a [Row]) -> impl Iterator<Item = Option<Bytes>> + 'a {
        // A payload keeps its whole buffer alive, so a few in a large buffer are copied out.
        let sparse = self.rows.iter().map(|(_, place)| place.length as usize).sum::<usize>() < bytes.len() / 2;
        let mut unpacked: Option<(u32, Option<Bytes>)> = None;
        self.rows.iter().map(move |&(index, place)| {
            let span = place.span();
            let within = (span.start - self.bytes.start) as usize..(span.end - self.bytes.start) as usize;
            let mut stored = bytes.get(within)?;
            if place.packed != 0 {
                unpacked.take_if(|(offset, _)| *offset != place.offset);
                let (_, block) = unpacked.get_or_insert_with(|| (place.offset, cold::unpack(stored).map(Bytes::from)));
                stored =
                    block.as_ref()?.get(place.inner as usize..)?.get(..ENTRY_CHECKSUM_BYTES + place.length as usize)?;
            }
            let row = &rows[index];
            let payload = format::entry_is_intact(row.position, row.source.salt, stored)
                .then(|| &stored[ENTRY_CHECKSUM_BYTES..])?;
            Some(if sparse || place.packed != 0 { Bytes::copy_from_slice(payload) } else { bytes.slice_ref(payload) })
        })
    }
}

impl Shared {
    fn cached(&self, rows: &[Row]) -> Vec<Option<Bytes>> {
        let cache = self.cache.read();
        let mut payload = cache.reader();
        rows.iter().map(|row| payload(row.source.file.segment()?, row.source.place?)).collect()
    }

    pub async fn read_file(&self, file: FileName, offset: u64, length: usize) -> Result<Bytes, ReadError> {
        let (reply, answer) = oneshot::channel();
        let stopped = || ReadError::Unavailable(Error::Closed);
        self.reads
            .send(ReadJob { file, offset, length: length.next_multiple_of(BLOCK), reply })
            .await
            .map_err(|_| stopped())?;
        match answer.await.map_err(|_| stopped())? {
            Ok(buffer) => Ok(Bytes::from_owner(buffer)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(ReadError::Corrupt(Damage::missing(file))),
            Err(cause) if is_unreadable(&cause) => {
                Err(ReadError::Corrupt(Damage::new(file, offset, format!("the disk cannot read it: {cause}"))))
            }
            Err(cause) => Err(ReadError::Unavailable(Error::io(format!("read {file}"), cause))),
        }
    }

    async fn read_stretch(&self, Stretch { file, bytes: wanted, .. }: &Stretch) -> Result<Bytes, ReadError> {
        if let Some(bytes) = self.recent_reads.lock().get(*file, wanted) {
            return Ok(bytes);
        }
        let length = (wanted.end - wanted.start) as usize;
        let mut bytes = self.read_file(*file, wanted.start, length).await?;
        bytes.truncate(length);
        self.recent_reads.lock().push(*file, wanted.start, bytes.clone(), self.options.cache_bytes);
        Ok(bytes)
    }

    /// Reads each row from where it says that it lies.
    async fn read_in_place(&self, rows: &[Row]) -> Vec<Result<Bytes, ReadError>> {
        let mut wanted = Vec::new();
        let mut results: Vec<_> =
            self.cached(rows).into_iter().map(|cached| cached.ok_or(ReadError::Released)).collect();
        for (index, row) in rows.iter().enumerate() {
            match row.source.place {
                _ if results[index].is_ok() => {}
                Some(_) if self.is_only_in_bucket(row.source.file) => {
                    results[index] = Err(ReadError::Corrupt(Damage::missing(row.source.file)));
                }
                Some(place) => wanted.push((row.source.file, index, place)),
                None => results[index] = Err(self.why_unindexed(row)),
            }
        }
        let is_light = self.traffic.load() == Load::Light;
        let mut stretches = plan(wanted, if is_light { LIGHT_LOAD_READ_BYTES_MAX } else { READ_BYTES_MAX });
        while !stretches.is_empty() {
            let mut reads = stream::iter(std::mem::take(&mut stretches))
                .map(|stretch| async move { (self.read_stretch(&stretch).await, stretch) })
                .buffered(READS_IN_FLIGHT_PER_CALL);
            while let Some((bytes, stretch)) = reads.next().await {
                // One bad sector fails a whole read, and must cost only the entries in it.
                let is_bad_sector = matches!(&bytes, Err(ReadError::Corrupt(damage)) if !damage.is_missing_file());
                match is_bad_sector.then(|| stretch.halves()).flatten() {
                    Some(halves) => stretches.extend(halves),
                    None => stretch.fill_in(&bytes, rows, &mut results),
                }
            }
        }
        if let Some(remote) = &self.remote {
            self.read_from_bucket(remote, rows, &mut results).await;
        }
        results
    }

    /// Reads the rows that the disk has failed to give, as far as the bucket has them.
    async fn read_from_bucket(&self, remote: &Remote, rows: &[Row], results: &mut [Result<Bytes, ReadError>]) {
        let (mut wanted, mut local_damage) = (Vec::new(), BTreeMap::new());
        for (index, (row, result)) in rows.iter().zip(&*results).enumerate() {
            let (Err(ReadError::Corrupt(damage)), Source { file, place: Some(place), .. }) = (result, row.source)
            else {
                continue;
            };
            if remote.holdings.read().end(file) >= place.span().end {
                wanted.push((file, index, place));
                local_damage.entry(file).or_insert_with(|| (index, damage.clone()));
            }
        }
        let download = |stretch: Stretch| async move {
            (remote.downloads.read(&remote.holdings, stretch.file, stretch.bytes.clone()).await, stretch)
        };
        let mut downloads =
            stream::iter(plan(wanted, READ_BYTES_MAX)).map(download).buffered(DOWNLOADS_IN_FLIGHT_PER_CALL);
        while let Some((mut outcome, stretch)) = downloads.next().await {
            let missing = outcome.as_mut().map_or(Vec::new(), |(_, missing)| std::mem::take(missing));
            if !missing.is_empty() {
                outcome = remote.check_not_overtaken().await.and(outcome);
            }
            stretch.fill_in(&outcome.map(|(bytes, _)| bytes).map_err(ReadError::Unavailable), rows, results);
            for &(index, place) in &stretch.rows {
                if let Err(ReadError::Corrupt(damage)) = &mut results[index] {
                    remote.holdings.read().blame(stretch.file, &place.span(), &missing, damage);
                }
            }
        }
        // A file that has been evicted or reused under the read is no longer its segment's.
        for (file, (index, damage)) in local_damage {
            let segment = file.segment().and_then(|id| self.layout.segment(id));
            if results[index].is_ok() && segment.is_some_and(|segment| segment.is_local()) {
                self.report(&damage);
            }
        }
    }

    fn why_unindexed(&self, row: &Row) -> ReadError {
        let file = FileName::Index(row.source.file.segment().unwrap_or_default());
        let known = self.damage.lock().get(&file.to_string()).cloned();
        match self.outcome.get() {
            Some(Err(error)) => ReadError::Unavailable(error.clone()),
            _ => ReadError::Corrupt(
                known.unwrap_or_else(|| Damage::new(file, 0, format!("entry {} has no row", row.position))),
            ),
        }
    }

    pub async fn read(&self, rows: &[Row]) -> Vec<Result<Bytes, ReadError>> {
        let mut results = self.read_in_place(rows).await;
        let mut suspected = BTreeSet::new();
        for (row, result) in rows.iter().zip(&mut results) {
            let mut tried = row.source;
            while let Err(ReadError::Corrupt(damage)) = result {
                // The fault may be in the index, if its file has changed since it was checked.
                if let Some(id) = tried.file.segment().filter(|&id| {
                    let is_known = self.is_damaged(FileName::Index(id)) || self.is_damaged(tried.file);
                    !is_known && !self.is_only_in_bucket(tried.file) && suspected.insert(id)
                }) {
                    self.indexes.forget(id);
                }
                let now = self.rows([row.position]);
                match now.first() {
                    None => *result = Err(ReadError::Released),
                    Some(row) if row.source == tried => {
                        self.report(damage);
                        break;
                    }
                    Some(row) => {
                        tried = row.source;
                        *result = self.read_in_place(&now).await.remove(0);
                    }
                }
            }
        }
        results
    }
}

impl Store {
    /// The payloads of those rows that were written so recently that they are still in memory.
    pub fn cached(&self, rows: &[Row]) -> Vec<Option<Bytes>> {
        self.shared().cached(rows)
    }

    /// The payload of each row. Whatever comes from the disk has passed its checksum.
    pub async fn read(&self, rows: &[Row]) -> Vec<Result<Bytes, ReadError>> {
        self.shared().read(rows).await
    }

    /// The payload at one position.
    pub async fn read_one(&self, position: Position) -> Result<Bytes, ReadError> {
        self.read(&self.rows([position])).await.pop().unwrap_or(Err(ReadError::Released))
    }
}
