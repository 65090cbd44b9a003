import shutil
import struct
import subprocess
import uuid

import pytest
from harness import ROOT, Broker
from nodes import Cluster
from services import Etcd, Minio


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="give each test three nodes in place of one broker")
    parser.addoption("--from-pulsar", action="store_true", help="migrate from Apache Pulsar, not from a second Ebbline")


@pytest.fixture(scope="session")
def shared_services(tmp_path_factory):
    directory = tmp_path_factory.mktemp("services")
    minio, etcd = Minio(directory / "minio"), Etcd(directory / "etcd")
    yield minio, etcd
    minio.kill()
    etcd.kill()
    shutil.rmtree(directory)


@pytest.fixture
def minio(tmp_path, monkeypatch):
    server = Minio(tmp_path / "minio")
    server.use(monkeypatch)
    yield server
    server.kill()
    shutil.rmtree(server.directory)


@pytest.fixture
def start_broker(tmp_path, request, monkeypatch):
    """Starts brokers with the given flags, each in a directory of its own."""
    brokers = []

    def start(*flags, **options):
        directory = tmp_path / f"broker-{len(brokers)}"
        directory.mkdir()
        if request.config.getoption("cluster"):
            minio, etcd = request.getfixturevalue("shared_services")
            minio.use(monkeypatch)
            brokers.append(Cluster(directory, etcd, uuid.uuid4().hex, *flags, **options))
        else:
            brokers.append(Broker(directory, *flags, **options))
        return brokers[-1]

    yield start
    for broker in brokers:
        broker.drop_clients()
        broker.kill()
        log = broker.log
        shutil.rmtree(broker.data_dir, ignore_errors=True)
        assert "panicked" not in log, log


@pytest.fixture
def broker(start_broker):
    """A broker whose reclaim grace is 0."""
    return start_broker()


@pytest.fixture
def client(broker):
    return broker.client()


@pytest.fixture
def stepped(start_broker, tmp_path):
    """A broker, and a function that sets its wall clock this many seconds off the true one."""
    library, file = tmp_path / "stepped_clock.so", tmp_path / "step"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/python/stepped_clock.c"], check=True)
    file.write_bytes(bytes(8))

    def step(seconds):
        with file.open("r+b") as out:
            out.write(struct.pack("q", seconds))

    return start_broker(wrapper=("env", f"LD_PRELOAD={library}", f"CLOCK_STEP={file}")), step


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    """A directory with a `.crt` and a `.key` for each name below."""
    directory = tmp_path_factory.mktemp("pem")

    def make(name, subject, signer=None, key="ec -pkeyopt ec_paramgen_curve:prime256v1"):
        command = f"openssl req -x509 -nodes -days 2 -newkey {key} -subj {subject} -keyout {name}.key -out {name}.crt"
        if signer:
            command += f" -CA {signer}.crt -CAkey {signer}.key -addext basicConstraints=CA:FALSE"
            command += " -addext subjectAltName=IP:127.0.0.1,DNS:localhost"
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)

    make("ca", "/CN=ca")
    make("other-ca", "/CN=other-ca")
    make("broker", "/CN=localhost", "ca", "rsa:2048")
    make("admin", "/CN=admin", "ca")
    make("app", "/O=admin/CN=app", "ca")
    make("alice", "/DC=com/CN=admin/CN=alice", "ca")
    make("p521", "/CN=localhost", "ca", "ec -pkeyopt ec_paramgen_curve:secp521r1")
    make("nameless", "/O=admin", "ca")
    make("stranger", "/CN=admin", "other-ca")
    return directory
