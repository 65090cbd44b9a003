//! The requests that the broker makes, with no broker.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

use crate::report::{Latency, MIB};
use crate::services::{BUCKET, Endpoint};
use crate::store::noise;

const OBJECT_BYTES: usize = 4 << 20;
const LONE_BYTES: usize = 4096;
const IN_FLIGHT: usize = 16;
const PREFIX: &str = "bare";

pub struct Bare(AmazonS3);

impl Bare {
    pub fn new(endpoint: Endpoint) -> anyhow::Result<Bare> {
        // The client needs its TLS chosen even for plain HTTP.
        _ = std::sync::Arc::unwrap_or_clone(ebbline::config::tls::provider()).install_default();
        let mut builder = AmazonS3Builder::new().with_bucket_name(BUCKET).with_unsigned_payload(true);
        for (name, value) in endpoint.variables() {
            builder = builder.with_config(name.to_lowercase().parse()?, value);
        }
        Ok(Bare(builder.build()?))
    }

    async fn create(&self, bytes: usize) -> anyhow::Result<()> {
        let name = Path::from(format!("{PREFIX}/{}", fastrand::u64(..)));
        Ok(self.0.put_opts(&name, noise(0, bytes).into(), PutMode::Create.into()).await.map(drop)?)
    }

    async fn list(&self, prefix: &str) -> anyhow::Result<Vec<ObjectMeta>> {
        Ok(self.0.list(Some(&prefix.into())).try_collect().await?)
    }

    pub async fn bytes_under(&self, prefix: &str) -> anyhow::Result<u64> {
        Ok(self.list(prefix).await?.iter().map(|object| object.size).sum())
    }

    pub async fn remove(&self, prefix: &str) -> anyhow::Result<()> {
        let names = stream::iter(self.list(prefix).await?).map(|object| Ok(object.location));
        Ok(self.0.delete_stream(names.boxed()).map_ok(drop).try_collect().await?)
    }

    /// MiB a second.
    pub async fn parallel_uploads(&self, bytes: u64) -> anyhow::Result<f64> {
        let (start, objects) = (Instant::now(), stream::iter(0..bytes / OBJECT_BYTES as u64));
        objects.map(Ok).try_for_each_concurrent(IN_FLIGHT, |_| self.create(OBJECT_BYTES)).await?;
        let rate = bytes as f64 / MIB / start.elapsed().as_secs_f64();
        self.remove(PREFIX).await.map(|()| rate)
    }

    pub async fn lone_uploads(&self, count: u64, interval: Duration) -> anyhow::Result<Latency> {
        let (mut latency, mut ticks) = (Latency::default(), tokio::time::interval(interval));
        for _ in 0..count {
            ticks.tick().await;
            let start = Instant::now();
            self.create(LONE_BYTES).await?;
            latency.record(start.elapsed(), 1);
        }
        Ok(latency)
    }

    /// MiB a second, over all that a broker has there.
    pub async fn parallel_reads(&self, prefix: &str) -> anyhow::Result<f64> {
        let (objects, start) = (self.list(prefix).await?, Instant::now());
        let ranges = objects.iter().flat_map(|object| {
            let range = move |from| (&object.location, from..object.size.min(from + OBJECT_BYTES as u64));
            (0..object.size).step_by(OBJECT_BYTES).map(range)
        });
        let reads = stream::iter(ranges).map(|(name, range)| self.0.get_range(name, range)).buffer_unordered(IN_FLIGHT);
        let bytes = reads.try_fold(0, async |total, bytes| Ok(total + bytes.len())).await?;
        Ok(bytes as f64 / MIB / start.elapsed().as_secs_f64())
    }
}
