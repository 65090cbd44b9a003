//! The metrics of the topics that this process serves. Pulsar's names keep their meaning, except that a backlog
//! counts messages and not entries.

use std::fmt::Write;

use super::storage::{self, OF_STORAGE};
use super::text::{heading, label, metric};
use crate::model::stats::{SubscriptionStats, TopicStats};
use crate::node::Node;
use crate::shard::Driver;
use crate::topic::Detail;

/// The text is made as the client takes it, in pieces of about this size. It is ten times its figures.
const PIECE_BYTES: usize = 64 << 10;

/// A metric, its help, and its figure. `_total` makes it a counter.
type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

const OF_TOPICS: [Metric<TopicStats>; 24] = [
    ("pulsar_msg_backlog", "Unacknowledged messages, of all subscriptions together.", |stats| {
        stats.subscriptions.values().map(|each| each.msg_backlog).sum::<u64>() as f64
    }),
    ("pulsar_consumers_count", "Connected consumers.", |stats| {
        stats.subscriptions.values().map(|each| each.consumer_count).sum::<usize>() as f64
    }),
    ("pulsar_storage_logical_size", "Bytes that the topic holds.", |stats| stats.storage_size as f64),
    ("pulsar_publish_rate_limit_times", "How often the publish rate has held sends back.", |stats| {
        stats.publish_rate_limited_times as f64
    }),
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
    ("ebbline_open_transactions", "Transactions that are open on the topic.", |stats| stats.ongoing_txn_count as f64),
    ("pulsar_txn_tb_committed_total", "Transactions committed on the topic.", |stats| stats.committed_txn_count as f64),
    ("pulsar_txn_tb_aborted_total", "Transactions aborted on the topic.", |stats| stats.aborted_txn_count as f64),
    ("ebbline_withheld_messages", "Messages that wait for a transaction to end.", |stats| stats.msg_withheld as f64),
];

const OF_SUBSCRIPTIONS: [Metric<SubscriptionStats>; 21] = [
    ("pulsar_subscription_blocked_on_unacked_messages", "1 at the limit on unacknowledged messages.", |stats| {
        stats.blocked_subscription_on_unacked_msgs.into()
    }),
    ("pulsar_subscription_msg_rate_expired", "Messages that expire a second.", |stats| stats.msg_rate_expired),
    ("pulsar_subscription_total_msg_expired", "Messages that expired.", |stats| stats.total_msg_expired as f64),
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

/// For each of these `pulsar_NAME`, `pulsar_broker_NAME` is the sum over the topics.
const SUMMED: [&str; 12] = [
    "subscriptions_count",
    "producers_count",
    "consumers_count",
    "msg_backlog",
    "rate_in",
    "rate_out",
    "throughput_in",
    "throughput_out",
    "storage_size",
    "storage_logical_size",
    "storage_write_rate",
    "storage_read_rate",
];

struct OfTopic {
    labels: Box<str>,
    figures: [f64; OF_TOPICS.len()],
    /// Empty for a topic that has had no traffic, which then has no such lines.
    storage: Box<[f64]>,
}

impl OfTopic {
    fn figure(&self, metric: usize) -> Option<f64> {
        self.figures.get(metric).or_else(|| self.storage.get(metric - OF_TOPICS.len())).copied()
    }
}

/// The names and the help of all metrics of topics, in the order of [`OfTopic::figure`].
fn topic_metrics() -> impl Iterator<Item = (&'static str, &'static str)> {
    OF_TOPICS.iter().map(|&(name, help, _)| (name, help)).chain(OF_STORAGE)
}

struct OfSubscription {
    /// Its topic's place in the list.
    topic: usize,
    label: Box<str>,
    figures: [f64; OF_SUBSCRIPTIONS.len()],
}

/// Every topic is asked once. The format then wants all lines of one metric together.
#[derive(Default)]
pub struct Figures {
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
    pub async fn of(node: &Node) -> Figures {
        let mut topics: Vec<_> = node.shards.all().iter().flat_map(|shard| shard.topics()).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        let cluster = label(&node.settings().cluster_name);
        let mut all = Figures { topics: Vec::with_capacity(topics.len()), subscriptions: Vec::new() };
        for (index, topic) in topics.iter().enumerate() {
            let look = |driver: &mut Driver| (driver.inspect().stats(Detail::Figures), driver.traffic().cloned());
            let (stats, traffic) = topic.with(look).await;
            let storage =
                traffic.map(|traffic| storage::figures(traffic, node.commons.clock.now())).unwrap_or_default();
            let labels = format!(
                "cluster=\"{cluster}\",namespace=\"{}\",topic=\"{}\"",
                topic.name.namespace,
                label(&topic.name)
            );
            all.topics.push(OfTopic {
                labels: labels.into(),
                figures: OF_TOPICS.map(|(.., figure)| figure(&stats)),
                storage,
            });
            for (name, stats) in &stats.subscriptions {
                let figures = OF_SUBSCRIPTIONS.map(|(.., figure)| figure(stats));
                all.subscriptions.push(OfSubscription { topic: index, label: label(name).into(), figures });
            }
        }
        all
    }

    pub fn totals(&self, labels: &str) -> String {
        let count = |name| metric(name, "Topics.", [(labels.into(), self.topics.len())]);
        let mut text = count("pulsar_topics_count") + &count("pulsar_broker_topics_count");
        for (index, (name, help)) in topic_metrics().enumerate() {
            if let Some(name) = name.strip_prefix("pulsar_").filter(|name| SUMMED.contains(name)) {
                let sum =
                    self.topics.iter().filter_map(|topic| topic.figure(index)).fold(0.0, |sum, figure| sum + figure);
                text += &metric(&format!("pulsar_broker_{name}"), help, [(labels.into(), sum)]);
            }
        }
        text
    }

    pub fn into_pieces(self) -> impl Iterator<Item = String> {
        let mut place = Place::default();
        std::iter::from_fn(move || Some(self.next_piece(&mut place)).filter(|piece| !piece.is_empty()))
    }

    /// Empty at the end.
    fn next_piece(&self, place: &mut Place) -> String {
        let mut piece = String::with_capacity(PIECE_BYTES + 4096);
        let of_topics: Vec<_> = topic_metrics().collect();
        while piece.len() < PIECE_BYTES && place.metric < of_topics.len() + OF_SUBSCRIPTIONS.len() {
            let of_subscription = place.metric.checked_sub(of_topics.len());
            let (name, help, rows) = match of_subscription {
                None => (of_topics[place.metric].0, of_topics[place.metric].1, self.topics.len()),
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
                    let Some(figure) = topic.figure(place.metric) else {
                        place.row += 1;
                        continue;
                    };
                    piece.extend([name, "{", &topic.labels]);
                    figure
                }
                Some(metric) => {
                    let each = &self.subscriptions[place.row];
                    piece.extend([name, "{", &self.topics[each.topic].labels, ",subscription=\"", &each.label, "\""]);
                    each.figures[metric]
                }
            };
            let is_rate = name.contains("_rate") && !name.ends_with("_times")
                || name.contains("_throughput_")
                || figure.fract() != 0.0;
            _ = if is_rate { writeln!(piece, "}} {figure:?}") } else { writeln!(piece, "}} {}", figure as i64) };
            place.row += 1;
        }
        piece
    }
}
