"""Publishing, subscribing and setting policies in a line each, on topics of `public/default`."""

import json
import threading
import time

import pulsar
from harness import drain, eventually

KIB, MIB = 1 << 10, 1 << 20
NAMESPACE = "/admin/v2/namespaces/public/default"
TOPICS = "/admin/v2/persistent/public/default"


def subscribe(client, topic, name="s", kind=pulsar.ConsumerType.Shared, **options):
    options.setdefault("initial_position", pulsar.InitialPosition.Earliest)
    return client.subscribe(topic, name, consumer_type=kind, **options)


def create_subscription(broker, topic, name="s"):
    """A subscription at the earliest message, without a consumer."""
    broker.call("PUT", f"{TOPICS}/{topic}/subscription/{name}", {"ledgerId": -1, "entryId": -1})


def numbered(numbers, size=0):
    """Payloads that hold their number, padded to `size` bytes."""
    return (str(number).encode().ljust(size) for number in numbers)


def numbers(messages):
    return [int(message.data()[:12]) for message in messages]


def place(message_id):
    return message_id.ledger_id(), message_id.entry_id()


class Sends:
    """Sends without waiting, and keeps each result in the order of the sends."""

    def __init__(self, producer, payloads=()):
        self.producer, self.results, self.places = producer, [], []
        self.answered = threading.Semaphore(0)
        self.count = self.awaited = 0
        for payload in payloads:
            self.add(payload)

    def add(self, payload, **options):
        self.count += 1
        self.producer.send_async(payload, self._record, **options)

    def _record(self, result, message_id):
        self.places.append(place(message_id))
        self.results.append(result)
        self.answered.release()

    def wait(self, outstanding=0):
        while self.count - self.awaited > outstanding:
            assert self.answered.acquire(timeout=60), "a send got no answer"
            self.awaited += 1

    def confirmed(self):
        """Waits for every receipt, and returns the (ledger, entry) of each."""
        self.wait()
        assert set(self.results) <= {pulsar.Result.Ok}
        return self.places


def publish(client, topic, payloads, batch=None, **options):
    """Sends with a producer of its own, in batches of `batch` if given."""
    if batch:
        options.update(batching_enabled=True, batching_max_messages=batch, batching_max_publish_delay_ms=60_000)
    producer = client.create_producer(topic, block_if_queue_full=True, max_pending_messages=1000, **options)
    sends = Sends(producer, payloads)
    producer.flush()
    places = sends.confirmed()
    producer.close()
    return places


def consume(consumer, count, acknowledge=lambda number: True):
    """Receives `count` numbered messages, acknowledges the chosen ones, and returns the numbers."""
    seen = []
    for _ in range(count):
        message = consumer.receive(15_000)
        seen += numbers([message])
        if acknowledge(seen[-1]):
            consumer.acknowledge(message)
    return seen


def exactly(consumer, count):
    """Receives `count` messages, and checks that no more follow."""
    messages = [consumer.receive(15_000) for _ in range(count)]
    assert drain(consumer, 150) == []
    return messages


def read(client, topic, count, start=pulsar.MessageId.earliest):
    """What a new reader sees, which must be `count` messages."""
    reader = client.create_reader(topic, start)
    messages = [reader.read_next(15_000) for _ in range(count)]
    assert not reader.has_message_available()
    reader.close()
    return messages


def backlog(broker, topic, name="s"):
    return broker.stats(topic)["subscriptions"][name]["msgBacklog"]


def await_backlog(broker, topic, count, name="s"):
    eventually(lambda: backlog(broker, topic, name) == count)


def crash_once_backlog_is(broker, topic, count):
    await_backlog(broker, topic, count)
    # An acknowledgement without a receipt is durable within 100 ms. The rest is for a busy machine.
    time.sleep(0.7)
    broker.crash()
    assert backlog(broker, topic) == count


def assert_keeps_messages_across_a_crash(broker):
    create_subscription(broker, "t")
    publish(broker.client(), "t", numbered(range(500), 10 * KIB))
    broker.crash()
    assert consume(subscribe(broker.client(), "t"), 500) == [*range(500)]


def sleep_until(moment):
    time.sleep(max(0, moment - time.monotonic()))


def stored(broker, topic):
    """How many entries the topic still has."""
    return broker.call("GET", f"{TOPICS}/{topic}/internalStats")["numberOfEntries"]


def holders(broker, topic):
    report = broker.call("GET", f"/ebbline/v1/topics/public/default/{topic}/storage")
    return {holder["kind"]: holder for holder in report["heldBy"]}


def set_retention(broker, megabytes, minutes, level=NAMESPACE):
    broker.call("POST", f"{level}/retention", {"retentionSizeInMB": megabytes, "retentionTimeInMinutes": minutes})


def set_ttl(broker, seconds):
    broker.call("POST", f"{NAMESPACE}/messageTTL", seconds)


def set_quota(broker, policy, size=-1, seconds=-1):
    kind = "destination_storage" if seconds < 0 else "message_age"
    quota = {"limitSize": size, "limitTime": seconds, "policy": policy}
    broker.call("POST", f"{NAMESPACE}/backlogQuota?backlogQuotaType={kind}", quota)


def dump(broker, *flags, path=None):
    return json.loads(broker.cli("dump", path or broker.data_dir, "--json", *flags).stdout)


def flip_byte(path, offset=None):
    """In the middle of the file, unless told where."""
    offset = path.stat().st_size // 2 + 100 if offset is None else offset
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x40]))
