//! What a migration asks of a topic.

use bytes::Bytes;
use cursor::Position;
use serde::{Deserialize, Serialize};

use crate::cluster::peers::Kind;
use crate::model::refusal::Result;
use crate::node::asking::TopicRequest;
use crate::shard::TopicHandle;
use crate::shard::importing::{self, ForeignCursor};
use crate::shard::storage::imports::ImportMark;
use crate::topic::Label;

#[derive(Clone, Serialize, Deserialize)]
pub struct LastImported {}

impl TopicRequest for LastImported {
    const NAME: &str = "LastImported";
    const KIND: Kind = Kind::DurableRead;
    type Reply = Option<ImportMark>;

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        importing::mark(topic).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Import {
    Entries {
        after: Option<Position>,
        entries: Vec<(Position, Bytes)>,
        /// Whose dead letters they are, if this is a subscription's default dead-letter topic.
        letter_owner: Option<u64>,
    },
    Cursor {
        subscription: String,
        cursor: ForeignCursor,
    },
}

impl TopicRequest for Import {
    const NAME: &str = "Import";
    const KIND: Kind = Kind::Change;
    type Reply = ();

    async fn perform(&self, topic: &TopicHandle) -> Result<Self::Reply> {
        match self {
            Import::Entries { after, entries, letter_owner } => {
                importing::import(topic, *after, entries, letter_owner.map_or(Label::Plain, Label::DeadLetter)).await
            }
            Import::Cursor { subscription, cursor } => importing::acknowledge(topic, subscription, cursor).await,
        }
    }
}
