//! What is on the disk, why, and a copy of it.

use std::cmp::Reverse;

use axum::body::Body;
use axum::response::IntoResponse;
use axum::routing::get;
use ledger::Bucket;
use serde_json::json;

use super::remedies;
use super::request::{Call, Reply, done, json};
use super::routes::{OWN_TOPIC, Routes, TOPIC};
use crate::model::refusal::{Refusal, Result};
use crate::shard::off_the_workers;
use crate::topic::Topic;

pub fn routes() -> Routes {
    Routes::new()
        .route("/ebbline/v1/storage", get(whole_disk))
        .route(&format!("{OWN_TOPIC}/storage"), get(one_topic))
        .route("/ebbline/v1/backup", get(backup))
        .route(&format!("{TOPIC}/offload"), get(offload_status).put(offload))
}

fn need_bucket(call: &Call) -> Result<()> {
    let refusal = || Refusal::unsupported("offloading is not supported by Ebbline without --object-store");
    call.node.store().bucket().map(drop).ok_or_else(refusal)
}

/// Every message is on its way to the bucket anyway.
async fn offload(call: Call) -> Reply {
    need_bucket(&call)?;
    done(call.topic().map(drop)?)
}

async fn offload_status(call: Call) -> Reply {
    need_bucket(&call)?;
    let (ledgers, end) = call.topic()?.inspect(|topic| (topic.internal_stats(None).ledgers, topic.log_end())).await;
    let waiting = ledgers.iter().find_map(|ledger| call.node.store().first_unuploaded(ledger.ledger_id as u64));
    let (ledger, entry) = waiting.map_or((end.ledger, end.entry), |first| (first.ledger, first.entry));
    json(json!({
        "status": if waiting.is_some() { "RUNNING" } else { "SUCCESS" },
        "lastError": call.node.store().bucket_stats().and_then(|stats| stats.trouble).unwrap_or_default(),
        "firstUnoffloadedMessage": { "ledgerId": ledger, "entryId": entry, "partitionIndex": -1 },
    }))
}

async fn one_topic(call: Call) -> Reply {
    let (mut holds, mut bytes) = (Vec::new(), 0);
    for topic in call.topics()? {
        topic.sweep(None).await;
        let (found, size) = topic.with(|driver| (driver.apply(Topic::explain_storage), driver.inspect().size())).await;
        holds.extend(found.into_iter().map(|hold| remedies::explain(&topic.name, hold)));
        bytes += size.bytes;
    }
    holds.sort_by_key(|hold| Reverse(hold.bytes));
    json(json!({ "diskBytes": bytes, "heldBy": holds }))
}

async fn whole_disk(call: Call) -> Reply {
    let (store, mut sizes) = (call.node.store(), Vec::new());
    for topic in call.node.directory.all() {
        sizes.push((Reverse(topic.inspect(|topic| topic.size().bytes).await), topic.name.to_string()));
    }
    let rank = move || {
        sizes.sort();
        sizes
    };
    let ranked = off_the_workers(rank).await;
    let topics: Vec<_> = call
        .page_after(&ranked, |(_, name)| name)?
        .iter()
        .map(|(bytes, name)| json!({ "topic": name, "diskBytes": bytes.0 }))
        .collect();
    let (stats, bucket) = (store.stats(), store.bucket_stats().unwrap_or_default());
    json(json!({
        "diskBytes": stats.disk_bytes,
        "liveBytes": stats.live.bytes,
        "freeBytes": stats.free_bytes,
        "objectStore": store.bucket().map(Bucket::url),
        "bucketBytes": bucket.bytes,
        "unuploadedBytes": bucket.unuploaded_bytes,
        "bucketRequests": { "put": bucket.puts, "get": bucket.gets, "list": bucket.lists, "delete": bucket.deletes },
        "bucketTrouble": bucket.trouble,
        "full": store.is_full(),
        "writtenBytes": stats.written_bytes,
        "movedBytes": stats.moved_bytes,
        "reclaimedBytes": stats.reclaimed_bytes,
        "damage": store.damage().iter().map(ToString::to_string).collect::<Vec<_>>(),
        "total": ranked.len(),
        "topics": topics,
    }))
}

/// The store frees no space while a backup lasts, so one whose reader stalls for this long is ended.
const BACKUP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

/// A stream that is broken off lacks its end mark, so it cannot pass for a backup.
async fn backup(call: Call) -> Reply {
    call.node.shard.sync().await?;
    let (mut backup, (pieces, mut stream)) = (call.node.store().backup(), tokio::sync::mpsc::channel(4));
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
