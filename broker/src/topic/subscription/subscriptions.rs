//! A topic's subscriptions, and which of them have something to do.
//!
//! Only one that an event has changed, or whose deadline has come, is run.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cursor::{Position, PositionSet};

use super::consumer::{Consumer, ConsumerRequest};
use super::state::{Departure, Resume, Subscription};
use crate::model::ids::{LinkId, SubscriptionId};
use crate::model::name::{check_properties, check_subscription};
use crate::model::policy::limit;
use crate::model::records::{Properties, SubscriptionRecord};
use crate::model::refusal::{Refusal, Result};
use crate::model::stats::{HeldBy, Hold};
use crate::model::subscription_type::SubscriptionType;
use crate::model::time::{Deadline, Now, Wall};
use crate::topic::context::Index;
use crate::topic::effect::Effects;
use crate::topic::entries::{SLICE_ENTRIES, open_size};
use crate::topic::holder::{HoldChanges, Holder, hold};
use crate::topic::journal::Journaled;
use crate::topic::meter::Meter;
use crate::topic::policy::rate::{SubscribeThrottle, TopicDispatch};
use crate::topic::view::View;

const SUBSCRIPTIONS_MAX: u64 = 10_000;
/// What looking at one subscription counts for in a slice of work.
const ENTRIES_PER_LOOK: u64 = 64;

pub struct SubscribeRequest {
    pub subscription: String,
    pub kind: SubscriptionType,
    pub is_durable: bool,
    /// These two are for a subscription that does not exist yet.
    pub start: Position,
    pub properties: Properties,
    /// The entry that a reader named.
    pub named_start: Option<Position>,
    pub consumer: ConsumerRequest,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Ttl,
    AgeQuota,
}

/// Entries that a policy takes out of every durable backlog, a slice at a time.
pub struct Removal {
    pub cause: Cause,
    pub entries: PositionSet,
    /// The subscriptions below this id are done.
    pub next: SubscriptionId,
}

struct Slot {
    subscription: Subscription,
    is_queued: bool,
    alarm: Option<Wall>,
}

/// Who is to be run, and what those that were changed have taken and let go.
#[derive(Default)]
struct Agenda {
    queue: VecDeque<SubscriptionId>,
    alarms: BTreeSet<(Wall, SubscriptionId)>,
    hold_changes: HoldChanges,
}

impl Agenda {
    fn note_change(&mut self, slot: &mut Slot, needs_run: bool) {
        slot.subscription.hold_changes().move_into(&mut self.hold_changes);
        if needs_run && !std::mem::replace(&mut slot.is_queued, true) {
            self.queue.push_back(slot.subscription.record().id);
        }
    }

    fn set_alarm(&mut self, slot: &mut Slot, alarm: Option<Wall>) {
        let id = slot.subscription.record().id;
        if alarm != slot.alarm {
            if let Some(old) = std::mem::replace(&mut slot.alarm, alarm) {
                self.alarms.remove(&(old, id));
            }
            self.alarms.extend(alarm.map(|alarm| (alarm, id)));
        }
    }
}

#[derive(Default)]
pub struct Subscriptions {
    /// Boxed, because a tree's node has room for eleven and most topics have one.
    slots: BTreeMap<SubscriptionId, Box<Slot>>,
    by_name: BTreeMap<String, SubscriptionId>,
    by_consumer: BTreeMap<LinkId, SubscriptionId>,
    agenda: Agenda,
    dispatch_rate: TopicDispatch,
    subscribe_rate: SubscribeThrottle,
    /// Messages and bytes delivered by subscriptions that are gone.
    delivered_by_former: (u64, u64),
}

impl Subscriptions {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn consumer_count(&self) -> usize {
        self.by_consumer.len()
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Subscription> {
        self.by_name.values().map(|id| &self.slots[id].subscription)
    }

    pub fn durable(&self) -> impl Iterator<Item = &Subscription> {
        self.slots.values().map(|slot| &slot.subscription).filter(|subscription| subscription.is_durable())
    }

    fn readers(&self) -> impl Iterator<Item = &Subscription> {
        self.slots.values().map(|slot| &slot.subscription).filter(|subscription| !subscription.is_durable())
    }

    pub fn consumers(&self) -> impl Iterator<Item = &Consumer> {
        self.slots.values().flat_map(|slot| slot.subscription.consumers())
    }

    pub fn delivered_by_former(&self) -> (u64, u64) {
        self.delivered_by_former
    }

    pub fn id_of(&self, view: &View, name: &str) -> Result<SubscriptionId> {
        let missing = || Refusal::no_subscription(format!("Subscription {name:?} not found on {}", view.name));
        self.by_name.get(name).copied().ok_or_else(missing)
    }

