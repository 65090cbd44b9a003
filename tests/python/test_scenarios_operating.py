"""What an operator asks before acting: why a backlog stays, what is in it, and what a clearing would take."""

import base64
import json
from contextlib import closing
from datetime import timedelta

import pulsar
import pytest
import raw_client as wire
from harness import eventually, receive
from letterbox import CHUNKED, FAILOVER, HOUR_MS, Box, nack, payloads
from letterbox import NAMESPACE as OWN_NAMESPACE
from letterbox import TOPICS as OWN
from raw_client import RawClient
from raw_transactions import Transaction
from traffic import KIB, MIB, NAMESPACE, TOPICS, numbered, publish, set_quota, set_retention, subscribe

LATER = {"deliver_after": timedelta(hours=1)}


def delivery(box):
    return box.broker.call("GET", f"{OWN}/{box.topic}/delivery")


def blockers(box):
    return {each["kind"]: each["messages"] for each in delivery(box)["subscriptions"][0]["blockers"]}


def raw_consumer(box):
    raw = RawClient(wire.serving(box.broker, box.topic))
    raw.subscribe(box.topic, box.name)
    return raw


def without_permits(box):
    raw = raw_consumer(box)
    raw.receive(1)
    return raw, {"no-permits": 2, "unacknowledged": 1}, "is out of permits"


def at_the_consumers_limit(box):
    box.broker.call("POST", f"{NAMESPACE}/maxUnackedMessagesPerConsumer", 2)
    return box.subscribe(consumer_name="slow"), {"unacknowledged-limit": 1, "unacknowledged": 2}, 'consumer "slow" at'


def at_the_subscriptions_limit(box):
    box.broker.call("POST", f"{NAMESPACE}/maxUnackedMessagesPerSubscription", 1)
    return box.subscribe(), {"unacknowledged-limit": 2, "unacknowledged": 1}, "The subscription is at its limit of 1"


def at_a_rate(box):
    box.broker.cli("admin", "namespaces", "set-subscription-dispatch-rate", "public/default", "-md", 1, "-dt", 3600)
    return box.subscribe(), {"rate": 2, "unacknowledged": 1}, "A dispatch rate holds back 2 messages"


def backing_off(box):
    box.set_policy(maxRedeliverCount=5, backoff={"minMs": HOUR_MS, "maxMs": HOUR_MS})
    consumer = box.subscribe()
    nack(consumer, 3)
    return consumer, {"back-off": 3}, "after a back-off"


def with_a_blocked_dead_letter_topic(box):
    box.broker.call("PUT", f"{TOPICS}/{box.dlq}")
    box.broker.call("POST", f"{TOPICS}/{box.dlq}/terminate")
    box.set_policy(maxRedeliverCount=0)
    consumer = box.subscribe()
    nack(consumer, 3)
    return consumer, {"dead-letter-topic": 3}, "cannot move to the dead-letter topic"


def behind_a_transaction(box):
    raw = raw_consumer(box)
    raw.acknowledge(raw.receive(3))
    raw.create_producer(box.topic)
    transaction = Transaction(raw)
    transaction.add_topic(box.topic)
    transaction.send("open")
    box.send("behind")
    return raw, {"transaction": 2}, f"The open transaction {transaction.name} holds back 2 messages"


def acknowledged_in_a_transaction(box):
    raw = raw_consumer(box)
    places, transaction = raw.receive(3), Transaction(raw)
    transaction.add_subscription(box.topic, box.name)
    transaction.acknowledge(places)
    return raw, {"transaction": 3}, "not committed yet"


def without_a_consumer(box):
    box.send("later", **LATER)
    return None, {"no-consumer": 3, "scheduled": 1}, "No consumer is connected to take 3 messages"


