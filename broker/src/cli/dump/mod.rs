//! `ebbline dump`: what a data directory holds. It only reads, and is safe beside a running broker.

mod survey;
mod text;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use ledger::{Bucket, inspect};
use serde_json::{Value, json};

use super::output;
use crate::model::name::TopicName;
use crate::shard::storage::LedgerKind;
use crate::wire::message::Entry;
pub use survey::{Source, Survey};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ebbline dump data\n  ebbline dump data --ledger 7\n  ebbline dump data --verify")]
pub struct Args {
    /// A data directory, one file of it, or a bucket such as s3://bucket/prefix
    path: PathBuf,
    /// Show this ledger's entries, decoded
    #[arg(long, value_name = "ID")]
    ledger: Option<u64>,
    /// Show this topic's entries, decoded
    #[arg(long, conflicts_with = "ledger")]
    topic: Option<TopicName>,
    /// Show at most this many entries; 0 for all
    #[arg(long, default_value_t = 1000)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Read every live entry, and fail if any is damaged
    #[arg(long)]
    verify: bool,
}

/// The messages in an entry, or its bytes if it is the broker's own state.
fn decode(position: ledger::Position, owner: ledger::Owner, bytes: Result<Bytes, String>) -> Vec<Value> {
    let payload = |mut fields: Value, payload: &[u8]| {
        fields["payload"] = str::from_utf8(payload).ok().into();
        fields["payloadBase64"] = BASE64_STANDARD.encode(payload).into();
        fields
    };
    let bytes = match bytes {
        Ok(bytes) => bytes,
        Err(error) => return vec![json!({ "id": position.to_string(), "error": error })],
    };
    let Some(entry) = Entry::parse(bytes.clone()).ok().filter(|_| owner.0[0] == LedgerKind::Messages as u64) else {
        return vec![payload(json!({ "id": position.to_string(), "holds": LedgerKind::name_of(owner) }), &bytes)];
    };
    let describe = |(index, Entry { metadata, payload: bytes }): (Option<u32>, Entry)| {
        let fields = json!({
            "id": format!("{position}{}", index.map(|index| format!(":{index}")).unwrap_or_default()),
            "publishTime": metadata.publish_time, "eventTime": metadata.event_time, "deliverAt": metadata.deliver_at,
            "producer": crate::wire::message::text(&metadata.producer_name), "key": metadata.key_text(), "properties": metadata.property_map(),
            "opened": metadata.encryption_keys.is_empty() && metadata.compression() == 0 && metadata.batch_size.is_none(),
        });
        payload(fields, &bytes)
    };
    entry.into_messages().into_iter().map(describe).collect()
}

/// A file without its directory can be checked, and a segment's frames still say what they hold.
fn describe_lone_file(path: &Path, limit: usize) -> anyhow::Result<Value> {
    let file = inspect::read_lone_file(path)?;
    let entries =
        file.entries.into_iter().take(limit).flat_map(|(position, owner, bytes)| decode(position, owner, Ok(bytes)));
    Ok(
        json!({ "formatVersion": file.format_version, "entries": entries.collect::<Vec<_>>(), "damage": survey::describe_damage(&file.damage) }),
    )
}

async fn describe(args: &Args, bucket: Option<Bucket>) -> anyhow::Result<Value> {
    let limit = if args.limit == 0 { usize::MAX } else { args.limit };
    let is_directory = bucket.is_some() || std::fs::metadata(&args.path)?.is_dir();
    let directory = if is_directory {
        &args.path
    } else {
        args.path.parent().filter(|parent| parent != &Path::new("")).unwrap_or(Path::new("."))
    };
    let file = args.path.file_name().and_then(|name| name.to_str()).filter(|_| !is_directory);
    let survey = Survey::take(&bucket.map_or_else(|| Source::Directory(directory.into()), Source::Bucket)).await;
    // An index stands for its segment, and the manifest for the whole directory.
    let stem = file.filter(|&name| name != "MANIFEST").map(|name| name.split('.').next().unwrap_or(name));
    let is_wanted =
        |segment: &inspect::SegmentInfo| stem.is_none_or(|stem| segment.file.split('.').next() == Some(stem));
    if file.is_some() && !survey.as_ref().is_ok_and(|survey| stem.is_none() || survey.segments.iter().any(is_wanted)) {
        return describe_lone_file(&args.path, limit);
    }
    let mut survey = survey?;
    if inspect::is_partial(&survey.store) {
        output::notice("This directory belongs to a bucket. What is only there is neither shown in full nor checked.");
    }
    survey.segments.retain(is_wanted);
    if args.verify {
        survey.verify().await?;
    }
    let chosen = match (args.ledger, &args.topic) {
        (Some(id), _) => Some(survey.entries_of_ledger(id)?),
        (None, Some(topic)) => Some(survey.entries_of_topic(topic)?),
        (None, None) => stem.map(|_| survey.entries_of_segments()),
    };
    let mut report =
        if chosen.is_some() && stem.is_none() { json!({}) } else { survey.describe(stem.is_none()).await? };
    if let Some(chosen) = chosen {
        report["totalEntries"] = chosen.len().into();
        report["entries"] = survey
            .read(&chosen, limit)
            .await
            .into_iter()
            .flat_map(|(position, owner, bytes)| decode(position, owner, bytes))
            .collect();
    }
    report["damage"] = survey::describe_damage(&survey.damage);
    Ok(report)
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let bucket = args.path.to_str().filter(|path| path.contains("://")).map(Bucket::new).transpose()?;
    let report = describe(&args, bucket).await.with_context(|| args.path.display().to_string())?;
    if args.json { output::json(&report) } else { text::print(&report) }?;
    match output::items(&report["damage"]) {
        _ if !args.verify => {}
        [] => output::notice("no damage found"),
        [first, ..] => bail!(
            "damage in {} at offset {}: {}",
            output::cell(&first["file"]),
            first["offset"],
            output::cell(&first["what"])
        ),
    }
    Ok(())
}