    pub fn id_of_consumer(&self, link: LinkId) -> Result<SubscriptionId> {
        self.by_consumer.get(&link).copied().ok_or_else(|| Refusal::in_use("the consumer is closed"))
    }

    pub fn contains(&self, id: SubscriptionId) -> bool {
        self.slots.contains_key(&id)
    }

    /// # Panics
    /// If it does not exist, as do the other methods that take an id.
    pub fn get(&self, id: SubscriptionId) -> &Subscription {
        &self.slots[&id].subscription
    }

    /// The only way to change one, so that it is sure to be run afterwards.
    pub fn change<T>(&mut self, id: SubscriptionId, change: impl FnOnce(&mut Subscription) -> T) -> T {
        let slot = self.slots.get_mut(&id).expect("the subscription exists");
        let result = change(&mut slot.subscription);
        self.agenda.note_change(slot, true);
        result
    }

    /// Changes all. One without a consumer is run afterwards only if it has something to save.
    pub fn change_all(&mut self, mut change: impl FnMut(&mut Subscription)) {
        for slot in self.slots.values_mut() {
            change(&mut slot.subscription);
            let is_active = slot.subscription.is_active();
            self.agenda.note_change(slot, is_active);
        }
    }

    pub fn apply_policy(&mut self, view: &View) {
        self.dispatch_rate.apply_policy(view.policies());
        self.change_all(|subscription| subscription.apply_policy(view));
        self.run_all_soon();
    }

    pub fn run_all_soon(&mut self) {
        for slot in self.slots.values_mut() {
            self.agenda.note_change(slot, true);
        }
    }

    pub fn load(
        &mut self,
        view: &View,
        name: String,
        record: SubscriptionRecord,
        is_durable: bool,
        journaled: Option<Journaled>,
    ) {
        let id = record.id;
        let subscription = Subscription::new(view, name.clone(), record, is_durable, journaled);
        let mut slot = Box::new(Slot { subscription, is_queued: false, alarm: None });
        self.agenda.note_change(&mut slot, true);
        self.by_name.insert(name, id);
        self.slots.insert(id, slot);
    }

    /// It never starts past the end: what is published next must not count as acknowledged.
    pub fn create(
        &mut self,
        view: &View,
        name: &str,
        start: Position,
        record: SubscriptionRecord,
        is_durable: bool,
        effects: &mut Effects,
    ) -> Result<SubscriptionId> {
        check_subscription(name).and(check_properties(&record.properties))?;
        view.settings.restrictions.check_subscription_name(name)?;
        if self.by_name.contains_key(name) {
            return Err(Refusal::conflict(format!("Subscription {name:?} already exists on {}", view.name)));
        }
        let most = limit(view.policies().subscriptions_per_topic).unwrap_or(SUBSCRIPTIONS_MAX).min(SUBSCRIPTIONS_MAX);
        if self.len() as u64 >= most {
            return Err(Refusal::precondition(format!("{} has reached the limit of {most} subscriptions", view.name)));
        }
        let (id, start) = (view.host.new_subscription_id(), start.min(view.entries.end()));
        self.load(
            view,
            name.into(),
            SubscriptionRecord { id, start: (start.ledger, start.entry), ..record },
            is_durable,
            None,
        );
        self.get(id).save_record(effects);
        Ok(id)
    }

    pub fn delete(&mut self, view: &View, id: SubscriptionId, effects: &mut Effects) {
        self.close_consumers(view, id, Some(Resume::AtCursor), effects);
        let mut slot = self.slots.remove(&id).expect("the subscription exists");
        slot.subscription.delete(view, effects);
        self.agenda.note_change(&mut slot, false);
        self.agenda.set_alarm(&mut slot, None);
        self.by_name.remove(slot.subscription.name());
        let delivered = &slot.subscription.counts().delivered;
        self.delivered_by_former.0 += delivered.messages;
        self.delivered_by_former.1 += delivered.bytes;
    }