@pytest.mark.parametrize(
    "block",
    [
        without_a_consumer,
        without_permits,
        at_the_consumers_limit,
        at_the_subscriptions_limit,
        at_a_rate,
        backing_off,
        with_a_blocked_dead_letter_topic,
        behind_a_transaction,
        acknowledged_in_a_transaction,
    ],
)
def test_what_blocks_delivery_is_named_over_http_and_by_why(broker, block):
    box = Box(broker)
    box.send("a", "b", "c")
    _connected, expected, words = block(box)
    eventually(lambda: blockers(box) == expected)
    assert words in broker.cli("why", box.topic).stdout


def test_a_partitioned_topic_is_explained_and_listed_as_one(broker, client):
    box = Box(broker, partitions=3)
    for index in range(3):
        publish(client, f"orders-partition-{index}", numbered(range(4)))
    assert blockers(box) == {"no-consumer": 12}
    [line] = broker.call("GET", "/ebbline/v1/topics?grouped=true")["topics"]
    assert (line["topic"].rsplit("/")[-1], line["partitions"], line["msgBacklog"]) == ("orders", 3, 12)
    assert [broker.call("GET", f"/ebbline/v1/totals?grouped={flag}")["topics"] for flag in ("true", "false")] == [1, 3]
    [holder] = broker.call("GET", f"{OWN}/orders/storage?grouped=true")["heldBy"]
    assert holder["messages"] == 12 and "partition" not in holder["remedy"]
    page = broker.call("GET", "/ebbline/v1/topics?topic=orders&limit=2&offset=99")
    assert (page["total"], page["offset"], len(page["topics"])) == (3, 2, 1)


def test_a_standby_consumer_blocks_nothing(broker):
    box = Box(broker)
    box.send("a")
    receive(box.subscribe(FAILOVER, consumer_name="first"), 1)
    box.subscribe(FAILOVER, consumer_name="second")
    [subscription] = delivery(box)["subscriptions"]
    states = [(each["name"], each["unackedMessages"], each["state"]) for each in subscription["consumers"]]
    assert states == [("first", 1, "ready"), ("second", 0, "standing by")] and blockers(box) == {"unacknowledged": 1}


def test_a_producer_that_a_quota_holds_is_named(broker):
    box = Box(broker)
    set_quota(broker, "producer_request_hold", size=KIB)
    producer = box.producer(producer_name="eager", send_timeout_millis=0)
    for _ in range(3):
        producer.send_async(bytes(KIB), None)
    eventually(lambda: [each["heldSends"] for each in delivery(box)["producers"]] == [2])
    said = broker.cli("why", box.topic).stdout
    assert "Sends wait for their receipts: backlog quota exceeded" in said and "Producer eager at" in said
    assert json.loads(broker.cli("why", box.topic, "--json").stdout)["delivery"]["producerCount"] == 1


@pytest.mark.parametrize("partitions", [0, 2])
def test_a_backlog_is_listed_by_message_and_each_is_read_whole(broker, partitions):
    box = Box(broker, partitions=partitions)
    box.send_batch([f"b{number}" for number in range(7)], compression_type=pulsar.CompressionType.LZ4)
    consumer = box.subscribe(batch_index_ack_enabled=True)
    for message in receive(consumer, 7):
        if message.data() == b"b1":
            consumer.acknowledge(message)
    consumer.close()
    box.producer(chunking_enabled=True).send(CHUNKED, partition_key="large")
    rows, page = [], {"hasMore": True, "next": None}
    while page["hasMore"]:
        page = broker.call("GET", f"{box.path}/backlog?limit=2" + (f"&after={page['next']}" if page["next"] else ""))
        rows += page["messages"]
    whole = {row["key"]: broker.call("GET", f"{OWN}/orders/messages/{row['id']}") for row in rows}
    expected = {f"b{number}": f"b{number}".encode() for number in (0, 2, 3, 4, 5, 6)} | {"large": CHUNKED}
    assert page["total"] == len(rows) == 7
    assert {key: base64.b64decode(message["payloadBase64"]) for key, message in whole.items()} == expected
    assert {row["key"]: row["size"] for row in rows} == {key: len(payload) for key, payload in expected.items()}


