//! All that a simulated user can reach, be it one broker or a cluster.

use std::sync::Arc;

use anyhow::ensure;
use axum::body::Body;
use axum::http::{HeaderMap, Request};
use bytes::Bytes;
use ebbline::client::Connection;
use ebbline::node::Node;
use ebbline::server::serve_connection;
use ebbline::shard::Clock;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::Value;
use tokio::io::DuplexStream;

pub const SOCKET_BYTES: usize = 64 << 10;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub trait Brokers {
    fn clock(&self) -> &Clock;
    /// To the broker that serves the topic.
    async fn connect_for(&self, topic: &str) -> anyhow::Result<Connection>;
    /// A status from 500 on is an error.
    async fn request(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Reply>;
    /// What SIGTERM does, to every broker.
    async fn stop(&self);
    /// Called between a consumer's receiving and its acting. Fails if it may not have got everything.
    async fn after_receiving(&self) -> anyhow::Result<()>;

    /// A request that has to succeed, unless there is a fault. An empty reply is `null`.
    async fn call(&self, method: &str, path: &str, body: impl Into<Value>) -> anyhow::Result<Value> {
        let Reply { status, body, .. } = self.request(method, path, &body.into()).await?;
        ensure!(status < 300, "{method} {path}: {status} {body:?}");
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }

    async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call("GET", path, ()).await
    }
}

/// The handlers of one broker's connections and HTTP requests.
pub struct Handlers {
    node: Arc<Node>,
    routes: TowerToHyperService<axum::Router>,
}

impl Handlers {
    pub fn new(node: &Arc<Node>) -> Handlers {
        let routes = TowerToHyperService::new(ebbline::admin::routes(node.clone(), Arc::default()));
        Handlers { node: node.clone(), routes }
    }

    pub fn socket(&self) -> DuplexStream {
        let (near, far) = tokio::io::duplex(SOCKET_BYTES);
        let (reader, writer) = tokio::io::split(far);
        tokio::spawn(serve_connection(self.node.clone(), Arc::default(), Default::default(), reader, writer));
        near
    }

    pub async fn request(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Reply> {
        let request = Request::builder().method(method).uri(path).body(Body::from(body.to_string()))?;
        let (head, body) = self.routes.call(request).await?.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await?;
        ensure!(head.status.as_u16() < 500, "{method} {path}: {body:?}");
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }
}

pub async fn connect_over(socket: DuplexStream) -> anyhow::Result<Connection> {
    let (reader, writer) = tokio::io::split(socket);
    Connection::over(reader, writer, None).await
}
