"""Readers, seeking, table views and compaction."""

import time

import pulsar
import pytest
from harness import eventually, receive, texts
from pulsar import ConsumerType, MessageId
from pulsar.schema import StringSchema
from scenarios import (
    TOPICS,
    acknowledge,
    batching_producer,
    numbers,
    position,
    read_all,
    rest,
    send,
    send_batch,
    standalone,
)

broker = pytest.fixture(standalone, name="broker")
inclusive_or_not = pytest.mark.parametrize("inclusive", [False, True], ids=["exclusive", "inclusive"])
batched_or_not = pytest.mark.parametrize("batched", [False, True], ids=["single", "batched"])


def fill(client, batched):
    """Publishes 0 to 9, in two batches or in none, and returns the ids that a reader sees."""
    if batched:
        producer = batching_producer(client, "t")
        send_batch(producer, numbers(5))
        send_batch(producer, numbers(5, 10))
    else:
        send(client.create_producer("t"), numbers(10))
    return [message.message_id() for message in read_all(client.create_reader("t", MessageId.earliest))]


def compact(broker):
    broker.call("PUT", f"{TOPICS}/t/compaction")
    eventually(lambda: broker.call("GET", f"{TOPICS}/t/compaction")["status"] == "SUCCESS")


def compacted(client):
    return client.create_reader("t", MessageId.earliest, is_read_compacted=True)


@batched_or_not
@inclusive_or_not
def test_reader(client, batched, inclusive):
    ids = fill(client, batched)
    for start in (0, 4, 7, 9):
        stored = MessageId.deserialize(ids[start].serialize())
        reader = client.create_reader("t", stored, start_message_id_inclusive=inclusive)
        assert texts(read_all(reader)) == numbers(start + (not inclusive), 10)


def test_reader_with_a_queue_of_one_gets_past_its_start(client):
    reader = client.create_reader("t", fill(client, batched=False)[3], receiver_queue_size=1)
    assert texts(read_all(reader)) == numbers(4, 10)


def test_reader_keeps_its_place_across_an_unload_and_leaves_no_subscription(broker, client):
    fill(client, batched=True)
    reader = client.create_reader("t", MessageId.earliest, receiver_queue_size=1)
    first = [reader.read_next(15_000) for _ in range(3)]
    broker.call("PUT", f"{TOPICS}/t/unload")
    assert texts(first + [reader.read_next(15_000) for _ in range(7)]) == numbers(10)
    assert not reader.has_message_available()
    before = broker.call("GET", f"{TOPICS}/t/subscriptions")
    reader.close()
    assert len(broker.call("GET", f"{TOPICS}/t/subscriptions")) == len(before) - 1


@batched_or_not
def test_has_message_available(client, batched):
    early, late = (client.create_reader("t", start) for start in (MessageId.earliest, MessageId.latest))
    assert not early.has_message_available() and not late.has_message_available()
    fill(client, batched)
    assert texts(read_all(early)) == numbers(10)
    eventually(late.has_message_available)
    assert texts(read_all(late)) == numbers(10)
    assert not client.create_reader("t", MessageId.latest).has_message_available()


def test_inclusive_reader_at_latest_reads_the_last_message(client):
    assert not client.create_reader("t", MessageId.latest, start_message_id_inclusive=True).has_message_available()
    fill(client, batched=False)
    assert texts(read_all(client.create_reader("t", MessageId.latest, start_message_id_inclusive=True))) == ["9"]


def test_has_message_available_is_false_once_everything_is_reclaimed(start_broker):
    broker = start_broker()
    client = broker.client()
    send(client.create_producer("t"), numbers(3))
    eventually(lambda: broker.stats("t")["storageSize"] == 0)
    assert not client.create_reader("t", MessageId.earliest).has_message_available()


def test_has_message_available_follows_a_seek(client):
    ids = fill(client, batched=False)
    reader = client.create_reader("t", MessageId.latest)
    later = int(time.time() * 1000) + 60_000
    for target, first in [(MessageId.earliest, 0), (ids[7], 8), (0, 0), (later, 10), (MessageId.latest, 10)]:
        reader.seek(target)
        assert texts(read_all(reader)) == numbers(first, 10), target


