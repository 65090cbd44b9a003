//! A bounded set of mapped, verified segment indexes.
//!
//! No index is the only place that has its rows. A log segment's frames say all that its index does,
//! and a segment that has no frames, or has had holes punched in them, has a second copy of it.
//! Whichever of these files the directory lacks is downloaded.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;

use crate::disk::{Mapper, guarded};
use crate::format::index::{self, Index, OpenTable};
use crate::format::manifest::{SegmentKind, SegmentRecord};
use crate::format::{FileName, frame};
use crate::remote::Remote;
use crate::types::SegmentId;
use crate::{Damage, Error, LedgerId};

/// A mapping holds no descriptor, but the kernel allows a process only 65,530 of them.
const MAPPINGS_MAX: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

pub(crate) enum Tables {
    /// Its bytes have to be [`guarded`].
    Index(Index),
    /// Each ledger's rows, as far as the frames give them.
    FromFrames(BTreeMap<LedgerId, OpenTable>),
}

pub(crate) struct Loaded {
    pub tables: Tables,
    /// What is wrong with the index's own file.
    pub damage: Option<Damage>,
}

impl Loaded {
    /// A copy of the index's file, which stays as it is whatever becomes of the mapping.
    pub fn index_bytes(&self) -> Option<Vec<u8>> {
        let Tables::Index(index) = &self.tables else { return None };
        guarded(index.bytes(), || Some(index.bytes().to_vec()).filter(|_| index.is_whole()))
    }
}

pub(crate) struct Indexes {
    pub mapper: Mapper,
    remote: Option<Arc<Remote>>,
    loaded: Mutex<LruCache<SegmentId, Arc<Loaded>>>,
    /// The segments whose index is in the heap, oldest first, with its size.
    downloaded: Mutex<VecDeque<(SegmentId, usize)>>,
}

impl Indexes {
    pub fn new(mapper: Mapper, remote: Option<Arc<Remote>>) -> Indexes {
        Indexes { mapper, remote, loaded: Mutex::new(LruCache::new(MAPPINGS_MAX)), downloaded: Mutex::default() }
    }

    /// `None` if the bucket never had it.
    fn download(&self, file: FileName) -> Result<Option<Bytes>, Error> {
        self.remote.as_ref().map_or(Ok(None), |remote| remote.download_blocking(file))
    }

    fn contents(&self, file: FileName) -> Result<Bytes, Error> {
        match self.local_file(file) {
            Err(Error::Damaged(missing)) => self.download(file)?.ok_or(missing.into()),
            contents => contents,
        }
    }

    /// Downloaded indexes together take at most half as much memory as other downloads.
    fn make_room_for(&self, id: SegmentId, bytes: usize) {
        let (mut downloaded, bytes_max) =
            (self.downloaded.lock(), self.remote.as_ref().map_or(0, |it| it.bucket.buffer_bytes / 2));
        downloaded.retain(|&(other, _)| other != id);
        let mut total = downloaded.iter().map(|(_, bytes)| bytes).sum::<usize>() + bytes;
        while total > bytes_max
            && let Some((oldest, bytes)) = downloaded.pop_front()
        {
            total -= bytes;
            self.forget(oldest);
        }
        downloaded.push_back((id, bytes));
    }

    pub fn local_file(&self, file: FileName) -> Result<Bytes, Error> {
        (self.mapper)(&file.to_string()).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Damage::missing(file).into(),
            _ => Error::io(format!("map {file}"), cause),
        })
    }

    /// An error may pass, as running out of descriptors does, and is not remembered.
    pub fn get(&self, segment: SegmentRecord) -> Result<Arc<Loaded>, Error> {
        if let Some(loaded) = self.loaded.lock().get(&segment.id) {
            return Ok(loaded.clone());
        }
        let loaded = Arc::new(self.load(segment)?);
        let _evicted = self.loaded.lock().push(segment.id, loaded.clone());
        Ok(loaded)
    }

    fn load(&self, segment: SegmentRecord) -> Result<Loaded, Error> {
        if segment.kind == SegmentKind::Unindexed {
            return Ok(Loaded { tables: self.read_frames(segment)?, damage: None });
        }
        let file = FileName::Index(segment.id);
        let verify = |bytes: Bytes| guarded(&bytes, || Index::verify(file, segment.salt, bytes.clone()));
        let local = match self.local_file(file).and_then(verify) {
            Err(Error::Damaged(damage)) => damage,
            index => return Ok(Loaded { tables: Tables::Index(index?), damage: None }),
        };
        let damage = match self.download(file).and_then(|bytes| bytes.map(verify).transpose()) {
            Ok(Some(index)) => {
                self.make_room_for(segment.id, index.bytes().len());
                return Ok(Loaded {
                    tables: Tables::Index(index),
                    damage: Some(local).filter(|it| !it.is_missing_file()),
                });
            }
            Ok(None) => Some(local),
            Err(Error::Damaged(damage)) => Some(Damage { what: format!("in the bucket, {}", damage.what), ..damage }),
            Err(error) => return Err(error),
        };
        let tables = match self.read_copy(segment) {
            Err(Error::Damaged(_)) => self.read_frames(segment)?,
            copy => Tables::Index(copy?),
        };
        Ok(Loaded { tables, damage })
    }

    pub fn read_copy(&self, segment: SegmentRecord) -> Result<Index, Error> {
        let file = FileName::IndexCopy(segment.id);
        index::decode_copy(file, segment.salt, &self.contents(file)?)
    }

    fn read_frames(&self, segment: SegmentRecord) -> Result<Tables, Error> {
        let bytes = match self.contents(FileName::Log(segment.id)) {
            Err(Error::Damaged(_)) => Bytes::new(),
            contents => contents?,
        };
        let mut tables: BTreeMap<LedgerId, OpenTable> = BTreeMap::new();
        for frame in frame::all_frames(&bytes, segment.salt) {
            for (position, _, spot, tags) in frame.entries.iter() {
                tables.entry(position.ledger).or_default().push_packed(position.entry, spot.place(), tags);
            }
        }
        Ok(Tables::FromFrames(tables))
    }

    pub fn is_loaded(&self, id: SegmentId) -> bool {
        self.loaded.lock().contains(&id)
    }

    /// Unmaps an index, so that its next use checks it again, and unlinking it frees its bytes.
    pub fn forget(&self, id: SegmentId) {
        let _evicted = self.loaded.lock().pop(&id);
    }
}
