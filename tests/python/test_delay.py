"""When a delayed message is delivered, and what must not happen to it while it waits."""

import json
import os
import random
from datetime import timedelta

import pulsar
import pytest
from harness import eventually, receive, texts
from letterbox import (
    ADMIN,
    ADMIN_NAMESPACE,
    CHUNKED,
    EXCLUSIVE,
    FAILOVER,
    HOUR_MS,
    KEY_SHARED,
    NAMESPACE,
    SHARED,
    TOPICS,
    Box,
    id_text,
    now_ms,
    restart,
    sleep_until,
    stays_quiet,
    type_name,
)

EVERY_TYPE = {"allSubscriptionTypes": True}
KIB, MIB = 1 << 10, 1 << 20


def receive_when_due(consumer, due):
    [message] = receive(consumer, 1)
    assert now_ms() >= due
    return message


def scheduled(broker):
    return broker.call("GET", f"{TOPICS}/orders/scheduled")


def fall_due(broker):
    assert broker.call("PUT", f"{TOPICS}/orders/scheduled?all=true", {"deliverAt": 0})["rescheduled"] > 0


@pytest.mark.parametrize("kind", [SHARED, KEY_SHARED, EXCLUSIVE, FAILOVER], ids=type_name)
def test_a_delayed_message_waits_and_holds_up_nothing(broker, kind):
    box = Box(broker)
    if kind in (EXCLUSIVE, FAILOVER):
        broker.call("PUT", f"{NAMESPACE}/delay-policy", EVERY_TYPE)
    consumer, due = box.subscribe(kind), now_ms() + 400
    box.send("far", deliver_at=due + HOUR_MS, partition_key="k")
    box.send("past", deliver_at=1, partition_key="k")
    box.send("plain", partition_key="k")
    [sent] = box.send("near", deliver_at=due, partition_key="k")
    assert texts(receive(consumer, 2)) == ["past", "plain"]
    assert id_text(receive_when_due(consumer, due).message_id()) == id_text(sent)
    assert (box.stats["msgDelayed"], box.stats["msgBacklogNoDelayed"]) == (1, 3)


def test_exclusive_failover_and_readers_get_it_at_once_which_is_counted_and_logged_once(broker):
    boxes = {kind: Box(broker, name=kind.name) for kind in (EXCLUSIVE, FAILOVER)}
    boxes[EXCLUSIVE].send("a", "b", deliver_at=now_ms() + HOUR_MS)
    for kind, box in boxes.items():
        assert texts(receive(box.subscribe(kind), 2)) == ["a", "b"]
        assert box.stats["totalMsgDeliveredEarly"] == 2
    assert 1 <= broker.log.count("allSubscriptionTypes") <= len(boxes)
    broker.call("PUT", f"{TOPICS}/orders/delay-policy", EVERY_TYPE)
    assert broker.client().create_reader("orders", pulsar.MessageId.earliest).read_next(15_000).data() == b"a"


@pytest.mark.parametrize("kind", [SHARED, KEY_SHARED], ids=type_name)
@pytest.mark.parametrize("connected", [True, False], ids=["as-they-fall-due", "afterwards"])
def test_due_messages_go_out_by_time_and_then_by_publication(broker, kind, connected):
    box, start, chance = Box(broker), now_ms() + 700, random.Random(5)
    plan, producer = [(chance.randrange(30) * 10, n) for n in range(200)], box.producer()
    for offset, n in plan:
        producer.send_async(str(n).encode(), None, deliver_at=start + offset, partition_key=str(n % 7))
    producer.flush()
    if not connected:
        sleep_until(start + 300)
    consumer = box.subscribe(kind)
    assert [int(receive_when_due(consumer, start + at).data()) for at, _ in sorted(plan)] == [
        n for _, n in sorted(plan)
    ]


