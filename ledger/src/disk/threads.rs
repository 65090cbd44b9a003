//! Reads and writes as blocking calls on a pool of threads, for where io_uring is refused.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tokio::runtime::Runtime;

use super::real::{Transport, blocking};
use super::{Buffer, Pending};

const THREADS_MAX: usize = 16;

pub(crate) struct Threads;

impl Transport for Threads {
    const NAME: &'static str = "threads";
    type Runtime = Runtime;
    type Handle = Arc<File>;

    fn runtime() -> std::io::Result<Runtime> {
        tokio::runtime::Builder::new_current_thread().enable_time().max_blocking_threads(THREADS_MAX).build()
    }

    fn block_on<F: Future>(runtime: &Runtime, future: F) -> F::Output {
        runtime.block_on(future)
    }

    fn adopt(file: File) -> Arc<File> {
        Arc::new(file)
    }

    fn read(file: Arc<File>, offset: u64, mut buffer: Buffer) -> Pending<Buffer> {
        blocking(move || {
            let length = file.read_at(&mut buffer, offset)?;
            buffer.truncate(length);
            Ok(buffer)
        })
    }

    fn write(file: Arc<File>, offset: u64, buffer: Buffer) -> Pending<Buffer> {
        blocking(move || file.write_all_at(&buffer, offset).map(|()| buffer))
    }
}
