//! Backlog quota: a limit on a topic's largest backlog, by bytes or by age.

use cursor::PositionSet;

use crate::model::policy::QuotaAction;
use crate::model::refusal::Refusal;
use crate::model::time::{Deadline, Wall};
use crate::topic::entries::SLICE_ENTRIES;
use crate::topic::view::View;

/// Whether the topic can take another message.
#[derive(Debug)]
pub enum Verdict {
    Accept,
    Hold(Refusal),
    Refuse(Refusal),
}

/// Each answer costs a look at every subscription.
pub trait Backlogs {
    /// `None` if nothing can have a backlog.
    fn largest_bytes(&self, view: &View) -> Option<u64>;
    fn oldest_birth(&self, view: &View) -> Option<Wall>;
}

/// A backlog grows only by what is published, so the last look at the backlogs stays good for a while.
#[derive(Default)]
pub struct Quota {
    /// What is appended and not durable yet. It counts as backlog.
    pending_bytes: u64,
    pending_delayed_bytes: u64,
    /// This much can still be appended before the size limit may be reached.
    sure_room: u64,
    /// Nothing in a backlog is older. At 0, nothing is known.
    oldest_birth: Wall,
}

impl Quota {
    /// Call this when a backlog has grown in another way than by publishing, or the limits have changed.
    pub fn forget_last_look(&mut self) {
        self.sure_room = 0;
        self.oldest_birth = Wall(0);
    }

    pub fn note_appended(&mut self, bytes: u64, is_delayed: bool) {
        self.sure_room -= bytes.min(self.sure_room);
        self.pending_bytes += bytes;
        if is_delayed {
            self.pending_delayed_bytes += bytes;
        }
    }

    pub fn note_durable(&mut self, bytes: u64, delayed_bytes: u64) {
        assert!(bytes <= self.pending_bytes && delayed_bytes <= self.pending_delayed_bytes);
        self.pending_bytes -= bytes;
        self.pending_delayed_bytes -= delayed_bytes;
    }

    /// `is_delayed` says whether the message is for later.
    pub fn verdict(&mut self, view: &View, backlogs: &dyn Backlogs, is_delayed: bool) -> Verdict {
        if view.name.persistent && view.host.is_disk_full() {
            return Verdict::Refuse(Refusal::quota(if view.host.has_bucket() {
                "disk full: uploads to the bucket make no progress, and the broker takes messages again once they do"
            } else {
                "disk full: the broker takes messages again once space is freed"
            }));
        }
        let exceeded = match self.exceeded_size(view, backlogs, is_delayed) {
            by_size @ Some((QuotaAction::Refuse, _)) => by_size,
            by_size => self.exceeded_age(view, backlogs).or(by_size),
        };
        let Some((action, why)) = exceeded else { return Verdict::Accept };
        let refusal = Refusal::quota(format!("backlog quota exceeded on {}: {why}", view.name));
        if action == QuotaAction::Hold { Verdict::Hold(refusal) } else { Verdict::Refuse(refusal) }
    }

    /// How many more bytes the size limit allows, once a verdict on a fresh look has accepted.
    pub fn room(&self) -> u64 {
        if self.sure_room == 0 { u64::MAX } else { self.sure_room }
    }

    fn exceeded_size(
        &mut self,
        view: &View,
        backlogs: &dyn Backlogs,
        is_delayed: bool,
    ) -> Option<(QuotaAction, String)> {
        let (limit, action) = view.policies().size_limit()?;
        // Eviction leaves messages that are not due, so those have a limit of their own.
        if action == QuotaAction::Evict {
            let is_over = is_delayed && view.schedule.waiting_size().bytes + self.pending_delayed_bytes >= limit;
            return is_over
                .then(|| (QuotaAction::Refuse, format!("its scheduled messages have reached {limit} bytes")));
        }
        if self.sure_room == 0 {
            let largest = backlogs.largest_bytes(view)? + view.withheld.size().bytes + self.pending_bytes;
            self.sure_room = limit.max(1).saturating_sub(largest);
        }
        (self.sure_room == 0).then(|| (action, format!("its backlog has reached {limit} bytes")))
    }

