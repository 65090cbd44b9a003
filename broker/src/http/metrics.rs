//! `/metrics` in Prometheus's text format. Pulsar's names keep their meaning, except that a backlog
//! counts messages and not entries.

use std::fmt::Write;

use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::Value;

use super::Routes;
use super::request::{Call, Reply};
use crate::broker::{Broker, CLUSTER};
use crate::histogram::Histogram;
use crate::topic::Topic;

/// A metric, its help, and the field of the statistics that it reads. `_total` makes it a counter.
type Metric = (&'static str, &'static str, &'static str);

const OF_TOPICS: [Metric; 16] = [
    ("pulsar_in_messages_total", "Messages published.", "msgInCounter"),
    ("pulsar_in_bytes_total", "Bytes published.", "bytesInCounter"),
    ("pulsar_rate_in", "Messages published a second.", "msgRateIn"),
    ("pulsar_rate_out", "Messages delivered a second.", "msgRateOut"),
    ("pulsar_throughput_in", "Bytes published a second.", "msgThroughputIn"),
    ("pulsar_throughput_out", "Bytes delivered a second.", "msgThroughputOut"),
    ("pulsar_storage_size", "Bytes that the topic holds.", "storageSize"),
    ("pulsar_storage_backlog_size", "Bytes in the largest backlog.", "backlogSize"),
    ("pulsar_storage_backlog_quota_limit", "The backlog quota in bytes, or -1.", "backlogQuotaLimitSize"),
    ("pulsar_producers_count", "Connected producers.", "publishers"),
    ("pulsar_subscriptions_count", "Subscriptions.", "subscriptions"),
    ("ebbline_scheduled_messages", "Messages that are not due yet.", "msgScheduled"),
    ("ebbline_cancelled_messages_total", "Scheduled messages that were cancelled.", "totalMsgCancelled"),
    ("ebbline_dead_letters", "Dead letters that the topic holds.", "deadLettersHeld"),
    ("ebbline_duplicate_messages_total", "Sends that deduplication did not store.", "totalMsgDeduplicated"),
    ("ebbline_refused_sends_total", "Sends refused for a quota or a full disk.", "totalSendsRefused"),
];

const OF_SUBSCRIPTIONS: [Metric; 18] = [
    ("pulsar_out_messages_total", "Messages delivered.", "msgOutCounter"),
    ("pulsar_out_bytes_total", "Bytes delivered.", "bytesOutCounter"),
    ("pulsar_subscription_back_log", "Unacknowledged messages.", "msgBacklog"),
    ("ebbline_subscription_backlog_entries", "Unacknowledged entries: a batch is one.", "backlogEntries"),
    ("pulsar_subscription_back_log_no_delayed", "Unacknowledged messages that are due.", "msgBacklogNoDelayed"),
    ("pulsar_subscription_delayed", "Messages that are not due yet.", "msgDelayed"),
    ("pulsar_subscription_unacked_messages", "Messages in consumers' hands.", "unackedMessages"),
    ("pulsar_subscription_msg_rate_out", "Messages delivered a second.", "msgRateOut"),
    ("pulsar_subscription_msg_throughput_out", "Bytes delivered a second.", "msgThroughputOut"),
    ("pulsar_subscription_msg_rate_redeliver", "Entries taken back a second.", "msgRateRedeliver"),
    ("pulsar_subscription_consumers_count", "Connected consumers.", "consumers"),
    ("ebbline_expired_messages_total", "Messages that expired.", "totalMsgExpired"),
    ("ebbline_evicted_messages_total", "Messages that a backlog quota evicted.", "totalMsgEvicted"),
    ("ebbline_dead_lettered_messages_total", "Messages moved to the dead-letter topic.", "totalMsgDeadLettered"),
    ("ebbline_dropped_messages_total", "Messages given up without a dead letter.", "totalMsgDropped"),
    ("ebbline_replayed_messages_total", "Dead letters put back.", "totalMsgReplayed"),
    ("ebbline_dead_letters_pending", "Messages waiting to become dead letters.", "deadLettersPending"),
    ("ebbline_unreadable_entries", "Entries in the backlog that are lost to damage.", "unreadableEntries"),
];

pub fn routes() -> Routes {
    Routes::new().route("/metrics", get(scrape)).route("/metrics/", get(scrape))
}

async fn scrape(call: Call) -> Reply {
    const HEADERS: [(header::HeaderName, &str); 1] =
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    call.off_the_workers(|call| Ok((HEADERS, render(&call.broker)).into_response())).await
}

fn heading(name: &str, help: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {}\n", if name.ends_with("_total") { "counter" } else { "gauge" })
}

fn label(value: impl ToString) -> String {
    value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

/// Adds a line to the family of each metric. A list or a map counts as its length.
fn add_samples(families: &mut [String], metrics: &[Metric], labels: &str, stats: &Value) {
    for (family, (name, _, field)) in families.iter_mut().zip(metrics) {
        _ = match &stats[field] {
            Value::Array(items) => writeln!(family, "{name}{{{labels}}} {}", items.len()),
            Value::Object(items) => writeln!(family, "{name}{{{labels}}} {}", items.len()),
            number => writeln!(family, "{name}{{{labels}}} {number}"),
        };
    }
}

fn histogram(name: &str, help: &str, histogram: &Histogram) -> String {
    let (mut text, mut total) = (format!("# HELP {name} {help}\n# TYPE {name} histogram\n"), 0);
    for (bound, count) in histogram.cumulative() {
        _ = writeln!(
            text,
            "{name}_bucket{{le=\"{}\"}} {count}",
            if bound.is_finite() { bound.to_string() } else { "+Inf".into() }
        );
        total = count;
    }
    text + &format!("{name}_sum {}\n{name}_count {total}\n", histogram.sum_seconds())
}

fn render(broker: &Broker) -> String {
    let mut of_topics = OF_TOPICS.map(|(name, help, _)| heading(name, help));
    let mut of_subscriptions = OF_SUBSCRIPTIONS.map(|(name, help, _)| heading(name, help));
    let handles = broker.all_topics();
    for handle in &handles {
        let labels =
            format!("cluster=\"{CLUSTER}\",namespace=\"{}\",topic=\"{}\"", handle.name.namespace, label(&handle.name));
        let stats = handle.with(Topic::stats);
        add_samples(&mut of_topics, &OF_TOPICS, &labels, &stats);
        for (name, stats) in stats["subscriptions"].as_object().into_iter().flatten() {
            add_samples(
                &mut of_subscriptions,
                &OF_SUBSCRIPTIONS,
                &format!("{labels},subscription=\"{}\"", label(name)),
                stats,
            );
        }
    }
    let (store, services) = (broker.store(), &broker.services);
    let stats = store.stats();
    let of_broker = [
        ("pulsar_topics_count", "Topics.", handles.len() as u64),
        ("ebbline_disk_bytes", "Space that the data directory takes.", stats.disk_bytes),
        ("ebbline_live_bytes", "Bytes that something still needs.", stats.live.bytes),
        ("ebbline_free_bytes", "Space left on the file system.", stats.free_bytes),
        ("ebbline_disk_full", "1 while producers are refused for lack of space.", store.is_full().into()),
        ("ebbline_damaged_files", "Files in which damage was met since the start.", stats.damaged_files),
        ("ebbline_written_bytes_total", "Bytes written to the disk.", stats.written_bytes),
        ("ebbline_reclaimed_bytes_total", "Space freed.", stats.reclaimed_bytes),
        ("ebbline_moved_bytes_total", "Bytes moved to cold segments.", stats.moved_bytes),
        ("ebbline_commits_total", "Group commits.", stats.frames),
    ];
    let of_broker = of_broker
        .map(|(name, help, value)| format!("{}{name}{{cluster=\"{CLUSTER}\"}} {value}\n", heading(name, help)));
    let histograms = [
        histogram(
            "ebbline_commit_latency_seconds",
            "From submitting messages to their being durable.",
            &services.commit_latency,
        ),
        histogram(
            "ebbline_delivery_lateness_seconds",
            "From a delayed message's time to its delivery.",
            &services.lateness,
        ),
    ];
    [&of_broker[..], &histograms, &of_topics, &of_subscriptions].concat().concat()
}
