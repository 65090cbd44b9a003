//! Statistics, under the names that Pulsar's admin API gives them. Totals count from the broker's start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use super::records::{Origin, Properties};
use super::time::Wall;
use super::transaction::TransactionId;

/// Pulsar writes -1 for a figure that does not apply.
fn or_minus_one<T: Serialize, S: Serializer>(figure: &Option<T>, serializer: S) -> Result<S::Ok, S::Error> {
    match figure {
        Some(figure) => figure.serialize(serializer),
        None => serializer.serialize_i64(-1),
    }
}

fn as_text<S: Serializer>(time: &Wall, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(time)
}

/// What can be said of every topic of a broker every few seconds.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub disk_bytes: u64,
    /// Of the subscription that is furthest behind.
    pub msg_backlog: u64,
    pub msg_rate_in: f64,
    pub msg_rate_out: f64,
    pub msg_scheduled: u64,
    pub dead_letters_held: u64,
    pub producers: usize,
    pub subscriptions: usize,
    pub msg_in_counter: u64,
    pub msg_out_counter: u64,
    pub bytes_in_counter: u64,
    pub bytes_out_counter: u64,
}

impl Summary {
    /// The partitions of a topic have the same producers and subscriptions, so those are not summed.
    pub fn add_partition(&mut self, partition: &Summary) {
        self.disk_bytes += partition.disk_bytes;
        self.msg_backlog += partition.msg_backlog;
        self.msg_rate_in += partition.msg_rate_in;
        self.msg_rate_out += partition.msg_rate_out;
        self.msg_scheduled += partition.msg_scheduled;
        self.dead_letters_held += partition.dead_letters_held;
        self.producers = self.producers.max(partition.producers);
        self.subscriptions = self.subscriptions.max(partition.subscriptions);
        self.msg_in_counter += partition.msg_in_counter;
        self.msg_out_counter += partition.msg_out_counter;
        self.bytes_in_counter += partition.bytes_in_counter;
        self.bytes_out_counter += partition.bytes_out_counter;
    }
}

/// The messages that a clearing would take.
#[derive(Default, Serialize, Deserialize)]
pub struct Clearable {
    pub messages: u64,
    /// These two are among `messages`.
    pub scheduled: u64,
    pub dead_letters: u64,
}

