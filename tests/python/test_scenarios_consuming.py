"""Sending, receiving and acknowledging, on each type of subscription."""

import queue

import pulsar
import pytest
from harness import drain, eventually, receive, texts
from pulsar import CompressionType, ConsumerType
from scenarios import (
    EARLIEST,
    TOPICS,
    acknowledge,
    backlog,
    batching_producer,
    numbers,
    rest,
    send,
    send_batch,
    standalone,
)

broker = pytest.fixture(standalone, name="broker")


def gather(consumers, count):
    """Receives and acknowledges `count` messages in all, and returns each consumer's."""
    shares = [[] for _ in consumers]

    def poll():
        for share, consumer in zip(shares, consumers, strict=True):
            share += acknowledge(consumer, drain(consumer, 20))
        return sum(map(len, shares)) >= count

    eventually(poll)
    return shares


def test_produce_consume(broker, client):
    consumer = client.subscribe("t", "s")
    producer = client.create_producer("t", producer_name="maker")
    sent = producer.send(b"\0\xff", {"ключ": "值"}, partition_key="k", ordering_key="o", event_timestamp=1234)
    producer.send(b"")
    full, empty = acknowledge(consumer, receive(consumer, 2))
    assert (full.data(), full.properties(), full.event_timestamp()) == (b"\0\xff", {"ключ": "值"}, 1234)
    assert (full.partition_key(), full.ordering_key(), full.producer_name()) == ("k", "o", "maker")
    assert (full.message_id(), full.topic_name()) == (sent, "persistent://public/default/t")
    assert empty.data() == b""
    eventually(lambda: backlog(broker) == 0)


def test_initial_position_applies_only_to_a_new_subscription(client):
    producer = client.create_producer("t")
    send(producer, ["old"])
    client.subscribe("t", "late").close()
    send(producer, ["new"])
    assert texts(receive(client.subscribe("t", "late", initial_position=EARLIEST), 1)) == ["new"]
    assert texts(receive(client.subscribe("t", "early", initial_position=EARLIEST), 2)) == ["old", "new"]


def test_exclusive_subscription_refuses_a_second_consumer_until_it_is_unsubscribed(broker, client):
    consumer = client.subscribe("t", "s")
    for kind in (ConsumerType.Exclusive, ConsumerType.Shared):
        with pytest.raises(pulsar.ConsumerBusy):
            client.subscribe("t", "s", kind)
    consumer.unsubscribe()
    assert broker.call("GET", f"{TOPICS}/t/subscriptions") == []
    client.subscribe("t", "s", ConsumerType.Shared)


def test_batching_compression(broker, client):
    consumer = client.subscribe("t", "s", receiver_queue_size=5)
    codecs = CompressionType.__members__.values()
    for codec in codecs:
        send_batch(batching_producer(client, "t", compression_type=codec), numbers(20))
        messages = receive(consumer, 20)
        assert texts(messages) == numbers(20)
        assert [message.message_id().batch_index() for message in messages] == list(range(20))
    assert broker.call("GET", f"{TOPICS}/t/internalStats")["numberOfEntries"] == len(codecs)


@pytest.mark.parametrize("kind", [ConsumerType.Exclusive, ConsumerType.Shared], ids=lambda kind: kind.name)
def test_batch_index_ack(client, kind):
    consumer = client.subscribe("t", "s", kind, batch_index_ack_enabled=True)
    send_batch(batching_producer(client, "t"), numbers(130))
    acknowledge(consumer, receive(consumer, 130)[::2])
    consumer.close()
    consumer = client.subscribe("t", "s", kind, batch_index_ack_enabled=True)
    assert texts(receive(consumer, 65)) + rest(consumer) == numbers(1, 130, 2)


@pytest.mark.parametrize(("by_index", "first_left"), [(False, 5), (True, 8)])
def test_cumulative_ack(client, by_index, first_left):
    consumer = client.subscribe("t", "s", batch_index_ack_enabled=by_index)
    producer = batching_producer(client, "t")
    for start in (0, 5, 10):
        send_batch(producer, numbers(start, start + 5))
    consumer.acknowledge_cumulative(receive(consumer, 15)[7])
    consumer.close()
    consumer = client.subscribe("t", "s", batch_index_ack_enabled=by_index)
    assert texts(receive(consumer, 15 - first_left)) == numbers(first_left, 15)


@pytest.mark.parametrize("kind", ConsumerType.__members__.values(), ids=lambda kind: kind.name)
def test_negative_ack(client, kind):
    consumer = client.subscribe("t", "s", kind, negative_ack_redelivery_delay_ms=50)
    send(client.create_producer("t"), ["bad"])
    is_counted = kind in (ConsumerType.Shared, ConsumerType.KeyShared)
    for count in range(3):
        [message] = receive(consumer, 1)
        assert (message.data(), message.redelivery_count()) == (b"bad", count if is_counted else 0)
        consumer.negative_acknowledge(message)


