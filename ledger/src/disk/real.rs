//! A real directory. Reads and writes go through a [`Transport`]; the rest runs on blocking threads.

use std::cell::RefCell;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use lru::LruCache;
use rustix::fs::{FallocateFlags, IFlags, OFlags};

use super::{Buffer, Change, Disk, FileInfo, Mapper, Pending, is_unreadable, mapping};
use crate::Error;
use crate::format::{self, BLOCK, FileName};

/// The kernel can hold a killed process's lock until its last writes finish.
const LOCK_ATTEMPTS: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// How reads and writes reach the kernel.
pub(crate) trait Transport: 'static {
    const NAME: &'static str;
    type Runtime;
    type Handle: Clone;
    /// The other functions work only within its `block_on`.
    fn runtime() -> io::Result<Self::Runtime>;
    fn block_on<F: Future>(runtime: &Self::Runtime, future: F) -> F::Output;
    fn adopt(file: File) -> Self::Handle;
    fn read(file: Self::Handle, offset: u64, buffer: Buffer) -> Pending<Buffer>;
    fn write(file: Self::Handle, offset: u64, buffer: Buffer) -> Pending<Buffer>;
}

/// A data directory, locked if it is to be written.
pub(crate) struct Directory {
    path: PathBuf,
    lock: Option<File>,
    direct: bool,
    /// It copies on write, and frees an allocation only once no part of it is used.
    is_btrfs: bool,
}

impl Directory {
    pub fn open(path: &Path, writable: bool) -> Result<Directory, Error> {
        let lock = writable.then(|| Directory::create_and_lock(path)).transpose()?;
        let probe = options(OFlags::DIRECT).open(path.join(FileName::Lock.to_string()));
        let is_btrfs =
            rustix::fs::statfs(path).is_ok_and(|volume| volume.f_type as u32 == libc::BTRFS_SUPER_MAGIC as u32);
        Ok(Directory { path: path.to_owned(), lock, direct: probe.is_ok(), is_btrfs })
    }

    fn create_and_lock(path: &Path) -> Result<File, Error> {
        create_durably(path).map_err(|cause| Error::io("create it", cause))?;
        let unwritable = |cause| Error::io("write to it", cause);
        let lock_path = path.join(FileName::Lock.to_string());
        let mut lock = options(OFlags::CREATE).write(true).open(lock_path).map_err(unwritable)?;
        for _ in 0..LOCK_ATTEMPTS {
            match lock.try_lock() {
                Ok(()) => {
                    if lock.metadata().map_err(unwritable)?.len() == 0 {
                        lock.write_all(&format::lock_file()).map_err(unwritable)?;
                    }
                    return Ok(lock);
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(cause)) => return Err(Error::io("lock it", cause)),
            }
        }
        Err(Error::Locked)
    }

    fn apply(&self, change: Change) -> io::Result<()> {
        let create = |name: &str| options(OFlags::CREATE | OFlags::TRUNC).write(true).open(self.path.join(name));
        match change {
            Change::Create(name, length) => {
                let file = create(&name)?;
                if self.is_btrfs {
                    // Or writing over a file's own space could find the disk full. Entries have checksums of their own.
                    // It is refused for a directory that is to be compressed, which then keeps that risk.
                    _ = rustix::fs::ioctl_getflags(&file)
                        .and_then(|flags| rustix::fs::ioctl_setflags(&file, flags | IFlags::NOCOW));
                }
                match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, length) {
                    Err(rustix::io::Errno::OPNOTSUPP) => {
                        io::copy(&mut io::Read::take(io::repeat(0), length), &mut &file)?;
                    }
                    result => result?,
                }
                file.sync_all()
            }
            Change::Put(name, contents) => {
                let mut file = create(&name)?;
                file.write_all(&contents)?;
                file.sync_all()
            }
            Change::Rename(from, to) => fs::rename(self.path.join(from), self.path.join(to)),
            Change::Remove(name) => match fs::remove_file(self.path.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                result => result,
            },
            Change::Punch(name, range) => {
                let file = OpenOptions::new().write(true).open(self.path.join(name))?;
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                Ok(rustix::fs::fallocate(file, flags, range.start, range.end - range.start)?)
            }
            Change::Sync(name) => File::open(self.path.join(name))?.sync_all(),
            Change::SyncDirectory => File::open(&self.path)?.sync_all(),
            // By itself it does so at its next transaction, up to half a minute later.
            Change::CountFreed if self.is_btrfs => Ok(rustix::fs::syncfs(File::open(&self.path)?)?),
            Change::CountFreed => Ok(()),
        }
    }

    fn list(&self) -> io::Result<Vec<FileInfo>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            // Beside a running writer, a file can vanish between the listing and the look.
            if let (Ok(name), Ok(metadata)) = (entry.file_name().into_string(), entry.metadata()) {
                files.push(FileInfo { name, length: metadata.len(), allocated: metadata.blocks() * 512 });
            }
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }
}

