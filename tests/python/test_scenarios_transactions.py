"""Transactions through crashes, and what each lifecycle rule means with them."""

import os
import subprocess
import time

import pulsar
import pytest
import raw_client as wire
from harness import drain, eventually, receive, texts
from letterbox import Box, now_ms, payloads
from raw_client import RawClient
from raw_transactions import CONFLICT, NOT_FOUND, ROUTES, Transaction
from traffic import (
    KIB,
    NAMESPACE,
    TOPICS,
    await_backlog,
    backlog,
    create_subscription,
    exactly,
    holders,
    numbered,
    publish,
    set_quota,
    set_ttl,
    subscribe,
)

KEY, DELIVER_AT = 6, 19


def connect(broker, topic="t"):
    """To the node that serves the topic."""
    broker.request("PUT", f"{TOPICS}/{topic}")
    return RawClient(broker.owner(topic) if hasattr(broker, "owner") else broker)


def producer(broker, topic="t", **fields):
    raw = connect(broker, topic)
    raw.create_producer(topic, **fields)
    return raw


def consumer(broker, topic="t", name="s"):
    raw = connect(broker, topic)
    raw.subscribe(topic, name)
    return raw


def delivered(broker, topic="t"):
    subscribed = subscribe(broker.client(), topic)
    messages = drain(subscribed)
    subscribed.close()
    return texts(messages)


def test_an_answered_end_and_an_open_transaction_survive_a_crash_on_all_topics(broker, client):
    topics = [f"t{number}" for number in range(4)]
    for topic in [*topics, "in"]:
        create_subscription(broker, topic)
    places = publish(client, "in", numbered(range(3)))
    reading = consumer(broker, "in")
    transactions = {name: Transaction(reading) for name in ["committed", "aborted", "open"]}
    for (name, transaction), place in zip(transactions.items(), places, strict=True):
        assert transaction.acknowledge([place]) is None
        for topic in topics:
            transaction.send(name, raw=producer(broker, topic))
    assert transactions["aborted"].abort() is None and transactions["committed"].commit() is None
    broker.crash()
    assert [delivered(broker, topic) for topic in topics] == [["committed"]] * 4
    assert delivered(broker, "in") == ["1"]
    another = connect(broker)
    assert [transaction.commit(another) for transaction in transactions.values()] == [NOT_FOUND, NOT_FOUND, None]
    broker.crash()
    assert [delivered(broker, topic) for topic in topics] == [["committed", "open"]] * 4
    assert backlog(broker, "in") == 1
    assert Transaction(connect(broker)).low > transactions["open"].low


def test_a_time_out_runs_on_through_a_restart(broker, client):
    create_subscription(broker, "t")
    transaction = Transaction(producer(broker), seconds=3)
    transaction.send("never")
    publish(client, "t", [b"behind"])
    broker.crash()
    assert texts(exactly(subscribe(broker.client(), "t"), 1)) == ["behind"]
    assert transaction.commit(connect(broker)) == NOT_FOUND


def test_work_for_a_transaction_that_has_ended_or_never_was_is_refused(broker, client):
    create_subscription(broker, "t")
    places, sending, reading = publish(client, "t", [b"plain"]), producer(broker), consumer(broker)
    ended, unknown = Transaction(sending), Transaction(sending)
    ended.send("kept")
    assert ended.commit() is None
    unknown.low += 1000
    for transaction in [ended, unknown]:
        for raw in [sending, producer(broker)]:
            refusal = transaction.send("late", raw=raw, answer=wire.SEND_ERROR)
            assert refusal[3] == wire.NOT_ALLOWED and f"{transaction.low}) is not found".encode() in refusal[4]
        assert [transaction.acknowledge(places, reading), transaction.add_topic("t")] == [NOT_FOUND] * 2
    assert delivered(broker) == ["plain", "kept"]


