//! Running a single broker from start to stop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ledger::Store;

use super::entrances::Entrances;
use super::store_settings::StoreSettings;
use crate::config::Config;
use crate::model::named::Named;
use crate::node::Node;
use crate::shard::{Clock, OpenError};

/// Time for the last receipts to reach their sockets.
const FAREWELL: Duration = Duration::from_millis(50);

async fn open(config: &Config) -> anyhow::Result<Arc<Node>> {
    let clock = Clock::system().context("cannot start a thread")?;
    let (stores, directory) = (StoreSettings::new(config), config.data_dir.display());
    let place = match config.bucket.checked_url() {
        Some(url) => format!("data directory {directory} with {url}"),
        None => format!("data directory {directory}"),
    };
    let bucket = config.bucket.bucket().context(place.clone())?;
    let (options, settings) = (stores.options(1), stores.with_memory_left(config.settings.clone()));
    let open = async {
        let store = match bucket {
            Some(bucket) => Store::open_with_bucket(&config.data_dir, options, stores.share_of(bucket, 1)).await?,
            None => Store::open(&config.data_dir, options).await?,
        };
        Node::open(store, clock, settings, config.policies.clone()).await
    };
    open.await.map_err(|error| match error {
        OpenError::Store(ledger::Error::Damaged(_)) | OpenError::Catalogue(_) if config.bucket.url.is_none() => {
            anyhow!("{place}: {error}; `ebbline repair {directory}` says what can be saved")
        }
        OpenError::Catalogue(_) => {
            anyhow!("{place}: {error}; `ebbline repair {directory} --object-store URL` says what can be saved")
        }
        OpenError::Store(ledger::Error::NeedsBucket { .. }) => anyhow!("{place}: {error}; start with --object-store"),
        OpenError::Store(ledger::Error::NeedsTakeOver(_)) => {
            anyhow!("{place}: {error}; start on that disk, or give them up with --take-over")
        }
        error => anyhow!("{place}: {error}"),
    })
}

pub async fn run(config: Config, entrances: Entrances, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let node = open(&config).await?;
    let shard = node.only_shard().context("the store is not open")?;
    let (store, ready) = (&shard.services().store, entrances.announce(&config));
    tracing::info!("data in {} through {}", config.data_dir.display(), store.io_path());
    if let Some(bucket) = store.bucket() {
        tracing::info!("kept in {}; a receipt waits for the {}", bucket.url(), bucket.durability.name());
    }
    tracing::info!("{ready}");
    tokio::select! {
        never = entrances.serve(node) => match never {},
        outcome = store.stopped() => outcome.context("stopping, so that nothing more is confirmed")?,
        () = stop => {}
    }
    shard.stop().await.context("the last writes failed")?;
    tokio::time::sleep(FAREWELL).await;
    Ok(())
}
