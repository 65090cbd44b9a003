//! `ebbline-bench transactions`.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use bytes::Bytes;
use ebbline::client::{Connection, Event};
use ebbline::model::subscription_type::SubscriptionType::Exclusive;
use ebbline::model::transaction::Outcome::{Abort, Commit};
use ebbline::model::transaction::TransactionId;
use ebbline::wire::commands::MessageId;
use ebbline::wire::message::Metadata;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::load;
use crate::report::{self, Latency, median, mib, rounded};

const MESSAGE_BYTES: usize = 1024;
const MESSAGES_PER_TRANSACTION: u32 = 100;
/// As Pulsar's clients do, a worker lets the broker send this far ahead.
const PERMITS: u32 = 1000;
const TIMEOUT_MS: u64 = 600_000;
const LONE_COMMITS: u64 = 2000;
const FINISHERS: u64 = 32;

#[derive(clap::Args)]
pub struct Args {
    /// Messages in each run
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    messages: u64,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// Memory and restart time are measured after this many transactions, and after ten times as many
    #[arg(long, default_value_t = 30_000, value_parser = clap::value_parser!(u64).range(100..))]
    finished: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// It acknowledges once its sends are confirmed, and does not wait for that.
    Plain,
    /// It likewise goes on to the next messages while its commit is on the way, as Flink does.
    CommitsBeside,
    WaitsForCommits,
}

/// It consumes one topic and produces to another, a hundred messages at a time.
struct Worker {
    connection: Connection,
    from: String,
    to: String,
    received: VecDeque<(MessageId, Bytes)>,
    sent: u64,
}

impl Worker {
    async fn attach(broker: &Broker, from: String, to: String) -> anyhow::Result<Worker> {
        let mut connection = broker.connect().await?;
        connection.create_producer(&to, 0, None).await?;
        connection.subscribe(&from, "s", Exclusive, 0).await?;
        Ok(Worker { connection, from, to, received: VecDeque::new(), sent: 0 })
    }

    /// Returns whether the next event was a confirmation.
    async fn take_event(&mut self) -> anyhow::Result<bool> {
        match self.connection.event().await? {
            Event::Message(message, entry) => self.received.push_back((message.id, entry)),
            Event::Receipt(_) => return Ok(true),
            Event::AckResponse(response) if response.error.is_none() => return Ok(true),
            event => bail!("unexpected: {event:?}"),
        }
        Ok(false)
    }

    async fn confirmations(&mut self, mut count: usize) -> anyhow::Result<()> {
        while count > 0 {
            count -= usize::from(self.take_event().await?);
        }
        Ok(())
    }

    /// Returns the transaction, if there is one, when all that it lacks is its commit.
    async fn step(&mut self, entries: usize, style: Style) -> anyhow::Result<Option<TransactionId>> {
        while self.received.len() < entries {
            self.take_event().await?;
        }
        let (ids, payloads): (Vec<_>, Vec<_>) = self.received.drain(..entries).unzip();
        let numbered = (self.sent..).zip(&payloads);
        self.sent += entries as u64;
        self.connection.flow(0, MESSAGES_PER_TRANSACTION);
        if style == Style::Plain {
            numbered.for_each(|(number, entry)| self.connection.publish(0, number, entry));
            self.confirmations(entries).await?;
            self.connection.acknowledge(0, ids);
            return Ok(None);
        }
        let id = self.connection.begin(0, TIMEOUT_MS).await?;
        self.connection.add_topic(id, &self.to).await?;
        self.connection.add_subscription(id, &self.from, "s").await?;
        numbered.for_each(|(number, entry)| self.connection.publish_in(id, 0, number, entry));
        self.connection.acknowledge_in(id, 0, ids, false);
        self.confirmations(entries + 1).await?;
        Ok(Some(id))
    }

    async fn work(
        &mut self,
        mut committer: Connection,
        steps: u64,
        entries: usize,
        style: Style,
    ) -> anyhow::Result<()> {
        let mut commit = async |id: Option<TransactionId>| match id {
            Some(id) => committer.end(id, Commit).await,
            None => Ok(()),
        };
        self.connection.flow(0, PERMITS);
        let mut ready = None;
        for _ in 0..steps {
            if style == Style::WaitsForCommits {
                commit(ready.take()).await?;
            }
            ((), ready) = tokio::try_join!(commit(ready), self.step(entries, style))?;
        }
        commit(ready).await
    }
}

#[derive(Clone, Copy)]
struct Shape {
    workers: u64,
    /// Messages in an entry.
    batch: u32,
}

/// Messages a second.
async fn transform(dir: &Path, shape: Shape, messages: u64, style: Style) -> anyhow::Result<f64> {
    let dir = tempfile::TempDir::new_in(dir)?;
    let (broker, mut workers) = (Broker::start(dir.path(), &[])?, Vec::new());
    let (steps, entries) =
        (messages / shape.workers / u64::from(MESSAGES_PER_TRANSACTION), MESSAGES_PER_TRANSACTION / shape.batch);
    for number in 0..shape.workers {
        let worker = Worker::attach(&broker, format!("in-{number}"), format!("out-{number}")).await?;
        broker.create_subscription(&worker.to, "s").await?;
        let entry = load::entry(Metadata::default(), MESSAGE_BYTES, shape.batch);
        load::fill(&broker.url, std::slice::from_ref(&worker.from), &entry, steps * u64::from(entries)).await?;
        workers.push((worker, broker.connect().await?));
    }
    let start = Instant::now();
    let work =
        async |(mut worker, committer): (Worker, _)| worker.work(committer, steps, entries as usize, style).await;
    try_join_all(workers.into_iter().map(work)).await?;
    Ok((steps * shape.workers * u64::from(MESSAGES_PER_TRANSACTION)) as f64 / start.elapsed().as_secs_f64())
}

