"""Starts that are refused, security between nodes and towards etcd, and the ways into and back into a cluster."""

import shutil
import subprocess
import time

import pytest
from harness import BINARY, eventually, receive
from roles import Role, key_file
from scenarios import NAMESPACE, TOPICS, position
from secure import Secure
from services import free_address

BUCKET = ("--object-store", "s3://data/c")


@pytest.fixture
def refusal(tmp_path):
    def run(*flags, directory=tmp_path / "refused"):
        ports = [] if "--http-port" in flags else ["--http-port", "0"]
        command = [BINARY, "serve", "--data-dir", directory, "--port", "0", *ports, *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 1, result.stderr
        return result.stderr.splitlines()[-1]

    return run


def test_flags_that_cannot_work_are_refused_before_anything_is_written(refusal, etcd, minio):
    node = ("--etcd", etcd.url, *BUCKET)
    assert "needs --object-store" in refusal("--etcd", etcd.url)
    assert "--durability disk" in refusal(*node, "--durability", "disk")
    assert "--advertised-address" in refusal(*node, "--bind", "0.0.0.0")
    assert "HTTP or HTTPS port" in refusal(*node, "--http-port", "off")
    assert "needs --etcd" in refusal("--shards", "3")
    assert "not the URL of an etcd" in refusal("--etcd", "zk://127.0.0.1:2181", *BUCKET)
    assert "hunter2" not in refusal("--etcd", "http://root:hunter2@127.0.0.1:1", *BUCKET)
    assert "another machine" in refusal("--check", "--etcd", "http://etcd.invalid:2379", *BUCKET)
    assert "etcd" in refusal("--etcd", f"http://{free_address()}", *BUCKET)
    assert "not that of etcd" in refusal("--etcd", f"http://{minio.address}", *BUCKET)
    assert minio.names("c") == [] and etcd.control("get", "--prefix", "") == ""


def test_parts_that_do_not_belong_together_are_refused(refusal, start_cluster, etcd, minio, start_broker):
    cluster = start_cluster(etcd, count=1)
    cluster.call("PUT", f"{TOPICS}/t/subscription/s", {})
    cluster.cli("produce", "t", "-m", "kept")
    own = ("--etcd", etcd.url, "--etcd-prefix", "c")
    assert "does not lead to it" in refusal(*own, *BUCKET, "--advertised-address", "127.0.0.2")
    assert "one of its own" in refusal(*own, *BUCKET, directory=cluster.nodes[0].data_dir)
    assert cluster.stop() == 0
    start_broker("--etcd", etcd.url, "--etcd-prefix", "d", "--object-store", "s3://data/d").stop()
    single = start_broker()
    single.stop()
    objects, keys = minio.names(""), etcd.control("get", "--prefix", "")

    assert "etcd has none" in refusal("--etcd", etcd.url, "--etcd-prefix", "empty", *BUCKET)
    assert "different clusters" in refusal(*own, "--object-store", "s3://data/d")
    assert "different clusters" in refusal(*own, "--object-store", "s3://data/empty")
    assert "--cluster-name" in refusal(*own, *BUCKET, "--cluster-name", "other")
    assert "--local-size" in refusal(*own, *BUCKET, "--local-size", "1G")
    assert "single broker's data" in refusal(*own, *BUCKET, directory=single.data_dir)
    assert "belongs to a cluster" in refusal(*BUCKET)
    assert (minio.names(""), etcd.control("get", "--prefix", "")) == (objects, keys)
    cluster.start()
    assert cluster.cli("consume", "t", "-s", "s").stdout == "kept\n"


def test_a_cluster_has_its_name_everywhere(start_cluster, etcd):
    cluster = start_cluster(etcd, "--cluster-name", "east", "--shards", "1", count=1)
    cluster.cli("admin", "tenants", "create", "acme")
    cluster.call("PUT", "/admin/v2/namespaces/acme/apps", {"replication_clusters": ["east"]})
    assert cluster.call("GET", "/admin/v2/clusters") == ["east"]
    for tenant in ("public", "acme"):
        assert cluster.call("GET", f"/admin/v2/tenants/{tenant}")["allowedClusters"] == ["east"]
    assert b"standalone" not in cluster.call("GET", "/metrics")


def test_a_forwarded_request_has_its_callers_rights_and_no_more(start_cluster, etcd, tmp_path):
    cluster = start_cluster(etcd, "--token-secret-key", key_file(tmp_path))
    admin = Role(cluster, "admin")
    admin.call("PUT", f"{TOPICS}/t/partitions", 3)
    admin.call("PUT", f"{TOPICS}/t/subscription/s", {})
    admin.call("POST", f"{NAMESPACE}/permissions/app", ["produce"])
    for node in cluster.nodes:
        app = Role(node, "app")
        assert app.status("GET", f"{TOPICS}/t/partitioned-stats") == 200
        assert app.status("POST", f"{TOPICS}/t/subscription/s/skip_all") in (401, 403)
        assert app.status("POST", "/ebbline/v1/cluster/resume") in (401, 403)
        assert Role(node, "admin").status("POST", "/ebbline/v1/peer") == 403
        assert node.request("POST", "/ebbline/v1/peer", headers={"x-ebbline-node-token": ""})[0] == 403
        assert "token" not in str(Role(node, "admin").call("GET", "/ebbline/v1/cluster")).lower()
    client = Role(cluster, "app").client()
    for index in range(3):
        client.create_producer(f"t-partition-{index}").send(b"x")
    admin.call("DELETE", f"{NAMESPACE}/permissions/app")
    eventually(lambda: not admin.call("GET", f"{TOPICS}/t/partitioned-stats")["publishers"])


@pytest.mark.parametrize("flags", [(), ("--tls-require-client-cert",)], ids=["optional", "required"])
def test_nodes_and_clients_speak_tls(start_broker, etcd, pem, flags):
    node = ("--etcd", etcd.url, *BUCKET, "--tls-client-ca", pem / "ca.crt", *flags)
    nodes = [Secure(start_broker, pem, *node) for _ in range(2)]
    assert nodes[0].request("admin", "PUT", f"{TOPICS}/t/partitions", 4)[0] == 204
    client = nodes[1].client("admin")
    for index in range(4):
        client.create_producer(f"t-partition-{index}").send(b"x")
    for each in nodes:
        assert each.request("admin", "GET", f"{TOPICS}/t/partitioned-stats")[1]["msgInCounter"] == 4


def test_nodes_trust_each_others_new_certificates(start_broker, etcd, pem, tmp_path):
    files = shutil.copytree(pem, tmp_path / "pem")
    node = ("--etcd", etcd.url, *BUCKET, "--tls-client-ca", pem / "ca.crt", "--tls-require-client-cert")
    nodes = [Secure(start_broker, files, *node) for _ in range(2)]
    for kind in ("crt", "key"):
        shutil.copy(pem / f"app.{kind}", files / f"broker.{kind}")
    eventually(lambda: all("reloaded the TLS" in each.broker.log for each in nodes))
    # It has no connection from before.
    late = Secure(start_broker, pem, *node)

    def troubles():
        return [each["trouble"] for each in late.request("admin", "GET", "/ebbline/v1/cluster")[1]["nodes"]]

    eventually(lambda: troubles() == [None] * 3)


def test_etcd_with_tls_and_a_client_certificate(start_etcd, start_cluster, refusal, pem):
    etcd = start_etcd(pem=pem, certified=True)
    node, trust = ("--etcd", etcd.url, *BUCKET), ("--etcd-ca", pem / "ca.crt")
    assert "needs --etcd-ca" in refusal(*node)
    assert "certificate" in refusal(*node, "--etcd-ca", pem / "other-ca.crt")
    assert "etcd" in refusal(*node, *trust)
    cluster = start_cluster(etcd, *trust, "--etcd-cert", pem / "app.crt", "--etcd-key", pem / "app.key", count=2)
    cluster.cli("produce", "t", "-m", "x")


def test_etcd_with_a_user_who_has_only_the_prefix(start_etcd, start_cluster, refusal, pem, tmp_path):
    etcd, file = start_etcd(pem=pem), tmp_path / "password"
    for command in [
        "user add root:r00t",
        "user add broker:hunter2",
        "role add broker",
        "user grant-role broker broker",
        "role grant-permission broker --prefix readwrite c/",
        "auth enable",
    ]:
        etcd.control(*command.split())
    trust, login = ("--etcd-ca", pem / "ca.crt"), ("--etcd-user", "broker", "--etcd-password-file", file)
    node = ("--etcd", etcd.url, *BUCKET, *trust)
    assert "user" in refusal(*node)
    file.write_text("wrong-hunter2\n")
    assert "password" in (said := refusal(*node, *login)) and "hunter2" not in said
    file.write_text("\ufeffhunter2\r\n")
    assert "permission denied" in refusal(*node, *login)
    cluster = start_cluster(etcd, *trust, *login, count=2)
    # Its tokens do not outlast it.
    etcd.kill()
    etcd.start()
    eventually(lambda: cluster.request("PUT", f"{TOPICS}/t")[0] in (204, 409), 30)
    assert "hunter2" not in cluster.log


def test_a_single_broker_becomes_the_first_shard(start_broker, start_cluster, etcd, refusal):
    single = start_broker(*BUCKET)
    single.call("PUT", f"{TOPICS}/t/subscription/s", {})
    single.call("POST", f"{NAMESPACE}/messageTTL", 3600)
    ids = [position(single.client().create_producer("t").send(b"x")) for _ in range(3)]
    eventually(lambda: single.call("GET", "/ebbline/v1/storage")["unuploadedBytes"] == 0)
    single.kill()
    single.drop_clients()
    assert "--take-over" in refusal("--etcd", etcd.url, "--etcd-prefix", "c", *BUCKET)
    single.start()
    assert single.stop() == 0

    cluster = start_cluster(etcd)
    assert cluster.call("GET", f"{NAMESPACE}/messageTTL") == 3600
    ids.append(position(cluster.client().create_producer("t").send(b"x")))
    assert [position(it.message_id()) for it in receive(cluster.client().subscribe("t", "s"), 4)] == ids == sorted(ids)
    assert "belongs to a cluster" in refusal(*BUCKET, directory=single.data_dir)


def test_a_cluster_is_restored_from_a_snapshot_and_a_copy_of_its_bucket(start_cluster, etcd, minio, tmp_path):
    cluster = start_cluster(etcd)
    cluster.call("POST", f"{NAMESPACE}/retention", {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1})
    cluster.call("PUT", f"{TOPICS}/t/partitions", 3)
    cluster.cli("produce", "t", "-m", "x", "-n", 6)
    assert cluster.stop() == 0
    etcd.control("snapshot", "save", tmp_path / "snapshot")
    minio.upload("copy", minio.download("c"))
    cluster.start()
    cluster.call("DELETE", f"{TOPICS}/t/partitions")
    cluster.kill()

    etcd.restore(tmp_path / "snapshot")
    for node in cluster.nodes:
        node.flags = tuple("s3://data/copy" if flag == BUCKET[1] else flag for flag in node.flags)
    cluster.start()
    assert not cluster.status(cluster.nodes[0])["metadataOutdated"]
    assert cluster.cli("consume", "t", "-s", "s", "-n", 6).stdout == "x\n" * 6


def test_an_older_etcd_releases_nothing_and_loses_no_topic(start_cluster, etcd, tmp_path):
    cluster = start_cluster(etcd)
    for topic in ("old", "deleted"):
        cluster.call("PUT", f"{TOPICS}/{topic}")
    etcd.control("snapshot", "save", tmp_path / "snapshot")
    forever = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
    cluster.call("POST", f"{NAMESPACE}/retention", forever)
    cluster.call("DELETE", f"{TOPICS}/deleted")
    for topic in ("old", "new"):
        cluster.cli("produce", topic, "-m", topic)
    cluster.kill()

    etcd.restore(tmp_path / "snapshot")
    cluster.start()
    assert "cluster resume" in cluster.cli("cluster", "status").stderr
    eventually(lambda: [name.rsplit("/")[-1] for name in sorted(cluster.call("GET", TOPICS))] == ["new", "old"])
    time.sleep(2)
    cluster.call("POST", f"{NAMESPACE}/retention", forever)
    cluster.cli("cluster", "resume", "-f")
    eventually(lambda: not any(cluster.status(node)["metadataOutdated"] for node in cluster.nodes))
    for topic in ("old", "new"):
        assert cluster.cli("consume", topic, "-s", "s").stdout == f"{topic}\n"
    cluster.call("DELETE", f"{NAMESPACE}/retention")
    eventually(lambda: cluster.stats("old")["storageSize"] == 0)


def test_dump_and_repair_read_each_shard(start_cluster, etcd, tmp_path):
    cluster = start_cluster(etcd, "--shards", "2", count=1)
    cluster.call("PUT", f"{TOPICS}/t/partitions", 2)
    cluster.call("PUT", f"{TOPICS}/t/subscription/s", {})
    cluster.cli("produce", "t", "-m", "x", "-n", 2)
    assert cluster.stop() == 0
    for index, url in enumerate(["s3://data/c", "s3://data/c/shards/1"]):
        assert f"t-partition-{index}" in cluster.cli("dump", url, "--verify").stdout
        assert "nothing to repair" in cluster.cli("repair", tmp_path / "empty", "--object-store", url).stdout
