"""Publishing and consuming with Apache's client, and with `ebbline produce` and `consume`."""

import os
from urllib.parse import quote

import pulsar
import pytest
from harness import drain, eventually, receive, texts
from pulsar import CompressionType, ConsumerType, InitialPosition
from traffic import (
    MIB,
    TOPICS,
    await_backlog,
    backlog,
    consume,
    create_subscription,
    exactly,
    numbered,
    numbers,
    place,
    publish,
    read,
    set_retention,
    subscribe,
)


def test_a_message_arrives_with_all_that_it_was_sent_with(broker, client):
    create_subscription(broker, "t")
    fields = {"properties": {"né": "ü"}, "partition_key": "key", "ordering_key": "order", "event_timestamp": 1234}
    sent = place(client.create_producer("t", producer_name="me").send(b"\0\xffbytes", **fields))
    broker.crash()
    [message] = exactly(subscribe(broker.client(), "t"), 1)
    assert (place(message.message_id()), message.data(), message.producer_name()) == (sent, b"\0\xffbytes", "me")
    assert {name: getattr(message, name)() for name in fields} == fields


@pytest.mark.parametrize("compression", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_batched_and_compressed_sends_arrive_in_order(broker, client, compression):
    create_subscription(broker, "t")
    publish(client, "t", numbered(range(250), 200), 100, compression_type=getattr(CompressionType, compression))
    publish(client, "t", numbered(range(250, 260), 200), compression_type=getattr(CompressionType, compression))
    assert backlog(broker, "t") == 260
    assert consume(subscribe(client, "t"), 260) == [*range(260)]
    await_backlog(broker, "t", 0)


def test_the_smallest_and_the_largest_message_survive_a_crash(broker, client):
    create_subscription(broker, "t")
    payloads = [b"", os.urandom(5 * MIB - 1024)]
    publish(client, "t", payloads)
    broker.crash()
    assert [message.data() for message in receive(subscribe(broker.client(), "t"), 2)] == payloads


def test_a_new_subscription_starts_at_the_earliest_or_the_latest(broker, client):
    set_retention(broker, -1, -1)
    publish(client, "t", [b"before"])
    earliest = subscribe(client, "t", "earliest")
    latest = subscribe(client, "t", "latest", initial_position=InitialPosition.Latest)
    publish(client, "t", [b"after"])
    assert texts(exactly(earliest, 2)) == ["before", "after"]
    assert texts(exactly(latest, 1)) == ["after"]


def test_a_reader_starts_at_the_earliest_the_latest_or_an_id(broker, client):
    set_retention(broker, -1, -1)
    publish(client, "t", numbered(range(10)))
    messages = read(client, "t", 10)
    assert numbers(read(client, "t", 3, messages[6].message_id())) == [7, 8, 9]
    latest = client.create_reader("t", pulsar.MessageId.latest)
    publish(client, "t", [b"new"])
    assert latest.read_next(15_000).data() == b"new"
    latest.close()
    eventually(lambda: broker.stats("t")["subscriptions"] == {})


def test_an_exclusive_subscription_takes_one_consumer_at_a_time(client):
    first = subscribe(client, "t", kind=ConsumerType.Exclusive)
    for kind in [ConsumerType.Exclusive, ConsumerType.Shared]:
        with pytest.raises(pulsar.ConsumerBusy):
            subscribe(client, "t", kind=kind)
    publish(client, "t", numbered(range(10)))
    first.acknowledge_cumulative(receive(first, 10)[6])
    first.close()
    assert numbers(exactly(subscribe(client, "t", kind=ConsumerType.Exclusive), 3)) == [7, 8, 9]


def test_shared_consumers_split_the_messages_and_take_over_from_one_that_leaves(client):
    stays, leaves = subscribe(client, "t"), subscribe(client, "t", receiver_queue_size=10)
    publish(client, "t", numbered(range(100)))
    abandoned = numbers(receive(leaves, 5))
    own = numbers(drain(stays, 200))
    assert not set(own) & set(abandoned)
    leaves.close()
    assert sorted(own + numbers(exactly(stays, 100 - len(own)))) == [*range(100)]


def test_a_negative_acknowledgement_brings_back_only_that_message(client):
    consumer = subscribe(client, "t", negative_ack_redelivery_delay_ms=10)
    publish(client, "t", numbered(range(3)))
    consumer.negative_acknowledge(receive(consumer, 3)[1])
    [again] = exactly(consumer, 1)
    assert (again.data(), again.redelivery_count()) == (b"1", 1)


def test_unsubscribing_drops_the_backlog_for_good(broker, client):
    consumer = subscribe(client, "t")
    publish(client, "t", numbered(range(3)))
    consumer.unsubscribe()
    broker.crash()
    assert broker.call("GET", f"{TOPICS}/t/subscriptions") == []
    eventually(lambda: broker.stats("t")["storageSize"] == 0)


def test_clients_carry_on_by_themselves_after_an_unload_and_a_restart(broker, client):
    consumer, producer = subscribe(client, "t"), client.create_producer("t")

    def ledger_of_round_trip(number):
        sent = producer.send(b"%d" % number)
        assert consume(consumer, 1) == [number]
        await_backlog(broker, "t", 0)
        return sent.ledger_id()

    first = ledger_of_round_trip(0)
    broker.call("PUT", f"{TOPICS}/t/unload")
    second = ledger_of_round_trip(1)
    broker.stop()
    broker.start()
    assert first < second < ledger_of_round_trip(2)


def test_a_strange_name_stays_a_name(broker, tmp_path):
    names = [
        "../x",
        "../../../escape",
        "a'b\"c",
        "two\nlines",
        "<b>bold</b>",
        "%2e%2e",
        "ünï 名",
        "$(id)",
    ]
    for name in names:
        topic = f"persistent://public/default/{name}"
        broker.cli("admin", "topics", "create-subscription", topic, "-s", name)
        broker.cli("produce", topic, "-m", name)
    broker.crash()
    assert sorted(broker.call("GET", TOPICS)) == sorted(f"persistent://public/default/{name}" for name in names)
    for name in names:
        assert backlog(broker, quote(name, safe=""), name) == 1
        assert broker.cli("consume", f"public/default/{name}", "-s", name).stdout == name + "\n"
    assert {path.parent for path in tmp_path.rglob("*")} == {tmp_path, broker.data_dir.parent, broker.data_dir}
    for output in [broker.log, broker.cli("why").stdout, broker.cli("dump", broker.data_dir).stdout]:
        assert "\nlines" not in output
    assert b"\nlines" not in broker.call("GET", "/metrics")


def test_produce_sends_text_and_files_with_key_and_properties(broker, client, tmp_path):
    consumer = subscribe(client, "t")
    (tmp_path / "payload").write_bytes(b"\0\xff")
    broker.cli("produce", "t", "-m", "hello", "-n", 2, "-k", "key", "-p", "a=b=c")
    broker.cli("produce", "t", "-f", tmp_path / "payload")
    messages = exactly(consumer, 3)
    assert [message.data() for message in messages] == [b"hello", b"hello", b"\0\xff"]
    assert (messages[0].partition_key(), messages[0].properties()) == ("key", {"a": "b=c"})


def test_consume_prints_and_acknowledges_only_as_many_as_asked(broker, client):
    set_retention(broker, -1, -1)
    publish(client, "t", numbered(range(6)), 4, compression_type=CompressionType.LZ4)
    assert broker.cli("consume", "t", "-s", "s", "-n", 2, "--no-ack").stdout == "0\n1\n"
    assert broker.cli("consume", "t", "-s", "s", "-n", 3, "-t", "Shared").stdout == "0\n1\n2\n"
    assert broker.cli("consume", "t", "-s", "s", "-n", 3).stdout == "3\n4\n5\n"
    assert backlog(broker, "t") == 0
