"""The clients that put a workload on a server. Each returns the same figures."""

import dataclasses
import json
import os
import subprocess
import time
from typing import Any, Protocol

from servers import RELEASE, Server, java
from workloads import Workload

Figures = dict[str, Any]
WARM_UP_SECONDS = 1


class Driver(Protocol):
    def run(self, workload: Workload, seconds: float) -> Figures: ...

    def close(self) -> None: ...


def figures(server: Server, workload: Workload, messages: int, seconds: float, cpu_before: float) -> Figures:
    cpu, mib = server.cpu_seconds() - cpu_before, messages * workload.size / 2**20
    return {
        "mibPerSecond": mib / seconds,
        "messagesPerSecond": messages / seconds,
        "brokerCores": cpu / seconds,
        "brokerCpuSecondsPerGib": cpu / (mib / 1024),
        "brokerCpuSecondsPerMillionMessages": cpu / (messages / 1e6),
        "memoryMib": server.anonymous_mib(),
        "diskMib": server.disk_mib(),
    }


def bench(*arguments: object) -> Figures:
    command = [str(RELEASE / "ebbline-bench"), "--json", *map(str, arguments)]
    return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


class JavaDriver:
    """The system's own Java client, in one JVM that stays warm."""

    def __init__(self, server: Server, client: str) -> None:
        self.server, self.runs, self.log = server, 0, server.site.directory / "driver.log"
        command = java("driver", "ebbline.Driver", client, server.site.address)
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdin=-1, stdout=-1, stderr=log, text=True, bufsize=1)

    def say(self, line: str) -> None:
        print(line, file=self.process.stdin)

    def hear(self, start: str) -> str:
        for line in self.process.stdout or ():
            if line.startswith(start):
                return str(line)
        raise RuntimeError(f"the driver failed: {self.log.read_text()[-2000:]}")

    def run(self, workload: Workload, seconds: float) -> Figures:
        self.runs += 1
        order = {"name": f"run{self.runs}", "warmUp": WARM_UP_SECONDS, "seconds": seconds}
        self.say(json.dumps(dataclasses.asdict(workload) | order))
        self.hear("ready")
        if workload.backlog:
            self.server.leave_page_cache()
        cpu = self.server.cpu_seconds()
        self.say("go")
        seen = json.loads(self.hear("{"))
        results = figures(self.server, workload, seen["messages"], seen["seconds"], cpu)
        self.hear("closed")
        return results | ({"publishToConsumeUs": seen["publishToConsumeUs"]} if workload.rate else {})

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


@dataclasses.dataclass
class NativeDriver:
    """`ebbline-bench broker`, which costs far less CPU than a Java client."""

    server: Server

    def run(self, workload: Workload, seconds: float) -> Figures:
        site, names = self.server.site, ("batch", "topics", "subscriptions", "rate", "backlog")
        flags = [f"--{name}={value}" for name in names if (value := getattr(workload, name)) or name == "subscriptions"]
        target = [f"--dir={site.directory}", f"--url=pulsar://{site.address}", f"--pid={self.server.process.pid}"]
        results = bench("broker", *target, f"--message-size={workload.size}", f"--seconds={seconds}", *flags)
        return results | {"memoryMib": results["peakMemoryMib"], "diskMib": self.server.disk_mib()}

    def close(self) -> None:
        pass


@dataclasses.dataclass
class KafkaToolsDriver:
    """Kafka's own producer and consumer perf tools, side by side. They count messages, not seconds."""

    server: Server
    messages_per_second: float = 200_000
    runs: int = 0

    def run(self, workload: Workload, seconds: float) -> Figures:
        self.runs += 1
        # Longer than other runs, because each starts cold JVMs.
        count = int(self.messages_per_second * seconds * 2)
        common = [f"--bootstrap-server={self.server.site.address}", f"--topic=tools{self.runs}"]
        subprocess.run(self.tool("TopicCommand", "--create", *common), check=True, capture_output=True)
        common.append(f"--num-records={count}")
        settings = ["acks=all", "linger.ms=1", "batch.size=147456", "send.buffer.bytes=-1"]
        produce = ["--throughput=-1", f"--record-size={workload.size}", "--command-property", *settings]
        quiet: dict[str, Any] = {"stderr": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        cpu, start = self.server.cpu_seconds(), time.monotonic()
        with subprocess.Popen(self.tool("ConsumerPerformance", *common, "--timeout=60000"), **quiet) as consumer:
            report = subprocess.run(self.tool("ProducerPerformance", *common, *produce), check=True, **quiet).stdout
            consumed = consumer.communicate()[0].splitlines()[-1].split(", ")[4]
        if int(consumed) < count:
            raise RuntimeError(f"{consumed} of {count} messages were consumed in {time.monotonic() - start:.0f} s")
        self.messages_per_second = float(report.splitlines()[-1].split("records sent, ")[1].split()[0])
        return figures(self.server, workload, count, count / self.messages_per_second, cpu)

    @staticmethod
    def tool(name: str, *arguments: str) -> list[str]:
        return java("kafka", f"org.apache.kafka.tools.{name}", *arguments)

    def close(self) -> None:
        os.sync()
