"""TTL acknowledges old messages, by the broker's clock."""

import time

import raw_client as wire
from harness import drain, eventually, receive, texts
from raw_client import RawClient
from traffic import (
    NAMESPACE,
    TOPICS,
    await_backlog,
    backlog,
    create_subscription,
    dump,
    exactly,
    numbered,
    publish,
    read,
    set_retention,
    set_ttl,
    sleep_until,
    subscribe,
)

YEAR_MS = 365 * 86_400_000


def test_a_producers_wrong_clock_changes_nothing(broker):
    set_ttl(broker, 3)
    create_subscription(broker, "t")
    producer, started = RawClient(broker), time.monotonic()
    producer.create_producer("t")
    for error in [0, YEAR_MS, -YEAR_MS]:
        producer.send(wire.entry(b"x", {3: int(time.time() * 1000) + error}))
    sleep_until(started + 1)
    assert backlog(broker, "t") == 3
    sleep_until(started + 4)
    await_backlog(broker, "t", 0)
    assert broker.stats("t")["subscriptions"]["s"]["totalMsgExpired"] == 3


def test_a_first_consumer_after_the_ttl_gets_nothing_though_a_reader_does(start_broker):
    broker = start_broker("--reclaim-grace", "60s")
    client = broker.client()
    set_ttl(broker, 2)
    create_subscription(broker, "t", "early")
    for topic in ["t", "never-subscribed"]:
        publish(client, topic, numbered(range(3)))
    time.sleep(2.1)
    for topic, name in [("t", "early"), ("t", "late"), ("never-subscribed", "late")]:
        exactly(subscribe(client, topic, name), 0)
        read(client, topic, 3)


def test_expiry_moves_the_mark_delete_position_from_m5_to_m8(broker, client):
    def mark_delete():
        return broker.call("GET", f"{TOPICS}/t/internalStats")["cursors"]["s"]["markDeletePosition"]

    set_retention(broker, -1, -1)
    consumer = subscribe(client, "t")
    names = [f"m{number}" for number in range(1, 11)]
    places = publish(client, "t", map(str.encode, names[:8]))
    for message in receive(consumer, 5):
        consumer.acknowledge(message)
    consumer.close()
    eventually(lambda: mark_delete() == "{}:{}".format(*places[4]))
    time.sleep(3)
    publish(client, "t", map(str.encode, names[8:]))
    set_ttl(broker, 3)
    eventually(lambda: mark_delete() == "{}:{}".format(*places[7]))
    broker.call("DELETE", f"{NAMESPACE}/messageTTL")
    assert texts(exactly(subscribe(client, "t"), 2)) == ["m9", "m10"]
    assert texts(read(client, "t", 10)) == names


def test_an_expired_message_is_not_redelivered(broker, client):
    consumer = subscribe(client, "t", negative_ack_redelivery_delay_ms=10)
    publish(client, "t", numbered(range(2)))
    first, _ = receive(consumer, 2)
    set_ttl(broker, 1)
    time.sleep(1)
    consumer.negative_acknowledge(first)
    consumer.redeliver_unacknowledged_messages()
    assert drain(consumer) == []
    assert broker.stats("t")["subscriptions"]["s"]["unackedMessages"] == 0


def test_it_runs_unobserved_and_age_carries_over_a_crash(broker, client):
    set_ttl(broker, 2)
    create_subscription(broker, "t")
    publish(client, "t", numbered(range(3)), 3)
    broker.crash()
    # Asking for a topic's statistics brings it up to date; `dump` only reads the files.
    eventually(lambda: dump(broker)["topics"][0]["messages"] == 0)


def test_of_a_messages_own_ttl_and_the_topics_the_shorter_wins(broker, client):
    set_ttl(broker, 3)
    create_subscription(broker, "t")
    producer = client.create_producer("t")
    for name, own in [(b"long", "3600000"), (b"short", "300"), (b"plain", None)]:
        producer.send(name, properties=own and {"ebbline-ttl-ms": own})
    await_backlog(broker, "t", 2)
    assert texts(exactly(subscribe(client, "t"), 2)) == ["long", "plain"]
    await_backlog(broker, "t", 0)


def test_an_own_ttl_that_is_not_a_number_is_refused(broker):
    producer = RawClient(broker)
    producer.create_producer("t")
    refusal = producer.send(wire.entry(b"x", {4: {1: "ebbline-ttl-ms", 2: "soon"}}), wire.SEND_ERROR)
    assert b"ebbline-ttl-ms" in refusal[4]


def test_a_topics_ttl_of_zero_turns_off_the_namespaces(broker, client):
    set_ttl(broker, 1)
    for topic in ["exempt", "t"]:
        create_subscription(broker, topic)
    broker.call("POST", f"{TOPICS}/exempt/messageTTL?messageTTL=0")
    for topic in ["exempt", "t"]:
        publish(client, topic, [b"x"])
    await_backlog(broker, "t", 0)
    assert backlog(broker, "exempt") == 1
