//! A bounded set of mapped, verified segment indexes.

use std::io;
use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

use crate::disk::Mapper;
use crate::format::FileName;
use crate::format::index::Index;
use crate::types::SegmentId;
use crate::{Damage, Error};

/// A mapping holds no descriptor, but the kernel allows a process only 65,530 of them.
const MAPPINGS_MAX: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

pub(crate) struct Indexes {
    mapper: Mapper,
    mapped: Mutex<LruCache<SegmentId, Result<Index, Error>>>,
}

impl Indexes {
    pub fn new(mapper: Mapper) -> Indexes {
        Indexes { mapper, mapped: Mutex::new(LruCache::new(MAPPINGS_MAX)) }
    }

    pub fn get(&self, id: SegmentId, salt: u64) -> Result<Index, Error> {
        if let Some(index) = self.mapped.lock().get(&id) {
            return index.clone();
        }
        let file = FileName::Index(id);
        let index = match (self.mapper)(&file.to_string()) {
            Ok(bytes) => Index::verify(file, salt, bytes),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Err(Damage::new(file, 0, "the file is missing").into())
            }
            // Not remembered: running out of descriptors or memory passes.
            Err(cause) => return Err(Error::io(format!("map {file}"), cause)),
        };
        let _evicted = self.mapped.lock().push(id, index.clone());
        index
    }

    /// Unmaps an index, so that unlinking it frees its bytes.
    pub fn forget(&self, id: SegmentId) {
        let _evicted = self.mapped.lock().pop(&id);
    }
}
