"""A backup of a running broker, and the broker that is restored from it."""

import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import raw_client as wire
from harness import BINARY, eventually, receive, texts
from letterbox import HOUR_MS, Box, now_ms, payloads
from letterbox import TOPICS as OWN_TOPICS
from raw_client import RawClient
from traffic import (
    KIB,
    NAMESPACE,
    TOPICS,
    backlog,
    create_subscription,
    exactly,
    flip_byte,
    numbered,
    numbers,
    place,
    publish,
    set_retention,
    subscribe,
)


def replace_with(broker, backup):
    """Loses the broker's disk, and starts it on what the backup holds."""
    broker.kill()
    broker.drop_clients()
    shutil.rmtree(broker.data_dir)
    broker.cli("restore", backup, broker.data_dir)
    broker.cli("dump", broker.data_dir, "--verify")
    broker.start()


def failure(broker, *command):
    result = broker.cli(*command, check=False)
    assert result.returncode == 1, result
    [line] = result.stderr.splitlines()
    return line


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def backup(broker, tmp_path):
    """A backup of several frames, alone in its directory."""
    create_subscription(broker, "t")
    publish(broker.client(), "t", numbered(range(30), 100 * KIB))
    (tmp_path / "backups").mkdir()
    broker.cli("backup", tmp_path / "backups/good")
    return tmp_path / "backups/good"


def test_a_backup_under_load_holds_all_that_was_confirmed_before_it_began(broker, tmp_path):
    producer, consumer, stop = RawClient(broker), RawClient(broker), threading.Event()
    consumer.subscribe("t")
    producer.create_producer("t")
    confirmed, acknowledging, acknowledged = [], set(), set()

    def load():
        while not stop.is_set():
            for payload in numbered(range(len(confirmed), len(confirmed) + 20), 8 * KIB):
                producer.send(wire.entry(payload), None)
            confirmed.extend([wire.place_in(producer.expect(wire.SEND_RECEIPT)[3]) for _ in range(20)])
            chosen = consumer.receive(20)[::2]
            acknowledging.update(chosen)
            consumer.acknowledge(chosen)
            acknowledged.update(chosen)

    with ThreadPoolExecutor() as threads:
        running = threads.submit(load)
        try:
            eventually(lambda: len(confirmed) > 1000 or running.done())
            sent_before, acknowledged_before = set(confirmed), set(acknowledged)
            broker.cli("backup", tmp_path / "backup")
            count = len(confirmed)
            eventually(lambda: len(confirmed) > count + 20 or running.done())
        finally:
            stop.set()
        running.result()
    replace_with(broker, tmp_path / "backup")

    client = broker.client()
    left = exactly(subscribe(client, "t"), backlog(broker, "t"))
    places = [place(message.message_id()) for message in left]
    assert places == sorted(set(places)) == [confirmed[number] for number in numbers(left)]
    assert [message.data() for message in left] == list(numbered(numbers(left), 8 * KIB))
    assert sent_before - acknowledging <= set(places)
    assert acknowledged_before and not acknowledged_before & set(places)
    assert publish(client, "t", [b"new"])[0] > confirmed[-1], "an id from after the backup was given out again"


def test_policies_grants_schedules_and_dead_letters_come_back(broker, tmp_path):
    set_retention(broker, 100, 60)
    broker.call("POST", f"{NAMESPACE}/permissions/app", ["consume"])
    broker.call("PUT", f"{TOPICS}/wide/partitions", 3)
    broker.call("POST", "/admin/v2/schemas/public/default/wide/schema", {"type": "STRING", "schema": ""})
    box, later = Box(broker, maxRedeliverCount=0), Box(broker, "later")
    box.bury("a", "b")
    for key in ["kept", "cancelled"]:
        later.send(key, partition_key=key, deliver_at=now_ms() + HOUR_MS)
    broker.call("DELETE", f"{OWN_TOPICS}/later/scheduled?key=cancelled")
    paths = [NAMESPACE, f"{NAMESPACE}/permissions", TOPICS, f"{TOPICS}/wide/partitions"]
    paths += ["/admin/v2/schemas/public/default/wide/schema", f"{OWN_TOPICS}/later/scheduled"]
    paths += [f"{box.path}/dead-letter-policy", f"{box.path}/dead-letters"]
    before = [broker.call("GET", path) for path in paths]
    broker.cli("backup", tmp_path / "backup")
    replace_with(broker, tmp_path / "backup")

    assert [broker.call("GET", path) for path in paths] == before
    assert payloads(box.page()["messages"]) == ["a", "b"] and box.replay() == 2
    assert texts(receive(box.subscribe(), 2)) == ["a", "b"]
    broker.call("PUT", f"{OWN_TOPICS}/later/scheduled?all=true", {"deliverAt": now_ms()})
    assert texts(exactly(later.subscribe(), 1)) == ["kept"]


