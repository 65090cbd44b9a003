import shutil

import pytest
from nodes import Cluster
from services import Etcd


@pytest.fixture(autouse=True)
def always_a_bucket(minio):
    """Also for a test that does not name it."""


@pytest.fixture
def start_etcd(tmp_path):
    servers = []

    def start(**options):
        servers.append(Etcd(tmp_path / f"etcd-{len(servers)}", **options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
        shutil.rmtree(server.data_dir)


@pytest.fixture
def etcd(start_etcd):
    return start_etcd()


@pytest.fixture
def start_cluster(tmp_path, minio, start_etcd):
    """Starts nodes on the prefix `c` of an etcd and of the bucket."""
    clusters = []

    def start(etcd, *flags, **options):
        clusters.append(Cluster(tmp_path / f"cluster-{len(clusters)}", etcd, "c", *flags, **options))
        return clusters[-1]

    yield start
    for cluster in clusters:
        cluster.drop_clients()
        cluster.kill()
        log = cluster.log
        print(log)
        shutil.rmtree(cluster.data_dir)
        assert "panicked" not in log


@pytest.fixture
def cluster(start_cluster, etcd):
    return start_cluster(etcd)
