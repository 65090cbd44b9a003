//! Which consumer gets an entry: one router for each subscription type.

mod key_shared;
mod shared;
mod single;

use std::sync::LazyLock;

use cursor::PositionSet;
use ledger::Tags;

use super::Consumer;
use crate::refusal::Result;
use crate::storage::tags;
use crate::topic::content::Content;
use crate::wire::SubscriptionType;

pub(super) enum Route {
    /// To the consumer with this index, now.
    To(usize),
    /// To that consumer, once it can take it. Other entries go on.
    Behind(usize),
    /// To nobody for now. Other entries go on.
    Blocked,
    /// To nobody ever.
    Unwanted,
    /// Neither this entry nor a later one can go now.
    Wait,
}

pub(super) trait Router: Send {
    fn route(&mut self, slot: u16, consumers: &[Consumer], can_take: &dyn Fn(&Consumer) -> bool) -> Route;

    /// Whether `joining` fits in with the others.
    fn admit(&self, _consumers: &[Consumer], _joining: &Consumer) -> Result<()> {
        Ok(())
    }

    /// Takes note of a consumer that joined or left. Returns what to take away from the others.
    fn regroup(&mut self, _content: &Content, _consumers: &[Consumer]) -> PositionSet {
        PositionSet::default()
    }

    /// Takes note of entries that no consumer holds any more. Returns whether that unblocks any.
    fn let_go(&mut self, _entries: &PositionSet) -> bool {
        false
    }

    /// Tells consumers what they need to know of their role.
    fn announce(&self, _consumers: &mut [Consumer]) {}

    /// The index of the only consumer that gets messages, if the type has one.
    fn active(&self) -> Option<usize> {
        None
    }
}

pub(super) fn for_type(kind: SubscriptionType) -> Box<dyn Router> {
    match kind {
        SubscriptionType::Exclusive => Box::new(single::Single::new(false)),
        SubscriptionType::Failover => Box::new(single::Single::new(true)),
        SubscriptionType::Shared => Box::<shared::Shared>::default(),
        SubscriptionType::KeyShared => Box::<key_shared::KeyShared>::default(),
    }
}

/// Entries without a key share the slot that Pulsar gives them.
pub(super) fn slot_of(tags: &Tags) -> u16 {
    static KEYLESS: LazyLock<u16> = LazyLock::new(|| tags::slot(b"NONE"));
    tags[tags::SLOT].checked_sub(1).map_or_else(|| *KEYLESS, |slot| slot as u16)
}
