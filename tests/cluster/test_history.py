"""Faults of real processes, under a real client whose whole history is then checked."""

import collections
import contextlib
import random
import shutil
import signal
import threading
import time

import pytest
from harness import drain, eventually
from letterbox import SHARED
from nodes import name_of
from raw_client import LOOKUP, LOOKUP_RESPONSE, RawClient
from scenarios import NAMESPACE, TOPICS, position

TOPIC_COUNT = 6


def is_acknowledged(place):
    return place[1] % 2 == 0


def connect_for(cluster, topic):
    with contextlib.closing(RawClient(random.choice(cluster.nodes))) as raw:
        raw.write(LOOKUP, {1: topic, 2: 1})
        url = raw.expect(LOOKUP_RESPONSE).get(1, b"").decode()
    owners = [node for node in cluster.nodes if node.url == url]
    assert owners
    raw = RawClient(owners[0])
    raw.socket.settimeout(2)
    return raw


class History:
    """Producers that never stop, and consumers that acknowledge every other message."""

    def __init__(self, cluster):
        self.cluster, self.client = cluster, cluster.client_of_all()
        self.topics = [f"t-partition-{index}" for index in range(TOPIC_COUNT)]
        self.receipts = collections.defaultdict(list)
        self.confirmed = collections.defaultdict(set)
        self.failures, self.is_over = [], False
        cluster.call("POST", f"{NAMESPACE}/deduplication", True)
        cluster.call("PUT", f"{TOPICS}/t/partitions", TOPIC_COUNT)
        for subscription in ("all", "some"):
            cluster.call("PUT", f"{TOPICS}/t/subscription/{subscription}", {})
        jobs = [(job, topic) for topic in self.topics for job in (self.produce, self.acknowledge)]
        self.threads = [threading.Thread(target=self.run, args=job, daemon=True) for job in jobs]
        for thread in self.threads:
            thread.start()
        self.progress()

    def run(self, job, topic):
        try:
            job(topic)
        except Exception as failure:
            self.failures.append((topic, repr(failure)))

    def produce(self, topic):
        producer = self.client.create_producer(topic, producer_name="p", send_timeout_millis=0)
        while not self.is_over:
            self.receipts[topic].append(position(producer.send(str(len(self.receipts[topic])).encode())))

    def acknowledge(self, topic):
        """On a bare socket, since Apache's client cannot ask for the receipt of an acknowledgement."""
        while not self.is_over:
            # Any failure means only that nothing was confirmed.
            with (
                contextlib.suppress(OSError, AssertionError),
                contextlib.closing(connect_for(self.cluster, topic)) as raw,
            ):
                raw.subscribe(topic, "some")
                while not self.is_over:
                    place = raw.receive(1)[0]
                    if place in self.confirmed[topic]:
                        self.failures.append(f"{place} of {topic} came again")
                    if is_acknowledged(place):
                        raw.acknowledge([place])
                        self.confirmed[topic].add(place)
            time.sleep(0.2)

    def progress(self):
        """Waits until every topic has had new receipts and confirmations."""
        for record in (self.receipts, self.confirmed):
            before = {topic: len(record[topic]) for topic in self.topics}

            def has_grown(record=record, before=before):
                assert not self.failures
                return all(len(record[topic]) > count + 1 for topic, count in before.items())

            eventually(has_grown, 60)

    def check(self):
        self.is_over = True
        for thread in self.threads:
            thread.join(60)
        assert not self.failures and not any(thread.is_alive() for thread in self.threads)
        for topic, receipts in self.receipts.items():
            consumer = self.client.subscribe(topic, "all")
            stored = [consumer.receive(15_000) for _ in receipts] + drain(consumer, 100)
            assert [int(message.data()) for message in stored] == [*range(len(receipts))]
            # The receipt of a send that deduplication has recognised has no id.
            assert all(id in (position(it.message_id()), (-1, -1)) for id, it in zip(receipts, stored, strict=True))
            left = {position(it.message_id()) for it in drain(self.client.subscribe(topic, "some", SHARED), 500)}
            assert not left & self.confirmed[topic]
            assert left >= {id for id in receipts if id != (-1, -1) and not is_acknowledged(id)}


def kill_with_its_disk(cluster, node, history):
    node.kill()
    shutil.rmtree(node.data_dir)
    history.progress()
    node.start()


def pause_past_its_lease(cluster, node, history):
    node.process.send_signal(signal.SIGSTOP)
    other = next(other for other in cluster.nodes if other is not node)
    eventually(lambda: all(each["node"] not in (None, name_of(node)) for each in cluster.status(other)["shards"]), 30)
    node.process.send_signal(signal.SIGCONT)


def restart(cluster, node, history):
    assert node.stop() == 0
    node.start()


@pytest.mark.timeout(300)
@pytest.mark.parametrize("fault", [kill_with_its_disk, pause_past_its_lease, restart])
def test_a_fault_of_each_node_in_turn(cluster, fault):
    history = History(cluster)
    for node in cluster.nodes:
        fault(cluster, node, history)
        cluster.settle()
        history.progress()
    history.check()


def test_messages_flow_without_etcd_and_nothing_moves(cluster, etcd):
    history, shards = History(cluster), cluster.shards()
    # The node that has made the last change gives its turn back a little later.
    time.sleep(1)
    requests, began = etcd.requests(), time.monotonic()
    for _ in range(3):
        history.progress()
    # Each node asks once a second whether its watch is up to date.
    assert etcd.requests() - requests <= 3 * (time.monotonic() - began + 1)
    etcd.kill()
    eventually(lambda: not any(cluster.status(node)["etcdAnswers"] for node in cluster.nodes))
    history.progress()
    status, refusal = cluster.request("PUT", f"{TOPICS}/new")
    assert status == 503 and "etcd" in refusal["reason"]
    assert cluster.owner("t-partition-0").stats("t-partition-1")["msgInCounter"] > 0
    etcd.start()
    cluster.settle()
    assert cluster.shards() == shards
    cluster.call("PUT", f"{TOPICS}/new")
    history.check()


def test_the_bucket_is_away_and_then_everything_dies_at_once(cluster, etcd, minio):
    history = History(cluster)
    minio.kill()
    time.sleep(3)
    minio.start()
    history.progress()
    for each in (*cluster.nodes, etcd, minio):
        each.kill()
    for node in cluster.nodes:
        shutil.rmtree(node.data_dir)
    for each in (minio, etcd, cluster):
        each.start()
    history.progress()
    history.check()
