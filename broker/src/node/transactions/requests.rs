//! What is asked of a shard's coordinator, and of a topic about its transactions.
//!
//! Each may be repeated. A second [`Begin`] only leaves an empty transaction, which times out.

use std::sync::Arc;

use cursor::Position;
use ledger::Ticket;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::cluster::peers::{Kind, Request};
use crate::model::ids::MessageRef;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::model::transaction::{Outcome, TransactionId};
use crate::node::asking::{ShardRequest, TopicRequest};
use crate::node::router::SYNC_TIME;
use crate::shard::coordinator::{Caller, Figures, Parts, TransactionRecord};
use crate::shard::{Shard, TopicHandle};
use crate::topic::OpenTransaction;

/// Of one coordinator.
const LISTED_MAX: usize = 1000;

async fn durable(shard: &Shard, ticket: Ticket) -> Result<()> {
    match timeout(SYNC_TIME, shard.services().store.durable(ticket)).await {
        Ok(Ok(())) => Ok(()),
        _ => Err(Refusal::try_again(format!("the coordinator {} cannot write at the moment", shard.id()))),
    }
}

/// That a transaction is unknown is taken to mean that it has finished. So that may be said only once its finish is
/// durable, and only by the node that has the shard.
async fn before_saying_unknown(shard: &Shard) -> Result<()> {
    durable(shard, shard.services().coordinator.prove_ownership()).await
}

#[derive(Serialize, Deserialize)]
pub struct Begin {
    pub role: String,
    pub timeout_ms: u64,
}

impl Request for Begin {
    const NAME: &str = "BeginTransaction";
    const KIND: Kind = Kind::Read;
    type Reply = TransactionId;
}

impl ShardRequest for Begin {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        let (services, number) = (shard.services(), shard.services().new_id());
        services.coordinator.begin(number, &self.role, self.timeout_ms, services.clock.now().wall)?;
        Ok(TransactionId { coordinator: shard.id().0.into(), number })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Add {
    pub id: TransactionId,
    pub caller: Caller,
    pub parts: Parts,
    /// A topic is about to store something of the transaction, so no crash may lose this and keep that.
    pub is_needed_now: bool,
}

impl Request for Add {
    const NAME: &str = "AddToTransaction";
    const KIND: Kind = Kind::Read;
    type Reply = ();
}

impl ShardRequest for Add {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        let coordinator = &shard.services().coordinator;
        coordinator.add(self.id, &self.caller, self.parts.clone())?;
        // For a topic of this shard, being ahead in the log is enough. For another, an early start shortens the wait.
        let is_elsewhere = self.parts.topics.iter().any(|topic| topic.shard != shard.id());
        let ticket = (is_elsewhere || self.is_needed_now).then(|| coordinator.save(self.id.number));
        match ticket {
            Some(ticket) if is_elsewhere && self.is_needed_now => durable(&shard, ticket).await,
            _ => Ok(()),
        }
    }
}

/// It is answered once every topic has the outcome durably.
#[derive(Serialize, Deserialize)]
pub struct End {
    pub id: TransactionId,
    pub caller: Caller,
    pub outcome: Outcome,
}

impl Request for End {
    const NAME: &str = "EndTransaction";
    const KIND: Kind = Kind::Read;
    type Reply = ();
}

impl ShardRequest for End {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        let services = shard.services();
        let mut is_finished =
            match services.coordinator.decide(self.id, &self.caller, self.outcome, services.clock.now().wall) {
                Ok(is_finished) => is_finished,
                Err(refusal) => return before_saying_unknown(&shard).await.and(Err(refusal)),
            };
        let closed = || Refusal::try_again(format!("the coordinator {} was closed meanwhile", shard.id()));
        tokio::select! {
            biased;
            outcome = is_finished.wait_for(|&is_finished| is_finished) => outcome.map(drop).map_err(|_| closed()),
            _ = services.store.stopped() => Err(closed()),
        }
    }
}

/// The reply is those that the coordinator does not know.
#[derive(Serialize, Deserialize)]
pub struct FindUnknown {
    pub ids: Vec<TransactionId>,
}

impl Request for FindUnknown {
    const NAME: &str = "FindUnknownTransactions";
    const KIND: Kind = Kind::Read;
    type Reply = Vec<TransactionId>;
}

impl ShardRequest for FindUnknown {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        let mut unknown = self.ids.clone();
        unknown.retain(|id| !shard.services().coordinator.knows(id.number));
        if !unknown.is_empty() {
            before_saying_unknown(&shard).await?;
        }
        Ok(unknown)
    }
}

#[derive(Serialize, Deserialize)]
pub enum ListTransactions {
    Numbered(u64),
    OpenedBy(Wall),
}

impl Request for ListTransactions {
    const NAME: &str = "ListTransactions";
    const KIND: Kind = Kind::Read;
    type Reply = Vec<(u64, TransactionRecord)>;
}

impl ShardRequest for ListTransactions {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        let coordinator = &shard.services().coordinator;
        Ok(match *self {
            ListTransactions::Numbered(number) => {
                Vec::from_iter(coordinator.get(number).map(|record| (number, record)))
            }
            ListTransactions::OpenedBy(time) => coordinator.opened_by(time, LISTED_MAX),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct CoordinatorFigures {}

impl Request for CoordinatorFigures {
    const NAME: &str = "CoordinatorFigures";
    const KIND: Kind = Kind::Read;
    type Reply = Figures;
}

impl ShardRequest for CoordinatorFigures {
    async fn perform(&self, shard: Arc<Shard>) -> Result<Self::Reply> {
        Ok(shard.services().coordinator.figures())
    }
}

/// The reply also has the first position that consumers cannot get yet.
#[derive(Clone, Serialize, Deserialize)]
pub struct TransactionsOnTopic {
    pub only: Option<TransactionId>,
}

impl TopicRequest for TransactionsOnTopic {
    const NAME: &str = "TransactionsOnTopic";
    const KIND: Kind = Kind::Read;
    type Reply = (Vec<OpenTransaction>, Position);

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| (topic.transactions(self.only), topic.readable_end())).await)
    }
}

/// The reply is `None` for a message that is not in the subscription's backlog.
#[derive(Clone, Serialize, Deserialize)]
pub struct IsClaimed {
    pub subscription: String,
    pub message: MessageRef,
}

impl TopicRequest for IsClaimed {
    const NAME: &str = "IsClaimed";
    const KIND: Kind = Kind::Read;
    type Reply = Option<bool>;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        topic.inspect(|topic| topic.is_claimed(&self.subscription, self.message)).await
    }
}
