//! TTL: acknowledging, on every subscription, the messages that have lived too long.

use cursor::{Position, PositionSet};
use ledger::Row;

use super::Topic;
use super::content::Content;
use crate::clock::Deadline;
use crate::storage::{Entries, RowExt, tags};

impl Content {
    /// When the shorter of the topic's TTL and the entry's own ends.
    fn expiry(&self, row: &Row) -> Option<u64> {
        let born = Some(self.birth(row)).filter(|&born| born > 0)?;
        let first_born = row.tags[tags::STORED].max(row.tags[tags::DUE]);
        let own = row.tags[tags::EXPIRES].checked_sub(first_born).filter(|&ttl| ttl > 0);
        own.into_iter().chain(self.policy.policies.ttl_ms()).min().map(|ttl| born.saturating_add(ttl))
    }

    pub fn is_expired(&self, row: &Row) -> bool {
        self.expiry(row).is_some_and(|expiry| expiry <= self.now.wall)
    }

    /// The expired ones of `set`. `deadline` learns when the next one expires.
    fn expired(&self, set: &PositionSet, deadline: &mut Deadline) -> PositionSet {
        let mut expired = PositionSet::default();
        if let Some(ttl) = self.policy.policies.ttl_ms() {
            let aged = self.older_than(set, ttl);
            deadline.at_wall(aged.next_birth.map(|born| born.saturating_add(ttl)));
            expired = aged.old;
        }
        let own = (set & &self.with_own_ttl) - self.schedule.waiting();
        if !own.is_empty() {
            // Rescheduling moves an expiry away from what its tag says.
            let moved = &own & self.schedule.times.moved_set();
            for row in self.scan(moved.iter()) {
                if self.is_expired(&row) { _ = expired.insert(row.at()) } else { deadline.at_wall(self.expiry(&row)) }
            }
            let own = own - &moved;
            expired |= &self.tagged(&own, tags::EXPIRES, 0..=self.now.wall);
            deadline.at_wall(
                self.in_order_of(&own, tags::EXPIRES, (self.now.wall, Position::MAX), 1).pop().map(|key| key.0),
            );
        }
        // A chunked message goes as a whole, with its first chunk.
        &self.whole_messages(&expired) & set
    }
}

impl Topic {
    pub(super) fn expire_messages(&mut self, deadline: &mut Deadline) {
        let content = &self.content;
        if content.policy.policies.ttl_ms().is_none() && content.with_own_ttl.is_empty() {
            return;
        }
        for subscription in self.subscriptions.values_mut().filter(|subscription| subscription.is_durable()) {
            let expired = content.expired(&subscription.expirable(content), deadline);
            subscription.expire(content, &expired);
        }
        let letters = content.expired(self.letters.held(), deadline);
        self.free_letters(&letters);
    }
}