def test_deliver_after_from_a_batching_producer_on_a_partitioned_topic(broker):
    box = Box(broker, partitions=2)
    producer, consumer, due = box.producer(batching_enabled=True), box.subscribe(), now_ms() + 400
    for n in range(4):
        producer.send_async(b"delayed", None, deliver_after=timedelta(milliseconds=400), partition_key=str(n))
    assert texts(receive_when_due(consumer, due) for _ in range(4)) == ["delayed"] * 4


def test_the_command_line_delays(broker):
    due = now_ms() + 300
    broker.cli("produce", "orders", "-m", "far", "--deliver-at", "2999-01-01T00:00:00Z")
    broker.cli("produce", "orders", "-m", "near", "--deliver-after", "300ms")
    assert broker.cli("consume", "orders", "-s", "s", "-t", "Shared").stdout == "near\n"
    assert now_ms() >= due
    assert [message["deliverAt"] for message in scheduled(broker)["messages"]] == [32_472_144_000_000]


def test_a_chunked_message_waits_as_one(broker):
    box, due = Box(broker), now_ms() + 800
    box.producer(chunking_enabled=True).send(CHUNKED, deliver_at=due)
    assert receive_when_due(box.subscribe(), due).data() == CHUNKED


@pytest.mark.parametrize("restarted", [False, True], ids=["running", "restarted"])
def test_a_cumulative_acknowledgement_does_not_swallow_a_waiting_message(broker, restarted):
    box, other = Box(broker), Box(broker, name="other")
    broker.call("PUT", f"{TOPICS}/orders/delay-policy", EVERY_TYPE)
    box.send("waiting", deliver_at=now_ms() + HOUR_MS)
    box.send("plain")
    consumer = box.subscribe(EXCLUSIVE)
    consumer.acknowledge_cumulative(receive(consumer, 1)[0])
    box.await_stat("msgBacklog", 1)
    if restarted:
        restart(broker)
        consumer = box.subscribe(EXCLUSIVE)
    fall_due(broker)
    [message] = receive(consumer, 1)
    assert message.data() == b"waiting"
    consumer.acknowledge_cumulative(message)
    box.await_stat("msgBacklog", 0)
    assert other.stats["msgBacklog"] == 2


def test_a_cumulative_acknowledgement_does_not_swallow_a_delayed_message_that_was_sent_after_it(broker):
    box = Box(broker)
    broker.call("PUT", f"{TOPICS}/orders/delay-policy", EVERY_TYPE)
    box.send("delayed", deliver_at=now_ms() + HOUR_MS)
    box.send("plain")
    consumer = box.subscribe(EXCLUSIVE)
    [plain] = receive(consumer, 1)
    fall_due(broker)
    box.await_stat("unackedMessages", 2)
    consumer.acknowledge_cumulative(plain)
    consumer.close()
    eventually(lambda: box.stats["msgBacklog"] < 2)
    assert texts(receive(box.subscribe(EXCLUSIVE), 1)) == ["delayed"]


def test_a_plain_message_passes_many_waiting_ones_after_a_reconnect_and_a_crash(broker):
    box = Box(broker)
    broker.cli("produce", "orders", "-m", "later", "-n", 500_000, "--deliver-after", "1h")
    box.send("plain")
    for _ in range(2):
        consumer = box.subscribe()
        assert texts(receive(consumer, 1)) == ["plain"]
        consumer.close()
    broker.crash()
    assert texts(receive(box.subscribe(), 1)) == ["plain"]
    assert box.stats["msgDelayed"] == 500_000


def test_the_schedule_survives_a_crash_and_an_unload(broker):
    box, due = Box(broker), now_ms() + 1000
    box.send("soon", deliver_at=due)
    broker.crash()
    consumer = box.subscribe()
    broker.call("PUT", f"{ADMIN}/orders/unload")
    assert receive_when_due(consumer, due).data() == b"soon"


