//! Replaying a subscription's dead letters unasked: after some time, or when its consumers have a new version.

use crate::model::policy::DeadLetterPolicy;
use crate::model::time::{Deadline, Wall};

/// How soon a replay that was refused is tried again.
const RETRY_MS: u64 = 500;

/// What an automatic replay is to take.
#[derive(Debug, PartialEq)]
pub struct ReplayOrder {
    pub before: Wall,
    pub replays_below: u32,
    pub after_ms: Option<u64>,
}

#[derive(Default)]
pub struct AutoReplay {
    /// The latest value of the consumer property whose change starts a replay. It is stored.
    version: Option<String>,
    /// The letters from before this time are owed such a replay. It is stored too.
    owed_before: Option<Wall>,
    is_replaying: bool,
    next: Wall,
}

impl AutoReplay {
    pub fn recover(version: Option<String>, owed_before: Option<Wall>) -> AutoReplay {
        AutoReplay { version, owed_before, ..AutoReplay::default() }
    }

    pub fn version(&self) -> Option<&String> {
        self.version.as_ref()
    }

    pub fn owed_before(&self) -> Option<Wall> {
        self.owed_before
    }

    /// Takes the version of a consumer that was there before the policy. That is no change.
    pub fn adopt_version(&mut self, version: Option<&String>) {
        if self.version.is_none() {
            self.version = version.cloned();
        }
    }

    /// A version that another connected consumer has is not new, as in a rolling deployment.
    pub fn note_version(&mut self, version: &String, is_shared: impl FnOnce() -> bool, wall: Wall) {
        if self.version.as_ref() != Some(version) && !is_shared() {
            self.version = Some(version.clone());
            self.owed_before = Some(wall + 1);
            self.retry_at_once();
        }
    }

    pub fn retry_at_once(&mut self) {
        self.next = Wall(0);
    }

    pub fn order(&self, policy: &DeadLetterPolicy, wall: Wall) -> Option<ReplayOrder> {
        let by_age = policy.replay_after_ms.map(|after| wall.minus(after) + 1);
        let before = by_age.max(self.owed_before)?;
        Some(ReplayOrder { before, replays_below: policy.max_replays(), after_ms: policy.replay_after_ms })
    }

    /// Returns whether a replay is to start now.
    pub fn start_if_due(&mut self, policy: &DeadLetterPolicy, wall: Wall, deadline: &mut Deadline) -> bool {
        if self.is_replaying || self.order(policy, wall).is_none() {
            return false;
        }
        self.is_replaying = self.next <= wall;
        if !self.is_replaying {
            deadline.at_wall(self.next);
        }
        self.is_replaying
    }

    /// A replay that got through says up to when, and when the next is due.
    pub fn finish(&mut self, done: Option<(Wall, Wall)>, wall: Wall) {
        self.is_replaying = false;
        self.next = wall + RETRY_MS;
        if let Some((before, next)) = done
            && self.owed_before <= Some(before)
        {
            self.owed_before = None;
            self.next = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic::testing::START;

    #[test]
    fn a_new_version_is_owed_a_replay_until_one_gets_through() {
        let (policy, deadline) = (DeadLetterPolicy::new(0), &mut Deadline::default());
        let mut replay = AutoReplay::recover(Some("1".into()), None);
        replay.note_version(&"2".into(), || true, START);
        assert!(!replay.start_if_due(&policy, START, deadline), "another consumer has that version");
        replay.note_version(&"2".into(), || false, START);
        assert!(replay.start_if_due(&policy, START, deadline) && !replay.start_if_due(&policy, START, deadline));
        replay.finish(None, START);
        assert!(replay.start_if_due(&policy, START + RETRY_MS, deadline));
        replay.finish(Some((START + 1, START + 100)), START);
        assert_eq!(replay.order(&policy, START), None);
    }
}
