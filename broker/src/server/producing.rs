//! A connection's producers.

use std::sync::Arc;

use bytes::Bytes;
use cursor::Position;
use tokio::time::{Duration, Instant};

use super::connection::{Connection, check_room, touch};
use crate::broker::Action;
use crate::name::check_properties;
use crate::peer::Link;
use crate::refusal::{Refusal, Result};
use crate::topic::{ProducerRequest, Sent, Start, TopicHandle};
use crate::wire::commands;
use crate::wire::frame::Malformed;
use crate::wire::message::{self, BadEntry, Entry};

pub(super) struct Producing {
    link: Arc<Link>,
    topic: Arc<TopicHandle>,
    /// The Go client's request to create a producer again can overtake sends to the closed one.
    /// Storing those would pass over the ones dropped before them, so nothing is taken until the
    /// client is back at this sequence id.
    resumes_at: Option<u64>,
}

/// If the client is not back there by then, it has given those sends up, and is asked again.
const RESUME_TIME: Duration = Duration::from_secs(1);

fn encryption_required() -> Refusal {
    Refusal::precondition("this broker takes only encrypted messages")
}

impl Connection {
    pub(super) fn create_producer(&mut self, command: commands::Producer) {
        let request_id = command.request_id;
        let outcome = self.try_create_producer(command);
        self.answer(request_id, outcome);
    }

    fn try_create_producer(&mut self, command: commands::Producer) -> Result<()> {
        // A client that asks again under the same id has given up on its first request.
        let resumes_at = self.producers.get(&command.producer_id).and_then(|old| {
            old.topic.with(|topic| topic.remove_producer(old.link.key));
            old.link.first_dropped.get().copied().or(old.resumes_at).filter(|_| self.peer.is_go())
        });
        check_room(&mut self.producers, |producing| producing.link.is_closed(), "producers")?;
        check_properties(command.metadata.iter().map(|pair| (&pair.key, &pair.value)))?;
        let (broker, name) = (&self.broker, self.permitted_topic(&command.topic, &[Action::Produce])?);
        if !command.initial_subscription().is_empty() {
            broker.authorize(&self.identity, &name.namespace, &[Action::Consume])?;
        }
        if broker.services.settings.restrictions.encryption_required && !command.encrypted() {
            return Err(encryption_required());
        }
        let topic = broker.topic_for_client(&name, true)?;
        let schema_version = broker.producer_schema(&name, command.schema.as_ref())?;
        let origin = broker.origin_by_name(&name);
        origin.iter().try_for_each(|origin| broker.note_origin(&topic, origin))?;
        let link = Link::new(&self.peer, command.producer_id, broker.services.new_id());
        topic.with(|topic| {
            // Again under the lock: a revocation closes only those who are attached.
            broker.authorize(&self.identity, &name.namespace, &[Action::Produce])?;
            let initial = command.initial_subscription();
            if !initial.is_empty() && topic.subscription_record(initial).is_err() {
                topic.create_subscription(initial, Start::At(Position::MIN), Default::default(), None)?;
            }
            topic.add_producer(ProducerRequest { link: link.clone(), command, schema_version, origin })
        })?;
        self.producers.insert(link.id, Producing { link, topic, resumes_at });
        Ok(())
    }

    /// `entry` is what followed the command, or its length if that was too much to keep.
    pub(super) fn send(&mut self, command: &commands::Send, entry: Result<Bytes, usize>) -> Result<(), Malformed> {
        let parsed = self.check_send(command, entry);
        let producing =
            self.producers.get_mut(&command.producer_id).ok_or_else(|| Malformed("a SEND names no producer".into()))?;
        // Sends still on their way to a producer that the broker closed will be sent again.
        if producing.link.is_closed() {
            _ = producing.link.first_dropped.set(command.sequence_id);
            return Ok(());
        }
        if producing.resumes_at.is_some_and(|resumes_at| command.sequence_id > resumes_at) {
            self.passed_over.entry(command.producer_id).or_insert((Instant::now() + RESUME_TIME, command.sequence_id));
            return Ok(());
        }
        if producing.resumes_at.take().is_some() {
            self.passed_over.remove(&command.producer_id);
        }
        let entry = parsed.as_ref().map(|(bytes, entry)| (bytes.clone(), &entry.metadata)).map_err(Refusal::clone);
        producing.topic.stage(|topic| topic.publish(producing.link.key, Sent { command, entry }));
        if producing.link.is_closed() {
            _ = producing.link.first_dropped.set(command.sequence_id);
        }
        touch(&mut self.touched, &producing.topic);
        self.has_sent = true;
        Ok(())
    }

    /// Closes the producers that have not resumed in time, so that they send again what they have.
    pub(super) fn end_waiting_for_resends(&mut self) {
        for (id, (_, sequence_id)) in self.passed_over.extract_if(.., |_, (until, _)| *until <= Instant::now()) {
            if let Some(Producing { link, topic, .. }) = self.producers.get(&id) {
                _ = link.first_dropped.set(sequence_id);
                topic.with(|topic| topic.close_producer(link.key));
            }
        }
    }

    fn check_send(&self, command: &commands::Send, entry: Result<Bytes, usize>) -> Result<(Bytes, Entry)> {
        let most = self.broker.services.settings.message_bytes_max;
        let sent = entry.map_err(|length| {
            Refusal::invalid(format!("the message has {length} bytes, and the broker takes {most}"))
        })?;
        if command.transaction_low() != 0 || command.transaction_high() != 0 {
            return Err(Refusal::unsupported("transactions are not supported by Ebbline"));
        }
        let parsed = message::checked(sent).and_then(|bytes| Ok((bytes.clone(), Entry::parse(bytes)?)));
        let (bytes, entry) = parsed
            .map_err(|bad| if bad == BadEntry::Checksum { Refusal::checksum(bad) } else { Refusal::invalid(bad) })?;
        if self.broker.services.settings.restrictions.encryption_required && entry.metadata.encryption_keys.is_empty() {
            return Err(encryption_required());
        }
        Ok((bytes, entry))
    }

    pub(super) fn close_producer(&mut self, command: &commands::CloseProducer) {
        match self.producers.remove(&command.producer_id) {
            Some(Producing { link, topic, .. }) => topic.with(|topic| topic.producer_closes(&link, command.request_id)),
            None => self.peer.outbox.send(&commands::Success { request_id: command.request_id }),
        }
    }

    pub(super) fn drop_producers(&mut self) {
        for Producing { link, topic, .. } in std::mem::take(&mut self.producers).into_values() {
            topic.with(|topic| topic.remove_producer(link.key));
        }
    }
}
