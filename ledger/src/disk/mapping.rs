//! Mapped files that cannot kill the process.
//!
//! Touching a page that has been cut off its file, or that the disk cannot read, raises SIGBUS. Within
//! [`guarded`], the whole mapping turns into zeros instead. The reader then sees that, and starts over.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
use std::{io, mem, ptr};

use bytes::Bytes;

thread_local! {
    /// The address and the length of what this thread is reading.
    static GUARDED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Gets every SIGBUS that is not ours.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Its bytes may be touched only within [`guarded`].
pub(super) fn map(file: &File) -> io::Result<Bytes> {
    PREVIOUS.get_or_init(install_handler);
    // SAFETY: the store never changes a file that it maps. If something else does, readers get wrong bytes, and
    // they take any bytes without leaving the slice.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(file) }?))
}

/// `bytes` is all of a file, mapped or not.
pub(crate) fn guarded<T>(bytes: &[u8], read: impl FnOnce() -> T) -> T {
    struct Restore((usize, usize));
    impl Drop for Restore {
        fn drop(&mut self) {
            compiler_fence(SeqCst);
            GUARDED.set(self.0);
        }
    }
    let _restore = Restore(GUARDED.replace((bytes.as_ptr().addr(), bytes.len())));
    compiler_fence(SeqCst);
    read()
}

fn install_handler() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    }
}

/// The instruction that failed runs again when this returns.
extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    let (start, length) = GUARDED.get();
    // SAFETY: the kernel passes a valid `info`. Only a mapped file faults, so the range is one of our mappings,
    // which the interrupted reader keeps alive. All three calls are plain system calls, which a handler may make.
    unsafe {
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let is_ours = (*info).si_code > 0 && (start..start + length).contains(&(*info).si_addr().addr());
        if is_ours
            && libc::mmap(ptr::without_provenance_mut(start), length, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED
        {
            return;
        }
        libc::sigaction(signal, PREVIOUS.get().unwrap_or(&mem::zeroed()), ptr::null_mut());
        libc::raise(signal);
    }
}
