//! A bounded set of mapped, verified segment indexes.
//!
//! No index is the only place that has its rows. A log segment's frames say all that its index does,
//! and a segment that has no frames, or has had holes punched in them, has a second copy of it.

use std::collections::BTreeMap;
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

pub(crate) struct Indexes {
    pub mapper: Mapper,
    loaded: Mutex<LruCache<SegmentId, Arc<Loaded>>>,
}

impl Indexes {
    pub fn new(mapper: Mapper) -> Indexes {
        Indexes { mapper, loaded: Mutex::new(LruCache::new(MAPPINGS_MAX)) }
    }

    fn contents(&self, file: FileName) -> Result<Bytes, Error> {
        (self.mapper)(&file.to_string()).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Damage::new(file, 0, "the file is missing").into(),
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
        let damage = match self.contents(file).and_then(verify) {
            Err(Error::Damaged(damage)) => Some(damage),
            index => return Ok(Loaded { tables: Tables::Index(index?), damage: None }),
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
