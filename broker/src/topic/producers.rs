//! Who may publish: names, access modes, and producers that wait for their turn.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::dedup::REPLICATOR_PREFIX;
use super::meter::Meter;
use super::publish::HeldSend;
use super::quota::Verdict;
use super::{Origin, Topic};
use crate::budget::Share;
use crate::clock::Deadline;
use crate::name::NAME_BYTES_MAX;
use crate::peer::Link;
use crate::policy::limit;
use crate::refusal::{Refusal, Result};
use crate::wire::commands::{self, NO_REQUEST};

pub(super) const OWED_REFUSALS_MAX: usize = 1000;
/// How long a producer has to answer a ping before another may have its name.
const PONG_MS: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub(super) enum AccessMode {
    Shared,
    Exclusive,
    WaitForExclusive,
    ExclusiveWithFencing,
}

pub struct ProducerRequest {
    pub link: Arc<Link>,
    pub command: commands::Producer,
    pub schema_version: Bytes,
    /// The subscription whose default dead-letter topic this is, if any.
    pub origin: Option<Origin>,
}

pub(super) struct Producer {
    pub link: Arc<Link>,
    pub name: Arc<str>,
    pub mode: AccessMode,
    pub metadata: BTreeMap<String, String>,
    pub since: u64,
    pub meter: Meter,
    /// Sends that wait for the backlog to shrink.
    pub held: VecDeque<HeldSend>,
    pub held_bytes: Share,
    /// Whose dead letters it publishes; 0 for nobody's.
    pub letter_owner: u64,
    request_id: u64,
    /// How often the client has reconnected it.
    epoch: u64,
    topic_epoch: Option<u64>,
    schema_version: Bytes,
}

/// A producer that wants the name of a connected one. That may be its own earlier self, on a
/// connection that is dead without anyone knowing yet, so the holder of the name is pinged.
struct Challenger {
    producer: Producer,
    holder: Arc<Link>,
    pongs_before: u64,
    /// On the steady clock.
    until: u64,
}

#[derive(Default)]
pub(super) struct Producers {
    pub connected: BTreeMap<u64, Producer>,
    challengers: Vec<Challenger>,
    /// Told that they are not ready: they wait for the topic, or for room in its backlog.
    waiting: VecDeque<Producer>,
    pub any_held: bool,
    /// Producers that were closed to refuse a send, and have yet to hear why.
    pub owed_refusals: VecDeque<(Arc<str>, Refusal)>,
}

impl Producer {
    fn is_replicator(&self) -> bool {
        self.name.starts_with(REPLICATOR_PREFIX)
    }
}

impl Producers {
    fn has_exclusive(&self) -> bool {
        self.connected.values().next().is_some_and(|producer| producer.mode != AccessMode::Shared)
    }

    fn named(&self, name: &str) -> Option<&Producer> {
        self.connected.values().find(|producer| *producer.name == *name)
    }

    /// Those that a limit on producers counts: as in Pulsar, all but replicators.
    fn count_of_users(&self) -> u64 {
        self.connected.values().chain(&self.waiting).filter(|producer| !producer.is_replicator()).count() as u64
    }

    fn count_from(&self, host: &str) -> usize {
        self.connected.values().chain(&self.waiting).filter(|producer| producer.link.peer.host() == host).count()
    }

    pub fn len(&self) -> usize {
        self.connected.len() + self.waiting.len()
    }
}

impl Topic {
    /// Unless this fails, the topic answers the client.
    pub fn add_producer(&mut self, request: ProducerRequest) -> Result<()> {
        self.check_exists()?;
        if self.record.terminated {
            return Err(Refusal::terminated(format!("{} is terminated", self.name)));
        }
        let producer = self.new_producer(request)?;
        let owed = &mut self.producers.owed_refusals;
        if let Some((_, refusal)) =
            owed.iter().position(|(name, _)| *name == producer.name).and_then(|index| owed.remove(index))
        {
            return Err(refusal);
        }
        // The client will put its schema's version on messages, so a crash must not give that out again.
        self.pipeline.writer.depend_on(self.content.services.catalogue.last_change());
        let holder = self.producers.named(&producer.name).map(|holder| holder.link.clone());
        match holder.filter(|holder| !Arc::ptr_eq(&holder.peer, &producer.link.peer)) {
            Some(holder) if producer.mode != AccessMode::ExclusiveWithFencing => {
                let (pongs_before, until) = (holder.peer.ping(&self.content.waker), self.content.now.steady + PONG_MS);
                self.producers.challengers.push(Challenger { producer, holder, pongs_before, until });
            }
            _ => self.admit_producer(producer),
        }
        Ok(())
    }

