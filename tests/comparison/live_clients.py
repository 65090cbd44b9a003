"""What Apache's Python client sees while topics change under it, and when it is refused."""

import time
from contextlib import closing, contextmanager

import pulsar
from avro_pairs import Definition
from harness import drain, texts

from target import EARLIEST, outcome, settled

SHARED = pulsar.ConsumerType.Shared


@contextmanager
def namespace_and_client(target, stem):
    client = target.client(operation_timeout_seconds=3)
    try:
        yield target.new_namespace(stem), client
    finally:
        client.shutdown()


def local_names(target, namespace):
    return [name.rsplit("/", 1)[1] for name in target.topics_in(namespace)]


def send(producer, *values, **options):
    """The result of each send. A client that reconnects again and again never even times out."""
    results = []
    for value in values:
        producer.send_async(value.encode(), lambda result, _: results.append(result.name), **options)
    settled(lambda: len(results), len(values), 3)
    return results + ["no answer"] * (len(values) - len(results))


def set_policy(target, path, value):
    target.call("POST", path, value)
    time.sleep(target.policy_lag_seconds)


def deleting(target):
    for kind, route in [("plain", ""), ("partitioned", "/partitions")]:
        with namespace_and_client(target, "deleting") as (namespace, client):
            path, topic = f"/admin/v2/persistent/{namespace}/t{route}", f"{namespace}/t"
            target.call("PUT", path, 3 if route else None)
            consumer = client.subscribe(topic, "s", initial_position=EARLIEST)
            producer = client.create_producer(topic)
            send(producer, "before")
            consumer.acknowledge(consumer.receive(5000))
            target.observe(f"deleting a {kind} topic in use", target.request("DELETE", path)[0])
            target.call("DELETE", f"{path}?force=true")
            sent = send(producer, "after")
            seen = {"sent": sent, "received": texts(drain(consumer, 2000)), "topics": local_names(target, namespace)}
            target.observe(f"a {kind} topic deleted under clients", seen)
            target.request("PUT", path, 2 if route else None)
            with closing(target.client()) as newcomer:
                fresh = newcomer.subscribe(topic, "fresh")
                send(newcomer.create_producer(topic), "again")
                # Whether the old producer is back by now depends on its back-off.
                seen = {"received": "again" in texts(drain(fresh, 1000)), "topics": local_names(target, namespace)}
            target.observe(f"a {kind} topic recreated under clients", seen)


def partitions(target):
    with namespace_and_client(target, "partitions") as (namespace, client):
        base = f"/admin/v2/persistent/{namespace}"
        target.call("PUT", f"{base}/p/partitions", 2)
        target.call("PUT", f"{base}/plain")
        target.call("DELETE", f"{base}/p-partition-1")
        for name in ["p-partition-0", "p-partition-1", "p-partition-2", "plain-partition-0", "none-partition-0"]:
            topic = f"{namespace}/{name}"
            seen = [
                outcome(lambda t=topic: client.create_producer(t)),
                outcome(lambda t=topic: client.subscribe(t, "s")),
            ]
            target.observe(f"a producer and a consumer on {name}", seen)
        target.observe("the topics after naming partitions", local_names(target, namespace))

        consumer = client.subscribe(f"{namespace}/p", "grown")
        target.call("POST", f"{base}/p/partitions", 4)
        send(client.create_producer(f"{namespace}/p-partition-3"), "new")
        send(client.create_producer(f"{namespace}/p-partition-0"), "old")
        seen = {"connected": texts(drain(consumer, 1000))}
        consumer.close()
        with closing(target.client()) as newcomer:
            seen["later"] = sorted(texts(drain(newcomer.subscribe(f"{namespace}/p", "grown"), 1000)))
        target.observe("a topic grown under a consumer", seen)


def unloading(target):
    with namespace_and_client(target, "unloading") as (namespace, client):
        topic, values = f"{namespace}/t", [str(number) for number in range(20)]
        consumer, producer = client.subscribe(topic, "s"), client.create_producer(topic)
        reader = client.create_reader(topic, pulsar.MessageId.earliest)
        client.subscribe(topic, "keeps everything").close()
        send(producer, *values[:10])
        first = [consumer.receive(5000) for _ in range(10)]
        for message in first[:5]:
            consumer.acknowledge(message)
        read = [reader.read_next(5000) for _ in range(4)]
        stats = f"/admin/v2/persistent/{topic}/stats"
        settled(lambda: target.call("GET", stats)["subscriptions"]["s"]["msgBacklog"], 5)
        target.call("PUT", f"/admin/v2/persistent/{topic}/unload")
        target.observe("sends across an unload", send(producer, *values[10:]))
        target.observe("a consumer across an unload", texts(drain(consumer, 2000)))
        reader.receive = reader.read_next
        target.observe("a reader across an unload", texts(read + drain(reader, 2000)))


def refused_sends(target):
    def limit_size(path):
        set_policy(target, f"{path}/maxMessageSize", 1000)

    def terminate(path):
        target.call("POST", f"{path}/terminate")

    def limit_delay(path):
        set_policy(target, f"{path}/delayedDelivery", {"active": True, "tickTime": 1, "maxDeliveryDelayInMillis": 9})

    later = {"deliver_at": int(time.time() * 1000) + 3_600_000}
    for name, prepare, options in [("size", limit_size, {}), ("end", terminate, {}), ("delay", limit_delay, later)]:
        for batched in (False, True):
            with namespace_and_client(target, "sends") as (namespace, client):
                topic = f"{namespace}/t"
                producer = client.create_producer(topic, batching_enabled=batched, batching_max_publish_delay_ms=100)
                prepare(f"/admin/v2/persistent/{topic}")
                large = "x" * (600 if batched else 1200)
                results = send(producer, large, large, **options) + send(producer, "small")
                stored = target.call("GET", f"/admin/v2/persistent/{topic}/internalStats")["entriesAddedCounter"]
                seen = {"sent": results, "stored": stored}
                target.observe(f"refused for its {name}, {'batched' if batched else 'single'} (Python)", seen)


