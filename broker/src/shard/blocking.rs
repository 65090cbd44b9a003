//! Keeping the threads that serve topics free.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs work that blocks, or takes long, on a thread that serves no topic.
pub async fn off_the_workers<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // A simulation has one thread, so that it can be repeated.
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_shutting_down) => std::future::pending().await,
    }
}

/// For a wait in the middle of a turn: the other topics of this thread go on elsewhere.
pub fn let_other_tasks_move(wait: &mut dyn FnMut()) {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
        _ => wait(),
    }
}
