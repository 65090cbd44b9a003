"""A message that kills its consumer is found and dead-lettered; its neighbours and healthy consumers are spared."""

import subprocess
import sys

import pulsar
import pytest
from harness import eventually, receive
from letterbox import ADMIN, Box, counts, payloads, restart

DIED = 9
WORKER = f"""
import os, sys, pulsar
client = pulsar.Client(sys.argv[1], logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
kind = getattr(pulsar.ConsumerType, sys.argv[2])
consumer = client.subscribe("orders", "billing", kind, receiver_queue_size=1000, batch_index_ack_enabled=True)
while True:
    message = consumer.receive()
    if message.data() == b"poison":
        os._exit({DIED})
    print(message.data().decode(), flush=True)
    consumer.acknowledge(message)
"""


def send_all(box, work):
    producer = box.producer()
    for payload in work:
        producer.send_async(payload.encode(), None, partition_key=payload)
    producer.flush()


def work_until_done(box, kind):
    """Restarts a worker process whenever it dies, until the backlog is empty. Returns what it has handled."""
    handled = set()
    for _ in range(30):
        with subprocess.Popen([sys.executable, "-c", WORKER, box.broker.url, kind], stdout=subprocess.PIPE) as worker:
            try:
                eventually(lambda: worker.poll() is not None or box.stats["msgBacklog"] == 0, 60)
            finally:
                worker.kill()
            handled.update(worker.stdout.read().decode().split())
        if worker.returncode != DIED:
            return handled
    pytest.fail(f"the worker keeps dying: {box.stats}")


def drop(box):
    """Ends the clients' connections with no close."""
    box.broker.drop_clients()
    box.await_stat("consumers", [])


@pytest.mark.parametrize(
    ("kind", "places"), [("Shared", [250]), ("Exclusive", [0]), ("KeyShared", [499]), ("Failover", [100, 101])]
)
def test_only_the_message_that_kills_the_process_is_dead_lettered(broker, kind, places):
    box = Box(broker, maxRedeliverCount=1)
    work = ["poison" if n in places else str(n) for n in range(500)]
    send_all(box, work)
    assert work_until_done(box, kind) == set(work) - {"poison"}
    letters = box.await_letters(len(places))
    assert set(payloads(letters)) == {"poison"}
    assert {letter["reason"] for letter in letters} == {"consumer-crash"}


def test_the_rest_of_a_partly_acknowledged_batch_is_spared(broker):
    box = Box(broker, maxRedeliverCount=1)
    box.send_batch(["0", "poison", "2", "3"])
    consumer = box.subscribe(batch_index_ack_enabled=True)
    consumer.acknowledge(receive(consumer, 1)[0])
    box.await_stat("msgBacklog", 3)
    consumer.close()
    assert work_until_done(box, "Shared") == {"2", "3"}
    assert payloads(box.await_letters(1)) == ["poison"]


def test_a_refused_send_on_the_same_connection_is_not_the_fault_of_a_held_message(broker):
    box = Box(broker, maxRedeliverCount=0)
    box.send("innocent")
    receive(box.subscribe(), 1)
    Box(broker, "other")
    producer, results = box.client.create_producer("other"), []
    broker.call("POST", f"{ADMIN}/other/backlogQuota", {"limitSize": 1, "policy": "producer_exception"})
    producer.send(b"fills it")
    producer.send_async(b"refused", lambda result, _: results.append(result))
    assert eventually(lambda: results) != [pulsar.Result.Ok]
    assert (box.stats["deadLettersPending"], box.total) == (0, 0)


@pytest.mark.parametrize("in_groups", [False, True], ids=["one-by-one", "in-groups"])
def test_a_healthy_consumer_that_drops_once_gets_everything_uncharged(broker, in_groups):
    box = Box(broker, maxRedeliverCount=0)
    send_all(box, [str(n) for n in range(300)])
    receive(box.subscribe(), 300)
    drop(box)
    consumer, size = box.subscribe(), 300 if in_groups else 1
    for _ in range(300 // size):
        group = receive(consumer, size)
        assert set(counts(group)) == {0}
        for message in group:
            consumer.acknowledge(message)
    box.await_stat("msgBacklog", 0)
    assert box.total == 0


@pytest.mark.parametrize("event", ["close", "broker crash", "broker stop", "drop with no policy"])
def test_these_charge_nothing(broker, event):
    box = Box(broker) if event == "drop with no policy" else Box(broker, maxRedeliverCount=0)
    box.send("alone")
    consumer = box.subscribe()
    receive(consumer, 1)
    if event == "close":
        consumer.close()
    elif event == "broker crash":
        broker.crash()
    elif event == "broker stop":
        restart(broker)
    else:
        drop(box)
    assert counts(receive(box.subscribe(), 1)) == [0]
