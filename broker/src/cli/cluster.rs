//! `ebbline cluster`.

use serde_json::Value;

use super::output::{self, cell, items};
use crate::client::{AdminClient, encode};

const ROUTE: &str = "/ebbline/v1/cluster";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, and where each shard is
    Status {
        /// Print the broker's answer as it is
        #[arg(long)]
        json: bool,
    },
    /// Move a node's shards to the others; it gets none until it is started again
    Drain {
        /// Its name, as status shows it
        node: String,
    },
    /// Raise the number of shards; new topics favour the new ones
    SetShards {
        #[arg(value_name = "N")]
        shards: u16,
    },
    /// After a restore of etcd: let the policies, as they are now, release messages again
    Resume {
        /// Do not ask
        #[arg(short, long, short_alias = 'y', alias = "yes")]
        force: bool,
    },
}

fn show(status: &Value) -> anyhow::Result<()> {
    let node = |node: &Value| {
        let shards: Vec<_> = items(&node["shards"]).iter().map(cell).collect();
        [cell(&node["name"]), cell(&node["state"]), cell(&node["serviceUrl"]), shards.join(","), cell(&node["trouble"])]
    };
    output::table(["NODE", "STATE", "URL", "SHARDS", "TROUBLE"], items(&status["nodes"]).iter().map(node))?;
    output::line("")?;
    let shard = |shard: &Value| ["shard", "topics", "node", "plannedNode", "trouble"].map(|field| cell(&shard[field]));
    output::table(["SHARD", "TOPICS", "OPEN ON", "BELONGS ON", "TROUBLE"], items(&status["shards"]).iter().map(shard))?;
    if status["etcdAnswers"] == false {
        output::notice("warning: this node has no lease in etcd, and shows what it heard last");
    }
    if status["metadataOutdated"] == true {
        output::notice(
            "warning: etcd is older than the shards, so no policy releases messages; check the policies, and then run \
             `ebbline cluster resume`",
        );
    }
    Ok(())
}

pub fn run(client: &AdminClient, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Status { json: true } => output::json(&client.get(ROUTE)?),
        Command::Status { json: false } => show(&client.get(ROUTE)?),
        Command::Drain { node } => {
            client.call("POST", &format!("{ROUTE}/nodes/{}/drain", encode(&node)), &Value::Null)?;
            output::line(format!("{} has no shard left, and can be stopped", output::printable(&node)))
        }
        Command::SetShards { shards } => {
            client.call("PUT", &format!("{ROUTE}/shards"), &shards.into())?;
            output::line(format!("The cluster has {}", output::counted(shards.into(), "shard", "shards")))
        }
        Command::Resume { force } => {
            output::confirm(
                "Retention, TTL and quotas will release messages by the policies as they are now. Go ahead?",
                force,
            )?;
            client.call("POST", &format!("{ROUTE}/resume"), &Value::Null)?;
            output::line("The policies are in force")
        }
    }
}
