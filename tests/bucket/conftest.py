import pytest


@pytest.fixture(autouse=True)
def always_a_bucket(minio):
    """Also for a test that does not name it."""
