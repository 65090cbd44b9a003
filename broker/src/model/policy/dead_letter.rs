//! The dead-letter policy, and where it sends letters.

use serde::{Deserialize, Serialize};

use crate::model::name::TopicName;
use crate::model::named::Named;
use crate::model::refusal::{Refusal, Result};

const DEFAULT_DEAD_LETTER_TOPIC: &str = "{topic}-{subscription}-DLQ";
const DEFAULT_MAX_REPLAYS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeadLetterPolicy {
    pub max_redeliver_count: u32,
    #[serde(default = "yes")]
    pub enabled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ack_timeout_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expired_to_dead_letter: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay_after_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay_on_change_of: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_replays: Option<u32>,
}

/// Why a delivery failed. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Nack = 0,
    AckTimeout = 1,
    ConsumerCrash = 2,
    Expired = 3,
}

impl Named for Reason {
    const NAMES: &[(&str, Self)] = &[
        ("nack", Self::Nack),
        ("ack-timeout", Self::AckTimeout),
        ("consumer-crash", Self::ConsumerCrash),
        ("expired", Self::Expired),
    ];
}

fn yes() -> bool {
    true
}

impl DeadLetterPolicy {
    pub fn new(max_redeliver_count: u32) -> DeadLetterPolicy {
        DeadLetterPolicy {
            max_redeliver_count,
            enabled: true,
            topic: None,
            ack_timeout_ms: None,
            backoff: None,
            expired_to_dead_letter: None,
            replay_after_ms: None,
            replay_on_change_of: None,
            max_replays: None,
        }
    }

    pub fn max_replays(&self) -> u32 {
        self.max_replays.unwrap_or(DEFAULT_MAX_REPLAYS)
    }

    pub fn moves_expired(&self) -> bool {
        self.enabled && self.expired_to_dead_letter == Some(true)
    }

    /// Where a subscription's dead letters go. All partitions share one topic.
    pub fn target(&self, origin: &TopicName, subscription: &str) -> Result<TopicName> {
        let (parent, template) = (origin.parent(), self.topic.as_deref().unwrap_or(DEFAULT_DEAD_LETTER_TOPIC));
        let fill = |text: &str| {
            text.split("{topic}")
                .map(|part| part.replace("{subscription}", subscription))
                .collect::<Vec<_>>()
                .join(&parent.local)
        };
        // Split before filling, so that a slash in a name cannot move the topic to another namespace.
        let unfilled = if template.contains('/') {
            template.parse()?
        } else {
            TopicName::new(parent.namespace.clone(), true, template)?
        };
        let target = TopicName::new(unfilled.namespace, unfilled.persistent, &fill(&unfilled.local))?;
        if !target.persistent {
            return Err(Refusal::invalid("a dead-letter topic must be persistent"));
        }
        if target.parent() == parent || target == parent || target == *origin {
            return Err(Refusal::invalid(format!("the dead letters of {parent} cannot go to that same topic")));
        }
        Ok(target)
    }

    pub(super) fn check(&self) -> Result<()> {
        let sample = TopicName::new("sample/sample".parse()?, true, "TOPIC")?;
        self.target(&sample, "SUBSCRIPTION").map_err(|refusal| Refusal::invalid(format!("topic: {refusal}")))?;
        let is_misspelt =
            |name: &String| name.replace("{topic}", "").replace("{subscription}", "").contains(['{', '}']);
        let problem = match self.backoff {
            _ if self.topic.as_ref().is_some_and(is_misspelt) => {
                "topic: the only placeholders are {topic} and {subscription}"
            }
            Some(backoff) if backoff.min_ms > backoff.max_ms => "backoff: minMs is above maxMs",
            Some(backoff) if !(1.0..=1000.0).contains(&backoff.multiplier) => {
                "backoff: the multiplier is from 1 to 1000"
            }
            _ if self.ack_timeout_ms == Some(0) => "ackTimeoutMs must be above 0; leave it out for no timeout",
            _ if self.replay_after_ms == Some(0) => {
                "replayAfterMs must be above 0; leave it out for no automatic replay"
            }
            _ if self.replay_on_change_of.as_deref() == Some("") => "replayOnChangeOf must name a consumer property",
            _ => return Ok(()),
        };
        Err(Refusal::invalid(problem))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Backoff {
    pub min_ms: u64,
    pub max_ms: u64,
    pub multiplier: f64,
}

impl Default for Backoff {
    fn default() -> Backoff {
        Backoff { min_ms: 1000, max_ms: 600_000, multiplier: 2.0 }
    }
}

impl Backoff {
    /// The pause after a message's `failures`th failure.
    pub fn pause_ms(self, failures: u32) -> u64 {
        ((self.min_ms as f64 * self.multiplier.powf(f64::from(failures.saturating_sub(1)))) as u64).min(self.max_ms)
    }
}
