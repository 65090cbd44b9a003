//! `ebbline admin topics`.

use std::time::Duration;

use serde_json::Value;

use super::policy_flags::Grants;
use super::request::{Request, request};
use super::{messages, policies, subscriptions};
use crate::cli::arguments::Properties;
use crate::cli::output;
use crate::cli::paths::{namespace_path, topic_path};
use crate::client::{AdminClient, encode};
use crate::model::name::{Namespace, TopicName};
use crate::model::units;

const STATUS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Delete {
    topic: TopicName,
    /// Also if it has producers or consumers
    #[arg(short, long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Partitions {
    topic: TopicName,
    #[arg(short, long)]
    partitions: u32,
}

/// The hidden flags are accepted for scripts' sake: the figures are always exact and complete.
#[derive(clap::Args)]
pub struct Stats {
    topic: TopicName,
    /// For a partitioned topic, show each partition too
    #[arg(long)]
    per_partition: bool,
    #[arg(long, hide = true)]
    get_precise_backlog: bool,
    #[arg(long, hide = true)]
    get_subscription_backlog_size: bool,
    #[arg(long, hide = true)]
    get_earliest_time_in_backlog: bool,
    #[arg(short, long, hide = true)]
    metadata: bool,
}

#[derive(clap::Subcommand)]
pub enum Topics {
    /// List a namespace's topics
    List { namespace: Namespace },
    /// List a namespace's partitioned topics
    #[command(name = "list-partitioned-topics")]
    ListPartitioned { namespace: Namespace },
    /// Create a topic
    Create { topic: TopicName },
    /// Create a partitioned topic
    CreatePartitionedTopic(Partitions),
    /// Add partitions
    UpdatePartitionedTopic(Partitions),
    /// Show how many partitions a topic has
    GetPartitionedTopicMetadata { topic: TopicName },
    /// Delete a topic and its messages
    Delete(Delete),
    /// Delete a partitioned topic and its messages
    DeletePartitionedTopic(Delete),
    /// Show rates, backlogs, producers and consumers
    Stats(Stats),
    /// Show the same, summed over partitions
    PartitionedStats(Stats),
    /// Show ledgers and cursors
    StatsInternal(Stats),
    /// Show the id of the last message
    LastMessageId { topic: TopicName },
    /// Close the open ledger, and make clients reconnect
    Unload { topic: TopicName },
    /// Free at once what nothing needs, without waiting out the grace
    TrimTopic { topic: TopicName },
    /// Drop every message, whatever holds it
    Truncate { topic: TopicName },
    /// Refuse new messages, for good
    Terminate { topic: TopicName },
    /// Start finding the latest message of each key
    Compact { topic: TopicName },
    /// Show how the last compaction went
    CompactionStatus {
        topic: TopicName,
        /// Wait for it to end
        #[arg(short, long)]
        wait_complete: bool,
    },
    /// Stop holding each key's latest message
    DropCompaction { topic: TopicName },
    /// Create again the partitions that were deleted one by one
    CreateMissedPartitions { topic: TopicName },
    /// Show the ledgers and cursors of each partition
    PartitionedStatsInternal(Stats),
    /// Show ledgers, and where each cursor stands
    InfoInternal { topic: TopicName },
    /// Refuse new messages on every partition, for good
    PartitionedTerminate { topic: TopicName },
    /// Show the address of the broker that serves a topic
    Lookup { topic: TopicName },
    /// Show the bytes of the largest backlog, or those from an id on
    GetBacklogSize {
        topic: TopicName,
        #[arg(short = 'm', long = "messageId", default_value = "earliest", value_parser = subscriptions::place)]
        start: Value,
    },
    /// Show a stored message, counted from either end
    ExamineMessages {
        topic: TopicName,
        #[arg(short = 'i', long = "initialPosition", default_value = "latest", value_parser = ["earliest", "latest"])]
        from: String,
        #[arg(short = 'm', long = "messagePosition", default_value_t = 1)]
        nth: u64,
    },
    /// Show the message with an id
    GetMessageById {
        topic: TopicName,
        #[arg(short, long = "ledgerId")]
        ledger: u64,
        #[arg(short, long = "entryId")]
        entry: u32,
    },
    /// Show the id of the first message that was published at or after a time
    GetMessageId {
        topic: TopicName,
        /// Such as 2030-01-31T09:00:00Z
        #[arg(short, long, value_parser = units::instant)]
        datetime: i64,
    },
    /// Show whether the bucket has all of a topic
    OffloadStatus { topic: TopicName },
    /// Show a topic's properties
    GetProperties { topic: TopicName },
    /// Add or replace some
    UpdateProperties {
        topic: TopicName,
        #[command(flatten)]
        properties: Properties,
    },
    /// Remove one
    RemoveProperties {
        topic: TopicName,
        #[arg(short, long)]
        key: String,
    },
    /// Show what each role may do with a topic, through its namespace too
    Permissions { topic: TopicName },
    /// Replace what a role may do with this topic alone
    GrantPermission {
        topic: TopicName,
        #[command(flatten)]
        grants: Grants,
    },
    /// Take that away
    RevokePermission {
        topic: TopicName,
        #[arg(short, long)]
        role: String,
    },
    #[command(flatten)]
    Subscription(subscriptions::Verb),
    #[command(flatten)]
    Policy(policies::Verb<TopicName>),
}

