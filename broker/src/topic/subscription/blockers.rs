//! Why a subscription's backlog does not drain.

use cursor::PositionSet;

use super::consumer::Consumer;
use super::dispatcher::Dispatcher;
use super::state::Subscription;
use super::stats::subscription_figures;
use crate::model::delivery::{Blocker, ConsumerBlocker, ConsumerDelivery, SubscriptionDelivery};
use crate::topic::transactions::OpenTransaction;
use crate::topic::view::View;

fn is_standby(dispatcher: &Dispatcher, consumer: &Consumer) -> bool {
    dispatcher.router.active().is_some_and(|active| active != consumer.link())
}

fn blocker_of(dispatcher: &Dispatcher, consumer: &Consumer) -> Option<ConsumerBlocker> {
    match dispatcher.consumers.limits().per_consumer {
        _ if is_standby(dispatcher, consumer) => None,
        Some(unacknowledged) if consumer.held_messages >= unacknowledged => {
            Some(ConsumerBlocker::Limit { unacknowledged })
        }
        _ if consumer.permits <= 0 => Some(ConsumerBlocker::NoPermits),
        _ => consumer.is_stalled.then_some(ConsumerBlocker::NotReading),
    }
}

/// What stands between the consumers and the messages that could be sent now.
fn dispatch_blockers(
    dispatcher: &Dispatcher,
    is_throttled: bool,
    count: impl Fn(&PositionSet) -> u64,
) -> Vec<(Blocker, u64)> {
    let (queue, consumers) = (&dispatcher.queue, &dispatcher.consumers);
    let for_anyone = count(&queue.ready) + count(&queue.returned);
    let mut blockers = vec![(Blocker::Ordering, count(&queue.blocked)), (Blocker::Damage, count(&queue.unreadable))];
    let unsent = for_anyone + count(consumers.parked());
    if let Some(unacknowledged) = consumers.limits().per_subscription.filter(|&most| consumers.held_messages() >= most)
    {
        blockers.push((Blocker::SubscriptionLimit { unacknowledged }, unsent));
    }
    if is_throttled {
        blockers.push((Blocker::DispatchRate, unsent));
    }
    let mut kinds: Vec<_> = consumers.iter().filter_map(|consumer| blocker_of(dispatcher, consumer)).collect();
    kinds.sort();
    kinds.dedup();
    blockers.extend(kinds.into_iter().map(|kind| (Blocker::Consumer(kind), unsent)));
    blockers
}

/// `transactions` are those that are open on the topic.
pub fn explain_delivery(
    view: &View,
    subscription: &Subscription,
    transactions: &[OpenTransaction],
) -> SubscriptionDelivery {
    let figures = subscription_figures(view, subscription);
    let count = |entries: &PositionSet| view.open_size(subscription.backlog().cursor(), entries).weight;
    let mut blockers = vec![
        (Blocker::BackOff, count(subscription.backing_off())),
        (Blocker::NotDue, figures.msg_delayed),
        (Blocker::Unacknowledged, figures.unacked_messages),
    ];
    if let Some(reason) = figures.dead_letter_blocked_reason {
        blockers.push((Blocker::DeadLetterTopic { reason }, figures.dead_letters_pending));
    }
    // The one that sent first holds back all the others.
    if let Some((_, id)) = transactions.iter().filter_map(|open| Some((open.first_sent?, open.id))).min() {
        blockers.push((Blocker::SentInTransaction(id), view.withheld.size().weight));
    }
    if let Some(open) = transactions.iter().find(|open| open.claimed.contains_key(subscription.name())) {
        let claimed = subscription.backlog().among(view, &view.claimed(subscription.record().id));
        blockers.push((Blocker::AcknowledgedInTransaction(open.id), count(&claimed)));
    }
    let mut consumers = Vec::new();
    match subscription.dispatcher() {
        None => blockers.push((Blocker::NoConsumer, figures.msg_backlog_no_delayed)),
        Some(dispatcher) => {
            blockers.extend(dispatch_blockers(dispatcher, subscription.is_throttled(), count));
            consumers.extend(dispatcher.consumers.iter().map(|consumer| ConsumerDelivery {
                name: consumer.info.name.clone(),
                address: consumer.info.client.address.clone(),
                unacknowledged: consumer.held_messages,
                permits: consumer.permits.clamp(0, i32::MAX.into()) as u64,
                rate: consumer.delivered.rates(view.now).0,
                is_standby: is_standby(dispatcher, consumer),
                blocker: blocker_of(dispatcher, consumer),
            }));
        }
    }
    blockers.retain(|&(_, messages)| messages > 0);
    SubscriptionDelivery {
        kind: subscription.last_kind().map(|kind| kind.to_string()),
        is_durable: figures.is_durable,
        backlog: figures.msg_backlog,
        unacknowledged: figures.unacked_messages,
        rate: figures.msg_rate_out,
        replayed: figures.total_msg_replayed,
        consumers,
        blockers,
    }
}
