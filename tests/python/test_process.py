"""Starting and stopping the broker, also where the system withholds something."""

import signal

import pytest
from traffic import (
    assert_keeps_messages_across_a_crash,
    consume,
    exactly,
    numbered,
    numbers,
    publish,
    subscribe,
)


def failed_start(broker, data_dir, port=0, http_port=0):
    """The one line with which a second broker gives up."""
    result = broker.cli("serve", "--data-dir", data_dir, "--port", port, "--http-port", http_port, check=False)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


def test_a_port_in_use_is_named_with_its_flag(broker, tmp_path):
    line = failed_start(broker, tmp_path / "other", port=broker.port)
    assert f"{broker.port} is already in use" in line and "--port" in line
    line = failed_start(broker, tmp_path / "other", http_port=broker.http_port)
    assert f"{broker.http_port} is already in use" in line and "--http-port" in line


def test_a_directory_that_cannot_be_written_is_named(broker, tmp_path):
    (tmp_path / "file").touch()
    for directory in [tmp_path / "file", tmp_path / "file/data", "/proc/ebbline"]:
        assert str(directory) in failed_start(broker, directory)


def test_a_second_process_cannot_take_the_directory(broker):
    line = failed_start(broker, broker.data_dir)
    assert str(broker.data_dir) in line and "another process" in line
    assert_keeps_messages_across_a_crash(broker)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_signal_stops_it_cleanly_with_clients_connected(broker, client, stop):
    subscribe(client, "idle")
    consumer = subscribe(client, "t")
    publish(client, "t", numbered(range(10)))
    consume(consumer, 5)
    consumer.close()
    broker.process.send_signal(stop)
    assert broker.process.wait(30) == 0
    broker.drop_clients()
    broker.start()
    assert "WARN" not in broker.log
    assert numbers(exactly(subscribe(broker.client(), "t"), 5)) == [5, 6, 7, 8, 9]


def test_it_listens_on_loopback_and_keeps_its_files_private(broker):
    assert "pulsar://127.0.0.1:" in broker.log and "http://127.0.0.1:" in broker.log
    assert broker.request("GET", "/admin/v2/brokers/health") == (200, b"ok")
    assert [path for path in [broker.data_dir, *broker.data_dir.iterdir()] if path.stat().st_mode & 0o077] == []


def test_without_io_uring_it_says_so_and_is_as_durable(start_broker, tmp_path):
    config = tmp_path / "ebbline.toml"
    config.write_text("io-uring = false")
    broker = start_broker("--config", config)
    assert_keeps_messages_across_a_crash(broker)
    assert "thread" in broker.log


def test_it_runs_with_no_lockable_memory(start_broker):
    assert_keeps_messages_across_a_crash(start_broker(wrapper=["prlimit", "--memlock=0"]))


def test_completions_cover_every_level_of_commands(broker):
    # A debug build also checks here that the commands' definitions agree with each other.
    assert "--max-redeliver-count" in broker.cli("completions", "bash").stdout