def test_large_letters_are_all_reached_and_only_their_subscription_reads_them(broker):
    box, other = Box(broker, maxRedeliverCount=0), Box(broker, topic="other")
    box.send(*(f"{number:02}" + "x" * 2 * MIB for number in range(11)))
    nack(box.subscribe(), 11)
    eventually(lambda: box.total == 11)
    first = box.page(payloadBytes=2)
    second = box.page(payloadBytes=2, after=first["next"])
    assert first["hasMore"] and "hasMore" not in second
    assert sorted(payloads(first["messages"] + second["messages"])) == [f"{number:02}" for number in range(11)]
    assert len(payloads([broker.call("GET", f"{box.path}/dead-letters/{first['next']}")])[0]) == 2 * MIB + 2
    assert broker.request("GET", f"{other.path}/dead-letters/{first['next']}")[0] == 404
    assert delivery(box)["deadLetters"] == [{"subscription": "billing", "messages": 11}]


@pytest.mark.parametrize("partitions", [0, 3])
@pytest.mark.parametrize("what", ["backlog&subscription=billing", "dead-letters&subscription=billing", "scheduled"])
def test_a_clearing_takes_only_what_it_has_counted(broker, what, partitions):
    box, path = Box(broker, partitions=partitions, maxRedeliverCount=0), f"{OWN}/orders/clearing?what={what}"

    def add(*texts):
        box.bury(*texts) if what.startswith("dead") else box.send(*texts, **LATER)

    add("a", "b", "c")
    count = broker.call("GET", path)
    assert (count["messages"], count["scheduled"] + count["deadLetters"]) == (3, 3)
    add("d", "e")
    assert [broker.call("POST", path, count)["cleared"] for _ in range(2)] == [3, 0]
    assert broker.call("GET", path)["messages"] == 2
    assert broker.call("POST", path, {"ends": {}})["cleared"] == 0 and broker.request("POST", path, {})[0] == 400


def test_the_messages_beyond_a_limit_are_counted_by_state(broker, client):
    set_retention(broker, -1, -1)
    publish(client, "orders", numbered(range(4), KIB))
    box = Box(broker)
    publish(client, "orders", numbered(range(10), KIB))
    box.send("later", **LATER)
    for query, unacknowledged, acknowledged in [("ageMs=0", 10, 4), (f"ageMs={HOUR_MS}", 0, 0), ("bytes=5500", 5, 0)]:
        for level in (OWN_NAMESPACE, f"{OWN}/orders"):
            counts = broker.call("GET", f"{level}/beyond-limit?{query}")
            assert counts == {"unacknowledged": unacknowledged, "acknowledged": acknowledged}, query