    fn check_room_for_consumer(&self, view: &View, request: &SubscribeRequest) -> Result<()> {
        let (restrictions, kind, name) = (&view.settings.restrictions, request.kind, &view.name);
        if request.consumer.reads_compacted && !(kind.is_ordered() && name.persistent) {
            return Err(Refusal::invalid(
                "readCompacted needs an Exclusive or Failover subscription on a persistent topic",
            ));
        }
        restrictions.check_consumer_metadata(request.consumer.metadata.iter().flat_map(|(key, value)| [key, value]))?;
        if !restrictions.subscription_types[kind as usize] {
            return Err(Refusal::precondition(format!("this broker does not allow {kind} subscriptions")));
        }
        if view.policies().subscription_types.as_ref().is_some_and(|types| !types.contains(&kind)) {
            return Err(Refusal::precondition(format!("{name} does not allow {kind} subscriptions")));
        }
        if let Some(most) =
            limit(view.policies().consumers_per_topic).filter(|&most| self.consumer_count() as u64 >= most)
        {
            return Err(Refusal::consumer_busy(format!("{name} has reached its limit of {most} consumers")));
        }
        let host = request.consumer.client.host();
        if let Some(most) = restrictions.consumers_per_host
            && self.consumers().filter(|other| other.info.client.host() == host).count() >= most
        {
            return Err(Refusal::consumer_busy(format!("{name} takes {most} consumers from one address")));
        }
        Ok(())
    }

    pub fn subscribe(&mut self, view: &View, request: SubscribeRequest, effects: &mut Effects) -> Result<()> {
        check_subscription(&request.subscription)?;
        let ConsumerRequest { client, name, number, .. } = &request.consumer;
        self.subscribe_rate.admit(view.policies(), view.now.steady, (client.host(), name, *number))?;
        self.check_room_for_consumer(view, &request)?;
        let SubscribeRequest { subscription: name, kind, is_durable, start, properties, named_start, consumer } =
            request;
        let may_create = !is_durable || view.policies().subscription_creation.is_none_or(|creation| creation.allowed);
        let id = match self.id_of(view, &name) {
            Ok(id) if self.get(id).is_durable() != is_durable => {
                let is = if is_durable { "not durable" } else { "durable" };
                return Err(Refusal::invalid(format!("a subscription named {name:?} exists, and is {is}")));
            }
            Err(_) if may_create => self.create(
                view,
                &name,
                start,
                SubscriptionRecord { properties, ..Default::default() },
                is_durable,
                effects,
            )?,
            found => found?,
        };
        let link = consumer.link;
        self.change(id, |subscription| subscription.attach(view, kind, consumer, named_start, effects))?;
        self.by_consumer.insert(link, id);
        Ok(())
    }

    pub fn detach(&mut self, view: &View, link: LinkId, departure: Departure, effects: &mut Effects) {
        let Some(id) = self.by_consumer.remove(&link) else { return };
        self.change(id, |subscription| subscription.detach(view, link, departure, effects));
        self.delete_if_abandoned(view, id, effects);
    }

    /// Returns whether it was.
    fn delete_if_abandoned(&mut self, view: &View, id: SubscriptionId, effects: &mut Effects) -> bool {
        let is_abandoned = self.get(id).end_of_life(view).is_some_and(|end| end <= view.now.steady);
        if is_abandoned {
            self.delete(view, id, effects);
        }
        is_abandoned
    }

    /// Charges none of them. With `resume`, their clients are told to come back.
    pub fn close_consumers(&mut self, view: &View, id: SubscriptionId, resume: Option<Resume>, effects: &mut Effects) {
        for link in self.change(id, |subscription| subscription.detach_all(view, resume, effects)) {
            self.by_consumer.remove(&link);
        }
    }

    /// Also saves every cursor. Without `resume` the broker is stopping.
    pub fn close_all_consumers(&mut self, view: &View, resume: Option<Resume>, effects: &mut Effects) {
        for id in self.slots.keys().copied().collect::<Vec<_>>() {
            self.close_consumers(view, id, resume, effects);
            self.change(id, |subscription| match resume {
                Some(_) => subscription.save_cursor(effects),
                None => subscription.save_for_stop(view, effects),
            });
        }
    }

    /// Takes the next slice of `removal` out of the backlogs. Returns whether there may be more.
    pub fn remove_slice(&mut self, view: &View, removal: &mut Removal) -> bool {
        let mut work = 0;
        while work < SLICE_ENTRIES {
            let Some((&id, slot)) = self.slots.range(removal.next..).next() else { return false };
            let subscription = &slot.subscription;
            let pick = |entries: &PositionSet| match removal.cause {
                _ if !subscription.is_durable() => PositionSet::default(),
                Cause::Ttl => subscription.expirable(view, entries),
                Cause::AgeQuota => subscription.evictable(view, entries),
            };
            let slice = pick(&removal.entries).lowest(SLICE_ENTRIES);
            work += ENTRIES_PER_LOOK + slice.len();
            removal.next = if slice.len() < SLICE_ENTRIES { SubscriptionId(id.0 + 1) } else { id };
            let slice = pick(&view.chunks().whole_messages(&slice));
            match removal.cause {
                _ if slice.is_empty() => {}
                Cause::Ttl => self.change(id, |subscription| subscription.expire(view, &slice)),
                Cause::AgeQuota => self.change(id, |subscription| subscription.evict(view, &slice)),
            }
        }
        true
    }