@batched_or_not
@inclusive_or_not
def test_seek_by_id(client, batched, inclusive):
    consumer = client.subscribe("t", "s", start_message_id_inclusive=inclusive)
    ids = fill(client, batched)
    acknowledge(consumer, receive(consumer, 10))
    consumer.seek(ids[7])
    expected = numbers(7 if inclusive else 8, 10)
    assert texts(receive(consumer, len(expected))) == expected
    consumer.seek(MessageId.earliest)
    assert texts(receive(consumer, 10)) == numbers(10)


def test_seek_on_an_empty_topic_loses_nothing_later(client):
    consumer = client.subscribe("t", "s")
    for target in (MessageId.latest, 0, MessageId.earliest):
        consumer.seek(target)
    send(client.create_producer("t"), ["first"])
    assert texts(receive(consumer, 1)) == ["first"]


@pytest.mark.parametrize("kind", ConsumerType.__members__.values(), ids=lambda kind: kind.name)
def test_seek_by_time(client, kind):
    consumer = client.subscribe("t", "s", kind)
    producer = client.create_producer("t")
    for value in numbers(6):
        send(producer, [value])
        time.sleep(0.002)  # Each gets a publish time of its own.
    times = [message.publish_timestamp() for message in acknowledge(consumer, receive(consumer, 6))]
    consumer.seek(times[3])
    assert texts(receive(consumer, 3)) == numbers(3, 6)
    consumer.seek(times[5] + 1)
    send(producer, ["next"])
    assert texts(receive(consumer, 1)) == ["next"]


def test_reader_and_seek_cover_every_partition(broker, client):
    broker.call("PUT", f"{TOPICS}/t/partitions", 3)
    send(client.create_producer("t"), numbers(9))
    reader = client.create_reader("t", MessageId.earliest)
    for _ in range(2):
        assert sorted(texts(read_all(reader))) == numbers(9)
        reader.seek(0)


def test_last_message_id(client):
    consumer = client.subscribe("t", "s")
    assert consumer.get_last_message_id().entry_id() == -1
    last = fill(client, batched=True)[-1]
    answer = consumer.get_last_message_id()
    assert (position(answer), answer.batch_index()) == (position(last), 4)


def test_table_view(broker, client):
    producer = client.create_producer("t", schema=StringSchema())
    for key, value in [("a", "1"), ("b", "2"), ("a", "3"), ("b", "")]:
        producer.send(value, partition_key=key)
    compact(broker)
    producer.send("4", partition_key="c")
    table = client.create_table_view("t", schema=StringSchema())
    assert (len(table), table.get("a"), table.get("c")) == (2, "3", "4")
    producer.send("", partition_key="a")
    eventually(lambda: table.get("a") is None)
    table.close()


def test_compaction(broker, client):
    producer = client.create_producer("t")
    for key, value in [("a", "1"), ("b", "2"), ("b", "")]:
        send(producer, [value], partition_key=key)
    compact(broker)
    reader = compacted(client)
    assert texts(read_all(reader)) == ["1"]
    assert texts(read_all(client.create_reader("t", MessageId.earliest))) == ["1", "2", ""]
    send(producer, ["3", "4"], partition_key="a")
    assert texts(read_all(reader)) == ["3", "4"]


def test_compaction_that_leaves_nothing_promises_nothing(broker, client):
    send(client.create_producer("t"), ["1", ""], partition_key="a")
    compact(broker)
    assert not compacted(client).has_message_available()


def test_compaction_looks_inside_compressed_batches(broker, client):
    producer = batching_producer(client, "t", compression_type=pulsar.CompressionType.LZ4)
    send_batch(producer, ["a1", "b1", "a2", "c1"], key=lambda value: value[0])
    send_batch(producer, ["c2", "d1", ""], key=lambda value: value[:1] or "d")
    compact(broker)
    assert texts(read_all(compacted(client))) == ["b1", "a2", "c2"]
    consumer = client.subscribe("t", "s", is_read_compacted=True, initial_position=pulsar.InitialPosition.Earliest)
    assert texts(receive(consumer, 3)) + rest(consumer) == ["b1", "a2", "c2"]


def test_compaction_starts_by_threshold(broker, client):
    producer = client.create_producer("t")
    send(producer, numbers(20), partition_key="a")
    broker.call("POST", f"{TOPICS}/t/compactionThreshold", 1)
    eventually(lambda: texts(read_all(compacted(client))) == ["19"])
