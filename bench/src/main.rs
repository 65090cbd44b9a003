//! `ebbline-bench`. Every benchmark works in a directory that it creates and removes itself.

mod acks;
mod broker;
mod bucket;
mod catch_up;
mod cluster;
mod delay;
mod fio;
mod letters;
mod light_load;
mod load;
mod plot;
mod probe;
mod process;
mod reclaim;
mod report;
mod scale;
mod services;
mod store;
mod transactions;
mod wire;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Benchmarks of Ebbline's storage engine and broker
#[derive(Parser)]
#[command(name = "ebbline-bench", version)]
struct Cli {
    /// A directory on the disk to measure; only a new directory within it is touched
    #[arg(long, global = true, default_value = ".")]
    dir: PathBuf,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
    /// Draw the results as SVG files in this new directory
    #[arg(long, global = true, value_name = "DIR")]
    plots: Option<PathBuf>,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(clap::Subcommand)]
enum Benchmark {
    /// Durable appends to the storage engine
    Ledger(store::Args),
    /// Acknowledgements, and the size of their state
    Cursor(acks::Args),
    /// Publishing and consuming through a broker process
    Broker(wire::Args),
    /// What a lone message costs in latency, CPU and blocks, straight after a heavy load
    LightLoad(light_load::Args),
    /// Disk against live bytes, and bytes written for each byte published
    Reclaim(reclaim::Args),
    /// The cost of failing messages, and of many dead letters
    DeadLetters(letters::Args),
    /// Lateness, memory and restart time with many delayed messages
    Delay(delay::Args),
    /// Consuming and producing in transactions, against the same without them
    Transactions(transactions::Args),
    /// The engine and fio in turns, and their ratios
    Fio(fio::Args),
    /// Reading a cold backlog, and what that does to publishing
    CatchUp(catch_up::Args),
    /// How CPU, memory and restart time grow with topics, subscriptions, consumers and backlog
    Scale(scale::Args),
    /// A broker with a bucket, against bare requests to the same MinIO
    Bucket(bucket::Args),
    /// The wait for a receipt when a node or etcd goes, and CPU as nodes are added
    Cluster(cluster::Args),
    /// Draw results that were printed with --json
    Plot { file: PathBuf },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    if let Some(plots) = &cli.plots {
        ensure!(!plots.exists(), "{} exists; --plots makes a new directory", plots.display());
    }
    let scratch = std::fs::create_dir_all(&cli.dir)
        .and_then(|()| tempfile::Builder::new().prefix("ebbline-bench-").tempdir_in(&cli.dir));
    let scratch = scratch.with_context(|| format!("cannot make a directory in {}", cli.dir.display()))?;
    let dir = scratch.path();
    let run = async {
        match &cli.benchmark {
            Benchmark::Ledger(args) => store::run(dir, args).await,
            Benchmark::Cursor(args) => acks::run(args),
            Benchmark::Broker(args) => wire::run(dir, args).await,
            Benchmark::LightLoad(args) => light_load::run(dir, args).await,
            Benchmark::Reclaim(args) => reclaim::run(dir, args).await,
            Benchmark::DeadLetters(args) => letters::run(dir, args).await,
            Benchmark::Delay(args) => delay::run(dir, args).await,
            Benchmark::Transactions(args) => transactions::run(dir, args).await,
            Benchmark::Fio(args) => fio::run(dir, args).await,
            Benchmark::CatchUp(args) => catch_up::run(dir, args).await,
            Benchmark::Scale(args) => scale::run(dir, args).await,
            Benchmark::Bucket(args) => bucket::run(dir, args).await,
            Benchmark::Cluster(args) => cluster::run(dir, args).await,
            Benchmark::Plot { file } => {
                ensure!(cli.plots.is_some(), "say where to draw with --plots DIR");
                let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(file)?)?);
                read().with_context(|| format!("cannot read {}", file.display()))
            }
        }
    };
    let results = tokio::select! {
        results = run => results?,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    };
    report::print(&results, cli.json)?;
    cli.plots.map_or(Ok(()), |plots| plot::draw(&results, &plots))
}
