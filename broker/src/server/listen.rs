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
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::serve_connection;
use crate::broker::Broker;
use crate::refusal::Refusal;
use crate::site::{Site, Visitor};
use crate::tls;
use crate::wire::{commands, frame};

/// Descriptors that connections leave to the store and the runtime.
const OTHER_DESCRIPTORS: u64 = 160;
const CLIENTS_MAX: u64 = 10_000;
const HTTP_MAX: u64 = 1000;
/// An HTTP connection that takes this long to begin its next request is closed.
const HTTP_SILENCE: Duration = Duration::from_secs(75);
/// After a failed accept, which mostly means that descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const TLS_HANDSHAKE_TIME: Duration = Duration::from_secs(10);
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

type Reader = Box<dyn AsyncRead + Unpin + Send>;
type Writer = Box<dyn AsyncWrite + Unpin + Send>;

/// A plain port, and perhaps one with TLS for the same service.
pub struct Ports {
    pub plain: TcpListener,
    pub secure: Option<(TcpListener, TlsAcceptor)>,
}

async fn greet(socket: TcpStream, address: SocketAddr, tls: Option<TlsAcceptor>) -> Option<(Visitor, Reader, Writer)> {
    _ = socket.set_nodelay(true);
    let mut visitor =
        Visitor { address: address.to_string(), local_address: socket.local_addr().ok()?.to_string(), certified: None };
    let Some(tls) = tls else {
        let (reader, writer) = socket.into_split();
        return Some((visitor, Box::new(reader), Box::new(writer)));
    };
    let stream = tokio::time::timeout(TLS_HANDSHAKE_TIME, tls.accept(socket)).await.ok()?;
    let stream =
        stream.inspect_err(|error| tracing::warn!(client = %address, "the TLS handshake failed: {error}")).ok()?;
    visitor.certified = stream.get_ref().1.peer_certificates().and_then(|chain| tls::common_name(chain.first()?));
    let (reader, writer) = tokio::io::split(stream);
    Some((visitor, Box::new(reader), Box::new(writer)))
}

impl Ports {
    /// Serves up to `limit` connections at once. One more is sent `refusal` and closed.
    async fn serve<F>(
        self,
        limit: usize,
        refusal: &[u8],
        serve: impl FnOnce(Visitor, Reader, Writer) -> F + Clone + Send + 'static,
    ) -> Infallible
    where
        F: Future<Output = ()> + Send,
    {
        let slots = Arc::new(Semaphore::new(limit));
        loop {
            let secure = self.secure.as_ref().map(async |(listener, tls)| (listener.accept().await, Some(tls.clone())));
            let (accepted, tls) = tokio::select! {
                accepted = self.plain.accept() => (accepted, None),
                Some(accepted) = futures_util::future::OptionFuture::from(secure) => accepted,
            };
            match (accepted, slots.clone().try_acquire_owned()) {
                (Ok((socket, address)), Ok(slot)) => {
                    let serve = serve.clone();
                    tokio::spawn(async move {
                        if let Some((visitor, reader, writer)) = greet(socket, address, tls).await {
                            serve(visitor, reader, writer).await;
                        }
                        drop(slot);
                    });
                }
                (Ok((socket, _)), Err(_)) if tls.is_none() => {
                    _ = socket.into_std().and_then(|mut socket| socket.write(refusal))
                }
                (Ok(_), Err(_)) => {}
                (Err(error), _) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    pub async fn serve_clients(self, broker: Arc<Broker>, site: Arc<Site>, limits: Limits) -> Infallible {
        let refusal = frame::encode(&too_many(limits.clients).to_error(commands::NO_REQUEST));
        self.serve(limits.clients, &refusal, |visitor, reader, writer| {
            serve_connection(broker, site, visitor, reader, writer)
        })
        .await
    }

    pub async fn serve_http(self, routes: axum::Router, limits: Limits) -> Infallible {
        let body = serde_json::json!({ "reason": too_many(limits.http).reason }).to_string();
        let head = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json";
        let refusal = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        let serve = |visitor: Visitor, reader, writer| async move {
            let routes = TowerToHyperService::new(routes);
            let service = hyper::service::service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
                request.extensions_mut().insert(visitor.clone());
                hyper::service::Service::call(&routes, request)
            });
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HTTP_SILENCE);
            _ = http.serve_connection(TokioIo::new(tokio::io::join(reader, writer)), service).await;
        };
        self.serve(limits.http, refusal.as_bytes(), serve).await
    }
}

fn too_many(limit: usize) -> Refusal {
    Refusal::try_again(format!("the broker has reached its limit of {limit} connections"))
}