def test_a_subscription_created_later_or_moved_back_still_waits(broker):
    box = Box(broker, create=False)
    broker.call("POST", f"{ADMIN_NAMESPACE}/retention", {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1})
    box.send("waiting", deliver_at=now_ms() + HOUR_MS)
    box.send("cancelled", deliver_at=now_ms() + HOUR_MS, partition_key="k")
    box.send("plain")
    broker.call("DELETE", f"{TOPICS}/orders/scheduled?key=k")
    consumer = box.subscribe()
    consumer.acknowledge(receive(consumer, 1)[0])
    box.await_stat("msgBacklog", 1)
    consumer.seek(pulsar.MessageId.earliest)
    assert texts(receive(consumer, 1)) == ["plain"]
    fall_due(broker)
    assert texts(receive(consumer, 1)) == ["waiting"]
    assert box.stats["msgBacklog"] == 2


def test_with_no_subscription_it_is_kept_until_due_and_then_retention_decides(broker):
    box = Box(broker, create=False)
    box.send("waiting", deliver_at=now_ms() + HOUR_MS)
    box.send("plain")
    eventually(lambda: broker.call("GET", f"{ADMIN}/orders/internalStats")["numberOfEntries"] == 1)
    broker.crash()
    [holder] = broker.call("GET", f"{TOPICS}/orders/storage")["heldBy"]
    assert (holder["kind"], holder["messages"]) == ("scheduled", 1)
    fall_due(broker)
    eventually(lambda: broker.stats("orders")["storageSize"] == 0)


def test_with_no_subscription_the_grace_counts_from_the_delivery_time(start_broker):
    broker = start_broker("--reclaim-grace", "1s")
    box, due = Box(broker, create=False), now_ms() + 1300
    box.send("waiting", deliver_at=due)
    sleep_until(due + 50)
    assert texts(receive(box.subscribe(), 1)) == ["waiting"]


def test_ttl_starts_at_the_delivery_time(broker):
    early, late, due = Box(broker), Box(broker, name="late"), now_ms() + 2500
    broker.call("POST", f"{ADMIN_NAMESPACE}/messageTTL", 2)
    early.send("plain")
    early.send("delayed", deliver_at=due)
    early.send("own TTL", deliver_at=due, properties={"ebbline-ttl-ms": "1500"})
    sleep_until(due + 50)
    assert texts(receive(early.subscribe(), 2)) == ["delayed", "own TTL"]
    sleep_until(due + 2001)
    assert stays_quiet(late.subscribe())
    assert late.stats["totalMsgExpired"] == 3


def test_a_rescheduled_message_s_ttl_starts_at_its_new_time(broker):
    box = Box(broker)
    box.send("sooner", deliver_at=now_ms() + HOUR_MS, partition_key="sooner", properties={"ebbline-ttl-ms": "100"})
    box.send("later", deliver_at=(due := now_ms() + 700), partition_key="later", properties={"ebbline-ttl-ms": "100"})
    for key, time in (("later", due + HOUR_MS), ("sooner", due + 100)):
        broker.call("PUT", f"{TOPICS}/orders/scheduled?key={key}", {"deliverAt": time})
    box.await_stat("totalMsgExpired", 1)
    assert [message["key"] for message in scheduled(broker)["messages"]] == ["later"]
    assert box.stats["msgBacklog"] == 1


@pytest.mark.parametrize("action", ["producer_exception", "consumer_backlog_eviction"])
@pytest.mark.parametrize("kind", ["destination_storage", "message_age"])
def test_a_waiting_message_neither_fills_a_quota_nor_is_evicted(broker, kind, action):
    box, start = Box(broker), now_ms()
    quota = {"limitSize": MIB, "limitTime": 1, "policy": action}
    broker.call("POST", f"{ADMIN}/orders/backlogQuota?backlogQuotaType={kind}", quota)
    box.send("waiting", deliver_at=start + HOUR_MS)
    if kind == "message_age":
        sleep_until(start + 1200)
    producer, consumer = box.producer(), box.subscribe()
    for _ in range(4):
        producer.send(bytes(600 * KIB))
        consumer.acknowledge(receive(consumer, 1)[0])
        box.await_stat("msgBacklog", 1)
    fall_due(broker)
    assert texts(receive(consumer, 1)) == ["waiting"]


