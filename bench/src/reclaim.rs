//! `ebbline-bench reclaim`: how closely the disk follows what is live, and what that costs.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use ebbline::model::subscription_type::SubscriptionType::Exclusive;
use ebbline::wire::commands::MessageId;
use ebbline::wire::message::Metadata;
use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::broker::{Broker, pulsar_path};
use crate::load::{self, Answer, Consumers, Pace};
use crate::probe;
use crate::report::{self, mib, rounded};

const MESSAGE_BYTES: u64 = 1024;
const BATCH: u32 = 32;
const VARIANTS: u64 = 8;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const BASELINE_TIME: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// How much is published before one message in 100 is left; the flows publish eight times this
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = clap::value_parser!(u64).range(1..=1 << 16))]
    size: u64,
    /// Leave out the two flows
    #[arg(long)]
    only_survivors: bool,
}

/// Seconds, MiB on disk and MiB live, over time.
struct Samples {
    start: Instant,
    rows: Vec<[f64; 3]>,
}

impl Samples {
    fn new() -> Samples {
        Samples { start: Instant::now(), rows: Vec::new() }
    }

    /// Samples until `is_done` with the disk and live bytes, and returns when that was.
    async fn until(&mut self, broker: &Broker, is_done: impl Fn(u64, u64) -> bool) -> anyhow::Result<f64> {
        loop {
            let (live, disk, seconds) =
                (broker.live_bytes().await?, broker.disk_bytes()?, rounded(self.start.elapsed().as_secs_f64()));
            self.rows.push([seconds, mib(disk).round(), mib(live).round()]);
            if is_done(disk, live) {
                return Ok(seconds);
            }
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }

    /// Until the disk is within the promise for `needed` bytes; `None` if it never gets there.
    async fn until_settled(&mut self, broker: &Broker, needed: u64) -> anyhow::Result<Option<f64>> {
        let settled = self.until(broker, |disk, live| disk <= live.min(needed) * 5 / 4 + (256 << 20));
        tokio::time::timeout(PATIENCE, settled).await.ok().transpose()
    }
}

/// Everything is acknowledged at once but one message in 100, while a probe goes on publishing.
async fn survivors(broker: &Broker, count: u64) -> anyhow::Result<Value> {
    let (topics, bar) = (["survivors".to_owned()], report::progress("one in 100 survives", 2 * count));
    broker.create_subscription(&topics[0], "s").await?;
    let message = |sequence_id| load::entry(Metadata { sequence_id, ..Metadata::default() }, MESSAGE_BYTES as usize, 1);
    load::publish(&broker.url, &topics, Pace::Window(8000), |number, _| {
        (bar.inc(1), (number < count).then(|| message(number))).1
    })
    .await?;
    let (mut consumers, mut ids) = (Consumers::subscribe(&broker.url, &topics, "s", Exclusive).await?, Vec::new());
    consumers
        .take_count(count, 1, |message, _| {
            (bar.inc(1), ids.push((message.id.ledger, message.id.entry)), Answer::Keep).2
        })
        .await?;

    let (_, baseline) = probe::publishing_beside(&broker.url, tokio::time::sleep(BASELINE_TIME).map(Ok)).await?;
    let (mut samples, written) = (Samples::new(), broker.process.written_bytes()?);
    ids.chunks(100).for_each(|hundred| {
        consumers.connection.acknowledge(0, hundred[1..].iter().copied().map(MessageId::new).collect())
    });
    consumers.connection.close_consumer(0).await?;
    let needed = message(0).len() as u64 * count.div_ceil(100);
    let settling = probe::bare_beside(samples.until_settled(broker, needed));
    let ((seconds, bare), during) = probe::publishing_beside(&broker.url, settling).await?;
    Ok(json!({
        "secondsToSettle": seconds, "mibWrittenMeanwhile": mib(broker.process.written_bytes()? - written),
        "publishBaselineUs": baseline.describe(), "publishDuringUs": during.describe(), "bareProbeUs": bare.describe(),
        "publishP99Ratio": rounded(during.microseconds(99.0) as f64 / baseline.microseconds(99.0) as f64), "secondsDiskLiveMib": samples.rows,
    }))
}

/// Ten topics are published to in turn and acknowledged. With `retains`, the first keeps everything.
async fn flow(broker: &Broker, count: u64, retains: bool) -> anyhow::Result<Value> {
    let topics: Vec<String> = (0..10).map(|index| format!("flow-{index}")).collect();
    let mut consumers = Consumers::subscribe(&broker.url, &topics, "s", Exclusive).await?;
    if retains {
        broker
            .call(
                "POST",
                pulsar_path(&topics[0]) + "/retention",
                json!({ "retentionTimeInMinutes": -1, "retentionSizeInMB": -1 }),
            )
            .await?;
    }
    // A topic's neighbouring entries differ, or moving them would compress them to nothing.
    let variant =
        |sequence_id| load::entry(Metadata { sequence_id, ..Metadata::default() }, MESSAGE_BYTES as usize, BATCH);
    let (variants, entries) = (Vec::from_iter((0..VARIANTS).map(variant)), count / u64::from(BATCH));
    let entry = &variants[0];
    let (mut samples, written, is_over, bar) =
        (Samples::new(), broker.process.written_bytes()?, Cell::new(false), report::progress("steady flow", entries));
    let publish = load::publish(&broker.url, &topics, Pace::full_speed(entry), |number, _| {
        (number < entries).then(|| variants[(number / 10 % VARIANTS) as usize].clone())
    });
    let consume = async {
        consumers.take_count(entries, BATCH, |_, _| (bar.inc(1), Answer::Ack).1).await.map(|()| is_over.set(true))
    };
    let (_, (), seconds) = tokio::try_join!(publish, consume, samples.until(broker, |_, _| is_over.get()))?;
    let (during, halves) = (samples.rows.clone(), samples.rows.len().div_ceil(2));
    let most_disk: Vec<f64> =
        during.chunks(halves).map(|half| half.iter().map(|[_, disk, _]| *disk).fold(0.0, f64::max)).collect();
    let settled =
        samples.until_settled(broker, if retains { entries.div_ceil(10) * entry.len() as u64 } else { 0 }).await?;
    let bytes = (count * MESSAGE_BYTES) as f64;
    Ok(json!({
        "mibPerSecond": rounded(bytes / report::MIB / seconds), "bytesWrittenPerByte": rounded((broker.process.written_bytes()? - written) as f64 / bytes),
        "mostDiskMibInEachHalf": most_disk, "secondsToSettleAfter": settled.map(|settled| rounded(settled - seconds)), "secondsDiskLiveMib": samples.rows,
    }))
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let (count, mut results) = ((args.size << 20) / MESSAGE_BYTES, json!({}));
    let flows: &[&str] = if args.only_survivors { &[] } else { &["steady", "oneTopicInTenRetained"] };
    for &name in ["oneInAHundredSurvives"].iter().chain(flows) {
        let data = tempfile::tempdir_in(dir)?;
        let broker = Broker::start(data.path(), &[])?;
        results[name] = match name {
            "oneInAHundredSurvives" => survivors(&broker, count).await?,
            _ => flow(&broker, 8 * count, name != "steady").await?,
        };
    }
    Ok(results)
}
