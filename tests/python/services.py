"""MinIO and etcd on loopback."""

import os
import shutil
import socket
import subprocess

from harness import HTTP, eventually

SECRET = "a-secret-that-no-log-has"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def answers(url):
    try:
        with HTTP.open(url, timeout=1):
            return True
    except OSError:
        return False


class Minio:
    """It has one bucket, `data`."""

    def __init__(self, directory):
        self.directory = directory
        (directory / "data").mkdir(parents=True)
        self.address = free_address()
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        self.start()

    def start(self):
        settings = {"ROOT_USER": "tester", "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
        environment = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
        command = ["minio", "server", "--quiet", "--address", self.address, self.directory]
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        eventually(lambda: answers(f"http://{self.address}/minio/health/cluster"), 60)

    def use(self, monkeypatch):
        """Has brokers go to it, and to no other store."""
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def request(self, method, path, body=b""):
        """`path` starts with the bucket's name."""
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"tester:{SECRET}"]
        signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        sent = ["--data-binary", "@-"] if body else []
        command = ["curl", "-sSf", "--noproxy", "*", "-X", method, *signed, *sent, f"http://{self.address}/{path}"]
        return subprocess.run(command, input=body, stdout=subprocess.PIPE, check=True).stdout

    def names(self, prefix):
        """Those of the objects under a prefix of the bucket."""
        found = (self.directory / "data" / prefix).rglob("xl.meta")
        return sorted(str(path.parent.relative_to(self.directory / "data")) for path in found)

    def download(self, prefix):
        return {name.removeprefix(prefix): self.request("GET", f"data/{name}") for name in self.names(prefix)}

    def upload(self, prefix, objects):
        for name, content in objects.items():
            self.request("PUT", f"data/{prefix}{name}", content)


class Etcd:
    """One member. With `pem` it has TLS, and asks for a certificate if `certified`."""

    def __init__(self, directory, pem=None, certified=False):
        directory.mkdir(parents=True)
        self.data_dir, self.log_path = directory / "data", directory / "log"
        self.url, peer = f"http{'s' if pem else ''}://{free_address()}", f"http://{free_address()}"
        self.member = ["--initial-advertise-peer-urls", peer, "--initial-cluster", f"default={peer}"]
        self.flags = ["--listen-client-urls", self.url, "--advertise-client-urls", self.url, "--listen-peer-urls", peer]
        self.client_flags = ["--endpoints", self.url]
        if pem:
            self.flags += ["--cert-file", pem / "broker.crt", "--key-file", pem / "broker.key"]
            self.client_flags += ["--cacert", pem / "ca.crt"]
        if certified:
            self.flags += ["--client-cert-auth", "--trusted-ca-file", pem / "ca.crt"]
            self.client_flags += ["--cert", pem / "app.crt", "--key", pem / "app.key"]
        self.start()

    def start(self):
        with self.log_path.open("w") as log:
            command = ["etcd", "--data-dir", self.data_dir, *self.member, *self.flags]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

        def is_ready():
            assert self.process.poll() is None, self.log_path.read_text()
            return "ready to serve client requests" in self.log_path.read_text()

        eventually(is_ready, 60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def control(self, *arguments):
        result = subprocess.run(["etcdctl", *self.client_flags, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def restore(self, snapshot):
        self.kill()
        shutil.rmtree(self.data_dir)
        self.control("snapshot", "restore", snapshot, "--data-dir", self.data_dir, *self.member)
        self.start()

    def requests(self):
        """How many it has had, but for the renewals of leases."""
        with HTTP.open(f"{self.url}/metrics") as response:
            lines = response.read().decode().splitlines()
        started = [line for line in lines if line.startswith("grpc_server_started_total")]
        return sum(float(line.split()[-1]) for line in started if "LeaseKeepAlive" not in line)
