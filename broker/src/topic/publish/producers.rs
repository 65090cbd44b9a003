//! Who may publish: names, access modes, and producers that wait for their turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::producer::{AccessMode, Producer, cost_of_holding};
use crate::model::ids::LinkId;
use crate::model::message::Publish;
use crate::model::policy::limit;
use crate::model::refusal::{Refusal, Result};
use crate::model::time::Steady;
use crate::topic::effect::{Effect, Effects, Reply, Signal};
use crate::topic::policy::deduplication::Deduplication;
use crate::topic::policy::quota::Verdict;
use crate::topic::view::View;

const OWED_REFUSALS_MAX: usize = 1000;
/// How long a producer has to answer a ping before another may have its name.
const PONG_MS: u64 = 5000;
/// The most that one producer may have waiting for a backlog to shrink.
const HELD_BYTES_PER_PRODUCER: u64 = 16 << 20;

/// A producer that wants the name of a connected one. That may be its own earlier self, on a
/// connection that is dead without anyone knowing yet, so the holder of the name is pinged.
struct Challenger {
    producer: Producer,
    holder: LinkId,
    has_holder_answered: bool,
    until: Steady,
}

/// What letting a producer in depends on.
pub struct Admission<'a> {
    pub view: &'a View<'a>,
    pub quota: &'a Verdict,
    pub deduplication: &'a Deduplication,
}

#[derive(Default)]
pub struct Producers {
    connected: BTreeMap<LinkId, Producer>,
    by_name: BTreeMap<Arc<str>, LinkId>,
    challengers: Vec<Challenger>,
    /// Told that they are not ready: they wait for the topic, or for room in its backlog.
    waiting: VecDeque<Producer>,
    /// Those that have held sends, and what all of those take.
    holding: BTreeSet<LinkId>,
    held_bytes: u64,
    last_resumed: LinkId,
    /// Producers that were closed to refuse a send, and have yet to hear why.
    owed_refusals: VecDeque<(Arc<str>, Refusal)>,
    /// Rises with each new exclusive producer. It is stored.
    epoch: Option<u64>,
}

fn taken_over(view: &View) -> Refusal {
    Refusal::fenced(format!("another producer has taken over {}", view.name))
}

fn name_in_use(view: &View, producer: &Producer) -> Refusal {
    Refusal::producer_busy(format!("a producer named {:?} is already connected to {}", producer.info.name, view.name))
}

fn refuse(producer: &Producer, refusal: Refusal, effects: &mut Effects) {
    let (link, request_id) = (producer.info.link, producer.info.request_id);
    effects.push(Effect::Reply(link, Reply::ProducerRefused { request_id, refusal }));
    effects.push(Effect::Detach { link, first_dropped: None });
}

impl Producers {
    pub fn in_epoch(epoch: Option<u64>) -> Producers {
        Producers { epoch, ..Producers::default() }
    }

    pub fn epoch(&self) -> Option<u64> {
        self.epoch
    }

    pub fn connected(&self) -> impl ExactSizeIterator<Item = &Producer> {
        self.connected.values()
    }

    pub fn challenger_count(&self) -> usize {
        self.challengers.len()
    }

    pub fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    pub fn get_mut(&mut self, link: LinkId) -> Option<&mut Producer> {
        self.connected.get_mut(&link)
    }

    pub fn is_anyone_waiting(&self) -> bool {
        !(self.challengers.is_empty() && self.waiting.is_empty() && self.holding.is_empty())
    }

    pub fn next_deadline(&self) -> Option<Steady> {
        self.challengers.iter().map(|challenger| challenger.until).min()
    }

    fn admitted(&self) -> impl Iterator<Item = &Producer> {
        self.connected.values().chain(&self.waiting)
    }

    fn has_exclusive(&self) -> bool {
        self.connected.values().next().is_some_and(Producer::is_exclusive)
    }

    fn is_fenced(&self, producer: &Producer) -> bool {
        producer.is_exclusive() && producer.info.topic_epoch.is_some() && producer.info.topic_epoch < self.epoch
    }

    /// It is answered by an effect, now or later.
    pub fn add(&mut self, admission: &Admission, producer: Producer, effects: &mut Effects) {
        let owed = self.owed_refusals.iter().position(|(name, _)| *name == producer.info.name);
        if let Some((_, refusal)) = owed.and_then(|index| self.owed_refusals.remove(index)) {
            return refuse(&producer, refusal, effects);
        }
        match self.by_name.get(&producer.info.name) {
            Some(&holder)
                if producer.info.mode != AccessMode::ExclusiveWithFencing
                    && !Arc::ptr_eq(&self.connected[&holder].info.client, &producer.info.client) =>
            {
                effects.push(Effect::Signal(holder, Signal::Ping));
                let until = admission.view.now.steady + PONG_MS;
                self.challengers.push(Challenger { producer, holder, has_holder_answered: false, until });
            }
            _ => self.admit(admission, producer, effects),
        }
    }

