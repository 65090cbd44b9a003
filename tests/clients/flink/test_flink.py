"""Flink's exactly-once sink through the broker's `kill -9`. It needs Java and Maven."""

import subprocess
import time

import pytest
from harness import ROOT, drain, eventually, receive, texts
from traffic import NAMESPACE, TOPICS, subscribe

COUNT = 30_000
BUILT = ROOT / "target/clients/flink"


@pytest.mark.timeout(900)
def test_each_number_arrives_once(broker, tmp_path):
    build = ["mvn", "--batch-mode", "--quiet", "compile", "dependency:copy-dependencies"]
    subprocess.run(build, cwd=ROOT / "tests/clients/flink", check=True)
    broker.call("PUT", f"{TOPICS}/numbers/partitions", 2)
    broker.call("PUT", f"{TOPICS}/numbers/subscription/s")
    # The client sends again what had no receipt, within the same transaction.
    broker.call("POST", f"{NAMESPACE}/deduplication", True)

    def committed():
        return broker.call("GET", f"{TOPICS}/numbers/partitioned-stats")["committedTxnCount"]

    opened = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in ["java.util", "java.lang", "sun.net"]]
    command = ["java", *opened, "-cp", f"{BUILT}/classes:{BUILT}/dependency/*", "ebbline.Numbers"]
    log = tmp_path / "flink.log"
    with log.open("w") as output:
        job = subprocess.Popen([*command, broker.url, "numbers", str(COUNT)], stdout=output, stderr=output)
    try:
        for outage in [0, 6]:
            eventually(lambda: committed() >= 8, 120)
            assert job.poll() is None
            broker.kill()
            time.sleep(outage)
            broker.start()
        assert job.wait(300) == 0, log.read_text()[-5000:]
    finally:
        job.kill()
    assert "Restoring job" in log.read_text()
    consumer = subscribe(broker.client(), "numbers")
    assert sorted(map(int, texts(receive(consumer, COUNT, 60) + drain(consumer)))) == list(range(COUNT))
