//! Ids of topics, subscriptions, clients and messages.

use cursor::Position;
use serde::{Deserialize, Serialize};

use super::refusal::{Refusal, Result};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);
    };
}

id! {
    /// A topic that is made again under the same name gets a new one.
    TopicId
}

id! {
    SubscriptionId
}

id! {
    /// A producer or a consumer, for as long as it is attached to its topic. A later one has a higher id.
    LinkId
}

/// One log with its topics. A single broker has only shard 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ShardId(pub u8);

pub const SHARDS_MAX: u16 = 256;

impl ShardId {
    /// Those of a cluster that has so many.
    pub fn all(count: u16) -> impl Iterator<Item = ShardId> + Clone {
        (0..=u8::MAX).take(count.into()).map(ShardId)
    }
}

impl std::fmt::Display for ShardId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

id! {
    /// Of the metadata. It rises with every change.
    Revision
}

impl TopicId {
    /// Above the ids of a single broker.
    const FIRST_IN_A_CLUSTER: u64 = 1 << 62;

    /// That of one of the topics which a cluster creates with this revision.
    pub fn in_cluster(revision: Revision, index: u16) -> TopicId {
        TopicId(TopicId::FIRST_IN_A_CLUSTER | revision.0 << u16::BITS | u64::from(index))
    }

    /// The revision that created it, or 0 if that was before the cluster.
    pub fn revision(self) -> Revision {
        Revision(self.0.saturating_sub(TopicId::FIRST_IN_A_CLUSTER) >> u16::BITS)
    }
}

/// Where one incarnation of a topic is, for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TopicAddress {
    pub shard: ShardId,
    pub id: TopicId,
}

/// The first position at or after an id. Ids are signed, and may name no entry.
pub fn position_from(ledger: i64, entry: i64) -> Position {
    match (u64::try_from(ledger), u32::try_from(entry.max(0))) {
        (Err(_), _) => Position::MIN,
        (Ok(ledger), Ok(entry)) => Position::new(ledger, entry),
        (Ok(ledger), Err(_)) => Position::new(ledger + 1, 0),
    }
}

/// The first position after an id.
pub fn position_after(ledger: i64, entry: i64) -> Position {
    position_from(ledger, entry.saturating_add(1))
}

/// The id just before `floor`, as Pulsar writes a mark-delete position.
pub fn id_before(floor: Position) -> (i64, i64) {
    if floor == Position::MIN { (-1, -1) } else { (floor.ledger as i64, i64::from(floor.entry) - 1) }
}

/// An entry, and the message within it if it is a batch. Users write `ledger:entry` or `ledger:entry:index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MessageRef(pub Position, pub Option<u32>);

impl std::str::FromStr for MessageRef {
    type Err = Refusal;
    fn from_str(text: &str) -> Result<MessageRef> {
        let parse = || match text.trim().split(':').collect::<Vec<_>>()[..] {
            [ledger, entry] => Some(MessageRef(Position::new(ledger.parse().ok()?, entry.parse().ok()?), None)),
            [ledger, entry, index] => {
                Some(MessageRef(Position::new(ledger.parse().ok()?, entry.parse().ok()?), Some(index.parse().ok()?)))
            }
            _ => None,
        };
        parse().ok_or_else(|| Refusal::invalid(format!("{text:?} is not a message id, which looks like 12:345")))
    }
}

impl std::fmt::Display for MessageRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.0)?;
        self.1.map_or(Ok(()), |index| write!(f, ":{index}"))
    }
}
