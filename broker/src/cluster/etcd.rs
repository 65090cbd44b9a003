//! The one interface through which a node touches etcd. Keys are relative to the cluster's prefix.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use serde::Serialize;

use crate::model::refusal::Result;

/// etcd's own count of its writes. The metadata has another, which a restore of etcd does not confuse.
pub type Version = i64;
pub type Lease = i64;

/// After an error, a write may or may not have happened, and may yet happen.
pub type Reply<T> = BoxFuture<'static, Result<T>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    /// `None` in a watch, for a key that was deleted.
    pub value: Option<Vec<u8>>,
    /// Of its last change.
    pub version: Version,
}

pub struct Listing {
    pub version: Version,
    pub entries: Vec<Entry>,
}

/// The key was last changed at this version, or at 0 does not exist.
#[derive(Clone, Debug)]
pub struct Unchanged(pub String, pub Version);

#[derive(Clone, Debug)]
pub enum Write {
    Put {
        key: String,
        value: Vec<u8>,
        lease: Option<Lease>,
    },
    /// These two keys and all between them.
    Delete {
        first: String,
        last: String,
    },
}

impl Write {
    pub fn put(key: impl Into<String>, record: &impl Serialize, lease: Option<Lease>) -> Write {
        Write::Put { key: key.into(), value: serde_json::to_vec(record).expect("records are plain data"), lease }
    }

    pub fn delete(key: String) -> Write {
        Write::Delete { first: key.clone(), last: key }
    }
}

pub trait Etcd: Send + Sync {
    /// The keys that start with `prefix`, as they are now or were at a version.
    fn list(&self, prefix: &str, at: Option<Version>) -> Reply<Listing>;
    /// Makes the writes as one and returns their version, or `None` if a condition does not hold.
    fn write(&self, conditions: Vec<Unchanged>, writes: Vec<Write>) -> Reply<Option<Version>>;
    /// Every change after this version, in order. No item ends within a write.
    fn watch(&self, after: Version) -> BoxStream<'static, Result<Vec<Entry>>>;
    fn grant(&self, time: Duration) -> Reply<Lease>;
    /// Returns whether the lease still exists.
    fn renew(&self, lease: Lease) -> Reply<bool>;
    fn revoke(&self, lease: Lease) -> Reply<()>;
}
