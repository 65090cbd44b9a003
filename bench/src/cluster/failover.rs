//! The longest wait for a receipt, as Apache's Python client sees it, when a node or etcd goes.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Args;
use super::nodes::Nodes;
use crate::report::{self, rounded};

/// Each topic has had several sends by then.
const CALM: Duration = Duration::from_secs(3);

struct PythonClient {
    child: Child,
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Drop for PythonClient {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl PythonClient {
    /// It is given every node's address.
    fn start(nodes: &Nodes, args: &Args) -> anyhow::Result<PythonClient> {
        let addresses: Vec<_> = nodes.brokers.iter().map(|broker| broker.url.trim_start_matches("pulsar://")).collect();
        let mut command = Command::new(&args.python);
        command.args(["-c", include_str!("steady_producers.py"), &format!("pulsar://{}", addresses.join(","))]);
        command.arg(args.topics.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot run {}", args.python.display()))?;
        let (questions, answers) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok(PythonClient { child, questions, answers: BufReader::new(answers) })
    }

    /// Of the sends since it was last asked, once they all have their receipts.
    async fn longest_wait(&mut self) -> anyhow::Result<f64> {
        sleep(CALM).await;
        let mut line = String::new();
        _ = writeln!(self.questions).and_then(|()| self.answers.read_line(&mut line));
        Ok(rounded(line.trim().parse().context("the Python client has failed; does --python have pulsar-client?")?))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Leaving {
    Stopped,
    Drained,
    Killed,
}

/// Has the oldest node leave, and another join at its address. Returns the longest wait during each.
async fn replace(nodes: &mut Nodes, client: &mut PythonClient, how: Leaving) -> anyhow::Result<(f64, f64)> {
    client.longest_wait().await?;
    let broker = nodes.brokers.remove(0);
    let port = broker.url.rsplit(':').next().unwrap_or_default().to_owned();
    if how == Leaving::Drained {
        let name = broker.admin_url.trim_start_matches("http://");
        broker.call("POST", format!("/ebbline/v1/cluster/nodes/{name}/drain"), Value::Null).await?;
        sleep(CALM).await;
    }
    if how == Leaving::Killed {
        drop(broker)
    } else {
        broker.stop()?
    }
    nodes.settle().await?;
    let leaving = client.longest_wait().await?;
    nodes.add(&port)?;
    nodes.settle().await?;
    Ok((leaving, client.longest_wait().await?))
}

pub async fn run(dir: &Path, args: &Args) -> anyhow::Result<Value> {
    let mut nodes =
        Nodes::start(dir, 3, args.topics, vec!["--upload-interval".into(), args.upload_interval.clone()]).await?;
    let (mut client, mut waits) = (PythonClient::start(&nodes, args)?, BTreeMap::<&str, Vec<f64>>::new());
    let progress = report::progress("failover", 4 * args.rounds);
    client.longest_wait().await?;
    sleep(args.outage).await;
    waits.insert("usual", vec![client.longest_wait().await?]);
    nodes.etcd.kill();
    sleep(args.outage).await;
    nodes.etcd.restart()?;
    sleep(CALM).await;
    waits.insert("etcdDown", vec![client.longest_wait().await?]);
    let events = [
        ("stopped", Leaving::Stopped, args.backlog),
        ("drained", Leaving::Drained, 0),
        ("killed", Leaving::Killed, 0),
        ("killedWithTenTimesTheBacklog", Leaving::Killed, 9 * args.backlog),
    ];
    for (name, how, more_backlog) in events {
        nodes.producers().await?.publish(more_backlog << 20).await?;
        for _ in 0..args.rounds {
            let (leaving, joining) = replace(&mut nodes, &mut client, how).await?;
            waits.entry(name).or_default().push(leaving);
            waits.entry("joined").or_default().push(joining);
            progress.inc(1);
        }
    }
    Ok(json!(waits))
}
