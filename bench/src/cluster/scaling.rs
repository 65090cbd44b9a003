//! What would limit a cluster on more machines: the CPU for each GiB, and the requests to etcd, as nodes are added.

use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};

use super::Args;
use super::nodes::Nodes;
use crate::report::{self, MIB, median};

const NODE_COUNTS: [usize; 3] = [1, 3, 6];

struct Round {
    cpu_per_gib: f64,
    mib_per_second: f64,
    writes_per_gib: f64,
    renewals_per_second: f64,
    other_requests_per_second: f64,
}

async fn round(dir: &Path, count: usize, args: &Args) -> anyhow::Result<Round> {
    let nodes = Nodes::start(dir, count, args.topics, Vec::new()).await?;
    let mut producers = nodes.producers().await?;
    producers.publish(args.volume << 18).await?;
    let writes = nodes.brokers[0].storage("/bucketRequests/put").await?;
    let (etcd, cpu, began) = (nodes.etcd.requests()?, nodes.cpu_seconds()?, Instant::now());
    let mib = producers.publish(args.volume << 20).await? as f64 / MIB;
    let (seconds, cpu, etcd_after) =
        (began.elapsed().as_secs_f64(), nodes.cpu_seconds()? - cpu, nodes.etcd.requests()?);
    Ok(Round {
        cpu_per_gib: cpu / mib * 1024.0,
        mib_per_second: mib / seconds,
        writes_per_gib: (nodes.brokers[0].storage("/bucketRequests/put").await? - writes) as f64 / mib * 1024.0,
        renewals_per_second: (etcd_after.0 - etcd.0) / seconds,
        other_requests_per_second: (etcd_after.1 - etcd.1) / seconds,
    })
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let (mut rounds, progress) = (NODE_COUNTS.map(|_| Vec::new()), report::progress("scaling", args.rounds));
    for _ in 0..args.rounds {
        for (count, rounds) in NODE_COUNTS.into_iter().zip(&mut rounds) {
            rounds.push(round(dir, count, args).await?);
        }
        progress.inc(1);
    }
    let mut results = json!({});
    for (count, own) in NODE_COUNTS.into_iter().zip(&rounds) {
        let of = |figure: fn(&Round) -> f64| median(own.iter().map(figure).collect());
        let ratios = own.iter().zip(&rounds[0]).map(|(own, one)| own.cpu_per_gib / one.cpu_per_gib);
        results[format!("nodes{count}")] = json!({
            "cpuSecondsPerGib": of(|round| round.cpu_per_gib),
            "cpuRatioToOneNode": median(ratios.collect()),
            "mibPerSecond": of(|round| round.mib_per_second),
            "bucketWritesPerGib": of(|round| round.writes_per_gib),
            "leaseRenewalsPerSecond": of(|round| round.renewals_per_second),
            "otherEtcdRequestsPerSecond": of(|round| round.other_requests_per_second),
        });
    }
    Ok(results)
}