@pytest.mark.parametrize("action", ["producer_exception", "consumer_backlog_eviction"])
def test_waiting_bytes_are_limited_by_the_quota(broker, action):
    box, due = Box(broker), now_ms() + HOUR_MS
    broker.call("POST", f"{ADMIN}/orders/backlogQuota", {"limitSize": MIB, "policy": action})
    producer = box.producer(send_timeout_millis=10_000)
    for _ in range(2):
        producer.send(bytes(600 * KIB), deliver_at=due)
    with pytest.raises(pulsar.ProducerBlockedQuotaExceededException):
        producer.send(bytes(600 * KIB), deliver_at=due)
    if action == "consumer_backlog_eviction":
        box.send("plain")
        assert texts(receive(box.subscribe(), 1)) == ["plain"]
    assert scheduled(broker)["total"] == 2


def test_a_waiting_message_holds_only_itself_on_disk(broker, tmp_path):
    box, filler = Box(broker), tmp_path / "filler"
    filler.write_bytes(os.urandom(MIB))
    [sent] = box.send("waiting", deliver_at=now_ms() + 24 * HOUR_MS)
    broker.cli("produce", "orders", "-f", filler, "-n", 400)
    consumer = box.subscribe(receiver_queue_size=20)
    for _ in range(400):
        consumer.acknowledge(receive(consumer, 1)[0])
    eventually(lambda: broker.disk_bytes() < 256 * MIB and broker.stats("orders")["storageSize"] < KIB, 30)
    broker.crash()
    fall_due(broker)
    [message] = receive(box.subscribe(), 1)
    assert (message.data(), id_text(message.message_id())) == (b"waiting", id_text(sent))


def test_clearing_the_backlog_takes_waiting_messages_and_counts_them(broker):
    box = Box(broker)
    box.send("a", "b", deliver_at=now_ms() + HOUR_MS)
    box.send("plain")
    result = broker.cli("admin", "namespaces", "clear-backlog", "public/default", "-f")
    assert "3" in result.stdout + result.stderr
    assert (box.stats["msgBacklog"], box.stats["msgDelayed"]) == (0, 0)
    eventually(lambda: scheduled(broker)["total"] == 0, 3)


def test_turning_delays_off_delivers_what_waits_and_the_tick_is_only_read_back(broker):
    box = Box(broker)
    broker.cli("admin", "namespaces", "set-delayed-delivery", "public/default", "--enable", "-t", "1h")
    policy = json.loads(broker.cli("admin", "namespaces", "get-delayed-delivery", "public/default").stdout)
    assert (policy["active"], policy["tickTime"]) == (True, HOUR_MS)
    consumer, due = box.subscribe(), now_ms() + 300
    box.send("far", deliver_at=due + HOUR_MS)
    box.send("near", deliver_at=due)
    assert receive_when_due(consumer, due).data() == b"near"
    broker.call("POST", f"{ADMIN}/orders/delayedDelivery", {"active": False, "tickTime": 1000})
    box.send("new", deliver_at=due + HOUR_MS)
    assert texts(receive(consumer, 2)) == ["far", "new"]
    broker.call("DELETE", f"{ADMIN}/orders/delayedDelivery")
    box.send("waits again", deliver_at=due + HOUR_MS)
    assert stays_quiet(consumer)


