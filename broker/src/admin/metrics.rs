//! `/metrics` in Prometheus's text format. Pulsar's names keep their meaning, except that a backlog
//! counts messages and not entries.

use std::convert::Infallible;
use std::fmt::Write;

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use futures_util::{StreamExt, stream};

use super::request::{Call, Reply};
use super::routes::Routes;
use crate::model::settings::CLUSTER;
use crate::model::stats::{SubscriptionStats, TopicStats};
use crate::node::Node;
use crate::shard::Histogram;
use crate::topic::Detail;

/// The text is made as the client takes it, in pieces of about this size. It is ten times its figures.
const PIECE_BYTES: usize = 64 << 10;

/// A metric, its help, and its figure. `_total` makes it a counter.
type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

const OF_TOPICS: [Metric<TopicStats>; 16] = [
    ("pulsar_in_messages_total", "Messages published.", |stats| stats.msg_in_counter as f64),
    ("pulsar_in_bytes_total", "Bytes published.", |stats| stats.bytes_in_counter as f64),
    ("pulsar_rate_in", "Messages published a second.", |stats| stats.msg_rate_in),
    ("pulsar_rate_out", "Messages delivered a second.", |stats| stats.msg_rate_out),
    ("pulsar_throughput_in", "Bytes published a second.", |stats| stats.msg_throughput_in),
    ("pulsar_throughput_out", "Bytes delivered a second.", |stats| stats.msg_throughput_out),
    ("pulsar_storage_size", "Bytes that the topic holds.", |stats| stats.storage_size as f64),
    ("pulsar_storage_backlog_size", "Bytes in the largest backlog.", |stats| stats.backlog_size as f64),
    ("pulsar_storage_backlog_quota_limit", "The backlog quota in bytes, or -1.", |stats| {
        stats.backlog_quota_limit_size.map_or(-1.0, |bytes| bytes as f64)
    }),
    ("pulsar_producers_count", "Connected producers.", |stats| stats.producer_count as f64),
    ("pulsar_subscriptions_count", "Subscriptions.", |stats| stats.subscriptions.len() as f64),
    ("ebbline_scheduled_messages", "Messages that are not due yet.", |stats| stats.msg_scheduled as f64),
    ("ebbline_cancelled_messages_total", "Scheduled messages that were cancelled.", |stats| {
        stats.total_msg_cancelled as f64
    }),
    ("ebbline_dead_letters", "Dead letters that the topic holds.", |stats| stats.dead_letters_held as f64),
    ("ebbline_duplicate_messages_total", "Sends that deduplication did not store.", |stats| {
        stats.total_msg_deduplicated as f64
    }),
    ("ebbline_refused_sends_total", "Sends refused for a quota or a full disk.", |stats| {
        stats.total_sends_refused as f64
    }),
];

const OF_SUBSCRIPTIONS: [Metric<SubscriptionStats>; 18] = [
    ("pulsar_out_messages_total", "Messages delivered.", |stats| stats.msg_out_counter as f64),
    ("pulsar_out_bytes_total", "Bytes delivered.", |stats| stats.bytes_out_counter as f64),
    ("pulsar_subscription_back_log", "Unacknowledged messages.", |stats| stats.msg_backlog as f64),
    ("ebbline_subscription_backlog_entries", "Unacknowledged entries: a batch is one.", |stats| {
        stats.backlog_entries as f64
    }),
    ("pulsar_subscription_back_log_no_delayed", "Unacknowledged messages that are due.", |stats| {
        stats.msg_backlog_no_delayed as f64
    }),
    ("pulsar_subscription_delayed", "Messages that are not due yet.", |stats| stats.msg_delayed as f64),
    ("pulsar_subscription_unacked_messages", "Messages in consumers' hands.", |stats| stats.unacked_messages as f64),
    ("pulsar_subscription_msg_rate_out", "Messages delivered a second.", |stats| stats.msg_rate_out),
    ("pulsar_subscription_msg_throughput_out", "Bytes delivered a second.", |stats| stats.msg_throughput_out),
    ("pulsar_subscription_msg_rate_redeliver", "Entries taken back a second.", |stats| stats.msg_rate_redeliver),
    ("pulsar_subscription_consumers_count", "Connected consumers.", |stats| stats.consumer_count as f64),
    ("ebbline_expired_messages_total", "Messages that expired.", |stats| stats.total_msg_expired as f64),
    ("ebbline_evicted_messages_total", "Messages that a backlog quota evicted.", |stats| {
        stats.total_msg_evicted as f64
    }),
    ("ebbline_dead_lettered_messages_total", "Messages moved to the dead-letter topic.", |stats| {
        stats.total_msg_dead_lettered as f64
    }),
    ("ebbline_dropped_messages_total", "Messages given up without a dead letter.", |stats| {
        stats.total_msg_dropped as f64
    }),
    ("ebbline_replayed_messages_total", "Dead letters put back.", |stats| stats.total_msg_replayed as f64),
    ("ebbline_dead_letters_pending", "Messages waiting to become dead letters.", |stats| {
        stats.dead_letters_pending as f64
    }),
    ("ebbline_unreadable_entries", "Entries in the backlog that are lost to damage.", |stats| {
        stats.unreadable_entries as f64
    }),
];

pub fn routes() -> Routes {
    Routes::new().route("/metrics", get(scrape)).route("/metrics/", get(scrape))
}

async fn scrape(call: Call) -> Reply {
    let figures = Figures::of(&call.node).await;
    let (head, mut place) = (of_broker(&call.node, figures.topics.len()), Place::default());
    let rest = std::iter::from_fn(move || Some(figures.next_piece(&mut place)).filter(|piece| !piece.is_empty()));
    let pieces = stream::iter([head].into_iter().chain(rest)).then(async |piece| {
        // A client that reads as fast as this writes must not keep the thread to itself.
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(piece)
    });
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], Body::from_stream(pieces))
        .into_response())
}

