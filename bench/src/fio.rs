//! `ebbline-bench fio`: each of the `fio-profiles` and the engine's same work, in turns.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use ledger::{Options, Store};
use serde_json::{Map, Value, json};

use crate::report::{self, MIB, median};
use crate::store;

const BULK_WRITE: &str = include_str!("../../fio-profiles/bulk-write.fio");
const LONE_APPEND: &str = include_str!("../../fio-profiles/lone-append.fio");
const CATCH_UP_READ: &str = include_str!("../../fio-profiles/catch-up-read.fio");
const MIXED: &str = include_str!("../../fio-profiles/mixed.fio");
const FINALISTS: usize = 4;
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

/// How fio writes in bulk.
#[derive(Clone, Copy)]
struct Shape {
    block_kib: u32,
    depth: u32,
    /// In small pages, a large write has more pieces than a device takes in one request.
    huge_pages: bool,
}

impl Shape {
    const LIKE_THE_ENGINE: Shape = Shape { block_kib: 2048, depth: 4, huge_pages: true };

    fn all() -> Vec<Shape> {
        let mut shapes = Vec::new();
        for block_kib in [256, 1024, 2048, 4096] {
            for depth in [4, 16] {
                shapes.extend([false, true].map(|huge_pages| Shape { block_kib, depth, huge_pages }));
            }
        }
        shapes
    }

    fn name(self) -> String {
        format!(
            "{} KiB, depth {}, {} pages",
            self.block_kib,
            self.depth,
            if self.huge_pages { "huge" } else { "small" }
        )
    }
}

/// The jobs of fio's report.
fn fio(dir: &Path, profile: &str, shape: Shape, length: Duration) -> anyhow::Result<Value> {
    std::fs::write(dir.join("job.fio"), profile)?;
    let mut command = Command::new("fio");
    // A relative directory, because fio reads a colon in a path as a list of them.
    command.current_dir(dir).env("DIR", ".").env("SECONDS_PER_RUN", format!("{}ms", length.as_millis()));
    command.env("BLOCK_SIZE", format!("{}k", shape.block_kib)).env("DEPTH", shape.depth.to_string());
    command.env("ALIGNMENT", if shape.huge_pages { "2m" } else { "4k" });
    command.env("GLIBC_TUNABLES", format!("glibc.malloc.hugetlb={}", u8::from(shape.huge_pages)));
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

fn write_limit(dir: &Path, shape: Shape, length: Duration) -> anyhow::Result<f64> {
    bandwidth(&fio(dir, BULK_WRITE, shape, length)?[0]["write"])
}

/// Every shape with its MiB a second, best first. The best few get more turns, since a disk's speed drifts.
fn sweep(dir: &Path, length: Duration) -> anyhow::Result<Vec<(Shape, f64)>> {
    let shapes = Shape::all();
    let bar = report::progress("finding fio's best", (shapes.len() + 2 * FINALISTS) as u64);
    let mut rates = Vec::new();
    for shape in bar.wrap_iter(shapes.into_iter()) {
        rates.push((shape, vec![write_limit(dir, shape, length)?]));
    }
    rates.sort_by(|a, b| b.1[0].total_cmp(&a.1[0]));
    for finalist in bar.wrap_iter((0..FINALISTS).chain((0..FINALISTS).rev())) {
        let (shape, rates) = &mut rates[finalist];
        rates.push(write_limit(dir, *shape, length)?);
    }
    let mut medians: Vec<_> = rates.into_iter().map(|(shape, rates)| (shape, median(rates))).collect();
    medians[..FINALISTS].sort_by(|a, b| b.1.total_cmp(&a.1));
    Ok(medians)
}

/// MiB a second.
pub fn read_limit(dir: &Path, length: Duration) -> anyhow::Result<f64> {
    bandwidth(&fio(dir, CATCH_UP_READ, Shape::LIKE_THE_ENGINE, length)?[0]["read"])
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let swept = sweep(dir, args.seconds / 4)?;
    let best = swept[0].0;
    let store = Store::open(dir.join("store"), Options::default()).await?;
    let entries = if args.only_bulk_write { 0 } else { BACKLOG_ENTRIES };
    let backlog = store::write_backlog(&store, entries, ENTRY_BYTES as usize).await?;
    let load = |ledgers, in_flight| store::Args { entry_size: ENTRY_BYTES, ledgers, in_flight, seconds: args.seconds };
    // For each comparison, the engine's figure and its reference in every round.
    let mut pairs: BTreeMap<&str, Vec<(f64, f64)>> = BTreeMap::new();
    for _ in 0..args.rounds {
        let mut note = |name, engine, reference| pairs.entry(name).or_default().push((engine, reference));
        let limit = write_limit(dir, best, args.seconds)?;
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
            figure(&fio(dir, LONE_APPEND, best, args.seconds)?[0]["write"]["lat_ns"]["percentile"]["50.000000"])?
                / 1000.0;
        note("loneAppendMedianUs", store::append(&store, &load(1, 1)).await?.latency.microseconds(50.0) as f64, limit);

        let limit = read_limit(dir, args.seconds)?;
        note("catchUpReadMibPerSecond", store::catch_up(&store, &backlog, args.seconds).await?, limit);

        let (jobs, bulk) = (fio(dir, MIXED, best, args.seconds)?, load(1, 8192));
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
    let mut results: Map<_, _> = pairs.iter().map(|(name, pairs)| (name.to_string(), describe(pairs))).collect();
    results.insert("fiosBest".into(), best.name().into());
    let swept: Map<_, _> = swept.into_iter().map(|(shape, rate)| (shape.name(), rate.round().into())).collect();
    results.insert("fioSweepMibPerSecond".into(), swept.into());
    Ok(results.into())
}
