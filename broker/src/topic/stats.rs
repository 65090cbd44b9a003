//! A topic's statistics, in the JSON of Pulsar's admin API and with a few fields more.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Topic;
use super::meter::Meter;
use super::subscription::Subscription;
use crate::clock::timestamp;
use crate::storage::Entries;
use crate::wire::id_before;

/// Since the broker started.
#[derive(Default)]
pub(super) struct Totals {
    pub published: Meter,
    pub duplicates: u64,
    pub refused: u64,
    pub cancelled: u64,
    /// Messages and bytes delivered by subscriptions that are gone.
    delivered: (u64, u64),
}

impl Totals {
    pub fn absorb(&mut self, subscription: &Subscription) {
        let delivered = subscription.delivered();
        self.delivered = (self.delivered.0 + delivered.messages, self.delivered.1 + delivered.bytes);
    }
}

/// What can be said of every topic of a broker every few seconds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub disk_bytes: u64,
    /// Of the subscription that is furthest behind.
    pub msg_backlog: u64,
    pub msg_rate_in: f64,
    pub msg_rate_out: f64,
    pub msg_scheduled: u64,
    pub dead_letters_held: u64,
    pub producers: usize,
    pub subscriptions: usize,
    pub msg_in_counter: u64,
    pub msg_out_counter: u64,
    pub bytes_in_counter: u64,
    pub bytes_out_counter: u64,
}

pub(super) fn id_text((ledger, entry): (i64, i64)) -> String {
    format!("{ledger}:{entry}")
}

fn average_size(meter: &Meter) -> f64 {
    meter.bytes as f64 / meter.messages.max(1) as f64
}

impl Topic {
    pub fn summary(&self) -> Summary {
        let (content, published, gone) = (&self.content, &self.totals.published, self.totals.delivered);
        let delivered = || self.subscriptions.values().map(|subscription| subscription.delivered());
        Summary {
            disk_bytes: content.size.bytes,
            msg_backlog: self.durable_subscriptions().map(|each| each.backlog().weight).max().unwrap_or(0),
            msg_rate_in: published.rates(content.now).0,
            msg_rate_out: delivered().fold(0.0, |sum, meter| sum + meter.rates(content.now).0),
            msg_scheduled: content.schedule.waiting_size().weight,
            dead_letters_held: self.letters.messages_in(content, self.letters.held()),
            producers: self.producers.connected.len(),
            subscriptions: self.subscriptions.len(),
            msg_in_counter: published.messages,
            msg_out_counter: gone.0 + delivered().map(|meter| meter.messages).sum::<u64>(),
            bytes_in_counter: published.bytes,
            bytes_out_counter: gone.1 + delivered().map(|meter| meter.bytes).sum::<u64>(),
        }
    }

    pub fn stats(&mut self) -> Value {
        self.sweep_now();
        let (content, totals, now) = (&self.content, &self.totals, self.content.now);
        let publishers = self.producers.connected.values().map(|producer| {
            let (rate, throughput) = producer.meter.rates(now);
            json!({
                "producerId": producer.link.id, "producerName": &*producer.name, "accessMode": producer.mode,
                "msgRateIn": rate, "msgThroughputIn": throughput, "averageMsgSize": average_size(&producer.meter),
                "address": producer.link.peer.address, "clientVersion": producer.link.peer.client_version,
                "connectedSince": timestamp(producer.since), "metadata": producer.metadata, "heldSends": producer.held.len(),
            })
        });
        let summary = self.summary();
        let bytes_out = self.subscriptions.values().fold(0.0, |sum, each| sum + each.delivered().rates(now).1);
        let subscriptions: Map<_, _> =
            self.subscriptions.iter().map(|(name, subscription)| (name.clone(), subscription.stats(content))).collect();
        let (policies, in_rates) = (&content.policy.policies, totals.published.rates(now));
        let figure_of_each =
            |field: &'static str| subscriptions.values().filter_map(move |stats| stats[field].as_i64());
        let earliest_published = figure_of_each("earliestMsgPublishTimeInBacklog").filter(|&time| time >= 0).min();
        let acknowledged_ranges: i64 = figure_of_each("nonContiguousDeletedMessagesRanges").sum();
        let oldest = self.oldest_in_backlog();
        json!({
            "lastPublishTimeStamp": content.store_times.last(), "nonContiguousDeletedMessagesRanges": acknowledged_ranges,
            "earliestMsgPublishTimeInBacklogs": earliest_published.unwrap_or(-1),
            "oldestBacklogMessageAgeSeconds": oldest.map_or(-1, |(born, _)| (now.wall.saturating_sub(born) / 1000) as i64),
            "oldestBacklogMessageSubscriptionName": oldest.map(|(_, name)| name),
            "msgRateIn": in_rates.0, "msgThroughputIn": in_rates.1, "msgRateOut": summary.msg_rate_out, "msgThroughputOut": bytes_out,
            "msgInCounter": totals.published.messages, "bytesInCounter": totals.published.bytes,
            "msgOutCounter": summary.msg_out_counter, "bytesOutCounter": summary.bytes_out_counter, "averageMsgSize": average_size(&totals.published),
            "storageSize": content.size.bytes,
            "topicCreationTimeStamp": self.record.created, "lastPublishTimestamp": content.store_times.last(),
            "backlogSize": self.durable_subscriptions().map(|subscription| subscription.backlog().bytes).max().unwrap_or(0),
            "backlogQuotaLimitSize": policies.size_limit().map_or(-1, |(bytes, _)| bytes as i64),
            "backlogQuotaLimitTime": policies.age_limit_ms().map_or(-1, |(ms, _)| ms as i64 / 1000),
            "deduplicationStatus": if policies.deduplication == Some(true) { "Enabled" } else { "Disabled" },
            "waitingPublishers": self.producers.len() - self.producers.connected.len(), "topicEpoch": self.record.epoch,
            "msgScheduled": summary.msg_scheduled, "totalMsgCancelled": totals.cancelled,
            "deadLettersHeld": summary.dead_letters_held,
            "totalMsgDeduplicated": totals.duplicates, "totalSendsRefused": totals.refused,
            "publishers": publishers.collect::<Vec<_>>(), "subscriptions": subscriptions, "replication": {},
        })
    }

    pub fn internal_stats(&mut self) -> Value {
        self.sweep_now();
        let content = &self.content;
        let size_of = |ledger: u64| {
            content.stored.ledger(ledger).map(|entries| content.store().measure(ledger, entries)).unwrap_or_default()
        };
        let ledgers = content.stored.ledgers().map(|(ledger, _)| {
            let size = size_of(ledger);
            json!({ "ledgerId": ledger, "entries": size.entries, "size": size.bytes, "offloaded": false })
        });
        let current = self.log.next_position().map(|next| size_of(next.ledger)).unwrap_or_default();
        let cursors: Map<_, _> = self
            .subscriptions
            .iter()
            .map(|(name, subscription)| (name.clone(), subscription.cursor_stats(content)))
            .collect();
        json!({
            "entriesAddedCounter": self.inflow.entries_added, "numberOfEntries": content.size.entries, "totalSize": content.size.bytes,
            "currentLedgerEntries": current.entries, "currentLedgerSize": current.bytes,
            "lastConfirmedEntry": id_text(id_before(content.end)),
            "state": if self.record.terminated { "Terminated" } else { "LedgerOpened" },
            "ledgers": ledgers.collect::<Vec<_>>(), "cursors": cursors, "properties": self.record.properties,
            "compactedLedger": { "ledgerId": -1, "entries": -1, "size": -1, "offloaded": false },
        })
    }
}
