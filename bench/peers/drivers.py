"""The clients that put a workload on a server. Each returns the same figures."""

import dataclasses
import json
import os
import subprocess
from typing import Any, Protocol

from servers import RELEASE, Server, java
from workloads import Workload

Figures = dict[str, Any]
WARM_UP_SECONDS = 1
TOOL_MESSAGES = 800_000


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

    def run(self, workload: Workload, seconds: float) -> Figures:
        common = [f"--bootstrap-server={self.server.site.address}", "--topic=tools"]
        subprocess.run(self.tool("TopicCommand", "--create", *common), check=True, capture_output=True)
        common.append(f"--num-records={TOOL_MESSAGES}")
        settings = ["acks=all", "linger.ms=1", "batch.size=147456", "send.buffer.bytes=-1"]
        produce = ["--throughput=-1", f"--warmup-records={TOOL_MESSAGES // 2}", f"--record-size={workload.size}"]
        quiet: dict[str, Any] = {"stderr": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        cpu = self.server.cpu_seconds()
        with subprocess.Popen(self.tool("ConsumerPerformance", *common, "--timeout=60000"), **quiet) as consumer:
            command = self.tool("ProducerPerformance", *common, *produce, "--command-property", *settings)
            report = subprocess.run(command, check=True, **quiet).stdout
            consumed = consumer.communicate()[0].splitlines()[-1].split(", ")[4]
        if int(consumed) < TOOL_MESSAGES:
            raise RuntimeError(f"{consumed} of {TOOL_MESSAGES} messages were consumed")
        # The last line is the producer's steady state.
        rate = float(report.splitlines()[-1].split("records sent, ")[1].split()[0])
        results = figures(self.server, workload, TOOL_MESSAGES, TOOL_MESSAGES / rate, cpu)
        subprocess.run(self.tool("TopicCommand", "--delete", *common[:2]), check=True, capture_output=True)
        return results

    @staticmethod
    def tool(name: str, *arguments: str) -> list[str]:
        return java("kafka", f"org.apache.kafka.tools.{name}", *arguments)

    def close(self) -> None:
        os.sync()
