//! What a store is told about its bucket.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::address::Address;
use super::objects::Objects;
use super::real::RealObjects;
use crate::format::bucket::Membership;
use crate::{Durability, Error};

/// A prefix of a bucket that keeps a store, and how to use it. See
/// [`Store::open_with_bucket`](crate::Store::open_with_bucket).
#[derive(Clone)]
pub struct Bucket {
    /// What a batch waits for.
    pub durability: Durability,
    /// The least time between uploads that are not full. By default 250 ms, or 10 ms if batches wait for them.
    pub upload_interval: Option<Duration>,
    /// The most that the data directory may take: at least eight segments. By default, what the volume has.
    pub local_bytes: Option<u64>,
    /// The most memory that the log's uploads may take, and the most that downloads may.
    pub buffer_bytes: usize,
    /// Whether to open a bucket whose last writer may have confirmed entries that it did not upload.
    pub take_over: bool,
    /// Runs the wait of a query whose index has to be downloaded, so that a runtime can move other work away.
    pub around_blocking: fn(&mut dyn FnMut()),
    pub(super) url: String,
    pub(crate) objects: Arc<dyn Objects>,
    pub(crate) membership: Option<Membership>,
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bucket").field("url", &self.url).field("durability", &self.durability).finish_non_exhaustive()
    }
}

impl Bucket {
    /// For `s3://bucket/prefix`, `gs://…` or `az://…`. The endpoint and the credentials come from the usual
    /// variables, such as `AWS_ENDPOINT_URL` and `AWS_ACCESS_KEY_ID`. It sends no request.
    pub fn new(url: &str) -> Result<Bucket, Error> {
        let address = Address::parse(url).map_err(Error::Bucket)?;
        Ok(Bucket::over(Arc::new(RealObjects::new(&address)?), address.to_string()))
    }

    /// The URL as [`Bucket::url`] would give it, or why [`Bucket::new`] would refuse it.
    pub fn check_url(url: &str) -> Result<String, Error> {
        Address::parse(url).map(|address| address.to_string()).map_err(Error::Bucket)
    }

    pub(crate) fn over(objects: Arc<dyn Objects>, url: String) -> Bucket {
        Bucket {
            durability: Durability::Disk,
            upload_interval: None,
            local_bytes: None,
            buffer_bytes: 64 << 20,
            take_over: false,
            around_blocking: |wait| wait(),
            url,
            objects,
            membership: None,
        }
    }

    /// Where it is.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn epoch_after(&self, epoch: u64) -> u64 {
        self.membership.map_or(epoch + 1, |membership| membership.epoch_after(epoch))
    }

    pub(crate) fn interval(&self) -> Duration {
        let default_ms = if self.durability == Durability::Bucket { 10 } else { 250 };
        self.upload_interval.unwrap_or(Duration::from_millis(default_ms))
    }
}

/// A store's use of its bucket. Totals count from when it was opened, and include attempts that failed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BucketStats {
    /// The objects that hold segments and their indexes.
    pub bytes: u64,
    /// What the disk has and the bucket still needs. At 0, losing the disk costs nothing.
    pub unuploaded_bytes: u64,
    /// Requests that write an object.
    pub puts: u64,
    /// Requests that read one.
    pub gets: u64,
    /// Listings, of any number of pages.
    pub lists: u64,
    /// Requests that delete up to 1,000 objects.
    pub deletes: u64,
    /// Requests of any kind that failed.
    pub failures: u64,
    /// Why requests fail, while they do.
    pub trouble: Option<String>,
}
