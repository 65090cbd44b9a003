//! Listening for clients, and running a broker from start to stop.

mod certificates;
mod clustered;
mod connection;
mod consuming;
mod credentials;
mod deferred;
mod discovery;
mod ending;
mod entrances;
mod handshake;
mod input;
mod listen;
mod pattern;
mod producing;
mod reloading;
mod session;
mod shard_directories;
mod single;
mod staging;
mod store_settings;
mod subscribing;
mod transactions;
mod watching;

use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
pub use connection::serve_connection;
use entrances::Entrances;
use reloading::Reloader;
pub use store_settings::store_options;

/// Serves until a signal asks to stop, or until the log fails.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Past a limit on file size, a write is to fail with its reason rather than kill the process.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    listen::raise_the_limit_on_open_files();
    let (hang_up, mut reloader) = (signal(SignalKind::hangup())?, Reloader::default());
    let entrances = Entrances::bind(&config, &mut reloader)?;
    let site = entrances.site.clone();
    tokio::spawn(reloader.run(hang_up));
    tokio::spawn(async move { site.authenticator.follow_issuers().await });
    if config.cluster.is_on() {
        clustered::run(config, entrances, stop).await?;
    } else {
        single::run(config, entrances, stop).await?;
    }
    tracing::info!("stopped");
    Ok(())
}
