//! The HTTP server: Pulsar's admin API under `/admin/v2`, and Ebbline's own under `/ebbline/v1`.

mod cluster;
mod dead_letters;
mod entries;
mod metrics;
mod namespaces;
mod policies;
mod request;
mod scheduled;
mod schemas;
mod storage;
mod subscriptions;
mod topics;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::json;

use crate::broker::Broker;
use crate::refusal::{Refusal, Result};
use crate::server::Advertised;

const BODY_BYTES_MAX: usize = 2 << 20;

const NAMESPACE: &str = "/admin/v2/namespaces/{tenant}/{namespace}";
const TOPIC: &str = "/admin/v2/{domain}/{tenant}/{namespace}/{topic}";
const OWN_NAMESPACE: &str = "/ebbline/v1/namespaces/{tenant}/{namespace}";
const OWN_TOPIC: &str = "/ebbline/v1/topics/{tenant}/{namespace}/{topic}";
const OWN_SUBSCRIPTION: &str = "/ebbline/v1/topics/{tenant}/{namespace}/{topic}/subscriptions/{subscription}";

#[derive(Clone)]
struct App {
    broker: Arc<Broker>,
    advertised: Arc<Advertised>,
    is_loopback: bool,
}

type Routes = Router<App>;

pub fn routes(broker: Arc<Broker>, advertised: Advertised, is_loopback: bool) -> Router {
    let app = App { broker, advertised: Arc::new(advertised), is_loopback };
    let groups =
        [cluster::routes, namespaces::routes, policies::routes, topics::routes, subscriptions::routes, entries::routes];
    let own_groups = [schemas::routes, dead_letters::routes, scheduled::routes, storage::routes, metrics::routes];
    let routes =
        groups.into_iter().chain(own_groups).fold(Router::new(), |routes, group: fn() -> Routes| routes.merge(group()));
    routes
        .fallback(unknown)
        .method_not_allowed_fallback(async |method: Method, uri: Uri| unsupported(&method, &uri))
        .layer(middleware::from_fn_with_state(app.clone(), guard))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .with_state(app)
}

fn unsupported(method: &Method, uri: &Uri) -> Refusal {
    Refusal::unsupported(format!("{method} {} is not supported by Ebbline", uri.path()))
}

/// In Pulsar's API an unknown route is a feature that Ebbline lacks; 404 would say "no such topic".
async fn unknown(method: Method, uri: Uri) -> Refusal {
    if uri.path().starts_with("/admin/") {
        unsupported(&method, &uri)
    } else {
        Refusal::not_found(format!("no route {}", uri.path()))
    }
}

/// Keeps web pages out, and answers a change only once it is durable.
async fn guard(State(app): State<App>, request: Request, next: Next) -> Result<Response> {
    check_origin(&app, request.headers())?;
    let changes = request.method() != Method::GET;
    let response = next.run(request).await;
    if changes {
        app.broker.sync().await?;
    }
    Ok(response)
}

/// A browser says which page is asking. A page can also point its own name at the loopback
/// address, so there a browser must have asked for that address by a name that no page can own.
fn check_origin(app: &App, headers: &HeaderMap) -> Result<()> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host").unwrap_or_default();
    let is_foreign = text("origin").is_some_and(|origin| origin.split_once("://").is_none_or(|(_, page)| page != host));
    let is_browser = text("origin").is_some() || text("user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"));
    let name = host_name(headers);
    let is_own_name = name == "localhost"
        || name.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok()
        || app.advertised.host.as_deref() == Some(&name);
    if is_foreign || (app.is_loopback && is_browser && !is_own_name) {
        return Err(Refusal::forbidden("requests from a web page on another origin are refused"));
    }
    Ok(())
}

/// The host that the client asked for, without its port.
fn host_name(headers: &HeaderMap) -> String {
    let authority =
        headers.get(header::HOST).and_then(|host| axum::http::uri::Authority::try_from(host.as_bytes()).ok());
    authority.map_or("localhost".into(), |authority| authority.host().into())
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
