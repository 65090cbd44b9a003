"""At its memory limit the broker pushes back. It loses nothing, and serves everyone in the end."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually
from raw_client import MESSAGE, SEND, SEND_RECEIPT, RawClient, entry, frame

MIB = 1 << 20
LIMIT = ("--memory-limit", "32M")


def buffer_bytes(broker):
    text = broker.call("GET", "/metrics").decode()
    return int(re.search(r"^ebbline_message_buffer_bytes\S* (\d+)", text, re.MULTILINE).group(1))


def producer_on(broker, topic):
    client = RawClient(broker)
    client.socket.settimeout(60)
    client.create_producer(topic)
    return client


def test_large_sends_wait_for_memory_and_small_commands_do_not(start_broker):
    broker, go_on = start_broker(*LIMIT), threading.Event()
    other = producer_on(broker, "small")
    other.subscribe("small")
    large = frame(SEND, {1: 1, 2: 0}, entry(bytes(3 * MIB)))

    def send(client):
        client.socket.sendall(large[:-1])
        go_on.wait()
        client.socket.sendall(large[-1:])
        client.expect(SEND_RECEIPT)

    with ThreadPoolExecutor(30) as pool:
        sends = [pool.submit(send, producer_on(broker, "large")) for _ in range(30)]
        try:
            eventually(lambda: buffer_bytes(broker) >= 8 * MIB)
            other.send(entry(b"small"))
            other.acknowledge(other.receive(1))
            assert buffer_bytes(broker) < 16 * MIB
        finally:
            go_on.set()
        for sent in sends:
            sent.result()
    assert broker.stats("large")["msgInCounter"] == 30
    eventually(lambda: buffer_bytes(broker) < 2 * MIB)


def test_a_client_that_stalls_inside_a_frame_loses_its_share(start_broker):
    broker = start_broker(*LIMIT)
    stalled, waiting = producer_on(broker, "t"), producer_on(broker, "t")
    stalled.socket.sendall(frame(SEND, {1: 1, 2: 0}, entry(bytes(5 * MIB)))[:1000])
    eventually(lambda: buffer_bytes(broker) >= 5 * MIB)
    waiting.send(entry(bytes(5 * MIB)))
    assert stalled.read() is None
    assert "stalled inside a frame" in broker.log


def test_consumers_that_stop_reading_keep_no_memory_from_one_that_reads(start_broker):
    broker = start_broker(*LIMIT)
    payloads = [bytes([number]) * 5 * MIB for number in range(3)]
    consumers = [RawClient(broker) for _ in range(13)]
    for number, consumer in enumerate(consumers):
        consumer.subscribe("t", f"s{number}")
    producer = producer_on(broker, "t")
    for payload in payloads:
        producer.send(entry(payload))
    for consumer in consumers:
        consumer.flow(10)
    time.sleep(1)
    for consumer in reversed(consumers):
        consumer.socket.settimeout(60)
        for payload in payloads:
            number, _, received = consumer.read()
            assert number == MESSAGE and received.endswith(payload)
    eventually(lambda: buffer_bytes(broker) < 2 * MIB)


@pytest.mark.parametrize("limit", ["0", "-1", "31M", "lots"])
def test_a_limit_that_cannot_work_is_refused(broker, limit):
    refused = broker.cli("serve", "--check", f"--memory-limit={limit}", check=False)
    assert refused.returncode != 0 and "--memory-limit" in refused.stderr
