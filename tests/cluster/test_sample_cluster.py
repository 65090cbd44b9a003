"""A cluster that a release wrote opens whole. Every later release must pass this as it stands."""

import base64
import json
import subprocess

from harness import ROOT
from test_sample_data import check_whole


def test_the_cluster_opens_whole(start_cluster, etcd, minio, tmp_path):
    subprocess.run(["tar", "-xf", ROOT / "tests/data/cluster-2.tar.xz", "--no-same-owner", "-C", tmp_path], check=True)
    files = [path for path in (tmp_path / "bucket").rglob("*") if path.is_file()]
    minio.upload("c/", {path.relative_to(tmp_path / "bucket"): path.read_bytes() for path in files})
    for pair in json.loads((tmp_path / "etcd.json").read_text())["kvs"]:
        key, value = (base64.b64decode(pair[part]).decode() for part in ("key", "value"))
        etcd.control("put", key.replace("bucket/", "c/", 1), value)
    cluster = start_cluster(etcd)
    assert not cluster.status(cluster.nodes[0])["metadataOutdated"]
    check_whole(cluster, 2)