async fn rates(dir: &Path, shape: Shape, args: &Args) -> anyhow::Result<Value> {
    let (mut plain, mut beside, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
    for _ in report::progress("rates", args.rounds).wrap_iter(0..args.rounds) {
        let rate = transform(dir, shape, args.messages, Style::Plain).await?;
        plain.push(rate);
        beside.push(rounded(transform(dir, shape, args.messages, Style::CommitsBeside).await? / rate));
        waiting.push(rounded(transform(dir, shape, args.messages, Style::WaitsForCommits).await? / rate));
    }
    Ok(json!({
        "plainPerSecond": median(plain).round(),
        "commitsBeside": { "ratio": median(beside.clone()), "ratios": beside },
        "waitsForCommits": { "ratio": median(waiting.clone()), "ratios": waiting },
    }))
}

/// Each transaction has sent a message and acknowledged another. Its commit is then all that the broker does.
async fn lone_commits(dir: &Path) -> anyhow::Result<Value> {
    let dir = tempfile::TempDir::new_in(dir)?;
    let (broker, entry) = (Broker::start(dir.path(), &[])?, load::entry(Metadata::default(), MESSAGE_BYTES, 1));
    let mut worker = Worker::attach(&broker, "t".into(), "t".into()).await?;
    let (mut receipts, mut commits, mut writes) = (Latency::default(), Latency::default(), 0.0);
    worker.connection.flow(0, u32::MAX);
    for number in 0..LONE_COMMITS {
        let start = Instant::now();
        worker.connection.publish(0, 2 * number, &entry);
        worker.confirmations(1).await?;
        receipts.record(start.elapsed(), 1);
        let id = worker.connection.begin(0, TIMEOUT_MS).await?;
        worker.connection.acknowledge_in(id, 0, worker.received.drain(..).map(|(id, _)| id).collect(), false);
        worker.connection.publish_in(id, 0, 2 * number + 1, &entry);
        worker.confirmations(2).await?;
        let (before, start) = (broker.metric("ebbline_commits_total").await?, Instant::now());
        worker.connection.end(id, Commit).await?;
        commits.record(start.elapsed(), 1);
        writes += broker.metric("ebbline_commits_total").await? - before;
    }
    let (commit, receipt) = (commits.microseconds(50.0), receipts.microseconds(50.0));
    Ok(json!({
        "writesPerCommit": rounded(writes / LONE_COMMITS as f64), "commitMicroseconds": commit,
        "loneReceiptMicroseconds": receipt, "ratio": rounded(commit as f64 / receipt as f64),
    }))
}

/// Every other one aborts. They share a topic, so it is never without an open transaction.
async fn finish_many(broker: &Broker, count: u64) -> anyhow::Result<()> {
    let entry = &load::entry(Metadata::default(), 100, 1);
    let finish = async |_| {
        let mut connection = broker.connect().await?;
        connection.create_producer("many", 0, None).await?;
        for number in 0..count / FINISHERS {
            let id = connection.begin(0, TIMEOUT_MS).await?;
            connection.publish_in(id, 0, number, entry);
            ensure!(matches!(connection.event().await?, Event::Receipt(_)), "a send was refused");
            connection.end(id, if number % 2 == 0 { Commit } else { Abort }).await?;
        }
        Ok(())
    };
    try_join_all((0..FINISHERS).map(finish)).await.map(drop)
}

async fn after_many(dir: &Path, count: u64) -> anyhow::Result<Value> {
    let dir = tempfile::TempDir::new_in(dir)?;
    let broker = Broker::start(dir.path(), &[])?;
    // One that stays open must not keep the records of the others.
    broker.connect().await?.begin(0, 100 * TIMEOUT_MS).await?;
    finish_many(&broker, count).await?;
    tokio::time::sleep(Duration::from_secs(5)).await;
    let (memory, live) = (broker.process.anonymous_bytes()?, broker.live_bytes().await?);
    drop(broker);
    let start = Instant::now();
    let broker = Broker::start(dir.path(), &[])?;
    Ok(json!({
        "transactions": count, "memoryMib": mib(memory), "liveBytes": live,
        "restartSeconds": rounded(start.elapsed().as_secs_f64()), "memoryAfterRestartMib": mib(broker.process.anonymous_bytes()?),
    }))
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let mut results = json!({});
    for (workers, batch) in [(16, 1), (16, 100), (1, 1)] {
        results[format!("workers{workers}Batch{batch}")] = rates(dir, Shape { workers, batch }, args).await?;
    }
    results["loneCommit"] = lone_commits(dir).await?;
    results["finished"] = after_many(dir, args.finished).await?;
    results["tenTimesAsMany"] = after_many(dir, 10 * args.finished).await?;
    Ok(results)
}
