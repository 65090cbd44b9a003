"""Delays and dead letters, as an application meets them."""

import time
from datetime import timedelta

import pulsar
import pytest
from harness import eventually, receive, texts
from pulsar import ConsumerType
from scenarios import EARLIEST, backlog, send, standalone

broker = pytest.fixture(standalone, name="broker")


def fail(consumer, times):
    for _ in range(times):
        consumer.negative_acknowledge(*receive(consumer, 1))


@pytest.mark.parametrize("kind", [ConsumerType.Shared, ConsumerType.KeyShared], ids=lambda kind: kind.name)
def test_delayed_delivery(client, kind):
    consumer, exclusive = client.subscribe("t", "s", kind), client.subscribe("t", "exclusive")
    producer = client.create_producer("t")
    due = int(time.time() * 1000) + 500
    send(producer, ["tomorrow"], partition_key="k", deliver_after=timedelta(days=1))
    send(producer, ["now"], partition_key="k")
    send(producer, ["soon"], partition_key="k", deliver_at=due)
    assert texts(receive(consumer, 2)) == ["now", "soon"]
    assert time.time() * 1000 >= due
    assert texts(receive(exclusive, 3)) == ["tomorrow", "now", "soon"]


def test_client_dead_letter(broker, client):
    policy = pulsar.ConsumerDeadLetterPolicy(2, initial_subscription_name="audit")
    consumer = client.subscribe(
        "t", "s", ConsumerType.Shared, dead_letter_policy=policy, negative_ack_redelivery_delay_ms=50
    )
    send(client.create_producer("t"), ["poison"])
    fail(consumer, 3)
    eventually(lambda: backlog(broker) == 0)
    [letter] = receive(client.subscribe("t-s-DLQ", "audit"), 1)
    assert (letter.data(), letter.properties()["REAL_TOPIC"]) == (b"poison", "persistent://public/default/t")


def test_broker_dead_letter(broker, client):
    broker.call("PUT", "/ebbline/v1/topics/public/default/t/dead-letter-policy", {"maxRedeliverCount": 2})
    consumer = client.subscribe("t", "s", negative_ack_redelivery_delay_ms=50)
    send(client.create_producer("t"), ["poison"])
    fail(consumer, 3)
    [letter] = receive(client.subscribe("t-s-DLQ", "audit", initial_position=EARLIEST), 1)
    assert (letter.data(), letter.properties()["DLQ_REASON"]) == (b"poison", "nack")
    assert backlog(broker) == 0
