//! Changing a topic.

use cursor::Position;
use serde::{Deserialize, Serialize};

use crate::cluster::peers::Kind;
use crate::model::records::Properties;
use crate::model::refusal::{Result, is_not_found};
use crate::model::subscription_type::SubscriptionType;
use crate::model::time::Wall;
use crate::node::asking::TopicRequest;
use crate::shard::operations::{self, Start};
use crate::shard::{Driver, TopicHandle};
use crate::topic::{Affected, Selector, Topic};

/// The reply is how many messages it has acknowledged.
#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    CreateSubscription {
        name: String,
        start: Position,
        properties: Properties,
        kind: Option<SubscriptionType>,
    },
    DeleteSubscription {
        name: String,
        force: bool,
    },
    SetSubscriptionProperties {
        name: String,
        properties: Properties,
    },
    /// `open` is the part of a batch at `start` that is to be delivered, or empty for all of it.
    ResetCursor {
        subscription: String,
        start: Start,
        open: Vec<u64>,
    },
    Skip {
        subscription: String,
        count: u64,
    },
    /// Here and in the next, `None` is every subscription.
    ClearBacklog {
        subscription: Option<String>,
    },
    ExpireOlder {
        subscription: Option<String>,
        ms: u64,
    },
    ExpireBefore {
        subscription: String,
        end: Position,
    },
    SetProperties(Properties),
    Unload,
    /// Runs the policies now, and ends grace.
    Trim,
    Truncate,
    StartCompaction,
    DropCompaction,
}

async fn expire_for_all(topic: &TopicHandle, ms: u64) -> Result<u64> {
    let mut expired = 0;
    for name in topic.inspect(|topic| topic.subscription_names()).await {
        let outcome = operations::expire_older_than(topic, &name, ms).await;
        // A reader may have gone meanwhile.
        if !is_not_found(&outcome) {
            expired += outcome?;
        }
    }
    Ok(expired)
}

impl TopicRequest for Change {
    const NAME: &str = "Change";
    const KIND: Kind = Kind::Change;
    type Reply = u64;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        match self.clone() {
            Change::Skip { subscription, count } => return operations::skip(topic, &subscription, count).await,
            Change::ClearBacklog { subscription } => {
                return operations::clear_backlog(topic, subscription.as_deref(), Position::MAX).await;
            }
            Change::ExpireOlder { subscription: Some(name), ms } => {
                return operations::expire_older_than(topic, &name, ms).await;
            }
            Change::ExpireOlder { subscription: None, ms } => return expire_for_all(topic, ms).await,
            Change::ExpireBefore { subscription, end } => {
                return operations::expire_before(topic, &subscription, end).await;
            }
            Change::CreateSubscription { name, start, properties, kind } => {
                operations::check_id_was_given_out(&topic.services, start)?;
                topic.apply(|topic, cx| topic.create_subscription(cx, &name, start, properties, kind)).await?;
            }
            Change::DeleteSubscription { name, force } => {
                topic.apply(|topic, cx| topic.delete_subscription(cx, &name, force)).await?
            }
            Change::SetSubscriptionProperties { name, properties } => {
                topic.apply(|topic, cx| topic.set_subscription_properties(cx, &name, properties)).await?;
            }
            Change::ResetCursor { subscription, start, open } => {
                let position = operations::find_for_reset(topic, &subscription, start).await?;
                topic.apply(|topic, cx| topic.reset_cursor(cx, &subscription, position, &open)).await?;
            }
            Change::SetProperties(properties) => topic.apply(|topic, _| topic.set_properties(properties)).await,
            Change::Unload => topic.apply(Topic::unload).await,
            Change::Trim => topic.sweep(Some(0)).await,
            Change::Truncate => operations::truncate(topic).await?,
            Change::StartCompaction => topic.apply(|topic, _| topic.start_compaction()).await?,
            Change::DropCompaction => topic.apply(|topic, _| topic.drop_compaction()).await?,
        }
        Ok(0)
    }
}

/// The reply is the position after its last message.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terminate {}

impl TopicRequest for Terminate {
    const NAME: &str = "Terminate";
    const KIND: Kind = Kind::Change;
    type Reply = Position;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        let terminate = |driver: &mut Driver| {
            driver.apply(|topic, _| topic.terminate());
            driver.inspect().log_end()
        };
        Ok(topic.with(terminate).await)
    }
}

/// Moves delayed messages to another time, or without one cancels them.
#[derive(Clone, Serialize, Deserialize)]
pub struct ChangeSchedule {
    pub selector: Selector,
    pub due: Option<Wall>,
}

impl TopicRequest for ChangeSchedule {
    const NAME: &str = "ChangeSchedule";
    const KIND: Kind = Kind::Change;
    type Reply = Affected;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        match self.due {
            Some(due) => operations::reschedule(topic, &self.selector, due).await,
            None => operations::cancel(topic, &self.selector).await,
        }
    }
}
