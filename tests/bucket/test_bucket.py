"""The real binary with MinIO. `tests/run-bucket` runs these."""

import os
import re
import signal
import subprocess
import time

import pulsar
from harness import BINARY, drain, eventually, receive, texts
from services import SECRET

URL = "s3://data/broker"
TOPIC = "/admin/v2/persistent/public/default/t"


def storage(broker):
    return broker.call("GET", "/ebbline/v1/storage")


def refusal(directory, *flags, **variables):
    command = [BINARY, "serve", "--data-dir", directory, "--port", "0", "--http-port", "0", *flags]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1, result.stderr
    assert SECRET not in result.stderr
    return result.stderr


def publish(broker, count, payload=lambda number: str(number).encode()):
    broker.request("PUT", f"{TOPIC}/subscription/s", {})
    producer = broker.client().create_producer("t")
    return [str(producer.send(payload(number))) for number in range(count)]


def test_an_empty_directory_brings_back_messages_cursors_and_the_schedule(start_broker):
    flags = ("--object-store", URL, "--durability", "bucket")
    first = start_broker(*flags)
    ids = publish(first, 20)
    consumer = first.client().subscribe("t", "s", consumer_type=pulsar.ConsumerType.Shared)
    for message in receive(consumer, 20)[::2]:
        consumer.acknowledge(message)
    consumer.close()
    first.cli("produce", "later", "-m", "x", "--deliver-after", "1h")
    first.kill()

    second = start_broker(*flags)
    left = drain(second.client().subscribe("t", "s", consumer_type=pulsar.ConsumerType.Shared))
    assert [str(message.message_id()) for message in left] == ids[1::2]
    assert second.stats("later")["msgScheduled"] == 1
    assert publish(second, 1)[0] not in ids


def test_a_second_broker_fences_the_first(start_broker):
    flags = ("--object-store", URL, "--durability", "bucket")
    first = start_broker(*flags)
    publish(first, 3)
    first.process.send_signal(signal.SIGSTOP)
    second = start_broker(*flags)
    first.process.send_signal(signal.SIGCONT)
    assert first.process.wait(30) == 1 and "taken over" in first.log
    assert texts(drain(second.client().subscribe("t", "s"))) == ["0", "1", "2"]


def test_a_directory_moves_in_and_only_a_clean_stop_spares_the_take_over(start_broker, tmp_path):
    first = start_broker()
    publish(first, 3)
    first.flags += ("--object-store", URL)
    first.crash()
    eventually(lambda: storage(first)["unuploadedBytes"] == 0)
    assert first.call("GET", f"{TOPIC}/offload")["status"] == "SUCCESS"
    assert all(ledger["offloaded"] for ledger in first.call("GET", f"{TOPIC}/internalStats")["ledgers"])
    assert f"in {URL}" in first.cli("why").stdout
    assert "--take-over" in refusal(tmp_path / "empty", "--object-store", URL)
    assert first.stop() == 0
    assert "--object-store" in refusal(first.data_dir)
    assert "persistent://public/default/t" in first.cli("dump", URL, "--verify").stdout

    second = start_broker("--object-store", URL)
    assert texts(drain(second.client().subscribe("t", "s"))) == ["0", "1", "2"]


def test_a_backlog_outgrows_the_directory_and_the_bucket_is_given_back(start_broker):
    broker, payload = start_broker("--object-store", URL, "--local-size", "256M"), os.urandom(1 << 20)
    publish(broker, 400, lambda _: payload)
    assert broker.disk_bytes() <= 256 << 20
    eventually(lambda: storage(broker)["bucketBytes"] >= 400 << 20)
    broker.crash()
    consumer = broker.client().subscribe("t", "s", receiver_queue_size=20)
    for _ in range(400):
        message = consumer.receive(30_000)
        assert message.data() == payload
        consumer.acknowledge(message)
    eventually(lambda: storage(broker)["bucketBytes"] < 100 << 20, 60)
    assert storage(broker)["damage"] == []


def test_work_goes_on_while_the_bucket_is_away_and_an_idle_broker_writes_nothing(start_broker, minio):
    broker = start_broker("--object-store", URL)
    minio.kill()
    publish(broker, 3)
    eventually(lambda: storage(broker)["bucketTrouble"])
    assert broker.call("GET", f"{TOPIC}/offload")["status"] == "RUNNING"
    metrics = broker.call("GET", "/metrics").decode()
    assert re.search(r"^ebbline_bucket_failing\S* 1$", metrics, re.M)
    assert re.search(r"^ebbline_unuploaded_bytes\S* [1-9]", metrics, re.M)
    minio.start()
    eventually(lambda: storage(broker)["unuploadedBytes"] == 0, 30)
    time.sleep(2)
    written = storage(broker)["bucketRequests"]["put"]
    time.sleep(2)
    assert storage(broker)["bucketRequests"]["put"] == written


def test_each_mistake_gets_one_line(start_broker, tmp_path):
    directory, flags = tmp_path / "empty", ("--object-store", URL)
    assert "credentials" in refusal(directory, *flags, AWS_SECRET_ACCESS_KEY=f"{SECRET}-not")
    assert "AWS_ACCESS_KEY_ID" in refusal(directory, *flags, AWS_ACCESS_KEY_ID="tester\r")
    assert "AWS_ENDPOINT_URL" in refusal(directory, *flags, AWS_ENDPOINT_URL="127.0.0.1:1")
    assert "AWS_ALLOW_HTTP" in refusal(directory, *flags, AWS_ALLOW_HTTP="false")
    assert "does not exist" in refusal(directory, "--object-store", "s3://absent/broker")
    assert "no credentials" in refusal(directory, "--object-store", f"s3://tester:{SECRET}@data/broker")
    assert "needs --object-store" in refusal(directory, "--durability", "bucket")
    start_broker(*flags)
    other = start_broker()
    other.stop()
    assert "another broker's" in refusal(other.data_dir, *flags)


def test_a_lost_object_costs_its_messages_and_repair_gives_them_up(start_broker, minio):
    flags = ("--object-store", URL, "--durability", "bucket")
    first = start_broker(*flags)
    publish(first, 50, lambda number: f"<{number}>".encode().ljust(1 << 20))
    assert first.stop() == 0
    holder = next(name for name in minio.names("broker/log") if b"<7>" in minio.request("GET", f"data/{name}"))
    minio.request("DELETE", f"data/{holder}")

    second = start_broker(*flags)
    assert second.stop() == 0
    assert "missing" in second.cli("dump", URL, "--verify", check=False).stdout
    assert "--object-store" in second.cli("repair", second.data_dir, "-f", check=False).stderr
    second.cli("repair", second.data_dir, "--object-store", URL, "-f")
    second.start()
    left = receive(second.client().subscribe("t", "s"), 49)
    assert [text.strip() for text in texts(left)] == [f"<{number}>" for number in range(50) if number != 7]
    assert second.stats("t")["subscriptions"]["s"]["msgBacklog"] == 49
