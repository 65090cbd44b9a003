//! Making sure that an etcd and a bucket belong together, and making a cluster of two that are new.
//!
//! etcd gets the cluster's id first, then the bucket, and then etcd is told so. Any node can finish that. A start that
//! is refused has deleted nothing.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ledger::{Bucket, ClusterBucket};
use tokio::time::{Instant, sleep};

use super::etcd::{Etcd, Reply, Unchanged, Version, Write};
use super::records::{CLUSTER, ClusterRecord, FORMAT};
use super::roster::parse;
use crate::model::refusal::Result;

const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// What a node is started with.
pub struct Wanted {
    /// These two are for a new cluster.
    pub id: u64,
    pub shards: u16,
    pub name: String,
}

/// Repeats a request for some seconds while etcd is away.
pub(super) async fn patiently<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    let began = Instant::now();
    loop {
        match request().await {
            Err(refusal) if refusal.status == 503 && began.elapsed() < PATIENCE => sleep(RETRY_PAUSE).await,
            outcome => return outcome,
        }
    }
}

async fn read(etcd: &dyn Etcd) -> anyhow::Result<Option<(ClusterRecord, Version)>> {
    let Some(entry) = patiently(|| etcd.list(CLUSTER, None)).await?.entries.pop() else { return Ok(None) };
    let record: ClusterRecord =
        parse(Some(&entry)).context("etcd has something under the prefix that is not a cluster")?;
    ensure!(
        record.format <= FORMAT,
        "the cluster in etcd has format {}, which only a later release can read",
        record.format
    );
    Ok(Some((record, entry.version)))
}

fn replace(etcd: &dyn Etcd, version: Version, record: &ClusterRecord) -> Reply<Option<Version>> {
    etcd.write(vec![Unchanged(CLUSTER.into(), version)], vec![Write::put(CLUSTER, record, None)])
}

pub async fn find_or_found(etcd: &dyn Etcd, bucket: &Bucket, wanted: &Wanted) -> anyhow::Result<ClusterBucket> {
    let url = bucket.url();
    let find = async || ClusterBucket::find(bucket).await.with_context(|| url.to_owned());
    loop {
        // In this order, the bucket cannot seem to be ahead of etcd.
        let (found, stored) = (find().await?, read(etcd).await?);
        ensure!(
            found.as_ref().is_none_or(ClusterBucket::is_root),
            "{url} is one shard of a cluster; give the cluster's prefix"
        );
        let Some((record, version)) = stored else {
            ensure!(
                found.is_none(),
                "{url} belongs to a cluster, and etcd has none; give that cluster's etcd, or restore its snapshot"
            );
            let Wanted { id, shards, ref name } = *wanted;
            let record = ClusterRecord {
                format: FORMAT,
                id,
                name: name.clone(),
                shards,
                bucket_url: url.into(),
                has_bucket: false,
            };
            patiently(|| replace(etcd, 0, &record)).await?;
            continue;
        };
        let found = match found {
            Some(found) => Some(found),
            None if !record.has_bucket && record.bucket_url == url => {
                Some(ClusterBucket::create(bucket, record.id).await.with_context(|| url.to_owned())?)
            }
            None => find().await?,
        };
        let Some(found) = found.filter(|found| found.id() == record.id) else {
            bail!("etcd and {url} belong to different clusters: that of etcd was made with {}", record.bucket_url);
        };
        ensure!(record.name == wanted.name, "the cluster is named {:?}; start with that --cluster-name", record.name);
        if record.has_bucket {
            return Ok(found);
        }
        let record = ClusterRecord { has_bucket: true, ..record };
        patiently(|| replace(etcd, version, &record)).await?;
    }
}
