//! The data directory of a cluster's node. It has a directory for each open shard, and nothing that the bucket lacks.

use std::cell::Cell;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use futures_util::future::LocalBoxFuture;
use ledger::{Bucket, Store};

use super::store_settings::StoreSettings;
use crate::cluster::Cluster;
use crate::model::ids::ShardId;
use crate::node::Stores;

const SHARDS: &str = "shards";

pub struct DataDirectory {
    shards: PathBuf,
    /// The same file that a single broker locks.
    _lock: File,
}

impl DataDirectory {
    /// Deletes nothing.
    pub fn lock(path: &Path) -> anyhow::Result<DataDirectory> {
        ensure!(
            !path.join("MANIFEST").exists() || path.join("BUCKET").exists(),
            "it has a single broker's data, which is in no bucket; to bring that into the cluster, first run the broker \
             with --object-store alone, and stop it"
        );
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).context("cannot create it")?;
        let lock = File::options().create(true).append(true).open(path.join("LOCK")).context("cannot write to it")?;
        match lock.try_lock() {
            Ok(()) => Ok(DataDirectory { shards: path.join(SHARDS), _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!("{}; each node needs one of its own", ledger::Error::Locked),
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock it"),
        }
    }
}

pub struct ShardDirectories {
    directory: DataDirectory,
    settings: StoreSettings,
    cluster: Arc<Cluster>,
    /// A store may still be closing when its shard is opened again, so each opening has a number.
    openings: Cell<u64>,
}

fn is_of_a_shard(name: &str) -> bool {
    name.split_once('-').is_some_and(|(shard, opening)| shard.parse::<u8>().is_ok() && opening.parse::<u64>().is_ok())
}

async fn remove(path: PathBuf) {
    let shown = path.display().to_string();
    if let Ok(Err(error)) = tokio::task::spawn_blocking(|| fs::remove_dir_all(path)).await
        && error.kind() != std::io::ErrorKind::NotFound
    {
        tracing::warn!("cannot remove {shown}: {error}");
    }
}

impl ShardDirectories {
    /// Removes those of an earlier run.
    pub fn new(
        directory: DataDirectory,
        settings: StoreSettings,
        cluster: Arc<Cluster>,
    ) -> std::io::Result<ShardDirectories> {
        fs::create_dir_all(&directory.shards)?;
        for entry in fs::read_dir(&directory.shards)? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(is_of_a_shard) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(ShardDirectories { directory, settings, cluster, openings: Cell::new(0) })
    }
}

impl Stores for ShardDirectories {
    fn open(&self, shard: ShardId, bucket: Bucket) -> LocalBoxFuture<'_, Result<Store, ledger::Error>> {
        let path = self.directory.shards.join(format!("{shard}-{}", self.openings.replace(self.openings.get() + 1)));
        // Any node may come to have them all.
        let stores = self.cluster.roster().cluster.shards;
        let (options, bucket) = (self.settings.options(stores), self.settings.share_of(bucket, stores));
        Box::pin(async move {
            let opened = Store::open_with_bucket(&path, options, bucket).await;
            let store = opened.as_ref().ok().cloned();
            tokio::spawn(async move {
                if let Some(store) = store {
                    _ = store.stopped().await;
                }
                remove(path).await;
            });
            opened
        })
    }
}
