//! The one interface through which a store touches its files, and its implementations.

mod buffer;
mod fake;

mod mapping;
mod real;
mod threads;
mod uring;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

pub use buffer::Buffer;
pub use fake::FakeDisk;

pub(crate) use mapping::guarded;
pub(crate) use real::{Directory, RealDisk, Transport};
pub(crate) use threads::Threads;
pub(crate) use uring::Uring;

/// The completion of an operation that has already been submitted.
pub type Pending<T> = LocalBoxFuture<'static, io::Result<T>>;

/// Gives a whole file, from any thread, with zeros where it is unreadable. An index, which never changes in
/// place, is mapped, and has to be read within [`guarded`].
pub type Mapper = Arc<dyn Fn(&str) -> io::Result<Bytes> + Send + Sync>;

/// Whether the error is about these very bytes, as that of a bad sector or of a file system's checksum is.
pub(crate) fn is_unreadable(error: &io::Error) -> bool {
    use libc::{EBADMSG, EILSEQ, EIO, ENODATA, EUCLEAN};
    matches!(error.raw_os_error(), Some(EIO | ENODATA | EILSEQ | EBADMSG | EUCLEAN))
}

/// An operation on files as wholes. Names become durable only through `SyncDirectory`.
#[derive(Debug)]
pub enum Change {
    /// Makes a file of this many durably allocated bytes that read as zeros.
    Create(String, u64),
    /// Makes a file with these durable contents.
    Put(String, Vec<u8>),
    /// Gives the first file the second name, replacing whatever had it.
    Rename(String, String),
    /// Unlinks a file. A missing one is no error.
    Remove(String),
    /// Frees these bytes of a file; they then read as zeros.
    Punch(String, std::ops::Range<u64>),
    /// Makes durable what an earlier process wrote to the file.
    Sync(String),
    /// Makes the directory's names durable.
    SyncDirectory,
    /// Has the space of unlinked files count as free now, where that would otherwise take a while.
    CountFreed,
}

/// A file in the data directory.
#[derive(Clone, Debug)]
pub struct FileInfo {
    /// Its name.
    pub name: String,
    /// Its length.
    pub length: u64,
    /// The disk space that it takes.
    pub allocated: u64,
}

/// One flat directory. Every method submits at once, and operations complete in any order.
pub trait Disk {
    /// Fills the buffer from an aligned offset. It comes back shorter where the file ends.
    fn read(&self, file: &str, offset: u64, buffer: Buffer) -> Pending<Buffer>;
    /// Writes the whole buffer at an aligned offset. Completion means it is on stable storage.
    fn write(&self, file: &str, offset: u64, buffer: Buffer) -> Pending<Buffer>;
    /// Creates, renames, removes, punches or syncs.
    fn change(&self, change: Change) -> Pending<()>;
    /// Lists the files.
    fn list(&self) -> Pending<Vec<FileInfo>>;
    /// The bytes that the file system can still allocate.
    fn free_bytes(&self) -> Pending<u64>;
    /// Whether punching a part of a file gives that space back.
    fn frees_holes(&self) -> bool;
    /// Runs a long computation where it cannot delay completions.
    fn compute(&self, job: Box<dyn FnOnce() + Send>) -> Pending<()>;
    /// The means to map sealed indexes.
    fn mapper(&self) -> Mapper;
    /// The I/O path in a few words, for the operator.
    fn describe(&self) -> String;
}
