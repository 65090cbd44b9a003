//! A topic's producers and consumers as connections know them, and the commands that they are sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use cursor::Position;

use super::peer::{Link, Unflushed};
use super::wakeup::{Completion, Wakeup};
use crate::model::client::Library;
use crate::model::ids::LinkId;
use crate::model::message::SendId;
use crate::model::name::TopicName;
use crate::model::refusal::{Refusal, ServerError};
use crate::topic::{Delivery, Reply, Signal};
use crate::wire::commands::{self, MessageId, NO_REQUEST};
use crate::wire::frame;
use crate::wire::outbox::EntrySource;

pub fn error(refusal: &Refusal, request_id: u64) -> commands::Error {
    commands::Error { request_id, error: refusal.code as i32, message: refusal.reason.clone() }
}

pub fn receipt(link: &Link, id: SendId, position: Option<Position>) -> commands::SendReceipt {
    commands::SendReceipt {
        producer_id: link.number,
        sequence_id: id.sequence_id,
        id: position.map_or_else(MessageId::none, MessageId::from),
        highest_sequence_id: id.highest_sequence_id,
    }
}

fn send_error(topic: &TopicName, link: &Link, id: SendId, refusal: Refusal) -> commands::SendError {
    // The C++ client, and so Python's, gives up a message only for a checksum error; after any other it
    // sends it again for ever. It finds a batch by its first sequence id, and the others by its last.
    let (code, sequence_id) = match link.peer.client.library {
        Library::Cpp => (ServerError::Checksum, id.sequence_id),
        _ => {
            (refusal.code, (id.sequence_id as i64).max(id.highest_sequence_id.map_or(i64::MIN, |id| id as i64)) as u64)
        }
    };
    if code != refusal.code {
        tracing::warn!(topic = ?topic.to_string(), "a send was refused, which its client reports as a checksum error: {refusal}");
    }
    commands::SendError { producer_id: link.number, sequence_id, error: code as i32, message: refusal.reason }
}

pub fn encode_reply(topic: &TopicName, link: &Link, reply: Reply) -> Bytes {
    match reply {
        Reply::Producer { request_id, name, last_sequence_id, schema_version, topic_epoch, is_ready } => {
            let name = name.to_string();
            frame::encode(&commands::ProducerSuccess {
                request_id,
                name,
                last_sequence_id,
                schema_version,
                topic_epoch,
                ready: is_ready,
            })
        }
        Reply::ProducerRefused { request_id, refusal } => frame::encode(&error(&refusal, request_id)),
        Reply::Receipt(id, position) => frame::encode(&receipt(link, id, position)),
        Reply::SendRefused(id, refusal) => frame::encode(&send_error(topic, link, id, refusal)),
        Reply::ProducerClosed => {
            frame::encode(&commands::CloseProducer { producer_id: link.number, request_id: NO_REQUEST })
        }
        Reply::ConsumerClosed => {
            frame::encode(&commands::CloseConsumer { consumer_id: link.number, request_id: NO_REQUEST })
        }
    }
}

pub struct Links {
    attached: BTreeMap<LinkId, Arc<Link>>,
    /// These may still be named by the effects that follow their detaching.
    leaving: Vec<LinkId>,
    partition: Option<i32>,
    /// `None` on a topic that stores nothing.
    source: Option<Arc<dyn EntrySource>>,
}

impl Links {
    pub fn new(topic: &TopicName, source: Arc<dyn EntrySource>) -> Links {
        let partition = topic.partition_index().map(|index| index as i32);
        Links { attached: BTreeMap::new(), leaving: Vec::new(), partition, source: topic.persistent.then_some(source) }
    }

    pub fn len(&self) -> usize {
        self.attached.len()
    }

    /// # Panics
    /// If the topic names one that it has never been given, or has let go of.
    pub fn get(&self, link: LinkId) -> &Arc<Link> {
        &self.attached[&link]
    }

    pub fn attach(&mut self, link: &Arc<Link>) {
        self.attached.insert(link.id, link.clone());
    }

    pub fn detach(&mut self, id: LinkId, first_dropped: Option<u64>) {
        let Some(link) = self.attached.get(&id) else { return };
        if let Some(sequence_id) = first_dropped {
            link.note_dropped(sequence_id);
        }
        link.close();
        self.leaving.push(id);
    }

    pub fn forget_detached(&mut self) {
        for id in self.leaving.drain(..) {
            self.attached.remove(&id);
        }
    }

    pub fn signal(&self, id: LinkId, signal: Signal, wakeup: &Arc<Wakeup>) {
        let Link { peer, number: consumer_id, .. } = &**self.get(id);
        let consumer_id = *consumer_id;
        match signal {
            Signal::Ping => peer.ping(wakeup.waker_for(id, Completion::Pong)),
            // These two drop the connection when told.
            Signal::EndOfTopic if matches!(peer.client.library, Library::Cpp | Library::Go) => {}
            Signal::EndOfTopic => peer.outbox.send(&commands::ReachedEndOfTopic { consumer_id }),
            Signal::IsActive(active) => peer.outbox.send(&commands::ActiveConsumerChange { consumer_id, active }),
        }
    }

    pub fn deliver(&self, delivery: Delivery, unflushed: &mut Unflushed) {
        let Delivery { consumer, position, payload, redelivery_count, open, epoch, .. } = delivery;
        let link = self.get(consumer);
        let command = commands::Message {
            consumer_id: link.number,
            id: MessageId { partition: self.partition, ..position.into() },
            ack_set: open.map(|open| open.words().to_vec()).unwrap_or_default(),
            redelivery_count,
            epoch,
        };
        let stored_at = self.source.as_ref().map(|source| (source, position));
        unflushed.note(&link.peer, link.peer.outbox.put(&command, &payload, stored_at));
    }
}
