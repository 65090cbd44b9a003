//! The whole topic with no store: who is sent what, and how much work that takes.

use std::sync::Arc;

use cursor::{Position, PositionSet};

use super::testing::{FakeHost, FakeIndex, START, at, chunk, now, plain, set};
use super::*;
use crate::model::client::Client;
use crate::model::ids::LinkId;
use crate::model::message::{Description, NewEntry, Publish, SendId, Sequence};
use crate::model::policy::{Policies, Quota, QuotaAction, TopicPolicy};
use crate::model::records::TopicRecord;
use crate::model::subscription_type::SubscriptionType::{self, Failover, KeyShared, Shared};

use crate::model::transaction::{Outcome, TransactionId};

const PRODUCER: LinkId = LinkId(1 << 32);

/// A driver whose writes are durable at once.
struct Harness {
    topic: Topic,
    index: FakeIndex,
    host: FakeHost,
    elapsed_ms: u64,
    /// The effects that are not appends.
    effects: Vec<Effect>,
}

impl Harness {
    fn new(policies: Policies) -> Harness {
        let (index, host) = (FakeIndex::default(), FakeHost::default());
        let cx = Context { now: now(0), log_end: index.end(), index: &index, host: &host };
        let policy = TopicPolicy { policies, ..TopicPolicy::default() };
        let mut topic =
            Topic::new(&cx, "t".parse().unwrap(), TopicRecord::default(), Arc::default(), policy, Recovered::default());
        topic.add_producer(&cx, ProducerRequest { link: PRODUCER, ..ProducerRequest::default() }).unwrap();
        Harness { topic, index, host, elapsed_ms: 0, effects: Vec::new() }
    }

    fn apply<T>(&mut self, event: impl FnOnce(&mut Topic, &Context) -> T) -> T {
        let cx = Context { now: now(self.elapsed_ms), log_end: self.index.end(), index: &self.index, host: &self.host };
        let (result, mut arrived) = (event(&mut self.topic, &cx), Arrived::default());
        for effect in std::mem::take(self.topic.effects()) {
            match effect {
                Effect::Append { tags, .. } => self.index.append(tags, &mut arrived),
                other => self.effects.push(other),
            }
        }
        if !arrived.is_empty() {
            let cx =
                Context { now: now(self.elapsed_ms), log_end: self.index.end(), index: &self.index, host: &self.host };
            self.topic.add_arrived(&cx, arrived);
        }
        result
    }

    /// Runs it until it rests. Returns how many steps that took.
    fn settle(&mut self) -> usize {
        let mut steps = 0;
        while self.apply(Topic::sweep) | self.apply(Topic::step) {
            steps += 1;
        }
        self.apply(Topic::check_invariants);
        steps
    }

    fn publish(&mut self, entries: impl IntoIterator<Item = Description>) {
        for description in entries {
            let entry = Ok(NewEntry { bytes: vec![0; testing::BYTES as usize].into(), description });
            self.apply(|topic, cx| {
                topic.publish(cx, PRODUCER, Publish { id: SendId::default(), sequence: Sequence::default(), entry })
            });
        }
    }

    fn subscribe(&mut self, subscription: &str, kind: SubscriptionType, link: u64, priority: i32, permits: u32) {
        let (link, client) = (LinkId(link), Arc::new(Client::default()));
        let consumer = ConsumerRequest { link, client, priority, ..ConsumerRequest::default() };
        let (subscription, start, properties) = (subscription.into(), Position::MIN, Default::default());
        let request =
            SubscribeRequest { subscription, kind, is_durable: true, start, properties, named_start: None, consumer };
        self.apply(|topic, cx| topic.subscribe(cx, request)).unwrap();
        self.apply(|topic, cx| topic.grant_permits(cx, link, permits));
    }

    fn acknowledge(&mut self, link: u64, entries: PositionSet) {
        self.apply(|topic, cx| topic.acknowledge(cx, LinkId(link), Acknowledgement::Entries(entries))).unwrap();
    }

