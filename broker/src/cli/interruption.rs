//! What a command does when it is interrupted.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// The store may still be creating files in a directory while that is removed.
const ATTEMPTS: usize = 10;

/// Handles SIGINT, SIGTERM and SIGHUP for the rest of the process's life.
pub struct RemoveIfInterrupted(mpsc::Sender<PathBuf>);

/// Calls `on_signal` for each SIGINT, SIGTERM and SIGHUP. Once that returns true, the process ends.
pub fn watch_signals(mut on_signal: impl FnMut() -> bool + Send + 'static) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let listen = |kind: Signal| {
        let _entered = runtime.enter();
        signal(SignalKind::from_raw(kind.as_raw()))
    };
    let (mut interrupt, mut terminate, mut hang_up) =
        (listen(Signal::INT)?, listen(Signal::TERM)?, listen(Signal::HUP)?);
    let watch = move || loop {
        let received = runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => Signal::INT,
                _ = terminate.recv() => Signal::TERM,
                _ = hang_up.recv() => Signal::HUP,
            }
        });
        if on_signal() {
            // As shells report a death by that signal.
            std::process::exit(128 + received.as_raw());
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(watch).map(drop)
}

impl RemoveIfInterrupted {
    /// Call this before the partial result is created. A signal that comes in between waits for its path.
    pub fn start() -> std::io::Result<RemoveIfInterrupted> {
        let (sender, paths) = mpsc::channel::<PathBuf>();
        watch_signals(move || {
            if let Ok(path) = paths.recv() {
                for _ in 0..ATTEMPTS {
                    _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
                }
            }
            true
        })?;
        Ok(RemoveIfInterrupted(sender))
    }

    pub fn remove(&self, path: &Path) {
        _ = self.0.send(path.into());
    }
}
