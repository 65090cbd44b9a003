//! Reads and writes through io_uring.
//!
//! tokio-uring hands its queue to the kernel only when the runtime parks or the queue is full, so
//! a write would wait while the next frame is being filled. Here the queue has one slot, and a
//! no-op queued behind each large operation pushes that operation out at once. After a small one the
//! thread is about to park, and the no-op would only cost it another wake-up.

use std::io;
use std::rc::Rc;

use futures_util::FutureExt;
use tokio_uring::buf::{BoundedBuf, IoBuf, IoBufMut};
use tokio_uring::fs::File;

use super::real::Transport;
use super::{Buffer, Pending};

const COMPLETION_SLOTS: u32 = 256;

const PUSHED_BYTES_MIN: usize = 64 << 10;

pub(crate) struct Uring;

fn submit(bytes: usize, operation: impl Future<Output = io::Result<Buffer>> + 'static) -> Pending<Buffer> {
    let mut operation = operation.boxed_local();
    // The first poll queues it; whoever awaits it later replaces the waker.
    if let Some(result) = (&mut operation).now_or_never() {
        return std::future::ready(result).boxed_local();
    }
    if bytes >= PUSHED_BYTES_MIN {
        tokio_uring::no_op().now_or_never();
    }
    operation
}

impl Transport for Uring {
    const NAME: &'static str = "io_uring";
    type Runtime = tokio_uring::Runtime;
    type Handle = Rc<File>;

    fn runtime() -> io::Result<tokio_uring::Runtime> {
        let mut ring = tokio_uring::uring_builder();
        ring.setup_cqsize(COMPLETION_SLOTS);
        tokio_uring::Runtime::new(tokio_uring::builder().entries(1).uring_builder(&ring))
    }

    fn block_on<F: Future>(runtime: &tokio_uring::Runtime, future: F) -> F::Output {
        runtime.block_on(future)
    }

    fn adopt(file: std::fs::File) -> Rc<File> {
        Rc::new(File::from_std(file))
    }

    fn read(file: Rc<File>, offset: u64, buffer: Buffer) -> Pending<Buffer> {
        submit(buffer.len(), async move {
            let (length, mut buffer) = file.read_at(buffer, offset).await;
            buffer.truncate(length?);
            Ok(buffer)
        })
    }

    fn write(file: Rc<File>, offset: u64, mut buffer: Buffer) -> Pending<Buffer> {
        submit(buffer.len(), async move {
            // After a short write, writing the rest either finishes it or yields the real error.
            let mut written = 0;
            while written < buffer.len() {
                let (length, rest) = file.write_at(buffer.slice(written..), offset + written as u64).submit().await;
                buffer = rest.into_inner();
                match length? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    length => written += length,
                }
            }
            Ok(buffer)
        })
    }
}

// SAFETY: the bytes are initialised and live in an allocation or a mapping that moving the `Buffer` does not
// move. tokio-uring owns the `Buffer` until the kernel completes, even if the future is dropped.
unsafe impl IoBuf for Buffer {
    fn stable_ptr(&self) -> *const u8 {
        self.as_ptr()
    }

    fn bytes_init(&self) -> usize {
        self.len()
    }

    fn bytes_total(&self) -> usize {
        self.len()
    }
}

// SAFETY: as for `IoBuf`, and the `Buffer` is the only owner of its bytes.
unsafe impl IoBufMut for Buffer {
    fn stable_mut_ptr(&mut self) -> *mut u8 {
        self.as_mut_ptr()
    }

    unsafe fn set_init(&mut self, _length: usize) {}
}
