//! Listening for clients, and running a broker from start to stop.

mod connection;
mod consuming;
mod discovery;
mod listen;
mod producing;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ledger::{Access, Store};
use tokio::signal::unix::{SignalKind, signal};

use crate::broker::{Broker, OpenError};
use crate::clock::Clock;
use crate::config::Config;
use crate::http;
use crate::storage::tags;
pub use connection::serve_connection;

/// Time for the last receipts to reach their sockets.
const FAREWELL: Duration = Duration::from_millis(50);

/// Where clients are told to find this broker.
#[derive(Clone, Debug, Default)]
pub struct Advertised {
    /// Without one, clients keep to the address that they already have.
    pub host: Option<String>,
    pub port: u16,
    pub http_port: u16,
}

pub fn store_options(access: Access) -> ledger::Options {
    let mut options = ledger::Options::default();
    (options.access, options.sorted_tags) = (access, tags::SORTED.to_vec());
    options
}

async fn open(config: &Config) -> anyhow::Result<Arc<Broker>> {
    let clock = Clock::system().context("cannot start a thread")?;
    let mut options = store_options(Access::Write);
    options.io_uring = config.io_uring;
    let open = async {
        Broker::open(Store::open(&config.data_dir, options).await?, clock, config.settings, config.policies.clone())
            .await
    };
    let directory = config.data_dir.display();
    open.await.map_err(|error| match error {
        OpenError::Store(ledger::Error::Damaged(_)) | OpenError::Catalogue(_) => {
            anyhow!("data directory {directory}: {error}; `ebbline repair {directory}` says what can be saved")
        }
        error => anyhow!("data directory {directory}: {error}"),
    })
}

/// Serves until a signal asks to stop, or until the log fails.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Past a limit on file size, a write is to fail with its reason rather than kill the process.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let connections = listen::Limits::for_this_process();
    let clients = listen::bind((config.bind, config.port).into(), "--port")?;
    let admins = listen::bind((config.bind, config.http_port).into(), "--http-port")?;
    let (address, http_address) = (clients.local_addr()?, admins.local_addr()?);
    let broker = open(&config).await?;
    let advertised = Advertised {
        host: config.advertised_address,
        port: config.advertised_port.unwrap_or(address.port()),
        http_port: http_address.port(),
    };

    tracing::info!("listening on pulsar://{address} and http://{http_address}");
    tracing::info!("data in {} through {}", config.data_dir.display(), broker.store().io_path());
    if !config.bind.is_loopback() {
        tracing::warn!("NO AUTHENTICATION: anyone who can reach {} can read, write and delete everything", config.bind);
    }
    let routes = http::routes(broker.clone(), advertised.clone(), config.bind.is_loopback());
    tokio::select! {
        never = listen::serve_clients(clients, broker.clone(), Arc::new(advertised), connections) => match never {},
        never = listen::serve_http(admins, routes, connections) => match never {},
        outcome = broker.store().stopped() => outcome.context("stopping, so that nothing more is confirmed")?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    broker.stop().await.context("the last writes failed")?;
    tokio::time::sleep(FAREWELL).await;
    tracing::info!("stopped");
    Ok(())
}
