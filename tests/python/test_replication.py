"""Ebbline as the target of Pulsar's geo-replication, whose one producer carries the messages of many."""

import pytest
import raw_client as wire
from harness import drain, texts
from raw_client import RawClient
from traffic import NAMESPACE, backlog, create_subscription, subscribe

SNAPSHOT_REQUEST = 10


@pytest.fixture
def broker(broker):
    broker.call("POST", f"{NAMESPACE}/deduplication", True)
    create_subscription(broker, "t")
    return broker


def replicate(broker, messages):
    """Each message is its origin, its sequence id there, and more metadata."""
    client = RawClient(broker)
    client.create_producer("t", more={4: "pulsar.repl.east-->standalone"})
    for origin, number, metadata in messages:
        entry = wire.entry(f"{origin}{number}".encode(), {1: origin, 2: number, 5: "east", **metadata})
        client.write(wire.SEND, {1: 1, 2: number}, entry)
        assert client.expect(wire.SEND_RECEIPT)[2] == number
    client.close()


def test_messages_are_deduplicated_by_their_origin(broker):
    messages = [(origin, number, {}) for origin in "ab" for number in range(20)]
    replicate(broker, messages[:30])
    broker.crash()
    replicate(broker, messages)
    assert texts(drain(subscribe(broker.client(), "t"))) == [f"{origin}{number}" for origin, number, _ in messages]


def test_markers_are_confirmed_but_neither_delivered_nor_counted(broker, client):
    replicate(broker, [("a", 0, {}), ("a", 7, {20: SNAPSHOT_REQUEST}), ("a", 1, {})])
    assert (backlog(broker, "t"), broker.stats("t")["msgInCounter"]) == (2, 2)
    assert texts(drain(subscribe(client, "t"))) == ["a0", "a1"]
