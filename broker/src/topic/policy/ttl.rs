//! TTL: which messages have lived too long, by the topic's limit or by their own.

use cursor::{Position, PositionSet};

use crate::model::tags;
use crate::model::time::{Deadline, Wall};
use crate::topic::context::{Index, Row};
use crate::topic::entries::Arrived;
use crate::topic::view::View;

/// When the shorter of the topic's TTL and the entry's own ends.
fn expiry(view: &View, row: &Row) -> Option<Wall> {
    let first_born = row.tags[tags::STORED].max(row.tags[tags::DUE]);
    let own = row.tags[tags::EXPIRES].checked_sub(first_born).filter(|&ttl| ttl > 0);
    let ttl = own.into_iter().chain(view.policies().ttl_ms()).min()?;
    Some(view.birth(row)).filter(|&born| born > Wall(0)).map(|born| born + ttl)
}

/// Delivery asks this of every entry, so an expired one is never sent, however late the next sweep is.
pub fn is_expired(view: &View, row: &Row) -> bool {
    expiry(view, row).is_some_and(|expiry| expiry <= view.now.wall)
}

#[derive(Default)]
pub struct Ttl {
    with_own_ttl: PositionSet,
}

impl Ttl {
    pub fn recover(index: &dyn Index, stored: &PositionSet) -> Ttl {
        Ttl { with_own_ttl: index.tagged(stored, tags::EXPIRES, tags::ANY) }
    }

    pub fn add(&mut self, arrived: &Arrived) {
        self.with_own_ttl |= &arrived.with_own_ttl;
    }

    pub fn forget(&mut self, entries: &PositionSet) {
        self.with_own_ttl -= entries;
    }

    pub fn applies(&self, view: &View) -> bool {
        view.policies().ttl_ms().is_some() || !self.with_own_ttl.is_empty()
    }

    /// The expired ones of `set`. `deadline` learns when the next one expires.
    pub fn expired(&self, view: &View, set: &PositionSet, deadline: &mut Deadline) -> PositionSet {
        let mut expired = PositionSet::default();
        if let Some(ttl) = view.policies().ttl_ms() {
            let aged = view.older_than(set, ttl);
            deadline.at_wall(aged.next_birth.map(|born| born + ttl));
            expired = aged.old;
        }
        let own = (set & &self.with_own_ttl) - view.waiting();
        // Rescheduling moves an expiry away from what its tag says.
        let rescheduled = &own & view.schedule.times().rescheduled();
        for row in view.index.scan(rescheduled.iter()) {
            if is_expired(view, &row) {
                expired.insert(row.position);
            } else {
                deadline.at_wall(expiry(view, &row));
            }
        }
        let (own, wall) = (own - &rescheduled, view.now.wall.0);
        expired |= &view.index.tagged(&own, tags::EXPIRES, 0..=wall);
        let next = view.index.in_order_of(&own, tags::EXPIRES, (wall, Position::MAX), 1).pop();
        deadline.at_wall(next.map(|(time, _)| Wall(time)));
        // A chunked message goes as a whole, with its first chunk.
        view.chunks().whole_messages(&expired)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::message::Description;
    use crate::topic::testing::{Fixture, START, chunk, delayed, plain, set};

    fn expired(topic: &Fixture) -> (PositionSet, Option<Wall>) {
        let (view, mut deadline) = (topic.view(), Deadline::default());
        (Ttl::recover(view.index, view.stored()).expired(&view, view.stored(), &mut deadline), deadline.time())
    }

    #[test]
    fn the_shorter_of_two_ttls_counts() {
        let own = |ms| Description { own_ttl_ms: Some(ms), ..plain() };
        let mut topic = Fixture::with([plain(), own(300), own(5000)]);
        topic.content.policy.policies.ttl_seconds = Some(1);
        assert_eq!(expired(&topic), (set([]), Some(START + 300)));
        topic.wait(300);
        assert_eq!(expired(&topic), (set([1]), Some(START + 1000)));
        topic.wait(700);
        assert_eq!(expired(&topic).0, set(0..3));
    }

    #[test]
    fn a_delayed_message_ages_from_its_delivery_time() {
        let mut topic = Fixture::with([delayed(5000)]);
        topic.content.policy.policies.ttl_seconds = Some(1);
        topic.wait(5999);
        assert_eq!(expired(&topic), (set([]), Some(START + 6000)));
    }

    #[test]
    fn a_chunked_message_expires_with_its_first_chunk() {
        let mut topic = Fixture::with([chunk(7, 0, false)]);
        topic.content.policy.policies.ttl_seconds = Some(1);
        topic.wait(1000);
        topic.publish([plain(), chunk(7, 1, true)]);
        assert_eq!(expired(&topic).0, set([0, 2]));
    }
}
