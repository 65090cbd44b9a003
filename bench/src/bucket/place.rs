//! One prefix of the bucket, and brokers on it.

use std::path::Path;

use tempfile::TempDir;

use super::bare::Bare;
use crate::broker::Broker;
use crate::services::{BUCKET, Endpoint};

pub struct Place<'a> {
    dir: &'a Path,
    endpoint: Endpoint,
    pub prefix: String,
    pub bare: Bare,
}

impl Place<'_> {
    pub fn new(dir: &Path, endpoint: Endpoint) -> anyhow::Result<Place<'_>> {
        Ok(Place { dir, endpoint, prefix: format!("broker-{}", fastrand::u64(..)), bare: Bare::new(endpoint)? })
    }

    /// A broker on an empty directory, which lasts as long as the first result.
    pub fn start(&self, durability: &str) -> anyhow::Result<(TempDir, Broker)> {
        let data = tempfile::tempdir_in(self.dir)?;
        let url = format!("--object-store=s3://{BUCKET}/{}", self.prefix);
        let flags = [url, format!("--durability={durability}"), "--local-size=1G".into()];
        let broker = Broker::start_with(data.path(), &flags, &self.endpoint.variables())?;
        Ok((data, broker))
    }

    pub async fn remove(self) -> anyhow::Result<()> {
        self.bare.remove(&self.prefix).await
    }
}