    /// Decides on each challenger whose holder has answered, has gone, or has run out of time.
    fn settle_challenges(&mut self, deadline: &mut Deadline) {
        for challenger in std::mem::take(&mut self.producers.challengers) {
            let is_decided = challenger.holder.is_closed() || challenger.holder.peer.pongs() > challenger.pongs_before;
            if !is_decided && self.content.now.steady < challenger.until {
                deadline.at_steady(self.content.now, challenger.until);
                self.producers.challengers.push(challenger);
                continue;
            }
            if !is_decided {
                self.close_producer(challenger.holder.key);
            }
            self.admit_producer(challenger.producer);
        }
    }

    /// Connects a producer, lets it wait or refuses it, and tells it which.
    fn admit_producer(&mut self, producer: Producer) {
        match self.must_wait(&producer) {
            Ok(false) => self.connect_producer(producer),
            Ok(true) => {
                self.confirm_producer(&producer, false);
                self.producers.waiting.push_back(producer);
            }
            Err(refusal) => self.refuse_producer(&producer, &refusal),
        }
    }

    fn name_in_use(&self, producer: &Producer) -> Refusal {
        Refusal::producer_busy(format!("a producer named {:?} is already connected to {}", producer.name, self.name))
    }

    fn must_wait(&mut self, producer: &Producer) -> Result<bool> {
        let must_wait_for_room = match self.quota_verdict(false) {
            Verdict::Refuse(refusal) => return Err(refusal),
            // One that comes back would send again, at once, what was just too much to hold.
            Verdict::Hold(_) => producer.epoch > 0 && producer.mode == AccessMode::Shared,
            Verdict::Accept => false,
        };
        if producer.mode == AccessMode::Shared && self.producers.named(&producer.name).is_some() {
            return Err(self.name_in_use(producer));
        }
        if let Some(most) = limit(self.content.policy.policies.producers_per_topic)
            && !producer.is_replicator()
            && self.producers.count_of_users() >= most
        {
            return Err(Refusal::producer_busy(format!("{} has reached its limit of {most} producers", self.name)));
        }
        if let Some(most) = self.content.services.settings.restrictions.producers_per_host
            && !producer.is_replicator()
            && self.producers.count_from(producer.link.peer.host()) >= most
        {
            return Err(Refusal::producer_busy(format!("{} takes {most} producers from one address", self.name)));
        }
        let has_others = !self.producers.connected.is_empty();
        match producer.mode {
            AccessMode::Shared if self.producers.has_exclusive() => {
                return Err(Refusal::producer_busy(format!("{} has an exclusive producer", self.name)));
            }
            AccessMode::Shared => {}
            _ if self.is_fenced(producer) => {
                return Err(self.taken_over());
            }
            AccessMode::Exclusive if has_others => {
                return Err(Refusal::fenced(format!("{} already has a producer", self.name)));
            }
            AccessMode::ExclusiveWithFencing => {
                self.close_producers(&self.taken_over());
            }
            _ => {}
        }
        Ok(must_wait_for_room || (producer.mode == AccessMode::WaitForExclusive && has_others))
    }

    fn new_producer(&mut self, request: ProducerRequest) -> Result<Producer> {
        let ProducerRequest { link, command, schema_version, origin } = request;
        let modes =
            [AccessMode::Shared, AccessMode::Exclusive, AccessMode::WaitForExclusive, AccessMode::ExclusiveWithFencing];
        let mode = *modes
            .get(command.access_mode() as usize)
            .ok_or_else(|| Refusal::invalid("unknown producer access mode"))?;
        if command.name().len() > NAME_BYTES_MAX {
            return Err(Refusal::invalid(format!("a producer name may have {NAME_BYTES_MAX} bytes")));
        }
        let name = Some(command.name())
            .filter(|name| !name.is_empty())
            .map_or_else(|| format!("ebbline-{:x}", link.key).into(), Arc::from);
        Ok(Producer {
            letter_owner: origin.map_or(0, |origin| origin.owner()),
            since: self.content.now.wall,
            meter: Meter::default(),
            held: VecDeque::new(),
            held_bytes: self.content.services.held_sends.share(),
            request_id: command.request_id,
            epoch: command.epoch(),
            topic_epoch: command.topic_epoch,
            metadata: commands::to_map(command.metadata),
            link,
            name,
            mode,
            schema_version,
        })
    }

