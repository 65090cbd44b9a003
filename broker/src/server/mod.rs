//! Listening for clients, and running a broker from start to stop.

mod connection;
mod consuming;
mod credentials;
mod discovery;
mod listen;
mod producing;
mod watching;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ledger::{Access, Store};
use tokio::signal::unix::{SignalKind, signal};

use crate::auth::{self, Authenticator};
use crate::broker::{Broker, OpenError};
use crate::clock::Clock;
use crate::config::Config;
use crate::site::Site;
use crate::storage::tags;
use crate::{http, tls};
pub use connection::serve_connection;
use listen::Ports;

/// Time for the last receipts to reach their sockets.
const FAREWELL: Duration = Duration::from_millis(50);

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

/// Reads keys and binds ports, so that a mistake in either shows before the data is touched.
fn listen(config: &Config) -> anyhow::Result<(Ports, Ports, Site)> {
    let security = &config.security;
    let tls = match (&security.tls_cert, &security.tls_key, security.tls_client_ca.as_deref()) {
        (Some(certificate), Some(key), client_ca) => Some(tls::acceptor(certificate, key, client_ca)?),
        (None, None, None) => None,
        _ => anyhow::bail!("TLS needs both a certificate and its key"),
    };
    let secret = security.token_secret_key.as_deref().map(auth::read_secret).transpose()?;
    let authenticator =
        Authenticator::new(secret.as_deref(), security.tls_client_ca.is_some(), security.superuser_roles.clone());
    let ports = |plain: (u16, &str), secure: (u16, &str)| {
        let bind = |(port, flag)| listen::bind((config.bind, port).into(), flag);
        anyhow::Ok(Ports {
            plain: bind(plain)?,
            secure: tls.clone().map(|tls| bind(secure).map(|listener| (listener, tls))).transpose()?,
        })
    };
    let clients = ports((config.port, "--port"), (security.tls_port, "--tls-port"))?;
    let admins = ports((config.http_port, "--http-port"), (security.https_port, "--https-port"))?;
    let secure_port = |ports: &Ports| Some(ports.secure.as_ref()?.0.local_addr().ok()?.port());
    let site = Site {
        host: config.advertised_address.clone(),
        port: config.advertised_port.unwrap_or(clients.plain.local_addr()?.port()),
        http_port: admins.plain.local_addr()?.port(),
        tls_ports: secure_port(&clients).zip(secure_port(&admins)),
        is_loopback: config.bind.is_loopback(),
        authenticator,
    };
    Ok((clients, admins, site))
}

/// Serves until a signal asks to stop, or until the log fails.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Past a limit on file size, a write is to fail with its reason rather than kill the process.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let connections = listen::Limits::for_this_process();
    let (clients, admins, site) = listen(&config)?;
    let (broker, site) = (open(&config).await?, Arc::new(site));
    if let Some((secure, secure_http)) = clients.secure.as_ref().zip(admins.secure.as_ref()) {
        tracing::info!("TLS on pulsar+ssl://{} and https://{}", secure.0.local_addr()?, secure_http.0.local_addr()?);
    }
    if !(site.is_loopback || site.authenticator.is_on()) {
        tracing::warn!("NO AUTHENTICATION: anyone who can reach {} can read, write and delete everything", config.bind);
    }
    tracing::info!("data in {} through {}", config.data_dir.display(), broker.store().io_path());
    tracing::info!("listening on pulsar://{} and http://{}", clients.plain.local_addr()?, admins.plain.local_addr()?);
    tokio::select! {
        never = clients.serve_clients(broker.clone(), site.clone(), connections) => match never {},
        never = admins.serve_http(http::routes(broker.clone(), site.clone()), connections) => match never {},
        outcome = broker.store().stopped() => outcome.context("stopping, so that nothing more is confirmed")?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    broker.stop().await.context("the last writes failed")?;
    tokio::time::sleep(FAREWELL).await;
    tracing::info!("stopped");
    Ok(())
}