def test_ttl_spares_what_is_claimed_or_withheld_until_the_end(broker, client):
    create_subscription(broker, "t")
    places, transaction = publish(client, "t", numbered(range(2))), Transaction(producer(broker))
    assert transaction.acknowledge(places[:1], consumer(broker)) is None
    transaction.send("sent")
    publish(client, "t", [b"behind"])
    set_ttl(broker, 1)
    await_backlog(broker, "t", 3)
    time.sleep(1.5)
    assert backlog(broker, "t") == 3 and broker.stats("t")["msgWithheld"] == 2
    assert transaction.abort() is None
    await_backlog(broker, "t", 0)
    assert broker.stats("t")["subscriptions"]["s"]["totalMsgExpired"] == 3


@pytest.mark.parametrize("limit", [{"size": 3 * KIB}, {"seconds": 1}], ids=["size", "age"])
def test_eviction_spares_what_is_claimed(broker, client, limit):
    create_subscription(broker, "t")
    places, transaction = publish(client, "t", numbered(range(10), KIB)), Transaction(consumer(broker))
    assert transaction.acknowledge(places[:1]) is None
    set_quota(broker, "consumer_backlog_eviction", **limit)
    eventually(lambda: backlog(broker, "t") <= 2)
    ledger, entry = places[0]
    state = broker.call("GET", f"{ROUTES}/positionStatsInPendingAck/public/default/t/s/{ledger}/{entry}")
    assert state == {"state": "PendingAck"}
    assert Transaction(transaction.raw).acknowledge(places[1:2]) == CONFLICT
    assert transaction.commit() is None


def test_a_quota_counts_an_open_transaction_and_an_abort_makes_room(broker):
    create_subscription(broker, "t")
    set_quota(broker, "producer_request_hold", 4 * KIB)
    transaction, waiting = Transaction(producer(broker)), producer(broker)
    transaction.send("x" * 5 * KIB)
    waiting.send(wire.entry(b"held"), answer=None)
    eventually(lambda: any(each["heldSends"] for each in broker.stats("t")["publishers"]))
    assert transaction.abort() is None
    waiting.expect(wire.SEND_RECEIPT)
    assert delivered(broker) == ["held"]


def test_a_claimed_message_is_no_dead_letter_and_each_abort_is_one_failure(broker, client):
    box = Box(broker, "t", "s", maxRedeliverCount=1, ackTimeoutMs=1000)
    places, reading = publish(client, "t", [b"poison"]), consumer(broker)
    assert reading.receive(1) == places
    first = Transaction(reading)
    assert first.acknowledge(places) is None
    reading.write(wire.REDELIVER, {1: 1})
    reading.flow(1)
    time.sleep(2.5)
    reading.ping()
    assert box.total == 0 and first.abort(connect(broker)) is None
    assert reading.expect(wire.MESSAGE)[3] == 1
    second = Transaction(reading)
    assert second.acknowledge(places) is None and second.abort() is None
    assert payloads(box.await_letters(1)) == ["poison"]