def test_broker_conf_sets_the_delay_policy(start_broker, tmp_path):
    (conf := tmp_path / "broker.conf").write_text("delayedDeliveryEnabled=false\ndelayedDeliveryTickTimeMillis=250\n")
    box = Box(start_broker("--config", conf))
    assert box.broker.call("GET", f"{ADMIN}/orders/delayedDelivery?applied=true")["tickTime"] == 250
    box.send("now", deliver_at=now_ms() + HOUR_MS)
    assert texts(receive(box.subscribe(), 1)) == ["now"]


def test_a_delay_beyond_the_policy_s_limit_is_refused(broker):
    box = Box(broker)
    broker.call("POST", f"{ADMIN}/orders/delayedDelivery", {"active": True, "maxDeliveryDelayInMillis": HOUR_MS})
    refused = broker.cli("produce", "orders", "-m", "x", "--deliver-after", "2h", check=False)
    assert refused.returncode != 0 and "limit" in refused.stderr
    producer, results = box.producer(), []
    producer.send_async(b"x", lambda result, _: results.append(result), deliver_at=now_ms() + 2 * HOUR_MS)
    assert eventually(lambda: results) == [pulsar.Result.ChecksumError]
    assert "the delay exceeds" in broker.log
    box.send("within", deliver_at=now_ms() + HOUR_MS // 2)
    assert broker.request("PUT", f"{TOPICS}/orders/scheduled?all=true", {"deliverAt": 2**62})[0] == 400
    assert scheduled(broker)["total"] == 1


def test_absurd_times_overflow_nothing(broker):
    box, far = Box(broker), [253_402_300_799_000, 2**63 - 1]
    broker.call("POST", f"{ADMIN_NAMESPACE}/messageTTL", 2**31 - 1)
    for due in far:
        box.send("far", deliver_at=due, properties={"ebbline-ttl-ms": str(2**63 - 1)})
    for due in (-1, -(2**63), 0):
        assert "has passed" in broker.cli("produce", "orders", "-m", "now", f"--deliver-at={due}").stderr
    broker.crash()
    assert texts(receive(box.subscribe(), 3)) == ["now"] * 3
    assert [message["deliverAt"] for message in scheduled(broker)["messages"]] == far
    assert len(broker.cli("scheduled", "list", "orders").stdout.splitlines()) == 3
    for due in (2**63 - 1, -(2**63)):
        assert broker.call("PUT", f"{TOPICS}/orders/scheduled?all=true", {"deliverAt": due})["rescheduled"] == 2
    box.await_stat("unackedMessages", 5)


def test_a_step_of_the_clock_either_way_loses_nothing_and_delivers_nothing_early(stepped):
    broker, step = stepped
    box = Box(broker)
    consumer, due = box.subscribe(), now_ms() + 700
    for hours in (0, 1, 3):
        box.send(f"in {hours} h", deliver_at=due + hours * HOUR_MS)
    step(-3600)
    sleep_until(due)
    assert stays_quiet(consumer)
    step(2 * 3600)
    assert texts(receive(consumer, 2)) == ["in 0 h", "in 1 h"]
    assert scheduled(broker)["total"] == 1
    step(0)
    box.send("sent after the step back", deliver_at=(due := now_ms() + 400))
    assert receive_when_due(consumer, due).data() == b"sent after the step back"
    step(4 * 3600)
    assert texts(receive(consumer, 1)) == ["in 3 h"]
    assert box.stats["msgBacklog"] == 4


def test_with_no_subscription_retention_counts_from_the_delivery_time(stepped):
    broker, step = stepped
    broker.call("POST", f"{ADMIN_NAMESPACE}/retention", {"retentionTimeInMinutes": 60, "retentionSizeInMB": -1})
    box = Box(broker, create=False)
    box.send("delayed", deliver_at=now_ms() + 2 * HOUR_MS)
    box.send("plain")
    step(150 * 60)
    eventually(lambda: broker.call("GET", f"{ADMIN}/orders/internalStats")["numberOfEntries"] == 1)
    step(190 * 60)
    eventually(lambda: broker.stats("orders")["storageSize"] == 0)
