"""`ebbline why` names what holds a topic's bytes, and each remedy that it prints works."""

import re
import subprocess
from datetime import timedelta
from urllib.parse import quote

import pytest
import raw_client as wire
from harness import eventually, receive
from raw_client import RawClient
from traffic import (
    KIB,
    TOPICS,
    backlog,
    create_subscription,
    holders,
    numbered,
    publish,
    set_retention,
    stored,
    subscribe,
)

# Names that a remedy has to quote for the shell and for the command line.
TOPIC, SUBSCRIPTION = "it's a $topic", "-sub; `exit 1`"


def send_three(client, topic=TOPIC, **options):
    producer = client.create_producer(topic)
    for payload in numbered(range(3), 10 * KIB):
        producer.send(payload, **options)


def by_subscription(broker, client):
    create_subscription(broker, quote(TOPIC), quote(SUBSCRIPTION))
    send_three(client)


def by_reader(broker, client):
    reader = RawClient(broker)
    reader.write(wire.SUBSCRIBE, {1: TOPIC, 2: SUBSCRIPTION, 3: 0, 4: 1, 5: 1, 8: 0})
    reader.expect(wire.SUCCESS)
    broker.reader = reader
    send_three(client)


def by_retention(broker, client):
    set_retention(broker, -1, -1)
    send_three(client)


def by_schedule(broker, client):
    create_subscription(broker, quote(TOPIC))
    send_three(client, deliver_after=timedelta(days=1))


def by_grace(broker, client):
    send_three(client)


def by_dead_letter(broker, client):
    broker.cli("admin", "subscriptions", "create", "--maxRedeliverCount", 0, "--", TOPIC, SUBSCRIPTION)
    send_three(client)
    consumer = subscribe(client, TOPIC, SUBSCRIPTION, negative_ack_redelivery_delay_ms=10)
    for message in receive(consumer, 3):
        consumer.negative_acknowledge(message)
    eventually(lambda: backlog(broker, quote(TOPIC), SUBSCRIPTION) == 0)
    # Letters show in their topic only once the move is durable.
    letters = f"{TOPIC}-{SUBSCRIPTION}-DLQ"
    eventually(lambda: broker.stats(quote(letters))["deadLettersHeld"] == 3)
    return letters


def run_remedies(broker, topic):
    remedies = re.findall(r"^ +(ebbline .*)$", broker.cli("why", topic).stdout, re.MULTILINE)
    for remedy in remedies:
        result = subprocess.run(remedy, shell=True, env=broker.environment, input="", capture_output=True, text=True)
        assert result.returncode == 0, (remedy, result.stderr)
    return len(remedies)


HOLDERS = {
    "subscription": by_subscription,
    "reader": by_reader,
    "retention": by_retention,
    "scheduled": by_schedule,
    "grace": by_grace,
    "dead-letter": by_dead_letter,
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_the_holder_is_named_and_its_remedy_frees_the_bytes(start_broker, kind):
    broker = start_broker("--reclaim-grace", "10m" if kind == "grace" else "0")
    topic = HOLDERS[kind](broker, broker.client()) or TOPIC
    held = holders(broker, quote(topic))
    assert list(held) == [kind]
    assert (held[kind]["messages"], held[kind]["bytes"]) == (3, pytest.approx(30 * KIB, rel=0.05))
    assert run_remedies(broker, topic) == 1
    eventually(lambda: stored(broker, quote(topic)) == 0)
    assert run_remedies(broker, topic) == 0


def test_the_remedy_for_compacted_messages_frees_them(broker, client):
    create_subscription(broker, "t")
    send_three(client, "t", partition_key="key")
    broker.cli("admin", "topics", "compact", "t")
    broker.cli("admin", "topics", "compaction-status", "t", "-w")
    broker.cli("admin", "topicPolicies", "set-compaction-threshold", "t", "-t", "1M")
    assert run_remedies(broker, "t") == 2
    eventually(lambda: stored(broker, "t") == 0)


def test_following_the_remedies_empties_a_partitioned_topic_with_several_holders(start_broker):
    broker = start_broker("--reclaim-grace", "10m")
    broker.call("PUT", f"{TOPICS}/t/partitions", 2)
    set_retention(broker, -1, -1)
    for name in ["a", "b"]:
        create_subscription(broker, "t", name)
    for partition in ["t-partition-0", "t-partition-1"]:
        send_three(broker.client(), partition)
    # The subscriptions, then retention, then grace.
    assert [run_remedies(broker, "t") for _ in range(4)] == [4, 2, 2, 0]
    assert broker.call("GET", f"{TOPICS}/t/partitioned-stats")["storageSize"] == 0


def test_alone_it_gives_free_space_and_ranks_the_topics(broker, client):
    for topic, count in [("middle", 20), ("small", 10), ("large", 30)]:
        create_subscription(broker, topic)
        publish(client, topic, numbered(range(count), KIB))
    text = broker.cli("why").stdout
    assert "free" in text and re.findall(r"public/default/(\w+)", text) == ["large", "middle", "small"]
    report = broker.call("GET", "/ebbline/v1/storage?limit=1&after=persistent://public/default/large")
    assert [topic["topic"] for topic in report["topics"]] == ["persistent://public/default/middle"]
    assert report["freeBytes"] > 0
    eventually(lambda: abs(broker.call("GET", "/ebbline/v1/storage")["diskBytes"] - broker.disk_bytes()) < 1024 * KIB)