    /// Runs the next subscription that has something to do. Returns whether there was one.
    pub fn run_next(
        &mut self,
        view: &View,
        published: &Meter,
        may_evict: bool,
        is_terminated: bool,
        effects: &mut Effects,
    ) -> bool {
        while let Some(&(_, id)) = self.agenda.alarms.first().filter(|(alarm, _)| *alarm <= view.now.wall) {
            let slot = self.slots.get_mut(&id).expect("an alarm goes with its subscription");
            self.agenda.set_alarm(slot, None);
            self.agenda.note_change(slot, true);
        }
        if let Some(id) = self.dispatch_rate.begin_turn(view.now.steady) {
            match self.slots.get_mut(&id) {
                Some(slot) => self.agenda.note_change(slot, true),
                None => self.dispatch_rate.end_turn(id),
            }
        }
        let Some(id) = self.agenda.queue.pop_front() else { return false };
        if !self.contains(id) || self.delete_if_abandoned(view, id, effects) {
            self.dispatch_rate.end_turn(id);
            return true;
        }
        let (slot, mut deadline) = (self.slots.get_mut(&id).expect("the subscription exists"), Deadline::default());
        slot.is_queued = false;
        let subscription = &mut slot.subscription;
        // It delivers once it is within its quota.
        let has_more = may_evict && subscription.enforce_size_quota(view)
            || subscription.run(view, &mut self.dispatch_rate, published, effects, &mut deadline);
        self.dispatch_rate.end_turn(id);
        if is_terminated && subscription.backlog().size().entries == 0 {
            subscription.tell_end_of_topic(effects);
        }
        deadline.at_steady(view.now, subscription.end_of_life(view));
        self.agenda.set_alarm(slot, deadline.time());
        self.agenda.note_change(slot, has_more);
        true
    }

    pub fn add_deadline(&self, now: Now, deadline: &mut Deadline) {
        deadline.at_wall(self.agenda.alarms.first().map(|(alarm, _)| *alarm));
        deadline.at_steady(now, self.dispatch_rate.next_turn(now.steady));
    }

    /// Those of `entries` that some reader has not read.
    pub fn unread_by_readers(&self, entries: &PositionSet) -> PositionSet {
        unacknowledged_by_any(self.readers(), entries)
    }

    pub fn explain_readers(&self, index: &dyn Index, held_for_readers: &PositionSet) -> Vec<Hold> {
        let unread = |reader: &Subscription| reader.backlog().cursor().unacknowledged(held_for_readers);
        self.readers().map(|reader| hold(index, HeldBy::Reader(reader.name().into()), &unread(reader))).collect()
    }

    pub fn check_invariants(&self, view: &View) {
        assert_eq!(self.by_name.len(), self.slots.len());
        assert_eq!(self.by_consumer.len(), self.consumers().count());
        for (id, slot) in &self.slots {
            assert_eq!(slot.is_queued, self.agenda.queue.contains(id));
            slot.subscription.check_invariants(view);
        }
    }
}

fn unacknowledged_by_any<'a>(
    subscriptions: impl Iterator<Item = &'a Subscription>,
    entries: &PositionSet,
) -> PositionSet {
    let mut acknowledged_by_all = entries.clone();
    for subscription in subscriptions {
        if acknowledged_by_all.is_empty() {
            break;
        }
        acknowledged_by_all -= &subscription.backlog().cursor().unacknowledged(&acknowledged_by_all);
    }
    entries.clone() - &acknowledged_by_all
}

/// The durable subscriptions hold their backlogs. Readers hold less firmly, as the last stage of retention.
impl Holder for Subscriptions {
    fn holds(&self, entries: &PositionSet) -> PositionSet {
        unacknowledged_by_any(self.durable(), entries)
    }

    fn changes(&mut self) -> &mut HoldChanges {
        &mut self.agenda.hold_changes
    }

    fn explain(&self, index: &dyn Index, _: &PositionSet, due: &PositionSet) -> Vec<Hold> {
        let describe = |subscription: &Subscription| {
            let cursor = subscription.backlog().cursor();
            let size = open_size(index, cursor, &cursor.unacknowledged(due));
            Hold { by: HeldBy::Subscription(subscription.name().into()), bytes: size.bytes, messages: size.weight }
        };
        self.iter().filter(|subscription| subscription.is_durable()).map(describe).collect()
    }
}
