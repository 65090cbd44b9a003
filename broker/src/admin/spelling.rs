//! The one response header whose letter case matters: Java's admin client compares it exactly.

use axum::body::Body;
use axum::http::{Extensions, Request, Response};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nX-Pulsar-PROPERTY: x\r\nConnection: close\r\n\r\n";

/// Response extensions that make hyper write `X-Pulsar-PROPERTY` as it stands. hyper takes such
/// spellings only from a request that it has parsed, so it is given one, in memory.
pub async fn exact_case() -> Extensions {
    static SPELLINGS: OnceCell<Extensions> = OnceCell::const_new();
    let learn = async || {
        let (mut client, server) = tokio::io::duplex(4096);
        _ = client.write_all(REQUEST).await;
        let learnt = parking_lot::Mutex::new(Extensions::new());
        let service = hyper::service::service_fn(|request: Request<_>| {
            *learnt.lock() = request.extensions().clone();
            std::future::ready(Ok::<_, std::convert::Infallible>(Response::new(Body::empty())))
        });
        _ = http1::Builder::new().preserve_header_case(true).serve_connection(TokioIo::new(server), service).await;
        learnt.into_inner()
    };
    SPELLINGS.get_or_init(learn).await.clone()
}