fn options(flags: OFlags) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).mode(0o600).custom_flags(flags.bits() as i32);
    options
}

/// Creates missing directories and syncs their parents: a power cut could lose the names otherwise.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// Every block that can be read, and zeros for the others.
fn read_what_is_readable(file: &File) -> io::Result<Bytes> {
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    if file.read_exact_at(&mut bytes, 0).is_err() {
        for (index, block) in bytes.chunks_mut(BLOCK).enumerate() {
            match file.read_at(block, (index * BLOCK) as u64) {
                Err(error) if !is_unreadable(&error) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(bytes.into())
}

/// Runs `job` on a blocking thread, starting now.
pub(super) fn blocking<T: Send + 'static>(job: impl FnOnce() -> io::Result<T> + Send + 'static) -> Pending<T> {
    tokio::task::spawn_blocking(job).map(|joined| joined.map_err(io::Error::other)?).boxed_local()
}

pub(crate) struct RealDisk<T: Transport> {
    directory: Arc<Directory>,
    open_files: RefCell<LruCache<String, T::Handle>>,
}

impl<T: Transport> RealDisk<T> {
    /// It keeps the `open_files` open that it used last.
    pub fn new(directory: Arc<Directory>, open_files: NonZeroUsize) -> RealDisk<T> {
        RealDisk { directory, open_files: RefCell::new(LruCache::new(open_files)) }
    }

    fn submit(&self, name: &str, operation: impl FnOnce(T::Handle) -> Pending<Buffer>) -> Pending<Buffer> {
        let mut open_files = self.open_files.borrow_mut();
        let handle = open_files.try_get_or_insert_ref(name, || {
            let Directory { path, lock, direct, .. } = &*self.directory;
            let flags = if *direct { OFlags::DIRECT | OFlags::DSYNC } else { OFlags::DSYNC };
            options(flags).write(lock.is_some()).open(path.join(name)).map(T::adopt)
        });
        match handle {
            Ok(handle) => operation(handle.clone()),
            Err(error) => std::future::ready(Err(error)).boxed_local(),
        }
    }
}

impl<T: Transport> Disk for RealDisk<T> {
    fn read(&self, file: &str, offset: u64, buffer: Buffer) -> Pending<Buffer> {
        self.submit(file, |handle| T::read(handle, offset, buffer))
    }

    fn write(&self, file: &str, offset: u64, buffer: Buffer) -> Pending<Buffer> {
        self.submit(file, |handle| T::write(handle, offset, buffer))
    }

    fn change(&self, change: Change) -> Pending<()> {
        let mut open_files = self.open_files.borrow_mut();
        match &change {
            Change::Rename(from, to) => drop((open_files.pop(from), open_files.pop(to))),
            Change::Remove(name) => drop(open_files.pop(name)),
            _ => {}
        }
        let directory = self.directory.clone();
        blocking(move || directory.apply(change))
    }

    fn list(&self) -> Pending<Vec<FileInfo>> {
        let directory = self.directory.clone();
        blocking(move || directory.list())
    }

    fn free_bytes(&self) -> Pending<u64> {
        let volume = rustix::fs::statvfs(&self.directory.path).map_err(io::Error::from);
        // A file system without a size, such as ramfs, says that it has no blocks at all.
        let free = |volume: rustix::fs::StatVfs| {
            if volume.f_blocks == 0 { 1 << 50 } else { volume.f_bavail.saturating_mul(volume.f_frsize) }
        };
        std::future::ready(volume.map(free)).boxed_local()
    }

    fn frees_holes(&self) -> bool {
        !self.directory.is_btrfs
    }

    fn compute(&self, job: Box<dyn FnOnce() + Send>) -> Pending<()> {
        blocking(|| {
            job();
            Ok(())
        })
    }

    fn mapper(&self) -> Mapper {
        let path = self.directory.path.clone();
        Arc::new(move |name| {
            let file = File::open(path.join(name))?;
            match FileName::parse(name) {
                Some(FileName::Index(_)) => mapping::map(&file),
                _ => read_what_is_readable(&file),
            }
        })
    }

    fn describe(&self) -> String {
        let writes = if self.directory.direct { "direct writes" } else { "synced buffered writes (no O_DIRECT here)" };
        format!("{}, {writes}", T::NAME)
    }
}
