//! What each ledger is for, and which entries a start finds of each owner.

use std::collections::BTreeMap;

use cursor::PositionSet;
use ledger::{Owner, Store};

use crate::model::ids::{SubscriptionId, TopicId};
use crate::topic::JournalId;

/// What a chain of ledgers contains. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LedgerKind {
    Catalogue = 0,
    Messages = 1,
    Cursor = 2,
    DeadLetters = 3,
    Deduplication = 4,
    Reschedules = 5,
    Compaction = 6,
    TransferMarks = 7,
    /// Its owner names the topic of another shard that the entries are for, and that shard.
    Outbox = 8,
    Transactions = 9,
    Coordinator = 10,
    Imports = 11,
}

const LAST_KIND: u64 = LedgerKind::Imports as u64;

impl LedgerKind {
    pub fn owner(self, topic: TopicId) -> Owner {
        Owner([self as u64, topic.0, 0])
    }

    pub fn owner_of_journal(topic: TopicId, journal: JournalId) -> Owner {
        match journal {
            JournalId::Cursor(SubscriptionId(id)) => Owner([LedgerKind::Cursor as u64, topic.0, id]),
            JournalId::DeadLetters => LedgerKind::DeadLetters.owner(topic),
            JournalId::Deduplication => LedgerKind::Deduplication.owner(topic),
            JournalId::Reschedules => LedgerKind::Reschedules.owner(topic),
            JournalId::Compaction => LedgerKind::Compaction.owner(topic),
            JournalId::TransferMarks => LedgerKind::TransferMarks.owner(topic),
            JournalId::Transactions => LedgerKind::Transactions.owner(topic),
            JournalId::Imports => LedgerKind::Imports.owner(topic),
        }
    }

    pub fn name_of(owner: Owner) -> &'static str {
        let names = [
            "catalogue",
            "messages",
            "cursor",
            "dead-letter holds",
            "deduplication",
            "reschedules",
            "compaction",
            "transfer marks",
            "outbox",
            "transactions",
            "coordinator",
            "imports",
        ];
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

    pub fn claim_all(&mut self, kind: LedgerKind) -> Vec<(Owner, PositionSet)> {
        self.0.extract_if(.., |owner, _| owner.0[0] == kind as u64).collect()
    }

    /// Ledgers of a kind that this release does not know are left alone.
    pub fn unclaimed(self) -> impl Iterator<Item = PositionSet> {
        self.0.into_iter().filter(|(owner, _)| owner.0[0] <= LAST_KIND).map(|(_, entries)| entries)
    }
}
