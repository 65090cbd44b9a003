//! The metrics of the broker's buffers, of its shards, and of its place in a cluster.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ledger::{BucketStats, Store};

use super::text::{histogram, metric};
use crate::cluster::Cluster;
use crate::node::{Node, control};
use crate::shard::Shard;
use crate::shard::coordinator::Figures;
use crate::shard::storage::records::BackupRecord;

/// A metric, its help, and its figure.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

const OF_STORES: [Metric<Store>; 9] = [
    ("ebbline_disk_bytes", "Space that the data directory takes.", |store| store.stats().disk_bytes),
    ("ebbline_live_bytes", "Bytes that something still needs.", |store| store.stats().live.bytes),
    ("ebbline_free_bytes", "Space left on the file system.", |store| store.stats().free_bytes),
    ("ebbline_disk_full", "1 while producers are refused for lack of space.", |store| store.is_full().into()),
    ("ebbline_damaged_files", "Files in which damage was met since the start.", |store| store.stats().damaged_files),
    ("ebbline_written_bytes_total", "Bytes written to the disk.", |store| store.stats().written_bytes),
    ("ebbline_reclaimed_bytes_total", "Space freed.", |store| store.stats().reclaimed_bytes),
    ("ebbline_moved_bytes_total", "Bytes moved to cold segments.", |store| store.stats().moved_bytes),
    ("ebbline_commits_total", "Group commits.", |store| store.stats().frames),
];

const OF_BUCKETS: [Metric<BucketStats>; 8] = [
    ("ebbline_bucket_bytes", "Space that the data takes in the bucket.", |bucket| bucket.bytes),
    ("ebbline_unuploaded_bytes", "Bytes that only the disk has.", |bucket| bucket.unuploaded_bytes),
    ("ebbline_bucket_failing", "1 while requests to the bucket fail.", |bucket| bucket.trouble.is_some().into()),
    ("ebbline_bucket_puts_total", "Requests that write an object.", |bucket| bucket.puts),
    ("ebbline_bucket_gets_total", "Requests that read an object.", |bucket| bucket.gets),
    ("ebbline_bucket_lists_total", "Listings of the bucket.", |bucket| bucket.lists),
    ("ebbline_bucket_deletes_total", "Requests that delete objects.", |bucket| bucket.deletes),
    ("ebbline_bucket_failures_total", "Requests to the bucket that failed.", |bucket| bucket.failures),
];

const OF_COORDINATORS: [Metric<Figures>; 5] = [
    ("pulsar_txn_active_count", "Open transactions.", |figures| figures.open),
    ("pulsar_txn_created_total", "Transactions begun.", |figures| figures.created),
    ("pulsar_txn_committed_total", "Transactions committed.", |figures| figures.committed),
    ("pulsar_txn_aborted_total", "Transactions aborted, for whatever reason.", |figures| figures.aborted),
    ("pulsar_txn_timeout_total", "Transactions that timed out.", |figures| figures.timed_out),
];

pub fn metrics(node: &Node, labels: &str) -> String {
    let commons = &node.commons;
    let backed_up = node.only_shard().map(|shard| shard.services().catalogue.records().get::<BackupRecord>(""));
    [
        metric(
            "ebbline_last_backup_timestamp_seconds",
            "When the latest backup that was sent whole began, or 0.",
            backed_up.map(|record| (labels.into(), record.map_or(0, |record| record.began.0 / 1000))),
        ),
        metric(
            "ebbline_message_buffer_bytes",
            "Memory in message buffers, without the store's caches.",
            [(labels.into(), commons.memory.used_bytes())],
        ),
        of_shards(node, labels),
        of_coordinators(node, labels),
        node.cluster.as_ref().map(|cluster| of_membership(node, cluster, labels)).unwrap_or_default(),
        histogram(
            "ebbline_commit_latency_seconds",
            "From submitting messages to their being durable.",
            &commons.commit_latency,
        ),
        histogram(
            "ebbline_delivery_lateness_seconds",
            "From a delayed message's time to its delivery.",
            &commons.lateness,
        ),
    ]
    .concat()
}

/// In a cluster each shard has lines of its own, since its counters begin anew when it moves.
fn of_shards(node: &Node, labels: &str) -> String {
    let (shards, is_in_a_cluster) = (node.shards.all(), node.cluster.is_some());
    let rows = || {
        shards.iter().map(|shard| match is_in_a_cluster {
            true => (format!("{labels},shard=\"{}\"", shard.id()), shard.services()),
            false => (labels.into(), shard.services()),
        })
    };
    let mut text = String::new();
    for (name, help, figure) in OF_STORES {
        text += &metric(name, help, rows().map(|(labels, shard)| (labels, figure(&shard.store))));
    }
    for (name, help, figure) in OF_BUCKETS {
        text += &metric(
            name,
            help,
            rows().filter_map(|(labels, shard)| Some((labels, figure(&shard.store.bucket_stats()?)))),
        );
    }
    if is_in_a_cluster {
        text += &metric(
            "ebbline_shard_owned",
            "1 for each shard that is open on this node.",
            rows().map(|(labels, _)| (labels, 1)),
        );
        let waiting = rows().map(|(labels, shard)| (labels, shard.outboxes.entry_count()));
        text += &metric("ebbline_outbox_entries", "Transfers on their way to another shard.", waiting);
    }
    text
}

fn of_coordinators(node: &Node, labels: &str) -> String {
    let (shards, now) = (node.shards.all(), node.commons.clock.now().wall);
    let row = |shard: &Arc<Shard>| {
        (format!("{labels},coordinator_id=\"{}\"", shard.id()), shard.services().coordinator.figures())
    };
    let rows: Vec<_> = shards.iter().map(row).collect();
    let column = |figure: &dyn Fn(&Figures) -> u64| {
        Vec::from_iter(rows.iter().map(|(labels, all)| (labels.clone(), figure(all))))
    };
    let age = |figures: &Figures| figures.oldest_opened.map_or(0, |opened| now.since(opened) / 1000);
    OF_COORDINATORS.map(|(name, help, figure)| metric(name, help, column(&figure))).concat()
        + &metric("ebbline_oldest_transaction_age_seconds", "The age of the oldest open transaction.", column(&age))
}

fn of_membership(node: &Node, cluster: &Cluster, labels: &str) -> String {
    let (roster, openings) = (cluster.roster(), &node.openings);
    let unserved = roster.shards().filter(|&shard| roster.server_of(shard).is_none()).count();
    [
        ("ebbline_cluster_nodes", "Nodes that have a lease in etcd.", roster.members.len() as u64),
        ("ebbline_cluster_shards", "Shards of the cluster.", roster.cluster.shards.into()),
        ("ebbline_unserved_shards", "Shards that are open on no node.", unserved as u64),
        (
            "ebbline_failing_shards",
            "Shards that this node cannot open.",
            control::own_report(node).failures.len() as u64,
        ),
        ("ebbline_shard_handovers_total", "Shards opened that were new or given up.", openings.handovers.load(Relaxed)),
        ("ebbline_shard_takeovers_total", "Shards taken from a node that was gone.", openings.takeovers.load(Relaxed)),
        (
            "ebbline_etcd_failing",
            "1 while this node has no lease in etcd.",
            cluster.membership.lease().is_none().into(),
        ),
        (
            "ebbline_metadata_outdated",
            "1 while etcd is older than the shards, and policies release nothing.",
            node.metadata.is_outdated().into(),
        ),
    ]
    .map(|(name, help, figure)| metric(name, help, [(labels.into(), figure)]))
    .concat()
}
