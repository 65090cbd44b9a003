"""Backlog quotas, by size and by age, under each of the three policies."""

import time

import pulsar
import pytest
import raw_client as wire
from harness import eventually
from raw_client import RawClient
from traffic import (
    KIB,
    MIB,
    NAMESPACE,
    TOPICS,
    Sends,
    await_backlog,
    backlog,
    consume,
    create_subscription,
    exactly,
    numbered,
    numbers,
    publish,
    read,
    set_quota,
    set_retention,
    subscribe,
)

HOLD, EXCEPTION, EVICTION = "producer_request_hold", "producer_exception", "consumer_backlog_eviction"
# Eleven of these pass a quota of 1 MiB, and ten do not.
SIZE = 100 * KIB
QUOTA_EXCEEDED = (pulsar.ProducerBlockedQuotaExceededException, pulsar.ProducerBlockedQuotaExceededError)


@pytest.fixture(autouse=True)
def subscription(broker):
    create_subscription(broker, "t")


def held_sends(broker):
    return sum(publisher["heldSends"] for publisher in broker.stats("t")["publishers"])


def test_held_sends_go_on_in_order_as_a_consumer_on_the_same_connection_drains(broker, client):
    set_quota(broker, HOLD, MIB)
    sends = Sends(client.create_producer("t"), numbered(range(30), SIZE))
    eventually(lambda: held_sends(broker) == 19 and len(sends.results) == 11)
    await_backlog(broker, "t", 11)
    consumer = subscribe(client, "t")
    assert consume(consumer, 30) == [*range(30)]
    sends.confirmed()
    exactly(consumer, 0)


def test_sends_held_past_16_mib_still_arrive_in_order_and_once_each(broker, client):
    set_quota(broker, HOLD, 4 * MIB)
    sends = Sends(client.create_producer("t", send_timeout_millis=0), numbered(range(40), MIB))
    await_backlog(broker, "t", 4)
    for _ in range(20):
        assert held_sends(broker) <= 16
        time.sleep(0.05)
    consumer = subscribe(client, "t")
    assert consume(consumer, 40) == [*range(40)]
    sends.confirmed()
    exactly(consumer, 0)


def test_lifting_the_quota_lets_held_sends_through(broker, client):
    set_quota(broker, HOLD, MIB)
    sends = Sends(client.create_producer("t"), numbered(range(15), SIZE))
    eventually(lambda: held_sends(broker) == 4)
    broker.call("DELETE", f"{NAMESPACE}/backlogQuota")
    sends.confirmed()
    assert backlog(broker, "t") == 15


def test_ttl_makes_room_for_held_sends(broker, client):
    set_quota(broker, HOLD, MIB)
    broker.call("POST", f"{NAMESPACE}/messageTTL", 1)
    assert len(publish(client, "t", numbered(range(15), SIZE))) == 15


def test_sends_and_new_producers_fail_until_the_largest_backlog_shrinks(broker, client):
    set_quota(broker, EXCEPTION, MIB)
    create_subscription(broker, "t", "slow")
    producer = client.create_producer("t")
    Sends(producer, numbered(range(11), SIZE)).confirmed()
    with pytest.raises(QUOTA_EXCEEDED):
        producer.send(b"over")
    broker.call("POST", f"{TOPICS}/t/subscription/s/skip_all")
    with pytest.raises(QUOTA_EXCEEDED):
        client.create_producer("t")
    broker.call("POST", f"{TOPICS}/t/subscription/slow/skip/1")

    def sends_again():
        try:
            return producer.send(b"fits")
        except QUOTA_EXCEEDED:
            return False

    eventually(sends_again)
    assert backlog(broker, "t") == 1


def test_a_burst_overshoots_the_quota_by_one_entry_at_most(broker):
    set_quota(broker, EXCEPTION, 10 * KIB)
    producer = RawClient(broker)
    producer.create_producer("t")
    producer.socket.sendall(wire.frame(wire.SEND, {1: 1, 2: 0}, wire.entry(bytes(KIB))) * 50)
    for _ in range(10):
        producer.expect(wire.SEND_RECEIPT)
    assert producer.expect(wire.SEND_ERROR)[3] == wire.QUOTA_EXCEEDED
    assert backlog(broker, "t") == 10


def test_neither_retained_messages_nor_acknowledged_ones_behind_a_hole_count(broker, client):
    set_retention(broker, -1, -1)
    set_quota(broker, EXCEPTION, MIB)
    consumer = RawClient(broker)
    consumer.subscribe("t")
    producer = client.create_producer("t")
    producer.send(b"left open")
    consumer.receive(1)
    for payload in numbered(range(30), SIZE):
        producer.send(payload)
        consumer.acknowledge(consumer.receive(1))
    assert backlog(broker, "t") == 1


def test_eviction_acknowledges_the_oldest_and_counts_them(broker, client):
    set_retention(broker, -1, -1)
    set_quota(broker, EVICTION, MIB)
    publish(client, "t", numbered(range(30), SIZE))
    stats = broker.stats("t")["subscriptions"]["s"]
    assert (stats["msgBacklog"], stats["totalMsgEvicted"]) == (10, 20)
    assert numbers(exactly(subscribe(client, "t"), 10)) == [*range(20, 30)]
    read(client, "t", 30)


def test_a_new_quota_evicts_from_a_backlog_that_is_already_there(broker, client):
    publish(client, "t", numbered(range(30), SIZE), 2, batching_max_allowed_size_in_bytes=MIB)
    set_quota(broker, EVICTION, MIB)
    await_backlog(broker, "t", 10)
    assert broker.stats("t")["subscriptions"]["s"]["totalMsgEvicted"] == 20


@pytest.mark.parametrize("policy", [HOLD, EXCEPTION, EVICTION])
def test_a_quota_by_age_acts_once_the_oldest_message_is_too_old(broker, client, policy):
    set_quota(broker, policy, seconds=1)
    producer = client.create_producer("t")
    producer.send(b"old")
    time.sleep(1.1)
    sends = Sends(producer, [b"new"])
    if policy == HOLD:
        eventually(lambda: held_sends(broker) == 1)
        broker.call("POST", f"{TOPICS}/t/subscription/s/skip/1")
    sends.wait()
    refused = pulsar.Result.ProducerBlockedQuotaExceededException
    assert sends.results == [refused if policy == EXCEPTION else pulsar.Result.Ok]
    assert (broker.stats("t")["subscriptions"]["s"]["totalMsgEvicted"] > 0) == (policy == EVICTION)
