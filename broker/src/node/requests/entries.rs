//! Finding and reading single entries of a topic.

use bytes::Bytes;
use cursor::Position;
use serde::{Deserialize, Serialize};

use crate::cluster::peers::Kind;
use crate::model::ids::MessageRef;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Wall;
use crate::node::asking::TopicRequest;
use crate::shard::TopicHandle;
use crate::shard::operations::{self, Start};
use crate::topic::{DueKey, LetterQuery};
use crate::wire::message::Entry;

/// Payloads are read, for their keys, this many at a time.
const ROWS_PER_READ: usize = 16;
/// The chunks of one message are joined up to this size.
const WHOLE_MESSAGE_BYTES_MAX: usize = 64 << 20;

/// Each count starts at 0.
#[derive(Clone, Serialize, Deserialize)]
pub enum Find {
    Last,
    PublishedAt(Wall),
    InBacklog { subscription: String, nth: u64 },
    Stored { nth: u64, from_end: bool },
}

#[derive(Serialize, Deserialize)]
pub struct Found {
    pub id: MessageRef,
    /// The messages of a batch that the subscription has not acknowledged, unless that is all.
    pub open: Option<Vec<u64>>,
}

impl TopicRequest for Find {
    const NAME: &str = "Find";
    const KIND: Kind = Kind::Read;
    type Reply = Option<Found>;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        let entry = |position| Found { id: MessageRef(position, None), open: None };
        Ok(match *self {
            Find::Last => topic.inspect(|topic| topic.last_message(0, false)).await.map(|id| Found { id, open: None }),
            Find::PublishedAt(time) => {
                let position = operations::find(topic, Start::PublishedAt(time)).await;
                topic.inspect(|topic| topic.first_from(position)).await.map(entry)
            }
            Find::InBacklog { ref subscription, nth } => {
                topic.sweep(None).await;
                let found = topic.inspect(|topic| topic.peek(subscription, nth)).await?;
                found.map(|(position, open)| Found { open: open.map(|open| open.words().to_vec()), ..entry(position) })
            }
            Find::Stored { nth, from_end } => topic.inspect(|topic| topic.nth_entry(nth, from_end)).await.map(entry),
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReadEntry {
    pub position: Position,
}

impl TopicRequest for ReadEntry {
    const NAME: &str = "ReadEntry";
    const KIND: Kind = Kind::Read;
    type Reply = Bytes;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        if !topic.inspect(|topic| topic.stored().contains(self.position)).await {
            return Err(Refusal::not_found("Message not found"));
        }
        // Copied, so that a client that does not take its answer keeps no memory from consumers.
        Ok(Bytes::copy_from_slice(&topic.services.read_one(self.position).await?))
    }
}

/// The reply is one entry with just this message, which is taken out of its batch or joined from its chunks.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadMessage {
    pub id: MessageRef,
    /// It is found only if it is a dead letter of this subscription.
    pub letter_of: Option<Origin>,
}

/// If a chunk is missing or the whole is too large, the entry is still marked as a chunk.
async fn join_chunks(topic: &TopicHandle, first: Position, mut message: Entry) -> Result<Entry> {
    let chunks = topic.inspect(|topic| topic.whole_messages(&first.into())).await;
    let (mut payload, mut next_index) = (Vec::new(), 0);
    for position in chunks.iter() {
        let part = Entry::parse(topic.services.read_one(position).await?).map_err(Refusal::storage)?;
        // A producer that reconnects sends some chunks again.
        let Some(chunk) = part.metadata.chunk().filter(|chunk| chunk.index == next_index) else { continue };
        if payload.len() + part.payload.len() > WHOLE_MESSAGE_BYTES_MAX {
            break;
        }
        payload.extend_from_slice(&part.payload);
        next_index += 1;
        if chunk.is_last {
            message.metadata.chunks = None;
        }
    }
    if next_index > 0 {
        message.payload = payload.into();
    }
    Ok(message)
}

impl TopicRequest for ReadMessage {
    const NAME: &str = "ReadMessage";
    const KIND: Kind = Kind::Read;
    type Reply = Bytes;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        let (MessageRef(position, index), not_found) = (self.id, || Refusal::not_found("Message not found"));
        if let Some(origin) = &self.letter_of {
            let query = LetterQuery { only: Some(position.into()), ..LetterQuery::all_of(origin) };
            if topic.inspect(|topic| topic.find_letters(&query).is_empty()).await {
                return Err(not_found());
            }
        }
        let entry = Entry::parse(ReadEntry { position }.perform(topic).await?).map_err(Refusal::storage)?;
        let message = match index {
            _ if entry.metadata.chunk().is_some() => join_chunks(topic, position, entry).await?,
            Some(_) => entry.into_messages().into_iter().find(|(own, _)| *own == index).ok_or_else(not_found)?.1,
            None => entry,
        };
        Ok(message.encode())
    }
}

/// The reply is the size of the backlog in messages, and its entries from `start` on, with what is open of each batch.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListBacklog {
    pub subscription: String,
    pub start: Position,
    pub limit: usize,
}

impl TopicRequest for ListBacklog {
    const NAME: &str = "ListBacklog";
    const KIND: Kind = Kind::Read;
    type Reply = (u64, Vec<(Position, Option<Vec<u64>>)>);

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        topic.sweep(None).await;
        let ListBacklog { ref subscription, start, limit } = *self;
        topic
            .inspect(|topic| {
                Ok((topic.clearable_backlog(subscription)?.messages, topic.backlog_page(subscription, start, limit)?))
            })
            .await
    }
}

/// The reply is how many there are in all, and one page of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListScheduled {
    pub after: DueKey,
    pub limit: usize,
    pub key: Option<String>,
}

impl TopicRequest for ListScheduled {
    const NAME: &str = "ListScheduled";
    const KIND: Kind = Kind::Read;
    type Reply = (u64, Vec<DueKey>);

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        topic.sweep(None).await;
        Ok(topic.inspect(|topic| topic.scheduled(self.after, self.limit, self.key.clone())).await)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DueTime {
    pub position: Position,
}

impl TopicRequest for DueTime {
    const NAME: &str = "DueTime";
    const KIND: Kind = Kind::Read;
    type Reply = Option<Wall>;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        Ok(topic.inspect(|topic| topic.due_time(self.position)).await)
    }
}

/// For positions that the topic has listed.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadKeys {
    pub positions: Vec<Position>,
}

impl TopicRequest for ReadKeys {
    const NAME: &str = "ReadKeys";
    const KIND: Kind = Kind::Read;
    type Reply = Vec<Option<String>>;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        let mut keys = Vec::new();
        for some in self.positions.chunks(ROWS_PER_READ) {
            let payloads = topic.services.read(some).await.into_iter();
            keys.extend(payloads.map(|payload| Entry::parse(payload.ok()?).ok()?.metadata.key_text()));
        }
        Ok(keys)
    }
}
