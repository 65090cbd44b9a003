//! What is on the disk, why, and a copy of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::body::Body;
use axum::response::IntoResponse;
use axum::routing::get;
use futures_util::future::try_join_all;
use serde_json::json;

use super::remedies;
use super::request::{Call, Reply, done, json};
use super::routes::{OWN_TOPIC, Routes, TOPIC};
use crate::model::refusal::{Refusal, Result};
use crate::model::stats::Hold;
use crate::node::requests::{ExplainStorage, FirstUnuploaded, Size, Usage, UsageOfShard};
use crate::shard::off_the_workers;
use crate::shard::storage::records::{BackupRecord, Changes};

pub fn routes() -> Routes {
    Routes::new()
        .route("/ebbline/v1/storage", get(whole_disk))
        .route(&format!("{OWN_TOPIC}/storage"), get(one_topic))
        .route("/ebbline/v1/backup", get(backup))
        .route(&format!("{TOPIC}/offload"), get(offload_status).put(offload))
}

fn need_bucket(call: &Call) -> Result<()> {
    let refusal = || Refusal::unsupported("offloading is not supported by Ebbline without --object-store");
    let lacks_one = call.node.only_shard().is_some_and(|shard| shard.services().store.bucket().is_none());
    if lacks_one { Err(refusal()) } else { Ok(()) }
}

/// Every message is on its way to the bucket anyway.
async fn offload(call: Call) -> Reply {
    need_bucket(&call)?;
    done(call.topic().map(drop)?)
}

async fn offload_status(call: Call) -> Reply {
    let (waiting, end) = call.ask(FirstUnuploaded {}).await?;
    let usage = call.node.router.ask_shard(call.topic()?.address.shard, &UsageOfShard {}).await?;
    let (status, first) = match waiting {
        _ if usage.bucket_url.is_none() => ("NOT_RUN", json!([-1, -1])),
        Some(first) => ("RUNNING", json!([first.ledger, first.entry])),
        None => ("SUCCESS", json!([end.ledger, end.entry])),
    };
    json(json!({
        "status": status,
        "lastError": usage.bucket_trouble.unwrap_or_default(),
        "firstUnoffloadedMessage": { "ledgerId": first[0], "entryId": first[1], "partitionIndex": -1 },
    }))
}

/// With `?grouped=true`, each holder of a partitioned topic has one row, and a remedy for all partitions.
async fn one_topic(call: Call) -> Reply {
    let (name, is_grouped) = (call.topic_name()?, call.flag("grouped"));
    let (mut sums, mut bytes) = (BTreeMap::<_, (u64, u64)>::new(), 0);
    for (topic, (found, size)) in call.gather(ExplainStorage {}).await? {
        for hold in found {
            let sum = sums.entry((if is_grouped { &name } else { &topic.name }.clone(), hold.by)).or_default();
            *sum = (sum.0 + hold.bytes, sum.1 + hold.messages);
        }
        bytes += size;
    }
    let explain = |((topic, by), (bytes, messages))| remedies::explain(&topic, Hold { by, bytes, messages });
    let mut holds: Vec<_> = sums.into_iter().map(explain).collect();
    holds.sort_by_key(|hold| Reverse(hold.bytes));
    json(json!({ "diskBytes": bytes, "heldBy": holds }))
}

async fn whole_disk(call: Call) -> Reply {
    let router = &call.node.router;
    let sizes = router.gather(&call.node.directory.all(), Size {}).await?;
    let mut sizes: Vec<_> = sizes.into_iter().map(|(topic, bytes)| (Reverse(bytes), topic.name.to_string())).collect();
    let rank = move || {
        sizes.sort();
        sizes
    };
    let ranked = off_the_workers(rank).await;
    let topics: Vec<_> = call
        .page(&ranked, |(_, name)| name)?
        .1
        .iter()
        .map(|(bytes, name)| json!({ "topic": name, "diskBytes": bytes.0 }))
        .collect();
    let shards = try_join_all(router.shard_ids().map(|shard| router.ask_shard(shard, &UsageOfShard {}))).await?;
    let of_shard = |(shard, usage): (_, &Usage)| json!({ "shard": shard, "bucketBytes": usage.bucket_bytes, "unuploadedBytes": usage.unuploaded_bytes });
    let by_shard: Vec<_> = router.shard_ids().zip(&shards).map(of_shard).collect();
    let sum = |figure: fn(&Usage) -> u64| shards.iter().map(figure).sum::<u64>();
    json(json!({
        "diskBytes": sum(|shard| shard.disk_bytes),
        "liveBytes": sum(|shard| shard.live_bytes),
        // Shards share volumes, and the fullest is the one that matters.
        "freeBytes": shards.iter().map(|shard| shard.free_bytes).min(),
        "objectStore": shards.first().and_then(|shard| shard.bucket_url.as_ref()),
        "bucketBytes": sum(|shard| shard.bucket_bytes),
        "unuploadedBytes": sum(|shard| shard.unuploaded_bytes),
        "bucketRequests": {
            "put": sum(|shard| shard.puts),
            "get": sum(|shard| shard.gets),
            "list": sum(|shard| shard.lists),
            "delete": sum(|shard| shard.deletes),
        },
        "bucketTrouble": shards.iter().find_map(|shard| shard.bucket_trouble.as_ref()),
        "full": shards.iter().any(|shard| shard.is_full),
        "writtenBytes": sum(|shard| shard.written_bytes),
        "movedBytes": sum(|shard| shard.moved_bytes),
        "reclaimedBytes": sum(|shard| shard.reclaimed_bytes),
        "damage": shards.iter().flat_map(|shard| &shard.damage).collect::<Vec<_>>(),
        "shards": by_shard,
        "total": ranked.len(),
        "topics": topics,
    }))
}

/// The store frees no space while a backup lasts, so one whose reader stalls for this long is ended.
const BACKUP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

/// A stream that is broken off lacks its end mark, so it cannot pass for a backup.
async fn backup(call: Call) -> Reply {
    let shard = call.node.only_shard().ok_or_else(|| {
        Refusal::unsupported(
            "a cluster is backed up by a snapshot of etcd and a copy of its bucket; see docs/cluster.md",
        )
    })?;
    let began = call.node.commons.clock.now().wall;
    shard.services().sync().await?;
    let (mut backup, (pieces, mut stream)) = (shard.services().store.backup(), tokio::sync::mpsc::channel(4));
    tokio::spawn(async move {
        while let Some(piece) =
            backup.next_piece().await.inspect_err(|error| tracing::error!("a backup failed: {error}")).transpose()
        {
            if piece.is_err() | pieces.send_timeout(piece, BACKUP_PATIENCE).await.is_err() {
                return;
            }
        }
        shard.services().catalogue.commit(Changes::default().put("", &BackupRecord { began }));
    });
    Ok(Body::from_stream(futures_util::stream::poll_fn(move |context| stream.poll_recv(context))).into_response())
}
