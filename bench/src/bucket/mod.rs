//! `ebbline-bench bucket`: a broker with a bucket, and bare requests to the same MinIO, in turns.

mod backlog;
mod bare;
mod place;
mod publishing;

use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Value, json};

use crate::report::{self, median, rounded};
use crate::services::Minio;

const MESSAGE_BYTES: usize = 1024;
const BATCH: u32 = 128;
const ENTRIES_PER_MIB: u64 = 8;
const PROXY_DELAY: Duration = Duration::from_millis(50);
/// Twice the upload interval.
const LONE_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Publishing,
    SlowBucket,
    DiskDurability,
    Backlog,
    Survivors,
    Requests,
}

#[derive(clap::Args)]
pub struct Args {
    /// Run only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// The size of a backlog; one of ten times this is opened too
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = clap::value_parser!(u64).range(1..=1 << 20))]
    size: u64,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// The broker's figure and its reference in each round.
fn compared(pairs: &[(f64, f64)]) -> Value {
    let ratios: Vec<f64> = pairs.iter().map(|(broker, reference)| rounded(broker / reference)).collect();
    let (broker, reference) = pairs.iter().copied().unzip();
    json!({ "broker": median(broker), "reference": median(reference), "ratio": median(ratios.clone()), "ratios": ratios })
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let (minio, mut results) = (Minio::start(dir)?, json!({}));
    let (endpoint, parts) = (minio.endpoint, if args.only.is_empty() { Part::value_variants() } else { &args.only });
    for part in report::progress("bucket", parts.len() as u64).wrap_iter(parts.iter()) {
        let name = part.to_possible_value().expect("none is skipped");
        results[name.get_name()] = match part {
            Part::Publishing => publishing::with_bucket_durability(dir, endpoint, LONE_INTERVAL, args.rounds).await?,
            Part::SlowBucket => {
                let (slow, interval) = (endpoint.slowed_by(PROXY_DELAY)?, LONE_INTERVAL + PROXY_DELAY);
                publishing::with_bucket_durability(dir, slow, interval, args.rounds).await?
            }
            Part::DiskDurability => publishing::with_disk_durability(dir, endpoint, args.rounds).await?,
            Part::Backlog => backlog::opening_and_reading(dir, endpoint, args.size, args.rounds).await?,
            Part::Survivors => backlog::survivors(dir, endpoint, args.size).await?,
            Part::Requests => publishing::requests(dir, endpoint).await?,
        };
    }
    Ok(results)
}
