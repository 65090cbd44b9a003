"""The reference's large limits, each reached and then passed. Too slow for every change; it wants a release build."""

import http.client
import resource
import socket
import struct
import threading
import time

import pytest
from harness import eventually
from raw_client import (
    ERROR,
    FLOW,
    MESSAGE,
    PRODUCER,
    PRODUCER_SUCCESS,
    REDELIVER,
    SEND,
    SEND_ERROR,
    SEND_RECEIPT,
    SUBSCRIBE,
    SUCCESS,
    RawClient,
    encode,
    entry,
    frame,
    place_in,
    sized,
)

pytestmark = pytest.mark.timeout(600)

NAMESPACE = "/admin/v2/namespaces/public/default"
TOPICS = "/admin/v2/persistent/public/default"
OWN = "/ebbline/v1/topics/public/default"
WATCH, WATCHING = 64, 65
SHARED, FAILOVER, KEY_SHARED = 1, 2, 3


def exchange(client, frames, answer):
    """Sends without waiting, and returns the fields of every answer."""
    frames = list(frames)
    sender = threading.Thread(target=client.socket.sendall, args=(b"".join(frames),))
    sender.start()
    answers = [client.expect(answer) for _ in frames]
    sender.join()
    return answers


def subscription(topic, name, number, kind=SHARED):
    return frame(SUBSCRIBE, {1: topic, 2: name, 3: kind, 4: number, 5: number, 13: 1})


def producer_on(broker, topic):
    client = RawClient(broker)
    client.create_producer(topic)
    return client


def test_topics_and_partitions(broker):
    assert broker.request("PUT", f"{TOPICS}/t/partitions", 10_001)[0] == 406
    for number in range(10):
        broker.call("PUT", f"{TOPICS}/t{number}/partitions", 10_000)
        broker.call("PUT", f"{TOPICS}/t{number}/subscription/s")
    assert broker.request("PUT", f"{TOPICS}/more")[0] == 412
    broker.crash()
    assert len(broker.call("GET", TOPICS)) == 100_000
    assert broker.call("GET", f"{TOPICS}/t3/partitioned-stats?perPartition=false")["metadata"]["partitions"] == 10_000
    broker.call("DELETE", f"{NAMESPACE}?force=true")


@pytest.mark.parametrize("kind", [SHARED, FAILOVER, KEY_SHARED])
def test_consumers_of_a_subscription(broker, kind):
    client = RawClient(broker)
    client.write(SUBSCRIBE, {1: "t", 2: "s", 3: kind, 4: 0, 5: 0})
    frames = b"".join(subscription("t", "s", number, kind) for number in range(1, 10_001))
    threading.Thread(target=client.socket.sendall, args=(frames,)).start()
    answers = []
    while len(answers) < 10_001:
        answers += [number for number in [client.read()[0]] if number in (SUCCESS, ERROR)]
    assert answers.count(ERROR) == 1
    client.close()
    eventually(lambda: broker.stats("t")["subscriptions"]["s"]["consumers"] == [], 60)


def test_subscriptions_and_the_consumers_of_one_connection(broker):
    client = RawClient(broker)
    exchange(client, (subscription(f"t{n // 10_000}", f"s{n}", n) for n in range(100_000)), SUCCESS)
    exchange(client, [subscription("more", "s", 100_000)], ERROR)
    RawClient(broker).subscribe("t0", "more", answer=ERROR)
    producer_on(broker, "t0").send(entry(b"x"))
    assert len(client.receive(1)) == 1
    broker.crash()
    assert len(broker.call("GET", f"{TOPICS}/t9/subscriptions")) == 10_000


