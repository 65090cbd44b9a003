//! `ebbline-bench ledger`: appends from another thread than the store's, as the broker makes them.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use ledger::{Batch, Log, Options, Owner, Position, Rollover, Store, Tags};
use serde_json::{Value, json};

use crate::report::{self, Latency, MIB, rounded};

const WARM_UP: Duration = Duration::from_millis(500);
/// As the broker cuts its batches.
const BATCH_BYTES: usize = 256 << 10;
const RELEASE_EVERY_BYTES: usize = 32 << 20;
pub const PAYLOAD_BYTES_MAX: u32 = 4 << 20;

#[derive(clap::Args, Clone)]
pub struct Args {
    #[arg(long, value_name = "BYTES", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=i64::from(PAYLOAD_BYTES_MAX)))]
    pub entry_size: u32,
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub ledgers: u32,
    /// How many appends are outstanding
    #[arg(long, value_name = "ENTRIES", default_value_t = 8192, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub in_flight: u32,
    /// How long to measure, after half a second of warming up
    #[arg(long, value_name = "S", default_value = "5", value_parser = report::seconds)]
    pub seconds: Duration,
}

/// Bytes that do not compress, different for each `number`.
pub fn noise(number: u64, length: usize) -> Bytes {
    const STARTS: usize = 1 << 18;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        std::iter::repeat_with(|| fastrand::u8(..)).take(STARTS + PAYLOAD_BYTES_MAX as usize).collect()
    });
    Bytes::from_static(&NOISE[(number as usize).wrapping_mul(length) % STARTS..][..length])
}

pub struct Appended {
    pub mib_per_second: f64,
    entries_per_second: f64,
    pub latency: Latency,
}

/// Releases a ledger up to and including `last`.
fn release_through(batch: &mut Batch, last: Position) {
    let mut entries = roaring::RoaringBitmap::new();
    entries.insert_range(..=last.entry);
    batch.release(last.ledger, entries);
}

pub async fn append(store: &Store, args: &Args) -> anyhow::Result<Appended> {
    let (size, in_flight) = (args.entry_size as usize, args.in_flight as usize);
    let mut logs: Vec<_> = (0..args.ledgers)
        .map(|owner| (Log::new(store, Owner([1, owner.into(), 0]), Rollover::default()), None::<Position>))
        .collect();
    let per_batch = (in_flight / 4).min(BATCH_BYTES / Batch::entry_bytes(size)).max(1);
    let (mut outstanding, mut tickets, mut appended, mut unreleased) = (0, VecDeque::new(), 0, 0);
    let (start, mut latency, bar) =
        (Instant::now() + WARM_UP, Latency::default(), report::progress("appending", args.seconds.as_millis() as u64));
    loop {
        while outstanding < in_flight {
            let (mut batch, count, began) = (Batch::default(), per_batch.min(in_flight - outstanding), Instant::now());
            for number in appended..appended + count {
                let (log, last) = &mut logs[number % args.ledgers as usize];
                let position = log.append(&mut batch, Tags::default(), noise(number as u64, size), 0)?;
                last.replace(position)
                    .filter(|last| last.ledger != position.ledger)
                    .into_iter()
                    .for_each(|last| release_through(&mut batch, last));
            }
            (appended, outstanding, unreleased) =
                (appended + count, outstanding + count, unreleased + count * Batch::entry_bytes(size));
            tickets.push_back((store.submit(batch, None)?, count, began));
        }
        let (ticket, count, began) = tickets.pop_front().expect("something is outstanding");
        store.durable(ticket).await?;
        let now = Instant::now();
        outstanding -= count;
        if now >= start {
            latency.record(now - began, count as u64);
        }
        let is_over = now >= start + args.seconds;
        if unreleased >= RELEASE_EVERY_BYTES || is_over {
            for logs in logs.chunks(1024) {
                let mut batch = Batch::default();
                logs.iter().filter_map(|(_, last)| *last).for_each(|last| release_through(&mut batch, last));
                store.submit(batch, None)?;
            }
            unreleased = 0;
        }
        bar.set_position(now.saturating_duration_since(start).as_millis() as u64);
        if is_over {
            let entries_per_second = latency.count() as f64 / (now - start).as_secs_f64();
            store.durable(store.last_ticket()).await?;
            return Ok(Appended {
                mib_per_second: entries_per_second * size as f64 / MIB,
                entries_per_second,
                latency,
            });
        }
    }
}

/// Writes entries that stay, far more than the tail cache holds.
pub async fn write_backlog(store: &Store, entries: u64, size: usize) -> anyhow::Result<Vec<Position>> {
    let (mut log, mut batch, mut positions) =
        (Log::new(store, Owner::default(), Rollover::default()), Batch::default(), Vec::new());
    for number in 0..entries {
        positions.push(log.append(&mut batch, Tags::default(), noise(number, size), 0)?);
        if batch.bytes() >= BATCH_BYTES {
            store.room().await?;
            store.submit(std::mem::take(&mut batch), None)?;
        }
    }
    store.commit(batch).await?;
    Ok(positions)
}

/// Reads the backlog round and round, four pages at a time, and returns MiB a second. The newest
/// eighth is left out: it may be cached.
pub async fn catch_up(store: &Store, backlog: &[Position], length: Duration) -> anyhow::Result<f64> {
    let (start, mut bytes) = (Instant::now() + WARM_UP, 0);
    let pages = backlog[..backlog.len() / 8 * 7].chunks(1000).cycle();
    let mut reads =
        stream::iter(pages).map(|page| async move { store.read(&store.rows(page.iter().copied())).await }).buffered(4);
    while let Some(payloads) = reads.next().await.filter(|_| start.elapsed() < length) {
        let read: usize =
            payloads.into_iter().map(|payload| payload.map(|payload| payload.len())).sum::<Result<_, _>>()?;
        bytes += if Instant::now() >= start { read } else { 0 };
    }
    Ok(bytes as f64 / MIB / start.elapsed().as_secs_f64())
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let store = Store::open(dir, Options::default()).await?;
    let appended = append(&store, args).await?;
    store.close().await?;
    Ok(json!({
        "mibPerSecond": rounded(appended.mib_per_second), "entriesPerSecond": appended.entries_per_second.round(), "latencyUs": appended.latency.describe(),
        "entrySize": args.entry_size, "ledgers": args.ledgers, "inFlight": args.in_flight, "ioPath": store.io_path(),
    }))
}
