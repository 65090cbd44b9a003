//! Errors, shaped by what the caller can do next.

use std::io;
use std::sync::Arc;

/// Stored bytes that are not what was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file} at offset {offset}: {what}")]
#[non_exhaustive]
pub struct Damage {
    /// The file's name within the data directory, or the object's within the bucket's prefix.
    pub file: String,
    /// Where in the file.
    pub offset: u64,
    /// What is wrong there.
    pub what: String,
}

impl Damage {
    const MISSING: &str = "the file is missing";

    pub(crate) fn missing(file: impl ToString) -> Damage {
        Damage::new(file, 0, Damage::MISSING)
    }

    pub(crate) fn missing_object(object: impl ToString) -> Damage {
        Damage::new(object, 0, "the object is missing")
    }

    pub(crate) fn is_missing_file(&self) -> bool {
        self.what == Damage::MISSING
    }

    /// For a caller that finds damage in what it has stored.
    pub fn new(file: impl ToString, offset: u64, what: impl Into<String>) -> Damage {
        Damage { file: file.to_string(), offset, what: what.into() }
    }
}

/// Why a store could not be opened, or has stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused. After a failed write, unconfirmed batches may or may not exist.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was being done, and to which file.
        action: String,
        /// The system's answer.
        cause: Arc<io::Error>,
    },
    /// Another process has the directory open for writing.
    #[error("another process is using it")]
    Locked,
    /// The file is a backup, which only a [`BackupReader`](crate::BackupReader) reads.
    #[error("this is a backup; restore it to see what it holds")]
    IsBackup,
    /// The store cannot tell what it holds. [`Access::Salvage`](crate::Access) opens what is left.
    #[error("damage in {0}")]
    Damaged(Damage),
    /// A later release wrote this file.
    #[error("{file} has format version {version}, which only a later release can read")]
    #[non_exhaustive]
    Version {
        /// The file's name.
        file: String,
        /// The version that it carries.
        version: u32,
    },
    /// The directory holds no store, and it was not opened for writing.
    #[error("it holds no store")]
    NoStore,
    /// The options contradict each other.
    #[error("invalid options: {0}")]
    Options(&'static str),
    /// The entry was rejected: its batch would outgrow the limit.
    #[error("a batch may take at most {limit} bytes")]
    #[non_exhaustive]
    TooLarge {
        /// The most that one batch may take.
        limit: usize,
    },
    /// The bucket failed or refused, or does not go with this directory.
    #[error("{0}")]
    Bucket(String),
    /// The directory has only a part of its store, and opens only together with its bucket.
    #[error("its data is kept in the bucket {url}")]
    #[non_exhaustive]
    NeedsBucket {
        /// Where that was when it was last opened.
        url: String,
    },
    /// Opening the bucket could lose confirmed entries, which only [`Bucket::take_over`](crate::Bucket) allows.
    #[error("{0}")]
    NeedsTakeOver(String),
    /// A later writer has opened the bucket, so this one can confirm nothing more.
    #[error("another writer has taken over the bucket")]
    Fenced,
    /// The store was closed, or is open for reading only.
    #[error("the store is closed to writes")]
    Closed,
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Error {
        Error::Damaged(damage)
    }
}

impl Error {
    pub(crate) fn io(action: impl Into<String>, cause: io::Error) -> Error {
        Error::Io { action: action.into(), cause: Arc::new(cause) }
    }

    pub(crate) fn is_io(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Error::Io { cause, .. } if cause.kind() == kind)
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        self.is_io(io::ErrorKind::StorageFull) || self.is_io(io::ErrorKind::QuotaExceeded)
    }
}

/// Why an entry could not be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    /// It was released, or never written.
    #[error("the entry was released")]
    Released,
    /// It may be readable later.
    #[error(transparent)]
    Unavailable(Error),
    /// Its bytes are damaged or gone.
    #[error("damage in {0}")]
    Corrupt(Damage),
}
