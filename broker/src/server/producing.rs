//! A connection's producers.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use cursor::Position;
use tokio::time::{Duration, Instant};

use super::session::{Session, check_room};
use super::staging::Staging;
use crate::model::client::Library;
use crate::model::message::REPLICATOR_PREFIX;
use crate::model::name::{NAME_BYTES_MAX, check_properties};
use crate::model::records::{Action, Origin, Properties};
use crate::model::refusal::{Refusal, Result};
use crate::model::settings::Settings;
use crate::node::Place;
use crate::shard::{Driver, Link, TopicHandle, describe};
use crate::topic::{AccessMode, ProducerRequest};
use crate::wire::commands;
use crate::wire::frame::Malformed;
use crate::wire::message::{self, BadEntry, Metadata};

/// If a client is not back at its first dropped send by then, it has given those sends up, and is asked again.
const RESUME_TIME: Duration = Duration::from_secs(1);
/// By their numbers on the wire.
const ACCESS_MODES: [AccessMode; 4] =
    [AccessMode::Shared, AccessMode::Exclusive, AccessMode::WaitForExclusive, AccessMode::ExclusiveWithFencing];

struct Producer {
    link: Arc<Link>,
    topic: Arc<TopicHandle>,
    is_replicator: bool,
    /// The Go client's request to create a producer again can overtake sends to the closed one.
    /// Storing those would pass over the ones dropped before them, so nothing is taken until the
    /// client is back at this sequence id.
    resumes_at: Option<u64>,
}

#[derive(Default)]
pub struct Producers {
    by_number: BTreeMap<u64, Producer>,
    /// Those whose sends are being passed over: until when, and from which sequence id.
    passed_over: BTreeMap<u64, (Instant, u64)>,
}

fn request_for(
    link: &Link,
    command: &commands::Producer,
    schema_version: Bytes,
    origin: Option<Origin>,
) -> Result<ProducerRequest> {
    let mode = ACCESS_MODES
        .get(command.access_mode() as usize)
        .ok_or_else(|| Refusal::invalid("unknown producer access mode"))?;
    let name = match command.name() {
        "" => format!("ebbline-{:x}", link.id.0).into(),
        name if name.len() <= NAME_BYTES_MAX => name.into(),
        _ => return Err(Refusal::invalid(format!("a producer name may have {NAME_BYTES_MAX} bytes"))),
    };
    Ok(ProducerRequest {
        link: link.id,
        client: link.peer.client.clone(),
        number: link.number,
        request_id: command.request_id,
        name,
        mode: *mode,
        metadata: commands::to_map(command.metadata.clone()),
        epoch: command.epoch(),
        topic_epoch: command.topic_epoch,
        schema_version,
        letter_owner: origin.map(|origin| origin.owner()),
    })
}

/// `entry` is what followed the command, or its length if that was too much to keep. `metadata` is filled in.
fn check_send(settings: &Settings, entry: Result<Bytes, usize>, metadata: &mut Metadata) -> Result<Bytes> {
    let most = settings.message_bytes_max;
    let sent = entry
        .map_err(|length| Refusal::invalid(format!("the message has {length} bytes, and the broker takes {most}")))?;
    let refuse = |bad| if bad == BadEntry::Checksum { Refusal::checksum(bad) } else { Refusal::invalid(bad) };
    let bytes = message::checked(sent).map_err(refuse)?;
    metadata.read_from(&bytes).map_err(refuse)?;
    Ok(bytes)
}

