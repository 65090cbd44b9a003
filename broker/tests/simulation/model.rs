//! The message lifecycle as plain collections. Time is in minutes.

use std::collections::{BTreeMap, BTreeSet};

/// A message's number, and how often it has been replayed.
pub type Name = (u64, u32);

#[derive(Clone, Debug)]
pub struct Message {
    pub name: Name,
    pub stored: u64,
    pub due: Option<u64>,
    pub own_ttl: Option<u64>,
    pub audience: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Publish(Vec<Message>),
    Subscribe(&'static str, bool),
    Unsubscribe(&'static str),
    Acknowledge(&'static str, Vec<Name>),
    Nack(&'static str, Name),
    Rewind(&'static str),
    ClearBacklog(&'static str),
    Cancel(u64),
    Reschedule(u64, u64),
    Replay(&'static str),
    Discard(&'static str),
    SetTtl(Option<u64>),
    SetRetention(Option<u64>),
    /// In messages.
    SetEviction(Option<usize>),
    SetMaxRedeliveries(Option<u32>),
    DeleteTopic,
    Wait(u64),
}

/// What can be seen of a topic from outside.
#[derive(Debug, Default, PartialEq)]
pub struct View {
    pub stored: Vec<Name>,
    pub scheduled: BTreeSet<(u64, Name)>,
    pub backlogs: BTreeMap<String, Vec<Name>>,
    pub letters: BTreeMap<String, Vec<Name>>,
    /// What each subscription delivers, with redelivery counts.
    pub deliveries: BTreeMap<String, BTreeMap<Name, u32>>,
    pub policies: (Option<u64>, Option<u64>, Option<usize>, Option<u32>),
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub now: u64,
    pub messages: Vec<Message>,
    /// Each subscription's unacknowledged messages, with their failures.
    pub backlogs: BTreeMap<&'static str, BTreeMap<Name, u32>>,
    pub letters: BTreeMap<&'static str, Vec<Message>>,
    ttl: Option<u64>,
    retention: Option<u64>,
    pub eviction: Option<usize>,
    max_redeliveries: Option<u32>,
}

impl Message {
    fn born(&self) -> u64 {
        self.due.unwrap_or(self.stored)
    }

    pub fn is_waiting(&self, now: u64) -> bool {
        self.born() > now
    }

    fn is_for(&self, subscription: &str) -> bool {
        self.audience.is_none_or(|audience| audience == subscription)
    }
}

impl Model {
    fn add(&mut self, message: Message) {
        self.backlogs
            .iter_mut()
            .filter(|(name, _)| message.is_for(name))
            .for_each(|(_, backlog)| _ = backlog.insert(message.name, 0));
        self.messages.push(message);
    }

    fn everything_for(&self, subscription: &str) -> BTreeMap<Name, u32> {
        self.messages.iter().filter(|message| message.is_for(subscription)).map(|message| (message.name, 0)).collect()
    }

    pub fn after(&self, step: &Step) -> Model {
        let (mut model, now) = (self.clone(), self.now);
        match step.clone() {
            Step::Publish(messages) => messages.into_iter().for_each(|message| model.add(message)),
            Step::Subscribe(name, false) => _ = model.backlogs.insert(name, BTreeMap::new()),
            Step::Subscribe(name, true) | Step::Rewind(name) => {
                _ = model.backlogs.insert(name, self.everything_for(name))
            }
            Step::Unsubscribe(name) => _ = model.backlogs.remove(name),
            Step::Acknowledge(name, messages) => {
                model.backlogs.get_mut(name).unwrap().retain(|message, _| !messages.contains(message))
            }
            Step::Nack(name, message) => *model.backlogs.get_mut(name).unwrap().get_mut(&message).unwrap() += 1,
            Step::ClearBacklog(name) => {
                model.backlogs.insert(name, BTreeMap::new());
                model.messages.retain(|message| {
                    !message.is_waiting(now)
                        || model.backlogs.values().any(|backlog| backlog.contains_key(&message.name))
                });
            }
            Step::Cancel(number) => {
                model.messages.retain(|message| message.name != (number, 0));
                model.backlogs.values_mut().for_each(|backlog| _ = backlog.remove(&(number, 0)));
            }
            Step::Reschedule(number, due) => {
                model.messages.iter_mut().find(|message| message.name == (number, 0)).unwrap().due = Some(due)
            }
            Step::Replay(name) => {
                for letter in model.letters.remove(name).unwrap_or_default() {
                    model.add(Message {
                        name: (letter.name.0, letter.name.1 + 1),
                        stored: now,
                        due: None,
                        audience: Some(name),
                        ..letter
                    });
                }
            }
            Step::Discard(name) => _ = model.letters.remove(name),
            Step::SetTtl(ttl) => model.ttl = ttl,
            Step::SetRetention(retention) => model.retention = retention,
            Step::SetEviction(limit) => model.eviction = limit,
            Step::SetMaxRedeliveries(count) => model.max_redeliveries = count,
            Step::DeleteTopic => model = Model { now, letters: model.letters, ..Model::default() },
            Step::Wait(minutes) => model.now += minutes,
        }
        model.settle();
        model
    }

    /// What the broker does unasked: dead letters, TTL, eviction, and then retention.
    fn settle(&mut self) {
        let now = self.now;
        for (name, backlog) in &mut self.backlogs {
            for message in &self.messages {
                let Some(&failures) = backlog.get(&message.name) else { continue };
                let is_dead = self.max_redeliveries.is_some_and(|most| failures > most);
                if is_dead {
                    self.letters.entry(name).or_default().push(message.clone());
                }
                if is_dead || [self.ttl, message.own_ttl].into_iter().flatten().any(|ttl| message.born() + ttl <= now) {
                    backlog.remove(&message.name);
                }
            }
            let due: Vec<Name> = self
                .messages
                .iter()
                .filter(|message| !message.is_waiting(now) && backlog.contains_key(&message.name))
                .map(|message| message.name)
                .collect();
            due.iter().rev().skip(self.eviction.unwrap_or(usize::MAX)).for_each(|name| _ = backlog.remove(name));
        }
        self.messages.retain(|message| {
            let is_needed =
                message.is_waiting(now) || self.backlogs.values().any(|backlog| backlog.contains_key(&message.name));
            is_needed || self.retention.is_some_and(|time| message.born() + time > now)
        });
    }

    pub fn view(&self) -> View {
        let names = |wanted: &dyn Fn(&Message) -> bool| {
            self.messages.iter().filter(|message| wanted(message)).map(|message| message.name).collect::<Vec<_>>()
        };
        let (due, mut view) = (names(&|message| !message.is_waiting(self.now)), View::default());
        view.stored = names(&|_| true);
        view.scheduled = self
            .messages
            .iter()
            .filter(|message| message.is_waiting(self.now))
            .map(|message| (message.born(), message.name))
            .collect();
        view.letters = self
            .letters
            .iter()
            .map(|(name, letters)| (name.to_string(), letters.iter().map(|letter| letter.name).collect()))
            .collect();
        view.policies = (self.ttl, self.retention, self.eviction, self.max_redeliveries);
        for (name, backlog) in &self.backlogs {
            view.backlogs.insert(name.to_string(), names(&|message| backlog.contains_key(&message.name)));
            view.deliveries.insert(
                name.to_string(),
                backlog.iter().filter(|(name, _)| due.contains(name)).map(|(&name, &count)| (name, count)).collect(),
            );
        }
        view
    }
}
