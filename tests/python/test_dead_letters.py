"""What counts as a failure, and how a message that keeps failing becomes a dead letter."""

import re
import subprocess
import time

import pulsar
import pytest
from harness import drain, eventually, receive, texts
from letterbox import (
    ADMIN,
    ADMIN_NAMESPACE,
    CHUNKED,
    EXCLUSIVE,
    FAILOVER,
    KEY_SHARED,
    PREFIX,
    SHARED,
    TOPICS,
    Box,
    counts,
    id_text,
    nack,
    now_ms,
    payloads,
    restart,
    sleep_until,
    stays_quiet,
    topic_names,
    type_name,
)
from pulsar.schema import AvroSchema, Integer, Record, String

DIGITS = list("01234")


class Order(Record):
    item = String()
    amount = Integer()


@pytest.mark.parametrize("kind", [SHARED, KEY_SHARED, EXCLUSIVE, FAILOVER], ids=type_name)
def test_a_message_that_always_fails_moves_and_the_next_proceeds(broker, kind):
    box = Box(broker, maxRedeliverCount=2)
    box.send("bad", "good", partition_key="k")
    consumer, attempts = box.subscribe(kind), []
    while len(attempts) < 3:
        [message] = receive(consumer, 1)
        if message.data() == b"bad":
            attempts.append(message)
            consumer.negative_acknowledge(message)
        else:
            consumer.acknowledge(message)
    assert counts(attempts) == [0, 1, 2]
    assert payloads(box.await_letters(1)) == ["bad"]
    box.send("later", partition_key="k")
    assert texts(receive(consumer, 1)) == ["later"]
    assert (box.stats["totalMsgDeadLettered"], box.stats["msgBacklog"]) == (1, 1)


@pytest.mark.parametrize("kind", [EXCLUSIVE, FAILOVER], ids=type_name)
def test_asking_for_everything_again_charges_only_the_oldest_whose_last_attempt_is_alone(broker, kind):
    box = Box(broker, maxRedeliverCount=2)
    box.send("a", "b", "c")
    consumer = box.subscribe(kind)
    for attempt in range(2):
        assert counts(receive(consumer, 3)) == [attempt, 0, 0]
        consumer.redeliver_unacknowledged_messages()
    assert counts(receive(consumer, 1)) == [2]
    assert stays_quiet(consumer)
    consumer.redeliver_unacknowledged_messages()
    rest = receive(consumer, 2)
    assert (texts(rest), counts(rest)) == (["b", "c"], [0, 0])
    assert payloads(box.await_letters(1)) == ["a"]


