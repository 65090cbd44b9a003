//! `ebbline-bench cursor`: the cost of acknowledging one entry at a time, in several patterns.

use std::time::Instant;

use anyhow::ensure;
use cursor::{Cursor, Position, PositionSet};
use serde_json::{Value, json};

use crate::report::{self, Latency};

const ENTRIES_PER_LEDGER: u64 = 50_000;
/// Acknowledgements are timed, and saved as a delta, in groups of this many.
const GROUP: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1000..=200_000_000))]
    entries: u64,
}

fn at(number: u64) -> Position {
    Position::new(1 + number / ENTRIES_PER_LEDGER, (number % ENTRIES_PER_LEDGER) as u32)
}

fn measure(name: &str, log: &PositionSet, order: Vec<u64>) -> anyhow::Result<Value> {
    let (mut cursor, mut groups, mut delta_bytes, start) = (Cursor::default(), Latency::default(), 0, Instant::now());
    for group in report::progress(name, order.len().div_ceil(GROUP) as u64).wrap_iter(order.chunks(GROUP)) {
        let began = Instant::now();
        group.iter().for_each(|&number| drop(cursor.acknowledge(&at(number).into(), log)));
        delta_bytes += cursor.take_delta().map_or(0, |delta| delta.len());
        groups.record(began.elapsed(), 1);
    }
    let per_second = order.len() as f64 / start.elapsed().as_secs_f64();
    let holes = cursor.unacknowledged(log).len();
    ensure!(holes == log.len() - order.len() as u64, "the cursor has lost count");
    Ok(json!({
        "acksPerSecond": per_second.round(), "holes": holes, "snapshotBytes": cursor.take_snapshot().len(),
        "deltaBytesPerAck": report::rounded(delta_bytes as f64 / order.len() as f64), "thousandAcksUs": groups.describe(),
    }))
}

pub fn run(args: &Args) -> anyhow::Result<Value> {
    let all = || 0..args.entries;
    let mut log: PositionSet = all().map(at).collect();
    log.optimize();
    let mut shuffled: Vec<u64> = all().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    shuffled.truncate(shuffled.len() / 2);
    Ok(json!({
        "inOrder": measure("in order", &log, all().collect())?,
        "firstLeftOpen": measure("first left open", &log, all().skip(1).collect())?,
        "oneHoleInAThousand": measure("one hole in 1,000", &log, all().filter(|number| number % 1000 != 0).collect())?,
        "alternating": measure("alternating", &log, all().skip(1).step_by(2).collect())?,
        "randomHalf": measure("a random half", &log, shuffled)?,
    }))
}
