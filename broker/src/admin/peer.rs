//! The one route by which other nodes ask this one. No user's token or certificate opens it.

use axum::body::{Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::routing::post;
use subtle::ConstantTimeEq;

use super::routes::{App, Routes};
use crate::cluster::peers::{PEER_ROUTE, REQUEST_BYTES_MAX, TOKEN_HEADER};
use crate::model::refusal::{Refusal, Result};

pub fn routes() -> Routes {
    Routes::new().route(PEER_ROUTE, post(answer))
}

async fn answer(State(app): State<App>, request: Request) -> Result<Bytes> {
    let own = app.node.cluster.as_ref().map(|cluster| cluster.membership.own().token);
    let shown = request.headers().get(TOKEN_HEADER);
    if !own.zip(shown).is_some_and(|(own, shown)| own.as_bytes().ct_eq(shown.as_bytes()).into()) {
        return Err(Refusal::forbidden("this route is for the other nodes of a cluster"));
    }
    let envelope = to_bytes(request.into_body(), REQUEST_BYTES_MAX).await.map_err(Refusal::invalid)?;
    Ok(crate::node::answer(app.node, envelope).await)
}
