"""Kinds of topic, and the ways of finding them."""

import re
import socket

import pulsar
import pytest
from harness import QUIET, eventually, receive, texts
from pulsar import ConsumerType
from scenarios import EARLIEST, TOPICS, acknowledge, numbers, read_all, rest, send, standalone

broker = pytest.fixture(standalone, name="broker")


def test_partitioned(broker, client):
    broker.call("PUT", f"{TOPICS}/t/partitions", 3)
    names = [f"persistent://public/default/t-partition-{index}" for index in range(3)]
    assert client.get_topic_partitions("t") == names
    consumer = client.subscribe("t", "s")
    send(client.create_producer("t"), numbers(9))
    messages = acknowledge(consumer, receive(consumer, 9))
    assert sorted(texts(messages)) == numbers(9)
    assert {(m.message_id().partition(), m.topic_name()) for m in messages} == set(enumerate(names))
    eventually(lambda: broker.call("GET", f"{TOPICS}/t/partitioned-stats")["subscriptions"]["s"]["msgBacklog"] == 0)
    consumer.unsubscribe()
    assert broker.call("GET", f"{TOPICS}/t/subscriptions") == []


def test_a_subscription_misses_nothing_on_a_new_partition(broker, client):
    broker.call("PUT", f"{TOPICS}/t/partitions", 1)
    client.subscribe("t", "s").close()
    broker.call("POST", f"{TOPICS}/t/partitions", 2)
    send(client.create_producer("t-partition-1"), ["new"])
    assert texts(receive(client.subscribe("t", "s"), 1)) == ["new"]


def test_failover_spreads_partitions_over_its_consumers(broker, client):
    broker.call("PUT", f"{TOPICS}/t/partitions", 2)
    consumers = [client.subscribe("t", "s", ConsumerType.Failover, consumer_name=name) for name in "ab"]
    send(client.create_producer("t"), numbers(4))
    assert [{m.message_id().partition() for m in receive(consumer, 2)} for consumer in consumers] == [{0}, {1}]


def test_non_persistent(broker, client):
    topic = "non-persistent://public/default/t"
    producer = client.create_producer(topic)
    send(producer, ["unheard"])
    consumer = client.subscribe(topic, "s", initial_position=EARLIEST)
    stats = "/admin/v2/non-persistent/public/default/t/stats"
    eventually(lambda: broker.call("GET", stats)["subscriptions"]["s"]["consumers"][0]["availablePermits"])
    send(producer, numbers(5))
    assert texts(acknowledge(consumer, receive(consumer, 5))) == numbers(5)


def test_multi_topic(broker, client):
    broker.call("PUT", f"{TOPICS}/b/partitions", 2)
    broker.call("PUT", "/admin/v2/namespaces/public/other")
    topics = ["persistent://public/default/a", "persistent://public/default/b", "persistent://public/other/c"]
    consumer = client.subscribe(topics, "s")
    for topic in topics:
        send(client.create_producer(topic), [topic])
    assert sorted(texts(receive(consumer, 3))) == topics


def test_pattern(broker, client):
    # This client looks for new topics once a minute, whatever it is told; the others test that.
    broker.call("PUT", f"{TOPICS}/log-b/partitions", 2)
    producers = {name: client.create_producer(name) for name in ("other", "log-a", "log-b")}
    consumer = client.subscribe(re.compile("persistent://public/default/log-.*"), "s")
    for name, producer in producers.items():
        send(producer, [name])
    assert sorted(texts(receive(consumer, 2)) + rest(consumer)) == ["log-a", "log-b"]


def test_termination(broker, client):
    send(client.create_producer("t"), numbers(3))
    broker.call("POST", f"{TOPICS}/t/terminate")
    with pytest.raises(pulsar.TopicTerminated):
        client.create_producer("t")
    assert texts(read_all(client.create_reader("t", pulsar.MessageId.earliest))) == numbers(3)


def test_http_lookup(broker):
    broker.call("PUT", f"{TOPICS}/parts/partitions", 2)
    client = pulsar.Client(broker.admin_url, logger=QUIET)
    broker.clients.append(client)
    producers = [client.create_producer(topic) for topic in ("plain", "parts", "odd name:$#%")]
    consumer = client.subscribe(re.compile("persistent://public/default/.*"), "s")
    for producer in producers:
        send(producer, [producer.topic()])
    assert sorted(texts(receive(consumer, 3))) == sorted(producer.topic() for producer in producers)


def test_advertised_address(start_broker):
    with socket.create_server(("127.0.0.1", 0)) as mapped:
        mapped.settimeout(15)
        broker = start_broker("--advertised-address", "127.0.0.1", "--advertised-port", str(mapped.getsockname()[1]))
        with pytest.raises(pulsar.PulsarException):
            broker.client(operation_timeout_seconds=1, connection_timeout_ms=500).create_producer("t")
        connection, _ = mapped.accept()
        with connection:
            assert b"Pulsar-CPP" in connection.recv(1024)


@pytest.mark.parametrize("topic", ["persistent://public/missing/t", "persistent://missing/default/t"])
def test_a_topic_in_a_missing_namespace_is_not_found(client, topic):
    with pytest.raises(pulsar.TopicNotFound):
        client.create_producer(topic)
    with pytest.raises(pulsar.TopicNotFound):
        client.subscribe(topic, "s")