def test_an_ordered_consumer_s_slow_message_does_not_die_of_its_neighbour_s_failure(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.send("slow", "bad")
    consumer = box.subscribe(EXCLUSIVE)
    consumer.negative_acknowledge(receive(consumer, 2)[1])
    [slow] = receive(consumer, 1)
    consumer.acknowledge(slow)
    assert texts([slow, *nack(consumer)]) == ["slow", "bad"]
    assert payloads(box.await_letters(1)) == ["bad"]


@pytest.mark.parametrize("event", ["crash", "unload", "reconnect"])
def test_the_count_carries_on(broker, event):
    box = Box(broker, maxRedeliverCount=3)
    box.send("bad")
    consumer = box.subscribe()
    assert counts(nack(consumer, 2) + receive(consumer, 1)) == [0, 1, 2]
    box.client.create_producer("elsewhere").send(b"durable after the failures")
    if event == "unload":
        broker.call("PUT", f"{ADMIN}/orders/unload")
    else:
        broker.crash() if event == "crash" else consumer.close()
        consumer = box.subscribe()
    assert counts(nack(consumer, 2)) == [2, 3]
    assert box.await_letters(1)[0]["redeliveryCount"] == 3


def test_a_letter_keeps_what_the_message_had_and_says_where_it_came_from(broker):
    box = Box(broker, maxRedeliverCount=1)
    [origin] = box.send("bad", partition_key="k", ordering_key="o", event_timestamp=1234, properties={"a": "é"})
    failed = nack(box.subscribe(), 2)[0]
    [listed] = box.await_letters(1)
    [letter] = receive(box.subscribe_to_letters(), 1)
    assert (letter.data(), letter.partition_key(), letter.ordering_key()) == (b"bad", "k", "o")
    assert letter.event_timestamp() == 1234
    properties = letter.properties()
    assert listed["properties"] == properties
    assert failed.publish_timestamp() <= int(properties.pop("DLQ_TIME")) <= now_ms()
    assert properties == {
        "a": "é",
        "REAL_TOPIC": f"{PREFIX}orders",
        "REAL_SUBSCRIPTION": "billing",
        "ORIGIN_MESSAGE_ID": id_text(origin),
        "DLQ_REASON": "nack",
        "DLQ_REDELIVERY_COUNT": "1",
        "DLQ_ORIGIN_PUBLISH_TIME": str(failed.publish_timestamp()),
    }
    assert (listed["id"], listed["originId"]) == (id_text(letter.message_id()), id_text(origin))
    assert (listed["reason"], listed["redeliveryCount"], listed["key"]) == ("nack", 1, "k")


def test_a_letter_and_its_replay_carry_the_schema(broker):
    box, schema = Box(broker, maxRedeliverCount=0), AvroSchema(Order)
    box.producer(schema=schema).send(Order(item="tea", amount=2))
    consumer = box.subscribe(schema=schema)
    nack(consumer)
    box.await_letters(1)
    origin, carried = (broker.call("GET", f"/admin/v2/schemas/public/default/{t}/schema") for t in ("orders", box.dlq))
    assert (carried["type"], carried["data"]) == ("AVRO", origin["data"])
    assert receive(box.subscribe_to_letters(schema=schema), 1)[0].value() == Order(item="tea", amount=2)
    box.replay()
    assert receive(consumer, 1)[0].value() == Order(item="tea", amount=2)


def fail_in_batch(box, consumer, failing):
    """Acknowledges the rest of a batch of `DIGITS` by index, and then fails these."""
    messages = receive(consumer, len(DIGITS))
    for index, message in enumerate(messages):
        if index not in failing:
            consumer.acknowledge(message)
    box.await_stat("msgBacklog", len(failing))
    consumer.negative_acknowledge(messages[failing[0]])
    return id_text(messages[0].message_id())


@pytest.mark.parametrize("compression", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_only_the_unacknowledged_messages_of_a_batch_move(broker, compression):
    box = Box(broker, maxRedeliverCount=0)
    box.send_batch(DIGITS, compression_type=getattr(pulsar.CompressionType, compression))
    entry = fail_in_batch(box, box.subscribe(batch_index_ack_enabled=True), [1, 3])
    assert [letter["originId"] for letter in box.await_letters(2)] == [f"{entry}:1", f"{entry}:3"]
    letters = receive(box.subscribe_to_letters(), 2)
    assert [(m.data(), m.partition_key(), m.properties()["n"]) for m in letters] == [(b"1", "1", "1"), (b"3", "3", "3")]
    assert box.stats["msgBacklog"] == 0


def test_a_compressed_single_message_is_listed_unpacked(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.producer(compression_type=pulsar.CompressionType.ZSTD).send(b"ab" * 500)
    nack(box.subscribe())
    assert payloads(box.await_letters(1)) == texts(receive(box.subscribe_to_letters(), 1)) == ["ab" * 500]


def test_without_batch_index_acknowledgements_the_whole_batch_moves(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.send_batch(DIGITS)
    consumer = box.subscribe()
    bad, *good = receive(consumer, 5)
    for message in good:
        consumer.acknowledge(message)
    consumer.negative_acknowledge(bad)
    assert payloads(box.await_letters(5)) == DIGITS


def test_an_encrypted_batch_moves_whole_and_names_the_failed(broker, tmp_path):
    private, public = str(tmp_path / "private.pem"), str(tmp_path / "public.pem")
    subprocess.run(["openssl", "genrsa", "-out", private, "2048"], check=True, capture_output=True)
    subprocess.run(["openssl", "rsa", "-in", private, "-pubout", "-out", public], check=True, capture_output=True)
    box, keys = Box(broker, maxRedeliverCount=0), pulsar.CryptoKeyReader(public, private)
    box.send_batch(DIGITS, encryption_key="key", crypto_key_reader=keys)
    consumer = box.subscribe(batch_index_ack_enabled=True, crypto_key_reader=keys)
    fail_in_batch(box, consumer, [1, 3])
    [letter] = eventually(lambda: box.page()["messages"])
    assert letter["properties"]["DLQ_FAILED_INDEXES"] == "1,3"
    assert texts(receive(box.subscribe_to_letters(crypto_key_reader=keys), 5)) == DIGITS
    box.replay()
    assert {"1", "3"} <= set(texts(receive(consumer, 1) + drain(consumer, 200)))


@pytest.mark.parametrize("kind", [SHARED, EXCLUSIVE], ids=type_name)
def test_a_chunked_message_moves_and_is_replayed_whole(broker, kind):
    box = Box(broker, maxRedeliverCount=1)
    box.producer(chunking_enabled=True).send(CHUNKED)
    consumer = box.subscribe(kind)
    assert counts(nack(consumer, 2)) == [0, 1]
    assert len(box.await_letters(1)) == 1
    box.await_stat("backlogSize", 0)
    assert receive(box.subscribe_to_letters(), 1)[0].data() == CHUNKED
    assert box.replay() == 1
    assert receive(consumer, 1)[0].data() == CHUNKED


def test_a_disabled_policy_drops_and_counts(broker):
    box = Box(broker, maxRedeliverCount=1, enabled=False)
    box.send("bad")
    assert counts(nack(box.subscribe(), 2)) == [0, 1]
    box.await_stat("totalMsgDropped", 1)
    assert (box.stats["msgBacklog"], box.stats["totalMsgDeadLettered"]) == (0, 0)
    assert topic_names(broker) == ["orders"]


def test_the_ack_timeout_charges_a_message_that_was_passed_over(broker):
    box = Box(broker, maxRedeliverCount=1, ackTimeoutMs=600)
    box.send("stuck", "good")
    consumer = box.subscribe()
    consumer.acknowledge(receive(consumer, 2)[1])
    [again] = receive(consumer, 1)
    assert (again.data(), again.redelivery_count()) == (b"stuck", 1)
    [letter] = box.await_letters(1)
    assert (payloads([letter]), letter["reason"]) == (["stuck"], "ack-timeout")


@pytest.mark.parametrize("batched", [False, True], ids=["single", "batch"])
def test_the_ack_timeout_spares_what_waits_in_the_prefetch_queue(broker, batched):
    box, work = Box(broker, maxRedeliverCount=0, ackTimeoutMs=1000), [str(n) for n in range(15)]
    box.send_batch(work) if batched else box.send(*work)
    consumer = box.subscribe(batch_index_ack_enabled=True)
    for _ in work:
        time.sleep(0.1)
        consumer.acknowledge(receive(consumer, 1)[0])
    box.await_stat("msgBacklog", 0)
    assert box.total == 0


def test_the_ack_timeout_charges_only_the_oldest_of_a_stalled_consumer(broker):
    box = Box(broker, maxRedeliverCount=0, ackTimeoutMs=700)
    box.send(*DIGITS)
    receive(box.subscribe(), 1)
    assert payloads(eventually(lambda: box.page()["messages"])) == ["0"]


def test_back_off_grows_to_its_limit(broker):
    box = Box(broker, maxRedeliverCount=5, backoff={"minMs": 50, "maxMs": 600, "multiplier": 10})
    box.send("bad")
    consumer = box.subscribe()
    receive(consumer, 1)
    for pause in (50, 500, 600):
        failed = now_ms()
        consumer.redeliver_unacknowledged_messages()
        receive(consumer, 1, seconds=4)
        assert now_ms() - failed >= pause


def test_a_long_back_off_does_not_hold_up_a_short_one(broker):
    box = Box(broker, maxRedeliverCount=5, backoff={"minMs": 100, "maxMs": 30_000, "multiplier": 300})
    box.send("long")
    consumer = box.subscribe()
    nack(consumer, 2)
    box.await_stat("unackedMessages", 0)
    box.send("short")
    assert texts(nack(consumer) + receive(consumer, 1)) == ["short", "short"]


def test_back_off_outlasts_a_crash(broker):
    box = Box(broker, maxRedeliverCount=5, backoff={"minMs": 1500, "maxMs": 1500})
    box.send("bad")
    consumer = box.subscribe()
    receive(consumer, 1)
    failed = now_ms()
    consumer.redeliver_unacknowledged_messages()
    box.await_stat("unackedMessages", 0)
    box.send("durable after the failure")
    broker.crash()
    [_, again] = receive(box.subscribe(), 2)
    assert (again.data(), again.redelivery_count()) == (b"bad", 1)
    assert now_ms() - failed >= 1500


def test_expired_messages_become_letters_with_no_consumer_and_stay(broker):
    box = Box(broker, maxRedeliverCount=5, expiredToDeadLetter=True)
    other = Box(broker, name="other", maxRedeliverCount=5)
    broker.call("POST", f"{ADMIN_NAMESPACE}/messageTTL", 1)
    box.send("own TTL", properties={"ebbline-ttl-ms": "100"})
    box.send("plain")
    box.producer(chunking_enabled=True).send(CHUNKED)
    assert [letter["reason"] for letter in box.await_letters(3)] == ["expired"] * 3
    other.await_stat("backlogSize", 0)
    assert (other.total, box.stats["totalMsgExpired"], other.stats["totalMsgExpired"]) == (0, 3, 3)
    time.sleep(1.3)
    assert [m.data() for m in receive(box.subscribe_to_letters(), 3)] == [b"own TTL", b"plain", CHUNKED]


def test_letters_are_held_through_inherited_limits_a_cleared_namespace_and_a_crash(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury("a")
    inspector = box.subscribe_to_letters()
    quota = {"limitSize": 200, "policy": "consumer_backlog_eviction"}
    broker.call("POST", f"{ADMIN_NAMESPACE}/backlogQuota", quota)
    box.bury("b")
    inspector.close()
    broker.call("POST", f"{ADMIN_NAMESPACE}/clearBacklog")
    broker.crash()
    assert payloads(box.await_letters(2)) == texts(receive(box.subscribe_to_letters(), 2)) == ["a", "b"]
    [holder] = (h for h in broker.call("GET", f"{TOPICS}/{box.dlq}/storage")["heldBy"] if h["kind"] == "dead-letter")
    assert holder["messages"] == 2
    assert holder["remedy"] in broker.cli("why", box.dlq).stdout
    subprocess.run(holder["remedy"], shell=True, env=broker.environment, check=True)
    assert box.total == 0


def test_an_acknowledgement_or_the_topic_s_own_ttl_ends_the_hold(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury("a", "b")
    inspector = box.subscribe_to_letters()
    inspector.acknowledge(receive(inspector, 1)[0])
    eventually(lambda: box.total == 1)
    inspector.unsubscribe()
    assert payloads(box.page()["messages"]) == ["b"]
    broker.call("POST", f"{ADMIN}/{box.dlq}/messageTTL?messageTTL=1")
    eventually(lambda: box.total == 0 and broker.stats(box.dlq)["storageSize"] == 0)


@pytest.mark.parametrize("action", ["producer_exception", "producer_request_hold"])
def test_a_full_dead_letter_topic_leaves_the_message_in_the_backlog_undelivered(broker, action):
    box = Box(broker, maxRedeliverCount=0)
    box.subscribe_to_letters()
    broker.call("POST", f"{ADMIN}/{box.dlq}/backlogQuota", {"limitSize": 10, "policy": action})
    box.bury("first")
    box.send("second")
    nack(box.subscribe())
    assert "quota" in eventually(lambda: box.stats["deadLetterBlockedReason"])
    assert (box.stats["msgBacklog"], box.stats["deadLettersPending"], box.total) == (1, 1, 1)
    broker.crash()
    consumer, inspector = box.subscribe(), box.subscribe_to_letters()
    box.send("third")
    assert texts(receive(consumer, 1)) == ["third"]
    inspector.acknowledge(receive(inspector, 1)[0])
    assert texts(receive(inspector, 1)) == ["second"]
    box.await_stat("deadLetterBlockedReason", None)


def test_a_cumulative_acknowledgement_does_not_swallow_a_message_on_its_way_out(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.subscribe_to_letters()
    broker.call("POST", f"{ADMIN}/{box.dlq}/backlogQuota", {"limitSize": 10, "policy": "producer_exception"})
    box.bury("first")
    box.send("bad")
    consumer = box.subscribe(EXCLUSIVE)
    nack(consumer)
    box.await_stat("deadLettersPending", 1)
    box.send("good")
    consumer.acknowledge_cumulative(receive(consumer, 1)[0])
    eventually(lambda: box.stats["msgBacklog"] < 2)
    broker.call("DELETE", f"{ADMIN}/{box.dlq}/backlogQuota")
    box.await_stat("msgBacklog", 0)
    assert payloads(box.page()["messages"]) == ["first", "bad"]


def test_a_cumulative_acknowledgement_does_not_swallow_a_message_that_is_backing_off(broker):
    box = Box(broker, maxRedeliverCount=5, backoff={"minMs": 700, "maxMs": 700})
    box.send("bad", "good")
    consumer = box.subscribe(EXCLUSIVE)
    receive(consumer, 2)
    consumer.redeliver_unacknowledged_messages()
    seen = []
    for _ in range(2):
        seen += receive(consumer, 1)
        consumer.acknowledge_cumulative(seen[-1])
    assert sorted(texts(seen)) == ["bad", "good"]


def test_ttl_takes_all_chunks_of_a_message_and_none_of_the_next(broker):
    box = Box(broker)
    producer = box.producer(chunking_enabled=True)
    producer.send(CHUNKED, properties={"ebbline-ttl-ms": "1"})
    producer.send(CHUNKED[::-1])
    consumer = box.subscribe()
    [message] = receive(consumer, 1)
    assert message.data() == CHUNKED[::-1]
    consumer.acknowledge(message)
    box.await_stat("backlogSize", 0)
    assert box.stats["totalMsgExpired"] == 1


def test_a_crash_amid_moves_leaves_each_message_in_one_place(broker):
    box, work = Box(broker, maxRedeliverCount=0), [str(n) for n in range(900)]
    producer, consumer = box.producer(), box.subscribe()
    for payload in work:
        producer.send_async(payload.encode(), None)
    receive(consumer, len(work))
    consumer.redeliver_unacknowledged_messages()
    while box.total == 0:
        pass
    broker.crash()
    box.await_stat("deadLettersPending", 0)
    left = receive(box.subscribe(), box.stats["msgBacklog"])
    assert sorted(texts(left) + payloads(box.page(limit=1000)["messages"])) == sorted(work)


def test_a_pattern_that_matches_its_own_letters_breeds_no_topics(broker):
    box = Box(broker)
    broker.cli("dlq", "policy", "set", "public/default", "--max-redeliver-count", 0)
    box.bury("bad")
    consumer = box.client.subscribe(
        re.compile(f"{PREFIX}orders.*"),
        "billing",
        SHARED,
        negative_ack_redelivery_delay_ms=1,
        initial_position=pulsar.InitialPosition.Earliest,
    )
    assert counts(nack(consumer, 3)) == [0, 1, 2]
    assert topic_names(broker) == ["orders", box.dlq]


def test_a_delayed_message_that_fails_is_a_letter_due_at_once(broker):
    box, due = Box(broker, maxRedeliverCount=0), now_ms() + 200
    box.send("late", deliver_at=due)
    sleep_until(due)
    nack(box.subscribe())
    box.await_letters(1)
    assert texts(receive(box.subscribe_to_letters(), 1)) == ["late"]


def test_the_client_s_own_policy_works_and_its_letters_are_held_listed_and_replayed(broker):
    box, other = Box(broker), Box(broker, name="other")
    box.send("bad", partition_key="k")
    consumer = box.subscribe(dead_letter_policy=pulsar.ConsumerDeadLetterPolicy(2))
    assert counts(nack(consumer, 3)) == [0, 1, 2]
    box.await_stat("msgBacklog", 0)
    restart(broker)
    [letter] = box.await_letters(1)
    assert (payloads([letter]), letter["key"]) == (["bad"], "k")
    assert box.replay() == 1
    [again] = receive(box.subscribe(), 1)
    assert (again.data(), again.redelivery_count(), other.stats["msgBacklog"]) == (b"bad", 0, 1)
