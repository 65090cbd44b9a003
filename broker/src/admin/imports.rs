//! The routes by which `ebbline migrate` brings in a topic's entries and its subscriptions' cursors, and keeps
//! a namespace's policies from removing them meanwhile.

use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post, put};
use bytes::{Buf, BufMut, Bytes};
use cursor::Position;

use super::request::{Call, Reply, done, json};
use super::routes::{OWN_NAMESPACE, OWN_SUBSCRIPTION, OWN_TOPIC, Routes};
use crate::model::ids::MessageRef;
use crate::model::policy::Policies;
use crate::model::refusal::Refusal;
use crate::node::requests::{Import, LastImported};

/// The largest message, and a usual batch before it.
const BODY_BYTES_MAX: usize = 24 << 20;
/// This keeps a request within what nodes take from each other.
pub const ENTRIES_MAX: usize = 50_000;

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{OWN_NAMESPACE}/import"), put(begin).delete(end))
        .route(&format!("{OWN_TOPIC}/import"), get(last).post(entries))
        .route(&format!("{OWN_SUBSCRIPTION}/import"), post(cursor))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
}

/// Adds an entry, with the id that it has on the other broker, to the body of a request.
pub fn put_entry(body: &mut Vec<u8>, id: Position, entry: &[u8]) {
    body.put_u64(id.ledger);
    body.put_u32(id.entry);
    body.put_u32(entry.len() as u32);
    body.put_slice(entry);
}

fn take_entry(body: &mut Bytes) -> Option<(Position, Bytes)> {
    let id = Position::new(body.try_get_u64().ok()?, body.try_get_u32().ok()?);
    let length = body.try_get_u32().ok()? as usize;
    (length <= body.len() && id.entry < u32::MAX).then(|| (id, body.split_to(length)))
}

async fn begin(call: Call) -> Reply {
    set_importing(&call, Some(true)).await
}

async fn end(call: Call) -> Reply {
    set_importing(&call, None).await
}

async fn set_importing(call: &Call, importing: Option<bool>) -> Reply {
    let change = |policies: &mut Policies| {
        policies.importing = importing;
        Ok(())
    };
    done(call.node.policies.change(&call.existing_scope()?, change).await?)
}

async fn last(call: Call) -> Reply {
    json(call.ask(LastImported {}).await?)
}

async fn entries(call: Call) -> Reply {
    let (topic, mut body, mut entries) = (call.topic()?, call.bytes(), Vec::new());
    while !body.is_empty() {
        let entry = take_entry(&mut body).filter(|_| entries.len() < ENTRIES_MAX);
        entries.push(
            entry.ok_or_else(|| Refusal::invalid(format!("the body is not a list of up to {ENTRIES_MAX} entries")))?,
        );
    }
    let origin = call.node.origins.of_default_topic(&topic.name).await?;
    if let Some(origin) = &origin {
        call.node.origins.add(&topic, origin).await?;
    }
    let (after, letter_owner) =
        (call.query::<MessageRef>("after")?.map(|id| id.0), origin.map(|origin| origin.owner()));
    done(call.ask(Import::Entries { after, entries, letter_owner }).await?)
}

async fn cursor(call: Call) -> Reply {
    done(call.ask(Import::Cursor { subscription: call.subscription()?.into(), cursor: call.body()? }).await?)
}
