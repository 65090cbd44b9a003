//! etcd and MinIO on loopback, and a proxy that makes MinIO as slow as a bucket in a cloud.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ebbline::client::AdminClient;
use serde_json::Value;

pub const BUCKET: &str = "bench";
const KEY: &str = "benchmarks";
const START_TIME: Duration = Duration::from_secs(60);

fn free_address() -> anyhow::Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// Dropping it is `kill -9`.
struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Service {
    /// Returns once `health` answers.
    fn start(command: &mut Command, address: SocketAddr, health: &str) -> anyhow::Result<Service> {
        let name = command.get_program().display().to_string();
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let service = Service(child.with_context(|| format!("cannot run {name}; is it on the PATH?"))?);
        let (client, began) = (AdminClient::new(&address.to_string(), &Default::default())?, Instant::now());
        while client.call("GET", health, &Value::Null).is_err() {
            ensure!(began.elapsed() < START_TIME, "{name} does not start");
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(service)
    }
}

pub struct Minio {
    _service: Service,
    pub endpoint: Endpoint,
}

impl Minio {
    pub fn start(dir: &Path) -> anyhow::Result<Minio> {
        let (dir, address) = (dir.join("minio"), free_address()?);
        std::fs::create_dir_all(dir.join(BUCKET))?;
        let mut command = Command::new("minio");
        command.args(["server", "--quiet", "--address", &address.to_string()]).arg(dir);
        command.envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", KEY)]);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        Ok(Minio {
            _service: Service::start(&mut command, address, "/minio/health/cluster")?,
            endpoint: Endpoint(address),
        })
    }
}

pub struct Etcd {
    service: Option<Service>,
    dir: PathBuf,
    pub address: SocketAddr,
    peer_address: SocketAddr,
}

impl Etcd {
    pub fn start(dir: &Path) -> anyhow::Result<Etcd> {
        let mut etcd =
            Etcd { service: None, dir: dir.join("etcd"), address: free_address()?, peer_address: free_address()? };
        etcd.restart()?;
        Ok(etcd)
    }

    pub fn kill(&mut self) {
        self.service = None;
    }

    pub fn restart(&mut self) -> anyhow::Result<()> {
        let (url, peer) = (format!("http://{}", self.address), format!("http://{}", self.peer_address));
        let mut command = Command::new("etcd");
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--listen-peer-urls", &peer]);
        command.args(["--initial-advertise-peer-urls", &peer, "--initial-cluster", &format!("default={peer}")]);
        self.service = Some(Service::start(command.arg("--data-dir").arg(&self.dir), self.address, "/health")?);
        Ok(())
    }

    /// By its own count: the renewals of leases, and all other requests.
    pub fn requests(&self) -> anyhow::Result<(f64, f64)> {
        let metrics = AdminClient::new(&self.address.to_string(), &Default::default())?.get("/metrics")?;
        let lines = metrics
            .as_str()
            .unwrap_or_default()
            .lines()
            .filter(|line| line.starts_with("grpc_server_msg_received_total"));
        let (renewals, others): (Vec<_>, Vec<_>) = lines.partition(|line| line.contains("LeaseKeepAlive"));
        ensure!(!others.is_empty(), "etcd does not count its requests");
        let sum = |lines: Vec<&str>| lines.iter().filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum();
        Ok((sum(renewals), sum(others)))
    }
}

/// A way to MinIO.
#[derive(Clone, Copy)]
pub struct Endpoint(SocketAddr);

impl Endpoint {
    pub fn variables(self) -> [(&'static str, String); 4] {
        [
            ("AWS_ENDPOINT_URL", format!("http://{}", self.0)),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", KEY.into()),
        ]
    }

    /// One on which each request takes `delay` longer.
    pub fn slowed_by(self, delay: Duration) -> anyhow::Result<Endpoint> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        std::thread::spawn(move || {
            listener.incoming().for_each(|client| _ = client.and_then(|it| self.relay(it, delay)))
        });
        Ok(Endpoint(address))
    }

    fn relay(self, client: TcpStream, delay: Duration) -> std::io::Result<()> {
        let server = TcpStream::connect(self.0)?;
        // A connection has one request at a time, so the first bytes after a reply begin the next.
        let was_answered = Arc::new(AtomicBool::new(true));
        let answered = was_answered.clone();
        copy(server.try_clone()?, client.try_clone()?, move || answered.store(true, SeqCst))?;
        copy(client, server, move || {
            if was_answered.swap(false, SeqCst) {
                std::thread::sleep(delay);
            }
        })
    }
}

fn copy(mut from: TcpStream, mut to: TcpStream, before_each: impl Fn() + Send + 'static) -> std::io::Result<()> {
    to.set_nodelay(true)?;
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 20];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            before_each();
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
