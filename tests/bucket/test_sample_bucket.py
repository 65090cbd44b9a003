"""A bucket that a release wrote opens whole. Every later release must pass this as it stands."""

import shutil
import subprocess

import pytest
from harness import ROOT
from test_sample_data import check_whole


@pytest.mark.parametrize("has_directory", [False, True], ids=["empty directory", "its own directory"])
def test_the_bucket_opens_whole(broker, minio, tmp_path, has_directory):
    subprocess.run(["tar", "-xf", ROOT / "tests/data/bucket-2.tar.xz", "--no-same-owner", "-C", tmp_path], check=True)
    assert {path.name for path in (tmp_path / "bucket").iterdir()} == {"epochs", "log", "cold", "checkpoints"}
    for path in (tmp_path / "bucket").rglob("*"):
        if path.is_file():
            minio.request("PUT", f"data/{path.relative_to(tmp_path)}", path.read_bytes())
    broker.kill()
    shutil.rmtree(broker.data_dir)
    if has_directory:
        (tmp_path / "data").rename(broker.data_dir)
    broker.cli("dump", "s3://data/bucket", "--verify")
    broker.flags += ("--object-store", "s3://data/bucket")
    broker.start()
    check_whole(broker, 2)