impl Topics {
    pub(super) fn run(self, client: &AdminClient) -> anyhow::Result<()> {
        let at = |method, topic: &TopicName, rest: &str| request(method, topic_path(topic) + rest);
        match self {
            Topics::List { namespace } => request("GET", namespace_path(&namespace) + "/topics?mode=ALL"),
            Topics::ListPartitioned { namespace } => {
                request("GET", format!("/admin/v2/persistent/{namespace}/partitioned"))
            }
            Topics::Create { topic } => at("PUT", &topic, ""),
            Topics::CreatePartitionedTopic(args) => at("PUT", &args.topic, "/partitions").with(args.partitions),
            Topics::UpdatePartitionedTopic(args) => at("POST", &args.topic, "/partitions").with(args.partitions),
            Topics::GetPartitionedTopicMetadata { topic } => at("GET", &topic, "/partitions"),
            Topics::Delete(args) => at("DELETE", &args.topic, &format!("?force={}", args.force)),
            Topics::DeletePartitionedTopic(args) => {
                at("DELETE", &args.topic, &format!("/partitions?force={}", args.force))
            }
            Topics::Stats(args) => at("GET", &args.topic, "/stats"),
            Topics::PartitionedStats(args) => {
                at("GET", &args.topic, &format!("/partitioned-stats?perPartition={}", args.per_partition))
            }
            Topics::StatsInternal(args) => at("GET", &args.topic, "/internalStats"),
            Topics::LastMessageId { topic } => at("GET", &topic, "/lastMessageId"),
            Topics::Unload { topic } => at("PUT", &topic, "/unload"),
            Topics::TrimTopic { topic } => at("POST", &topic, "/trim"),
            Topics::Truncate { topic } => at("DELETE", &topic, "/truncate"),
            Topics::Terminate { topic } => at("POST", &topic, "/terminate"),
            Topics::Compact { topic } => at("PUT", &topic, "/compaction"),
            Topics::DropCompaction { topic } => at("DELETE", &topic, "/compaction"),
            Topics::CompactionStatus { topic, wait_complete } => loop {
                let status = client.get(&at("GET", &topic, "/compaction").path)?;
                if !(wait_complete && status["status"] == "RUNNING") {
                    return output::json(&status);
                }
                std::thread::sleep(STATUS_INTERVAL);
            },
            Topics::CreateMissedPartitions { topic } => at("POST", &topic, "/createMissedPartitions"),
            Topics::PartitionedStatsInternal(args) => at("GET", &args.topic, "/partitioned-internalStats"),
            Topics::InfoInternal { topic } => at("GET", &topic, "/internal-info"),
            Topics::PartitionedTerminate { topic } => at("POST", &topic, "/terminate/partitions"),
            Topics::Lookup { topic } => request("GET", topic_path(&topic).replacen("/admin/v2", "/lookup/v2/topic", 1)),
            Topics::GetBacklogSize { topic, start } => at("PUT", &topic, "/backlogSize").with(start),
            Topics::ExamineMessages { topic, from, nth } => {
                return show(
                    client,
                    at("GET", &topic, &format!("/examinemessage?initialPosition={from}&messagePosition={nth}")),
                );
            }
            Topics::GetMessageById { topic, ledger, entry } => {
                return show(client, at("GET", &topic, &format!("/ledger/{ledger}/entry/{entry}")));
            }
            Topics::GetMessageId { topic, datetime } => at("GET", &topic, &format!("/messageid/{}", datetime.max(0))),
            Topics::OffloadStatus { topic } => at("GET", &topic, "/offload"),
            Topics::GetProperties { topic } => at("GET", &topic, "/properties"),
            Topics::UpdateProperties { topic, properties } => {
                at("PUT", &topic, "/properties").with(properties.by_key())
            }
            Topics::RemoveProperties { topic, key } => {
                at("DELETE", &topic, &format!("/properties?key={}", encode(&key)))
            }
            Topics::Permissions { topic } => at("GET", &topic, "/permissions"),
            Topics::GrantPermission { topic, grants: Grants { role, actions } } => {
                at("POST", &topic, &format!("/permissions/{}", encode(&role))).with(actions)
            }
            Topics::RevokePermission { topic, role } => {
                at("DELETE", &topic, &format!("/permissions/{}", encode(&role)))
            }
            Topics::Subscription(verb) => return verb.run(client),
            Topics::Policy(verb) => verb.request()?,
        }
        .send(client)
    }
}

fn show(client: &AdminClient, request: Request) -> anyhow::Result<()> {
    messages::print(&client.send(request.method, &request.path, &request.body)?.accepted()?, usize::MAX).map(drop)
}