def test_the_producers_of_one_connection_and_the_names_that_deduplication_keeps(broker):
    broker.call("POST", f"{NAMESPACE}/deduplication", True)
    client, message = RawClient(broker), entry(b"x")
    exchange(client, (frame(PRODUCER, {1: "t", 2: n, 3: n, 4: f"p{n}"}) for n in range(100_000)), PRODUCER_SUCCESS)
    client.create_producer("t", ERROR, {2: 100_000})
    exchange(client, (frame(SEND, {1: n, 2: 7}, message) for n in range(10_000)), SEND_RECEIPT)
    broker.crash()
    again = (frame(PRODUCER, {1: "t", 2: n, 3: n, 4: f"p{n}"}) for n in range(10_000))
    assert {answer[3] for answer in exchange(RawClient(broker), again, PRODUCER_SUCCESS)} == {7}


def test_connections(start_broker):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    broker = start_broker()
    clients = [RawClient(broker) for _ in range(10_000)]
    RawClient(broker, connect=False).expect(ERROR)
    clients[-1].ping()
    admins = [http.client.HTTPConnection("127.0.0.1", broker.http_port) for _ in range(1000)]
    for admin in admins:
        admin.request("GET", "/admin/v2/clusters")
        assert admin.getresponse().read() == b'["standalone"]'
    with socket.create_connection(("127.0.0.1", broker.http_port)) as more:
        assert b" 503 " in more.recv(100)


def test_the_largest_message_and_the_largest_frame(start_broker, tmp_path):
    (tmp_path / "large.toml").write_text('max-message-size = "16M"\nmemory-limit = "32M"')
    client, payload = producer_on(start_broker("--config", tmp_path / "large.toml"), "t"), bytes(16 << 20)
    client.subscribe("t")
    client.send(entry(payload))
    client.flow(1)
    assert client.read()[2].endswith(payload)
    command = sized(encode({1: SEND, SEND: {1: 1, 2: 9}}))
    client.socket.sendall(struct.pack(">I", 1 << 30) + command + bytes((1 << 30) - len(command)))
    client.expect(SEND_ERROR)
    client.ping()


def test_messages_in_a_batch_and_chunks_in_a_message(broker):
    client, chunks = producer_on(broker, "t"), 524_288
    client.subscribe("t")
    client.send(entry(b"x", {11: 1_048_576}))
    client.send(entry(b"x", {11: 1_048_577}), SEND_ERROR)
    client.send(entry(b"x", {26: "u", 27: chunks + 1, 29: 0}), SEND_ERROR)
    exchange(
        client,
        (frame(SEND, {1: 1, 2: 9}, entry(b"x", {26: "u", 27: chunks, 29: n})) for n in range(chunks)),
        SEND_RECEIPT,
    )
    assert broker.stats("t")["subscriptions"]["s"]["msgBacklog"] == 1_048_577
    client.acknowledge(client.receive(1))
    client.flow(2 << 20)
    places = [place_in(client.expect(MESSAGE)[2]) for _ in range(chunks)]
    assert places == sorted(places)
    broker.call("POST", f"{TOPICS}/t/subscription/s/skip_all")
    eventually(lambda: broker.stats("t")["storageSize"] == 0)


def batch_of(keys):
    # What `encode` makes of a key of eight bytes and a payload of one.
    return entry(b"".join(b"\0\0\0\x0c\x12\x08%08d\x18\x01x" % key for key in keys), {11: len(keys)})


def test_the_largest_batch_that_is_opened(broker):
    broker.call("PUT", f"{OWN}/t/dead-letter-policy", {"maxRedeliverCount": 0})
    client = producer_on(broker, "t")
    client.subscribe("t")
    client.send(batch_of(range(100_000)))
    client.receive(1)
    client.write(REDELIVER, {1: 1})
    eventually(lambda: broker.call("GET", f"{OWN}/t/subscriptions/s/dead-letters?limit=1")["total"] == 100_000)


def test_keys_in_a_compaction(broker):
    def compact():
        broker.call("PUT", f"{TOPICS}/t/compaction")
        eventually(lambda: broker.call("GET", f"{TOPICS}/t/compaction")["status"] != "RUNNING", 300)
        return broker.call("GET", f"{TOPICS}/t/compaction")["status"]

    client = producer_on(broker, "t")
    broker.call("PUT", f"{TOPICS}/t/subscription/s")
    for first in range(0, 10_000_000, 100_000):
        client.send(batch_of(range(first, first + 100_000)))
    assert compact() == "SUCCESS"
    producer_on(broker, "t").send(batch_of([10_000_000]))
    assert compact() == "ERROR"


