//! A folder of a prefix, as a prefix of its own that shares the other's connections and threads.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::objects::{Failure, IfPresent, Objects, Reply};

pub(super) struct Folder {
    pub outer: Arc<dyn Objects>,
    /// It ends in a slash.
    pub folder: String,
}

impl Folder {
    fn outer_name(&self, name: String) -> String {
        format!("{}{name}", self.folder)
    }
}

impl Objects for Folder {
    fn put(&self, name: String, parts: Vec<Bytes>, if_present: IfPresent) -> Reply<bool> {
        self.outer.put(self.outer_name(name), parts, if_present)
    }

    fn get(&self, name: String, range: Option<Range<u64>>) -> Reply<Option<Bytes>> {
        self.outer.get(self.outer_name(name), range)
    }

    fn get_blocking(&self, name: String) -> Result<Option<Bytes>, Failure> {
        self.outer.get_blocking(self.outer_name(name))
    }

    fn list(&self, folder: String, after: Option<String>) -> Reply<Vec<(String, u64)>> {
        let listing = self.outer.list(self.outer_name(folder), after.map(|name| self.outer_name(name)));
        let own = self.folder.clone();
        let inner = move |(name, size): (String, u64)| Some((name.strip_prefix(&own)?.to_owned(), size));
        Box::pin(async { Ok(listing.await?.into_iter().filter_map(inner).collect()) })
    }

    fn delete(&self, names: Vec<String>) -> Reply<()> {
        self.outer.delete(names.into_iter().map(|name| self.outer_name(name)).collect())
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.outer.spawn(task);
    }
}