    fn exceeded_age(&mut self, view: &View, backlogs: &dyn Backlogs) -> Option<(QuotaAction, String)> {
        let (limit, action) = view.policies().age_limit_ms().filter(|&(_, action)| action != QuotaAction::Evict)?;
        let is_over = |born: Wall| view.now.wall.since(born) > limit;
        if is_over(self.oldest_birth) {
            self.oldest_birth = backlogs.oldest_birth(view).unwrap_or(view.now.wall);
        }
        is_over(self.oldest_birth).then(|| (action, format!("its backlog is older than {} s", limit / 1000)))
    }
}

/// The limit at which a size quota evicts, if there is one.
pub fn eviction_bytes(view: &View) -> Option<u64> {
    view.policies().size_limit().filter(|&(_, action)| action == QuotaAction::Evict).map(|(limit, _)| limit)
}

/// The next slice to evict from a backlog whose due messages are `excess` bytes too many.
pub fn evicted_by_size(view: &View, backlog: PositionSet, excess: u64) -> PositionSet {
    let mut evictable = backlog - view.waiting();
    // The newest may overshoot, or a message larger than the quota would reach nobody.
    evictable -= &view.chunks().whole_messages(&evictable.last().into_iter().collect());
    view.chunks().whole_messages(&view.index.oldest(&evictable.lowest(SLICE_ENTRIES), excess))
}

/// The limit at which an age quota evicts, if there is one.
pub fn eviction_age_ms(view: &View) -> Option<u64> {
    view.policies().age_limit_ms().filter(|&(_, action)| action == QuotaAction::Evict).map(|(limit, _)| limit)
}

/// Those of `set` that have reached the age `limit_ms`.
pub fn evicted_by_age(view: &View, set: &PositionSet, limit_ms: u64, deadline: &mut Deadline) -> PositionSet {
    let aged = view.older_than(set, limit_ms);
    deadline.at_wall(aged.next_birth.map(|born| born + limit_ms));
    view.chunks().whole_messages(&aged.old)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::model::policy;
    use crate::topic::testing::{BYTES, Fixture, START, delayed, plain, set};

    #[derive(Default)]
    struct Counted {
        bytes: u64,
        looks: Cell<u32>,
    }

    impl Backlogs for Counted {
        fn largest_bytes(&self, _: &View) -> Option<u64> {
            self.looks.update(|looks| looks + 1);
            Some(self.bytes)
        }

        fn oldest_birth(&self, _: &View) -> Option<Wall> {
            Some(START)
        }
    }

    fn limit(limit_size: i64, limit_time: i32, policy: QuotaAction) -> Option<policy::Quota> {
        Some(policy::Quota { limit_size, limit_time, policy })
    }

    #[test]
    fn what_is_not_durable_yet_counts_and_the_backlogs_are_rarely_looked_at() {
        let (mut topic, mut quota, backlogs) = (Fixture::with([]), Quota::default(), Counted::default());
        topic.content.policy.policies.size_quota = limit(1000, -1, QuotaAction::Hold);
        for _ in 0..10 {
            assert!(matches!(quota.verdict(&topic.view(), &backlogs, false), Verdict::Accept));
            quota.note_appended(100, false);
        }
        assert!(matches!(quota.verdict(&topic.view(), &backlogs, false), Verdict::Hold(_)));
        assert_eq!(backlogs.looks.get(), 2);
    }

    #[test]
    fn a_refusal_outranks_a_hold() {
        let (mut topic, backlogs) = (Fixture::with([]), Counted { bytes: 5, ..Counted::default() });
        topic.content.policy.policies.size_quota = limit(5, -1, QuotaAction::Hold);
        topic.content.policy.policies.age_quota = limit(-1, 1, QuotaAction::Refuse);
        topic.wait(1001);
        assert!(matches!(Quota::default().verdict(&topic.view(), &backlogs, false), Verdict::Refuse(_)));
    }

    #[test]
    fn eviction_spares_the_newest_and_what_is_not_due() {
        let topic = Fixture::with([delayed(9), plain(), plain(), plain()]);
        assert_eq!(evicted_by_size(&topic.view(), set(0..4), 1), set([1]));
        assert_eq!(evicted_by_size(&topic.view(), set(0..4), 9 * BYTES), set([1, 2]));
    }
}
