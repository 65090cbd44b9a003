//! `ebbline-bench fio`: each of the `fio-profiles` and the engine's same work, in turns.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use ledger::{Options, Store};
use serde_json::{Value, json};

use crate::report::{self, MIB, median};
use crate::store;

const BULK_WRITE: &str = include_str!("../../fio-profiles/bulk-write.fio");
const LONE_APPEND: &str = include_str!("../../fio-profiles/lone-append.fio");
const CATCH_UP_READ: &str = include_str!("../../fio-profiles/catch-up-read.fio");
const MIXED: &str = include_str!("../../fio-profiles/mixed.fio");
const ENTRY_BYTES: u32 = 1024;
const BACKLOG_ENTRIES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long each run measures
    #[arg(long, value_name = "S", default_value = "2", value_parser = report::seconds)]
    seconds: Duration,
    /// Leave out the lone append and the reads
    #[arg(long)]
    only_bulk_write: bool,
}

/// The jobs of fio's report.
fn fio(dir: &Path, profile: &str, length: Duration) -> anyhow::Result<Value> {
    std::fs::write(dir.join("job.fio"), profile)?;
    let mut command = Command::new("fio");
    // A relative directory, because fio reads a colon in a path as a list of them.
    command.current_dir(dir).env("DIR", ".").env("SECONDS_PER_RUN", format!("{}ms", length.as_millis()));
    let output = command
        .args(["--output-format=json", "--output=report.json", "job.fio"])
        .output()
        .context("cannot run fio; is it installed?")?;
    ensure!(output.status.success(), "fio failed: {}", String::from_utf8_lossy(&output.stderr));
    let text = std::fs::read_to_string(dir.join("report.json"))?;
    Ok(serde_json::from_str::<Value>(&text[text.find('{').unwrap_or(0)..])?["jobs"].take())
}

fn figure(value: &Value) -> anyhow::Result<f64> {
    value.as_f64().context("fio's report lacks a figure")
}

fn bandwidth(side: &Value) -> anyhow::Result<f64> {
    figure(&side["bw_bytes"]).map(|bytes| bytes / MIB)
}

fn write_limit(dir: &Path, length: Duration) -> anyhow::Result<f64> {
    bandwidth(&fio(dir, BULK_WRITE, length)?[0]["write"])
}

/// MiB a second.
pub fn read_limit(dir: &Path, length: Duration) -> anyhow::Result<f64> {
    bandwidth(&fio(dir, CATCH_UP_READ, length)?[0]["read"])
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let store = Store::open(dir.join("store"), Options::default()).await?;
    let entries = if args.only_bulk_write { 0 } else { BACKLOG_ENTRIES };
    let backlog = store::write_backlog(&store, entries, ENTRY_BYTES as usize).await?;
    let load = |ledgers, in_flight| store::Args { entry_size: ENTRY_BYTES, ledgers, in_flight, seconds: args.seconds };
    // For each comparison, the engine's figure and its reference in every round.
    let mut pairs: BTreeMap<&str, Vec<(f64, f64)>> = BTreeMap::new();
    for _ in 0..args.rounds {
        let mut note = |name, engine, reference| pairs.entry(name).or_default().push((engine, reference));
        let limit = write_limit(dir, args.seconds)?;
        let one_ledger = store::append(&store, &load(1, 8192)).await?.mib_per_second;
        note("bulkWriteMibPerSecond", one_ledger, limit);
        note(
            "thousandLedgersAgainstOneMibPerSecond",
            store::append(&store, &load(1000, 8192)).await?.mib_per_second,
            one_ledger,
        );
        if args.only_bulk_write {
            continue;
        }

        let limit =
            figure(&fio(dir, LONE_APPEND, args.seconds)?[0]["write"]["clat_ns"]["percentile"]["50.000000"])? / 1000.0;
        note("loneAppendMedianUs", store::append(&store, &load(1, 1)).await?.latency.microseconds(50.0) as f64, limit);

        let limit = read_limit(dir, args.seconds)?;
        note("catchUpReadMibPerSecond", store::catch_up(&store, &backlog, args.seconds).await?, limit);

        let (jobs, bulk) = (fio(dir, MIXED, args.seconds)?, load(1, 8192));
        let (written, read) =
            tokio::try_join!(store::append(&store, &bulk), store::catch_up(&store, &backlog, args.seconds))?;
        note(
            "mixedMibPerSecond",
            written.mib_per_second + read,
            bandwidth(&jobs[0]["write"])? + bandwidth(&jobs[1]["read"])?,
        );
    }
    store.close().await?;
    let describe = |pairs: &[(f64, f64)]| {
        let ratios: Vec<f64> = pairs.iter().map(|(engine, reference)| report::rounded(engine / reference)).collect();
        let (engine, reference) = pairs.iter().copied().unzip();
        json!({ "engine": median(engine), "reference": median(reference), "ratio": median(ratios.clone()), "ratios": ratios })
    };
    Ok(pairs.iter().map(|(name, pairs)| (name.to_string(), describe(pairs))).collect::<serde_json::Map<_, _>>().into())
}
