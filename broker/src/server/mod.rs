//! Listening for clients, and running a broker from start to stop.

mod connection;
mod consuming;
mod discovery;
mod producing;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ledger::{Access, Store};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;

use crate::broker::{Broker, OpenError};
use crate::clock::Clock;
use crate::config::Config;
use crate::http;
use crate::storage::tags;
pub use connection::serve_connection;

/// Descriptors that connections leave to the store, the listeners and HTTP.
const OTHER_DESCRIPTORS: u64 = 256;
const CONNECTIONS_MAX: u64 = 10_000;
/// After a failed accept, which mostly means that descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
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

async fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() };
    let listener = socket.and_then(|socket| {
        socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).and_then(|()| socket.listen(4096))
    });
    listener.map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!("port {} is already in use on {}; choose another with {flag}", address.port(), address.ip())
        }
        _ => anyhow!("cannot listen on {address}: {error}"),
    })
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

/// Raises the limit on open files as far as allowed, and returns how many connections that permits.
fn connection_limit() -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    descriptors.saturating_sub(OTHER_DESCRIPTORS).clamp(16, CONNECTIONS_MAX) as usize
}

/// Serves until a signal asks to stop, or until the log fails.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let connections = connection_limit();
    let clients = listen((config.bind, config.port).into(), "--port").await?;
    let admins = listen((config.bind, config.http_port).into(), "--http-port").await?;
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
        never = accept(clients, broker.clone(), Arc::new(advertised), connections) => match never {},
        outcome = axum::serve(admins, routes).into_future() => outcome.context("the HTTP server stopped")?,
        outcome = broker.store().stopped() => outcome.context("stopping, so that nothing more is confirmed")?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    broker.stop().await.context("the last writes failed")?;
    tokio::time::sleep(FAREWELL).await;
    tracing::info!("stopped");
    Ok(())
}

async fn accept(
    listener: TcpListener,
    broker: Arc<Broker>,
    advertised: Arc<Advertised>,
    limit: usize,
) -> std::convert::Infallible {
    let slots = Arc::new(Semaphore::new(limit));
    loop {
        let (socket, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let Ok(slot) = slots.clone().try_acquire_owned() else {
            let refusal =
                crate::refusal::Refusal::try_again(format!("the broker has reached its limit of {limit} connections"));
            _ = socket.into_std().and_then(|mut socket| {
                std::io::Write::write(&mut socket, &crate::wire::frame::encode(&refusal.to_error(u64::MAX)))
            });
            continue;
        };
        _ = socket.set_nodelay(true);
        let (broker, advertised) = (broker.clone(), advertised.clone());
        tokio::spawn(async move {
            let local = socket.local_addr().unwrap_or(address).to_string();
            let (reader, writer) = socket.into_split();
            serve_connection(broker, advertised, (address.to_string(), local), reader, writer).await;
            drop(slot);
        });
    }
}
