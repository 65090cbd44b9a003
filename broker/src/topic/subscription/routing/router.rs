//! What every router answers.

use std::sync::LazyLock;

use cursor::{Position, PositionSet};
use ledger::Tags;

use crate::model::ids::LinkId;
use crate::model::refusal::Result;
use crate::model::tags;
use crate::topic::effect::Effects;
use crate::topic::subscription::consumer::{Consumer, ConsumerRequest};
use crate::topic::subscription::consumers::Consumers;

#[derive(Debug, PartialEq)]
pub enum Route {
    /// To this consumer, now.
    To(LinkId),
    /// To that consumer, once it can take it. Other entries go on.
    Behind(LinkId),
    /// To nobody for now. Other entries go on.
    Blocked,
    /// To nobody ever.
    Unwanted,
    /// Neither this entry nor a later one can go now.
    Wait,
}

/// What follows from a consumer's joining or leaving.
#[derive(Default)]
pub struct Regrouping {
    /// What is parked for these may now be another's.
    pub unpark: Vec<LinkId>,
    /// This one has to give up what it holds.
    pub deposed: Option<LinkId>,
}

pub trait Router: Send {
    /// `can_take` is asked only of consumers that are ready.
    fn route(
        &mut self,
        position: Position,
        slot: u16,
        consumers: &Consumers,
        can_take: &dyn Fn(&Consumer) -> bool,
    ) -> Route;

    /// Whether `joining` fits in with the others.
    fn check(&self, _consumers: &Consumers, _joining: &ConsumerRequest) -> Result<()> {
        Ok(())
    }

    /// The consumer is among `consumers` by now.
    fn joined(&mut self, _consumers: &Consumers, _consumer: &Consumer, _effects: &mut Effects) -> Regrouping {
        Regrouping::default()
    }

    /// It is not among them any more, and others are.
    fn left(&mut self, _consumers: &Consumers, _consumer: &Consumer, _effects: &mut Effects) -> Regrouping {
        Regrouping::default()
    }

    fn sent(&mut self, _position: Position, _slot: u16, _to: LinkId) {}

    /// Takes note of entries that a consumer had. Returns the blocked ones that may go now.
    fn let_go(&mut self, _entries: &PositionSet) -> PositionSet {
        PositionSet::default()
    }

    /// The only consumer that gets messages, if the type has one.
    fn active(&self) -> Option<LinkId> {
        None
    }
}

/// Entries without a key share the slot that Pulsar gives them.
pub fn slot_of(tags: &Tags) -> u16 {
    static KEYLESS: LazyLock<u16> = LazyLock::new(|| tags::slot(b"NONE"));
    tags[tags::SLOT].checked_sub(1).map_or_else(|| *KEYLESS, |slot| slot as u16)
}
