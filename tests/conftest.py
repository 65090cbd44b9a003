import shutil

import pytest
from harness import Broker


@pytest.fixture
def start_broker(tmp_path):
    """Starts brokers with the given flags, each in a directory of its own."""
    brokers = []

    def start(*flags, **options):
        directory = tmp_path / f"broker-{len(brokers)}"
        directory.mkdir()
        brokers.append(Broker(directory, *flags, **options))
        return brokers[-1]

    yield start
    for broker in brokers:
        broker.drop_clients()
        broker.kill()
        shutil.rmtree(broker.data_dir, ignore_errors=True)
        assert "panicked" not in broker.log, broker.log


@pytest.fixture
def broker(start_broker):
    """A broker whose reclaim grace is 0."""
    return start_broker()


@pytest.fixture
def client(broker):
    return broker.client()
