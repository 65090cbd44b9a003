//! `ebbline why`.

use serde_json::{Value, json};

use super::output::{self, cell, counted, items, size};
use super::paths::own_topic_path;
use crate::client::AdminClient;
use crate::model::name::TopicName;

#[derive(clap::Args)]
pub struct Args {
    /// Without one: free space, and the topics that take most
    topic: Option<TopicName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(client: &AdminClient, args: Args) -> anyhow::Result<()> {
    let Some(topic) = args.topic else {
        let report = client.get("/ebbline/v1/storage")?;
        return if args.json { output::json(&report) } else { print_disk(&report) };
    };
    let path = own_topic_path(&topic);
    let mut report = match topic.persistent {
        true => client.get(&format!("{path}/storage"))?,
        false => json!({ "diskBytes": 0, "heldBy": [] }),
    };
    report["delivery"] = client.get(&format!("{path}/delivery?limit=10000&nonPersistent={}", !topic.persistent))?;
    if args.json {
        return output::json(&report);
    }
    print_holders(&topic, &report)?;
    print_delivery(&report["delivery"])
}

fn messages(count: &Value) -> String {
    counted(count.as_u64().unwrap_or(0), "message", "messages")
}

fn print_disk(report: &Value) -> anyhow::Result<()> {
    output::line(format!(
        "{} on disk for {} of live data; {} free",
        size(&report["diskBytes"]),
        size(&report["liveBytes"]),
        size(&report["freeBytes"])
    ))?;
    output::line("The rest is log space made ready ahead, a reserve, and released bytes that are being freed.")?;
    if let Some(url) = report["objectStore"].as_str() {
        let (stored, waiting, requests) =
            (size(&report["bucketBytes"]), size(&report["unuploadedBytes"]), &report["bucketRequests"]);
        output::line(format!("{stored} in {}; {waiting} not uploaded yet", output::printable(url)))?;
        let [put, get, list, delete] = ["put", "get", "list", "delete"].map(|kind| &requests[kind]);
        output::line(format!("Requests since the start: {put} PUT, {get} GET, {list} LIST, {delete} DELETE"))?;
    }
    if !report["bucketTrouble"].is_null() {
        output::line(format!("Requests to the bucket fail: {}", cell(&report["bucketTrouble"])))?;
    }
    if report["full"] == true {
        output::line("The disk is nearly full, so producers are refused.")?;
    }
    for damage in items(&report["damage"]) {
        output::line(format!("Damage in {}", cell(damage)))?;
    }
    if report["total"].as_u64() > Some(items(&report["topics"]).len() as u64) {
        output::line(format!("These are the largest of {} topics.", report["total"]))?;
    }
    output::table(
        ["SIZE", "TOPIC"],
        items(&report["topics"]).iter().map(|topic| [size(&topic["diskBytes"]), cell(&topic["topic"])]),
    )
}

fn print_holders(topic: &TopicName, report: &Value) -> anyhow::Result<()> {
    output::line(format!("{} holds {}", output::printable(&topic.to_string()), size(&report["diskBytes"])))?;
    for holder in items(&report["heldBy"]) {
        output::line(format!(
            "\n{} ({}): {} in {}. To free them:",
            cell(&holder["kind"]),
            cell(&holder["name"]),
            size(&holder["bytes"]),
            messages(&holder["messages"])
        ))?;
        output::line(format!("  {}", cell(&holder["remedy"])))?;
    }
    Ok(())
}

/// Only what is held up. A topic on which everything flows prints nothing here.
fn print_delivery(delivery: &Value) -> anyhow::Result<()> {
    for blocker in items(&delivery["producerBlockers"]) {
        output::line(format!("\n{}", cell(blocker)))?;
    }
    for producer in items(&delivery["producers"]).iter().filter(|producer| producer["heldSends"] != 0) {
        let [name, address, held] = ["name", "address", "heldSends"].map(|field| cell(&producer[field]));
        output::line(format!("  Producer {name} at {address} has {held} waiting."))?;
    }
    for subscription in items(&delivery["subscriptions"]).iter().filter(|each| each["msgBacklog"] != 0) {
        let (name, backlog) = (cell(&subscription["name"]), messages(&subscription["msgBacklog"]));
        output::line(format!("\nThe subscription {name} has a backlog of {backlog}."))?;
        for blocker in items(&subscription["blockers"]) {
            output::line(format!("  {}", cell(&blocker["text"])))?;
        }
        for consumer in items(&subscription["consumers"]) {
            let [name, address, state] = ["name", "address", "state"].map(|field| cell(&consumer[field]));
            let held = messages(&consumer["unackedMessages"]);
            output::line(format!("  Consumer {name} at {address} holds {held}, and is {state}."))?;
        }
    }
    for letters in items(&delivery["deadLetters"]) {
        let count = counted(letters["messages"].as_u64().unwrap_or(0), "dead letter", "dead letters");
        output::line(format!("\nThe subscription {} has {count}.", cell(&letters["subscription"])))?;
    }
    Ok(())
}
