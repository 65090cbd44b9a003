//! A data directory or a bucket opened for reading, with the catalogue that gives its ledgers names.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use bytes::Bytes;
use cursor::{Position, PositionSet};
use ledger::inspect::{self, SegmentInfo};
use ledger::{Access, Bucket, Damage, LedgerInfo, Owner, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::model::ids::{TopicId, id_before};
use crate::model::name::TopicName;
use crate::model::records::{SubscriptionRecord, TopicRecord};
use crate::model::time::{Steady, Wall};
use crate::server::store_options;
use crate::shard::coordinator::{Coordinator, TransactionRecord};
use crate::shard::storage::catalogue::Catalogue;
use crate::shard::storage::journal::Journal;
use crate::shard::storage::records::subscription_key;
use crate::shard::storage::{Inventory, LedgerKind, rows_at, size_of};
use crate::topic::{JournalId, OpenTransaction, Transactions, decode_cursor_records};

/// A running broker changes files under the reader, which looks like damage until it looks again.
const LOOKS_MAX: usize = 8;
const HOLES_SHOWN: usize = 100;
const DAMAGE_SHOWN: usize = 1000;

#[derive(Clone)]
pub enum Source {
    Directory(PathBuf),
    Bucket(Bucket),
}

impl Source {
    /// A bucket is read through a scratch directory, which lasts as long as the second result.
    async fn open(&self) -> Result<(Store, Option<TempDir>), ledger::Error> {
        let options = store_options(Access::Read);
        match self {
            Source::Directory(path) => Ok((Store::open(path, options).await?, None)),
            Source::Bucket(bucket) => {
                let scratch = TempDir::with_prefix("ebbline-dump-");
                let scratch = scratch
                    .map_err(|cause| ledger::Error::Bucket(format!("cannot make a scratch directory: {cause}")))?;
                Ok((Store::open_with_bucket(scratch.path(), options, bucket.clone()).await?, Some(scratch)))
            }
        }
    }

    fn file(&self, name: &str) -> Option<PathBuf> {
        let Source::Directory(path) = self else { return None };
        Some(path.join(name))
    }
}

pub struct Survey {
    source: Source,
    _scratch: Option<TempDir>,
    pub store: Store,
    catalogue: Catalogue,
    ledgers: BTreeMap<u64, LedgerInfo>,
    /// Topics' names by their ids.
    pub topics: BTreeMap<u64, String>,
    pub segments: Vec<SegmentInfo>,
    pub damage: Vec<Damage>,
    /// The live entries that [`Survey::verify`] could not read.
    pub lost: PositionSet,
    pub catalogue_is_damaged: bool,
}

pub fn describe_damage(damage: &[Damage]) -> Value {
    damage
        .iter()
        .take(DAMAGE_SHOWN)
        .map(|damage| json!({ "file": damage.file, "offset": damage.offset, "what": damage.what }))
        .collect()
}

impl Survey {
    pub async fn take(source: &Source) -> Result<Survey, ledger::Error> {
        let mut survey = Survey::look(source).await;
        for _ in 1..LOOKS_MAX {
            let findings = |survey: &Result<Survey, ledger::Error>| {
                survey.as_ref().map(|survey| survey.damage.clone()).map_err(ToString::to_string)
            };
            let first = findings(&survey);
            if first == Ok(Vec::new()) {
                break;
            }
            survey = Survey::look(source).await;
            if findings(&survey) == first {
                break;
            }
        }
        survey
    }

    async fn look(source: &Source) -> Result<Survey, ledger::Error> {
        let (store, _scratch) = source.open().await?;
        let (catalogue, catalogue_damage) = Catalogue::load(&store, &mut Inventory::of(&store)).await?;
        Ok(Survey {
            source: source.clone(),
            _scratch,
            ledgers: store.ledgers().into_iter().map(|ledger| (ledger.id, ledger)).collect(),
            topics: catalogue
                .records()
                .list::<TopicRecord>("")
                .into_iter()
                .map(|(name, record)| (record.id.0, name))
                .collect(),
            segments: inspect::segments(&store),
            damage: store.damage(),
            lost: PositionSet::default(),
            catalogue_is_damaged: catalogue_damage.is_some(),
            store,
            catalogue,
        })
    }

    /// Reads every live entry of `segments`.
    pub async fn verify(&mut self) -> anyhow::Result<()> {
        let (mut suspects, bar) = (Vec::new(), indicatif::ProgressBar::new(self.segments.len() as u64));
        for segment in bar.wrap_iter(self.segments.iter()) {
            suspects.extend(inspect::verify(&self.store, segment).await?.into_iter().map(|(position, _)| position));
            match self.source.file(&segment.file).map(|path| inspect::check_header(&path)) {
                Some(Err(ledger::Error::Damaged(damage))) if segment.live.entries > 0 => self.damage.push(damage),
                _ => {}
            }
        }
        bar.finish_and_clear();
        // That of an index costs no entry. One that is gone may have been freed by a running broker.
        let is_of_an_index = |damage: &Damage| {
            damage.file.contains(".idx") && self.source.file(&damage.file).is_none_or(|path| path.exists())
        };
        self.damage.extend(self.store.damage().into_iter().filter(is_of_an_index));
        // Damage is what is still unreadable when looked up afresh; the rest was moved or released.
        for _ in 0..2 {
            if suspects.is_empty() {
                break;
            }
            let (fresh, _scratch) = self.source.open().await?;
            let (mut still, mut found) = (Vec::new(), Vec::new());
            for rows in fresh.rows(suspects.iter().copied()).chunks(1024) {
                for (row, read) in rows.iter().zip(fresh.read(rows).await) {
                    if let Err(ledger::ReadError::Corrupt(damage)) = read {
                        still.push(row.position);
                        found.push(damage);
                    }
                }
            }
            if std::mem::replace(&mut suspects, still).len() == suspects.len() {
                self.damage.extend(found);
                break;
            }
        }
        self.lost = suspects.iter().map(|position| Position::new(position.ledger, position.entry)).collect();
        self.damage.sort_by(|a, b| (&a.file, a.offset).cmp(&(&b.file, b.offset)));
        self.damage.dedup();
        Ok(())
    }

    pub fn owner(&self, ledger: u64) -> Owner {
        self.ledgers.get(&ledger).map(|ledger| ledger.owner).unwrap_or_default()
    }

    fn entries_where(&self, wanted: impl Fn(&LedgerInfo) -> bool) -> PositionSet {
        let mut entries = PositionSet::default();
        self.ledgers
            .values()
            .filter(|ledger| wanted(ledger))
            .for_each(|ledger| entries.insert_ledger(ledger.id, ledger.live.clone()));
        entries
    }

    pub fn entries_of_ledger(&self, id: u64) -> anyhow::Result<PositionSet> {
        self.ledgers.get(&id).with_context(|| format!("ledger {id} has no live entries"))?;
        Ok(self.entries_where(|ledger| ledger.id == id))
    }

    pub fn entries_of_topic(&self, name: &TopicName) -> anyhow::Result<PositionSet> {
        let record: TopicRecord =
            self.catalogue.records().get(name).with_context(|| format!("there is no topic {name}"))?;
        Ok(self.entries_where(|ledger| ledger.owner == LedgerKind::Messages.owner(record.id)))
    }

    pub fn entries_of_segments(&self) -> PositionSet {
        let (all, mut entries) = (self.entries_where(|_| true), PositionSet::default());
        for (first, last) in self.segments.iter().flat_map(|segment| &segment.extents) {
            entries |= &all.between(Position::new(first.ledger, first.entry), Position::new(last.ledger, last.entry));
        }
        entries
    }

    pub async fn read(
        &self,
        entries: &PositionSet,
        limit: usize,
    ) -> Vec<(ledger::Position, Owner, Result<Bytes, String>)> {
        let rows = rows_at(&self.store, entries.iter().take(limit));
        let payloads =
            self.store.read(&rows).await.into_iter().map(|payload| payload.map_err(|error| error.to_string()));
        rows.iter()
            .zip(payloads)
            .map(|(row, payload)| (row.position, self.owner(row.position.ledger), payload))
            .collect()
    }

    /// The segments and, for the `whole` directory, its topics and ledgers too.
    pub async fn describe(&self, whole: bool) -> anyhow::Result<Value> {
        let segments = self.segments.iter().map(|segment| {
            json!({
                "file": segment.file, "state": segment.state, "diskBytes": segment.disk_bytes, "liveEntries": segment.live.entries,
                "liveBytes": segment.live.bytes, "deadBytes": segment.disk_bytes.max(segment.bucket_bytes).saturating_sub(segment.live.bytes),
                "bucketBytes": segment.bucket_bytes,
            })
        });
        let mut report =
            json!({ "formatVersion": inspect::format_version(&self.store), "segments": segments.collect::<Vec<_>>() });
        if !whole {
            return Ok(report);
        }
        let (stats, mut inventory, mut topics) = (self.store.stats(), Inventory::of(&self.store), Vec::new());
        for (&id, name) in &self.topics {
            topics.push(self.describe_topic(TopicId(id), name, &mut inventory).await?);
        }
        let ledgers = self.ledgers.values().map(|ledger| {
            json!({
                "id": ledger.id, "holds": LedgerKind::name_of(ledger.owner), "topic": self.topics.get(&ledger.owner.0[1]),
                "firstEntry": ledger.live.min(), "lastEntry": ledger.live.max(), "liveEntries": ledger.size.entries, "liveBytes": ledger.size.bytes,
            })
        });
        report["transactions"] = self.describe_transactions(&mut inventory).await?.into();
        report["epoch"] = self.store.epoch().into();
        (report["diskBytes"], report["liveBytes"]) = (stats.disk_bytes.into(), stats.live.bytes.into());
        let bucket_bytes = self.store.bucket_stats().map(|bucket| bucket.bytes);
        report["bucketBytes"] = bucket_bytes.into();
        report["deadBytes"] = bucket_bytes.unwrap_or(stats.disk_bytes).saturating_sub(stats.live.bytes).into();
        (report["topics"], report["ledgers"]) = (topics.into(), ledgers.collect());
        Ok(report)
    }

    /// Those that this shard coordinates.
    async fn describe_transactions(&self, inventory: &mut Inventory) -> anyhow::Result<Vec<Value>> {
        let all = Coordinator::load(&self.store, inventory).await?.opened_by(Wall::MAX, usize::MAX);
        let describe = |(number, record): (u64, TransactionRecord)| {
            json!({
                "number": number.to_string(), "status": record.status(), "owner": record.owner, "opened": record.opened,
                "timeoutMs": record.timeout_ms, "topics": record.parts.topics.len(),
            })
        };
        Ok(all.into_iter().map(describe).collect())
    }

    /// Those that are open on a topic, whichever shard coordinates them.
    async fn describe_transactions_on(
        &self,
        id: TopicId,
        stored: &PositionSet,
        inventory: &mut Inventory,
    ) -> anyhow::Result<Vec<Value>> {
        let owner = LedgerKind::Transactions.owner(id);
        let recovered =
            Journal::new(&self.store, owner, inventory.claim(owner)).read(&self.store).await?.up_to_damage();
        let subscriptions = self.catalogue.records().list::<SubscriptionRecord>(subscription_key(id, ""));
        let name_of = |id| subscriptions.iter().find(|(_, record)| record.id == id).map(|(name, _)| name.clone());
        let describe = |it: OpenTransaction| {
            let acknowledged: BTreeMap<_, _> =
                it.claimed.into_iter().map(|(name, (entries, _))| (name, entries)).collect();
            json!({
                "id": it.id.to_string(), "firstEntry": it.first_sent.map(|first| first.to_string()),
                "sentEntries": it.sent_entries, "acknowledgedEntries": acknowledged,
            })
        };
        let open = Transactions::recover(Some(recovered), stored, Steady(0), &mut Vec::new());
        Ok(open.describe(None, name_of).into_iter().map(describe).collect())
    }

    async fn describe_topic(&self, id: TopicId, name: &str, inventory: &mut Inventory) -> anyhow::Result<Value> {
        let stored = inventory.claim(LedgerKind::Messages.owner(id));
        let mut cursors = Vec::new();
        for (name, record) in self.catalogue.records().list::<SubscriptionRecord>(subscription_key(id, "")) {
            let owner = LedgerKind::owner_of_journal(id, JournalId::Cursor(record.id));
            let recovered =
                Journal::new(&self.store, owner, inventory.claim(owner)).read(&self.store).await?.up_to_damage();
            let cursor = decode_cursor_records(&record, &recovered.records).unwrap_or_default();
            let open = cursor.unacknowledged(&stored);
            let holes = cursor
                .individually_acknowledged()
                .last()
                .map(|last| open.between(Position::MIN, last))
                .unwrap_or_default();
            let (ledger, entry) = id_before(cursor.floor());
            cursors.push(json!({
                "subscription": name, "markDelete": format!("{ledger}:{entry}"), "backlogEntries": open.len(), "backlogBytes": size_of(&self.store, &open).bytes,
                "holeEntries": holes.len(), "holes": ranges(&holes).take(HOLES_SHOWN).collect::<Vec<_>>(), "halfAcknowledgedBatches": cursor.batches().len(),
                "readable": !recovered.is_damaged,
            }));
        }
        let (size, ledgers) =
            (size_of(&self.store, &stored), stored.ledgers().map(|(ledger, _)| ledger).collect::<Vec<_>>());
        let transactions = self.describe_transactions_on(id, &stored, inventory).await?;
        Ok(json!({
            "name": name, "messages": size.weight, "entries": size.entries, "liveBytes": size.bytes, "ledgers": ledgers,
            "cursors": cursors, "transactions": transactions,
        }))
    }
}

fn ranges(set: &PositionSet) -> impl Iterator<Item = String> {
    set.ledgers().flat_map(|(ledger, entries)| {
        let mut entries = entries.iter();
        std::iter::from_fn(move || entries.next_range()).map(move |range| match range.into_inner() {
            (first, last) if first == last => format!("{ledger}:{first}"),
            (first, last) => format!("{ledger}:{first}-{last}"),
        })
    })
}
