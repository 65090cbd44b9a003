//! Accepting connections, never more than leave the store its descriptors.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::OptionFuture;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::certificates::SharedAcceptor;
use super::connection::serve_connection;
use crate::config::tls;
use crate::model::policy::{Restrictions, capped};
use crate::model::refusal::Refusal;
use crate::node::Node;
use crate::node::site::{Site, Visitor};
use crate::shard::error;
use crate::wire::{commands, frame};

/// Descriptors that connections leave to each store, and so to the runtime too.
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
    clients_per_host: Option<usize>,
    http: usize,
}

pub fn raise_the_limit_on_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

impl Limits {
    /// Shares out the limit on open files.
    pub fn for_this_process(restrictions: &Restrictions, stores: usize) -> Limits {
        let spare =
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(stores as u64 * OTHER_DESCRIPTORS);
        let http = (spare / 8).clamp(8, HTTP_MAX);
        let clients = spare.saturating_sub(http).clamp(8, CLIENTS_MAX);
        Limits {
            clients: capped(restrictions.connections, clients as usize),
            clients_per_host: restrictions.connections_per_host,
            http: capped(restrictions.http_connections, http as usize),
        }
    }
}

/// Counts a service's open connections.
struct Slots {
    limit: usize,
    limit_per_host: Option<usize>,
    /// In all, and by the client's address.
    taken: Mutex<(usize, HashMap<IpAddr, usize>)>,
}

/// Given back when dropped.
struct Slot(Arc<Slots>, IpAddr);

impl Slots {
    fn new(limit: usize, limit_per_host: Option<usize>) -> Arc<Slots> {
        Arc::new(Slots { limit, limit_per_host, taken: Mutex::default() })
    }

    fn take(self: &Arc<Self>, host: IpAddr) -> Result<Slot, Refusal> {
        let (total, by_host) = &mut *self.taken.lock();
        if *total >= self.limit {
            return Err(Refusal::try_again(format!("the broker has reached its limit of {} connections", self.limit)));
        }
        let of_host = by_host.entry(host).or_default();
        if self.limit_per_host.is_some_and(|limit| *of_host >= limit) {
            return Err(Refusal::try_again(format!("the broker allows {of_host} connections from one address")));
        }
        *of_host += 1;
        *total += 1;
        Ok(Slot(self.clone(), host))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Slot(slots, host) = self;
        let (total, by_host) = &mut *slots.taken.lock();
        *total -= 1;
        match by_host.get_mut(host) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = by_host.remove(host),
        }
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

/// One service's plain port and its port with TLS. Either may be off.
pub struct Ports {
    pub plain: Option<TcpListener>,
    pub secure: Option<(TcpListener, SharedAcceptor)>,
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
    let report =
        |error: &_| tracing::warn!(client = %address, "the TLS handshake failed: {error}{}", tls::remedy(error));
    let stream = stream.inspect_err(report).ok()?;
    visitor.certified = stream.get_ref().1.peer_certificates().and_then(|chain| tls::common_name(chain.first()?));
    let (reader, writer) = tokio::io::split(stream);
    Some((visitor, Box::new(reader), Box::new(writer)))
}

impl Ports {
    pub fn plain_address(&self) -> Option<SocketAddr> {
        self.plain.as_ref()?.local_addr().ok()
    }

    pub fn secure_address(&self) -> Option<SocketAddr> {
        self.secure.as_ref()?.0.local_addr().ok()
    }

    async fn accept(&self) -> (std::io::Result<(TcpStream, SocketAddr)>, Option<TlsAcceptor>) {
        let plain = self.plain.as_ref().map(async |listener| (listener.accept().await, None));
        let secure =
            self.secure.as_ref().map(async |(listener, tls)| (listener.accept().await, Some(tls.read().clone())));
        tokio::select! {
            Some(accepted) = OptionFuture::from(plain) => accepted,
            Some(accepted) = OptionFuture::from(secure) => accepted,
            else => std::future::pending().await,
        }
    }

    /// A connection that finds no slot is sent the bytes of its refusal, and closed.
    async fn serve<F>(
        self,
        slots: Arc<Slots>,
        encode: fn(Refusal) -> Vec<u8>,
        serve: impl FnOnce(Visitor, Reader, Writer) -> F + Clone + Send + 'static,
    ) -> Infallible
    where
        F: Future<Output = ()> + Send,
    {
        loop {
            let (accepted, tls) = self.accept().await;
            let (socket, address) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            match slots.take(address.ip()) {
                Ok(slot) => {
                    let serve = serve.clone();
                    tokio::spawn(async move {
                        if let Some((visitor, reader, writer)) = greet(socket, address, tls).await {
                            serve(visitor, reader, writer).await;
                        }
                        drop(slot);
                    });
                }
                Err(refusal) if tls.is_none() => {
                    _ = socket.into_std().and_then(|mut socket| socket.write(&encode(refusal)))
                }
                Err(_) => {}
            }
        }
    }

    pub async fn serve_clients(self, node: Arc<Node>, site: Arc<Site>, limits: Limits) -> Infallible {
        let encode = |refusal: Refusal| frame::encode(&error(&refusal, commands::NO_REQUEST)).into();
        let serve = |visitor, reader, writer| async move {
            site.connections_opened.fetch_add(1, Relaxed);
            serve_connection(node, site.clone(), visitor, reader, writer).await;
            site.connections_closed.fetch_add(1, Relaxed);
        };
        self.serve(Slots::new(limits.clients, limits.clients_per_host), encode, serve).await
    }

    pub async fn serve_http(self, routes: axum::Router, limits: Limits) -> Infallible {
        let encode = |refusal: Refusal| {
            let body = serde_json::json!({ "reason": refusal.reason }).to_string();
            let head = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json";
            format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into()
        };
        let serve = |visitor, reader, writer| serve_http_connection(routes, visitor, reader, writer);
        self.serve(Slots::new(limits.http, None), encode, serve).await
    }
}

async fn serve_http_connection(
    routes: axum::Router,
    visitor: Visitor,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
) {
    let routes = TowerToHyperService::new(routes);
    let service = hyper::service::service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(visitor.clone());
        hyper::service::Service::call(&routes, request)
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HTTP_SILENCE);
    _ = http.serve_connection(TokioIo::new(tokio::io::join(reader, writer)), service).await;
}
