//! The HTTP server: Pulsar's admin API under `/admin/v2`, and Ebbline's own under `/ebbline/v1`.

mod access;
mod cluster;
mod console;
mod dead_letters;
mod entries;
mod metrics;
mod names;
mod namespace_description;
mod namespaces;
mod overview;
mod policies;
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

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::json;

use crate::model::policy::capped;
use crate::model::refusal::{Refusal, Result};
use crate::node::Node;
use crate::node::site::{Site, Visitor};
use routes::{App, HEALTH, Routes, unsupported};

const BODY_BYTES_MAX: usize = 2 << 20;

const SYNC_TIME: std::time::Duration = std::time::Duration::from_secs(20);

pub fn routes(node: Arc<Node>, site: Arc<Site>) -> Router {
    let body_bytes_max = capped(node.settings().restrictions.http_body_bytes, BODY_BYTES_MAX);
    let app = App { node, site };
    let groups = [
        cluster::routes,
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
    ];
    let routes = groups.into_iter().fold(Router::new(), |routes, group: fn() -> Routes| routes.merge(group()));
    routes
        .fallback(unknown)
        .method_not_allowed_fallback(async |method: Method, uri: Uri| unsupported(&method, &uri))
        .layer(middleware::from_fn_with_state(app.clone(), guard))
        // It holds no data, and has to load before it can ask for a token.
        .merge(console::routes())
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
    if request.uri().path() != HEALTH {
        let certified = request.extensions().get::<Visitor>().and_then(|visitor| visitor.certified.as_deref());
        let identity = access::identify(&app, request.headers(), certified)?;
        request.extensions_mut().insert(identity);
    }
    let (changes, is_about_names) = (request.method() != Method::GET, is_about_names(request.uri().path()));
    // A change goes in several steps, and must not stop halfway when its client hangs up. A replay is meant to.
    let response = if changes && !request.uri().path().ends_with("/dead-letters/replay") {
        tokio::spawn(next.run(request)).await.map_err(Refusal::try_again)?
    } else {
        next.run(request).await
    };
    let durable = async {
        match (changes, is_about_names) {
            (true, _) => app.node.shard.sync().await,
            (false, true) => app.node.metadata.durable().await,
            (false, false) => Ok(()),
        }
    };
    let unsure = |_| {
        let why = match app.node.store() {
            store if store.is_full() => "disk full",
            store if store.bucket_stats().is_some_and(|stats| stats.trouble.is_some()) => "the bucket does not answer",
            _ => "the disk does not answer",
        };
        Refusal::try_again(format!("{why}: the change is in force, but not durable yet"))
    };
    tokio::time::timeout(SYNC_TIME, durable).await.map_err(unsure)??;
    Ok(response)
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
