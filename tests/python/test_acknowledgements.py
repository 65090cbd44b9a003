"""Every acknowledgement survives a crash, and the backlog is what is really left."""

import random

import pytest
import raw_client as wire
from harness import eventually
from raw_client import RawClient
from traffic import (
    TOPICS,
    await_backlog,
    backlog,
    consume,
    crash_once_backlog_is,
    create_subscription,
    dump,
    exactly,
    numbered,
    numbers,
    place,
    publish,
    subscribe,
)


@pytest.mark.parametrize(("count", "batch"), [(60_000, None), (30_000, 2)], ids=["messages", "half of each batch"])
def test_after_acknowledging_the_even_ones_exactly_the_odd_come_back(broker, client, count, batch):
    consumer = subscribe(client, "t", batch_index_ack_enabled=True)
    assert len(set(publish(client, "t", numbered(range(count)), batch))) == count // (batch or 1)
    consume(consumer, count, lambda number: number % 2 == 0)
    crash_once_backlog_is(broker, "t", count // 2)
    consumer = subscribe(broker.client(), "t", batch_index_ack_enabled=True)
    assert numbers(exactly(consumer, count // 2)) == [*range(1, count, 2)]


def test_a_million_acknowledgements_behind_an_open_message_take_next_to_no_space(broker):
    producer, consumer = RawClient(broker), RawClient(broker)
    producer.create_producer("t")
    consumer.subscribe("t")
    first = wire.place_in(producer.send(wire.entry(b"open"))[3])
    thousand = wire.frame(wire.SEND, {1: 1, 2: 0}, wire.entry(b"")) * 1000
    receipts = producer.discard_replies()
    for _ in range(1000):
        producer.socket.sendall(thousand)
    eventually(lambda: backlog(broker, "t") == 1_000_001, 60)
    for ledger in broker.call("GET", f"{TOPICS}/t/internalStats")["ledgers"]:
        places = [(ledger["ledgerId"], entry) for entry in range(ledger["entries"])]
        consumer.acknowledge(at for at in places if at != first)

    broker.crash()
    receipts.join()
    assert [message.data() for message in exactly(subscribe(broker.client(), "t"), 1)] == [b"open"]
    assert 0 < sum(ledger["liveBytes"] for ledger in dump(broker)["ledgers"] if ledger["holds"] == "cursor") < 10_000


def test_nothing_comes_back_after_a_crash_on_the_last_receipt(broker, client):
    consumer = RawClient(broker)
    consumer.subscribe("t")
    publish(client, "t", numbered(range(100)))
    for at in reversed(consumer.receive(100)):
        consumer.acknowledge([at])
    broker.crash()
    assert backlog(broker, "t") == 0
    exactly(subscribe(broker.client(), "t"), 0)


def test_the_backlog_counts_messages_inside_batches(broker, client):
    consumer = subscribe(client, "t", batch_index_ack_enabled=True)
    publish(client, "t", numbered(range(1000)), 100)
    consume(consumer, 1000, lambda number: number % 4 == 0)
    crash_once_backlog_is(broker, "t", 750)


def test_a_seek_is_durable_before_it_is_answered(broker, client):
    create_subscription(broker, "t", "holder")
    consumer = subscribe(client, "t")
    publish(client, "t", numbered(range(10)))
    messages = exactly(consumer, 10)
    for message in messages:
        consumer.acknowledge(message)
    await_backlog(broker, "t", 0)
    consumer.seek(messages[4].message_id())
    broker.crash()
    assert numbers(exactly(subscribe(broker.client(), "t"), 6)) == [*range(4, 10)]


def test_acknowledging_an_id_before_it_exists_does_not_swallow_its_message(broker, client):
    consumer = RawClient(broker)
    consumer.subscribe("t")
    [(ledger, entry)] = publish(client, "t", [b"0"])
    consumer.acknowledge([(ledger, entry + 1), (ledger + 1, 0)])
    publish(client, "t", [b"1"])
    assert backlog(broker, "t") == 2


@pytest.mark.parametrize("seed", range(3))
def test_the_backlog_stays_true_through_wrong_acks_nacks_skips_and_crashes(broker, seed):
    chance, sent, open_places = random.Random(seed), [], set()
    for _ in range(4):
        producer, consumer = RawClient(broker), RawClient(broker)
        producer.create_producer("t")
        consumer.subscribe("t")
        for _ in range(10):
            sent += [wire.place_in(producer.send(wire.entry(b"x"))[3]) for _ in range(8)]
            open_places.update(sent[-8:])
            held = consumer.receive(3)
            consumer.write(wire.REDELIVER, {1: 1, 2: [{1: at[0], 2: at[1]} for at in [held[0], chance.choice(sent)]]})
            acknowledged = [held[1], held[1], *chance.choices(sent, k=2), (0, 0), (1 << 40, 5), (-1, -1)]
            consumer.acknowledge(acknowledged)
            open_places.difference_update(acknowledged)
            oldest = sorted(open_places)[:2]
            if chance.random() < 0.5:
                broker.call("POST", f"{TOPICS}/t/subscription/s/skip/2")
            else:
                position = {"ledgerId": oldest[-1][0], "entryId": oldest[-1][1]}
                broker.call("POST", f"{TOPICS}/t/subscription/s/expireMessages", position)
            open_places.difference_update(oldest)
            stats = broker.stats("t")["subscriptions"]["s"]
            assert stats["msgBacklog"] == len(open_places)
            assert 0 <= stats["unackedMessages"] <= len(open_places)
            assert 0 < stats["backlogSize"] < 100 * len(open_places)
        broker.crash()
    assert backlog(broker, "t") == len(open_places)
    left = exactly(subscribe(broker.client(), "t"), len(open_places))
    assert {place(message.message_id()) for message in left} == open_places
