//! Counting what an operator is about to clear, and then clearing no more than was counted.

use std::collections::BTreeMap;

use cursor::Position;
use serde::{Deserialize, Serialize};

use crate::cluster::peers::Kind;
use crate::model::ids::TopicId;
use crate::model::records::Origin;
use crate::model::refusal::Result;
use crate::model::stats::Clearable;
use crate::node::asking::TopicRequest;
use crate::shard::{TopicHandle, operations};
use crate::topic::{Inspection, LetterQuery};

#[derive(Clone, Serialize, Deserialize)]
pub enum Clearing {
    Backlog { subscription: String },
    DeadLetters(Origin),
    Scheduled,
}

/// The reply is the count, and the topic's end at that moment.
#[derive(Clone, Serialize, Deserialize)]
pub struct CountClearable {
    pub what: Clearing,
}

impl CountClearable {
    fn count(&self, topic: &Inspection) -> Result<Clearable> {
        Ok(match &self.what {
            Clearing::Backlog { subscription } => topic.clearable_backlog(subscription)?,
            Clearing::DeadLetters(origin) => {
                let messages = topic.count_letters(&topic.find_letters(&LetterQuery::all_of(origin)));
                Clearable { messages, dead_letters: messages, scheduled: 0 }
            }
            Clearing::Scheduled => {
                let messages = topic.summary().msg_scheduled;
                Clearable { messages, scheduled: messages, dead_letters: 0 }
            }
        })
    }
}

impl TopicRequest for CountClearable {
    const NAME: &str = "CountClearable";
    const KIND: Kind = Kind::Read;
    type Reply = (Clearable, Position);

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        topic.sweep(None).await;
        topic.inspect(|topic| Ok((self.count(&topic)?, topic.end()))).await
    }
}

/// The reply is how many messages have gone. A topic that was not counted loses none.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClearCounted {
    pub what: Clearing,
    pub ends: BTreeMap<TopicId, Position>,
}

impl TopicRequest for ClearCounted {
    const NAME: &str = "ClearCounted";
    const KIND: Kind = Kind::Change;
    type Reply = u64;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        let Some(&end) = self.ends.get(&topic.id) else { return Ok(0) };
        match &self.what {
            Clearing::Backlog { subscription } => operations::clear_backlog(topic, Some(subscription), end).await,
            Clearing::DeadLetters(origin) => {
                operations::discard_letters_before(topic, &LetterQuery::all_of(origin), end).await
            }
            Clearing::Scheduled => operations::cancel_before(topic, end).await,
        }
    }
}
