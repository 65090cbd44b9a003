//! A subscription's consumers, with running totals and lists, so that no event has to look at all of them.

use std::collections::{BTreeMap, BTreeSet};

use cursor::{Cursor, Position, PositionSet};
use ledger::Size;

use super::consumer::Consumer;
use crate::model::ids::LinkId;
use crate::model::time::{Now, Steady};
use crate::topic::policy::delay::DueKey;
use crate::topic::view::View;

#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// On unacknowledged messages.
    pub per_consumer: Option<u64>,
    pub per_subscription: Option<u64>,
    pub ack_timeout_ms: Option<u64>,
}

/// Why entries leave their consumers' hands.
#[derive(Clone, Copy, Default)]
pub struct LetGo {
    /// Who most likely has them.
    pub by: Option<LinkId>,
    pub is_acknowledged: bool,
    /// What is open of all the entries, if that is known.
    pub size: Option<Size>,
}

/// Who can be sent what. It follows from the consumers' own state.
#[derive(Default)]
struct Lists {
    /// By priority, those that can take an ordinary entry now.
    ready: BTreeSet<(i32, LinkId)>,
    /// Those that may be able to take what is parked for them.
    to_unpark: BTreeSet<LinkId>,
    overdue: BTreeSet<(Steady, LinkId)>,
}

impl Lists {
    fn update(&mut self, consumer: &mut Consumer, limits: Limits) {
        let (link, key) = (consumer.link(), (consumer.info.priority, consumer.link()));
        let is_within_limit = limits.per_consumer.is_none_or(|most| consumer.held_messages < most);
        let is_ready = consumer.is_listening() && is_within_limit && consumer.alone.is_none();
        if is_ready != std::mem::replace(&mut consumer.is_listed_as_ready, is_ready) {
            if is_ready {
                self.ready.insert(key)
            } else {
                self.ready.remove(&key)
            };
        }
        if consumer.is_listening() && consumer.has_parked() {
            self.to_unpark.insert(link);
        }
        let overdue_at = consumer.timer.next_overdue(limits.ack_timeout_ms);
        if overdue_at != consumer.listed_as_overdue_at {
            if let Some(old) = std::mem::replace(&mut consumer.listed_as_overdue_at, overdue_at) {
                self.overdue.remove(&(old, link));
            }
            self.overdue.extend(overdue_at.map(|at| (at, link)));
        }
    }
}

#[derive(Default)]
pub struct Consumers {
    /// In the order in which they came.
    all: BTreeMap<LinkId, Box<Consumer>>,
    limits: Limits,
    lists: Lists,
    /// Those that could take what is parked for them, but for a limit on the whole subscription.
    restricted: BTreeSet<LinkId>,
    /// What all of them hold, and have parked.
    held: PositionSet,
    held_messages: u64,
    parked: PositionSet,
    /// Who holds the start of each chunked message.
    first_chunks: BTreeMap<Position, LinkId>,
    plain_readers: usize,
    strictly_ordered: usize,
}

impl Consumers {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Consumer> {
        self.all.values().map(Box::as_ref)
    }

    /// # Panics
    /// If it is not one of them.
    pub fn get(&self, link: LinkId) -> &Consumer {
        &self.all[&link]
    }

    pub fn held(&self) -> &PositionSet {
        &self.held
    }

    pub fn held_messages(&self) -> u64 {
        self.held_messages
    }

