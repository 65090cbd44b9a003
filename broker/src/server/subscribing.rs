//! Reading a request to subscribe.

use std::ops::RangeInclusive;

use cursor::Position;

use crate::model::ids::position_from;
use crate::model::name::{NAME_BYTES_MAX, check_properties};
use crate::model::refusal::{Refusal, Result};
use crate::model::subscription_type::SubscriptionType;
use crate::shard::operations::{self, Start};
use crate::shard::{Link, TopicHandle};
use crate::topic::{ConsumerRequest, SubscribeRequest};
use crate::wire::commands::{self, EARLIEST, MessageId};

/// The mode of a Key_Shared consumer that names its own slots.
const STICKY: i32 = 1;
/// The type of schema with which a consumer takes any.
const AUTO_CONSUME: i32 = 21;

/// What can be checked before a topic is created for the request.
pub fn check_sizes(command: &commands::Subscribe) -> Result<()> {
    check_properties(command.metadata.iter().chain(&command.properties).map(|pair| (&pair.key, &pair.value)))?;
    if command.consumer_name().len() > NAME_BYTES_MAX {
        return Err(Refusal::invalid(format!("a consumer name may have {NAME_BYTES_MAX} bytes")));
    }
    Ok(())
}

fn sticky_ranges(meta: &commands::KeySharedMeta) -> Result<Vec<RangeInclusive<u16>>> {
    let slots = |range: &commands::HashRange| {
        Some(u16::try_from(range.start).ok()?..=u16::try_from(range.end).ok()?).filter(|range| !range.is_empty())
    };
    let ranges: Option<Vec<_>> = meta.ranges.iter().map(slots).collect();
    ranges
        .filter(|ranges| !ranges.is_empty())
        .ok_or_else(|| Refusal::bad_ranges("a sticky consumer needs hash ranges within 0 to 65535"))
}

fn start_of(command: &commands::Subscribe, topic: &TopicHandle, is_durable: bool) -> Start {
    match &command.start {
        _ if command.rollback_seconds() > 0 => {
            Start::PublishedAt(topic.services.clock.now().wall.minus(command.rollback_seconds().saturating_mul(1000)))
        }
        Some(id) if !is_durable => Start::At(position_from(id.ledger, id.entry)),
        _ if command.initial_position() == EARLIEST => Start::At(Position::MIN),
        _ => Start::At(Position::MAX),
    }
}

pub async fn request_for(link: &Link, topic: &TopicHandle, command: commands::Subscribe) -> Result<SubscribeRequest> {
    let kind =
        SubscriptionType::from_wire(command.kind).ok_or_else(|| Refusal::invalid("unknown subscription type"))?;
    if command.replicate_state() {
        return Err(Refusal::unsupported("replicated subscriptions are not supported: Ebbline has no geo-replication"));
    }
    let (is_durable, key_shared) =
        (command.durable.unwrap_or(true) && topic.name.persistent, command.key_shared.as_ref());
    let consumer = ConsumerRequest {
        link: link.id,
        client: link.peer.client.clone(),
        number: link.number,
        name: command.consumer_name().into(),
        priority: command.priority(),
        metadata: commands::to_map(command.metadata.clone()),
        takes_any_schema: command.schema.as_ref().is_some_and(|schema| schema.kind == AUTO_CONSUME),
        reads_compacted: command.read_compacted(),
        ranges: key_shared.filter(|meta| meta.mode == STICKY).map(sticky_ranges).transpose()?,
        allows_out_of_order: key_shared.is_some_and(|meta| meta.allow_out_of_order()),
        epoch: command.epoch,
    };
    Ok(SubscribeRequest {
        start: operations::find(topic, start_of(&command, topic, is_durable)).await,
        named_start: command.start.as_ref().and_then(MessageId::position).filter(|_| !is_durable),
        subscription: command.subscription,
        properties: commands::to_map(command.properties),
        kind,
        is_durable,
        consumer,
    })
}
