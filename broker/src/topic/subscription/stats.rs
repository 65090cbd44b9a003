//! A subscription's statistics.

use std::ops::RangeInclusive;

use super::consumer::Consumer;
use super::state::Subscription;
use crate::model::ids::{LinkId, id_before};
use crate::model::stats::{ConsumerStats, CursorStats, SubscriptionStats};
use crate::model::tags;
use crate::model::time::Wall;
use crate::topic::policy::delay::is_held_back;
use crate::topic::view::View;

/// Internal stats list at most this many acknowledged ranges.
const RANGES_SHOWN: usize = 1000;

/// The figures that cost little, however many consumers and holes there are.
pub fn subscription_figures(view: &View, subscription: &Subscription) -> SubscriptionStats {
    let (counts, backlog, now) = (subscription.counts(), subscription.backlog(), view.now);
    let (kind, is_durable, mut size) = (subscription.last_kind(), subscription.is_durable(), backlog.size());
    size += view.withheld.size();
    let holds_back = kind.is_none_or(|kind| is_held_back(view.policies(), kind, is_durable));
    let delayed = if holds_back { backlog.waiting_size(view).weight } else { 0 };
    let dispatcher = subscription.dispatcher();
    let unacknowledged = dispatcher.map_or(0, |dispatcher| dispatcher.consumers.held_messages());
    let limit = dispatcher.and_then(|dispatcher| dispatcher.consumers.limits().per_subscription);
    let (pending, why_blocked) = subscription.pending_dead_letters();
    let (msg_rate_out, msg_throughput_out) = counts.delivered.rates(now);
    SubscriptionStats {
        kind: kind.map_or("None".into(), |kind| kind.to_string()),
        is_durable,
        durable: is_durable,
        msg_backlog: size.weight,
        backlog_entries: size.entries,
        backlog_size: size.bytes,
        msg_delayed: delayed,
        // A consumer that does not wait can have acknowledged part of a delayed batch.
        msg_backlog_no_delayed: size.weight - delayed.min(size.weight),
        unacked_messages: unacknowledged,
        blocked_subscription_on_unacked_msgs: limit.is_some_and(|most| unacknowledged >= most),
        blocked_on_dispatch_rate: subscription.is_throttled(),
        msg_rate_out,
        msg_throughput_out,
        msg_out_counter: counts.delivered.messages,
        bytes_out_counter: counts.delivered.bytes,
        msg_rate_redeliver: counts.redelivered.rates(now).0,
        msg_rate_expired: counts.expired.rates(now).0,
        msg_expired: counts.expired.messages,
        total_msg_expired: counts.expired.messages,
        total_msg_evicted: counts.evicted,
        total_msg_dead_lettered: counts.dead_lettered,
        total_msg_dropped: counts.dropped,
        total_msg_replayed: counts.replayed,
        total_msg_delivered_early: counts.early,
        dead_letters_pending: view.open_size(backlog.cursor(), pending).weight,
        dead_letter_blocked_reason: why_blocked.cloned(),
        unreadable_entries: dispatcher.map_or(0, |dispatcher| dispatcher.queue.unreadable.len()),
        last_consumed_timestamp: counts.last_delivered,
        last_acked_timestamp: counts.last_acknowledged,
        last_expire_timestamp: counts.last_expired,
        consumer_count: subscription.consumer_count(),
        ..SubscriptionStats::default()
    }
}

pub fn subscription_details(view: &View, subscription: &Subscription) -> SubscriptionStats {
    let oldest = subscription.backlog().entries(view).first().and_then(|first| view.index.row_at(first));
    let active = subscription.dispatcher().and_then(|it| Some(it.consumers.get(it.router.active()?)));
    SubscriptionStats {
        last_consumed_flow_timestamp: subscription.consumers().map(|each| each.last_flow).max().unwrap_or_default(),
        earliest_msg_publish_time_in_backlog: oldest.map(|row| Wall(row.tags[tags::PUBLISHED])),
        non_contiguous_deleted_messages_ranges: acknowledged_ranges(subscription).count() as u64,
        allow_out_of_order_delivery: subscription.consumers().any(|consumer| consumer.info.allows_out_of_order),
        active_consumer_name: active.map(|consumer| consumer.info.name.clone()),
        subscription_properties: subscription.record().properties.clone(),
        consumers: subscription.consumers().map(|consumer| describe(view, subscription, consumer)).collect(),
        ..subscription_figures(view, subscription)
    }
}

pub fn consumer_stats(view: &View, subscription: &Subscription, link: LinkId) -> Option<ConsumerStats> {
    subscription.dispatcher().map(|dispatcher| describe(view, subscription, dispatcher.consumers.get(link)))
}

fn describe(view: &View, subscription: &Subscription, consumer: &Consumer) -> ConsumerStats {
    let limit = subscription.dispatcher().and_then(|dispatcher| dispatcher.consumers.limits().per_consumer);
    let (msg_rate_out, msg_throughput_out) = consumer.delivered.rates(view.now);
    ConsumerStats {
        consumer_name: consumer.info.name.clone(),
        available_permits: consumer.permits.min(i32::MAX.into()),
        unacked_messages: consumer.held_messages,
        blocked_consumer_on_unacked_msgs: limit.is_some_and(|most| consumer.held_messages >= most),
        msg_rate_out,
        msg_throughput_out,
        msg_out_counter: consumer.delivered.messages,
        bytes_out_counter: consumer.delivered.bytes,
        address: consumer.info.client.address.clone(),
        client_version: consumer.info.client.version.clone(),
        connected_since: consumer.since,
        metadata: consumer.info.metadata.clone(),
        last_consumed_flow_timestamp: consumer.last_flow,
        last_consumed_timestamp: consumer.last_delivered,
        last_consumed_time: consumer.last_delivered,
        last_acked_timestamp: consumer.last_acknowledged,
        last_acked_time: consumer.last_acknowledged,
    }
}

/// The runs of acknowledged entries above the cursor's floor, each with its ledger.
fn acknowledged_ranges(subscription: &Subscription) -> impl Iterator<Item = (u64, RangeInclusive<u32>)> {
    subscription.backlog().cursor().individually_acknowledged().ledgers().flat_map(|(ledger, entries)| {
        let mut entries = entries.iter();
        std::iter::from_fn(move || Some((ledger, entries.next_range()?)))
    })
}

pub fn cursor_stats(view: &View, subscription: &Subscription) -> CursorStats {
    let as_text = |(ledger, range): (u64, RangeInclusive<u32>)| {
        format!("({ledger}:{}..{ledger}:{}]", i64::from(*range.start()) - 1, range.end())
    };
    let ranges: Vec<_> = acknowledged_ranges(subscription).take(RANGES_SHOWN).map(as_text).collect();
    let unsent = match subscription.dispatcher() {
        Some(dispatcher) => dispatcher.queue.ready.first(),
        None => subscription.backlog().entries(view).first(),
    };
    let (ledger, entry) = id_before(subscription.backlog().cursor().floor());
    CursorStats {
        mark_delete_position: format!("{ledger}:{entry}"),
        read_position: unsent.unwrap_or(view.entries.end()).to_string(),
        individually_deleted_messages: format!("[{}]", ranges.join(",")),
        total_non_contiguous_deleted_messages_range: acknowledged_ranges(subscription).count() as u64,
        messages_consumed_counter: subscription.counts().delivered.messages,
        state: "Open",
        active: subscription.dispatcher().is_some(),
        properties: Default::default(),
    }
}
