"""MinIO on loopback."""

import os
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
