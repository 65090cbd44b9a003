"""Disk space comes back by itself, as `du` sees it, and a full disk is survived."""

import contextlib
import subprocess

import pulsar
import pytest
from harness import eventually
from raw_client import RawClient
from traffic import (
    KIB,
    MIB,
    TOPICS,
    Sends,
    assert_keeps_messages_across_a_crash,
    backlog,
    consume,
    create_subscription,
    exactly,
    numbers,
    place,
    publish,
    subscribe,
)
from volumes import OVERHEAD, acknowledge, await_disk_for, noisy, on_new_volume, send_until_refused


def producer_of(client, topic):
    return client.create_producer(topic, block_if_queue_full=True, max_pending_messages=100)


def fill(broker, topic, mebibytes):
    create_subscription(broker, topic)
    sends = Sends(producer_of(broker.client(), topic), (noisy(number, MIB) for number in range(mebibytes)))
    places = sends.confirmed()
    sends.producer.close()
    assert broker.disk_bytes() > mebibytes * MIB
    return places


def test_a_small_topic_does_not_hold_the_space_of_a_large_one_interleaved_with_it(broker, client):
    create_subscription(broker, "large")
    create_subscription(broker, "small")
    large, small = Sends(producer_of(client, "large")), Sends(producer_of(client, "small"))
    for number in range(1000):
        large.add(noisy(number, MIB))
        small.add(noisy(number, 10 * KIB))
    small.confirmed()
    acknowledge(broker, "large", large.confirmed())
    await_disk_for(broker, 10 * MIB)
    assert broker.stats("large")["storageSize"] == 0
    assert broker.stats("small")["storageSize"] == pytest.approx(10_000 * KIB, rel=0.02)
    messages = exactly(subscribe(client, "small"), 1000)
    assert all(message.data() == noisy(number, 10 * KIB) for number, message in enumerate(messages))


@pytest.mark.parametrize("restart", [False, True], ids=["idle", "after a crash"])
def test_space_is_freed_with_no_client_connected(broker, restart):
    acknowledge(broker, "t", fill(broker, "t", 400))
    if restart:
        broker.crash()
    await_disk_for(broker, 0)


def test_deleting_a_topic_frees_its_space(broker):
    fill(broker, "t", 400)
    broker.call("DELETE", f"{TOPICS}/t?force=true")
    await_disk_for(broker, 0)


def test_one_open_message_in_a_hundred_holds_only_itself(broker, client):
    count, size = 50_000, 20 * KIB
    create_subscription(broker, "t")
    places = publish(client, "t", (noisy(number, size) for number in range(count)))
    acknowledge(broker, "t", (at for number, at in enumerate(places) if number % 100))
    await_disk_for(broker, count // 100 * size)
    broker.crash()
    survivors = exactly(subscribe(broker.client(), "t"), count // 100)
    assert [place(message.message_id()) for message in survivors] == places[::100]
    assert all(message.data() == noisy(100 * index, size) for index, message in enumerate(survivors))


def test_disk_use_levels_off_under_steady_traffic(broker, client):
    consumer, sends = RawClient(broker), Sends(producer_of(client, "t"))
    consumer.subscribe("t")
    peak = 0
    for _ in range(100):
        for number in range(80):
            sends.add(noisy(number, 256 * KIB))
        sends.wait()
        consumer.acknowledge(consumer.receive(80))
        peak = max(peak, broker.disk_bytes())
    assert peak < 2 * OVERHEAD, "of 2,000 MiB published"
    await_disk_for(broker, 0)
    broker.crash()
    assert broker.stats("t")["storageSize"] == 0


@pytest.fixture
def move_to_volume(broker, tmp_path):
    with contextlib.ExitStack() as volumes:
        yield lambda kind: volumes.enter_context(on_new_volume(broker, kind, tmp_path))


def test_without_direct_io_it_says_so_and_is_as_durable(broker, move_to_volume):
    move_to_volume("ramfs")
    assert "no O_DIRECT" in broker.log
    assert_keeps_messages_across_a_crash(broker)


def can_send(producer):
    try:
        return producer.send(b"fits")
    except pulsar.ProducerBlockedQuotaExceededException:
        return False


def test_a_full_disk_refuses_producers_restarts_drains_and_resumes(broker, move_to_volume):
    move_to_volume("tmpfs")
    for topic in ["t", "doomed"]:
        create_subscription(broker, topic)
    publish(broker.client(), "doomed", [b"x"])
    producer = broker.client().create_producer("t")
    places = send_until_refused(broker, "t")
    assert len(places) >= 600
    assert not can_send(producer)
    assert "full" in broker.cli("why").stdout

    for _ in range(3):
        broker.kill()
        broker.start()
    assert "disk full" in broker.cli("produce", "t", "-m", "x", check=False).stderr
    broker.call("DELETE", f"{TOPICS}/doomed?force=true")
    assert backlog(broker, "t") == len(places)
    consumer = subscribe(broker.client(), "t", receiver_queue_size=10)
    assert consume(consumer, 300, lambda number: number % 10) == [*range(300)]
    eventually(lambda: can_send(producer), 60)


def test_a_disk_that_something_else_fills_to_the_last_byte_still_drains(broker, move_to_volume):
    move_to_volume("tmpfs")
    places = fill(broker, "t", 300)
    subprocess.run(["dd", "if=/dev/zero", f"of={broker.data_dir.parent}/other", "bs=1M"], capture_output=True)
    eventually(lambda: broker.call("GET", "/ebbline/v1/storage")["full"])
    broker.crash()
    for start in range(0, 300, 10):
        acknowledge(broker, "t", places[start + 1 : start + 10])
    eventually(lambda: broker.cli("produce", "t", "-m", "300", check=False).returncode == 0, 40)
    assert numbers(exactly(subscribe(broker.client(), "t"), 31)) == [*range(0, 301, 10)]