    /// Each consumer and entry since this was last asked.
    fn deliveries(&mut self) -> Vec<(u64, u32)> {
        self.settle();
        let delivery = |effect| match effect {
            Effect::Deliver(delivery) => Some((delivery.consumer.0, delivery.position.entry)),
            _ => None,
        };
        self.effects.drain(..).filter_map(delivery).collect()
    }
}

fn with_slot(slot: u16) -> Description {
    Description { slot: Some(slot), ..plain() }
}

#[test]
fn shared_consumers_take_turns_by_priority_and_a_stalled_one_is_passed_over() {
    let mut topic = Harness::new(Policies::default());
    for (link, priority) in [(1, 0), (2, 0), (3, 0), (4, 1)] {
        topic.subscribe("s", Shared, link, priority, 2);
    }
    topic.host.stalled.push(LinkId(3));
    topic.publish([plain(); 7]);
    assert_eq!(topic.deliveries(), [(1, 0), (2, 1), (1, 2), (2, 3), (4, 4), (4, 5)]);
    topic.host.stalled.clear();
    topic.apply(|topic, cx| topic.note_room(cx, LinkId(3)));
    assert_eq!(topic.deliveries(), [(3, 6)]);
}

#[test]
fn a_key_moves_to_a_new_consumer_only_once_the_old_one_has_let_go_of_it() {
    let mut topic = Harness::new(Policies::default());
    topic.subscribe("s", KeyShared, 1, 0, 1000);
    topic.publish((0..100).map(with_slot));
    assert_eq!(topic.deliveries().len(), 100);
    topic.subscribe("s", KeyShared, 2, 0, 1000);
    topic.publish((0..100).map(with_slot));
    let stayed = topic.deliveries();
    assert!(stayed.iter().all(|&(link, _)| link == 1) && (25..75).contains(&stayed.len()));
    topic.acknowledge(1, set(0..100));
    let moved = topic.deliveries();
    assert!(moved.iter().all(|&(link, _)| link == 2) && moved.len() + stayed.len() == 100);
}

#[test]
fn the_next_failover_consumer_gets_what_the_active_one_held() {
    let mut topic = Harness::new(Policies::default());
    topic.subscribe("s", Failover, 1, 0, 10);
    topic.subscribe("s", Failover, 2, 0, 10);
    topic.publish([plain(); 2]);
    assert_eq!(topic.deliveries(), [(1, 0), (1, 1)]);
    topic.acknowledge(1, set([0]));
    topic.apply(|topic, cx| topic.remove_consumer(cx, LinkId(1), Departure::Closed));
    assert_eq!(topic.deliveries(), [(2, 1)]);
}

#[test]
fn delayed_chunks_stay_in_order_when_permits_come_one_at_a_time() {
    let mut topic = Harness::new(Policies::default());
    topic.subscribe("s", Shared, 1, 0, 1);
    topic.publish((0..600).map(|index| Description { deliver_at: START + 5, ..chunk(7, index, index == 599) }));
    topic.elapsed_ms = 5;
    for entry in 0..600 {
        assert_eq!(topic.deliveries(), [(1, entry)]);
        topic.apply(|topic, cx| topic.grant_permits(cx, LinkId(1), 1));
    }
}

#[test]
fn an_acknowledgement_runs_only_its_own_subscription() {
    let mut topic = Harness::new(Policies::default());
    for link in 0..200 {
        topic.subscribe(&link.to_string(), Shared, link, 0, 10);
    }
    topic.publish([plain()]);
    assert_eq!(topic.deliveries().len(), 200);
    topic.acknowledge(7, set([0]));
    assert_eq!(topic.settle(), 1);
}

#[test]
fn a_joining_consumer_looks_up_no_entry_that_others_hold() {
    let mut topic = Harness::new(Policies::default());
    for link in 0..20 {
        topic.subscribe("s", KeyShared, link, 0, 1000);
    }
    topic.publish((0..2000).map(with_slot));
    assert_eq!(topic.deliveries().len(), 2000);
    topic.index.rows_read.set(0);
    topic.subscribe("s", KeyShared, 20, 0, 1000);
    topic.settle();
    assert_eq!(topic.index.rows_read.get(), 0);
}

