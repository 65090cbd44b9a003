//! The message lifecycle as plain collections. Time is in minutes.

use std::collections::{BTreeMap, BTreeSet};

use crate::step::{Name, Policies, Publication, SUBSCRIPTIONS, Setup, Shape, Step};
use crate::view::{Delivery, PartitionView, View};

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub publication: Publication,
    at: u64,
    /// The only subscription that it is for.
    audience: Option<&'static str>,
    in_grace_since: Option<u64>,
}

/// What a subscription has left of one publication.
#[derive(Clone, Debug, PartialEq)]
struct Unacknowledged {
    names: Vec<Name>,
    failures: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subscription {
    /// By the name of each publication.
    backlog: BTreeMap<Name, Unacknowledged>,
    idle: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Partition {
    pub stored: Vec<Stored>,
    pub subscriptions: BTreeMap<&'static str, Subscription>,
    /// The dead letters that came from here, by subscription.
    pub letters: BTreeMap<&'static str, Vec<Publication>>,
    /// `Some` once it has been compacted.
    superseded: Option<BTreeSet<Name>>,
    last_sequence_id: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub setup: Setup,
    pub now: u64,
    pub policies: Policies,
    pub partitions: Vec<Partition>,
}

impl Stored {
    fn born(&self) -> u64 {
        self.publication.due.unwrap_or(self.at)
    }

    pub fn is_waiting(&self, now: u64) -> bool {
        self.born() > now
    }

    fn name(&self) -> Name {
        self.publication.name()
    }

    fn is_for(&self, subscription: &str) -> bool {
        self.audience.is_none_or(|audience| audience == subscription)
    }

    /// How many payloads it takes on the disk.
    fn size(&self) -> usize {
        self.publication.entries() * self.publication.messages.len()
    }

    /// Its name, once for each entry.
    fn entry_names(&self) -> impl Iterator<Item = Name> + use<> {
        std::iter::repeat_n(self.name(), self.publication.entries())
    }
}

impl Subscription {
    fn add(&mut self, stored: &Stored) {
        self.backlog
            .insert(stored.name(), Unacknowledged { names: stored.publication.names().collect(), failures: None });
    }

    fn acknowledge(&mut self, names: &[Name]) {
        for open in self.backlog.values_mut() {
            open.names.retain(|name| !names.contains(name));
        }
        self.backlog.retain(|_, open| !open.names.is_empty());
    }
}

impl Partition {
    fn add(&mut self, publication: Publication, at: u64, audience: Option<&'static str>) {
        let stored = Stored { publication, at, audience, in_grace_since: None };
        for (_, subscription) in self.subscriptions.iter_mut().filter(|(name, _)| stored.is_for(name)) {
            subscription.add(&stored);
        }
        self.stored.push(stored);
    }

    fn publish(&mut self, publication: &Publication, now: u64, deduplicates: bool) {
        if deduplicates && Some(publication.name().0) <= self.last_sequence_id {
            return;
        }
        if deduplicates && publication.is_whole() {
            self.last_sequence_id = publication.names().last().map(|name| name.0);
        }
        self.add(publication.clone(), now, None);
    }

    fn rewind(&mut self, name: &str) {
        let Some(subscription) = self.subscriptions.get_mut(name) else { return };
        for stored in self.stored.iter_mut().filter(|stored| stored.is_for(name)) {
            subscription.add(stored);
            stored.in_grace_since = None;
        }
    }

    fn is_in_a_backlog(&self, name: Name) -> bool {
        self.subscriptions.values().any(|subscription| subscription.backlog.contains_key(&name))
    }

    fn empty_backlog(&mut self, name: &str) {
        if let Some(subscription) = self.subscriptions.get_mut(name) {
            subscription.backlog.clear();
        }
    }

    fn release(&mut self, names: &[Name]) {
        let gone: Vec<_> = self.stored.extract_if(.., |stored| names.contains(&stored.name())).collect();
        for name in gone.iter().flat_map(|stored| stored.publication.names()) {
            for subscription in self.subscriptions.values_mut() {
                subscription.backlog.remove(&name);
            }
            if let Some(superseded) = &mut self.superseded {
                superseded.remove(&name);
            }
        }
    }

    fn names_where(&self, is_wanted: impl Fn(&Stored) -> bool) -> Vec<Name> {
        self.stored.iter().filter(|stored| is_wanted(stored)).map(Stored::name).collect()
    }

    fn replay(&mut self, subscription: &'static str, now: u64) {
        for mut letter in self.letters.remove(subscription).unwrap_or_default() {
            let ((_, replays), _) = &mut letter.messages[0];
            *replays += 1;
            self.add(letter, now, Some(subscription));
        }
    }

    /// A message is superseded by a later one with its key, unless that one waits or lacks chunks.
    fn compact(&mut self, now: u64) {
        let superseded = self.superseded.get_or_insert_default();
        let mut later_keys = BTreeSet::new();
        for stored in self.stored.iter().rev().filter(|stored| stored.publication.is_whole()) {
            for &(name, key) in stored.publication.messages.iter().rev() {
                if stored.audience.is_some() || key.is_none() || later_keys.contains(&key) {
                    superseded.insert(name);
                } else if !stored.is_waiting(now) && !superseded.contains(&name) {
                    later_keys.insert(key);
                }
            }
        }
    }

    fn is_superseded(&self, name: Name) -> bool {
        self.superseded.as_ref().is_some_and(|superseded| superseded.contains(&name))
    }

    /// Each message of a batch becomes a letter of its own. One that lacks chunks never shows.
    fn move_dead_letters(&mut self, most: u32) {
        for (name, subscription) in &mut self.subscriptions {
            for Stored { publication, .. } in &self.stored {
                let is_dead = |open: &Unacknowledged| open.failures > Some(most);
                let Some(open) = subscription.backlog.get(&publication.name()).filter(|open| is_dead(open)) else {
                    continue;
                };
                let shape = if publication.shape == Shape::Batch { Shape::Single } else { publication.shape };
                for &message in publication.messages.iter().filter(|_| publication.is_whole()) {
                    if open.names.contains(&message.0) {
                        let letter = Publication { messages: vec![message], shape, due: None, ..*publication };
                        self.letters.entry(name).or_default().push(letter);
                    }
                }
                subscription.backlog.remove(&publication.name());
            }
        }
    }

    fn expire(&mut self, ttl: Option<u64>, now: u64) {
        let expired = self.names_where(|stored| {
            [ttl, stored.publication.own_ttl].into_iter().flatten().any(|ttl| stored.born() + ttl <= now)
        });
        for subscription in self.subscriptions.values_mut() {
            subscription.backlog.retain(|name, _| !expired.contains(name));
        }
    }

    /// The newest is spared, however large.
    fn evict(&mut self, limit: usize, now: u64) {
        for subscription in self.subscriptions.values_mut() {
            let mut newer = 0;
            for stored in self.stored.iter().rev().filter(|stored| !stored.is_waiting(now)) {
                if subscription.backlog.contains_key(&stored.name()) {
                    if newer > 0 && newer + stored.size() > limit {
                        subscription.backlog.remove(&stored.name());
                    }
                    newer += stored.size();
                }
            }
        }
    }

    fn let_go(&mut self, retention: Option<u64>, grace: u64, now: u64) {
        let kept = self.names_where(|stored| {
            let is_latest = self.superseded.is_some() && !stored.publication.names().all(|n| self.is_superseded(n));
            let is_retained = retention.is_some_and(|time| stored.born() + time > now);
            stored.is_waiting(now) || self.is_in_a_backlog(stored.name()) || is_latest || is_retained
        });
        for stored in &mut self.stored {
            stored.in_grace_since =
                if kept.contains(&stored.name()) { None } else { stored.in_grace_since.or(Some(now)) };
        }
        self.release(&self.names_where(|stored| stored.in_grace_since.is_some_and(|since| since + grace <= now)));
    }

    fn start_grace_anew(&mut self) {
        for stored in &mut self.stored {
            stored.in_grace_since = None;
        }
    }

    /// The steps that each partition takes by itself.
    fn apply(&mut self, step: &Step, now: u64) {
        match *step {
            Step::Subscribe { name, earliest } if !self.subscriptions.contains_key(name) => {
                self.subscriptions.insert(name, Subscription::default());
                if earliest {
                    self.rewind(name);
                }
            }
            Step::Unsubscribe(name) => _ = self.subscriptions.remove(name),
            Step::Rewind(name) => self.rewind(name),
            Step::ClearBacklog(name) if self.subscriptions.contains_key(name) => {
                let held = self.names_where(|stored| stored.is_waiting(now) && self.is_in_a_backlog(stored.name()));
                self.empty_backlog(name);
                self.release(
                    &self.names_where(|stored| held.contains(&stored.name()) && !self.is_in_a_backlog(stored.name())),
                );
            }
            Step::Replay(name) => self.replay(name, now),
            Step::Discard(name) => _ = self.letters.remove(name),
            Step::Compact => self.compact(now),
            Step::DropCompaction => self.superseded = None,
            Step::Trim => self.release(&self.names_where(|stored| stored.in_grace_since.is_some())),
            Step::RecreateTopic => *self = Partition { letters: self.letters.clone(), ..Partition::default() },
            _ => {}
        }
    }
}

impl Model {
    pub fn new(setup: Setup) -> Model {
        let partitions = vec![Partition::default(); setup.topic_count()];
        Model { setup, now: 0, policies: Policies::default(), partitions }
    }

    /// What a subscription sends to consumers that acknowledge nothing, in the order of the topic.
    pub fn deliveries(&self, index: usize, name: &str) -> Vec<Delivery> {
        let (partition, mut deliveries) = (&self.partitions[index], Vec::new());
        let Some(subscription) = partition.subscriptions.get(name) else { return deliveries };
        let (is_ordered, most) = (self.setup.kind_of(name).is_ordered(), self.policies.max_redeliveries);
        for stored in partition.stored.iter().filter(|stored| is_ordered || !stored.is_waiting(self.now)) {
            let Some(open) = subscription.backlog.get(&stored.name()) else { continue };
            // In order, a last attempt is made alone, so that a failure is beyond doubt.
            let is_alone = is_ordered && most.is_some() && open.failures >= most;
            if !is_alone || deliveries.is_empty() {
                let count = open.failures.filter(|_| !is_ordered || most.is_some()).unwrap_or(0);
                deliveries.push(Delivery { names: open.names.clone(), entries: stored.publication.entries(), count });
            }
            if is_alone {
                break;
            }
        }
        deliveries
    }

    /// The subscription, as a consumer connects to it.
    fn consume(&mut self, (index, name): (usize, &str)) -> &mut Subscription {
        let subscription = self.partitions[index].subscriptions.get_mut(name).expect("a chosen step fits the model");
        subscription.idle = 0;
        subscription
    }

    fn nack(&mut self, (index, name): (usize, &str), message: Name) {
        // An ordered consumer can only ask for all that it holds, so the failure may be another's.
        let is_in_doubt = self.setup.kind_of(name).is_ordered() && self.deliveries(index, name).len() > 1;
        let most = self.policies.max_redeliveries.filter(|_| is_in_doubt).unwrap_or(u32::MAX);
        for open in self.consume((index, name)).backlog.values_mut().filter(|open| open.names.contains(&message)) {
            open.failures = Some(most.min(open.failures.unwrap_or(0) + 1));
        }
    }

    fn set(&mut self, policies: Policies) {
        for partition in &mut self.partitions {
            if policies.retention.is_some() && policies.retention != self.policies.retention {
                partition.start_grace_anew();
            }
            partition.last_sequence_id.take_if(|_| !policies.deduplicates);
        }
        self.policies = policies;
    }

    pub fn after(&self, step: &Step) -> Model {
        let (mut model, now) = (self.clone(), self.now);
        match *step {
            Step::Publish(index, ref publications) => {
                for publication in publications {
                    model.partitions[index].publish(publication, now, self.policies.deduplicates);
                }
            }
            Step::Acknowledge(place, ref names) => model.consume(place).acknowledge(names),
            Step::AcknowledgeThrough(place, last) => {
                for delivery in self.deliveries(place.0, place.1) {
                    model.consume(place).acknowledge(&delivery.names);
                    if delivery.names.contains(&last) {
                        break;
                    }
                }
            }
            Step::Nack(place, message) => model.nack(place, message),
            Step::Seek(place) => {
                model.consume(place);
                model.partitions[place.0].rewind(place.1);
            }
            Step::Cancel(index, name) => model.partitions[index].release(&[name]),
            Step::Reschedule(index, name, due) => {
                for stored in model.partitions[index].stored.iter_mut().filter(|stored| stored.name() == name) {
                    stored.publication.due = Some(due);
                }
            }
            Step::Set(policies) => model.set(policies),
            Step::RecreateTopic => model.policies = Policies::default(),
            Step::Wait(minutes) => {
                model.now += minutes;
                for subscription in model.partitions.iter_mut().flat_map(|each| each.subscriptions.values_mut()) {
                    subscription.idle += minutes;
                }
            }
            Step::Outage(minutes) => {
                model.now += minutes;
                return model.restarted();
            }
            _ => {}
        }
        for partition in &mut model.partitions {
            partition.apply(step, now);
        }
        model.settled()
    }

    /// All that a crash may leave of a step that was not confirmed. `receipts` were given before it.
    pub fn after_part_of(&self, step: &Step, receipts: usize) -> Vec<Model> {
        let mut outcomes = vec![self.after(step)];
        match *step {
            Step::Publish(index, ref publications) => {
                let entries = publications.iter().map(Publication::entries).sum();
                let first = |count| Step::Publish(index, first_entries(publications, count));
                outcomes.extend((receipts..entries).map(|count| self.after(&first(count))));
            }
            Step::Acknowledge(place, _)
            | Step::AcknowledgeThrough(place, _)
            | Step::Nack(place, _)
            | Step::Seek(place) => {
                outcomes.extend([self.clone(), self.after(&Step::Acknowledge(place, Vec::new()))]);
            }
            Step::Discard(_) => outcomes.push(self.clone()),
            // One partition after the other.
            _ => {
                let mut model = self.clone();
                for index in 0..self.partitions.len() {
                    outcomes.push(model.clone().settled());
                    // The backlog, and the scheduled messages that only it held, go in two commits.
                    if let Step::ClearBacklog(name) = step {
                        let mut between = model.clone();
                        between.partitions[index].empty_backlog(name);
                        outcomes.push(between.settled());
                    }
                    model.partitions[index].apply(step, self.now);
                }
            }
        }
        outcomes
    }

    /// The same where each partition has a log of its own, and so goes as far as it likes.
    pub fn after_any_parts_of(&self, step: &Step, receipts: usize) -> Vec<Model> {
        let outcomes = self.after_part_of(step, receipts);
        let mix = |first: &Model, rest: &Model| {
            let mut mixed = first.clone();
            mixed.partitions[1..].clone_from_slice(&rest.partitions[1..]);
            mixed
        };
        let pairs = outcomes.iter().flat_map(|first| outcomes.iter().map(move |rest| (first, rest)));
        pairs.filter(|(first, rest)| first.policies == rest.policies).map(|(first, rest)| mix(first, rest)).collect()
    }

    /// Grace is not stored, so it begins again.
    pub fn restarted(mut self) -> Model {
        self.partitions.iter_mut().for_each(Partition::start_grace_anew);
        self.settled()
    }

    /// What the broker does unasked.
    fn settled(mut self) -> Model {
        let (policies, now) = (self.policies, self.now);
        for partition in &mut self.partitions {
            let lifetime = policies.subscription_lifetime.unwrap_or(u64::MAX);
            partition.subscriptions.retain(|_, subscription| subscription.idle < lifetime);
            partition.move_dead_letters(policies.max_redeliveries.unwrap_or(u32::MAX));
            partition.expire(policies.ttl, now);
            partition.evict(policies.eviction.unwrap_or(usize::MAX), now);
            partition.let_go(policies.retention, self.setup.grace, now);
        }
        self
    }

    /// Taking a view connects consumers, which ends their subscriptions' idleness.
    pub fn take_view(&mut self) -> View {
        let mut view = View { policies: self.policies, partitions: Vec::new() };
        for index in 0..self.partitions.len() {
            let mut seen = self.partitions[index].view(self.now);
            for name in SUBSCRIPTIONS {
                if seen.backlogs.contains_key(name) && View::consumes_from(name, &self.policies) {
                    seen.deliveries.insert(name.into(), self.deliveries(index, name));
                    self.consume((index, name));
                }
            }
            view.partitions.push(seen);
        }
        view
    }
}

impl Partition {
    fn view(&self, now: u64) -> PartitionView {
        let mut view = PartitionView { last_sequence_id: self.last_sequence_id, ..PartitionView::default() };
        for stored in &self.stored {
            view.stored.extend(stored.entry_names());
            view.scheduled.extend(stored.is_waiting(now).then(|| (stored.born(), stored.name())));
            let visible = stored.publication.names().filter(|&name| !self.is_superseded(name));
            view.compacted.extend(visible.filter(|_| stored.audience.is_none()));
        }
        for (name, Subscription { backlog, .. }) in &self.subscriptions {
            let open = self.stored.iter().filter(|stored| backlog.contains_key(&stored.name()));
            let messages = backlog.values().map(|open| open.names.len() as u64).sum();
            view.backlogs.insert(name.to_string(), (messages, open.flat_map(Stored::entry_names).collect()));
        }
        for (name, letters) in &self.letters {
            view.letters.insert(name.to_string(), letters.iter().map(Publication::name).collect());
        }
        view
    }
}

/// The publications as far as their first `count` entries go.
fn first_entries(publications: &[Publication], mut count: usize) -> Vec<Publication> {
    let mut first = Vec::new();
    for mut publication in publications.iter().cloned() {
        if count == 0 {
            break;
        }
        if let Shape::Chunked { stored, .. } = &mut publication.shape {
            *stored = count.min(*stored);
        }
        count -= publication.entries();
        first.push(publication);
    }
    first
}
