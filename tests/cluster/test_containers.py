"""The commands and environments of the image, the Compose files and the manifests, run without a container engine."""

import os
import re
import shlex
import subprocess
import uuid
from contextlib import ExitStack

import dashboard
import pytest
import yaml
from harness import BINARY, HTTP, ROOT, eventually
from services import answers, free_address

DOCKERFILE = (ROOT / "Dockerfile").read_text()
IMAGE = dict(pair.split("=") for pair in re.search(r"^ENV (.*)", DOCKERFILE, re.M)[1].split())
# What Kubernetes adds for the service.
SERVICE_LINKS = {"EBBLINE_PORT": "tcp://10.0.0.1:6650", "EBBLINE_SERVICE_HOST": "10.0.0.1"}


def instruction(name):
    return yaml.safe_load(re.search(rf"^{name} .*?(\[.*\])", DOCKERFILE.replace(" [", "  ["), re.M)[1])


class Host:
    """It moves each container's ports to free ones on loopback, and its /data to a directory."""

    def __init__(self, directory, stack):
        self.directory, self.stack, self.ports = directory, stack, {}

    def port(self, usual):
        return self.ports.setdefault(str(usual), free_address().split(":")[1])

    def run(self, command, variables, **options):
        data = self.directory / uuid.uuid4().hex

        def here(text):
            text = re.sub(r"(?<![\w/])/data", str(data), str(text)).replace("0.0.0.0", "127.0.0.1")
            return re.sub(r"(^|127\.0\.0\.1:)(665\d|808\d|23[78]\d|9000)\b", lambda it: it[1] + self.port(it[2]), text)

        environment = {name: here(value) for name, value in variables.items()}
        environment["PATH"] = f"{BINARY.parent}:{os.environ['PATH']}"
        process = subprocess.Popen(list(map(here, command)), env=environment, **options)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def ebbline(self, arguments, variables):
        return self.run(
            instruction("ENTRYPOINT") + arguments,
            {**IMAGE, "EBBLINE_PORT": 6650, "EBBLINE_HTTP_PORT": 8080, **variables},
        )

    def await_ready(self, port, path="/status.html"):
        eventually(lambda: answers(f"http://127.0.0.1:{self.port(port)}{path}"), 60)

    def carry_a_message(self, first_port, second_port):
        for port, words in [(first_port, "produce t -m hello"), (second_port, "consume t -s s")]:
            process = self.ebbline(shlex.split(words), {"EBBLINE_URL": f"pulsar://127.0.0.1:{port}"})
            assert process.wait(30) == 0


@pytest.fixture
def host(tmp_path):
    with ExitStack() as stack:
        yield Host(tmp_path, stack)


@pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root")
def test_the_images_file_system_is_enough_for_its_user(tmp_path):
    root, user = tmp_path / "root", re.search(r"^USER (.*)", DOCKERFILE, re.M)[1]
    subprocess.run([ROOT / "packaging/image-root", BINARY, root], check=True)
    inside, address = ["/usr/sbin/chroot", f"--userspec={user}", root], free_address()
    variables = {**IMAGE, "EBBLINE_BIND": "127.0.0.1", "EBBLINE_PORT": "0", "EBBLINE_HTTP_PORT": address.split(":")[1]}
    variables["EBBLINE_ADMIN_URL"] = address

    def is_healthy():
        return subprocess.run([*inside, *instruction("HEALTHCHECK")], env=variables).returncode == 0

    assert not is_healthy()
    with subprocess.Popen([*inside, *instruction("ENTRYPOINT"), *instruction("CMD")], env=variables) as process:
        try:
            eventually(is_healthy)
        finally:
            process.terminate()
    assert process.returncode == 0 and (root / "data/MANIFEST").stat().st_uid == 65532


@pytest.mark.parametrize("name", ["single", "cluster"])
def test_a_compose_file(host, name):
    services = yaml.safe_load((ROOT / f"packaging/compose/{name}.yaml").read_text())["services"]
    nodes = [service.get("environment", {}) for service in services.values() if "build" in service]
    for service in (service for service in services.values() if "build" not in service):
        host.run(service.get("entrypoint", []) + service.get("command", []), service.get("environment", {}))
    if name == "cluster":
        host.await_ready(2379, "/health")
        host.await_ready(9000, "/minio/health/cluster")
    for variables in nodes:
        host.ebbline(instruction("CMD"), variables)
    for variables in nodes:
        host.await_ready(variables.get("EBBLINE_HTTP_PORT", 8080))
        assert host.run(instruction("HEALTHCHECK"), {"EBBLINE_ADMIN_URL": "127.0.0.1:8080", **variables}).wait(30) == 0
    subscribe = host.ebbline("admin subscriptions create t s".split(), {"EBBLINE_ADMIN_URL": "127.0.0.1:8080"})
    assert subscribe.wait(30) == 0
    host.carry_a_message(6650, 6649 + len(nodes))


@pytest.mark.parametrize("name", ["single", "cluster"])
def test_a_kubernetes_manifest(host, name, etcd, minio):
    *_, workload = yaml.safe_load_all((ROOT / f"packaging/kubernetes/{name}.yaml").read_text())
    [container] = workload["spec"]["template"]["spec"]["containers"]
    # The one that is not given is the pod's address.
    variables = {each["name"]: each.get("value", "127.0.0.1") for each in container["env"]}
    if name == "cluster":
        variables |= {**minio.variables, "EBBLINE_ETCD": etcd.url, "EBBLINE_OBJECT_STORE": "s3://data/k"}
    assert subprocess.run([BINARY, "serve", "--check"], env=IMAGE | SERVICE_LINKS | variables).returncode == 0
    host.ebbline(container["args"], variables)
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    for probe in (container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")):
        host.await_ready(ports[probe["port"]], probe["path"])
    assert host.ebbline("admin subscriptions create t s".split(), {"EBBLINE_ADMIN_URL": "127.0.0.1:8080"}).wait(30) == 0
    host.carry_a_message(ports["pulsar"], ports["pulsar"])
    if name == "cluster":
        with HTTP.open(f"http://127.0.0.1:{host.port(8080)}/metrics") as scrape:
            assert dashboard.missing_from(scrape.read().decode()) == {"ebbline_last_backup_timestamp_seconds"}