def test_a_dead_letter_that_a_transaction_deals_with_is_not_replayed(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury("a", "b")
    reading = consumer(broker, box.dlq, "repair")
    transaction = Transaction(reading)
    assert transaction.acknowledge(reading.receive(2)[:1]) is None
    assert box.replay() == 1 and broker.stats(box.dlq)["deadLettersHeld"] == 1
    assert transaction.commit() is None and broker.stats(box.dlq)["deadLettersHeld"] == 0


def test_a_delayed_message_waits_for_its_time_and_for_its_commit(broker, client):
    subscribed, transaction, late = subscribe(client, "t"), Transaction(producer(broker)), now_ms() + 3000
    transaction.send("late", {DELIVER_AT: late})
    transaction.send("soon", {DELIVER_AT: now_ms() + 100})
    assert drain(subscribed) == [] and transaction.commit() is None
    assert texts(receive(subscribed, 2)) == ["soon", "late"] and now_ms() >= late


def test_an_open_or_aborted_message_supersedes_nothing(broker, client):
    def compacted():
        broker.call("PUT", f"{TOPICS}/t/compaction")
        eventually(lambda: broker.call("GET", f"{TOPICS}/t/compaction")["status"] == "SUCCESS")
        reader, values = client.create_reader("t", pulsar.MessageId.earliest, is_read_compacted=True), []
        while reader.has_message_available():
            values.append(reader.read_next(15_000))
        return texts(values)

    create_subscription(broker, "t")
    raw = producer(broker)
    raw.send(wire.entry(b"old", {KEY: "k"}))
    aborted, committed = Transaction(raw), Transaction(raw)
    aborted.send("never", {KEY: "k"})
    assert compacted() == ["old"] and aborted.abort() is None and compacted() == ["old"]
    committed.send("new", {KEY: "k"})
    assert committed.commit() is None and compacted() == ["new"]


def test_a_send_that_is_repeated_is_stored_once_and_an_abort_lowers_no_sequence_id(broker):
    create_subscription(broker, "t")
    broker.call("POST", f"{NAMESPACE}/deduplication", True)
    raw = producer(broker, more={4: "named"})
    committed, aborted = Transaction(raw), Transaction(raw)
    for _ in range(2):
        committed.send("once", sequence_id=5)
    aborted.send("never", sequence_id=6)
    assert committed.commit() is None and aborted.abort() is None
    broker.crash()
    assert connect(broker).create_producer("t", more={4: "named"})[3] == 6 and delivered(broker) == ["once"]


def test_why_names_the_transaction_and_its_remedy_frees_the_bytes(broker, client):
    create_subscription(broker, "t")
    transaction = Transaction(producer(broker))
    for _ in range(40):
        transaction.send(os.urandom(128 * KIB).hex())
    publish(client, "t", [b"behind"])
    hold = holders(broker, "t")["transaction"]
    assert (hold["name"], hold["messages"]) == (transaction.name, 41) and hold["remedy"] in broker.cli(
        "why", "t"
    ).stdout
    assert transaction.name in broker.cli("admin", "transactions", "slow-transactions", "-t", "0").stdout
    subprocess.run(hold["remedy"], shell=True, check=True, env=broker.environment)
    assert delivered(broker) == ["behind"] and transaction.commit() == NOT_FOUND
    eventually(lambda: broker.call("GET", "/ebbline/v1/storage")["liveBytes"] < 100 * KIB)


def test_a_topic_or_a_subscription_may_be_deleted_under_a_transaction(broker, client):
    for topic in ["t", "gone", "in"]:
        create_subscription(broker, topic)
    transaction = Transaction(producer(broker))
    assert transaction.acknowledge(publish(client, "in", [b"0"]), consumer(broker, "in")) is None
    transaction.send("kept")
    transaction.send("x" * 200 * KIB, raw=producer(broker, "gone"))
    for path in ["gone", "in/subscription/s"]:
        broker.call("DELETE", f"{TOPICS}/{path}?force=true")
    create_subscription(broker, "gone")
    assert transaction.commit() is None and [delivered(broker, topic) for topic in ["t", "gone"]] == [["kept"], []]
    eventually(lambda: broker.call("GET", "/ebbline/v1/storage")["liveBytes"] < 100 * KIB)


def test_many_messages_behind_a_transaction_are_all_available_at_its_commit(broker, client):
    create_subscription(broker, "t")
    transaction = Transaction(producer(broker))
    transaction.send("first")
    ledger, entry = publish(client, "t", numbered(range(30_000)))[-1]
    assert broker.call("GET", f"{TOPICS}/t/lastMessageId")["entryId"] == -1 and transaction.commit() is None
    last = broker.call("GET", f"{TOPICS}/t/lastMessageId")
    assert (last["ledgerId"], last["entryId"]) == (ledger, entry)
    assert texts(receive(subscribe(client, "t"), 30_001)) == ["first", *map(str, range(30_000))]
