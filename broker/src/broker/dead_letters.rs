//! Moving what has to leave a subscription: dead letters, and delayed messages that need a new id.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use ledger::ReadError;

use super::Broker;
use super::letter_format::{self, Death};
use crate::name::TopicName;
use crate::refusal::{Refusal, Result};
use crate::storage::RowExt;
use crate::topic::{Arrival, Origin, TopicHandle, TopicRecord};
use crate::wire::message::{Entry, Metadata};

pub(super) const ENTRIES_PER_COMMIT: usize = 512;

/// A topic that has received dead letters.
pub(super) struct LetterTopic {
    pub handle: Arc<TopicHandle>,
    pub is_exempt: bool,
}

/// Whether a topic inherits no TTL and no quota. Another tenant's letters cannot bring that about.
pub(super) fn is_exempt(name: &TopicName, record: &TopicRecord) -> bool {
    record.origins.iter().any(|origin| origin.topic.namespace.tenant == name.namespace.tenant)
}

/// The versions that one topic's schemas have on another, found as they are needed.
pub(super) struct SchemaCarrier<'a> {
    broker: &'a Broker,
    from: &'a TopicName,
    to: &'a TopicName,
    is_replay: bool,
    known: HashMap<Bytes, Option<Bytes>>,
}

impl<'a> SchemaCarrier<'a> {
    pub fn new(broker: &'a Broker, from: &'a TopicName, to: &'a TopicName, is_replay: bool) -> SchemaCarrier<'a> {
        SchemaCarrier { broker, from, to, is_replay, known: HashMap::new() }
    }

    pub fn carry(&mut self, metadata: &mut Metadata) -> Result<()> {
        let Some(version) = metadata.schema_version.take() else { return Ok(()) };
        if !self.known.contains_key(&version) {
            self.known.insert(version.clone(), self.broker.carry_schema(self.from, self.to, &version, self.is_replay)?);
        }
        metadata.schema_version = self.known[&version].clone();
        Ok(())
    }
}

impl Broker {
    /// The most that the entries of one transfer may take: with the one that crosses this line and
    /// the acknowledgements, they still fit one batch of the store.
    pub(super) fn transfer_bytes(&self) -> usize {
        self.store().batch_bytes_max() / 16
    }

    pub(super) fn list_letter_topic(&self, handle: &Arc<TopicHandle>) {
        let is_exempt = handle.peek(|topic| is_exempt(&handle.name, topic.record()));
        self.letter_topics.write().insert(handle.id, LetterTopic { handle: handle.clone(), is_exempt });
    }

    /// Notes that `handle` holds dead letters of `origin`, which changes what it inherits.
    pub fn note_origin(&self, handle: &Arc<TopicHandle>, origin: &Origin) -> Result<()> {
        if !handle.peek(|topic| topic.record().origins.contains(origin)) {
            let _structure = self.structure.lock();
            handle.with(|topic| topic.add_origin(origin))?;
            self.list_letter_topic(handle);
            self.refresh_policy(handle);
        }
        Ok(())
    }

    /// The existing subscription whose default dead-letter topic has this name, if there is one.
    pub fn origin_by_name(&self, name: &TopicName) -> Option<Origin> {
        let parent = name.parent();
        let stem = parent.local.strip_suffix("-DLQ").filter(|_| name.persistent)?;
        stem.match_indices('-').find_map(|(at, _)| {
            let (topic, subscription) = (TopicName { local: stem[..at].into(), ..parent.clone() }, &stem[at + 1..]);
            let handles = self.topic_or_partitions(&topic).ok()?;
            handles
                .iter()
                .any(|handle| handle.peek(|topic| topic.subscription_record(subscription).is_ok()))
                .then(|| Origin::new(&topic, subscription))
        })
    }

    /// Moves one commit's worth. The subscription asks again while it has more.
    pub(super) async fn move_outgoing(&self, source: &Arc<TopicHandle>, subscription: &str) -> Result<()> {
        let bytes_max = self.transfer_bytes();
        let Some((outgoing, policy)) =
            source.peek(|topic| topic.outgoing(subscription, ENTRIES_PER_COMMIT, bytes_max as u64))
        else {
            return Ok(());
        };
        let target = match policy.filter(|_| outgoing[0].death.is_some()) {
            Some(policy) => {
                let name = policy.target(&source.name, subscription)?;
                let target =
                    self.ensure_topic(&self.partitioned(&name).map_or_else(|| name.clone(), |_| name.partition(0)))?;
                self.note_origin(&target, &Origin::new(&source.name, subscription))?;
                target
            }
            None => source.clone(),
        };
        let rows: Vec<_> = outgoing.iter().map(|outgoing| outgoing.row.clone()).collect();
        let (payloads, time) = (self.store().read(&rows).await, self.services.clock.now().wall);
        let mut schemas = SchemaCarrier::new(self, &source.name, &target.name, false);
        let (mut moves, mut bytes, mut unreadable) = (Vec::new(), 0, Ok(()));
        for (outgoing, payload) in outgoing.into_iter().zip(payloads) {
            let entry = match payload {
                Ok(payload) => Entry::parse(payload).map_err(Refusal::storage)?,
                Err(ReadError::Released) => continue,
                Err(error) => {
                    unreadable = Err(Refusal::storage(format!("{} is unreadable: {error}", outgoing.row.at())));
                    continue;
                }
            };
            let mut arrivals = Vec::new();
            for (index, mut message) in self.open_messages(entry, outgoing.open.as_ref()) {
                match outgoing.death {
                    Some((reason, redelivery_count)) => {
                        let death = Death { topic: &source.name, subscription, reason, redelivery_count, time };
                        letter_format::make_letter(&mut message.metadata, &outgoing, index, &death);
                        schemas.carry(&mut message.metadata)?;
                    }
                    None => letter_format::renew(&mut message.metadata, subscription),
                }
                arrivals.push(Arrival::from(message));
            }
            bytes += arrivals.iter().map(|arrival| ledger::Batch::entry_bytes(arrival.bytes.len())).sum::<usize>();
            if bytes > 14 * bytes_max {
                unreadable = if moves.is_empty() {
                    Err(Refusal::storage(format!("{} is too large to move", outgoing.row.at())))
                } else {
                    Ok(())
                };
                break;
            }
            moves.push((outgoing, arrivals));
        }
        let moved = if target.id == source.id {
            source.with(|topic| topic.append_again(subscription, moves))
        } else {
            source.with_both(&target, |source, target| source.move_letters(subscription, target, moves))
        };
        self.sync().await.and(moved).and(unreadable)
    }
}
