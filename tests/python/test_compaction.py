"""What compaction must not take for a key's latest message."""

import pulsar
import pytest
import raw_client as wire
from harness import drain, eventually, texts
from letterbox import HOUR_MS, now_ms
from letterbox import TOPICS as OWN_TOPICS
from raw_client import RawClient
from traffic import TOPICS, set_retention


def compact(broker):
    broker.call("PUT", f"{TOPICS}/t/compaction")
    eventually(lambda: broker.call("GET", f"{TOPICS}/t/compaction")["status"] == "SUCCESS")


def read_compacted(client):
    earliest = pulsar.InitialPosition.Earliest
    return texts(drain(client.subscribe("t", "s", is_read_compacted=True, initial_position=earliest)))


@pytest.mark.parametrize("newest", [b"new", b""], ids=["a value", "a deletion"])
def test_a_message_that_is_not_due_supersedes_nothing(broker, client, newest):
    set_retention(broker, -1, -1)
    producer = client.create_producer("t")
    producer.send(b"old", partition_key="k")
    producer.send(newest, partition_key="k", deliver_at=now_ms() + HOUR_MS)
    compact(broker)
    assert broker.call("DELETE", f"{OWN_TOPICS}/t/scheduled?all=true")["cancelled"] == 1
    assert read_compacted(client) == ["old"]


def test_neither_does_a_message_that_lacks_its_last_chunk(broker, client):
    set_retention(broker, -1, -1)
    producer = RawClient(broker)
    producer.create_producer("t")
    producer.send(wire.entry(b"old", {6: "k"}))
    producer.send(wire.entry(b"half", {6: "k", 26: "uuid", 27: 2, 28: 8, 29: 0}))
    compact(broker)
    assert read_compacted(client) == ["old"]


@pytest.mark.parametrize("keeps", [False, True])
def test_messages_without_a_key_are_kept_if_the_broker_says_so(start_broker, tmp_path, keeps):
    (tmp_path / "broker.conf").write_text(f"topicCompactionRetainNullKey={keeps}")
    broker = start_broker("--config", tmp_path / "broker.conf")
    set_retention(broker, -1, -1)
    broker.cli("produce", "t", "-m", "keyless")
    compact(broker)
    assert read_compacted(broker.client()) == ["keyless"] * keeps
