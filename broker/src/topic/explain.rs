//! Answers for an operator who is about to act: why messages do not flow, and what an action would take.

use cursor::{Position, PositionSet};

use super::inspect::{AllBacklogs, Inspection};
use super::policy::quota::{Quota, Verdict};
use super::subscription::explain_delivery;
use crate::model::delivery::{ProducerBlocker, ProducerDelivery, TopicDelivery};
use crate::model::refusal::Result;
use crate::model::stats::{BeyondLimit, Clearable};

impl Inspection<'_> {
    fn producer_blocker(&self) -> Option<ProducerBlocker> {
        // A quota of its own, because a look changes what a quota remembers.
        match Quota::default().verdict(&self.view, &AllBacklogs(self.subscriptions, self.letters), false) {
            _ if self.record.terminated => Some(ProducerBlocker::Terminated),
            Verdict::Refuse(refusal) => Some(ProducerBlocker::Refused { reason: refusal.reason }),
            Verdict::Hold(refusal) => Some(ProducerBlocker::Held { reason: refusal.reason }),
            Verdict::Accept => self.intake.throttle().retry_at().map(|_| ProducerBlocker::PublishRate),
        }
    }

    /// With all subscriptions, or `only` one.
    pub fn delivery(&self, only: Option<&str>) -> TopicDelivery {
        let (view, transactions) = (&self.view, self.transactions(None));
        let producers = self.intake.producers().connected().map(|producer| ProducerDelivery {
            name: producer.info.name.to_string(),
            address: producer.info.client.address.clone(),
            rate: producer.meter.rates(view.now).0,
            held_sends: producer.held.len() as u64,
        });
        let chosen = self.subscriptions.iter().filter(|each| only.is_none_or(|name| name == each.name()));
        TopicDelivery {
            producers: producers.collect(),
            producer_blocker: self.producer_blocker(),
            subscriptions: chosen
                .map(|each| (each.name().into(), explain_delivery(view, each, &transactions)))
                .collect(),
        }
    }

    pub fn clearable_backlog(&self, subscription: &str) -> Result<Clearable> {
        let (view, backlog) = (&self.view, self.subscription(subscription)?.backlog());
        let letters = backlog.among(view, self.letters.held());
        Ok(Clearable {
            messages: backlog.size().weight,
            scheduled: backlog.waiting_size(view).weight,
            dead_letters: self.letters.count(view.index, &letters),
        })
    }

    pub fn count_letters(&self, entries: &PositionSet) -> u64 {
        self.letters.count(self.view.index, entries)
    }

    /// The next `count` entries of a backlog from `start` on, each with what is open of a half-acknowledged batch.
    /// A chunked message has only its first.
    pub fn backlog_page(
        &self,
        subscription: &str,
        start: Position,
        count: usize,
    ) -> Result<Vec<(Position, Option<Vec<u64>>)>> {
        let backlog = self.subscription(subscription)?.backlog();
        let firsts = backlog.entries(&self.view) - self.view.chunks().later();
        let open_in = |position| backlog.cursor().batches().get(&position).map(|open| open.words().to_vec());
        Ok(firsts.iter_from(start).take(count).map(|position| (position, open_in(position))).collect())
    }

    /// What is older than `age_ms`, or does not fit the newest `bytes`. Only a topic's own TTL ends the dead letters
    /// that it holds, so they count only if `is_own_ttl`.
    pub fn beyond_limit(&self, age_ms: Option<u64>, bytes: Option<u64>, is_own_ttl: bool) -> BeyondLimit {
        let view = &self.view;
        let beyond = |entries: &PositionSet| {
            let mut found = age_ms.map(|ms| view.older_than(entries, ms).old).unwrap_or_default();
            let excess = bytes.map_or(0, |bytes| view.index.size_of(entries).bytes.saturating_sub(bytes));
            if excess > 0 {
                found |= &view.index.oldest(entries, excess);
            }
            found
        };
        let (mut acknowledged, mut unacknowledged) =
            (view.stored().clone() - view.waiting() - self.letters.held(), PositionSet::default());
        for subscription in self.subscriptions.durable() {
            let backlog = subscription.backlog().entries(view) - view.waiting();
            acknowledged -= &backlog;
            unacknowledged |= &beyond(&backlog);
        }
        if let Some(ms) = age_ms.filter(|_| is_own_ttl) {
            unacknowledged |= &view.older_than(self.letters.held(), ms).old;
        }
        let count = |entries: &PositionSet| view.index.size_of(entries).weight;
        BeyondLimit { unacknowledged: count(&unacknowledged), acknowledged: count(&beyond(&acknowledged)) }
    }
}
