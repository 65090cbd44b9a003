"""What the client scenarios share. tests/clients has the same scenarios in other languages."""

import pulsar
from harness import drain, texts

EARLIEST = pulsar.InitialPosition.Earliest
TOPICS = "/admin/v2/persistent/public/default"
NAMESPACE = "/admin/v2/namespaces/public/default"


def standalone(start_broker):
    """The body of a fixture for a broker with its defaults, as a newcomer from Pulsar runs it."""
    return start_broker("--reclaim-grace", "60s")


def numbers(*bounds):
    return [str(number) for number in range(*bounds)]


def send(producer, values, **options):
    """Sends each as an entry of its own, and returns the ids."""
    return [producer.send(value.encode(), **options) for value in values]


def batching_producer(client, topic, **options):
    """Closes a batch only on `flush`."""
    return client.create_producer(topic, batching_enabled=True, batching_max_publish_delay_ms=60_000, **options)


def send_batch(producer, values, key=lambda value: None):
    for value in values:
        producer.send_async(value.encode(), None, partition_key=key(value))
    producer.flush()


def read_all(reader):
    """The loop that applications write. It raises if a promised message does not come."""
    messages = []
    while reader.has_message_available():
        messages.append(reader.read_next(15_000))
    return messages


def rest(consumer):
    """The text of whatever still arrives."""
    return texts(drain(consumer, 200))


def acknowledge(consumer, messages):
    for message in messages:
        consumer.acknowledge(message)
    return messages


def position(message_id):
    return message_id.ledger_id(), message_id.entry_id()


def backlog(broker, topic="t", subscription="s"):
    return broker.stats(topic)["subscriptions"][subscription]["msgBacklog"]