#[test]
fn a_long_expiry_goes_in_slices() {
    let mut topic = Harness::new(Policies { ttl_seconds: Some(1), ..Policies::default() });
    topic.subscribe("s", Shared, 1, 0, 0);
    topic.publish(vec![plain(); 3 * SLICE_ENTRIES as usize]);
    topic.settle();
    topic.elapsed_ms = 1000;
    let mut backlogs = Vec::new();
    while topic.apply(Topic::sweep) {
        backlogs.push(topic.apply(|topic, cx| topic.inspect(cx).backlog("s").unwrap().len() / SLICE_ENTRIES));
    }
    backlogs.dedup();
    assert_eq!(backlogs, [3, 2, 1, 0]);
}

#[test]
fn held_sends_go_in_once_the_backlog_shrinks() {
    let quota = Quota { limit_size: 2 * testing::BYTES as i64, limit_time: -1, policy: QuotaAction::Hold };
    let mut topic = Harness::new(Policies { size_quota: Some(quota), ..Policies::default() });
    topic.subscribe("s", Shared, 1, 0, 10);
    topic.publish([plain(); 4]);
    assert_eq!(topic.deliveries(), [(1, 0), (1, 1)]);
    topic.acknowledge(1, set([0]));
    assert_eq!(topic.deliveries(), [(1, 2)]);
    assert!(topic.topic.held_send_bytes() > 0 && topic.index.end() == at(3));
}

#[test]
fn a_consumer_that_comes_and_goes_changes_no_record() {
    let mut topic = Harness::new(Policies::default());
    topic.subscribe("s", Shared, 1, 0, 10);
    topic.deliveries();
    topic.apply(|topic, cx| topic.remove_consumer(cx, LinkId(1), Departure::Closed));
    topic.elapsed_ms = 60_000;
    topic.settle();
    topic.subscribe("s", Shared, 2, 0, 10);
    topic.settle();
    assert!(matches!(topic.effects[..], [Effect::Detach { .. }]), "{:?}", topic.effects);
}

#[test]
fn nothing_passes_a_cumulative_acknowledgement_that_is_open_and_whose_consumer_has_gone() {
    let (mut topic, id) = (Harness::new(Policies::default()), TransactionId { coordinator: 0, number: 1 });
    topic.subscribe("s", Failover, 1, 0, 2);
    topic.subscribe("s", Failover, 2, 0, 10);
    topic.publish([plain(); 3]);
    assert_eq!(topic.deliveries(), [(1, 0), (1, 1)]);
    topic.apply(|topic, cx| topic.admit_transaction(cx, id));
    let parts = [Acknowledgement::Cumulative(at(2))];
    topic.apply(|topic, cx| topic.acknowledge_in_transaction(cx, LinkId(1), id, &parts)).unwrap();
    topic.apply(|topic, cx| topic.remove_consumer(cx, LinkId(1), Departure::Dropped));
    assert_eq!(topic.deliveries(), []);
    topic.apply(|topic, cx| topic.end_transaction(cx, id, Outcome::Abort)).unwrap();
    assert_eq!(topic.deliveries(), [(2, 0), (2, 1), (2, 2)]);
}

#[test]
fn the_time_of_an_import_does_not_count_toward_subscription_expiry() {
    let policies = Policies { subscription_expiration_minutes: Some(1), ..Policies::default() };
    let mut topic = Harness::new(Policies { importing: Some(true), ..policies.clone() }.allowing_for_import());
    topic.subscribe("s", Shared, 1, 0, 10);
    topic.apply(|topic, cx| topic.remove_consumer(cx, LinkId(1), Departure::Closed));
    topic.elapsed_ms = 600_000;
    topic.apply(|topic, cx| topic.set_policy(cx, TopicPolicy { policies, ..TopicPolicy::default() }));
    for (elapsed_ms, left) in [(659_000, 1), (661_000, 0)] {
        topic.elapsed_ms = elapsed_ms;
        topic.settle();
        assert_eq!(topic.apply(|topic, cx| topic.inspect(cx).durable_subscriptions().len()), left);
    }
}
