//! `ebbline admin transactions`.

use super::request::{Request, request};
use crate::client::encode;
use crate::model::name::TopicName;
use crate::model::units::duration_ms;

/// The two numbers of a transaction's id, which is written (MOST,LEAST).
#[derive(clap::Args)]
pub struct Id {
    /// The first number of its id, which is its coordinator
    #[arg(short, long)]
    most_sig_bits: u64,
    /// The second number of its id
    #[arg(short, long)]
    least_sig_bits: u64,
}

#[derive(clap::Args)]
pub struct Coordinator {
    /// Only this coordinator
    #[arg(short, long)]
    coordinator_id: Option<u64>,
}

#[derive(clap::Subcommand)]
pub enum Transactions {
    /// List the coordinators, and where they are
    CoordinatorsList,
    /// Show how many transactions are open
    CoordinatorStats(Coordinator),
    /// Show the open transactions
    #[command(name = "slow-transactions")]
    Slow {
        /// Only those that are at least this old
        #[arg(short, long, default_value = "1s", value_parser = duration_ms)]
        time: u64,
        #[command(flatten)]
        coordinator: Coordinator,
    },
    /// Show one transaction
    TransactionMetadata(Id),
    /// Abort a transaction
    AbortTransaction(Id),
    /// Show how far a topic can be read
    TransactionBufferStats {
        #[arg(short, long)]
        topic: TopicName,
    },
    /// Show how many transactions have acknowledged messages of a subscription
    PendingAckStats {
        #[arg(short, long)]
        topic: TopicName,
        #[arg(short, long)]
        sub_name: String,
    },
}

impl Transactions {
    pub(super) fn request(self) -> Request {
        let id = |id: Id| format!("{}/{}", id.most_sig_bits, id.least_sig_bits);
        let only = |it: Coordinator| it.coordinator_id.map(|id| format!("?coordinatorId={id}")).unwrap_or_default();
        let path = |topic: TopicName| format!("{}/{}", topic.namespace, encode(&topic.local));
        let (method, route) = match self {
            Transactions::CoordinatorsList => ("GET", "coordinators".into()),
            Transactions::CoordinatorStats(coordinator) => ("GET", format!("coordinatorStats{}", only(coordinator))),
            Transactions::Slow { time, coordinator } => {
                ("GET", format!("slowTransactions/{time}{}", only(coordinator)))
            }
            Transactions::TransactionMetadata(args) => ("GET", format!("transactionMetadata/{}", id(args))),
            Transactions::AbortTransaction(args) => ("POST", format!("abortTransaction/{}", id(args))),
            Transactions::TransactionBufferStats { topic } => {
                ("GET", format!("transactionBufferStats/{}", path(topic)))
            }
            Transactions::PendingAckStats { topic, sub_name } => {
                ("GET", format!("pendingAckStats/{}/{}", path(topic), encode(&encode(&sub_name))))
            }
        };
        request(method, format!("/admin/v3/transactions/{route}"))
    }
}
