//! How the broker's state maps onto ledgers: everything durable is an entry in one.

pub mod catalogue;
pub mod journal;
mod query;
pub mod tags;
pub mod writer;

use std::collections::BTreeMap;

use cursor::PositionSet;
use ledger::{Owner, Store};

pub use query::{Entries, RowExt};

/// What a chain of ledgers holds. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    Catalogue = 0,
    Messages = 1,
    Cursor = 2,
    Letters = 3,
    Deduplication = 4,
    Reschedules = 5,
    Compaction = 6,
}

impl Holds {
    pub fn owner(self, topic: u64, subscription: u64) -> Owner {
        Owner([self as u64, topic, subscription])
    }

    pub fn name_of(owner: Owner) -> &'static str {
        let names =
            ["catalogue", "messages", "cursor", "dead-letter holds", "deduplication", "reschedules", "compaction"];
        names.get(owner.0[0] as usize).unwrap_or(&"unknown")
    }
}

/// The live entries of each owner at a start. What nobody claims belongs to something deleted.
#[derive(Default)]
pub struct Inventory(BTreeMap<Owner, PositionSet>);

impl Inventory {
    pub fn of(store: &Store) -> Inventory {
        let mut inventory = Inventory::default();
        for ledger in store.ledgers() {
            inventory.0.entry(ledger.owner).or_default().insert_ledger(ledger.id, ledger.live);
        }
        inventory
    }

    pub fn claim(&mut self, owner: Owner) -> PositionSet {
        self.0.remove(&owner).unwrap_or_default()
    }

    /// Moves what belongs to one topic into an inventory of its own.
    pub fn claim_topic(&mut self, topic: u64) -> Inventory {
        let mut claimed = Inventory::default();
        for holds in Holds::Messages as u64..=Holds::Compaction as u64 {
            claimed
                .0
                .extend(self.0.extract_if(Owner([holds, topic, 0])..=Owner([holds, topic, u64::MAX]), |_, _| true));
        }
        claimed
    }

    pub fn unclaimed(self) -> impl Iterator<Item = (Owner, PositionSet)> {
        self.0.into_iter().filter(|(owner, _)| owner.0[0] <= Holds::Compaction as u64)
    }
}
