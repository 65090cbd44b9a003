//! Limits on how fast a topic is published to, delivered from and subscribed to. A limit of 0 or less is none.

use serde::{Deserialize, Serialize};

/// How much may pass in each period.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
    pub period_ms: u64,
    /// The limits come on top of what is being published.
    pub is_relative: bool,
}

impl Rate {
    /// `None` if it limits nothing.
    fn new(messages: i32, bytes: i64, period_seconds: i32, is_relative: bool) -> Option<Rate> {
        let positive = |number: i64| u64::try_from(number).ok().filter(|&number| number > 0);
        let (messages, bytes) = (positive(messages.into()), positive(bytes));
        let period_ms = positive(period_seconds.into()).unwrap_or(1) * 1000;
        messages.or(bytes).map(|_| Rate { messages, bytes, period_ms, is_relative })
    }

    pub(super) fn of_count(count: i32) -> Option<Rate> {
        Rate::new(count, 0, 1, false)
    }

    /// Whether it lets more pass than `other` does, in the long run.
    pub(super) fn exceeds(self, other: Rate) -> bool {
        let is_more = |own: Option<u64>, most: Option<u64>| {
            let scaled = |amount: u64, period_ms: u64| u128::from(amount) * u128::from(period_ms);
            most.is_some_and(|most| own.is_none_or(|own| scaled(own, other.period_ms) > scaled(most, self.period_ms)))
        };
        is_more(self.messages, other.messages)
            || is_more(self.bytes, other.bytes)
            || self.is_relative && !other.is_relative
    }
}

/// In each second, for all producers of a topic together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PublishRate {
    #[serde(rename = "publishThrottlingRateInMsg")]
    pub messages: i32,
    #[serde(rename = "publishThrottlingRateInByte")]
    pub bytes: i64,
}

impl PublishRate {
    pub fn rate(self) -> Option<Rate> {
        Rate::new(self.messages, self.bytes, 1, false)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DispatchRate {
    #[serde(rename = "dispatchThrottlingRateInMsg")]
    pub messages: i32,
    #[serde(rename = "dispatchThrottlingRateInByte")]
    pub bytes: i64,
    #[serde(rename = "relativeToPublishRate")]
    pub is_relative: bool,
    #[serde(rename = "ratePeriodInSecond")]
    pub period_seconds: i32,
}

impl Default for DispatchRate {
    fn default() -> DispatchRate {
        DispatchRate { messages: 0, bytes: 0, is_relative: false, period_seconds: 1 }
    }
}

impl DispatchRate {
    pub fn rate(self) -> Option<Rate> {
        Rate::new(self.messages, self.bytes, self.period_seconds, self.is_relative)
    }
}

/// How often one consumer may subscribe to a topic.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SubscribeRate {
    #[serde(rename = "subscribeThrottlingRatePerConsumer")]
    pub times: i32,
    #[serde(rename = "ratePeriodInSecond")]
    pub period_seconds: i32,
}

impl Default for SubscribeRate {
    fn default() -> SubscribeRate {
        SubscribeRate { times: 0, period_seconds: 30 }
    }
}

impl SubscribeRate {
    /// Each time counts as one message.
    pub fn rate(self) -> Option<Rate> {
        Rate::new(self.times, 0, self.period_seconds, false)
    }
}
