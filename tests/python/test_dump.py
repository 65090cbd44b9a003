"""`ebbline dump`, on a stopped broker's files and beside a running one."""

import base64
import hashlib
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pulsar
import pytest
from raw_client import RawClient
from traffic import KIB, dump, flip_byte, numbered, publish


@pytest.fixture
def ledger(broker, client):
    """Kills a broker whose topic `t` has one ledger, with holes in the cursor, and gives the ledger's id."""
    consumer = RawClient(broker)
    consumer.subscribe("t")
    places = publish(client, "t", numbered(range(6)))
    client.create_producer("t").send(b"find me", partition_key="key", properties={"colour": "red"})
    publish(client, "t", [b"zipped", b"\xff\x1b[2J"], 2, compression_type=pulsar.CompressionType.ZSTD)
    consumer.acknowledge([places[0], places[3], places[5]])
    broker.kill()
    broker.drop_clients()
    return places[0][0]


def segment_with(broker, content):
    return next(path for path in broker.data_dir.iterdir() if content in path.read_bytes())


def test_a_directory_shows_topics_ledgers_segments_and_cursors_with_their_holes(broker, ledger):
    report = dump(broker)
    [topic] = report["topics"]
    [cursor] = topic["cursors"]
    assert (topic["name"], topic["ledgers"]) == ("persistent://public/default/t", [ledger])
    assert (cursor["markDelete"], cursor["holes"]) == (f"{ledger}:0", [f"{ledger}:1-2", f"{ledger}:4"])
    assert report["liveBytes"] == sum(segment["liveBytes"] for segment in report["segments"]) > topic["liveBytes"] > 0
    text = broker.cli("dump", broker.data_dir).stdout
    assert all(part in text for part in [topic["name"], f"{ledger}:1-2", report["segments"][0]["file"]])


def test_a_ledgers_entries_are_decoded(broker, ledger):
    plain, zipped, binary = dump(broker, "--ledger", ledger)["entries"][-3:]
    assert (plain["key"], plain["properties"], plain["payload"]) == ("key", {"colour": "red"}, "find me")
    assert plain["publishTime"] / 1000 == pytest.approx(time.time(), abs=120)
    assert (zipped["id"], zipped["payload"]) == (f"{ledger}:7:0", "zipped")
    assert base64.b64decode(binary["payloadBase64"]) == b"\xff\x1b[2J"
    text = broker.cli("dump", broker.data_dir, "--topic", "t").stdout
    assert "find me" in text and "zipped" in text and "\x1b" not in text


def test_one_file_is_read_in_its_directory_or_alone(broker, ledger, tmp_path):
    segment = segment_with(broker, b"find me")
    for path in [segment, shutil.copy(segment, tmp_path)]:
        assert "find me" in [entry["payload"] for entry in dump(broker, "--verify", path=path)["entries"]]


def test_it_changes_nothing(broker, ledger):
    def fingerprints():
        return {path: hashlib.sha1(path.read_bytes()).digest() for path in broker.data_dir.iterdir()}

    before = fingerprints()
    dump(broker, "--verify")
    assert fingerprints() == before


def test_verify_names_the_file_and_the_offset_of_a_flipped_bit(broker, ledger):
    segment = segment_with(broker, b"find me")
    offset = segment.read_bytes().index(b"find me")
    flip_byte(segment, offset)
    for path in [broker.data_dir, segment]:
        result = broker.cli("dump", path, "--verify", check=False)
        assert result.returncode != 0
        assert 0 <= offset - int(re.search(rf"{segment.name} at offset (\d+)", result.stderr)[1]) < 8 * KIB


def test_what_is_not_a_brokers_data_is_named_in_one_line(broker, tmp_path):
    (tmp_path / "notes.txt").write_text("not a segment" * 1000)
    for path in [tmp_path / "missing", tmp_path, tmp_path / "notes.txt"]:
        result = broker.cli("dump", path, "--verify", check=False)
        [line] = result.stderr.splitlines()
        assert result.returncode != 0 and path.name in line


def test_beside_a_busy_broker_it_finds_no_damage(broker, client):
    def churn():
        consumer = RawClient(broker)
        consumer.subscribe("t")
        for _ in range(30):
            places = publish(client, "t", numbered(range(200), 100 * KIB))
            consumer.acknowledge(places[1:])

    with ThreadPoolExecutor() as threads:
        churning = threads.submit(churn)
        while True:
            assert dump(broker, "--verify")["damage"] == []
            if churning.done():
                break
    churning.result()
