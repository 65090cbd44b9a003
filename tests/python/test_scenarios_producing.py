"""Access modes, deduplication, chunks, encryption and quotas."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pulsar
import pytest
from harness import eventually, receive, texts
from pulsar import ConsumerType, ProducerAccessMode
from scenarios import (
    NAMESPACE,
    TOPICS,
    acknowledge,
    backlog,
    batching_producer,
    numbers,
    read_all,
    rest,
    send,
    send_batch,
    standalone,
)

broker = pytest.fixture(standalone, name="broker")
THREE_CHUNKS = random.Random(0).randbytes(11 << 20)


def test_access_modes(broker, client):
    owner = client.create_producer("t", access_mode=ProducerAccessMode.Exclusive)
    with pytest.raises(pulsar.ProducerFenced):
        client.create_producer("t", access_mode=ProducerAccessMode.Exclusive)
    with pytest.raises(pulsar.ProducerBusy):
        client.create_producer("t")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.create_producer, "t", access_mode=ProducerAccessMode.WaitForExclusive)
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
        owner.close()
        heir = waiting.result(15)
    send(heir, ["heir"])
    send(broker.client().create_producer("t", access_mode=ProducerAccessMode.ExclusiveWithFencing), ["usurper"])
    with pytest.raises(pulsar.ProducerFenced):
        send(heir, ["fenced"])
    assert texts(read_all(client.create_reader("t", pulsar.MessageId.earliest))) == ["heir", "usurper"]


def test_a_producer_name_is_used_by_one_producer_at_a_time(client):
    first = client.create_producer("t", producer_name="p")
    with pytest.raises(pulsar.ProducerBusy):
        client.create_producer("t", producer_name="p")
    first.close()
    client.create_producer("t", producer_name="p")


def test_deduplication(broker, client):
    broker.call("POST", f"{NAMESPACE}/deduplication", True)
    consumer = client.subscribe("t", "s")
    producer = client.create_producer("t", producer_name="p")
    assert producer.last_sequence_id() == -1
    for sequence in (0, 1, 1, 5, 2):
        send(producer, [str(sequence)], sequence_id=sequence)
    producer.close()
    producer = client.create_producer("t", producer_name="p")
    assert producer.last_sequence_id() == 5
    send(producer, ["6"])
    assert texts(receive(consumer, 4)) == ["0", "1", "5", "6"]


def test_deduplication_needs_no_replay_of_messages_after_unloads(start_broker):
    broker = start_broker()
    broker.call("POST", f"{NAMESPACE}/deduplication", True)
    client = broker.client()
    for turn in range(20):
        producer = client.create_producer("t", producer_name="p", block_if_queue_full=True)
        assert producer.last_sequence_id() == turn * 999 - 1
        for _ in range(999):
            producer.send_async(b"x", None)
        producer.flush()
        producer.close()
        broker.call("PUT", f"{TOPICS}/t/unload")
    # With no message left to read, the time to load cannot depend on how many there were.
    eventually(lambda: broker.stats("t")["storageSize"] == 0)
    broker.crash()
    assert broker.client().create_producer("t", producer_name="p").last_sequence_id() == 20 * 999 - 1


@pytest.mark.parametrize("kind", [ConsumerType.Exclusive, ConsumerType.Shared], ids=lambda kind: kind.name)
def test_chunking(broker, client, kind):
    consumer = client.subscribe("t", "s", kind, negative_ack_redelivery_delay_ms=50)
    client.create_producer("t", chunking_enabled=True).send(THREE_CHUNKS)
    consumer.negative_acknowledge(*receive(consumer, 1))
    [message] = acknowledge(consumer, receive(consumer, 1))
    assert message.data() == THREE_CHUNKS
    eventually(lambda: broker.stats("t")["backlogSize"] == 0)


def test_seek_to_a_chunked_message_delivers_it_whole(client):
    consumer = client.subscribe("t", "s", start_message_id_inclusive=True)
    producer = client.create_producer("t", chunking_enabled=True)
    producer.send(b"before")
    producer.send(THREE_CHUNKS)
    consumer.seek(receive(consumer, 2)[1].message_id())
    assert receive(consumer, 1)[0].data() == THREE_CHUNKS


def test_skipping_a_first_chunk_leaves_no_fragments(broker, client):
    client.subscribe("t", "s").close()
    producer = client.create_producer("t", chunking_enabled=True)
    producer.send(THREE_CHUNKS)
    send(producer, ["later"])
    broker.call("POST", f"{TOPICS}/t/subscription/s/skip/1")
    consumer = client.subscribe("t", "s")
    assert texts(acknowledge(consumer, receive(consumer, 1))) == ["later"]
    eventually(lambda: broker.stats("t")["backlogSize"] == 0)


def test_the_largest_message_fits_without_chunks(client):
    consumer = client.subscribe("t", "s")
    producer = client.create_producer("t")
    largest = THREE_CHUNKS[: (5 << 20) - 100]
    producer.send(largest)
    with pytest.raises(pulsar.MessageTooBig):
        producer.send(THREE_CHUNKS)
    assert receive(consumer, 1)[0].data() == largest


def test_encryption(client, tmp_path):
    private, public = str(tmp_path / "private.pem"), str(tmp_path / "public.pem")
    subprocess.run(["openssl", "genrsa", "-out", private, "2048"], check=True, capture_output=True)
    subprocess.run(["openssl", "rsa", "-in", private, "-pubout", "-out", public], check=True, capture_output=True)
    keys = pulsar.CryptoKeyReader(public, private)
    trusted = client.subscribe("t", "s", crypto_key_reader=keys)
    keyless = client.subscribe("t", "keyless", crypto_failure_action=pulsar.ConsumerCryptoFailureAction.CONSUME)
    options = {"encryption_key": "k", "crypto_key_reader": keys, "compression_type": pulsar.CompressionType.ZSTD}
    send(client.create_producer("t", **options), ["secret"])
    send_batch(batching_producer(client, "t", **options), numbers(3))
    assert texts(receive(trusted, 4)) == ["secret", *numbers(3)]
    assert b"secret" not in receive(keyless, 1)[0].data()


def test_backlog_quota(broker, client):
    consumer = client.subscribe("t", "s")
    broker.call("POST", f"{TOPICS}/t/backlogQuota", {"limitSize": 1000, "policy": "producer_exception"})
    producer = client.create_producer("t")
    producer.send(b"x" * 2000)
    with pytest.raises(pulsar.ProducerBlockedQuotaExceededException):
        producer.send(b"refused")
    with pytest.raises(pulsar.ProducerBlockedQuotaExceededException):
        client.create_producer("t")
    acknowledge(consumer, receive(consumer, 1))
    eventually(lambda: backlog(broker) == 0)
    send(client.create_producer("t"), ["room"])
    assert texts(receive(consumer, 1)) + rest(consumer) == ["room"]
