//! Accepting connections, never more than leave the store its descriptors.

use std::convert::Infallible;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use super::{Advertised, serve_connection};
use crate::broker::Broker;
use crate::refusal::Refusal;
use crate::wire::{commands, frame};

/// Descriptors that connections leave to the store and the runtime.
const OTHER_DESCRIPTORS: u64 = 160;
const CLIENTS_MAX: u64 = 10_000;
const HTTP_MAX: u64 = 1000;
/// An HTTP connection that takes this long to begin its next request is closed.
const HTTP_SILENCE: Duration = Duration::from_secs(75);
/// After a failed accept, which mostly means that descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const BACKLOG: u32 = 4096;

#[derive(Clone, Copy)]
pub struct Limits {
    clients: usize,
    http: usize,
}

impl Limits {
    /// Raises the limit on open files as far as allowed, and shares it out.
    pub fn for_this_process() -> Limits {
        let maximum = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let spare = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(OTHER_DESCRIPTORS);
        let http = (spare / 8).clamp(8, HTTP_MAX);
        Limits { clients: spare.saturating_sub(http).clamp(8, CLIENTS_MAX) as usize, http: http as usize }
    }
}

/// `flag` is the option that chooses another port.
pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!("port {} is already in use on {}; choose another with {flag}", address.port(), address.ip())
        }
        _ => anyhow!("cannot listen on {address}: {error}"),
    })
}

/// Serves up to `limit` connections at once. One more is sent `refusal` and closed.
async fn accept<F>(
    listener: TcpListener,
    limit: usize,
    refusal: &[u8],
    serve: impl Fn(TcpStream, SocketAddr) -> F,
) -> Infallible
where
    F: Future<Output = ()> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(limit));
    loop {
        match (listener.accept().await, slots.clone().try_acquire_owned()) {
            (Ok((socket, address)), Ok(slot)) => {
                _ = socket.set_nodelay(true);
                let serving = serve(socket, address);
                tokio::spawn(async move {
                    serving.await;
                    drop(slot);
                });
            }
            (Ok((socket, _)), Err(_)) => _ = socket.into_std().and_then(|mut socket| socket.write(refusal)),
            (Err(error), _) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn too_many(limit: usize) -> Refusal {
    Refusal::try_again(format!("the broker has reached its limit of {limit} connections"))
}

pub async fn serve_clients(
    listener: TcpListener,
    broker: Arc<Broker>,
    advertised: Arc<Advertised>,
    limits: Limits,
) -> Infallible {
    let refusal = frame::encode(&too_many(limits.clients).to_error(commands::NO_REQUEST));
    let serve = |socket: TcpStream, address: SocketAddr| {
        let addresses = (address.to_string(), socket.local_addr().unwrap_or(address).to_string());
        let (reader, writer) = socket.into_split();
        serve_connection(broker.clone(), advertised.clone(), addresses, reader, writer)
    };
    accept(listener, limits.clients, &refusal, serve).await
}

pub async fn serve_http(listener: TcpListener, routes: axum::Router, limits: Limits) -> Infallible {
    let body = serde_json::json!({ "reason": too_many(limits.http).reason }).to_string();
    let refusal = format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let serve = |socket: TcpStream, _| {
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HTTP_SILENCE);
        let serving = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone()));
        async { _ = serving.await }
    };
    accept(listener, limits.http, refusal.as_bytes(), serve).await
}
