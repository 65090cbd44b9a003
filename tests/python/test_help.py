"""What the commands say of themselves and of stored messages."""

import pytest
from traffic import create_subscription


@pytest.mark.parametrize("command", ["serve", "dump", "repair", "restore", "tokens", "tokens create", "completions"])
def test_a_command_that_reaches_no_broker_lists_none_of_its_flags(broker, command):
    assert "--admin-url" not in broker.cli(*command.split(), "--help").stdout


def test_the_others_list_them_and_all_still_take_them(broker):
    assert all("--admin-url" in broker.cli(command, "--help").stdout for command in ("why", "produce", "backup"))
    assert broker.cli("--token", "t", "tokens", "create-secret-key", "--admin-url", "http://127.0.0.1:1").stdout


def test_dump_shows_when_a_delayed_message_is_due(broker):
    create_subscription(broker, "t")
    broker.cli("produce", "t", "-m", "x", "--deliver-at", "2100-01-02T03:04:05Z")
    assert "2100-01-02T03:04:05.000Z" in broker.cli("dump", broker.data_dir, "--topic", "t").stdout
