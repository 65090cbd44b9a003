//! When a topic that nobody uses is deleted.

use serde::{Deserialize, Serialize};

use crate::model::named::Named;
use crate::model::refusal::{Refusal, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeleteMode {
    NoSubscriptions,
    SubscriptionsCaughtUp,
}

impl Named for DeleteMode {
    const NAMES: &[(&str, Self)] = &[
        ("delete_when_no_subscriptions", Self::NoSubscriptions),
        ("delete_when_subscriptions_caught_up", Self::SubscriptionsCaughtUp),
    ];
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InactiveTopics {
    /// Text, because a stored policy that deletes nothing may have any.
    #[serde(rename = "inactiveTopicDeleteMode")]
    pub mode: Option<String>,
    #[serde(rename = "maxInactiveDurationSeconds")]
    pub seconds: i32,
    #[serde(rename = "deleteWhileInactive")]
    pub deletes: bool,
}

impl InactiveTopics {
    pub fn off() -> InactiveTopics {
        InactiveTopics { mode: Some(DeleteMode::NoSubscriptions.name().into()), seconds: 60, deletes: false }
    }

    /// Which topics are deleted, and after how many milliseconds. `None` if none is.
    pub fn deletion(&self) -> Option<(DeleteMode, u64)> {
        let mode = self.mode.as_deref().filter(|_| self.deletes)?;
        Some((DeleteMode::from_name(mode).ok()?, u64::try_from(self.seconds).ok()?.max(1) * 1000))
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.deletes {
            DeleteMode::from_name(self.mode.as_deref().unwrap_or_default())
                .map_err(|problem| Refusal::invalid(format!("inactiveTopicDeleteMode: {problem}")))?;
            if self.seconds < 0 {
                return Err(Refusal::invalid("maxInactiveDurationSeconds cannot be negative"));
            }
        }
        Ok(())
    }
}
