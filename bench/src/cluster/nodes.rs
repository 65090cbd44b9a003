//! A new cluster, and bulk for its topics.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use ebbline::client::{Connection, Event};
use ebbline::wire::message::Entry;
use futures_util::future::try_join_all;
use tempfile::TempDir;

use crate::broker::Broker;
use crate::services::{BUCKET, Etcd, Minio};

const ENTRY_BYTES: u64 = 64 << 10;
/// Over all nodes together.
const ENTRIES_IN_FLIGHT: usize = 768;
const SETTLING_TIME: Duration = Duration::from_secs(60);

pub struct Nodes {
    pub brokers: Vec<Broker>,
    pub etcd: Etcd,
    minio: Minio,
    topics: Vec<String>,
    flags: Vec<String>,
    dir: TempDir,
}

impl Nodes {
    /// Each topic has a subscription, so that what is published stays.
    pub async fn start(dir: &Path, count: usize, topics: u64, flags: Vec<String>) -> anyhow::Result<Nodes> {
        let (dir, topics) = (TempDir::new_in(dir)?, (0..topics).map(|number| format!("t{number}")).collect());
        let (etcd, minio) = (Etcd::start(dir.path())?, Minio::start(dir.path())?);
        let mut nodes = Nodes { brokers: Vec::new(), etcd, minio, topics, flags, dir };
        for _ in 0..count {
            nodes.add("0")?;
        }
        nodes.settle().await?;
        for topic in &nodes.topics {
            nodes.brokers[0].create_subscription(topic, "s").await?;
        }
        Ok(nodes)
    }

    /// On an empty disk.
    pub fn add(&mut self, port: &str) -> anyhow::Result<()> {
        let (etcd, bucket) = (self.etcd.address.to_string(), format!("s3://{BUCKET}/cluster"));
        let flags = ["--etcd", &etcd, "--object-store", &bucket, "--port", port].map(String::from);
        let (flags, data_dir) = ([&flags, &self.flags[..]].concat(), TempDir::new_in(&self.dir)?.keep());
        self.brokers.push(Broker::start_with(&data_dir, &flags, &self.minio.endpoint.variables())?);
        Ok(())
    }

    /// Waits until each shard is open where it belongs.
    pub async fn settle(&self) -> anyhow::Result<()> {
        let began = Instant::now();
        loop {
            let status = self.brokers[0].get("/ebbline/v1/cluster".into()).await?;
            let mut shards = status["shards"].as_array().context("no shards")?.iter();
            if status["nodes"].as_array().map(Vec::len) == Some(self.brokers.len())
                && shards.all(|shard| shard["node"].is_string() && shard["node"] == shard["plannedNode"])
            {
                return Ok(());
            }
            ensure!(began.elapsed() < SETTLING_TIME, "the cluster does not settle: {status}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        self.brokers.iter().map(|broker| broker.process.cpu_seconds()).sum()
    }

    /// A producer for each topic, at its node.
    pub async fn producers(&self) -> anyhow::Result<Producers> {
        let (mut asked, mut by_url) = (self.brokers[0].connect().await?, BTreeMap::new());
        for broker in &self.brokers {
            by_url.insert(broker.url.clone(), (broker.connect().await?, 0));
        }
        for topic in &self.topics {
            let url = asked.look_up(topic).await?.url.unwrap_or_default();
            let (connection, count) = by_url.get_mut(&url).context("a lookup names an unknown node")?;
            connection.create_producer(topic, *count, None).await?;
            *count += 1;
        }
        Ok(Producers(by_url.into_values().filter(|(_, count)| *count > 0).collect()))
    }
}

/// Each connection, with how many it has.
pub struct Producers(Vec<(Connection, u64)>);

impl Producers {
    /// Evenly over the topics. Returns the bytes that were confirmed.
    pub async fn publish(&mut self, bytes: u64) -> anyhow::Result<u64> {
        let mut payload = vec![0; ENTRY_BYTES as usize];
        fastrand::fill(&mut payload);
        let entry = &Entry { payload: payload.into(), ..Entry::default() }.encode();
        let (topics, window) =
            (self.0.iter().map(|(_, count)| count).sum::<u64>(), (ENTRIES_IN_FLIGHT / self.0.len()) as u64);
        let publish = async |(connection, count): &mut (Connection, u64)| {
            let (total, mut sent) = (bytes / ENTRY_BYTES * *count / topics, 0);
            for confirmed in 0..total {
                while sent < total.min(confirmed + window) {
                    connection.publish(sent % *count, sent, entry);
                    sent += 1;
                }
                match connection.event().await? {
                    Event::Receipt(_) => {}
                    event => bail!("a send was not confirmed: {event:?}"),
                }
            }
            Ok(total * ENTRY_BYTES)
        };
        Ok(try_join_all(self.0.iter_mut().map(publish)).await?.iter().sum())
    }
}