def refused_clients(target):
    with namespace_and_client(target, "clients") as (namespace, client), closing(target.client()) as other:

        def observe(name, action):
            target.observe(f"refusing {name}", outcome(action))

        topic, policies = f"{namespace}/t", f"/admin/v2/namespaces/{namespace}"
        opened = [client.create_producer(topic, producer_name="p"), client.subscribe(topic, "s")]
        observe("a producer's name in use", lambda: other.create_producer(topic, producer_name="p"))
        exclusive = pulsar.ProducerAccessMode.Exclusive
        observe("an exclusive producer", lambda: other.create_producer(topic, access_mode=exclusive))
        observe("a second exclusive consumer", lambda: other.subscribe(topic, "s"))
        observe("another subscription type", lambda: other.subscribe(topic, "s", SHARED))
        observe("a compacted shared consumer", lambda: other.subscribe(topic, "c", SHARED, is_read_compacted=True))
        observe("a missing namespace", lambda: client.create_producer("public/missing/t"))
        with closing(target.client(listener_name="nowhere", operation_timeout_seconds=2)) as lost:
            observe("an unknown listener", lambda: lost.create_producer(topic))
        schema = Definition({"type": "record", "name": "R", "fields": []})
        observe("a consumer's schema on a topic in use", lambda: client.subscribe(topic, "typed", schema=schema))
        observe("a consumer's schema on a new topic", lambda: client.subscribe(f"{topic}2", "s", schema=schema))
        set_policy(target, f"{policies}/schemaValidationEnforced", True)
        observe("a producer without a schema", lambda: client.create_producer(f"{topic}2"))
        set_policy(target, f"{policies}/isAllowAutoUpdateSchema", False)
        observe("a producer's new schema", lambda: client.create_producer(f"{topic}3", schema=schema))
        set_policy(target, f"{policies}/maxProducersPerTopic", 1)
        observe("a producer too many", lambda: client.create_producer(topic))
        set_policy(target, f"{policies}/autoSubscriptionCreation", {"allowAutoSubscriptionCreation": False})
        observe("a new subscription", lambda: client.subscribe(topic, "new"))
        set_policy(target, f"{policies}/maxConsumersPerTopic", 1)
        observe("a consumer too many", lambda: client.create_reader(topic, pulsar.MessageId.earliest))
        set_policy(target, f"{policies}/autoTopicCreation", {"allowAutoTopicCreation": False})
        observe("a new topic", lambda: client.create_producer(f"{topic}4"))
        opened.clear()


def redelivery_counts(target):
    with namespace_and_client(target, "counts") as (namespace, client):
        for kind in ["Exclusive", "Failover", "Shared", "KeyShared"]:
            topic, counts = f"{namespace}/{kind}", []
            options = {"consumer_type": getattr(pulsar.ConsumerType, kind), "negative_ack_redelivery_delay_ms": 10}
            consumer = client.subscribe(topic, "s", **options)
            send(client.create_producer(topic), "m")
            for _ in range(3):
                message = consumer.receive(5000)
                counts.append(message.redelivery_count())
                consumer.negative_acknowledge(message)
            target.observe(f"redelivery counts on {kind}", counts)


def compaction(target):
    messages = [("a", "1"), ("b", "2"), (None, "3"), ("a", "4"), ("b", ""), ("c", ""), ("c", "5"), ("d", "6")]
    with namespace_and_client(target, "compaction") as (namespace, client):
        variants = {
            "single": {},
            "compressed": {"compression_type": pulsar.CompressionType.ZLib},
            "batched": {"batching_enabled": True, "batching_max_publish_delay_ms": 60_000},
        }
        for name, options in variants.items():
            topic, path = f"{namespace}/{name}", f"/admin/v2/persistent/{namespace}/{name}/compaction"
            client.subscribe(topic, "keeps everything").close()
            producer = client.create_producer(topic, **options)
            for key, value in messages:
                producer.send_async(value.encode(), None, partition_key=key)
            producer.flush()
            target.call("PUT", path)
            settled(lambda path=path: target.call("GET", path)["status"], "SUCCESS", 30)
            producer.send_async(b"7", None, partition_key="a")
            producer.flush()
            consumer = client.subscribe(topic, "s", is_read_compacted=True, initial_position=EARLIEST)
            target.observe(f"compacting {name} messages", texts(drain(consumer, 1000)))


def schema_types(target):
    """Whether a producer and a consumer of one type may follow a producer of another."""
    avro = {"type": "record", "name": "R", "fields": [{"name": "id", "type": "int"}]}
    schemas = {"string": pulsar.schema.StringSchema(), "bytes": pulsar.schema.BytesSchema(), "avro": Definition(avro)}
    with namespace_and_client(target, "types") as (namespace, client):
        for strategy in ["FULL", "ALWAYS_COMPATIBLE", "ALWAYS_INCOMPATIBLE"]:
            target.call("PUT", f"/admin/v2/namespaces/{namespace}/schemaCompatibilityStrategy", strategy)
            for first, second in [(first, second) for first in schemas for second in schemas]:
                topic = f"{namespace}/{strategy}-{first}-{second}"
                client.create_producer(topic, schema=schemas[first]).close()
                options = {"topic": topic, "schema": schemas[second]}
                seen = [
                    outcome(lambda o=options: client.subscribe(subscription_name="s", **o)),
                    outcome(lambda o=options: client.create_producer(**o)),
                ]
                target.observe(f"{second} after {first} under {strategy}", seen)
