//! A real broker, started for a benchmark.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, bail};
use ebbline::client::{AdminClient, Connection};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::process::Process;

pub struct Broker {
    child: Child,
    pub process: Process,
    data_dir: PathBuf,
    pub url: String,
    pub admin_url: String,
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
        Broker::start_with(data_dir, flags, &[])
    }

    pub fn start_with(data_dir: &Path, flags: &[String], variables: &[(&str, String)]) -> anyhow::Result<Broker> {
        let binary = std::env::current_exe()?.with_file_name("ebbline");
        let mut command = Command::new(&binary);
        command.args(["serve", "--http-port", "0", "--reclaim-grace", "0", "--data-dir"]).arg(data_dir);
        if !flags.iter().any(|flag| flag == "--port") {
            command.args(["--port", "0"]);
        }
        command.args(flags).envs(variables.iter().cloned());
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
                    process: Process(child.id()),
                    child,
                    data_dir: data_dir.into(),
                    url: url.into(),
                    admin_url: admin_url.into(),
                    admin: AdminClient::new(admin_url, &Default::default())?,
                });
            }
            said = line;
        }
        bail!("the broker ended with {}: {said}", child.wait()?)
    }

    /// SIGTERM.
    pub fn stop(mut self) -> anyhow::Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        let status = self.child.wait()?;
        anyhow::ensure!(status.success(), "the broker ended with {status}");
        Ok(())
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

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        Connection::connect(&self.url, &Default::default()).await
    }

    /// What `du` would say.
    pub fn disk_bytes(&self) -> anyhow::Result<u64> {
        Ok(std::fs::read_dir(&self.data_dir)?
            .filter_map(|file| file.ok()?.metadata().ok())
            .map(|file| file.blocks() * 512)
            .sum())
    }

    /// A figure of the storage route, by its JSON pointer.
    pub async fn storage(&self, figure: &str) -> anyhow::Result<u64> {
        let storage = self.get("/ebbline/v1/storage?limit=0".into()).await?;
        storage.pointer(figure).and_then(Value::as_u64).with_context(|| format!("the broker gives no {figure}"))
    }

    /// The first line of a metric.
    pub async fn metric(&self, name: &str) -> anyhow::Result<f64> {
        let admin = self.admin.clone();
        let reply =
            tokio::task::spawn_blocking(move || admin.send("GET", "/metrics", &Value::Null)?.accepted()).await??;
        let figure = str::from_utf8(&reply.body)?
            .lines()
            .find(|line| line.starts_with(name))
            .and_then(|line| line.rsplit(' ').next());
        Ok(figure.with_context(|| format!("the broker gives no {name}"))?.parse()?)
    }

    pub async fn live_bytes(&self) -> anyhow::Result<u64> {
        self.storage("/liveBytes").await
    }
}

pub fn pulsar_path(topic: &str) -> String {
    format!("/admin/v2/persistent/public/default/{topic}")
}

pub fn own_path(topic: &str) -> String {
    format!("/ebbline/v1/topics/public/default/{topic}")
}
