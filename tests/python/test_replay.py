"""Listing, replaying and discarding dead letters, by hand and by policy."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pulsar
from harness import BINARY, eventually, receive, texts
from letterbox import (
    ADMIN,
    ADMIN_NAMESPACE,
    CHUNKED,
    PREFIX,
    TOPICS,
    Box,
    counts,
    nack,
    now_ms,
    payloads,
    sleep_until,
    stays_quiet,
    topic_names,
)

NUMBERS = [str(n) for n in range(40)]


def test_replay_is_once_with_a_fresh_count_and_only_for_the_subscription_that_failed(broker):
    box, other = Box(broker, maxRedeliverCount=1), Box(broker, name="other")
    box.send("bad", partition_key="k", ordering_key="o", event_timestamp=7, properties={"a": "b"})
    nack(box.subscribe(), 2)
    box.await_letters(1)
    assert [box.replay(), box.replay()] == [1, 0]
    assert box.stats["totalMsgReplayed"] == 1
    broker.crash()
    [again] = receive(box.subscribe(), 1)
    assert (again.data(), again.redelivery_count()) == (b"bad", 0)
    assert (again.partition_key(), again.ordering_key(), again.event_timestamp()) == ("k", "o", 7)
    assert again.properties() == {"a": "b", "DLQ_REPLAY_COUNT": "1"}
    assert (box.total, box.stats["msgBacklog"], other.stats["msgBacklog"]) == (0, 1, 1)
    box.send("end")
    assert texts(receive(other.subscribe(), 2)) == ["bad", "end"]
    assert texts(receive(Box(broker, name="later", create=False).subscribe(), 2)) == ["bad", "end"]
    reader = box.client.create_reader("orders", pulsar.MessageId.earliest)
    assert texts(reader.read_next(15_000) for _ in range(2)) == ["bad", "end"]


def test_to_all_replays_to_every_subscription(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury("bad")
    other = Box(broker, name="other")
    assert broker.cli("dlq", "replay", "orders", "billing", "--to-all").stdout == "1 replayed\n"
    assert texts(receive(box.subscribe(), 1) + receive(other.subscribe(), 1)) == ["bad", "bad"]


def test_partitions_share_one_topic_and_letters_return_to_their_own(broker):
    box = Box(broker, partitions=3, maxRedeliverCount=0)
    for n in range(3):
        box.client.create_producer(f"orders-partition-{n}").send(str(n).encode())
    consumer = box.subscribe()
    nack(consumer, 3)
    expected = {str(n): f"{PREFIX}orders-partition-{n}" for n in range(3)}
    letters = box.await_letters(3)
    assert {payloads([letter])[0]: letter["properties"]["REAL_TOPIC"] for letter in letters} == expected
    assert [name for name in topic_names(broker) if "DLQ" in name] == [box.dlq]
    assert box.replay() == 3
    assert {m.data().decode(): m.topic_name() for m in receive(consumer, 3)} == expected


def test_a_partition_s_path_is_refused_rather_than_taking_every_partition_s_letters(broker):
    box = Box(broker, partitions=2, maxRedeliverCount=0)
    for n in range(2):
        box.client.create_producer(f"orders-partition-{n}").send(str(n).encode())
    nack(box.subscribe(), 2)
    box.await_letters(2)
    assert broker.request("POST", f"{TOPICS}/orders-partition-0/subscriptions/billing/dead-letters/discard")[0] == 400
    assert box.total == 2


def test_a_client_library_s_letters_return_to_their_partition(broker):
    box = Box(broker, partitions=2)
    box.client.create_producer("orders-partition-1").send(b"bad")
    consumer = box.subscribe(dead_letter_policy=pulsar.ConsumerDeadLetterPolicy(1))
    nack(consumer, 2)
    box.await_letters(1)
    box.replay()
    assert receive(consumer, 1)[0].topic_name() == f"{PREFIX}orders-partition-1"


def test_subscriptions_that_share_a_topic_each_handle_only_their_own(broker):
    boxes = [Box(broker, "a", "s"), Box(broker, "b", "s"), Box(broker, "b", "t")]
    for box in boxes:
        box.set_policy(maxRedeliverCount=0, topic="dead")
    boxes[0].bury("a")
    boxes[1].bury("b")
    nack(boxes[2].subscribe())
    [foreign] = boxes[2].await_letters(1)
    assert boxes[0].discard(ids=[foreign["id"]]) == 0
    assert (boxes[0].replay(), boxes[1].discard()) == (1, 1)
    assert [box.total for box in boxes] == [0, 0, 1]


def test_the_list_pages_in_order_also_inside_a_client_s_batch(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury(*NUMBERS[:10])
    Box(broker, box.dlq, create=False).send_batch(NUMBERS[10:])
    letters, query = [], {"limit": 7}
    while messages := box.page(**query)["messages"]:
        assert len(messages) <= 7
        letters += messages
        query["after"] = messages[-1]["id"]
    assert payloads(letters) == NUMBERS
    assert box.replay(ids=[letters[12]["id"]]) == box.discard(key="13") == 1
    broker.crash()
    assert payloads(box.await_letters(38)) == NUMBERS[:12] + NUMBERS[14:]
    assert texts(receive(box.subscribe(), 1)) == ["12"]


def test_filters_choose_letters_and_all_of_them_must_hold(broker):
    box = Box(broker, maxRedeliverCount=0, expiredToDeadLetter=True)
    sleep_until(box.bury("old")[0]["time"] + 1)
    cut = now_ms()
    letters = box.bury("by-id", "by-key", "kept")
    box.send("expired", properties={"ebbline-ttl-ms": "1"})
    box.await_letters(5)
    filters = {"old": {"before": cut}, "by-key": {"key": "by-key"}, "expired": {"reason": "expired"}}
    for payload, query in filters.items():
        assert payloads(box.page(**query)["messages"]) == [payload]
    assert box.replay(ids=[]) == box.discard(ids=[]) == box.discard(ids=["999:0"]) == 0
    assert box.replay(key="kept", reason="expired") == box.discard(key="kept", before=cut) == 0
    assert box.discard(reason="expired") == box.replay(before=cut) == box.replay(key="by-key") == 1
    assert box.replay(ids=[letters[1]["id"]]) == 1
    assert texts(receive(box.subscribe(), 3)) == ["old", "by-key", "by-id"]
    assert payloads(box.await_letters(1)) == ["kept"]


def test_bad_requests_are_refused_and_take_no_letter(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury("a")
    for verb in ("replay", "discard"):
        for order in ({"keys": "b"}, {"ids": ["x"]}, {"ids": "1:1"}, {"reason": "luck"}, {"before": -1}):
            status, reply = broker.request("POST", f"{box.path}/dead-letters/{verb}", order)
            assert status == 400 and reply["reason"], order
        for path in ("none/subscriptions/billing", "orders/subscriptions/none"):
            assert broker.request("POST", f"{TOPICS}/{path}/dead-letters/{verb}")[0] == 404
            assert broker.request("GET", f"{TOPICS}/{path}/dead-letters")[0] == 404
    assert broker.request("POST", f"{box.path}/dead-letters/replay", {"ratePerSecond": 0})[0] == 400
    for query in ("limit=-1", "limit=x", "after=x", "reason=luck"):
        assert broker.request("GET", f"{box.path}/dead-letters?{query}")[0] == 400
    assert box.total == 1


def test_the_commands_list_filter_and_discard(broker):
    box = Box(broker, maxRedeliverCount=0)
    a, b, c = (letter["id"] for letter in box.bury("a", "b", "c"))

    def dlq(verb, *flags):
        return broker.cli("dlq", verb, "orders", "billing", *flags)

    first = dlq("list", "--limit", 2)
    assert [line.split()[0] for line in first.stdout.splitlines()] == ["ID", a, b]
    assert f"--after {b}" in first.stderr
    assert payloads(json.loads(dlq("list", "--after", b, "--json").stdout)["messages"]) == ["c"]
    assert dlq("replay", "--key", "a", "--reason", "nack").stdout == "1 replayed\n"
    assert dlq("discard", "--id", c).stdout == "1 discarded\n"
    assert payloads(box.await_letters(1)) == ["b"]


def test_replay_keeps_to_its_rate_and_two_at_once_take_each_letter_once(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury(*NUMBERS)
    start = time.monotonic()
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(lambda _: box.replay(ratePerSecond=30), range(2))) == 40
    assert time.monotonic() - start > 0.6
    assert box.stats["msgBacklog"] == 40
    assert texts(receive(box.subscribe(), 40)) == NUMBERS


def start_slow_replay(box):
    box.bury(*NUMBERS)
    command = [BINARY, "dlq", "replay", "orders", "billing", "--rate", "10"]
    replay = subprocess.Popen(command, env=box.broker.environment)
    eventually(lambda: box.total < 39)
    return replay


def test_a_crash_amid_a_replay_loses_and_repeats_nothing(broker):
    box = Box(broker, maxRedeliverCount=0)
    with start_slow_replay(box):
        broker.crash()
    assert box.replay() > 0
    assert box.stats["msgBacklog"] == 40
    assert texts(receive(box.subscribe(), 40)) == NUMBERS


def test_interrupting_the_command_stops_the_replay(broker):
    box = Box(broker, maxRedeliverCount=0)
    with start_slow_replay(box) as replay:
        replay.kill()
    time.sleep(0.3)
    left = box.total
    time.sleep(0.4)
    assert box.total == left > 0


def test_replay_stops_at_the_topic_s_quota_and_says_how_far_it_got(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury(*NUMBERS)
    broker.call("POST", f"{ADMIN}/orders/backlogQuota", {"limitSize": 500, "policy": "producer_exception"})
    status, reply = broker.request("POST", f"{box.path}/dead-letters/replay")
    replayed = box.stats["msgBacklog"]
    assert status >= 400 and f"after {replayed} " in reply["reason"]
    assert 0 < box.total == 40 - replayed


def test_deduplication_drops_neither_letters_nor_replays_nor_later_sends(broker):
    broker.call("POST", f"{ADMIN_NAMESPACE}/deduplication", True)
    box = Box(broker, maxRedeliverCount=0)
    producer, consumer = box.producer(producer_name="p"), box.subscribe()
    for n in range(2):
        producer.send(str(n).encode(), sequence_id=n)
    for total, message in enumerate(reversed(receive(consumer, 2)), 1):
        consumer.negative_acknowledge(message)
        box.await_letters(total)
    assert box.replay() == 2
    broker.crash()
    producer = box.producer(producer_name="p")
    producer.send(b"duplicate", sequence_id=1)
    producer.send(b"2", sequence_id=2)
    assert texts(receive(box.subscribe(), 3)) == ["1", "0", "2"]


def test_a_chunked_message_survives_two_rounds_and_is_discarded_whole(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.producer(chunking_enabled=True).send(CHUNKED, partition_key="k")
    consumer = box.subscribe()
    nack(consumer)
    assert box.replay(ids=[box.await_letters(1)[0]["id"]], ratePerSecond=10) == 1
    assert nack(consumer)[0].data() == CHUNKED
    box.await_letters(1)
    box.await_stat("backlogSize", 0)
    assert box.discard(key="k") == 1
    eventually(lambda: broker.stats(box.dlq)["storageSize"] == 0)


def test_letters_outlive_their_subscription(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury("a")
    broker.call("DELETE", f"{ADMIN}/orders/subscription/billing")
    status, reply = broker.request("POST", f"{box.path}/dead-letters/replay")
    assert status == 404 and "toAll" in reply["reason"]
    assert Box(broker).replay() == 1


def test_a_deleted_dead_letter_topic_is_made_again(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury("a")
    broker.call("DELETE", f"{ADMIN}/{box.dlq}?force=true")
    assert payloads(box.bury("b")) == ["b"]


def test_letters_are_replayed_after_a_time_until_max_replays(broker):
    box = Box(broker, maxRedeliverCount=0, replayAfterMs=300, maxReplays=2)
    box.send("bad")
    consumer = box.subscribe()
    attempts = nack(consumer, 3)
    times = [message.publish_timestamp() for message in attempts]
    assert counts(attempts) == [0, 0, 0]
    assert min(times[1] - times[0], times[2] - times[1]) >= 300
    box.await_letters(1)
    assert stays_quiet(consumer, 700)
    assert box.replay() == 1


def test_a_timed_replay_needs_no_client_after_a_crash(broker):
    box = Box(broker, maxRedeliverCount=0, replayAfterMs=1000)
    box.bury("bad")
    broker.crash()
    box.await_stat("msgBacklog", 1)
    assert box.total == 0


def test_a_new_version_of_the_consumer_replays_and_the_same_one_does_not(broker):
    box = Box(broker, maxRedeliverCount=0, replayOnChangeOf="version")
    box.send("bad")
    nack(box.subscribe(properties={"version": "1"}))
    box.await_letters(1)
    broker.crash()
    for properties in ({"version": "1"}, {"host": "b"}):
        consumer = box.subscribe(properties=properties)
        assert stays_quiet(consumer)
        consumer.close()
    assert texts(receive(box.subscribe(properties={"version": "2"}), 1)) == ["bad"]


def test_the_version_that_was_connected_when_the_policy_was_set_is_not_new(broker):
    box = Box(broker)
    consumer = box.subscribe(properties={"version": "1"})
    box.set_policy(maxRedeliverCount=0, replayOnChangeOf="version")
    box.send("bad")
    nack(consumer)
    box.await_letters(1)
    consumer.close()
    assert stays_quiet(box.subscribe(properties={"version": "1"}))


def test_rolling_back_to_the_version_that_worked_replays(broker):
    box = Box(broker, maxRedeliverCount=0, replayOnChangeOf="version")
    box.subscribe(properties={"version": "1"}).close()
    broken = box.subscribe(properties={"version": "2"})
    box.send("bad")
    nack(broken)
    box.await_letters(1)
    broken.close()
    assert texts(receive(box.subscribe(properties={"version": "1"}), 1)) == ["bad"]


def test_a_letter_stays_if_its_own_partition_has_lost_the_subscription(broker):
    box = Box(broker, partitions=2, maxRedeliverCount=0)
    consumer = box.subscribe()
    broker.cli("produce", "orders-partition-1", "-m", "x")
    nack(consumer)
    box.await_letters(1)
    consumer.close()
    broker.call("DELETE", f"{ADMIN}/orders-partition-1/subscription/billing")
    assert broker.request("POST", f"{box.path}/dead-letters/replay")[0] == 404
    assert box.total == 1