/// The stored messages that lie beyond a limit on age or on size.
#[derive(Serialize, Deserialize)]
pub struct BeyondLimit {
    /// In some subscription's backlog.
    pub unacknowledged: u64,
    /// In none, and kept by retention or grace.
    pub acknowledged: u64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicStats {
    pub msg_rate_in: f64,
    pub msg_throughput_in: f64,
    pub msg_rate_out: f64,
    pub msg_throughput_out: f64,
    pub msg_in_counter: u64,
    pub bytes_in_counter: u64,
    pub msg_out_counter: u64,
    pub bytes_out_counter: u64,
    pub average_msg_size: f64,
    pub storage_size: u64,
    pub backlog_size: u64,
    #[serde(serialize_with = "or_minus_one")]
    pub backlog_quota_limit_size: Option<u64>,
    /// In seconds.
    #[serde(serialize_with = "or_minus_one")]
    pub backlog_quota_limit_time: Option<u64>,
    pub topic_creation_time_stamp: Wall,
    /// Pulsar's spelling, and the one that Ebbline first had.
    pub last_publish_time_stamp: Wall,
    pub last_publish_timestamp: Wall,
    #[serde(serialize_with = "or_minus_one")]
    pub earliest_msg_publish_time_in_backlogs: Option<Wall>,
    #[serde(serialize_with = "or_minus_one")]
    pub oldest_backlog_message_age_seconds: Option<u64>,
    pub oldest_backlog_message_subscription_name: Option<String>,
    pub non_contiguous_deleted_messages_ranges: u64,
    pub deduplication_status: &'static str,
    pub waiting_publishers: usize,
    pub topic_epoch: Option<u64>,
    pub msg_scheduled: u64,
    pub total_msg_cancelled: u64,
    pub dead_letters_held: u64,
    pub total_msg_deduplicated: u64,
    pub total_sends_refused: u64,
    pub publish_rate_limited_times: u64,
    pub ongoing_txn_count: usize,
    pub committed_txn_count: u64,
    pub aborted_txn_count: u64,
    /// Those that no consumer gets until a transaction ends: its own, and all that came after its first.
    pub msg_withheld: u64,
    pub publishers: Vec<PublisherStats>,
    /// Also where the list is left out.
    #[serde(skip)]
    pub producer_count: usize,
    pub subscriptions: BTreeMap<String, SubscriptionStats>,
    /// Always empty.
    pub replication: Properties,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PublisherStats {
    pub producer_id: u64,
    pub producer_name: String,
    pub access_mode: String,
    pub msg_rate_in: f64,
    pub msg_throughput_in: f64,
    pub average_msg_size: f64,
    pub address: String,
    pub client_version: String,
    #[serde(serialize_with = "as_text")]
    pub connected_since: Wall,
    pub metadata: Properties,
    pub held_sends: usize,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionStats {
    #[serde(rename = "type")]
    pub kind: String,
    /// Pulsar's clients read each of these two pairs under one name or the other.
    pub is_durable: bool,
    pub durable: bool,
    pub is_replicated: bool,
    pub replicated: bool,
    pub msg_backlog: u64,
    pub backlog_entries: u64,
    pub backlog_size: u64,
    pub msg_delayed: u64,
    pub msg_backlog_no_delayed: u64,
    pub unacked_messages: u64,
    pub blocked_subscription_on_unacked_msgs: bool,
    pub blocked_on_dispatch_rate: bool,
    pub msg_rate_out: f64,
    pub msg_throughput_out: f64,
    pub msg_out_counter: u64,
    pub bytes_out_counter: u64,
    pub msg_rate_redeliver: f64,
    pub msg_rate_expired: f64,
    pub msg_expired: u64,
    pub total_msg_expired: u64,
    pub total_msg_evicted: u64,
    pub total_msg_dead_lettered: u64,
    pub total_msg_dropped: u64,
    pub total_msg_replayed: u64,
    pub total_msg_delivered_early: u64,
    pub dead_letters_pending: u64,
    pub dead_letter_blocked_reason: Option<String>,
    pub unreadable_entries: u64,
    pub last_consumed_timestamp: Wall,
    pub last_acked_timestamp: Wall,
    pub last_expire_timestamp: Wall,
    pub last_consumed_flow_timestamp: Wall,
    #[serde(serialize_with = "or_minus_one")]
    pub earliest_msg_publish_time_in_backlog: Option<Wall>,
    pub non_contiguous_deleted_messages_ranges: u64,
    pub allow_out_of_order_delivery: bool,
    pub active_consumer_name: Option<String>,
    pub subscription_properties: Properties,
    /// Always empty.
    pub consumers_after_mark_delete_position: Properties,
    pub consumers: Vec<ConsumerStats>,
    /// Also where the list is left out.
    #[serde(skip)]
    pub consumer_count: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerStats {
    pub consumer_name: String,
    pub available_permits: i64,
    pub unacked_messages: u64,
    pub blocked_consumer_on_unacked_msgs: bool,
    pub msg_rate_out: f64,
    pub msg_throughput_out: f64,
    pub msg_out_counter: u64,
    pub bytes_out_counter: u64,
    pub address: String,
    pub client_version: String,
    #[serde(serialize_with = "as_text")]
    pub connected_since: Wall,
    pub metadata: Properties,
    pub last_consumed_flow_timestamp: Wall,
    pub last_consumed_timestamp: Wall,
    #[serde(serialize_with = "as_text")]
    pub last_consumed_time: Wall,
    pub last_acked_timestamp: Wall,
    #[serde(serialize_with = "as_text")]
    pub last_acked_time: Wall,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InternalStats {
    pub entries_added_counter: u64,
    pub number_of_entries: u64,
    pub total_size: u64,
    pub current_ledger_entries: u64,
    pub current_ledger_size: u64,
    pub last_confirmed_entry: String,
    pub state: &'static str,
    pub ledgers: Vec<LedgerStats>,
    pub cursors: BTreeMap<String, CursorStats>,
    pub properties: Properties,
    /// Always none: compaction rewrites nothing.
    pub compacted_ledger: LedgerStats,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LedgerStats {
    pub ledger_id: i64,
    pub entries: i64,
    pub size: i64,
    pub offloaded: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CursorStats {
    pub mark_delete_position: String,
    pub read_position: String,
    pub individually_deleted_messages: String,
    pub total_non_contiguous_deleted_messages_range: u64,
    pub messages_consumed_counter: u64,
    pub state: &'static str,
    pub active: bool,
    pub properties: Properties,
}

/// Who keeps some of a topic's bytes on the disk.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HeldBy {
    Schedule,
    DeadLetters(Origin),
    Subscription(String),
    Reader(String),
    Compaction { has_threshold: bool },
    Retention,
    Grace,
    Transaction(TransactionId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub by: HeldBy,
    pub bytes: u64,
    pub messages: u64,
}
