import shutil

import pytest
from services import Minio


@pytest.fixture(autouse=True)
def minio(tmp_path, monkeypatch):
    server = Minio(tmp_path / "minio")
    server.use(monkeypatch)
    yield server
    server.kill()
    shutil.rmtree(server.directory)
