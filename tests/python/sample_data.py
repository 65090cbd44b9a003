"""Writes a sample of the current format: `sample_data.py tests/data/format-N.tar.xz`.

The archive holds a data directory as a crash left it, with every kind of file and record, and a backup of it.
One named `bucket-N.tar.xz` holds such a directory and the objects of its bucket, and needs `minio` on the PATH.
One named `cluster-N.tar.xz` holds the objects of a cluster's bucket and its keys in etcd, and needs `etcd` too.
A sample that has been released is never written again.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pulsar
from harness import Broker, eventually, receive
from letterbox import TOPICS as OWN
from letterbox import Box, nack
from nodes import Cluster
from raw_client import RawClient, serving
from raw_transactions import Transaction
from services import Etcd, Minio
from traffic import KIB, NAMESPACE, TOPICS, consume, create_subscription, numbered, publish, set_retention, subscribe

YEAR_2200_MS = 7_258_118_400_000
BULK_BYTES = 256 * KIB
CHUNKED = bytes(6 << 20)
MOVED = "public/moved/t"


def keeps_bulk(number):
    """One stretch, beside which a hole is punched, and scattered survivors, which move to a cold segment."""
    return number < 64 or number % 150 == 0


def write_bulk(broker, client):
    create_subscription(broker, "bulk")
    publish(client, "bulk", numbered(range(700), BULK_BYTES))
    consumer = subscribe(client, "bulk")
    consume(consumer, 700, lambda number: not keeps_bulk(number))
    consumer.close()
    eventually(lambda: [*broker.data_dir.rglob("*.cold")])
    if "--object-store" not in broker.flags:
        eventually(lambda: any(path.stat().st_blocks < 48_000 for path in broker.data_dir.glob("*.seg")))


def write_catalogue(broker, client):
    broker.call("PUT", "/admin/v2/tenants/acme", {"adminRoles": ["boss"]})
    broker.call("PUT", "/admin/v2/namespaces/acme/apps")
    broker.call("POST", "/admin/v2/namespaces/acme/apps/permissions/app", ["produce"])
    broker.call("POST", "/admin/v2/namespaces/acme/apps/messageTTL", 3600)
    broker.call("POST", f"{NAMESPACE}/backlogQuota", {"limitSize": 1 << 40, "policy": "producer_exception"})
    broker.call("PUT", f"{TOPICS}/parts/partitions", 3)
    broker.call("PUT", f"{TOPICS}/typed", {"team": "blue"})
    create_subscription(broker, "typed")
    client.create_producer("typed", schema=pulsar.schema.StringSchema()).send("text")
    broker.call("POST", f"{TOPICS}/typed/terminate")


def write_acknowledgements(broker, client):
    create_subscription(broker, "holes")
    publish(client, "holes", numbered(range(10)))
    publish(client, "holes", numbered(range(10, 20)), batch=10, compression_type=pulsar.CompressionType.LZ4)
    consumer = subscribe(client, "holes", batch_index_ack_enabled=True)
    consume(consumer, 20, lambda number: number % 3 != 1)
    consumer.close()


def write_failures(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.bury("replayed", "discarded", "held")
    box.set_policy(maxRedeliverCount=5)
    assert (box.replay(key="replayed"), box.discard(key="discarded")) == (1, 1)
    consumer = box.subscribe()
    nack(consumer, 2)
    receive(consumer, 1)
    consumer.close()


def write_schedule(broker, client):
    create_subscription(broker, "later")
    producer = client.create_producer("later")
    for key in ("kept", "moved", "cancelled"):
        producer.send(b"x", partition_key=key, deliver_at=YEAR_2200_MS, properties={"ebbline-ttl-ms": "1000"})
    broker.call("PUT", f"{OWN}/later/scheduled?key=moved", {"deliverAt": YEAR_2200_MS - 1})
    broker.call("DELETE", f"{OWN}/later/scheduled?key=cancelled")


def write_table(broker, client):
    broker.call("PUT", f"{TOPICS}/table")
    set_retention(broker, -1, -1, f"{TOPICS}/table")
    broker.call("POST", f"{TOPICS}/table/deduplicationEnabled", True)
    producer = client.create_producer("table", producer_name="writer")
    for key, value in ("a1", "b2", "a3"):
        producer.send(value.encode(), partition_key=key)
    broker.call("PUT", f"{TOPICS}/table/compaction")
    eventually(lambda: broker.call("GET", f"{TOPICS}/table/compaction")["status"] == "SUCCESS")


def write_limits(broker):
    broker.call("POST", f"{NAMESPACE}/publishRate", {"publishThrottlingRateInMsg": 1_000_000})
    broker.call("POST", f"{TOPICS}/table/permissions/reader", ["consume"])
    broker.call("POST", "/admin/v2/namespaces/acme/apps/permissions/subscription/audit", ["app"])


def write_migration(broker):
    with tempfile.TemporaryDirectory() as directory:
        source = Broker(Path(directory))
        try:
            source.call("PUT", "/admin/v2/namespaces/public/moved")
            source.call("PUT", "/admin/v2/persistent/public/moved/t/subscription/s")
            publish(source.client(), MOVED, numbered(range(4)))
            with contextlib.closing(subscribe(source.client(), MOVED)) as consumer:
                consume(consumer, 4, lambda number: number == 1)
            broker.cli("migrate", "--from-url", source.url, "--from-admin-url", source.admin_url, "public/moved")
        finally:
            source.drop_clients()
            source.kill()


def write_transactions(broker, client):
    """One is committed. Another stays open, with a send, an acknowledgement, and a plain message behind it."""
    create_subscription(broker, "ledger")
    raw = RawClient(serving(broker, "ledger"))
    raw.create_producer("ledger")
    committed, left_open = Transaction(raw), Transaction(raw, seconds=30 * 86400)
    for transaction in (committed, left_open):
        assert transaction.add_topic("ledger") is None
    committed.send("committed")
    assert committed.commit() is None
    raw.subscribe("ledger")
    places = raw.receive(1)
    assert left_open.add_subscription("ledger") is None and left_open.acknowledge(places) is None
    left_open.send("never committed")
    publish(client, "ledger", [b"behind"])


def write(broker, backup=None):
    try:
        client = broker.client()
        write_bulk(broker, client)
        write_catalogue(broker, client)
        write_acknowledgements(broker, client)
        write_failures(broker)
        # What came before is now behind an index, and what follows is in the unsealed tail.
        broker.crash()
        client = broker.client()
        write_schedule(broker, client)
        write_table(broker, client)
        write_limits(broker)
        write_migration(broker)
        write_transactions(broker, client)
        create_subscription(broker, "chunked")
        client.create_producer("chunked", chunking_enabled=True).send(CHUNKED)
        time.sleep(1)
        if backup:
            broker.cli("backup", backup)
            # The record of that backup.
            time.sleep(1)
    finally:
        broker.kill()
        broker.drop_clients()


def write_directory(directory):
    write(Broker(directory), directory / "backup")
    return ["data", "backup"]


@contextlib.contextmanager
def saving_bucket(directory):
    minio = Minio(directory / "minio")
    os.environ.update(minio.variables)
    try:
        yield
        for name in minio.names("bucket"):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(minio.request("GET", f"data/{name}"))
    finally:
        minio.kill()


def write_bucket(directory):
    with saving_bucket(directory):
        write(Broker(directory, "--object-store", "s3://data/bucket", "--durability", "bucket"))
    return ["data", "bucket"]


def write_cluster(directory):
    etcd = Etcd(directory / "etcd")
    try:
        with saving_bucket(directory):
            write(Cluster(directory / "nodes", etcd, "bucket"))
        eventually(lambda: not etcd.control("get", "--prefix", "bucket/state/nodes/"))
        (directory / "etcd.json").write_text(etcd.control("get", "--prefix", "", "--write-out", "json"))
    finally:
        etcd.kill()
    return ["etcd.json", "bucket"]


if __name__ == "__main__":
    writers = {"format": write_directory, "bucket": write_bucket, "cluster": write_cluster}
    with tempfile.TemporaryDirectory() as scratch:
        names = writers[Path(sys.argv[1]).name.split("-")[0]](Path(scratch))
        with open(sys.argv[1], "xb") as archive:
            tar = ["tar", "--create", "--xz", "--sparse", "--owner=0", "--group=0", "-C", scratch, *names]
            subprocess.run(tar, stdout=archive, check=True)
