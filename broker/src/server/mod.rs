//! Listening for clients, and running a broker from start to stop.

mod connection;
mod consuming;
mod credentials;
mod discovery;
mod ending;
mod handshake;
mod input;
mod listen;
mod pattern;
mod producing;
mod session;
mod staging;
mod subscribing;
mod watching;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ledger::{Access, Store};
use tokio::signal::unix::{SignalKind, signal};

use crate::admin;
use crate::config::{Config, Port, tls};
use crate::model::named::Named;
use crate::model::tags;
use crate::node::Node;
use crate::node::auth::{Authenticator, TokenChecker};
use crate::node::site::Site;
use crate::shard::{Clock, OpenError, let_other_tasks_move, store_part_bytes};
pub use connection::serve_connection;
use listen::Ports;

/// Time for the last receipts to reach their sockets.
const FAREWELL: Duration = Duration::from_millis(50);

/// Uploads may take one part in this many of the memory limit, and downloads another.
const BUCKET_PART: u64 = 8;

pub fn store_options(access: Access) -> ledger::Options {
    let mut options = ledger::Options::default();
    (options.access, options.sorted_tags) = (access, tags::SORTED.to_vec());
    options
}

async fn open(config: &Config) -> anyhow::Result<Arc<Node>> {
    let clock = Clock::system().context("cannot start a thread")?;
    let mut options = store_options(Access::Write);
    options.io_uring = config.io_uring;
    let (mut settings, directory) = (config.settings, config.data_dir.display());
    let place = match config.bucket.checked_url() {
        Some(url) => format!("data directory {directory} with {url}"),
        None => format!("data directory {directory}"),
    };
    let mut bucket = config.bucket.bucket().context(place.clone())?;
    if let Some(bucket) = &mut bucket {
        bucket.buffer_bytes = (settings.memory_bytes / BUCKET_PART) as usize;
        settings.memory_bytes -= 2 * bucket.buffer_bytes as u64;
        bucket.around_blocking = let_other_tasks_move;
    }
    options.cache_bytes = store_part_bytes(settings.memory_bytes);
    options.pending_bytes = options.pending_bytes.min(options.cache_bytes);
    let open = async {
        let store = match bucket {
            Some(bucket) => Store::open_with_bucket(&config.data_dir, options, bucket).await?,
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

/// Reads keys and binds ports, so that a mistake in either shows before the data is touched.
fn listen(config: &Config) -> anyhow::Result<(Ports, Ports, Site)> {
    let security = &config.security;
    let credentials = match (&security.tls_cert, &security.tls_key, &security.tls_client_ca) {
        (Some(certificate), Some(key), _) => Some(tls::credentials(certificate, key)?),
        (None, None, None) => None,
        _ => anyhow::bail!("TLS needs both a certificate and its key"),
    };
    let is_required = security.tls_client_cert_required;
    let client_ca = security.tls_client_ca.as_deref().map(|path| tls::ClientCa { path, is_required });
    let tokens = match &security.token_secret_key {
        Some(key) => Some(TokenChecker::new(&key.readings()?, security.token_rules.clone())),
        None => None,
    };

    let bind = |port: Port, flag: &str| {
        port.number().map(|number| listen::bind((config.bind, number).into(), flag)).transpose()
    };
    let bind_secure = |port: Port, flag: &str, handshakes: &tls::Handshakes| {
        let Some(credentials) = &credentials else { return anyhow::Ok(None) };
        let acceptor = tls::acceptor(credentials, client_ca, handshakes)?;
        Ok(bind(port, flag)?.map(|listener| (listener, acceptor)))
    };
    let clients = Ports {
        plain: bind(config.port, "--port")?,
        secure: bind_secure(security.tls_port, "--tls-port", &security.tls_handshakes)?,
    };
    let admins = Ports {
        plain: bind(config.http_port, "--http-port")?,
        secure: bind_secure(security.https_port, "--https-port", &security.https_handshakes)?,
    };
    let site = Site {
        host: config.advertised_address.clone(),
        port: clients.plain_address().map(|address| config.advertised_port.unwrap_or(address.port())),
        http_port: admins.plain_address().map(|address| address.port()),
        tls_port: clients.secure_address().map(|address| address.port()),
        https_port: admins.secure_address().map(|address| address.port()),
        listeners: config.advertised_listeners.clone(),
        is_loopback: config.bind.is_loopback(),
        authenticator: Authenticator::new(tokens, security.takes_certificates(), security.superuser_roles.clone()),
    };
    Ok((clients, admins, site))
}

/// The line with "listening on" comes last, and says that the broker is ready.
fn announce(config: &Config, node: &Node, site: &Site, clients: &Ports, admins: &Ports) {
    let url = |scheme: &str, address: Option<SocketAddr>| address.map(|address| format!("{scheme}://{address}"));
    let join = |urls: [Option<String>; 2]| urls.into_iter().flatten().collect::<Vec<_>>().join(" and ");
    let (secure, secure_http) = (url("pulsar+ssl", clients.secure_address()), url("https", admins.secure_address()));
    if secure.is_some() || secure_http.is_some() {
        tracing::info!("TLS on {}", join([secure.clone(), secure_http.clone()]));
    }
    if !(site.is_loopback || site.authenticator.is_on()) {
        tracing::warn!("NO AUTHENTICATION: anyone who can reach {} can read, write and delete everything", config.bind);
    }
    tracing::info!("data in {} through {}", config.data_dir.display(), node.store().io_path());
    if let Some(bucket) = node.store().bucket() {
        tracing::info!("kept in {}; a receipt waits for the {}", bucket.url(), bucket.durability.name());
    }
    let (plain, plain_http) = (url("pulsar", clients.plain_address()), url("http", admins.plain_address()));
    tracing::info!("listening on {}", join([plain.or(secure), plain_http.or(secure_http)]));
}

/// Serves until a signal asks to stop, or until the log fails.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Past a limit on file size, a write is to fail with its reason rather than kill the process.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let connections = listen::Limits::for_this_process(&config.settings.restrictions);
    let (clients, admins, site) = listen(&config)?;
    let (node, site) = (open(&config).await?, Arc::new(site));
    announce(&config, &node, &site, &clients, &admins);
    tokio::select! {
        never = clients.serve_clients(node.clone(), site.clone(), connections) => match never {},
        never = admins.serve_http(admin::routes(node.clone(), site.clone()), connections) => match never {},
        outcome = node.store().stopped() => outcome.context("stopping, so that nothing more is confirmed")?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    node.shard.stop().await.context("the last writes failed")?;
    tokio::time::sleep(FAREWELL).await;
    tracing::info!("stopped");
    Ok(())
}
