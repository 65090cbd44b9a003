//! What is on the disk, why, and a copy of it.

use std::cmp::Reverse;

use axum::body::Body;
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::json;

use super::request::{Call, Reply, json};
use super::{OWN_TOPIC, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .route("/ebbline/v1/storage", get(async |call: Call| call.off_the_workers(whole_disk).await))
        .route(&format!("{OWN_TOPIC}/storage"), get(one_topic))
        .route("/ebbline/v1/backup", get(backup))
}

async fn one_topic(call: Call) -> Reply {
    let (holders, bytes): (Vec<_>, Vec<_>) =
        call.on_each(|topic| Ok((topic.holders(), topic.size().bytes)))?.into_iter().unzip();
    let mut holders: Vec<_> = holders.into_iter().flatten().collect();
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    json(json!({ "diskBytes": bytes.iter().sum::<u64>(), "heldBy": holders }))
}

fn whole_disk(call: &Call) -> Reply {
    let store = call.broker.store();
    let sizes = call
        .broker
        .all_topics()
        .into_iter()
        .map(|handle| (Reverse(handle.peek(|topic| topic.size().bytes)), handle.name.to_string()));
    let mut ranked: Vec<_> = sizes.collect();
    ranked.sort();
    let topics: Vec<_> = call
        .page_after(&ranked, |(_, name)| name)?
        .iter()
        .map(|(bytes, name)| json!({ "topic": name, "diskBytes": bytes.0 }))
        .collect();
    let stats = store.stats();
    json(json!({
        "diskBytes": stats.disk_bytes, "liveBytes": stats.live.bytes, "freeBytes": stats.free_bytes, "full": store.is_full(),
        "writtenBytes": stats.written_bytes, "movedBytes": stats.moved_bytes, "reclaimedBytes": stats.reclaimed_bytes,
        "damage": store.damage().iter().map(ToString::to_string).collect::<Vec<_>>(), "total": ranked.len(), "topics": topics,
    }))
}

/// The store frees no space while a backup lasts, so one whose reader stalls for this long is ended.
const BACKUP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

/// A stream that is broken off lacks its end mark, so it cannot pass for a backup.
async fn backup(call: Call) -> Reply {
    call.broker.sync().await?;
    let (mut backup, (pieces, mut stream)) = (call.broker.store().backup(), tokio::sync::mpsc::channel(4));
    tokio::spawn(async move {
        while let Some(piece) =
            backup.next_piece().await.inspect_err(|error| tracing::error!("a backup failed: {error}")).transpose()
        {
            if piece.is_err() | pieces.send_timeout(piece, BACKUP_PATIENCE).await.is_err() {
                return;
            }
        }
    });
    Ok(Body::from_stream(futures_util::stream::poll_fn(move |context| stream.poll_recv(context))).into_response())
}