def test_a_backup_and_what_is_restored_from_it_are_private(broker, backup):
    restored = backup.parent / "restored"
    broker.cli("restore", backup, restored)
    assert [path for path in [backup, restored, *restored.iterdir()] if path.stat().st_mode & 0o077] == []


def test_a_cut_or_damaged_backup_is_refused_and_leaves_nothing_to_start_on(broker, backup):
    whole, bad, target = backup.read_bytes(), backup.with_name("bad"), backup.with_name("restored")

    def refused():
        line = failure(broker, "restore", bad, target)
        assert str(bad) in line and list(target.glob("*")) == []
        return line

    assert "cannot read" in refused()
    for length in [0, 100, 4096, len(whole) // 2, len(whole) - 4096, len(whole) - 1]:
        bad.write_bytes(whole[:length])
        assert "cut short" in refused(), length
    for offset in [0, 20, 4096 + 10, len(whole) // 2, len(whole) - 4096 + 10]:
        bad.write_bytes(whole)
        flip_byte(bad, offset)
        assert "offset" in refused(), offset
    broker.cli("restore", backup, target)


def test_nothing_that_exists_is_overwritten(broker, backup):
    before = contents(backup.parent)
    assert "exists already" in failure(broker, "backup", backup)
    for target in [backup.parent, backup, broker.data_dir]:
        assert f"{target} is not empty" in failure(broker, "restore", backup, target)
    assert contents(backup.parent) == before
    assert numbers(exactly(subscribe(broker.client(), "t"), 30)) == [*range(30)]


def test_dump_knows_a_backup_when_it_sees_one(broker, backup):
    assert "this is a backup" in failure(broker, "dump", backup)


def test_a_backup_that_fails_leaves_no_file(broker, backup):
    assert "cannot write in" in failure(broker, "backup", backup.parent / "missing/new")
    [segment] = [path for path in broker.data_dir.iterdir() if b"15".ljust(KIB) in path.read_bytes()]
    flip_byte(segment, segment.read_bytes().index(b"15".ljust(KIB)))
    assert "broke off" in failure(broker, "backup", backup.with_name("new"))
    assert "a backup failed" in broker.log and segment.name in broker.log
    assert list(backup.parent.iterdir()) == [backup]


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_an_interrupted_backup_leaves_no_file(tmp_path, interruption):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        process = subprocess.Popen([BINARY, "backup", tmp_path / "backup", "--admin-url", url])
        with silent.accept()[0]:
            assert len(list(tmp_path.iterdir())) == 1
            process.send_signal(interruption)
            assert process.wait(15) == 128 + interruption
    assert list(tmp_path.iterdir()) == []


def test_a_backup_streams_through_a_pipe_and_its_time_outlasts_a_crash(broker, start_broker, tmp_path):
    def last_backup():
        return int(broker.call("GET", "/metrics").split(b"\nebbline_last_backup_timestamp_seconds")[1].split()[1])

    broker.cli("admin", "subscriptions", "create", "t", "s")
    broker.cli("produce", "t", "-m", "x" * 1000, "-n", 3000)
    assert last_backup() == 0
    began, copy = int(time.time()), start_broker()
    copy.kill()
    shutil.rmtree(copy.data_dir)
    pipes = f"set -o pipefail; ebbline backup - | tee whole | ebbline restore - {copy.data_dir}"
    subprocess.run(["bash", "-c", pipes], env=broker.environment, cwd=tmp_path, check=True)
    copy.start()
    assert copy.stats("t")["subscriptions"]["s"]["msgBacklog"] == 3000
    eventually(lambda: last_backup() >= began)
    broker.call("PUT", "/admin/v2/namespaces/public/waits-for-the-disk")
    broker.crash()
    assert last_backup() >= began

    for broken in ["head -c -10 whole | ebbline restore - cut", "ebbline backup - >/dev/full"]:
        assert subprocess.run(["bash", "-c", broken], env=broker.environment, cwd=tmp_path).returncode == 1
    assert list((tmp_path / "cut").iterdir()) == []
