//! A bounded set of mapped, verified segment indexes.
//!
//! A log segment's frames say all that its index does, so a damaged one is made up from them,
//! as far as no hole has been punched in their tables of contents.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;

use crate::disk::Mapper;
use crate::format::index::{Index, OpenTable};
use crate::format::{FileName, frame};
use crate::types::SegmentId;
use crate::{Damage, Error, LedgerId};

/// A mapping holds no descriptor, but the kernel allows a process only 65,530 of them.
const MAPPINGS_MAX: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

#[derive(Clone)]
pub(crate) enum Loaded {
    Mapped(Index),
    /// Each ledger's rows as far as the frames give them, and what is wrong with the index.
    Damaged(Arc<BTreeMap<LedgerId, OpenTable>>, Damage),
}

pub(crate) struct Indexes {
    pub mapper: Mapper,
    loaded: Mutex<LruCache<SegmentId, Loaded>>,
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
    pub fn get(&self, id: SegmentId, salt: u64) -> Result<Loaded, Error> {
        if let Some(loaded) = self.loaded.lock().get(&id) {
            return Ok(loaded.clone());
        }
        let file = FileName::Index(id);
        let loaded = match self.contents(file).and_then(|bytes| Index::verify(file, salt, bytes)) {
            Err(Error::Damaged(damage)) => Loaded::Damaged(Arc::new(self.rebuild(id, salt)?), damage),
            index => Loaded::Mapped(index?),
        };
        let _evicted = self.loaded.lock().push(id, loaded.clone());
        Ok(loaded)
    }

    pub fn is_loaded(&self, id: SegmentId) -> bool {
        self.loaded.lock().contains(&id)
    }

    fn rebuild(&self, id: SegmentId, salt: u64) -> Result<BTreeMap<LedgerId, OpenTable>, Error> {
        let segment = match self.contents(FileName::Log(id)) {
            Err(Error::Damaged(_)) => Bytes::new(),
            contents => contents?,
        };
        let mut tables: BTreeMap<LedgerId, OpenTable> = BTreeMap::new();
        for entry in frame::all_entries(&segment, salt) {
            tables.entry(entry.position.ledger).or_default().push(entry.position.entry, entry.place(), &entry.tags);
        }
        Ok(tables)
    }

    /// Unmaps an index, so that unlinking it frees its bytes.
    pub fn forget(&self, id: SegmentId) {
        let _evicted = self.loaded.lock().pop(&id);
    }
}
