//! Moving what has to leave a subscription: dead letters, and delayed messages that need a new id.

use std::sync::Arc;

use ledger::{Batch, ReadError};

use super::carrier::SchemaCarrier;
use super::format::{self, Death, ENTRIES_PER_COMMIT};
use super::origins::Origins;
use super::transfers::Transfers;
use crate::model::name::TopicName;
use crate::model::records::Origin;
use crate::model::refusal::{Refusal, Result};
use crate::node::schemas::Schemas;
use crate::node::topics::Topics;
use crate::shard::transfer::{Move, append_again, move_letters};
use crate::shard::{TopicHandle, describe};
use crate::topic::Outgoing;
use crate::wire::message::Entry;

pub struct Mover {
    pub(in crate::node) transfers: Arc<Transfers>,
    pub(in crate::node) topics: Arc<Topics>,
    pub(in crate::node) origins: Arc<Origins>,
    pub(in crate::node) schemas: Arc<Schemas>,
}

/// What can be moved now, and why something else cannot.
struct Prepared {
    moves: Vec<Move>,
    left_behind: Option<Refusal>,
}

impl Mover {
    /// Moves one commit's worth. The subscription asks again while it has more.
    pub async fn move_outgoing(&self, source: &TopicHandle, subscription: &str) -> Result<()> {
        let bytes_max = source.services.transfer_bytes_max() as u64;
        let found = source.inspect(|topic| topic.outgoing(subscription, ENTRIES_PER_COMMIT, bytes_max)).await;
        let Some((outgoing, policy)) = found.ok().filter(|(outgoing, _)| !outgoing.is_empty()) else { return Ok(()) };
        let left_behind = match policy.filter(|_| outgoing[0].failure.is_some()) {
            Some(policy) => {
                let target = self.topics.for_dead_letters(policy.target(&source.name, subscription)?).await?;
                self.origins.add(&target, &Origin::new(&source.name, subscription)).await?;
                let prepared = self.prepare(source, subscription, &target.name, outgoing).await?;
                let destination = self.transfers.destination(source, &target, None).await?;
                let moved = move_letters(source, subscription, destination, prepared.moves).await;
                // So an outbox holds no more than one move of each subscription.
                source.services.outboxes.until_delivered(target.address).await?;
                moved.err().or(prepared.left_behind)
            }
            None => {
                let prepared = self.prepare(source, subscription, &source.name, outgoing).await?;
                append_again(source, subscription, prepared.moves).await;
                prepared.left_behind
            }
        };
        source.services.sync().await?;
        left_behind.map_or(Ok(()), Err)
    }

    /// Reads entries, and makes of each what its new topic is to store.
    async fn prepare(
        &self,
        source: &TopicHandle,
        subscription: &str,
        to: &TopicName,
        outgoing: Vec<Outgoing>,
    ) -> Result<Prepared> {
        let (from, services, bytes_max) = (&source.name, &source.services, source.services.transfer_bytes_max());
        let payloads = services.read(&outgoing.iter().map(|each| each.row.position).collect::<Vec<_>>()).await;
        let (time, mut schemas) = (services.clock.now().wall, SchemaCarrier::new(&self.schemas, from, to, false));
        let (mut prepared, mut bytes) = (Prepared { moves: Vec::new(), left_behind: None }, 0);
        for (outgoing, payload) in outgoing.into_iter().zip(payloads) {
            let position = outgoing.row.position;
            let entry = match payload {
                Ok(payload) => Entry::parse(payload).map_err(Refusal::storage)?,
                Err(ReadError::Released) => continue,
                Err(error) => {
                    prepared.left_behind = Some(Refusal::storage(format!("{position} is unreadable: {error}")));
                    continue;
                }
            };
            let mut entries = Vec::new();
            for (index, mut message) in
                format::open_messages(entry, outgoing.open.as_ref(), services.settings.message_bytes_max, bytes_max)
            {
                match outgoing.failure {
                    Some((reason, redelivery_count)) => {
                        let death = Death { topic: from, subscription, reason, redelivery_count, time };
                        format::make_letter(&mut message.metadata, &outgoing, index, &death);
                        schemas.carry(&mut message.metadata).await?;
                    }
                    None => format::renew(&mut message.metadata, subscription),
                }
                entries.push(describe::own_entry(&message));
            }
            bytes += entries.iter().map(|entry| Batch::entry_bytes(entry.bytes.len())).sum::<usize>();
            if bytes > 14 * bytes_max {
                let is_alone = prepared.moves.is_empty();
                prepared.left_behind = is_alone.then(|| Refusal::storage(format!("{position} is too large to move")));
                break;
            }
            prepared.moves.push(Move { outgoing, entries });
        }
        Ok(prepared)
    }
}
