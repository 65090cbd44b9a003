//! The read-only view of a topic that its policies and subscriptions get.

use cursor::{Cursor, Position, PositionSet};
use ledger::Size;

use super::context::{Context, Host, Index, Row};
use super::entries::{self, Chunks, Entries};
use super::policy::compaction::Compaction;
use super::policy::delay::Schedule;
use super::transactions::{Transactions, Withheld};
use crate::model::ids::SubscriptionId;
use crate::model::name::TopicName;
use crate::model::policy::{Policies, TopicPolicy};
use crate::model::settings::Settings;
use crate::model::tags;
use crate::model::time::{Now, Wall};

/// The part of a topic that all of its other parts may look at.
pub struct Content {
    pub name: TopicName,
    pub settings: std::sync::Arc<Settings>,
    pub policy: TopicPolicy,
    pub entries: Entries,
    pub schedule: Schedule,
    pub compaction: Compaction,
    pub transactions: Transactions,
    pub withheld: Withheld,
}

impl Content {
    pub fn view<'a>(&'a self, context: &Context<'a>) -> View<'a> {
        let Context { now, log_end, index, host } = *context;
        View { now, log_end, index, host, content: self }
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub now: Now,
    pub log_end: Position,
    pub index: &'a dyn Index,
    pub host: &'a dyn Host,
    content: &'a Content,
}

impl std::ops::Deref for View<'_> {
    type Target = Content;
    fn deref(&self) -> &Content {
        self.content
    }
}

/// A set of entries split by age.
#[derive(Default)]
pub struct Aged {
    pub old: PositionSet,
    /// When the oldest of the others was born.
    pub next_birth: Option<Wall>,
}

impl Aged {
    fn add(&mut self, old: &PositionSet, next_birth: Option<Wall>) {
        self.old |= old;
        self.next_birth = self.next_birth.into_iter().chain(next_birth).min();
    }
}

impl<'a> View<'a> {
    pub fn policies(&self) -> &'a Policies {
        &self.content.policy.policies
    }

    pub fn stored(&self) -> &'a PositionSet {
        self.content.entries.all()
    }

    pub fn chunks(&self) -> &'a Chunks {
        self.content.entries.chunks()
    }

    /// The delayed entries whose time has not come.
    pub fn waiting(&self) -> &'a PositionSet {
        self.content.schedule.waiting()
    }

    /// The entries that policies leave alone in a subscription, because open transactions have acknowledged them.
    pub fn claimed(&self, subscription: SubscriptionId) -> PositionSet {
        self.transactions.claims_on(subscription).map(|claims| claims.messages(self.chunks())).unwrap_or_default()
    }

    pub fn open_size(&self, cursor: &Cursor, entries: &PositionSet) -> Size {
        entries::open_size(self.index, cursor, entries)
    }

    /// When an entry's age starts: when it was stored, or when it is due if that is later.
    pub fn birth(&self, row: &Row) -> Wall {
        Wall(row.tags[tags::STORED]).max(self.schedule.times().due(row))
    }

    /// Splits `set` at the age `ms`. What is not due yet has no age, and is in neither part.
    pub fn older_than(&self, set: &PositionSet, ms: u64) -> Aged {
        let (cutoff, delayed) = (self.now.wall.minus(ms), set & self.schedule.delayed());
        let mut aged = Aged::default();
        for run in self.entries.runs().split(set.clone() - &delayed) {
            let part = self.stored_by(run, cutoff);
            aged.add(&part.old, part.next_birth);
        }
        let due = delayed - self.waiting();
        if !due.is_empty() {
            let times = self.schedule.times();
            let next = times.page(self.index, &due, (cutoff, Position::MAX), 1).pop();
            aged.add(&times.due_within(self.index, &due, Wall(0)..=cutoff), next.map(|(time, _)| time));
        }
        aged
    }

    /// When the oldest of `set` was born.
    pub fn first_birth(&self, set: &PositionSet) -> Option<Wall> {
        self.older_than(set, u64::MAX).next_birth
    }

    /// Splits entries whose store times never decrease at the time `cutoff`.
    fn stored_by(&self, mut run: PositionSet, cutoff: Wall) -> Aged {
        let time_of = |position: Position| Some(Wall(self.index.row_at(position)?.tags[tags::STORED]));
        if run.first().and_then(time_of) == Some(Wall(0)) {
            run = self.index.tagged(&run, tags::STORED, tags::ANY);
        }
        // An entry whose index is lost has no time. Calling it young can only keep too much.
        let time_at = |rank: u64| time_of(run.nth(rank)?).filter(|&time| time > Wall(0));
        let is_old = |rank: u64| time_at(rank).is_some_and(|time| time <= cutoff);
        let (mut low, mut high) = (0, if is_old(0) { run.len() } else { 0 });
        while low < high {
            let middle = low + (high - low) / 2;
            if is_old(middle) { low = middle + 1 } else { high = middle }
        }
        Aged { old: run.lowest(low), next_birth: time_at(low) }
    }
}