    pub fn note_pong(&mut self, holder: LinkId) {
        for challenger in self.challengers.iter_mut().filter(|challenger| challenger.holder == holder) {
            challenger.has_holder_answered = true;
        }
    }

    /// Decides on each challenger whose holder has answered, has gone, or has run out of time.
    pub fn settle_challenges(&mut self, admission: &Admission, effects: &mut Effects) {
        for challenger in std::mem::take(&mut self.challengers) {
            let is_silent = !challenger.has_holder_answered && self.connected.contains_key(&challenger.holder);
            if is_silent && admission.view.now.steady < challenger.until {
                self.challengers.push(challenger);
                continue;
            }
            if is_silent {
                self.close(challenger.holder, None, effects);
            }
            self.admit(admission, challenger.producer, effects);
        }
    }

    /// Connects a producer, lets it wait or refuses it, and tells it which.
    fn admit(&mut self, admission: &Admission, producer: Producer, effects: &mut Effects) {
        if let Err(refusal) = self.check(admission, &producer) {
            return refuse(&producer, refusal, effects);
        }
        let must_wait = match producer.info.mode {
            // One that comes back would send again, at once, what was just too much to hold.
            AccessMode::Shared => producer.info.epoch > 0 && matches!(admission.quota, Verdict::Hold(_)),
            AccessMode::Exclusive => false,
            AccessMode::WaitForExclusive => !self.connected.is_empty(),
            AccessMode::ExclusiveWithFencing => {
                self.close_all(&taken_over(admission.view), effects);
                false
            }
        };
        if must_wait {
            self.answer(admission, &producer, false, effects);
            self.waiting.push_back(producer);
        } else {
            self.connect(admission, producer, effects);
        }
    }

    fn check(&self, Admission { view, quota, .. }: &Admission, producer: &Producer) -> Result<()> {
        let (name, host) = (&view.name, producer.info.client.host());
        if let Verdict::Refuse(refusal) = quota {
            return Err(refusal.clone());
        }
        if !producer.is_exclusive() && self.by_name.contains_key(&producer.info.name) {
            return Err(name_in_use(view, producer));
        }
        // As in Pulsar, replicators do not count.
        if let Some(most) = limit(view.policies().producers_per_topic).filter(|_| !producer.is_replicator())
            && self.admitted().filter(|other| !other.is_replicator()).count() as u64 >= most
        {
            return Err(Refusal::producer_busy(format!("{name} has reached its limit of {most} producers")));
        }
        if let Some(most) = view.settings.restrictions.producers_per_host.filter(|_| !producer.is_replicator())
            && self.admitted().filter(|other| other.info.client.host() == host).count() >= most
        {
            return Err(Refusal::producer_busy(format!("{name} takes {most} producers from one address")));
        }
        match producer.info.mode {
            AccessMode::Shared if self.has_exclusive() => {
                Err(Refusal::producer_busy(format!("{name} has an exclusive producer")))
            }
            _ if self.is_fenced(producer) => Err(taken_over(view)),
            AccessMode::Exclusive if !self.connected.is_empty() => {
                Err(Refusal::fenced(format!("{name} already has a producer")))
            }
            _ => Ok(()),
        }
    }

    fn connect(&mut self, admission: &Admission, producer: Producer, effects: &mut Effects) {
        let keeps_its_epoch = producer.info.topic_epoch.is_some() && producer.info.topic_epoch == self.epoch;
        if producer.is_exclusive() && !keeps_its_epoch {
            self.epoch = Some(self.epoch.map_or(0, |epoch| epoch + 1));
        }
        self.answer(admission, &producer, true, effects);
        self.by_name.insert(producer.info.name.clone(), producer.info.link);
        self.connected.insert(producer.info.link, producer);
    }

    fn answer(&self, admission: &Admission, producer: &Producer, is_ready: bool, effects: &mut Effects) {
        let reply = Reply::Producer {
            request_id: producer.info.request_id,
            name: producer.info.name.clone(),
            last_sequence_id: admission.deduplication.last_sequence_id(&producer.info.name),
            schema_version: producer.info.schema_version.clone(),
            topic_epoch: self.epoch.filter(|_| is_ready && producer.is_exclusive()),
            is_ready,
        };
        effects.push(Effect::Reply(producer.info.link, reply));
    }

