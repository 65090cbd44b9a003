//! How a subscription spreads messages over its consumers.

/// The numbers are those of the wire protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum SubscriptionType {
    Exclusive = 0,
    Shared = 1,
    Failover = 2,
    #[serde(rename = "Key_Shared")]
    KeyShared = 3,
}

impl SubscriptionType {
    pub const ALL: [SubscriptionType; 4] = [Self::Exclusive, Self::Shared, Self::Failover, Self::KeyShared];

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
