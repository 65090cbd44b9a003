//! A subscription's statistics. Totals count from when the broker started.

use std::ops::RangeInclusive;

use cursor::Position;
use serde_json::{Value, json};

use super::{Consumer, Subscription};
use crate::clock::timestamp;
use crate::policy::limit;
use crate::storage::{Entries, tags};
use crate::topic::content::Content;
use crate::topic::meter::Meter;
use crate::topic::stats::id_text;
use crate::wire::{commands, id_before};

/// Internal stats list at most this many acknowledged ranges.
const RANGES_SHOWN: usize = 1000;

#[derive(Default)]
pub(super) struct Counts {
    pub delivered: Meter,
    pub redelivered: Meter,
    pub expired: Meter,
    pub evicted: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
    pub replayed: u64,
    /// Delayed messages that were delivered before their time, as their subscription type asks.
    pub early: u64,
    pub last_delivered: u64,
    pub last_acknowledged: u64,
    pub last_expired: u64,
}

impl Subscription {
    pub(in crate::topic) fn delivered(&self) -> &Meter {
        &self.counts.delivered
    }

    fn is_over(&self, messages: u64, policy: Option<i32>) -> bool {
        !self.is_ordered() && limit(policy).is_some_and(|most| messages >= most)
    }

    fn is_blocked(&self, content: &Content, consumer: &Consumer) -> bool {
        self.is_over(consumer.held_messages, content.policy.policies.unacknowledged_per_consumer)
    }

    fn kind_name(&self) -> String {
        self.last_kind.map_or("None".into(), |kind| kind.to_string())
    }

    pub fn stats(&self, content: &Content) -> Value {
        let (counts, now) = (&self.counts, content.now);
        let consumers = self.consumers().iter().map(|consumer| {
            let (rate, throughput) = consumer.delivered.rates(now);
            json!({
                "consumerName": consumer.name, "availablePermits": consumer.permits.min(i32::MAX.into()), "unackedMessages": consumer.held_messages,
                "blockedConsumerOnUnackedMsgs": self.is_blocked(content, consumer), "msgRateOut": rate, "msgThroughputOut": throughput,
                "msgOutCounter": consumer.delivered.messages, "bytesOutCounter": consumer.delivered.bytes,
                "address": consumer.link.peer.address, "clientVersion": consumer.link.peer.client_version,
                "connectedSince": timestamp(consumer.since), "metadata": consumer.metadata,
                "lastConsumedFlowTimestamp": consumer.last_flow,
                "lastConsumedTimestamp": consumer.last_delivered, "lastConsumedTime": timestamp(consumer.last_delivered),
                "lastAckedTimestamp": consumer.last_acknowledged, "lastAckedTime": timestamp(consumer.last_acknowledged),
            })
        });
        let delays = self.last_kind.is_none_or(|kind| super::dispatcher::delays(content, kind, self.is_durable()));
        let delayed = if delays { self.waiting_size(content).weight } else { 0 };
        let unacknowledged = self.consumers().iter().map(|consumer| consumer.held_messages).sum();
        let dispatcher = self.dispatcher.as_ref();
        let active =
            dispatcher.and_then(|dispatcher| dispatcher.router.active()).map(|index| &self.consumers()[index].name);
        let (rate, throughput) = counts.delivered.rates(now);
        let mut stats = json!({
            "type": self.kind_name(), "isDurable": self.is_durable(), "durable": self.is_durable(), "isReplicated": false,
            "consumersAfterMarkDeletePosition": {},
            "msgBacklog": self.backlog.weight, "backlogSize": self.backlog.bytes,
            "msgDelayed": delayed, "msgBacklogNoDelayed": self.backlog.weight.saturating_sub(delayed), "unackedMessages": unacknowledged,
            "blockedSubscriptionOnUnackedMsgs": self.is_over(unacknowledged, content.policy.policies.unacknowledged_per_subscription),
            "msgRateOut": rate, "msgThroughputOut": throughput, "msgOutCounter": counts.delivered.messages, "bytesOutCounter": counts.delivered.bytes,
            "msgRateRedeliver": counts.redelivered.rates(now).0, "msgRateExpired": counts.expired.rates(now).0,
            "totalMsgExpired": counts.expired.messages, "totalMsgEvicted": counts.evicted, "totalMsgDeadLettered": counts.dead_lettered,
            "totalMsgDropped": counts.dropped, "totalMsgReplayed": counts.replayed, "totalMsgDeliveredEarly": counts.early,
            "deadLettersPending": content.open_size(self.cursor(), &self.progress.failures.dying).weight,
            "deadLetterBlockedReason": self.errands.why_not_moved,
            "unreadableEntries": dispatcher.map_or(0, |dispatcher| dispatcher.unreadable.len()),
            "lastConsumedTimestamp": counts.last_delivered, "lastAckedTimestamp": counts.last_acknowledged,
            "activeConsumerName": active, "subscriptionProperties": self.record.properties, "consumers": consumers.collect::<Vec<_>>(),
        });
        let last_flow = self.consumers().iter().map(|consumer| consumer.last_flow).max();
        let oldest = self.unacknowledged(content).first().and_then(|first| content.row_at(first));
        stats["replicated"] = false.into();
        stats["backlogEntries"] = self.backlog.entries.into();
        stats["msgExpired"] = counts.expired.messages.into();
        stats["lastExpireTimestamp"] = counts.last_expired.into();
        stats["lastConsumedFlowTimestamp"] = last_flow.unwrap_or(0).into();
        stats["allowOutOfOrderDelivery"] = self.consumers().iter().any(|consumer| consumer.allows_out_of_order).into();
        stats["nonContiguousDeletedMessagesRanges"] = self.acknowledged_ranges().count().into();
        stats["earliestMsgPublishTimeInBacklog"] = oldest.map_or(-1, |row| row.tags[tags::PUBLISHED] as i64).into();
        stats
    }