    /// Lets in whoever can stop waiting.
    pub fn admit_waiting(&mut self, admission: &Admission, effects: &mut Effects) {
        for producer in std::mem::take(&mut self.waiting) {
            let may_connect = match producer.is_exclusive() {
                true => self.connected.is_empty(),
                false => !self.has_exclusive() && !matches!(admission.quota, Verdict::Hold(_)),
            };
            if !may_connect {
                self.waiting.push_back(producer);
            } else if self.is_fenced(&producer) {
                refuse(&producer, taken_over(admission.view), effects);
            } else if self.by_name.contains_key(&producer.info.name) {
                refuse(&producer, name_in_use(admission.view, &producer), effects);
            } else {
                self.connect(admission, producer, effects);
            }
        }
    }

    /// Forgets a producer and its held sends. `unanswered` is a send of it that is not among those.
    pub fn remove(&mut self, link: LinkId, unanswered: Option<u64>, effects: &mut Effects) {
        let mut first_dropped = unanswered;
        if let Some(producer) = self.connected.remove(&link) {
            self.by_name.remove(&producer.info.name);
            self.holding.remove(&link);
            self.held_bytes -= producer.held_bytes;
            first_dropped =
                producer.held.front().map(|send| send.id.sequence_id).or(unanswered).or(producer.first_dropped);
        } else {
            self.waiting.retain(|producer| producer.info.link != link);
            self.challengers.retain(|challenger| challenger.producer.info.link != link);
        }
        effects.push(Effect::Detach { link, first_dropped });
    }

    /// Makes the client create the producer anew, and send again what is unconfirmed.
    pub fn close(&mut self, link: LinkId, unanswered: Option<u64>, effects: &mut Effects) {
        if self.connected.contains_key(&link) {
            effects.push(Effect::Reply(link, Reply::ProducerClosed));
            self.remove(link, unanswered, effects);
        }
    }

    /// Closes a producer, and gives it the refusal when its client creates it again.
    pub fn refuse_on_return(&mut self, link: LinkId, unanswered: u64, refusal: Refusal, effects: &mut Effects) {
        self.owed_refusals.push_front((self.connected[&link].info.name.clone(), refusal));
        self.owed_refusals.truncate(OWED_REFUSALS_MAX);
        self.close(link, Some(unanswered), effects);
    }

    /// Those that only wait are given `refusal`.
    pub fn close_all(&mut self, refusal: &Refusal, effects: &mut Effects) {
        while let Some(&link) = self.connected.keys().next() {
            self.close(link, None, effects);
        }
        let challengers = self.challengers.drain(..).map(|challenger| challenger.producer);
        for producer in self.waiting.drain(..).chain(challengers) {
            refuse(&producer, refusal.clone(), effects);
        }
    }

    pub fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    /// Those that have held sends, beginning after the one whose send was last taken.
    pub fn next_holding(&self) -> Vec<LinkId> {
        let (earlier, later): (Vec<_>, Vec<_>) = self.holding.iter().partition(|&&link| link <= self.last_resumed);
        [later, earlier].concat()
    }

    /// Keeps a send until it may be stored. Without room for it, the client has to keep it.
    pub fn hold(&mut self, view: &View, link: LinkId, mut send: Publish, is_throttled: bool, effects: &mut Effects) {
        let (cost, producer) = (cost_of_holding(&send), self.connected.get_mut(&link).expect("it is connected"));
        if producer.first_dropped.is_some() {
            return;
        }
        if producer.held_bytes + cost > HELD_BYTES_PER_PRODUCER
            || self.held_bytes + cost > view.host.room_for_held_sends()
        {
            // Closed now, it would come back at once with all of them again.
            if is_throttled && !producer.held.is_empty() {
                producer.first_dropped = Some(send.id.sequence_id);
                return;
            }
            return self.close(link, Some(send.id.sequence_id), effects);
        }
        // Copied, so that it does not keep the connection's whole buffer alive.
        if let Ok(entry) = &mut send.entry {
            entry.bytes = Bytes::copy_from_slice(&entry.bytes);
        }
        producer.held.push_back(send);
        producer.held_bytes += cost;
        self.held_bytes += cost;
        self.holding.insert(link);
    }

    /// Once its held sends are through, has its client repeat those that were dropped behind them.
    pub fn ask_for_dropped(&mut self, link: LinkId, effects: &mut Effects) {
        if self
            .connected
            .get(&link)
            .is_some_and(|producer| producer.held.is_empty() && producer.first_dropped.is_some())
        {
            self.close(link, None, effects);
        }
    }

    /// The producer's first held send, if `may_go` says so of it.
    pub fn take_held(&mut self, link: LinkId, may_go: impl FnOnce(&Publish) -> bool) -> Option<Publish> {
        let producer = self.connected.get_mut(&link)?;
        let send = producer.held.pop_front_if(|send| may_go(send))?;
        producer.held_bytes -= cost_of_holding(&send);
        self.held_bytes -= cost_of_holding(&send);
        self.last_resumed = link;
        if producer.held.is_empty() {
            self.holding.remove(&link);
        }
        Some(send)
    }
}