    fn taken_over(&self) -> Refusal {
        Refusal::fenced(format!("another producer has taken over {}", self.name))
    }

    fn is_fenced(&self, producer: &Producer) -> bool {
        producer.topic_epoch.is_some() && producer.topic_epoch < self.record.epoch
    }

    fn connect_producer(&mut self, producer: Producer) {
        if producer.mode != AccessMode::Shared
            && (producer.topic_epoch.is_none() || producer.topic_epoch != self.record.epoch)
        {
            self.record.epoch = Some(self.record.epoch.map_or(0, |epoch| epoch + 1));
            self.save_record();
        }
        self.confirm_producer(&producer, true);
        self.producers.connected.insert(producer.link.key, producer);
    }

    fn confirm_producer(&mut self, producer: &Producer, ready: bool) {
        let deduplicates = self.content.policy.policies.deduplication == Some(true);
        let success = commands::ProducerSuccess {
            request_id: producer.request_id,
            name: producer.name.to_string(),
            last_sequence_id: if deduplicates { self.dedup.last_sequence_id(&producer.name) } else { -1 },
            schema_version: producer.schema_version.clone(),
            topic_epoch: self.record.epoch.filter(|_| ready && producer.mode != AccessMode::Shared),
            ready,
        };
        self.pipeline.reply(&producer.link.peer, &success);
    }

    /// Lets in whoever can stop waiting, after the sends that were held before them.
    pub(super) fn resume_producers(&mut self, deadline: &mut Deadline) {
        self.settle_challenges(deadline);
        self.resume_held_sends();
        for _ in 0..self.producers.waiting.len() {
            let Some(producer) = self.producers.waiting.pop_front() else { return };
            let may_connect = match producer.mode {
                AccessMode::Shared => {
                    !self.producers.has_exclusive() && !matches!(self.quota_verdict(false), Verdict::Hold(_))
                }
                _ => self.producers.connected.is_empty(),
            };
            if !may_connect {
                self.producers.waiting.push_back(producer);
            } else if producer.mode != AccessMode::Shared && self.is_fenced(&producer) {
                self.refuse_producer(&producer, &self.taken_over());
            } else if self.producers.named(&producer.name).is_some() {
                self.refuse_producer(&producer, &self.name_in_use(&producer));
            } else {
                self.connect_producer(producer);
            }
        }
    }

    fn refuse_producer(&mut self, producer: &Producer, refusal: &Refusal) {
        producer.link.close();
        self.pipeline.reply(&producer.link.peer, &refusal.to_error(producer.request_id));
    }

    /// Forgets a producer and its held sends.
    pub fn remove_producer(&mut self, key: u64) -> Option<Arc<Link>> {
        self.producers.waiting.retain(|producer| producer.link.key != key);
        self.producers.challengers.retain(|challenger| challenger.producer.link.key != key);
        let Producer { link, held, .. } = self.producers.connected.remove(&key)?;
        held.front().into_iter().for_each(|send| _ = link.first_dropped.set(send.command.sequence_id));
        link.close();
        Some(link)
    }

    /// Answers a client's close, after the receipts that it is still owed.
    pub fn producer_closes(&mut self, link: &Link, request_id: u64) {
        self.remove_producer(link.key);
        self.pipeline.reply(&link.peer, &commands::Success { request_id });
    }

    /// Makes the client create the producer anew and send again what is unconfirmed.
    pub fn close_producer(&mut self, key: u64) {
        if let Some(link) = self.remove_producer(key) {
            self.pipeline.reply(&link.peer, &commands::CloseProducer { producer_id: link.id, request_id: NO_REQUEST });
        }
    }

    /// Those that only wait are given `refusal`.
    pub(super) fn close_producers(&mut self, refusal: &Refusal) {
        self.producers
            .connected
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|key| self.close_producer(key));
        let challengers = std::mem::take(&mut self.producers.challengers).into_iter().map(|each| each.producer);
        for producer in std::mem::take(&mut self.producers.waiting).into_iter().chain(challengers) {
            self.refuse_producer(&producer, refusal);
        }
    }
}
