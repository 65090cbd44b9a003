//! Reading certificates and keys again, on SIGHUP and when their files change. What cannot be read stays as it was.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::time::timeout;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// It differs for a file that was rewritten, replaced, or reached through another link, as Kubernetes does it.
type Stamp = Option<(u64, u64, i64, i64)>;

/// Files that are read together.
pub struct KeyFiles {
    what: &'static str,
    stamps: Vec<(PathBuf, Stamp)>,
}

fn stamp(path: &PathBuf) -> Stamp {
    let file = std::fs::metadata(path).ok()?;
    Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

impl KeyFiles {
    /// Call this before they are first read, so that no change falls in between.
    pub fn new(what: &'static str, paths: impl IntoIterator<Item = Option<PathBuf>>) -> KeyFiles {
        let stamps = paths.into_iter().flatten().map(|path| (path.clone(), stamp(&path)));
        KeyFiles { what, stamps: stamps.collect() }
    }

    fn have_changed(&mut self) -> bool {
        let mut have_changed = false;
        for (path, last) in &mut self.stamps {
            have_changed |= std::mem::replace(last, stamp(path)) != *last;
        }
        have_changed
    }

    /// A pipe can be read only once.
    fn can_be_read_again(&self) -> bool {
        !self.stamps.is_empty() && self.stamps.iter().all(|(path, _)| path.is_file())
    }
}

/// Reads the files, and replaces what is in use only if all of them are good.
type Load = Box<dyn Fn() -> anyhow::Result<()> + Send>;

#[derive(Default)]
pub struct Reloader(Vec<(KeyFiles, Load)>);

impl Reloader {
    pub fn add(&mut self, files: KeyFiles, load: impl Fn() -> anyhow::Result<()> + Send + 'static) {
        if files.can_be_read_again() {
            self.0.push((files, Box::new(load)));
        }
    }

    pub async fn run(mut self, mut hang_up: Signal) {
        let interval = if self.0.is_empty() { Duration::MAX } else { LOOK_INTERVAL };
        loop {
            let was_asked = timeout(interval, hang_up.recv()).await.is_ok();
            if self.0.is_empty() {
                tracing::info!("SIGHUP: there is no certificate or key to reload");
            }
            for (files, load) in &mut self.0 {
                if files.have_changed() || was_asked {
                    match load() {
                        Ok(()) => tracing::info!("reloaded {}", files.what),
                        Err(error) => tracing::warn!("cannot reload {}, so the old ones stay: {error:#}", files.what),
                    }
                }
            }
        }
    }
}
