//! What Pulsar's admin API says of its namespaces and topics. Nothing here changes anything.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, ensure};
use cursor::Position;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::report::Findings;
use crate::cli::output::items;
use crate::cli::paths::{namespace_path, topic_path};
use crate::client::{AdminClient, Connection, Credentials, encode};
use crate::model::ids::position_after;
use crate::model::name::{Namespace, TopicName};

/// The subscription with which Pulsar's compactor holds messages.
const COMPACTOR: &str = "__compaction";
/// The topics that Pulsar keeps for itself in every namespace, and how the names of some more end.
const SYSTEM_TOPICS: [&str; 4] = [
    "__change_events",
    "__transaction_buffer_snapshot",
    "__transaction_buffer_snapshot_indexes",
    "__transaction_buffer_snapshot_segments",
];
const PENDING_ACKNOWLEDGEMENTS: &str = "__transaction_pending_ack";

pub struct Source {
    pub url: String,
    pub credentials: Credentials,
    admin: AdminClient,
    chosen: Vec<Namespace>,
    pub cluster: String,
    /// Its `broker.conf`, with every value as text. Only a superuser is told.
    pub settings: Value,
}

#[derive(Clone, PartialEq)]
pub struct Subscription {
    /// In order, and apart from each other.
    pub acknowledged: Vec<RangeInclusive<Position>>,
    /// In entries, with those that no consumer would get, such as the markers of transactions.
    pub backlog: u64,
    pub properties: Value,
    pub has_consumers: bool,
    pub is_replicated: bool,
}

#[derive(Clone, PartialEq)]
pub struct TopicState {
    /// Where its log begins. A compacted topic also has entries from before that.
    pub start: Position,
    /// After its last entry.
    pub end: Position,
    pub entries: u64,
    pub bytes: u64,
    pub is_compacted: bool,
    pub is_terminated: bool,
    pub open_transactions: u64,
    /// The durable ones.
    pub subscriptions: BTreeMap<String, Subscription>,
}

/// The position after an id such as `12:-1`.
fn after(id: &str) -> Option<Position> {
    let (ledger, entry) = id.split_once(':')?;
    Some(position_after(ledger.parse().ok()?, entry.parse().ok()?))
}

/// Pulsar writes the holes as `[(3:2..3:3],(3:5..4:7]]`, where each range leaves out its first id.
fn acknowledged(cursor: &Value) -> Option<Vec<RangeInclusive<Position>>> {
    let mut bounds = vec![(Position::MIN, after(cursor["markDeletePosition"].as_str()?)?)];
    for range in cursor["individuallyDeletedMessages"].as_str()?.split('(').skip(1) {
        let (before, last) = range.split_once(']')?.0.split_once("..")?;
        bounds.push((after(before)?, after(last)?));
    }
    Some(
        bounds
            .into_iter()
            .filter_map(|(first, end)| Some(first..=end.previous()?))
            .filter(|ids| !ids.is_empty())
            .collect(),
    )
}

/// Pulsar names a cursor by its subscription's name, form-encoded.
fn cursor_of<'a>(internal: &'a Value, subscription: &str) -> &'a Value {
    let is_it = |name: &String| percent_decode_str(&name.replace('+', " ")).decode_utf8_lossy() == subscription;
    let encoded = internal["cursors"].as_object().into_iter().flatten().find(|(name, _)| is_it(name));
    encoded.map_or(&internal["cursors"][subscription], |(_, cursor)| cursor)
}

impl Subscription {
    pub fn has_acknowledged(&self, id: Position) -> bool {
        let next = self.acknowledged.partition_point(|ids| *ids.end() < id);
        self.acknowledged.get(next).is_some_and(|ids| ids.contains(&id))
    }
}