    /// The runs of acknowledged entries above the cursor's floor, each with its ledger.
    fn acknowledged_ranges(&self) -> impl Iterator<Item = (u64, RangeInclusive<u32>)> {
        self.cursor().individually_acknowledged().ledgers().flat_map(|(ledger, entries)| {
            let mut entries = entries.iter();
            std::iter::from_fn(move || Some((ledger, entries.next_range()?)))
        })
    }

    pub fn cursor_stats(&self, content: &Content) -> Value {
        let describe = |(ledger, range): (u64, RangeInclusive<u32>)| {
            format!("({ledger}:{}..{ledger}:{}]", i64::from(*range.start()) - 1, range.end())
        };
        let ranges: Vec<_> = self.acknowledged_ranges().take(RANGES_SHOWN).map(describe).collect();
        let count = self.acknowledged_ranges().count();
        let unsent = self
            .dispatcher
            .as_ref()
            .map_or_else(|| self.unacknowledged(content).first(), |dispatcher| dispatcher.ready.first());
        let read: Position = unsent.unwrap_or(content.end);
        json!({
            "markDeletePosition": id_text(id_before(self.cursor().floor())), "readPosition": read.to_string(),
            "individuallyDeletedMessages": format!("[{}]", ranges.join(",")), "totalNonContiguousDeletedMessagesRange": count,
            "messagesConsumedCounter": self.counts.delivered.messages, "state": "Open", "active": self.dispatcher.is_some(), "properties": {},
        })
    }

    pub fn consumer_stats(
        &self,
        content: &Content,
        key: u64,
        request_id: u64,
    ) -> Option<commands::ConsumerStatsResponse> {
        let consumer = self.consumers().iter().find(|consumer| consumer.link.key == key)?;
        let (rate_out, throughput_out) = consumer.delivered.rates(content.now);
        Some(commands::ConsumerStatsResponse {
            request_id,
            error: None,
            message: None,
            rate_out,
            throughput_out,
            rate_redeliver: self.counts.redelivered.rates(content.now).0,
            name: consumer.name.clone(),
            permits: consumer.permits.max(0) as u64,
            unacknowledged: consumer.held_messages,
            blocked: self.is_blocked(content, consumer),
            address: consumer.link.peer.address.clone(),
            connected_since: timestamp(consumer.since),
            kind: self.kind_name(),
            rate_expired: self.counts.expired.rates(content.now).0,
            backlog: self.backlog.weight,
        })
    }
}