fn heading(name: &str, help: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {}\n", if name.ends_with("_total") { "counter" } else { "gauge" })
}

fn label(value: impl ToString) -> String {
    value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

struct OfTopic {
    labels: Box<str>,
    figures: [f64; OF_TOPICS.len()],
}

struct OfSubscription {
    /// Its topic's place in the list.
    topic: usize,
    label: Box<str>,
    figures: [f64; OF_SUBSCRIPTIONS.len()],
}

/// Every topic is asked once. The format then wants all lines of one metric together.
#[derive(Default)]
struct Figures {
    topics: Vec<OfTopic>,
    subscriptions: Vec<OfSubscription>,
}

/// The next line to write. The metrics of subscriptions are counted after those of topics.
#[derive(Default)]
struct Place {
    metric: usize,
    row: usize,
}

impl Figures {
    async fn of(node: &Node) -> Figures {
        let topics = node.directory.all();
        let mut all = Figures { topics: Vec::with_capacity(topics.len()), subscriptions: Vec::new() };
        for (index, topic) in topics.iter().enumerate() {
            let stats = topic.inspect(|topic| topic.stats(Detail::Figures)).await;
            let labels = format!(
                "cluster=\"{CLUSTER}\",namespace=\"{}\",topic=\"{}\"",
                topic.name.namespace,
                label(&topic.name)
            );
            all.topics.push(OfTopic { labels: labels.into(), figures: OF_TOPICS.map(|(.., figure)| figure(&stats)) });
            for (name, stats) in &stats.subscriptions {
                let figures = OF_SUBSCRIPTIONS.map(|(.., figure)| figure(stats));
                all.subscriptions.push(OfSubscription { topic: index, label: label(name).into(), figures });
            }
        }
        all
    }

    /// Empty at the end.
    fn next_piece(&self, place: &mut Place) -> String {
        let mut piece = String::with_capacity(PIECE_BYTES + 4096);
        while piece.len() < PIECE_BYTES && place.metric < OF_TOPICS.len() + OF_SUBSCRIPTIONS.len() {
            let of_subscription = place.metric.checked_sub(OF_TOPICS.len());
            let (name, help, rows) = match of_subscription {
                None => (OF_TOPICS[place.metric].0, OF_TOPICS[place.metric].1, self.topics.len()),
                Some(metric) => (OF_SUBSCRIPTIONS[metric].0, OF_SUBSCRIPTIONS[metric].1, self.subscriptions.len()),
            };
            if place.row == 0 {
                piece += &heading(name, help);
            }
            if place.row == rows {
                *place = Place { metric: place.metric + 1, row: 0 };
                continue;
            }
            let figure = match of_subscription {
                None => {
                    let topic = &self.topics[place.row];
                    piece.extend([name, "{", &topic.labels]);
                    topic.figures[place.metric]
                }
                Some(metric) => {
                    let each = &self.subscriptions[place.row];
                    piece.extend([name, "{", &self.topics[each.topic].labels, ",subscription=\"", &each.label, "\""]);
                    each.figures[metric]
                }
            };
            let is_rate = name.contains("_rate_") || name.contains("_throughput_");
            _ = if is_rate { writeln!(piece, "}} {figure:?}") } else { writeln!(piece, "}} {}", figure as i64) };
            place.row += 1;
        }
        piece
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

fn of_broker(node: &Node, topics: usize) -> String {
    let (store, services) = (node.store(), &node.services);
    let stats = store.stats();
    let of_broker = [
        ("pulsar_topics_count", "Topics.", topics as u64),
        ("ebbline_disk_bytes", "Space that the data directory takes.", stats.disk_bytes),
        ("ebbline_live_bytes", "Bytes that something still needs.", stats.live.bytes),
        ("ebbline_free_bytes", "Space left on the file system.", stats.free_bytes),
        (
            "ebbline_message_buffer_bytes",
            "Memory in message buffers, without the store's caches.",
            services.memory.used_bytes(),
        ),
        ("ebbline_disk_full", "1 while producers are refused for lack of space.", store.is_full().into()),
        ("ebbline_damaged_files", "Files in which damage was met since the start.", stats.damaged_files),
        ("ebbline_written_bytes_total", "Bytes written to the disk.", stats.written_bytes),
        ("ebbline_reclaimed_bytes_total", "Space freed.", stats.reclaimed_bytes),
        ("ebbline_moved_bytes_total", "Bytes moved to cold segments.", stats.moved_bytes),
        ("ebbline_commits_total", "Group commits.", stats.frames),
    ];
    let of_bucket = store.bucket_stats().map(|bucket| {
        [
            ("ebbline_bucket_bytes", "Space that the data takes in the bucket.", bucket.bytes),
            ("ebbline_unuploaded_bytes", "Bytes that only the disk has.", bucket.unuploaded_bytes),
            ("ebbline_bucket_failing", "1 while requests to the bucket fail.", bucket.trouble.is_some().into()),
            ("ebbline_bucket_puts_total", "Requests that write an object.", bucket.puts),
            ("ebbline_bucket_gets_total", "Requests that read an object.", bucket.gets),
            ("ebbline_bucket_lists_total", "Listings of the bucket.", bucket.lists),
            ("ebbline_bucket_deletes_total", "Requests that delete objects.", bucket.deletes),
            ("ebbline_bucket_failures_total", "Requests to the bucket that failed.", bucket.failures),
        ]
    });
    let of_broker = of_broker
        .into_iter()
        .chain(of_bucket.into_iter().flatten())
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
    of_broker.collect::<String>() + &histograms.concat()
}
