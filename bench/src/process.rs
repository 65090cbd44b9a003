//! A real broker process, and what the kernel says of it.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use ebbline::client::AdminClient;
use serde_json::Value;

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
/// `/proc` counts CPU time in these on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Broker {
    child: Child,
    data_dir: PathBuf,
    pub url: String,
    admin: AdminClient,
}

impl Drop for Broker {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Broker {
    /// Starts the `ebbline` beside this program, with no reclaim grace. Dropping it is `kill -9`.
    pub fn start(data_dir: &Path, flags: &[String]) -> anyhow::Result<Broker> {
        let binary = std::env::current_exe()?.with_file_name("ebbline");
        let mut command = Command::new(&binary);
        command
            .args(["serve", "--port", "0", "--http-port", "0", "--reclaim-grace", "0", "--data-dir"])
            .arg(data_dir)
            .args(flags);
        let mut child = command
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}; build it with `cargo build --release`", binary.display()))?;
        let mut log = BufReader::new(child.stderr.take().context("no stderr")?).lines().map_while(Result::ok);
        let mut said = String::new();
        while let Some(line) = log.next() {
            if let Some((url, admin_url)) =
                line.split_once("listening on ").and_then(|(_, addresses)| addresses.split_once(" and "))
            {
                std::thread::spawn(move || {
                    log.filter(|line| !line.contains("INFO")).for_each(|line| eprintln!("broker: {line}"))
                });
                return Ok(Broker {
                    child,
                    data_dir: data_dir.into(),
                    url: url.into(),
                    admin: AdminClient::new(admin_url, &Default::default())?,
                });
            }
            said = line;
        }
        bail!("the broker ended with {}: {said}", child.wait()?)
    }

    pub async fn call(&self, method: &'static str, path: String, body: Value) -> anyhow::Result<Value> {
        let admin = self.admin.clone();
        tokio::task::spawn_blocking(move || admin.call(method, &path, &body)).await?
    }

    pub async fn get(&self, path: String) -> anyhow::Result<Value> {
        self.call("GET", path, Value::Null).await
    }

    pub async fn create_subscription(&self, topic: &str, name: &str) -> anyhow::Result<()> {
        self.call("PUT", format!("{}/subscription/{name}", pulsar_path(topic)), Value::Null).await.map(drop)
    }

    fn proc_file(&self, name: &str) -> anyhow::Result<String> {
        Ok(std::fs::read_to_string(format!("/proc/{}/{name}", self.child.id()))?)
    }

    fn proc_number(&self, file: &str, label: &str) -> anyhow::Result<u64> {
        let number = self
            .proc_file(file)?
            .lines()
            .find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
        number.with_context(|| format!("/proc has no {label}"))
    }

    pub fn anonymous_bytes(&self) -> anyhow::Result<u64> {
        Ok(self.proc_number("status", "RssAnon:")? << 10)
    }

    /// What the process has sent to the block layer.
    pub fn written_bytes(&self) -> anyhow::Result<u64> {
        self.proc_number("io", "write_bytes:")
    }

    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        let stat = self.proc_file("stat")?;
        let user_and_system = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
    }

    /// What `du` would say.
    pub fn disk_bytes(&self) -> anyhow::Result<u64> {
        Ok(std::fs::read_dir(&self.data_dir)?
            .filter_map(|file| file.ok()?.metadata().ok())
            .map(|file| file.blocks() * 512)
            .sum())
    }

    pub async fn live_bytes(&self) -> anyhow::Result<u64> {
        self.get("/ebbline/v1/storage?limit=0".into()).await?["liveBytes"].as_u64().context("no liveBytes")
    }

    /// Runs `work`, and also returns the most anonymous memory that the broker had meanwhile.
    pub async fn with_peak_memory<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<(T, u64)> {
        let (mut work, mut peak) = (std::pin::pin!(work), 0);
        loop {
            let outcome = tokio::time::timeout(MEMORY_SAMPLE_INTERVAL, &mut work).await;
            peak = peak.max(self.anonymous_bytes()?);
            if let Ok(outcome) = outcome {
                return Ok((outcome?, peak));
            }
        }
    }
}

pub fn pulsar_path(topic: &str) -> String {
    format!("/admin/v2/persistent/public/default/{topic}")
}

pub fn own_path(topic: &str) -> String {
    format!("/ebbline/v1/topics/public/default/{topic}")
}