impl Producers {
    /// Unless this fails, the topic answers the client.
    pub async fn create(&mut self, session: &Session, command: &commands::Producer) -> Result<()> {
        // A client that asks again under the same id has given up on its first request.
        let mut resumes_at = None;
        if let Some(old) = self.by_number.get(&command.producer_id) {
            old.topic.apply(|topic, _| topic.remove_producer(old.link.id)).await;
            resumes_at =
                old.link.first_dropped().or(old.resumes_at).filter(|_| session.peer.client.library == Library::Go);
        }
        check_room(&mut self.by_number, |producer| producer.link.is_closed(), "producers")?;
        check_properties(command.metadata.iter().map(|pair| (&pair.key, &pair.value)))?;
        let (node, name) = (&session.node, session.permitted_topic(&command.topic, &[Action::Produce])?);
        let initial_subscription = command.initial_subscription();
        let authorize = || match initial_subscription {
            "" => session.authorize_topic(&name, &[Action::Produce]),
            _ => session
                .authorize_topic(&name, &[Action::Produce])
                .and(session.authorize_subscription(&name, initial_subscription)),
        };
        authorize()?;
        node.policies.applied(&name).check_encryption(command.encrypted())?;
        let placed = node.topics.for_client(&name, true, Place::ThisNode).await?;
        let topic = node.router.topic_here(&placed).await?;
        let schema_version = node.schemas.admit_producer(&name, command.schema.as_ref()).await?;
        let origin = node.origins.of_default_topic(&name).await?;
        if let Some(origin) = &origin {
            node.origins.add(&placed, origin).await?;
        }

        let link = session.new_link(&topic, command.producer_id);
        let request = request_for(&link, command, schema_version, origin)?;
        let is_replicator = request.name.starts_with(REPLICATOR_PREFIX);
        let attach = |driver: &mut Driver| {
            // Again within the turn: a revocation closes only those who are attached.
            authorize()?;
            if !initial_subscription.is_empty() && driver.inspect().subscription_record(initial_subscription).is_err() {
                driver.apply(|topic, cx| {
                    topic.create_subscription(cx, initial_subscription, Position::MIN, Properties::new(), None)
                })?;
            }
            driver.add_producer(&link, request)
        };
        topic.with(attach).await?;
        self.by_number.insert(link.number, Producer { link, topic, is_replicator, resumes_at });
        Ok(())
    }

    pub fn attached(&self, number: u64) -> Option<(&Link, &TopicHandle)> {
        self.by_number.get(&number).map(|producer| (&*producer.link, &*producer.topic))
    }

    /// `joined` is what the coordinator has said, for a send in a transaction.
    pub fn send(
        &mut self,
        session: &Session,
        staging: &mut Staging,
        command: &commands::Send,
        entry: Result<Bytes, usize>,
        joined: Result<()>,
    ) -> Result<(), Malformed> {
        let producer =
            self.by_number.get_mut(&command.producer_id).ok_or_else(|| Malformed("a SEND names no producer".into()))?;
        if let Some(resumes_at) = producer.resumes_at.filter(|_| !producer.link.is_closed()) {
            if command.sequence_id > resumes_at {
                self.passed_over
                    .entry(command.producer_id)
                    .or_insert((Instant::now() + RESUME_TIME, command.sequence_id));
                return Ok(());
            }
            producer.resumes_at = None;
            self.passed_over.remove(&command.producer_id);
        }
        let mut metadata = Metadata::default();
        // After any other error a client would send it again.
        let checked =
            joined.map_err(Refusal::invalid).and_then(|()| check_send(session.node.settings(), entry, &mut metadata));
        let send = describe::send(command, checked, &metadata, producer.is_replicator);
        staging.add_send(&producer.topic, &producer.link, send);
        Ok(())
    }

    /// When [`Producers::end_waiting_for_resends`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.passed_over.values().map(|(until, _)| *until).min()
    }

    /// Closes the producers that have not resumed in time, so that they send again what they have.
    pub async fn end_waiting_for_resends(&mut self) {
        let overdue: Vec<_> = self.passed_over.extract_if(.., |_, (until, _)| *until <= Instant::now()).collect();
        for (number, (_, sequence_id)) in overdue {
            if let Some(Producer { link, topic, .. }) = self.by_number.get(&number) {
                link.note_dropped(sequence_id);
                topic.apply(|topic, _| topic.close_producer(link.id, sequence_id)).await;
            }
        }
    }

    pub async fn close(&mut self, session: &Session, command: &commands::CloseProducer) {
        let request_id = command.request_id;
        let Some(Producer { link, topic, .. }) = self.by_number.remove(&command.producer_id) else {
            return session.succeed(request_id);
        };
        let close = |driver: &mut Driver| {
            driver.apply(|topic, _| topic.remove_producer(link.id));
            driver.reply(&link.peer, &commands::Success { request_id });
        };
        topic.with(close).await;
    }

    pub async fn remove_all(self) {
        for Producer { link, topic, .. } in self.by_number.into_values() {
            topic.apply(|topic, _| topic.remove_producer(link.id)).await;
        }
    }
}