def test_rescheduled_messages(broker):
    tomorrow, client = int(time.time() + 86_400) * 1000, producer_on(broker, "t")
    exchange(client, [frame(SEND, {1: 1, 2: 1}, entry(b"x", {19: tomorrow}))] * 1_000_000, SEND_RECEIPT)
    assert broker.call("PUT", f"{OWN}/t/scheduled?all=true", {"deliverAt": tomorrow + 5})["rescheduled"] == 1_000_000
    client.send(entry(b"x", {19: tomorrow}))
    assert broker.request("PUT", f"{OWN}/t/scheduled?all=true", {"deliverAt": tomorrow + 9})[0] == 412
    broker.crash()
    assert broker.call("GET", f"{OWN}/t/scheduled?limit=2")["messages"][1]["deliverAt"] == tomorrow + 5


def test_subscriptions_that_share_a_dead_letter_topic(broker):
    client = RawClient(broker)
    for topic in ["t", "more"]:
        broker.call("PUT", f"{OWN}/{topic}/dead-letter-policy", {"maxRedeliverCount": 0, "topic": "letters"})
    exchange(client, (subscription("t", f"s{n}", n) for n in range(10_000)), SUCCESS)

    def fail(topic, numbers):
        producer_on(broker, topic).send(entry(b"x"))
        exchange(client, (frame(FLOW, {1: n, 2: 1}) for n in numbers), MESSAGE)
        client.socket.sendall(b"".join(frame(REDELIVER, {1: n}) for n in numbers))

    fail("t", range(10_000))
    eventually(lambda: broker.call("GET", "/ebbline/v1/totals")["deadLettersHeld"] == 10_000, 200)
    client = RawClient(broker)
    exchange(client, [subscription("more", "s10000", 0)], SUCCESS)
    fail("more", [0])
    eventually(lambda: "already share" in str(broker.stats("more")["subscriptions"]["s10000"]))


def test_schema_versions(broker):
    def upload(topic, number, padding):
        schema = f'{{"type": "record", "name": "r{number}", "doc": "{"x" * padding}", "fields": []}}'
        return broker.request(
            "POST", f"/admin/v2/schemas/public/default/{topic}/schema", {"type": "AVRO", "schema": schema}
        )[0]

    broker.call("PUT", f"{NAMESPACE}/schemaCompatibilityStrategy", "ALWAYS_COMPATIBLE")
    assert [upload("many", number, 4000) for number in range(1001)] == [200] * 1000 + [409]
    assert [upload("large", number, (1 << 20) - 100) for number in range(17)] == [200] * 16 + [409]
    assert upload("larger", 0, 1 << 20) == 422


def test_roles_and_watchers(broker):
    statuses = [broker.request("POST", f"{NAMESPACE}/permissions/r{number}", ["consume"])[0] for number in range(1001)]
    assert statuses == [204] * 1000 + [412]
    client, pattern = RawClient(broker), "public/default/" + "a|" * 2040 + "b"
    exchange(client, (frame(WATCH, {1: n, 2: n, 3: "public/default", 4: pattern}) for n in range(100)), WATCHING)
    exchange(client, [frame(WATCH, {1: 100, 2: 100, 3: "public/default", 4: pattern})], ERROR)


def test_steps_back_of_the_clock(stepped):
    broker, step = stepped
    client = producer_on(broker, "t")
    broker.call("PUT", f"{TOPICS}/t/subscription/s")
    for seconds in range(1002):
        step(-2 * seconds)
        client.send(entry(b"x"))
    step(10)
    broker.call("POST", f"{TOPICS}/t/messageTTL?messageTTL=1")
    eventually(lambda: broker.stats("t")["subscriptions"]["s"]["msgExpired"] == 1002)
