import os
import shutil

import pytest
from services import Minio


@pytest.fixture(autouse=True)
def minio(tmp_path, monkeypatch):
    server = Minio(tmp_path / "minio")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    yield server
    server.kill()
    shutil.rmtree(server.directory)
