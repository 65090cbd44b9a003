"""What the tests of dead letters and delayed delivery share: a subscription, seen from a client and over HTTP."""

import base64
import time
from urllib.parse import urlencode

import pulsar
from harness import eventually, receive

EXCLUSIVE, SHARED = pulsar.ConsumerType.Exclusive, pulsar.ConsumerType.Shared
FAILOVER, KEY_SHARED = pulsar.ConsumerType.Failover, pulsar.ConsumerType.KeyShared
PREFIX = "persistent://public/default/"
ADMIN = "/admin/v2/persistent/public/default"
ADMIN_NAMESPACE = "/admin/v2/namespaces/public/default"
NAMESPACE = "/ebbline/v1/namespaces/public/default"
TOPICS = "/ebbline/v1/topics/public/default"
HOUR_MS = 3_600_000
# More than the largest message, so it is sent in chunks.
CHUNKED = bytes(range(256)) * 45_000


def type_name(kind):
    return kind.name


def now_ms():
    return time.time_ns() // 1_000_000


def sleep_until(ms):
    time.sleep(max(0, ms - now_ms()) / 1000)


def id_text(message_id):
    return f"{message_id.ledger_id()}:{message_id.entry_id()}"


def stays_quiet(consumer, ms=300):
    try:
        consumer.receive(ms)
    except pulsar.Timeout:
        return True
    return False


def nack(consumer, count=1):
    """Receives and negatively acknowledges, one message after the other."""
    messages = []
    for _ in range(count):
        messages += receive(consumer, 1)
        consumer.negative_acknowledge(messages[-1])
    return messages


def counts(messages):
    return [message.redelivery_count() for message in messages]


def restart(broker):
    """A clean restart, which unlike a crash keeps the very latest acknowledgements."""
    assert broker.stop() == 0
    broker.drop_clients()
    broker.start()


def topic_names(broker):
    return sorted(name.removeprefix(PREFIX) for name in broker.call("GET", ADMIN))


class Box:
    """A subscription, which is created with the given dead-letter policy, if any."""

    def __init__(self, broker, topic="orders", name="billing", partitions=0, create=True, **policy):
        self.broker, self.topic, self.name = broker, topic, name
        self.path = f"{TOPICS}/{topic}/subscriptions/{name}"
        self.dlq = f"{topic}-{name}-DLQ"
        if partitions:
            broker.call("PUT", f"{ADMIN}/{topic}/partitions", partitions)
        if create:
            broker.call("PUT", f"{ADMIN}/{topic}/subscription/{name}")
        if policy:
            self.set_policy(**policy)

    def set_policy(self, **policy):
        self.broker.call("PUT", f"{self.path}/dead-letter-policy", policy)

    @property
    def client(self):
        return self.broker.clients[-1] if self.broker.clients else self.broker.client()

    def producer(self, **options):
        return self.client.create_producer(self.topic, **options)

    def send(self, *payloads, **options):
        producer = self.producer()
        ids = [producer.send(payload.encode(), **options) for payload in payloads]
        producer.close()
        return ids

    def send_batch(self, payloads, **options):
        """Sends one batch. Each message has its payload as its key and as the property `n`."""
        producer = self.producer(batching_enabled=True, batching_max_publish_delay_ms=60_000, **options)
        for payload in payloads:
            producer.send_async(payload.encode(), None, partition_key=payload, properties={"n": payload})
        producer.flush()

    def subscribe(self, kind=SHARED, **options):
        options = {"initial_position": pulsar.InitialPosition.Earliest, **options}
        return self.client.subscribe(self.topic, self.name, kind, negative_ack_redelivery_delay_ms=1, **options)

    def subscribe_to_letters(self, **options):
        return Box(self.broker, self.dlq, "inspect", create=False).subscribe(**options)

    @property
    def stats(self):
        return self.broker.stats(self.topic)["subscriptions"][self.name]

    def await_stat(self, name, value):
        eventually(lambda: self.stats[name] == value)

    def page(self, **query):
        return self.broker.call("GET", f"{self.path}/dead-letters?{urlencode(query)}")

    @property
    def total(self):
        return self.page(limit=0)["total"]

    def await_letters(self, count):
        eventually(lambda: self.total >= count)
        page = self.page(limit=1000)
        assert page["total"] == count
        return page["messages"]

    def bury(self, *payloads):
        """Makes dead letters, each with its payload as its key, under a policy that allows no redelivery."""
        before, producer, consumer = self.total, self.producer(), self.subscribe()
        for payload in payloads:
            producer.send_async(payload.encode(), None, partition_key=payload)
        nack(consumer, len(payloads))
        letters = self.await_letters(before + len(payloads))
        consumer.close()
        return letters

    def replay(self, **order):
        return self.broker.call("POST", f"{self.path}/dead-letters/replay", order)["replayed"]

    def discard(self, **order):
        return self.broker.call("POST", f"{self.path}/dead-letters/discard", order)["discarded"]


def payloads(letters):
    return [base64.b64decode(letter["payloadBase64"]).decode() for letter in letters]
