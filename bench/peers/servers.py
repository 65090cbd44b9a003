"""Installing the peers, and running each server on loopback in a directory made for it."""

import base64
import os
import shutil
import socket
import subprocess
import time
import urllib.request
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from string import Template

HERE = Path(__file__).resolve().parent
RELEASE = HERE.parents[1] / "target/release"
INSTALLED = HERE.parents[1] / "target/peers"
NATS_SERVER = "github.com/nats-io/nats-server/v2@v2.15.3"
START_SECONDS = 180
# Pulsar and BookKeeper reach into these for direct memory, checksums and file descriptors.
OPENED = [f"java.base/{name}" for name in ("java.io", "java.nio", "java.util.zip", "jdk.internal.misc", "sun.net")]
JVM_FLAGS = [
    *"-Xmx2g -XX:MaxDirectMemorySize=4g -XX:+UseG1GC -Dio.netty.tryReflectionSetAccessible=true".split(),
    *(f"--add-opens={package}=ALL-UNNAMED" for package in OPENED),
]


def install_jars(profile: str) -> None:
    shutil.rmtree(INSTALLED / profile, ignore_errors=True)
    goals = ["compile"] * (profile == "driver") + ["dependency:copy-dependencies"]
    maven = ["mvn", "--batch-mode", "--quiet", f"-P{profile}", f"-DoutputDirectory={INSTALLED / profile}"]
    subprocess.run([*maven, *goals], cwd=HERE, check=True, stdout=2)


def install() -> None:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=HERE, check=True)
    for profile in ("driver", "bookie", "kafka", "pulsar"):
        install_jars(profile)
    subprocess.run(["go", "install", NATS_SERVER], env={**os.environ, "GOBIN": str(INSTALLED)}, check=True)


def java(profile: str, *arguments: object) -> list[str]:
    return ["java", *JVM_FLAGS, "-cp", f"{INSTALLED}/classes:{INSTALLED / profile}/*", *map(str, arguments)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Site:
    directory: Path
    port: int
    second_port: int

    @property
    def data(self) -> Path:
        return self.directory / "data"

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def settings(self, name: str, extra: str = "", **values: str) -> Path:
        template = Template((HERE / "settings" / name).read_text() + extra)
        text = template.substitute(port=self.port, second_port=self.second_port, data=self.data, **values)
        (self.directory / name).write_text(text)
        return self.directory / name

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def has_default_namespace(self) -> bool:
        url = f"http://127.0.0.1:{self.second_port}/admin/v2/namespaces/public/default"
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10).close()
        except OSError:
            return False
        return True


# Each of these prepares a site, and returns the server's command and how to tell that it is up.
Launch = tuple[list[str], Callable[[], bool]]


def ebbline(site: Site) -> Launch:
    flags = f"--port {site.port} --http-port {site.second_port}".split()
    return [str(RELEASE / "ebbline"), "serve", "--data-dir", str(site.data), *flags], site.has_default_namespace


def kafka(site: Site, syncs: bool) -> Launch:
    settings = site.settings("kafka.properties", "log.flush.interval.messages=1\n" * syncs)
    cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    tool = java("kafka", "kafka.tools.StorageTool", "format", "--standalone", f"--cluster-id={cluster}", "-c", settings)
    subprocess.run(tool, check=True, capture_output=True)
    return java("kafka", "kafka.Kafka", settings), site.is_listening


def nats(site: Site, syncs: bool) -> Launch:
    settings = site.settings("nats.conf", sync_interval="always" if syncs else '"2m"')
    return [str(INSTALLED / "nats-server"), "--config", str(settings)], site.is_listening


def pulsar(site: Site, more_settings: str = "") -> Launch:
    flags = ["--config", site.settings("pulsar.conf", more_settings), "--no-functions-worker", "--no-stream-storage"]
    places = ["--metadata-dir", site.data / "metadata", "--bookkeeper-dir", site.data / "bookie"]
    return java("pulsar", "org.apache.pulsar.PulsarStandaloneStarter", *flags, *places), site.has_default_namespace


class Server:
    """A running server, and what the kernel says of it."""

    def __init__(self, directory: Path, launch: Callable[[Site], Launch]) -> None:
        self.site = Site(directory, free_port(), free_port())
        command, is_up = launch(self.site)
        log = directory / "server.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)
        deadline = time.monotonic() + START_SECONDS
        while not is_up():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.close()
                raise RuntimeError(f"{command[0]} did not start: {log.read_text()[-2000:]}")
            time.sleep(0.2)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(") ", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def anonymous_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) / 1024

    def disk_mib(self) -> float:
        # A file that vanishes meanwhile makes `du` fail, but its total stands.
        return float(subprocess.run(["du", "-sm", self.site.data], capture_output=True).stdout.split()[0])

    def leave_page_cache(self) -> None:
        """Makes its backlog cold, as it would be after a long absence."""
        os.sync()
        for path in self.site.data.rglob("*"):
            try:
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            except (FileNotFoundError, IsADirectoryError):
                continue