def test_dead_letters_are_beyond_only_their_own_topics_limit(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury("a", "b")
    for level, quota, count in [
        (f"{OWN}/{box.dlq}", "false", 2),
        (f"{OWN}/{box.dlq}", "true", 0),
        (OWN_NAMESPACE, "false", 0),
    ]:
        assert broker.call("GET", f"{level}/beyond-limit?ageMs=0&quota={quota}")["unacknowledged"] == count


def test_a_dead_letter_topic_without_its_own_ttl_would_have_none(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury("a")
    broker.call("POST", f"{NAMESPACE}/messageTTL", 7200)
    for topic, left in [(box.topic, 7200), (box.dlq, 0)]:
        broker.call("POST", f"{TOPICS}/{topic}/messageTTL?messageTTL=3600")
        ttl = broker.call("GET", f"{OWN}/{topic}/policies")["messageTTL"]
        assert ttl == {"value": 3600, "level": "topic", "ifRemoved": left}


def test_clearing_a_backlog_leaves_the_scheduled_messages_that_are_not_in_it(broker):
    broker.cli("produce", "orders", "-m", "later", "--deliver-after", "1h")
    broker.call("PUT", f"{TOPICS}/orders/subscription/late")
    broker.cli("produce", "orders", "-m", "now")
    path = f"{OWN}/orders/clearing?what=backlog&subscription=late"
    assert broker.call("POST", path, broker.call("GET", path))["cleared"] == 1
    assert broker.call("GET", f"{OWN}/orders/scheduled")["total"] == 1


def test_a_subscription_that_is_in_use_on_one_partition_is_deleted_on_none(broker, client):
    box = Box(broker, partitions=3)
    publish(client, "orders-partition-0", numbered(range(2)))
    with closing(subscribe(client, "orders-partition-1", box.name)):
        assert broker.request("DELETE", f"{TOPICS}/orders/subscription/{box.name}")[0] == 412
    assert blockers(box) == {"no-consumer": 2}


def test_a_new_subscription_brings_back_deleted_partitions(broker):
    broker.call("PUT", f"{TOPICS}/orders/partitions", 2)
    broker.call("DELETE", f"{TOPICS}/orders-partition-1")
    broker.call("PUT", f"{TOPICS}/orders/subscription/s")
    assert broker.call("GET", f"{TOPICS}/orders-partition-1/subscriptions") == ["s"]


def test_consumers_of_one_name_are_counted_apart(broker, client):
    box = Box(broker)
    _connected = [subscribe(client, box.topic, box.name, consumer_name="same") for _ in range(3)]
    assert delivery(box)["subscriptions"][0]["consumerCount"] == 3


def test_the_largest_backlog_is_that_of_one_subscription(broker, client):
    box = Box(broker, partitions=2)
    broker.call("PUT", f"{TOPICS}/orders/subscription/other")
    for index, name in enumerate([box.name, "other"]):
        publish(client, f"orders-partition-{index}", numbered(range(5)))
        broker.call("POST", f"{TOPICS}/orders-partition-{index}/subscription/{name}/skip_all")
    assert delivery(box)["summary"]["msgBacklog"] == 5


def test_why_and_search_tell_a_topic_from_its_domain(broker, client):
    Box(broker).send("a")
    _connected = client.create_producer("non-persistent://public/default/orders")
    assert "billing" not in broker.cli("why", "non-persistent://public/default/orders").stdout
    for search, total in [("sistent", 0), ("default/ord", 2), ("non-persistent://", 1)]:
        assert broker.call("GET", f"/ebbline/v1/topics?search={search}")["total"] == total


def test_large_keys_end_a_page_early(broker):
    box = Box(broker, maxRedeliverCount=0)
    for number in range(10):
        box.send("x", partition_key=str(number) * 2 * MIB)
    pages = [broker.call("GET", f"{box.path}/backlog")]
    nack(box.subscribe(), 10)
    eventually(lambda: box.total == 10)
    pages.append(box.page(payloadBytes=1))
    assert [(len(page["messages"]), page["hasMore"]) for page in pages] == [(8, True)] * 2


def test_scheduled_messages_are_found_by_key(broker):
    box = Box(broker, partitions=2)
    for key in "abab":
        box.send("x", partition_key=key, **LATER)
    for limit, has_more in [(1, True), (2, False)]:
        page = broker.call("GET", f"{OWN}/orders/scheduled?key=a&limit={limit}")
        assert ([each["key"] for each in page["messages"]], page["hasMore"]) == (["a"] * limit, has_more)


def test_a_dead_letter_topic_in_a_namespace_that_does_not_exist_does_not_pass_in_silence(broker):
    path, policy = f"{OWN_NAMESPACE}/dead-letter-policy", {"maxRedeliverCount": 0, "topic": "public/defualt/dlq"}
    status, reply = broker.request("PUT", f"{path}?namespaceMustExist=true", policy)
    assert status == 412 and "public/defualt, and there is no such namespace" in reply["reason"]
    result = broker.cli(
        "dlq", "policy", "set", "public/default", "--max-redeliver-count", 0, "--topic", policy["topic"]
    )
    assert reply["reason"] in result.stderr and broker.call("GET", path)["topic"] == policy["topic"]
