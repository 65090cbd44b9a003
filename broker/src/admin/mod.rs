//! The HTTP server: Pulsar's admin API under `/admin/v2`, and Ebbline's own under `/ebbline/v1`.

mod absent;
mod access;
mod broker_stats;
mod brokers;
mod clearing;
mod cluster;
mod console;
mod dead_letters;
mod delivery;
mod entries;
mod grants;
pub mod imports;
mod messages;
mod metrics;
mod names;
pub mod namespace_description;
mod namespaces;
mod overview;
mod peer;
mod policies;
pub mod policy_table;
mod remedies;
mod request;
mod routes;
mod scheduled;
mod schemas;
mod spelling;
mod storage;
mod subscriptions;
mod topic_stats;
mod topics;
mod transactions;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::json;

use crate::model::policy::capped;
use crate::model::refusal::{Refusal, Result};
use crate::node::site::{Site, Visitor};
use crate::node::{Node, SYNC_TIME};
use routes::{App, HEALTH, Routes, STATUS, unsupported};

const BODY_BYTES_MAX: usize = 2 << 20;

pub fn routes(node: Arc<Node>, site: Arc<Site>) -> Router {
    let body_bytes_max = capped(node.settings().restrictions.http_body_bytes, BODY_BYTES_MAX);
    let app = App { node, site };
    let groups = [
        absent::routes,
        brokers::routes,
        broker_stats::routes,
        clearing::routes,
        cluster::routes,
        delivery::routes,
        messages::routes,
        grants::routes,
        imports::routes,
        namespaces::routes,
        policies::routes,
        topics::routes,
        topic_stats::routes,
        subscriptions::routes,
        entries::routes,
        schemas::routes,
        dead_letters::routes,
        scheduled::routes,
        storage::routes,
        metrics::routes,
        overview::routes,
        transactions::routes,
    ];
    let routes = groups.into_iter().fold(Router::new(), |routes, group: fn() -> Routes| routes.merge(group()));
    routes
        .fallback(unknown)
        .method_not_allowed_fallback(async |method: Method, uri: Uri| unsupported(&method, &uri))
        .layer(middleware::from_fn_with_state(app.clone(), guard))
        // It holds no data, and has to load before it can ask for a token.
        .merge(console::routes())
        .merge(peer::routes())
        .layer(DefaultBodyLimit::max(body_bytes_max))
        .with_state(app)
}

/// In Pulsar's API an unknown route is a feature that Ebbline lacks; 404 would say "no such topic".
async fn unknown(method: Method, uri: Uri) -> Refusal {
    if uri.path().starts_with("/admin/") {
        unsupported(&method, &uri)
    } else {
        Refusal::not_found(format!("no route {}", uri.path()))
    }
}

/// Keeps strangers and web pages out, and answers a change only once it is durable. A read waits
/// for the metadata, so that a crash cannot take back a name, a count or a version that it gave.
async fn guard(State(app): State<App>, mut request: Request, next: Next) -> Result<Response> {
    access::check_origin(&app, request.headers())?;
    if ![HEALTH, STATUS].contains(&request.uri().path()) {
        let certified = request.extensions().get::<Visitor>().and_then(|visitor| visitor.certified.as_deref());
        let identity = access::identify(&app, request.headers(), certified).await?;
        request.extensions_mut().insert(identity);
        if !app.node.metadata.is_checked() && !is_about_the_node(request.uri().path()) {
            return Err(Refusal::try_again("the node is starting, and no shard has vouched for its metadata yet"));
        }
    }
    let (changes, is_about_names) = (request.method() != Method::GET, is_about_names(request.uri().path()));
    // A change goes in several steps, and must not stop halfway when its client hangs up. A replay is meant to.
    let response = if changes && !request.uri().path().ends_with("/dead-letters/replay") {
        tokio::spawn(next.run(request)).await.map_err(Refusal::try_again)?
    } else {
        next.run(request).await
    };
    if changes {
        app.node.sync().await?;
    } else if is_about_names {
        let unsure = |_| Refusal::try_again("the latest changes are in force, but not durable yet");
        tokio::time::timeout(SYNC_TIME, app.node.metadata.durable()).await.map_err(unsure)??;
    }
    Ok(response)
}

/// What an operator needs most when a node cannot start.
fn is_about_the_node(path: &str) -> bool {
    path == "/ebbline/v1/cluster" || path.starts_with("/metrics")
}

/// The reads whose answers clients keep. Statistics must not wait, least of all when the disk is in trouble.
fn is_about_names(path: &str) -> bool {
    path.starts_with("/admin/v2/schemas/") || path.ends_with("/partitions")
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (
            StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            Json(json!({ "reason": self.reason })),
        )
            .into_response()
    }
}
