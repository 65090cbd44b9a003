//! What each store of this process is opened with. The stores share the limits on memory and space equally.

use ledger::{Access, Bucket, Options};

use crate::config::{Config, LOCAL_BYTES_MIN};
use crate::model::settings::Settings;
use crate::model::tags;
use crate::shard::{let_other_tasks_move, store_part_bytes};

/// Uploads may take one part in this many of the memory limit, and downloads another.
const BUCKET_PART: u64 = 8;

pub fn store_options(access: Access) -> Options {
    let mut options = Options::default();
    (options.access, options.sorted_tags) = (access, tags::SORTED.to_vec());
    options
}

#[derive(Clone, Copy)]
pub struct StoreSettings {
    io_uring: bool,
    buffer_bytes: u64,
    /// What the bucket's buffers leave of the limit.
    memory_bytes: u64,
}

impl StoreSettings {
    pub fn new(config: &Config) -> StoreSettings {
        let limit = config.settings.memory_bytes;
        let buffer_bytes = if config.bucket.url.is_some() { limit / BUCKET_PART } else { 0 };
        StoreSettings { io_uring: config.io_uring, buffer_bytes, memory_bytes: limit - 2 * buffer_bytes }
    }

    pub fn with_memory_left(self, settings: Settings) -> Settings {
        Settings { memory_bytes: self.memory_bytes, ..settings }
    }

    /// For one of so many stores.
    pub fn options(self, stores: u16) -> Options {
        let mut options = store_options(Access::Write);
        options.io_uring = self.io_uring;
        options.cache_bytes = store_part_bytes(self.memory_bytes) / usize::from(stores);
        options.pending_bytes = options.pending_bytes.min(options.cache_bytes);
        options
    }

    pub fn share_of(self, mut bucket: Bucket, stores: u16) -> Bucket {
        bucket.buffer_bytes = self.buffer_bytes as usize / usize::from(stores);
        bucket.local_bytes = bucket.local_bytes.map(|bytes| (bytes / u64::from(stores)).max(LOCAL_BYTES_MIN));
        bucket.around_blocking = let_other_tasks_move;
        bucket
    }
}