    pub fn parked(&self) -> &PositionSet {
        &self.parked
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn ready(&self) -> &BTreeSet<(i32, LinkId)> {
        &self.lists.ready
    }

    pub fn all_read_compacted(&self) -> bool {
        self.plain_readers == 0
    }

    pub fn all_allow_out_of_order(&self) -> bool {
        self.strictly_ordered == 0
    }

    pub fn holder_of_first_chunk(&self, first: Position) -> Option<&Consumer> {
        self.first_chunks.get(&first).map(|&link| self.get(link))
    }

    /// Whether someone may be waiting for the rest of a chunked message.
    pub fn may_want_chunks(&self) -> bool {
        self.first_chunks.values().any(|&link| self.get(link).is_listening())
    }

    pub fn change<T>(&mut self, link: LinkId, change: impl FnOnce(&mut Consumer) -> T) -> T {
        let consumer = self.all.get_mut(&link).expect("it is a consumer of this subscription");
        let result = change(consumer);
        self.lists.update(consumer, self.limits);
        result
    }

    pub fn set_limits(&mut self, limits: Limits, now: Now) {
        self.limits = limits;
        for consumer in self.all.values_mut() {
            if limits.ack_timeout_ms.is_some() {
                for position in consumer.held.iter() {
                    consumer.timer.sent(position, now);
                }
            }
            self.lists.update(consumer, limits);
        }
    }

    pub fn add(&mut self, consumer: Consumer) {
        self.plain_readers += usize::from(!consumer.info.reads_compacted);
        self.strictly_ordered += usize::from(!consumer.info.allows_out_of_order);
        self.all.insert(consumer.link(), Box::new(consumer));
    }

    /// It must hold nothing, and have nothing parked.
    pub fn remove(&mut self, link: LinkId) -> Box<Consumer> {
        self.change(link, |consumer| consumer.permits = 0);
        let consumer = self.all.remove(&link).expect("it is a consumer of this subscription");
        assert!(consumer.held.is_empty() && !consumer.has_parked(), "a consumer left with entries");
        self.lists.to_unpark.remove(&link);
        self.restricted.remove(&link);
        self.plain_readers -= usize::from(!consumer.info.reads_compacted);
        self.strictly_ordered -= usize::from(!consumer.info.allows_out_of_order);
        consumer
    }

    /// Gives a consumer an entry with `messages` unacknowledged messages, and changes it further.
    pub fn hand_over(
        &mut self,
        view: &View,
        link: LinkId,
        position: Position,
        messages: u64,
        more: impl FnOnce(&mut Consumer),
    ) {
        assert!(self.held.insert(position), "{position} was delivered while a consumer had it");
        self.held_messages += messages;
        let chunks = view.chunks();
        if chunks.all().contains(position) && !chunks.later().contains(position) {
            self.first_chunks.insert(position, link);
        }
        let is_timed = self.limits.ack_timeout_ms.is_some();
        self.change(link, |consumer| {
            consumer.held.insert(position);
            consumer.held_messages += messages;
            if is_timed {
                consumer.timer.sent(position, view.now);
            }
            more(consumer);
        });
    }

    /// Each consumer that holds some of `entries`, with those. All of them must be held.
    fn holders_of(&self, entries: &PositionSet, likely: Option<LinkId>) -> Vec<(LinkId, PositionSet)> {
        let (mut holders, mut unfound) = (Vec::new(), entries.len());
        let others = self.iter().filter(|consumer| Some(consumer.link()) != likely);
        for consumer in likely.map(|link| self.get(link)).into_iter().chain(others) {
            let own = entries & &consumer.held;
            if !own.is_empty() {
                unfound -= own.len();
                holders.push((consumer.link(), own));
            }
            if unfound == 0 {
                return holders;
            }
        }
        panic!("no consumer has some of {entries:?}");
    }

    /// Takes entries out of their consumers' hands, and returns those that were there.
    pub fn let_go(&mut self, view: &View, cursor: &Cursor, entries: &PositionSet, why: LetGo) -> PositionSet {
        let held = entries & &self.held;
        if held.is_empty() {
            return held;
        }
        for (link, own) in self.holders_of(&held, why.by) {
            let size =
                why.size.filter(|size| size.entries == own.len()).unwrap_or_else(|| view.open_size(cursor, &own));
            self.reduce_held(view, link, size.weight, |consumer| {
                consumer.held -= &own;
                consumer.alone.take_if(|alone| own.contains(*alone));
                if why.is_acknowledged {
                    consumer.timer.acknowledged(&own, view.now);
                }
                consumer.timer.forget(&own);
            });
        }
        self.held -= &held;
        if !self.first_chunks.is_empty() {
            for first in (&held & view.chunks().all()).iter() {
                self.first_chunks.remove(&first);
            }
        }
        held
    }

    fn reduce_held(&mut self, view: &View, link: LinkId, messages: u64, change: impl FnOnce(&mut Consumer)) {
        let taken = self.change(link, |consumer| {
            let before = consumer.held_messages;
            view.index.reduce(&mut consumer.held_messages, messages);
            change(consumer);
            if consumer.held.is_empty() {
                view.index.check_total(std::mem::take(&mut consumer.held_messages), 0);
            }
            before - consumer.held_messages
        });
        self.held_messages -= taken;
    }

    pub fn acknowledged_in_batch(&mut self, view: &View, position: Position, messages: u64, by: Option<LinkId>) {
        if self.held.contains(position) {
            for (link, entry) in self.holders_of(&position.into(), by) {
                self.reduce_held(view, link, messages, |consumer| consumer.timer.acknowledged(&entry, view.now));
            }
        }
    }

    /// Sets an entry aside for one consumer. If `is_in_line`, it only waits behind others that are parked.
    pub fn park(&mut self, link: LinkId, position: Position, due: Option<DueKey>, is_in_line: bool) {
        let consumer = self.all.get_mut(&link).expect("it is a consumer of this subscription");
        match due {
            Some(key) => consumer.parked_due.insert(key),
            None => _ = consumer.parked.insert(position),
        }
        self.parked.insert(position);
        if !is_in_line {
            self.lists.to_unpark.remove(&link);
            if consumer.is_listed_as_ready {
                self.restricted.insert(link);
            }
        }
    }

    /// Something has happened that may have lifted a limit on the whole subscription.
    pub fn retry_restricted(&mut self) {
        self.lists.to_unpark.append(&mut self.restricted);
    }

    /// Up to about `count` parked entries that their consumers can probably take now.
    pub fn unpark_some(&mut self, view: &View, count: usize) -> (PositionSet, Vec<DueKey>) {
        let (mut entries, mut keys) = (PositionSet::default(), Vec::new());
        let mut unfinished = Vec::new();
        while entries.len() as usize + keys.len() < count
            && let Some(link) = self.lists.to_unpark.pop_first()
        {
            let consumer = self.all.get_mut(&link).expect("it is a consumer of this subscription");
            let may_want_chunks = consumer.is_listening() && !self.first_chunks.is_empty();
            if !(consumer.is_listed_as_ready || may_want_chunks) {
                continue;
            }
            let wanted = count.min(consumer.permits as usize);
            let lowest = consumer.parked.lowest(wanted as u64);
            let soonest: Vec<_> = consumer.parked_due.soonest().take(wanted).collect();
            let due = soonest.iter().map(|key| key.1).collect();
            consumer.parked -= &lowest;
            consumer.parked_due.remove(&due);
            consumer.parked_due.fill(view.index, view.schedule.times(), Default::default());
            self.parked -= &lowest;
            self.parked -= &due;
            entries |= &lowest;
            keys.extend(soonest);
            if consumer.has_parked() {
                unfinished.push(link);
            }
        }
        self.lists.to_unpark.extend(unfinished);
        (entries, keys)
    }

    pub fn unpark_all_of(&mut self, link: LinkId) -> PositionSet {
        let consumer = self.all.get_mut(&link).expect("it is a consumer of this subscription");
        let mut parked = std::mem::take(&mut consumer.parked);
        parked |= std::mem::take(&mut consumer.parked_due).members();
        self.parked -= &parked;
        parked
    }

    pub fn remove_parked(&mut self, view: &View, entries: &PositionSet) {
        let parked = entries & &self.parked;
        if parked.is_empty() {
            return;
        }
        self.parked -= &parked;
        for consumer in self.all.values_mut().filter(|consumer| consumer.has_parked()) {
            consumer.parked -= &parked;
            consumer.parked_due.remove(&parked);
            consumer.parked_due.fill(view.index, view.schedule.times(), Default::default());
            self.lists.update(consumer, self.limits);
        }
    }

    pub fn next_overdue(&self) -> Option<Steady> {
        self.lists.overdue.first().map(|(at, _)| *at)
    }

    /// The next consumer that has held entries for longer than the ack timeout, with those.
    pub fn take_overdue(&mut self, now: Now) -> Option<(LinkId, PositionSet)> {
        let &(_, link) = self.lists.overdue.first().filter(|(at, _)| *at <= now.steady)?;
        let timeout_ms = self.limits.ack_timeout_ms;
        Some((link, self.change(link, |consumer| consumer.timer.take_overdue(timeout_ms, now))))
    }

    pub fn check_invariants(&self, view: &View, cursor: &Cursor) {
        let (mut held, mut parked) = (PositionSet::default(), PositionSet::default());
        for consumer in self.iter() {
            view.index.check_total(consumer.held_messages, view.open_size(cursor, &consumer.held).weight);
            assert_eq!(consumer.is_listed_as_ready, self.ready().contains(&(consumer.info.priority, consumer.link())));
            assert!((&held & &consumer.held).is_empty(), "two consumers have the same entry");
            held |= &consumer.held;
            parked |= &consumer.parked;
            parked |= consumer.parked_due.members();
        }
        assert!(held == self.held && parked == self.parked);
        assert_eq!(self.held_messages, self.iter().map(|consumer| consumer.held_messages).sum::<u64>());
        assert!(self.first_chunks.keys().all(|&first| held.contains(first)));
    }
}
