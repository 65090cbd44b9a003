"""File systems of a test's own, and helpers for filling them."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import raw_client as wire
from harness import eventually
from raw_client import RawClient
from traffic import MIB

OVERHEAD = 256 * MIB
NOISE = os.urandom(MIB)
VOLUME_BYTES = 1 << 30


def noisy(number, size):
    """A numbered payload that does not compress."""
    start = number * 4099 % (MIB - size + 12)
    return b"%-12d" % number + NOISE[start : start + size - 12]


def await_disk_for(broker, live_bytes):
    eventually(lambda: broker.disk_bytes() <= 1.25 * live_bytes + OVERHEAD, 40)


def acknowledge(broker, topic, places):
    consumer = RawClient(broker)
    consumer.subscribe(topic)
    consumer.acknowledge(places)
    consumer.close()


def send_until_refused(broker, topic):
    producer, places = RawClient(broker), []
    producer.create_producer(topic)
    while True:
        producer.send(wire.entry(noisy(len(places), MIB)), None)
        number, reply, _ = producer.read()
        if number != wire.SEND_RECEIPT:
            assert (number, reply[3]) == (wire.SEND_ERROR, wire.QUOTA_EXCEEDED) and b"disk full" in reply[4]
            producer.close()
            return places
        places.append(wire.place_in(reply[3]))


def mount_command(kind, directory):
    """Only root may mount a file system from a loop device. Anyone may mount one in memory."""
    if kind in ("tmpfs", "ramfs"):
        return ["unshare", "--map-root-user", "--mount"], f"mount -t {kind} -o size={VOLUME_BYTES} volume"
    if not shutil.which(f"mkfs.{kind}"):
        pytest.skip(f"mkfs.{kind} is not installed")
    with (directory / "image").open("wb") as image:
        image.truncate(VOLUME_BYTES)
    # No blocks that only root may use, since the broker runs as root here.
    options = ["-m", "0"] if kind == "ext4" else []
    subprocess.run([f"mkfs.{kind}", "-q", *options, directory / "image"], check=True, capture_output=True)
    return ["unshare", "--mount"], 'mount -o loop "$0/../image"'


@contextlib.contextmanager
def on_new_volume(broker, kind, directory):
    """Restarts the broker on a new file system, mounted where only a process of this test has it."""
    (directory / kind).mkdir()
    unshare, mount = mount_command(kind, directory)
    command = [*unshare, "sh", "-c", f'{mount} "$0" && echo mounted && exec cat', directory / kind]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"mounted\n":
            assert kind not in ("tmpfs", "ramfs"), "this test needs user namespaces"
            pytest.skip(f"{kind} may not be mounted here")
        broker.stop()
        shutil.rmtree(broker.data_dir)
        broker.data_dir = Path(f"/proc/{holder.pid}/root{directory}/{kind}/data")
        broker.start()
        try:
            yield
        finally:
            broker.drop_clients()
            broker.kill()
            (directory / "image").unlink(missing_ok=True)


@contextlib.contextmanager
def kept_full(broker):
    """Has another program take all of the volume's free space, and whatever is freed later."""
    script = 'while :; do cat /dev/zero >> "$0"; sleep 0.01; done'
    path = broker.data_dir.parent / "other"
    with subprocess.Popen(["sh", "-c", script, path], stderr=subprocess.DEVNULL) as other:
        try:
            eventually(lambda: broker.call("GET", "/ebbline/v1/storage")["freeBytes"] < 4 * MIB, 60)
            yield
        finally:
            other.kill()
    path.unlink()
