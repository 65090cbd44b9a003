//! The sends, acknowledgements and permits of one read, gathered by topic.
//!
//! Each topic then gets one turn for all of its events, so that they share a commit.

use std::collections::HashMap;
use std::sync::Arc;

use cursor::{Position, PositionSet};
use foldhash::fast::RandomState as FastHash;

use super::session::error_fields;
use crate::model::ids::{LinkId, TopicId};
use crate::model::message::Publish;
use crate::model::refusal::Result;
use crate::model::transaction::TransactionId;
use crate::shard::{Driver, Link, Services, TopicHandle, Unflushed};
use crate::topic::Acknowledgement;
use crate::wire::commands;

const RESERVED_SENDS_MAX: usize = 64;

pub enum Event {
    Sends(Arc<Link>, Vec<Publish>),
    Flow(LinkId, u32),
    /// Of whole entries, with no receipt: what most acknowledgements are.
    PlainAcks(LinkId, Vec<Position>),
    Ack {
        link: Arc<Link>,
        parts: Result<Vec<Acknowledgement>>,
        transaction: Option<TransactionId>,
        request_id: Option<u64>,
    },
    Redeliver {
        link: LinkId,
        named: Option<PositionSet>,
        epoch: Option<u64>,
    },
}

#[derive(Default)]
pub struct Staging {
    turns: Vec<(Arc<TopicHandle>, Vec<Event>)>,
    /// Where each topic is in `turns`, once there are several.
    places: HashMap<TopicId, usize, FastHash>,
    /// How many sends a topic had in the last flush, on average.
    usual_sends: usize,
    sends: usize,
    /// The shards that have had sends since room was last waited for.
    sent_to: Vec<Arc<Services>>,
}

fn note_shard(shards: &mut Vec<Arc<Services>>, topic: &TopicHandle) {
    if !shards.iter().any(|shard| Arc::ptr_eq(shard, &topic.services)) {
        shards.push(topic.services.clone());
    }
}

impl Staging {
    fn events_of(&mut self, topic: &Arc<TopicHandle>) -> &mut Vec<Event> {
        let place = match self.turns.first() {
            Some((first, _)) if first.id != topic.id => *self.places.entry(topic.id).or_insert(self.turns.len()),
            _ => 0,
        };
        if place == self.turns.len() {
            self.turns.push((topic.clone(), Vec::new()));
        }
        &mut self.turns[place].1
    }

    pub fn add(&mut self, topic: &Arc<TopicHandle>, event: Event) {
        self.events_of(topic).push(event);
    }

    pub fn add_send(&mut self, topic: &Arc<TopicHandle>, link: &Arc<Link>, send: Publish) {
        note_shard(&mut self.sent_to, topic);
        self.sends += 1;
        let usual_sends = self.usual_sends;
        let events = self.events_of(topic);
        match events.last_mut() {
            Some(Event::Sends(last, sends)) if last.id == link.id => sends.push(send),
            _ => {
                let mut sends = Vec::with_capacity(if events.is_empty() { usual_sends + 1 } else { 1 });
                sends.push(send);
                events.push(Event::Sends(link.clone(), sends));
            }
        }
    }

    pub fn add_plain_acks(&mut self, topic: &Arc<TopicHandle>, link: LinkId, entries: impl Iterator<Item = Position>) {
        let events = self.events_of(topic);
        match events.last_mut() {
            Some(Event::PlainAcks(last, gathered)) if *last == link => gathered.extend(entries),
            _ => events.push(Event::PlainAcks(link, entries.collect())),
        }
    }

    /// Gives each topic its events.
    pub async fn flush(&mut self) {
        self.places.clear();
        self.usual_sends = (std::mem::take(&mut self.sends) / self.turns.len().max(1)).min(RESERVED_SENDS_MAX);
        let mut shards = Vec::new();
        if self.turns.len() > 1 {
            self.turns.iter().for_each(|(topic, _)| note_shard(&mut shards, topic));
        }
        // So that the sends to several topics share a write, and what those topics deliver shares one too.
        let (_gathering, mut unflushed) =
            (Vec::from_iter(shards.iter().map(|shard| shard.store.gather())), Unflushed::default());
        for (topic, events) in self.turns.drain(..) {
            topic.with_unflushed(&mut unflushed, |driver| run(driver, events)).await;
        }
    }

    /// Waits until the stores that have had sends can take more.
    pub async fn until_room(&mut self) {
        for shard in self.sent_to.drain(..) {
            // A store that has stopped confirms nothing more, and its clients are sent away.
            _ = shard.store.room().await;
        }
    }
}

fn run(driver: &mut Driver, events: Vec<Event>) {
    let mut receipts = Vec::new();
    for event in events {
        match event {
            Event::Sends(link, sends) => {
                for send in sends {
                    driver.publish(&link, send);
                }
            }
            Event::Flow(link, permits) => driver.apply(|topic, cx| topic.grant_permits(cx, link, permits)),
            Event::PlainAcks(link, entries) => {
                // It fails only for a consumer that has been closed, and nobody waits for an answer.
                _ = acknowledge(driver, link, [Acknowledgement::Entries(entries.into_iter().collect())]);
            }
            Event::Ack { link, parts, transaction, request_id } => {
                let (error, message) = error_fields(&parts.and_then(|parts| match transaction {
                    Some(id) => driver.apply(|topic, cx| topic.acknowledge_in_transaction(cx, link.id, id, &parts)),
                    None => acknowledge(driver, link.id, parts),
                }));
                if let Some(request_id) = request_id {
                    receipts
                        .push((commands::AckResponse { consumer_id: link.number, error, message, request_id }, link));
                }
            }
            Event::Redeliver { link, named, epoch } => {
                driver.apply(|topic, cx| topic.redeliver(cx, link, named, epoch))
            }
        }
    }
    // Last, so that one record of a cursor serves all of its receipts.
    for (receipt, link) in receipts {
        driver.apply(|topic, cx| topic.save_acknowledgements(cx, link.id));
        driver.reply(&link.peer, &receipt);
    }
}

fn acknowledge(driver: &mut Driver, link: LinkId, parts: impl IntoIterator<Item = Acknowledgement>) -> Result<()> {
    driver.apply(|topic, cx| parts.into_iter().try_for_each(|part| topic.acknowledge(cx, link, part)))
}
