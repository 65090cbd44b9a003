//! `ebbline repair`: says what damage has cost, and gives that up only when told to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use ledger::{Access, Bucket, ClusterBucket, Durability, Store};

use super::dump::{Source, Survey};
use super::output;
use crate::node::{adopt_orphans, orphan_name};
use crate::server::store_options;
use crate::shard::storage::writer::Writer;
use crate::shard::storage::{LedgerKind, size_of};

const DAMAGE_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The data directory of a stopped broker
    #[arg(value_name = "DIR")]
    path: PathBuf,
    /// The bucket that the directory belongs to
    #[arg(long, value_name = "URL")]
    object_store: Option<String>,
    /// Do not ask
    #[arg(short, long, short_alias = 'y', alias = "yes")]
    force: bool,
}

async fn examine(args: &Args, bucket: Option<Bucket>) -> anyhow::Result<Survey> {
    let mut survey = Survey::take(&bucket.map_or_else(|| Source::Directory(args.path.clone()), Source::Bucket))
        .await
        .with_context(|| format!("{} cannot be repaired; restore a backup", args.path.display()))?;
    ensure!(!ledger::inspect::is_partial(&survey.store), "it belongs to a bucket; name that with --object-store");
    survey.verify().await?;
    Ok(survey)
}

fn explain(survey: &Survey) -> anyhow::Result<()> {
    survey.damage.iter().take(DAMAGE_SHOWN).try_for_each(|damage| output::line(format!("Damage in {damage}")))?;
    let mut losses: BTreeMap<(String, &str), u64> = BTreeMap::new();
    for (ledger, entries) in survey.lost.ledgers() {
        let owner = survey.owner(ledger);
        let topic = survey.topics.get(&owner.0[1]).map_or("-".into(), |name| output::printable(name));
        *losses.entry((topic, LedgerKind::name_of(owner))).or_default() += entries.len();
    }
    output::line("\nA repair gives up, for good:")?;
    output::table(
        ["ENTRIES", "OF", "TOPIC"],
        losses.into_iter().map(|((topic, holds), count)| [count.to_string(), holds.into(), topic]),
    )?;
    if survey.store.needs_salvage() {
        output::line(
            "whatever the unreadable writes or manifest records held; every later write that the log still has is kept, \
             and other files that only lost records knew of are renamed to *.set-aside",
        )?;
    }
    if survey.catalogue_is_damaged {
        output::line(format!(
            "the latest changes to topics, subscriptions and policies; messages left without a topic go to {}",
            orphan_name("<id>")
        ))?;
    }
    Ok(())
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut bucket = args.object_store.as_deref().map(Bucket::new).transpose()?;
    if let Some(bucket) = &mut bucket
        && let Some(cluster) = ClusterBucket::find(bucket).await?
    {
        // It stays a shard of its cluster.
        *bucket = cluster.shard(0);
        bucket.durability = Durability::Bucket;
    }
    let survey = examine(&args, bucket.clone()).await?;
    if survey.lost.is_empty() && !survey.store.needs_salvage() && !survey.catalogue_is_damaged {
        return output::line("Nothing is lost, so there is nothing to repair.");
    }
    explain(&survey)?;
    output::confirm("Go ahead?", args.force)?;
    let store = match bucket {
        Some(bucket) => Store::open_with_bucket(&args.path, store_options(Access::Write), bucket).await,
        None => Store::open(&args.path, store_options(Access::Salvage)).await,
    };
    let store = store.with_context(|| args.path.display().to_string())?;
    // Salvage may bring in writes from behind the damage, so what is lost is found out anew.
    let mut lost = cursor::PositionSet::default();
    for segment in ledger::inspect::segments(&store) {
        lost.extend(
            ledger::inspect::verify(&store, &segment)
                .await?
                .iter()
                .map(|(at, _)| cursor::Position::new(at.ledger, at.entry)),
        );
    }
    adopt_orphans(&store).await?;
    let (size, mut writer) = (size_of(&store, &lost), Writer::new(&store, None));
    writer.release(&lost);
    writer.submit();
    store.close().await?;
    let unknown = if survey.store.needs_salvage() { ", and whatever the unreadable writes held" } else { "" };
    let given_up = output::counted(size.entries, "entry was", "entries were");
    output::line(format!("Repaired: {given_up} given up{unknown}."))
}
