//! Measuring latency beside some work: the broker's, and that of the bare machine.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ebbline::wire::message::Metadata;

use crate::load::{self, Pace};
use crate::report::Latency;

const PUBLISHES_PER_SECOND: f64 = 1000.0;
/// It shares no factor with the publishes' interval, and is long enough to add little load.
const BARE_INTERVAL: Duration = Duration::from_micros(4999);

/// Runs `work`, and meanwhile measures small publishes at a fixed rate from another thread.
pub async fn publishing_beside<T>(
    url: &str,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<(T, Latency)> {
    let url = url.to_owned();
    let probe = move |working: Weak<()>| {
        let (topics, small) = (["probe".into()], load::entry(Metadata::default(), 1024, 1));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let next = |_, _| working.upgrade().map(|_| small.clone());
        runtime.block_on(load::publish(&url, &topics, Pace::Rate(PUBLISHES_PER_SECOND), next))
    };
    beside(work, probe).await
}

/// The same for a timer and an echo over loopback, with no broker and no disk. It shows the machine's own stalls.
pub async fn bare_beside<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<(T, Latency)> {
    let probe = |working: Weak<()>| {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut client = TcpStream::connect(listener.local_addr()?)?;
        let mut server = listener.accept()?.0;
        std::thread::spawn(move || while server.read_exact(&mut [0]).and_then(|()| server.write_all(&[0])).is_ok() {});
        let (mut intended, mut latency) = (Instant::now(), Latency::default());
        while working.strong_count() > 0 {
            intended += BARE_INTERVAL;
            std::thread::sleep(intended.saturating_duration_since(Instant::now()));
            client.write_all(&[0])?;
            client.read_exact(&mut [0])?;
            latency.record(intended.elapsed(), 1);
        }
        Ok(latency)
    };
    beside(work, probe).await
}

/// `probe` goes on for as long as what it is given is alive.
async fn beside<T>(
    work: impl Future<Output = anyhow::Result<T>>,
    probe: impl FnOnce(Weak<()>) -> anyhow::Result<Latency> + Send + 'static,
) -> anyhow::Result<(T, Latency)> {
    let working = Arc::new(());
    let goes_on = Arc::downgrade(&working);
    let probe = tokio::task::spawn_blocking(move || probe(goes_on));
    let outcome = work.await;
    drop(working);
    Ok((outcome?, probe.await??))
}
