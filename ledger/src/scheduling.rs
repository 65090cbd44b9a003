//! Telling the kernel's scheduler which threads are in a hurry.

use std::time::Duration;

/// Sets how long the calling thread, and those that it starts, run at a stretch. A thread that wakes goes ahead
/// of one with a longer slice, and neither's share of the CPU changes. Linux ignores this before 6.12.
pub fn set_time_slice(slice: Duration) {
    // SAFETY: all zeros is a valid `sched_attr`, and both calls get its true size.
    unsafe {
        let (mut attributes, size) = (std::mem::zeroed::<libc::sched_attr>(), size_of::<libc::sched_attr>());
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &mut attributes, size, 0) == 0;
        if is_known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = slice.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        }
    }
}