def test_redeliver_unacknowledged_sends_everything_again_in_order(client):
    consumer = client.subscribe("t", "s")
    send(client.create_producer("t"), numbers(5))
    receive(consumer, 5)
    consumer.redeliver_unacknowledged_messages()
    assert texts(receive(consumer, 5)) + rest(consumer) == numbers(5)


def test_shared(client):
    leaver, stayer = (client.subscribe("t", "s", ConsumerType.Shared, receiver_queue_size=5) for _ in range(2))
    send(client.create_producer("t"), numbers(20))
    receive(leaver, 3)
    first = acknowledge(stayer, receive(stayer, 3))
    leaver.close()
    assert sorted(texts(first + receive(stayer, 17)) + rest(stayer), key=int) == numbers(20)


def test_zero_queue(broker, client):
    one, other = (client.subscribe("t", "s", ConsumerType.Shared, receiver_queue_size=0) for _ in range(2))
    send(client.create_producer("t"), numbers(4))
    assert texts([one.receive(), other.receive(), other.receive()]) == numbers(3)
    assert broker.stats("t")["subscriptions"]["s"]["unackedMessages"] == 3


def test_unacked_limit(broker, client):
    consumer = client.subscribe("t", "s", ConsumerType.Shared)
    broker.call("POST", f"{TOPICS}/t/maxUnackedMessagesOnConsumer", 10)
    send(client.create_producer("t"), numbers(15))
    held = receive(consumer, 10)
    assert rest(consumer) == []
    acknowledge(consumer, held)
    assert texts(receive(consumer, 5)) == numbers(10, 15)


def test_failover(broker, client):
    consumers = {name: client.subscribe("t", "s", ConsumerType.Failover, consumer_name=name) for name in "ab"}
    active = consumers.pop(broker.stats("t")["subscriptions"]["s"]["activeConsumerName"])
    [standby] = consumers.values()
    send(client.create_producer("t"), numbers(6))
    acknowledge(active, receive(active, 6)[:2])
    assert rest(standby) == []
    active.close()
    assert texts(receive(standby, 4)) == numbers(2, 6)


def test_key_shared(client):
    consumers = [client.subscribe("t", "s", ConsumerType.KeyShared) for _ in range(3)]
    producer = batching_producer(client, "t", batching_type=pulsar.BatchingType.KeyBased)
    for start in range(0, 600, 200):
        send_batch(producer, numbers(start, start + 200), key=lambda value: str(int(value) % 50))
    shares = gather(consumers, 600)
    assert all(shares)
    for share in shares:
        for key in {message.partition_key() for message in share}:
            assert texts(m for m in share if m.partition_key() == key) == numbers(int(key), 600, 50)


def test_key_shared_lets_other_keys_flow_past_a_stuck_one(client):
    stuck = client.subscribe("t", "s", ConsumerType.KeyShared)
    producer = client.create_producer("t")
    send(producer, ["stuck"], partition_key="K")
    receive(stuck, 1)
    joiner = client.subscribe("t", "s", ConsumerType.KeyShared)
    for key in numbers(100):
        send(producer, [key], partition_key=key)
    old, new = gather([stuck, joiner], 100)
    assert new and sorted(texts(old + new), key=int) == numbers(100)


def test_key_shared_sticky(client):
    def claim(*slots):
        policy = pulsar.ConsumerKeySharedPolicy(pulsar.KeySharedMode.Sticky, sticky_ranges=[slots])
        return client.subscribe("t", "s", ConsumerType.KeyShared, key_shared_policy=policy)

    # The slot of "k1" is 24618, and that of "hello" is 64071.
    low = claim(0, 24618)
    with pytest.raises(pulsar.ConsumerAssignError):
        claim(24618, 65535)
    producer = client.create_producer("t")
    for key in ("hello", "k1"):
        send(producer, [key], partition_key=key)
    assert texts(receive(low, 1)) == ["k1"]
    assert texts(receive(claim(24619, 65535), 1)) == ["hello"]


def test_unload_reconnect(broker, client):
    seen = queue.Queue()

    def listen(consumer, message):
        consumer.acknowledge(message)
        seen.put(message.data().decode())

    consumer = client.subscribe("t", "s", message_listener=listen)
    producer = client.create_producer("t")
    for value in numbers(3):
        send(producer, [value])
        assert seen.get(timeout=15) == value
        eventually(lambda: backlog(broker) == 0)
        broker.call("PUT", f"{TOPICS}/t/unload")
    eventually(consumer.is_connected)


def test_clients_carry_on_after_the_broker_restarts(broker, client):
    consumer, reader = client.subscribe("t", "s"), client.create_reader("t", pulsar.MessageId.earliest)
    producer = client.create_producer("t", access_mode=pulsar.ProducerAccessMode.Exclusive)
    send(producer, ["before"])
    acknowledge(consumer, receive(consumer, 1))
    assert reader.read_next(15_000).data() == b"before"
    eventually(lambda: backlog(broker) == 0)
    broker.stop()
    broker.start()
    send(producer, ["after"])
    assert texts([consumer.receive(15_000), reader.read_next(15_000)]) == ["after", "after"]
