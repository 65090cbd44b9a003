//! `ebbline admin topics`.

use std::time::Duration;

use super::request::request;
use super::{policies, subscriptions};
use crate::cli::output;
use crate::cli::paths::{namespace_path, topic_path};
use crate::client::AdminClient;
use crate::model::name::{Namespace, TopicName};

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
            Topics::Subscription(verb) => return verb.run(client),
            Topics::Policy(verb) => verb.request()?,
        }
        .send(client)
    }
}
