//! `ebbline why`.

use super::output::{self, cell, items, size};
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
    let report =
        client.get(&format!("{}/storage", args.topic.as_ref().map_or("/ebbline/v1".into(), own_topic_path)))?;
    if args.json {
        return output::json(&report);
    }
    let Some(topic) = args.topic else {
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
        items(&report["damage"]).iter().try_for_each(|damage| output::line(format!("Damage in {}", cell(damage))))?;
        if report["total"].as_u64() > Some(items(&report["topics"]).len() as u64) {
            output::line(format!("These are the largest of {} topics.", report["total"]))?;
        }
        return output::table(
            ["SIZE", "TOPIC"],
            items(&report["topics"]).iter().map(|topic| [size(&topic["diskBytes"]), cell(&topic["topic"])]),
        );
    };
    output::line(format!("{} holds {}", output::printable(&topic.to_string()), size(&report["diskBytes"])))?;
    for holder in items(&report["heldBy"]) {
        output::line(format!(
            "\n{} ({}): {} in {}. To free them:",
            cell(&holder["kind"]),
            cell(&holder["name"]),
            size(&holder["bytes"]),
            output::counted(holder["messages"].as_u64().unwrap_or(0), "message", "messages")
        ))?;
        output::line(format!("  {}", cell(&holder["remedy"])))?;
    }
    Ok(())
}
