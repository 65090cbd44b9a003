"""Runs the real binary on free ports, and talks to it as users do."""

import json
import os
import re
import signal
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pulsar

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("EBBLINE_BINARY", ROOT / "target/debug/ebbline"))
QUIET = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def eventually(check, seconds=15):
    """Returns the first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return result


def receive(consumer, count, seconds=15):
    return [consumer.receive(seconds * 1000) for _ in range(count)]


def drain(consumer, quiet_ms=500):
    """Every message that arrives before a pause."""
    messages = []
    try:
        while True:
            messages.append(consumer.receive(quiet_ms))
    except pulsar.Timeout:
        return messages


def texts(messages):
    return [message.data().decode() for message in messages]


class Broker:
    def __init__(self, directory, *flags, wrapper=()):
        self.data_dir = directory / "data"
        self.log_path = directory / "broker.log"
        self.flags = flags if "--reclaim-grace" in flags else (*flags, "--reclaim-grace", "0")
        self.wrapper = wrapper
        self.port = self.http_port = 0
        self.clients = []
        self.start()

    def start(self):
        """Starts it, on the ports that it had before if it has run."""
        command = [*self.wrapper, BINARY, "serve", "--data-dir", self.data_dir, *self.flags]
        with self.log_path.open("w") as log:
            ports = ["--port", str(self.port), "--http-port", str(self.http_port)]
            self.process = subprocess.Popen(command + ports, stderr=log)

        def addresses():
            assert self.process.poll() is None, self.log
            return re.search(r"pulsar://\S+:(\d+) and http://\S+:(\d+)", self.log)

        self.port, self.http_port = map(int, eventually(addresses, 60).groups())
        self.url = f"pulsar://127.0.0.1:{self.port}"
        self.admin_url = f"http://127.0.0.1:{self.http_port}"

    @property
    def log(self):
        return self.log_path.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(30)

    def crash(self):
        """`kill -9` and a restart. The clients made so far are shut down, so they do not reconnect."""
        self.kill()
        self.drop_clients()
        self.start()

    def drop_clients(self):
        while self.clients:
            self.clients.pop().shutdown()

    def client(self, **options):
        self.clients.append(pulsar.Client(self.url, logger=QUIET, **options))
        return self.clients[-1]

    def request(self, method, path, body=None, headers=None):
        """Returns the status, and the reply as JSON where it is JSON."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        try:
            response = HTTP.open(urllib.request.Request(self.admin_url + path, data, headers, method=method))
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            content = response.read()
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.loads(content) if is_json else content or None

    def call(self, method, path, body=None):
        status, reply = self.request(method, path, body)
        assert status < 300, f"{method} {path}: {status} {reply}"
        return reply

    def stats(self, topic):
        return self.call("GET", f"/admin/v2/persistent/public/default/{topic}/stats")

    @property
    def environment(self):
        """Points `ebbline` in a shell at this broker."""
        path = f"{BINARY.parent}:{os.environ['PATH']}"
        return {**os.environ, "EBBLINE_URL": self.url, "EBBLINE_ADMIN_URL": self.admin_url, "PATH": path}

    def cli(self, *arguments, check=True, stdin=""):
        result = subprocess.run(
            [BINARY, *map(str, arguments)],
            env=self.environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    def disk_bytes(self):
        """What `du` says."""
        usage = subprocess.run(["du", "-sB1", self.data_dir], capture_output=True, text=True)
        return int(usage.stdout.split()[0])
