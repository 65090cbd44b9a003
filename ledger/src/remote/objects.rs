//! The one interface through which a store touches its bucket.

use std::ops::Range;

use bytes::Bytes;
use futures_util::future::BoxFuture;

/// After a failed write, the object may or may not exist.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    /// It holds no credentials.
    pub reason: String,
    /// Asking again will not help until someone changes something.
    pub is_refusal: bool,
}

pub(crate) type Reply<T> = BoxFuture<'static, Result<T, Failure>>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfPresent {
    Replace,
    /// Atomically: of two such writes, at most one succeeds.
    Refuse,
}

/// One prefix of a bucket. Each call is one attempt, and calls complete in any order.
pub(crate) trait Objects: Send + Sync {
    /// Returns whether it was written.
    fn put(&self, name: String, parts: Vec<Bytes>, if_present: IfPresent) -> Reply<bool>;
    /// `None` if there is no such object. It comes back shorter where the object ends.
    fn get(&self, name: String, range: Option<Range<u64>>) -> Reply<Option<Bytes>>;
    /// The same for a whole object, on a thread that is to wait for it.
    fn get_blocking(&self, name: String) -> Result<Option<Bytes>, Failure>;
    /// The names and sizes in a folder that sort after `after`.
    fn list(&self, folder: String, after: Option<String>) -> Reply<Vec<(String, u64)>>;
    /// A missing one is no error.
    fn delete(&self, names: Vec<String>) -> Reply<()>;
    /// Runs a task that nobody may be waiting for yet.
    fn spawn(&self, task: BoxFuture<'static, ()>);
}
