//! Pulsar's binary protocol: commands, their framing, and the messages that they carry.

pub mod commands;
mod compression;
pub mod frame;
pub mod message;

use cursor::Position;

/// The newest protocol version that the broker speaks.
pub const PROTOCOL_VERSION: i32 = 21;

/// Declares protobuf messages as `tag name: Type [prost kind]`; a command also gives its number.
macro_rules! messages {
    ($($name:ident $(= $number:literal)? { $($tag:tt $field:ident: $type:ty [$($kind:tt)*]),* $(,)? })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }
        $(impl $crate::wire::frame::Command for $name {
            const NUMBER: u32 = $number;
        })?
    )*};
}
use messages;

/// The error codes of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerError {
    Metadata = 1,
    Persistence = 2,
    Authentication = 3,
    Authorization = 4,
    ConsumerBusy = 5,
    ServiceNotReady = 6,
    QuotaExceeded = 8,
    Checksum = 9,
    TopicNotFound = 11,
    SubscriptionNotFound = 12,
    ConsumerNotFound = 13,
    TopicTerminated = 15,
    ProducerBusy = 16,
    InvalidTopicName = 17,
    IncompatibleSchema = 18,
    ConsumerAssign = 19,
    NotAllowed = 22,
    ProducerFenced = 25,
}

/// How a subscription spreads messages over its consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum SubscriptionType {
    Exclusive = 0,
    Shared = 1,
    Failover = 2,
    #[serde(rename = "Key_Shared")]
    KeyShared = 3,
}

impl SubscriptionType {
    const ALL: [SubscriptionType; 4] = [Self::Exclusive, Self::Shared, Self::Failover, Self::KeyShared];

    pub fn from_wire(number: i32) -> Option<SubscriptionType> {
        Self::ALL.get(usize::try_from(number).ok()?).copied()
    }

    /// Whether one consumer at a time gets every message, in order.
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Exclusive | Self::Failover)
    }
}

impl std::fmt::Display for SubscriptionType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["Exclusive", "Shared", "Failover", "Key_Shared"][*self as usize])
    }
}

impl std::str::FromStr for SubscriptionType {
    type Err = String;
    fn from_str(text: &str) -> Result<SubscriptionType, String> {
        let plain = |name: &str| name.replace(['_', '-'], "").to_lowercase();
        let found = Self::ALL.into_iter().find(|kind| plain(&kind.to_string()) == plain(text));
        found.ok_or_else(|| format!("{text:?} is not Exclusive, Shared, Failover or Key_Shared"))
    }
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
