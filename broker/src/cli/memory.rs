//! Giving freed memory back to the system.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(250);

/// By itself mimalloc does that a second late, and only while the program goes on allocating. After
/// a burst, a broker would keep twice what it uses.
pub fn keep_returning() -> std::io::Result<()> {
    let collect = || {
        // It collects only for a thread that has allocated.
        std::hint::black_box(Box::new(0));

        loop {
            std::thread::sleep(INTERVAL);
            // SAFETY: any thread may call it at any time, and it touches only memory that is free.
            unsafe { libmimalloc_sys::mi_collect(true) }
        }
    };
    std::thread::Builder::new().name("memory".into()).spawn(collect).map(drop)
}
