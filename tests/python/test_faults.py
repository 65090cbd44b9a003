"""Crashes under load, and files that are damaged behind the broker's back."""

import contextlib
import os
import random
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import raw_client as wire
from harness import eventually
from raw_client import RawClient
from traffic import (
    KIB,
    TOPICS,
    await_backlog,
    backlog,
    consume,
    create_subscription,
    dump,
    exactly,
    flip_byte,
    numbered,
    numbers,
    place,
    publish,
    subscribe,
)

COUNT, SIZE = 100, 1000 * KIB


class Load:
    """A producer and a consumer that run until the broker dies, and note what it confirmed."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.sent = 0
        self.confirmed = {}
        self.acknowledging, self.acknowledged = set(), set()
        self.repeats = []

    def produce(self, client):
        while True:
            first, self.sent = self.sent, self.sent + 20
            for number in range(first, self.sent):
                client.send(wire.entry(b"%-12d" % number + bytes(number * 7919 % (64 * KIB))), None)
            for number in range(first, self.sent):
                self.confirmed[number] = wire.place_in(client.expect(wire.SEND_RECEIPT)[3])

    def consume(self, client):
        while True:
            held = client.receive(20)
            self.repeats += self.acknowledged.intersection(held)
            chosen = [at for at in held if self.chance.random() < 0.9]
            self.acknowledging.update(chosen)
            client.acknowledge(chosen)
            self.acknowledged.update(chosen)

    def run_until_killed(self, broker):
        def until_hang_up(work, client):
            with contextlib.suppress(ConnectionError):
                work(client)

        producer, consumer = RawClient(broker), RawClient(broker)
        producer.create_producer("t")
        consumer.subscribe("t")
        with ThreadPoolExecutor() as threads:
            jobs = [threads.submit(until_hang_up, *job) for job in [(self.produce, producer), (self.consume, consumer)]]
            target = len(self.confirmed) + self.chance.randrange(100, 2000)
            try:
                eventually(lambda: len(self.confirmed) > target)
            finally:
                broker.kill()
        for job in jobs:
            job.result()


def test_repeated_kills_under_load_lose_and_invent_nothing(broker):
    load = Load(seed=1)
    for _ in range(12):
        load.run_until_killed(broker)
        broker.start()
    assert load.acknowledged and load.repeats == []
    places = list(load.confirmed.values())
    assert places == sorted(set(places))

    left = exactly(subscribe(broker.client(), "t"), backlog(broker, "t"))
    found = dict(zip(numbers(left), (place(message.message_id()) for message in left), strict=True))
    assert numbers(left) == sorted(found) and max(found) < load.sent
    assert all(load.confirmed.get(number, at) == at for number, at in found.items())
    assert all(message.data()[12:] == bytes(int(message.data()[:12]) * 7919 % (64 * KIB)) for message in left)
    assert set(places) - load.acknowledging <= set(found.values())
    assert not load.acknowledged & set(found.values())
    broker.cli("dump", broker.data_dir, "--verify")


def test_junk_after_the_end_of_any_file_does_not_cost_a_message(broker, client):
    create_subscription(broker, "t")
    publish(client, "t", numbered(range(100), KIB))
    broker.kill()
    broker.drop_clients()
    for path in broker.data_dir.iterdir():
        with path.open("ab") as file:
            file.write(random.Random(1).randbytes(5000))
    broker.start()
    assert numbers(exactly(subscribe(broker.client(), "t"), 100)) == [*range(100)]


@pytest.fixture
def sealed(broker):
    """Stops the broker, and gives a sealed segment that holds only messages of `t`."""
    for topic in ["t", "other"]:
        create_subscription(broker, topic)
    # A start copies the catalogue into a new segment, which keeps it out of the later ones.
    broker.crash()
    client = broker.client()
    publish(client, "t", numbered(range(COUNT), SIZE))
    publish(client, "other", numbered(range(3)))

    def last_full_segment():
        return [segment for segment in dump(broker)["segments"] if segment["liveEntries"] > 30][-1]

    eventually(lambda: last_full_segment()["state"] == "sealed")
    broker.drop_clients()
    broker.stop()
    return broker.data_dir / last_full_segment()["file"]


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)


DAMAGES = pytest.mark.parametrize("damage", [flip_byte, Path.unlink, cut_in_half], ids=lambda damage: damage.__name__)


def survivors(broker):
    """Receives and acknowledges all that can be read of `t`, and returns the numbers."""
    consumer, seen = subscribe(broker.client(), "t"), []
    while COUNT - 1 not in seen:
        message = consumer.receive(15_000)
        seen += numbers([message])
        assert message.data() == next(numbered(seen[-1:], SIZE))
        consumer.acknowledge(message)
    return seen


@DAMAGES
def test_a_damaged_segment_is_reported_never_served_and_can_be_skipped(broker, sealed, damage):
    damage(sealed)
    broker.start()
    assert consume(subscribe(broker.client(), "other"), 3) == [0, 1, 2]
    lost = COUNT - len(survivors(broker))
    assert lost == 1 if damage is flip_byte else 0 < lost <= 33
    await_backlog(broker, "t", lost)
    assert broker.stats("t")["subscriptions"]["s"]["unreadableEntries"] == lost
    assert sealed.name in broker.log and sealed.name in broker.cli("why").stdout
    assert re.search(rb"^ebbline_damaged_files\S* 1$", broker.call("GET", "/metrics"), re.MULTILINE)

    broker.call("POST", f"{TOPICS}/t/subscription/s/skip/{lost}")
    eventually(lambda: not sealed.exists() and broker.stats("t")["storageSize"] == 0)
    eventually(lambda: broker.call("GET", "/ebbline/v1/storage")["damage"] == [])


@DAMAGES
def test_repair_says_what_is_lost_and_gives_it_up_only_when_confirmed(broker, sealed, damage):
    def verify():
        return broker.cli("dump", broker.data_dir, "--verify", check=False)

    damage(sealed)
    declined = broker.cli("repair", broker.data_dir, stdin="n\n", check=False)
    lost = int(re.search(r"(\d+) +messages +persistent://public/default/t\n", declined.stdout)[1])
    assert declined.returncode != 0 and verify().returncode != 0
    assert re.search(rf"{sealed.name} at offset \d+", verify().stderr)

    broker.cli("repair", broker.data_dir, stdin="y\n")
    assert verify().returncode == 0
    broker.start()
    assert len(survivors(broker)) == COUNT - lost
    await_backlog(broker, "t", 0)


def test_repair_leaves_a_healthy_directory_alone(broker):
    broker.stop()
    assert "nothing to repair" in broker.cli("repair", broker.data_dir).stdout


@pytest.mark.parametrize("damage", [flip_byte, Path.unlink], ids=lambda damage: damage.__name__)
def test_a_damaged_index_costs_nothing(broker, sealed, damage):
    [index] = set(broker.data_dir.glob(f"{sealed.stem}.*")) - {sealed}
    damage(index)
    broker.start()
    assert survivors(broker) == [*range(COUNT)]


def test_an_index_that_is_cut_short_under_the_broker_is_reported_and_rebuilt(broker, sealed):
    broker.start()
    broker.call("GET", f"{TOPICS}/t/examinemessage?initialPosition=earliest&messagePosition=1")
    for index in broker.data_dir.glob("*.idx"):
        index.write_bytes(b"")
    assert survivors(broker) == [*range(COUNT)]
    assert re.search(r"damage in \d+\.idx", broker.log)
    eventually(lambda: broker.call("GET", "/ebbline/v1/storage")["damage"] == [])


@pytest.mark.parametrize("offset", [20, 4096 + 40], ids=["header", "snapshot"])
def test_a_flipped_byte_in_the_manifest_is_reported_and_costs_nothing(broker, sealed, offset):
    manifest = bytearray((broker.data_dir / "MANIFEST").read_bytes())
    manifest[offset] ^= 1
    (broker.data_dir / "MANIFEST").write_bytes(manifest)
    assert "MANIFEST" in broker.cli("dump", broker.data_dir, "--verify", check=False).stderr
    broker.start()
    assert "damage in MANIFEST" in broker.log
    assert survivors(broker) == [*range(COUNT)]
    broker.stop()
    broker.cli("dump", broker.data_dir, "--verify")


def test_without_its_manifest_it_refuses_to_start_as_if_empty(broker, sealed):
    (broker.data_dir / "MANIFEST").unlink()
    result = broker.cli("serve", "--data-dir", broker.data_dir, "--port", 0, "--http-port", 0, check=False)
    assert result.returncode == 1 and "MANIFEST" in result.stderr and sealed.exists()


def test_a_failed_write_to_the_log_ends_the_process_without_a_receipt(broker):
    producer = RawClient(broker)
    create_subscription(broker, "t")
    producer.create_producer("t")
    producer.send(wire.entry(b"0"))
    # The limit makes the kernel fail every write to a file past its first 4 KiB.
    resource.prlimit(broker.process.pid, resource.RLIMIT_FSIZE, (4 * KIB, 4 * KIB))
    producer.send(wire.entry(b"1"), None)
    assert (producer.read() or [None])[0] != wire.SEND_RECEIPT
    assert broker.process.wait(30) == 1 and "cannot write" in broker.log
    broker.start()
    assert numbers(exactly(subscribe(broker.client(), "t"), 1)) == [0]
