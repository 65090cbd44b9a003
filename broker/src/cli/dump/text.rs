//! A dump's report as text.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::cli::output::{self, cell, items, size, table};

const HOLES_SHOWN: usize = 8;

fn section<const N: usize>(
    headings: [&str; N],
    rows: &[Value],
    row: impl Fn(&Value) -> [String; N],
) -> anyhow::Result<()> {
    table(headings, rows.iter().map(row))?;
    if rows.is_empty() { Ok(()) } else { output::line("") }
}

fn listed(values: &Value, most: usize) -> String {
    let shown: Vec<String> = items(values).iter().take(most).map(cell).collect();
    shown.join(" ") + if items(values).len() > most { " …" } else { "" }
}

pub fn print(report: &Value) -> anyhow::Result<()> {
    let (stored, place) =
        if report["bucketBytes"].is_null() { ("diskBytes", "on disk") } else { ("bucketBytes", "in the bucket") };
    if !report["epoch"].is_null() {
        let [disk, live, dead] = [stored, "liveBytes", "deadBytes"].map(|field| size(&report[field]));
        output::line(format!(
            "Format version {}, started {} times. {disk} {place}: {live} live, {dead} dead or unused.\n",
            report["formatVersion"], report["epoch"]
        ))?;
    }
    let topics = items(&report["topics"]);
    section(["TOPIC", "MESSAGES", "LIVE", "LEDGERS"], topics, |topic| {
        [cell(&topic["name"]), cell(&topic["messages"]), size(&topic["liveBytes"]), listed(&topic["ledgers"], 8)]
    })?;
    let with_topics = |list: &str| -> Vec<Value> {
        topics
            .iter()
            .flat_map(|topic| items(&topic[list]).iter().map(|item| serde_json::json!([topic["name"], item])))
            .collect()
    };
    let cursors = with_topics("cursors");
    section(["CURSOR", "TOPIC", "MARK-DELETE", "BACKLOG ENTRIES", "HALF-ACKED BATCHES", "HOLES"], &cursors, |pair| {
        let [name, mark, backlog, batches, holes] =
            ["subscription", "markDelete", "backlogEntries", "halfAcknowledgedBatches", "holeEntries"]
                .map(|field| cell(&pair[1][field]));
        [name, cell(&pair[0]), mark, backlog, batches, format!("{holes}  {}", listed(&pair[1]["holes"], HOLES_SHOWN))]
    })?;
    section(
        ["TRANSACTION", "STATUS", "OWNER", "OPENED", "TIME-OUT, MS", "TOPICS"],
        items(&report["transactions"]),
        |it| {
            let [number, status, owner, timeout, topics] =
                ["number", "status", "owner", "timeoutMs", "topics"].map(|field| cell(&it[field]));
            [number, status, owner, output::time(&it["opened"]), timeout, topics]
        },
    )?;
    section(["TRANSACTION", "TOPIC", "FIRST ENTRY", "SENT", "ACKNOWLEDGED"], &with_topics("transactions"), |pair| {
        let [id, first, sent, acknowledged] =
            ["id", "firstEntry", "sentEntries", "acknowledgedEntries"].map(|field| cell(&pair[1][field]));
        [id, cell(&pair[0]), first, sent, acknowledged]
    })?;
    section(["LEDGER", "HOLDS", "ENTRIES", "LIVE ENTRIES", "LIVE", "TOPIC"], items(&report["ledgers"]), |ledger| {
        let range = format!("{}-{}", ledger["firstEntry"], ledger["lastEntry"]);
        [
            cell(&ledger["id"]),
            cell(&ledger["holds"]),
            range,
            cell(&ledger["liveEntries"]),
            size(&ledger["liveBytes"]),
            cell(&ledger["topic"]),
        ]
    })?;
    section(
        ["SEGMENT", "STATE", &place.to_uppercase(), "LIVE", "DEAD OR UNUSED"],
        items(&report["segments"]),
        |segment| {
            [
                cell(&segment["file"]),
                cell(&segment["state"]),
                size(&segment[stored]),
                size(&segment["liveBytes"]),
                size(&segment["deadBytes"]),
            ]
        },
    )?;
    section(["ID", "PUBLISHED", "DELIVER AT", "KEY", "PROPERTIES", "PAYLOAD"], items(&report["entries"]), |entry| {
        let payload = BASE64_STANDARD.decode(entry["payloadBase64"].as_str().unwrap_or_default()).unwrap_or_default();
        let shown = match (entry["error"].as_str(), entry["holds"].as_str()) {
            (Some(error), _) => format!("({error})"),
            (_, Some(holds)) => format!("({holds}, {} bytes)", payload.len()),
            _ if entry["opened"] == false => format!("(encrypted or packed, {} bytes)", payload.len()),
            _ => output::preview(&payload),
        };
        [
            cell(&entry["id"]),
            output::time(&entry["publishTime"]),
            output::time(&entry["deliverAt"]),
            cell(&entry["key"]),
            cell(&entry["properties"]),
            shown,
        ]
    })?;
    if report["totalEntries"].as_u64().is_some_and(|total| total > items(&report["entries"]).len() as u64) {
        output::notice(format!("There are {} entries; --limit 0 shows them all.", report["totalEntries"]));
    }
    section(["DAMAGED FILE", "OFFSET", "WHAT"], items(&report["damage"]), |damage| {
        ["file", "offset", "what"].map(|field| cell(&damage[field]))
    })
}