impl Source {
    /// Tries both addresses, so that a mistake in either shows before anything is copied.
    pub fn connect(
        url: String,
        admin_url: &str,
        credentials: Credentials,
        chosen: Vec<Namespace>,
    ) -> anyhow::Result<Source> {
        let admin = AdminClient::new(admin_url, &credentials)?;
        let mut source = Source { url, credentials, admin, chosen, cluster: String::new(), settings: Value::Null };
        let clusters: Vec<String> = source.get_as("/admin/v2/clusters")?;
        source.settings = source.get_unless("/admin/v2/brokers/configuration/runtime", &[401, 403, 404])?;
        let only = clusters.first().filter(|_| clusters.len() == 1).map(String::as_str);
        let name = source.settings["clusterName"].as_str().or(only);
        source.cluster =
            name.context("Pulsar has several clusters, and tells only a superuser which one this is")?.into();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { Connection::connect(&source.url, &source.credentials).await.map(drop) })?;
        Ok(source)
    }

    /// What it has not been told.
    pub fn note_unknown_defaults(&self, left_out: &Findings) {
        if self.settings.is_null() {
            left_out.add("broker.conf", "its default retention, which Pulsar tells only a superuser");
        }
    }

    /// `null` also for these statuses.
    pub fn get_unless(&self, path: &str, absent: &[u16]) -> anyhow::Result<Value> {
        let get = || match self.admin.get_from_pulsar(path)? {
            reply if absent.contains(&reply.status) => anyhow::Ok(Value::Null),
            reply => Ok(reply.accepted()?.json()),
        };
        get().with_context(|| format!("asking Pulsar for {path}"))
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.get_unless(path, &[])
    }

    fn get_as<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        serde_json::from_value(self.get(path)?).with_context(|| format!("the answer to {path} is not Pulsar's"))
    }

    pub fn namespaces(&self) -> anyhow::Result<Vec<Namespace>> {
        if !self.chosen.is_empty() {
            return Ok(self.chosen.clone());
        }
        let mut all = Vec::new();
        for tenant in self.get_as::<Vec<String>>("/admin/v2/tenants")?.iter().filter(|tenant| *tenant != "pulsar") {
            let names: Vec<String> = self.get_as(&format!("/admin/v2/namespaces/{}", encode(tenant)))?;
            for name in names.iter().filter(|name| *name != "public/functions") {
                all.push(
                    name.parse()
                        .with_context(|| format!("{name:?} cannot be copied; name the namespaces that are to be"))?,
                );
            }
        }
        Ok(all)
    }

    pub fn description(&self, namespace: &Namespace) -> anyhow::Result<Value> {
        self.get(&namespace_path(namespace))
    }

    /// Those that have messages: plain topics and partitions, without Pulsar's own.
    pub fn topics(&self, namespace: &Namespace) -> anyhow::Result<Vec<TopicName>> {
        self.listed(&format!("/admin/v2/persistent/{namespace}"))
    }

    pub fn partitioned_topics(&self, namespace: &Namespace) -> anyhow::Result<Vec<TopicName>> {
        let of = |domain: &str| self.listed(&format!("/admin/v2/{domain}/{namespace}/partitioned"));
        Ok([of("persistent")?, of("non-persistent")?].concat())
    }

    fn listed(&self, path: &str) -> anyhow::Result<Vec<TopicName>> {
        let mut names: Vec<TopicName> = self.get_as(path)?;
        let is_pulsars = |local: &str| SYSTEM_TOPICS.contains(&local) || local.ends_with(PENDING_ACKNOWLEDGEMENTS);
        names.retain(|name| !is_pulsars(&name.parent().local));
        Ok(names)
    }

    pub fn state(&self, topic: &TopicName) -> anyhow::Result<TopicState> {
        let stats =
            self.get(&format!("{}/stats?getPreciseBacklog=true&subscriptionBacklogSize=false", topic_path(topic)))?;
        let internal = self.get(&format!("{}/internalStats", topic_path(topic)))?;
        let (all, mut subscriptions) =
            (stats["subscriptions"].as_object().context("Pulsar lists no subscriptions")?, BTreeMap::new());
        for (name, stats) in all.iter().filter(|(name, _)| *name != COMPACTOR) {
            if stats["isDurable"] == false || stats["durable"] == false {
                continue;
            }
            let cursor = cursor_of(&internal, name);
            let acknowledged =
                acknowledged(cursor).with_context(|| format!("the cursor of {name:?} cannot be read"))?;
            let holes = cursor["totalNonContiguousDeletedMessagesRange"].as_u64().unwrap_or(0);
            let listed = cursor["individuallyDeletedMessages"].as_str().unwrap_or_default().matches('(').count() as u64;
            ensure!(listed >= holes, "only {listed} of the {holes} acknowledged ranges of {name:?} are listed");
            let subscription = Subscription {
                backlog: stats["backlogEntries"].as_u64().or(stats["msgBacklog"].as_u64()).unwrap_or(0),
                properties: stats["subscriptionProperties"].clone(),
                has_consumers: !items(&stats["consumers"]).is_empty(),
                is_replicated: stats["isReplicated"] == true || stats["replicated"] == true,
                acknowledged,
            };
            subscriptions.insert(name.clone(), subscription);
        }
        let end = internal["lastConfirmedEntry"].as_str().and_then(after).context("Pulsar names no last entry")?;
        let count = |value: &Value| value.as_u64().unwrap_or(0);
        Ok(TopicState {
            start: internal["ledgers"][0]["ledgerId"].as_u64().map_or(end, |ledger| Position::new(ledger, 0)),
            entries: count(&internal["numberOfEntries"]),
            bytes: count(&internal["totalSize"]) + count(&internal["compactedLedger"]["size"]),
            is_compacted: all.contains_key(COMPACTOR),
            is_terminated: internal["state"] == "Terminated",
            open_transactions: count(&stats["ongoingTxnCount"]),
            subscriptions,
            end,
        })
    }

    /// Whether Pulsar has read past an entry for a subscription.
    pub fn has_read_past(&self, topic: &TopicName, subscription: &str, id: Position) -> anyhow::Result<bool> {
        let internal = self.get(&format!("{}/internalStats", topic_path(topic)))?;
        let next = cursor_of(&internal, subscription)["readPosition"].as_str().and_then(after);
        Ok(next.context("Pulsar no longer has the reader")? > id.next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_is_read_with_holes_that_span_ledgers() {
        let read = |floor: &str, holes: &str| {
            acknowledged(&serde_json::json!({ "markDeletePosition": floor, "individuallyDeletedMessages": holes }))
        };
        let ranges = read("3:0", "[(3:2..3:3],(3:5..4:7], (9:-1..9:0]]").unwrap();
        let ends = ranges.iter().map(|ids| format!("{}-{}", ids.start(), ids.end()));
        assert_eq!(ends.collect::<Vec<_>>(), ["0:0-3:0", "3:3-3:3", "3:6-4:7", "9:0-9:0"]);
        assert_eq!(read("-1:-1", "[]"), Some(Vec::new()));
        assert!(read("7:-1", "[]").unwrap()[0].contains(&Position::new(6, 99)));
        assert_eq!(read("3:0", "[(3:2..3"), None);
    }
}
