//! `/metrics`, for this process alone.

mod broker;
mod process;
mod storage;
mod text;
mod topics;

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use futures_util::{StreamExt, stream};

use super::request::{Call, Reply};
use super::routes::Routes;

pub fn routes() -> Routes {
    Routes::new().route("/metrics", get(scrape)).route("/metrics/", get(scrape))
}

async fn scrape(call: Call) -> Reply {
    let figures = topics::Figures::of(&call.node).await;
    let labels = format!("cluster=\"{}\"", text::label(call.cluster_name()));
    let head = broker::metrics(&call.node, &labels) + &process::metrics(&call.site, &labels) + &figures.totals(&labels);
    let pieces = stream::iter([head].into_iter().chain(figures.into_pieces())).then(async |piece| {
        // A client that reads as fast as this writes must not keep the thread to itself.
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(piece)
    });
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], Body::from_stream(pieces))
        .into_response())
}
